//! Distances and their gradients against loops over single pairs.

use super::*;
use crate::dtype::DType;
use crate::testing::{Rng, at_every_level, at_every_thread_count, values};

fn norm(differences: &[f64], p: f64) -> f64 {
    let sizes = differences.iter().map(|x| x.abs());
    match p {
        0.0 => sizes.filter(|&size| size > 0.0).count() as f64,
        f64::INFINITY => sizes.fold(0.0, f64::max),
        _ => sizes.map(|size| size.powf(p)).sum::<f64>().powf(p.recip()),
    }
}

fn slope(x: f64, distance: f64, p: f64) -> f64 {
    match p {
        _ if x == 0.0 || p == 0.0 => 0.0,
        f64::INFINITY => x.signum() * f64::from(x.abs() == distance),
        _ => x.signum() * (x.abs() / distance).powf(p - 1.0),
    }
}

#[track_caller]
fn assert_close(got: &[f64], expected: &[f64], dtype: DType) {
    let largest = expected.iter().fold(1.0, |largest, x| x.abs().max(largest));
    let tolerance = largest * if dtype == DType::F32 { 1e-5 } else { 1e-13 };
    assert_eq!(got.len(), expected.len());
    assert!(got.iter().zip(expected).all(|(got, expected)| (got - expected).abs() <= tolerance));
}

#[test]
fn distances_and_gradients_match_plain_loops() {
    let shapes = [[2, 5, 17, 4], [1, 70, 3, 1], [3, 1, 1, 7], [1, 3, 270, 2], [1, 6, 35, 1030]];
    let mut rng = Rng::new(90);
    at_every_level(|| {
        for [batch, rows, cols, width] in shapes {
            for p in [0.0, 0.5, 1.0, 2.0, 3.0, f64::INFINITY] {
                let dtype = rng.pick(&[DType::F32, DType::F64]);
                let a = rng.array(dtype, &[batch, rows, width], 2.0);
                let b = rng.array(dtype, &[batch, cols, width], 2.0);
                let grad = rng.array(dtype, &[batch, rows, cols], 1.0);
                let [own, others, weights] = [&a, &b, &grad].map(values::<f64>);
                let mut expected = Vec::new();
                let mut pulls = vec![0.0; own.len()];
                for (pair, weight) in weights.iter().enumerate() {
                    let point = pair / cols * width;
                    let other = (pair / cols / rows * cols + pair % cols) * width;
                    let differences =
                        Vec::from_iter((0..width).map(|at| own[point + at] - others[other + at]));
                    let distance = norm(&differences, p);
                    for (pull, &x) in pulls[point..].iter_mut().zip(&differences) {
                        *pull += weight * slope(x, distance, p);
                    }
                    expected.push(distance);
                }
                let metric = Metric::new(p);
                let got = distances(&a, &b, metric, Pairs::All).unwrap();
                assert_close(&values(&got), &expected, dtype);
                let got = gradient(&a, &b, &got, &grad, metric, Pairs::All).unwrap();
                assert_close(&values(&got), &pulls, dtype);
            }
        }
    });
}

#[test]
fn condensed_distances_are_the_upper_triangle() {
    let mut rng = Rng::new(91);
    at_every_level(|| {
        for [count, width] in [[0, 2], [1, 2], [2, 1], [19, 3], [270, 2], [40, 1100]] {
            let x = rng.array(DType::F32, &[count, width], 1.0);
            let [all, condensed] = [Pairs::All, Pairs::Condensed]
                .map(|pairs| values::<f32>(&distances(&x, &x, Metric::Euclidean, pairs).unwrap()));
            let upper = all.into_iter().enumerate().filter(|(at, _)| at / count < at % count);
            assert!(upper.map(|(_, distance)| distance).eq(condensed));
        }
    });
}

#[test]
fn distances_and_gradients_do_not_depend_on_the_threads() {
    let x = Rng::new(92).contiguous(DType::F32, &[2, 150, 9], 1.0);
    at_every_thread_count(|| {
        let lengths = distances(&x, &x, Metric::Euclidean, Pairs::All).unwrap();
        let pulls = gradient(&x, &x, &lengths, &lengths, Metric::Euclidean, Pairs::All).unwrap();
        [lengths, pulls].map(|result| values::<f32>(&result))
    });
}
