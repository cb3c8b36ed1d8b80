//! The epilogue: what happens to finished sums on their way into C, while they are still in cache.
//!
//! The bias is not here. It is the product's addend, which the kernels add as they store a tile.

use super::product::{Matrix, Product};
use crate::array::Array;
use crate::convert::converter;
use crate::epilogue::{Activation, activate};
use crate::number::Float;
use crate::threads::ranges::spans;
use crate::vectorize;
use std::mem::MaybeUninit;

/// The most sums that go through all steps before the next do. More would leave L1.
const CHUNK: usize = 1024;

/// Turns sums into `activation(sums + residual)` in the dtype of C. The default only rounds.
#[derive(Clone, Copy, Default)]
pub(super) struct Store<'a> {
    residual: Option<Residual<'a>>,
    activation: Option<Activation>,
}

/// A residual lies like C, so the address of a sum in C tells which element belongs to it.
#[derive(Clone, Copy)]
struct Residual<'a> {
    array: &'a Array,
    c_address: usize,
}

impl<'a> Store<'a> {
    /// For blocks of `c`. It and the `residual` are contiguous, and agree in shape and dtype.
    #[inline]
    pub(super) fn new(
        c: &Array,
        residual: Option<&'a Array>,
        activation: Option<Activation>,
    ) -> Self {
        let residual = residual.map(|array| Residual { array, c_address: c.as_ptr().addr() });
        Self { residual, activation }
    }

    #[inline]
    pub(super) fn is_plain(&self) -> bool {
        self.residual.is_none() && self.activation.is_none()
    }

    /// Stores the `sums` of a `block`, which may be its C itself.
    ///
    /// # Safety
    /// As for [`Store::run`], for each row of both.
    pub(super) unsafe fn block<T: Float>(&self, sums: Matrix, block: &Product) {
        let Product { batch, m, n, c, .. } = *block;
        // Rows that follow each other in both are stored as one.
        let rows = if c.row_stride == n && sums.row_stride == n { m } else { 1 };
        for nth in 0..batch {
            for row in (0..m).step_by(rows) {
                // SAFETY: the caller's promise.
                unsafe {
                    self.run(sums.at::<T>(nth, row, 0), c.starting_at(nth, row, 0), rows * n)
                };
            }
        }
    }

    /// Stores `len` contiguous `sums` at the start of `c`, and may change them.
    ///
    /// # Safety
    /// Both have `len` elements, which nothing else uses. They are the same or do not overlap, and
    /// `c` is a part of the array that this store is for.
    pub(super) unsafe fn run<T: Float>(&self, sums: *mut T, c: Matrix, len: usize) {
        for chunk in spans(len, CHUNK) {
            let to = c.shifted(chunk.start).start;
            // SAFETY: the caller's promise, and the residual has an element wherever C has.
            unsafe {
                let sums = std::slice::from_raw_parts_mut(sums.add(chunk.start), chunk.len());
                if let Some(Residual { array, c_address }) = self.residual {
                    let mut residual = array.as_ptr().add(to.addr() - c_address);
                    let mut widened = MaybeUninit::<[T; CHUNK]>::uninit();
                    if c.dtype != T::DTYPE {
                        let widened = widened.as_mut_ptr().cast();
                        converter(c.dtype, T::DTYPE)(residual, widened, chunk.len());
                        residual = widened;
                    }
                    add(sums, std::slice::from_raw_parts(residual.cast(), chunk.len()));
                }
                if let Some(activation) = self.activation {
                    activate(activation, sums);
                }
                if sums.as_ptr().addr() != to.addr() {
                    converter(T::DTYPE, c.dtype)(sums.as_ptr().cast(), to, chunk.len());
                }
            }
        }
    }
}

/// `sums += others`
pub(super) fn add<T: Float>(sums: &mut [T], others: &[T]) {
    vectorize!(sums.iter_mut().zip(others).for_each(|(sum, &other)| *sum += other));
}
