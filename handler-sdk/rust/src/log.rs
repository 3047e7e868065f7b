//! Writes to the operator's log. The workload never sees these messages.

use std::fmt::Display;

use crate::bindings::outbound::handler::invocation::log;

/// Logs a debug message, which is hidden by default.
pub fn debug(message: impl Display) {
    log("debug", &message.to_string());
}

/// Logs an informational message.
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
