#include "abi.h"

IMPORT("patterns", "[static]pattern-set.parse")
void wit_pattern_set_parse(const abi_span *, size_t, abi_result *);
IMPORT("patterns", "[method]pattern-set.matches") bool wit_pattern_set_matches(uint32_t, uint32_t);
IMPORT("patterns", "[resource-drop]pattern-set") void wit_pattern_set_drop(uint32_t);

IMPORT("patterns", "[static]filter.parse") void wit_filter_parse(SPAN, abi_result *);
IMPORT("patterns", "[method]filter.matches") bool wit_filter_matches(uint32_t, uint32_t);
IMPORT("patterns", "[method]filter.may-match") bool wit_filter_may_match(uint32_t, uint32_t);
IMPORT("patterns", "[resource-drop]filter") void wit_filter_drop(uint32_t);

ob_error *ob_pattern_set_parse(const char *const *patterns, size_t count, ob_pattern_set **set) {
  abi_span *list = ob_alloc(count * sizeof *list);
  for (size_t i = 0; i < count; i++)
    list[i] = obi_span(patterns[i]);
  abi_result result;
  wit_pattern_set_parse(list, count, &result);
  *set = obi_adopt_result(&result, wit_pattern_set_drop);
  return obi_check(&result);
}

bool ob_pattern_set_matches(const ob_pattern_set *set, const ob_request *request) {
  return wit_pattern_set_matches(obi_borrow(set), obi_borrow(request));
}

ob_error *ob_filter_parse(const char *json, ob_filter **filter) {
  abi_result result;
  wit_filter_parse(TEXT(json), &result);
  *filter = obi_adopt_result(&result, wit_filter_drop);
  return obi_check(&result);
}

bool ob_filter_matches(const ob_filter *filter, const ob_request *request) {
  return wit_filter_matches(obi_borrow(filter), obi_borrow(request));
}

bool ob_filter_may_match(const ob_filter *filter, const ob_request *request) {
  return wit_filter_may_match(obi_borrow(filter), obi_borrow(request));
}
