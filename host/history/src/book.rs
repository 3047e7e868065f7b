//! The index of one container's log. Serialised, it is a checkpoint: with the entries after it, it
//! gives the same book again.

use std::cell::LazyCell;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use outbound_policy::Destination;
use serde::{Deserialize, Serialize};

use crate::series::Series;
use crate::{Entry, Found, Incomplete, Kind, Lapse, Moment, Query, Selector, State, Tag, Total};

/// Past this, the one that was asked for longest ago is dropped. It can be built again from the log.
const MAX_SELECTORS: usize = 64;
const MAX_SERIES: usize = 1024;
const MAX_MILESTONES: usize = 64;
/// The code of a gap that stands for all that came before it.
pub const LOG_LOST: &str = "log-lost";
/// The code of an operation whose client left before it was told anything.
pub const ABANDONED: &str = "abandoned";

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Book {
    /// The last that was given out.
    now: Moment,
    series: BTreeMap<Arc<str>, Series>,
    /// What a series that nothing has been tagged with is like.
    #[serde(default)]
    blank: Series,
    /// The one that was asked for last comes last.
    selectors: Vec<(Arc<str>, Selector)>,
    /// Admitted and not settled, by the position at which each began.
    admitted: BTreeMap<u64, Arc<Entry>>,
    /// The last changes of policy, decisions on approvals and gaps, which a long log would bury.
    #[serde(default)]
    milestones: VecDeque<Arc<Entry>>,
    /// Whether operations wait for their entries to be stored. None if there have been none since the
    /// host started.
    pub durable: Option<bool>,
}

impl Book {
    /// A new position. The time never goes back.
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

    /// The first operation of a series that may have been sent, even if it has been pruned since.
    pub fn first(&self, series: &str) -> Option<&Entry> {
        self.series.get(series)?.first.as_deref()
    }

    pub fn is_admitted(&self, opened: u64) -> bool {
        self.admitted.contains_key(&opened)
    }

    /// Counts the operation of `entry` under `tag` at once, before it has an entry in the log.
    pub fn reserve(&mut self, entry: &mut Entry, tag: Tag) {
        let found = found(entry, &tag.key, amount_of(entry, &tag));
        if let Some(series) = self.series_of(&tag.series) {
            series.pend(found);
        }
        entry.tags.retain(|old| (&old.series, &old.key) != (&tag.series, &tag.key));
        entry.tags.push(tag);
    }

    /// Takes in the next entry of the log.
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
                // Tags and events are stored at once, so they are lost only with the log's file.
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

    /// Whether the series of a selector is there, which also counts as a use.
    pub fn touch(&mut self, name: &str) -> Option<&Selector> {
        let at = self.selectors.iter().rposition(|(known, _)| **known == *name)?;
        self.selectors[at..].rotate_left(1);
        self.selectors.last().map(|(_, selector)| selector)
    }

    /// Starts the series of a selector, from all of the log that is left. `pruned` says up to when
    /// denials are missing from that, and up to when other entries.
    pub fn select<E>(
        &mut self,
        name: Arc<str>,
        selector: Selector,
        pruned: [Option<Moment>; 2],
        log: impl Iterator<Item = Result<Entry, E>>,
    ) -> Result<(), E> {
        let mut series = Series::default();
        [series.lost_denials, series.lost] = pruned;
        let add = |series: &mut Series, entry: &Entry| match entry
            .tags
            .iter()
            .find(|tag| tag.series == name)
        {
            Some(_) => index(series, entry, "", entry.bytes),
            None if selector.has(entry, &destination_of(entry)) => {
                index(series, entry, "", entry.bytes)
            }
            None => {}
        };
        for entry in log {
            match entry? {
                entry if entry.kind == Kind::Gap => index_gap(&mut series, &entry),
                entry if entry.state != State::Pending => add(&mut series, &entry),
                _ => {}
            }
        }
        self.admitted.values().for_each(|entry| add(&mut series, entry));
        if self.selectors.len() == MAX_SELECTORS {
            self.series.remove(&self.selectors.remove(0).0);
        }
        self.series.insert(name.clone(), series);
        self.selectors.push((name, selector));
        Ok(())
    }

    /// These leave out the operation that began at `own`.
    pub fn count(&self, query: &Query, own: u64) -> Result<u64, Incomplete> {
        Ok(self.total(query, own, false)?.count)
    }

    pub fn sum(&self, query: &Query, own: u64) -> Result<u64, Incomplete> {
        Ok(self.total(query, own, true)?.sum.try_into().unwrap_or(u64::MAX))
    }

    pub fn last(&self, query: &Query, own: u64) -> Result<Option<Found>, Incomplete> {
        self.find(query)?.last(query, own, self.now.clock_ms)
    }

    /// Sets `lapse` when another operation is added to the series and key of `query`.
    pub fn watch(&mut self, query: &Query, own: u64, lapse: &Arc<Lapse>) -> Result<(), Incomplete> {
        self.series_of(&query.series).ok_or(Incomplete)?.watch(query.key.as_deref(), own, lapse);
        Ok(())
    }

    pub fn check_room_for(&self, series: &str) -> Result<(), &'static str> {
        match self.series.contains_key(series)
            || self.series.len() < MAX_SERIES && series.len() <= 128
        {
            true => Ok(()),
            false => Err("a container has room for 1,024 series, with names of up to 128 bytes"),
        }
    }

    fn apply_operation(&mut self, entry: &Arc<Entry>) {
        match entry.state {
            State::Pending => drop(self.admitted.insert(entry.opened.position, entry.clone())),
            _ => drop(self.admitted.remove(&entry.opened.position)),
        }
        for tag @ Tag { series: name, key, .. } in &entry.tags {
            let Some(series) = self.series_of(name) else { continue };
            match entry.state == State::Denied && !is_selected(name) {
                true => series.release(entry.opened.position, key),
                false => index(series, entry, key, amount_of(entry, tag)),
            }
        }
        if self.selectors.is_empty() {
            return;
        }
        let destination = LazyCell::new(|| destination_of(entry));
        for (name, selector) in &self.selectors {
            if entry.tags.iter().all(|tag| tag.series != *name)
                && selector.has(entry, &destination)
                && let Some(series) = self.series.get_mut(name)
            {
                index(series, entry, "", entry.bytes);
            }
        }
    }

    fn total(&self, query: &Query, own: u64, is_sum: bool) -> Result<Total, Incomplete> {
        self.find(query)?.total(query, own, self.now.clock_ms, is_sum)
    }

    fn find(&self, query: &Query) -> Result<&Series, Incomplete> {
        match self.series.get(&*query.series) {
            None if is_selected(&query.series) => Err(Incomplete),
            series => Ok(series.unwrap_or(&self.blank)),
        }
    }

    /// That of a selector is only ever made from the log.
    fn series_of(&mut self, name: &str) -> Option<&mut Series> {
        if !is_selected(name) && !self.series.contains_key(name) {
            self.series.insert(name.into(), self.blank.clone());
        }
        self.series.get_mut(name)
    }
}

/// Rules may share the series of a selector, so none of them says what its amounts are.
fn amount_of(entry: &Entry, tag: &Tag) -> Option<u64> {
    if is_selected(&tag.series) { entry.bytes } else { Some(tag.amount) }
}

fn is_selected(name: &str) -> bool {
    name.starts_with("host:")
}

fn destination_of(entry: &Entry) -> Destination {
    // No filter looks at that of an action.
    entry.destination().unwrap_or_else(|| std::net::SocketAddr::from(([0, 0, 0, 0], 0)).into())
}

fn index(series: &mut Series, entry: &Entry, key: &str, amount: Option<u64>) {
    if series.first.is_none()
        && matches!(entry.state, State::Succeeded | State::Failed | State::Unknown)
    {
        series.first = Some(entry.clone().into());
    }
    match found(entry, key, amount) {
        found if entry.state == State::Pending => series.pend(found),
        found => series.settle(found, entry.moment()),
    }
}

fn index_gap(series: &mut Series, gap: &Entry) {
    series.lost_denials = series.lost_denials.max(Some(gap.moment()));
    if gap.state != State::Denied {
        series.lost = series.lost.max(Some(gap.moment()));
    }
}

fn found(entry: &Entry, key: &str, amount: Option<u64>) -> Found {
    Found {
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
