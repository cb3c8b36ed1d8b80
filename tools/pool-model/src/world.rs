//! One execution of a scenario: its fault, its workers and their end.

use crate::scenarios::Scenario;
use crate::scheduler::Scheduler;
use crate::stand_ins::thread::Thread;
use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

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
    fault: Option<Fault>,
    pub workers: RefCell<Vec<Thread>>,
    /// Of the workers that nobody has joined.
    pub handles: RefCell<Vec<loom::thread::JoinHandle<()>>>,
    /// How many workers have ended.
    pub ended: Cell<usize>,
    pub is_over: Cell<bool>,
}

thread_local! {
    /// Loom runs all of an execution's threads on one real thread.
    static WORLD: RefCell<Option<Rc<World>>> = const { RefCell::new(None) };
}

pub fn world() -> Rc<World> {
    WORLD.with_borrow(Clone::clone).expect("an execution")
}

pub fn has_fault(fault: Fault) -> bool {
    world().fault == Some(fault)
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
            workers: RefCell::default(),
            handles: RefCell::default(),
            ended: Cell::new(0),
            is_over: Cell::new(false),
        });
        WORLD.set(Some(world.clone()));
        (scenario.run)(&Scheduler::new(scenario.threads));
        // Every worker must go to sleep by itself, and ends there.
        world.is_over.set(true);
        world.workers.borrow().iter().for_each(Thread::wake);
        for handle in world.handles.take() {
            handle.join().expect("a worker that ends");
        }
        WORLD.set(None);
    });
    executions.load(Relaxed)
}
