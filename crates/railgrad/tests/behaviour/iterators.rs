//! Iterators against index loops, and collecting on good and bad input.

use crate::support::{Cases, panic_of};
use railgrad::iter::Pieces;
use railgrad::prelude::*;
use std::iter::{empty, repeat, repeat_with};

/// The elements in row-major order, by asking for each index.
fn by_index(x: &Tensor) -> Vec<f32> {
    let longer = |indices: Vec<Vec<usize>>, &size: &usize| {
        indices
            .iter()
            .flat_map(|index| (0..size).map(move |i| [index, &[i][..]].concat()))
            .collect()
    };
    x.dims().iter().fold(vec![vec![]], longer).iter().map(|index| x.get(index)).collect()
}

/// Takes items from both ends, skipping some, and compares each with the same move on `expected`.
fn assert_same_walk<T, U: PartialEq + std::fmt::Debug>(
    cases: &mut Cases,
    mut items: impl DoubleEndedIterator<Item = T> + ExactSizeIterator,
    read: impl Fn(T) -> U,
    expected: Vec<U>,
) {
    let mut expected = expected.into_iter();
    for _ in 0..=expected.len() {
        assert_eq!(items.len(), expected.len());
        let skip = cases.below(4) / 3;
        match cases.below(2) {
            0 => assert_eq!(items.nth(skip).map(&read), expected.nth(skip)),
            _ => assert_eq!(items.nth_back(skip).map(&read), expected.nth_back(skip)),
        }
    }
}

#[test]
fn every_iterator_matches_its_namesake_on_slices() {
    let mut cases = Cases::new(1);
    for _ in 0..400 {
        let x = cases.tensor();
        let (all, size, step) = (by_index(&x), 1 + cases.below(5), 1 + cases.below(4));
        let read = |piece: Tensor| by_index(&piece);
        assert_same_walk(&mut cases, x.iter_values(), |value| value, all.clone());
        assert_same_walk(
            &mut cases,
            x.iter_elements(),
            read,
            all.chunks(1).map(Vec::from).collect(),
        );
        assert_same_walk(
            &mut cases,
            x.chunks(size),
            read,
            all.chunks(size).map(Vec::from).collect(),
        );
        assert_same_walk(
            &mut cases,
            x.chunks_exact(size),
            read,
            all.chunks_exact(size).map(Vec::from).collect(),
        );
        assert_eq!(read(x.chunks_exact(size).remainder()), all.chunks_exact(size).remainder());
        assert_same_walk(
            &mut cases,
            x.windows(size),
            read,
            all.windows(size).map(Vec::from).collect(),
        );
        assert_same_walk(
            &mut cases,
            x.windows_step(size, step),
            read,
            all.windows(size).step_by(step).map(Vec::from).collect(),
        );
        for dim in 0..x.rank() {
            let (len, inner) = (x.dims()[dim], x.dims()[dim + 1..].iter().product::<usize>());
            let at = |i| (0..all.len()).filter(|n| n / inner % len == i).map(|n| all[n]).collect();
            assert_same_walk(&mut cases, x.iter_dim(dim), read, (0..len).map(at).collect());
        }
    }
}

#[test]
fn collecting_restores_the_elements_and_routes_each_gradient_home() {
    let mut cases = Cases::new(2);
    let cuts: [fn(&Tensor) -> Pieces; 3] =
        [Tensor::iter_elements, |x| x.chunks(3), |x| x.unsqueeze(0).iter()];
    for round in 0..300 {
        let x = cases.tensor().with_requires_grad();
        let weights = Tensor::randn(x.shape());
        let copy = cuts[round % 3](&x).map(|piece| piece * 2.0).collect_shape(x.shape());
        assert_eq!(copy.data(), (&x * 2.0).data());
        assert_eq!(cuts[round % 3](&x).collect::<Tensor>().data(), by_index(&x));
        if x.numel() > 0 {
            copy.backward(Some(weights.clone()));
            assert_eq!(x.grad().unwrap().data(), (weights * 2.0).data());
        }
    }
}

#[test]
fn pieces_share_the_memory() {
    let x = Tensor::randn([3, 4]);
    for first in [x.iter(), x.t().iter_dim(1), x.t().iter_elements(), x.chunks(5), x.windows(2)]
        .map(|mut pieces| pieces.next())
    {
        assert_eq!(first.unwrap().as_ptr(), x.as_ptr());
    }
}

#[test]
fn untracked_pieces_and_other_dtypes_mix_in() {
    let x = Tensor::from([1.0, 2.0]).with_requires_grad();
    let pieces = [Tensor::from([7, 8]), &x * 1.0, Tensor::zeros([0, 3]), Tensor::from(true)];
    let joined = Tensor::collect_into_shape(&pieces, [5]);
    assert_eq!((joined.dtype(), joined.data()), (DType::F32, &[7.0, 8.0, 1.0, 2.0, 1.0][..]));
    joined.backward(Some(Tensor::from([1.0, 2.0, 3.0, 4.0, 5.0])));
    assert_eq!(x.grad().unwrap().data(), [3.0, 4.0]);
    assert!(!no_grad(|| pieces.iter().collect::<Tensor>()).requires_grad());
}

#[test]
fn numbers_take_the_dtype_of_their_kind() {
    assert_eq!([1.5, 2.5].into_iter().collect_shape([2]).dtype(), DType::F32);
    assert_eq!((0..4).collect_shape([2, 2]).dtype(), DType::I64);
    assert_eq!([true].into_iter().collect::<Tensor>().dtype(), DType::Bool);
    assert_eq!(empty::<f32>().collect_shape([0, 2]).dims(), [0, 2]);
    assert_eq!([4.0].into_iter().collect_shape([]).rank(), 0);
}

#[test]
fn a_vector_goes_in_and_out_without_a_copy() {
    let values = vec![1.0; 100];
    let address = values.as_ptr();
    let back = Vec::<f32>::from(Tensor::from_vec(values, [10, 10]).unwrap() + 1.0);
    assert_eq!((back.as_ptr(), back[99]), (address, 2.0));
}

#[test]
fn the_wrong_number_of_elements_is_refused_with_the_sizes() {
    for tracked in [false, true] {
        let mut piece = Tensor::ones([1000]);
        piece.set_requires_grad(tracked);
        let too_many = panic_of(|| repeat(&piece).collect_shape([4]));
        assert_eq!(too_many, "collect_shape: shape [4] holds 4 elements, but got at least 1000");
        assert!(
            panic_of(|| piece.chunks(7).collect_shape([1001]))
                .ends_with("1001 elements, but got only 1000")
        );
    }
    assert!(
        panic_of(|| repeat(1.0).collect_shape([4])).ends_with("4 elements, but got at least 5")
    );
    assert!(panic_of(|| (0..3).collect_shape([4])).ends_with("4 elements, but got only 3"));
    assert!(panic_of(|| (0..3).collect_shape([usize::MAX, 2])).contains("overflows"));
}

#[test]
fn an_endless_iterator_does_not_hang() {
    let nothing = Tensor::zeros([0]);
    assert!(panic_of(|| repeat(&nothing).collect_shape([4])).contains("empty tensors in a row"));
    assert!(panic_of(|| Tensor::from_iter(repeat_with(|| 1.0))).contains("endless"));
}

#[test]
fn no_size_hint_is_believed() {
    struct Lying<I>(I, usize);
    impl<I: Iterator> Iterator for Lying<I> {
        type Item = I::Item;
        fn next(&mut self) -> Option<I::Item> {
            self.0.next()
        }
        fn size_hint(&self) -> (usize, Option<usize>) {
            (self.1, (self.1 < usize::MAX).then_some(self.1))
        }
    }
    let x = Tensor::randn([100]);
    for hint in [0, 3, 1000, usize::MAX - 1, usize::MAX] {
        assert_eq!(Lying(x.iter_values(), hint).collect::<Tensor>().data(), x.data());
        assert_eq!(Lying(x.chunks(3), hint).collect::<Tensor>().data(), x.data());
        assert_eq!(Lying(x.iter_values(), hint).collect_shape([10, 10]).data(), x.data());
    }
}
