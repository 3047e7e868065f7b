//! Takes one request through the lists, the guards and one handler, under one snapshot of policy.

pub mod actions;
mod direct;
pub mod files;
mod flood;
mod held;
mod leave;
mod outcome;
mod recheck;
mod rehearsal;
mod revocation;
mod slots;
mod step;
mod view;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use http::uri::PathAndQuery;
use http::{HeaderMap, Method};
use http_body::Body as _;
use outbound_message::{Code, Origin, Problem, Request, Response};
use outbound_policy::{Choice, Destination, Listing, Mode, Pattern};
use outbound_wasm::Outcome;

pub use self::direct::Arrival;
pub use self::flood::{Flood, shed};
pub use self::leave::Switch;
use self::recheck::{Judgement, Recheck};
pub use self::rehearsal::Rehearsal;
use self::slots::Slot;
pub use self::slots::Slots;
use self::step::Step;
use crate::container::{Container, RequestId, Snapshot};
use crate::history::{Hold, Trace};
use crate::secrets::foreign::Credentials;

/// One request of the workload's, from its arrival until its handlers have ended.
struct Operation {
    container: Arc<Container>,
    snapshot: Arc<Snapshot>,
    id: RequestId,
    /// The newest policy that this request has a part in: the snapshot's, or one that its own
    /// handlers switched to.
    known_version: AtomicU64,
    first: AsSent,
    /// Those that the workload sent, as against those that handlers have added.
    credentials: Credentials,
    trace: Arc<Trace>,
    /// In a replay, what takes the place of the origin.
    rehearsal: Option<Arc<Rehearsal>>,
    judgement: Judgement,
    recheck: Option<Arc<Recheck>>,
}

/// What policy knew of a request before any handler changed it.
#[derive(Clone)]
struct AsSent {
    origin: Origin,
    method: Method,
    target: PathAndQuery,
    action: Option<String>,
    headers: HeaderMap,
    websocket: bool,
    has_body: bool,
    /// Whether the workload had yet to send some of its body.
    was_unfinished: bool,
}

/// How far along its chain a request is.
#[derive(Clone, Copy)]
enum Stage {
    /// The guards from this position on are still to come, and then the handler.
    Guards(usize),
    Leaving,
}

pub async fn dispatch(
    container: Arc<Container>,
    id: RequestId,
    request: Box<Request>,
) -> Result<Response, Problem> {
    let (operation, hold) = Operation::begin(container, id, &request, None);
    let result = operation.run(request).await;
    hold.release(result).await
}

impl Operation {
    fn begin(
        container: Arc<Container>,
        id: RequestId,
        request: &Request,
        rehearsal: Option<Arc<Rehearsal>>,
    ) -> (Arc<Self>, Hold) {
        let first = AsSent {
            origin: request.origin.clone(),
            method: request.method.clone(),
            target: request.target.clone(),
            action: request.action.clone(),
            headers: request.headers.clone(),
            websocket: request.websocket,
            has_body: !request.body.is_end_stream(),
            was_unfinished: !request.body.is_whole(),
        };
        let (snapshot, (trace, hold)) =
            (container.snapshot(), Trace::begin(&container, id.to_string(), request, false));
        trace.edit(|entry| entry.policy = snapshot.policy_version);
        let known_version = snapshot.policy_version.into();
        let judgement = Judgement::new(&snapshot, container.gateway.handlers.generation());
        let credentials = container.secrets().credentials_in(request);
        (
            Arc::new(Self {
                container,
                snapshot,
                id,
                known_version,
                first,
                credentials,
                trace,
                rehearsal,
                judgement,
                recheck: None,
            }),
            hold,
        )
    }

    /// For a request that a handler forwards. If it has answered long before, that is a new operation.
    fn resume(self: &Arc<Self>, request: &Request) -> (Arc<Self>, Hold) {
        if let Some(hold) = self.trace.hold() {
            return (self.clone(), hold);
        }
        let id = self.container.next_request_id();
        let (trace, hold) = self.trace.begin_again(id.to_string(), request);
        let again = Self {
            container: self.container.clone(),
            snapshot: self.snapshot.clone(),
            id,
            known_version: self.known_version.load(Relaxed).into(),
            first: self.first.clone(),
            credentials: self.credentials.clone(),
            trace,
            rehearsal: self.rehearsal.clone(),
            judgement: self.judgement.copy(),
            recheck: self.recheck.clone(),
        };
        (again.into(), hold)
    }

    async fn run(self: Arc<Self>, request: Box<Request>) -> Result<Response, Problem> {
        self.container.check_open(&self.snapshot)?;
        if request.action.is_none() {
            self.check_lists(&request.origin.destination)?;
        }
        tokio::select! {
            biased;
            result = self.clone().proceed(request, Stage::Guards(0), None) => result,
            problem = self.container.locked_or_deleted() => Err(problem),
        }
    }

    /// Whether the policy is as it knows it.
    fn is_current(&self, current: &Snapshot) -> bool {
        current.policy_version == self.known_version.load(Relaxed)
            && current.next_expiry_ms == self.snapshot.next_expiry_ms
    }

    /// `outer` is an earlier handler which is waiting for the response.
    async fn proceed(
        self: Arc<Self>,
        mut request: Box<Request>,
        mut stage: Stage,
        outer: Option<&Step>,
    ) -> Result<Response, Problem> {
        let mut slot = outer.and_then(Step::slot);
        let policy = &self.snapshot.policy;
        while let Stage::Guards(from) = stage {
            let (rule, next) = match policy.next_guard(from, request.facts()) {
                Some((position, guard)) => (guard, Stage::Guards(position + 1)),
                None => match policy.choose(request.facts()) {
                    Choice::Handler(rule) => (rule, Stage::Leaving),
                    Choice::Forward => break,
                    Choice::Ambiguous(_) => return Err(ambiguous_path()),
                    Choice::Deny => return Err(not_allowed(&request.origin.destination)),
                },
            };
            if self.skips(rule) {
                stage = next;
                continue;
            }
            let held = match slot.take() {
                Some(held) => held,
                None => self.container.slots.take().await?,
            };
            let step = Step::new(&self, rule, next, &request, held, outer.is_some())?;
            self.judgement.add_passed(rule, &step.handler);
            let turn =
                self.trace.edit(|entry| (entry.handlers.len(), entry.handlers.push(step.turn())).0);
            let start = Instant::now();
            let outcome =
                self.container.instances.call(&step.handler.module, request, step.clone()).await;
            let micros = start.elapsed().as_micros().try_into().ok();
            self.trace.edit(|entry| turn.map(|turn| entry.handlers[turn].micros = micros));
            request = match outcome? {
                Outcome::Respond(response) => return Ok(response),
                Outcome::Forward(request) => request,
                Outcome::Deny(denial, Some(request)) if rule.binding.mode == Mode::Observe => {
                    self.container.refusals.observed(&request.origin.destination, &denial);
                    self.trace.edit(|entry| {
                        turn.map(|turn| {
                            entry.handlers[turn].observed = Some(denial.code.to_string())
                        })
                    });
                    request
                }
                Outcome::Deny(denial, _) => return Err(denial),
            };
            step.check_forward(&request)?;
            (stage, slot) = (next, step.slot());
        }
        drop(slot);
        self.leave(request).await
    }

    fn check_lists(&self, destination: &Destination) -> Result<(), Problem> {
        match self.snapshot.policy.listing(destination) {
            Listing::Passes => Ok(()),
            Listing::Denied(pattern) => Err(denied(destination, pattern)),
            Listing::NotAllowed => Err(not_allowed(destination)),
        }
    }
}

fn denied(destination: &Destination, pattern: &Pattern) -> Problem {
    let message =
        format!("{} is denied to this container by \"{pattern}\" in deniedHosts", destination.host);
    Code::HostDenied.because(message).about(destination)
}

fn not_allowed(destination: &Destination) -> Problem {
    let message = format!(
        "{destination} is not among the hosts that this container may reach; ask for it to be allowed"
    );
    Code::HostNotAllowed.because(message).about(destination)
}

fn ambiguous_path() -> Problem {
    Code::AmbiguousPath.because("a rule here depends on the path, and servers read this one in different ways; send it without dot segments, doubled or escaped slashes, and semicolons")
}
