//! Element types as run-time values: one table with a row for each, and how they combine.
//!
//! Code that treats dtypes differently matches on their [`Kind`] or on what they [`Compute`] in,
//! without a wildcard. A new kind of row then stops the build wherever something must be decided.

use crate::{ensure, error, error::Result};
use std::fmt;
use std::ops::RangeInclusive;

/// Hands the table to the macro `$reader`. A row is a variant, its Rust type, its [`Kind`], and
/// what it computes in, if it has real arithmetic. So a kernel refuses complex numbers unless it has
/// a path for them.
#[doc(hidden)]
#[macro_export]
macro_rules! dtype_table {
    ($($reader:ident)::+ ! { $($arguments:tt)* }) => {
        $($reader)::+ ! { $($arguments)*
            /// `bool`
            Bool: bool, Kind::Bool, Some(Compute::I32);
            /// `u8`
            U8: u8, Kind::Unsigned, Some(Compute::I32);
            /// `u16`
            U16: u16, Kind::Unsigned, None;
            /// `u32`
            U32: u32, Kind::Unsigned, None;
            /// `u64`
            U64: u64, Kind::Unsigned, None;
            /// `i8`
            I8: i8, Kind::Signed, Some(Compute::I32);
            /// `i16`
            I16: i16, Kind::Signed, Some(Compute::I32);
            /// `i32`
            I32: i32, Kind::Signed, Some(Compute::I32);
            /// `i64`
            I64: i64, Kind::Signed, Some(Compute::I64);
            /// IEEE half precision. Computes in `f32`.
            F16: $crate::element::f16, Kind::Float(Format::F16), Some(Compute::F32);
            /// Brain floating point: the upper half of an `f32`. Computes in `f32`.
            BF16: $crate::element::bf16, Kind::Float(Format::BF16), Some(Compute::F32);
            /// `f32`
            F32: f32, Kind::Float(Format::F32), Some(Compute::F32);
            /// `f64`
            F64: f64, Kind::Float(Format::F64), Some(Compute::F64);
            /// `Complex<f32>`: PyTorch's `complex64`.
            #[doc(alias("complex64", "cfloat"))]
            C64: $crate::element::Complex<f32>, Kind::Complex(Format::F32), None;
            /// `Complex<f64>`: PyTorch's `complex128`.
            #[doc(alias("complex128", "cdouble"))]
            C128: $crate::element::Complex<f64>, Kind::Complex(Format::F64), None;
        }
    };
}

/// What the bits of an element mean.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A truth value.
    Bool,
    /// An integer from 0 up.
    Unsigned,
    /// An integer in two's complement.
    Signed,
    /// A floating-point number.
    Float(Format),
    /// A real and an imaginary part, each a float of that format.
    Complex(Format),
}

/// The format of a floating-point number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "each is that of the dtype of that name")]
pub enum Format {
    F16,
    BF16,
    F32,
    F64,
}

impl Format {
    /// The largest finite value.
    pub fn largest(self) -> f64 {
        match self {
            Self::F16 => half::f16::MAX.into(),
            Self::BF16 => half::bf16::MAX.into(),
            Self::F32 => f32::MAX.into(),
            Self::F64 => f64::MAX,
        }
    }
}

/// A type that arithmetic runs in. Narrower dtypes are widened to one a tile at a time, so that
/// most loops exist for these types only.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "each is the Rust type of that name")]
pub enum Compute {
    I32,
    I64,
    F32,
    F64,
}

/// What the table says of one dtype.
struct Row {
    size: usize,
    kind: Kind,
    compute: Option<Compute>,
}

macro_rules! define {
    ($($(#[$doc:meta])+ $variant:ident: $type:ty, $kind:expr, $compute:expr;)+) => {
        /// The type of a tensor's elements.
        ///
        /// `U16`, `U32` and `U64` can be stored, moved, cast and given to user kernels; built-in
        /// arithmetic asks for a cast. An op that is not defined for `C64` and `C128` refuses them.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum DType {
            $($(#[$doc])+ $variant,)+
        }

        /// Every dtype, in the order of the table.
        pub const DTYPES: [DType; [$(DType::$variant),+].len()] = [$(DType::$variant),+];

        #[inline]
        const fn row(dtype: DType) -> Row {
            match dtype {
                $(DType::$variant => Row { size: size_of::<$type>(), kind: $kind, compute: $compute },)+
            }
        }

        /// Room of the size and alignment for one element of any dtype.
        #[derive(Clone, Copy)]
        #[repr(C)]
        #[allow(non_snake_case, reason = "a field for each row")]
        pub(crate) union AnyElement {
            $($variant: $type,)+
        }
    };
}

dtype_table!(define! {});

impl DType {
    /// The bytes that one element takes.
    #[inline]
    pub const fn size(self) -> usize {
        row(self).size
    }

    /// Whether this is one of the four floating-point types. Complex ones are not.
    #[inline]
    pub const fn is_float(self) -> bool {
        matches!(kind(self), Kind::Float(_))
    }

    /// Whether this is `C64` or `C128`.
    #[inline]
    pub const fn is_complex(self) -> bool {
        matches!(kind(self), Kind::Complex(_))
    }

    /// Whether this is a signed or unsigned integer type. `Bool` is not.
    #[inline]
    pub const fn is_integer(self) -> bool {
        matches!(kind(self), Kind::Unsigned | Kind::Signed)
    }
}

/// Prints the name of the Rust type, such as `f32`, or else `c64` or `c128`.
impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// What the bits of an element of `dtype` mean.
#[inline]
pub const fn kind(dtype: DType) -> Kind {
    row(dtype).kind
}

/// Whether `dtype` is a float of 16 bits.
#[inline]
pub const fn is_half(dtype: DType) -> bool {
    matches!(kind(dtype), Kind::Float(Format::F16 | Format::BF16))
}

/// Whether `dtype` is an integer or a bool. A path for those asks this, and not whether it is no float.
#[inline]
pub const fn is_integral(dtype: DType) -> bool {
    match kind(dtype) {
        Kind::Bool | Kind::Unsigned | Kind::Signed => true,
        Kind::Float(_) | Kind::Complex(_) => false,
    }
}

/// Whether tensors of `dtype` can have gradients.
#[inline]
pub const fn is_differentiable(dtype: DType) -> bool {
    !is_integral(dtype)
}

/// The dtype of the parts of a complex `dtype`, and any other as it is.
#[inline]
pub const fn real_of(dtype: DType) -> DType {
    match dtype {
        DType::C64 => DType::F32,
        DType::C128 => DType::F64,
        _ => dtype,
    }
}

/// The complex dtype that has the precision of `dtype`, or `C64` if that is less.
#[inline]
pub const fn complex_of(dtype: DType) -> DType {
    if matches!(real_of(dtype), DType::F64) { DType::C128 } else { DType::C64 }
}

/// Refuses a complex `dtype`.
#[inline]
pub fn check_real(dtype: DType) -> Result<()> {
    if dtype.is_complex() { Err(refusal(dtype)) } else { Ok(()) }
}

/// Refuses a dtype that has neither real nor complex arithmetic.
#[inline]
pub fn check_arithmetic(dtype: DType) -> Result<()> {
    compute(real_of(dtype)).map(drop)
}

/// Refuses a cast that would drop imaginary parts. One to bools does not.
#[inline]
pub fn check_cast(from: DType, to: DType) -> Result<()> {
    ensure!(
        !from.is_complex() || to.is_complex() || to == DType::Bool,
        DType,
        "complex numbers of {from} would lose their imaginary parts as {to}; take `real` or `abs`"
    );
    Ok(())
}

/// Why a kernel has no loop for `dtype`.
#[cold]
pub fn refusal(dtype: DType) -> error::Error {
    match dtype.is_complex() {
        true => error!(
            DType,
            "takes no complex numbers, but the dtype is {dtype}; take `real`, `abs` or `view_as_real`"
        ),
        false => error!(DType, "{dtype} has no arithmetic; cast it with `to_dtype`"),
    }
}

/// The values of an integer dtype or of bools; `None` for others.
pub fn integers_of(dtype: DType) -> Option<RangeInclusive<i128>> {
    let count = || 1i128 << (8 * dtype.size());
    match kind(dtype) {
        Kind::Bool => Some(0..=1),
        Kind::Unsigned => Some(0..=count() - 1),
        Kind::Signed => Some(-count() / 2..=count() / 2 - 1),
        Kind::Float(_) | Kind::Complex(_) => None,
    }
}

/// The rank of a dtype's kind: bool, then integer, then float, then complex.
#[inline]
pub fn category(dtype: DType) -> u8 {
    match kind(dtype) {
        Kind::Bool => 0,
        Kind::Unsigned | Kind::Signed => 1,
        Kind::Float(_) => 2,
        Kind::Complex(_) => 3,
    }
}

/// The smallest dtype that stands for both, by PyTorch's table.
#[inline]
pub fn promote(a: DType, b: DType) -> Result<DType> {
    use DType::*;
    if a == b {
        return Ok(a);
    }
    if a.is_complex() || b.is_complex() {
        return Ok(if complex_of(a) == C128 { C128 } else { complex_of(b) });
    }
    if category(a) != category(b) {
        return Ok(if category(a) > category(b) { a } else { b });
    }
    ensure!(
        row(a).compute.is_some() && row(b).compute.is_some(),
        DType,
        "{a} and {b} have no common dtype; cast one with `to_dtype`"
    );
    Ok(match (a, b) {
        (U8, I8) | (I8, U8) => I16,
        (F16, BF16) | (BF16, F16) => F32,
        _ if a.size() > b.size() => a,
        _ => b,
    })
}

/// The dtype of a result that is always fractional: integers and bools give `f32`.
#[inline]
pub fn floating(dtype: DType) -> DType {
    match kind(dtype) {
        Kind::Bool | Kind::Unsigned | Kind::Signed => DType::F32,
        Kind::Float(_) | Kind::Complex(_) => dtype,
    }
}

/// What real arithmetic on `dtype` runs in, unless it has none.
#[inline]
pub fn compute(dtype: DType) -> Result<Compute> {
    row(dtype).compute.ok_or_else(|| refusal(dtype))
}

/// [`compute`], as a dtype.
#[inline]
pub fn computing(dtype: DType) -> Result<DType> {
    Ok(match compute(dtype)? {
        Compute::I32 => DType::I32,
        Compute::I64 => DType::I64,
        Compute::F32 => DType::F32,
        Compute::F64 => DType::F64,
    })
}

/// Evaluates an expression with a type alias for the Rust type of a run-time dtype.
#[macro_export]
macro_rules! with_element {
    ($dtype:expr, $T:ident => $body:expr) => {
        $crate::dtype_table!($crate::with_element! { @table $dtype, $T, $body; })
    };
    (@table $dtype:expr, $T:ident, $body:expr; $($(#[$doc:meta])+ $variant:ident: $type:ty, $kind:expr, $compute:expr;)+) => {
        $crate::with_element!(@rows $dtype, $T, $body; $($variant $type),+)
    };
    (@rows $dtype:expr, $T:ident, $body:expr; $($variant:ident $type:ty),+) => {
        match $dtype {
            $($crate::dtype::DType::$variant => {
                type $T = $type;
                $body
            })+
            #[allow(unreachable_patterns)]
            other => unreachable!("no loop for {other}"),
        }
    };
}

/// A `match` whose arms all evaluate one expression, each with a type alias of its own.
#[doc(hidden)]
#[macro_export]
macro_rules! match_type {
    ($key:expr, $T:ident => $body:expr; $($pattern:pat => $type:ty,)+) => {{
        #[allow(unused_imports)]
        use $crate::dtype::{Compute, Format, Kind};
        match $key {
            $($pattern => {
                type $T = $type;
                $body
            })+
        }
    }};
}

/// As [`with_element!`], for the [`Number`](crate::number::Number) that the dtype computes in.
/// Returns an error from the enclosing function for a dtype without arithmetic.
#[macro_export]
macro_rules! with_number {
    ($dtype:expr, $T:ident => $body:expr) => {
        $crate::match_type!($crate::dtype::compute($dtype)?, $T => $body;
            Compute::I32 => i32,
            Compute::I64 => i64,
            Compute::F32 => f32,
            Compute::F64 => f64,
        )
    };
}

/// As [`with_number!`], but narrow integers stay as they are, and bools are `u8`. It is for loops so
/// short that widening would take several times as long as they do.
#[macro_export]
macro_rules! with_narrow_number {
    ($dtype:expr, $T:ident => $body:expr) => {
        $crate::match_type!(($crate::dtype::compute($dtype)?, $dtype), $T => $body;
            (Compute::I32, $crate::dtype::DType::Bool | $crate::dtype::DType::U8) => u8,
            (Compute::I32, $crate::dtype::DType::I8) => i8,
            (Compute::I32, $crate::dtype::DType::I16) => i16,
            (Compute::I32, _) => i32,
            (Compute::I64, _) => i64,
            (Compute::F32, _) => f32,
            (Compute::F64, _) => f64,
        )
    };
}

/// As [`with_element!`], for the [`Float`](crate::number::Float) that the dtype computes in.
/// Integers and bools take `f32`. Returns an error from the enclosing function for a complex dtype.
#[macro_export]
macro_rules! with_float {
    ($dtype:expr, $T:ident => $body:expr) => {
        $crate::match_type!($crate::dtype::computes_in_f64($dtype)?, $T => $body;
            true => f64,
            false => f32,
        )
    };
}

/// Whether a function of real floats runs in `f64` for `dtype`, rather than in `f32`.
#[inline]
pub fn computes_in_f64(dtype: DType) -> Result<bool> {
    match kind(dtype) {
        Kind::Float(format) => Ok(format == Format::F64),
        Kind::Bool | Kind::Unsigned | Kind::Signed => Ok(false),
        Kind::Complex(_) => Err(refusal(dtype)),
    }
}

#[cfg(test)]
mod tests;
