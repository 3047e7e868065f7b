#include "error.h"
#include "text.h"

#include <assert.h>
#include <stdio.h>
#include <string.h>

/// One source location in an error's trace.
struct frame {
  ob_place place;
  struct frame *caller;
};

struct ob_error {
  abi_error text;
  bool is_from_server;
  struct frame *innermost, *outermost;
};

ob_error *ob_error_new(const char *code, const char *format, ...) {
  ob_bytes message;
  FORMAT_INTO(message, format);
  ob_error *error = ob_alloc(sizeof *error);
  error->text = (abi_error){obi_span(obi_copy(TEXT(code))), obi_span(obi_sanitize(message))};
  return error;
}

ob_error *obi_server_error(abi_error text) {
  ob_error *error = ob_alloc(sizeof *error);
  *error = (ob_error){.text = text, .is_from_server = true};
  return error;
}

const char *ob_error_code(const ob_error *error) {
  return error->text.code.data;
}

const char *ob_error_message(const ob_error *error) {
  return error->text.message.data;
}

bool ob_error_is(const ob_error *error, const char *code) {
  return error && strcmp(ob_error_code(error), code) == 0;
}

ob_error *ob_error_trace(ob_error *error, ob_place place) {
  struct frame *frame = ob_alloc(sizeof *frame);
  frame->place = place;
  *(error->outermost ? &error->outermost->caller : &error->innermost) = frame;
  error->outermost = frame;
  return error;
}

static const char *with_place(const char *text, ob_place place) {
  return ob_format("%s\n  at %s (%s:%d)", text, place.function, place.file, place.line);
}

abi_error obi_report(const ob_error *error) {
  const char *text = ob_format("%s: %s", ob_error_code(error), ob_error_message(error));
  for (const struct frame *frame = error->innermost; frame; frame = frame->caller)
    text = with_place(text, frame->place);
  if (error->is_from_server) {
    ob_log_debug("%s", text);
    return error->text;
  }
  ob_log_error("%s", text);
  return (abi_error){obi_span("uncaught-error"), obi_span("see the operator's log")};
}

void ob_panic(ob_place place, const char *format, ...) {
  // Formatting allocates, so a panic caused by running out of memory could recurse.
  static bool is_panicking;
  if (!is_panicking) {
    is_panicking = true;
    ob_bytes message;
    FORMAT_INTO(message, format);
    ob_log_error("%s", with_place(obi_sanitize(message), place));
    (void)fflush(NULL);
  }
  __builtin_trap();
}

/// Replaces the C library's version, which writes to standard error and so needs WASI.
// NOLINTNEXTLINE(bugprone-reserved-identifier): the name is the C library's.
void __assert_fail(const char *condition, const char *file, int line, const char *function) {
  ob_panic((ob_place){function, file, line}, "assertion failed: %s", condition);
}
