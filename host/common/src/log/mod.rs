//! Writes the `tracing` events of `outbound` to standard error, as text or JSON.
//!
//! An event's `container` field names the container that it is about, and the event counts against that container's log
//! rate limit. Other fields appear only in JSON.

mod background;
mod format;
mod queue;

use std::io::Write;
use std::sync::OnceLock;

use parking_lot::Mutex;
use tracing::level_filters::LevelFilter;
use tracing::subscriber::Interest;
use tracing::{Event, Level, Metadata, Subscriber};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

pub use self::background::Background;
use self::format::Fields;
pub use self::format::{Format, is_json, printable, set_format};

static CAPTURED: OnceLock<Mutex<String>> = OnceLock::new();
static THRESHOLD: OnceLock<Level> = OnceLock::new();

struct StandardError;

/// Installs the subscriber for the whole process.
pub fn init() {
    let subscriber = tracing_subscriber::registry().with(StandardError);
    let _ = tracing::subscriber::set_global_default(subscriber);
}

/// Sets the least severe level that is written. The default is `INFO`. Only the first call has an effect.
pub fn set_threshold(level: Level) {
    THRESHOLD.get_or_init(|| level);
    tracing::callsite::rebuild_interest_cache();
}

fn threshold() -> Level {
    THRESHOLD.get().copied().unwrap_or(Level::INFO)
}

/// After the first call, messages are collected instead of written. Returns the messages since the previous call.
pub fn capture() -> String {
    std::mem::take(&mut CAPTURED.get_or_init(Mutex::default).lock())
}

/// Writes `text` unchanged, in one piece.
pub fn write(text: &str) {
    send(None, text.to_owned());
}

fn send(container: Option<&str>, text: String) {
    if let Some(text) = background::enqueue(container, text) {
        // Standard error may be closed, which is not a failure.
        let _ = std::io::stderr().write_all(text.as_bytes());
    }
}

/// Events from libraries are dropped, because they can quote headers that contain secrets.
fn is_wanted(metadata: &Metadata<'_>) -> bool {
    metadata.target().starts_with("outbound") && *metadata.level() <= threshold()
}

impl<S: Subscriber> Layer<S> for StandardError {
    fn register_callsite(&self, metadata: &'static Metadata<'static>) -> Interest {
        if is_wanted(metadata) { Interest::always() } else { Interest::never() }
    }

    fn enabled(&self, metadata: &Metadata<'_>, _: Context<'_, S>) -> bool {
        is_wanted(metadata)
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(threshold().into())
    }

    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let fields = Fields::of(event);
        match CAPTURED.get() {
            Some(captured) => *captured.lock() += &format!("{}\n", fields.message()),
            None => send(fields.container(), fields.line(*event.metadata().level())),
        }
    }
}
