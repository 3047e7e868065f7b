use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use outbound_budget::Memory;
use outbound_scheduler::{Scheduler, spawn, thread_time};
use tokio::task::yield_now;

fn burn(time: Duration) {
    let start = thread_time();
    while thread_time() - start < time {}
}

#[tokio::test]
async fn a_quiet_queue_does_not_wait_for_all_tasks_of_a_busy_one() {
    let (scheduler, done) = (Scheduler::new(), Arc::new(AtomicUsize::new(0)));
    let (busy, quiet) =
        (scheduler.task_queue(Memory::current()), scheduler.task_queue(Memory::current()));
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
async fn a_heavy_queue_moves_to_the_background_only_under_contention() {
    let (scheduler, has_ended) = (Scheduler::new(), Arc::new(AtomicBool::new(false)));
    let (heavy, quiet) =
        (scheduler.task_queue(Memory::current()), scheduler.task_queue(Memory::current()));
    let spin = |polls| async move {
        for _ in 0..polls {
            burn(Duration::from_millis(2));
            yield_now().await;
            if std::thread::current().name() == Some("background") {
                return true;
            }
        }
        false
    };
    assert!(!heavy.spawn(spin(10)).await.unwrap());
    assert!(heavy.is_heavy() && !heavy.is_contended());

    let ending = has_ended.clone();
    let calm = quiet.spawn(async move {
        while !ending.load(Relaxed) {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        std::thread::current().name() != Some("background")
    });
    assert!(heavy.spawn(spin(500)).await.unwrap());
    has_ended.store(true, Relaxed);
    assert!(calm.await.unwrap());
}

#[tokio::test]
async fn a_task_inherits_its_parents_queue_and_a_panic_ends_only_that_task() {
    let task_queue = Scheduler::new().task_queue(Memory::current());
    task_queue.spawn(async { panic!("on purpose") }).detach();
    let own = task_queue.clone();
    let child = task_queue.spawn(async { spawn(async move { own.is_current() }).await });
    assert_eq!(child.await, Some(Some(true)));
    assert_eq!(spawn(async move { task_queue.is_current() }).await, Some(false));
}
