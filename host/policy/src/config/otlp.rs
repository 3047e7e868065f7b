use serde::Deserialize;

/// Where traces and decisions are sent.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase", expecting = "a table with `endpoint`")]
pub struct OtlpConfig {
    /// The base URL of a collector that takes OTLP over HTTP.
    pub endpoint: String,
    /// A variable that holds headers as `OTEL_EXPORTER_OTLP_HEADERS` does.
    pub headers_from_env: Option<String>,
    #[serde(default = "service_name")]
    pub service_name: String,
    #[serde(default = "signals")]
    pub signals: Vec<Signal>,
    /// Of the operations that succeed. All others are sent.
    #[serde(default = "all")]
    pub sample_percent: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Signal {
    Traces,
    Logs,
}

fn service_name() -> String {
    "outbound".to_owned()
}

fn signals() -> Vec<Signal> {
    vec![Signal::Traces, Signal::Logs]
}

fn all() -> u8 {
    100
}
