//! A disk cache of compiled handlers, keyed by content hash. An entry is the native code followed
//! by its checksum.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use aws_lc_rs::digest::{Context, Digest, SHA256, SHA256_OUTPUT_LEN};
use wasmtime::Engine;
use wasmtime::component::Component;

/// Each write removes entries that have been unused for this long, and then the least recently used
/// entries until the cache fits in `MAX_BYTES`.
const MAX_AGE: Duration = Duration::from_secs(30 * 24 * 3600);
const MAX_BYTES: u64 = 512 << 20;
const SUFFIX: &str = ".cwasm";

/// A directory of native code. Anyone who can write to it can run code in the server, so it must
/// belong to the server's user and be inaccessible to every workload.
pub(crate) struct Cache {
    directory: PathBuf,
    /// A hash of wasmtime's version, its settings and the processor's features.
    engine_key: u64,
}

impl Cache {
    pub(crate) fn new(directory: &Path, engine: &Engine) -> Self {
        let mut hasher = DefaultHasher::new();
        engine.precompile_compatibility_hash().hash(&mut hasher);
        Self { directory: directory.to_owned(), engine_key: hasher.finish() }
    }

    /// The code is copied rather than mapped, so later corruption of the file cannot affect it.
    pub(crate) fn get(&self, engine: &Engine, version: &str) -> Option<Component> {
        let code = self.read(version)?;
        // SAFETY: the checksum shows that these are the bytes that `put` got from `serialize`.
        unsafe { Component::deserialize(engine, code) }.ok()
    }

    pub(crate) fn put(&self, version: &str, component: &Component) -> io::Result<()> {
        self.write(version, &component.serialize().map_err(io::Error::other)?)
    }

    fn read(&self, version: &str) -> Option<Vec<u8>> {
        let path = self.path(version);
        let mut code = fs::read(&path).ok()?;
        let stored = code.split_off(code.len().checked_sub(SHA256_OUTPUT_LEN)?);
        let _ = File::open(&path).and_then(|file| file.set_modified(SystemTime::now()));
        (checksum(version, &code).as_ref() == stored).then_some(code)
    }

    /// Needs no fsync, because an entry that a crash corrupts fails its checksum.
    fn write(&self, version: &str, code: &[u8]) -> io::Result<()> {
        let max_bytes = MAX_BYTES.checked_sub((code.len() + SHA256_OUTPUT_LEN) as u64);
        fs::create_dir_all(&self.directory)?;
        self.prune(max_bytes.ok_or(io::ErrorKind::FileTooLarge)?)?;
        // The suffix makes `prune` also remove a temporary file that a crash leaves behind.
        let mut file = tempfile::Builder::new().suffix(SUFFIX).tempfile_in(&self.directory)?;
        file.write_all(code)?;
        file.write_all(checksum(version, code).as_ref())?;
        file.persist(self.path(version))?;
        Ok(())
    }

    /// Another process may be pruning too, so a missing entry is not an error.
    fn prune(&self, max_bytes: u64) -> io::Result<()> {
        let mut entries: Vec<_> = fs::read_dir(&self.directory)?
            .flatten()
            .filter(|entry| entry.file_name().as_encoded_bytes().ends_with(SUFFIX.as_bytes()))
            .filter_map(|entry| {
                let metadata = entry.metadata().ok()?;
                let age = metadata.modified().ok()?.elapsed().unwrap_or_default();
                Some((age, metadata.len(), entry.path()))
            })
            .collect();
        entries.sort();
        let mut total = 0;
        for (age, size, path) in entries {
            total += size;
            if age > MAX_AGE || total > max_bytes {
                let _ = fs::remove_file(path);
            }
        }
        Ok(())
    }

    fn path(&self, version: &str) -> PathBuf {
        self.directory.join(format!("{version}-{:016x}{SUFFIX}", self.engine_key))
    }
}

/// The checksum includes the version, so one handler's entry is not valid under another's name.
fn checksum(version: &str, code: &[u8]) -> Digest {
    let mut context = Context::new(&SHA256);
    context.update(version.as_bytes());
    context.update(code);
    context.finish()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_corrupt_entry_is_not_used() {
        let directory = tempfile::tempdir().unwrap();
        let (cache, code) =
            (Cache { directory: directory.path().into(), engine_key: 0 }, [7; 9000]);
        cache.write("a", &code).unwrap();
        assert_eq!(cache.read("a").unwrap(), code);
        let intact = fs::read(cache.path("a")).unwrap();
        fs::write(cache.path("b"), &intact).unwrap();
        assert_eq!(cache.read("b"), None);
        for start in [0, 4096, 8192] {
            let mut zeroed = intact.clone();
            zeroed[start..].iter_mut().take(4096).for_each(|byte| *byte = 0);
            for corrupt in [&zeroed, &intact[..start]] {
                fs::write(cache.path("a"), corrupt).unwrap();
                assert_eq!(cache.read("a"), None);
            }
        }
    }

    #[test]
    fn the_least_recently_used_entries_are_evicted() {
        let directory = tempfile::tempdir().unwrap();
        let cache = Cache { directory: directory.path().into(), engine_key: 0 };
        cache.write("used", b"code").unwrap();
        for (version, hours) in [("used", 3), ("older", 2), ("newer", 1)] {
            let file = File::options().create(true).append(true).open(cache.path(version)).unwrap();
            if version != "used" {
                file.set_len(MAX_BYTES / 2).unwrap();
            }
            file.set_modified(SystemTime::now() - Duration::from_secs(hours * 3600)).unwrap();
        }
        cache.read("used").unwrap();
        cache.write("new", b"code").unwrap();
        let kept = ["used", "older", "newer", "new"].map(|version| cache.path(version).exists());
        assert_eq!(kept, [true, false, true, true]);
    }
}
