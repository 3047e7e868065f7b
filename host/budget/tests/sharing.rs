//! Tests how a budget is shared and which idle connections are closed, on a paused clock.

#![allow(clippy::unwrap_used, reason = "a test should panic on an unexpected error")]

use std::future::poll_fn;
use std::time::Duration;

use outbound_budget::{Account, Budget, Exhausted, Idle, MemoryBudget, Reservation, Wait};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};

fn take_all(account: &Account) -> Vec<Reservation> {
    std::iter::from_fn(|| account.try_reserve(1).ok()).collect()
}

/// Holds one unit of `account` until it is told to close.
fn idle_connection(account: &Account) -> JoinHandle<()> {
    let idle = Idle::default();
    let held = account.try_reserve(1).unwrap().released_when(&idle);
    tokio::spawn(async move {
        poll_fn(|cx| idle.poll_close(Duration::ZERO, cx.waker())).await;
        drop(held);
    })
}

#[test]
fn thirty_greedy_accounts_leave_some_for_a_quiet_one() {
    let budget = Budget::new(4096);
    let held: Vec<_> = (0..30).map(|_| take_all(&budget.account(2048))).collect();
    assert_eq!(held[..3].iter().map(Vec::len).collect::<Vec<_>>(), [2048, 1024, 113]);
    assert!(budget.account(2048).try_reserve(4).is_ok());
    drop(held);
    assert_eq!(budget.used(), 0);
}

#[test]
fn buffers_leave_headroom_and_do_not_use_optional_memory() {
    let memory = MemoryBudget::new(12_000).account(1200);
    let buffer = || {
        let mut buffer = memory.buffer();
        buffer.try_resize(10).ok().map(|()| buffer)
    };
    let buffers: Vec<_> = std::iter::from_fn(buffer).collect();
    assert_eq!(buffers.len(), 70);
    assert_eq!((memory.required().available(), memory.optional().available()), (100, 400));
}

#[tokio::test(start_paused = true)]
async fn the_heaviest_users_idle_connections_are_closed_first() {
    let budget = Budget::new(16);
    let [light, heavy, newcomer] = [(); 3].map(|()| budget.account(16));
    let oldest = idle_connection(&light);
    sleep(Duration::from_secs(5)).await;
    let _others: Vec<_> = (0..11).map(|_| idle_connection(&heavy)).collect();
    tokio::task::yield_now().await;
    newcomer.reserve(4, Wait::ForIdle).await.unwrap();
    assert!(!oldest.is_finished() && heavy.used() <= 7);
}

#[tokio::test(start_paused = true)]
async fn an_account_at_its_own_limit_closes_only_its_own_connections() {
    let budget = Budget::new(100);
    let (full, other) = (budget.account(1), budget.account(10));
    let others = [(); 3].map(|()| idle_connection(&other));
    let own = idle_connection(&full);
    let _busy = full.reserve(1, Wait::ForIdle).await.unwrap().released_when(&Idle::default());
    assert!(own.is_finished());

    let start = Instant::now();
    assert_eq!(full.reserve(1, Wait::ForIdle).await.err(), Some(Exhausted));
    assert!(start.elapsed() < Duration::from_millis(200));
    assert!(!others.iter().any(JoinHandle::is_finished));
}

#[tokio::test(start_paused = true)]
async fn a_wait_times_out_only_when_no_other_waiter_is_granted() {
    let account = Budget::new(100).account(1);
    let users = [(); 10].map(|()| {
        let account = account.clone();
        tokio::spawn(async move {
            let _held = account.reserve(1, Wait::ForRelease).await.unwrap();
            sleep(Duration::from_secs(50)).await;
        })
    });
    for user in users {
        user.await.unwrap();
    }
    let (_held, start) = (account.try_reserve(1).unwrap(), Instant::now());
    assert!(account.reserve(2, Wait::ForRelease).await.is_err());
    assert_eq!(start.elapsed(), Duration::ZERO, "it could never fit");
    assert!(account.reserve(1, Wait::ForRelease).await.is_err());
    assert_eq!(start.elapsed().as_secs(), 60);
}
