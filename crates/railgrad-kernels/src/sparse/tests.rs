//! The kernels on segments against plain loops.

use super::{Segments, largest_rows, row_products, weighted_sums};
use crate::array::Array;
use crate::buffer::Buffer;
use crate::dtype::{DType, computing};
use crate::testing::{Rng, at_every_level, at_every_thread_count, values};

const ROWS: usize = 11;

fn list(values: Vec<i64>) -> Array {
    let len = values.len();
    Array::from_buffer(Buffer::from_vec(values).unwrap(), &[len]).unwrap()
}

/// Segments of these lengths, and the segment and the row of each entry.
fn random_segments(rng: &mut Rng, lengths: &[usize]) -> (Segments, Vec<[usize; 2]>) {
    let mut offsets = vec![0];
    let mut entries = Vec::new();
    for (segment, &len) in lengths.iter().enumerate() {
        entries.extend((0..len).map(|_| [segment, rng.below(ROWS)]));
        offsets.push(entries.len() as i64);
    }
    let rows = list(entries.iter().map(|&[_, row]| row as i64).collect());
    (Segments::new(&list(offsets), &rows, ROWS).unwrap(), entries)
}

fn assert_near(got: &Array, expected: &[f64]) {
    let tolerance = if got.dtype() == DType::F64 { 1e-12 } else { 1e-4 };
    assert_eq!(got.numel(), expected.len());
    for (got, expected) in values::<f64>(got).into_iter().zip(expected) {
        assert!((got - expected).abs() < tolerance, "{got} is not {expected}");
    }
}

#[test]
fn sums_products_and_maxima_match_plain_loops() {
    at_every_level(|| {
        let mut rng = Rng::new(1);
        for (round, width) in [0, 1, 3, 8, 37, 70].into_iter().enumerate() {
            let dtype = [DType::F64, DType::F32, DType::BF16][round % 3];
            let wide = computing(dtype).unwrap();
            let lengths = [0, 3, 0, 0, 1, 1100, 9, 0];
            let (segments, entries) = random_segments(&mut rng, &lengths);
            let table = rng.array(dtype, &[ROWS, width], 1.0);
            let left = rng.contiguous(dtype, &[lengths.len(), width], 1.0);
            let weights = rng.array(dtype, &[entries.len()], 0.1);
            let [x, y, w] = [&table, &left, &weights].map(values::<f64>);

            let mut sums = vec![0.0; y.len()];
            let mut products = vec![0.0; w.len()];
            let mut winners = vec![None; y.len()];
            for (entry, &[segment, row]) in entries.iter().enumerate() {
                for col in 0..width {
                    let of = |row: usize| x[row * width + col];
                    let at = segment * width + col;
                    sums[at] += w[entry] * of(row);
                    products[entry] += y[at] * of(row);
                    winners[at] = winners[at].filter(|&best| of(best) >= of(row)).or(Some(row));
                }
            }
            assert_near(&weighted_sums(&segments, Some(&weights), &table, wide).unwrap(), &sums);
            assert_near(&row_products(&segments, &left, &table, wide).unwrap(), &products);
            let winners = Vec::from_iter(winners.iter().map(|row| row.unwrap_or(0) as i64));
            assert_eq!(values::<i64>(&largest_rows(&segments, &table).unwrap()), winners);
        }
    });
}

#[test]
fn sums_do_not_depend_on_the_threads() {
    let mut rng = Rng::new(2);
    let lengths = Vec::from_iter((0..300).map(|_| rng.below(9)));
    let (segments, _) = random_segments(&mut rng, &lengths);
    let table = rng.contiguous(DType::F32, &[ROWS, 100], 1.0);
    let sums = || weighted_sums(&segments, None, &table, DType::F32).unwrap();
    at_every_thread_count(|| values::<f32>(&sums()));
}

#[test]
fn transposing_and_dropping_a_row_keep_the_order_of_the_entries() {
    let segments = Segments::new(&list(vec![0, 3, 3, 5]), &list(vec![2, 0, 2, 3, 0]), 5).unwrap();
    let parts = |(segments, origins): (Segments, Array)| {
        [segments.offsets(), segments.rows(), &origins].map(values::<i64>)
    };
    let transposed = [vec![0, 2, 2, 4, 5, 5], vec![0, 2, 0, 0, 2], vec![1, 4, 0, 2, 3]];
    assert_eq!(parts(segments.transposed().unwrap()), transposed);
    let without = [vec![0, 1, 1, 3], vec![0, 3, 0], vec![1, 3, 4]];
    assert_eq!(parts(segments.without(2).unwrap()), without);
}
