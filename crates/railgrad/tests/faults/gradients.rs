//! Gradients that were missing, misplaced or NaN.

use crate::{counting, slope};
use railgrad::autograd::grad;
use railgrad::nn::{CrossEntropyOptions, NormOptions};
use railgrad::prelude::*;
use std::thread;

#[test]
fn fused_ops_have_their_gradients() {
    let weighted = |op: fn(&Tensor) -> Tensor| slope([[1.0, 2.0, 4.0]], |x| op(x) * counting([3]));
    weighted(|x| x.layer_norm([3])).assert_close(&[[-0.114_545, 0.171_809, -0.057_265]].into());
    weighted(|x| x.rms_norm_with([3], NormOptions::new().eps(1e-5)))
        .assert_close(&[[0.071_994, 0.143_987, -0.089_990]].into());
    weighted(|x| x.softmax(-1)).assert_close(&[[-0.075_693, -0.091_560, 0.167_253]].into());
}

#[test]
fn both_sides_of_a_broadcast_get_their_sums() {
    let [x, b] = [[2, 1], [1, 3]].map(|dims| Tensor::ones(dims).with_requires_grad());
    let grads = grad(&(&x + &b), &[&x, &b]);
    grads[0].assert_close(&[[3.0], [3.0]].into());
    grads[1].assert_close(&[[2.0, 2.0, 2.0]].into());
}

#[test]
fn a_kink_at_zero_has_a_zero_gradient() {
    assert_eq!(slope([-1.0, 0.0, 2.0], Tensor::abs).data(), [-1.0, 0.0, 1.0]);
    let ops: [fn(&Tensor) -> Tensor; 16] = [
        Tensor::relu,
        Tensor::norm,
        Tensor::std,
        Tensor::prod,
        |x| x.vector_norm(0.5),
        |x| x.vector_norm(1),
        |x| x.vector_norm(3),
        |x| x.pow(0),
        |x| x.pow(x + 2),
        |x| (x + 1).rpow(0),
        |x| x.atan2(x),
        |x| x.cosine_similarity(x, 0),
        |x| x.l1_loss(&x.zeros_like()),
        |x| x.smooth_l1_loss(&x.zeros_like()),
        |x| x.binary_cross_entropy(&x.zeros_like()),
        |x| x.layer_norm([3]),
    ];
    for (row, op) in ops.into_iter().enumerate() {
        assert_eq!(slope([0.0; 3], op).data(), [0.0; 3], "row {row}");
    }
}

#[test]
fn ignored_labels_do_not_count_in_the_mean() {
    let loss = |x: &Tensor| {
        x.cross_entropy_with(&Tensor::from([0, 1]), CrossEntropyOptions::new().ignore_index(1))
    };
    loss(&Tensor::zeros([2, 2])).assert_close(&std::f32::consts::LN_2.into());
    assert_eq!(slope([[0.0; 2]; 2], loss).data(), [-0.5, 0.5, 0.0, 0.0]);
}

#[test]
fn a_0d_tensor_gets_a_0d_gradient() {
    slope(2.0, |v| v * Tensor::ones([2])).assert_close(&2.0.into());
}

#[test]
fn an_untracked_input_shifts_no_gradient() {
    let joined = |x: &Tensor| Tensor::cat(&[Tensor::zeros([2]), x * 1], 0) * counting([4]);
    assert_eq!(slope([7.0, 7.0], joined).data(), [3.0, 4.0]);
}

#[test]
fn a_number_may_stand_on_the_left() {
    assert_eq!(
        [slope([4.0], |x| 1.0 - x).value(), slope([4.0], |x| 2.0 / x).value()],
        [-1.0, -0.125]
    );
}

#[test]
fn a_clone_stays_on_the_graph() {
    assert_eq!(slope([1.0], |x| x.clone() * 3 + x).value(), 4.0);
}

#[test]
fn a_graph_is_built_on_one_thread_and_run_on_another() {
    let elsewhere = |x: &Tensor| {
        let x = x.clone();
        thread::spawn(move || (&x * &x).sum()).join().unwrap()
    };
    assert_eq!(slope([1.0, 2.0], elsewhere).data(), [2.0, 4.0]);
}

#[test]
fn a_deep_graph_is_freed_with_or_without_a_backward_pass() {
    let x = Tensor::from([1.0]).with_requires_grad();
    let chain = || (0..100_000).fold(x.clone(), |y, _| &y + &y * 1e-6);
    drop(chain());
    let y = chain();
    y.backward(None);
    assert_eq!([y.value(), x.grad().unwrap().value()], [1.105_628_4; 2]);
}
