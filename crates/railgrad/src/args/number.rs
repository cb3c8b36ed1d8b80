//! The one place that admits a plain number to a dtype.
//!
//! A cast wraps or overflows without a word. So an op that stores a number calls [`admit`] first,
//! and one that only compares with it asks for its [`place`].

use super::Arg;
use crate::backend::dtype::{Format, Kind, integers_of, is_integral, kind, real_of};
use crate::backend::{Complex, DType, Result, Scalar, bf16, ensure, f16};

/// Where a number lies, seen from the values of a dtype.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Place {
    Below,
    /// Among them, once it is rounded to a float or truncated to an integer.
    Inside,
    Above,
    /// NaN, which no integer is above or below, or a complex number that the dtype cannot hold.
    Unordered,
}

/// `number` as an integer with all its digits. A float is made whole by `round`, and saturates.
pub(crate) fn whole(number: Scalar, round: fn(f64) -> f64) -> i128 {
    match number {
        Scalar::Float(x) => round(x) as i128,
        Scalar::Huge(x) => x.into(),
        _ => number.to::<i64>().into(),
    }
}

/// Whether `number` is finite and has no fraction.
pub(crate) fn is_whole(number: Scalar) -> bool {
    !number.dtype().is_complex() && number.to::<f64>().fract() == 0.0
}

#[inline]
pub(crate) fn place(number: Scalar, dtype: DType) -> Place {
    if let Scalar::Complex(z) = number {
        return place_of_complex(z, dtype);
    }
    let value: f64 = number.to();
    let is_inside = match kind(dtype) {
        Kind::Complex(_) => return place_of_complex(number.to(), dtype),
        Kind::Float(Format::F64) => true,
        Kind::Float(Format::F32) => number.to::<f32>().is_finite() || !value.is_finite(),
        Kind::Float(Format::BF16) => number.to::<bf16>().is_finite() || !value.is_finite(),
        Kind::Float(Format::F16) => number.to::<f16>().is_finite() || !value.is_finite(),
        Kind::Bool | Kind::Unsigned | Kind::Signed => {
            if value.is_nan() {
                return Place::Unordered;
            }
            integers_of(dtype).is_some_and(|all| all.contains(&whole(number, f64::trunc)))
        }
    };
    match is_inside {
        true => Place::Inside,
        false if value < 0.0 => Place::Below,
        false => Place::Above,
    }
}

#[cold]
fn place_of_complex(z: Complex<f64>, dtype: DType) -> Place {
    let fits = |part: f64| place(part.into(), real_of(dtype)) == Place::Inside;
    if dtype.is_complex() && fits(z.re) && fits(z.im) { Place::Inside } else { Place::Unordered }
}

/// Refuses a number that a tensor of `dtype` cannot store. Bools store whether it is not zero.
#[inline]
pub(crate) fn admit(number: Scalar, dtype: DType) -> Result<()> {
    let fits = match place(number, dtype) {
        Place::Inside => true,
        Place::Below | Place::Above => dtype == DType::Bool,
        Place::Unordered => false,
    };
    ensure!(fits, Value, "the number {} does not fit {dtype}", spelled(number));
    Ok(())
}

/// Refuses a factor or a term that arithmetic in `dtype` would have to truncate. A whole one wraps,
/// as that arithmetic does.
pub(crate) fn admit_to_arithmetic(number: Scalar, dtype: DType) -> Result<()> {
    if number.dtype().is_complex() {
        return admit(number, dtype);
    }
    if !is_integral(dtype) || !number.dtype().is_float() {
        return Ok(());
    }
    ensure!(is_whole(number), Value, "{dtype} needs a whole number, not {}", spelled(number));
    admit(number, dtype)
}

/// Whether `number` would become infinite, or lose digits near 0, as an `f32`.
#[inline]
pub(crate) fn is_past_f32(number: Scalar) -> bool {
    let is_past = |x: f64| x.is_normal() && !(x as f32).is_normal();
    match number {
        Scalar::Float(x) => is_past(x),
        Scalar::Complex(z) => is_past(z.re) || is_past(z.im),
        _ => false,
    }
}

/// With an exponent, where a float would run to many digits.
fn spelled(number: Scalar) -> String {
    match number {
        Scalar::Float(x) => format!("{x:?}"),
        Scalar::Complex(z) => format!("{:?}{:+?}i", z.re, z.im),
        _ => number.to_string(),
    }
}

impl Arg<'_> {
    /// The one number that an op in `dtype` has to cast: a plain one, or the element of a 0-d tensor
    /// of another dtype, which promotion treats alike.
    #[inline]
    pub(crate) fn number_for(&self, dtype: DType) -> Option<Scalar> {
        let tensor = match self {
            Self::Number(number) => return Some(*number),
            _ => self.tensor().filter(|tensor| tensor.dtype() != dtype && tensor.rank() == 0)?,
        };
        Some(match kind(tensor.dtype()) {
            Kind::Unsigned => tensor.item::<u64>().into(),
            Kind::Bool | Kind::Signed => tensor.item::<i64>().into(),
            Kind::Float(_) => tensor.item::<f64>().into(),
            Kind::Complex(_) => tensor.item::<Complex<f64>>().into(),
        })
    }

    /// [`admit`] of the operand's [`number_for`](Self::number_for) `dtype`, if it has one.
    #[inline]
    pub(crate) fn admit(&self, dtype: DType) -> Result<()> {
        self.number_for(dtype).map_or(Ok(()), |number| admit(number, dtype))
    }
}
