//! Builds a Rust handler. All handlers share one target directory, so only the first build is slow.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use outbound_common::log;
use serde_json::Value;

use super::last_build::LastBuild;
use super::sdk::{Language, SDK_DIRECTORY, write};
use super::tools::{BuildDirectories, lock, run};

const TARGET: &str = "wasm32-unknown-unknown";
const NEEDS: &str = "Rust 1.95 or later, as with rustup";

pub(super) fn build(
    entry: &Path,
    directory: Option<&Path>,
    directories: &BuildDirectories,
    wasm: &Path,
) -> Result<()> {
    let directory = match directory {
        Some(directory) => directory,
        None => wrap(entry, directories).map(|()| &*directories.work)?,
    };
    add_target(directory)?;
    // Held until the result is copied, because another handler may have the same crate name.
    let _lock = lock(&directories.tools)?;
    let cargo = |arguments: &[&str]| {
        let mut cargo = Command::new("cargo");
        cargo.current_dir(directory).args(arguments);
        cargo.args(["--release", "--target", TARGET, "--manifest-path=Cargo.toml"]);
        run(cargo.arg("--target-dir").arg(&directories.tools), NEEDS)
    };
    let last = LastBuild::of(&directories.tools);
    if last.may_be_stale_for(directory) {
        cargo(&["clean", "--quiet", "--workspace"])?;
        last.begin(directory)?;
    }
    let messages = cargo(&["build", "--lib", "--message-format=json-render-diagnostics"])?;
    let messages = serde_json::Deserializer::from_slice(&messages).into_iter::<Value>().flatten();
    let files = messages.flat_map(|mut message| {
        serde_json::from_value::<Vec<String>>(message["filenames"].take()).unwrap_or_default()
    });
    let built = files
        .filter(|file| file.ends_with(".wasm"))
        .last()
        .context("cargo made no .wasm; give [lib] `crate-type = [\"cdylib\"]` in Cargo.toml")?;
    std::fs::copy(&built, wasm)?;
    Ok(last.finish(directory, Path::new(&built))?)
}

/// Creates a crate from the template around a single source file.
fn wrap(file: &Path, directories: &BuildDirectories) -> Result<()> {
    let manifest = include_str!("../../kits/rust/template/Cargo.toml.in")
        .replace("[lib]", &format!("[lib]\npath = {}", serde_json::to_string(file)?));
    write(&[("Cargo.toml".into(), manifest.as_bytes())], &directories.work)?;
    Ok(Language::Rust.write_sdk(&directories.work.join(SDK_DIRECTORY))?)
}

fn add_target(directory: &Path) -> Result<()> {
    let mut rustc = Command::new(std::env::var_os("RUSTC").unwrap_or_else(|| "rustc".into()));
    let libraries = run(
        rustc.current_dir(directory).args(["--print", "target-libdir", "--target", TARGET]),
        NEEDS,
    )?;
    if Path::new(String::from_utf8_lossy(&libraries).trim()).is_dir() {
        return Ok(());
    }
    log::write(&format!("Fetching Rust's library for {TARGET}\n"));
    let added =
        run(Command::new("rustup").current_dir(directory).args(["target", "add", TARGET]), NEEDS);
    added.map(drop).map_err(|_| anyhow::anyhow!("Rust's library for {TARGET} is missing; install it with `rustup target add {TARGET}`, or with your package manager (libstd-rust-dev-wasm32 on Debian)"))
}
