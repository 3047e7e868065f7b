use std::num::NonZeroU32;
use std::path::PathBuf;

use serde::Deserialize;

/// What is kept of the past.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(
    default,
    deny_unknown_fields,
    rename_all = "camelCase",
    expecting = "a table such as { keepEntries = 100000 }"
)]
pub struct HistoryConfig {
    /// The newest entries of each container that stay readable, denials apart.
    pub keep_entries: NonZeroU32,
    pub keep_denials: u32,
    /// For all containers together. Past this the largest logs lose their oldest entries.
    pub keep_mb: NonZeroU32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(
    default,
    deny_unknown_fields,
    rename_all = "camelCase",
    expecting = "a table such as { keepDays = 90 }"
)]
pub struct AuditConfig {
    pub keep_days: NonZeroU32,
    /// Past this the containers with the most lines lose their oldest, so that no workload can fill the disk.
    pub keep_mb: NonZeroU32,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(
    default,
    deny_unknown_fields,
    rename_all = "camelCase",
    expecting = "a table with `webhook`"
)]
pub struct ApprovalsConfig {
    /// A URL that is told of each request for an approval.
    pub webhook: Option<String>,
    /// Holds the secrets that sign what it is told, in place of the one that `serve` makes.
    pub webhook_secret_file: Option<PathBuf>,
}

pub(super) const fn whole(number: u32) -> NonZeroU32 {
    NonZeroU32::new(number).expect("no default is zero")
}

impl Default for HistoryConfig {
    fn default() -> Self {
        Self { keep_entries: whole(1_000_000), keep_denials: 10_000, keep_mb: whole(10 * 1024) }
    }
}

impl Default for AuditConfig {
    fn default() -> Self {
        Self { keep_days: whole(90), keep_mb: whole(10 * 1024) }
    }
}
