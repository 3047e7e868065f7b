//! Lines for the operator, on standard error.

use std::fmt::Display;
use std::io::Write;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

pub use outbound_wasm::Level;
use parking_lot::Mutex;

static NAMES_CONTAINERS: AtomicBool = AtomicBool::new(false);
static CAUGHT: OnceLock<Mutex<String>> = OnceLock::new();
static THRESHOLD: OnceLock<Level> = OnceLock::new();

/// Only the first call counts.
pub fn set_threshold(level: Level) {
    let _ = THRESHOLD.set(level);
}

pub fn enabled(level: Level) -> bool {
    level >= *THRESHOLD.get().unwrap_or(&Level::Info)
}

/// Writes one line. Whatever a workload or a handler put into it stays text.
pub fn line(level: Level, message: impl Display) {
    if !enabled(level) {
        return;
    }
    let text = printable(&message.to_string());
    match CAUGHT.get() {
        Some(caught) => caught.lock().push_str(&(text + "\n")),
        None => write(&format!("outbound: {text}\n")),
    }
}

/// Keeps all lines from now on, and returns those that it has kept since the last call.
pub fn catch() -> String {
    std::mem::take(&mut CAUGHT.get_or_init(Mutex::default).lock())
}

/// Has [`about`] name the container, for a host that has more than one.
pub fn name_containers() {
    NAMES_CONTAINERS.store(true, Relaxed);
}

/// Writes one line about a container.
pub fn about(container: &str, level: Level, message: impl Display) {
    match NAMES_CONTAINERS.load(Relaxed) {
        true => line(level, format_args!("{container}: {message}")),
        false => line(level, message),
    }
}

/// Writes text as it is, in one piece. Nobody may be reading, which is no error.
pub fn write(text: &str) {
    let _ = std::io::stderr().write_all(text.as_bytes());
}

/// `text` with escapes for all that could steer a terminal, start a line or reorder one.
pub fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        match c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            true => safe.extend(c.escape_default()),
            false => safe.push(c),
        }
    }
    safe
}
