//! Where a handler was when it trapped, for its author.

use wasmtime::WasmBacktrace;

const MAX_FRAMES: usize = 12;
/// The starts of the functions that every panic passes through.
const MACHINERY: [&str; 6] =
    ["__rust", "abort", "core::panic", "rust_panic", "std::panic", "std::sys::"];

/// Innermost first. A module that was stripped of its names has only numbers.
pub(crate) fn frames(trap: &wasmtime::Error) -> Vec<String> {
    let frames = trap.downcast_ref::<WasmBacktrace>().into_iter().flat_map(WasmBacktrace::frames);
    let names = frames.map(|frame| match frame.func_name() {
        Some(name) => format!("{:#}", rustc_demangle::demangle(name)),
        None => format!("function {}", frame.func_index()),
    });
    let is_the_authors = |name: &String| !MACHINERY.iter().any(|start| name.starts_with(start));
    names.filter(is_the_authors).take(MAX_FRAMES).map(|name| format!("  at {name:.200}")).collect()
}
