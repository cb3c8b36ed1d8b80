//! Whether products on this thread may round their factors to `bf16`.

use crate::backend::gemm::mixed::Gain;
use std::cell::Cell;

thread_local! {
    static GAIN: Cell<Gain> = const { Cell::new(Gain::None) };
}

/// Runs `body` in mixed precision on this thread, where the CPU has a unit for `bf16`.
///
/// Large matrix products and convolutions of `f32` then round their factors to `bf16`, and so do their
/// gradients, wherever `backward` is called. Sums and results stay `f32`, so no tensor changes its
/// dtype. On a CPU with neither `avx512bf16` nor AMX, nothing changes.
///
/// ```
/// # use railgrad::prelude::*;
/// let layer = nn::Linear::new(256, 256);
/// let x = Tensor::randn([64, 256]);
/// let y = railgrad::autocast(|| layer.forward(&x));
/// assert!((y - layer.forward(&x)).abs().max().value() < 0.03);
/// ```
pub fn autocast<R>(body: impl FnOnce() -> R) -> R {
    with_gain(Gain::detected(), body)
}

/// Runs `body` in full precision, even inside [`autocast`].
pub fn no_autocast<R>(body: impl FnOnce() -> R) -> R {
    with_gain(Gain::None, body)
}

/// What an op may gain by rounding factors. It is none outside [`autocast`].
#[inline]
pub(crate) fn autocast_gain() -> Gain {
    GAIN.get()
}

/// Runs `body` as under [`autocast`] on a CPU with that gain.
#[inline]
pub(crate) fn with_gain<R>(gain: Gain, body: impl FnOnce() -> R) -> R {
    let _restore = Restore(GAIN.replace(gain));
    body()
}

/// As [`no_autocast`], until the result is dropped. A closure would hide the caller's line from ops.
#[must_use]
pub(crate) fn full_precision() -> impl Sized {
    Restore(GAIN.replace(Gain::None))
}

/// Puts an earlier gain back when it is dropped.
struct Restore(Gain);

impl Drop for Restore {
    fn drop(&mut self) {
        GAIN.set(self.0);
    }
}
