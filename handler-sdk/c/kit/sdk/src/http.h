// Wraps the `http` resources that imports in several files return.

#ifndef OUTBOUND_HTTP_H
#define OUTBOUND_HTTP_H

#include "abi.h"

ob_request *obi_adopt_request(uint32_t id);
ob_response *obi_adopt_response(uint32_t id);
ob_body *obi_adopt_body(uint32_t id);

#endif
