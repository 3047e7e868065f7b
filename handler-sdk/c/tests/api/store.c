#include "cases.h"

CASE(values) {
  ob_bytes value;
  ob_items items;
  bool existed;
  OB_TRY(ob_store_get("k1", &value));
  assert(!value.data);
  OB_TRY(ob_store_put("k1", "", 0));
  OB_TRY(ob_store_put("k2", "a\0b", 3));
  OB_TRY(ob_store_put("k3", "c", 1));
  OB_TRY(ob_store_get("k1", &value));
  assert(same(value.data, ""));
  OB_TRY(ob_store_get("k2", &value));
  assert(value.size == 3 && value.data[2] == 'b');

  OB_TRY(ob_store_scan("k", "k1", 1, &items));
  assert(items.count == 1 && same(ob_item_key(items.items[0]), "k2"));
  assert(ob_error_is(ob_store_delete_if("k2", 0, NULL), "store-conflict"));
  OB_TRY(ob_store_delete_if("k2", ob_item_version(items.items[0]), &existed));
  assert(existed);
  OB_TRY(ob_store_delete("k2", &existed));
  assert(!existed);
  return passed();
}

CASE(items) {
  ob_item *item;
  OB_TRY(ob_store_find("k", &item));
  assert(!item);
  ob_upload *upload = ob_upload_new("k");
  ob_upload_set_metadata(upload, "about");
  ob_upload_set_if_version(upload, 0);
  OB_TRY(ob_upload_finish(upload, ob_body_new("abcdef", 6), &item));
  uint64_t version = ob_item_version(item);

  OB_TRY(ob_store_find("k", &item));
  assert(ob_item_version(item) == version && ob_item_size(item) == 6);
  assert(ob_item_written_ms(item) > UINT32_MAX && same(ob_item_metadata(item), "about"));
  assert(yields(ob_item_read(item), "abcdef") && yields(ob_item_read_range(item, 1, 2), "bc"));

  upload = ob_upload_new("k");
  ob_upload_set_if_version(upload, 0);
  assert(ob_error_is(ob_upload_finish(upload, NULL, &item), "store-conflict") && !item);
  upload = ob_upload_new("k");
  ob_upload_set_max_size(upload, 1);
  assert(ob_error_is(ob_upload_finish(upload, ob_body_new("ab", 2), NULL), "body-too-large"));
  upload = ob_upload_new("other");
  ob_upload_set_quota(upload, 1);
  assert(ob_error_is(ob_upload_finish(upload, ob_body_new("ab", 2), NULL), "store-full"));
  return passed();
}
