//! Loaders: order, batches, random numbers and the prefetching thread.

use crate::support::panic_of;
use railgrad::data::{self, DataLoader, Dataset};
use railgrad::prelude::*;
use railgrad::{Generator, ThreadPool, manual_seed};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

fn values(batches: impl IntoIterator<Item = Tensor>) -> Vec<Vec<f32>> {
    batches.into_iter().map(Tensor::into_vec).collect()
}

/// Each sample is its index plus noise. Making it adds 1 to `made`.
fn noisy(len: usize, made: Arc<AtomicUsize>) -> impl Dataset<Batch = Tensor> {
    data::from_fn(len, move |index| {
        made.fetch_add(1, Ordering::Relaxed);
        Tensor::rand([]) * 0.5 + index as f64
    })
}

#[test]
fn batches_come_in_order_and_the_last_may_be_short_or_dropped() {
    let loader = || DataLoader::new(Tensor::arange(0.0, 5.0, 1.0)).batch_size(2);
    assert_eq!(values(loader()), [vec![0.0, 1.0], vec![2.0, 3.0], vec![4.0]]);
    assert_eq!([loader().len(), loader().drop_last(true).iter().count()], [3, 2]);
    assert_eq!(values(loader().batch_size(usize::MAX)).len(), 1);
    assert!(values(DataLoader::new(Tensor::ones([0, 3])).shuffle(true).prefetch(1)).is_empty());
}

#[test]
fn counted_batches_skip_without_being_made() {
    let made = Arc::new(AtomicUsize::new(0));
    let loader = DataLoader::new(noisy(8, made.clone())).batch_size(3);
    let counts = loader.iter().counted().skip(1).map(|(batch, count)| (batch.numel(), count));
    assert_eq!(Vec::from_iter(counts), [(3, 3), (2, 2)]);
    assert_eq!(made.load(Ordering::Relaxed), 5);
}

#[test]
fn each_epoch_is_a_new_permutation_that_keeps_the_parts_together() {
    manual_seed(0);
    let dataset = (Tensor::arange(0, 50, 1), (0..50).collect::<Vec<i64>>());
    let loader = DataLoader::new(&dataset).batch_size(7).shuffle(true);
    let [mut first, second] = [0, 1].map(|_| {
        let batches = loader.iter().inspect(|(a, b)| assert_eq!(a.to_vec::<i64>(), *b));
        batches.flat_map(|(_, part)| part).collect::<Vec<_>>()
    });
    assert_ne!(first, second);
    first.sort();
    assert_eq!(first, dataset.1);
}

#[test]
fn prefetching_changes_neither_the_batches_nor_the_callers_random_numbers() {
    let run = |ahead| {
        manual_seed(1);
        let loader = DataLoader::new(noisy(20, Arc::default())).batch_size(3).shuffle(true);
        let loader = loader.prefetch(ahead);
        let batches = loader.iter().chain(loader.iter().step_by(3));
        values(batches.map(|batch| batch + Tensor::rand([])))
    };
    assert!([1, 3, usize::MAX].iter().all(|&ahead| run(ahead) == run(0)));
}

#[test]
fn a_seeded_loader_resumes_in_mid_epoch_without_making_what_it_skips() {
    let (made, generator) = (Arc::new(AtomicUsize::new(0)), Generator::current());
    let loader = |made| DataLoader::new(noisy(8, made)).batch_size(2).shuffle(true).seed(3);
    let unbroken = loader(Arc::default());
    let epochs = [0, 1, 2].map(|_| values(&unbroken));
    let resumed = loader(made.clone()).prefetch(2);
    assert_eq!(values(resumed.epoch(1).skip(3)), epochs[1][3..]);
    assert_eq!(made.load(Ordering::Relaxed), 2);
    assert_eq!(values(&resumed), epochs[2]);
    assert_ne!(epochs[0], epochs[1]);
    assert_eq!(Generator::current(), generator);
}

#[test]
fn a_workers_panic_reaches_the_loop_at_its_batch() {
    let dataset = data::from_fn(9, |index| {
        assert!(index != 2, "sample {index} is broken");
        Tensor::ones([1])
    });
    let loader = DataLoader::new(dataset).prefetch(4);
    assert_eq!(loader.iter().take(2).count(), 2);
    let mut seen = 0;
    let panic = catch_unwind(AssertUnwindSafe(|| loader.iter().for_each(|_| seen += 1)));
    assert_eq!(panic.unwrap_err().downcast_ref::<String>().unwrap(), "sample 2 is broken");
    assert_eq!(seen, 2);
}

#[test]
fn dropping_the_batches_early_ends_the_worker() {
    let made = Arc::new(AtomicUsize::new(0));
    let mut batches = DataLoader::new(noisy(1000, made.clone())).prefetch(2).into_iter();
    assert!(batches.next().is_some());
    drop(batches);
    assert_eq!(Arc::strong_count(&made), 1);
    assert!(made.load(Ordering::Relaxed) <= 3);
}

#[test]
fn a_worker_uses_the_pool_of_its_loop_and_outlives_it() {
    let dataset =
        data::from_fn(9, |_| Tensor::ones([1 << 18]).mean() * railgrad::num_threads() as f64);
    let pool = ThreadPool::new(5);
    let mut batches = DataLoader::new(dataset).prefetch(1).into_iter();
    assert_eq!(pool.run(|| values(batches.next())), [[5.0]]);
    drop(pool);
    assert_eq!(values(batches)[7], [1.0]);
}

#[test]
fn a_worker_records_gradients_only_if_the_caller_does() {
    let loader = DataLoader::new(Tensor::ones([1]).with_requires_grad()).prefetch(1);
    let is_tracked = || loader.iter().all(|batch| batch.requires_grad());
    assert!(is_tracked() && !no_grad(is_tracked));
}

#[test]
fn mistakes_panic_at_the_callers_line() {
    assert!(panic_of(|| DataLoader::new((Tensor::ones([2]), vec![1; 3]))).contains("[2, 3]"));
    assert!(panic_of(|| DataLoader::new(Tensor::ones([]))).contains("0-d"));
    assert!(panic_of(|| DataLoader::new(vec![1]).batch_size(0)).contains("at least 1"));
}
