#include "abi.h"
#include "text.h"

IMPORT("invocation", "log") void wit_log(SPAN, SPAN);

static void write_line(const char *level, const char *format, va_list arguments) {
  ob_checkpoint mark = ob_mark();
  ob_bytes line = obi_format(format, arguments);
  wit_log(TEXT(level), obi_sanitize(line), line.size);
  ob_release(mark);
}

void ob_log_debug(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  write_line("debug", format, arguments);
  va_end(arguments);
}

void ob_log_info(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  write_line("info", format, arguments);
  va_end(arguments);
}

void ob_log_warn(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  write_line("warn", format, arguments);
  va_end(arguments);
}

void ob_log_error(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  write_line("error", format, arguments);
  va_end(arguments);
}
