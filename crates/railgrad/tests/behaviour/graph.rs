//! Graphs: accumulation, modes, threads, depth, and what a second pass is told.

use crate::support::{assert_matches, panic_of};
use railgrad::autograd::{BackwardOptions, NoGradTrack, grad, grad_with, is_grad_enabled};
use railgrad::prelude::*;
use std::thread;

fn leaf<const N: usize>(values: [f32; N]) -> Tensor {
    Tensor::from(values).with_requires_grad()
}

#[test]
fn a_chain_of_a_million_ops_runs_backward_and_drops_on_a_small_stack() {
    let deep = || {
        let (x, one) = (leaf([1.0]), leaf([1.0]));
        let chain = || (0..500_000).fold(x.clone(), |y, _| &y * &one + 0.0);
        chain().backward(None);
        drop(chain());
        // The kernels with the largest frames fit too.
        let wide = Tensor::ones([300, 300]).with_requires_grad();
        (wide.t().to_dtype(DType::BF16) + &wide).matmul(&wide).sum().backward(None);
        (x.grad().unwrap().value(), one.grad().unwrap().value())
    };
    assert_eq!(
        thread::Builder::new().stack_size(256 << 10).spawn(deep).unwrap().join().unwrap(),
        (1.0, 500_000.0)
    );
}

#[test]
fn gradients_accumulate_from_many_threads_on_all_clones_of_a_leaf() {
    let x = leaf([1.0, 2.0]);
    thread::scope(|scope| {
        for _ in 0..4 {
            let x = x.clone();
            scope.spawn(move || (0..250).for_each(|_| (&x * &x).sum().backward(None)));
        }
    });
    assert_eq!(x.grad().unwrap().data(), [2000.0, 4000.0]);
}

#[test]
fn a_graph_outlives_the_thread_that_built_it() {
    let x = leaf([1.0, 2.0]);
    let clone = x.clone();
    thread::spawn(move || (clone.clone() * 3 + &clone * &clone).sum())
        .join()
        .unwrap()
        .backward(None);
    assert_eq!(x.grad().unwrap().data(), [5.0, 7.0]);
}

#[test]
fn no_grad_nests_in_any_order_and_survives_a_panic() {
    let (first, second) = (NoGradTrack::new(), NoGradTrack::new());
    drop(first);
    assert!(!is_grad_enabled());
    drop(second);
    panic_of(|| no_grad(|| Tensor::ones([2]).value()));
    assert!(is_grad_enabled());
}

#[test]
fn a_write_after_the_forward_pass_does_not_change_the_gradient() {
    let (x, mut factor) = (leaf([1.0, 2.0]), Tensor::from([3.0, 4.0]));
    let product = &x * &factor;
    factor += 10.0;
    product.backward(None);
    assert_eq!(x.grad().unwrap().data(), [3.0, 4.0]);
}

#[test]
fn a_leaf_changes_only_under_no_grad_and_stays_that_leaf() {
    let mut x = leaf([1.0]);
    assert!(panic_of(|| x += 1.0).contains("no_grad"));
    no_grad(|| x += 1.0);
    (&x * &x).backward(None);
    assert_eq!((x.is_leaf(), x.grad().unwrap().value()), (true, 4.0));
    assert!(panic_of(|| (&x * 2.0).data_mut()[0] = 0.0).contains("detach"));
}

#[test]
fn a_second_pass_needs_only_what_was_freed() {
    let x = leaf([1.0, 2.0]);
    let (linear, curved) = ((&x * 2.0).reshape([2, 1]).sum(), x.exp() + &x);
    linear.backward(None);
    linear.backward(None);
    assert_eq!(x.grad().unwrap().data(), [4.0, 4.0]);
    curved.backward(None);
    let before = x.grad().unwrap();
    let message = panic_of(|| curved.backward(None));
    assert!(message.contains("`exp`") && message.contains("retain_graph"), "{message}");
    assert_eq!(x.grad().unwrap().data(), before.data());
}

#[test]
fn a_state_that_is_carried_over_is_told_to_detach() {
    let w = leaf([0.5]);
    let state = (&w * 2.0).tanh();
    state.backward(None);
    let message = panic_of(|| (&state * &w).backward(None));
    assert!(message.contains("`detach`") && message.contains("retain_graph"), "{message}");
}

#[test]
fn grad_refuses_an_unused_input_before_it_frees_anything() {
    let x = leaf([1.0, 2.0]);
    let halves = x.chunk(2, 0);
    let y = halves[0].square();
    for unused in [&x.select(0, 0), &leaf([3.0]), &halves[1], &y.exp()] {
        let message = panic_of(|| grad(&y, &[&x, unused]));
        assert!(message.contains("input 1") && message.contains("allow_unused"), "{message}");
        let options = BackwardOptions::new().allow_unused(true).retain_graph(true);
        let grads = grad_with(&y, &[&x, unused], options);
        assert!(grads[0].data() == [2.0, 0.0] && grads[1].equal(&unused.zeros_like()));
    }
    assert_eq!(grad(&y, &[&y])[0].data(), [1.0]);
    assert_eq!(grad(&x.sign(), &[&x])[0].data(), [0.0, 0.0]);
    assert_eq!(railgrad::autograd::jacobian(|_| y.clone(), &x).data(), [0.0, 0.0]);
}

#[test]
fn grad_finds_an_input_that_a_busier_thread_recorded() {
    let record = || (0..100).fold(leaf([1.0]), |x, _| x + 1);
    let x = thread::spawn(record).join().unwrap();
    let slope = thread::spawn(move || grad(&(&x * 2 * 3), &[&x]).remove(0));
    assert_eq!(slope.join().unwrap().data(), [6.0]);
}

#[test]
fn the_gradients_of_any_number_of_small_slices_all_arrive() {
    for count in [1, 8, 9, 30] {
        let x = Tensor::ones([4096]).with_requires_grad();
        let y = &x * 2;
        y.retain_grad();
        (0..count).map(|i| y.narrow(0, i, 2).sum()).sum::<Tensor>().backward(None);
        let totals = [y, x].map(|tensor| tensor.grad().unwrap().sum().value());
        assert_eq!(totals, [2.0 * count as f32, 4.0 * count as f32]);
    }
}

#[test]
fn backward_names_what_it_cannot_do() {
    assert!(panic_of(|| Tensor::ones([2]).backward(None)).contains("not tracked"));
    assert!(
        panic_of(|| leaf([1.0]).backward(Some(Tensor::ones([2]))))
            .contains("[2] does not fit shape [1]")
    );
    assert!(panic_of(|| Tensor::from([1]).with_requires_grad()).contains("i64"));
}

#[test]
fn adamw_follows_pytorch_in_place_and_steps_a_tied_weight_once() {
    for (dtype, tolerance) in [(DType::F32, 1e-6), (DType::F64, 1e-6), (DType::F16, 2e-3)] {
        let (p, unused) =
            (nn::Param::new(Tensor::ones_with([40_000], dtype)), nn::Param::new(Tensor::ones([1])));
        let mut optimizer =
            optim::AdamW::new([p.clone(), unused.clone(), p.tied()], 0.1).weight_decay(0.0);
        let address = p.get().as_ptr();
        for _ in 0..6 {
            (p.get() * p.get()).backward(None);
            optimizer.step();
            optimizer.zero_grad();
        }
        assert!(p.get().iter_values().all(|value| (value - 0.414_237).abs() < tolerance));
        assert!(dtype == DType::F16 || p.get().as_ptr() == address);
        assert_eq!(unused.get().value(), 1.0);
    }
}

#[test]
fn each_piece_of_a_split_has_its_own_gradient() {
    let x = leaf([1.0, 2.0, 3.0]);
    let pieces = x.chunk(3, 0);
    let y = &pieces[0] * 5.0 + pieces[2].square();
    let grads = grad(&y, &[&pieces[2], &x, &pieces[0]]);
    assert_eq!(Tensor::cat(&grads, 0).data(), [6.0, 5.0, 0.0, 6.0, 5.0]);
}

#[test]
fn the_pieces_of_a_split_give_the_gradient_of_separate_slices() {
    type Use = fn(&[Tensor]) -> Tensor;
    let uses: [Use; 5] = [
        // Their gradients adjoin, come in the wrong order, are unrelated, are broadcast, or lack one.
        |pieces| Tensor::cat(pieces, 1),
        |pieces| Tensor::cat(&[&pieces[1], &pieces[0], &pieces[2]], 1),
        |pieces| pieces[0].sin().sum() * pieces[1].exp().sum() + pieces[2].square().sum(),
        |pieces| pieces[0].sum() + pieces[1].sum() * 2.0 + pieces[2].sum(),
        |pieces| pieces[0].sum() * &pieces[2],
    ];
    for (sizes, used) in
        [[2, 2, 2], [1, 0, 5]].into_iter().flat_map(|sizes| uses.map(|used| (sizes, used)))
    {
        let slice = |x: &Tensor, i: usize| x.narrow(1, sizes[..i].iter().sum::<usize>(), sizes[i]);
        assert_matches(
            [Tensor::randn([3, 6, 2])],
            |[x]| used(&x.split_with_sizes(&sizes, 1)),
            |[x]| used(&[0, 1, 2].map(|i| slice(x, i))),
        );
    }
}
