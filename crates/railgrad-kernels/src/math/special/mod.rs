//! Special functions: the gamma function's family, the error function's, and Bessel functions.
//!
//! The generic ones have no branches, like the elementary functions. Those of `f64` alone are too
//! rare to be worth a vector loop. `values.txt` holds what mpmath gives, for the tests of the bounds.

mod bessel;
mod coefficients;
mod gamma;
mod normal;
mod simple;
#[cfg(test)]
mod tests;
mod zeta;

pub use bessel::{i0, i0e, i1, i1e};
pub use gamma::{digamma, digamma_positive, lgamma, lgamma_positive, trigamma, trigamma_positive};
pub use normal::{
    erfc, erfcx, erfinv, erfinv_central, excess, is_erfinv_central, is_ndtri_central, log_ndtr,
    ndtri, ndtri_central,
};
pub use simple::{entr, logaddexp2, logit, sinc, times_log};
pub use zeta::polygamma;
