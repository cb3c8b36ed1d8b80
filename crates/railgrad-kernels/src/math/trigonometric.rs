//! The trigonometric functions and their inverses.

use super::coefficients::{ASIN, ATAN, COS, SIN};
use super::parts::{Wide, either, flip_sign, is_single, rounder, select, sign_bit};
use crate::number::{Float, Real};
use crate::simd::Isa;
use std::f64::consts::{FRAC_2_PI, FRAC_PI_2};

/// The largest angle for the vector code: its number of quarter turns has at most 20 bits.
const NEAR: f64 = (1 << 20) as f64;

/// `π / 2` in parts. All but the last have 33 bits, so their products with 20 bits are exact.
const QUARTER_TURN: [f64; 4] = [
    1.570_796_326_734_125_6,
    6.077_100_506_303_966e-11,
    2.022_266_248_711_166_5e-21,
    8.478_427_660_368_9e-32,
];

/// Whether [`sin_near`], [`cos_near`] and [`tan_near`] are right for `x`: whether `|x| <= 2^20`.
///
/// [`sin`], [`cos`] and [`tan`] are right everywhere, but their branch to `libm` keeps a loop from
/// vectorising. They give the same bits as the near functions, so a kernel chooses for each run:
///
/// ```
/// use railgrad_kernels::{math, vectorize};
///
/// let mut values = [0.5f32, 1e30];
/// let run = &mut values[..];
/// vectorize!(isa => if run.iter().fold(true, |all, &x| all & math::is_near(x)) {
///     for x in run { *x = math::sin_near(isa, *x) }
/// } else {
///     for x in run { *x = math::sin(isa, *x) }
/// });
/// assert!((values[1] - 1e30f32.sin()).abs() < 1e-6);
/// ```
#[inline(always)]
pub fn is_near<T: Float>(x: T) -> bool {
    x.abs() <= T::of(NEAR)
}

/// The sine of any angle; see [`is_near`] for speed. Within 2 ULP.
#[inline(always)]
pub fn sin<T: Float>(isa: impl Isa, x: T) -> T {
    if is_near(x) { sin_near(isa, x) } else { T::of(libm::sin(x.cast())) }
}

/// The cosine of any angle; see [`is_near`] for speed. Within 2 ULP.
#[inline(always)]
pub fn cos<T: Float>(isa: impl Isa, x: T) -> T {
    if is_near(x) { cos_near(isa, x) } else { T::of(libm::cos(x.cast())) }
}

/// The tangent of any angle; see [`is_near`] for speed. Within 4 ULP.
#[inline(always)]
pub fn tan<T: Float>(isa: impl Isa, x: T) -> T {
    if is_near(x) { tan_near(isa, x) } else { T::of(libm::tan(x.cast())) }
}

/// [`sin`] where [`is_near`] holds, and meaningless elsewhere.
#[inline(always)]
pub fn sin_near<T: Float>(isa: impl Isa, x: T) -> T {
    flip_sign(sin_cos(isa, x.abs()).0, x)
}

/// [`cos`] where [`is_near`] holds, and meaningless elsewhere.
#[inline(always)]
pub fn cos_near<T: Float>(isa: impl Isa, x: T) -> T {
    sin_cos(isa, x.abs()).1
}

/// [`tan`] where [`is_near`] holds, and meaningless elsewhere.
#[inline(always)]
pub fn tan_near<T: Float>(isa: impl Isa, x: T) -> T {
    let (sin, cos) = sin_cos(isa, x.abs());
    flip_sign(sin / cos, x)
}

/// The sine and the cosine of an angle from 0 to [`NEAR`].
#[inline(always)]
fn sin_cos<T: Float>(isa: impl Isa, x: T) -> (T, T) {
    let (quarters, rest) = quarter_turns(isa, x);
    let square = rest * rest;
    let sin = SIN.odd_at(isa, rest);
    let cos = COS.at(isa, square).fma(isa, square, T::ONE);
    let quarters = (quarters + rounder()).to_word();
    let even = quarters & T::word(1) == T::word(0);
    let half_turn = T::from_word(quarters << (8 * size_of::<T>() - 2));
    (flip_sign(select(even, sin, cos), half_turn), flip_sign(select(even, cos, -sin), half_turn))
}

/// The nearest whole number of quarter turns, and the angle that remains. Nearly all of `x` may
/// cancel, so `f32` works in `f64`, and `f64` keeps the rounding errors.
#[inline(always)]
fn quarter_turns<T: Float>(isa: impl Isa, x: T) -> (T, T) {
    let x: f64 = x.cast();
    let n = x.fma(isa, FRAC_2_PI, rounder()) - rounder::<f64>();
    let [first, second, third, fourth] = QUARTER_TURN;
    let rest = n.fma(isa, -first, x);
    let rest = if is_single::<T>() {
        n.fma(isa, -(second + third), rest)
    } else {
        let rest = Wide::sum(rest, n * -second).plus(Wide { high: n * -third, low: n * -fourth });
        rest.high + rest.low
    };
    (T::of(n), T::of(rest))
}

/// `quarters * π / 2 + angle`, for 0, 1 or 2 quarters.
#[inline(always)]
fn turned<T: Float>(isa: impl Isa, quarters: T, angle: T) -> T {
    let low = either(FRAC_PI_2 - f64::from(FRAC_PI_2 as f32), 6.123_233_995_736_766e-17);
    quarters.fma(isa, T::of(FRAC_PI_2), quarters.fma(isa, low, angle))
}

/// Whether `|x| <= ½`, and `asin(|x|)` if so, or else `acos(|x|)` by the half-angle formula.
#[inline(always)]
fn arc<T: Float>(isa: impl Isa, x: T) -> (bool, T) {
    let a = x.abs();
    let half = T::of(0.5);
    let small = a <= half;
    let square = select(small, a * a, a.fma(isa, -half, half));
    let root = square.sqrt();
    let sine = select(small, a, root + root);
    (small, (ASIN.at(isa, square) * square).fma(isa, sine, sine))
}

/// The inverse sine. Within 2.5 ULP.
#[inline(always)]
pub fn asin<T: Float>(isa: impl Isa, x: T) -> T {
    let (small, angle) = arc(isa, x);
    select(small, angle, turned(isa, T::ONE, -angle)).copysign(x)
}

/// The inverse cosine. Within 1.5 ULP.
#[inline(always)]
pub fn acos<T: Float>(isa: impl Isa, x: T) -> T {
    let (small, angle) = arc(isa, x);
    let quarters = select(small, T::ONE, select(x < T::ZERO, T::of(2.0), T::ZERO));
    turned(isa, quarters, flip_sign(select(small, -angle, angle), x))
}

/// The inverse tangent. Within 3.5 ULP.
#[inline(always)]
pub fn atan<T: Float>(isa: impl Isa, x: T) -> T {
    atan2(isa, x, T::ONE)
}

/// The angle of the point `(x, y)`, from `-π` to `π`. Within 3.5 ULP.
#[inline(always)]
pub fn atan2<T: Float>(isa: impl Isa, y: T, x: T) -> T {
    let rise = y.abs();
    let run = x.abs();
    let steep = rise > run;
    let ratio = select(steep, run, rise) / select(steep, rise, run);
    // Two zeros count as flat, and two infinities as a diagonal.
    let ratio = select(rise == run, select(run == T::ZERO, T::ZERO, T::ONE), ratio);
    let angle = ATAN.odd_at(isa, ratio);
    let right = sign_bit(x) == T::word(0);
    let quarters = select(steep, T::ONE, select(right, T::ZERO, T::of(2.0)));
    turned(isa, quarters, flip_sign(select(steep, -angle, angle), x)).copysign(y)
}
