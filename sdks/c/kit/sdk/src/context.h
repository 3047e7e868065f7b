// The context of a call, and the params that an instance keeps parsed.

#ifndef OUTBOUND_CONTEXT_H
#define OUTBOUND_CONTEXT_H

#include "abi.h"

ob_error *obi_open_context(uint32_t id, const ob_context **context);
ob_error *obi_vet_params(abi_span text);

#endif
