// Each case handles the requests to its path. It fails through `assert` or by returning an error.

#ifndef CASES_H
#define CASES_H

#include <assert.h>
#include <outbound.h>
#include <string.h>

struct test_case {
  const char *path;
  ob_error *(*run)(ob_request *request, const ob_context *context);
  const struct test_case *next;
};

extern const struct test_case *cases;

/// Defines the case for `/name`, with the parameters `request` and `context`.
#define CASE(name)                                                                                 \
  static ob_error *case_##name(ob_request *, const ob_context *);                                  \
  __attribute__((constructor)) static void register_##name(void) {                                 \
    static struct test_case added = {"/" #name, case_##name, NULL};                                \
    added.next = cases;                                                                            \
    cases = &added;                                                                                \
  }                                                                                                \
  static ob_error *case_##name(__attribute__((unused)) ob_request *request,                        \
                               __attribute__((unused)) const ob_context *context)

static inline bool same(const char *text, const char *wanted) {
  if (text && strcmp(text, wanted) == 0)
    return true;
  ob_log_error("wanted \"%s\", got \"%s\"", wanted, text ? text : "(NULL)");
  return false;
}

static inline bool yields(ob_body *body, const char *wanted) {
  ob_bytes bytes;
  return !ob_body_read_all(body, strlen(wanted), &bytes) && same(bytes.data, wanted);
}

static inline ob_error *passed(void) {
  return ob_respond(ob_response_text(200, "passed"));
}

#endif
