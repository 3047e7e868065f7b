//! Lines for the operator's log. The workload never sees them.

use std::fmt::Display;

use crate::bindings::outbound::handler::invocation::log;

/// Logs a line that is shown only on request.
pub fn debug(message: impl Display) {
    log("debug", &message.to_string());
}

/// Logs a line.
pub fn info(message: impl Display) {
    log("info", &message.to_string());
}

/// Logs a warning.
pub fn warn(message: impl Display) {
    log("warn", &message.to_string());
}

/// Logs an error.
pub fn error(message: impl Display) {
    log("error", &message.to_string());
}
