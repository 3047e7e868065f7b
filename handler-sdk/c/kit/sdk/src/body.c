#include "http.h"

#include <stdlib.h>
#include <string.h>

IMPORT("http", "[constructor]body") uint32_t wit_body_new(SPAN);
IMPORT("http", "[static]body.pipe") void wit_body_pipe(uint32_t ids[2]);
IMPORT("http", "[method]body.read") void wit_body_read(uint32_t, abi_result *);
IMPORT("http", "[method]body.trailers") void wit_body_trailers(uint32_t, abi_span *);
IMPORT("http", "[resource-drop]body") void wit_body_drop(uint32_t);

IMPORT("http", "[method]writer.write") void wit_writer_write(uint32_t, SPAN, abi_result *);
IMPORT("http", "[static]writer.finish")
void wit_writer_finish(uint32_t, const abi_header *, size_t, abi_result *);
IMPORT("http", "[resource-drop]writer") void wit_writer_drop(uint32_t);

ob_body *ob_body_new(const void *data, size_t size) {
  return obi_adopt_body(wit_body_new(data, size));
}

ob_body *ob_body_pipe(ob_writer **writer) {
  uint32_t ids[2];
  wit_body_pipe(ids);
  *writer = obi_adopt(ids[1], wit_writer_drop);
  return obi_adopt_body(ids[0]);
}

ob_error *ob_body_read(ob_body *body, ob_bytes *chunk) {
  *chunk = (ob_bytes){0};
  if (!body)
    return NULL;
  obi_handle *handle = (obi_handle *)body;
  free(handle->owned);
  handle->owned = NULL;

  abi_result result;
  wit_body_read(obi_borrow(body), &result);
  if (!result.failed && result.option.is_some) {
    *chunk = obi_bytes(result.option.span);
    handle->owned = obi_detach_newest();
  }
  return obi_check(&result);
}

ob_error *ob_body_read_all(ob_body *body, size_t limit, ob_bytes *bytes) {
  char *data = NULL;
  size_t size = 0;
  ob_bytes chunk;
  ob_error *error;
  while (!(error = ob_body_read(body, &chunk)) && chunk.data) {
    if (chunk.size > limit - size) {
      error = ob_error_new("body-too-large", "the body has more than %zu bytes", limit);
      break;
    }
    data = obi_resize(data, size + chunk.size + 1);
    memcpy(data + size, chunk.data, chunk.size);
    size += chunk.size;
  }
  *bytes = error ? (ob_bytes){0} : (ob_bytes){obi_copy(data ? data : "", size), size};
  free(data);
  return error;
}

ob_headers ob_body_trailers(const ob_body *body) {
  abi_span list = {0};
  if (body)
    wit_body_trailers(obi_borrow(body), &list);
  return obi_headers(list);
}

ob_error *ob_writer_write(ob_writer *writer, const void *data, size_t size) {
  abi_result result;
  wit_writer_write(obi_borrow(writer), data, size, &result);
  return obi_check(&result);
}

ob_error *ob_writer_finish(ob_writer *writer) {
  return ob_writer_finish_with_trailers(writer, (ob_headers){0});
}

ob_error *ob_writer_finish_with_trailers(ob_writer *writer, ob_headers trailers) {
  abi_header *list = ob_alloc(trailers.count * sizeof *list);
  for (size_t i = 0; i < trailers.count; i++)
    list[i] = (abi_header){obi_span(trailers.items[i].name), obi_span(trailers.items[i].value)};
  abi_result result;
  wit_writer_finish(obi_take(writer), list, trailers.count, &result);
  return obi_check(&result);
}

ob_body *obi_adopt_body(uint32_t id) {
  return obi_adopt(id, wit_body_drop);
}
