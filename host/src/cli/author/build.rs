//! From a handler's source to its `.wasm`, by the script of its language's SDK.
//!
//! Toolchains and results are kept in the user's cache directory, which no workload can see.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, anyhow, bail};

use super::cargo;
use super::kit::{Language, SDK_DIRECTORY};
use crate::cli::directories::Directories;
use crate::crypto;

/// The user's own directory for the toolchains.
pub fn shared_toolchains() -> Option<PathBuf> {
    std::env::var_os("OUTBOUND_TOOLCHAINS").map(PathBuf::from)
}

pub struct Source {
    language: Language,
    pub(super) entry: PathBuf,
    /// None for a lone file.
    pub(super) directory: Option<PathBuf>,
}

/// Where one build finds and leaves things.
pub(super) struct Places {
    pub sdk: PathBuf,
    pub tools: PathBuf,
    /// This source's own.
    pub work: PathBuf,
}

impl Source {
    /// None for a file that is in no language, and so should be WebAssembly.
    pub fn find(path: &Path) -> Result<Option<Self>> {
        let known = || {
            Language::ALL.into_iter().flat_map(|language| {
                language.entries().iter().map(move |entry| (language, Path::new(entry)))
            })
        };
        let real =
            || path.canonicalize().with_context(|| format!("{} cannot be read", path.display()));
        if !path.is_dir() {
            let found = known().find(|(_, entry)| entry.extension() == path.extension());
            return found
                .map(|(language, _)| Ok(Self { language, entry: real()?, directory: None }))
                .transpose();
        }
        let directory = real()?;
        match known().filter(|(_, entry)| directory.join(entry).is_file()).collect::<Vec<_>>()[..] {
            [(language, entry)] => Ok(Some(Self {
                language,
                entry: directory.join(entry),
                directory: Some(directory),
            })),
            [] => bail!(
                "{} has none of {}; start one with `outbound handler new`",
                path.display(),
                known()
                    .map(|(_, entry)| entry.display().to_string())
                    .collect::<Vec<_>>()
                    .join(", ")
            ),
            [(_, one), (_, other), ..] => bail!(
                "{} has both {} and {}; name the file that is meant",
                path.display(),
                one.display(),
                other.display()
            ),
        }
    }

    pub fn build(&self) -> Result<PathBuf> {
        let (cache, name, version) =
            (Directories::prepare(None)?.stage, self.language.name(), self.language.sdk_version());
        let tools = shared_toolchains().unwrap_or_else(|| cache.join("toolchains"));
        let places = Places {
            sdk: cache.join("sdks").join(format!("{name}-{version}")),
            tools: std::path::absolute(tools)?.join(name),
            work: self.work_directory(&cache),
        };
        let _turn = lock(&places.work)?;
        lock(&places.sdk)
            .and_then(|_turn| self.language.write_sdk(&places.sdk))
            .and(fs::create_dir_all(&places.tools))?;
        if let Some(copy) = self.directory.as_ref().map(|directory| directory.join(SDK_DIRECTORY)) {
            // Only an editor misses it, or else the compiler says so.
            let _ = self.language.write_sdk(&copy);
        }

        let wasm = places.work.join("handler.wasm");
        let (list, stamp) = (wasm.with_added_extension("inputs"), places.work.join("stamp"));
        let inputs = || {
            fs::read_to_string(&list)
                .unwrap_or_default()
                .lines()
                .map(PathBuf::from)
                .chain([self.entry.clone()])
                .collect::<Vec<_>>()
        };
        let (program, script, needs) = match self.language {
            Language::Rust => return cargo::build(self, &places, &wasm).map(|()| wasm),
            Language::Js => ("node", "build.mjs", "Node.js 20 or later, with npm"),
            Language::Python => ("python3", "build.py", "Python 3.10 or later"),
            Language::C => ("sh", "build.sh", "a shell"),
        };
        if !wasm.exists()
            || fs::read_to_string(&stamp).ok() != Some(self.stamp(&version, &inputs()))
        {
            let _ = fs::remove_file(&stamp);
            let started = std::time::SystemTime::now();
            let mut command = Command::new(program);
            run(
                command
                    .args([&places.sdk.join(script), &self.entry, &wasm, &places.tools])
                    .stdout(io::stderr()),
                needs,
            )?;
            // An edit during the build may not be in it.
            if inputs().iter().all(|input| {
                input
                    .metadata()
                    .and_then(|input| input.modified())
                    .is_ok_and(|time| time <= started)
            }) {
                fs::write(stamp, self.stamp(&version, &inputs()))?;
            }
        }
        Ok(wasm)
    }

    /// Its directory, or else its one file.
    pub(super) fn path(&self) -> &Path {
        self.directory.as_ref().unwrap_or(&self.entry)
    }

    pub(super) fn work_directory(&self, cache: &Path) -> PathBuf {
        cache.join("builds").join(&crypto::sha256(self.path().as_os_str().as_encoded_bytes())[..16])
    }

    /// Stands for all that the result depends on. A new file in its directory may be part of it too.
    fn stamp(&self, sdk: &str, inputs: &[PathBuf]) -> String {
        let listed = self
            .entry
            .parent()
            .into_iter()
            .flat_map(fs::read_dir)
            .flatten()
            .flatten()
            .map(|found| found.path());
        let is_source = |path: &PathBuf| {
            path.extension() == self.entry.extension() || path.ends_with("requirements.txt")
        };
        let files: std::collections::BTreeSet<_> =
            listed.filter(is_source).chain(inputs.iter().cloned()).collect();
        let digests = files.iter().map(|file| {
            format!(
                "{} {}\n",
                file.display(),
                fs::read(file).map(crypto::sha256).unwrap_or_default()
            )
        });
        format!("{sdk}\n{}", digests.collect::<String>())
    }
}

/// Returns what it printed, unless that went elsewhere. `needs` names what to install for it.
pub(super) fn run(command: &mut Command, needs: &str) -> Result<Vec<u8>> {
    let program = command.get_program().display().to_string();
    let output = command.stdin(Stdio::null()).stderr(Stdio::inherit()).output().map_err(
        |error| match error.kind() {
            io::ErrorKind::NotFound => {
                anyhow!("{program} is not on the PATH; to build this handler, install {needs}")
            }
            _ => anyhow!("cannot run {program}: {error}"),
        },
    )?;
    anyhow::ensure!(output.status.success(), "the handler was not built");
    Ok(output.stdout)
}

/// Makes a directory, and has it to itself until the result is dropped.
pub(super) fn lock(directory: &Path) -> io::Result<File> {
    fs::create_dir_all(directory)?;
    let lock = File::open(directory)?;
    lock.lock().map(|()| lock)
}
