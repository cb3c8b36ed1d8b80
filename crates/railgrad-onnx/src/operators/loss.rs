//! The losses of a classifier.

use super::Operator::{Many, One};
use super::{Table, widened};
use crate::failure::{ensure, error};
use crate::run::Call;
use railgrad::nn::{NllLossOptions, Reduction};
use railgrad::{Result, Tensor};

pub(super) const OPERATORS: Table = &[
    ("NegativeLogLikelihoodLoss", One(|call| likelihood(call, call.input(0)?))),
    ("SoftmaxCrossEntropyLoss", Many(cross_entropy)),
];

fn likelihood(call: &Call, log_probs: &Tensor) -> Result<Tensor> {
    ensure!(log_probs.rank() > 1, Shape, "it needs a batch and classes");
    let reduction = match call.node.get_or("reduction", "mean")? {
        "mean" => Reduction::Mean,
        "sum" => Reduction::Sum,
        "none" => Reduction::None,
        other => return Err(error!(Unsupported, "`reduction` is `{other}`")),
    };
    let ignored = call.node.get_or("ignore_index", i64::MIN)?;
    let options = NllLossOptions::new().reduction(reduction).ignore_index(ignored);
    // The classes' weights may be an initializer, but they are a setting and are not learnt.
    let weight = call.optional(2).map(|weight| weight.detach().to_dtype(log_probs.dtype()));
    Ok(log_probs.nll_loss_with(call.input(1)?, weight.iter().fold(options, NllLossOptions::weight)))
}

fn cross_entropy(call: &mut Call) -> Result<Vec<Tensor>> {
    let scores = call.input(0)?;
    let log_probs = widened(scores).log_softmax(1);
    Ok([likelihood(call, &log_probs)?, log_probs]
        .map(|output| output.to_dtype(scores.dtype()))
        .into())
}

#[cfg(test)]
mod tests {
    use crate::testing::Net;

    #[test]
    fn the_mean_is_over_the_weights_of_the_classes_that_count() {
        let mut net = Net::new();
        net.input("x", [[-1.0, -9.0], [-9.0, -5.0], [-9.0, -9.0]]).weight("w", [1.0, 3.0]);
        net.input("classes", [0_i64, 1, -100]).node("y = NegativeLogLikelihoodLoss(x, classes, w)");
        assert!(net.refusal().contains("class -100 is out of range"));
        assert_eq!(net.with("ignore_index", -100).y().value(), 4.0);
    }
}
