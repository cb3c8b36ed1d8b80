//! Casts of contiguous runs, between any two dtypes.

use crate::dtype::{DType, is_half};
use crate::element::{Cast, Element};
use crate::simd::memcpy::copy_bytes;
use crate::{vectorize, with_element};
use std::mem::MaybeUninit;

/// Casts `len` elements from the first pointer to the second.
///
/// # Safety
/// Both runs are valid and aligned for their dtypes, and do not overlap.
pub(crate) type Convert = unsafe fn(*const u8, *mut u8, usize);

/// The cast from one dtype to another, which is a plain copy if they are the same.
pub(crate) fn converter(from: DType, to: DType) -> Convert {
    #[cfg(target_arch = "x86_64")]
    if let Some(convert) = crate::simd::x86::f16_converter(from, to) {
        return convert;
    }
    with_element!(from, A => with_element!(to, B => convert::<A, B>))
}

/// # Safety
/// As for [`Convert`].
unsafe fn convert<A: Element, B: Element>(from: *const u8, to: *mut u8, len: usize) {
    let source = from.cast::<A>();
    let target = to.cast::<B>();
    // SAFETY: the caller vouches for `len` elements on both sides.
    unsafe {
        if const { A::DTYPE as u8 == B::DTYPE as u8 } {
            copy_bytes(from, to, len * size_of::<A>());
        } else if const { is_hot(A::DTYPE, B::DTYPE) } {
            vectorize!(for i in 0..len {
                target.add(i).write(source.add(i).read().cast());
            });
        } else if const { goes_through_f32(A::DTYPE, B::DTYPE) } {
            through_f32(A::DTYPE, B::DTYPE, from, to, len);
        } else {
            let mut done = 0;
            if const { is_truncation(A::DTYPE, B::DTYPE) } {
                done = vectorize!(truncate_small(source, target, len));
            }
            (done..len).for_each(|i| target.add(i).write(source.add(i).read().cast()));
        }
    }
}

/// Whether a cast is best made of the two quick ones to and from `f32`.
const fn goes_through_f32(a: DType, b: DType) -> bool {
    (is_half(a) || is_half(b)) && !matches!(a, DType::F32) && !matches!(b, DType::F32)
}

/// # Safety
/// As for [`Convert`], with runs of `a` and of `b`.
#[inline(never)]
unsafe fn through_f32(a: DType, b: DType, from: *const u8, to: *mut u8, len: usize) {
    const PIECE: usize = 1024;
    let widen = converter(a, DType::F32);
    let narrow = converter(DType::F32, b);
    let mut floats = MaybeUninit::<[f32; PIECE]>::uninit();
    for start in (0..len).step_by(PIECE) {
        let count = PIECE.min(len - start);
        // SAFETY: the piece lies inside both runs, and fits `floats`.
        unsafe {
            widen(from.add(start * a.size()), floats.as_mut_ptr().cast(), count);
            narrow(floats.as_ptr().cast(), to.add(start * b.size()), count);
        }
    }
}

const fn is_truncation(a: DType, b: DType) -> bool {
    use DType::*;
    matches!((a, b), (F32 | F64, U8 | I8 | I16 | I32 | I64))
}

/// Casts the first floats to integers, up to a group in which one does not fit `i32`, and says how
/// many. Unlike the cast that saturates, this one vectorises.
///
/// # Safety
/// As for [`Convert`].
#[inline(always)]
unsafe fn truncate_small<A: Element, B: Element>(from: *const A, to: *mut B, len: usize) -> usize {
    const GROUP: usize = 32;
    let mut done = 0;
    while done + GROUP <= len {
        // SAFETY: the group lies inside both runs, and each float is checked before it is cast.
        unsafe {
            let group = from.add(done).cast::<[A; GROUP]>().read();
            let fits = |x: A| match const { size_of::<A>() == size_of::<f32>() } {
                true => x.cast::<f32>().abs() < -(i32::MIN as f32),
                false => x.cast::<f64>().abs() < -f64::from(i32::MIN),
            };
            if !group.iter().fold(true, |all, &x| all & fits(x)) {
                break;
            }
            for (i, x) in group.into_iter().enumerate() {
                let whole: i32 = if const { size_of::<A>() == size_of::<f32>() } {
                    x.cast::<f32>().to_int_unchecked()
                } else {
                    x.cast::<f64>().to_int_unchecked()
                };
                to.add(done + i).write(whole.cast());
            }
        }
        done += GROUP;
    }
    done
}

/// Whether a cast is common enough to be compiled for each instruction set: those that bring a
/// dtype to where it computes and back, or to a truth value.
const fn is_hot(a: DType, b: DType) -> bool {
    use DType::*;
    matches!(
        (a, b),
        (Bool | U8 | I8 | I16 | I32 | I64 | BF16 | F64, F32)
            | (F32, BF16 | F64 | C64)
            | (Bool | U8 | I8 | I16 | I32, I32 | I64)
            | (I32 | I64, U8)
            | (U8 | I32 | I64 | F32 | F64, Bool)
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{DTYPES, Rng, at_every_level};

    fn check<A: Element, B: Element>(rng: &mut Rng) {
        let source: Vec<A> = (0..rng.pick(&[0, 0, 0, 2000]) + rng.below(150))
            .map(|_| (rng.float() * 300.0).cast())
            .collect();
        assert_cast::<A, B>(&source);
    }

    fn assert_cast<A: Element, B: Element>(source: &[A]) {
        let mut target = vec![B::default(); source.len()];
        let convert = converter(A::DTYPE, B::DTYPE);
        // SAFETY: two vectors of the same length.
        unsafe { convert(source.as_ptr().cast(), target.as_mut_ptr().cast(), source.len()) };
        let agree = source.iter().zip(&target).all(|(x, y)| x.cast::<B>() == *y);
        assert!(agree, "{} to {}", A::DTYPE, B::DTYPE);
    }

    #[test]
    fn a_float_beyond_i32_is_cast_as_it_is_alone() {
        let edges =
            [f32::NAN, f32::INFINITY, 2f32.powi(31), -2f32.powi(31), 2_147_483_520.0, -3e12];
        for (edge, to) in edges.into_iter().flat_map(|edge| DTYPES.map(|to| (edge, to))) {
            let mut source = [-7.9; 100];
            source[40] = edge;
            if to.is_integer() {
                with_element!(to, B => assert_cast::<f32, B>(&source));
                with_element!(to, B => assert_cast::<f64, B>(&source.map(f64::from)));
            }
        }
    }

    #[test]
    fn runs_are_cast_as_single_elements_are() {
        let mut rng = Rng::new(3);
        at_every_level(|| {
            for (from, to) in DTYPES.into_iter().flat_map(|from| DTYPES.map(|to| (from, to))) {
                let check: fn(&mut Rng) =
                    with_element!(from, A => with_element!(to, B => check::<A, B>));
                check(&mut rng);
            }
        });
    }
}
