//! Pools as values: a user's own, the default one, and which of them a thread is in.

use super::cores::Cores;
use super::scheduler::Scheduler;
use std::cell::Cell;
use std::num::NonZero;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::ptr::NonNull;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::{env, fmt};

static DEFAULT: OnceLock<Arc<Scheduler>> = OnceLock::new();

/// Whether [`set_num_threads`] has been called.
static IS_CHOSEN: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy)]
struct Context {
    /// Borrowed by the innermost [`enter`]. Outside any, the thread is in the default pool.
    scheduler: Option<NonNull<Arc<Scheduler>>>,
    /// Whether the thread is running a block of a job.
    is_in_block: bool,
}

thread_local! {
    static CONTEXT: Cell<Context> =
        const { Cell::new(Context { scheduler: None, is_in_block: false }) };
}

/// Worker threads of your own, for the ops that are called inside [`run`](Self::run).
///
/// All other ops share the default pool, which [`set_num_threads`] sizes. A pool of its own bounds
/// the cores that a task takes, or keeps workers free for it. Results never depend on the pool.
///
/// Any number of threads may use one pool at once. Each works on its own ops, and they share the
/// workers. Dropping the pool ends its workers, and waits for that.
///
/// ```
/// # mod railgrad { pub use railgrad_kernels::threads::*; }
/// let pool = railgrad::ThreadPool::new(3);
/// assert_eq!(pool.run(railgrad::num_threads), 3);
/// ```
pub struct ThreadPool {
    scheduler: Arc<Scheduler>,
}

impl ThreadPool {
    /// A pool in which an op may use `threads` threads, up to 256. The calling thread is one of
    /// them, and the others start when an op first needs them.
    ///
    /// # Panics
    /// If `threads` is 0.
    #[track_caller]
    pub fn new(threads: usize) -> Self {
        assert!(threads > 0, "ThreadPool::new: there must be at least one thread");
        Self { scheduler: Scheduler::new(threads) }
    }

    /// Runs `body` on the calling thread, with the ops that it calls using this pool.
    ///
    /// Calls may nest, and the innermost counts. Since the thread stays the same, so do `no_grad`
    /// and the random generator. A thread that `body` spawns starts in the default pool, but a
    /// loader's prefetch thread takes this one.
    #[doc(alias = "install")]
    pub fn run<R>(&self, body: impl FnOnce() -> R) -> R {
        enter(&self.scheduler, CONTEXT.get().is_in_block, body)
    }

    /// The number of threads that an op may use in this pool, the calling one included.
    pub fn num_threads(&self) -> usize {
        self.scheduler.threads()
    }
}

impl Drop for ThreadPool {
    fn drop(&mut self) {
        self.scheduler.stop();
    }
}

impl fmt::Debug for ThreadPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ThreadPool").field("num_threads", &self.num_threads()).finish()
    }
}

// A panic leaves a job only once all of its work has stopped, so the pool is as good as before.
impl UnwindSafe for ThreadPool {}
impl RefUnwindSafe for ThreadPool {}

/// The number of threads that an op called from here may use, the calling one included.
///
/// Inside [`ThreadPool::run`] it is that pool's, and elsewhere the default pool's. Until
/// [`set_num_threads`] is called, that has `RAILGRAD_NUM_THREADS` if it is set, and otherwise one
/// thread for each physical core within the process's CPU affinity and quota.
///
/// # Panics
/// If the variable is not a positive number.
#[inline]
pub fn num_threads() -> usize {
    with_current(|scheduler| scheduler.threads())
}

/// Sets the number of threads that an op may use in the default pool, up to 256, for the whole
/// process. A [`ThreadPool`] keeps its own number. Results never depend on either.
///
/// # Panics
/// If `threads` is 0.
#[track_caller]
pub fn set_num_threads(threads: usize) {
    assert!(threads > 0, "set_num_threads: there must be at least one thread");
    IS_CHOSEN.store(true, Relaxed);
    resize_default(threads);
}

/// Sizes the default pool, unless `RAILGRAD_NUM_THREADS` or [`set_num_threads`] has done so.
pub fn suggest_num_threads(threads: usize) {
    if !IS_CHOSEN.load(Relaxed) && threads_from_env().is_none() {
        resize_default(threads.max(1));
    }
}

/// Wraps `body` so that it runs in the pool that is in use here, on whichever thread calls it.
/// If that pool is dropped meanwhile, `body` goes on without workers.
pub fn in_current_pool<R>(body: impl FnOnce() -> R) -> impl FnOnce() -> R {
    let scheduler = with_current(Arc::clone);
    move || enter(&scheduler, CONTEXT.get().is_in_block, body)
}

/// Runs a job in the current pool. One inside a block of another runs serially, as in PyTorch: the
/// outer job is already cut for all the threads.
pub(super) fn fork(blocks: usize, work: &(dyn Fn(usize) + Sync)) {
    with_current(|scheduler| {
        if CONTEXT.get().is_in_block || scheduler.threads() == 1 {
            (0..blocks).for_each(work);
        } else {
            scheduler.fork(blocks, &move |block| enter(scheduler, true, || work(block)));
        }
    });
}

#[inline]
fn enter<R>(scheduler: &Arc<Scheduler>, is_in_block: bool, body: impl FnOnce() -> R) -> R {
    struct Restore(Context);
    impl Drop for Restore {
        #[inline]
        fn drop(&mut self) {
            CONTEXT.set(self.0);
        }
    }
    let scheduler = Some(NonNull::from(scheduler));
    let _restore = Restore(CONTEXT.replace(Context { scheduler, is_in_block }));
    body()
}

#[inline]
fn with_current<R>(body: impl FnOnce(&Arc<Scheduler>) -> R) -> R {
    body(match CONTEXT.get().scheduler {
        // SAFETY: an `enter` further up this thread's stack borrows it until `body` is over.
        Some(scheduler) => unsafe { scheduler.as_ref() },
        None => DEFAULT.get_or_init(default_scheduler),
    })
}

fn default_scheduler() -> Arc<Scheduler> {
    Scheduler::new(threads_from_env().unwrap_or_else(|| Cores::detect().threads()))
}

fn resize_default(threads: usize) {
    DEFAULT.get_or_init(|| Scheduler::new(threads)).resize(threads);
}

fn threads_from_env() -> Option<usize> {
    match env::var("RAILGRAD_NUM_THREADS").unwrap_or_default().trim() {
        "" => None,
        text => Some(text.parse().map(NonZero::<usize>::get).unwrap_or_else(|_| {
            panic!("RAILGRAD_NUM_THREADS must be a positive number, but is {text:?}")
        })),
    }
}
