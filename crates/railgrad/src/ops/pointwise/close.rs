//! Whether two tensors are equal or close, and an assertion that says where they are not.

use crate::args::{Arg, Place, arg, common_dtype, is_whole, place, unravel};
use crate::backend::dtype::{Format, Kind, is_integral, kind, promote, real_of};
use crate::backend::logic::{Tolerance, is_close};
use crate::backend::{Complex, DType, Result};
use crate::failure::Outcome;
use crate::{Operand, Tensor};

/// The options of [`Tensor::isclose_with`], [`Tensor::allclose_with`] and
/// [`Tensor::assert_close_with`].
///
/// `a` is close to `b` if they are equal, or finite with `|a - b| <= atol + rtol * |b|`.
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
#[non_exhaustive]
pub struct CloseOptions {
    rtol: Option<f64>,
    atol: Option<f64>,
    equal_nan: bool,
}

impl CloseOptions {
    /// The tolerances that the method's short form has, and NaN close to nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// The relative tolerance, 0 or more.
    pub fn rtol(self, rtol: f64) -> Self {
        Self { rtol: Some(rtol), ..self }
    }

    /// The absolute tolerance, 0 or more.
    pub fn atol(self, atol: f64) -> Self {
        Self { atol: Some(atol), ..self }
    }

    /// Whether NaN is close to NaN.
    pub fn equal_nan(self, equal_nan: bool) -> Self {
        Self { equal_nan, ..self }
    }

    fn or(self, (rtol, atol): (f64, f64)) -> Tolerance {
        let rtol = self.rtol.unwrap_or(rtol);
        let atol = self.atol.unwrap_or(atol);
        Tolerance { rtol, atol, equal_nan: self.equal_nan }
    }
}

fn isclose(operands: [Arg; 2], options: CloseOptions) -> Result<Tensor> {
    let mut dtype = common_dtype(&operands)?;
    // Integers are not rounded to `f32` for the sake of a number, nor is that wrapped.
    if let (true, Arg::Number(number)) = (is_integral(operands[0].dtype()), &operands[1])
        && !dtype.is_complex()
    {
        let is_exact = is_whole(*number) && place(*number, DType::I64) == Place::Inside;
        dtype = if is_exact && operands[0].dtype() != DType::U64 { DType::I64 } else { DType::F64 };
    }
    let [a, b] = operands.map(Arg::into_input);
    is_close(a, b, options.or((1e-5, 1e-8)), dtype).map(Tensor::from_array)
}

/// The `rtol` and `atol` of `torch.testing.assert_close`.
fn usual_tolerances(dtype: DType) -> (f64, f64) {
    match kind(dtype) {
        Kind::Float(Format::F16) => (1e-3, 1e-5),
        Kind::Float(Format::BF16) => (1.6e-2, 1e-5),
        Kind::Complex(_) => usual_tolerances(real_of(dtype)),
        Kind::Float(Format::F32) => (1.3e-6, 1e-5),
        Kind::Float(Format::F64) => (1e-7, 1e-7),
        Kind::Bool | Kind::Unsigned | Kind::Signed => (0.0, 0.0),
    }
}

/// Where two tensors of one shape and dtype are not close, if anywhere.
fn mismatch(got: &Tensor, expected: &Tensor, tolerance: Tolerance) -> Result<Option<String>> {
    let is_float = !is_integral(got.dtype());
    let a = got.array().into();
    let b = expected.array().into();
    let wide = if is_float { promote(got.dtype(), DType::F64)? } else { DType::I64 };
    let judged_in = if got.dtype() == DType::U64 { DType::F64 } else { wide };
    let mut close = Tensor::from_array(is_close(a, b, tolerance, judged_in)?);
    let [got_wide, expected_wide] = [got, expected].map(|x| x.detach().to_dtype(wide).flatten());
    if !is_float && tolerance.rtol == 0.0 && tolerance.atol == 0.0 {
        // An `f64` cannot tell all `u64`s apart.
        close = got_wide.eq(&expected_wide);
    }
    let far = !close.flatten();
    let count: i64 = far.sum().item();
    if count == 0 {
        return Ok(None);
    }
    let gap = (got_wide - &expected_wide).to_dtype(promote(wide, DType::F64)?).abs();
    let worst = |kind: &str, gaps: &Tensor, allowed: f64| {
        let at = far.where_cond(gaps, -1.0).argmax().item::<i64>() as usize;
        let index = unravel(at, got.dims());
        let [got, expected] = [got, expected].map(|x| element(x, &index));
        let gap: f64 = gaps.get_as(&[at]);
        format!(
            "largest {kind} difference: {gap:.3e} at {index:?}, which is {got} and should be \
             {expected} (tolerance {allowed:e})"
        )
    };
    Ok(Some(format!(
        "{count} of {} elements differ\n  {}\n  {}",
        got.numel(),
        worst("absolute", &gap, tolerance.atol),
        worst("relative", &(&gap / expected_wide.abs()), tolerance.rtol)
    )))
}

/// One element, with just the digits that tell it from its neighbours.
fn element(x: &Tensor, index: &[usize]) -> String {
    match kind(x.dtype()) {
        Kind::Bool => x.get_as::<bool>(index).to_string(),
        Kind::Unsigned => x.get_as::<u64>(index).to_string(),
        Kind::Signed => x.get_as::<i64>(index).to_string(),
        Kind::Complex(Format::F64) => x.get_as::<Complex<f64>>(index).to_string(),
        Kind::Complex(_) => x.get_as::<Complex<f32>>(index).to_string(),
        Kind::Float(Format::F64) => format!("{:?}", x.get_as::<f64>(index)),
        Kind::Float(Format::F32 | Format::F16 | Format::BF16) => format!("{:?}", x.get(index)),
    }
}

#[cfg_attr(feature = "tracing", crate::trace::ops)]
impl Tensor {
    /// Whether both have the same shape and equal elements. The dtypes may differ, and NaN equals
    /// nothing.
    #[track_caller]
    pub fn equal(&self, other: &Tensor) -> bool {
        self.dims() == other.dims() && self.eq(other).all().item()
    }

    /// Whether each element is within `1e-8 + 1e-5 * |other|` of `other`, as bools.
    #[track_caller]
    pub fn isclose(&self, other: impl Operand) -> Tensor {
        self.isclose_with(other, CloseOptions::new())
    }

    /// [`isclose`](Self::isclose) with other tolerances.
    #[track_caller]
    pub fn isclose_with(&self, other: impl Operand, options: CloseOptions) -> Tensor {
        isclose([arg(self), arg(other)], options).or_panic_in("isclose")
    }

    /// Whether [`isclose`](Self::isclose) holds for all elements. The operands broadcast.
    #[track_caller]
    pub fn allclose(&self, other: impl Operand) -> bool {
        self.allclose_with(other, CloseOptions::new())
    }

    /// [`allclose`](Self::allclose) with other tolerances.
    ///
    /// ```
    /// # use railgrad::{CloseOptions, Tensor};
    /// let x = Tensor::from([1.0, 1.001]);
    /// assert!(!x.allclose(1.0) && x.allclose_with(1.0, CloseOptions::new().atol(0.01)));
    /// ```
    #[track_caller]
    pub fn allclose_with(&self, other: impl Operand, options: CloseOptions) -> bool {
        isclose([arg(self), arg(other)], options).or_panic_in("allclose").all().item()
    }

    /// For tests: asserts the shape, the dtype and, to rounding, the elements of `expected`.
    ///
    /// The tolerances are those of `torch.testing.assert_close`:
    ///
    /// | dtype | `rtol` | `atol` |
    /// |---|---|---|
    /// | `f16` | 1e-3 | 1e-5 |
    /// | `bf16` | 1.6e-2 | 1e-5 |
    /// | `f32`, `c64` | 1.3e-6 | 1e-5 |
    /// | `f64`, `c128` | 1e-7 | 1e-7 |
    /// | others | 0 | 0 |
    ///
    /// ```
    /// # use railgrad::Tensor;
    /// let x = Tensor::from([0.5, 2.0]);
    /// x.log().exp().assert_close(&x);
    /// ```
    ///
    /// # Panics
    /// If they differ: with the number of elements that do, and the index and the values of the
    /// largest absolute and the largest relative difference.
    #[track_caller]
    pub fn assert_close(&self, expected: &Tensor) {
        self.assert_close_with(expected, CloseOptions::new());
    }

    /// [`assert_close`](Self::assert_close) with other tolerances.
    #[track_caller]
    pub fn assert_close_with(&self, expected: &Tensor, options: CloseOptions) {
        let dtype = self.dtype();
        let dims = self.dims();
        assert!(
            dtype == expected.dtype() && dims == expected.dims(),
            "assert_close: the tensor is {dtype} of shape {dims:?}, and should be {} of shape {:?}",
            expected.dtype(),
            expected.dims()
        );
        let tolerance = options.or(usual_tolerances(dtype));
        if let Some(report) = mismatch(self, expected, tolerance).or_panic_in("assert_close") {
            panic!("assert_close: {report}");
        }
    }
}
