// Reports to the origin which code and params handled a request, and traps on demand.
#include <outbound.h>

ob_error *ob_handle(ob_request *request, const ob_context *context) {
  if (ob_request_path_within(request, "/trap"))
    __builtin_trap();
  // Each upload has its own number in place of the zeros.
  OB_TRY(ob_request_set_header(request, "x-code", "code-0000000000"));
  const char *prefix = ob_json_string(ob_json_get(ob_context_params(context), "prefix"));
  OB_TRY(ob_inject_header(request, "TOKEN", "x-auth-token", prefix));
  return ob_forward(request);
}
