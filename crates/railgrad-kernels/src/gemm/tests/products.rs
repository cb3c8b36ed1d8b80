//! Products of strided operands.

use super::reference::*;
use crate::array::Array;
use crate::buffer::Buffer;
use crate::dtype::DType::{self, *};
use crate::error::ErrorKind;
use crate::gemm::matmul;
use crate::layout::Layout;
use crate::testing::{Rng, at_every_level, at_every_thread_count, at_every_tuning, values};

#[test]
fn every_small_size_of_tile_is_right() {
    let mut rng = Rng::new(1);
    for (m, n) in (1..=14).flat_map(|m| (1..=82).map(move |n| (m, n))) {
        let dtypes = rng.pick(&FLOATS);
        let k = rng.pick(&[1, 2, 7, 16, 33, 100]);
        check(&random(&mut rng, dtypes, &[], [m, k, n]));
    }
}

#[test]
fn batches_of_any_layout_broadcast() {
    let mut rng = Rng::new(2);
    for _ in 0..1500 {
        let dtypes = rng.pick(&FLOATS);
        let batch = rng.dims(3, 4);
        let sizes = [(); 3].map(|()| rng.pick(&[0, 1, 1, 1, 2, 3, 3, 4, 4, 7, 8, 17, 17, 40, 67]));
        check(&random(&mut rng, dtypes, &batch, sizes));
    }
    for dtypes in FLOATS {
        check(&random(&mut rng, dtypes, &[2, 700], [3, 3, 3]));
    }
}

#[test]
fn sizes_across_every_block_are_right_in_every_orientation() {
    let mut rng = Rng::new(3);
    for [m, k, n] in AWKWARD {
        for flips in [[false, false], [false, true], [true, false], [true, true]] {
            for dtypes in [[F32; 2], rng.pick(&FLOATS[2..])] {
                let [a, b] = [0, 1].map(|i| {
                    let [rows, cols] = [[m, k], [k, n]][i];
                    let stored = if flips[i] { [cols, rows] } else { [rows, cols] };
                    let array = rng.contiguous(dtypes[i], &stored, 1.0);
                    array.with_layout(array.layout().transpose(0, usize::from(flips[i])))
                });
                let bias_dims = rng.pick(&[&[n][..], &[m, 1], &[m, n]]).to_vec();
                check(&(a, b, Some(rng.array(dtypes[0], &bias_dims, 1.0))));
            }
        }
        let dtypes = rng.pick(&FLOATS);
        check(&random(&mut rng, dtypes, &[], [m, k, n]));
    }
}

#[test]
fn bf16_is_right_whether_or_not_it_lies_in_pairs() {
    let mut rng = Rng::new(9);
    for [m, k, n] in [[1, 2100, 37], [5, 66, 3], [20, 2, 16], [53, 1030, 70], [17, 17_000, 18]] {
        for (flips, skip) in (0..8).map(|bits| ([bits & 1, bits >> 1 & 1], bits >> 2)) {
            let [a, b] = [0, 1].map(|i| {
                let mut sizes = [[m, k], [k, n]][i];
                sizes.rotate_left(flips[i]);
                let stored = rng.contiguous(BF16, &[2, sizes[0], sizes[1] + 2], 1.0);
                stored.with_layout(
                    stored.layout().narrow(2, skip, sizes[1]).transpose(1, 1 + flips[i]),
                )
            });
            let operands = (a, b, Some(rng.array(BF16, &[n], 1.0)));
            check(&operands);
            at_every_thread_count(|| values::<f32>(&multiply(&operands)));
        }
    }
}

#[test]
fn bf16_is_right_across_the_edges_of_whole_tiles() {
    let mut rng = Rng::new(10);
    let large = [[530, 600, 40], [40, 600, 530]];
    let small = (0..150).map(|_| [(); 3].map(|()| rng.pick(&[16, 17, 31, 32, 33, 47, 48, 64, 65])));
    for sizes in small.chain(large).collect::<Vec<_>>() {
        let batch = rng.dims(1, 2);
        let operands = random(&mut rng, [BF16; 2], &batch, sizes);
        check(&operands);
        at_every_thread_count(|| values::<f32>(&multiply(&operands)));
    }
}

#[test]
fn results_do_not_depend_on_the_thread_count() {
    let mut rng = Rng::new(4);
    for sizes in AWKWARD.into_iter().chain([[200, 300, 200], [64, 64, 64]]) {
        for batch in [&[][..], &[], &[], &[3], &[2, 3]] {
            let dtypes = if rng.below(8) == 0 { [I32; 2] } else { rng.pick(&FLOATS) };
            let operands = random(&mut rng, dtypes, batch, sizes);
            at_every_thread_count(|| values::<f64>(&multiply(&operands)));
        }
    }
    let operands = random(&mut rng, [F32; 2], &[5, 31, 67], [4, 4, 4]);
    at_every_thread_count(|| values::<f32>(&multiply(&operands)));
}

#[test]
fn threads_that_split_k_get_the_bits_of_one() {
    let mut rng = Rng::new(13);
    // Gradients of weights: two, four and fourteen blocks of K, with work for one to seven threads.
    let sizes = [[20, 513, 24], [24, 768, 30], [30, 768, 40], [65, 700, 300], [33, 7000, 40]];
    for [m, k, n] in sizes.into_iter().chain([[40, 13_000, 40]]).flat_map(|sizes| [sizes; 2]) {
        let [left, right] = rng.pick(&[[F32; 2], [F64; 2], [F32, BF16]]);
        let a = rng.contiguous(left, &[k, m], 1.0);
        let a = a.with_layout(a.layout().transpose(0, 1));
        let b = rng.contiguous(right, &[k, n], 1.0);
        let operands = (a, b, (rng.below(2) == 0).then(|| rng.array(left, &[m, n], 1.0)));
        check(&operands);
        at_every_thread_count(|| values::<f64>(&multiply(&operands)));
    }
}

#[test]
fn threads_that_share_a_packed_b_get_the_bits_of_one() {
    let mut rng = Rng::new(11);
    let cases =
        [([F32; 2], [700, 530, 70]), ([F16; 2], [900, 300, 130]), ([F64; 2], [600, 260, 129])];
    for (dtypes, [m, k, n]) in cases {
        let b = rng.contiguous(dtypes[1], &[n, k], 1.0);
        let b = b.with_layout(b.layout().transpose(0, 1));
        let operands =
            (rng.contiguous(dtypes[0], &[m, k], 1.0), b, Some(rng.array(dtypes[0], &[n], 1.0)));
        at_every_thread_count(|| values::<f64>(&multiply(&operands)));
    }
}

#[test]
fn dot_products_are_right_under_every_tuning() {
    let mut rng = Rng::new(12);
    for [m, k, n] in [[1, 300, 77], [1, 40, 200], [5, 300, 70]] {
        for dtypes in FLOATS {
            let b = rng.contiguous(dtypes[1], &[n, k], 1.0);
            let b = b.with_layout(b.layout().transpose(0, 1));
            let operands = (rng.array(dtypes[0], &[m, k], 1.0), b, None);
            check_of(&operands, |test| at_every_tuning(test), || multiply(&operands));
        }
    }
}

#[test]
fn integers_wrap() {
    let mut rng = Rng::new(5);
    for dtype in [U8, I8, I16, I32, I64] {
        for sizes in [
            [3, 0, 2],
            [1, 1, 1],
            [5, 7, 3],
            [9, 150, 1],
            [2, 99, 3],
            [4, 99, 2],
            [1, 70, 300],
            [70, 67, 259],
        ]
        .repeat(4)
        {
            let batch = rng.dims(2, 2);
            let operands = random(&mut rng, [dtype; 2], &batch, sizes);
            let dims = multiply(&operands).dims().to_vec();
            let mut expected = Vec::new();
            for_each_sum::<i64>(&operands, &dims, |_, bias, pairs| {
                expected.push(pairs.fold(bias, |sum, (x, y)| sum.wrapping_add(x.wrapping_mul(y))));
            });
            let low_bits = |x: &i64| x << (64 - 8 * dtype.size());
            at_every_level(|| {
                let got = values::<i64>(&multiply(&operands));
                let agree = got.iter().map(low_bits).eq(expected.iter().map(low_bits));
                assert!(agree, "{}", describe(&operands));
            });
        }
    }
}

#[test]
fn nan_and_infinity_reach_their_own_sums_only() {
    let mut rng = Rng::new(6);
    for [m, k, n] in [[2, 3, 3], [2, 37, 5], [20, 37, 70], [40, 50, 2]] {
        for _ in 0..8 {
            let [a, b] = [[m, k], [k, n]].map(|dims| {
                let (layout, len) = rng.layout(&dims);
                let mut memory: Vec<f32> = (0..len).map(|_| rng.pick(&[0.0, 1.0, -1.0])).collect();
                memory[rng.below(len)] = f32::INFINITY;
                memory[rng.below(len)] = f32::NAN;
                Array::new(Buffer::from_vec(memory).unwrap(), layout)
            });
            let [half_a, half_b] = [&a, &b].map(|x| crate::ops::copy::cast(x, BF16).unwrap());
            check(&(half_a, half_b, None));
            check(&(a, b, None));
        }
    }
}

#[test]
fn long_sums_do_not_drift() {
    let len = 1 << 24;
    let tenths = Array::from_buffer(Buffer::from_vec(vec![0.1f32; len]).unwrap(), &[len]).unwrap();
    let view = |dims: &[usize]| tenths.with_layout(Layout::contiguous(dims).unwrap());
    for side in [1, 4] {
        let exact = f64::from(0.1f32).powi(2) * (len / side) as f64;
        at_every_level(|| {
            let c = multiply(&(view(&[side, len / side]), view(&[len / side, side]), None));
            assert!(values::<f64>(&c).iter().all(|sum| (sum / exact - 1.0).abs() < 1e-5));
        });
    }
}

#[test]
fn a_small_stack_is_enough() {
    let mut rng = Rng::new(7);
    let all = AWKWARD.map(|sizes| random(&mut rng, [BF16; 2], &[], sizes));
    let thread = std::thread::Builder::new().stack_size(128 << 10);
    let lens = thread.spawn(move || all.map(|x| multiply(&x).numel())).unwrap().join().unwrap();
    assert_eq!(lens, AWKWARD.map(|[m, _, n]| m * n));
}

#[test]
fn what_does_not_fit_is_an_error() {
    let kind = |a: (DType, &[usize]), b: (DType, &[usize]), bias: Option<(DType, &[usize])>| {
        let repeated = |(dtype, dims): (DType, &[usize])| {
            let one = Rng::new(8).contiguous(dtype, &[], 1.0);
            one.with_layout(one.layout().broadcast_to(dims).unwrap())
        };
        matmul(&repeated(a), &repeated(b), bias.map(repeated).as_ref()).err().map(|e| e.kind())
    };
    let square = &[2, 2][..];
    let shape = Some(ErrorKind::Shape);
    let dtype = Some(ErrorKind::DType);
    assert_eq!(kind((F32, &[2]), (F32, square), None), shape);
    assert_eq!(kind((F32, &[2, 3]), (F32, square), None), shape);
    assert_eq!(kind((F32, &[3, 2, 2]), (F32, &[2, 2, 2]), None), shape);
    assert_eq!(kind((F32, square), (F32, square), Some((F32, &[3]))), shape);
    assert_eq!(kind((F32, square), (F32, square), Some((F32, &[2, 2, 2]))), shape);
    assert_eq!(kind((F32, square), (F32, square), Some((F64, &[2]))), dtype);
    for [a, b] in [[F32, F64], [F16, F32], [F64, F16], [Bool; 2], [U16; 2], [U32; 2], [U64; 2]] {
        assert_eq!(kind((a, square), (b, square), None), dtype);
    }
    assert_eq!(kind((F32, &[1 << 30, 1]), (F32, &[1, 1 << 30]), None), Some(ErrorKind::Memory));
}
