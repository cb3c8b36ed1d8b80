//! The three kernels against a sampler that takes one point at a time.

use super::GridPadding::{Border, Reflection, Zeros};
use super::{Mode, Sampler};
use crate::array::Array;
use crate::buffer::Buffer;
use crate::dtype::DType::{F32, F64};
use crate::testing::{Rng, at_every_level, at_every_thread_count, values};

fn samplers() -> impl Iterator<Item = Sampler> {
    (0..18).map(|nth| Sampler {
        mode: [Mode::Nearest, Mode::Linear, Mode::Cubic][nth % 3],
        padding: [Zeros, Border, Reflection][nth / 3 % 3],
        align_corners: nth >= 9,
        orders: [0; 3],
    })
}

/// The pixels along an axis of `len` that a coordinate blends, with their weights.
fn taps(sampler: Sampler, coordinate: f64, len: usize) -> Vec<(usize, f64)> {
    let last = len as f64 - 1.0;
    let low = if sampler.align_corners { 0.0 } else { -0.5 };
    let high = last - low;
    let pad = |mut x: f64| {
        while sampler.padding == Reflection && len > 1 && !(low..=high).contains(&x) {
            x = 2.0 * x.clamp(low, high) - x;
        }
        if sampler.padding == Zeros { x } else { x.clamp(0.0, last) }
    };
    let x = low + (coordinate + 1.0) / 2.0 * (high - low);
    let cubic = |d: f64| match d {
        ..1.0 => 1.25 * d.powi(3) - 2.25 * d * d + 1.0,
        _ => -0.75 * (d - 1.0) * (d - 2.0).powi(2),
    };
    let around = |x: f64, step: i32| x.floor() + f64::from(step);
    let taps = match sampler.mode {
        Mode::Nearest => vec![(pad(x).round_ties_even(), 1.0)],
        Mode::Linear => Vec::from_iter(
            (0..2).map(|step| around(pad(x), step)).map(|at| (at, 1.0 - (at - pad(x)).abs())),
        ),
        Mode::Cubic => Vec::from_iter(
            (-1..3).map(|step| around(x, step)).map(|at| (pad(at), cubic((at - x).abs()))),
        ),
    };
    let inside = taps.into_iter().filter(|(at, _)| (0.0..=last).contains(at));
    inside.map(|(at, weight)| (at as usize, weight)).collect()
}

fn naive(sampler: Sampler, input: &Array, coordinates: &[f64]) -> Vec<f64> {
    let sizes = &input.dims()[2..];
    let grids = Vec::from_iter(coordinates.chunks(coordinates.len() / input.dims()[0]));
    let mut results = Vec::new();
    for (nth, plane) in values::<f64>(input).chunks(sizes.iter().product()).enumerate() {
        for point in grids[nth / input.dims()[1]].chunks(sizes.len()) {
            let mut corners = vec![(0, 1.0)];
            for (&len, &coordinate) in sizes.iter().zip(point.iter().rev()) {
                let taps = taps(sampler, coordinate, len);
                let meet =
                    |&(at, a): &(usize, f64)| taps.iter().map(move |(i, b)| (at * len + i, a * b));
                corners = corners.iter().flat_map(meet).collect();
            }
            results.push(corners.iter().map(|&(at, weight)| plane[at] * weight).sum());
        }
    }
    results
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    assert_eq!(a.len(), b.len());
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

#[test]
fn samples_and_gradients_agree_with_the_definition() {
    at_every_level(|| {
        let mut rng = Rng::new(3);
        for (sampler, channels) in samplers().flat_map(|sampler| [(sampler, 3), (sampler, 43)]) {
            let axes = if sampler.mode == Mode::Cubic { 2 } else { 2 + rng.below(2) };
            let sizes = [rng.pick(&[1, 4]), 5, rng.pick(&[1, 6])];
            let points = [if channels == 3 { 45 } else { 5 }, 3, 1];
            let input = rng.array(F64, &[&[2, channels], &sizes[..axes]].concat(), 1.0);
            let grid = rng.array(F64, &[&[2], &points[..axes], &[axes]].concat(), 2.5);
            let coordinates = values::<f64>(&grid);
            let expected = naive(sampler, &input, &coordinates);
            let output = sampler.sample(&input, &grid).unwrap();
            let errors = values::<f64>(&output).into_iter().zip(&expected).map(|(a, b)| a - b);
            assert!(errors.map(f64::abs).sum::<f64>() < 1e-10, "{sampler:?}");

            let grad = rng.array(F64, output.dims(), 1.0);
            let total = dot(&expected, &values(&grad));
            let of_input = sampler.spread(&grad, &grid, input.dims()).unwrap();
            assert!(
                (dot(&values(&of_input), &values(&input)) - total).abs() < 1e-10,
                "{sampler:?}"
            );

            let step = Vec::from_iter(coordinates.iter().map(|_| rng.float() * 1e-8));
            let moved = Vec::from_iter(coordinates.iter().zip(&step).map(|(x, step)| x + step));
            let change = dot(&naive(sampler, &input, &moved), &values(&grad)) - total;
            let of_grid = sampler.grid_gradient(&input, &grid, &grad).unwrap();
            assert!((dot(&values(&of_grid), &step) - change).abs() < 1e-11, "{sampler:?}");
        }
    });
}

#[test]
fn wild_coordinates_spoil_only_their_own_points() {
    let wild = [f32::NAN, f32::INFINITY, f32::NEG_INFINITY, f32::MAX, -3e9, 1e19];
    let coordinates = Vec::from_iter(wild.into_iter().flat_map(|x| [x, 0.0, 0.0, x, 0.1, 0.2]));
    let grid =
        Array::from_buffer(Buffer::from_slice(&coordinates).unwrap(), &[1, 6, 3, 2]).unwrap();
    at_every_level(|| {
        for (sampler, channels) in samplers().flat_map(|sampler| [(sampler, 1), (sampler, 9)]) {
            let input = Rng::new(4).contiguous(F32, &[1, channels, 3, 3], 1.0);
            let output = sampler.sample(&input, &grid).unwrap();
            assert!(values::<f32>(&output).chunks(3).all(|row| row[2].is_finite()));
            let grad = Rng::new(5).contiguous(F32, output.dims(), 1.0);
            let of_grid = sampler.grid_gradient(&input, &grid, &grad).unwrap();
            assert!(values::<f32>(&of_grid).chunks(6).all(|row| row[4].is_finite()));
            assert_eq!(sampler.spread(&grad, &grid, input.dims()).unwrap().dims(), input.dims());
        }
    });
}

#[test]
fn samples_that_tasks_share_give_the_same_on_any_threads() {
    let sampler = samplers().nth(1).unwrap();
    for channels in [5, 9] {
        let mut rng = Rng::new(6);
        let input = rng.contiguous(F64, &[3, channels, 31, 33], 1.0);
        let grid = rng.contiguous(F64, &[3, 50, 51, 2], 1.1);
        at_every_thread_count(|| {
            let output = sampler.sample(&input, &grid).unwrap();
            let of_input = sampler.spread(&output, &grid, input.dims()).unwrap();
            let of_grid = sampler.grid_gradient(&input, &grid, &output).unwrap();
            let all = [output, of_input, of_grid].map(|array| values::<f64>(&array));
            assert!((dot(&all[0], &all[0]) - dot(&all[1], &values(&input))).abs() < 1e-7);
            all
        });
    }
}
