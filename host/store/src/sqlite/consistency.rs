//! Checks that the files of a state belong together and that none has lost a commit, without changing them.

use std::path::Path;

use anyhow::{Context, Result, bail};
use outbound_common::paths::DATABASE_FILE;
use rusqlite::ErrorCode;

use super::FILES;
use super::control::{CONTROL_FILE, ControlContents, Header};
use super::file::{Stamp, connect, connect_without_wal, version, wal_path};

/// The last format of `state.db` without a stamp. In that format the other two files always existed.
const LAST_UNSTAMPED: usize = 3;
const PAGE_BYTES: u64 = 4096;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(crate) enum Fault {
    #[error("is missing or empty")]
    Missing,
    #[error("is corrupt ({0})")]
    Corrupt(String),
    #[error("is older than the rest of the state, or belongs to another state")]
    Stale,
    #[error("is older than its -wal file")]
    OlderThanWal,
    #[error(
        "cannot be checked: {CONTROL_FILE} is missing or corrupt, and the databases are not from the same clean shutdown"
    )]
    Unverifiable,
}

pub(crate) struct ConsistencyReport {
    pub control: ControlContents,
    /// In the order of [`FILES`].
    pub faults: [Option<Fault>; 3],
    pub serials: [i64; 3],
    /// Whether all three files were closed by the same clean shutdown.
    pub is_closed: bool,
}

#[derive(Clone, Copy)]
struct FileStatus {
    version: usize,
    stamp: Stamp,
    /// The file's serial without its write-ahead log. `None` after a crash during a checkpoint.
    checkpointed: Option<i64>,
}

impl ConsistencyReport {
    pub fn of(directory: &Path) -> Result<Self> {
        Self::find(directory, false)
    }

    /// Like [`of`](Self::of), but also checks every page.
    pub fn of_all_pages(directory: &Path) -> Result<Self> {
        Self::find(directory, true)
    }

    fn find(directory: &Path, reads_all: bool) -> Result<Self> {
        let control = ControlContents::read(directory).context(CONTROL_FILE)?;
        let found: Vec<_> = FILES
            .iter()
            .map(|name| examine(&directory.join(name), reads_all).context(*name))
            .collect::<Result<_>>()?;
        let stamps: Vec<_> = found.iter().flatten().map(|found| found.stamp).collect();
        let closed_together =
            stamps.iter().all(|stamp| stamp.is_closed && stamp.run == stamps[0].run);
        let is_stamped = control.header.is_some() || stamps.iter().any(|stamp| stamp.serial > 0);
        let has_anything = found.iter().any(|found| !matches!(found, Err(Fault::Missing)))
            || length(&directory.join(DATABASE_FILE)) == 0
                && length(&wal_path(&directory.join(DATABASE_FILE))) > 0;
        let fault = |index: usize| match (&found[index], &control.header) {
            (Err(Fault::Missing), _) if !is_stamped => {
                let is_needed = match &found[0] {
                    Ok(state) => state.version == LAST_UNSTAMPED,
                    Err(_) => has_anything,
                };
                is_needed.then_some(Fault::Missing)
            }
            (Err(fault), _) => Some(fault.clone()),
            (Ok(found), Some(header)) => {
                found.compare(header, index, closed_together && stamps.len() == FILES.len())
            }
            (Ok(_), None) => {
                (index == 0 && is_stamped && !closed_together).then_some(Fault::Unverifiable)
            }
        };
        Ok(Self {
            faults: [0, 1, 2].map(fault),
            serials: [0, 1, 2]
                .map(|index| found[index].as_ref().map_or(0, |found| found.stamp.serial)),
            is_closed: closed_together && stamps.len() == FILES.len(),
            control,
        })
    }

    /// Fails with the first fault and how to fix it.
    pub fn check(&self) -> Result<()> {
        const PUT_BACK: &str =
            "put the right file back, or restore a backup with `outbound state restore`";
        match FILES.iter().zip(&self.faults).find_map(|(name, fault)| Some((name, fault.as_ref()?)))
        {
            None => Ok(()),
            Some((name, fault)) if self.is_recoverable() => {
                bail!(
                    "{name} {fault}; {PUT_BACK}, or accept the loss with `outbound state recover`"
                )
            }
            Some((name, fault)) => bail!("{name} {fault}; {PUT_BACK}"),
        }
    }

    pub fn is_recoverable(&self) -> bool {
        !matches!(self.faults[0], Some(Fault::Missing | Fault::Corrupt(_)))
    }
}

impl FileStatus {
    /// Files from the same clean shutdown belong together, regardless of the run in the control file.
    fn compare(&self, header: &Header, index: usize, is_closed: bool) -> Option<Fault> {
        let (Stamp { run, serial, .. }, known) = (self.stamp, header.files[index]);
        if self.checkpointed.is_some_and(|own| own < known.checkpointed && own != serial) {
            Some(Fault::OlderThanWal)
        } else {
            (serial < known.serial || !is_closed && run != known.run && run != header.run)
                .then_some(Fault::Stale)
        }
    }
}

fn examine(path: &Path, reads_all: bool) -> Result<Result<FileStatus, Fault>> {
    // SQLite would delete the write-ahead log of an empty file.
    if length(path) == 0 {
        return Ok(Err(Fault::Missing));
    }
    let read = || {
        let checkpointed = Stamp::of(&connect_without_wal(path)?).ok().map(|stamp| stamp.serial);
        let connection = connect(path)?;
        // `quick_check` reads the entire file, so at startup it runs only on a file that looks truncated.
        if reads_all || checkpointed.is_none() || !length(path).is_multiple_of(PAGE_BYTES) {
            let verdict: String =
                connection.query_row("PRAGMA quick_check(1)", [], |row| row.get(0))?;
            if verdict != "ok"
                || !length(path).is_multiple_of(PAGE_BYTES) && length(&wal_path(path)) == 0
            {
                return Ok(Err(Fault::Corrupt("it has been truncated or overwritten".to_owned())));
            }
        }
        let (version, stamp) = (version(&connection)?, Stamp::of(&connection)?);
        rusqlite::Result::Ok(if version == 0 {
            Err(Fault::Missing)
        } else {
            Ok(FileStatus { version, stamp, checkpointed })
        })
    };
    read().or_else(|error: rusqlite::Error| match error.sqlite_error_code() {
        Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => {
            Ok(Err(Fault::Corrupt(error.to_string())))
        }
        _ => Err(error.into()),
    })
}

pub(crate) fn length(path: &Path) -> u64 {
    path.metadata().map_or(0, |found| found.len())
}
