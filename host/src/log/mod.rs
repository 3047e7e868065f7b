//! Lines for the operator, on standard error.

mod background;
mod queue;

use std::fmt::Display;
use std::io::Write;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

pub use outbound_wasm::Level;
use parking_lot::Mutex;
use serde_json::{Value, json};
use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;

pub use self::background::Background;

static NAMES_CONTAINERS: AtomicBool = AtomicBool::new(false);
static IS_JSON: AtomicBool = AtomicBool::new(false);
static CAUGHT: OnceLock<Mutex<String>> = OnceLock::new();
static THRESHOLD: OnceLock<Level> = OnceLock::new();

/// Only the first call counts.
pub fn set_threshold(level: Level) {
    let _ = THRESHOLD.set(level);
}

pub fn enabled(level: Level) -> bool {
    level >= *THRESHOLD.get().unwrap_or(&Level::Info)
}

pub fn is_json() -> bool {
    IS_JSON.load(Relaxed)
}

/// From now on each line is an object of JSON.
pub fn write_json() {
    IS_JSON.store(true, Relaxed);
}

pub fn name(level: Level) -> &'static str {
    match level {
        Level::Debug => "debug",
        Level::Info => "info",
        Level::Warn => "warn",
        Level::Error => "error",
    }
}

/// Writes one line. Whatever a workload or a handler put into it stays text.
pub fn line(level: Level, message: impl Display) {
    if enabled(level) {
        write_line(None, level, &message, json!({}));
    }
}

fn write_line(container: Option<&str>, level: Level, message: &dyn Display, fields: Value) {
    match CAUGHT.get() {
        Some(caught) => caught.lock().push_str(&(printable(&message.to_string()) + "\n")),
        None => send(container, format_line(level, message, fields)),
    }
}

fn format_line(level: Level, message: &dyn Display, mut fields: Value) -> String {
    let text = printable(&message.to_string());
    if !IS_JSON.load(Relaxed) {
        return format!("outbound: {text}\n");
    }
    for value in fields.as_object_mut().into_iter().flat_map(|fields| fields.values_mut()) {
        *value = value.as_str().map(printable).map_or(value.clone(), Value::from);
    }
    fields["time"] = OffsetDateTime::now_utc().format(&Rfc3339).ok().into();
    (fields["level"], fields["message"]) = (name(level).into(), text.into());
    format!("{fields}\n")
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
    with(container, level, message, || json!({}));
}

/// The same, with an object of `fields` that only JSON shows.
pub fn with(container: &str, level: Level, message: impl Display, fields: impl FnOnce() -> Value) {
    if !enabled(level) {
        return;
    }
    let mut fields = fields();
    fields["container"] = container.into();
    match NAMES_CONTAINERS.load(Relaxed) && !IS_JSON.load(Relaxed) {
        true => write_line(Some(container), level, &format_args!("{container}: {message}"), fields),
        false => write_line(Some(container), level, &message, fields),
    }
}

/// Writes text as it is, in one piece. Nobody may be reading, which is no error.
pub fn write(text: &str) {
    send(None, text.to_owned());
}

fn send(container: Option<&str>, text: String) {
    if let Some(text) = background::enqueue(container, text) {
        let _ = std::io::stderr().write_all(text.as_bytes());
    }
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
