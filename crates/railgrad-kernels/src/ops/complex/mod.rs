//! Complex numbers, which lie in memory as a real part and then an imaginary one.
//!
//! The real kernels hand over what is linear or has no gradient: sums, negation and comparisons. The
//! rest is called by name only, since a backward rule for reals would be wrong for it.

mod arithmetic;
mod elementary;
mod pairs;
mod polar;
mod predicates;
mod product;
#[cfg(test)]
mod tests;

pub(crate) use predicates::*;
pub use {arithmetic::*, elementary::*, pairs::*, polar::*, product::*};

/// Evaluates an expression with a type alias for the parts of a complex dtype.
macro_rules! with_parts {
    ($dtype:expr, $T:ident => $body:expr) => {
        $crate::with_float!($crate::dtype::real_of($dtype), $T => $body)
    };
}

pub(crate) use with_parts;
