//! A fork-join scheduler whose callers share its workers. Fork and join take about a microsecond.
//!
//! A caller puts its job in a free slot, opens a gate to it for each team, and works on it too. Then
//! it closes the gates and waits for the workers inside, each of which has at most one of its blocks
//! to finish. So a caller never runs or waits for another's blocks, and needs no worker to turn up.
//!
//! A worker that has several jobs open to it takes a block of each in turn. An idle one spins for a
//! while and then parks. Wake-ups spread as a tree: each thread that joins a job wakes a few more.

use super::job::{Job, MAX_THREADS, Share};
use super::team::{Gate, MAX_JOBS, TEAM_SIZE, Team};
use crate::memory::Padded;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize, fence};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, TryLockError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{array, hint, mem, ptr};

/// How long an idle worker spins before it parks. Waking it costs about 50 µs, so this should
/// bridge the serial stretches of a training step.
const STAY_AWAKE: Duration = Duration::from_micros(500);

/// Spins between two offers of the core to other threads, which matter once cores are overbooked.
const SPINS_PER_YIELD: u32 = 128;

/// The sleepers that a thread wakes on joining a job. More make the tree flatter, and hold that
/// thread up by a system call each.
const FAN_OUT: usize = 2;

pub(super) struct Scheduler {
    /// The threads that a job may use, its caller included.
    threads: AtomicUsize,
    /// The length of `workers`, for callers to read without its lock.
    started: AtomicUsize,
    is_stopped: AtomicBool,
    workers: Mutex<Vec<JoinHandle<()>>>,
    slots: [Slot; MAX_JOBS],
    teams: Box<[Team]>,
}

/// Room for one open job.
struct Slot {
    /// Whoever holds this lock owns the slot. The memory is reused, so a fork allocates nothing.
    shares: Padded<Mutex<Vec<Padded<Share>>>>,
    /// On its caller's stack. Only a thread inside one of the slot's gates may follow it.
    job: Padded<AtomicPtr<Job<'static>>>,
}

impl Slot {
    fn try_claim(&self) -> Option<MutexGuard<'_, Vec<Padded<Share>>>> {
        match self.shares.try_lock() {
            Ok(shares) => Some(shares),
            // The last job passed a panic on, after all of its work had stopped.
            Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
            Err(TryLockError::WouldBlock) => None,
        }
    }
}

impl Scheduler {
    /// Workers start when a job first needs them, and live until [`stop`](Self::stop).
    pub(super) fn new(threads: usize) -> Arc<Self> {
        Arc::new(Self {
            threads: AtomicUsize::new(threads.min(MAX_THREADS)),
            started: AtomicUsize::new(0),
            is_stopped: AtomicBool::new(false),
            workers: Mutex::new(Vec::new()),
            slots: array::from_fn(|_| Slot {
                shares: Padded(Mutex::new(Vec::new())),
                job: Padded(AtomicPtr::new(ptr::null_mut())),
            }),
            teams: (0..MAX_THREADS.div_ceil(TEAM_SIZE)).map(|_| Team::new()).collect(),
        })
    }

    #[inline]
    pub(super) fn threads(&self) -> usize {
        self.threads.load(Relaxed)
    }

    /// Applies from the next job on. Workers beyond the count stay parked.
    pub(super) fn resize(&self, threads: usize) {
        self.threads.store(threads.min(MAX_THREADS), Relaxed);
    }

    /// Calls `work` once with each number below `blocks`, and waits for all. A caller that finds
    /// every slot taken runs its job alone.
    pub(super) fn fork(self: &Arc<Self>, blocks: usize, work: &(dyn Fn(usize) + Sync)) {
        let threads = self.threads();
        let needed = threads.min(blocks);
        let claim = |slot: usize| Some((slot, self.slots[slot].try_claim()?));
        let claimed = if needed > 1 { (0..MAX_JOBS).find_map(claim) } else { None };
        let Some((slot, mut shares)) = claimed else { return (0..blocks).for_each(work) };

        // The same few workers have the last op's data in their caches. But beside another job
        // they may be busy, and then any will do.
        let is_alone = self.teams[0].gates.iter().all(Gate::is_idle);
        let invited = if is_alone { needed } else { threads };
        if self.started.load(Relaxed) + 1 < invited {
            self.start_workers(invited);
        }

        let job = Job::new(work, blocks, needed, &mut shares);
        let teams = &self.teams[..invited.div_ceil(TEAM_SIZE)];
        let gates = || teams.iter().map(|team| &team.gates[slot]);
        self.slots[slot].job.store((&raw const job).cast_mut().cast(), Relaxed);
        // Nothing may unwind from here until the gates are idle again.
        gates().for_each(|gate| gate.open(invited));
        // Pairs with the fence of a worker that goes to sleep.
        fence(SeqCst);
        self.wake(invited);

        let _ = job.help(0, || false);
        gates().for_each(Gate::close);
        let mut spinner = Spinner::default();
        for gate in gates() {
            while !gate.is_idle() {
                spinner.spin();
            }
        }
        job.finish();
    }

    /// Ends the workers, and waits for them. Jobs that are open, or come later, fall to their callers.
    pub(super) fn stop(&self) {
        self.resize(1);
        self.is_stopped.store(true, Relaxed);
        let workers = mem::take(&mut *self.workers.lock().unwrap_or_else(PoisonError::into_inner));
        workers.iter().for_each(|worker| worker.thread().unpark());
        for worker in workers {
            // A block may drop the pool that it runs on.
            if worker.thread().id() != thread::current().id() {
                let _ = worker.join();
            }
        }
    }

    /// Starts the missing workers below `threads`. The share of one that cannot start gets stolen.
    #[cold]
    fn start_workers(self: &Arc<Self>, threads: usize) {
        let mut workers = self.workers.lock().unwrap_or_else(PoisonError::into_inner);
        while workers.len() + 1 < threads && !self.is_stopped.load(Relaxed) {
            let thread = workers.len() + 1;
            let scheduler = Arc::clone(self);
            let builder = thread::Builder::new().name(format!("railgrad-{thread}"));
            let Ok(worker) = builder.spawn(move || scheduler.serve(thread)) else { break };
            workers.push(worker);
        }
        self.started.store(workers.len(), Relaxed);
    }

    /// Wakes up to [`FAN_OUT`] of the sleepers below `invited`.
    fn wake(&self, invited: usize) {
        let mut woken = 0;
        for (team, first) in self.teams.iter().zip((0..invited).step_by(TEAM_SIZE)) {
            while woken < FAN_OUT && team.wake_one(invited - first) {
                woken += 1;
            }
        }
    }

    /// A worker's life.
    fn serve(&self, thread: usize) {
        let team = &self.teams[thread / TEAM_SIZE];
        while self.wait_for_job(team, thread) {
            for (slot, gate) in team.gates.iter().enumerate() {
                let Some(invited) = gate.enter(thread) else { continue };
                // SAFETY: the gate was open when this thread entered, so the pointer is to a live
                // job, and its caller does not return before this thread has left.
                let job = unsafe { &*self.slots[slot].job.load(Relaxed) };
                if !job.is_drained() {
                    self.wake(invited);
                }
                if job.help(thread, || team.has_job_for(thread, Some(slot))).is_continue() {
                    // No block is left, so the team has no reason to come back.
                    gate.close();
                }
                gate.leave();
            }
        }
    }

    /// Returns once a job is open to `thread`, or with `false` once the scheduler has stopped.
    fn wait_for_job(&self, team: &Team, thread: usize) -> bool {
        let mut spinner = Spinner::default();
        let mut idle_since = Instant::now();
        while !self.is_stopped.load(Relaxed) {
            if team.has_job_for(thread, None) {
                return true;
            }
            if spinner.spin() && idle_since.elapsed() > STAY_AWAKE {
                team.sleep(thread);
                idle_since = Instant::now();
            }
        }
        false
    }
}

/// A busy wait that yields now and then.
#[derive(Default)]
struct Spinner {
    spins: u32,
}

impl Spinner {
    /// Says whether it offered the core to another thread.
    fn spin(&mut self) -> bool {
        self.spins = (self.spins + 1) % SPINS_PER_YIELD;
        if self.spins == 0 {
            thread::yield_now()
        } else {
            hint::spin_loop()
        }
        self.spins == 0
    }
}
