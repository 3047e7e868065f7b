//! Why recent requests were denied or failed, and what their handlers logged.
//!
//! These texts may quote a query or a body, so they stay in memory. An entry has only a masked reason.

use std::collections::VecDeque;

use outbound_wasm::HandlerLogLevel;
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Serialize;

/// Limits per container: the number of requests, and their total bytes.
const MAX_REQUESTS: usize = 128;
const MAX_BYTES: usize = 64 * 1024;
/// Limits per request: the number of lines, and the bytes in each.
const MAX_LINES: usize = 32;
const MAX_LINE_BYTES: usize = 1024;

/// Newest last.
#[derive(Default)]
pub struct RecentDiagnostics(Mutex<VecDeque<RequestDiagnostics>>);

struct RequestDiagnostics {
    id: String,
    diagnostics: Diagnostics,
    bytes: usize,
}

#[derive(Clone, Default, Serialize, JsonSchema)]
#[schemars(rename = "Notes")]
pub struct Diagnostics {
    /// Why the request was denied or failed.
    message: Option<String>,
    log: Vec<LogLine>,
}

#[derive(Clone, Serialize, JsonSchema)]
struct LogLine {
    handler: String,
    level: &'static str,
    line: String,
}

impl RecentDiagnostics {
    pub fn explain(&self, id: &str, message: &str) {
        self.write(id, message, |diagnostics, message| {
            diagnostics.message.replace(message).is_none()
        });
    }

    pub fn add_line(&self, id: &str, handler: &str, level: HandlerLogLevel, line: &str) {
        self.write(id, line, |diagnostics, line| {
            let line = LogLine { handler: handler.to_owned(), level: level.name(), line };
            (diagnostics.log.len() < MAX_LINES).then(|| diagnostics.log.push(line)).is_some()
        });
    }

    pub fn of(&self, id: &str) -> Option<Diagnostics> {
        self.0
            .lock()
            .iter()
            .rfind(|request| request.id == id)
            .map(|request| request.diagnostics.clone())
    }

    /// `add` returns whether it stored more text.
    fn write(&self, id: &str, text: &str, add: impl FnOnce(&mut Diagnostics, String) -> bool) {
        let (text, mut requests) =
            (&text[..text.floor_char_boundary(MAX_LINE_BYTES)], self.0.lock());
        let at = requests.iter().rposition(|request| request.id == id).unwrap_or_else(|| {
            requests.push_back(RequestDiagnostics {
                id: id.to_owned(),
                diagnostics: Diagnostics::default(),
                bytes: 0,
            });
            requests.len() - 1
        });
        if add(&mut requests[at].diagnostics, text.to_owned()) {
            requests[at].bytes += text.len() + size_of::<LogLine>();
        }
        while requests.len() > MAX_REQUESTS
            || requests.iter().map(|request| request.bytes).sum::<usize>() > MAX_BYTES
        {
            requests.pop_front();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_are_evicted_by_count_and_by_size() {
        let recent = RecentDiagnostics::default();
        (0..=MAX_REQUESTS).for_each(|id| recent.explain(&id.to_string(), "why"));
        assert!(recent.of("0").is_none() && recent.of("1").is_some());
        for id in ["a", "b"] {
            (0..100).for_each(|_| {
                recent.add_line(id, "loud", HandlerLogLevel::Info, &"x".repeat(5000))
            });
        }
        assert!(recent.of("1").is_none() && recent.of("a").is_none());
        assert_eq!(recent.of("b").unwrap().log.len(), MAX_LINES);
    }
}
