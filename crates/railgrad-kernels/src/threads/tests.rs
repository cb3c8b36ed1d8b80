//! The pool on real threads. `tools/pool-model` tries the interleavings.

use super::team::{MAX_JOBS, TEAM_SIZE};
use super::{ThreadPool, for_each, in_current_pool, num_threads};
use crate::testing::at_every_thread_count;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Barrier, Mutex};
use std::time::Duration;
use std::{panic, thread};

fn assert_each_block_runs_once(blocks: usize) {
    let runs: Vec<_> = (0..blocks).map(|_| AtomicUsize::new(0)).collect();
    for_each(blocks, |block| _ = runs[block].fetch_add(1, Relaxed));
    assert!(runs.iter().all(|count| count.load(Relaxed) == 1));
}

/// A job that ends only if `threads` threads are in it at once.
fn meet(threads: usize, work: impl Fn() + Sync) {
    let barrier = Barrier::new(threads);
    for_each(threads, |_| {
        barrier.wait();
        work();
    });
}

fn is_worker() -> bool {
    thread::current().name().is_some_and(|name| name.starts_with("railgrad-"))
}

#[test]
fn nested_and_concurrent_callers_each_finish_their_own_job() {
    let callers = |run: &(dyn Fn(fn()) + Sync)| {
        thread::scope(|scope| {
            for _ in 0..3 {
                scope.spawn(|| run(|| (0..300).for_each(assert_each_block_runs_once)));
                scope.spawn(|| run(|| for_each(50, assert_each_block_runs_once)));
            }
        });
    };
    at_every_thread_count(|| callers(&|body| body()));
    let several_teams = ThreadPool::new(2 * TEAM_SIZE + 3);
    callers(&|body| several_teams.run(body));
}

#[test]
fn a_panic_reaches_the_caller_and_the_pool_goes_on() {
    at_every_thread_count(|| {
        let failed = panic::catch_unwind(|| for_each(64, |block| assert!(block != 63, "last")));
        assert_eq!(failed.unwrap_err().downcast_ref::<&str>(), Some(&"last"));
        assert_each_block_runs_once(64);
    });
    ThreadPool::new(2).run(|| {
        for _ in 0..=MAX_JOBS {
            assert!(
                panic::catch_unwind(|| meet(2, || panic::resume_unwind(Box::new(())))).is_err()
            );
        }
    });
}

#[test]
fn every_sleeper_of_several_teams_wakes_and_knows_its_pool() {
    let threads = 2 * TEAM_SIZE + 3;
    ThreadPool::new(threads).run(|| {
        for needed in [threads, 2, TEAM_SIZE + 1, threads] {
            meet(needed, || assert_eq!(num_threads(), threads));
            thread::sleep(Duration::from_millis(20));
        }
    });
}

#[test]
fn a_second_caller_gets_the_workers_that_the_first_leaves_free() {
    let pool = ThreadPool::new(4);
    let has_begun = Barrier::new(3);
    let may_end = Barrier::new(3);
    thread::scope(|scope| {
        let hold_a_worker = || _ = [&has_begun, &may_end].map(Barrier::wait);
        scope.spawn({
            let pool = &pool;
            move || pool.run(|| meet(2, hold_a_worker))
        });
        has_begun.wait();
        pool.run(|| meet(3, || ()));
        may_end.wait();
    });
}

#[test]
fn a_long_job_does_not_keep_the_workers_from_a_later_one() {
    let pool = ThreadPool::new(2);
    let has_worker = AtomicBool::new(false);
    let is_served = AtomicBool::new(false);
    thread::scope(|scope| {
        let endless = |_| {
            has_worker.fetch_or(is_worker(), Relaxed);
            if is_served.load(Relaxed) {
                panic::resume_unwind(Box::new(()));
            }
            thread::yield_now();
        };
        let pool = &pool;
        let first = scope.spawn(move || pool.run(|| for_each(usize::MAX / 4, endless)));
        while !has_worker.load(Relaxed) {
            thread::yield_now();
        }
        pool.run(|| meet(2, || ()));
        is_served.store(true, Relaxed);
        assert!(first.join().is_err());
    });
}

#[test]
fn callers_beyond_the_slots_finish_and_none_runs_the_blocks_of_another() {
    let pool = ThreadPool::new(3);
    let all_are_in = Barrier::new(MAX_JOBS + 2);
    let call = || {
        let caller = thread::current().id();
        let has_waited = AtomicBool::new(false);
        for_each(9, |_| {
            if thread::current().id() != caller {
                assert!(is_worker());
                // The caller must get a block too.
                while !has_waited.load(Relaxed) {
                    thread::yield_now();
                }
            } else if !has_waited.swap(true, Relaxed) {
                all_are_in.wait();
            }
        });
    };
    thread::scope(|scope| (0..MAX_JOBS + 2).for_each(|_| _ = scope.spawn(|| pool.run(call))));
}

#[test]
fn runs_nest_and_unwind() {
    let outer = ThreadPool::new(3);
    let inner = ThreadPool::new(1000);
    outer.run(|| {
        assert_eq!(inner.run(|| [num_threads(), outer.run(num_threads)]), [256, 3]);
        assert!(panic::catch_unwind(|| inner.run(|| panic!("inside"))).is_err());
        meet(3, || inner.run(|| assert_each_block_runs_once(9)));
        assert_eq!(num_threads(), 3);
    });
}

#[test]
fn dropping_a_pool_ends_its_workers() {
    thread_local!(static HELD: Mutex<Option<Arc<()>>> = const { Mutex::new(None) });
    let token = Arc::new(());
    let pool = ThreadPool::new(4);
    let hold = || HELD.with(|held| *held.lock().unwrap() = is_worker().then(|| token.clone()));
    pool.run(|| meet(4, hold));
    assert_eq!(Arc::strong_count(&token), 4);
    drop(pool);
    assert_eq!(Arc::strong_count(&token), 1);
}

#[test]
fn work_outlives_its_pool_even_if_a_worker_drops_that() {
    let shared = Mutex::new(None);
    let pool = ThreadPool::new(2);
    let work = pool.run(|| {
        in_current_pool(|| {
            meet(2, || drop(is_worker().then(|| shared.lock().unwrap().take())));
            assert_each_block_runs_once(9);
            num_threads()
        })
    });
    *shared.lock().unwrap() = Some(pool);
    assert_eq!(work(), 1);
}
