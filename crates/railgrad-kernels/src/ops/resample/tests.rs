//! The blend against its definition.

use super::{Filter, Sampling, blend};
use crate::array::Array;
use crate::dtype::DType::{F32, F64, U8};
use crate::ops::copy;
use crate::ops::planes::{CHANNELS_LAST, ROW_MAJOR};
use crate::testing::{Rng, at_every_level, at_every_thread_count, values};

fn any_map(rng: &mut Rng, input: usize, output: usize) -> Sampling {
    let scale = input as f64 / output as f64;
    let map = match rng.below(5) {
        0 => Sampling::identity(input),
        1 => Sampling::cubic(input, output, scale, (scale - 1.0) / 2.0),
        2 => Sampling::antialiased(input, output, scale, Filter::CatmullRom),
        3 => Sampling::linear(output, input, scale.recip(), 0.0).unwrap().transposed(),
        _ => Sampling::moving_sum(input, 2, 1),
    };
    map.unwrap()
}

fn naive(images: &Array, [down, across]: &[Sampling; 2]) -> Vec<f64> {
    let mut results = Vec::new();
    for plane in values::<f64>(images).chunks(down.input * across.input) {
        for row in &down.lines {
            for col in &across.lines {
                let mut sum = 0.0;
                for (a, y) in down.weights[row.weights.clone()].iter().zip(row.first..) {
                    for (b, x) in across.weights[col.weights.clone()].iter().zip(col.first..) {
                        sum += a * b * plane[y * across.input + x];
                    }
                }
                results.push(sum);
            }
        }
    }
    results
}

#[test]
fn a_blend_is_the_weighted_sum_in_any_layout() {
    at_every_level(|| {
        let mut rng = Rng::new(7);
        for _ in 0..80 {
            let [rows, cols, height, width] = [(); 4].map(|()| rng.pick(&[1, 2, 7, 13, 37]));
            let maps = [any_map(&mut rng, rows, height), any_map(&mut rng, cols, width)];
            let dims = [2, rng.pick(&[1, 3, 19]), rows, cols];
            let (dtype, tolerance) = rng.pick(&[(F32, 1e-2), (F64, 1e-10), (U8, 0.501)]);
            let images = rng.array(dtype, &dims, 100.0);
            let mut expected = naive(&images, &maps);
            if dtype == U8 {
                expected.iter_mut().for_each(|x| *x = x.clamp(0.0, 255.0));
            }
            let dense = [ROW_MAJOR, CHANNELS_LAST]
                .map(|order| copy::in_order(&images, dtype, order.into_iter()).unwrap());
            for images in dense.iter().chain([&images]) {
                let got = values::<f64>(&blend(images, &maps).unwrap());
                assert_eq!(got.len(), expected.len());
                let is_close = got.iter().zip(&expected).all(|(a, b)| (a - b).abs() <= tolerance);
                assert!(is_close, "{dtype} {dims:?} to {height} by {width}");
            }
        }
    });
}

#[test]
fn a_blend_does_not_depend_on_the_threads() {
    let images = Rng::new(8).contiguous(F32, &[2, 3, 90, 70], 1.0);
    let maps = [90, 70].map(|input| Sampling::cubic(input, 2 * input, 0.5, -0.25).unwrap());
    at_every_thread_count(|| values::<f32>(&blend(&images, &maps).unwrap()));
}
