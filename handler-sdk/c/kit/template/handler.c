#include <outbound.h>

ob_error *ob_handle(ob_request *request, const ob_context *context) {
  ob_log_info("%s asks for %s", ob_context_container_id(context), ob_request_host(request));
  return ob_forward(request);
}
