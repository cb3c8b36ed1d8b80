//! Whether this thread records the ops that it runs.

use std::cell::Cell;
use std::marker::PhantomData;

thread_local! {
    /// The live guards that pause recording. A count stays right in whatever order they drop.
    static PAUSES: Cell<usize> = const { Cell::new(0) };
}

/// Whether ops on this thread record a graph, as they do outside [`no_grad`].
#[inline]
pub fn is_grad_enabled() -> bool {
    PAUSES.get() == 0
}

/// Runs `body` without recording a graph on this thread. Calls may nest.
///
/// ```
/// # use railgrad::prelude::*;
/// let w = Tensor::ones([2]).with_requires_grad();
/// assert!(!no_grad(|| &w * 2.0).requires_grad());
/// ```
pub fn no_grad<R>(body: impl FnOnce() -> R) -> R {
    with_grad_mode(false, body)
}

/// Runs `body` with recording on, even inside [`no_grad`] or a backward pass.
///
/// ```
/// # use railgrad::{autograd::enable_grad, prelude::*};
/// let w = Tensor::ones([2]).with_requires_grad();
/// assert!(no_grad(|| enable_grad(|| &w * 2.0)).requires_grad());
/// ```
pub fn enable_grad<R>(body: impl FnOnce() -> R) -> R {
    with_grad_mode(true, body)
}

/// Runs `body` with recording on or off, whatever it is outside.
pub(crate) fn with_grad_mode<R>(enabled: bool, body: impl FnOnce() -> R) -> R {
    /// Takes back its own change only, so guards may be made or dropped inside `body`.
    struct Restore(usize);
    impl Drop for Restore {
        fn drop(&mut self) {
            PAUSES.set(PAUSES.get().wrapping_sub(self.0));
        }
    }
    let change = if enabled { PAUSES.get().wrapping_neg() } else { 1 };
    PAUSES.set(PAUSES.get().wrapping_add(change));
    let _restore = Restore(change);
    body()
}

/// Pauses recording on this thread while it lives: [`no_grad`] as a guard. Guards may nest.
#[must_use = "recording resumes when the guard is dropped"]
#[derive(Debug)]
pub struct NoGradTrack(PhantomData<*const ()>);

impl NoGradTrack {
    /// Pauses recording.
    pub fn new() -> Self {
        PAUSES.set(PAUSES.get().wrapping_add(1));
        Self(PhantomData)
    }
}

impl Default for NoGradTrack {
    fn default() -> Self {
        Self::new()
    }
}

impl Drop for NoGradTrack {
    fn drop(&mut self) {
        PAUSES.set(PAUSES.get().wrapping_sub(1));
    }
}
