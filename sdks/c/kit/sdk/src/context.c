#include "context.h"

IMPORT("invocation", "[method]context.container-id") void host_container_id(uint32_t, abi_span *);
IMPORT("invocation", "[method]context.request-id") void host_request_id(uint32_t, abi_span *);
IMPORT("invocation", "[method]context.params") void host_params(uint32_t, abi_span *);
IMPORT("invocation", "[method]context.params-id") uint64_t host_params_id(uint32_t);
IMPORT("invocation", "[method]context.observing") bool host_observing(uint32_t);
IMPORT("invocation", "[resource-drop]context") void host_context_drop(uint32_t);

/// Params that an instance keeps parsed. Past this it starts over.
enum { KEPT_BINDINGS = 1024 };

struct binding {
  uint64_t id;
  const ob_json *params;
  void *config;
  /// All that was allocated for it, with itself.
  ob_checkpoint arena;
  struct binding *next;
};

struct ob_context {
  const obi_handle *handle;
  const struct binding *binding;
};

static struct binding *bindings;
static size_t binding_count;

/// For a handler that defines none.
__attribute__((weak)) ob_error *ob_configure(const ob_json *params, void **config) {
  (void)params;
  (void)config;
  return NULL;
}

static ob_error *configure(abi_span text, struct binding *binding) {
  ob_error *error = ob_json_parse(text.data, text.size, &binding->params);
  return error ? error : ob_configure(binding->params, &binding->config);
}

ob_error *obi_vet_params(abi_span text) {
  return configure(text, ob_alloc(sizeof(struct binding)));
}

static void forget_bindings(void) {
  while (bindings) {
    ob_checkpoint call = obi_swap_arena(bindings->arena);
    bindings = bindings->next;
    ob_release(NULL);
    obi_swap_arena(call);
  }
  binding_count = 0;
}

/// The arena must be empty, as what is in it afterwards becomes the binding's.
static ob_error *add_binding(uint32_t context, uint64_t id) {
  if (binding_count == KEPT_BINDINGS)
    forget_bindings();
  abi_span text;
  host_params(context, &text);
  struct binding *binding = ob_alloc(sizeof *binding);
  ob_error *error = configure(text, binding);
  if (error)
    return error;
  binding->id = id;
  binding->arena = obi_swap_arena(NULL);
  binding->next = bindings;
  bindings = binding;
  binding_count++;
  return NULL;
}

ob_error *obi_open_context(uint32_t id, const ob_context **context) {
  uint64_t params_id = host_params_id(id);
  const struct binding *binding = bindings;
  while (binding && binding->id != params_id)
    binding = binding->next;
  ob_error *error = binding ? NULL : add_binding(id, params_id);

  ob_context *opened = ob_alloc(sizeof *opened);
  *opened = (ob_context){obi_adopt(id, host_context_drop), binding ? binding : bindings};
  *context = opened;
  return error;
}

const char *ob_context_container_id(const ob_context *context) {
  abi_span text;
  host_container_id(obi_borrow(context->handle), &text);
  return obi_string(text);
}

const char *ob_context_request_id(const ob_context *context) {
  abi_span text;
  host_request_id(obi_borrow(context->handle), &text);
  return obi_string(text);
}

bool ob_context_observing(const ob_context *context) {
  return host_observing(obi_borrow(context->handle));
}

const ob_json *ob_context_params(const ob_context *context) {
  return context->binding->params;
}

void *ob_context_config(const ob_context *context) {
  return context->binding->config;
}
