//! A single number of any kind.

use crate::dtype::DType;
use crate::element::{Cast, Complex, Element, bf16, f16};
use std::fmt;

/// A number that is weakly typed, as in Python: only its kind takes part in type promotion.
///
/// Every Rust number converts into it, so it rarely needs to be named.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Scalar {
    /// On its own, makes a `bool` tensor.
    Bool(bool),
    /// On its own, makes an `i64` tensor.
    Int(i64),
    /// An integer past `i64::MAX`. On its own, makes a `u64` tensor.
    Huge(u64),
    /// On its own, makes an `f32` tensor.
    Float(f64),
    /// On its own, makes a `c64` tensor.
    Complex(Complex<f64>),
}

impl Scalar {
    /// The dtype of a tensor made from this number alone.
    #[inline]
    pub fn dtype(self) -> DType {
        match self {
            Self::Bool(_) => DType::Bool,
            Self::Int(_) => DType::I64,
            Self::Huge(_) => DType::U64,
            Self::Float(_) => DType::F32,
            Self::Complex(_) => DType::C64,
        }
    }

    /// The number as a `T`, cast as a tensor's elements are.
    ///
    /// # Panics
    /// If that would drop an imaginary part other than 0.
    #[inline]
    pub fn to<T: Element>(self) -> T {
        match self {
            Self::Bool(x) => x.cast(),
            Self::Int(x) => x.cast(),
            Self::Huge(x) => x.cast(),
            Self::Float(x) => x.cast(),
            Self::Complex(z) => z.cast(),
        }
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bool(x) => x.fmt(f),
            Self::Int(x) => x.fmt(f),
            Self::Huge(x) => x.fmt(f),
            Self::Float(x) => x.fmt(f),
            Self::Complex(z) => z.fmt(f),
        }
    }
}

macro_rules! scalars {
    ($($($type:ty),+ => |$x:ident| $value:expr;)+) => {$($(
        impl From<$type> for Scalar {
            #[inline]
            fn from($x: $type) -> Self {
                $value
            }
        }
    )+)+};
}

scalars! {
    bool => |x| Self::Bool(x);
    u8, u16, u32, i8, i16, i32, i64 => |x| Self::Int(x.cast());
    u64 => |x| i64::try_from(x).map_or(Self::Huge(x), Self::Int);
    usize => |x| (x as u64).into();
    isize => |x| Self::Int(x as i64);
    f16, bf16, f32, f64 => |x| Self::Float(x.cast());
    Complex<f32>, Complex<f64> => |z| Self::Complex(z.cast());
}
