//! Results that were wrong, lost or not reproducible.

use railgrad::prelude::*;
use railgrad::{Generator, manual_seed};
use std::thread;

/// At every place of a line that is long enough for vectors, blocks and a tail.
#[test]
fn a_nan_wins_wherever_it_stands() {
    for (len, at) in [3, 131].into_iter().flat_map(|len| (0..len).map(move |at| (len, at))) {
        let mut x = Tensor::arange(1.0, len + 1, 1);
        x.set(&[at], f32::NAN);
        let image = x.reshape([1, 1, len]);
        let extremes = [x.max(), x.min(), x.median(), image.max_pool1d(len), x.topk(1).0];
        let sums = [x.norm(), x.vector_norm(f64::INFINITY), x.logsumexp(), x.var()];
        assert!(extremes.iter().chain(&sums).all(|y| y.value().is_nan()), "at {at}");
        assert_eq!([x.argmax().item::<i64>(), x.argmin().item()], [at as i64; 2]);
        assert!(x.cummax(0).0.isnan().iter_values_as::<bool>().eq((0..len).map(|i| i >= at)));
        for y in [x.relu(), x.maximum(5), x.minimum(5), x.clamp(2, 5), x.hardsigmoid()] {
            assert!(y.isnan().equal(&x.isnan()), "at {at}");
        }
    }
}

#[test]
fn a_very_tall_product_fits_the_workers_stacks() {
    let product = Tensor::ones([6_000_000, 3]).matmul(&Tensor::ones([3, 3]));
    assert_eq!([product.min().value(), product.max().value()], [3.0; 2]);
}

#[test]
fn a_seed_gives_the_same_draws_whatever_other_threads_do() {
    let draws = || Vec::from_iter((0..200).flat_map(|_| Tensor::randn([3]).into_vec::<f32>()));
    let seeded = || {
        manual_seed(0);
        draws()
    };
    let expected = seeded();
    thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| assert_eq!(seeded(), expected));
            scope.spawn(|| assert_eq!(Generator::new(0).run(draws), expected));
            scope.spawn(|| (1..200).for_each(manual_seed));
        }
    });
}
