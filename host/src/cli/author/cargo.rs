//! Builds a handler in Rust. All handlers share one target directory, so only the first is slow.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::Value;

use super::build::{Places, Source, lock, run};
use super::kit::{Language, SDK_DIRECTORY, write};
use super::last_build::LastBuild;
use crate::log;

const TARGET: &str = "wasm32-unknown-unknown";
const NEEDS: &str = "Rust 1.95 or later, as with rustup";

pub(super) fn build(source: &Source, places: &Places, wasm: &Path) -> Result<()> {
    let directory = match &source.directory {
        Some(directory) => directory,
        None => wrap(&source.entry, places).map(|()| &places.work)?,
    };
    add_target(directory)?;
    // Until the result is copied, as another handler may have the same name.
    let _turn = lock(&places.tools)?;
    let cargo = |arguments: &[&str]| {
        let mut cargo = Command::new("cargo");
        cargo.current_dir(directory).args(arguments);
        cargo.args(["--release", "--target", TARGET, "--manifest-path=Cargo.toml"]);
        run(cargo.arg("--target-dir").arg(&places.tools), NEEDS)
    };
    let last = LastBuild::of(&places.tools);
    if last.could_pass_for(directory) {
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

/// Makes a crate of the template's, round a lone file.
fn wrap(file: &Path, places: &Places) -> Result<()> {
    let manifest = include_str!("../../../kits/rust/template/Cargo.toml.in")
        .replace("[lib]", &format!("[lib]\npath = {}", serde_json::to_string(file)?));
    write(&[("Cargo.toml".into(), manifest.as_bytes())], &places.work)?;
    Ok(Language::Rust.write_sdk(&places.work.join(SDK_DIRECTORY))?)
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
    added.map(drop).map_err(|_| anyhow::anyhow!("Rust's library for {TARGET} is missing; install it with `rustup target add {TARGET}`, or from where Rust came, as Debian's libstd-rust-dev-wasm32"))
}
