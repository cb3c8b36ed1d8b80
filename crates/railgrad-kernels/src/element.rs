//! The Rust types that a tensor can hold, and the casts between them.

use crate::dtype::DType;
pub use half::{bf16, f16};
pub use num_complex::Complex;
use std::fmt::{Debug, Display};
use std::hint::select_unpredictable;

/// A Rust type that a tensor can hold: one for each [`DType`]. Sealed.
///
/// Complex numbers have no order, so generic code that compares asks for `Element + PartialOrd`.
#[expect(
    private_bounds,
    reason = "a private supertrait seals it, and keeps its methods from users"
)]
pub trait Element: Cast + Default + PartialEq + Debug + Display + Send + Sync + 'static {
    /// The dtype of tensors of this type.
    const DTYPE: DType;
}

/// PyTorch's casts: floats truncate to integers, integers wrap, and floats round to nearest even.
///
/// Each type casts through the widest one of its family, which the compiler folds away.
///
/// Callers refuse a cast from complex to real numbers. One that would drop an imaginary part all the
/// same panics.
pub(crate) trait Cast: Copy {
    fn cast<T: Cast>(self) -> T;
    fn from_signed(x: i64) -> Self;
    fn from_unsigned(x: u64) -> Self;
    fn from_single(x: f32) -> Self;
    fn from_double(x: f64) -> Self;
    fn from_complex(z: Complex<f64>) -> Self;
}

macro_rules! elements {
    ($($type:ty, $dtype:ident, $family:ident, |$x:ident| $widen:expr, $from_int:expr, $from_float:expr;)+) => {$(
        impl Element for $type {
            const DTYPE: DType = DType::$dtype;
        }

        #[allow(clippy::unnecessary_cast, reason = "one expression serves several source types")]
        impl Cast for $type {
            #[inline(always)]
            fn cast<T: Cast>(self) -> T {
                let $x = self;
                T::$family($widen)
            }
            #[inline(always)]
            fn from_signed($x: i64) -> Self {
                $from_int
            }
            #[inline(always)]
            fn from_unsigned($x: u64) -> Self {
                $from_int
            }
            #[inline(always)]
            fn from_single($x: f32) -> Self {
                $from_float
            }
            #[inline(always)]
            fn from_double($x: f64) -> Self {
                $from_float
            }
            #[inline(always)]
            fn from_complex(z: Complex<f64>) -> Self {
                match DType::$dtype {
                    DType::Bool => ((z.re != 0.0) | (z.im != 0.0)).cast(),
                    _ => real_value(z).cast(),
                }
            }
        }
    )+};
}

elements! {
    bool, Bool, from_unsigned, |x| x as u64, x != 0, x != 0.0;
    u8, U8, from_unsigned, |x| x as u64, x as u8, x as i64 as u8;
    u16, U16, from_unsigned, |x| x as u64, x as u16, x as i64 as u16;
    u32, U32, from_unsigned, |x| x as u64, x as u32, x as i64 as u32;
    u64, U64, from_unsigned, |x| x, x as u64, x as i128 as u64;
    i8, I8, from_signed, |x| x as i64, x as i8, x as i32 as i8;
    i16, I16, from_signed, |x| x as i64, x as i16, x as i32 as i16;
    i32, I32, from_signed, |x| x as i64, x as i32, x as i32;
    i64, I64, from_signed, |x| x, x as i64, x as i64;
    f16, F16, from_single, |x| widen_f16(x), round_to_f16(x as f32), round_to_f16(x as f32);
    bf16, BF16, from_single, |x| widen_bf16(x), round_to_bf16(x as f32), round_to_bf16(x as f32);
    f32, F32, from_single, |x| x, x as f32, x as f32;
    f64, F64, from_double, |x| x, x as f64, x as f64;
}

#[inline(never)]
fn real_value(z: Complex<f64>) -> f64 {
    assert!(z.im == 0.0, "a real number is needed, but got the complex {z}");
    z.re
}

macro_rules! complex_elements {
    ($($part:ty, $dtype:ident;)+) => {$(
        impl Element for Complex<$part> {
            const DTYPE: DType = DType::$dtype;
        }

        impl Cast for Complex<$part> {
            #[inline(always)]
            fn cast<T: Cast>(self) -> T {
                T::from_complex(Complex::new(self.re.cast(), self.im.cast()))
            }
            #[inline(always)]
            fn from_signed(x: i64) -> Self {
                Self::new(x.cast(), 0.0)
            }
            #[inline(always)]
            fn from_unsigned(x: u64) -> Self {
                Self::new(x.cast(), 0.0)
            }
            #[inline(always)]
            fn from_single(x: f32) -> Self {
                Self::new(x.cast(), 0.0)
            }
            #[inline(always)]
            fn from_double(x: f64) -> Self {
                Self::new(x.cast(), 0.0)
            }
            #[inline(always)]
            fn from_complex(z: Complex<f64>) -> Self {
                Self::new(z.re.cast(), z.im.cast())
            }
        }
    )+};
}

complex_elements! {
    f32, C64;
    f64, C128;
}

// The casts of halves are free of branches, unlike `half`'s, so that loops over them vectorise.

/// What an exponent field gains from `f16` to `f32`, in its place.
const REBIAS: u32 = (127 - 15) << 23;

/// The least normal `f16`.
const LEAST_NORMAL_F16: f32 = 1.0 / 16384.0;

#[inline(always)]
fn widen_f16(x: f16) -> f32 {
    let bits = u32::from(x.to_bits());
    let size = bits & 0x7fff;
    let normal = (size << 13) + REBIAS;
    let subnormal = (f32::from_bits(normal + (1 << 23)) - LEAST_NORMAL_F16).to_bits();
    let finite = select_unpredictable(size < 0x0400, subnormal, normal);
    let quiet = u32::from(size > 0x7c00) << 22;
    let wide = select_unpredictable(size >= 0x7c00, (normal + REBIAS) | quiet, finite);
    f32::from_bits(wide | (bits & 0x8000) << 16)
}

#[inline(always)]
fn round_to_f16(x: f32) -> f16 {
    let size = x.abs().to_bits();
    let normal = size.wrapping_sub(REBIAS).wrapping_add(0x0fff + ((size >> 13) & 1)) >> 13;
    // The last place of 0.5 is that of a subnormal `f16`, so the sum rounds to one.
    let subnormal = (x.abs() + 0.5).to_bits().wrapping_sub(0.5f32.to_bits());
    let number = select_unpredictable(x.abs() < LEAST_NORMAL_F16, subnormal, normal.min(0x7c00));
    let narrow = select_unpredictable(x.is_nan(), 0x7e00 | (size >> 13) & 0x03ff, number);
    f16::from_bits((narrow | (x.to_bits() >> 16) & 0x8000) as u16)
}

#[inline(always)]
fn widen_bf16(x: bf16) -> f32 {
    f32::from_bits(u32::from(x.to_bits()) << 16)
}

#[inline(always)]
fn round_to_bf16(x: f32) -> bf16 {
    let bits = x.to_bits();
    let to_nearest_even = bits.wrapping_add(0x7fff + ((bits >> 16) & 1));
    let quiet_nan = bits | 0x0040_0000;
    bf16::from_bits(((if x.is_nan() { quiet_nan } else { to_nearest_even }) >> 16) as u16)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn casts_truncate_and_wrap() {
        assert_eq!(((-2.9f32).cast::<i32>(), (-1.5f64).cast::<u8>()), (-2, 255));
        assert_eq!((300i64.cast::<u8>(), 200u8.cast::<i8>()), (44, -56));
        assert_eq!(u64::MAX.cast::<f64>(), 2f64.powi(64));
        assert!(f32::NAN.cast::<bool>() && 256i32.cast::<bool>() && !(-0.0f32).cast::<bool>());
    }

    #[test]
    fn f16_widens_and_rounds_as_the_half_crate_does() {
        for x in (0..=u16::MAX).map(f16::from_bits) {
            assert_eq!(x.cast::<f32>().to_bits(), x.to_f32_const().to_bits(), "{x}");
        }
        for upper in 0..1u32 << 20 {
            for lower in [0, 1, 0xfff] {
                let x = f32::from_bits(upper << 12 | lower);
                assert_eq!(x.cast::<f16>().to_bits(), f16::from_f32_const(x).to_bits(), "{x}");
            }
        }
    }

    #[test]
    fn bf16_rounds_as_the_half_crate_does() {
        for upper in 0..=0xffff_u32 {
            for lower in [0, 1, 0x7fff, 0x8000, 0x8001, 0xffff] {
                let x = f32::from_bits(upper << 16 | lower);
                assert_eq!(x.cast::<bf16>().to_bits(), bf16::from_f32(x).to_bits(), "{x}");
            }
        }
    }
}
