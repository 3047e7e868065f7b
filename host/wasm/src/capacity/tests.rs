use tokio::sync::oneshot::error::TryRecvError;

use super::*;

fn begin(account: &CapacityAccount, bytes: usize) -> Option<Admitted> {
    account.admit(Some(0), bytes, ReservePurpose::NewRequest)
}

fn fill(account: &CapacityAccount, bytes: usize) -> Vec<Admitted> {
    std::iter::from_fn(|| begin(account, bytes)).take(1000).collect()
}

fn is_stopped(call: &mut Admitted) -> bool {
    call.stopped.try_recv() == Err(TryRecvError::Closed)
}

fn idle_name(call: Admitted) -> Option<u32> {
    call.idle.map(|idle| *idle.downcast().unwrap())
}

#[test]
fn the_least_recently_used_idle_instances_are_evicted() {
    let capacity = Capacity::with_limits(800, 800);
    let accounts: Vec<_> = (0..6).map(|_| capacity.account()).collect();
    for (name, account) in (0_u32..).zip(&accounts) {
        account.keep_idle(0, 100, Box::new(name));
    }
    assert_eq!(
        capacity.usage(),
        CapacityUsage { busy_instances: 0, idle_instances: 4, bytes: 400 }
    );
    drop(begin(&capacity.account(), 600).unwrap());
    let names = accounts.iter().map(|account| idle_name(begin(account, 100).unwrap()));
    assert_eq!(names.collect::<Vec<_>>(), [None, None, None, None, Some(4), Some(5)]);
    assert_eq!(capacity.usage().bytes, 0);
}

#[test]
fn an_idle_instance_is_reused_only_by_its_container_and_handler_until_the_second_sweep() {
    let capacity = Capacity::with_limits(800, 800);
    let (own, other) = (capacity.account(), capacity.account());
    own.keep_idle(1, 10, Box::new(1_u32));
    assert_eq!(idle_name(other.admit(Some(1), 10, ReservePurpose::NewRequest).unwrap()), None);
    assert_eq!(idle_name(begin(&own, 10).unwrap()), None);
    own.sweep();
    own.keep_idle(1, 10, Box::new(2_u32));
    other.sweep();
    assert_eq!(capacity.usage().idle_instances, 2);
    own.sweep();
    assert_eq!(capacity.usage().idle_instances, 1);
    assert_eq!(idle_name(own.admit(Some(1), 10, ReservePurpose::NewRequest).unwrap()), Some(2));
}

#[test]
fn small_instances_are_bounded_by_their_mappings() {
    let account = Capacity::with_limits(1 << 30, 700).account();
    let cost = account.cost(1, 7);
    let calls = std::iter::from_fn(|| account.admit(None, cost, ReservePurpose::Continue));
    assert_eq!(calls.take(1000).collect::<Vec<_>>().len(), 87);
}

#[test]
fn only_the_container_that_is_over_its_share_is_refused() {
    let capacity = Capacity::with_limits(800, 800);
    let (greedy, quiet) = (capacity.account(), capacity.account());
    let mut calls = fill(&greedy, 50);
    assert_eq!(calls.len(), 12);
    calls[3].reservation.grow_to(150).unwrap();
    assert_eq!(calls[0].reservation.grow_to(51).unwrap_err().kind, Code::Overloaded);
    assert!(greedy.reserve(1).is_err() && !calls.iter_mut().any(is_stopped));

    let mut own = begin(&quiet, 50).unwrap();
    own.reservation.grow_to(100).unwrap();
    assert_eq!(capacity.usage().bytes, 800);
    let stopped: Vec<_> = (0..12).filter(|at| is_stopped(&mut calls[*at])).collect();
    assert_eq!(stopped, [3], "the largest is enough");
    calls.remove(3);
    own.reservation.grow_to(200).unwrap();
    assert!(begin(&greedy, 50).is_none() && !is_stopped(&mut own));
    drop((calls, own));
    assert_eq!(capacity.usage(), CapacityUsage { busy_instances: 0, idle_instances: 0, bytes: 0 });
}

#[test]
fn containers_that_came_first_cannot_keep_out_a_later_one() {
    let capacity = Capacity::with_limits(8000, 8000);
    let mut calls = Vec::new();
    for _ in 0..100 {
        let own = fill(&capacity.account(), 10);
        assert!(own.len() >= 6 && capacity.usage().bytes <= 8000);
        calls.extend(own);
        calls.retain_mut(|call| !is_stopped(call));
    }
}

#[tokio::test]
async fn a_waiting_request_is_woken_when_memory_is_freed() {
    let account = Capacity::with_limits(800, 800).account();
    let (calls, freed) = (fill(&account, 300), account.freed());
    assert!(begin(&account, 300).is_none());
    drop(calls);
    freed.await;
    assert!(begin(&account, 300).is_some());
}

#[test]
fn a_container_is_near_the_limit_only_with_half_its_share_of_a_half_full_capacity() {
    let capacity = Capacity::with_limits(800, 800);
    let (greedy, quiet) = (capacity.account(), capacity.account());
    let (_quiet, _first) = (begin(&quiet, 10).unwrap(), begin(&greedy, 200).unwrap());
    assert!(!greedy.is_near_memory_limit());
    let _second = begin(&greedy, 100).unwrap();
    assert!(greedy.is_near_memory_limit() && !quiet.is_near_memory_limit());
}
