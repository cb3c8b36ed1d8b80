//! What callers do with the pool, and what must hold however the threads interleave.

use crate::threads::{for_each, set_num_threads};
use loom::cell::UnsafeCell;
use loom::sync::{Condvar, Mutex};
use loom::thread;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

pub struct Scenario {
    pub name: &'static str,
    /// The workers that can be started. Asking for more fails.
    pub workers: usize,
    /// How often an idle worker looks for a job again before it sleeps.
    pub patience: usize,
    /// How often a thread that could go on may be interrupted. Each more costs about ten times.
    pub preemptions: usize,
    pub run: fn(),
}

macro_rules! scenarios {
    ($($run:ident: $workers:literal, $patience:literal, $preemptions:literal;)+) => {
        pub const SCENARIOS: &[Scenario] = &[$(Scenario {
            name: stringify!($run),
            workers: $workers,
            patience: $patience,
            preemptions: $preemptions,
            run: $run,
        }),+];
    };
}

scenarios! {
    jobs_in_a_row: 1, 1, 3;
    a_sleeper_wakes_for_each_job: 1, 0, 3;
    two_sleepers_wake: 2, 0, 1;
    resizing_between_jobs: 2, 0, 1;
    resizing_during_a_job: 2, 0, 1;
    two_callers: 2, 0, 1;
    three_callers: 1, 0, 1;
    nested_calls: 2, 0, 1;
    a_panic_in_any_block: 2, 0, 1;
    panics_that_panic_when_dropped: 1, 0, 3;
    a_worker_that_cannot_start: 1, 0, 3;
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

/// Each block must run once, after the call has begun and before it returns.
fn job_with(blocks: usize, work: impl Fn(usize) + Sync) {
    let runs = Runs::new(blocks);
    for_each(blocks, |block| {
        runs.count(block);
        work(block);
    });
    assert!(runs.counts().all(|runs| runs == 1), "each block runs once");
}

fn job(blocks: usize) {
    job_with(blocks, |_| ());
}

/// A job whose blocks wait for each other, so that a worker that sleeps through it is a deadlock.
fn meeting(threads: usize) {
    let (arrived, all_here) = (Mutex::new(0), Condvar::new());
    job_with(threads, |_| {
        let mut arrived = arrived.lock().unwrap();
        *arrived += 1;
        all_here.notify_all();
        while *arrived < threads {
            arrived = all_here.wait(arrived).unwrap();
        }
    });
}

/// The job of a caller among others: it runs on that caller or on workers, never on another caller.
fn own_job(blocks: usize) {
    let caller = thread::current().id();
    job_with(blocks, |_| {
        let is_worker = crate::stand_ins::thread::is_worker();
        assert!(is_worker || thread::current().id() == caller, "a caller runs another's job");
    });
}

fn jobs_in_a_row() {
    set_num_threads(2);
    job(3);
    job(2);
}

fn a_sleeper_wakes_for_each_job() {
    set_num_threads(2);
    meeting(2);
    meeting(2);
}

fn two_sleepers_wake() {
    set_num_threads(3);
    job(3);
    meeting(3);
}

fn resizing_between_jobs() {
    for threads in [2, 3, 1, 2] {
        set_num_threads(threads);
        job(3);
    }
}

fn resizing_during_a_job() {
    set_num_threads(3);
    let resizer = thread::spawn(|| set_num_threads(2));
    job(3);
    job(3);
    resizer.join().unwrap();
}

fn callers(count: usize, threads: usize) {
    set_num_threads(threads);
    let others = Vec::from_iter((1..count).map(|_| thread::spawn(move || own_job(threads))));
    own_job(threads);
    others.into_iter().for_each(|other| other.join().unwrap());
}

fn two_callers() {
    callers(2, 3);
}

fn three_callers() {
    callers(3, 2);
}

fn nested_calls() {
    set_num_threads(3);
    job_with(3, |_| job(2));
}

/// The panic reaches the caller after all work has stopped, and the pool goes on.
fn a_panic_in_any_block() {
    set_num_threads(3);
    let runs = Runs::new(3);
    let failure = panic::catch_unwind(AssertUnwindSafe(|| {
        for_each(3, |block| {
            runs.count(block);
            if block > 0 {
                // Unlike `panic!`, this prints nothing.
                panic::resume_unwind(Box::new(block));
            }
        });
    }));
    assert!(failure.is_err_and(|payload| payload.is::<usize>()));
    assert!(runs.counts().all(|runs| runs <= 1));
    job(2);
}

/// Of two panics only one can reach the caller. Dropping the other must not unwind out of a job
/// that a worker is still in, nor end a worker.
fn panics_that_panic_when_dropped() {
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
    set_num_threads(2);
    let runs = Runs::new(2);
    let failure = panic::catch_unwind(AssertUnwindSafe(|| {
        for_each(2, |block| {
            runs.count(block);
            panic::resume_unwind(Box::new(Fuse(&DROPS)));
        });
    }));
    DROPS.store(1, Relaxed);
    assert!(failure.is_err() && runs.counts().all(|runs| runs <= 1));
    meeting(2);
}

fn a_worker_that_cannot_start() {
    set_num_threads(3);
    job(4);
}
