#include "http.h"
#include "text.h"

IMPORT("http", "[constructor]response") uint32_t wit_response_new(uint16_t);
IMPORT("http", "[method]response.status") uint16_t wit_response_status(uint32_t);
IMPORT("http", "[method]response.set-status")
void wit_response_set_status(uint32_t, uint16_t, abi_result *);
IMPORT("http", "[method]response.headers") void wit_response_headers(uint32_t, abi_span *);
IMPORT("http", "[method]response.header") void wit_response_header(uint32_t, SPAN, abi_span *);
IMPORT("http", "[method]response.set-header")
void wit_response_set_header(uint32_t, SPAN, SPAN, abi_result *);
IMPORT("http", "[method]response.append-header")
void wit_response_append_header(uint32_t, SPAN, SPAN, abi_result *);
IMPORT("http", "[method]response.remove-header") void wit_response_remove_header(uint32_t, SPAN);
IMPORT("http", "[method]response.peek") void wit_response_peek(uint32_t, uint32_t, abi_result *);
IMPORT("http", "[method]response.take-body") void wit_response_take_body(uint32_t, abi_option *);
IMPORT("http", "[method]response.set-body") void wit_response_set_body(uint32_t, uint32_t);
IMPORT("http", "[resource-drop]response") void wit_response_drop(uint32_t);

ob_response *ob_response_new(uint16_t status) {
  return obi_adopt_response(wit_response_new(status));
}

static ob_response *with_content(uint16_t status, const char *type, ob_bytes content) {
  ob_response *response = ob_response_new(status);
  ob_error *error = ob_response_set_header(response, "content-type", type);
  if (error)
    OB_PANIC("%s", ob_error_message(error));
  ob_response_set_body(response, ob_body_new(content.data, content.size));
  return response;
}

ob_response *ob_response_text(uint16_t status, const char *format, ...) {
  ob_bytes content;
  FORMAT_INTO(content, format);
  return with_content(status, "text/plain; charset=utf-8", content);
}

ob_response *ob_response_json(uint16_t status, const char *format, ...) {
  ob_bytes content;
  FORMAT_INTO(content, format);
  return with_content(status, "application/json", content);
}

uint16_t ob_response_status(const ob_response *response) {
  return wit_response_status(obi_borrow(response));
}

ob_error *ob_response_set_status(ob_response *response, uint16_t status) {
  abi_result result;
  wit_response_set_status(obi_borrow(response), status, &result);
  return obi_check(&result);
}

ob_headers ob_response_headers(const ob_response *response) {
  abi_span list;
  wit_response_headers(obi_borrow(response), &list);
  return obi_headers(list);
}

const char *ob_response_header(const ob_response *response, const char *name) {
  return obi_first_value(ob_response_header_values(response, name));
}

ob_values ob_response_header_values(const ob_response *response, const char *name) {
  abi_span list;
  wit_response_header(obi_borrow(response), TEXT(name), &list);
  return obi_values(list);
}

ob_error *ob_response_set_header(ob_response *response, const char *name, const char *value) {
  abi_result result;
  wit_response_set_header(obi_borrow(response), TEXT(name), TEXT(value), &result);
  return obi_check(&result);
}

ob_error *ob_response_append_header(ob_response *response, const char *name, const char *value) {
  abi_result result;
  wit_response_append_header(obi_borrow(response), TEXT(name), TEXT(value), &result);
  return obi_check(&result);
}

void ob_response_remove_header(ob_response *response, const char *name) {
  wit_response_remove_header(obi_borrow(response), TEXT(name));
}

ob_error *ob_response_peek(ob_response *response, uint32_t limit, ob_prefix *prefix) {
  abi_result result;
  wit_response_peek(obi_borrow(response), limit, &result);
  return obi_prefix(&result, prefix);
}

ob_body *ob_response_take_body(ob_response *response) {
  abi_option body;
  wit_response_take_body(obi_borrow(response), &body);
  return body.is_some ? obi_adopt_body(body.id) : NULL;
}

void ob_response_set_body(ob_response *response, ob_body *body) {
  wit_response_set_body(obi_borrow(response), obi_take(body ? body : ob_body_new("", 0)));
}

ob_response *obi_adopt_response(uint32_t id) {
  return obi_adopt(id, wit_response_drop);
}
