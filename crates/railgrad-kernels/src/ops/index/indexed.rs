//! The one inner loop of gathers and scatters, which differ only in the way that cells travel.

use super::cell::Transfer;
use super::nest::{Axis, Nest, Offsets, Pointers};
use super::steps::check;
use crate::array::Array;
use crate::dtype::DType;
use crate::memory::ALIGN as LINE;
use crate::simd::prefetch::prefetch_bytes;
use crate::{ensure, error::Result};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// The steps by which a row of the indexed array is prefetched. Fewer leave memory idle, and more wait
/// for each other.
const STEPS_AHEAD: usize = 16;
/// How much of it is. The CPU follows a longer row by itself.
const BYTES_AHEAD: usize = 256;

/// The cells that are a task's: those whose index has the bits `owner` under `mask`.
#[derive(Clone, Copy)]
pub(super) struct Owned {
    pub mask: u64,
    pub owner: u64,
}

impl Owned {
    pub const ALL: Self = Self { mask: 0, owner: 0 };
}

/// An array, an index into one of its dims, and an array of the shape of that index.
pub(super) struct Indexing<'a> {
    indexed: &'a Array,
    dim: usize,
    index: &'a Array,
    direct: &'a Array,
    met_a_bad_index: AtomicBool,
}

/// Refuses an `index` that reaches beyond `indexed` in another dim than `dim`.
pub(super) fn check_shape(indexed: &Array, dim: usize, index: &Array) -> Result<()> {
    let dims = indexed.dims();
    let picked = index.dims();
    let fits = picked.len() == dims.len()
        && (0..dims.len()).all(|other| other == dim || picked[other] <= dims[other]);
    ensure!(
        fits,
        Shape,
        "an index of shape {picked:?} does not fit shape {dims:?}: it needs as many dims, and may \
         be larger only in dim {dim}"
    );
    Ok(())
}

impl<'a> Indexing<'a> {
    pub fn new(indexed: &'a Array, dim: usize, index: &'a Array, direct: &'a Array) -> Self {
        assert!(index.dtype() == DType::I64 && direct.dtype() == indexed.dtype());
        assert!(direct.dims() == index.dims() && dim < indexed.rank());
        Self { indexed, dim, index, direct, met_a_bad_index: AtomicBool::new(false) }
    }

    /// The loop along one dim of the index.
    pub fn axis(&self, dim: usize) -> Axis {
        let stride =
            |array: &Array| array.layout().strides()[dim].wrapping_mul(array.dtype().size());
        let indexed = if dim == self.dim { 0 } else { stride(self.indexed) };
        let strides = Offsets { indexed, index: stride(self.index), direct: stride(self.direct) };
        Axis { size: self.index.dims()[dim], strides }
    }

    /// What moves the `owned` cells of a run of `nest`, out of the indexed array if it `GATHERS` and
    /// else into it. It gives up on a run at an index that is out of range.
    ///
    /// # Safety
    /// The shapes have passed [`check_shape`], `nest` is made of parts of these axes that start at
    /// `origin`, and `transfer` is for its cells. Only the runs of `nest` are given to the result,
    /// and nothing else uses the cells that it writes.
    pub unsafe fn mover<const GATHERS: bool, C: Transfer>(
        &self,
        nest: &Nest,
        origin: Offsets,
        owned: Owned,
        transfer: C,
    ) -> impl Fn(Offsets, usize) + Sync {
        assert!(C::MAY_BE_OWNED || owned.mask == 0);
        let strides = nest.run.strides;
        let size = self.indexed.dims()[self.dim] as u64;
        let stride = self.indexed.layout().strides()[self.dim];
        let stride = stride.wrapping_mul(self.indexed.dtype().size());
        let firsts = Pointers {
            indexed: self.indexed.first(),
            index: self.index.first(),
            direct: self.direct.first(),
        };
        let firsts = firsts.shifted(origin);
        let row_bytes = (nest.cell * self.indexed.dtype().size()).min(BYTES_AHEAD);
        move |start: Offsets, len: usize| {
            let mut at = firsts.shifted(start);
            for left in (0..len).rev() {
                // SAFETY: the run lies inside the index.
                let step = unsafe { *at.index.cast::<u64>() };
                if step >= size {
                    return self.met_a_bad_index.store(true, Relaxed);
                }
                if C::MAY_BE_OWNED && row_bytes >= LINE && left >= STEPS_AHEAD {
                    let later = |at: *mut u8, stride: usize| {
                        at.wrapping_add(stride.wrapping_mul(STEPS_AHEAD))
                    };
                    // SAFETY: the run goes on for so many steps.
                    let step = unsafe { *later(at.index, strides.index).cast::<u64>() };
                    if step & owned.mask == owned.owner {
                        let row = later(at.indexed, strides.indexed);
                        prefetch_bytes(
                            row.wrapping_add((step as usize).wrapping_mul(stride)),
                            row_bytes,
                        );
                        if owned.mask != 0 {
                            prefetch_bytes(later(at.direct, strides.direct), row_bytes);
                        }
                    }
                }
                let named = at.indexed.wrapping_add(step as usize * stride);
                // SAFETY: the step is in range, and the rest is the caller's promise.
                unsafe {
                    if GATHERS {
                        transfer.apply(named, at.direct);
                    } else if !C::MAY_BE_OWNED || step & owned.mask == owned.owner {
                        transfer.apply(at.direct, named);
                    }
                }
                at = at.shifted(strides);
            }
        }
    }

    /// Reports the first index that is out of range, if a run met any.
    pub fn finish(self) -> Result<()> {
        if self.met_a_bad_index.into_inner() {
            let checked = check(self.index, 0, self.dim, self.indexed.dims());
            return Err(checked.expect_err("an index was out of range"));
        }
        Ok(())
    }
}
