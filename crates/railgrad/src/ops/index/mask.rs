//! Replacing the elements that a mask, or a triangle, marks.

use crate::args::{Arg, arg};
use crate::autograd::{Recording, Save, record};
use crate::backend::triangle::{self, Triangle};
use crate::backend::{DType, Result, ensure, ternary};
use crate::failure::Outcome;
use crate::ops::elementwise::each;
use crate::{Dim, Operand, Tensor};

pub(crate) fn check_mask(mask: &Tensor) -> Result<()> {
    ensure!(mask.dtype() == DType::Bool, DType, "the mask must be bool, but is {}", mask.dtype());
    Ok(())
}

#[track_caller]
fn masked_fill(name: &'static str, x: &Tensor, mask: &Tensor, value: Arg) -> Result<Tensor> {
    check_mask(mask)?;
    let dims = value.dims();
    ensure!(dims.is_empty(), Shape, "the value must be 0-d, but its shape is {dims:?}");
    value.admit(x.dtype())?;
    let recording = Recording::begin(&[arg(x), value.borrow()], [Save::Value(mask.array())]);
    let output =
        ternary::select(mask.array().into(), value.into_input(), x.array().into(), x.dtype())?;
    Ok(recording.finish(name, output, |grad, [mask], needs| {
        each(grad, needs, |grad| mask.where_cond(0, grad), |grad| mask.where_cond(grad, 0))
    }))
}

#[track_caller]
fn triangle(name: &'static str, x: &Tensor, kept: Triangle) -> Result<Tensor> {
    ensure!(x.rank() >= 2, Shape, "needs at least two dims, but the shape is {}", x.shape());
    Ok(record(name, x, triangle::triangle(x.array(), kept)?, [], move |grad, []| {
        triangle(name, &grad, kept).or_panic_in(name)
    }))
}

#[cfg_attr(feature = "tracing", crate::trace::ops)]
impl Tensor {
    /// A copy with `value` where the bool `mask` holds. The two broadcast, and `value`, a number or
    /// a 0-d tensor, must fit this tensor's dtype.
    ///
    /// ```
    /// # use railgrad::Tensor;
    /// let x = Tensor::from([1.0, -2.0, 3.0]);
    /// assert_eq!(x.masked_fill(&x.lt(0), 0).data(), [1.0, 0.0, 3.0]);
    /// ```
    #[track_caller]
    pub fn masked_fill(&self, mask: &Tensor, value: impl Operand) -> Tensor {
        self.try_masked_fill(mask, value).or_panic()
    }

    /// As [`masked_fill`](Self::masked_fill), but arguments that do not fit are an `Err`.
    #[track_caller]
    pub fn try_masked_fill(&self, mask: &Tensor, value: impl Operand) -> Result<Tensor> {
        masked_fill("masked_fill", self, mask, arg(value)).in_op("masked_fill")
    }

    /// The matrices in the last two dims, with zeros above the given diagonal. 0 is the main one,
    /// and positive ones lie above it.
    ///
    /// ```
    /// # use railgrad::Tensor;
    /// assert_eq!(Tensor::ones([2, 2]).tril(0).data(), [1.0, 0.0, 1.0, 1.0]);
    /// ```
    #[track_caller]
    pub fn tril(&self, diagonal: impl Dim) -> Tensor {
        triangle("tril", self, Triangle::Lower(diagonal.signed())).or_panic_in("tril")
    }

    /// As [`tril`](Self::tril), with zeros below the diagonal instead.
    #[track_caller]
    pub fn triu(&self, diagonal: impl Dim) -> Tensor {
        triangle("triu", self, Triangle::Upper(diagonal.signed())).or_panic_in("triu")
    }
}
