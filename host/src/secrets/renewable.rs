//! A value that is got again when it is next needed and no longer good.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use outbound_message::{Code, Problem};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::value::Value;
use crate::fingerprint::Fingerprint;

/// The newest values, which stay masked: an origin can show one after it was replaced.
const REMEMBERED: usize = 4;
/// The pause after the second failure in a row, which doubles up to the second of these.
const PAUSES: (Duration, Duration) = (Duration::from_millis(50), Duration::from_secs(2));
/// A workload can provoke a 401 at will, and a source may ask a person.
const BETWEEN_DOUBTS: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Renewable {
    state: Mutex<State>,
    /// Held while a value is being got.
    turn: Arc<tokio::sync::Mutex<()>>,
}

#[derive(Default)]
struct State {
    /// The current one first.
    values: Vec<Arc<Value>>,
    term: Term,
    /// The last failure since a success, and until when it is the answer.
    failure: Option<(Problem, Instant)>,
    failures: u32,
    renewals: u64,
    last_doubt: Option<Instant>,
}

/// How long a value is good.
#[derive(Clone, Default)]
pub enum Term {
    #[default]
    Over,
    Always,
    /// By the wall clock, which also runs while a laptop sleeps.
    Span(std::ops::Range<SystemTime>),
    WhileUnchanged(Arc<PathBuf>, Fingerprint),
}

impl Term {
    pub fn from_now(life: Duration) -> Self {
        let now = SystemTime::now();
        Self::Span(now..now + life)
    }

    pub fn lasts(&self) -> bool {
        match self {
            Self::Over => false,
            Self::Always => true,
            Self::Span(span) => span.contains(&SystemTime::now()),
            Self::WhileUnchanged(file, before) => Fingerprint::of(&**file) == Some(*before),
        }
    }
}

impl Renewable {
    pub fn set(&self, text: String, term: Term) -> Arc<Value> {
        let state = &mut *self.state.lock();
        let known = state.values.iter().position(|value| value.text == text);
        let value = known.map_or_else(|| Value::new(text), |at| state.values.remove(at));
        state.values.insert(0, value.clone());
        state.values.truncate(REMEMBERED);
        (state.term, state.failure, state.failures) = (term, None, 0);
        state.renewals += 1;
        value
    }

    /// Goes on masking the values of the one that this takes the place of.
    pub fn succeed(&self, earlier: &Self) {
        let mut inherited = earlier.remembered();
        let values = &mut self.state.lock().values;
        inherited.retain(|old| values.iter().all(|value| value.text != old.text));
        values.extend(inherited);
        values.truncate(REMEMBERED);
    }

    /// The newest first.
    pub fn remembered(&self) -> Vec<Arc<Value>> {
        self.state.lock().values.clone()
    }

    /// The current value, or the one that `renew` gets. Requests that come meanwhile share it.
    pub async fn get<F>(self: &Arc<Self>, renew: impl FnOnce() -> F) -> Result<Arc<Value>, Problem>
    where
        F: Future<Output = Result<(String, Term), Problem>> + Send + 'static,
    {
        let (value, term, renewals) = {
            let state = self.state.lock();
            (state.values.first().cloned(), state.term.clone(), state.renewals)
        };
        if let Some(value) = value.filter(|_| term.lasts()) {
            return Ok(value);
        }
        let turn = self.turn.clone().lock_owned().await;
        if let Some(outcome) = self.outcome_since(renewals) {
            return outcome;
        }
        // In a task, so that a workload which hangs up neither wastes it nor starts another.
        let (this, renewing) = (self.clone(), renew());
        let task = tokio::spawn(async move {
            let (renewed, _turn) = (renewing.await, turn);
            renewed
                .map(|(text, term)| this.set(text, term))
                .inspect_err(|problem| this.fail(problem))
        });
        task.await.unwrap_or_else(|_| Err(Code::SecretUnavailable.because("the host is ending")))
    }

    /// An origin has refused `value`, which may have been revoked before its time.
    pub fn doubt(&self, value: &Arc<Value>) {
        let state = &mut *self.state.lock();
        if matches!(state.term, Term::Span(_))
            && state.values.first().is_some_and(|current| Arc::ptr_eq(current, value))
            && state.last_doubt.is_none_or(|last| last.elapsed() >= BETWEEN_DOUBTS)
        {
            (state.term, state.last_doubt) = (Term::Over, Some(Instant::now()));
        }
    }

    fn outcome_since(&self, renewals: u64) -> Option<Result<Arc<Value>, Problem>> {
        let state = self.state.lock();
        let is_new = state.renewals > renewals;
        match &state.failure {
            Some((problem, until)) => {
                (is_new || Instant::now() < *until).then(|| Err(problem.clone()))
            }
            None => state.values.first().filter(|_| is_new).cloned().map(Ok),
        }
    }

    fn fail(&self, problem: &Problem) {
        let (state, (first, longest)) = (&mut *self.state.lock(), PAUSES);
        let pause = longest.min(first * ((1 << state.failures.min(10)) / 2));
        (state.term, state.failure) = (Term::Over, Some((problem.clone(), Instant::now() + pause)));
        (state.failures, state.renewals) = (state.failures.saturating_add(1), state.renewals + 1);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

    use super::*;

    /// Counts its runs, each of which takes a second and yields that count, or fails.
    async fn get(renewable: &Arc<Renewable>, runs: &AtomicU32, works: bool) -> Option<Arc<Value>> {
        let renew = || {
            let run = runs.fetch_add(1, SeqCst) + 1;
            async move {
                tokio::time::sleep(Duration::from_secs(1)).await;
                let value = (run.to_string(), Term::from_now(Duration::from_secs(3600)));
                works.then_some(value).ok_or_else(|| Code::SecretUnavailable.because(""))
            }
        };
        renewable.get(renew).await.ok()
    }

    #[tokio::test(start_paused = true)]
    async fn requests_that_race_share_one_renewal_and_one_failure() {
        let (renewable, runs) = (Arc::default(), AtomicU32::default());
        let (one, other) =
            tokio::join!(get(&renewable, &runs, false), get(&renewable, &runs, false));
        assert!(one.is_none() && other.is_none());
        let (one, other) = tokio::join!(get(&renewable, &runs, true), get(&renewable, &runs, true));
        assert_eq!([&one.unwrap().text, &other.unwrap().text], ["2", "2"]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_source_that_keeps_failing_is_left_alone_for_a_while() {
        let (renewable, runs) = (Arc::default(), AtomicU32::default());
        for _ in 0..100 {
            assert!(get(&renewable, &runs, false).await.is_none());
        }
        assert_eq!(runs.load(SeqCst), 2);
        tokio::time::sleep(PAUSES.1).await;
        assert!(get(&renewable, &runs, true).await.is_some());
    }

    #[tokio::test(start_paused = true)]
    async fn refusals_renew_a_value_but_not_without_end() {
        let (renewable, runs) = (Arc::<Renewable>::default(), AtomicU32::default());
        for _ in 0..100 {
            renewable.doubt(&get(&renewable, &runs, true).await.unwrap());
        }
        assert_eq!(runs.load(SeqCst), 2);
    }
}
