//! Exponentials, logarithms, trigonometric and hyperbolic functions, and their kin.

use crate::args::{Arg, arg};
use crate::autograd::Save::{Input, Output};
use crate::backend::binary::{self, Bivariate};
use crate::backend::dtype::floating;
use crate::backend::unary::Elementary;
use crate::failure::Outcome;
use crate::ops::elementwise::{each, elementwise};
use crate::ops::widen::lifted;
use crate::{Operand, Tensor};
use std::f64::consts::{FRAC_2_SQRT_PI, LN_2, LN_10};

/// Each row is a function's meaning, its kernel, its error bound and its backward rule.
macro_rules! functions {
    ($(
        $(#[$doc:meta])+
        $name:ident: $op:ident, $ulp:literal, $save:expr, |$grad:ident, $saved:ident| $rule:expr;
    )+) => {
        #[cfg_attr(feature = "tracing", crate::trace::ops)]
        impl Tensor {$(
            $(#[$doc])+
            ///
            #[doc = concat!("Within ", $ulp, " ULP. Integers give `f32`.")]
            #[track_caller]
            pub fn $name(&self) -> Tensor {
                self.elementary(stringify!($name), Elementary::$op, [$save], |$grad, [$saved]| $rule)
            }
        )+}
    };
}

functions! {
    /// `e` to the power of each element.
    exp: Exp, 1.5, Output, |grad, y| grad * y;
    /// 2 to the power of each element, exact for whole numbers.
    exp2: Exp2, 1.5, Output, |grad, y| grad * y * LN_2;
    /// `exp(x) - 1` of each element, accurate also near 0.
    expm1: Expm1, 1.5, Input(0), |grad, x| x.exp() * grad;
    /// The natural logarithm of each element.
    log: Log, 2, Input(0), |grad, x| grad / x;
    /// The logarithm to base 2 of each element, exact for powers of two.
    log2: Log2, 2.5, Input(0), |grad, x| grad / (x * LN_2);
    /// The logarithm to base 10 of each element, exact for powers of ten.
    log10: Log10, 3, Input(0), |grad, x| grad / (x * LN_10);
    /// `log(1 + x)` of each element, accurate also near 0.
    log1p: Log1p, 2, Input(0), |grad, x| grad / (x + 1);
    /// The sine of each element, in radians. Angles beyond 2²⁰ are as accurate, but slower.
    sin: Sin, 2, Input(0), |grad, x| x.cos() * grad;
    /// The cosine of each element; see [`sin`](Self::sin).
    cos: Cos, 2, Input(0), |grad, x| -(x.sin() * grad);
    /// The tangent of each element; see [`sin`](Self::sin).
    tan: Tan, 4, Output, |grad, y| (y.square() + 1) * grad;
    /// The inverse sine of each element, from `-π/2` to `π/2`.
    asin: Asin, 2.5, Input(0), |grad, x| one_less_square(x).rsqrt() * grad;
    /// The inverse cosine of each element, from 0 to `π`.
    acos: Acos, 1.5, Input(0), |grad, x| -(one_less_square(x).rsqrt() * grad);
    /// The inverse tangent of each element, from `-π/2` to `π/2`.
    atan: Atan, 3.5, Input(0), |grad, x| grad / (x.square() + 1);
    /// The hyperbolic sine of each element.
    sinh: Sinh, 2, Input(0), |grad, x| x.cosh() * grad;
    /// The hyperbolic cosine of each element.
    cosh: Cosh, 2, Input(0), |grad, x| x.sinh() * grad;
    /// The inverse hyperbolic sine of each element.
    asinh: Asinh, 2.5, Input(0), |grad, x| grad / x.hypot(1);
    /// The inverse hyperbolic cosine of each element.
    acosh: Acosh, 2.5, Input(0), |grad, x| (&x - 1).rsqrt() * (x + 1).rsqrt() * grad;
    /// The inverse hyperbolic tangent of each element.
    atanh: Atanh, 3, Input(0), |grad, x| grad / one_less_square(x);
    /// The error function of each element.
    erf: Erf, 1.5, Input(0), |grad, x| (-x.square()).exp() * FRAC_2_SQRT_PI * grad;
}

/// `1 - x²`, in the form that does not cancel near ±1.
fn one_less_square(x: Tensor) -> Tensor {
    (1.0 - &x) * (x + 1)
}

/// An op of two operands whose results are floats. `rule` gets them in the dtype that the result
/// computes in.
#[track_caller]
fn bivariate(
    name: &'static str,
    op: Bivariate,
    operands: [Arg; 2],
    rule: impl Fn(Tensor, [Tensor; 2], [bool; 2]) -> [Option<Tensor>; 2] + Send + Sync + 'static,
) -> Tensor {
    let rule = lifted(move |grad, operands: [Tensor; 2], needs| {
        let operands = operands.map(|operand| operand.to_dtype(grad.dtype()));
        rule(grad, operands, needs)
    });
    elementwise(
        name,
        operands,
        |[a, b], dtype| binary::bivariate(op, a, b, floating(dtype)),
        [Input(0), Input(1)],
        rule,
    )
    .or_panic()
}

#[cfg_attr(feature = "tracing", crate::trace::ops)]
impl Tensor {
    /// The angle of each point whose `y` is `self`, from `-π` to `π`. The gradient at the origin is 0.
    ///
    /// Within 3.5 ULP. Integers give `f32`.
    #[track_caller]
    pub fn atan2(&self, x: impl Operand) -> Tensor {
        bivariate("atan2", Bivariate::Atan2, [arg(self), arg(x)], |grad, [y, x], needs| {
            let radius = y.hypot(&x);
            let radius = radius.eq(0).where_cond(1, radius);
            each(grad / &radius, needs, |grad| x / &radius * grad, |grad| -(y / &radius * grad))
        })
    }

    /// `sqrt(self² + other²)` of each pair, without overflow or underflow on the way.
    ///
    /// Within 1.5 ULP. Integers give `f32`.
    #[track_caller]
    pub fn hypot(&self, other: impl Operand) -> Tensor {
        bivariate("hypot", Bivariate::Hypot, [arg(self), arg(other)], |grad, [a, b], needs| {
            let length = a.hypot(&b);
            each(grad, needs, |grad| a / &length * grad, |grad| b / &length * grad)
        })
    }

    /// `log(exp(self) + exp(other))` of each pair, without overflow.
    ///
    /// Within 4 ULP; in `f64`, where the result is nearer to 0 than the larger operand, ULP of that
    /// operand. Integers give `f32`.
    #[track_caller]
    pub fn logaddexp(&self, other: impl Operand) -> Tensor {
        let operands = [arg(self), arg(other)];
        bivariate("logaddexp", Bivariate::Logaddexp, operands, |grad, [a, b], needs| {
            each(grad, needs, |grad| (&a - &b).sigmoid() * grad, |grad| (&b - &a).sigmoid() * grad)
        })
    }
}
