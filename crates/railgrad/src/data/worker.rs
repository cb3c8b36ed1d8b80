//! The thread that makes batches ahead of the training loop.

use crate::backend::in_current_pool;
use std::panic::resume_unwind;
use std::sync::mpsc::{Receiver, sync_channel};
use std::thread::{self, JoinHandle};

/// A channel reserves its room up front, so a depth that stands for "no limit" is cut to this.
const MAX_AHEAD: usize = 1 << 12;

/// Runs an iterator on a thread of its own, in the pool of the thread that starts it.
pub(super) struct Worker<T> {
    items: Receiver<T>,
    /// Dropped after `items`, whose closing is what ends the thread.
    thread: Joined,
}

impl<T: Send + 'static> Worker<T> {
    /// A worker that keeps up to `ahead` items ready, or `None` where no thread can be had.
    pub fn start(
        mut items: impl Iterator<Item = T> + Send + 'static,
        ahead: usize,
    ) -> Option<Self> {
        // One more waits in the hands of the thread.
        let (sender, receiver) = sync_channel(ahead.clamp(1, MAX_AHEAD) - 1);
        let work = in_current_pool(move || drop(items.try_for_each(|item| sender.send(item))));
        let thread = thread::Builder::new().name("railgrad-loader".into()).spawn(work).ok()?;
        Some(Self { items: receiver, thread: Joined(Some(thread)) })
    }
}

impl<T> Worker<T> {
    /// The next item. If making it panicked, that panic goes on here.
    pub fn next(mut self) -> Option<(T, Self)> {
        match self.items.recv() {
            Ok(item) => Some((item, self)),
            Err(_) => {
                self.thread.0.take()?.join().map_or_else(|panic| resume_unwind(panic), |()| None)
            }
        }
    }
}

struct Joined(Option<JoinHandle<()>>);

impl Drop for Joined {
    fn drop(&mut self) {
        // A panic over an item that nobody asked for would not have happened without the worker.
        let _ = self.0.take().map(JoinHandle::join);
    }
}
