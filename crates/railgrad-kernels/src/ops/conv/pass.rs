//! A convolution, or one phase of its transpose: filters that slide over a source.

use super::filters::Filters;
use super::geometry::{Axes, Grid, Patch, Sweep};
use super::microkernel::Microkernel;
use crate::array::Array;
use crate::dtype::DType;
use crate::epilogue::{Activation, activate};
use crate::error::Result;
use crate::number::{Float, Number};
use crate::ops::copy;
use crate::threads::ranges::spans;
use crate::vectorize;
use std::ops::Range;

/// What it costs to store a result, in multiplications.
const STORE_COST: usize = 16;

/// The most results that get their residual before they get their activation. More would leave L1.
const EPILOGUE_CHUNK: usize = 1024;

/// Filters, the windows of `source` that they are applied to, and the place for the results.
#[derive(Clone, Copy)]
pub(super) struct Pass<'a, T> {
    pub kernel: &'a dyn Microkernel<T>,
    pub source: &'a Array,
    pub sweeps: Axes<Sweep>,
    pub filters: Filters<'a, T>,
    /// The array that the target is part of.
    pub result: &'a Array,
    pub target: Target<T>,
    pub bias: Option<&'a [T]>,
    /// It has the shape, the dtype and the strides of the result.
    pub residual: Option<&'a Array>,
    pub activation: Option<Activation>,
    /// How many threads it is cut for.
    pub threads: usize,
}

/// Where the results of a pass go.
#[derive(Clone, Copy)]
pub(super) struct Target<T> {
    pub start: *mut T,
    /// From the results of one window to those of the next.
    pub strides: Grid<usize>,
    /// It is 1, except in NCHW.
    pub channel_stride: usize,
}

// SAFETY: it only holds an address; all that reads or writes through that is `unsafe`.
unsafe impl<T> Sync for Target<T> {}

impl<T: Number> Pass<'_, T> {
    pub fn windows(&self) -> Grid<usize> {
        Grid::of(self.source.dims()[0], self.sweeps)
    }

    /// The windows of one pixel in the result, if the pass has all of them.
    pub fn result_sweeps(&self) -> Option<Axes<Sweep>> {
        let sizes = self.sweeps.map(|sweep| sweep.windows);
        (Axes::of(&self.result.dims()[2..], 1) == sizes).then(|| sizes.map(Sweep::pointwise))
    }

    /// The multiplications, counting what it costs to store a result.
    pub fn work(&self) -> usize {
        let shape = self.filters.shape;
        let results = self.windows().count() * shape.groups * shape.outputs;
        results.saturating_mul(shape.k() + STORE_COST)
    }

    /// Whether anything follows the bias, which the kernels add as they store a tile.
    pub fn has_epilogue(&self) -> bool {
        self.residual.is_some() || self.activation.is_some()
    }

    /// Applies the residual and the activation to some `channels` of a patch of an NHWC target.
    ///
    /// # Safety
    /// Those results have been written, and nothing else uses them.
    pub unsafe fn finish_patch(&self, patch: &Patch, channels: Range<usize>) {
        let strides = self.target.strides;
        let first = self.target.start.wrapping_add(patch.offset(strides) + channels.start);
        let sizes = patch.sizes();
        let pixels_in_run = if channels.len() == strides.cols { sizes.cols } else { 1 };
        for run in (Grid { cols: sizes.cols / pixels_in_run, ..sizes }).offsets(strides) {
            // SAFETY: the caller's promise.
            unsafe { self.finish_run(first.add(run), pixels_in_run * channels.len()) };
        }
    }

    /// The same for `len` contiguous results.
    ///
    /// # Safety
    /// As for [`Pass::finish_patch`].
    pub unsafe fn finish_run(&self, start: *mut T, len: usize) {
        let bytes = start.addr() - self.result.as_ptr().addr();
        let residual = self.residual.map(|residual| residual.as_ptr().wrapping_add(bytes));
        // SAFETY: the caller's promise, and the residual has an element wherever the result has.
        unsafe {
            match T::DTYPE {
                DType::F32 => finish::<f32>(start.cast(), len, residual, self.activation),
                DType::F64 => finish::<f64>(start.cast(), len, residual, self.activation),
                _ => unreachable!("only floats have an epilogue"),
            }
        }
    }
}

/// # Safety
/// `sums` and the `residual` have `len` elements of `T`, and nothing else uses the sums.
unsafe fn finish<T: Float>(
    sums: *mut T,
    len: usize,
    residual: Option<*const u8>,
    activation: Option<Activation>,
) {
    // SAFETY: the caller's promise.
    let sums = unsafe { std::slice::from_raw_parts_mut(sums, len) };
    // SAFETY: likewise.
    let residual = residual.map(|start| unsafe { std::slice::from_raw_parts(start.cast(), len) });
    apply_epilogue(sums, residual, activation);
}

/// A `residual` as `T`s that are dense in that `order`.
pub(super) fn lying_in<T: Number>(residual: &Array, order: &[usize]) -> Result<Array> {
    match residual.layout().permute(order).is_contiguous() && residual.dtype() == T::DTYPE {
        true => Ok(residual.clone()),
        false => copy::in_order(residual, T::DTYPE, order.iter().copied()),
    }
}

/// All of an epilogue that follows the bias.
pub(super) fn apply_epilogue<T: Float>(
    sums: &mut [T],
    residual: Option<&[T]>,
    activation: Option<Activation>,
) {
    for chunk in spans(sums.len(), EPILOGUE_CHUNK) {
        if let Some(residual) = residual {
            add(&mut sums[chunk.clone()], &residual[chunk.clone()]);
        }
        if let Some(activation) = activation {
            activate(activation, &mut sums[chunk]);
        }
    }
}

fn add<T: Float>(sums: &mut [T], others: &[T]) {
    vectorize!(sums.iter_mut().zip(others).for_each(|(sum, &other)| *sum += other));
}
