//! Changing a tensor's elements in place.

use super::Source;
use crate::Tensor;
use crate::args::{Arg, admit};
use crate::autograd::is_grad_enabled;
use crate::backend::{
    Array, DType, Element, Input, Layout, Result, Scalar, copy, dtype, ensure, shape,
};
use crate::failure::{Outcome, require};

impl Tensor {
    /// The elements in row-major order, for writing. A tensor that is strided or shares its memory
    /// gets a copy of its own first.
    ///
    /// The graph does not see such a write. On a tracked leaf it sets the value that later ops read.
    ///
    /// # Panics
    /// If the dtype is not `f32`, or the tensor is the tracked result of an op.
    #[track_caller]
    pub fn data_mut(&mut self) -> &mut [f32] {
        let dtype = self.dtype();
        require!(
            dtype == DType::F32,
            "data_mut: needs an f32 tensor, but this is {dtype}; use `as_mut_slice`"
        );
        self.exclusive().or_panic_in("data_mut").as_mut_slice().expect("exclusive f32 elements")
    }

    /// As [`data_mut`](Self::data_mut) for any dtype; `None` if the tensor does not hold `T`s.
    #[track_caller]
    pub fn as_mut_slice<T: Element>(&mut self) -> Option<&mut [T]> {
        if self.dtype() != T::DTYPE {
            return None;
        }
        self.exclusive().or_panic_in("as_mut_slice").as_mut_slice()
    }

    /// Sets the element at `index`, unseen by the graph, as a write to [`data_mut`](Self::data_mut).
    #[track_caller]
    pub fn set(&mut self, index: &[usize], value: impl Into<Scalar>) {
        self.set_element(index, value.into()).or_panic_in("set");
    }

    fn set_element(&mut self, index: &[usize], value: Scalar) -> Result<()> {
        self.layout().position(index)?;
        admit(value, self.dtype())?;
        let array = self.exclusive()?;
        let element =
            Layout::new(Default::default(), Default::default(), array.layout().position(index)?)?;
        let target = std::mem::replace(array, Tensor::placeholder().into_array());
        *array = copy::assign(target, &element, Input::Scalar(value))?;
        Ok(())
    }

    /// Sets every element, unseen by the graph, as a write to [`data_mut`](Self::data_mut).
    #[track_caller]
    pub fn fill(&mut self, value: impl Into<Scalar>) {
        let is_own = self.source != Source::ViewOfCell;
        self.check_raw_write().and(check_own(is_own)).or_panic_in("fill");
        let value = value.into();
        admit(value, self.dtype()).or_panic_in("fill");
        *self.array_mut() = copy::full(self.dims(), value, self.dtype()).or_panic_in("fill");
    }

    /// The array, row-major and unshared, for a write that the graph does not see.
    fn exclusive(&mut self) -> Result<&mut Array> {
        self.check_raw_write()?;
        copy::make_exclusive(self.array_mut())?;
        self.array.buffer().note_write(self.numel());
        Ok(self.array_mut())
    }

    /// Refuses a write that would leave the graph describing other values than the tensor's.
    pub(crate) fn check_raw_write(&self) -> Result<()> {
        check_own(self.source != Source::Cell)?;
        ensure!(
            self.is_leaf() || !is_grad_enabled(),
            Autograd,
            "the graph would not see this write to the tracked result of an op; `detach` it first"
        );
        Ok(())
    }

    /// Checks that `source`, or a `result` computed from it, can be written into `dims` of this tensor.
    pub(crate) fn check_assignment(
        &self,
        dims: &[usize],
        source: &Arg,
        result: DType,
    ) -> Result<()> {
        check_own(self.source != Source::Cell)?;
        ensure!(
            !(self.requires_grad() && self.is_leaf() && is_grad_enabled()),
            Autograd,
            "a leaf that requires a gradient can only be changed under `no_grad`"
        );
        let (from, own) = (source.dims(), self.dtype());
        ensure!(
            shape::broadcasts_to(from, dims),
            Shape,
            "Cannot broadcast tensor shapes {from:?} into {dims:?}"
        );
        let fits = dtype::category(result) <= dtype::category(own);
        ensure!(fits, DType, "a result of {result} cannot be written into a tensor of {own}");
        Ok(())
    }

    /// Replaces the tensor by `op` of it, which keeps its shape and dtype and may reuse its memory.
    /// Under no-grad the tensor keeps its place in the graph, so a leaf stays that leaf.
    ///
    /// `op` may fail only by running out of memory. If it needs any, the tensor stays as it was.
    #[inline]
    pub(crate) fn replace_with(&mut self, op: impl FnOnce(Tensor) -> Result<Tensor>) -> Result<()> {
        let result = op(self.lend())?;
        result.array.buffer().note_write(result.numel());
        self.take_back(result);
        Ok(())
    }

    /// The first half of [`replace_with`](Self::replace_with), for an op that tracks its caller:
    /// the tensor, with its memory if that can be reused. Under no-grad its edge stays here.
    #[inline]
    pub(crate) fn lend(&mut self) -> Tensor {
        if !self.array.is_reusable() {
            return self.clone();
        }
        let array = std::mem::replace(self.array_mut(), Tensor::placeholder().into_array());
        Tensor::from_parts(array, self.edge.take_if(|_| is_grad_enabled()))
    }

    /// The second half: becomes `result`, which was computed from what was lent.
    #[inline]
    pub(crate) fn take_back(&mut self, mut result: Tensor) {
        if !is_grad_enabled() {
            result.edge = self.edge.take();
        }
        *self = result;
    }
}

/// Refuses a write that is meant for a parameter, a buffer or a gradient.
#[inline]
fn check_own(is_own: bool) -> Result<()> {
    ensure!(
        is_own,
        Value,
        "this tensor comes from a parameter, a buffer or a gradient, which the write would not \
         change; write inside its `update`, call `zero_grad` or `set_grad`, or write to a `clone` if \
         you want a tensor of your own"
    );
    Ok(())
}
