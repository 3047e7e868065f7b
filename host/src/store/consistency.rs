//! Checks that the files of a state belong together, and that none has lost a commit. It changes none of them.

use std::path::Path;

use anyhow::{Context, Result, bail};
use rusqlite::ErrorCode;

use super::archive::ARCHIVE_FILE;
use super::control::{CONTROL_FILE, Contents, Header};
use super::open::DATABASE_FILE;
use super::sqlite_file::{Stamp, connect, connect_without_log, log_of, version};
use super::values::VALUES_FILE;

/// In the order that the control file has them in.
pub(super) const FILES: [&str; 3] = [DATABASE_FILE, ARCHIVE_FILE, VALUES_FILE];
/// The format of `state.db` that had no stamp yet, and always had the two other files beside it.
const LAST_UNSTAMPED: usize = 3;
const PAGE_BYTES: u64 = 4096;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(super) enum Fault {
    #[error("is missing or empty")]
    Missing,
    #[error("is damaged ({0})")]
    Damaged(String),
    #[error("is older than the rest of the state, or belongs to another")]
    Stale,
    #[error("is older than its -wal file")]
    OlderThanLog,
    #[error(
        "cannot be checked: {CONTROL_FILE} is missing or damaged, and the databases are not from one clean stop"
    )]
    Unverifiable,
}

pub(super) struct Findings {
    pub control: Contents,
    /// Of each of [`FILES`].
    pub faults: [Option<Fault>; 3],
    pub serials: [i64; 3],
    /// Whether all three are from one clean stop.
    pub is_closed: bool,
}

#[derive(Clone, Copy)]
struct Found {
    version: usize,
    stamp: Stamp,
    /// The serial that the file has without its write-ahead log. None after a crash in a checkpoint.
    checkpointed: Option<i64>,
}

impl Findings {
    pub fn of(directory: &Path) -> Result<Self> {
        Self::find(directory, false)
    }

    /// The same, after reading every page.
    pub fn of_all_pages(directory: &Path) -> Result<Self> {
        Self::find(directory, true)
    }

    fn find(directory: &Path, reads_all: bool) -> Result<Self> {
        let control = Contents::read(directory).context(CONTROL_FILE)?;
        let found: Vec<_> = FILES
            .iter()
            .map(|name| examine(&directory.join(name), reads_all).context(*name))
            .collect::<Result<_>>()?;
        let stamps: Vec<_> = found.iter().flatten().map(|found| found.stamp).collect();
        let are_of_one_stop =
            stamps.iter().all(|stamp| stamp.is_closed && stamp.run == stamps[0].run);
        let is_stamped = control.header.is_some() || stamps.iter().any(|stamp| stamp.serial > 0);
        let has_anything = found.iter().any(|found| !matches!(found, Err(Fault::Missing)))
            || length(&directory.join(DATABASE_FILE)) == 0
                && length(&log_of(&directory.join(DATABASE_FILE))) > 0;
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
                found.compare(header, index, are_of_one_stop && stamps.len() == FILES.len())
            }
            (Ok(_), None) => {
                (index == 0 && is_stamped && !are_of_one_stop).then_some(Fault::Unverifiable)
            }
        };
        Ok(Self {
            faults: [0, 1, 2].map(fault),
            serials: [0, 1, 2]
                .map(|index| found[index].as_ref().map_or(0, |found| found.stamp.serial)),
            is_closed: are_of_one_stop && stamps.len() == FILES.len(),
            control,
        })
    }

    /// Fails with the first fault, and what can be done about it.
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
        !matches!(self.faults[0], Some(Fault::Missing | Fault::Damaged(_)))
    }
}

impl Found {
    /// Files of one clean stop belong together, whatever run the control file knows.
    fn compare(&self, header: &Header, index: usize, is_closed: bool) -> Option<Fault> {
        let (Stamp { run, serial, .. }, known) = (self.stamp, header.files[index]);
        if self.checkpointed.is_some_and(|own| own < known.checkpointed && own != serial) {
            Some(Fault::OlderThanLog)
        } else {
            (serial < known.serial || !is_closed && run != known.run && run != header.run)
                .then_some(Fault::Stale)
        }
    }
}

fn examine(path: &Path, reads_all: bool) -> Result<Result<Found, Fault>> {
    // SQLite would delete the write-ahead log of an empty file.
    if length(path) == 0 {
        return Ok(Err(Fault::Missing));
    }
    let read = || {
        let checkpointed = Stamp::of(&connect_without_log(path)?).ok().map(|stamp| stamp.serial);
        let connection = connect(path)?;
        // It reads the whole file, so a start does it only for one that looks cut short.
        if reads_all || checkpointed.is_none() || !length(path).is_multiple_of(PAGE_BYTES) {
            let verdict: String =
                connection.query_row("PRAGMA quick_check(1)", [], |row| row.get(0))?;
            if verdict != "ok"
                || !length(path).is_multiple_of(PAGE_BYTES) && length(&log_of(path)) == 0
            {
                return Ok(Err(Fault::Damaged("it has been cut short or overwritten".to_owned())));
            }
        }
        let (version, stamp) = (version(&connection)?, Stamp::of(&connection)?);
        rusqlite::Result::Ok(if version == 0 {
            Err(Fault::Missing)
        } else {
            Ok(Found { version, stamp, checkpointed })
        })
    };
    read().or_else(|error: rusqlite::Error| match error.sqlite_error_code() {
        Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => {
            Ok(Err(Fault::Damaged(error.to_string())))
        }
        _ => Err(error.into()),
    })
}

pub(super) fn length(path: &Path) -> u64 {
    path.metadata().map_or(0, |found| found.len())
}
