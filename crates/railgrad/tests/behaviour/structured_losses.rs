//! CTC, margin and likelihood losses and bags of embeddings: known values, extremes and refusals.

use crate::support::{assert_close, assert_matches, panic_of};
use railgrad::autograd::{BackwardOptions, grad, grad_with};
use railgrad::nn::*;
use railgrad::prelude::*;

#[track_caller]
fn assert_value(got: Tensor, expected: f32) {
    assert_close(&got, &Tensor::full([], expected));
}

#[track_caller]
fn assert_refused(cause: &str, op: impl FnOnce() -> Tensor) {
    let message = panic_of(op);
    assert!(message.contains(cause), "{message}");
}

#[test]
fn margin_and_likelihood_losses_follow_their_definitions() {
    let x = Tensor::from([[3.0, 4.0], [1.0, 0.0]]);
    let y = Tensor::from([[0.0, 2.0], [1.0, 1.0]]);
    let signs = Tensor::from([1, -1]);
    assert_value(x.cosine_embedding_loss(&y, &signs), (0.2 + 0.5f32.sqrt()) / 2.0);
    assert_value(x.hinge_embedding_loss(&signs), 1.25);
    assert_value(x.margin_ranking_loss(&y, &signs.unsqueeze(0)), 0.5);
    assert_value(x.triplet_margin_loss(&x.zeros_like(), &y), (7.0 - 13f32.sqrt()) / 2.0);
    assert_value(x.multi_margin_loss(&Tensor::from([0, 1])), 1.0);
    assert_value(Tensor::from([200.0, 200.0]).soft_margin_loss(&signs), 100.0);
    assert_value(x.zeros_like().multilabel_soft_margin_loss(&y.gt(0)), 2f32.ln());
    assert_value(y.zeros_like().poisson_nll_loss(&y), 1.0);
    assert_value(x.gaussian_nll_loss(&y, &Tensor::from([2.0, 0.5])), 8.5 / 8.0);
}

#[test]
fn a_variance_below_eps_has_the_gradient_at_eps() {
    let var = Tensor::zeros([1]).with_requires_grad();
    let options = GaussianNllOptions::new().eps(0.5);
    let loss = Tensor::ones([1]).gaussian_nll_loss_with(&Tensor::zeros([1]), &var, options);
    assert_eq!(grad(&loss, &[&var])[0].data(), [-1.0]);
}

#[test]
fn a_long_input_loses_no_digits_of_its_ctc_loss_or_gradient() {
    // With equal probabilities, a target without repeats has `C(frames + len, 2 len)` alignments.
    let frames = 4000;
    let len = 60;
    let target = Tensor::arange(0, len, 1) % 2 + 1;
    let x = Tensor::full([frames, 3], -2.0).with_requires_grad();
    let loss = x.ctc_loss_with(&target, frames, len, CtcOptions::new().reduction(Reduction::Sum));
    let paths: f64 = (0..2 * len).map(|k| ((frames + len - k) as f64 / (k + 1) as f64).ln()).sum();
    assert!((loss.item::<f64>() / (2.0 * frames as f64 - paths) - 1.0).abs() < 1e-7);
    let slopes = grad(&loss, &[&x]).remove(0);
    assert!((slopes.sum_dims(1, false) + 1).abs().max().value() < 1e-6);
}

#[test]
fn ctc_takes_classes_that_are_ruled_out_and_targets_that_cannot_fit() {
    let x = Tensor::from([[0.0, 1.0], [0.5, 0.5], [0.0, 1.0]]).log().unsqueeze(1).repeat([1, 3, 1]);
    let x = x.with_requires_grad();
    let targets = Tensor::ones_with([3, 3], DType::I64);
    for (zero_infinity, last) in [(false, f32::INFINITY), (true, 0.0)] {
        let options = CtcOptions::new().reduction(Reduction::None).zero_infinity(zero_infinity);
        for create_graph in [false, true] {
            let losses = x.ctc_loss_with(&targets, [3; 3], [2, 0, 3], options);
            assert_eq!(losses.data(), [2f32.ln(), last, last]);
            let pass = BackwardOptions::new().create_graph(create_graph);
            let slopes = grad_with(&losses, &[&x], pass).remove(0);
            assert_eq!(slopes.select(1, 0).data(), [0.0, -1.0, -1.0, 0.0, 0.0, -1.0]);
            let rest = slopes.narrow(1, 1, 2);
            assert!(if zero_infinity { rest.eq(0) } else { rest.isnan() }.all().item::<bool>());
        }
    }
}

#[test]
fn bad_labels_lengths_and_signs_are_refused() {
    let x = Tensor::zeros([4, 1, 3]);
    let ctc =
        |labels: [i64; 2], frames: i64, len: i64| x.ctc_loss(&Tensor::from(labels), frames, len);
    assert_refused("ctc_loss: a target holds the blank", || ctc([1, 0], 4, 2));
    assert_refused("ctc_loss: label 3 is out of range", || ctc([1, 3], 4, 2));
    assert_refused("ctc_loss: label -1 is out of range", || ctc([-1, 1], 4, 2));
    assert_refused("ctc_loss: input length 5 is not between 0 and 4", || ctc([1, 2], 5, 2));
    assert_refused("ctc_loss: the target lengths sum to 1", || ctc([1, 2], 4, 1));
    let pair = Tensor::from([1.0, 0.0]);
    assert_refused("hinge_embedding_loss: the target must hold", || {
        pair.hinge_embedding_loss(&pair)
    });
    assert_refused("gaussian_nll_loss: a variance is negative", || {
        pair.gaussian_nll_loss(&pair, &-&pair)
    });
    assert_refused("multi_margin_loss: a class is out of range", || {
        pair.multi_margin_loss(&Tensor::from([2]))
    });
}

#[test]
fn bags_are_embeddings_combined() {
    railgrad::manual_seed(0);
    let ids = Tensor::randint(0, 50, [300, 7]);
    for dtype in [DType::F64, DType::F32, DType::BF16] {
        let table = Tensor::randn_with([50, 37], dtype);
        let weights = Tensor::randn_with([300, 7], dtype);
        let rows = |table: &Tensor| ids.embedding(table);
        assert_matches(
            [table.clone()],
            |[x]| ids.embedding_bag(x),
            |[x]| rows(x).mean_dims(1, false),
        );
        let options = EmbeddingBagOptions::new();
        assert_matches(
            [table.clone()],
            |[x]| ids.embedding_bag_with(x, options.clone().mode(BagMode::Max)),
            |[x]| rows(x).max_dim(1, false).0,
        );
        assert_matches(
            [table, weights],
            |[x, w]| {
                ids.embedding_bag_with(x, options.clone().mode(BagMode::Sum).per_sample_weights(w))
            },
            |[x, w]| (rows(x) * w.unsqueeze(-1)).sum_dims(1, false),
        );
    }
}

#[test]
fn the_layer_leaves_padding_out_and_gives_empty_bags_zeros() {
    let table = Tensor::from([[9.0], [-2.0], [-6.0]]);
    let ids = Tensor::from([1, 0, 2, 0]);
    for (mode, first) in [(BagMode::Sum, -8.0), (BagMode::Mean, -4.0), (BagMode::Max, -2.0)] {
        let layer = EmbeddingBag::from_param(Param::new(table.clone())).mode(mode).padding_idx(0);
        assert_eq!(layer.forward(&ids.unsqueeze(0)).data(), [first]);
        let layer = layer.include_last_offset(true);
        let bags = layer.forward_with(&ids, Some(&Tensor::from([0, 3, 3, 4])), None);
        assert_eq!(bags.data(), [first, 0.0, 0.0]);
    }
}

#[test]
fn bad_ids_and_offsets_are_refused() {
    let bags = |ids: [i64; 2], offsets: &[i64]| {
        let options = EmbeddingBagOptions::new().offsets(&Tensor::from(offsets.to_vec()));
        Tensor::from(ids).embedding_bag_with(&Tensor::ones([3, 1]), options)
    };
    assert_refused("embedding_bag: index 3 is out of range", || bags([0, 3], &[0]));
    assert_refused("embedding_bag: index -1 is out of range", || bags([-1, 0], &[0]));
    assert_refused("embedding_bag: the offsets must start with 0", || bags([0, 1], &[1]));
    assert_refused("embedding_bag: offset 3 is out of range", || bags([0, 1], &[0, 3]));
    assert_refused("embedding_bag: the offsets fall from 2 to 1", || bags([0, 1], &[0, 2, 1]));
    let short = EmbeddingBagOptions::new().offsets(&Tensor::from([0, 1])).include_last_offset(true);
    assert_refused("embedding_bag: the offsets must end with 2", || {
        Tensor::from([0, 0]).embedding_bag_with(&Tensor::ones([1, 1]), short)
    });
}
