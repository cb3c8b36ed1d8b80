//! Plain numbers that wrapped, overflowed or lost digits on their way into a dtype.

use crate::panics::panic_of;
use crate::{assert_rows, of};
use railgrad::prelude::*;
use railgrad::{AddmmOptions, CloseOptions, DType::*, ErrorKind, NanToNumOptions, PadOptions};

const LARGE: i64 = 1_700_000_000_000_000_001;

#[test]
fn integers_compare_with_the_value_of_a_number() {
    type Pair = (fn(&Tensor, f64) -> Tensor, fn(&Tensor, i64) -> Tensor, fn(&f64, &f64) -> bool);
    let comparisons: [Pair; 6] = [
        (Tensor::eq, Tensor::eq, f64::eq),
        (Tensor::ne, Tensor::ne, f64::ne),
        (Tensor::lt, Tensor::lt, f64::lt),
        (Tensor::le, Tensor::le, f64::le),
        (Tensor::gt, Tensor::gt, f64::gt),
        (Tensor::ge, Tensor::ge, f64::ge),
    ];
    let values = [-128.0, -1.0, 0.0, 1.0, 127.0, 255.0, 16_777_217.0];
    let fractions = [-128.5, -0.5, 0.5, 127.5, 255.5, f64::INFINITY, f64::NEG_INFINITY, f64::NAN];
    let wholes = [-1 << 40, -129, -128, -1, 0, 1, 2, 128, 255, 256, 16_777_216, 1i64 << 32];
    for dtype in [Bool, U8, I8, I16, I32, I64] {
        let x = of(I64, &values).to_dtype(dtype);
        for (row, (with_float, with_integer, exact)) in comparisons.into_iter().enumerate() {
            let check = |got: Tensor, number: f64| {
                let want = x.iter_values_as::<f64>().map(|x| exact(&x, &number));
                assert!(got.iter_values_as::<bool>().eq(want), "row {row}: {dtype} and {number}");
            };
            for number in wholes {
                check(with_integer(&x, number), number as f64);
                check(with_float(&x, number as f64), number as f64);
            }
            fractions.into_iter().for_each(|number| check(with_float(&x, number), number));
        }
    }
}

#[test]
fn a_number_past_the_dtype_bounds_divides_and_shifts_by_its_value() {
    let x = of(U8, &[0.0, 7.0, 200.0]);
    let same = &[0.0, 7.0, 200.0];
    assert_rows(
        0.0,
        &[
            (x.clamp(0, 256), same),
            (x.clamp(-1, 100), &[0.0, 7.0, 100.0]),
            (x.clamp(Tensor::from(-5), Tensor::from(300)), same),
            (x.clamp_min(-1), same),
            (x.clamp_max(u64::MAX), same),
            (x.maximum(-1), same),
            (x.minimum(256), same),
            (Tensor::from(256).minimum(&x), same),
            (x.lt(Tensor::from(256)), &[1.0; 3]),
            (x.isclose(263), &[0.0; 3]),
            (x.searchsorted(256), &[3.0]),
            (x.searchsorted(Tensor::from(256)), &[3.0]),
            (x.searchsorted(u64::MAX), &[3.0]),
            (x.searchsorted_right(-1e30), &[0.0]),
            (x.searchsorted_right(6.5), &[1.0]),
            (&x % 256, same),
            (x.fmod(257), same),
            (x.floor_divide(257), &[0.0; 3]),
            (1000 % of(U8, &[7.0]), &[6.0]),
            (&x >> 256, &[0.0; 3]),
            (&x << (1i64 << 32), &[0.0; 3]),
            (256 >> of(U8, &[1.0]), &[128.0]),
            (of(F16, &[1.0]).clamp(-1e9, 1e9), &[1.0]),
        ],
    );
    assert_eq!(x.clamp(0, 256).dtype(), U8);
}

#[test]
fn integer_sums_and_products_wrap() {
    let x = of(U8, &[200.0]);
    let first = Tensor::from([0]);
    assert_rows(
        0.0,
        &[
            (&x + 100, &[44.0]),
            (&x * 257, &[200.0]),
            (x.scatter_add(0, &first, -1), &[199.0]),
            (x.index_put(&[&first], -1, true), &[199.0]),
        ],
    );
}

#[test]
fn a_number_that_does_not_fit_is_refused_wherever_it_would_be_stored() {
    let first = Tensor::from([0]);
    let mask = Tensor::from([true]);
    let misfits =
        [(U8, 256.0), (U8, -1.0), (I64, f64::NAN), (I32, f64::INFINITY), (F16, -1e9), (F32, 1e300)];
    for (dtype, number) in misfits {
        let x = of(dtype, &[1.0]);
        for (op, message) in [
            ("full", panic_of(|| Tensor::full_with([1], number, dtype))),
            ("full", panic_of(|| x.full_like(number))),
            ("fill", panic_of(|| x.clone().fill(number))),
            ("set", panic_of(|| x.clone().set(&[0], number))),
            ("masked_fill", panic_of(|| x.masked_fill(&mask, number))),
            ("masked_assign", panic_of(|| x.clone().masked_assign(&mask, number))),
            ("slice_assign", panic_of(|| x.clone().slice_assign(s![0], number))),
            ("index_assign", panic_of(|| x.clone().index_assign(&[&first], number))),
            ("index_put", panic_of(|| x.index_put(&[&first], number, false))),
            ("scatter", panic_of(|| x.scatter(0, &first, number))),
            ("pad", panic_of(|| x.pad_with([1, 0], PadOptions::new().value(number)))),
            ("linspace", panic_of(|| Tensor::linspace_with(0, number, 2, dtype))),
        ] {
            assert_eq!(message, format!("{op}: the number {number:?} does not fit {dtype}"));
        }
        assert_eq!(x.try_masked_fill(&mask, number).unwrap_err().kind(), ErrorKind::Value);
    }
}

#[test]
fn a_bound_or_a_factor_that_would_change_is_refused() {
    let bytes = of(U8, &[1.0]);
    let half = of(F16, &[f64::INFINITY]);
    let square = bytes.reshape([1, 1]);
    let first = Tensor::from([0]);
    let mask = Tensor::from([true]);
    for (message, expected) in [
        (panic_of(|| bytes.clamp(256, 300)), "clamp: the number 256 does not fit u8"),
        (panic_of(|| bytes.clamp_max(-1)), "clamp_max: the number -1 does not fit u8"),
        (panic_of(|| bytes.maximum(256)), "maximum: the number 256 does not fit u8"),
        (panic_of(|| half.clamp_min(1e5)), "clamp_min: the number 100000.0 does not fit f16"),
        (panic_of(|| half.clamp_max(1e5)), "clamp_max: the number 100000.0 does not fit f16"),
        (panic_of(|| mask.where_cond(&bytes, 256)), "where_cond: the number 256"),
        (panic_of(|| bytes.masked_fill(&mask, Tensor::from(256))), "masked_fill: the number 256"),
        (panic_of(|| half.nan_to_num_with(NanToNumOptions::new().posinf(1e5))), "nan_to_num: the"),
        (panic_of(|| Tensor::arange_with(0, 257, 1, U8)), "arange: the number 256 does not fit u8"),
        (panic_of(|| Tensor::arange_with(0, 1e5, 1e4, F16)), "arange: the number 90000.0"),
        (panic_of(|| Tensor::arange_with(0, 5, 1.5, I64)), "arange: i64 cannot count in steps"),
        (panic_of(|| Tensor::normal_with(1e5, 1.0, [1], F16)), "normal: the number 100000.0"),
        (panic_of(|| first.floor_divide(u64::MAX)), "floor_divide: the number"),
        (panic_of(|| bytes.addcmul(&bytes, &bytes, 0.5)), "addcmul: u8 needs a whole number"),
        (panic_of(|| bytes.index_add_scaled(0, &first, &bytes, 0.5)), "index_add: u8 needs a"),
        (panic_of(|| bytes.scatter_add(0, &first, f64::NAN)), "scatter_add: u8 needs a whole"),
        (
            panic_of(|| square.addmm_with(&square, &square, AddmmOptions::new().alpha(0.5))),
            "addmm: u8 needs a whole number",
        ),
    ] {
        assert!(message.starts_with(expected), "{message}");
    }
}

#[test]
fn the_extremes_of_a_dtype_are_stored() {
    let stored = |number: f64, dtype| Tensor::full_with([1], number, dtype);
    assert_rows(
        0.0,
        &[
            (stored(255.0, U8), &[255.0]),
            (stored(-128.0, I8), &[-128.0]),
            (stored(65519.0, F16), &[65504.0]),
            (stored(f64::NEG_INFINITY, F16), &[f64::NEG_INFINITY]),
            (Tensor::arange_with(254, 256, 1, U8), &[254.0, 255.0]),
            (Tensor::arange_with(1, -1, -1, U8), &[1.0, 0.0]),
        ],
    );
}

#[test]
fn large_integers_keep_their_digits() {
    let x = Tensor::from([LARGE, LARGE + 1, LARGE + 2]);
    for (row, same) in [
        Tensor::linspace_with(LARGE, LARGE + 2, 3, I64),
        Tensor::arange_with(LARGE, LARGE + 3, 1.0, I64),
        x.clamp(LARGE, LARGE + 2),
    ]
    .into_iter()
    .enumerate()
    {
        assert_eq!(same.to_vec::<i64>(), x.to_vec::<i64>(), "row {row}");
    }
    let ends = Tensor::linspace_with(i64::MIN, i64::MAX, 3, I64);
    assert_eq!(ends.to_vec::<i64>(), [i64::MIN, 0, i64::MAX]);
    let last = Tensor::arange_with(u64::MAX - 2, u64::MAX, 1, U64);
    assert_eq!(last.to_vec::<u64>(), [u64::MAX - 2, u64::MAX - 1]);

    let within = |atol| CloseOptions::new().rtol(0.0).atol(atol);
    assert_rows(
        0.0,
        &[
            (x.isclose_with(LARGE, within(1.0)), &[1.0, 1.0, 0.0]),
            (x.isclose_with(x.flip(0), within(0.0)), &[0.0, 1.0, 0.0]),
            (x.gt(1.7e18), &[1.0; 3]),
            (x.lt(u64::MAX), &[1.0; 3]),
            (x.searchsorted_right(1.7e18), &[0.0]),
        ],
    );
    assert!(panic_of(|| x.assert_close_with(&(&x + 2), within(1.0))).contains("3 of 3"));
}
