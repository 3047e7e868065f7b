#include <outbound.h>

ob_error *ob_handle(ob_request *request, const ob_context *context) {
  (void)context;
  OB_TRY(ob_inject_header(request, "SECRET", "x-auth-token", ""));
  return ob_forward(request);
}
