//! Reads recorded history from a running server or from a JSON Lines file.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Result, anyhow, bail};
use outbound_history::{Entry, Kind};
use serde_json::Value;

use super::admin::{Connection, history};
use super::lines;

#[derive(clap::Args)]
pub struct HistorySource {
    /// The ID of the container whose history to read. With --file, it selects one container from
    /// the file
    #[arg(required_unless_present = "file")]
    id: Option<String>,
    /// Read the output of `history --json`, `audit export` or `run --record` from this file, or -
    /// for standard input
    #[arg(long, value_name = "FILE")]
    file: Option<PathBuf>,
    #[command(flatten)]
    pub connection: Connection,
}

impl HistorySource {
    /// Calls `take` with each entry, in the order of its container's history.
    pub fn read(&self, mut take: impl FnMut(Entry)) -> Result<()> {
        let Some(file) = &self.file else {
            let id = self.id.as_deref().unwrap_or_default();
            return history::read(&self.connection.client()?, id, "", false, |entries| {
                entries
                    .into_iter()
                    .try_for_each(|entry| serde_json::from_value(entry).map(&mut take))?;
                Ok(true)
            });
        };
        let mut containers = BTreeSet::new();
        lines::for_each(file, |number, line| {
            let parse = || {
                let mut json: Value = serde_json::from_str(line)?;
                serde_json::from_value::<Entry>(
                    json.get_mut("entry").map(Value::take).unwrap_or(json),
                )
            };
            let mut entry = parse().map_err(|error| {
                anyhow!(
                    "{}:{number}: this is not a history entry (expected one per line): {}",
                    file.display(),
                    outbound_policy::config::without_type_names(&error.to_string())
                )
            })?;
            if entry.kind == Kind::Admin {
                return Ok(());
            }
            entry.time = entry.time.checked_to_offset(time::UtcOffset::UTC).unwrap_or(entry.time);
            containers.insert(entry.container.clone());
            if self.id.as_deref().is_none_or(|id| id == &*entry.container) {
                take(entry);
            }
            Ok(())
        })?;
        match &self.id {
            _ if containers.is_empty() => bail!("no request is recorded in {}", file.display()),
            Some(id) if !containers.contains(id.as_str()) => {
                bail!("{} has no entries for the container {id}", file.display())
            }
            _ => Ok(()),
        }
    }
}
