//! Products against a naive loop.

use super::*;
use crate::dtype::DType::*;
use crate::error::ErrorKind;
use crate::testing::{Rng, at_every_level, at_every_thread_count, values};

fn broadcast<T: crate::element::Element>(array: &Array, dims: &[usize]) -> Vec<T> {
    values(&array.with_layout(array.layout().broadcast_to(dims).unwrap()))
}

/// Calls `expect` with the position of each result, its bias, and the pairs that it multiplies.
fn for_each_sum<T: crate::element::Element>(
    (a, b, bias): &Operands,
    dims: &[usize],
    mut expect: impl FnMut(usize, T, &mut dyn Iterator<Item = (T, T)>),
) {
    let ([batch @ .., rows, cols], depth) = (dims, a.dims()[a.rank() - 1]) else { panic!("rank") };
    let a = broadcast::<T>(a, &[batch, &[*rows, depth]].concat());
    let b = broadcast::<T>(b, &[batch, &[depth, *cols]].concat());
    let bias = bias.as_ref().map(|bias| broadcast::<T>(bias, dims));
    for at in 0..dims.iter().product() {
        let (item, row, col) = (at / (rows * cols), at / cols, at % cols);
        let pair = |term| (a[row * depth + term], b[(item * depth + term) * cols + col]);
        expect(at, bias.as_ref().map_or(T::default(), |bias| bias[at]), &mut (0..depth).map(pair));
    }
}

type Operands = (Array, Array, Option<Array>);

fn multiply((a, b, bias): &Operands) -> Array {
    matmul(a, b, bias.as_ref()).unwrap()
}

fn describe((a, b, bias): &Operands) -> String {
    let all = [Some(a), Some(b), bias.as_ref()];
    format!("{:?}", all.map(|x| x.map(|x| (x.dtype(), x.layout()))))
}

/// Checks each float result to a few roundings of the sum of its terms' sizes, at every level.
fn check(operands: &Operands) {
    let (dims, dtype) =
        (result_dims(operands.0.dims(), operands.1.dims()).unwrap(), operands.0.dtype());
    let summing = if dtype == F64 { 32.0 * f64::EPSILON } else { 4.0 * f64::from(f32::EPSILON) };
    let (rounding, least) = match dtype {
        F16 => (2f64.powi(-11), 2f64.powi(-25)),
        BF16 => (2f64.powi(-8), 0.0),
        _ => (0.0, 0.0),
    };
    let mut expected = Vec::new();
    for_each_sum::<f64>(operands, &dims, |_, bias, pairs| {
        // Compensated, so that the reference is better than an `f64` product.
        let (mut sum, mut lost, mut size, mut count) = (bias, 0.0, bias.abs(), 0.0);
        for term in pairs.map(|(x, y)| x * y) {
            let next = sum + (term - lost);
            (lost, sum) = (if next.is_finite() { (next - sum) - (term - lost) } else { 0.0 }, next);
            (size, count) = (size + term.abs(), count + 1.0);
        }
        // Equal terms, as broadcasting gives, round the same way all through a block.
        let repeats = [&operands.0, &operands.1].iter().all(|x| x.layout().may_overlap());
        let drift = if repeats { f64::max(1.0, f64::min(count, 512.0) / 8.0) } else { 1.0 };
        expected.push((sum, drift * summing * size + rounding * sum.abs() + least));
    });
    at_every_level(|| {
        let c = multiply(operands);
        assert!(c.dims() == &dims[..] && c.dtype() == dtype && c.layout().is_contiguous());
        for (at, (got, &(sum, bound))) in values::<f64>(&c).into_iter().zip(&expected).enumerate() {
            let close = if sum.is_finite() { (got - sum).abs() <= bound } else { got == sum };
            let agree = close || got.is_nan() && sum.is_nan();
            assert!(agree, "{got} for {sum} at {at} of {}", describe(operands));
        }
    });
}

/// Operands of random layouts whose batch dims broadcast to `batch`, half of them with a bias.
fn random(rng: &mut Rng, dtypes: [DType; 2], batch: &[usize], [m, k, n]: [usize; 3]) -> Operands {
    let scale = if dtypes[0].is_float() { 1.0 } else { 2f64.powi(8 * dtypes[0].size() as i32 - 1) };
    let thinned = |rng: &mut Rng, dims: &[usize]| -> Vec<usize> {
        let skipped = if rng.below(3) == 0 { rng.below(dims.len() + 1) } else { 0 };
        dims[skipped..].iter().map(|&size| rng.pick(&[size, size, size, 1])).collect()
    };
    let [a, b] = [(dtypes[0], [m, k]), (dtypes[1], [k, n])].map(|(dtype, last)| {
        let dims = [&thinned(rng, batch)[..], &last].concat();
        rng.array(dtype, &dims, scale)
    });
    let bias_dims = thinned(rng, &result_dims(a.dims(), b.dims()).unwrap());
    (a, b, (rng.below(2) == 0).then(|| rng.array(dtypes[0], &bias_dims, scale)))
}

const FLOATS: [[DType; 2]; 8] =
    [[F32; 2], [F32; 2], [F64; 2], [F32; 2], [F16; 2], [BF16; 2], [F32, F16], [F32, BF16]];

/// Rows, terms and columns that cross the edge of each kind of block, on each path.
const AWKWARD: [[usize; 3]; 19] = [
    [1, 531, 203],
    [530, 520, 70],
    [1, 4200, 37],
    [37, 4200, 1],
    [3, 700, 301],
    [301, 700, 3],
    [11, 300, 530],
    [9, 70, 1024],
    [23, 70, 1100],
    [53, 530, 277],
    [101, 33, 131],
    [545, 9, 270],
    [3000, 3, 3],
    [800, 70, 10],
    [2, 3, 70_000],
    [1, 20_011, 1],
    [7, 9001, 19],
    [33, 8200, 35],
    [1, 5, 9000],
];

#[test]
fn every_small_size_of_tile_is_right() {
    let mut rng = Rng::new(1);
    for (m, n) in (1..=14).flat_map(|m| (1..=82).map(move |n| (m, n))) {
        let (dtypes, k) = (rng.pick(&FLOATS), rng.pick(&[1, 2, 7, 16, 33, 100]));
        check(&random(&mut rng, dtypes, &[], [m, k, n]));
    }
}

#[test]
fn batches_of_any_layout_broadcast() {
    let mut rng = Rng::new(2);
    for _ in 0..1500 {
        let (dtypes, batch) = (rng.pick(&FLOATS), rng.dims(3, 4));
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
fn bf16_is_right_whether_or_not_its_terms_lie_in_pairs() {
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
fn threads_that_share_the_terms_get_the_bits_of_one() {
    let mut rng = Rng::new(13);
    // Two, four and fourteen slabs, work for two to seven threads, and segments that have slabs.
    let sizes = [[20, 513, 24], [24, 768, 30], [30, 768, 40], [65, 700, 300], [33, 7000, 40]];
    for [m, k, n] in sizes.into_iter().chain([[40, 13_000, 40]]).flat_map(|sizes| [sizes; 2]) {
        let [left, right] = rng.pick(&[[F32; 2], [F64; 2], [F32, BF16]]);
        let a = rng.contiguous(left, &[k, m], 1.0);
        let (a, b) =
            (a.with_layout(a.layout().transpose(0, 1)), rng.contiguous(right, &[k, n], 1.0));
        let operands = (a, b, (rng.below(2) == 0).then(|| rng.array(left, &[m, n], 1.0)));
        check(&operands);
        at_every_thread_count(|| values::<f64>(&multiply(&operands)));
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
            let (dims, mut expected) = (multiply(&operands).dims().to_vec(), Vec::new());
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

/// A matrix that is zero in about that `share`, in either orientation, with up to one `odd` element.
fn with_zeros(rng: &mut Rng, mut dims: [usize; 2], share: f32, odd: Option<f32>) -> Array {
    let (flip, len) = (rng.below(2), dims[0] * dims[1]);
    dims.rotate_left(flip);
    let mut memory = values::<f32>(&rng.contiguous(F32, &dims, 1.0));
    memory.iter_mut().filter(|x| x.abs() < share).for_each(|x| *x *= 0.0);
    if let Some(odd) = odd {
        memory[rng.below(len)] = odd;
    }
    let layout = Layout::contiguous(&dims).unwrap().transpose(0, flip);
    Array::new(Buffer::from_vec(memory).unwrap(), layout)
}

#[test]
fn skipping_zeros_changes_no_sum() {
    let mut rng = Rng::new(11);
    let sizes = [[32, 64, 128], [101, 65, 143], [200, 700, 130], [70, 127, 600], [97, 1100, 257]];
    for [m, k, n] in sizes.repeat(4) {
        let odd = [(); 2].map(|()| rng.pick(&[None, Some(f32::INFINITY), Some(f32::NAN)]));
        let share = rng.pick(&[0.6, 0.9, 1.1]);
        let a = with_zeros(&mut rng, [m, k], share, odd[0]);
        let b = with_zeros(&mut rng, [k, n], 0.0, odd[1]);
        let b = crate::ops::copy::cast(&b, rng.pick(&[F32, F32, BF16])).unwrap();
        let bias_dims = rng.pick(&[&[n][..], &[m, 1], &[m, n]]).to_vec();
        let operands = (a, b, (rng.below(3) > 0).then(|| rng.array(F32, &bias_dims, 1.0)));
        let bits = |c: &Array| {
            Vec::from_iter(values::<f32>(c).iter().map(|x| (!x.is_nan()).then(|| x.to_bits())))
        };
        at_every_level(|| {
            let by_tiles = Rng::new(0).contiguous(F32, &[m, n], 1.0);
            let product =
                Batch::new(&operands.0, &operands.1, operands.2.as_ref(), &by_tiles).first;
            // SAFETY: the shapes fit, and nothing else uses the result.
            unsafe {
                assert!(sparse::suits(&product));
                Plan::<f32>::new(&product).multiply(&product).unwrap();
            }
            assert!(bits(&multiply(&operands)) == bits(&by_tiles), "{}", describe(&operands));
        });
        at_every_thread_count(|| bits(&multiply(&operands)));
    }
}

#[test]
fn each_item_of_a_batch_skips_its_own_zeros() {
    let mut rng = Rng::new(12);
    let a = with_zeros(&mut rng, [3 * 40, 70], 0.6, None);
    let a = a.with_layout(a.layout().reshape(&[3, 40, 70]).unwrap());
    check(&(a, rng.array(F32, &[3, 70, 150], 1.0), None));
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
    let (square, shape, dtype) = (&[2, 2][..], Some(ErrorKind::Shape), Some(ErrorKind::DType));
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
