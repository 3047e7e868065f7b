#include "json.h"
#include "text.h"

#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

ob_json_type ob_json_type_of(const ob_json *json) {
  return json ? json->type : OB_JSON_MISSING;
}

const ob_json *ob_json_get(const ob_json *object, const char *key) {
  size_t size = obi_length(key);
  const ob_json *found = NULL;
  for (const ob_json *member = ob_json_first(object); member; member = member->next)
    if (member->key.data && member->key.size == size && memcmp(member->key.data, key, size) == 0)
      found = member;
  return found;
}

const ob_json *ob_json_first(const ob_json *json) {
  return json ? json->first : NULL;
}

const ob_json *ob_json_next(const ob_json *json) {
  return json ? json->next : NULL;
}

const char *ob_json_key(const ob_json *member) {
  return member ? ob_bytes_text(member->key) : NULL;
}

const char *ob_json_string(const ob_json *json) {
  return json ? ob_bytes_text(json->string) : NULL;
}

bool ob_json_bool(const ob_json *json, bool *value) {
  if (ob_json_type_of(json) != OB_JSON_BOOL)
    return false;
  *value = *(const char *)json->source.data == 't';
  return true;
}

bool ob_json_number(const ob_json *json, double *value) {
  if (ob_json_type_of(json) != OB_JSON_NUMBER)
    return false;
  double number = strtod(json->source.data, NULL);
  if (isinf(number))
    return false;
  *value = number;
  return true;
}

bool ob_json_integer(const ob_json *json, int64_t *value) {
  if (ob_json_type_of(json) != OB_JSON_NUMBER)
    return false;
  const char *start = json->source.data;
  char *end;
  errno = 0;
  int64_t number = strtoll(start, &end, 10);
  if (errno || end != start + json->source.size)
    return false;
  *value = number;
  return true;
}

const char *ob_json_source(const ob_json *json) {
  return json ? obi_copy(json->source.data, json->source.size) : NULL;
}

const char *ob_json_quote(const char *text) {
  enum { LONGEST_ESCAPE = sizeof "\\u0000" - 1 };
  ob_bytes quoted = {ob_alloc(obi_length(text) * LONGEST_ESCAPE + 2), 0};
  quoted.data[quoted.size++] = '"';
  for (; *text; text++) {
    if ((uint8_t)*text < ' ') {
      quoted.size += snprintf(quoted.data + quoted.size, LONGEST_ESCAPE + 1, "\\u%04x", *text);
      continue;
    }
    if (*text == '"' || *text == '\\')
      quoted.data[quoted.size++] = '\\';
    quoted.data[quoted.size++] = *text;
  }
  quoted.data[quoted.size++] = '"';
  return obi_sanitize(quoted);
}
