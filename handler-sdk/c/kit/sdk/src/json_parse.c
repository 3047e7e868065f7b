// A strict parser of RFC 8259.

#include "json.h"
#include "text.h"

#include <ctype.h>
#include <string.h>

/// Bounds the parser's use of the stack.
enum { MAX_DEPTH = 128 };

/// Each function advances `*at` past the text that it accepts. None accepts the final NUL.
typedef const char **cursor;

static ob_json *parse_value(cursor at, int depth);

ob_error *ob_json_parse(const char *text, size_t size, const ob_json **json) {
  *json = NULL;
  if (!obi_is_utf8(text, size))
    return ob_error_new("invalid-json", "the JSON is not UTF-8");
  const char *start = obi_copy(text, size);
  const char *at = start;
  const ob_json *value = parse_value(&at, 0);
  if (!value || at != start + size)
    return ob_error_new("invalid-json", "the JSON is invalid at byte %td", at - start);
  *json = value;
  return NULL;
}

static void skip_space(cursor at) {
  *at += strspn(*at, " \t\r\n");
}

static bool accept(cursor at, const char *word) {
  size_t size = strlen(word);
  bool is_next = strncmp(*at, word, size) == 0;
  *at += is_next ? size : 0;
  return is_next;
}

static bool accept_digits(cursor at) {
  size_t size = strspn(*at, "0123456789");
  *at += size;
  return size > 0;
}

static bool accept_number(cursor at) {
  accept(at, "-");
  if (!accept(at, "0") && !accept_digits(at))
    return false;
  if (accept(at, ".") && !accept_digits(at))
    return false;
  if (!accept(at, "e") && !accept(at, "E"))
    return true;
  if (!accept(at, "+"))
    accept(at, "-");
  return accept_digits(at);
}

/// `\u` and four hexadecimal digits.
static bool parse_unit(cursor at, uint32_t *unit) {
  if (!accept(at, "\\u"))
    return false;
  *unit = 0;
  for (int i = 0; i < 4; i++, ++*at) {
    int digit = tolower((unsigned char)**at);
    if (!isxdigit(digit))
      return false;
    *unit = *unit << 4 | (isdigit(digit) ? digit - '0' : digit - 'a' + 10);
  }
  return true;
}

static bool parse_escape(cursor at, uint32_t *point) {
  static const char letters[] = "\"\\/bfnrt";
  static const char meanings[] = "\"\\/\b\f\n\r\t";
  const char *letter = memchr(letters, (*at)[1], sizeof letters - 1);
  if (letter) {
    *point = (uint8_t)meanings[letter - letters];
    *at += 2;
    return true;
  }
  if (!parse_unit(at, point))
    return false;
  if (*point < 0xd800 || *point > 0xdfff)
    return true;
  uint32_t low;
  if (*point > 0xdbff || !parse_unit(at, &low) || low < 0xdc00 || low > 0xdfff)
    return false;
  *point = 0x10000 + ((*point - 0xd800) << 10) + (low - 0xdc00);
  return true;
}

static void append_utf8(ob_bytes *text, uint32_t point) {
  static const uint8_t leads[] = {0, 0xc0, 0xe0, 0xf0};
  int more = (point >= 0x80) + (point >= 0x800) + (point >= 0x10000);
  text->data[text->size++] = (char)(leads[more] | point >> 6 * more);
  while (more--)
    text->data[text->size++] = (char)(0x80 | (point >> 6 * more & 0x3f));
}

static bool parse_string(cursor at, ob_bytes *text) {
  if (!accept(at, "\""))
    return false;
  const char *end = *at;
  while (*end && *end != '"')
    end += end[0] == '\\' && end[1] ? 2 : 1;
  // The decoded string is never longer than its source.
  *text = (ob_bytes){ob_alloc(end - *at), 0};
  while (*at < end) {
    uint32_t point;
    if ((uint8_t)(*at)[0] < ' ')
      return false;
    if (**at != '\\')
      text->data[text->size++] = *(*at)++;
    else if (parse_escape(at, &point))
      append_utf8(text, point);
    else
      return false;
  }
  return accept(at, "\"");
}

static bool parse_children(cursor at, ob_json *parent, int depth) {
  bool is_object = parent->type == OB_JSON_OBJECT;
  const char *close = is_object ? "}" : "]";
  if (depth > MAX_DEPTH)
    return false;
  skip_space(at);
  if (accept(at, close))
    return true;
  const ob_json **link = &parent->first;
  do {
    ob_bytes key = {0};
    if (is_object) {
      skip_space(at);
      if (!parse_string(at, &key))
        return false;
      skip_space(at);
      if (!accept(at, ":"))
        return false;
    }
    ob_json *child = parse_value(at, depth);
    if (!child)
      return false;
    child->key = key;
    *link = child;
    link = &child->next;
  } while (accept(at, ","));
  return accept(at, close);
}

static ob_json *parse_value(cursor at, int depth) {
  skip_space(at);
  const char *start = *at;
  ob_json *json = ob_alloc(sizeof *json);
  bool is_valid = true;
  if (accept(at, "null")) {
    json->type = OB_JSON_NULL;
  } else if (accept(at, "true") || accept(at, "false")) {
    json->type = OB_JSON_BOOL;
  } else if (accept(at, "[") || accept(at, "{")) {
    json->type = *start == '[' ? OB_JSON_ARRAY : OB_JSON_OBJECT;
    is_valid = parse_children(at, json, depth + 1);
  } else if (*start == '"') {
    json->type = OB_JSON_STRING;
    is_valid = parse_string(at, &json->string);
  } else {
    json->type = OB_JSON_NUMBER;
    is_valid = accept_number(at);
  }
  if (!is_valid)
    return NULL;
  json->source = (abi_span){start, *at - start};
  skip_space(at);
  return json;
}
