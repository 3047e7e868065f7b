//! The build for `run --handler`. A build runs code, and its result decides what the command may do. So it
//! runs in a sandbox that has the source and the toolchains, and nothing that the command can write.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};

use anyhow::{Context, Result, ensure};

use super::{Source, shared_toolchains};
use crate::cli::directories::Directories;
use crate::cli::run::environment::{Environment, withhold_credentials};
use crate::cli::view::{Access, Plan, Route, Start};
use crate::log::{self, Level};
use crate::sandbox::{Ended, Network, Program, Sandbox};

/// The first argument with which this program builds a source in a sandbox, and prints the result.
pub const CONFINED_ARGUMENT: &str = "--confined-build";

/// The `.wasm` that `path` is, or that is built from it.
pub fn confined_wasm_of(path: &Path) -> Result<PathBuf> {
    let Some(source) = Source::find(path)? else { return Ok(path.to_owned()) };
    // In a process of its own, as a launcher takes over signals.
    let mut build = Command::new("/proc/self/exe");
    build
        .arg(CONFINED_ARGUMENT)
        .arg(source.path())
        .current_dir(source.directory.as_deref().unwrap_or(Path::new("/")));
    let (projects, path) = (Start::here()?.projects, std::env::var_os("PATH").unwrap_or_default());
    let outside =
        std::env::split_paths(&path).filter(|directory| !Route::to(directory).passes(&projects));
    let output = build
        .env("PATH", std::env::join_paths(outside)?)
        .stdin(Stdio::null())
        .stderr(Stdio::inherit())
        .output()?;
    ensure!(
        output.status.success(),
        "the handler was not built. Its build has only {} and the toolchains; if it needs more, run `outbound handler build` and pass the .wasm",
        path.display()
    );
    let directory = source.work_directory(&Directories::prepare(None)?.stage);
    std::fs::create_dir_all(&directory)?;
    let (file, wasm) =
        (tempfile::NamedTempFile::new_in(&directory)?, directory.join("confined.wasm"));
    std::fs::write(&file, output.stdout)?;
    file.persist(&wasm)?;
    Ok(wasm)
}

pub fn confined_main(source: Option<OsString>) -> ExitCode {
    match build(Path::new(&source.unwrap_or_default())) {
        Ok(ended) => ended.imitate(),
        Err(error) => {
            log::line(Level::Error, format_args!("{error:#}"));
            ExitCode::FAILURE
        }
    }
}

fn build(source: &Path) -> Result<Ended> {
    let start = Start::here()?.narrowed_to(source.is_dir().then(|| source.to_owned()));
    let toolchains = shared_toolchains().filter(|shared| std::fs::create_dir_all(shared).is_ok());
    let access = Access {
        read: Some(source).filter(|source| source.is_file()).map(Route::to).into_iter().collect(),
        expose: toolchains.iter().map(Route::to).collect(),
        ..Access::default()
    };
    let (directories, program) = (Directories::prepare(None)?, std::env::current_exe()?);
    // Its home is not that of a run in the same directory.
    let key = source.with_added_extension("build");
    let plan =
        Plan::for_command(&start, access, &key, std::slice::from_ref(&program), &directories)?;

    let mut environment: Environment = std::env::vars_os().collect();
    withhold_credentials(&mut environment, &[]);
    plan.export(&mut environment);
    environment.insert("XDG_CACHE_HOME".into(), plan.home.join(".cache/build").into());
    let arguments =
        vec![program.into(), "handler".into(), "build".into(), "--out=-".into(), source.into()];
    let (sandbox, _) = Sandbox::launch(Network::Shared)?.prepare(plan.into_view(&directories))?;
    let ended =
        sandbox.run(Program { arguments, environment: environment.into_iter().collect() })?;
    Ok(ended.context("cannot start the build")?.0)
}
