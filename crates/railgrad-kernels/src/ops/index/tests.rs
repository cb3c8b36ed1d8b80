//! The indexing kernels against loops over single elements, on random layouts and thread counts.

use super::*;
use crate::buffer::Buffer;
use crate::testing::{DTYPES, Rng, at_every_thread_count, positions, values};

/// An array, one of its dims, and an index into that which may be broadcast along any dim.
fn case(rng: &mut Rng, dtype: DType, round: usize) -> (Array, usize, Array) {
    let mut dims = if round.is_multiple_of(8) { vec![70, 90] } else { rng.dims(3, 9) };
    let dim = rng.below(dims.len() + 1);
    dims.insert(dim, 1 + rng.below(30));
    let mut picked: Vec<usize> = dims.iter().map(|&size| size - rng.below(size.min(2))).collect();
    picked[dim] = rng.below(25);
    let own: Vec<usize> = picked.iter().map(|&size| rng.pick(&[1, size])).collect();
    let (layout, len) = rng.layout(&own);
    let steps = Buffer::from_vec((0..len).map(|_| rng.below(dims[dim]) as i64).collect()).unwrap();
    (rng.array(dtype, &dims, 100.0), dim, Array::new(steps, layout.broadcast_to(&picked).unwrap()))
}

/// The row-major number in `array` of the element that each of `index` names.
fn named(array: &Array, dim: usize, index: &Array) -> Vec<usize> {
    let layout = Layout::contiguous(array.dims()).unwrap();
    let starts = positions(&origins(&layout, dim, index).unwrap()).into_iter();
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
fn flipping_every_dim_reverses_the_elements() {
    let mut rng = Rng::new(42);
    for round in 0..300 {
        let dims = if round % 10 == 0 { rng.dims(2, 300) } else { rng.dims(4, 9) };
        let dtype = rng.pick(&DTYPES);
        let source = rng.array(dtype, &dims, 100.0);
        let (first, rest): (Vec<_>, Vec<_>) = (0..dims.len()).partition(|_| rng.below(2) == 0);
        let mut flipped = values::<f64>(&flip(&flip(&source, &first).unwrap(), &rest).unwrap());
        flipped.reverse();
        assert_eq!(flipped, values::<f64>(&source));
    }
}

#[test]
fn nonzero_lists_the_set_elements_across_blocks() {
    let mut rng = Rng::new(43);
    for dims in [&[][..], &[0, 3], &[100_003], &[37, 41, 53]] {
        let mask = rng.array(DType::Bool, dims, 1.0);
        let set = values::<bool>(&mask);
        let expected: Vec<usize> = (0..set.len()).filter(|&nth| set[nth]).collect();
        let (found, layout) = (nonzero(&mask).unwrap(), Layout::contiguous(dims).unwrap());
        assert_eq!(found.dims(), [expected.len(), dims.len()]);
        let steps: Vec<usize> = values::<i64>(&found).iter().map(|&step| step as usize).collect();
        for (row, number) in steps.chunks(dims.len().max(1)).zip(expected) {
            assert_eq!(layout.position(row).unwrap(), number);
        }
    }
}
