//! Metrics for settled operations. No label comes from a workload or names a container.

use outbound_history::{Entry, Kind, State};
use parking_lot::Mutex;

/// The most values that one label may have, since handlers choose error codes and operators choose handler names.
const MAX_VALUES: usize = 100;
const OTHER: &str = "_other";
/// The upper bounds of the histogram buckets, in microseconds.
pub const BOUNDS: [u64; 12] =
    [25, 100, 250, 1000, 2500, 10_000, 25_000, 100_000, 250_000, 1_000_000, 10_000_000, 60_000_000];

#[derive(Default)]
pub struct Counts(pub Mutex<Tables>);

#[derive(Clone, Default)]
pub struct Tables {
    pub operations: Vec<((Kind, State), u64)>,
    pub codes: Labelled<u64>,
    pub observed: Labelled<u64>,
    pub handlers: Labelled<Histogram>,
    pub decisions: Histogram,
    pub responses: Histogram,
}

#[derive(Clone, Default)]
pub struct Labelled<T>(pub Vec<(String, T)>);

#[derive(Clone, Debug, Default)]
pub struct Histogram {
    pub buckets: [u64; BOUNDS.len() + 1],
    pub micros: u64,
}

impl Counts {
    pub fn add(&self, entry: &Entry) {
        if entry.state == State::Pending {
            return;
        }
        let tables = &mut *self.0.lock();
        tables.count(entry.kind, entry.state);
        if let Some(code) = entry.code.as_ref().filter(|_| entry.kind.is_operation()) {
            *tables.codes.of(code) += 1;
        }
        for run in &entry.handlers {
            run.micros.into_iter().for_each(|micros| tables.handlers.of(&run.handler).add(micros));
            run.observed.iter().for_each(|code| *tables.observed.of(code) += 1);
        }
        if let Some(micros) = entry.micros.filter(|_| entry.kind == Kind::Request) {
            tables.decisions.add(micros.decided);
            micros.ended.into_iter().for_each(|ended| tables.responses.add(ended));
        }
    }

    /// Counts a request that was refused without a history entry.
    pub(crate) fn add_shed(&self, code: &str) {
        let tables = &mut *self.0.lock();
        tables.count(Kind::Request, State::Denied);
        *tables.codes.of(code) += 1;
    }
}

impl Tables {
    fn count(&mut self, kind: Kind, state: State) {
        match self.operations.iter_mut().find(|(key, _)| *key == (kind, state)) {
            Some((_, count)) => *count += 1,
            None => self.operations.push(((kind, state), 1)),
        }
    }
}

impl<T: Default> Labelled<T> {
    fn of(&mut self, value: &str) -> &mut T {
        let find = |value: &str| self.0.iter().position(|(known, _)| known == value);
        let value = if self.0.len() < MAX_VALUES || find(value).is_some() { value } else { OTHER };
        let at = find(value).unwrap_or(self.0.len());
        if at == self.0.len() {
            self.0.push((value.to_owned(), T::default()));
        }
        &mut self.0[at].1
    }
}

impl Histogram {
    fn add(&mut self, micros: u64) {
        self.buckets[BOUNDS.partition_point(|bound| *bound < micros)] += 1;
        self.micros += micros;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_handler_that_invents_codes_adds_one_series_past_the_bound() {
        let counts = Counts::default();
        (0..1000).chain([0]).for_each(|number| counts.add_shed(&format!("code-{number}")));
        let codes = &counts.0.lock().codes.0;
        assert_eq!((codes.len(), codes[0].1, &codes[MAX_VALUES]), (101, 2, &(OTHER.into(), 900)));
    }
}
