//! One handler's turn at a request: what its imports do, within its grants.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use outbound_history::{State, Turn};
use outbound_message::{Code, Origin, Problem, Request};
use outbound_policy::{Mode, Role, Rule};
use outbound_wasm::{Ask, Caller, Level, Part, Selection, Sending, Storage, Task, View};
use parking_lot::Mutex;

use super::view::OpenView;
use super::{Operation, Slot, Stage, denied, held};
use crate::approvals::digest_of;
use crate::handlers::{Handler, no_guard};
use crate::history::Hold;
use crate::log;

/// Of one message of a handler's.
const MAX_LINES: usize = 64;

pub(super) struct Step {
    pub(super) operation: Arc<Operation>,
    pub(super) rule: Arc<Rule>,
    pub(super) handler: Arc<Handler>,
    /// Where a forwarded request goes on.
    next: Stage,
    /// Where the request was bound when this handler got it.
    origin: Origin,
    /// Until the handler is in a long wait.
    slot: Mutex<Option<Slot>>,
    is_nested: bool,
    /// Keeps the request pending until the handler reports its outcome, or ends.
    pub(super) deferred: Mutex<Option<Hold>>,
}

impl Step {
    pub(super) fn new(
        operation: &Arc<Operation>,
        rule: &Arc<Rule>,
        next: Stage,
        request: &Request,
        slot: Slot,
        is_nested: bool,
    ) -> Result<Arc<Self>, Problem> {
        let name = &rule.binding.handler;
        let handler = operation.container.gateway.handlers.get(name);
        let handler = handler.ok_or_else(|| {
            Code::HandlerMissing.because(format_args!("the handler {name} is not loaded"))
        })?;
        if rule.role == Role::Guard && handler.module.is_standard() {
            return Err(Code::HandlerMissing.because(no_guard(name)));
        }
        Ok(Arc::new(Self {
            operation: operation.clone(),
            rule: rule.clone(),
            handler,
            next,
            origin: request.origin.clone(),
            slot: Some(slot).into(),
            is_nested,
            deferred: None.into(),
        }))
    }

    pub(super) fn slot(&self) -> Option<Slot> {
        self.slot.lock().clone()
    }

    /// A guard must keep the origin. A handler may change it, and then the lists apply again.
    pub(super) fn check_forward(&self, request: &Request) -> Result<(), Problem> {
        match self.next {
            _ if request.origin == self.origin => Ok(()),
            Stage::Leaving => self.operation.check_lists(&request.origin.destination),
            Stage::Guards(_) => Err(Code::NotGranted.because(format_args!(
                "the guard {} tried to send the request to another origin, which only a handler may do",
                self.name()
            ))),
        }
    }

    pub(super) fn name(&self) -> &str {
        &self.rule.binding.handler
    }

    pub(super) fn turn(&self) -> Turn {
        Turn {
            handler: self.name().to_owned(),
            version: self.handler.module.version().to_owned(),
            rule: Some(self.rule.label.clone()),
            micros: None,
            observed: None,
        }
    }

    pub(super) fn is_observing(&self) -> bool {
        self.rule.binding.mode == Mode::Observe
    }

    async fn hold_body(&self, request: &mut Request) -> Result<(), Problem> {
        held::hold(&mut request.body, &self.operation.container.held_bodies).await?;
        self.operation.trace.edit(|entry| {
            entry.bytes = request.body.held.as_ref().map(|held| held.length).or(entry.bytes)
        });
        Ok(())
    }

    pub(super) fn not_granted(&self, grant: &str, what: impl std::fmt::Display) -> Problem {
        let name = self.name();
        Code::NotGranted.because(format_args!(
            "the handler {name} lacks a grant: {what} is not in handlers.{name}.grants.{grant}"
        ))
    }
}

impl Caller for Step {
    fn container_id(&self) -> String {
        self.operation.container.id.clone()
    }

    fn request_id(&self) -> String {
        self.operation.id.to_string()
    }

    fn rule(&self) -> &Rule {
        &self.rule
    }

    fn log(&self, level: Level, message: &str) {
        let Operation { container, id, .. } = &*self.operation;
        let (id, name) = (id.to_string(), self.name());
        // Each line of a backtrace says whose it is, so that none can pass for the host's.
        for line in container.secrets().mask(message).lines().take(MAX_LINES) {
            container.notes.add_line(&id, name, level, line);
            let fields = || serde_json::json!({"requestId": id, "handler": name});
            log::with(&container.id, level, format_args!("{name}: {line}"), fields);
        }
    }

    fn is_nested(&self) -> bool {
        self.is_nested
    }

    fn release_slot(&self) {
        let slot = self.slot.lock().take();
        drop(slot);
    }

    fn forward(self: Arc<Self>, request: Box<Request>) -> Sending {
        let (operation, hold) = self.operation.resume(&request);
        Box::pin(async move {
            let sending = async {
                self.check_forward(&request)?;
                operation.proceed(request, self.next, Some(&*self)).await
            };
            hold.release(sending.await).await
        })
    }

    /// The grant stands in for `allowedHosts`. It does not lift `deniedHosts`.
    fn fetch(self: Arc<Self>, request: Box<Request>) -> Sending {
        Box::pin(async move {
            let destination = &request.origin.destination;
            let allowed = match self.operation.snapshot.policy.denied_by(destination) {
                Some(pattern) => Err(denied(destination, pattern)),
                None if self.handler.fetch.matches(destination) => Ok(()),
                None => Err(self.not_granted("fetch", destination).about(destination)),
            };
            let turn = self.turn();
            self.operation.clone().fetch(request, allowed, turn).await
        })
    }

    fn select<'a>(&'a self, selection: &'a Selection) -> Task<'a, ()> {
        Box::pin(self.operation.container.history.select(selection))
    }

    fn open_view(self: Arc<Self>) -> Task<'static, Box<dyn View>> {
        Box::pin(async move { Ok(Box::new(OpenView::open(self).await) as _) })
    }

    fn settle(&self, outcome: State) {
        self.correct_outcome(outcome);
    }

    fn defer(&self, id: &str) -> Result<(), Problem> {
        self.defer_outcome(id)
    }

    fn report<'a>(&'a self, id: &'a str, outcome: State) -> Task<'a, ()> {
        Box::pin(self.report_outcome(id, outcome))
    }

    fn measure<'a>(&'a self, request: &'a mut Request) -> Task<'a, u64> {
        Box::pin(async move {
            if let Some(rehearsal) = &self.operation.rehearsal {
                return rehearsal.length();
            } else if let Some(length) = http_body::Body::size_hint(&request.body).exact() {
                return Ok(length);
            }
            self.hold_body(request)
                .await
                .map(|()| request.body.held.as_ref().map_or(0, |held| held.length))
        })
    }

    fn require_approval<'a>(&'a self, request: &'a mut Request, mut ask: Ask) -> Task<'a, ()> {
        Box::pin(async move {
            let Operation { container, trace, rehearsal, .. } = &*self.operation;
            if self.is_observing()
                || self.operation.recheck.is_some()
                || rehearsal.as_ref().is_some_and(|rehearsal| !rehearsal.was_approved())
            {
                return Err(Code::ApprovalRequired
                    .because(format_args!("this needs a person's approval, as {}", ask.reason)));
            } else if rehearsal.is_some() {
                return Ok(());
            }
            self.hold_body(request).await?;
            let place = container.slots.approval_waits.try_acquire();
            if place.is_err() || container.instances.is_crowded() {
                ask.wait = Duration::ZERO;
            }
            let digest = digest_of(request).unwrap_or_default();
            match trace.claimed_digest() {
                Some(claimed) if claimed == digest => Ok(()),
                _ => container.claim_approval(request, digest, ask, trace).await,
            }
        })
    }

    fn storage(&self) -> Result<Box<dyn Storage>, Problem> {
        match &self.operation.rehearsal {
            Some(rehearsal) => Err(rehearsal.miss("what it had stored")),
            None => Ok(self.operation.container.storage(self.name())),
        }
    }

    fn looked_at(&self, part: Part<'_>) {
        self.operation.rehearsal.iter().for_each(|rehearsal| rehearsal.looked_at(part));
    }

    fn may_inject(&self, secret: &str) -> Result<(), Problem> {
        match self.handler.may_inject(secret, &self.rule.binding) {
            true => Ok(()),
            false => Err(self.not_granted("secrets", format_args!("{secret:.100}"))),
        }
    }

    fn reveal(self: Arc<Self>, secret: String) -> Task<'static, Vec<u8>> {
        Box::pin(async move {
            if !self.handler.grants.reveal.contains(&secret) {
                return Err(self.not_granted("reveal", format_args!("{secret:.100}")));
            }
            let container = &self.operation.container;
            container.secrets().reveal(&secret, container).await
        })
    }

    fn switch_to(self: Arc<Self>, handler: String) -> Task<'static, ()> {
        let switching = async move {
            let target =
                self.handler.grants.switch_to.iter().find(|target| target.handler == handler);
            let target = target
                .ok_or_else(|| self.not_granted("switchTo", format_args!("{handler:.100}")))?;
            let Operation { container, known_version, .. } = &*self.operation;
            let target = container.gateway.handlers.settled(target.clone());
            known_version.store(
                container.switch(self.name(), known_version.load(Relaxed), target).await?,
                Relaxed,
            );
            Ok(())
        };
        // In a task, so that a workload cannot stop a switch halfway by hanging up.
        let task = tokio::spawn(switching);
        Box::pin(async {
            task.await.unwrap_or_else(|_| Err(Code::PolicyChanged.because("the host is ending")))
        })
    }
}
