//! One execution of a scenario: the loom objects behind the stand-ins, and the workers' end.

use crate::scenarios::Scenario;
use crate::stand_ins::thread::Thread;
use loom::cell::UnsafeCell;
use loom::sync::atomic::AtomicU64;
use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// Enough atomics for three seats, the pool's own, and a lock in each job.
const WORDS: usize = 16;

/// Something that the stand-ins do wrong on purpose, to show that the model would notice.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    NoAcquire,
    NoRelease,
    NoSeqCst,
    NoUnpark,
    SplitFetchAdd,
}

/// Each with what the failure says.
pub const FAULTS: [(Fault, &str); 5] = [
    (Fault::NoAcquire, "Causality violation"),
    (Fault::NoRelease, "Causality violation"),
    (Fault::NoSeqCst, "deadlock"),
    (Fault::NoUnpark, "deadlock"),
    (Fault::SplitFetchAdd, "Causality violation"),
];

pub struct World {
    pub scenario: &'static Scenario,
    pub fault: Option<Fault>,
    /// Made before any thread starts, since loom counts making an atomic as a plain write to it.
    words: [AtomicU64; WORDS],
    /// The address of the stand-in that each word serves.
    addresses: RefCell<Vec<usize>>,
    /// Stands for the job that the pool's pointer leads to.
    pub job: UnsafeCell<()>,
    pub workers: RefCell<Vec<(loom::thread::ThreadId, Thread)>>,
    pub handles: RefCell<Vec<loom::thread::JoinHandle<()>>>,
    pub is_over: Cell<bool>,
}

thread_local! {
    /// Loom runs all of an execution's threads on one real thread.
    static WORLD: RefCell<Option<Rc<World>>> = const { RefCell::new(None) };
}

pub fn world() -> Rc<World> {
    WORLD.with_borrow(Clone::clone).expect("an execution")
}

impl World {
    pub fn word<T>(&self, stand_in: &T) -> &AtomicU64 {
        let (address, mut known) =
            (std::ptr::from_ref(stand_in).addr(), self.addresses.borrow_mut());
        let index = known.iter().position(|&other| other == address).unwrap_or_else(|| {
            known.push(address);
            known.len() - 1
        });
        &self.words[index]
    }
}

/// Runs every execution of `scenario`, and counts them.
pub fn explore(scenario: &'static Scenario, preemptions: usize, fault: Option<Fault>) -> usize {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(preemptions);
    let executions = Arc::new(AtomicUsize::new(0));
    let counter = executions.clone();
    model.check(move || {
        counter.fetch_add(1, Relaxed);
        let world = Rc::new(World {
            scenario,
            fault,
            words: std::array::from_fn(|_| AtomicU64::new(0)),
            addresses: RefCell::default(),
            job: UnsafeCell::new(()),
            workers: RefCell::default(),
            handles: RefCell::default(),
            is_over: Cell::new(false),
        });
        WORLD.set(Some(world.clone()));
        crate::threads::forget_workers();
        (scenario.run)();
        // Every worker must go to sleep by itself, and ends there.
        world.is_over.set(true);
        world.workers.borrow().iter().for_each(|(_, worker)| worker.wake());
        for handle in world.handles.take() {
            handle.join().expect("a worker that ends");
        }
        WORLD.set(None);
    });
    executions.load(Relaxed)
}
