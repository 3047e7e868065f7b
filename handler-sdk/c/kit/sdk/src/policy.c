#include "abi.h"

IMPORT("policy", "set-outbound-handler") void wit_set_outbound_handler(SPAN, abi_result *);

ob_error *ob_set_outbound_handler(const char *name) {
  abi_result result;
  wit_set_outbound_handler(TEXT(name), &result);
  return obi_check(&result);
}
