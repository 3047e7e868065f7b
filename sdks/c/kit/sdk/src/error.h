// Errors on their way from the host and back to it.

#ifndef OUTBOUND_ERROR_H
#define OUTBOUND_ERROR_H

#include "abi.h"

ob_error *obi_host_error(abi_error error);
/// Logs an error that `ob_handle` returned, and gives what the workload may see of it.
abi_error obi_report(const ob_error *error);

#endif
