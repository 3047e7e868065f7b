//! Compiled handlers on disk, by content.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use wasmtime::Engine;
use wasmtime::component::Component;

/// An entry that has not been used for this long is removed when another is written.
const KEPT_FOR: Duration = Duration::from_secs(30 * 24 * 3600);

/// A directory of native code. Whoever can write to it can run code in the host, so it must be
/// the user's own and out of every workload's reach.
pub(crate) struct Cache {
    directory: PathBuf,
    /// Stands for wasmtime's version, its settings and the processor's features.
    engine_key: u64,
}

impl Cache {
    pub(crate) fn new(directory: &Path, engine: &Engine) -> Self {
        let mut hasher = DefaultHasher::new();
        engine.precompile_compatibility_hash().hash(&mut hasher);
        Self { directory: directory.to_owned(), engine_key: hasher.finish() }
    }

    pub(crate) fn get(&self, engine: &Engine, version: &str) -> Option<Component> {
        let path = self.path(version);
        let _ = File::open(&path).ok()?.set_modified(SystemTime::now());
        // SAFETY: only `put` writes here, and it never changes a file that has its final name.
        unsafe { Component::deserialize_file(engine, path) }.ok()
    }

    pub(crate) fn put(&self, version: &str, component: &Component) -> io::Result<()> {
        fs::create_dir_all(&self.directory)?;
        let mut file = tempfile::NamedTempFile::new_in(&self.directory)?;
        file.write_all(&component.serialize().map_err(io::Error::other)?)?;
        file.as_file().sync_all()?;
        file.persist(self.path(version))?;
        self.prune()
    }

    fn prune(&self) -> io::Result<()> {
        for entry in fs::read_dir(&self.directory)? {
            let entry = entry?;
            if entry.path().extension().is_some_and(|extension| extension == "cwasm")
                && entry.metadata()?.modified()?.elapsed().is_ok_and(|age| age > KEPT_FOR)
            {
                fs::remove_file(entry.path())?;
            }
        }
        Ok(())
    }

    fn path(&self, version: &str) -> PathBuf {
        self.directory.join(format!("{version}-{:016x}.cwasm", self.engine_key))
    }
}
