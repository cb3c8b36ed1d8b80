//! Loading two parts of a model at once.

use railgrad::num_threads;
use std::panic::resume_unwind;
use std::thread::{self, Builder};

/// What two calls give, which run at the same time if there is more than one thread to be had.
pub(crate) fn join<A: Send, B>(aside: impl Fn() -> A + Sync, own: impl FnOnce() -> B) -> (A, B) {
    thread::scope(|scope| {
        let spawned = (num_threads() > 1).then(|| Builder::new().spawn_scoped(scope, &aside));
        let own = own();
        match spawned {
            Some(Ok(thread)) => (thread.join().unwrap_or_else(|panic| resume_unwind(panic)), own),
            _ => (aside(), own),
        }
    })
}
