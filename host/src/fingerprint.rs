//! Tells when a file has changed, on every file system and however it was replaced.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

/// File times move in steps of the kernel's tick, so two writes this close may look like one.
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

    /// Whether any later write will give another.
    pub fn is_settled(&self) -> bool {
        !self.changed.elapsed().is_ok_and(|age| age < TICK)
    }
}
