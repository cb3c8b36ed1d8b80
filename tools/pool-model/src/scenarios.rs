//! What callers do with a pool, and what must hold however the threads interleave.

use crate::scheduler::Scheduler;
use crate::stand_ins::thread::is_worker;
use crate::world::world;
use loom::cell::UnsafeCell;
use loom::sync::{Condvar, Mutex};
use loom::thread::{self, JoinHandle};
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

type Pool = Arc<Scheduler>;

pub struct Scenario {
    pub name: &'static str,
    /// The size of the pool.
    pub threads: usize,
    /// The workers that can be started. Asking for more fails.
    pub workers: usize,
    /// How often an idle worker looks for a job again before it sleeps.
    pub patience: usize,
    /// How often a thread that could go on may be interrupted. Each more costs about ten times.
    pub preemptions: usize,
    pub run: fn(&Pool),
}

macro_rules! scenarios {
    ($($run:ident { $($field:ident: $value:literal),+ })+) => {
        pub const SCENARIOS: &[Scenario] =
            &[$(Scenario { name: stringify!($run), run: $run, $($field: $value),+ }),+];
    };
}

scenarios! {
    a_sleeper_wakes_for_each_job { threads: 2, workers: 1, patience: 0, preemptions: 3 }
    jobs_in_a_row { threads: 2, workers: 1, patience: 1, preemptions: 2 }
    two_sleepers_wake { threads: 3, workers: 2, patience: 0, preemptions: 1 }
    resizing_between_jobs { threads: 2, workers: 2, patience: 0, preemptions: 1 }
    resizing_during_a_job { threads: 3, workers: 2, patience: 0, preemptions: 1 }
    two_callers { threads: 3, workers: 2, patience: 0, preemptions: 1 }
    two_callers_both_get_the_worker { threads: 2, workers: 1, patience: 0, preemptions: 1 }
    a_caller_does_not_wait_for_another { threads: 2, workers: 1, patience: 0, preemptions: 1 }
    more_callers_than_slots { threads: 2, workers: 0, patience: 0, preemptions: 2 }
    nested_calls { threads: 2, workers: 1, patience: 0, preemptions: 1 }
    a_panic_in_any_block { threads: 3, workers: 2, patience: 0, preemptions: 1 }
    panics_that_panic_when_dropped { threads: 2, workers: 1, patience: 0, preemptions: 2 }
    a_worker_that_cannot_start { threads: 3, workers: 1, patience: 0, preemptions: 2 }
    dropping_after_a_job { threads: 3, workers: 2, patience: 0, preemptions: 1 }
    dropping_during_a_job { threads: 2, workers: 1, patience: 0, preemptions: 3 }
    dropping_inside_a_block { threads: 2, workers: 1, patience: 0, preemptions: 3 }
}

/// How often each block ran, in plain memory: loom reports any two accesses that nothing orders.
struct Runs(Vec<UnsafeCell<usize>>);

// SAFETY: loom checks each access.
unsafe impl Sync for Runs {}

impl Runs {
    fn new(blocks: usize) -> Self {
        Self((0..blocks).map(|_| UnsafeCell::new(0)).collect())
    }

    fn count(&self, block: usize) {
        // SAFETY: loom checks the access.
        self.0[block].with_mut(|runs| unsafe { *runs += 1 });
    }

    fn counts(&self) -> impl Iterator<Item = usize> {
        // SAFETY: loom checks the access.
        self.0.iter().map(|runs| runs.with_mut(|runs| unsafe { *runs }))
    }
}

/// Each block must run once, after the call has begun and before it returns, on the caller or on a
/// worker and never on another caller.
fn job_with(pool: &Pool, blocks: usize, work: impl Fn(usize) + Sync) {
    let runs = Runs::new(blocks);
    let caller = thread::current().id();
    pool.fork(blocks, &|block| {
        assert!(is_worker() || thread::current().id() == caller, "a caller runs another's block");
        runs.count(block);
        work(block);
    });
    assert!(runs.counts().all(|runs| runs == 1), "each block runs once");
}

fn job(pool: &Pool, blocks: usize) {
    job_with(pool, blocks, |_| ());
}

/// Opens once it has been counted down to zero.
struct Latch {
    count: Mutex<usize>,
    opened: Condvar,
}

impl Latch {
    fn new(count: usize) -> Self {
        Self { count: Mutex::new(count), opened: Condvar::new() }
    }

    /// Counts down by `arrivals`, and waits for the rest.
    fn pass(&self, arrivals: usize) {
        let mut count = self.count.lock().unwrap();
        *count -= arrivals;
        if *count == 0 {
            self.opened.notify_all();
        }
        while *count > 0 {
            count = self.opened.wait(count).unwrap();
        }
    }
}

/// A job whose blocks wait for each other, so that a worker that does not come is a deadlock.
fn meeting(pool: &Pool, threads: usize) {
    let all_here = Latch::new(threads);
    job_with(pool, threads, |_| all_here.pass(1));
}

fn spawn(pool: &Pool, call: impl FnOnce(&Pool) + 'static) -> JoinHandle<()> {
    let pool = pool.clone();
    thread::spawn(move || call(&pool))
}

/// Runs `call` on `count` threads at once.
fn callers(pool: &Pool, count: usize, call: fn(&Pool)) {
    let others = Vec::from_iter((1..count).map(|_| spawn(pool, call)));
    call(pool);
    others.into_iter().for_each(|other| other.join().unwrap());
}

fn assert_no_worker_is_left() {
    assert_eq!(world().ended.get(), world().workers.borrow().len(), "a worker outlives its pool");
}

fn a_sleeper_wakes_for_each_job(pool: &Pool) {
    meeting(pool, 2);
    meeting(pool, 2);
}

fn jobs_in_a_row(pool: &Pool) {
    job(pool, 3);
    job(pool, 2);
}

/// The caller wakes one, which has to wake the other.
fn two_sleepers_wake(pool: &Pool) {
    meeting(pool, 3);
}

fn resizing_between_jobs(pool: &Pool) {
    for threads in [2, 1, 3] {
        pool.resize(threads);
        job(pool, threads.max(2));
    }
}

fn resizing_during_a_job(pool: &Pool) {
    let resizer = spawn(pool, |pool| pool.resize(2));
    job(pool, 3);
    resizer.join().unwrap();
}

fn two_callers(pool: &Pool) {
    callers(pool, 2, |pool| job(pool, 2));
}

fn two_callers_both_get_the_worker(pool: &Pool) {
    callers(pool, 2, |pool| meeting(pool, 2));
}

/// The blocks of one job cannot end before the other job has.
fn a_caller_does_not_wait_for_another(pool: &Pool) {
    let is_over = Arc::new(Latch::new(1));
    let awaited = is_over.clone();
    let other = spawn(pool, move |pool| job_with(pool, 2, |_| awaited.pass(0)));
    job(pool, 2);
    is_over.pass(1);
    other.join().unwrap();
}

fn more_callers_than_slots(pool: &Pool) {
    callers(pool, 3, |pool| job(pool, 2));
}

/// Three jobs on two slots. The library runs the inner ones serially, but need not for safety.
fn nested_calls(pool: &Pool) {
    job_with(pool, 2, |_| job(pool, 2));
}

/// The panic reaches the caller after all work has stopped, and the pool goes on.
fn a_panic_in_any_block(pool: &Pool) {
    let runs = Runs::new(3);
    let failure = panic::catch_unwind(AssertUnwindSafe(|| {
        pool.fork(3, &|block| {
            runs.count(block);
            if block > 0 {
                // Unlike `panic!`, this prints nothing.
                panic::resume_unwind(Box::new(block));
            }
        });
    }));
    assert!(failure.is_err_and(|payload| payload.is::<usize>()));
    assert!(runs.counts().all(|runs| runs <= 1));
    job(pool, 2);
}

/// Of two panics only one can reach the caller. Dropping the other must not unwind out of a job
/// that a worker is still in, nor end a worker.
fn panics_that_panic_when_dropped(pool: &Pool) {
    struct Fuse<'a>(&'a AtomicUsize);
    impl Drop for Fuse<'_> {
        fn drop(&mut self) {
            if self.0.fetch_add(1, Relaxed) == 0 {
                panic::resume_unwind(Box::new(()));
            }
        }
    }
    static DROPS: AtomicUsize = AtomicUsize::new(0);
    DROPS.store(0, Relaxed);
    let runs = Runs::new(2);
    let failure = panic::catch_unwind(AssertUnwindSafe(|| {
        pool.fork(2, &|block| {
            runs.count(block);
            panic::resume_unwind(Box::new(Fuse(&DROPS)));
        });
    }));
    DROPS.store(1, Relaxed);
    assert!(failure.is_err() && runs.counts().all(|runs| runs <= 1));
    meeting(pool, 2);
}

fn a_worker_that_cannot_start(pool: &Pool) {
    job(pool, 4);
}

fn dropping_after_a_job(pool: &Pool) {
    job(pool, 3);
    pool.stop();
    assert_no_worker_is_left();
    job(pool, 3);
}

/// As when a loader's thread outlives the pool that it started in.
fn dropping_during_a_job(pool: &Pool) {
    let loader = spawn(pool, |pool| job(pool, 2));
    pool.stop();
    assert_no_worker_is_left();
    loader.join().unwrap();
    assert_no_worker_is_left();
}

fn dropping_inside_a_block(pool: &Pool) {
    job_with(pool, 2, |block| {
        if block == 1 {
            pool.stop();
        }
    });
}
