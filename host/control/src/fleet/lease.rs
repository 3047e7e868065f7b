//! Decides when this server's lease is extended, and by how much.
//!
//! The lease is counted from when a renewal was sent, so it ends here before the database gives it away.

use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use outbound_proxy::lease::Lease;
use outbound_store::postgres::{Database, FleetStatus};
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

/// How much of a lease is used. The rest allows for clocks that differ, and for a request that was just sent.
const USED_PERCENT: u32 = 80;
/// The value of `ready` once this server has left the fleet. Sessions are positive.
const LEFT: i64 = -1;

/// The part of the database that a lease needs.
pub trait Sessions {
    /// This server's current session.
    fn session(&self) -> i64;
    /// Returns `None` if another server has ended `session`.
    fn renew(&self, session: i64) -> impl Future<Output = Result<Option<FleetStatus>>> + Send;
}

impl Sessions for Database {
    fn session(&self) -> i64 {
        self.session()
    }

    fn renew(&self, session: i64) -> impl Future<Output = Result<Option<FleetStatus>>> + Send {
        self.renew(session)
    }
}

pub struct Renewal {
    lease: Arc<Lease>,
    length: Duration,
    /// The session for which all shared records have been applied.
    ready: AtomicI64,
    /// The last session that was found to have ended.
    ended: AtomicI64,
    /// The database's clock minus the machine's uptime. Unlike the history's clock, this follows a step at once.
    clock_offset_ms: AtomicI64,
    /// Since when shared records could not be applied, although the database answers.
    failing_since: Mutex<Option<Instant>>,
}

impl Renewal {
    pub fn new(lease: Arc<Lease>, length: Duration) -> Self {
        Self {
            lease,
            length,
            ready: 0.into(),
            ended: 0.into(),
            clock_offset_ms: 0.into(),
            failing_since: Mutex::default(),
        }
    }

    /// Renews the lease. Returns `None` if another server has ended the session.
    pub async fn renew(&self, database: &impl Sessions) -> Result<Option<FleetStatus>> {
        let (session, sent_ms) = (database.session(), self.lease.uptime_ms());
        // Otherwise a revocation would never apply here, and every change would wait for this server.
        ensure!(!self.is_stuck(), "this server cannot apply the changes of other servers");
        let renewing = timeout(self.length / 2, database.renew(session));
        let news = renewing.await.ok().context("the database does not answer")??;
        match &news {
            Some(news) => {
                self.clock_offset_ms.store(news.clock_ms.cast_signed() - sent_ms, SeqCst);
                if self.ready.load(SeqCst) == session {
                    self.lease.extend_to(
                        sent_ms + i64::try_from((self.length * USED_PERCENT / 100).as_millis())?,
                    );
                }
            }
            None if session == database.session() => {
                self.lease.end();
                self.ended.store(session, SeqCst);
            }
            None => {}
        }
        Ok(news)
    }

    /// Call it once all shared records have been applied. Only then do renewals of `session` extend the lease.
    pub fn set_ready(&self, session: i64) {
        self.ready.store(session, SeqCst);
    }

    /// Whether this server has yet to join, or must join again.
    pub fn needs_to_join(&self, session: i64) -> bool {
        self.ready.load(SeqCst) != session || self.ended.load(SeqCst) == session
    }

    pub fn leave(&self) {
        self.set_ready(LEFT);
        self.lease.end();
    }

    pub fn has_left(&self) -> bool {
        self.ready.load(SeqCst) == LEFT
    }

    /// Records whether shared records could not be applied, although the database answers.
    pub fn set_failing(&self, is_failing: bool) {
        let mut since = self.failing_since.lock();
        *since = is_failing.then(|| since.unwrap_or_else(Instant::now));
    }

    /// Whether applying shared records has been failing for longer than a lease.
    pub fn is_stuck(&self) -> bool {
        self.failing_since.lock().is_some_and(|since| since.elapsed() > self.length)
    }

    /// The time by the database's clock.
    pub fn database_ms(&self) -> u64 {
        (self.lease.uptime_ms() + self.clock_offset_ms.load(SeqCst)).cast_unsigned()
    }
}

#[cfg(test)]
mod tests {
    use outbound_common::steady_clock::Uptime;
    use tokio::time::{advance, sleep};

    use super::*;

    const LENGTH: Duration = Duration::from_secs(10);
    const SESSION: i64 = 7;

    /// Answers each renewal after `delay`.
    struct FakeDatabase {
        session: AtomicI64,
        delay: Duration,
        has_ended_session: bool,
    }

    impl Sessions for FakeDatabase {
        fn session(&self) -> i64 {
            self.session.load(SeqCst)
        }

        async fn renew(&self, _: i64) -> Result<Option<FleetStatus>> {
            sleep(self.delay).await;
            let news = FleetStatus {
                clock_ms: 1_000_000,
                has_changes: false,
                has_rpcs: false,
                needs_cleanup: false,
            };
            Ok(Some(news).filter(|_| !self.has_ended_session))
        }
    }

    fn database(delay_seconds: u64) -> FakeDatabase {
        FakeDatabase {
            session: SESSION.into(),
            delay: Duration::from_secs(delay_seconds),
            has_ended_session: false,
        }
    }

    fn new_server() -> Renewal {
        Renewal::new(Lease::expired(Uptime::Since(Instant::now())).into(), LENGTH)
    }

    async fn member() -> Renewal {
        let renewal = new_server();
        renewal.set_ready(SESSION);
        renewal.renew(&database(0)).await.unwrap();
        assert!(renewal.lease.is_held());
        renewal
    }

    #[tokio::test(start_paused = true)]
    async fn a_server_holds_no_lease_until_it_has_applied_the_shared_records() {
        let renewal = new_server();
        renewal.renew(&database(0)).await.unwrap();
        assert!(renewal.lease.check().is_err() && renewal.needs_to_join(SESSION));
        renewal.set_ready(SESSION);
        renewal.renew(&database(0)).await.unwrap();
        assert!(renewal.lease.check().is_ok() && !renewal.needs_to_join(SESSION));
    }

    #[tokio::test(start_paused = true)]
    async fn a_lease_is_counted_from_when_the_renewal_was_sent_and_ends_before_the_databases() {
        let renewal = member().await;
        renewal.renew(&database(3)).await.unwrap();
        assert_eq!(renewal.lease.remaining(), Duration::from_secs(5));
        assert_eq!(renewal.database_ms(), 1_003_000);
        advance(Duration::from_millis(4999)).await;
        assert!(renewal.lease.is_held());
        advance(Duration::from_millis(1)).await;
        assert!(!renewal.lease.is_held());
    }

    #[tokio::test(start_paused = true)]
    async fn a_lease_expires_while_the_database_is_silent_and_returns_when_it_answers() {
        let renewal = member().await;
        for is_held in [true, false] {
            assert!(renewal.renew(&database(3600)).await.is_err());
            assert_eq!(renewal.lease.is_held(), is_held);
        }
        renewal.renew(&database(0)).await.unwrap();
        assert!(renewal.lease.is_held() && !renewal.needs_to_join(SESSION));
    }

    #[tokio::test(start_paused = true)]
    async fn a_session_that_another_server_ended_loses_the_lease_at_once() {
        let renewal = member().await;
        let ended = FakeDatabase { has_ended_session: true, ..database(0) };
        assert!(renewal.renew(&ended).await.unwrap().is_none());
        assert!(!renewal.lease.is_held() && renewal.needs_to_join(SESSION));
    }

    #[tokio::test(start_paused = true)]
    async fn a_late_answer_about_an_earlier_session_does_not_end_the_new_one() {
        let renewal = member().await;
        let ended = FakeDatabase { has_ended_session: true, ..database(1) };
        let join_again = async {
            ended.session.store(SESSION + 1, SeqCst);
            renewal.set_ready(SESSION + 1);
        };
        let (answer, ()) = tokio::join!(biased; renewal.renew(&ended), join_again);
        assert!(answer.unwrap().is_none());
        assert!(renewal.lease.is_held() && !renewal.needs_to_join(SESSION + 1));
    }

    #[tokio::test(start_paused = true)]
    async fn a_server_that_cannot_apply_changes_for_a_whole_lease_stops_renewing() {
        let renewal = member().await;
        for may_renew in [true, false] {
            renewal.set_failing(true);
            advance(LENGTH * 3 / 4).await;
            assert_eq!(renewal.renew(&database(0)).await.is_ok(), may_renew);
        }
        renewal.set_failing(false);
        assert!(renewal.renew(&database(0)).await.is_ok());
    }

    #[tokio::test(start_paused = true)]
    async fn a_renewal_on_its_way_does_not_restore_the_lease_of_a_server_that_has_left() {
        let (renewal, slow) = (member().await, database(1));
        let (answer, ()) = tokio::join!(biased; renewal.renew(&slow), async { renewal.leave() });
        assert!(answer.unwrap().is_some());
        assert!(renewal.has_left() && !renewal.lease.is_held());
    }
}
