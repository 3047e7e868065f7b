//! Reads recorded history: a container's on a running host, or a file of JSON Lines.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use outbound_history::{Entry, Kind};
use outbound_policy::config::decode_text;
use serde_json::Value;

use super::admin::{Connection, history};

#[derive(clap::Args)]
pub struct Recorded {
    /// A container of a running host; with --file, the one of the file's to take
    #[arg(required_unless_present = "file")]
    id: Option<String>,
    /// What `history --json`, `audit export` or `run --record` wrote, or - for standard input
    #[arg(long, value_name = "FILE")]
    file: Option<PathBuf>,
    #[command(flatten)]
    pub connection: Connection,
}

impl Recorded {
    /// Hands over each entry, in the order of its container's log.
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
        lines(file, |number, line| {
            let parse = || {
                let mut json: Value = serde_json::from_str(line)?;
                serde_json::from_value::<Entry>(
                    json.get_mut("entry").map(Value::take).unwrap_or(json),
                )
            };
            let mut entry = parse().map_err(|error| {
                anyhow!(
                    "{}:{number}: this is no entry of a history, which has one to a line: {error}",
                    file.display()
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
                bail!("{} has nothing of the container {id}", file.display())
            }
            _ => Ok(()),
        }
    }
}

/// Hands over each line that is not blank, with its number.
pub fn lines(file: &Path, mut take: impl FnMut(usize, &str) -> Result<()>) -> Result<()> {
    let unreadable = || format!("{} cannot be read", file.display());
    let source: Box<dyn Read> = if file == Path::new("-") {
        Box::new(std::io::stdin())
    } else {
        Box::new(std::fs::File::open(file).with_context(unreadable)?)
    };
    let mut source: Box<dyn BufRead> = Box::new(BufReader::new(source));
    // PowerShell's `>` writes UTF-16.
    if matches!(source.fill_buf().with_context(unreadable)?, [0xff | 0xfe, ..] | [_, 0, ..]) {
        let mut bytes = Vec::new();
        source.read_to_end(&mut bytes).with_context(unreadable)?;
        source = Box::new(std::io::Cursor::new(decode_text(&bytes).ok().with_context(unreadable)?));
    }
    for (index, line) in source.lines().enumerate() {
        match line.with_context(unreadable)?.trim_start_matches('\u{feff}').trim() {
            "" => {}
            line => take(index + 1, line)?,
        }
    }
    Ok(())
}
