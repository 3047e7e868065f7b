// Handlers for the `outbound` egress host. wit/handler.wit says more of what the host does.
//
// Memory: all that these functions return lasts until the end of the call, and is never freed by
// you. They keep no pointer that you give them.
//
// Errors: a function that can fail returns an `ob_error *`, which is NULL on success, and gives its
// result through its last parameter. `OB_TRY` passes an error on.
//
// Handles: a function that "takes" a handle uses it up, even if it fails. To use it again crashes.
//
// Strings end in NUL. Apart from the values of headers they are UTF-8, and to give the host one
// that is not crashes: see `ob_bytes_text`.

#ifndef OUTBOUND_H
#define OUTBOUND_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define OB_CHECKED __attribute__((warn_unused_result))
#define OB_PRINTF(index) __attribute__((format(printf, index, (index) + 1)))

typedef struct ob_body ob_body;
typedef struct ob_context ob_context;
typedef struct ob_denial ob_denial;
typedef struct ob_entry ob_entry;
typedef struct ob_error ob_error;
typedef struct ob_filter ob_filter;
typedef struct ob_item ob_item;
typedef struct ob_json ob_json;
typedef struct ob_pattern_set ob_pattern_set;
typedef struct ob_pending ob_pending;
typedef struct ob_query ob_query;
typedef struct ob_request ob_request;
typedef struct ob_response ob_response;
typedef struct ob_upload ob_upload;
typedef struct ob_view ob_view;
typedef struct ob_writer ob_writer;

/// Bytes that you may change. A NUL follows them. `data` is NULL where there is no value at all.
typedef struct {
  char *data;
  size_t size;
} ob_bytes;

typedef struct {
  const ob_bytes *items;
  size_t count;
} ob_values;

typedef struct {
  const char *name;
  const char *value;
} ob_header;

/// Names are lower case. Repeats keep their order.
typedef struct {
  const ob_header *items;
  size_t count;
} ob_headers;

/// The leading bytes of a body, decoded. `complete` is false where more may follow.
typedef struct {
  ob_bytes bytes;
  bool complete;
} ob_prefix;

// ---- What you define ----------------------------------------------------------------------------

/// Decides what becomes of a request: once, with `ob_forward`, `ob_respond` or `ob_deny`, or by
/// answering early with `ob_response_send` or `ob_response_stream`.
///
/// An error of the host that it returns keeps its status. Any other goes to the log with its
/// trace, and the workload gets a 502 that says nothing of it.
ob_error *ob_handle(ob_request *request, const ob_context *context);

/// Optional. Vets a binding's params before any request meets them: an error refuses them with its
/// message. It runs again once for each binding in each instance, and what it puts in `*config` is
/// then `ob_context_config`. Its memory, pattern sets and filters last as long as that does.
ob_error *ob_configure(const ob_json *params, void **config);

// ---- Decisions ----------------------------------------------------------------------------------
// Each takes its handle, has its effect when `ob_handle` returns, and gives NULL for it to return.

/// Sends the request on, and frees this instance at once. Prefer it to `ob_request_forward`.
ob_error *ob_forward(ob_request *request);
ob_error *ob_respond(ob_response *response);
ob_error *ob_deny(ob_denial *denial);

/// Denies if the error is `incomplete`, `approval-required` or `approval-denied`, and otherwise
/// returns it. A guard that only observes lets a denial pass, and never an error.
OB_CHECKED ob_error *ob_or_denial(ob_error *error);

// ---- Errors -------------------------------------------------------------------------------------

/// If `call` fails, adds this place to the error's trace and returns the error.
#define OB_TRY(call)                                                                               \
  do {                                                                                             \
    ob_error *ob_tried_ = (call);                                                                  \
    if (ob_tried_)                                                                                 \
      return ob_error_trace(ob_tried_, OB_HERE);                                                   \
  } while (0)

/// An error of your own, from a code and a printf format with its arguments.
#define OB_FAIL(code, ...) ob_error_trace(ob_error_new(code, __VA_ARGS__), OB_HERE)

/// Logs a printf format with its arguments and this place, and crashes. So does a failed `assert`.
#define OB_PANIC(...) ob_panic(OB_HERE, __VA_ARGS__)

typedef struct {
  const char *function;
  const char *file;
  int line;
} ob_place;

#define OB_HERE ((ob_place){__func__, __FILE__, __LINE__})

/// Lower-case words with hyphens, such as `upstream-timeout`.
const char *ob_error_code(const ob_error *error);
const char *ob_error_message(const ob_error *error);
/// False for NULL.
bool ob_error_is(const ob_error *error, const char *code);

OB_CHECKED ob_error *ob_error_new(const char *code, const char *format, ...) OB_PRINTF(2);
OB_CHECKED ob_error *ob_error_trace(ob_error *error, ob_place place);
_Noreturn void ob_panic(ob_place place, const char *format, ...) OB_PRINTF(2);

// ---- The operator's log -------------------------------------------------------------------------
// Bytes that are not UTF-8 are shown as `?`, here and in the messages of errors and denials.

void ob_log_debug(const char *format, ...) OB_PRINTF(1);
void ob_log_info(const char *format, ...) OB_PRINTF(1);
void ob_log_warn(const char *format, ...) OB_PRINTF(1);
void ob_log_error(const char *format, ...) OB_PRINTF(1);

// ---- Memory -------------------------------------------------------------------------------------

/// Zeroed memory that lasts for the call. Never NULL.
void *ob_alloc(size_t size) __attribute__((malloc, returns_nonnull));
char *ob_format(const char *format, ...) OB_PRINTF(1);
/// The bytes as a string. NULL if there are none, or they have a NUL or are not UTF-8.
const char *ob_bytes_text(ob_bytes bytes);

/// Lets go of a request, response, body, writer, pending response, denial, pattern set, filter,
/// query, entry, view, item or upload before the call ends. NULL and a used-up handle are ignored.
void ob_drop(void *handle);

/// For a long loop: `ob_release` ends the memory, handles and errors made since `ob_mark`.
typedef struct ob_block *ob_checkpoint;
ob_checkpoint ob_mark(void);
void ob_release(ob_checkpoint mark);

// ---- The context --------------------------------------------------------------------------------

const char *ob_context_container_id(const ob_context *context);
const char *ob_context_request_id(const ob_context *context);
/// Whether this is a guard whose denials are only recorded.
bool ob_context_observing(const ob_context *context);
/// The binding's params: an object.
const ob_json *ob_context_params(const ob_context *context);
/// What `ob_configure` made of them, or NULL.
void *ob_context_config(const ob_context *context);

// ---- Requests -----------------------------------------------------------------------------------

OB_CHECKED ob_error *ob_request_new(const char *method, const char *url, ob_request **request);

const char *ob_request_method(const ob_request *request);
OB_CHECKED ob_error *ob_request_set_method(ob_request *request, const char *method);
/// The canonical origin, then the path and query as they were sent.
const char *ob_request_url(const ob_request *request);
OB_CHECKED ob_error *ob_request_set_url(ob_request *request, const char *url);
const char *ob_request_scheme(const ob_request *request);
/// Lower case, IDNA, no final dot. An IPv6 address has brackets.
const char *ob_request_host(const ob_request *request);
uint16_t ob_request_port(const ob_request *request);
/// As sent: nothing is decoded or normalised. Decide on it with `ob_request_path_within`.
const char *ob_request_path(const ob_request *request);
/// Whether the path is `prefix` or below it however the origin reads it.
bool ob_request_path_within(const ob_request *request, const char *prefix);
/// As sent, or NULL.
const char *ob_request_query(const ob_request *request);
/// Each value of one key of the query, decoded.
ob_values ob_request_query_values(const ob_request *request, const char *key);
/// The protocol that the client asks to switch to, such as `websocket`, or NULL.
const char *ob_request_upgrade(const ob_request *request);
/// The name, such as `fs:read`, where this stands for something that is not HTTP, or NULL.
const char *ob_request_action(const ob_request *request);

ob_headers ob_request_headers(const ob_request *request);
/// The first value, or NULL. An origin may heed another: a guard wants `ob_request_header_values`.
const char *ob_request_header(const ob_request *request, const char *name);
ob_values ob_request_header_values(const ob_request *request, const char *name);
OB_CHECKED ob_error *ob_request_set_header(ob_request *request, const char *name,
                                           const char *value);
OB_CHECKED ob_error *ob_request_append_header(ob_request *request, const char *name,
                                              const char *value);
void ob_request_remove_header(ob_request *request, const char *name);

/// The length of the body as it is sent. If that is not stated, the host first takes in all of it.
OB_CHECKED ob_error *ob_request_measure(ob_request *request, uint64_t *length);
/// Waits for `limit` bytes or the end. What is peeked at is still forwarded, as it was sent.
OB_CHECKED ob_error *ob_request_peek(ob_request *request, uint32_t limit, ob_prefix *prefix);
/// Leaves the request without a body. NULL if it had none.
ob_body *ob_request_take_body(ob_request *request);
/// Takes the body.
void ob_request_set_body(ob_request *request, ob_body *body);

/// Takes the request, sends it on and waits for the response. One request can be forwarded in each
/// call.
OB_CHECKED ob_error *ob_request_forward(ob_request *request, ob_response **response);
/// Takes the request, and sends it as a side request. Needs the `fetch` grant.
OB_CHECKED ob_error *ob_request_fetch(ob_request *request, ob_response **response);
/// The same two without waiting. The request is cancelled if the result is dropped.
OB_CHECKED ob_pending *ob_request_start_forward(ob_request *request);
OB_CHECKED ob_pending *ob_request_start_fetch(ob_request *request);
/// Takes the pending response.
OB_CHECKED ob_error *ob_pending_wait(ob_pending *pending, ob_response **response);

// ---- Responses ----------------------------------------------------------------------------------
// Headers and bodies behave as those of a request.

/// Crashes unless the status is from 200 to 599.
ob_response *ob_response_new(uint16_t status);
/// One of `text/plain`, from a printf format with its arguments.
ob_response *ob_response_text(uint16_t status, const char *format, ...) OB_PRINTF(2);
/// One of `application/json`, likewise. See `ob_json_quote`.
ob_response *ob_response_json(uint16_t status, const char *format, ...) OB_PRINTF(2);

uint16_t ob_response_status(const ob_response *response);
OB_CHECKED ob_error *ob_response_set_status(ob_response *response, uint16_t status);

ob_headers ob_response_headers(const ob_response *response);
const char *ob_response_header(const ob_response *response, const char *name);
ob_values ob_response_header_values(const ob_response *response, const char *name);
OB_CHECKED ob_error *ob_response_set_header(ob_response *response, const char *name,
                                            const char *value);
OB_CHECKED ob_error *ob_response_append_header(ob_response *response, const char *name,
                                               const char *value);
void ob_response_remove_header(ob_response *response, const char *name);

OB_CHECKED ob_error *ob_response_peek(ob_response *response, uint32_t limit, ob_prefix *prefix);
ob_body *ob_response_take_body(ob_response *response);
void ob_response_set_body(ob_response *response, ob_body *body);

/// Takes the response and answers with it now, while the handler goes on.
void ob_response_send(ob_response *response);
/// `ob_response_send`, with a new body that is what you write.
OB_CHECKED ob_writer *ob_response_stream(ob_response *response);

// ---- Bodies -------------------------------------------------------------------------------------
// A NULL body is an empty one. One that is moved unread never enters Wasm.

ob_body *ob_body_new(const void *data, size_t size);
/// A body that yields what is written to `*writer`.
ob_body *ob_body_pipe(ob_writer **writer);
/// The next chunk, decoded; its `data` is NULL at the end. It lasts only until the next read of
/// this body, so a stream of any length needs the memory of one chunk.
OB_CHECKED ob_error *ob_body_read(ob_body *body, ob_bytes *chunk);
/// The rest, decoded. Fails with `body-too-large` if that is more than `limit` bytes.
OB_CHECKED ob_error *ob_body_read_all(ob_body *body, size_t limit, ob_bytes *bytes);
/// Once the body has been read to its end.
ob_headers ob_body_trailers(const ob_body *body);

/// Waits while the reader is behind, so send the body's message before writing much. Fails once the
/// reader has gone.
OB_CHECKED ob_error *ob_writer_write(ob_writer *writer, const void *data, size_t size);
/// Takes the writer and ends the body. Without it the stream is cut off.
OB_CHECKED ob_error *ob_writer_finish(ob_writer *writer);
/// Over HTTP/1.1 the message's `trailer` header must name them.
OB_CHECKED ob_error *ob_writer_finish_with_trailers(ob_writer *writer, ob_headers trailers);

// ---- Denials ------------------------------------------------------------------------------------

/// The host's standard refusal. The message is for the workload: say what to ask for.
ob_denial *ob_denial_new(const char *code, const char *format, ...) OB_PRINTF(2);
/// From 400 to 599; 403 unless set.
OB_CHECKED ob_error *ob_denial_set_status(ob_denial *denial, uint16_t status);
OB_CHECKED ob_error *ob_denial_set_header(ob_denial *denial, const char *name, const char *value);
/// For a client that shows only the errors of its own protocol: it gets this, with a status from
/// 200 to 599, in place of the standard reply. It is recorded as a denial all the same.
OB_CHECKED ob_error *ob_denial_set_reply(ob_denial *denial, uint16_t status,
                                         const char *content_type, const void *body, size_t size);

// ---- Patterns -----------------------------------------------------------------------------------
// Parse them in `ob_configure`, to do it once.

/// Hosts, globs and CIDR blocks.
OB_CHECKED ob_error *ob_pattern_set_parse(const char *const *patterns, size_t count,
                                          ob_pattern_set **set);
bool ob_pattern_set_matches(const ob_pattern_set *set, const ob_request *request);

/// From JSON: an object with `hosts`, `methods`, `paths` or `actions`, or a list of them.
OB_CHECKED ob_error *ob_filter_parse(const char *json, ob_filter **filter);
/// However the origin reads the path. For what is to be allowed.
bool ob_filter_matches(const ob_filter *filter, const ob_request *request);
/// In some reading of the path. For what is to be restricted.
bool ob_filter_may_match(const ob_filter *filter, const ob_request *request);

// ---- Secrets, policy and approvals --------------------------------------------------------------
// `ob_inject_*` need the `secrets` grant. The host puts the value in as the request leaves.

/// Sets the header to the prefix and the value.
OB_CHECKED ob_error *ob_inject_header(ob_request *request, const char *secret, const char *header,
                                      const char *prefix);
/// Sets `authorization` to Basic credentials, with the value as the password.
OB_CHECKED ob_error *ob_inject_basic(ob_request *request, const char *secret, const char *user);
OB_CHECKED ob_error *ob_inject_query(ob_request *request, const char *secret, const char *key);
/// Signs for AWS. What is NULL is taken from the secret, or from the client's own signature.
OB_CHECKED ob_error *ob_inject_sigv4(ob_request *request, const char *secret,
                                     const char *access_key_id, const char *region,
                                     const char *service);
/// The value itself. Needs the `reveal` grant.
OB_CHECKED ob_error *ob_reveal(const char *secret, ob_bytes *value);

/// Makes the binding of the `switchTo` grant that names this handler the container's catch-all.
OB_CHECKED ob_error *ob_set_outbound_handler(const char *name);

/// Asks a person about exactly this method, URL and body, and waits up to `wait_ms`. An approval
/// lasts for `valid_ms`. Fails with `approval-required` or `approval-denied`: see `ob_or_denial`.
OB_CHECKED ob_error *ob_require_approval(ob_request *request, const char *reason, uint32_t wait_ms,
                                         uint32_t valid_ms);

// ---- History ------------------------------------------------------------------------------------

/// A set of `OB_STATE_*`.
typedef uint32_t ob_states;
enum {
  OB_STATE_DENIED = 1 << 0,
  OB_STATE_PENDING = 1 << 1,
  OB_STATE_SUCCEEDED = 1 << 2,
  OB_STATE_FAILED = 1 << 3,
  OB_STATE_NOT_SENT = 1 << 4,
  OB_STATE_UNKNOWN = 1 << 5,
  /// What counts against a limit on successes.
  OB_STATES_MAYBE_SUCCEEDED = OB_STATE_PENDING | OB_STATE_SUCCEEDED | OB_STATE_UNKNOWN,
  /// All that an origin may have seen.
  OB_STATES_MAYBE_SENT = OB_STATES_MAYBE_SUCCEEDED | OB_STATE_FAILED,
  /// All that was let through.
  OB_STATES_ALLOWED = OB_STATES_MAYBE_SENT | OB_STATE_NOT_SENT,
};

typedef enum { OB_OUTCOME_SUCCEEDED, OB_OUTCOME_FAILED, OB_OUTCOME_UNKNOWN } ob_outcome;

/// Names the series of all that may match `filter`, past operations included; NULL matches all.
/// Call it before opening a view.
OB_CHECKED ob_error *ob_history_select(const ob_filter *filter, const char **series);
/// The same, of the requests that this binding applies to. The handler may tag it.
OB_CHECKED ob_error *ob_history_select_own(const ob_filter *filter, const char **series);
/// Corrects the outcome that the status suggests, before the container sees the response.
void ob_history_settle(ob_outcome outcome);
/// Keeps an answered request pending until it is reported by `id`, in any call. An empty ID stands
/// for the current request, and lasts until this call ends.
OB_CHECKED ob_error *ob_history_defer(const char *id);
/// Settles the request that was deferred under `id`, if there is one.
OB_CHECKED ob_error *ob_history_report(const char *id, ob_outcome outcome);

/// `series` is a tag, `event:NAME`, or what `ob_history_select` gave.
ob_query *ob_query_new(const char *series, ob_states states);
void ob_query_set_key(ob_query *query, const char *key);
void ob_query_set_within_ms(ob_query *query, uint64_t ms);
void ob_query_set_after(ob_query *query, uint64_t position);

/// The history without the current request. The container waits while it is open, so nothing else
/// can. Committing, dropping, forwarding or returning closes it.
OB_CHECKED ob_error *ob_view_open(ob_view **view);
/// By a clock that never steps.
uint64_t ob_view_now_ms(const ob_view *view);
OB_CHECKED ob_error *ob_view_count(const ob_view *view, const ob_query *query, uint64_t *count);
OB_CHECKED ob_error *ob_view_sum(const ob_view *view, const ob_query *query, uint64_t *sum);
/// Of those in the query's states, the one that began last, if it lies in its span; else NULL.
OB_CHECKED ob_error *ob_view_last(const ob_view *view, const ob_query *query, ob_entry **entry);
/// Counts the current request in a series of the `series` grant. A later denial releases it.
OB_CHECKED ob_error *ob_view_tag(ob_view *view, const char *series, const char *key,
                                 uint64_t amount);
/// Revokes the current request when another operation is added to the query's series and key.
OB_CHECKED ob_error *ob_view_end_when(ob_view *view, const ob_query *query);
/// Takes the view.
OB_CHECKED ob_error *ob_view_commit(ob_view *view);

uint64_t ob_entry_position(const ob_entry *entry);
ob_states ob_entry_state(const ob_entry *entry);
uint64_t ob_entry_opened_ms(const ob_entry *entry);
/// False while it is pending.
bool ob_entry_settled_ms(const ob_entry *entry, uint64_t *ms);
const char *ob_entry_key(const ob_entry *entry);
uint64_t ob_entry_amount(const ob_entry *entry);
/// Who reported an event or an action: `token:NAME`, `local`, or the untrusted `workload`; or NULL.
const char *ob_entry_source(const ob_entry *entry);
/// The text of a JSON object, for an event that has attributes. Otherwise NULL.
const char *ob_entry_attributes(const ob_entry *entry);

// ---- The store ----------------------------------------------------------------------------------
// Durable, and this handler's alone, for this container alone.

typedef struct {
  ob_item *const *items;
  size_t count;
} ob_items;

/// For values of up to 4 MiB. `data` is NULL if there is none.
OB_CHECKED ob_error *ob_store_get(const char *key, ob_bytes *value);
OB_CHECKED ob_error *ob_store_put(const char *key, const void *data, size_t size);
/// `*item` is NULL if there is none.
OB_CHECKED ob_error *ob_store_find(const char *key, ob_item **item);
/// `existed` may be NULL.
OB_CHECKED ob_error *ob_store_delete(const char *key, bool *existed);
/// Fails with `store-conflict` unless the key has this version, or with 0, no value.
OB_CHECKED ob_error *ob_store_delete_if(const char *key, uint64_t version, bool *existed);
/// The first `limit` keys, and at most 1,000, that start with `prefix` and come after `after`.
OB_CHECKED ob_error *ob_store_scan(const char *prefix, const char *after, uint32_t limit,
                                   ob_items *items);

const char *ob_item_key(const ob_item *item);
uint64_t ob_item_size(const ob_item *item);
/// Differs after each write. Never 0.
uint64_t ob_item_version(const ob_item *item);
/// In milliseconds since 1970.
uint64_t ob_item_written_ms(const ob_item *item);
const char *ob_item_metadata(const ob_item *item);
/// The body breaks off if the value is replaced meanwhile.
ob_body *ob_item_read(const ob_item *item);
/// Up to `length` bytes from `offset` on.
ob_body *ob_item_read_range(const ob_item *item, uint64_t offset, uint64_t length);

/// A write with conditions, of a body that need not enter Wasm.
ob_upload *ob_upload_new(const char *key);
/// Kept with the value: up to 4,096 bytes.
void ob_upload_set_metadata(ob_upload *upload, const char *text);
/// Fail with `store-conflict` unless the key has this version, or with 0, no value.
void ob_upload_set_if_version(ob_upload *upload, uint64_t version);
/// Fail with `body-too-large` if the value is longer.
void ob_upload_set_max_size(ob_upload *upload, uint64_t bytes);
/// A bound on all of this handler's keys and values together.
void ob_upload_set_quota(ob_upload *upload, uint64_t bytes);
/// Takes the upload and the body, which it reads to its end. `item` may be NULL.
OB_CHECKED ob_error *ob_upload_finish(ob_upload *upload, ob_body *body, ob_item **item);

// ---- JSON ---------------------------------------------------------------------------------------
// NULL stands for a missing value, and each function accepts it, so lookups can be nested.

typedef enum {
  OB_JSON_MISSING,
  OB_JSON_NULL,
  OB_JSON_BOOL,
  OB_JSON_NUMBER,
  OB_JSON_STRING,
  OB_JSON_ARRAY,
  OB_JSON_OBJECT,
} ob_json_type;

/// Fails with `invalid-json`, also where arrays and objects nest more than 128 deep.
OB_CHECKED ob_error *ob_json_parse(const char *text, size_t size, const ob_json **json);
ob_json_type ob_json_type_of(const ob_json *json);

/// The member of an object. Of several with this key, the last.
const ob_json *ob_json_get(const ob_json *object, const char *key);
/// The first element of an array or member of an object, and the one after it.
const ob_json *ob_json_first(const ob_json *json);
const ob_json *ob_json_next(const ob_json *json);
/// The key of a member. NULL for anything else, and if it has a NUL.
const char *ob_json_key(const ob_json *member);

/// NULL unless it is a string without a NUL.
const char *ob_json_string(const ob_json *json);
/// These are false, and leave `*value` as it is, for a value of another type or out of range.
bool ob_json_bool(const ob_json *json, bool *value);
bool ob_json_number(const ob_json *json, double *value);
/// A number that is written without a fraction or an exponent.
bool ob_json_integer(const ob_json *json, int64_t *value);

/// The value as it was written, such as for `ob_filter_parse`. NULL if it is missing.
const char *ob_json_source(const ob_json *json);
/// The text as a JSON string, with its quotes. Bytes that are not UTF-8 become `?`.
const char *ob_json_quote(const char *text);

#endif
