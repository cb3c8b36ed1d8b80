//! Special functions of one or two floats.

use crate::array::Array;
use crate::dtype::{DType, floating};
use crate::math::special as functions;
use crate::number::Float;
use crate::simd::Isa;
use crate::strided::{Formula, Input, Map, map};
use crate::{error::Result, math, with_float};

/// A function whose results are floats; integers and bools give `f32`.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "each is PyTorch's function of that name")]
pub enum Special {
    Lgamma,
    /// Of that order, where 0 is the digamma function.
    Polygamma(usize),
    Erfc,
    Erfcx,
    /// `1 / (√π erfcx(x)) - x`
    Excess,
    Erfinv,
    Ndtr,
    Ndtri,
    LogNdtr,
    Logit,
    Entr,
    Sinc,
    I0,
    I0e,
    I1,
    I1e,
}

/// A function of two elements that takes a logarithm.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "each is PyTorch's function of that name")]
pub enum Logarithmic {
    Xlogy,
    Xlog1py,
    Logaddexp2,
}

/// Each row is a function: which arguments are ordinary, its form for those, and its form for all.
macro_rules! with_shortcuts {
    ($($name:ident: $is_ordinary:path, $short:ident, $any:ident;)+) => {$(
        #[derive(Clone, Copy)]
        struct $name;

        impl<T: Float> Formula<T, 1> for $name {
            #[inline(always)]
            fn of(self, isa: impl Isa, [x]: [T; 1]) -> T {
                functions::$short(isa, x)
            }

            #[inline(always)]
            fn is_ordinary(self, _: impl Isa, [x]: [T; 1]) -> bool {
                $is_ordinary(x)
            }

            #[inline(always)]
            fn of_any(self, isa: impl Isa, [x]: [T; 1]) -> T {
                functions::$any(isa, x)
            }
        }
    )+};
}

with_shortcuts! {
    Lgamma: needs_no_reflection, lgamma_positive, lgamma;
    Digamma: needs_no_reflection, digamma_positive, digamma;
    Trigamma: needs_no_reflection, trigamma_positive, trigamma;
    Erfinv: functions::is_erfinv_central, erfinv_central, erfinv;
    Ndtri: functions::is_ndtri_central, ndtri_central, ndtri;
}

#[inline(always)]
fn needs_no_reflection<T: Float>(x: T) -> bool {
    x >= T::ZERO
}

/// One loop serves all the functions that are scalar code in `f64`.
fn one_by_one(map: Map<1>, function: &(dyn Fn(f64) -> f64 + Sync)) -> Result<Array> {
    map!(map, |x: f64| function(x))
}

/// Applies `op` to each element of an array.
pub fn special(op: Special, input: Input) -> Result<Array> {
    let dtype = floating(input.array().expect("the input is an array").dtype());
    let map = Map::new([input], dtype).costly();
    with_float!(dtype, T => match op {
        Special::Lgamma => map.apply::<T>(Lgamma),
        Special::Polygamma(0) => map.apply::<T>(Digamma),
        Special::Polygamma(1) => map.apply::<T>(Trigamma),
        Special::Polygamma(n) => one_by_one(map, &|x| functions::polygamma(n, x)),
        Special::Erfc => map!(map, isa, |x: T| functions::erfc(isa, x)),
        Special::Erfcx => map!(map, isa, |x: T| functions::erfcx(isa, x)),
        Special::Excess => one_by_one(map, &functions::excess),
        Special::Erfinv => map.apply::<T>(Erfinv),
        Special::Ndtr => map!(map, isa, |x: T| math::normal_cdf(isa, x)),
        Special::Ndtri => map.apply::<T>(Ndtri),
        Special::LogNdtr => map!(map, isa, |x: T| functions::log_ndtr(isa, x)),
        Special::Logit => map!(map, isa, |x: T| functions::logit(isa, x)),
        Special::Entr => map!(map, isa, |x: T| functions::entr(isa, x)),
        Special::Sinc => map!(map, isa, |x: T| functions::sinc(isa, x)),
        Special::I0 => one_by_one(map, &functions::i0),
        Special::I0e => one_by_one(map, &functions::i0e),
        Special::I1 => one_by_one(map, &functions::i1),
        Special::I1e => one_by_one(map, &functions::i1e),
    })
}

/// Applies `op` to the broadcast operands, and gives floats of `dtype`.
pub fn logarithmic(op: Logarithmic, operands: [Input; 2], dtype: DType) -> Result<Array> {
    use functions::{logaddexp2, times_log};
    let map = Map::new(operands, dtype).costly();
    with_float!(dtype, T => match op {
        Logarithmic::Xlogy => map!(map, isa, |x: T, y: T| times_log(x, y, math::ln(isa, y))),
        Logarithmic::Xlog1py => map!(map, isa, |x: T, y: T| times_log(x, y, math::ln_1p(isa, y))),
        Logarithmic::Logaddexp2 => map!(map, isa, |x: T, y: T| logaddexp2(isa, x, y)),
    })
}
