//! The result of a quantised product, which tasks fill by pieces of rows, and its epilogue.

use super::tasks::PANEL;
use crate::array::Array;
use crate::dtype::DType;
use crate::element::Element;
use crate::epilogue::{Activation, Epilogue, activate};
use crate::gemm::check_epilogue;
use crate::layout::Layout;
use crate::ops::copy;
use crate::shape::{self, Sizes};
use crate::{ensure, error::Result};
use std::borrow::Cow;
use std::mem::MaybeUninit;
use std::ops::Range;

/// `array`, or a copy if it is not contiguous.
pub(super) fn contiguous(array: &Array) -> Result<Cow<'_, Array>> {
    match array.is_contiguous() {
        true => Ok(Cow::Borrowed(array)),
        false => copy::contiguous(array, array.dtype()).map(Cow::Owned),
    }
}

/// The elements of a contiguous array of `f32`.
pub(super) fn floats(array: &Array) -> &[f32] {
    array.as_slice().expect("it was checked and made contiguous")
}

/// The shape of the product of `x`, whose last dim must have the `inputs`, with so many `outputs`.
pub(super) fn result_dims(x: &Array, inputs: usize, outputs: usize) -> Result<Sizes> {
    let dims = x.dims();
    let fits = dims.last() == Some(&inputs);
    ensure!(fits, Shape, "cannot multiply shape {dims:?} by a matrix that takes {inputs} inputs");
    Ok(shape::replaced(dims, dims.len() - 1, outputs))
}

/// A contiguous result that has no values yet.
pub(super) struct Output {
    array: Array,
    pub(super) columns: usize,
}

impl Output {
    pub(super) fn new(dtype: DType, dims: &[usize]) -> Result<Self> {
        // SAFETY: only `finish` lets it be read.
        let array = unsafe { Array::uninit(dtype, Layout::contiguous(dims)?)? };
        Ok(Self { array, columns: dims[dims.len() - 1] })
    }

    /// The number of rows, or 0 if they are empty.
    pub(super) fn rows(&self) -> usize {
        self.array.numel() / self.columns.max(1)
    }

    pub(super) fn panels(&self) -> usize {
        self.columns.div_ceil(PANEL)
    }

    pub(super) fn columns_of(&self, panels: &Range<usize>) -> Range<usize> {
        panels.start * PANEL..self.columns.min(panels.end * PANEL)
    }

    pub(super) fn start<T>(&self) -> *mut T {
        self.array.first().cast()
    }

    /// Writes `values` from a `column` of a `row` on, and gives them back.
    ///
    /// # Safety
    /// Nothing else uses that piece meanwhile, and the iterator yields as many as it says.
    #[inline(always)]
    #[expect(clippy::mut_from_ref, reason = "tasks share the result by pieces")]
    pub(super) unsafe fn write<T: Element>(
        &self,
        row: usize,
        column: usize,
        values: impl ExactSizeIterator<Item = T>,
    ) -> &mut [T] {
        let start = row * self.columns + column;
        let len = values.len();
        assert!(T::DTYPE == self.array.dtype() && start + len <= self.array.numel());
        // SAFETY: the piece is in bounds and the caller's alone, and all of it is written.
        unsafe {
            let start = self.start::<T>().add(start);
            let room = std::slice::from_raw_parts_mut(start.cast::<MaybeUninit<T>>(), len);
            room.iter_mut().zip(values).for_each(|(room, value)| _ = room.write(value));
            std::slice::from_raw_parts_mut(start, len)
        }
    }

    /// # Safety
    /// Every element has been written.
    pub(super) unsafe fn finish(self) -> Array {
        self.array
    }
}

/// An [`Epilogue`] that has been checked, with contiguous addends.
pub(super) struct Finish<'a> {
    addends: [Option<Addend<'a>>; 2],
    activation: Option<Activation>,
}

struct Addend<'a> {
    values: Cow<'a, Array>,
    row_stride: usize,
}

impl<'a> Addend<'a> {
    fn new(array: &'a Array, dims: &[usize]) -> Result<Self> {
        let columns = dims[dims.len() - 1];
        if array.numel() == columns && array.dims().last() == Some(&columns) {
            return Ok(Self { values: contiguous(array)?, row_stride: 0 });
        }
        let values = if shape::same(array.dims(), dims) {
            contiguous(array)?
        } else {
            let spread = array.with_layout(array.layout().broadcast_to(dims)?);
            Cow::Owned(copy::contiguous(&spread, DType::F32)?)
        };
        Ok(Self { values, row_stride: columns })
    }
}

impl<'a> Finish<'a> {
    /// For a result of `f32` with those `dims`.
    pub(super) fn new(epilogue: Epilogue<'a>, dims: &[usize]) -> Result<Self> {
        check_epilogue(&epilogue, DType::F32, dims)?;
        let addend = |array: Option<&'a Array>| array.map(|a| Addend::new(a, dims)).transpose();
        let addends = [addend(epilogue.bias)?, addend(epilogue.residual)?];
        Ok(Self { addends, activation: epilogue.activation })
    }

    /// Finishes the `sums` from a `column` of a `row` on.
    #[inline(always)]
    pub(super) fn apply(&self, row: usize, column: usize, sums: &mut [f32]) {
        for Addend { values, row_stride } in self.addends.iter().flatten() {
            let addends = &floats(values)[row * row_stride + column..][..sums.len()];
            sums.iter_mut().zip(addends).for_each(|(sum, addend)| *sum += addend);
        }
        if let Some(activation) = self.activation {
            activate(activation, sums);
        }
    }
}
