//! The logarithms.

use super::coefficients::{ATANH, LN};
use super::exponential::{exp_nonpositive, wide_exp};
use super::parts::{Wide, either, integral, is_single, ln_2, select, two_to};
use crate::number::{Float, Real};
use crate::simd::Isa;
use std::f64::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E, LOG10_E};

/// `(n, f)` such that `x = 2^n * (1 + f)` with `1 + f` between `√½` and `√2`, for a normal `x > 0`.
#[inline(always)]
fn split_normal<T: Float>(x: T) -> (T, T) {
    let least = T::of(FRAC_1_SQRT_2).to_word();
    // The sum carries into the exponent where the significand reaches √2.
    let word = x.to_word() + (T::ONE.to_word() - least);
    let fraction = word & T::word((1 << T::FRACTION_BITS) - 1);
    // Only AVX-512 and NEON convert 64-bit integers, so the field is put into a float as bits.
    let field = T::from_word((word >> T::FRACTION_BITS) ^ integral::<T>().to_word());
    (field - (integral::<T>() + T::of(T::BIAS.into())), T::from_word(fraction + least) - T::ONE)
}

/// As [`split_normal`], for subnormal numbers too.
#[inline(always)]
fn split<T: Float>(x: T) -> (T, T) {
    let subnormal = x < two_to(1 - T::BIAS);
    let (n, f) = split_normal(select(subnormal, x * integral(), x));
    (n - select(subnormal, T::of(T::FRACTION_BITS as f64), T::ZERO), f)
}

/// `result` if `x` is positive and finite, and otherwise what every logarithm of `x` is.
#[inline(always)]
fn in_domain<T: Float>(x: T, result: T) -> T {
    // All ones is a NaN that a comparison yields for free.
    let nan = T::from_word(T::word(u64::MAX));
    // Only infinity and NaN are left above their logarithm by this, which is quicker than a blend.
    let result = (x - either(f32::MAX.into(), f64::MAX)).at_least(result);
    select(x < T::ZERO, nan, select(x == T::ZERO, T::LOWEST, result))
}

/// `ln(1 + f)`, for the `f` of [`split`].
#[inline(always)]
fn ln_near_one<T: Float>(isa: impl Isa, f: T) -> T {
    LN.at(isa, f).fma(isa, f * f, f)
}

/// The natural logarithm. Within 2 ULP.
#[inline(always)]
pub fn ln<T: Float>(isa: impl Isa, x: T) -> T {
    let (n, f) = split(x);
    in_domain(x, n.fma(isa, T::of(LN_2), ln_near_one(isa, f)))
}

/// The logarithm to base 2, exact for powers of two. Within 2.5 ULP.
#[inline(always)]
pub fn log2<T: Float>(isa: impl Isa, x: T) -> T {
    logarithm(isa, x, LOG2_E, Wide { high: T::ONE, low: T::ZERO })
}

/// The logarithm to base 10, exact for powers of ten. Within 3 ULP.
#[inline(always)]
pub fn log10<T: Float>(isa: impl Isa, x: T) -> T {
    let log_2 = Wide {
        high: either(0.301_025_390_625, 0.301_029_995_664_066_5),
        low: either(4.605_038_981_195_214e-6, -8.532_344_317_057_107e-14),
    };
    logarithm(isa, x, LOG10_E, log_2)
}

/// The logarithm to the base in which `e` and 2 have these logarithms; the latter as [`ln_2`].
#[inline(always)]
fn logarithm<T: Float>(isa: impl Isa, x: T, log_e: f64, log_2: Wide<T>) -> T {
    let (n, f) = split(x);
    let natural = ln_near_one(isa, f);
    in_domain(x, n.fma(isa, log_2.high, natural.fma(isa, T::of(log_e), n * log_2.low)))
}

/// `ln(1 + x)`. Within 2 ULP.
#[inline(always)]
pub fn ln_1p<T: Float>(isa: impl Isa, x: T) -> T {
    // Adding minus zero changes nothing, so the compiler drops it.
    select(x == T::ZERO, x, ln_1p_doubled(isa, x, -T::ZERO))
}

/// `ln((1 + x) * 2^doublings)`
#[inline(always)]
pub fn ln_1p_doubled<T: Float>(isa: impl Isa, x: T, doublings: T) -> T {
    // Where `x` is too large for the low part to be exact, it is too large for that to matter.
    let sum = Wide::sum(T::ONE, x);
    let (n, f) = split_normal(sum.high);
    let small = LN.at(isa, f).fma(isa, f * f, sum.low / sum.high);
    in_domain(sum.high, (n + doublings).fma(isa, T::of(LN_2), f + small))
}

/// `ln(x)` with about 12 more bits than `T` has, from `ln(1 + f) = 2 atanh(f / (2 + f))`.
#[inline(always)]
pub fn wide_ln<T: Float>(isa: impl Isa, x: T) -> Wide<T> {
    let (n, f) = split(x);
    let divisor = Wide::sum(T::of(2.0), f);
    let inverse = T::ONE / divisor.high;
    let s = f * inverse;
    let back = divisor.times(isa, s);
    let s_error = ((f - back.high) - back.low) * inverse;

    let square = Wide::product(isa, s, s);
    let z = square.high;
    let cube = square.times(isa, s);
    let third_error = either(1.0 / 3.0 - f64::from(1f32 / 3.0), 1.850_371_707_708_594e-17);
    let series = Wide::sum(T::of(1.0 / 3.0), ATANH.at(isa, z).fma(isa, z, third_error));
    let mut curve = cube.times(isa, series.high);
    curve.low = cube.high.fma(isa, series.low, curve.low);
    // The slope of atanh is 1 + s² + s⁴ + ...
    let line = Wide { high: s, low: s_error.fma(isa, z.fma(isa, z, z), s_error) };
    let atanh = line.plus(curve);

    let ln_2 = ln_2::<T>();
    let octaves = Wide { high: n * ln_2.high, low: n * ln_2.low };
    let sum = octaves.plus(Wide { high: atanh.high + atanh.high, low: atanh.low + atanh.low });
    let Wide { high, low } = Wide::sum(sum.high, sum.low);
    Wide { high: in_domain(x, high), low }
}

/// `ln(e^a + e^b)`. Within 4 ULP.
///
/// The result is near zero where `e^a + e^b` is near 1, and there the larger argument cancels
/// against the rest. For `f64` the bound is then in ULP of that argument. `f32` is computed in
/// `f64`, so it has 29 bits to lose first.
#[inline(always)]
pub fn logaddexp<T: Float>(isa: impl Isa, a: T, b: T) -> T {
    logaddexp_from(isa, a, b, exp_ratio(isa, a, b))
}

/// The first half of [`logaddexp`]: the smaller of `e^a` and `e^b` over the larger.
#[inline(always)]
pub fn exp_ratio<T: Float>(isa: impl Isa, a: T, b: T) -> f64 {
    let larger: f64 = select(a > b, a, b).cast();
    let smaller: f64 = select(a > b, b, a).cast();
    match is_single::<T>() {
        true => exp_nonpositive(isa, smaller - larger),
        // The exponential would magnify the error of a rounded difference.
        false => wide_exp(isa, Wide::sum(smaller, -larger)),
    }
}

/// The second half of [`logaddexp`], from the [`exp_ratio`].
#[inline(always)]
pub fn logaddexp_from<T: Float>(isa: impl Isa, a: T, b: T, ratio: f64) -> T {
    let larger: f64 = select(a > b, a, b).cast();
    let smaller: f64 = select(a > b, b, a).cast();
    let result = larger + ln_1p(isa, ratio);
    T::of(select(larger.abs() == f64::INFINITY, larger + smaller.at_least(0.0), result))
}
