#include "http.h"

IMPORT("http", "[static]pending-response.wait")
void wit_pending_response_wait(uint32_t, abi_result *);
IMPORT("http", "[resource-drop]pending-response") void wit_pending_response_drop(uint32_t);

IMPORT("http", "forward") void wit_forward(uint32_t, abi_result *);
IMPORT("http", "start-forward") uint32_t wit_start_forward(uint32_t);
IMPORT("http", "fetch") void wit_fetch(uint32_t, abi_result *);
IMPORT("http", "start-fetch") uint32_t wit_start_fetch(uint32_t);

static ob_error *response_of(const abi_result *result, ob_response **response) {
  *response = result->failed ? NULL : obi_adopt_response(result->id);
  return obi_check(result);
}

ob_error *ob_request_forward(ob_request *request, ob_response **response) {
  abi_result result;
  wit_forward(obi_take(request), &result);
  return response_of(&result, response);
}

ob_pending *ob_request_start_forward(ob_request *request) {
  return obi_adopt(wit_start_forward(obi_take(request)), wit_pending_response_drop);
}

ob_error *ob_request_fetch(ob_request *request, ob_response **response) {
  abi_result result;
  wit_fetch(obi_take(request), &result);
  return response_of(&result, response);
}

ob_pending *ob_request_start_fetch(ob_request *request) {
  return obi_adopt(wit_start_fetch(obi_take(request)), wit_pending_response_drop);
}

ob_error *ob_pending_wait(ob_pending *pending, ob_response **response) {
  abi_result result;
  wit_pending_response_wait(obi_take(pending), &result);
  return response_of(&result, response);
}
