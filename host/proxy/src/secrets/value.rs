//! One value of a secret.

use std::sync::Arc;

use outbound_scrub::SecretPatterns;
use serde::Deserialize;

use super::known;

/// Far more than any credential, and small enough to copy into a request.
pub const MAX_VALUE: usize = 64 * 1024;

/// Does not implement `Debug`, so that it cannot end up in a log.
pub struct Value {
    pub text: String,
    pub aws: Option<AwsKeys>,
    /// One for each of [`parts`](Self::parts).
    pub needles: Vec<Arc<SecretPatterns>>,
}

/// What `aws configure export-credentials` and other credential processes print.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct AwsKeys {
    pub access_key_id: String,
    pub secret_access_key: String,
    pub session_token: Option<String>,
}

impl AwsKeys {
    /// `aws sts` prints them one level down.
    fn parse(text: &str) -> Option<Self> {
        let json: serde_json::Value = serde_json::from_str(text).ok()?;
        Self::deserialize(json.get("Credentials").unwrap_or(&json)).ok()
    }
}

impl Value {
    pub fn new(text: String) -> Arc<Self> {
        let aws = text.starts_with('{').then(|| AwsKeys::parse(&text)).flatten();
        let mut value = Self { text, aws, needles: Vec::new() };
        let needles = |part| Arc::new(SecretPatterns::new(part, known::public_prefix(part).len()));
        value.needles = value.parts().map(needles).collect();
        value.into()
    }

    /// The parts of the value that must be masked.
    pub fn parts(&self) -> impl Iterator<Item = &str> {
        let parts = match &self.aws {
            Some(keys) => [Some(&keys.secret_access_key), keys.session_token.as_ref()],
            None => [Some(&self.text), None],
        };
        parts.into_iter().flatten().map(String::as_str).filter(|part| !part.is_empty())
    }
}
