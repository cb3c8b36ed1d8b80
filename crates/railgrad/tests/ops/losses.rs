//! CTC, margin and likelihood losses, and bags of embeddings.

use crate::harness::{between, normal, table};
use railgrad::nn::*;
use railgrad::prelude::*;

fn signs() -> Tensor {
    Tensor::from([1, -1, -1, 1])
}

fn margin(margin: f64) -> MarginOptions {
    MarginOptions::new().margin(margin).reduction(Reduction::None)
}

fn ids() -> Tensor {
    Tensor::from([3, 0, 3, 1, 2, 1])
}

/// Bags of 2, 0, 3 and 1 of the [`ids`].
fn ragged(mode: BagMode) -> EmbeddingBagOptions {
    EmbeddingBagOptions::new().offsets(&Tensor::from([0, 2, 2, 5])).mode(mode)
}

table! {
    ctc_padded: [normal([4, 2, 3]), Tensor::from([[1, 1], [2, -1]])] => |[x, t]| x.ctc_loss(t, [4, 3], [2, 1]);
    ctc_alone: [normal([3, 3]), Tensor::from([2, 1])] => |[x, t]| x.log_softmax(-1).ctc_loss(t, 3, 2);
    ctc_empty_and_impossible: [normal([2, 4, 2]), Tensor::from([0, 0, 0])] => |[x, t]| {
        let options = CtcOptions::new().blank(1).zero_infinity(true).reduction(Reduction::None);
        x.ctc_loss_with(t, [2, 2, 0, 2], [0, 2, 0, 1], options)
    };
    cosine_embedding: [normal([4, 3]), normal([4, 3])] => |[a, b]| a.cosine_embedding_loss_with(b, &signs(), margin(-0.5));
    hinge_embedding: [normal([2, 4])] => |[x]| x.hinge_embedding_loss(&signs());
    margin_ranking: [normal([4]), normal([4]), signs()] => |[a, b, t]| a.margin_ranking_loss_with(b, t, margin(0.5));
    triplet: [normal([4, 3]), normal([4, 3]), normal([1, 3])] => |[a, p, n]| a.triplet_margin_loss(p, n);
    triplet_swapped: [normal([4, 3]), normal([4, 3]), normal([4, 3])] => |[a, p, n]| {
        a.triplet_margin_loss_with(p, n, TripletOptions::new().p(3.0).swap(true))
    };
    soft_margin: [normal([2, 4]), normal([4])] => |[x, t]| x.soft_margin_loss(t);
    multi_margin: [normal([2, 4]), Tensor::from([3, 0])] => |[x, t]| x.multi_margin_loss(t);
    multi_margin_squared: [normal([2, 4]), Tensor::from([3, 0]), normal([4])] => |[x, t, w]| {
        x.multi_margin_loss_with(t, MultiMarginOptions::new().p(2).weight(w))
    };
    multilabel_soft_margin: [normal([2, 3]), between(0.0, 1.0, [2, 3]), normal([3])] => |[x, t, w]| {
        x.multilabel_soft_margin_loss_with(t, BceOptions::new().weight(w).reduction(Reduction::None))
    };
    poisson: [normal([2, 3]), between(0.0, 3.0, [3])] => |[x, t]| x.poisson_nll_loss(t);
    poisson_of_rates: [between(0.5, 2.0, [2, 3]), between(0.0, 3.0, [2, 3])] => |[x, t]| {
        x.poisson_nll_loss_with(t, PoissonNllOptions::new().log_input(false).full(true))
    };
    gaussian: [normal([2, 3]), normal([2, 3]), between(0.5, 2.0, [2])] => |[x, t, var]| x.gaussian_nll_loss(t, var);
    bags_of_rows: [ids().reshape([2, 3]), normal([5, 2])] => |[ids, table]| ids.embedding_bag(table);
    bags_of_maxima: [ids(), normal([5, 2])] => |[ids, table]| ids.embedding_bag_with(table, ragged(BagMode::Max));
    bags_weighted_and_padded: [ids(), normal([5, 2]), normal([6])] => |[ids, table, weights]| {
        ids.embedding_bag_with(table, ragged(BagMode::Sum).per_sample_weights(weights).padding_idx(2)).square()
    };
}
