//! Running totals, which give the total of any range with one binary search.
//!
//! A mark records the totals at one moment. Old marks are thinned out, so their number grows with
//! the logarithm of the count. A range that starts between two marks is counted from the earlier
//! one, so a total can be slightly too high but never too low.

use serde::{Deserialize, Serialize};

use crate::{IndexedOperation, Moment, Total};

/// Marks are merged only if they cover at most 1/`PRECISION` of the operations that came after
/// them.
const PRECISION: u64 = 256;

/// The running totals of the operations in one state.
#[derive(Clone, Deserialize, Serialize)]
pub(crate) struct Tally {
    /// Each mark is a position, a time, and the count and sum up to and including that position.
    marks: Vec<(u64, u64, u64, u128)>,
    /// The operation that opened last, which may not be the one that settled last.
    pub last: IndexedOperation,
    /// When the last operation with an unknown amount settled.
    pub unmeasured: Option<Moment>,
    #[serde(skip)]
    thinned_to: usize,
}

impl Tally {
    pub fn new(first: IndexedOperation, settled: Moment) -> Self {
        let mut tally = Self {
            marks: Vec::with_capacity(1),
            last: first.clone(),
            unmeasured: None,
            thinned_to: 0,
        };
        tally.add(first, settled);
        tally
    }

    pub fn add(&mut self, operation: IndexedOperation, settled: Moment) {
        let Total { count, sum } = self.total_before(self.marks.len()) + operation.total();
        self.marks.push((settled.position, settled.clock_ms, count, sum));
        if operation.amount.is_none() {
            self.unmeasured = Some(settled);
        }
        if operation.opened > self.last.opened {
            self.last = operation;
        }
        if self.marks.len() >= self.thinned_to + 4 * PRECISION as usize {
            self.thin(count);
        }
    }

    /// Totals the operations that `covers` accepts. `covers` must be false up to some moment and
    /// true after it.
    pub fn total(&self, covers: impl Fn(Moment) -> bool) -> Total {
        let before = self
            .marks
            .partition_point(|&(position, clock_ms, ..)| !covers(Moment { position, clock_ms }));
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
