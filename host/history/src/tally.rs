//! Running totals, from which the total of any span is one search away.
//!
//! Old marks are thinned out, so their number grows with the logarithm of the count. A span that
//! starts between two marks is taken from the earlier one: too high by a little, and never low.

use serde::{Deserialize, Serialize};

use crate::{Found, Moment, Total};

/// Marks are joined only where that is at most this part of all that came after them.
const PRECISION: u64 = 256;

/// The operations of one state.
#[derive(Clone, Deserialize, Serialize)]
pub(crate) struct Tally {
    /// The position, the time, and the count and the sum up to and with it.
    marks: Vec<(u64, u64, u64, u128)>,
    /// The one that began last, whichever was settled last.
    pub last: Found,
    /// The last one whose amount is not known.
    pub unmeasured: Option<Moment>,
    #[serde(skip)]
    thinned_to: usize,
}

impl Tally {
    pub fn new(first: Found, settled: Moment) -> Self {
        let mut tally = Self {
            marks: Vec::with_capacity(1),
            last: first.clone(),
            unmeasured: None,
            thinned_to: 0,
        };
        tally.add(first, settled);
        tally
    }

    pub fn add(&mut self, found: Found, settled: Moment) {
        let Total { count, sum } = self.total_before(self.marks.len()) + found.total();
        self.marks.push((settled.position, settled.clock_ms, count, sum));
        if found.amount.is_none() {
            self.unmeasured = Some(settled);
        }
        if found.opened > self.last.opened {
            self.last = found;
        }
        if self.marks.len() >= self.thinned_to + 4 * PRECISION as usize {
            self.thin(count);
        }
    }

    /// Of those for which `spans` holds, as it does from some moment on.
    pub fn total(&self, spans: impl Fn(Moment) -> bool) -> Total {
        let before = self
            .marks
            .partition_point(|&(position, clock_ms, ..)| !spans(Moment { position, clock_ms }));
        self.total_before(self.marks.len()) - self.total_before(before)
    }

    pub fn size(&self) -> usize {
        self.marks.len()
    }

    fn total_before(&self, index: usize) -> Total {
        self.marks[..index]
            .last()
            .map_or_else(Total::default, |&(.., count, sum)| Total { count, sum })
    }

    fn thin(&mut self, all: u64) {
        let (mut kept, mut kept_count) = (0, 0);
        for index in 0..self.marks.len() {
            let next = self.marks.get(index + 1).map(|mark| mark.2);
            if next.is_none_or(|next| (next - kept_count) * PRECISION > all - next) {
                self.marks[kept] = self.marks[index];
                (kept_count, kept) = (self.marks[kept].2, kept + 1);
            }
        }
        self.marks.truncate(kept);
        self.thinned_to = kept;
    }
}
