//! For those who write handlers: `outbound handler new`, `build` and `test`.

mod build;
mod cargo;
mod confined;
mod expectation;
mod kit;
mod last_build;
mod scenarios;
mod test;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use clap::Subcommand;

pub use self::build::{Source, shared_toolchains};
pub use self::confined::{CONFINED_ARGUMENT, confined_main, confined_wasm_of};
use self::kit::Language;
use crate::log;

const SCENARIOS_FILE: &str = "scenarios.toml";

#[derive(Subcommand)]
pub enum Command {
    /// Start a handler that forwards the request, with a first test
    New {
        #[arg(long)]
        lang: Language,
        /// A new or empty directory
        dir: PathBuf,
    },
    /// Compile a handler, fetching its toolchain if need be
    Build {
        /// Its directory, or its one source file
        #[arg(default_value = ".")]
        source: PathBuf,
        /// Where to write it, or - for standard output [default: beside the source, as NAME.wasm]
        #[arg(long, short, value_name = "FILE")]
        out: Option<PathBuf>,
    },
    /// Run a handler through scenarios, with no network
    Test {
        /// Its directory, source file or .wasm, or the name of a stock handler
        #[arg(default_value = ".")]
        handler: PathBuf,
        /// The scenarios, in TOML [default: scenarios.toml beside the handler]
        #[arg(long, value_name = "FILE")]
        scenarios: Option<PathBuf>,
        /// Run only those whose name has this in it
        #[arg(long, value_name = "TEXT")]
        only: Option<String>,
        /// Also print what the handler logs in those that pass
        #[arg(long, short)]
        verbose: bool,
    },
}

impl Command {
    pub fn run(self, as_json: bool) -> Result<()> {
        match self {
            Self::New { lang, dir } => new(lang, &dir),
            Self::Build { source, out } => build(&source, out),
            Self::Test { handler, scenarios, only, verbose } => {
                let scenarios = scenarios.unwrap_or_else(|| beside(&handler, SCENARIOS_FILE));
                test::run(&handler, &scenarios, &test::Manner { only, verbose, as_json })
            }
        }
    }
}

/// The `.wasm` that `path` is, or that is built from it.
pub fn wasm_of(path: &Path) -> Result<PathBuf> {
    match Source::find(path)? {
        Some(source) => source.build(),
        None => Ok(path.to_owned()),
    }
}

/// What a handler that is given by its path is called.
pub fn name_of(path: &Path) -> String {
    let path =
        path.canonicalize().ok().filter(|real| real.is_dir()).unwrap_or_else(|| path.to_owned());
    let stem = path.file_stem().unwrap_or_default().to_string_lossy();
    let name: String = stem
        .chars()
        .map(|c| if c.is_ascii_alphanumeric() || c == '_' { c } else { '-' })
        .take(50)
        .collect();
    if name.is_empty() { "handler".to_owned() } else { name }
}

fn new(language: Language, directory: &Path) -> Result<()> {
    let shown = directory.display();
    if directory.read_dir().is_ok_and(|mut entries| {
        entries.any(|entry| !entry.is_ok_and(|entry| entry.file_name() == ".git"))
    }) {
        bail!("{shown} is not empty; name a new directory");
    }
    let written = language.write_template(directory).and_then(|()| {
        std::fs::write(directory.join(SCENARIOS_FILE), include_str!("scenarios.toml"))
    });
    written.with_context(|| format!("cannot write to {shown}"))?;
    let entry = directory.join(language.entries()[0]);
    log::write(&format!(
        "The handler is {}. To try it:\n  outbound handler test {shown}\n  outbound run --handler {shown}/ --allow example.com -- curl https://example.com/\n",
        entry.display()
    ));
    Ok(())
}

fn build(path: &Path, out: Option<PathBuf>) -> Result<()> {
    let source = Source::find(path)?.with_context(|| {
        format!(
            "{} is no source of a handler; give its directory, or a .rs, .js, .ts, .py or .c file",
            path.display()
        )
    })?;
    let (wasm, out) =
        (source.build()?, out.unwrap_or_else(|| beside(path, &format!("{}.wasm", name_of(path)))));
    if out == Path::new("-") {
        return super::print(&std::fs::read(wasm)?);
    }
    let size = std::fs::read(wasm)
        .and_then(|bytes| std::fs::write(&out, &bytes).map(|()| bytes.len()))
        .with_context(|| format!("--out: cannot write {}", out.display()))?;
    log::write(&format!("Wrote {} ({} KiB)\n", out.display(), size.div_ceil(1024)));
    Ok(())
}

fn beside(path: &Path, name: &str) -> PathBuf {
    if path.is_dir() { path.join(name) } else { path.with_file_name(name) }
}
