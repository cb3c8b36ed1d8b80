//! The one thread that talks to MPI, so that gradients travel while the backward pass goes on.
//!
//! It runs no kernel, which would take workers from the op beside it.

use super::cores;
use super::link::{Link, Signals};
use crate::backend::{Result, error};
use mpi::Threading;
use std::mem::ManuallyDrop;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, JoinHandle};

type Job = Box<dyn FnOnce(&mut Link) + Send>;

/// Runs jobs in the order of their posting. Dropping it ends this rank's part in MPI.
pub(super) struct ProgressThread {
    pub rank: usize,
    pub size: usize,
    signals: Arc<Signals>,
    /// `None` only while it is dropped.
    running: Option<(Sender<Job>, JoinHandle<()>)>,
}

/// The result of a job that may still be running.
#[must_use]
pub(super) struct Ticket<T>(Receiver<T>);

impl ProgressThread {
    /// Starts MPI, and takes this rank's share of the machine's cores.
    pub fn start() -> Result<Self> {
        let signals = Arc::new(Signals::default());
        let (jobs, queue) = mpsc::channel();
        let (report, started) = mpsc::channel();
        let shared = signals.clone();
        let thread = thread::Builder::new().name("railgrad-mpi".into());
        let thread = thread.spawn(move || serve(shared, &report, queue))?;
        let (rank, size) = started.recv().map_err(|_| {
            error!(Value, "MPI starts once in a process, and has already; clone the first `World`")
        })?;
        Ok(Self { rank, size, signals, running: Some((jobs, thread)) })
    }

    pub fn post<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Link) -> T + Send + 'static,
    ) -> Ticket<T> {
        let (reply, ticket) = mpsc::channel();
        let (jobs, _) = self.running.as_ref().expect("not dropped");
        jobs.send(Box::new(move |link| drop(reply.send(job(link))))).expect("the thread lives");
        Ticket(ticket)
    }

    pub fn wait<T>(&self, ticket: Ticket<T>) -> T {
        self.signals.blocked.fetch_add(1, Relaxed);
        self.running.iter().for_each(|(_, thread)| thread.thread().unpark());
        let result = ticket.0.recv();
        self.signals.blocked.fetch_sub(1, Relaxed);
        result.expect("a job that panics ends the process")
    }

    pub fn run<T: Send + 'static>(&self, job: impl FnOnce(&mut Link) -> T + Send + 'static) -> T {
        self.wait(self.post(job))
    }
}

impl Drop for ProgressThread {
    fn drop(&mut self) {
        let Some((jobs, thread)) = self.running.take() else { return };
        // Not every launcher ends the other ranks when one exits. Alone, a panic takes its course.
        self.signals.abort.store(thread::panicking() && self.size > 1, Relaxed);
        drop(jobs);
        let _ = thread.join();
    }
}

fn serve(signals: Arc<Signals>, report: &Sender<(usize, usize)>, queue: Receiver<Job>) {
    let Some((universe, _)) = mpi::initialize_with_threading(Threading::Funneled) else { return };
    // Dropping it waits for every other rank to do so too.
    let universe = ManuallyDrop::new(universe);
    let mut link = Link::new(universe.world(), signals);
    let work = catch_unwind(AssertUnwindSafe(|| {
        cores::share_out(&universe.world());
        let _ = report.send((link.rank, link.size));
        queue.into_iter().for_each(|job| job(&mut link));
    }));
    if work.is_err() {
        link.abort();
    }
    link.heed_abort();
    if link.leave() {
        drop(ManuallyDrop::into_inner(universe));
    }
}
