//! The special functions that PyTorch has as methods. The module `special` has the others.

use crate::args::{Arg, arg};
use crate::autograd::Save::{Input, Output};
use crate::autograd::{Save, record};
use crate::backend::dtype::{check_real, floating, is_half};
use crate::backend::special::{self, Logarithmic, Special};
use crate::failure::{Outcome, require};
use crate::ops::elementwise::{each, elementwise};
use crate::ops::widen::{lifted, records_a_half, widened};
use crate::{Operand, Tensor};
use std::f64::consts::{FRAC_2_SQRT_PI, LN_2, PI};

/// A special function of each element. Halves are recorded in `f32`, so `rule` gets none.
#[track_caller]
pub(crate) fn apply<const K: usize>(
    name: &'static str,
    op: Special,
    x: &Tensor,
    saves: [Save; K],
    rule: impl Fn(Tensor, [Tensor; K]) -> Tensor + Send + Sync + 'static,
) -> Tensor {
    if records_a_half(x) {
        return apply(name, op, &widened(x), saves, rule).to_dtype(x.dtype());
    }
    record(name, x, special::special(op, x.array().into()).or_panic_in(name), saves, rule)
}

/// An op of two operands whose results are floats. `rule` gets them in the dtype that the result
/// computes in.
#[track_caller]
fn logarithmic(
    name: &'static str,
    op: Logarithmic,
    operands: [Arg; 2],
    rule: impl Fn(Tensor, [Tensor; 2], [bool; 2]) -> [Option<Tensor>; 2] + Send + Sync + 'static,
) -> Tensor {
    let rule = lifted(move |grad, operands: [Tensor; 2], needs| {
        let operands = operands.map(|operand| operand.to_dtype(grad.dtype()));
        rule(grad, operands, needs)
    });
    let kernel = |operands, dtype| special::logarithmic(op, operands, floating(dtype));
    elementwise(name, operands, kernel, [Input(0), Input(1)], rule).or_panic()
}

/// `x * log(y)` or `x * log1p(y)`. Where a zero `x` hides a logarithm that is not finite, the
/// result is constant, and both gradients are 0.
#[track_caller]
pub(crate) fn times_log(name: &'static str, op: Logarithmic, operands: [Arg; 2]) -> Tensor {
    let is_shifted = matches!(op, Logarithmic::Xlog1py);
    let pole = if is_shifted { -1 } else { 0 };
    logarithmic(name, op, operands, move |grad, [x, y], needs| {
        let y = (x.eq(0) & y.le(pole)).where_cond(pole + 1, y);
        each(
            grad,
            needs,
            |grad| if is_shifted { y.log1p() * grad } else { y.log() * grad },
            |grad| if is_shifted { &x / (&y + 1) * grad } else { &x / &y * grad },
        )
    })
}

/// `I₁(x) / x`, or the same of the scaled function, from that function's value `y`.
pub(crate) fn bessel_ratio(x: &Tensor, y: &Tensor) -> Tensor {
    // Below this, the quotient would lose digits to underflow, and rounds to ½ anyway.
    let is_tiny = x.abs().lt(1e-18);
    is_tiny.where_cond(0.5, y / is_tiny.where_cond(1, x))
}

#[track_caller]
pub(crate) fn i1(x: &Tensor) -> Tensor {
    apply("i1", Special::I1, x, [Input(0), Output], |grad, [x, y]| {
        (x.i0() - bessel_ratio(&x, &y)) * grad
    })
}

#[track_caller]
fn polygamma(name: &'static str, x: &Tensor, n: usize) -> Tensor {
    apply(name, Special::Polygamma(n), x, [Input(0)], move |grad, [x]| {
        x.polygamma(n.saturating_add(1)) * grad
    })
}

/// The derivative of `sinc`. Near 0 its formula cancels, and the Taylor series takes over.
fn sinc_slope(x: &Tensor, sinc: Tensor) -> Tensor {
    const SERIES_BELOW: f64 = 0.1;
    const DIVISORS: [f64; 6] = [-3.0, 30.0, -840.0, 45_360.0, -3_991_680.0, 518_918_400.0];
    let is_near = x.abs().lt(SERIES_BELOW);
    let angle = is_near.where_cond(x, 0) * PI;
    let square = angle.square();
    let series = DIVISORS.iter().rfold(x.zeros_like(), |sum, divisor| sum * &square + PI / divisor);
    let cosine = (x.fmod(2) * PI).cos();
    is_near.where_cond(series * angle, (cosine - sinc) / is_near.where_cond(1, x))
}

#[cfg_attr(feature = "tracing", crate::trace::ops)]
impl Tensor {
    /// The logarithm of the absolute value of the gamma function, of each element.
    ///
    /// Within 8 ULP; below 0, ULP of the largest of 1, the result and the result for `1 - x`.
    /// Integers give `f32`.
    #[doc(alias = "gammaln")]
    #[track_caller]
    pub fn lgamma(&self) -> Tensor {
        apply("lgamma", Special::Lgamma, self, [Input(0)], |grad, [x]| x.digamma() * grad)
    }

    /// The derivative of [`lgamma`](Self::lgamma), with the same error bound. It is NaN at the
    /// negative integers.
    #[doc(alias = "psi")]
    #[track_caller]
    pub fn digamma(&self) -> Tensor {
        polygamma("digamma", self, 0)
    }

    /// The derivative of order `n` of [`digamma`](Self::digamma).
    ///
    /// Orders 0 and 1 have the error bound of [`lgamma`](Self::lgamma). The others are computed in
    /// `f64`, within `4 n + 8` of its ULP up to order 170 and `16 n` beyond; below 0, ULP of the
    /// nearest poles' terms.
    #[doc(alias = "trigamma")]
    #[track_caller]
    pub fn polygamma(&self, n: usize) -> Tensor {
        polygamma("polygamma", self, n)
    }

    /// `1 - erf(x)` of each element, accurate also where that is tiny.
    ///
    /// Within 8 ULP. Integers give `f32`.
    #[track_caller]
    pub fn erfc(&self) -> Tensor {
        apply("erfc", Special::Erfc, self, [Input(0)], |grad, [x]| {
            (-x.square()).exp() * -FRAC_2_SQRT_PI * grad
        })
    }

    /// The inverse of [`erf`](Self::erf): infinite at ±1, and NaN beyond.
    ///
    /// Within 5 ULP. Integers give `f32`.
    #[track_caller]
    pub fn erfinv(&self) -> Tensor {
        apply("erfinv", Special::Erfinv, self, [Output], |grad, [y]| {
            y.square().exp() / FRAC_2_SQRT_PI * grad
        })
    }

    /// `log(p / (1 - p))` of each element: the inverse of [`sigmoid`](Self::sigmoid).
    ///
    /// Within 4 ULP. Integers give `f32`.
    #[track_caller]
    pub fn logit(&self) -> Tensor {
        apply("logit", Special::Logit, self, [Input(0)], |grad, [p]| {
            (p.lt(0) | p.gt(1)).where_cond(f64::NAN, grad / ((1.0 - &p) * p))
        })
    }

    /// [`logit`](Self::logit) of the elements clamped to `[eps, 1 - eps]`. Those outside get no
    /// gradient.
    ///
    /// # Panics
    /// If `eps` is not in `[0, 1]`.
    #[track_caller]
    pub fn logit_with(&self, eps: f64) -> Tensor {
        require!((0.0..=1.0).contains(&eps), "logit: eps must be in [0, 1], but is {eps}");
        check_real(self.dtype()).or_panic_in("logit");
        let dtype = floating(self.dtype());
        let p = if is_half(dtype) { widened(self) } else { self.to_dtype(dtype) };
        // Unlike `clamp`, this leaves the gradient to an element on a bound.
        let inside = p.lt(eps).where_cond(eps, p.gt(1.0 - eps).where_cond(1.0 - eps, &p));
        inside.logit().to_dtype(dtype)
    }

    /// `sin(π x) / (π x)` of each element, and 1 at 0.
    ///
    /// Within 5 ULP. Integers give `f32`.
    #[track_caller]
    pub fn sinc(&self) -> Tensor {
        apply("sinc", Special::Sinc, self, [Input(0), Output], |grad, [x, y]| {
            sinc_slope(&x, y) * grad
        })
    }

    /// The modified Bessel function of the first kind and order 0, of each element.
    ///
    /// Computed in `f64`, within 12 of its ULP. Integers give `f32`.
    #[doc(alias = "modified_bessel_i0")]
    #[track_caller]
    pub fn i0(&self) -> Tensor {
        apply("i0", Special::I0, self, [Input(0)], |grad, [x]| i1(&x) * grad)
    }

    /// `self * log(y)` of each pair, and 0 where `self` is 0, unless `y` is NaN.
    ///
    /// Within 4 ULP. Integers give `f32`.
    #[track_caller]
    pub fn xlogy(&self, y: impl Operand) -> Tensor {
        times_log("xlogy", Logarithmic::Xlogy, [arg(self), arg(y)])
    }

    /// `log2(2^self + 2^other)` of each pair, without overflow.
    ///
    /// Within 4 ULP of the result, or of 1 if that is more. Integers give `f32`.
    #[track_caller]
    pub fn logaddexp2(&self, other: impl Operand) -> Tensor {
        let operands = [arg(self), arg(other)];
        logarithmic("logaddexp2", Logarithmic::Logaddexp2, operands, |grad, [a, b], needs| {
            let lead = (a - b) * LN_2;
            each(grad, needs, |grad| lead.sigmoid() * grad, |grad| (-&lead).sigmoid() * grad)
        })
    }
}
