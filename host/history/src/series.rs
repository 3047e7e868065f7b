//! The operations that share a tag, in total and by key.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Weak};

use serde::{Deserialize, Serialize};
use tokio::sync::SetOnce;

use crate::tally::Tally;
use crate::{Entry, Incomplete, IndexedOperation, Moment, Query, State, Total};

/// A workload may choose the keys, so their number is bounded. Above either limit, the least
/// recently used quarter of the keys is forgotten.
const MAX_KEYS: usize = 4096;
const MAX_KEYED_MARKS: usize = 64 * 1024;

/// Set when a watched series gets a new operation, to revoke an operation that was allowed only
/// while there was none.
pub type RevocationSignal = SetOnce<()>;

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Series {
    all: Bucket,
    keys: HashMap<String, Bucket>,
    /// The latest use of any forgotten key.
    forgotten: Option<Moment>,
    /// Denied operations may be missing up to `lost_denials`, and other operations up to `lost`.
    pub lost_denials: Option<Moment>,
    pub lost: Option<Moment>,
    #[serde(default)]
    pub first: Option<Arc<Entry>>,
    #[serde(skip)]
    added_since_trim: usize,
}

#[derive(Clone, Default, Deserialize, Serialize)]
struct Bucket {
    settled: Vec<Tally>,
    /// Operations with this key may have been forgotten up to this moment, before the bucket was
    /// created.
    forgotten: Option<Moment>,
    used: Moment,
    /// By opening position and key.
    #[serde(skip)]
    pending: BTreeMap<(u64, String), IndexedOperation>,
    #[serde(skip)]
    watchers: Vec<(u64, Weak<RevocationSignal>)>,
}

impl Series {
    /// Counts an operation as pending, or changes its amount.
    pub(crate) fn add_pending(&mut self, operation: IndexedOperation) {
        if !operation.key.is_empty() {
            self.bucket(&operation.key).add_pending(operation.clone());
        }
        self.all.add_pending(operation);
    }

    pub fn settle(&mut self, operation: IndexedOperation, settled: Moment) {
        if !operation.key.is_empty() {
            self.bucket(&operation.key).settle(operation.clone(), settled);
            self.added_since_trim += 1;
        }
        self.all.settle(operation, settled);
        if self.keys.len() > MAX_KEYS || self.added_since_trim > MAX_KEYED_MARKS / 4 {
            self.trim();
        }
    }

    /// Cancels a reservation, as if it had never been made.
    pub fn release(&mut self, opened: u64, key: &str) {
        let id = (opened, key.to_owned());
        self.all.pending.remove(&id);
        if let Some(bucket) = self.keys.get_mut(key) {
            bucket.pending.remove(&id);
            if bucket.settled.is_empty() && !bucket.is_in_use() {
                self.keys.remove(key);
            }
        }
    }

    /// Sets `signal` when an operation other than `own` is added.
    pub fn watch(&mut self, key: Option<&str>, own: u64, signal: &Arc<RevocationSignal>) {
        if self.keys.len() > MAX_KEYS {
            self.trim();
        }
        let watchers = match key {
            Some(key) => &mut self.bucket(key).watchers,
            None => &mut self.all.watchers,
        };
        if watchers.len() == watchers.capacity() {
            watchers.retain(|(_, signal)| signal.strong_count() > 0);
        }
        watchers.push((own, Arc::downgrade(signal)));
    }

    /// Excludes the operation that opened at position `own`.
    pub fn total(
        &self,
        query: &Query,
        own: u64,
        now_ms: u64,
        is_sum: bool,
    ) -> Result<Total, Incomplete> {
        let covers = |settled| query.covers(settled, now_ms);
        if self.missing_until(query).is_some_and(covers) {
            return Err(Incomplete);
        }
        let Some(bucket) = self.find(query) else { return Ok(Total::default()) };
        let mut total = Total::default();
        for tally in bucket.tallies(query) {
            if is_sum && tally.unmeasured.is_some_and(covers) {
                return Err(Incomplete);
            }
            total = total + tally.total(covers);
        }
        if query.states.contains(&State::Pending) {
            let own_tags =
                bucket.pending.range((own, String::new())..(own + 1, String::new())).count();
            total.count += (bucket.pending.len() - own_tags) as u64;
            for operation in bucket
                .pending
                .values()
                .filter(|operation| operation.opened.position != own)
                .take_while(|_| is_sum)
            {
                total.sum += u128::from(operation.amount.ok_or(Incomplete)?);
            }
        }
        Ok(total)
    }

    /// The most recently opened operation in the query's states, if it is within the query's range.
    pub fn last(
        &self,
        query: &Query,
        own: u64,
        now_ms: u64,
    ) -> Result<Option<IndexedOperation>, Incomplete> {
        let last = self.find(query).and_then(|bucket| {
            let pending =
                bucket.pending.values().rfind(|operation| operation.opened.position != own);
            let pending = pending.filter(|_| query.states.contains(&State::Pending));
            bucket
                .tallies(query)
                .map(|tally| &tally.last)
                .chain(pending)
                .max_by_key(|operation| operation.opened)
        });
        let may_hide_newer =
            |lost: Moment| query.covers(lost, now_ms) && last.is_none_or(|last| last.opened < lost);
        if self.missing_until(query).is_some_and(may_hide_newer) {
            return Err(Incomplete);
        }
        Ok(last
            .filter(|last| last.settled.is_none_or(|settled| query.covers(settled, now_ms)))
            .cloned())
    }

    fn find(&self, query: &Query) -> Option<&Bucket> {
        query.key.as_ref().map_or(Some(&self.all), |key| self.keys.get(key))
    }

    /// The moment up to which operations that match `query` may be missing.
    fn missing_until(&self, query: &Query) -> Option<Moment> {
        let denials = self.lost_denials.filter(|_| query.states.contains(&State::Denied));
        let others = self.lost.filter(|_| query.states.iter().any(|state| *state != State::Denied));
        denials.max(others).max(self.find(query).map_or(self.forgotten, |bucket| bucket.forgotten))
    }

    fn bucket(&mut self, key: &str) -> &mut Bucket {
        self.keys
            .entry(key.to_owned())
            .or_insert_with(|| Bucket { forgotten: self.forgotten, ..Bucket::default() })
    }

    fn trim(&mut self) {
        self.added_since_trim = 0;
        self.keys.retain(|_, bucket| !bucket.settled.is_empty() || bucket.is_in_use());
        let marks: usize =
            self.keys.values().flat_map(|bucket| &bucket.settled).map(Tally::size).sum();
        if self.keys.len() <= MAX_KEYS && marks <= MAX_KEYED_MARKS {
            return;
        }
        let mut uses: Vec<_> = self
            .keys
            .values()
            .filter(|bucket| !bucket.is_in_use())
            .map(|bucket| bucket.used)
            .collect();
        uses.sort_unstable();
        if let Some(&newest) = uses.get(uses.len() / 4) {
            self.keys.retain(|_, bucket| bucket.used > newest || bucket.is_in_use());
            self.forgotten = self.forgotten.max(Some(newest));
        }
    }
}

impl Bucket {
    fn add_pending(&mut self, operation: IndexedOperation) {
        let opened = operation.opened.position;
        if self.pending.insert((opened, operation.key.clone()), operation).is_none() {
            self.notify_watchers(opened);
        }
    }

    fn settle(&mut self, operation: IndexedOperation, settled: Moment) {
        if self.pending.remove(&(operation.opened.position, operation.key.clone())).is_none()
            && operation.state != State::Denied
        {
            self.notify_watchers(operation.opened.position);
        }
        self.used = settled;
        match self.settled.iter_mut().find(|tally| tally.last.state == operation.state) {
            Some(tally) => tally.add(operation, settled),
            None => self.settled.push(Tally::new(operation, settled)),
        }
    }

    fn notify_watchers(&mut self, opened: u64) {
        let others = self.watchers.extract_if(.., |(own, _)| *own != opened);
        others.filter_map(|(_, signal)| signal.upgrade()).for_each(|signal| drop(signal.set(())));
    }

    fn tallies<'a>(&'a self, query: &Query) -> impl Iterator<Item = &'a Tally> {
        self.settled.iter().filter(|tally| query.states.contains(&tally.last.state))
    }

    fn is_in_use(&self) -> bool {
        !self.pending.is_empty()
            || self.watchers.iter().any(|(_, signal)| signal.strong_count() > 0)
    }
}
