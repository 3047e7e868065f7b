//! Formats an event as one line. Text from a workload or a handler is escaped, so it cannot forge another line.

use std::fmt::Debug;
use std::sync::OnceLock;

use serde_json::Value;
use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;
use tracing::field::{Field, Visit};
use tracing::{Event, Level};

static FORMAT: OnceLock<Format> = OnceLock::new();

/// The server's log format. Other commands set no format, and write text without a container ID.
#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    Text,
    Json,
}

/// An event's fields, `message` included, as a JSON object.
pub(super) struct Fields(pub Value);

pub fn set_format(format: Format) {
    FORMAT.get_or_init(|| format);
}

pub fn is_json() -> bool {
    FORMAT.get() == Some(&Format::Json)
}

impl Fields {
    pub fn of(event: &Event<'_>) -> Self {
        let mut fields = Self(event.fields().map(|field| (field.name(), Value::Null)).collect());
        event.record(&mut fields);
        fields
    }

    pub fn message(&self) -> &str {
        self.0["message"].as_str().unwrap_or_default()
    }

    pub fn container(&self) -> Option<&str> {
        self.0["container"].as_str()
    }

    pub fn line(&self, level: Level) -> String {
        match (FORMAT.get(), self.container()) {
            (Some(Format::Json), _) => {
                let mut object = self.0.clone();
                object["time"] = OffsetDateTime::now_utc().format(&Rfc3339).ok().into();
                object["level"] = level.as_str().to_ascii_lowercase().into();
                format!("{object}\n")
            }
            (Some(Format::Text), Some(id)) => format!("outbound: {id}: {}\n", self.message()),
            _ => format!("outbound: {}\n", self.message()),
        }
    }
}

impl Visit for Fields {
    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        self.record_str(field, &format!("{value:?}"));
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.0[field.name()] = printable(value).into();
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.0[field.name()] = value.into();
    }
}

/// Escapes each character that could control a terminal, start a line or reorder text.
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
