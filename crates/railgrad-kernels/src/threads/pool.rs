//! The thread pool: fork and join in about a microsecond, with the caller working too.
//!
//! There is one job slot. A caller that finds it taken, because the call is nested or another
//! thread got there first, runs its job alone. So no caller ever waits for, or runs, another's job.

use std::any::Any;
use std::marker::PhantomData;
use std::ops::Range;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize};
use std::sync::{Mutex, PoisonError};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

/// The most threads that work on one job.
const MAX_THREADS: usize = 256;

/// How long an idle worker looks for the next job before it sleeps. Waking it costs about 50 µs,
/// so this should bridge the serial stretches of a training step.
const STAY_AWAKE: Duration = Duration::from_micros(500);

/// Spins between two offers of the core to other threads, which matter once cores are overbooked.
const SPINS_PER_YIELD: u32 = 128;

// The state word: the count of workers inside the job, whether more may enter, and the job's number.
const INSIDE: u64 = OPEN - 1;
const OPEN: u64 = 1 << 16;
const NEXT_JOB: u64 = OPEN << 1;

/// Keeps a value off its neighbours' cache lines.
#[repr(align(128))]
struct Padded<T>(T);

static THREADS: AtomicUsize = AtomicUsize::new(0);
static STATE: Padded<AtomicU64> = Padded(AtomicU64::new(0));
static JOB: AtomicPtr<Job> = AtomicPtr::new(std::ptr::null_mut());
/// Whoever holds this lock owns the job slot. Worker `i` has seat `i + 1`; the caller has seat 0.
static WORKERS: Padded<Mutex<Vec<Thread>>> = Padded(Mutex::new(Vec::new()));
static SEATS: [Padded<Seat>; MAX_THREADS] =
    [const { Padded(Seat { next_block: AtomicUsize::new(0), asleep: AtomicBool::new(false) }) };
        MAX_THREADS];

struct Seat {
    next_block: AtomicUsize,
    asleep: AtomicBool,
}

/// The number of threads that an op may use, the calling one included.
///
/// It is `RAILGRAD_NUM_THREADS` if that is set, and otherwise what the process's CPU affinity and
/// quota allow.
///
/// # Panics
/// If the variable is not a positive number.
#[inline]
pub fn num_threads() -> usize {
    match THREADS.load(Relaxed) {
        0 => {
            // A `set_num_threads` that came in between wins.
            let _ = THREADS.compare_exchange(0, default_threads(), Relaxed, Relaxed);
            THREADS.load(Relaxed)
        }
        threads => threads,
    }
}

#[cold]
fn default_threads() -> usize {
    let threads = match std::env::var("RAILGRAD_NUM_THREADS").unwrap_or_default().trim() {
        "" => thread::available_parallelism().unwrap_or(std::num::NonZero::<usize>::MIN),
        text => text.parse().unwrap_or_else(|_| {
            panic!("RAILGRAD_NUM_THREADS must be a positive number, but is {text:?}")
        }),
    };
    threads.get().min(MAX_THREADS)
}

/// Sets the number of threads that an op may use, up to 256, for the whole process. Results never
/// depend on it.
///
/// # Panics
/// If `threads` is 0.
#[track_caller]
pub fn set_num_threads(threads: usize) {
    assert!(threads > 0, "set_num_threads: there must be at least one thread");
    THREADS.store(threads.min(MAX_THREADS), Relaxed);
}

/// Calls `work` once with each number below `blocks`, on any threads, and waits for all.
///
/// Each thread starts on its own share of the blocks and then helps with the others', so that
/// consecutive ops on the same data find it in the same core's cache. A panic reaches the caller.
#[inline]
pub fn for_each(blocks: usize, work: impl Fn(usize) + Sync) {
    match blocks {
        0 => {}
        1 => work(0),
        _ => fork(blocks, &work),
    }
}

/// Calls `work` with consecutive ranges of at most `grain` that cover `0..len`, as [`for_each`].
#[inline]
pub fn for_each_range(len: usize, grain: usize, work: impl Fn(Range<usize>) + Sync) {
    let grain = grain.max(1);
    let blocks = if len <= grain { len.min(1) } else { len.div_ceil(grain) };
    for_each(blocks, |block| work(block * grain..len.min((block + 1) * grain)));
}

/// Calls `work` with the position and the contents of each chunk of `values`, as [`for_each`].
pub fn for_each_chunk<T: Send>(
    values: &mut [T],
    grain: usize,
    work: impl Fn(usize, &mut [T]) + Sync,
) {
    let len = values.len();
    let values = Disjoint::new(values);
    // SAFETY: the ranges do not overlap.
    for_each_range(len, grain, |range| work(range.start, unsafe { values.slice(range) }));
}

/// A mutable slice that threads share by keeping to different parts.
pub(crate) struct Disjoint<'a, T>(*mut T, usize, PhantomData<&'a mut [T]>);

// SAFETY: sharing only hands out parts, each to one thread.
unsafe impl<T: Send> Sync for Disjoint<'_, T> {}

impl<'a, T> Disjoint<'a, T> {
    pub(crate) fn new(values: &'a mut [T]) -> Self {
        Self(values.as_mut_ptr(), values.len(), PhantomData)
    }

    /// # Safety
    /// No other slice that is in use overlaps `range`.
    #[inline]
    pub(crate) unsafe fn slice(&self, range: Range<usize>) -> &'a mut [T] {
        assert!(range.start <= range.end && range.end <= self.1);
        // SAFETY: in bounds, and exclusive by the caller's promise.
        unsafe { std::slice::from_raw_parts_mut(self.0.add(range.start), range.len()) }
    }
}

struct Job<'a> {
    work: &'a (dyn Fn(usize) + Sync),
    blocks: usize,
    threads: usize,
    /// All are kept until the job is over, since dropping one runs code that may panic too.
    panics: Mutex<Vec<Box<dyn Any + Send>>>,
}

impl Job<'_> {
    fn first_block(&self, seat: usize) -> usize {
        (self.blocks as u64 * seat as u64).div_ceil(self.threads as u64) as usize
    }

    /// Works off the share of `seat`, and then what is left of the others.
    fn help(&self, seat: usize) {
        let outcome = panic::catch_unwind(AssertUnwindSafe(|| {
            for seat in (seat..self.threads).chain(0..seat) {
                let (next, end) = (&SEATS[seat].0.next_block, self.first_block(seat + 1));
                while next.load(Relaxed) < end {
                    let block = next.fetch_add(1, Relaxed);
                    if block < end {
                        (self.work)(block);
                    }
                }
            }
        }));
        if let Err(payload) = outcome {
            SEATS[..self.threads]
                .iter()
                .for_each(|seat| seat.0.next_block.store(self.blocks, Relaxed));
            self.panics.lock().unwrap_or_else(PoisonError::into_inner).push(payload);
        }
    }
}

fn fork(blocks: usize, work: &(dyn Fn(usize) + Sync)) {
    let threads = num_threads().min(blocks);
    let Some(mut workers) = (threads > 1).then(|| WORKERS.0.try_lock().ok()).flatten() else {
        return (0..blocks).for_each(work);
    };
    // Where threads cannot be had, the shares of the missing ones go to those that exist.
    while workers.len() + 1 < threads {
        let seat = workers.len() + 1;
        let builder = thread::Builder::new().name(format!("railgrad-{seat}"));
        let Ok(handle) = builder.spawn(move || serve(seat)) else { break };
        workers.push(handle.thread().clone());
    }

    let job = Job { work, blocks, threads, panics: Mutex::new(Vec::new()) };
    for (index, seat) in SEATS[..threads].iter().enumerate() {
        seat.0.next_block.store(job.first_block(index), Relaxed);
    }
    JOB.store((&raw const job).cast_mut().cast(), Relaxed);
    STATE.0.fetch_add(NEXT_JOB + OPEN, SeqCst);
    for (worker, seat) in workers.iter().zip(&SEATS[1..threads]) {
        if seat.0.asleep.load(SeqCst) {
            worker.unpark();
        }
    }

    job.help(0);
    STATE.0.fetch_and(!OPEN, Relaxed);
    let mut spins = 0;
    while STATE.0.load(Acquire) & INSIDE != 0 {
        pause(&mut spins);
    }
    drop(workers);
    let panics = job.panics.into_inner().unwrap_or_else(PoisonError::into_inner);
    let first = panics.into_iter().next();
    if let Some(payload) = first {
        panic::resume_unwind(payload);
    }
}

/// A worker's life: enter each job once, and sleep when none has needed it for a while.
fn serve(seat: usize) {
    let (mut done, mut idle_since, mut spins) = (0, Instant::now(), 0);
    let is_new = |state: u64, done: u64| state & OPEN != 0 && state / NEXT_JOB != done;
    loop {
        let state = STATE.0.load(Relaxed);
        if is_new(state, done) {
            if STATE.0.compare_exchange_weak(state, state + 1, Acquire, Relaxed).is_err() {
                continue;
            }
            // SAFETY: the job was open when this worker entered, and its caller does not return
            // before the count of workers inside is back at zero.
            let job = unsafe { &*JOB.load(Relaxed) };
            let needed = seat < job.threads;
            if needed {
                job.help(seat);
            }
            STATE.0.fetch_sub(1, Release);
            done = state / NEXT_JOB;
            if needed {
                idle_since = Instant::now();
            }
        } else if pause(&mut spins) && idle_since.elapsed() > STAY_AWAKE {
            // Either this sees the next job, or its caller sees the flag.
            SEATS[seat].0.asleep.store(true, SeqCst);
            if !is_new(STATE.0.load(SeqCst), done) {
                thread::park();
                idle_since = Instant::now();
            }
            SEATS[seat].0.asleep.store(false, Relaxed);
        }
    }
}

/// One step of a busy wait. Says whether it offered the core to another thread.
fn pause(spins: &mut u32) -> bool {
    *spins = (*spins + 1) % SPINS_PER_YIELD;
    if *spins == 0 {
        thread::yield_now()
    } else {
        std::hint::spin_loop()
    }
    *spins == 0
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::at_every_thread_count;

    fn assert_each_block_runs_once(blocks: usize) {
        let runs: Vec<_> = (0..blocks).map(|_| AtomicUsize::new(0)).collect();
        for_each(blocks, |block| _ = runs[block].fetch_add(1, Relaxed));
        assert!(runs.iter().all(|count| count.load(Relaxed) == 1));
    }

    #[test]
    fn nested_and_concurrent_callers_each_finish_their_own_job() {
        at_every_thread_count(|| {
            thread::scope(|scope| {
                for _ in 0..3 {
                    scope.spawn(|| (0..300).for_each(assert_each_block_runs_once));
                    scope.spawn(|| for_each(50, assert_each_block_runs_once));
                }
            });
        });
    }

    #[test]
    fn a_panic_reaches_the_caller_and_the_pool_goes_on() {
        at_every_thread_count(|| {
            let failed = panic::catch_unwind(|| for_each(64, |block| assert!(block != 63, "last")));
            assert_eq!(failed.unwrap_err().downcast_ref::<&str>(), Some(&"last"));
            assert_each_block_runs_once(64);
        });
    }
}
