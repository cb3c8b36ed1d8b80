//! Arithmetic on broadcast operands.

use crate::args::{Arg, admit, admit_to_arithmetic, arg, is_past_f32};
use crate::autograd::Save::{Input, InputFor, Output};
use crate::autograd::{Gradient, is_grad_enabled, to_both};
use crate::backend::binary::{Binary, binary};
use crate::backend::dtype::{floating, is_integral};
use crate::backend::{self, Array, DType, Result, Scalar, copy, ensure, shape, ternary};
use crate::failure::Outcome;
use crate::ops::complex::arithmetic::{self as complex, has_complex};
use crate::ops::elementwise::{each, elementwise};
use crate::ops::widen::{lifted, widen, widened};
use crate::{Operand, Tensor};

#[inline]
pub(crate) fn kernel(op: Binary) -> impl FnOnce([backend::Input; 2], DType) -> Result<Array> {
    move |[a, b], dtype| binary(op, a, b, if op == Binary::Div { floating(dtype) } else { dtype })
}

/// As [`kernel`], for an op that does not commute with wrapping. It takes a number beside integers
/// by its value, which must be an `i64`.
fn unwrapped(op: Binary) -> impl FnOnce([backend::Input; 2], DType) -> Result<Array> {
    move |operands, dtype| {
        if let (true, backend::Input::Scalar(number)) = (is_integral(dtype), &operands[1]) {
            admit(*number, DType::I64)?;
        }
        kernel(op)(operands, dtype)
    }
}

#[track_caller]
pub(crate) fn add(a: Arg, b: Arg) -> Result<Tensor> {
    elementwise("add", [a, b], kernel(Binary::Add), [], to_both)
}

#[track_caller]
pub(crate) fn sub(a: Arg, b: Arg) -> Result<Tensor> {
    let subtractable = a.dtype() != DType::Bool && b.dtype() != DType::Bool;
    ensure!(subtractable, DType, "sub: bools cannot be subtracted; cast them with `to_dtype`");
    elementwise("sub", [a, b], kernel(Binary::Sub), [], |grad, [], needs| {
        each(grad, needs, |grad| grad, |grad| -grad)
    })
}

#[track_caller]
pub(crate) fn mul(a: Arg, b: Arg) -> Result<Tensor> {
    if has_complex(&a, &b) {
        return complex::mul("mul", a, b);
    }
    let saves = [InputFor(0, 1), InputFor(1, 0)];
    elementwise("mul", [a, b], kernel(Binary::Mul), saves, |grad, [a, b], needs| {
        // The engine lifts a plain product itself, and only where that is summed.
        let multiply =
            |grad, other| if is_grad_enabled() { widen(grad) * other } else { grad * other };
        let times = |grad, other| Gradient::product(grad, other, multiply);
        each(grad, needs, |grad| times(grad, b), |grad| times(grad.clone(), a))
    })
}

#[track_caller]
pub(crate) fn div(a: Arg, b: Arg) -> Result<Tensor> {
    if has_complex(&a, &b) {
        return complex::div(a, b);
    }
    // The dividend's gradient is a single step, unless it is summed or is of a wider dtype.
    let is_final =
        b.tensor().is_none() || a.dtype() == b.dtype() && shape::broadcasts_to(b.dims(), a.dims());
    let saves = [InputFor(0, 1), Input(1)];
    elementwise("div", [a, b], kernel(Binary::Div), saves, move |grad, [a, b], needs| {
        each(
            grad,
            needs,
            |grad| if is_final { grad / &b } else { widen(grad) / &b },
            |grad| {
                let b = widened(&b);
                -(widen(a) / &b / &b * grad)
            },
        )
    })
}

/// A quotient that is rounded to a whole number, and so is flat almost everywhere.
#[track_caller]
fn rounded_div(name: &'static str, op: Binary, a: Arg, b: Arg) -> Tensor {
    let zeros = |grad: Tensor, []: [Tensor; 0], needs: [bool; 2]| {
        needs.map(|need| need.then(|| grad.zeros_like()))
    };
    elementwise(name, [a, b], unwrapped(op), [], zeros).or_panic()
}

/// What is left of `a` after taking away `b` times their whole `quotient`.
#[track_caller]
fn rest(
    name: &'static str,
    op: Binary,
    operands: [Arg; 2],
    quotient: fn(&Tensor, Tensor) -> Tensor,
) -> Result<Tensor> {
    let saves = [InputFor(0, 1), InputFor(1, 1)];
    elementwise(name, operands, unwrapped(op), saves, move |grad, [a, b], needs| {
        each(grad, needs, |grad| grad, |grad| -(quotient(&widen(a), widen(b)) * grad))
    })
}

#[track_caller]
pub(crate) fn rem(a: Arg, b: Arg) -> Result<Tensor> {
    rest("remainder", Binary::Remainder, [a, b], Tensor::floor_divide)
}

#[track_caller]
fn lerp(operands: [Arg; 3]) -> Result<Tensor> {
    let kernel = |inputs, dtype| ternary::lerp(inputs, floating(dtype));
    let saves = [InputFor(0, 2), InputFor(1, 2), Input(2)];
    let rule = lifted(|grad, [start, end, weight]: [Tensor; 3], needs: [bool; 3]| {
        let dtype = grad.dtype();
        [
            needs[0].then(|| &grad * (1.0 - weight.to_dtype(dtype))),
            needs[1].then(|| &grad * &weight),
            needs[2].then(|| (end.to_dtype(dtype) - start.to_dtype(dtype)) * &grad),
        ]
    });
    elementwise("lerp", operands, kernel, saves, rule)
}

/// The result of a `kernel` that multiplies by `factor`, in `dtype`. It runs in `f64` if `f32`
/// cannot hold that.
#[inline]
pub(super) fn with_factor(
    factor: Scalar,
    dtype: DType,
    kernel: impl FnOnce(DType) -> Result<Array>,
) -> Result<Array> {
    if dtype.is_float() && is_past_f32(factor) {
        return copy::into_dtype(kernel(DType::F64)?, dtype);
    }
    kernel(dtype)
}

#[track_caller]
fn addcmul(operands: [Arg; 3], value: Scalar) -> Result<Tensor> {
    let kernel = |inputs, dtype| {
        admit_to_arithmetic(value, dtype)?;
        with_factor(value, dtype, |dtype| ternary::add_product(inputs, value, dtype))
    };
    let saves = [InputFor(1, 2), InputFor(2, 1)];
    let rule = lifted(move |grad, [b, c]: [Tensor; 2], needs: [bool; 3]| {
        let through = |other: Tensor| &grad * other * value;
        let to_b = needs[1].then(|| through(c));
        let to_c = needs[2].then(|| through(b));
        [Some(grad), to_b, to_c]
    });
    elementwise("addcmul", operands, kernel, saves, rule)
}

#[track_caller]
fn pow(base: Arg, exponent: Arg) -> Result<Tensor> {
    if has_complex(&base, &exponent) {
        return complex::pow(base, exponent);
    }
    if let Arg::Number(power) = exponent {
        let is_whole = base.dtype().is_float() || !matches!(power, Scalar::Int(..0));
        ensure!(is_whole, Value, "pow: {} integers have no negative power {power}", base.dtype());
        let power: f64 = power.to();
        let rule = lifted(move |grad, [x], _| match power {
            0.0 => [Some(grad.zeros_like()), None],
            _ => [Some(x.pow(power - 1.0) * power * grad), None],
        });
        return elementwise("pow", [base, exponent], unwrapped(Binary::Pow), [Input(0)], rule);
    }
    let saves = [Input(0), Input(1), Output];
    let rule = lifted(|grad, [x, y, power]: [Tensor; 3], needs| {
        let x = x.to_dtype(power.dtype());
        let y = y.to_dtype(power.dtype());
        // Each formula is 0 times infinity just where the power is constant.
        each(
            grad,
            needs,
            |grad| y.eq(0).where_cond(0, x.pow(&y - 1) * &y * grad),
            |grad| (x.eq(0) * y.ge(0)).where_cond(0, x.log() * &power) * grad,
        )
    });
    elementwise("pow", [base, exponent], kernel(Binary::Pow), saves, rule)
}

#[track_caller]
fn add_scaled(a: Arg, b: Arg, alpha: Scalar) -> Result<Tensor> {
    let kernel = |[a, b]: [backend::Input; 2], dtype: DType| {
        let fits = !is_integral(dtype) || !alpha.dtype().is_float();
        ensure!(fits, DType, "operands of {dtype} cannot be scaled by the float {alpha}");
        with_factor(alpha, dtype, |dtype| {
            ternary::add_scaled(a, b, backend::Input::Scalar(alpha), dtype)
        })
    };
    elementwise("add_scaled", [a, b], kernel, [], move |grad, [], needs| {
        each(grad, needs, |grad| grad, |grad| widened(grad) * alpha)
    })
}

#[cfg_attr(feature = "tracing", crate::trace::ops)]
impl Tensor {
    /// `self + other`, but shapes that do not broadcast are an `Err`.
    #[track_caller]
    pub fn try_add(&self, other: impl Operand) -> Result<Tensor> {
        add(arg(self), arg(other))
    }

    /// `self - other`, but shapes that do not broadcast are an `Err`.
    #[track_caller]
    pub fn try_sub(&self, other: impl Operand) -> Result<Tensor> {
        sub(arg(self), arg(other))
    }

    /// `self * other`, but shapes that do not broadcast are an `Err`.
    #[track_caller]
    pub fn try_mul(&self, other: impl Operand) -> Result<Tensor> {
        mul(arg(self), arg(other))
    }

    /// `self / other`, but shapes that do not broadcast are an `Err`.
    #[track_caller]
    pub fn try_div(&self, other: impl Operand) -> Result<Tensor> {
        div(arg(self), arg(other))
    }

    /// `self + alpha * other` in one pass: PyTorch's `add` with `alpha`, and with a negative one its `sub`.
    #[track_caller]
    pub fn add_scaled(&self, other: impl Operand, alpha: impl Into<Scalar>) -> Tensor {
        add_scaled(arg(self), arg(other), alpha.into()).or_panic()
    }

    /// The quotient rounded down, as Python's `//`. Integers stay integers.
    ///
    /// # Panics
    /// On an integer division by zero.
    #[track_caller]
    pub fn floor_divide(&self, other: impl Operand) -> Tensor {
        rounded_div("floor_divide", Binary::FloorDiv, arg(self), arg(other))
    }

    /// The quotient rounded towards zero, as Rust's `/` on integers. Integers stay integers.
    ///
    /// # Panics
    /// On an integer division by zero.
    #[track_caller]
    pub fn trunc_divide(&self, other: impl Operand) -> Tensor {
        rounded_div("trunc_divide", Binary::TruncDiv, arg(self), arg(other))
    }

    /// What [`floor_divide`](Self::floor_divide) leaves, which has the sign of `other`. This is the
    /// `%` of tensors, as in PyTorch and Python; that of Rust's numbers is [`fmod`](Self::fmod).
    ///
    /// ```
    /// # use railgrad::Tensor;
    /// let x = Tensor::from([-7.0, 7.0]);
    /// assert_eq!((&x % 3).data(), [2.0, 1.0]);
    /// assert_eq!(x.fmod(3).data(), [-1.0, 1.0]);
    /// ```
    ///
    /// # Panics
    /// On an integer division by zero.
    #[track_caller]
    pub fn remainder(&self, other: impl Operand) -> Tensor {
        rem(arg(self), arg(other)).or_panic()
    }

    /// What [`trunc_divide`](Self::trunc_divide) leaves, which has the sign of `self`. Exact.
    ///
    /// # Panics
    /// On an integer division by zero.
    #[track_caller]
    pub fn fmod(&self, other: impl Operand) -> Tensor {
        rest("fmod", Binary::Fmod, [arg(self), arg(other)], Tensor::trunc_divide).or_panic()
    }

    /// `self + weight * (end - self)` in one pass, exact at weights 0 and 1; integers give `f32`.
    #[track_caller]
    pub fn lerp(&self, end: impl Operand, weight: impl Operand) -> Tensor {
        lerp([arg(self), arg(end), arg(weight)]).or_panic()
    }

    /// `self + value * a * b` in one pass. Integers need a whole `value`.
    #[track_caller]
    pub fn addcmul(&self, a: &Tensor, b: &Tensor, value: impl Into<Scalar>) -> Tensor {
        addcmul([arg(self), arg(a), arg(b)], value.into()).or_panic()
    }

    /// Each element to the power of `exponent`. Within 1.5 ULP.
    #[track_caller]
    pub fn pow(&self, exponent: impl Operand) -> Tensor {
        pow(arg(self), arg(exponent)).or_panic()
    }

    /// `base` to the power of each element: Python's `base ** self`. Within 1.5 ULP.
    #[track_caller]
    pub fn rpow(&self, base: impl Operand) -> Tensor {
        pow(arg(base), arg(self)).or_panic()
    }
}
