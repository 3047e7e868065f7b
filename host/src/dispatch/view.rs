//! A handler's view of its container's history. It holds the log's lock.

use std::sync::Arc;
use std::time::Instant;

use outbound_history::{Found, Incomplete, Query};
use outbound_message::{Code, Problem};
use outbound_wasm::View;
use tokio::sync::OwnedMutexGuard;

use super::step::Step;
use crate::history::Log;

pub(super) struct OpenView {
    log: OwnedMutexGuard<Log>,
    step: Arc<Step>,
    /// Where the current request began to count, which every answer leaves out.
    own: u64,
    opened: Instant,
}

impl OpenView {
    pub async fn open(step: Arc<Step>) -> Self {
        let opened = Instant::now();
        let mut log = step.operation.container.history.lock().await;
        log.tick();
        Self { own: step.operation.trace.open(&mut log), log, step, opened }
    }
}

impl Drop for OpenView {
    fn drop(&mut self) {
        self.step.operation.trace.add_time_in_view(self.opened.elapsed());
    }
}

impl View for OpenView {
    fn now_ms(&self) -> u64 {
        self.log.book.now().clock_ms
    }

    fn count(&self, query: &Query) -> Result<u64, Problem> {
        self.log.book.count(query, self.own).map_err(incomplete)
    }

    fn sum(&self, query: &Query) -> Result<u64, Problem> {
        self.log.book.sum(query, self.own).map_err(incomplete)
    }

    fn last(&self, query: &Query) -> Result<Option<Found>, Problem> {
        self.log.book.last(query, self.own).map_err(incomplete)
    }

    fn tag(&mut self, series: &str, key: &str, amount: u64) -> Result<(), Problem> {
        let is_own =
            key.is_empty() && self.log.book.touch(series).is_some_and(|selector| selector.is_bound);
        if !is_own && !self.step.handler.may_tag(series, self.step.name()) {
            return Err(self.step.not_granted("series", format_args!("{series:.100}")));
        }
        // A flow that is judged again has been counted.
        if self.step.operation.recheck.is_some() {
            return Ok(());
        }
        self.step.operation.trace.tag(&mut self.log, series, key, amount)
    }

    fn end_when(&mut self, query: &Query) -> Result<(), Problem> {
        self.log
            .book
            .check_room_for(&query.series)
            .map_err(|why| Code::InvalidArgument.because(why))?;
        if self.step.is_observing() || query.key.as_ref().is_some_and(|key| key.len() > 256) {
            return Ok(());
        }
        self.log.book.watch(query, self.own, &self.step.operation.trace.lapse).map_err(incomplete)
    }
}

fn incomplete(_: Incomplete) -> Problem {
    Code::Incomplete.because("this depends on a part of the container's history that has been lost; wait until that is out of the rule's window, or use a new container")
}
