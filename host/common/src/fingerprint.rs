//! Detects that a file has changed, on any file system, whether it was overwritten or replaced.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

/// File timestamps advance once per kernel tick, so two writes this close together may look like one.
const TICK: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Fingerprint {
    inode: u64,
    length: u64,
    changed: SystemTime,
}

impl Fingerprint {
    pub fn of(file: impl AsRef<Path>) -> Option<Self> {
        let metadata = file.as_ref().metadata().ok()?;
        let changed = Duration::new(
            metadata.ctime().try_into().ok()?,
            metadata.ctime_nsec().try_into().ok()?,
        );
        Some(Self {
            inode: metadata.ino(),
            length: metadata.len(),
            changed: SystemTime::UNIX_EPOCH + changed,
        })
    }

    /// Whether the last change is old enough that any later write will produce a different fingerprint.
    pub fn is_settled(&self) -> bool {
        !self.changed.elapsed().is_ok_and(|age| age < TICK)
    }
}
