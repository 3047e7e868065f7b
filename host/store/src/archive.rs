//! The interface to the storage of containers' history logs and the audit log. Each row holds many JSON lines.

use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;

use crate::audit::{AuditLink, AuditRow};

#[async_trait]
pub trait Archive: Send + Sync {
    /// Writes the batch atomically and durably.
    async fn commit(&self, batch: Arc<Batch>) -> Result<Committed>;
    /// Whether other servers write to this archive too. A shared archive builds the audit log's hash chain itself,
    /// erases a log when its container is deleted, and stores no head.
    fn is_shared(&self) -> bool {
        false
    }
    /// For a shared archive, returns the last line of the audit log, after adding the lines that all servers have
    /// committed.
    async fn shared_audit_head(&self) -> Result<Option<AuditLink>> {
        Ok(None)
    }
    async fn head(&self) -> Result<Option<Vec<u8>>>;
    async fn logs(&self) -> Result<Vec<String>>;
    async fn checkpoint(&self, log: &str) -> Result<Option<Vec<u8>>>;
    /// Returns the first few rows that have an entry after `position`, each as its last position, the number of entries
    /// ever written before it, and its lines.
    async fn rows(&self, part: &LogPart, position: u64) -> Result<Vec<(u64, u64, Vec<u8>)>>;
    /// Returns the first few rows that have a line after `sequence`, each with its last sequence number.
    async fn audit(&self, sequence: u64) -> Result<Vec<(u64, Vec<u8>)>>;
    /// Like [`audit`](Self::audit), but returns more rows and omits their lines.
    async fn audit_index(&self, sequence: u64) -> Result<Vec<AuditIndexRow>>;
    /// Removes the rows that end with these sequence numbers.
    async fn drop_audit(&self, sequences: Vec<u64>) -> Result<()>;
    async fn log_sizes(&self) -> Result<Vec<LogSize>>;
}

/// A log's denials are stored separately from its other entries, so that a flood of denials cannot evict those.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct LogPart {
    pub log: Arc<str>,
    pub denials: bool,
}

#[derive(Debug, PartialEq)]
pub enum Committed {
    Complete,
    /// The server has lost its lease and its containers, so only the audit lines were written.
    WithoutLogs,
}

#[derive(Default)]
pub struct Batch {
    /// Increases with each batch. A failed batch is retried unchanged, because it may in fact have been committed.
    pub serial: u64,
    pub clock_ms: u64,
    /// Used instead of `audit` for a shared archive: entries in the format that `add_to_rows` takes.
    pub unchained: Vec<u8>,
    pub head: Vec<u8>,
    pub rows: Vec<LogRow>,
    pub audit: Vec<AuditRow>,
    pub checkpoints: Vec<(Arc<str>, Vec<u8>)>,
    /// `(part, position, keep)` deletes the part's rows up to `position`, except those with its newest `keep` entries.
    pub pruned: Vec<(LogPart, u64, u32)>,
    pub erased: Vec<Arc<str>>,
}

pub struct LogRow {
    pub part: LogPart,
    /// The position of the row's last entry.
    pub position: u64,
    pub count: u32,
    pub lines: Vec<u8>,
}

/// An [`AuditRow`] with the size of its lines instead of the lines.
pub struct AuditIndexRow {
    pub sequence: u64,
    pub first: u64,
    pub clock_ms: u64,
    pub size: u64,
    pub owner: String,
}

pub struct LogSize {
    pub log: String,
    pub entries: u64,
    /// The stored size, after compression.
    pub bytes: u64,
}
