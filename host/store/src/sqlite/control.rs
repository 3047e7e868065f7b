//! The control file of a SQLite state. It records each database's latest commit, and the lockdowns and revocations that
//! must be stored even when the disk is full or a database is busy.
//!
//! Space is allocated in advance, and the file is only overwritten in place. It is text: a JSON header, then `KEY
//! FLAGS` lines, each padded so that none crosses a sector boundary.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use outbound_common::fingerprint::Fingerprint;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

pub(crate) const CONTROL_FILE: &str = "state.control";
const HEADER_BYTES: usize = 512;
const LINE_BYTES: usize = 32;
/// Lines reserved for revocations, in addition to one line for each container.
const SPARE_LINES: usize = 1024;

/// A lower bound on a database's latest commit. It is written after each commit without a sync, so it can lag after a
/// power failure, but is never ahead.
#[derive(Clone, Copy, Default, Deserialize, Serialize)]
pub(crate) struct CommitProgress {
    /// The run that made the last commit.
    pub run: i64,
    pub serial: i64,
    /// The last commit that is in the main database file, and not only in the write-ahead log.
    pub checkpointed: i64,
}

#[derive(Clone, Copy, Deserialize, Serialize)]
pub(crate) struct Header {
    /// A random ID, chosen each time the state is opened.
    pub run: i64,
    pub files: [CommitProgress; 3],
}

/// The parsed control file. If the file is missing or corrupt, `header` is `None`.
#[derive(Default)]
pub(crate) struct ControlContents {
    pub header: Option<Header>,
    /// The line number and flags of each key.
    lines: BTreeMap<String, (usize, u8)>,
    capacity: usize,
}

pub(crate) struct ControlFile {
    path: PathBuf,
    pub run: i64,
    inner: Mutex<Inner>,
}

struct Inner {
    contents: ControlContents,
    free: BTreeSet<usize>,
    /// `None` until the file has been written, and after a failed write.
    open: Option<(Arc<File>, Option<Fingerprint>)>,
}

impl ControlContents {
    pub fn read(directory: &Path) -> io::Result<Self> {
        let bytes = match std::fs::read(directory.join(CONTROL_FILE)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Self::default()),
            read => read?,
        };
        let (header, rest) = bytes.split_at_checked(HEADER_BYTES).unwrap_or_default();
        let parse = |(number, line): (usize, &[u8])| {
            let (key, flags) = str::from_utf8(line).ok()?.trim().split_once(' ')?;
            Some((key.to_owned(), (number, flags.parse().ok()?)))
        };
        Ok(Self {
            header: serde_json::from_slice(header).ok(),
            lines: rest.chunks_exact(LINE_BYTES).enumerate().filter_map(parse).collect(),
            capacity: rest.len() / LINE_BYTES,
        })
    }

    pub fn flags(&self) -> impl Iterator<Item = (&str, u8)> {
        self.lines.iter().map(|(key, (_, flags))| (&**key, *flags))
    }

    fn header_bytes(&self) -> Vec<u8> {
        padded(&serde_json::to_string(&self.header).unwrap_or_default(), HEADER_BYTES)
    }

    fn bytes(&self) -> Vec<u8> {
        let mut lines = vec![padded("", LINE_BYTES); self.capacity];
        for (key, (number, flags)) in &self.lines {
            lines[*number] = line(key, *flags);
        }
        [self.header_bytes(), lines.concat()].concat()
    }
}

impl ControlFile {
    /// Starts a new run at the progress in `files`, keeping the flags in `found`. Writes nothing yet.
    pub fn new(directory: &Path, found: ControlContents, files: [CommitProgress; 3]) -> Self {
        let run = i64::from_ne_bytes(outbound_common::random::bytes()) | 1;
        let contents = ControlContents { header: Some(Header { run, files }), ..found };
        let mut free: BTreeSet<_> = (0..contents.capacity).collect();
        contents.lines.values().for_each(|(number, _)| _ = free.remove(number));
        Self {
            path: directory.join(CONTROL_FILE),
            run,
            inner: Inner { contents, free, open: None }.into(),
        }
    }

    /// Ensures that the file records this run. Call this before stamping any database with the run.
    pub fn ensure_written(&self) -> io::Result<()> {
        self.inner.lock().file(&self.path).map(drop)
    }

    pub fn set_progress(&self, index: usize, progress: CommitProgress) -> io::Result<()> {
        let inner = &mut *self.inner.lock();
        inner.contents.header.iter_mut().for_each(|header| header.files[index] = progress);
        inner.write(&self.path, 0, &inner.contents.header_bytes()).map(drop)
    }

    pub fn flags(&self, key: &str) -> u8 {
        self.inner.lock().contents.lines.get(key).map_or(0, |(_, flags)| *flags)
    }

    pub fn keys_with(&self, wanted: u8) -> Vec<String> {
        let inner = self.inner.lock();
        inner
            .contents
            .flags()
            .filter(|(_, flags)| flags & wanted != 0)
            .map(|(key, _)| key.to_owned())
            .collect()
    }

    /// Durably sets the flags of `key`, which has at most 24 bytes. Zero flags remove the key.
    pub fn set_flags(&self, key: &str, flags: u8) -> io::Result<()> {
        let file = {
            let inner = &mut *self.inner.lock();
            let Inner { contents, free, .. } = inner;
            let number = match contents.lines.remove(key) {
                Some((number, _)) => number,
                None if flags == 0 => return Ok(()),
                None => free.pop_first().unwrap_or(contents.capacity),
            };
            contents.capacity = contents.capacity.max(number + 1);
            match flags {
                0 => _ = free.insert(number),
                _ => _ = contents.lines.insert(key.to_owned(), (number, flags)),
            }
            inner.write(&self.path, HEADER_BYTES + number * LINE_BYTES, &line(key, flags))?
        };
        // Syncs outside the lock, so that no commit has to wait for it.
        file.sync_data()
    }

    /// Allocates space for the flags of this many containers.
    pub fn reserve(&self, containers: usize) -> io::Result<()> {
        let inner = &mut *self.inner.lock();
        let (old, new) =
            (inner.contents.capacity, (containers + SPARE_LINES).next_multiple_of(SPARE_LINES));
        if new > old {
            let blank = padded("", LINE_BYTES).repeat(new - old);
            inner.write(&self.path, HEADER_BYTES + old * LINE_BYTES, &blank)?.sync_all()?;
            inner.free.extend(old..new);
            inner.contents.capacity = new;
        }
        Ok(())
    }
}

impl Inner {
    /// Returns the open file. Rewrites it first, unless it is unchanged since this process last wrote it.
    fn file(&mut self, path: &Path) -> io::Result<Arc<File>> {
        if let Some((file, _)) =
            self.open.as_ref().filter(|(_, known)| *known == Fingerprint::of(path))
        {
            return Ok(file.clone());
        }
        let file =
            File::options().write(true).create(true).truncate(false).mode(0o600).open(path)?;
        file.write_all_at(&self.contents.bytes(), 0)?;
        file.sync_all()?;
        File::open(path.with_file_name("."))?.sync_all()?;
        Ok(self.open.insert((file.into(), Fingerprint::of(path))).0.clone())
    }

    fn write(&mut self, path: &Path, offset: usize, bytes: &[u8]) -> io::Result<Arc<File>> {
        let file = self.file(path)?;
        self.open = None;
        file.write_all_at(bytes, offset as u64)?;
        self.open = Some((file.clone(), Fingerprint::of(path)));
        Ok(file)
    }
}

fn line(key: &str, flags: u8) -> Vec<u8> {
    padded(&if flags == 0 { String::new() } else { format!("{key} {flags}") }, LINE_BYTES)
}

fn padded(text: &str, length: usize) -> Vec<u8> {
    format!("{text:<0$}\n", length - 1).into_bytes()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn flags_are_set_without_growing_the_file_and_survive_its_deletion() {
        let directory = tempfile::tempdir().unwrap();
        let (directory, path) = (directory.path(), directory.path().join(CONTROL_FILE));
        let control = ControlFile::new(directory, ControlContents::default(), Default::default());
        control.reserve(2000).unwrap();
        let length = path.metadata().unwrap().len();
        for (key, flags) in [("a", 1), ("b", 2), ("a", 0), ("c", 4), ("b", 3)] {
            control.set_flags(key, flags).unwrap();
        }
        assert_eq!(path.metadata().unwrap().len(), length);

        std::fs::remove_file(&path).unwrap();
        control.ensure_written().unwrap();
        let found = ControlContents::read(directory).unwrap();
        assert_eq!(found.flags().collect::<Vec<_>>(), [("b", 3), ("c", 4)]);
        assert_eq!(found.header.unwrap().run, control.run);
    }
}
