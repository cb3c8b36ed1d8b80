//! Promises about the whole process: thread counts, idle workers and memory. Each test changes or
//! reads global state, so they take turns.

use railgrad::prelude::*;
use railgrad::{ThreadPool, manual_seed, memory, set_num_threads};
use std::sync::{Mutex, MutexGuard, PoisonError};

fn turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A small network and a closure that trains it on one random batch of the given size.
fn trainer(inputs: usize, hidden: usize) -> ([nn::Linear; 2], impl FnMut(usize)) {
    let layers = [nn::Linear::new(inputs, hidden), nn::Linear::new(hidden, 10)];
    let (mut optimizer, [first, second]) =
        (optim::AdamW::new(layers.parameters(), 1e-3), layers.share());
    (layers, move |batch| {
        let logits = second.forward(&first.forward(&Tensor::randn([batch, inputs])).tanh());
        logits.cross_entropy(&Tensor::randint(0, 10, [batch])).backward(None);
        optimizer.step();
        optimizer.zero_grad();
    })
}

#[test]
fn results_are_bit_identical_on_1_2_and_7_threads() {
    let _turn = turn();
    let [one, two, seven] = [1, 2, 7].map(|threads| {
        set_num_threads(threads);
        manual_seed(1);
        let (layers, mut step) = trainer(300, 517);
        [129, 1, 700].into_iter().for_each(&mut step);
        let x = Tensor::randn([613, 1031]);
        let mut results = vec![
            x.sum(),
            x.mean_dims(0, false),
            x.t().exp().sum_dims(0, false),
            x.softmax(0),
            x.log_softmax(1),
        ];
        results.extend([
            x.matmul(&x.t()),
            x.matmul(&x.select(0, 3)),
            x.flatten().matmul(&x.flatten()),
            x.argmax_dim(0, false),
        ]);
        results.extend(layers.parameters().iter().map(nn::Param::get));
        results.iter().flat_map(Tensor::iter_values).map(f32::to_bits).collect::<Vec<_>>()
    });
    assert!(one == two && one == seven);
}

#[test]
fn callers_that_share_a_pool_get_the_bits_of_one_thread() {
    let _turn = turn();
    let x = Tensor::randn([300, 517]);
    let compute = || x.matmul(&x.t()).softmax(0).sum_dims(1, false).to_vec::<f32>();
    let expected = ThreadPool::new(1).run(compute);
    let pool = ThreadPool::new(11);
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| (0..5).for_each(|_| assert!(pool.run(compute) == expected)));
        }
    });
}

#[test]
fn set_num_threads_sizes_the_default_pool_alone() {
    let _turn = turn();
    let pool = ThreadPool::new(3);
    pool.run(|| set_num_threads(5));
    assert_eq!([railgrad::num_threads(), pool.run(railgrad::num_threads)], [5, 3]);
}

#[cfg(target_os = "linux")]
fn proc_field(file: impl AsRef<std::path::Path>, field: usize) -> usize {
    std::fs::read_to_string(file).unwrap().split_whitespace().nth(field).unwrap().parse().unwrap()
}

#[test]
fn memory_is_flat_over_20_000_steps_of_changing_shapes() {
    let _turn = turn();
    manual_seed(2);
    let (layers, mut train) = trainer(16, 48);
    let mut run = |steps: std::ops::Range<usize>| {
        for step in steps {
            let batch = 1 + step * 7919 % if step % 16 == 0 { 1500 } else { 20 };
            train(batch);
            // A graph that is dropped without a backward pass is freed too.
            drop(layers[0].forward(&Tensor::zeros([batch, 16])));
            drop(no_grad(|| layers[0].forward(&Tensor::zeros([batch, 16]))));
        }
        let stats = memory::stats();
        #[cfg(target_os = "linux")]
        return (stats, proc_field("/proc/self/statm", 1) * 4096);
        #[cfg(not(target_os = "linux"))]
        (stats, 0)
    };
    memory::empty_cache();
    memory::reset_peak();
    let ((warm, warm_resident), (end, resident)) = (run(0..2_000), run(2_000..20_000));
    assert_eq!(end.allocated, warm.allocated);
    assert!(end.cached <= 3 * end.peak, "{end:?}");
    assert!(resident <= warm_resident + (4 << 20), "{warm_resident} bytes grew to {resident}");
}

#[test]
#[cfg(target_os = "linux")]
fn idle_workers_use_no_cpu() {
    let _turn = turn();
    set_num_threads(4);
    drop(Tensor::randn([1 << 20]));
    let ticks_of_workers = || -> Vec<usize> {
        let threads =
            std::fs::read_dir("/proc/self/task").unwrap().map(|thread| thread.unwrap().path());
        let workers = threads.filter(|thread| {
            std::fs::read_to_string(thread.join("comm"))
                .is_ok_and(|name| name.starts_with("railgrad-"))
        });
        workers
            .map(|worker| proc_field(worker.join("stat"), 13) + proc_field(worker.join("stat"), 14))
            .collect()
    };
    let pause = || std::thread::sleep(std::time::Duration::from_millis(500));
    pause();
    let before = ticks_of_workers();
    pause();
    assert!(before.len() >= 3 && ticks_of_workers() == before);
}

/// The result of `op` on new random inputs of the given shapes, and their gradients.
fn with_gradients(shapes: [&[usize]; 3], op: impl Fn(&[Tensor; 3]) -> Tensor) -> Vec<Tensor> {
    let inputs = shapes.map(|shape| Tensor::randn(shape).with_requires_grad());
    let output = op(&inputs);
    output.backward(Some(output.randn_like()));
    inputs.iter().filter_map(Tensor::grad).chain([output]).collect()
}

fn causal_attention(len: usize, dropout: f64) -> Vec<Tensor> {
    let options = nn::AttentionOptions::new().causal(true).dropout(dropout);
    with_gradients([&[len, 64]; 3], |[q, k, v]| {
        q.scaled_dot_product_attention_with(k, v, options.clone())
    })
}

#[test]
fn norms_and_attention_are_bit_identical_on_1_2_and_7_threads() {
    let _turn = turn();
    let [one, two, seven] = [1, 2, 7].map(|threads| {
        set_num_threads(threads);
        manual_seed(1);
        let norms = with_gradients([&[40, 30, 30, 30], &[30], &[30]], |[x, weight, bias]| {
            let options = nn::NormOptions::new().weight(weight).bias(bias);
            let x = x.layer_norm_with([30], options.clone()).group_norm_with(5, options);
            x.movedim(-1, 1)
                .batch_norm_with(nn::BatchNormOptions::new().weight(weight).training(true))
                .0
        });
        norms
            .iter()
            .chain(&causal_attention(900, 0.1))
            .map(Tensor::to_vec::<f32>)
            .collect::<Vec<_>>()
    });
    assert!(one == two && one == seven);
}

#[test]
fn attention_takes_memory_in_proportion_to_the_length() {
    let _turn = turn();
    for len in [1024, 4096] {
        memory::reset_peak();
        let before = memory::stats().allocated;
        drop(causal_attention(len, 0.0));
        // The three inputs and the result, a gradient for each, and two numbers for each query.
        let (peak, tensor) = (memory::stats().peak - before, len * 64 * size_of::<f32>());
        assert!(peak < 9 * tensor, "{peak} bytes for {len} positions");
    }
}
