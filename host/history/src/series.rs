//! The operations that share a tag, in all and by key.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Weak};

use serde::{Deserialize, Serialize};
use tokio::sync::SetOnce;

use crate::tally::Tally;
use crate::{Entry, Found, Incomplete, Moment, Query, State, Total};

/// A workload may choose keys, so past either of these the quarter that was used longest ago is
/// forgotten.
const MAX_KEYS: usize = 4096;
const MAX_KEYED_MARKS: usize = 64 * 1024;

/// Set when something has happened that an operation was allowed only in the absence of.
pub type Lapse = SetOnce<()>;

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Series {
    all: Cell,
    keys: HashMap<String, Cell>,
    /// The newest use of any key that has been forgotten.
    forgotten: Option<Moment>,
    /// Up to when operations that were denied may be missing, and up to when any others.
    pub lost_denials: Option<Moment>,
    pub lost: Option<Moment>,
    #[serde(default)]
    pub first: Option<Arc<Entry>>,
    #[serde(skip)]
    added_since_trim: usize,
}

#[derive(Clone, Default, Deserialize, Serialize)]
struct Cell {
    settled: Vec<Tally>,
    /// Of its key, from before it was made.
    forgotten: Option<Moment>,
    used: Moment,
    /// By the position at which each began, and its key.
    #[serde(skip)]
    pending: BTreeMap<(u64, String), Found>,
    #[serde(skip)]
    watchers: Vec<(u64, Weak<Lapse>)>,
}

impl Series {
    /// Counts an operation as pending, or changes its amount.
    pub fn pend(&mut self, found: Found) {
        if !found.key.is_empty() {
            self.cell(&found.key).pend(found.clone());
        }
        self.all.pend(found);
    }

    pub fn settle(&mut self, found: Found, settled: Moment) {
        if !found.key.is_empty() {
            self.cell(&found.key).settle(found.clone(), settled);
            self.added_since_trim += 1;
        }
        self.all.settle(found, settled);
        if self.keys.len() > MAX_KEYS || self.added_since_trim > MAX_KEYED_MARKS / 4 {
            self.trim();
        }
    }

    /// Takes back a reservation, as if it had never been made.
    pub fn release(&mut self, opened: u64, key: &str) {
        let place = (opened, key.to_owned());
        self.all.pending.remove(&place);
        if let Some(cell) = self.keys.get_mut(key) {
            cell.pending.remove(&place);
            if cell.settled.is_empty() && !cell.is_in_use() {
                self.keys.remove(key);
            }
        }
    }

    /// Sets `lapse` when an operation other than `own` is added.
    pub fn watch(&mut self, key: Option<&str>, own: u64, lapse: &Arc<Lapse>) {
        if self.keys.len() > MAX_KEYS {
            self.trim();
        }
        let watchers = match key {
            Some(key) => &mut self.cell(key).watchers,
            None => &mut self.all.watchers,
        };
        if watchers.len() == watchers.capacity() {
            watchers.retain(|(_, lapse)| lapse.strong_count() > 0);
        }
        watchers.push((own, Arc::downgrade(lapse)));
    }

    /// Without the operation that began at `own`.
    pub fn total(
        &self,
        query: &Query,
        own: u64,
        now_ms: u64,
        is_sum: bool,
    ) -> Result<Total, Incomplete> {
        let spans = |settled| query.spans(settled, now_ms);
        if self.loss(query).is_some_and(spans) {
            return Err(Incomplete);
        }
        let Some(cell) = self.find(query) else { return Ok(Total::default()) };
        let mut total = Total::default();
        for tally in cell.tallies(query) {
            if is_sum && tally.unmeasured.is_some_and(spans) {
                return Err(Incomplete);
            }
            total = total + tally.total(spans);
        }
        if query.states.contains(&State::Pending) {
            let own_tags =
                cell.pending.range((own, String::new())..(own + 1, String::new())).count();
            total.count += (cell.pending.len() - own_tags) as u64;
            for found in cell
                .pending
                .values()
                .filter(|found| found.opened.position != own)
                .take_while(|_| is_sum)
            {
                total.sum += u128::from(found.amount.ok_or(Incomplete)?);
            }
        }
        Ok(total)
    }

    /// The operation in those states that began last, if it lies in the span.
    pub fn last(&self, query: &Query, own: u64, now_ms: u64) -> Result<Option<Found>, Incomplete> {
        let last = self.find(query).and_then(|cell| {
            let pending = cell.pending.values().rfind(|found| found.opened.position != own);
            let pending = pending.filter(|_| query.states.contains(&State::Pending));
            cell.tallies(query)
                .map(|tally| &tally.last)
                .chain(pending)
                .max_by_key(|found| found.opened)
        });
        let is_hiding =
            |lost: Moment| query.spans(lost, now_ms) && last.is_none_or(|last| last.opened < lost);
        if self.loss(query).is_some_and(is_hiding) {
            return Err(Incomplete);
        }
        Ok(last
            .filter(|last| last.settled.is_none_or(|settled| query.spans(settled, now_ms)))
            .cloned())
    }

    fn find(&self, query: &Query) -> Option<&Cell> {
        query.key.as_ref().map_or(Some(&self.all), |key| self.keys.get(key))
    }

    /// Up to when something that `query` asks for may be missing.
    fn loss(&self, query: &Query) -> Option<Moment> {
        let denials = self.lost_denials.filter(|_| query.states.contains(&State::Denied));
        let others = self.lost.filter(|_| query.states.iter().any(|state| *state != State::Denied));
        denials.max(others).max(self.find(query).map_or(self.forgotten, |cell| cell.forgotten))
    }

    fn cell(&mut self, key: &str) -> &mut Cell {
        self.keys
            .entry(key.to_owned())
            .or_insert_with(|| Cell { forgotten: self.forgotten, ..Cell::default() })
    }

    fn trim(&mut self) {
        self.added_since_trim = 0;
        self.keys.retain(|_, cell| !cell.settled.is_empty() || cell.is_in_use());
        let marks: usize = self.keys.values().flat_map(|cell| &cell.settled).map(Tally::size).sum();
        if self.keys.len() <= MAX_KEYS && marks <= MAX_KEYED_MARKS {
            return;
        }
        let mut uses: Vec<_> =
            self.keys.values().filter(|cell| !cell.is_in_use()).map(|cell| cell.used).collect();
        uses.sort_unstable();
        if let Some(&newest) = uses.get(uses.len() / 4) {
            self.keys.retain(|_, cell| cell.used > newest || cell.is_in_use());
            self.forgotten = self.forgotten.max(Some(newest));
        }
    }
}

impl Cell {
    fn pend(&mut self, found: Found) {
        let opened = found.opened.position;
        if self.pending.insert((opened, found.key.clone()), found).is_none() {
            self.tell_watchers(opened);
        }
    }

    fn settle(&mut self, found: Found, settled: Moment) {
        if self.pending.remove(&(found.opened.position, found.key.clone())).is_none()
            && found.state != State::Denied
        {
            self.tell_watchers(found.opened.position);
        }
        self.used = settled;
        match self.settled.iter_mut().find(|tally| tally.last.state == found.state) {
            Some(tally) => tally.add(found, settled),
            None => self.settled.push(Tally::new(found, settled)),
        }
    }

    fn tell_watchers(&mut self, opened: u64) {
        let others = self.watchers.extract_if(.., |(own, _)| *own != opened);
        others.filter_map(|(_, lapse)| lapse.upgrade()).for_each(|lapse| drop(lapse.set(())));
    }

    fn tallies<'a>(&'a self, query: &Query) -> impl Iterator<Item = &'a Tally> {
        self.settled.iter().filter(|tally| query.states.contains(&tally.last.state))
    }

    fn is_in_use(&self) -> bool {
        !self.pending.is_empty() || self.watchers.iter().any(|(_, lapse)| lapse.strong_count() > 0)
    }
}
