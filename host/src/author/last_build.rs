//! Records which source the shared target directory was last built from.
//!
//! Cargo identifies local crates by name and workspace-relative path, and detects changes by
//! modification time. So it would confuse two handlers made from the same template, and would miss
//! a file that was replaced by an older one.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use outbound_common::crypto;
use serde::{Deserialize, Serialize};

pub(super) struct LastBuild(PathBuf);

#[derive(Deserialize, Serialize)]
struct Record {
    directory: PathBuf,
    digests: BTreeMap<PathBuf, String>,
}

impl LastBuild {
    pub fn of(target: &Path) -> Self {
        Self(target.join("last-build.json"))
    }

    /// Whether cargo might reuse build output that does not match the source in `directory`.
    pub fn may_be_stale_for(&self, directory: &Path) -> bool {
        let record = fs::read(&self.0).ok().and_then(|json| serde_json::from_slice(&json).ok());
        let Some(Record { directory: built, digests }) = record else { return true };
        let time = |file: &Path| file.metadata().and_then(|found| found.modified()).ok();
        let is_unnoticed = |(file, digest): (&PathBuf, &String)| {
            time(file) <= time(&self.0) && digest_of(file) != *digest
        };
        built != directory || digests.iter().any(is_unnoticed)
    }

    /// Call this after the previous source's build output has been cleaned.
    pub fn begin(&self, directory: &Path) -> io::Result<()> {
        self.write(directory, Vec::new())
    }

    pub fn finish(&self, directory: &Path, wasm: &Path) -> io::Result<()> {
        // The `.d` file is a make rule: the output, a colon, and the local sources.
        let rule = fs::read_to_string(wasm.with_extension("d"))?.replace("\\ ", "\0");
        let sources = rule.split_ascii_whitespace().skip(1);
        self.write(directory, sources.map(|file| file.replace('\0', " ").into()).collect())
    }

    fn write(&self, directory: &Path, sources: Vec<PathBuf>) -> io::Result<()> {
        let digests = sources.into_iter().map(|file| (file.clone(), digest_of(&file))).collect();
        fs::write(&self.0, serde_json::to_vec(&Record { directory: directory.into(), digests })?)
    }
}

fn digest_of(file: &Path) -> String {
    fs::read(file).map(crypto::sha256).unwrap_or_default()
}
