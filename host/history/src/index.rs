//! The index of one container's log. Its serialized form is a checkpoint: applying the later
//! entries to a checkpoint rebuilds the same index. Field names are therefore a stored format.

use std::cell::LazyCell;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use outbound_policy::Destination;
use serde::{Deserialize, Serialize};

use crate::series::Series;
use crate::{
    Entry, Incomplete, IndexedOperation, Kind, Moment, Query, RevocationSignal, Selector, State,
    Tag, Total,
};

/// Above this, the least recently used selector is dropped. It can be rebuilt from the log.
const MAX_SELECTORS: usize = 64;
const MAX_SERIES: usize = 1024;
const MAX_MILESTONES: usize = 64;
/// The code of a gap entry that means that the entire earlier log was lost.
pub const LOG_LOST: &str = "log-lost";
/// The code of an operation whose client disconnected before it got a response.
pub const ABANDONED: &str = "abandoned";

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct HistoryIndex {
    /// The latest position and time that were assigned.
    now: Moment,
    series: BTreeMap<Arc<str>, Series>,
    /// The initial state of a series that has no tagged operations yet.
    #[serde(default)]
    blank: Series,
    /// Ordered from least to most recently used.
    selectors: Vec<(Arc<str>, Selector)>,
    /// Operations that are admitted but not settled, by their opening position.
    admitted: BTreeMap<u64, Arc<Entry>>,
    /// The latest policy changes, approval decisions and gaps, which are hard to find in a long
    /// log.
    #[serde(default)]
    milestones: VecDeque<Arc<Entry>>,
    /// Whether operations wait for their entries to be stored. `None` if there has been no
    /// operation since the server started.
    pub durable: Option<bool>,
}

/// Builds the series of a selector from a log's earlier entries.
pub struct SeriesBuilder {
    name: Arc<str>,
    selector: Selector,
    series: Series,
}

impl SeriesBuilder {
    /// `pruned` holds two moments: denials are missing from the log up to the first, and other
    /// entries up to the second.
    pub fn new(name: Arc<str>, selector: Selector, pruned: [Option<Moment>; 2]) -> Self {
        let mut series = Series::default();
        [series.lost_denials, series.lost] = pruned;
        Self { name, selector, series }
    }

    /// Adds the log's next entry.
    pub fn add(&mut self, entry: &Entry) {
        if entry.kind == Kind::Gap {
            index_gap(&mut self.series, entry);
        } else if entry.state != State::Pending {
            self.add_operation(entry);
        }
    }

    fn add_operation(&mut self, entry: &Entry) {
        if entry.tags.iter().any(|tag| tag.series == self.name)
            || self.selector.matches(entry, &destination_of(entry))
        {
            index_operation(&mut self.series, entry, "", entry.bytes);
        }
    }
}

impl HistoryIndex {
    /// Assigns the next position. The time never goes backwards.
    pub fn tick(&mut self, clock_ms: u64) -> Moment {
        self.now =
            Moment { position: self.now.position + 1, clock_ms: self.now.clock_ms.max(clock_ms) };
        self.now
    }

    pub fn now(&self) -> Moment {
        self.now
    }

    pub fn admitted(&self) -> impl Iterator<Item = &Arc<Entry>> {
        self.admitted.values()
    }

    /// Oldest first.
    pub fn milestones(&self) -> impl Iterator<Item = &Arc<Entry>> {
        self.milestones.iter()
    }

    /// The first operation in a series that may have been sent upstream, even if its entry has been
    /// pruned.
    pub fn first(&self, series: &str) -> Option<&Entry> {
        self.series.get(series)?.first.as_deref()
    }

    pub fn is_admitted(&self, opened: u64) -> bool {
        self.admitted.contains_key(&opened)
    }

    /// Counts `entry`'s operation under `tag` immediately, before the entry is in the log.
    pub fn reserve(&mut self, entry: &mut Entry, tag: Tag) {
        let operation = to_operation(entry, &tag.key, amount_of(entry, &tag));
        if let Some(series) = self.series_mut(&tag.series) {
            series.add_pending(operation);
        }
        entry.tags.retain(|old| (&old.series, &old.key) != (&tag.series, &tag.key));
        entry.tags.push(tag);
    }

    /// Indexes the log's next entry.
    pub fn apply(&mut self, entry: &Arc<Entry>) {
        self.now = self.now.max(entry.moment());
        if entry.change.is_some()
            || entry.kind == Kind::Approval
            || entry.kind == Kind::Gap && entry.state != State::Denied
        {
            self.milestones.drain(..(self.milestones.len() + 1).saturating_sub(MAX_MILESTONES));
            self.milestones.push_back(entry.clone());
        }
        match entry.kind {
            Kind::Approval | Kind::Admin => {}
            Kind::Policy => self.durable = entry.durable,
            Kind::Gap => {
                // Tags and events are stored immediately, so they are lost only if the log file is.
                if entry.code.as_deref() == Some(LOG_LOST) {
                    self.series
                        .values_mut()
                        .chain([&mut self.blank])
                        .for_each(|series| index_gap(series, entry));
                }
                for (name, _) in &self.selectors {
                    self.series
                        .get_mut(name)
                        .into_iter()
                        .for_each(|series| index_gap(series, entry));
                }
            }
            _ => self.apply_operation(entry),
        }
    }

    /// Returns the selector with this name, if it is indexed, and marks it as recently used.
    pub fn touch_selector(&mut self, name: &str) -> Option<&Selector> {
        let at = self.selectors.iter().rposition(|(known, _)| **known == *name)?;
        self.selectors[at..].rotate_left(1);
        self.selectors.last().map(|(_, selector)| selector)
    }

    /// Adds a selector's series. `builder` must have been given every entry that is still in the
    /// log.
    pub fn add_selector(&mut self, mut builder: SeriesBuilder) {
        self.admitted.values().for_each(|entry| builder.add_operation(entry));
        let SeriesBuilder { name, selector, series } = builder;
        if self.selectors.len() == MAX_SELECTORS {
            self.series.remove(&self.selectors.remove(0).0);
        }
        self.series.insert(name.clone(), series);
        self.selectors.push((name, selector));
    }

    /// `count`, `sum` and `last` exclude the caller's own operation, which opened at position
    /// `own`.
    pub fn count(&self, query: &Query, own: u64) -> Result<u64, Incomplete> {
        Ok(self.total(query, own, false)?.count)
    }

    pub fn sum(&self, query: &Query, own: u64) -> Result<u64, Incomplete> {
        Ok(self.total(query, own, true)?.sum.try_into().unwrap_or(u64::MAX))
    }

    pub fn last(&self, query: &Query, own: u64) -> Result<Option<IndexedOperation>, Incomplete> {
        self.find(query)?.last(query, own, self.now.clock_ms)
    }

    /// Sets `signal` when another operation is added to the series and key of `query`.
    pub fn watch(
        &mut self,
        query: &Query,
        own: u64,
        signal: &Arc<RevocationSignal>,
    ) -> Result<(), Incomplete> {
        self.series_mut(&query.series).ok_or(Incomplete)?.watch(query.key.as_deref(), own, signal);
        Ok(())
    }

    pub fn check_room_for(&self, series: &str) -> Result<(), &'static str> {
        match self.series.contains_key(series)
            || self.series.len() < MAX_SERIES && series.len() <= 128
        {
            true => Ok(()),
            false => {
                Err("a container can have at most 1,024 series, with names of up to 128 bytes")
            }
        }
    }

    fn apply_operation(&mut self, entry: &Arc<Entry>) {
        match entry.state {
            State::Pending => drop(self.admitted.insert(entry.opened.position, entry.clone())),
            _ => drop(self.admitted.remove(&entry.opened.position)),
        }
        for tag @ Tag { series: name, key, .. } in &entry.tags {
            let Some(series) = self.series_mut(name) else { continue };
            match entry.state == State::Denied && !is_selector_series(name) {
                true => series.release(entry.opened.position, key),
                false => index_operation(series, entry, key, amount_of(entry, tag)),
            }
        }
        if self.selectors.is_empty() {
            return;
        }
        let destination = LazyCell::new(|| destination_of(entry));
        for (name, selector) in &self.selectors {
            if entry.tags.iter().all(|tag| tag.series != *name)
                && selector.matches(entry, &destination)
                && let Some(series) = self.series.get_mut(name)
            {
                index_operation(series, entry, "", entry.bytes);
            }
        }
    }

    fn total(&self, query: &Query, own: u64, is_sum: bool) -> Result<Total, Incomplete> {
        self.find(query)?.total(query, own, self.now.clock_ms, is_sum)
    }

    fn find(&self, query: &Query) -> Result<&Series, Incomplete> {
        match self.series.get(&*query.series) {
            None if is_selector_series(&query.series) => Err(Incomplete),
            series => Ok(series.unwrap_or(&self.blank)),
        }
    }

    /// Creates the series if needed, except a selector's series, which can only be built from the
    /// log.
    fn series_mut(&mut self, name: &str) -> Option<&mut Series> {
        if !is_selector_series(name) && !self.series.contains_key(name) {
            self.series.insert(name.into(), self.blank.clone());
        }
        self.series.get_mut(name)
    }
}

/// Several rules may share a selector's series, so its amounts are body lengths and not a rule's
/// choice.
fn amount_of(entry: &Entry, tag: &Tag) -> Option<u64> {
    if is_selector_series(&tag.series) { entry.bytes } else { Some(tag.amount) }
}

fn is_selector_series(name: &str) -> bool {
    name.starts_with("host:")
}

fn destination_of(entry: &Entry) -> Destination {
    // An action has no destination, and filters ignore this dummy one.
    entry.destination().unwrap_or_else(|| std::net::SocketAddr::from(([0, 0, 0, 0], 0)).into())
}

fn index_operation(series: &mut Series, entry: &Entry, key: &str, amount: Option<u64>) {
    if series.first.is_none()
        && matches!(entry.state, State::Succeeded | State::Failed | State::Unknown)
    {
        series.first = Some(entry.clone().into());
    }
    match to_operation(entry, key, amount) {
        operation if entry.state == State::Pending => series.add_pending(operation),
        operation => series.settle(operation, entry.moment()),
    }
}

fn index_gap(series: &mut Series, gap: &Entry) {
    series.lost_denials = series.lost_denials.max(Some(gap.moment()));
    if gap.state != State::Denied {
        series.lost = series.lost.max(Some(gap.moment()));
    }
}

fn to_operation(entry: &Entry, key: &str, amount: Option<u64>) -> IndexedOperation {
    IndexedOperation {
        state: entry.state,
        opened: entry.opened,
        settled: (entry.state != State::Pending).then(|| entry.moment()),
        key: key.to_owned(),
        amount,
        source: entry.source.clone(),
        attributes: entry
            .attributes
            .as_ref()
            .and_then(|all| serde_json::to_string(all).ok())
            .map(Arc::from),
    }
}
