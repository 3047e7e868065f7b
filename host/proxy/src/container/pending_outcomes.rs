//! The actions and events whose outcomes have yet to be reported.

use std::collections::HashMap;

use outbound_common::Rejection;
use outbound_history::State;
use outbound_message::Problem;
use outbound_policy::{Invalid, Place};
use parking_lot::Mutex;
use tokio::sync::oneshot;

/// The source of actions that the workload reports itself.
pub const WORKLOAD: &str = "workload";
/// The source of a deferred outcome is this prefix followed by the handler's name.
pub const HANDLER: &str = "handler:";
/// The limit per container. The workload, handlers and trusted sources are counted separately.
const MAX_AWAITED: usize = 1024;

/// Operations that are waiting for an outcome, keyed by source and ID.
#[derive(Default)]
pub struct PendingOutcomes(Mutex<HashMap<(String, String), oneshot::Sender<OutcomeReport>>>);

/// An outcome, and a channel for confirming that it is stored.
pub type OutcomeReport = (State, oneshot::Sender<Result<(), Problem>>);

impl PendingOutcomes {
    pub fn take(&self, source: &str, id: &str) -> Option<oneshot::Sender<OutcomeReport>> {
        self.0.lock().remove(&(source.to_owned(), id.to_owned()))
    }

    /// Stops waiting, so that every pending outcome becomes unknown.
    pub fn abandon(&self) {
        self.0.lock().clear();
    }

    pub fn expect(
        &self,
        source: &str,
        id: &str,
    ) -> Result<oneshot::Receiver<OutcomeReport>, Rejection> {
        check_id(id)?;
        let mut pending_outcomes = self.0.lock();
        let share = |source: &str| (source == WORKLOAD, source.starts_with(HANDLER));
        pending_outcomes.retain(|_, report| !report.is_closed());
        if pending_outcomes.contains_key(&(source.to_owned(), id.to_owned())) {
            return Err(Rejection::Conflict(format!(
                "{id} is still pending; report its outcome, or choose another ID"
            )));
        } else if pending_outcomes.keys().filter(|key| share(&key.0) == share(source)).count()
            >= MAX_AWAITED
        {
            return Err(Rejection::Conflict(format!(
                "{MAX_AWAITED} actions and events are pending; report their outcomes"
            )));
        }
        let (report, reported) = oneshot::channel();
        pending_outcomes.insert((source.to_owned(), id.to_owned()), report);
        Ok(reported)
    }
}

pub fn check_id(id: &str) -> Result<(), Invalid> {
    outbound_common::check_id(id).map_err(|why| Place::at("id").invalid(why))
}
