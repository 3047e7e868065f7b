#include "cases.h"

static ob_error *inner(void) {
  return OB_FAIL("mine", "private %d", 7);
}

CASE(own_error) {
  ob_error *error = ob_or_denial(inner());
  assert(same(ob_error_code(error), "mine") && same(ob_error_message(error), "private 7"));
  OB_TRY(inner());
  return passed();
}

CASE(host_error) {
  OB_TRY(ob_require_approval(request, "why", 0, 1000));
  return passed();
}

CASE(late_error) {
  OB_TRY(ob_forward(request));
  return inner();
}

CASE(undecided) {
  return NULL;
}

CASE(twice) {
  OB_TRY(passed());
  return ob_forward(request);
}

CASE(used_up) {
  ob_drop(request);
  return ob_forward(request);
}

CASE(assertion) {
  assert(ob_request_port(request) == 1);
  return passed();
}

static char first_letter(const char *text) {
  return *text;
}

CASE(null) {
  return ob_respond(ob_response_text(200, "%c", first_letter(ob_request_header(request, "none"))));
}
