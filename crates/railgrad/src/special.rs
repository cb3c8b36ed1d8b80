//! The functions that PyTorch has only in `torch.special`.
//!
//! Those that `torch` itself has are methods, such as [`Tensor::lgamma`], [`Tensor::erfc`] and
//! [`Tensor::xlogy`]. All work on each element, and give `f32` for integers and bools. Error bounds
//! are in units in the last place (ULP), and hold far into the tails.
//!
//! ```
//! use railgrad::{Tensor, special};
//!
//! // The probability itself is 4e-350.
//! let log_probability = special::log_ndtr(&Tensor::from(-40.0));
//! assert!((log_probability.value() + 804.608).abs() < 1e-3);
//! ```

use crate::args::arg;
use crate::autograd::Save::{Input, Output};
use crate::autograd::record;
use crate::backend::dtype::floating;
use crate::backend::special::{Logarithmic, Special};
use crate::failure::require;
use crate::ops::pointwise::special::{self as methods, apply, bessel_ratio, times_log};
use crate::ops::widen::widen;
use crate::{DType, Operand, Tensor};
use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, PI, SQRT_2};

/// The standard normal density at 0.
const PEAK: f64 = FRAC_2_SQRT_PI * FRAC_1_SQRT_2 / 2.0;

/// `1 / (√π erfcx(x)) - x`. With it, the slopes of the tails need no difference that cancels.
fn excess(x: &Tensor) -> Tensor {
    apply("erfcx", Special::Excess, x, [Input(0), Output], |grad, [x, y]| {
        ((x + &y) * y * 2 - 1) * grad
    })
}

/// The standard normal density over the distribution function: the inverse Mills ratio.
fn log_ndtr_slope(x: &Tensor) -> Tensor {
    let slope = 2.0 * PEAK / erfcx(&(x.detach() * -FRAC_1_SQRT_2));
    record("log_ndtr", x, slope.into_array(), [Input(0), Output], |grad, [x, y]| {
        excess(&(x * -FRAC_1_SQRT_2)) * y * -SQRT_2 * grad
    })
}

/// The scaled complement of the error function, `exp(x²) erfc(x)`. Within 8 ULP.
#[cfg_attr(feature = "tracing", crate::trace::ops)]
#[track_caller]
pub fn erfcx(x: &Tensor) -> Tensor {
    apply("erfcx", Special::Erfcx, x, [Input(0), Output], |grad, [x, y]| excess(&x) * y * -2 * grad)
}

/// The standard normal distribution function. Within 7.5 ULP.
#[cfg_attr(feature = "tracing", crate::trace::ops)]
#[track_caller]
pub fn ndtr(x: &Tensor) -> Tensor {
    apply("ndtr", Special::Ndtr, x, [Input(0)], |grad, [x]| (x.square() * -0.5).exp() * PEAK * grad)
}

/// The inverse of [`ndtr`]: infinite at 0 and 1, and NaN beyond. Within 6 ULP.
#[cfg_attr(feature = "tracing", crate::trace::ops)]
#[track_caller]
pub fn ndtri(p: &Tensor) -> Tensor {
    apply("ndtri", Special::Ndtri, p, [Output], |grad, [y]| (y.square() * 0.5).exp() / PEAK * grad)
}

/// The logarithm of [`ndtr`]. Within 10 ULP.
#[cfg_attr(feature = "tracing", crate::trace::ops)]
#[track_caller]
pub fn log_ndtr(x: &Tensor) -> Tensor {
    apply("log_ndtr", Special::LogNdtr, x, [Input(0)], |grad, [x]| log_ndtr_slope(&x) * grad)
}

/// `-x log(x)`, with 0 at 0 and minus infinity below. Within 4 ULP.
#[cfg_attr(feature = "tracing", crate::trace::ops)]
#[track_caller]
pub fn entr(x: &Tensor) -> Tensor {
    apply("entr", Special::Entr, x, [Input(0)], |grad, [x]| (-1 - x.log()) * grad)
}

/// `x * log1p(y)`, and 0 where `x` is 0, unless `y` is NaN. Within 4 ULP.
#[cfg_attr(feature = "tracing", crate::trace::ops)]
#[track_caller]
pub fn xlog1py(x: impl Operand, y: impl Operand) -> Tensor {
    times_log("xlog1py", Logarithmic::Xlog1py, [arg(x), arg(y)])
}

/// [`Tensor::i0`] times `exp(-|x|)`, which never overflows. Computed in `f64`, within 12 of its ULP.
#[cfg_attr(feature = "tracing", crate::trace::ops)]
#[track_caller]
pub fn i0e(x: &Tensor) -> Tensor {
    apply("i0e", Special::I0e, x, [Input(0)], |grad, [x]| {
        // The terms agree in their first `log(2x)` digits.
        let x = x.to_dtype(DType::F64);
        (i1e(&x) - x.sign() * i0e(&x)) * grad
    })
}

/// The modified Bessel function of the first kind and order 1. Computed in `f64`, within 12 of its
/// ULP.
#[doc(alias = "modified_bessel_i1")]
#[cfg_attr(feature = "tracing", crate::trace::ops)]
#[track_caller]
pub fn i1(x: &Tensor) -> Tensor {
    methods::i1(x)
}

/// [`i1`] times `exp(-|x|)`, which never overflows. Computed in `f64`, within 12 of its ULP.
#[cfg_attr(feature = "tracing", crate::trace::ops)]
#[track_caller]
pub fn i1e(x: &Tensor) -> Tensor {
    apply("i1e", Special::I1e, x, [Input(0)], |grad, [x]| {
        let x = x.to_dtype(DType::F64);
        let y = i1e(&x);
        (i0e(&x) - bessel_ratio(&x, &y) - x.sign() * y) * grad
    })
}

/// The logarithm of the gamma function of dimension `p`, which is defined above `(p - 1) / 2`. It is
/// a sum of `p` values of [`Tensor::lgamma`], and has their errors.
///
/// # Panics
/// If `p` is 0.
#[doc(alias = "mvlgamma")]
#[cfg_attr(feature = "tracing", crate::trace::ops)]
#[track_caller]
pub fn multigammaln(x: &Tensor, p: usize) -> Tensor {
    require!(p > 0, "multigammaln: the dimension must be at least 1");
    let dtype = floating(x.dtype());
    let x = widen(x.to_dtype(dtype));
    let steps = Tensor::arange_with(0, p, 1, x.dtype()) * 0.5;
    let pairs = p as f64 * (p as f64 - 1.0) / 2.0;
    ((x.unsqueeze(-1) - steps).lgamma().sum_dims(-1, false) + pairs * PI.ln() / 2.0).to_dtype(dtype)
}
