//! Takes one request through the lists, the guards and one handler, under one snapshot of policy.

mod leave;
mod revocation;
mod slots;
mod step;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use http::Method;
use http::uri::PathAndQuery;

use outbound_message::{Code, Problem, Request, Response};
use outbound_policy::{Choice, Destination, Listing, Mode, Pattern};
use outbound_wasm::Outcome;

pub use self::leave::Switch;
use self::slots::Slot;
pub use self::slots::Slots;
use self::step::Step;
use crate::container::{Container, RequestId, Snapshot};

/// One request of the workload's, from its arrival until its handlers have ended.
struct Operation {
    container: Arc<Container>,
    snapshot: Arc<Snapshot>,
    id: RequestId,
    /// The newest policy that this request has a part in: the snapshot's, or one that its own
    /// handlers switched to.
    known_version: AtomicU64,
    first: AsSent,
}

/// What policy knew of a request before any handler changed it.
struct AsSent {
    destination: Destination,
    method: Method,
    target: PathAndQuery,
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
    request: Request,
) -> Result<Response, Problem> {
    let snapshot = container.snapshot();
    revocation::check_open(&snapshot)?;
    let first = AsSent {
        destination: request.origin.destination.clone(),
        method: request.method.clone(),
        target: request.target.clone(),
    };
    let operation =
        Operation { known_version: snapshot.policy_version.into(), container, snapshot, id, first };
    operation.check_lists(&request.origin.destination)?;
    Arc::new(operation).proceed(request, Stage::Guards(0), None).await
}

impl Operation {
    /// `slot` is that of an earlier handler which is waiting for the response.
    async fn proceed(
        self: Arc<Self>,
        mut request: Request,
        mut stage: Stage,
        mut slot: Option<Slot>,
    ) -> Result<Response, Problem> {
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
            let held = match slot.take() {
                Some(held) => held,
                None => self.container.slots.take().await?,
            };
            let step = Step::new(&self, rule, next, &request, slot.insert(held).clone())?;
            request = match self
                .container
                .instances
                .call(&step.handler.module, request, step.clone())
                .await?
            {
                Outcome::Respond(response) => return Ok(response),
                Outcome::Forward(request) => request,
                Outcome::Deny(denial, Some(request)) if rule.binding.mode == Mode::Observe => {
                    self.container.history.observed(&request.origin.destination, &denial);
                    request
                }
                Outcome::Deny(denial, _) => return Err(denial),
            };
            step.check_forward(&request)?;
            stage = next;
        }
        drop(slot);
        self.leave(request, false).await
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
