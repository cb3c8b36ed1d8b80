//! CTC, margin and likelihood losses, and bags of embeddings.

use super::nn::with;
use crate::case::Arguments;
use railgrad::Tensor;
use railgrad::nn::*;

pub fn call(op: &str, a: &Arguments) -> Option<Vec<Tensor>> {
    let x = || a.tensor("input");
    let first = || a.tensor("input1");
    let second = || a.tensor("input2");
    let target = || a.tensor("target");
    let margin = || MarginOptions::new().margin(a.float("margin")).reduction(a.reduction());
    Some(vec![match op {
        "ctc_loss" => {
            let options = CtcOptions::new().blank(a.size("blank")).reduction(a.reduction());
            a.tensor("logits").log_softmax(-1).ctc_loss_with(
                a.tensor("targets"),
                a.sizes("input_lengths"),
                a.sizes("target_lengths"),
                options.zero_infinity(a.flag("zero_infinity")),
            )
        }
        "cosine_embedding_loss" => first().cosine_embedding_loss_with(second(), target(), margin()),
        "margin_ranking_loss" => first().margin_ranking_loss_with(second(), target(), margin()),
        "hinge_embedding_loss" => x().hinge_embedding_loss_with(target(), margin()),
        "triplet_margin_loss" => {
            let options = TripletOptions::new().margin(a.float("margin")).swap(a.flag("swap"));
            let options = options.p(a.float("p")).eps(a.float("eps")).reduction(a.reduction());
            a.tensor("anchor").triplet_margin_loss_with(
                a.tensor("positive"),
                a.tensor("negative"),
                options,
            )
        }
        "poisson_nll_loss" => {
            let options = PoissonNllOptions::new().log_input(a.flag("log_input"));
            let options = options.full(a.flag("full")).eps(a.float("eps"));
            x().poisson_nll_loss_with(target(), options.reduction(a.reduction()))
        }
        "gaussian_nll_loss" => {
            let options = GaussianNllOptions::new().full(a.flag("full")).eps(a.float("eps"));
            x().gaussian_nll_loss_with(target(), a.tensor("var"), options.reduction(a.reduction()))
        }
        "multi_margin_loss" => {
            let options = with(MultiMarginOptions::new(), a, "weight", MultiMarginOptions::weight);
            let options = options.p(a.size("p")).margin(a.float("margin"));
            x().multi_margin_loss_with(target(), options.reduction(a.reduction()))
        }
        "soft_margin_loss" => x().soft_margin_loss_with(target(), a.reduction()),
        "multilabel_soft_margin_loss" => {
            let options = with(BceOptions::new(), a, "weight", BceOptions::weight);
            x().multilabel_soft_margin_loss_with(target(), options.reduction(a.reduction()))
        }
        "embedding_bag" => x().embedding_bag_with(a.tensor("weight"), bags(a)),
        _ => return None,
    }])
}

fn bags(a: &Arguments) -> EmbeddingBagOptions {
    let options = EmbeddingBagOptions::new().mode(match a.text("mode") {
        "sum" => BagMode::Sum,
        "mean" => BagMode::Mean,
        "max" => BagMode::Max,
        other => panic!("no mode is called `{other}`"),
    });
    let options = options.include_last_offset(a.flag("include_last_offset"));
    let options = with(options, a, "offsets", EmbeddingBagOptions::offsets);
    let options = with(options, a, "per_sample_weights", EmbeddingBagOptions::per_sample_weights);
    a.optional("padding_idx", Arguments::int)
        .into_iter()
        .fold(options, EmbeddingBagOptions::padding_idx)
}
