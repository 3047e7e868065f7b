// The exports of the world `checked-handler`, and the decision that `handle` returns.

#include "context.h"
#include "error.h"
#include "http.h"

#include <stdio.h>

#define EXPORT(name) __attribute__((export_name(name)))

IMPORT("http", "respond") void wit_respond(uint32_t);

// The server turns a core module into a component by using the WIT in this section.
__asm__(".section \".custom_section.outbound:wit\",\"\",@\n"
        ".incbin \"wit/handler.wit\"\n"
        ".text\n");

/// The cases of the WIT's `action`, in order, and then a value for no decision yet.
enum action { FORWARD, RESPOND, DENY, DONE, UNDECIDED };

static enum action action;
/// The handle that the action carries. It is outside the arena, so `ob_release` does not drop it.
static obi_handle subject;
/// The server reads this, and the arena that it points into, before calling the `cabi_post_`
/// export.
static abi_result returned;

EXPORT("handle") abi_result *obi_handle_request(uint32_t request_id, uint32_t context_id) {
  action = UNDECIDED;
  const ob_context *context;
  ob_error *error = obi_open_context(context_id, &context);
  ob_request *request = obi_adopt_request(request_id);
  if (!error)
    error = ob_handle(request, context);
  if (!error && action == UNDECIDED)
    error = ob_error_new("undecided", "ob_handle did not forward, respond or deny");

  if (error)
    returned = (abi_result){.failed = true, .error = obi_report(error)};
  else
    returned = (abi_result){.action = {action, action == DONE ? 0 : obi_take(&subject)}};
  ob_drop(&subject);
  obi_drop_handles();
  (void)fflush(NULL);
  return &returned;
}

EXPORT("cabi_post_handle") void obi_after_handle(const abi_result *result) {
  (void)result;
  ob_release(NULL);
}

EXPORT("check-params") abi_result *obi_check_params(const char *text, size_t size) {
  ob_error *error = obi_validate_params((abi_span){text, size});
  returned = (abi_result){.failed = error != NULL};
  if (error)
    returned.span = obi_span(ob_error_message(error));
  obi_drop_handles();
  return &returned;
}

EXPORT("cabi_post_check-params") void obi_after_check_params(const abi_result *result) {
  (void)result;
  ob_release(NULL);
}

static void decide(enum action decided) {
  if (action != UNDECIDED)
    OB_PANIC("the request was already forwarded, answered or denied");
  action = decided;
}

static ob_error *decide_with(enum action decided, void *handle) {
  decide(decided);
  subject.id = obi_take(handle);
  subject.drop = ((obi_handle *)handle)->drop;
  return NULL;
}

ob_error *ob_forward(ob_request *request) {
  return decide_with(FORWARD, request);
}

ob_error *ob_respond(ob_response *response) {
  return decide_with(RESPOND, response);
}

ob_error *ob_deny(ob_denial *denial) {
  return decide_with(DENY, denial);
}

void ob_response_send(ob_response *response) {
  decide(DONE);
  wit_respond(obi_take(response));
}

ob_writer *ob_response_stream(ob_response *response) {
  ob_writer *writer;
  ob_response_set_body(response, ob_body_pipe(&writer));
  ob_response_send(response);
  return writer;
}
