//! Elementary functions for loops that vectorise.
//!
//! Each is scalar code without branches, tables or calls, so the compiler turns a plain loop inside
//! [`vectorize!`](crate::vectorize) into vector code, and the loop's scalar tail gives the same bits
//! as its body. Results differ between instruction sets only by whether they fuse a multiply and an
//! add; with [`Portable`](crate::simd::portable::Portable) they are the same on every CPU. The
//! exceptions to "without branches" are [`sin`], [`cos`] and [`tan`]: see [`is_near`].
//!
//! Error bounds are in units in the last place (ULP) of the exact result, and hold for `f32` and
//! `f64` alike, at every SIMD level, for subnormal arguments and results and up to overflow. They
//! are measured, not proved. Zeros, infinities and NaN give what C99 says.

mod coefficients;
mod exponential;
mod gates;
mod gaussian;
mod hyperbolic;
mod logarithm;
mod parts;
mod power;
pub mod special;
#[cfg(test)]
mod tests;
mod trigonometric;

pub use exponential::{exp, exp_m1, exp_nonpositive, exp_weight, exp2, sigmoid};
pub use gates::{GELU_CUBIC, gelu_gate, mish_gate, ramp};
pub use gaussian::{erf, gelu, gelu_near, gelu_slope, is_gelu_near, normal_cdf};
pub use hyperbolic::{acosh, asinh, atanh, cosh, sinh, tanh};
pub use logarithm::{exp_ratio, ln, ln_1p, log2, log10, logaddexp, logaddexp_from};
pub use power::{hypot, pow};
pub use trigonometric::{
    acos, asin, atan, atan2, cos, cos_near, is_near, sin, sin_near, tan, tan_near,
};
