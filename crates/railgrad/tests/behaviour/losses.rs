//! Losses and embeddings at the ends of their ranges, and their refusals.

use crate::support::panic_of;
use railgrad::nn::{EmbeddingOptions, NllLossOptions};
use railgrad::prelude::*;

/// The loss of `x`, and its gradient.
fn with_gradient(x: Tensor, loss: impl Fn(&Tensor) -> Tensor) -> (f32, Vec<f32>) {
    let x = x.with_requires_grad();
    let loss = loss(&x);
    loss.backward(None);
    (loss.value(), x.grad().unwrap().to_vec())
}

#[test]
fn large_logits_give_a_finite_binary_cross_entropy() {
    let loss = |x: &Tensor| x.binary_cross_entropy_with_logits(&Tensor::zeros([2]));
    let (loss, grad) = with_gradient(Tensor::from([100.0, -100.0]), loss);
    assert!(loss == 50.0 && grad[0] == 0.5 && grad[1].abs() < 1e-40);
}

#[test]
fn an_infinite_difference_has_the_slope_of_the_line() {
    let x = Tensor::from([f32::INFINITY, 0.5]);
    let outcome = with_gradient(x, |x| x.huber_loss(&Tensor::zeros([2])));
    assert_eq!(outcome, (f32::INFINITY, vec![0.5, 0.25]));
}

#[test]
fn an_ignored_sample_counts_for_nothing_whatever_it_holds() {
    let (x, options) =
        (Tensor::from([[-1.0, -2.0], [f32::NAN; 2]]), NllLossOptions::new().ignore_index(0));
    let outcome = with_gradient(x, |x| x.nll_loss_with(&Tensor::from([1, 0]), options.clone()));
    assert_eq!(outcome, (2.0, vec![0.0, -1.0, 0.0, 0.0]));
}

#[test]
fn a_target_probability_of_zero_adds_no_divergence() {
    let outcome =
        with_gradient(Tensor::from([-3.0, -1.0]), |x| x.kl_div(&Tensor::from([0.0, 1.0])));
    assert_eq!(outcome, (0.5, vec![0.0, -0.5]));
}

#[test]
fn the_padding_row_is_looked_up_but_gets_no_gradient() {
    let (ids, options) = (Tensor::from([1, 0, 0]), EmbeddingOptions::new().padding_idx(-1));
    let outcome =
        with_gradient(Tensor::from([[1.0], [5.0]]), |w| ids.embedding_with(w, options).sum());
    assert_eq!(outcome, (7.0, vec![2.0, 0.0]));
}

#[test]
fn arguments_that_do_not_fit_are_named() {
    let (x, ids) = (Tensor::full([2, 3], 2.0), Tensor::from([0, 3]));
    for (message, expected) in [
        (panic_of(|| ids.embedding(&x)), "embedding: index 3"),
        (panic_of(|| x.embedding(&x)), "embedding: ids must be integers"),
        (panic_of(|| ids.gelu()), "gelu: needs floats"),
        (panic_of(|| x.glu(1)), "glu: dim 1 of shape [2, 3]"),
        (panic_of(|| x.nll_loss(&ids)), "nll_loss: class 3"),
        (panic_of(|| x.l1_loss(&ids)), "l1_loss: Cannot broadcast"),
        (panic_of(|| x.binary_cross_entropy(&x)), "binary_cross_entropy: the input must be"),
        (panic_of(|| ids.kl_div(&ids)), "kl_div: needs floats"),
    ] {
        assert!(message.starts_with(expected), "{message}");
    }
}

#[test]
fn integers_have_an_absolute_difference_but_no_mean() {
    let [x, target] = [[1, 5], [4, 3]].map(|values| Tensor::from(values).to_dtype(DType::I8));
    let (each, sum) =
        (x.l1_loss_with(&target, nn::Reduction::None), x.l1_loss_with(&target, nn::Reduction::Sum));
    assert_eq!((each.as_slice::<i8>(), sum.as_slice::<i64>()), (Some(&[3, 2][..]), Some(&[5][..])));
    assert!(panic_of(|| x.l1_loss(&target)).starts_with("l1_loss: needs floats"));
}
