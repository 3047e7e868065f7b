use serde::Deserialize;

/// Where traces and decisions are sent.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase", expecting = "a table with `endpoint`")]
pub struct OtlpConfig {
    /// The base URL of a collector that takes OTLP over HTTP.
    pub endpoint: String,
    /// An environment variable that holds headers in the format of `OTEL_EXPORTER_OTLP_HEADERS`.
    pub headers_from_env: Option<String>,
    #[serde(default = "default_service_name")]
    pub service_name: String,
    #[serde(default = "default_signals")]
    pub signals: Vec<OtlpSignal>,
    /// The percentage of successful operations to export. All other operations are always exported.
    #[serde(default = "default_sample_percent")]
    pub sample_percent: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum OtlpSignal {
    Traces,
    Logs,
}

fn default_service_name() -> String {
    "outbound".to_owned()
}

fn default_signals() -> Vec<OtlpSignal> {
    vec![OtlpSignal::Traces, OtlpSignal::Logs]
}

fn default_sample_percent() -> u8 {
    100
}
