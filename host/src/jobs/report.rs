//! What is said and stored of a job. Fields are only ever added.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use time::OffsetDateTime;

use super::Key;
use super::effects::Requests;
use crate::gateway::Rejection;

/// That a job has begun. It is kept for good, so that its ID never runs again.
#[derive(Clone, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct JobRecord {
    /// Its digest.
    pub manifest: String,
    /// Of the container that has its history.
    pub incarnation: String,
    #[serde(with = "time::serde::rfc3339")]
    pub started_at: OffsetDateTime,
    pub end: Option<End>,
}

#[derive(Clone, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct End {
    /// In Unix time.
    pub expires_ms: u64,
    pub has_succeeded: bool,
}

/// What is stored until it expires.
#[derive(Deserialize, Serialize)]
pub struct Kept {
    pub report: Report,
    pub log: Option<JobLog>,
}

/// The result of a job. Its keys are written as those of a manifest are.
#[derive(Clone, Deserialize, Serialize, JsonSchema)]
#[schemars(rename = "JobResult")]
pub struct Report {
    pub request_id: String,
    pub tenant: String,
    pub status: Status,
    /// The ID under which its requests stand in the audit log.
    pub container: String,
    /// Why it failed.
    pub error: Option<Failure>,
    /// 128 and the number, for a signal.
    pub exit_code: Option<i32>,
    /// Only if it succeeded.
    pub output: Option<Output>,
    pub inputs: Vec<Copied>,
    /// Once it has ended.
    pub requests: Option<Requests>,
    #[serde(with = "time::serde::rfc3339::option")]
    #[schemars(with = "Option<String>")]
    pub started_at: Option<OffsetDateTime>,
    #[serde(with = "time::serde::rfc3339::option")]
    #[schemars(with = "Option<String>")]
    pub ended_at: Option<OffsetDateTime>,
    #[serde(with = "time::serde::rfc3339::option")]
    #[schemars(with = "Option<String>")]
    pub expires_at: Option<OffsetDateTime>,
}

#[derive(Clone, Copy, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(inline)]
pub enum Status {
    Running,
    Succeeded,
    Failed,
    /// It has run, and its result is no longer kept.
    Expired,
}

#[derive(Clone, Deserialize, Serialize, JsonSchema)]
#[schemars(rename = "JobError")]
pub struct Failure {
    /// There may be more in a later release.
    #[schemars(with = "String")]
    pub code: Cause,
    pub message: String,
}

#[derive(Clone, Copy, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Cause {
    NotStarted,
    ExitStatus,
    Timeout,
    OutOfMemory,
    TooManyProcesses,
    OutputMissing,
    OutputNotAFile,
    OutputTooLarge,
    OutputInvalid,
    Cancelled,
    Crashed,
    /// Of a result that has expired, if the job had failed.
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Deserialize, Serialize, JsonSchema)]
#[schemars(rename = "JobOutput")]
pub struct Output {
    size: u64,
    sha256: String,
    encoding: Encoding,
    content: String,
}

#[derive(Clone, Copy, Deserialize, Serialize, JsonSchema)]
#[schemars(inline)]
enum Encoding {
    #[serde(rename = "utf-8")]
    Text,
    #[serde(rename = "base64")]
    Base64,
}

/// An input, as the job got it.
#[derive(Clone, Deserialize, Serialize, JsonSchema)]
#[schemars(rename = "JobInputInfo")]
pub struct Copied {
    pub source: String,
    pub size: u64,
    pub sha256: String,
}

/// What a job printed. Of a long stream, the start and the end are kept.
#[derive(Clone, Default, Deserialize, Serialize, JsonSchema)]
pub struct JobLog {
    pub stdout: String,
    pub stderr: String,
    pub truncated: bool,
}

impl Report {
    /// Of one that is running.
    pub(super) fn new(key: &Key, record: Option<&JobRecord>) -> Self {
        Self {
            request_id: key.id.clone(),
            tenant: key.tenant.clone(),
            status: Status::Running,
            container: key.container(),
            error: None,
            exit_code: None,
            output: None,
            inputs: Vec::new(),
            requests: None,
            started_at: record.map(|record| record.started_at),
            ended_at: None,
            expires_at: None,
        }
    }

    pub(super) fn expired(key: &Key, record: &JobRecord, end: &End) -> Self {
        Self {
            status: Status::Expired,
            error: (!end.has_succeeded)
                .then(|| Cause::Unknown.because("the job failed, and why is no longer kept")),
            expires_at: OffsetDateTime::from_unix_timestamp((end.expires_ms / 1000).cast_signed())
                .ok(),
            ..Self::new(key, Some(record))
        }
    }
}

impl Kept {
    pub fn into_log(self) -> Result<JobLog, Rejection> {
        let id = &self.report.request_id;
        self.log.ok_or_else(|| match self.report.status {
            Status::Running => Rejection::Conflict(format!(
                "the job {id} is still running; ask again when it has ended"
            )),
            Status::Expired => {
                Rejection::NotFound(format!("the log of {id} has expired (jobs.keepSeconds)"))
            }
            _ => Rejection::NotFound(format!("the log of {id} was lost with its container")),
        })
    }
}

impl Cause {
    pub fn because(self, message: impl std::fmt::Display) -> Failure {
        Failure { code: self, message: message.to_string() }
    }
}

impl Output {
    pub(super) fn of(bytes: Vec<u8>) -> Self {
        let (size, sha256) = (bytes.len() as u64, crate::crypto::sha256(&bytes));
        // JSON would take six bytes for each of these.
        let is_binary = bytes.iter().any(|byte| *byte < b' ' && !byte.is_ascii_whitespace());
        let (encoding, content) = match String::from_utf8(bytes) {
            Ok(text) if !is_binary => (Encoding::Text, text),
            Ok(text) => (Encoding::Base64, STANDARD.encode(text)),
            Err(error) => (Encoding::Base64, STANDARD.encode(error.as_bytes())),
        };
        Self { size, sha256, encoding, content }
    }

    pub fn into_bytes(self) -> anyhow::Result<Vec<u8>> {
        Ok(match self.encoding {
            Encoding::Text => self.content.into(),
            Encoding::Base64 => STANDARD.decode(self.content)?,
        })
    }
}
