//! Preserves the case of header names and a custom reason phrase.

use std::ops::Range;

use bytes::Bytes;

/// Stored in a message's extensions if a header name has capitals or the reason phrase is not the
/// standard one.
#[derive(Clone, Default)]
pub struct RawHead {
    pub(crate) head: Bytes,
    /// The positions of the header names in `head`.
    pub(crate) names: Vec<Range<u32>>,
    /// The reason phrase, unless it is the standard one for the status.
    pub reason: Option<Bytes>,
}

impl RawHead {
    /// Finds the header `name`, starting at line `from` and wrapping around. Returns the line and
    /// the name in its original case. Headers are mostly written in their original order, so the
    /// search is short.
    pub(crate) fn find(&self, name: &[u8], from: usize) -> Option<(usize, &[u8])> {
        let from = from.min(self.names.len());
        (from..self.names.len()).chain(0..from).find_map(|line| {
            let Range { start, end } = self.names[line];
            let original = &self.head[start as usize..end as usize];
            original.eq_ignore_ascii_case(name).then_some((line, original))
        })
    }
}
