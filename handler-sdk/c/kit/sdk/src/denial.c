#include "abi.h"
#include "text.h"

IMPORT("http", "[constructor]denial") uint32_t wit_denial_new(SPAN, SPAN);
IMPORT("http", "[method]denial.set-status")
void wit_denial_set_status(uint32_t, uint16_t, abi_result *);
IMPORT("http", "[method]denial.set-header")
void wit_denial_set_header(uint32_t, SPAN, SPAN, abi_result *);
IMPORT("http", "[method]denial.set-reply")
void wit_denial_set_reply(uint32_t, uint16_t, SPAN, SPAN, abi_result *);
IMPORT("http", "[resource-drop]denial") void wit_denial_drop(uint32_t);

ob_denial *ob_denial_new(const char *code, const char *format, ...) {
  ob_bytes message;
  FORMAT_INTO(message, format);
  return obi_adopt(wit_denial_new(TEXT(code), obi_sanitize(message), message.size),
                   wit_denial_drop);
}

ob_error *ob_denial_set_status(ob_denial *denial, uint16_t status) {
  abi_result result;
  wit_denial_set_status(obi_borrow(denial), status, &result);
  return obi_check(&result);
}

ob_error *ob_denial_set_header(ob_denial *denial, const char *name, const char *value) {
  abi_result result;
  wit_denial_set_header(obi_borrow(denial), TEXT(name), TEXT(value), &result);
  return obi_check(&result);
}

ob_error *ob_denial_set_reply(ob_denial *denial, uint16_t status, const char *content_type,
                              const void *body, size_t size) {
  abi_result result;
  wit_denial_set_reply(obi_borrow(denial), status, TEXT(content_type), body, size, &result);
  return obi_check(&result);
}

ob_error *ob_or_denial(ob_error *error) {
  if (ob_error_is(error, "incomplete") || ob_error_is(error, "approval-required") ||
      ob_error_is(error, "approval-denied"))
    return ob_deny(ob_denial_new(ob_error_code(error), "%s", ob_error_message(error)));
  return error;
}
