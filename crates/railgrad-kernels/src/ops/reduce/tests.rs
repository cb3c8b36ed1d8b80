//! Reductions against plain loops, on every layout and level.

use super::*;
use crate::buffer::Buffer;
use crate::ops::copy::into_dtype;
use crate::ops::extremes::arg_extreme;
use crate::testing::{Rng, at_every_level, at_every_thread_count, values};

/// The terms of each output, in row-major order.
fn groups(array: &Array, dims: &[usize]) -> Vec<Vec<f64>> {
    let kept: Vec<usize> = (0..array.rank()).filter(|dim| !dims.contains(dim)).collect();
    let all = values(&array.with_layout(array.layout().permute(&[&kept, dims].concat())));
    let size = |dims: &[usize]| dims.iter().map(|&dim| array.dims()[dim]).product::<usize>();
    (0..size(&kept)).map(|group| all[group * size(dims)..][..size(dims)].to_vec()).collect()
}

fn awkward_dims(rng: &mut Rng) -> Vec<usize> {
    if rng.below(10) == 0 {
        return vec![30 + rng.below(900), 2 + rng.below(8), 2 + rng.below(33)];
    }
    let mut dims = if rng.below(2) == 0 { rng.dims(2, 70) } else { rng.dims(4, 5) };
    if dims.iter().product::<usize>() < 40 && rng.below(2) == 0 {
        dims.insert(rng.below(dims.len() + 1), rng.pick(&[129, 515, 2049, 4097, 9000]));
    }
    dims
}

#[test]
fn reductions_match_a_plain_loop() {
    let mut rng = Rng::new(20);
    at_every_level(|| {
        for _ in 0..400 {
            let dims = awkward_dims(&mut rng);
            let dtype = rng.pick(&[DType::F32, DType::I64, DType::I16, DType::F64]);
            // Whole numbers, so that every order of summation is exact.
            let whole = rng.array(DType::I16, &dims, 9.0);
            let stored =
                Array::from_buffer(whole.buffer().clone(), &[whole.buffer().len()]).unwrap();
            let array = into_dtype(stored, dtype).unwrap().with_layout(whole.layout().clone());
            let reduced: Vec<usize> = (0..dims.len()).filter(|_| rng.below(2) == 0).collect();
            let groups = groups(&array, &reduced);
            let wide = rng.pick(&[DType::F32, DType::F64]);
            let check = |op, naive: fn(&Vec<f64>) -> f64| {
                let got = values::<f64>(&reduce(op, &array, &reduced, wide).unwrap());
                let expected: Vec<f64> = groups.iter().map(naive).collect();
                assert!(got == expected, "{op:?} of {:?} over {reduced:?}", array.layout());
            };
            check(Reduction::Sum, |group| group.iter().sum());
            check(Reduction::Max, |group| group.iter().copied().fold(f64::NEG_INFINITY, f64::max));
            check(Reduction::Min, |group| group.iter().copied().fold(f64::INFINITY, f64::min));
        }
    });
}

#[test]
fn the_first_extreme_wins() {
    let mut rng = Rng::new(21);
    at_every_level(|| {
        for _ in 0..200 {
            let mut dims = awkward_dims(&mut rng);
            dims.push(1 + rng.below(3));
            let dim = rng.below(dims.len());
            let dtype = rng.pick(&[DType::I32, DType::BF16, DType::F64]);
            let array = rng.array(dtype, &dims, 200.0);
            let largest = rng.below(2) == 0;
            if dims[dim] == 0 {
                continue;
            }
            let beats = |a: f64, b: f64| if largest { a > b } else { a < b };
            let naive = |line: Vec<f64>| {
                (0..line.len()).fold(0, |best, i| if beats(line[i], line[best]) { i } else { best })
                    as i64
            };
            let expected: Vec<i64> = groups(&array, &[dim]).into_iter().map(naive).collect();
            assert_eq!(values::<i64>(&arg_extreme(&array, dim, largest).unwrap()), expected);
        }
    });
}

#[test]
fn nan_wins_wherever_it_stands() {
    at_every_level(|| {
        for (len, at) in [3, 70, 1100]
            .into_iter()
            .flat_map(|len| (0..len).step_by(1 + len / 80).map(move |at| (len, at)))
        {
            let mut line: Vec<f32> = (0..len).map(|i| i as f32).collect();
            line[at] = f32::NAN;
            line[len - 1] = f32::NAN;
            let array = Array::from_buffer(Buffer::from_vec(line).unwrap(), &[len]).unwrap();
            for (op, largest) in [(Reduction::Max, true), (Reduction::Min, false)] {
                assert!(reduce(op, &array, &[0], DType::F32).unwrap().read::<f32>(0).is_nan());
                assert_eq!(arg_extreme(&array, 0, largest).unwrap().read::<i64>(0), at as i64);
            }
        }
    });
}

#[test]
fn sums_do_not_depend_on_the_threads() {
    let array = Rng::new(22).contiguous(DType::F32, &[301, 7, 260], 1.0);
    at_every_thread_count(|| {
        [&[0][..], &[1], &[2], &[0, 2], &[0, 1, 2]]
            .map(|dims| values::<f32>(&reduce(Reduction::Sum, &array, dims, DType::F32).unwrap()))
    });
}

#[test]
fn extremes_of_narrow_integers_are_those_of_wide_ones() {
    let mut rng = Rng::new(23);
    at_every_level(|| {
        for _ in 0..100 {
            let dims = awkward_dims(&mut rng);
            let dtype = rng.pick(&[DType::Bool, DType::U8, DType::I8, DType::I16]);
            let array = rng.array(dtype, &dims, 300.0);
            let reduced =
                Vec::from_iter((0..dims.len()).filter(|&dim| dims[dim] > 0 && rng.below(2) == 0));
            for op in [Reduction::Max, Reduction::Min] {
                let run = |dtype| values::<i64>(&reduce(op, &array, &reduced, dtype).unwrap());
                assert!(run(dtype) == run(DType::I64), "{op:?} of {:?}", array.layout());
            }
        }
    });
}

#[test]
fn a_product_that_widens_as_it_reads_matches_a_plain_loop() {
    let mut rng = Rng::new(24);
    at_every_level(|| {
        for _ in 0..100 {
            let dims = awkward_dims(&mut rng);
            let (layout, len) = rng.layout(&dims);
            // Powers of two, so that every order is exact.
            let factors = Vec::from_iter((0..len).map(|_| rng.pick(&[0.5f32, 2.0, -1.0])));
            let factors = Array::from_buffer(Buffer::from_vec(factors).unwrap(), &[len]).unwrap();
            let array = factors.with_layout(layout);
            let reduced = Vec::from_iter((0..dims.len()).filter(|_| rng.below(2) == 0));
            let groups = groups(&array, &reduced);
            // Very many factors, or one that is repeated, could leave the range of `f64`.
            let repeats = array.layout().strides().contains(&0);
            if !repeats && groups.iter().all(|group| group.len() < 10_000) {
                let got = reduce(Reduction::Prod, &array, &reduced, DType::F64).unwrap();
                let expected = groups.iter().map(|group| group.iter().product::<f64>());
                assert!(values::<f64>(&got).into_iter().eq(expected), "{:?}", array.layout());
            }
        }
    });
}
