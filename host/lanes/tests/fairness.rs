use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use outbound_budget::Memory;
use outbound_lanes::{Lanes, spawn, thread_time};
use tokio::task::yield_now;

fn burn(time: Duration) {
    let start = thread_time();
    while thread_time() - start < time {}
}

#[tokio::test]
async fn a_quiet_lane_does_not_wait_for_all_tasks_of_a_busy_one() {
    let (lanes, done) = (Lanes::new(), Arc::new(AtomicUsize::new(0)));
    let (busy, quiet) = (lanes.lane(Memory::current()), lanes.lane(Memory::current()));
    let work = |done: Arc<AtomicUsize>| async move {
        burn(Duration::from_micros(100));
        done.fetch_add(1, Relaxed)
    };
    let many: Vec<_> = (0..200).map(|_| busy.spawn(work(done.clone()))).collect();
    assert!(quiet.spawn(work(done.clone())).await.unwrap() <= 5);
    for task in many {
        task.await.unwrap();
    }
    assert_eq!(done.load(Relaxed), 201);
}

#[tokio::test]
async fn a_heavy_lane_goes_behind_only_when_it_has_company() {
    let (lanes, has_ended) = (Lanes::new(), Arc::new(AtomicBool::new(false)));
    let (heavy, quiet) = (lanes.lane(Memory::current()), lanes.lane(Memory::current()));
    let spin = |polls| async move {
        for _ in 0..polls {
            burn(Duration::from_millis(2));
            yield_now().await;
            if std::thread::current().name() == Some("behind") {
                return true;
            }
        }
        false
    };
    assert!(!heavy.spawn(spin(10)).await.unwrap());
    assert!(heavy.is_heavy() && !heavy.has_company());

    let ending = has_ended.clone();
    let calm = quiet.spawn(async move {
        while !ending.load(Relaxed) {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        std::thread::current().name() != Some("behind")
    });
    assert!(heavy.spawn(spin(500)).await.unwrap());
    has_ended.store(true, Relaxed);
    assert!(calm.await.unwrap());
}

#[tokio::test]
async fn a_task_stays_in_its_parents_lane_and_a_panic_ends_only_its_own() {
    let lane = Lanes::new().lane(Memory::current());
    lane.spawn(async { panic!("on purpose") }).detach();
    let own = lane.clone();
    let child = lane.spawn(async { spawn(async move { own.is_current() }).await });
    assert_eq!(child.await, Some(Some(true)));
    assert_eq!(spawn(async move { lane.is_current() }).await, Some(false));
}
