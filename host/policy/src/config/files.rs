use serde::Deserialize;

/// Adjusts which files the command can access under `outbound run`. Each entry is a glob.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table with `read`, `write` or `hide`")]
pub struct FilesConfig {
    pub read: Vec<String>,
    pub write: Vec<String>,
    pub hide: Vec<String>,
}
