//! Formats the backtrace of a trap for the handler's author.

use wasmtime::WasmBacktrace;

const MAX_FRAMES: usize = 12;
/// Name prefixes of the functions that every panic passes through.
const PANIC_FRAMES: [&str; 6] =
    ["__rust", "abort", "core::panic", "rust_panic", "std::panic", "std::sys::"];

/// Returns the frames, innermost first. A stripped module has function indices instead of names.
pub(crate) fn frames(trap: &wasmtime::Error) -> Vec<String> {
    let frames = trap.downcast_ref::<WasmBacktrace>().into_iter().flat_map(WasmBacktrace::frames);
    let names = frames.map(|frame| match frame.func_name() {
        Some(name) => format!("{:#}", rustc_demangle::demangle(name)),
        None => format!("function {}", frame.func_index()),
    });
    let is_handler_code = |name: &String| !PANIC_FRAMES.iter().any(|start| name.starts_with(start));
    names.filter(is_handler_code).take(MAX_FRAMES).map(|name| format!("  at {name:.200}")).collect()
}
