//! Functions of how numbers are made: signs, fractions, neighbours, divisors and units.

use super::arithmetic::with_factor;
use super::compare::bounds;
use crate::args::{Arg, admit, arg, common_dtype};
use crate::autograd::Save::{Input, InputFor};
use crate::autograd::record;
use crate::backend::binary::Binary;
use crate::backend::dtype::{check_real, floating};
use crate::backend::{DType, Result, Scalar, numeric, shape};
use crate::failure::Outcome;
use crate::ops::elementwise::{each, elementwise};
use crate::ops::floats::check_floats;
use crate::ops::widen::lifted;
use crate::{Operand, Tensor};
use std::f64::consts::PI;

/// The larger or the smaller of two operands, where a number beats NaN.
#[track_caller]
fn extreme_number(name: &'static str, op: Binary, a: Arg, b: Arg) -> Tensor {
    let is_larger = op == Binary::Maximum;
    let rule = move |grad: Tensor, [a, b]: [Tensor; 2], needs| {
        let first_wins = if is_larger { a.gt(&b) } else { a.lt(&b) } | b.isnan();
        let is_tie = a.eq(&b);
        let half = &grad / 2;
        each(
            grad,
            needs,
            |grad| is_tie.where_cond(&half, first_wins.where_cond(grad, 0)),
            |grad| is_tie.where_cond(&half, first_wins.where_cond(0, grad)),
        )
    };
    let operands = bounds(op, a, b).or_panic_in(name);
    let kernel = |operands, dtype| numeric::extreme_number(is_larger, operands, dtype);
    elementwise(name, operands, kernel, [Input(0), Input(1)], rule).or_panic()
}

fn common_factor(is_multiple: bool, operands: [Arg; 2]) -> Result<Tensor> {
    let dtype = common_dtype(&operands)?;
    if let (true, Arg::Number(number)) = (dtype.is_integer(), &operands[1]) {
        admit(*number, dtype)?;
    }
    numeric::common_factor(is_multiple, operands.map(Arg::into_input), dtype)
        .map(Tensor::from_array)
}

#[track_caller]
fn heaviside(x: &Tensor, at_zero: Arg) -> Result<Tensor> {
    shape::broadcast(x.dims(), at_zero.dims())?;
    let dtype = common_dtype(&[arg(x), at_zero.borrow()])?;
    check_real(dtype)?;
    at_zero.admit(dtype)?;
    let at_zero = at_zero.into_tensor(dtype)?.to_dtype(dtype);
    Ok(x.eq(0).where_cond(at_zero, x.gt(0).to_dtype(dtype)))
}

#[track_caller]
fn addcdiv(operands: [Arg; 3], value: Scalar) -> Result<Tensor> {
    let kernel = |inputs, dtype| {
        check_real(value.dtype())?;
        with_factor(value, floating(dtype), |dtype| {
            numeric::add_quotient(inputs, value.to(), dtype)
        })
    };
    let rule = lifted(move |grad, [a, b]: [Tensor; 2], needs: [bool; 3]| {
        let to_a = (needs[1] || needs[2]).then(|| &grad * value / &b);
        let to_b = to_a.as_ref().filter(|_| needs[2]).map(|to_a| -(a / b * to_a));
        [Some(grad), to_a, to_b]
    });
    elementwise("addcdiv", operands, kernel, [InputFor(1, 2), Input(2)], rule)
}

#[cfg_attr(feature = "tracing", crate::trace::ops)]
impl Tensor {
    /// `x - trunc(x)` of each float, which has the sign of `x`.
    #[track_caller]
    pub fn frac(&self) -> Tensor {
        check_floats([self]).or_panic_in("frac");
        record("frac", self, numeric::frac(self.array()).or_panic_in("frac"), [], |grad, []| grad)
    }

    /// Whether each element has its sign bit set, as bools. That of `-0.0` is.
    #[track_caller]
    pub fn signbit(&self) -> Tensor {
        Tensor::from_array(numeric::signbit(self.array()).or_panic_in("signbit"))
    }

    /// Whether each element is plus infinity, as bools.
    #[track_caller]
    pub fn isposinf(&self) -> Tensor {
        check_real(self.dtype()).or_panic_in("isposinf");
        self.eq(f64::INFINITY)
    }

    /// Whether each element is minus infinity, as bools.
    #[track_caller]
    pub fn isneginf(&self) -> Tensor {
        check_real(self.dtype()).or_panic_in("isneginf");
        self.eq(f64::NEG_INFINITY)
    }

    /// Each element with the sign bit of `sign`. The gradient at 0 is 0. Integers give `f32`.
    #[track_caller]
    pub fn copysign(&self, sign: impl Operand) -> Tensor {
        let kernel = |operands, dtype| numeric::copysign(operands, floating(dtype));
        let rule = |grad: Tensor, [x, sign]: [Tensor; 2], needs| {
            let to_x = |grad: Tensor| sign.signbit().where_cond(-&grad, grad) * x.sign();
            each(grad, needs, to_x, Tensor::zeros_like)
        };
        elementwise("copysign", [arg(self), arg(sign)], kernel, [Input(0), Input(1)], rule)
            .or_panic()
    }

    /// As [`maximum`](Self::maximum), but a number beats NaN.
    #[track_caller]
    pub fn fmax(&self, other: impl Operand) -> Tensor {
        extreme_number("fmax", Binary::Maximum, arg(self), arg(other))
    }

    /// As [`minimum`](Self::minimum), but a number beats NaN.
    #[track_caller]
    pub fn fmin(&self, other: impl Operand) -> Tensor {
        extreme_number("fmin", Binary::Minimum, arg(self), arg(other))
    }

    /// The step function: 1 above 0, `values` at 0, and else 0.
    #[track_caller]
    pub fn heaviside(&self, values: impl Operand) -> Tensor {
        heaviside(self, arg(values)).or_panic_in("heaviside")
    }

    /// The float that follows each element on the way to `other`. The gradient is 1, or 0 where the
    /// two are equal.
    #[track_caller]
    pub fn nextafter(&self, other: impl Operand) -> Tensor {
        let mut operands = [arg(self), arg(other)];
        check_real(operands[1].dtype()).or_panic_in("nextafter");
        // A number that `f32` cannot hold would lift the op to `f64`, and shorten the step.
        if let (Arg::Number(number), true) = (&operands[1], self.dtype().is_float()) {
            operands[1] = arg(Tensor::full_with([], *number, DType::F64).to_dtype(self.dtype()));
        }
        let rule = |grad: Tensor, [x, other]: [Tensor; 2], needs| {
            each(grad, needs, |grad| x.eq(other).where_cond(0, grad), Tensor::zeros_like)
        };
        elementwise("nextafter", operands, numeric::nextafter, [Input(0), Input(1)], rule)
            .or_panic()
    }

    /// The greatest common divisor of each pair of integers. That of two zeros is 0.
    #[track_caller]
    pub fn gcd(&self, other: impl Operand) -> Tensor {
        common_factor(false, [arg(self), arg(other)]).or_panic_in("gcd")
    }

    /// The least common multiple of each pair of integers, which wraps if it does not fit.
    #[track_caller]
    pub fn lcm(&self, other: impl Operand) -> Tensor {
        common_factor(true, [arg(self), arg(other)]).or_panic_in("lcm")
    }

    /// Angles in degrees as radians. Integers give `f32`.
    #[track_caller]
    pub fn deg2rad(&self) -> Tensor {
        check_real(self.dtype()).or_panic_in("deg2rad");
        self * (PI / 180.0)
    }

    /// Angles in radians as degrees. Integers give `f32`.
    #[track_caller]
    pub fn rad2deg(&self) -> Tensor {
        check_real(self.dtype()).or_panic_in("rad2deg");
        self * (180.0 / PI)
    }

    /// `self + value * a / b` in one pass. Integers give `f32`.
    #[track_caller]
    pub fn addcdiv(&self, a: &Tensor, b: &Tensor, value: impl Into<Scalar>) -> Tensor {
        addcdiv([arg(self), arg(a), arg(b)], value.into()).or_panic()
    }
}
