#include "cases.h"

CASE(filters) {
  ob_filter *filter;
  ob_request *unclear;
  assert(ob_error_is(ob_filter_parse("7", &filter), "invalid-argument") && !filter);
  OB_TRY(ob_filter_parse("{\"paths\": [\"/filters\"]}", &filter));
  OB_TRY(ob_request_new("GET", "https://api.test/a/../filters", &unclear));
  assert(ob_filter_matches(filter, request) && ob_filter_may_match(filter, request));
  assert(!ob_filter_matches(filter, unclear) && ob_filter_may_match(filter, unclear));
  return passed();
}

CASE(secrets) {
  ob_bytes value;
  assert(ob_error_is(ob_reveal("OTHER", &value), "not-granted") && !value.data);
  OB_TRY(ob_reveal("TOKEN", &value));
  assert(same(value.data, "real-secret"));
  OB_TRY(ob_inject_header(request, "TOKEN", "x-key", "is "));
  OB_TRY(ob_inject_basic(request, "TOKEN", "me"));
  OB_TRY(ob_inject_query(request, "TOKEN", "key"));
  return ob_forward(request);
}

CASE(sigv4) {
  assert(ob_error_is(ob_inject_sigv4(request, "TOKEN", "/", NULL, NULL), "invalid-argument"));
  assert(ob_error_is(ob_inject_sigv4(request, "TOKEN", NULL, "/", NULL), "invalid-argument"));
  assert(ob_error_is(ob_inject_sigv4(request, "TOKEN", NULL, NULL, "/"), "invalid-argument"));
  OB_TRY(ob_inject_sigv4(request, "TOKEN", "AKID", "eu-west-1", "s3"));
  return ob_forward(request);
}

CASE(policy) {
  assert(ob_error_is(ob_set_outbound_handler("readOnly"), "not-granted"));
  return passed();
}

CASE(approval) {
  ob_error *error = ob_require_approval(request, "why", 0, 1000);
  return error ? ob_or_denial(error) : ob_forward(request);
}
