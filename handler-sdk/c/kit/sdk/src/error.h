// Converts errors to and from their ABI form.

#ifndef OUTBOUND_ERROR_H
#define OUTBOUND_ERROR_H

#include "abi.h"

ob_error *obi_server_error(abi_error error);
/// Logs an error that `ob_handle` returned, and returns the version that the workload may see.
abi_error obi_report(const ob_error *error);

#endif
