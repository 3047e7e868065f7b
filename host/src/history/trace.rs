//! One operation on its way through the log: decided, admitted, sent and settled.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use http::StatusCode;
use outbound_history::{ABANDONED, Decision, Entry, Kind, Lapse, Micros, State, Tag};
use outbound_message::{Code, Problem, Request, Response};
use parking_lot::Mutex;

use super::Log;
use super::describe::describe;
use super::journal::Ticket;
use crate::approvals::Claim;
use crate::container::Container;

const MAX_TAGS: usize = 32;
const MAX_KEY: usize = 256;

pub struct Trace {
    container: Arc<Container>,
    arrived: Instant,
    nanos_in_views: AtomicU64,
    /// Set when something has happened that it was allowed only in the absence of.
    pub lapse: Arc<Lapse>,
    progress: Mutex<Progress>,
}

struct Progress {
    /// Taken when it is settled.
    entry: Option<Entry>,
    stage: Stage,
    /// Of its entry as pending.
    admission: Ticket,
    holds: u32,
    /// What the workload was last told: a status, or whether the problem was a refusal.
    ending: Option<Result<StatusCode, bool>>,
    /// What a handler, or whoever carried it out, says of the outcome.
    verdict: Option<State>,
    /// The last word of each handler that has said what the outcome is, oldest first.
    corrections: Vec<(usize, State)>,
    claim: Option<Claim>,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Deciding,
    Admitted,
    /// Some of it may have left.
    Sending,
    Answered(StatusCode),
}

/// Keeps an operation from being settled. The last one to go settles it, even if it is only dropped.
pub struct Hold(Option<Arc<Trace>>);

impl Trace {
    pub fn begin(
        container: &Arc<Container>,
        id: String,
        request: &Request,
        is_side: bool,
    ) -> (Arc<Self>, Hold) {
        Self::of(container, describe(container, id, request, is_side))
    }

    /// For what is left to do of this one after it was settled. It lapses with it.
    pub fn begin_again(&self, id: String, request: &Request) -> (Arc<Self>, Hold) {
        Self::with(
            &self.container,
            describe(&self.container, id, request, false),
            self.lapse.clone(),
        )
    }

    pub fn of(container: &Arc<Container>, entry: Entry) -> (Arc<Self>, Hold) {
        Self::with(container, entry, Arc::default())
    }

    fn with(container: &Arc<Container>, entry: Entry, lapse: Arc<Lapse>) -> (Arc<Self>, Hold) {
        let progress = Progress {
            entry: Some(entry),
            stage: Stage::Deciding,
            admission: Ticket::default(),
            holds: 1,
            ending: None,
            verdict: None,
            corrections: Vec::new(),
            claim: None,
        };
        let trace = Arc::new(Self {
            container: container.clone(),
            arrived: Instant::now(),
            nanos_in_views: AtomicU64::new(0),
            lapse,
            progress: progress.into(),
        });
        (trace.clone(), Hold(Some(trace)))
    }

    /// None once it is being settled.
    pub fn hold(self: &Arc<Self>) -> Option<Hold> {
        let holds = &mut self.progress.lock().holds;
        (*holds > 0).then(|| *holds += 1).map(|()| Hold(Some(self.clone())))
    }

    /// None once it is settled.
    pub fn edit<T>(&self, edit: impl FnOnce(&mut Entry) -> T) -> Option<T> {
        self.progress.lock().entry.as_mut().map(edit)
    }

    /// The position at which it began to count, which is now if it had not.
    pub fn open(&self, log: &mut Log) -> u64 {
        let open = |entry: &mut Entry| {
            if entry.opened.position == 0 {
                entry.opened = log.tick();
            }
            entry.opened.position
        };
        self.edit(open).unwrap_or_default()
    }

    pub fn tag(&self, log: &mut Log, series: &str, key: &str, amount: u64) -> Result<(), Problem> {
        let invalid = |why| Err(Code::InvalidArgument.because(why));
        if key.len() > MAX_KEY {
            return invalid("a key has at most 256 bytes");
        }
        self.open(log);
        let tag = Tag {
            series: series.into(),
            key: if key.is_empty() { String::new() } else { self.container.redact(key) },
            amount,
        };
        match &mut *self.progress.lock() {
            Progress { entry: Some(entry), stage: Stage::Deciding, .. }
                if entry.tags.len() < MAX_TAGS =>
            {
                log.book.reserve(entry, tag);
                Ok(())
            }
            _ => invalid("a request takes 32 tags, and none once it has been let through"),
        }
    }

    pub fn add_time_in_view(&self, time: Duration) {
        self.nanos_in_views.fetch_add(time.as_nanos().try_into().unwrap_or_default(), Relaxed);
    }

    pub fn set_verdict(&self, state: State) {
        self.progress.lock().verdict = Some(state);
    }

    /// A handler may change its own mind, but its `Succeeded` does not hide what another has found.
    pub fn correct(&self, handler: usize, state: State) {
        let progress = &mut *self.progress.lock();
        progress.corrections.retain(|(by, _)| *by != handler);
        progress.corrections.push((handler, state));
        let mut states = progress.corrections.iter().map(|(_, state)| *state);
        progress.verdict = states.rfind(|state| *state != State::Succeeded).or(Some(state));
    }

    pub fn is_answered(&self) -> bool {
        matches!(self.progress.lock().stage, Stage::Answered(_))
    }

    pub fn claimed_digest(&self) -> Option<String> {
        self.progress.lock().claim.as_ref().map(|claim| claim.digest.clone())
    }

    pub fn set_claim(&self, claim: Claim) {
        self.progress.lock().claim = Some(claim);
    }

    /// Lets it through: spends its approval, and counts it. Where the container's handlers use history,
    /// that is stored by the time this returns. Says whether this is what set `parent`.
    pub async fn admit(&self, parent: Option<&Lapse>) -> Result<bool, Problem> {
        self.spend_approval().await?;
        let journal = &self.container.gateway.journal;
        let (ticket, is_cause) = {
            let mut log = self.container.history.lock().await;
            let (is_durable, policy) = self.container.needs_durable_history();
            let must = is_durable || self.edit(|entry| entry.kind == Kind::Event) == Some(true);
            journal.check_open(must)?;
            if log.is_sealed {
                return Err(Code::Moved.because("this container has moved to another host"));
            }
            let manner = log.set_manner(is_durable, policy);
            self.open(&mut log);
            let micros = self.micros();
            let mut progress = self.progress.lock();
            progress.stage = Stage::Admitted;
            let Some(entry) = &mut progress.entry else {
                return Err(Code::Revoked.because("the request has ended"));
            };
            (entry.decision, entry.micros) = (Some(Decision::Allowed), Some(micros));
            let had_lapsed = parent.is_some_and(Lapse::initialized);
            let own = log.append(entry.clone(), must);
            progress.admission = own;
            (if must { own } else { manner }, !had_lapsed && parent.is_some_and(Lapse::initialized))
        };
        journal.durable(ticket).await?;
        let stored = self.elapsed();
        self.edit(|entry| entry.micros.iter_mut().for_each(|micros| micros.stored = Some(stored)));
        Ok(is_cause)
    }

    /// From now on it may have had its effect.
    pub fn set_sending(&self) {
        self.progress.lock().stage = Stage::Sending;
    }

    pub fn set_answered(&self, status: StatusCode) {
        self.progress.lock().stage = Stage::Answered(status);
    }

    async fn spend_approval(&self) -> Result<(), Problem> {
        let claim = self.progress.lock().claim.take();
        match claim {
            Some(claim) => Box::pin(claim.spend()).await,
            None => Ok(()),
        }
    }

    async fn settle(&self) -> Result<(), Problem> {
        let mut refusal = Ok(());
        if let Some(status) = self.answered_by_handler() {
            let is_durable = self.container.needs_durable_history().0;
            refusal = self.container.gateway.journal.check_open(is_durable);
            if refusal.is_ok() {
                refusal = self.spend_approval().await;
            }
            match &refusal {
                Ok(()) => self.set_answered(status),
                Err(problem) => self.end(Err(problem)),
            }
        }
        let journal = &self.container.gateway.journal;
        let ticket = {
            let mut log = self.container.history.lock().await;
            let Some(mut entry) = self.progress.lock().conclude() else { return refusal };
            entry.micros.get_or_insert_with(|| self.micros()).ended = Some(self.elapsed());
            let (is_durable, policy) = self.container.needs_durable_history();
            // An operation that is pending in the log must not stay so, and a denial is never waited for.
            let was_pending = log.book.is_admitted(entry.opened.position);
            let is_awaited =
                (is_durable || entry.kind == Kind::Event) && entry.state != State::Denied;
            let manner = Some(entry.state)
                .filter(|state| *state != State::Denied)
                .map(|_| log.set_manner(is_durable, policy));
            let admission = self.progress.lock().admission;
            let own = log.append_for(entry, is_awaited || is_durable && was_pending, admission);
            if is_awaited { Some(own) } else { manner }
        };
        let stored = match ticket {
            Some(ticket) => journal.durable(ticket).await,
            None => Ok(()),
        };
        refusal.and(stored.map_err(|mut problem| {
            problem.message = "the request was let through and may have had its effect, but its outcome cannot be stored, so it is withheld".into();
            problem
        }))
    }

    fn answered_by_handler(&self) -> Option<StatusCode> {
        let progress = self.progress.lock();
        progress.ending.and_then(Result::ok).filter(|_| progress.stage == Stage::Deciding)
    }

    fn end(&self, told: Result<StatusCode, &Problem>) {
        let progress = &mut *self.progress.lock();
        progress.ending = Some(told.map_err(|problem| {
            problem.kind.is_denial() || problem.kind == Code::HistoryUnwritable
        }));
        if let Some(entry) = &mut progress.entry {
            entry.status = Some(told.unwrap_or_else(|problem| problem.status).as_u16());
            if let Err(problem) = told {
                self.container.notes.explain(&entry.id, &self.container.redact(&problem.message));
            }
            // A handler that answers after its forward failed does not hide why that was.
            entry.code = told.err().map(|problem| problem.code.to_string()).or(entry.code.take());
        }
    }

    fn micros(&self) -> Micros {
        let in_views =
            Some(self.nanos_in_views.load(Relaxed).div_ceil(1000)).filter(|time| *time > 0);
        Micros { decided: self.elapsed(), in_views, stored: None, ended: None }
    }

    fn elapsed(&self) -> u64 {
        self.arrived.elapsed().as_micros().try_into().unwrap_or(u64::MAX)
    }
}

impl Progress {
    /// The entry with its outcome. An approval that was not spent is free again.
    fn conclude(&mut self) -> Option<Entry> {
        let (mut entry, _) = (self.entry.take()?, self.claim.take());
        entry.state = match self.stage {
            Stage::Deciding => State::Denied,
            Stage::Admitted if self.ending == Some(Err(true)) => State::Denied,
            Stage::Admitted => State::NotSent,
            Stage::Sending => State::Unknown,
            Stage::Answered(status) => self.verdict.unwrap_or(if status.as_u16() < 400 {
                State::Succeeded
            } else {
                State::Failed
            }),
        };
        if self.ending.is_none() && entry.kind.is_guarded() && entry.source.is_none() {
            entry.code = Some(ABANDONED.to_owned());
        }
        entry.decision =
            Some(if entry.state == State::Denied { Decision::Denied } else { Decision::Allowed });
        Some(entry)
    }
}

impl Hold {
    /// Lets go with `result`, which the workload may see once this has returned it.
    pub async fn release(self, result: Result<Response, Problem>) -> Result<Response, Problem> {
        self.0.iter().for_each(|trace| trace.end(result.as_ref().map(Response::status)));
        self.finish().await.and(result)
    }

    /// Leaves no entry. The operation must have been neither admitted nor tagged.
    pub fn discard(mut self) {
        if let Some(trace) = self.0.take() {
            trace.progress.lock().entry = None;
        }
    }

    pub async fn finish(mut self) -> Result<(), Problem> {
        let Some(trace) = self.0.clone().filter(|trace| trace.let_go()) else {
            self.0 = None;
            return Ok(());
        };
        // If this is cancelled, the drop goes on with it.
        let settled = trace.settle().await;
        self.0 = None;
        settled
    }
}

impl Trace {
    /// Says whether no hold is left.
    fn let_go(&self) -> bool {
        let holds = &mut self.progress.lock().holds;
        *holds = holds.saturating_sub(1);
        *holds == 0
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        // There is no runtime while the host shuts down, and the next one settles it.
        if let Some(trace) = self.0.take().filter(|trace| trace.let_go())
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            runtime.spawn(async move { trace.settle().await });
        }
    }
}
