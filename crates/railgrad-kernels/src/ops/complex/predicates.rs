//! Questions about complex elements, answered in bools.

use super::with_parts;
use crate::array::Array;
use crate::dtype::DType;
use crate::element::{Cast, Complex};
use crate::error::Result;
use crate::ops::logic::Tolerance;
use crate::ops::unary::Class;
use crate::strided::{Input, Map, map};

/// Whether the operands are equal in the complex `dtype` or, if `negated`, whether they differ.
pub(crate) fn equal(a: Input, b: Input, negated: bool, dtype: DType) -> Result<Array> {
    let map = Map::new([a, b], DType::Bool);
    with_parts!(dtype, T => map!(map, |x: Complex<T>, y: Complex<T>| {
        ((x.re == y.re) & (x.im == y.im)) != negated
    }))
}

/// An element is NaN or infinite if either part is, and finite if both are.
pub(crate) fn classify(class: Class, z: &Array) -> Result<Array> {
    map!(Map::new([z.into()], DType::Bool), |z: Complex<f64>| match class {
        Class::Nan => z.re.is_nan() | z.im.is_nan(),
        Class::Infinite => z.re.is_infinite() | z.im.is_infinite(),
        Class::Finite => z.re.is_finite() & z.im.is_finite(),
    })
}

/// Whether the operands, rounded to the complex `dtype`, are close by their distance in the plane.
pub(crate) fn is_close(a: Input, b: Input, tolerance: Tolerance, dtype: DType) -> Result<Array> {
    #[inline(never)]
    fn holds(x: Complex<f64>, y: Complex<f64>, tolerance: &Tolerance) -> bool {
        let gap = libm::hypot(x.re - y.re, x.im - y.im);
        let allowed = tolerance.atol + libm::hypot(tolerance.rtol * y.re, tolerance.rtol * y.im);
        x == y
            || gap.is_finite() && gap <= allowed
            || tolerance.equal_nan && x.is_nan() && y.is_nan()
    }
    let map = Map::new([a, b], DType::Bool).costly();
    with_parts!(dtype, T => map!(map, |x: Complex<T>, y: Complex<T>| {
        holds(x.cast(), y.cast(), &tolerance)
    }))
}
