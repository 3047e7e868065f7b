//! What the host tells a monitoring system.

mod counts;
mod export;
mod metrics;
mod otlp;
mod spans;

pub use self::counts::Counts;
pub use self::export::Exporter;
pub use self::metrics::metrics;

/// The word that JSON has for a kind or a state.
fn word(value: impl serde::Serialize) -> String {
    serde_json::json!(value).as_str().unwrap_or_default().to_owned()
}
