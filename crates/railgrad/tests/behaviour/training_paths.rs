//! The fast paths of backward passes, against the same maths in other ops.

use crate::support::{Cases, assert_close, assert_matches};
use railgrad::autograd::{BackwardOptions, grad, grad_with};
use railgrad::nn::{CrossEntropyOptions, Reduction};
use railgrad::prelude::*;

/// The operands of a linear layer that is large enough to look for rows of zeros.
fn layer(dtype: DType) -> [Tensor; 3] {
    [&[6, 50, 130][..], &[140, 130], &[140]].map(|dims| Tensor::randn_with(dims, dtype))
}

#[test]
fn rows_of_zeros_in_a_linear_layers_gradient_change_nothing() {
    Cases::new(1);
    for (dtype, share) in
        [(DType::F32, 0.0), (DType::F32, 0.02), (DType::F32, 0.6), (DType::F64, 0.3)]
    {
        let is_kept = Tensor::rand([6, 50, 1]).lt(share);
        let [x, weight, bias] = layer(dtype);
        assert_matches(
            [x.clone(), weight.clone(), bias],
            |[x, weight, bias]| x.linear(weight, Some(bias)) * &is_kept,
            |[x, weight, bias]| (x.matmul(&weight.t()) + bias) * &is_kept,
        );
        assert_matches(
            [x.clone()],
            |[x]| x.linear(&weight, None) * &is_kept,
            |[x]| x.matmul(&weight.t().to_dtype(DType::F64)) * &is_kept,
        );
        assert_matches(
            [weight],
            |[weight]| x.linear(weight, None) * &is_kept,
            |[weight]| x.to_dtype(DType::F64).matmul(&weight.t()) * &is_kept,
        );
    }
}

#[test]
fn a_row_of_zeros_times_an_infinity_is_still_nan() {
    Cases::new(2);
    let seed = Tensor::ones([6, 50, 140]) * Tensor::arange(0, 50, 1).unsqueeze(1).eq(0);
    let [x, weight, _] = layer(DType::F32);
    let spoiled = |all: &Tensor, nth: usize| {
        let is_spot = Tensor::arange(0, all.numel(), 1).reshape(all.dims()).eq(nth);
        all.masked_fill(&is_spot, f32::INFINITY)
    };
    let nans = |operands: [Tensor; 2]| {
        let [x, weight] = operands.map(Tensor::with_requires_grad);
        x.linear(&weight, None).backward(Some(seed.clone()));
        [x, weight].map(|operand| operand.grad().unwrap().isnan().sum().item::<i64>())
    };
    assert_eq!(nans([spoiled(&x, 7 * 130), weight.clone()]), [0, 140]);
    assert_eq!(nans([x, spoiled(&weight, 3)]), [6 * 49, 0]);
}

#[test]
fn cross_entropy_is_a_log_softmax_in_any_layout() {
    let mut cases = Cases::new(3);
    let shapes = [&[5, 3][..], &[9, 4500], &[700, 10], &[3, 5, 70], &[2, 4, 9, 11], &[2, 1, 80]];
    for dims in shapes.into_iter().flat_map(|dims| [dims; 6]) {
        let dtype = [DType::F32, DType::F64, DType::BF16][cases.below(3)];
        let mut logits = Tensor::randn_with(dims, dtype);
        if cases.below(3) == 0 {
            logits = logits.transpose(0, -1).contiguous().transpose(0, -1);
        }
        let classes = Tensor::randint(-1, dims[1] as i64, logits.select(1, 0).dims());
        let classes = classes.masked_fill(&Tensor::rand(classes.dims()).lt(0.3), -1);
        let smoothing = [0.0, 0.2][cases.below(2)];
        let options = CrossEntropyOptions::new().ignore_index(-1).reduction(Reduction::None);
        let options = options.label_smoothing(smoothing);
        assert_matches(
            [logits],
            |[x]| x.cross_entropy_with(&classes, options.clone()),
            |[x]| {
                let surprises = -x.log_softmax(1);
                let own = surprises.gather(1, &classes.clamp_min(0).unsqueeze(1)).squeeze_dims(1);
                (own * (1.0 - smoothing) + surprises.mean_dims(1, false) * smoothing)
                    * classes.ge(0)
            },
        );
    }
}

#[test]
fn a_retained_cross_entropy_gives_the_same_gradient_again() {
    Cases::new(4);
    for dims in [&[4, 6][..], &[2, 3, 64]] {
        let x = Tensor::randn(dims).with_requires_grad();
        let loss = x.cross_entropy(&Tensor::randint(0, 3, x.select(1, 0).dims()));
        let first = grad_with(&loss, &[&x], BackwardOptions::new().retain_graph(true));
        assert!(first[0].equal(&grad(&loss, &[&x])[0]));
    }
}

#[test]
fn tanh_and_sigmoid_have_the_derivatives_of_their_exponentials_at_any_order() {
    Cases::new(5);
    type Function = fn(&Tensor) -> Tensor;
    let pairs: [[Function; 2]; 2] = [
        [Tensor::tanh, |x| 1.0 - 2.0 / ((x * 2.0).exp() + 1.0)],
        [Tensor::sigmoid, |x| 1.0 / ((-x).exp() + 1.0)],
    ];
    let x = Tensor::randn_with([37], DType::F64).with_requires_grad();
    for pair in pairs {
        let mut both = pair.map(|function| function(&x) * x.sin());
        for _ in 0..5 {
            let recorded = BackwardOptions::new().create_graph(true);
            both = both.map(|y| grad_with(&y.sum(), &[&x], recorded).remove(0));
            assert_close(&both[0], &both[1]);
        }
    }
}
