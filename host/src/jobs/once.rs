//! Sees to it that a job runs once, and that each one that has begun gets a result.

use std::sync::Arc;
use std::time::{Duration, Instant};

use outbound_policy::PolicySpec;
use outbound_policy::config::EngineName;
use time::OffsetDateTime;

use super::cell::{self, Outcome};
use super::report::{Cause, End, Status};
use super::terms::Plan;
use super::{JobRecord, Kept, Key, Report, Submission, Tie, effects};
use crate::attach::Hold;
use crate::clock;
use crate::container::Container;
use crate::engine::{Engine, Remains};
use crate::gateway::{Gateway, Precondition, Registration, Rejection};
use crate::log::{self, Level};
use crate::store::State;

/// How long a result waits for a state that cannot be written. After that the job reads as crashed.
const STORE_WITHIN: Duration = Duration::from_secs(30);
const STORE_INTERVAL: Duration = Duration::from_millis(500);

impl Gateway {
    /// After a rejection for any reason but the state's, the job has not run and its ID is free.
    pub async fn run_job(self: &Arc<Self>, submission: Submission) -> Result<Report, Rejection> {
        submission.manifest.check()?;
        let (key, digest) = (submission.key.clone(), submission.manifest.digest());
        let _call = self.jobs.share(&key.tenant).admit()?;
        let _turn = self.jobs.turn(&key).lock_owned().await;
        self.clone().clear_after_jobs().await;
        if let Some(record) = self.settled(&key).await? {
            if record.manifest != digest {
                return Err(Rejection::Conflict(format!(
                    "request_id: {} has run with another manifest; give this one an ID of its own",
                    key.id
                )));
            }
            return Ok(self.kept(&key, &record).await?.report);
        }
        let plan = self.jobs.plan(submission)?;
        let _running = self.jobs.mark(&key);
        let secrets = plan.tenant.as_ref().map(|tenant| tenant.secrets.clone());
        let container =
            self.make_container(&key, plan.policy(), secrets).await.map_err(|rejection| {
                match rejection {
                    Rejection::Invalid(invalid) => plan.locate(invalid).into(),
                    rejection => rejection,
                }
            })?;
        let (hold, _work) = (Hold::new(container.clone()), self.drain.work());
        let ran = self.run_in(plan, digest, &container).await;
        drop(hold);
        // Which erases the container, and gives a result to a job that could not store its own.
        match (ran, self.settled(&key).await) {
            (Ok(report), _) => Ok(report),
            (Err(rejection @ Rejection::Overtaken), _) | (Err(rejection), Ok(None) | Err(_)) => {
                Err(rejection)
            }
            (Err(_), Ok(Some(record))) => Ok(self.kept(&key, &record).await?.report),
        }
    }

    pub async fn job(self: &Arc<Self>, key: &Key) -> Result<Kept, Rejection> {
        // Whoever has the turn may be about to start the job, and would keep the turn until its end.
        let mut running = self.jobs.running.subscribe();
        let turn = tokio::select! {
            biased;
            _ = running.wait_for(|keys| keys.contains(key)) => None,
            turn = self.jobs.turn(key).lock_owned() => Some(turn),
        };
        let Some(_turn) = turn else {
            let report = Report::new(key, self.record(key).await?.as_ref());
            return Ok(Kept { report, log: None });
        };
        let record = self.settled(key).await?.ok_or_else(|| Rejection::missing("job", &key.id))?;
        self.kept(key, &record).await
    }

    /// If `container` is that of a job that nobody is running.
    pub async fn end_abandoned_job(self: &Arc<Self>, container: &Container) {
        if let Some(tie) = container.snapshot().settings.job.as_ref()
            && let Ok(_turn) = self.jobs.turn(&tie.key).try_lock_owned()
        {
            // If it cannot be stored now, the upkeep tries again.
            let _ = self.settled(&tie.key).await;
        }
    }

    pub async fn drop_expired_results(&self) {
        if let Some(state) = &self.state
            && let Err(error) = state.drop_results(unix_ms(clock::now())).await
        {
            log::line(
                Level::Debug,
                format_args!("cannot drop the results that have expired: {error:#}"),
            );
        }
    }

    /// Removes the containers and files of the jobs that ended with an earlier host.
    pub async fn clear_after_jobs(self: Arc<Self>) {
        let Some(stage) = self.jobs.stage() else { return };
        let clear = move || {
            for engine in EngineName::ALL {
                Remains::clear_abandoned(
                    &Engine::impatient(engine.as_str()),
                    &stage,
                    true,
                    Duration::ZERO,
                );
            }
        };
        self.jobs
            .cleared
            .get_or_init(async || drop(tokio::task::spawn_blocking(clear).await))
            .await;
    }

    async fn run_in(
        self: &Arc<Self>,
        plan: Plan,
        manifest: String,
        container: &Arc<Container>,
    ) -> Result<Report, Rejection> {
        let key = plan.key.clone();
        // Another host may have run all of it before the container was this one's.
        if self.fleet.is_some() && self.record(&key).await?.is_some() {
            return Err(Rejection::Overtaken);
        }
        let (share, mut work) = (self.jobs.share(&key.tenant), self.drain.work());
        let placed = tokio::select! {
            biased;
            () = work.told_to_stop() => Err("its host is ending"),
            why = cell::cancellation(container) => Err(why),
            place = share.place(&self.jobs) => Ok(place),
        };
        let _place = placed
            .map_err(|why| Rejection::Unavailable(format!("the job was not started, as {why}")))?;
        share.check_room(&self.jobs, self.job_state()?, &key.tenant).await?;
        let (own, runtime) = (container.clone(), tokio::runtime::Handle::current());
        let running = tokio::task::spawn_blocking(move || {
            let incarnation = own.identity.incarnation.clone();
            let record = JobRecord { manifest, incarnation, started_at: clock::now(), end: None };
            let begin = async {
                own.gateway.job_state()?.put_job(&plan.key, &record, None).await.map(drop)
            };
            runtime.block_on(cell::run(&plan, &own, begin)).map(|outcome| (record, outcome))
        });
        let (record, outcome) =
            running.await.map_err(|error| Rejection::unavailable(error.into()))??;
        Ok(self.conclude(&key, record, container, outcome).await?.1)
    }

    /// The record of a job that is not running, which has its end. Its turn must be held.
    async fn settled(self: &Arc<Self>, key: &Key) -> Result<Option<JobRecord>, Rejection> {
        let mut container = self
            .container(&key.container())
            .ok()
            .filter(|found| found.current().settings.job.is_some());
        let mut record = self.record(key).await?;
        if container.is_none() && record.as_ref().is_some_and(|record| record.end.is_none()) {
            // Only the host that has its container may write.
            container =
                Some(self.make_container(key, PolicySpec::default(), Some(Vec::new())).await?);
            record = self.record(key).await?;
        }
        let Some(container) = container else { return Ok(record) };
        if let Some(begun) = record.take_if(|record| record.end.is_none()) {
            let failure = match begun.incarnation == container.identity.incarnation {
                true => Cause::Crashed.because("the job's host ended while it ran"),
                false => {
                    Cause::Cancelled.because("the job was stopped, as its container was deleted")
                }
            };
            record = Some(self.conclude(key, begun, &container, Outcome::failed(failure)).await?.0);
        }
        self.erase(&container, "job", |_| Ok(())).await.map(|()| record)
    }

    async fn conclude(
        &self,
        key: &Key,
        mut record: JobRecord,
        container: &Container,
        outcome: Outcome,
    ) -> Result<(JobRecord, Report), Rejection> {
        // Only one that has a log has more to say than a later try would.
        let end =
            Instant::now() + if outcome.log.is_some() { STORE_WITHIN } else { Duration::ZERO };
        let listing = || async { effects::list(container).await.map_err(Rejection::unavailable) };
        let mut requests = persist(container, end, listing).await?;
        requests.complete &= record.incarnation == container.identity.incarnation
            && !container.current().condition.is_gone();
        let (ended_at, has_succeeded) = (clock::now(), outcome.result.is_ok());
        let expires_at = ended_at + clock::seconds(self.jobs.config.keep_seconds);
        record.end = Some(End { expires_ms: unix_ms(expires_at), has_succeeded });
        let Outcome { result, exit_code, inputs, log } = outcome;
        let (status, output, error) = match result {
            Ok(output) => (Status::Succeeded, output, None),
            Err(failure) => (Status::Failed, None, Some(failure)),
        };
        let (requests, ended_at, expires_at) = (Some(requests), Some(ended_at), Some(expires_at));
        let report = Report {
            status,
            output,
            error,
            exit_code,
            inputs,
            requests,
            ended_at,
            expires_at,
            ..Report::new(key, Some(&record))
        };
        let (kept, state) = (Kept { report, log }, self.job_state()?);
        let size = persist(container, end, || state.put_job(key, &record, Some(&kept))).await?;
        self.jobs.share(&key.tenant).count(size);
        Ok((record, kept.report))
    }

    async fn kept(&self, key: &Key, record: &JobRecord) -> Result<Kept, Rejection> {
        let Some(end) = &record.end else { return Err(Rejection::Overtaken) };
        let kept = match end.expires_ms >= unix_ms(clock::now()) {
            true => self
                .job_state()?
                .result(key, end.expires_ms)
                .await
                .map_err(Rejection::unavailable)?,
            false => None,
        };
        Ok(kept.unwrap_or_else(|| Kept { report: Report::expired(key, record, end), log: None }))
    }

    async fn make_container(
        self: &Arc<Self>,
        key: &Key,
        policy: PolicySpec,
        secrets: Option<Vec<String>>,
    ) -> Result<Arc<Container>, Rejection> {
        let registration = Registration {
            policy: Some(policy),
            labels: Some(
                [("job".to_owned(), key.id.clone()), ("tenant".to_owned(), key.tenant.clone())]
                    .into(),
            ),
            job: Some(Tie { key: key.clone(), secrets }.into()),
            ..Registration::default()
        };
        let (id, new) = (
            key.container(),
            Precondition { none_of: vec!["*".to_owned()], ..Precondition::default() },
        );
        match self.register(&id, registration, &new, "job").await {
            Err(Rejection::Precondition) => Err(Rejection::Conflict(format!(
                "the container {id} is in the job's way; delete it"
            ))),
            made => made.map(|(container, _)| container),
        }
    }

    async fn record(&self, key: &Key) -> Result<Option<JobRecord>, Rejection> {
        self.job_state()?.job(key).await.map_err(Rejection::unavailable)
    }

    fn job_state(&self) -> Result<&State, Rejection> {
        self.state.as_ref().ok_or_else(stateless)
    }
}

/// Tries until `end`, while the container is this host's.
async fn persist<T, F: Future<Output = Result<T, Rejection>>>(
    container: &Container,
    end: Instant,
    work: impl Fn() -> F,
) -> Result<T, Rejection> {
    loop {
        match work().await {
            Err(_) if Instant::now() < end && !container.current().condition.is_gone() => {
                tokio::time::sleep(STORE_INTERVAL).await
            }
            done => return done,
        }
    }
}

pub(super) fn stateless() -> Rejection {
    Rejection::Conflict(
        "a private host keeps no state, and so runs no jobs; use `outbound serve`".to_owned(),
    )
}

fn unix_ms(time: OffsetDateTime) -> u64 {
    u64::try_from(time.unix_timestamp()).unwrap_or(0) * 1000
}
