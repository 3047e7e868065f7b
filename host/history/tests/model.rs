//! The index against a plain scan of the log.

#![cfg(test)]

use std::sync::Arc;

use outbound_history::{Book, Entry, Kind, Query, Selector, State, Tag};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const STATES: [State; 5] =
    [State::Pending, State::Succeeded, State::Failed, State::NotSent, State::Unknown];
const NOBODY: u64 = u64::MAX - 1;

/// A book, and each operation as it last stood.
#[derive(Default)]
struct Model {
    book: Book,
    log: Vec<Entry>,
    operations: Vec<Entry>,
}

impl Model {
    fn begin(&mut self, pause: u64, key: &str, amount: u64) {
        let mut entry = Entry::new("box".into(), String::new(), Kind::Request);
        entry.opened = self.book.tick(self.book.now().clock_ms + pause);
        entry.bytes = Some(amount);
        self.book.reserve(&mut entry, Tag { series: "series".into(), key: key.into(), amount });
        self.operations.push(entry);
        self.write(self.operations.len() - 1, State::Pending);
    }

    fn write(&mut self, index: usize, state: State) {
        let (now, entry) = (self.book.tick(0), &mut self.operations[index]);
        (entry.position, entry.clock_ms, entry.state) = (now.position, now.clock_ms, state);
        self.book.apply(&Arc::new(entry.clone()));
        self.log.push(entry.clone());
    }

    fn scan(&self, query: &Query) -> (u64, u64) {
        let now = self.book.now().clock_ms;
        let found = self.operations.iter().filter(|entry| {
            let is_in_span = query.within_ms.is_none_or(|window| now - entry.clock_ms <= window)
                && query.after.is_none_or(|after| entry.position > after);
            query.states.contains(&entry.state)
                && query.key.as_ref().is_none_or(|key| *key == entry.tags[0].key)
                && (entry.state == State::Pending || is_in_span)
        });
        found.fold((0, 0), |(count, sum), entry| (count + 1, sum + entry.tags[0].amount))
    }
}

fn answer(book: &Book, query: &Query) -> (u64, u64) {
    (book.count(query, NOBODY).unwrap(), book.sum(query, NOBODY).unwrap())
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_short_log_is_answered_exactly_even_by_a_series_that_began_late(
        steps in prop::collection::vec((0..50_u64, "[ab]", 0..1000_u64, any::<prop::sample::Index>(), 0..5_usize), 1..80),
        states in prop::sample::subsequence(STATES.to_vec(), 1..=5),
        key in prop::option::of("[abc]"),
        within_ms in prop::option::of(0..2000_u64),
        after in prop::option::of(0..200_u64),
    ) {
        let mut model = Model::default();
        for (pause, key, amount, index, state) in steps {
            model.begin(pause, &key, amount);
            let index = index.index(model.operations.len());
            if state > 0 && model.operations[index].state == State::Pending {
                model.write(index, STATES[state]);
            }
        }
        let query = Query { series: "series".into(), states, key, within_ms, after };
        prop_assert_eq!(answer(&model.book, &query), model.scan(&query));

        let log = model.log.iter().cloned().map(Ok::<_, ()>);
        model.book.select("host:late".into(), Selector::default(), [None; 2], log).unwrap();
        let query = Query { series: "host:late".into(), key: None, ..query };
        prop_assert_eq!(answer(&model.book, &query), model.scan(&query));
    }
}

#[test]
fn a_long_log_is_never_undercounted_and_its_index_stays_small() {
    let (mut model, mut sizes) = (Model::default(), Vec::new());
    for index in 0..100_000 {
        model.begin(1, "", index as u64 % 7);
        model.write(index, State::Succeeded);
        if index % 10_000 == 9999 {
            sizes.push(serde_json::to_vec(&model.book).unwrap().len());
        }
    }
    let restored: Book = serde_json::from_slice(&serde_json::to_vec(&model.book).unwrap()).unwrap();
    for window in [0, 1, 100, 500, 513, 3000, 77_777, 200_000] {
        let query = Query {
            series: "series".into(),
            states: STATES.into(),
            within_ms: Some(window),
            ..Query::default()
        };
        let ((count, sum), (true_count, true_sum)) =
            (answer(&restored, &query), model.scan(&query));
        let slack = if true_count <= 512 { 0 } else { true_count / 256 };
        assert!(
            (true_count..=true_count + slack).contains(&count) && sum >= true_sum,
            "{window}: {count}"
        );
    }
    assert!(sizes[9] < sizes[0] * 3, "{sizes:?}");
}
