//! Judges an open flow again after its policy or one of its handlers has changed.
//!
//! The head of its request goes through the guards and the handler that it has not passed yet. Nothing leaves, and
//! the flow sends nothing meanwhile. It goes on only if they all forward it to where it is going. A handler's own
//! upload, in a side request, goes on only while that handler is unchanged.

use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use outbound_message::{Body, Code, Problem, Request, Response};
use outbound_policy::{Destination, Mode, Role, Rule};
use parking_lot::Mutex;

use super::{AsSent, Operation};
use crate::container::Snapshot;
use crate::handlers::Handler;

/// The version of a policy, its next expiry, and the generation of the handlers.
type Versions = (u64, Option<i64>, u64);

/// How far an operation has been judged.
pub(super) struct Judgement {
    under: Mutex<Versions>,
    passed: Mutex<Vec<(Arc<Rule>, Arc<Handler>)>>,
    denial: OnceLock<Problem>,
    rechecking: tokio::sync::Mutex<()>,
}

/// Marks an operation as the recheck of another.
pub(super) struct Recheck {
    of: Arc<Operation>,
    /// Where the flow is going.
    destination: Destination,
    skipped_handler: AtomicBool,
    was_forwarded: AtomicBool,
}

impl Judgement {
    pub fn new(snapshot: &Snapshot, generation: u64) -> Self {
        Self {
            under: (snapshot.policy_version, snapshot.next_expiry_ms, generation).into(),
            passed: Mutex::default(),
            denial: OnceLock::new(),
            rechecking: tokio::sync::Mutex::default(),
        }
    }

    pub fn copy(&self) -> Self {
        Self {
            under: (*self.under.lock()).into(),
            passed: self.passed.lock().clone().into(),
            denial: self.denial.clone(),
            rechecking: tokio::sync::Mutex::default(),
        }
    }

    pub fn add_passed(&self, rule: &Arc<Rule>, handler: &Arc<Handler>) {
        self.passed.lock().push((rule.clone(), handler.clone()));
    }

    pub fn check(&self) -> Result<(), Problem> {
        self.denial.get().cloned().map_or(Ok(()), Err)
    }
}

impl Recheck {
    /// The handlers get an error, so that none takes a made-up response for the origin's.
    pub fn note_forward(&self, request: &Request) -> Result<Response, Problem> {
        let destination = &request.origin.destination;
        // A handler that was skipped would have sent it on to where it is going.
        let is_unchanged =
            self.skipped_handler.load(Relaxed) && *destination == self.of.first.origin.destination;
        self.was_forwarded.store(is_unchanged || *destination == self.destination, Relaxed);
        Err(Code::Revoked.because("this request is already under way, and was only judged again"))
    }
}

impl Operation {
    /// Whether nothing has changed since it was last judged.
    pub(super) fn is_judged(&self) -> bool {
        *self.judgement.under.lock() == self.versions(&self.container.current())
    }

    /// Whether this is a recheck that has no need to run `rule`.
    pub(super) fn skips(&self, rule: &Arc<Rule>) -> bool {
        let Some(Recheck { of, skipped_handler, .. }) = self.recheck.as_deref() else {
            return false;
        };
        let Some(handler) = self.container.gateway.handlers.get(&rule.binding.handler) else {
            return false;
        };
        let is_same =
            |(old, ran): &(Arc<Rule>, _)| old.binding == rule.binding && Arc::ptr_eq(ran, &handler);
        let skips =
            rule.binding.mode == Mode::Observe || of.judgement.passed.lock().iter().any(is_same);
        skipped_handler.fetch_or(skips && rule.role != Role::Guard, Relaxed);
        skips.then(|| self.judgement.add_passed(rule, &handler)).is_some()
    }

    /// In a task, so that a flow which is not polled holds no handler halfway.
    pub(super) async fn judge_again(self: &Arc<Self>, destination: &Destination) {
        let (operation, destination) = (self.clone(), destination.clone());
        let judging = self.container.lane.spawn(async move {
            let _lock = operation.judgement.rechecking.lock().await;
            if !operation.is_judged() && operation.judgement.check().is_ok() {
                operation.run_recheck(destination).await;
            }
        });
        if judging.await.is_none() {
            let _ = self
                .judgement
                .denial
                .set(Code::Revoked.because("this request could not be judged again"));
        }
    }

    async fn run_recheck(self: &Arc<Self>, destination: Destination) {
        let (container, current) = (&self.container, self.container.snapshot());
        let versions = self.versions(&current);
        // A switch by its own handler spares it.
        let snapshot = if self.is_current(&current) { self.snapshot.clone() } else { current };
        let (id, request) = (container.next_request_id(), self.first.to_request());
        let (trace, hold) = self.trace.begin_again(id.to_string(), &request);
        let again = Arc::new(Self {
            container: container.clone(),
            id,
            known_version: versions.0.into(),
            first: self.first.clone(),
            credentials: self.credentials.clone(),
            trace,
            rehearsal: None,
            judgement: Judgement::new(&snapshot, versions.2),
            recheck: Some(
                Recheck {
                    of: self.clone(),
                    destination,
                    skipped_handler: false.into(),
                    was_forwarded: false.into(),
                }
                .into(),
            ),
            snapshot,
        });
        let result = again.clone().run_boxed(request).await;
        if again.recheck.as_ref().is_some_and(|recheck| recheck.was_forwarded.load(Relaxed)) {
            hold.discard();
            *self.judgement.passed.lock() = again.judgement.passed.lock().clone();
            *self.judgement.under.lock() = versions;
        } else {
            let why = result
                .err()
                .unwrap_or_else(|| Code::Revoked.because("a handler now answers it itself"));
            let denial = Code::Revoked.because(format_args!(
                "the container's policy changed, and no longer allows this request: {why}"
            ));
            let _ = hold.release(Err(why)).await;
            let _ = self.judgement.denial.set(denial);
        }
    }

    /// The type is stated, as this is called by what it calls.
    fn run_boxed(
        self: Arc<Self>,
        request: Request,
    ) -> Pin<Box<dyn Future<Output = Result<Response, Problem>> + Send>> {
        Box::pin(self.run(request.into()))
    }

    fn versions(&self, current: &Snapshot) -> Versions {
        (
            current.policy_version,
            current.next_expiry_ms,
            self.container.gateway.handlers.generation(),
        )
    }
}

impl AsSent {
    /// Its body has left in part, so a handler that reads it fails.
    fn to_request(&self) -> Request {
        Request {
            headers: self.headers.clone(),
            websocket: self.websocket,
            body: if self.has_body { Body::failed() } else { Body::default() },
            ..Request::to(self.method.clone(), self.origin.clone(), self.target.clone())
        }
    }
}
