//! Holds the special functions to their documented bounds, at every SIMD level: `f64` against
//! recorded values, and `f32` against those and, on many more arguments, against `f64`.

use crate::dtype::DType;
use crate::ops::copy::{cast, from_fn};
use crate::ops::special::{Special, special};
use crate::testing::{Rng, at_every_level, values};

/// The name in `values.txt`, the function, and its bound in ULP.
const FUNCTIONS: [(&str, Special, f64); 19] = [
    ("lgamma", Special::Lgamma, 8.0),
    ("digamma", Special::Polygamma(0), 8.0),
    ("trigamma", Special::Polygamma(1), 8.0),
    ("polygamma2", Special::Polygamma(2), 16.0),
    ("polygamma9", Special::Polygamma(9), 44.0),
    ("polygamma200", Special::Polygamma(200), 3200.0),
    ("erfc", Special::Erfc, 8.0),
    ("erfcx", Special::Erfcx, 8.0),
    ("excess", Special::Excess, 400.0),
    ("erfinv", Special::Erfinv, 5.0),
    ("ndtri", Special::Ndtri, 6.0),
    ("log_ndtr", Special::LogNdtr, 10.0),
    ("logit", Special::Logit, 4.0),
    ("entr", Special::Entr, 4.0),
    ("sinc", Special::Sinc, 5.0),
    ("i0", Special::I0, 12.0),
    ("i1", Special::I1, 12.0),
    ("i0e", Special::I0e, 12.0),
    ("i1e", Special::I1e, 12.0),
];

struct Point {
    x: f64,
    exact: f64,
    /// What the error is relative to.
    size: f64,
}

fn apply(op: Special, xs: &[f64], dtype: DType) -> Vec<f64> {
    let xs = cast(&from_fn(xs.len(), DType::F64, |i| xs[i]).unwrap(), dtype).unwrap();
    values(&special(op, (&xs).into()).unwrap())
}

/// The error in ULP of `dtype`. A wrong NaN or infinity is infinitely wrong.
fn error(actual: f64, point: &Point, dtype: DType) -> f64 {
    let is_single = dtype == DType::F32;
    let rounded = if is_single { f64::from(point.exact as f32) } else { point.exact };
    if !rounded.is_finite() || !actual.is_finite() {
        let is_same = actual == rounded || (actual.is_nan() && rounded.is_nan());
        return if is_same { 0.0 } else { f64::INFINITY };
    }
    let (least_exponent, fraction_bits) = if is_single { (-126, 23) } else { (-1022, 52) };
    let exponent = libm::ilogb(point.size.max(point.exact.abs())).max(least_exponent);
    (actual - point.exact).abs() / libm::scalbn(1.0, exponent - fraction_bits)
}

/// Checks each function on the points that `points_of` gives for it.
fn check(dtype: DType, points_of: impl Fn(&str, Special) -> Vec<Point>) {
    let mut failures = Vec::new();
    for (name, op, bound) in FUNCTIONS {
        let mut points = points_of(name, op);
        points.retain(|point| dtype == DType::F64 || f64::from(point.x as f32) == point.x);
        let xs = Vec::from_iter(points.iter().map(|point| point.x));
        at_every_level(|| {
            let actual = apply(op, &xs, dtype);
            let errors = points.iter().zip(actual).map(|(at, y)| (error(y, at, dtype), at.x));
            let (worst, x) = errors.max_by(|a, b| a.0.total_cmp(&b.0)).expect("some points");
            if worst > bound {
                failures.push(format!("{name}({x:e}) is off by {worst:.2} ULP of {dtype}"));
            }
        });
    }
    assert!(failures.is_empty(), "{failures:#?}");
}

#[test]
fn functions_keep_their_bounds_on_recorded_values() {
    for dtype in [DType::F32, DType::F64] {
        check(dtype, |name, _| {
            let lines = include_str!("values.txt").lines().filter_map(|line| line.split_once(' '));
            let point = |numbers: &str| {
                let numbers = Vec::from_iter(numbers.split(' ').map(|x| x.parse().unwrap()));
                Point { x: numbers[0], exact: numbers[1], size: numbers[2] }
            };
            lines.filter(|line| line.0 == name).map(|line| point(line.1)).collect()
        });
    }
}

#[test]
fn f32_functions_keep_their_bounds_over_their_whole_range() {
    const SAMPLES: usize = 100_000;
    let mut rng = Rng::new(2);
    let mut xs = vec![0.0, -0.0, 0.5, 1.0, -1.0, 2.0, 8.0, f64::INFINITY, f64::NEG_INFINITY];
    xs.extend((0..SAMPLES).map(|_| {
        let u = rng.float();
        let near_one = 1.0 + u * (-24.0 * rng.float().abs()).exp2();
        let any_size = rng.pick(&[-1.0, 1.0]) * (u * 149.0).exp2();
        f64::from(rng.pick(&[u, 3.0 * u, 15.0 * u, near_one, any_size]) as f32)
    }));
    check(DType::F32, |name, op| {
        let exact = apply(op, &xs, DType::F64);
        let mirrored = apply(op, &Vec::from_iter(xs.iter().map(|x| 1.0 - x)), DType::F64);
        let point = |i: usize| {
            let is_reflected = name.contains("gamma") && xs[i] < 0.0;
            let size = if is_reflected { mirrored[i].abs().max(1.0) } else { 0.0 };
            Point { x: xs[i], exact: exact[i], size }
        };
        (0..xs.len()).map(point).collect()
    });
}

#[test]
fn nan_gives_nan_and_the_largest_order_ends() {
    for (name, op, _) in FUNCTIONS {
        for dtype in [DType::F32, DType::F64] {
            assert!(apply(op, &[f64::NAN], dtype)[0].is_nan(), "{name}");
        }
    }
    let xs = [0.5, 1e19, 1e300, f64::INFINITY];
    let results = apply(Special::Polygamma(usize::MAX), &xs, DType::F64);
    assert_eq!([results[0], results[2], results[3]], [f64::INFINITY, 0.0, 0.0]);
}
