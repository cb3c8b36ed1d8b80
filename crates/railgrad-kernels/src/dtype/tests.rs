//! The table of dtypes, against their Rust types and PyTorch's promotions.

use super::{DType::*, *};

#[test]
fn each_row_is_that_of_its_rust_type() {
    use crate::element::{Cast, Element};
    for dtype in DTYPES {
        assert_eq!(with_element!(dtype, T => T::DTYPE), dtype);
        assert!(dtype.size() <= size_of::<AnyElement>());
        let stored = |x: f64| with_element!(dtype, T => x.cast::<T>().cast::<f64>());
        match kind(dtype) {
            Kind::Bool => assert_eq!(stored(2.0), 1.0),
            Kind::Unsigned => assert!(stored(-1.0) > 254.0),
            Kind::Signed => assert_eq!(stored(-1.5), -1.0),
            Kind::Float(format) | Kind::Complex(format) => {
                assert_eq!(stored(format.largest()), format.largest());
                assert_eq!(stored(format.largest() * 1.01), f64::INFINITY);
            }
        }
    }
}

#[test]
fn promotion_follows_pytorchs_table() {
    let table = [
        (Bool, U8, U8),
        (U8, I8, I16),
        (U8, I16, I16),
        (I32, I64, I64),
        (I64, F16, F16),
        (F16, BF16, F32),
        (BF16, F64, F64),
        (U32, F32, F32),
        (I64, C64, C64),
        (BF16, C64, C64),
        (F64, C64, C128),
        (C64, C128, C128),
    ];
    for (a, b, common) in table {
        assert_eq!((promote(a, b).unwrap(), promote(b, a).unwrap()), (common, common));
    }
    assert!(promote(U32, I64).unwrap_err().to_string().contains("to_dtype"));
}
