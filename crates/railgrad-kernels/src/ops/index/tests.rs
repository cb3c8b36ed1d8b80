//! The indexing kernels against loops over single elements, on random layouts and thread counts.

use super::*;
use crate::array::Array;
use crate::buffer::Buffer;
use crate::dtype::DType;
use crate::layout::Layout;
use crate::shape;
use crate::testing::{DTYPES, Rng, at_every_level, at_every_thread_count, positions, values};

/// An array, one of its dims, and an index into that which may be broadcast along any dim.
fn case(rng: &mut Rng, dtype: DType, round: usize) -> (Array, usize, Array) {
    let mut dims = match round % 16 {
        0 => vec![70, 90],
        1 => vec![3000, 1 + rng.below(4)],
        2..6 => vec![1 + rng.below(40)],
        _ => rng.dims(3, 9),
    };
    let dim = rng.below(dims.len() + 1);
    let longest = rng.pick(&[3, 30]);
    dims.insert(dim, 1 + rng.below(longest));
    let mut picked: Vec<usize> = dims.iter().map(|&size| size - rng.below(size.min(2))).collect();
    picked[dim] = rng.below(longest + 1);
    let own: Vec<usize> = picked.iter().map(|&size| rng.pick(&[1, size])).collect();
    let (layout, len) = rng.layout(&own);
    let steps = Buffer::from_vec((0..len).map(|_| rng.below(dims[dim]) as i64).collect()).unwrap();
    (rng.array(dtype, &dims, 100.0), dim, Array::new(steps, layout.broadcast_to(&picked).unwrap()))
}

/// The row-major number in `array` of the element that each of `index` names.
fn named(array: &Array, dim: usize, index: &Array) -> Vec<usize> {
    let layout = Layout::contiguous(array.dims()).unwrap();
    let origins = Layout::new(index.dims().into(), shape::replaced(layout.strides(), dim, 0), 0);
    let starts = positions(&origins.unwrap()).into_iter();
    starts
        .zip(values::<i64>(index))
        .map(|(at, i)| at + i as usize * layout.strides()[dim])
        .collect()
}

#[test]
fn gather_reads_what_the_index_names() {
    let mut rng = Rng::new(40);
    for round in 0..400 {
        let dtype = rng.pick(&DTYPES);
        let (source, dim, index) = case(&mut rng, dtype, round);
        let all = values::<f64>(&source);
        let expected: Vec<f64> = named(&source, dim, &index).iter().map(|&at| all[at]).collect();
        assert_eq!(values::<f64>(&gather(&source, dim, &index).unwrap()), expected);
    }
}

#[test]
fn scatter_combines_in_the_order_of_the_index_on_any_threads() {
    at_every_thread_count(|| {
        let mut rng = Rng::new(41);
        for round in 0..300 {
            let (target, dim, index) = case(&mut rng, DType::F32, round);
            let source = rng.array(DType::F32, index.dims(), 1.0);
            let (combine, kept) = rng.pick(&[(Combine::Add, 1.0), (Combine::Replace, 0.0)]);
            let mut expected = values::<f32>(&target);
            for (at, term) in named(&target, dim, &index).into_iter().zip(values::<f32>(&source)) {
                expected[at] = expected[at] * kept + term;
            }
            let result = scatter(target, dim, &index, &source, combine).unwrap();
            assert_eq!(values::<f32>(&result), expected);
        }
    });
}

#[test]
fn integers_and_bools_are_scattered_in_their_own_width() {
    let mut rng = Rng::new(44);
    for round in 0..400 {
        let dtype = rng.pick(&[DType::Bool, DType::U8, DType::I8, DType::I16, DType::I64]);
        let (target, dim, index) = case(&mut rng, dtype, round);
        let source = rng.array(dtype, index.dims(), 100.0);
        let combine = rng.pick(&[Combine::Add, Combine::Replace]);
        let mut wide = values::<i64>(&target);
        for (at, term) in named(&target, dim, &index).into_iter().zip(values::<i64>(&source)) {
            wide[at] = if combine == Combine::Add { wide[at] + term } else { term };
        }
        let wide = Array::from_buffer(Buffer::from_vec(wide).unwrap(), target.dims()).unwrap();
        let expected = values::<i64>(&crate::ops::copy::cast(&wide, dtype).unwrap());
        assert_eq!(
            values::<i64>(&scatter(target, dim, &index, &source, combine).unwrap()),
            expected
        );
    }
}

#[test]
fn rows_of_every_size_class_are_moved_whole() {
    let mut rng = Rng::new(45);
    let steps = Buffer::from_vec(vec![2i64, 0, 1]).unwrap();
    for width in 1..70 {
        let rows = rng.contiguous(DType::U8, &[3, width], 100.0);
        let layout = Layout::contiguous(&[3, 1]).unwrap().broadcast_to(&[3, width]).unwrap();
        let index = Array::new(steps.clone(), layout);
        let gathered = gather(&rows, 0, &index).unwrap();
        let mut expected = values::<u8>(&rows);
        expected.rotate_right(width);
        assert_eq!(values::<u8>(&gathered), expected);
        let restored = scatter(gathered.clone(), 0, &index, &gathered, Combine::Replace).unwrap();
        assert_eq!(values::<u8>(&restored), values::<u8>(&rows));

        let tall = rng.contiguous(DType::U8, &[19, width], 100.0);
        let expected = Vec::from_iter(values::<u8>(&tall).chunks(width).rev().flatten().copied());
        assert_eq!(values::<u8>(&flip(&tall, &[0]).unwrap()), expected);
    }
}

#[test]
fn flip_mirrors_the_named_dims() {
    let mut rng = Rng::new(42);
    at_every_level(|| {
        for round in 0..300 {
            let dims = rng.varied_dims(round);
            let dtype = rng.pick(&DTYPES);
            let source = rng.array(dtype, &dims, 100.0);
            let flipped = Vec::from_iter((0..dims.len()).filter(|_| rng.below(2) == 0));
            let mut expected = vec![source.layout().offset()];
            for (dim, (size, stride)) in source.layout().axes().enumerate() {
                let mirrors = flipped.contains(&dim);
                let step = move |i| if mirrors { size - 1 - i } else { i };
                let along = |&at: &usize| (0..size).map(move |i| at + step(i) * stride);
                expected = expected.iter().flat_map(along).collect();
            }
            let expected = Vec::from_iter(expected.into_iter().map(|at| source.read::<f64>(at)));
            assert_eq!(values::<f64>(&flip(&source, &flipped).unwrap()), expected);
        }
    });
}

#[test]
fn bincount_counts_each_label_across_pieces() {
    let mut rng = Rng::new(46);
    for len in [0, 1, 50, 40_000] {
        for minlength in [0, 7, 300] {
            let labels = rng.array(DType::U8, &[len], 200.0);
            let mut expected = vec![0; minlength];
            for label in values::<u8>(&labels).into_iter().map(usize::from) {
                expected.resize(expected.len().max(label + 1), 0);
                expected[label] += 1;
            }
            assert_eq!(values::<i64>(&bincount(&labels, minlength).unwrap()), expected);
        }
    }
}

#[test]
fn nonzero_lists_the_set_elements_across_blocks() {
    let mut rng = Rng::new(43);
    for dims in [&[][..], &[0, 3], &[100_003], &[37, 41, 53]] {
        let mask = rng.array(DType::Bool, dims, 1.0);
        let set = values::<bool>(&mask);
        let expected: Vec<usize> = (0..set.len()).filter(|&nth| set[nth]).collect();
        let found = nonzero(&mask).unwrap();
        let layout = Layout::contiguous(dims).unwrap();
        assert_eq!(found.dims(), [expected.len(), dims.len()]);
        let steps: Vec<usize> = values::<i64>(&found).iter().map(|&step| step as usize).collect();
        for (row, number) in steps.chunks(dims.len().max(1)).zip(expected) {
            assert_eq!(layout.position(row).unwrap(), number);
        }
    }
}

const FOLDS: [Fold; 4] = [Fold::Sum, Fold::Product, Fold::Largest, Fold::Smallest];

#[test]
fn a_long_index_of_narrow_rows_is_folded_in_parts_whatever_the_threads() {
    let mut rng = Rng::new(78);
    let steps = Vec::from_iter((0..40_001).map(|_| rng.below(2000) as i64));
    let index = Array::from_buffer(Buffer::from_vec(steps).unwrap(), &[40_001, 1]).unwrap();
    let index = index.with_layout(index.layout().broadcast_to(&[40_001, 2]).unwrap());
    let target = rng.contiguous(DType::I32, &[2000, 2], 100.0);
    let source = rng.array(DType::I32, index.dims(), 100.0);
    let combines = [i32::wrapping_add, i32::wrapping_mul, i32::max, i32::min];
    for (op, combine) in FOLDS.into_iter().zip(combines) {
        let mut expected = values::<i32>(&target);
        for (at, x) in named(&target, 0, &index).into_iter().zip(values(&source)) {
            expected[at] = combine(expected[at], x);
        }
        assert!(values::<i32>(&scatter_fold(&target, 0, &index, &source, op).unwrap()) == expected);
    }
    let sums = rng.contiguous(DType::F32, target.dims(), 1.0);
    let terms = rng.contiguous(DType::F32, index.dims(), 1.0);
    at_every_thread_count(|| {
        values::<f32>(&scatter_fold(&sums, 0, &index, &terms, Fold::Sum).unwrap())
    });
}

#[test]
fn folding_scatters_and_their_ties_match_plain_loops() {
    let mut rng = Rng::new(77);
    at_every_level(|| {
        for round in 0..96 {
            // Whole numbers, so that many tie.
            let (target, dim, index) = case(&mut rng, DType::I8, round);
            let target = crate::ops::copy::cast(&target, DType::F32).unwrap();
            let source = rng.array(DType::I8, index.dims(), 100.0);
            let source = crate::ops::copy::cast(&source, DType::F32).unwrap();
            let terms =
                Vec::from_iter(named(&target, dim, &index).into_iter().zip(values(&source)));
            let op = rng.pick(&FOLDS);
            let mut expected = values::<f32>(&target);
            for &(at, x) in &terms {
                expected[at] = match op {
                    Fold::Sum => expected[at] + x,
                    Fold::Product => expected[at] * x,
                    Fold::Largest => expected[at].max(x),
                    Fold::Smallest => expected[at].min(x),
                };
            }
            let folded = scatter_fold(&target, dim, &index, &source, op).unwrap();
            let agree = |(a, b): (&f32, &f32)| a == b || a.is_nan() && b.is_nan();
            assert!(values::<f32>(&folded).iter().zip(&expected).all(agree));

            let mut ties = vec![0.0; expected.len()];
            terms.iter().for_each(|&(at, x)| ties[at] += f32::from(x == expected[at]));
            assert!(values::<f32>(&count_ties(&folded, dim, &index, &source).unwrap()) == ties);

            let shares = values::<f32>(&target);
            let due = terms.iter().map(|&(at, x)| if x == expected[at] { shares[at] } else { 0.0 });
            let got = share_among_ties(&target, &folded, dim, &index, &source).unwrap();
            assert!(due.eq(values::<f32>(&got)));
        }
    });
}
