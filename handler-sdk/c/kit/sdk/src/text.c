#include "text.h"
#include "arena.h"

#include <stdio.h>
#include <string.h>

char *ob_format(const char *format, ...) {
  ob_bytes text;
  FORMAT_INTO(text, format);
  return text.data;
}

ob_bytes obi_format(const char *format, va_list arguments) {
  va_list again;
  va_copy(again, arguments);
  int size = vsnprintf(NULL, 0, format, again);
  va_end(again);
  if (size < 0)
    OB_PANIC("cannot format \"%s\"", format);
  ob_bytes text = {obi_buffer(size), size};
  (void)vsnprintf(text.data, text.size + 1, format, arguments);
  return text;
}

const char *ob_bytes_text(ob_bytes bytes) {
  bool is_text =
      bytes.data && !memchr(bytes.data, '\0', bytes.size) && obi_is_utf8(bytes.data, bytes.size);
  return is_text ? bytes.data : NULL;
}

/// The length of the character at `data`, or 0 if there is no valid one.
static size_t character_size(const char *data, size_t left) {
  static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
  uint8_t first = (uint8_t)data[0];
  if (first < 0x80)
    return 1;
  size_t size = first >= 0xf0 ? 4 : first >= 0xe0 ? 3 : 2;
  if (first < 0xc0 || first >= 0xf8 || size > left)
    return 0;
  uint32_t point = first & (0x7fU >> size);
  for (size_t i = 1; i < size; i++) {
    if ((data[i] & 0xc0) != 0x80)
      return 0;
    point = point << 6 | (data[i] & 0x3f);
  }
  bool is_surrogate = point >= 0xd800 && point <= 0xdfff;
  return point < least[size] || point > 0x10ffff || is_surrogate ? 0 : size;
}

bool obi_is_utf8(const char *data, size_t size) {
  for (size_t at = 0; at < size;) {
    size_t step = character_size(data + at, size - at);
    if (!step)
      return false;
    at += step;
  }
  return true;
}

const char *obi_sanitize(ob_bytes text) {
  for (size_t at = 0; at < text.size;) {
    size_t step = character_size(text.data + at, text.size - at);
    if (step && text.data[at])
      at += step;
    else
      text.data[at++] = '?';
  }
  return text.data;
}
