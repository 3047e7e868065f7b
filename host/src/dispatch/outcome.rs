//! What a handler says about the outcome of a request: at once, or after the response has begun.

use std::sync::Arc;
use std::time::Duration;

use outbound_history::State;
use outbound_message::{Code, Problem};

use super::actions::{DEFAULT_TIMEOUT_SECONDS, HANDLER, Outcome};
use super::step::Step;
use crate::crypto::sha256;
use crate::gateway::Rejection;

impl Step {
    pub(super) fn correct_outcome(&self, state: State) {
        // The outcome of an action is for whoever carries it out to say.
        if self.operation.first.action.is_none() {
            self.operation.trace.correct(self.key(), state);
        }
    }

    /// Keeps the request pending until a report for `id`. Without an ID, it ends with this step at the latest.
    pub(super) fn defer_outcome(&self, id: &str) -> Result<(), Problem> {
        self.correct_outcome(State::Unknown);
        let trace = self.operation.trace.clone();
        // One that a handler answered is not in the log until it is settled, so that must not wait.
        let Some(hold) = trace.is_answered().then(|| trace.hold()).flatten() else { return Ok(()) };
        if id.is_empty() {
            *self.deferred.lock() = Some(hold);
            return Ok(());
        }
        let report = self.operation.container.awaited.expect(&self.source(), &sha256(id));
        let report = report.map_err(|why| Code::InvalidArgument.because(why))?;
        let (key, timeout) = (self.key(), Duration::from_secs(DEFAULT_TIMEOUT_SECONDS.into()));
        self.deferred.lock().take();
        tokio::spawn(async move {
            if let Ok(Ok((state, done))) = tokio::time::timeout(timeout, report).await {
                trace.correct(key, state);
                let _ = done.send(hold.finish().await);
            }
        });
        Ok(())
    }

    /// Does nothing if no request waits under `id`.
    pub(super) async fn report_outcome(&self, id: &str, state: State) -> Result<(), Problem> {
        if id.is_empty() {
            self.correct_outcome(state);
            let Some(hold) = self.deferred.lock().take() else { return Ok(()) };
            return hold.finish().await;
        }
        let container = &self.operation.container;
        match container.report(&sha256(id), Outcome { state }, &self.source()).await {
            Err(Rejection::Unwritable(why)) => Err(Code::HistoryUnwritable.because(why)),
            _ => Ok(()),
        }
    }

    /// Tells this step from the others of its request.
    fn key(&self) -> usize {
        Arc::as_ptr(&self.rule).addr()
    }

    fn source(&self) -> String {
        format!("{HANDLER}{}", self.name())
    }
}
