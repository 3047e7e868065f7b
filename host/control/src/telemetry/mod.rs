//! Exports traces and logs to a monitoring system.

mod export;
mod response;
mod spans;

pub use self::export::Exporter;

/// Returns the JSON name of a kind or a state.
pub fn json_name(value: impl serde::Serialize) -> String {
    serde_json::json!(value).as_str().unwrap_or_default().to_owned()
}
