#include "abi.h"

IMPORT("approvals", "require") void wit_require(uint32_t, SPAN, uint32_t, uint32_t, abi_result *);

ob_error *ob_require_approval(ob_request *request, const char *reason, uint32_t wait_ms,
                              uint32_t valid_ms) {
  abi_result result;
  wit_require(obi_borrow(request), TEXT(reason), wait_ms, valid_ms, &result);
  return obi_check(&result);
}
