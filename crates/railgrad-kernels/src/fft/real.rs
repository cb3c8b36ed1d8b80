//! The step between the bins of a real line of `2m` points and a complex transform of `m`.
//!
//! The line is read as `m` complex numbers, with the even samples as the real parts. Their
//! transform `Z` holds the spectra of the even and of the odd samples, and one butterfly for each
//! pair of bins `k` and `m - k` untangles those and joins them:
//!
//! ```text
//! S = Z[k] + conj Z[m - k]        2 X[k]          = S + t[k] D
//! D = Z[k] - conj Z[m - k]        2 conj X[m - k] = S - t[k] D        t[k] = -i exp(-πi k/m)
//! ```
//!
//! The way back is the same butterfly with the conjugate of `t`.

use super::Precision;
use crate::dispatch;
use crate::simd::{Isa, MAX_LANES, Vector, lanewise};
use crate::strided::lines::Room;
use num_complex::Complex;
use rustfft::FftDirection;
use std::f64::consts::TAU;

/// `t[k]` for each pair of bins.
pub(super) struct Twiddles<T>(Vec<Complex<T>>);

impl<T: Precision> Twiddles<T> {
    /// For a line of `len` points, an even number.
    pub fn new(len: usize, direction: FftDirection) -> Self {
        let sign = if direction == FftDirection::Forward { -1.0 } else { 1.0 };
        let twiddle = |k: usize| {
            let (sin, cos) = libm::sincos(TAU * k as f64 / len as f64);
            Complex::new(T::of(-sin), T::of(sign * cos))
        };
        Self((0..(len / 2).div_ceil(2)).map(twiddle).collect())
    }

    /// Fills `to` with the butterflies, times `factor`. Both slices have `m + 1` elements. The first
    /// and the last bin are real, which the caller sees to.
    pub fn untangle<'a>(
        &self,
        from: &[Complex<T>],
        to: &'a mut Room<Complex<T>>,
        factor: T,
    ) -> &'a mut [Complex<T>] {
        let twiddles = &self.0[..];
        let pairs = twiddles.len();
        assert!(from.len() == to.len() && from.len() / 2 == pairs);
        if from.len() % 2 == 1 {
            // The middle bin is its own partner, and its twiddle is -1.
            to[pairs].write(from[pairs].conj().scale(factor + factor));
        }
        let room = &mut *to;
        dispatch!(isa => butterflies(isa, twiddles, from, room, factor));
        // SAFETY: each bin but the middle one belongs to a pair.
        unsafe { to.assume_init_mut() }
    }
}

/// Writes as many bins at each end of `to` as there are twiddles. Its vectors hold whole complex
/// numbers: the compiler would part and rejoin them, at twice the cost.
#[inline(always)]
fn butterflies<I: Isa, T: Precision>(
    isa: I,
    twiddles: &[Complex<T>],
    from: &[Complex<T>],
    to: &mut Room<Complex<T>>,
    factor: T,
) {
    let len = from.len();
    let lanes = T::Vector::<I>::LANES;
    let width = lanes / 2;
    assert!(to.len() == len && twiddles.len() <= len);
    if width == 0 || twiddles.len() < width {
        for (k, twiddle) in twiddles.iter().enumerate() {
            let partner = from[len - 1 - k].conj();
            let sum = from[k] + partner;
            let turned = (from[k] - partner) * twiddle;
            to[k].write((sum + turned).scale(factor));
            to[len - 1 - k].write((sum - turned).conj().scale(factor));
        }
        return;
    }

    let factor = T::Vector::<I>::splat(isa, factor);
    let conjugating = repeated(isa, [T::ONE, -T::ONE]);
    let opposite = repeated(isa, [-T::ONE, T::ONE]);
    let minus = T::Vector::<I>::splat(isa, -T::ONE);
    for start in (0..twiddles.len()).step_by(width) {
        // The last vector may repeat some of the one before.
        let low = start.min(twiddles.len() - width);
        let high = len - width - low;
        // SAFETY: `low + width` is at most the length of each slice, and so is `high + width` of
        // `from` and `to`. A vector holds `width` complex numbers.
        unsafe {
            let twiddle = T::Vector::<I>::load(isa, twiddles.as_ptr().add(low).cast());
            let bins = T::Vector::<I>::load(isa, from.as_ptr().add(low).cast());
            let partners = T::Vector::<I>::load(isa, from.as_ptr().add(high).cast());
            let partners = shuffled::<I, T>(isa, partners, |lane| lane ^ (lanes - 2));
            let sum = partners.mul_add(conjugating, bins);
            let difference = partners.mul_add(opposite, bins);
            let rotated = shuffled::<I, T>(isa, difference, |lane| lane ^ 1) * opposite;
            let turned = difference.mul_add(
                shuffled::<I, T>(isa, twiddle, |lane| lane & !1),
                rotated * shuffled::<I, T>(isa, twiddle, |lane| lane | 1),
            );
            let mirrored = turned.mul_add(minus, sum) * (factor * conjugating);
            ((sum + turned) * factor).store(to.as_mut_ptr().add(low).cast());
            shuffled::<I, T>(isa, mirrored, |lane| lane ^ (lanes - 2))
                .store(to.as_mut_ptr().add(high).cast());
        }
    }
}

/// A vector that holds one complex number over and over.
#[inline(always)]
fn repeated<I: Isa, T: Precision>(isa: I, parts: [T; 2]) -> T::Vector<I> {
    let lanes: [T; MAX_LANES] = lanewise(T::ZERO, |lane| parts[lane % 2]);
    // SAFETY: `lanes` holds any vector.
    unsafe { Vector::load(isa, lanes.as_ptr()) }
}

/// The vector that has lane `source(lane)` of `x` in each lane. It compiles to one shuffle.
#[inline(always)]
fn shuffled<I: Isa, T: Precision>(
    isa: I,
    x: T::Vector<I>,
    source: impl Fn(usize) -> usize,
) -> T::Vector<I> {
    let mut before = [T::ZERO; MAX_LANES];
    // SAFETY: both arrays hold any vector.
    unsafe {
        x.store(before.as_mut_ptr());
        let after: [T; MAX_LANES] = lanewise(T::ZERO, |lane| before[source(lane)]);
        Vector::load(isa, after.as_ptr())
    }
}

/// Pairs of real numbers as complex ones.
pub(super) fn as_complex<T>(values: &[T]) -> &[Complex<T>] {
    // SAFETY: a `Complex<T>` is two `T`s in a row, with their alignment.
    unsafe { std::slice::from_raw_parts(values.as_ptr().cast(), values.len() / 2) }
}

/// As [`as_complex`].
pub(super) fn as_complex_mut<T>(values: &mut [T]) -> &mut [Complex<T>] {
    // SAFETY: as in `as_complex`.
    unsafe { std::slice::from_raw_parts_mut(values.as_mut_ptr().cast(), values.len() / 2) }
}
