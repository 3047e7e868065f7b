// The context of a call, and the instance's cache of parsed params.

#ifndef OUTBOUND_CONTEXT_H
#define OUTBOUND_CONTEXT_H

#include "abi.h"

ob_error *obi_open_context(uint32_t id, const ob_context **context);
ob_error *obi_validate_params(abi_span text);

#endif
