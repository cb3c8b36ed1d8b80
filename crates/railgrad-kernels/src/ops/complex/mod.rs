//! Complex numbers, which lie in memory as a real part and then an imaginary one.

mod pairs;

pub use pairs::*;

/// Evaluates an expression with a type alias for the parts of a complex dtype.
macro_rules! with_parts {
    ($dtype:expr, $T:ident => $body:expr) => {
        $crate::with_float!($crate::dtype::real_of($dtype), $T => $body)
    };
}

pub(crate) use with_parts;
