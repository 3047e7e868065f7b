// String formatting and UTF-8 validation.

#ifndef OUTBOUND_TEXT_H
#define OUTBOUND_TEXT_H

#include <outbound.h>
#include <stdarg.h>

/// In a variadic function, sets `bytes` to `format` with the arguments that follow it.
#define FORMAT_INTO(bytes, format)                                                                 \
  do {                                                                                             \
    va_list arguments;                                                                             \
    va_start(arguments, format);                                                                   \
    (bytes) = obi_format(format, arguments);                                                       \
    va_end(arguments);                                                                             \
  } while (0)

ob_bytes obi_format(const char *format, va_list arguments);
bool obi_is_utf8(const char *data, size_t size);
/// Replaces each NUL and each byte that is not UTF-8 with `?`, and returns the string.
const char *obi_sanitize(ob_bytes text);

#endif
