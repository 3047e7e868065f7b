//! Why recent requests were refused, and what their handlers logged.
//!
//! Either may quote a query or a body, which the history never holds. So this stays in memory.

use std::collections::VecDeque;

use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Serialize;

use crate::log::{self, Level};

/// Of one container: the requests that have notes, and their bytes together.
const REQUESTS: usize = 128;
const BYTES: usize = 64 * 1024;
/// Of one request: its lines, and the bytes of each.
const LINES: usize = 32;
const LINE: usize = 1024;

/// Newest last.
#[derive(Default)]
pub struct Notebook(Mutex<VecDeque<Page>>);

struct Page {
    id: String,
    notes: Notes,
    bytes: usize,
}

#[derive(Clone, Default, Serialize, JsonSchema)]
pub struct Notes {
    /// Why it was denied, or failed.
    message: Option<String>,
    log: Vec<LogLine>,
}

#[derive(Clone, Serialize, JsonSchema)]
struct LogLine {
    handler: String,
    level: &'static str,
    line: String,
}

impl Notebook {
    pub fn explain(&self, id: &str, message: &str) {
        self.write(id, message, |notes, message| notes.message.replace(message).is_none());
    }

    pub fn add_line(&self, id: &str, handler: &str, level: Level, line: &str) {
        self.write(id, line, |notes, line| {
            let line = LogLine { handler: handler.to_owned(), level: log::name(level), line };
            (notes.log.len() < LINES).then(|| notes.log.push(line)).is_some()
        });
    }

    pub fn of(&self, id: &str) -> Option<Notes> {
        self.0.lock().iter().rfind(|page| page.id == id).map(|page| page.notes.clone())
    }

    /// `add` says whether the page has grown.
    fn write(&self, id: &str, text: &str, add: impl FnOnce(&mut Notes, String) -> bool) {
        let (text, mut pages) = (&text[..text.floor_char_boundary(LINE)], self.0.lock());
        let at = pages.iter().rposition(|page| page.id == id).unwrap_or_else(|| {
            pages.push_back(Page { id: id.to_owned(), notes: Notes::default(), bytes: 0 });
            pages.len() - 1
        });
        if add(&mut pages[at].notes, text.to_owned()) {
            pages[at].bytes += text.len() + size_of::<LogLine>();
        }
        while pages.len() > REQUESTS || pages.iter().map(|page| page.bytes).sum::<usize>() > BYTES {
            pages.pop_front();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_make_way_by_count_and_by_size() {
        let book = Notebook::default();
        (0..=REQUESTS).for_each(|id| book.explain(&id.to_string(), "why"));
        assert!(book.of("0").is_none() && book.of("1").is_some());
        for id in ["a", "b"] {
            (0..100).for_each(|_| book.add_line(id, "loud", Level::Info, &"x".repeat(5000)));
        }
        assert!(book.of("1").is_none() && book.of("a").is_none());
        assert_eq!(book.of("b").unwrap().log.len(), LINES);
    }
}
