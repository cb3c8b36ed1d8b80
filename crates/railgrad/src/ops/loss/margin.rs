//! Losses that ask one score to exceed another by a margin.

use super::{Reduction, check_ranks, check_target, computed, operands};
use crate::Tensor;
use crate::backend::{DType, Result, ensure, error};
use crate::failure::Outcome;
use crate::ops::floats::check_floats;

/// The options of [`Tensor::margin_ranking_loss_with`], [`Tensor::cosine_embedding_loss_with`] and
/// [`Tensor::hinge_embedding_loss_with`].
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
#[non_exhaustive]
pub struct MarginOptions {
    pub(super) margin: Option<f64>,
    pub(super) reduction: Reduction,
}

impl MarginOptions {
    /// PyTorch's defaults: the margin that each loss names, and the mean.
    pub fn new() -> Self {
        Self::default()
    }

    /// The margin.
    pub fn margin(self, margin: f64) -> Self {
        Self { margin: Some(margin), ..self }
    }

    /// How the pairs' losses are combined.
    pub fn reduction(self, reduction: Reduction) -> Self {
        Self { reduction, ..self }
    }
}

/// The options of [`Tensor::multi_margin_loss_with`].
#[derive(Clone, Debug)]
#[must_use]
#[non_exhaustive]
pub struct MultiMarginOptions {
    p: usize,
    margin: f64,
    weight: Option<Tensor>,
    reduction: Reduction,
}

impl Default for MultiMarginOptions {
    fn default() -> Self {
        Self { p: 1, margin: 1.0, weight: None, reduction: Reduction::Mean }
    }
}

impl MultiMarginOptions {
    /// PyTorch's defaults: a power and a margin of 1, no weights, and the mean.
    pub fn new() -> Self {
        Self::default()
    }

    /// The power of each shortfall: 1 or 2.
    pub fn p(self, p: usize) -> Self {
        Self { p, ..self }
    }

    /// How much the target's score should exceed each other.
    pub fn margin(self, margin: f64) -> Self {
        Self { margin, ..self }
    }

    /// A weight for each class, by which the loss of its samples is multiplied.
    pub fn weight(self, weight: &Tensor) -> Self {
        Self { weight: Some(weight.clone()), ..self }
    }

    /// How the samples' losses are combined. The mean is over their number, whatever the weights.
    pub fn reduction(self, reduction: Reduction) -> Self {
        Self { reduction, ..self }
    }
}

#[track_caller]
fn margin_ranking(tensors: [&Tensor; 3], options: MarginOptions) -> Result<Tensor> {
    check_ranks(tensors)?;
    let ([first, second, target], dtype) = computed(tensors)?;
    let lead = first - second;
    check_target(&lead, &target)?;
    let losses = (options.margin.unwrap_or(0.0) - lead * target).clamp_min(0);
    Ok(options.reduction.apply(losses).to_dtype(dtype))
}

#[track_caller]
fn soft_margin(x: &Tensor, target: &Tensor, reduction: Reduction) -> Result<Tensor> {
    let ([x, target], dtype) = operands(x, target)?;
    Ok(reduction.apply(-(x * target).logsigmoid()).to_dtype(dtype))
}

#[track_caller]
fn multi_margin(scores: &Tensor, target: &Tensor, options: &MultiMarginOptions) -> Result<Tensor> {
    let MultiMarginOptions { p, margin, ref weight, reduction } = *options;
    let shape = scores.shape();
    ensure!(p == 1 || p == 2, Value, "p must be 1 or 2, but is {p}");
    let [samples, count] = match *scores.dims() {
        [] => [1, 1],
        [count] if count > 0 => [1, count],
        [samples, count] if count > 0 => [samples, count],
        _ => {
            return Err(error!(
                Shape,
                "needs at most 2 dims and a class, but the shape is {shape}"
            ));
        }
    };
    ensure!(
        target.dtype().is_integer(),
        DType,
        "classes must be integers, but are {}",
        target.dtype()
    );
    let fits = target.rank() <= 1 && target.numel() == samples;
    ensure!(
        fits,
        Shape,
        "classes of shape {} do not fit an input of shape {shape}",
        target.shape()
    );
    let classes = target.to_dtype(DType::I64).reshape([samples, 1]);
    let are_valid = classes.ge(0).logical_and(classes.lt(count as i64)).all().item();
    ensure!(are_valid, Index, "a class is out of range for the {count} classes of shape {shape}");

    let ([scores], dtype) = computed([scores])?;
    let scores = scores.reshape([samples, count]);
    let is_own = Tensor::arange(0, count, 1).eq(&classes);
    let shortfalls = is_own.where_cond(0, &scores - scores.gather(1, &classes) + margin).relu();
    let mut losses = if p == 2 { shortfalls.square() } else { shortfalls }.mean_dims(1, false);
    if let Some(weight) = weight {
        check_floats([weight])?;
        let fits = weight.rank() <= 1 && weight.numel() == count;
        ensure!(
            fits,
            Shape,
            "a weight of shape {} does not fit an input of shape {shape}",
            weight.shape()
        );
        losses *= weight.to_dtype(scores.dtype()).flatten().index_select(0, &classes.flatten());
    }
    Ok(reduction.apply(losses.reshape(target.dims())).to_dtype(dtype))
}

#[cfg_attr(feature = "tracing", crate::trace::ops)]
impl Tensor {
    /// The mean of `max(0, margin - t * (self - other))`, where the `t` of `target` is 1 if this score
    /// should be the higher and else -1. Here the margin is 0. All three have one rank, and broadcast.
    #[doc(alias = "MarginRankingLoss")]
    #[track_caller]
    pub fn margin_ranking_loss(&self, other: &Tensor, target: &Tensor) -> Tensor {
        self.margin_ranking_loss_with(other, target, MarginOptions::new())
    }

    /// As [`margin_ranking_loss`](Self::margin_ranking_loss), with options.
    #[track_caller]
    pub fn margin_ranking_loss_with(
        &self,
        other: &Tensor,
        target: &Tensor,
        options: MarginOptions,
    ) -> Tensor {
        margin_ranking([self, other, target], options).or_panic_in("margin_ranking_loss")
    }

    /// The mean of `ln(1 + exp(-t * x))` over these scores `x`, however large, and the 1s and -1s `t`
    /// of `target`, which broadcasts to them.
    #[doc(alias = "SoftMarginLoss")]
    #[track_caller]
    pub fn soft_margin_loss(&self, target: &Tensor) -> Tensor {
        self.soft_margin_loss_with(target, Reduction::Mean)
    }

    /// As [`soft_margin_loss`](Self::soft_margin_loss), with another reduction.
    #[track_caller]
    pub fn soft_margin_loss_with(&self, target: &Tensor, reduction: Reduction) -> Tensor {
        soft_margin(self, target, reduction).or_panic_in("soft_margin_loss")
    }

    /// The mean hinge loss of these scores, of shape `[classes]` or `[batch, classes]`: the sum of
    /// `max(0, 1 - x[t] + x[i])` over the classes `i` other than the `target` `t`, over the number of all.
    ///
    /// ```
    /// # use railgrad::Tensor;
    /// let scores = Tensor::from([[2.0, 1.5, 0.0, 2.5]]);
    /// assert_eq!(scores.multi_margin_loss(&Tensor::from([0])).value(), 0.5);
    /// ```
    #[doc(alias = "MultiMarginLoss")]
    #[track_caller]
    pub fn multi_margin_loss(&self, target: &Tensor) -> Tensor {
        self.multi_margin_loss_with(target, MultiMarginOptions::new())
    }

    /// As [`multi_margin_loss`](Self::multi_margin_loss), with options.
    #[track_caller]
    pub fn multi_margin_loss_with(&self, target: &Tensor, options: MultiMarginOptions) -> Tensor {
        multi_margin(self, target, &options).or_panic_in("multi_margin_loss")
    }
}
