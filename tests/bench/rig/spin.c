#include <outbound.h>

ob_error *ob_handle(ob_request *request, const ob_context *context) {
  (void)context;
  for (volatile bool spinning = true; spinning;) {
  }
  return ob_forward(request);
}
