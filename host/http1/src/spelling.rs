//! How a peer wrote what HTTP lets it write in several ways.

use std::ops::Range;

use bytes::Bytes;

/// Travels in the extensions of a message, if that has more to it than lower case and the usual reason.
#[derive(Clone, Default)]
pub struct Spelling {
    pub(crate) head: Bytes,
    /// Where the names are in `head`.
    pub(crate) names: Vec<Range<u32>>,
    /// Unless it is the usual one for the status.
    pub reason: Option<Bytes>,
}

impl Spelling {
    /// The first line from `from` on, and round to it, that has `name`, and the name as it is there.
    /// Headers mostly leave in the order in which they came, so the search is short.
    pub(crate) fn find(&self, name: &[u8], from: usize) -> Option<(usize, &[u8])> {
        let from = from.min(self.names.len());
        (from..self.names.len()).chain(0..from).find_map(|line| {
            let Range { start, end } = self.names[line];
            let spelled = &self.head[start as usize..end as usize];
            spelled.eq_ignore_ascii_case(name).then_some((line, spelled))
        })
    }
}
