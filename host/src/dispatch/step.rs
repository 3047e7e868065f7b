//! One handler's turn at a request: what its imports do, within its grants.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use outbound_message::{Code, Origin, Problem, Request};
use outbound_policy::Rule;
use outbound_wasm::{Caller, Level, Revealing, Sending, Switching};

use super::{Operation, Slot, Stage, denied};
use crate::handlers::Handler;
use crate::log;

pub(super) struct Step {
    operation: Arc<Operation>,
    rule: Arc<Rule>,
    pub(super) handler: Arc<Handler>,
    /// Where a forwarded request goes on.
    next: Stage,
    /// Where the request was bound when this handler got it.
    origin: Origin,
    slot: Slot,
}

impl Step {
    pub(super) fn new(
        operation: &Arc<Operation>,
        rule: &Arc<Rule>,
        next: Stage,
        request: &Request,
        slot: Slot,
    ) -> Result<Arc<Self>, Problem> {
        let name = &rule.binding.handler;
        let handler = operation.container.gateway.handlers.get(name);
        let handler = handler.ok_or_else(|| {
            Code::HandlerMissing.because(format_args!("the handler {name} is not loaded"))
        })?;
        Ok(Arc::new(Self {
            operation: operation.clone(),
            rule: rule.clone(),
            handler,
            next,
            origin: request.origin.clone(),
            slot,
        }))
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

    fn name(&self) -> &str {
        &self.rule.binding.handler
    }

    fn not_granted(&self, grant: &str, what: impl std::fmt::Display) -> Problem {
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
        if log::enabled(level) {
            let container = &self.operation.container;
            log::about(
                &container.id,
                level,
                format_args!("{}: {}", self.name(), container.secrets().mask(message)),
            );
        }
    }

    fn forward(self: Arc<Self>, request: Request) -> Sending {
        Box::pin(async move {
            self.check_forward(&request)?;
            self.operation.clone().proceed(request, self.next, Some(self.slot.clone())).await
        })
    }

    /// The grant stands in for `allowedHosts`. It does not lift `deniedHosts`.
    fn fetch(self: Arc<Self>, request: Request) -> Sending {
        Box::pin(async move {
            let destination = &request.origin.destination;
            if let Some(pattern) = self.operation.snapshot.policy.denied_by(destination) {
                return Err(denied(destination, pattern));
            }
            if !self.handler.fetch.matches(destination) {
                return Err(self.not_granted("fetch", destination).about(destination));
            }
            self.operation.clone().leave(request, true).await
        })
    }

    fn may_inject(&self, secret: &str) -> Result<(), Problem> {
        match self.handler.may_inject(secret, &self.rule.binding) {
            true => Ok(()),
            false => Err(self.not_granted("secrets", format_args!("{secret:.100}"))),
        }
    }

    fn reveal(self: Arc<Self>, secret: String) -> Revealing {
        Box::pin(async move {
            if !self.handler.grants.reveal.contains(&secret) {
                return Err(self.not_granted("reveal", format_args!("{secret:.100}")));
            }
            let container = &self.operation.container;
            container.secrets().reveal(&secret, container).await
        })
    }

    fn switch_to(self: Arc<Self>, handler: String) -> Switching {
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
