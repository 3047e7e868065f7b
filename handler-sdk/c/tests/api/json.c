#include "cases.h"

static const char document[] =
    " {\"a\": [1, -2.5e1, true, null, {}], \"b\": 0, \"b\": "
    "\"\\\"\\n\\u00e4\\u20AC\\ud83d\\ude00\", \"b\\u0000\": \"\\u0000\"}";

static const ob_json *parse(const char *text) {
  const ob_json *json;
  ob_error *error = ob_json_parse(text, strlen(text), &json);
  assert(error ? ob_error_is(error, "invalid-json") && !json : json != NULL);
  return json;
}

CASE(json) {
  const ob_json *json = parse(document);
  assert(same(ob_json_string(ob_json_get(json, "b")), "\"\nä€😀"));
  assert(same(ob_json_source(ob_json_get(json, "a")), "[1, -2.5e1, true, null, {}]"));
  assert(same(ob_json_key(ob_json_first(json)), "a"));
  const ob_json *with_nul = ob_json_next(ob_json_next(ob_json_next(ob_json_first(json))));
  assert(with_nul && !ob_json_key(with_nul) && !ob_json_string(with_nul));
  assert(ob_json_type_of(ob_json_get(ob_json_get(json, "none"), "a")) == OB_JSON_MISSING);

  int64_t integer = 0;
  double number = 0;
  bool flag = false;
  const ob_json *item = ob_json_first(ob_json_get(json, "a"));
  assert(ob_json_integer(item, &integer) && integer == 1 && !ob_json_bool(item, &flag));
  item = ob_json_next(item);
  assert(!ob_json_integer(item, &integer) && ob_json_number(item, &number) && number == -25);
  item = ob_json_next(item);
  assert(ob_json_bool(item, &flag) && flag && !ob_json_string(item));
  assert(ob_json_type_of(ob_json_next(item)) == OB_JSON_NULL);
  assert(ob_json_integer(parse("-9223372036854775808"), &integer) && integer == INT64_MIN);
  assert(!ob_json_integer(parse("9223372036854775808"), &integer));
  assert(!ob_json_number(parse("1e999"), &number));
  return ob_respond(ob_response_json(200, "[%s]", ob_json_quote("\"\\\n\xffä")));
}

static const ob_json *parse_nested(size_t depth) {
  char *text = ob_alloc(2 * depth + 1);
  memset(text, '[', depth);
  memset(text + depth, ']', depth);
  return parse(text);
}

CASE(bad_json) {
  static const char *const texts[] = {
      "01",         "1.",        "-",           "+1",          "1e",           "[1,]",
      "{\"a\":1,}", "{a:1}",     "[}",          "1 2",         "nul",          "\"\t\"",
      "\"\\x\"",    "\"\\u12\"", "\"\\ud83d\"", "\"\\ude00\"", "\"\xc0\x80\"", "\"\xed\xa0\x80\"",
  };
  for (size_t i = 0; i < sizeof texts / sizeof *texts; i++)
    assert(!parse(texts[i]));
  const ob_json *json;
  for (size_t size = 0; size < strlen(document); size++)
    assert(ob_json_parse(document, size, &json));
  assert(ob_json_parse("1\0", 2, &json));
  assert(parse_nested(128) && !parse_nested(129) && !parse_nested(100000));
  return passed();
}
