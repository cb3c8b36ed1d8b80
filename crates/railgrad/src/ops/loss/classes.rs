//! Losses of a score for each class: cross-entropy and the negative log-likelihood.

use super::{Reduction, total_over, weighted};
use crate::Tensor;
use crate::autograd::Save::{Input, Value};
use crate::autograd::{is_grad_enabled, record};
use crate::backend::cross_entropy::{Compared, Targets};
use crate::backend::dtype::{check_real, computing};
use crate::backend::{Array, DType, Result, Sizes, ensure, shape, softmax as kernels};
use crate::failure::Outcome;
use crate::ops::floats::check_floats;
use crate::ops::widen::widened;

/// The options of [`Tensor::cross_entropy_with`].
#[derive(Clone, Debug)]
#[must_use]
#[non_exhaustive]
pub struct CrossEntropyOptions {
    weight: Option<Tensor>,
    ignore_index: i64,
    reduction: Reduction,
    label_smoothing: f64,
}

impl Default for CrossEntropyOptions {
    fn default() -> Self {
        Self { weight: None, ignore_index: -100, reduction: Reduction::Mean, label_smoothing: 0.0 }
    }
}

impl CrossEntropyOptions {
    /// PyTorch's defaults: no weights, class -100 ignored, the mean, and no smoothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// A weight for each class. With class targets, the mean divides by the targets' total weight.
    pub fn weight(self, weight: &Tensor) -> Self {
        Self { weight: Some(weight.clone()), ..self }
    }

    /// The class whose samples add nothing to the loss, to its mean's count or to the gradient.
    pub fn ignore_index(self, ignore_index: i64) -> Self {
        Self { ignore_index, ..self }
    }

    /// How the samples' losses are combined.
    pub fn reduction(self, reduction: Reduction) -> Self {
        Self { reduction, ..self }
    }

    /// The share of each target, from 0 to 1, that is spread evenly over all classes.
    pub fn label_smoothing(self, label_smoothing: f64) -> Self {
        Self { label_smoothing, ..self }
    }
}

/// The options of [`Tensor::nll_loss_with`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct NllLossOptions(CrossEntropyOptions);

impl NllLossOptions {
    /// PyTorch's defaults: no weights, class -100 ignored, and the mean.
    pub fn new() -> Self {
        Self::default()
    }

    /// A weight for each class. The mean divides by the targets' total weight.
    pub fn weight(self, weight: &Tensor) -> Self {
        Self(self.0.weight(weight))
    }

    /// The class whose samples add nothing to the loss, to its mean's count or to the gradient.
    pub fn ignore_index(self, ignore_index: i64) -> Self {
        Self(self.0.ignore_index(ignore_index))
    }

    /// How the samples' losses are combined.
    pub fn reduction(self, reduction: Reduction) -> Self {
        Self(self.0.reduction(reduction))
    }
}

/// A class for each line of a tensor along its class dim. All are in range or ignored.
struct Classes {
    /// Contiguous `i64`s.
    target: Array,
    dim: usize,
    ignored: i64,
}

impl Classes {
    fn new(scores: &Tensor, dim: usize, target: &Tensor, ignored: i64) -> Result<Self> {
        let expected = shape::without(scores.dims(), dim);
        let count = scores.dims()[dim];
        ensure!(
            target.dtype().is_integer(),
            DType,
            "classes must be integers, but are {}",
            target.dtype()
        );
        let fits = expected == target.dims() || (expected.is_empty() && target.dims() == [1]);
        ensure!(
            fits,
            Shape,
            "an input of shape {} needs classes of shape {expected:?}, but got {}",
            scores.shape(),
            target.shape()
        );
        let target = target.to_dtype(DType::I64).reshape(expected).contiguous().into_array();
        for &class in indices(&target) {
            let is_valid = class == ignored || (0..count as i64).contains(&class);
            ensure!(
                is_valid,
                Index,
                "class {class} is out of range for the {count} classes of shape {}",
                scores.shape()
            );
        }
        Ok(Self { target, dim, ignored })
    }

    /// The cross-entropy of each line and its class, fused, in the dtype that `logits` computes in.
    #[track_caller]
    fn surprise(&self, logits: &Tensor, smoothing: f64) -> Result<Tensor> {
        let Self { ref target, dim, ignored } = *self;
        let targets = Targets { dim, classes: indices(target), ignored, smoothing };
        let Compared { losses, probabilities } = targets.forward(logits.array())?;
        let saves = [Input(0), Value(&probabilities), Value(target)];
        let rule = move |grad: Tensor, [logits, probabilities, target]: [Tensor; 3]| {
            if is_grad_enabled() {
                let target = target.unsqueeze(dim);
                let is_class = class_numbers(&logits, dim).eq(&target).to_dtype(grad.dtype());
                let even = smoothing / logits.dims()[dim].max(1) as f64;
                let excess = widened(&logits).softmax(dim) - (is_class * (1.0 - smoothing) + even);
                return target.eq(ignored).where_cond(0, excess * grad.unsqueeze(dim));
            }
            let targets = Targets { dim, classes: indices(target.array()), ignored, smoothing };
            let grad = targets.backward(grad.array(), probabilities.into_array());
            Tensor::from_array(grad.or_panic_in("cross_entropy"))
        };
        Ok(record("cross_entropy", logits, losses, saves, rule))
    }

    /// `-log_probs` at each class, and 0 where that is ignored.
    #[track_caller]
    fn negated(&self, log_probs: &Tensor) -> Result<Tensor> {
        let Self { ref target, dim, ignored } = *self;
        let losses = kernels::pick(log_probs.array(), dim, indices(target), ignored, -1.0)?;
        let numbers = class_numbers(log_probs, dim).into_array();
        let saves = [Value(target), Value(&numbers)];
        Ok(record("nll_loss", log_probs, losses, saves, move |grad, [target, numbers]| {
            let grad = target.eq(ignored).where_cond(0, -grad).unsqueeze(dim);
            numbers.eq(target.unsqueeze(dim)).where_cond(grad, 0)
        }))
    }

    /// The weight of each sample's class, if classes have weights; 0 if it is ignored.
    fn weights(&self, weight: Option<&Tensor>, scores: &Tensor) -> Result<Option<Tensor>> {
        let Some(weight) = weight else { return Ok(None) };
        ensure!(
            !(weight.requires_grad() && is_grad_enabled()),
            Autograd,
            "with class targets the weight has no gradient; `detach` it"
        );
        let weights = weight.expand(scores.dims());
        let classes = indices(&self.target);
        let picked = kernels::pick(weights.array(), self.dim, classes, self.ignored, 1.0)?;
        Ok(Some(Tensor::from_array(picked)))
    }

    /// Combines the samples' losses. A mean is over their `weights`, or over those not ignored.
    #[track_caller]
    fn reduce(&self, losses: Tensor, weights: Option<Tensor>, reduction: Reduction) -> Tensor {
        let counted = indices(&self.target).iter().filter(|&&class| class != self.ignored).count();
        match (reduction, weights) {
            (Reduction::Mean, Some(weights)) => total_over(&losses, weights.sum().item()),
            (Reduction::Mean, None) if counted < losses.numel() => {
                total_over(&losses, counted as f64)
            }
            _ => reduction.apply(losses),
        }
    }
}

fn indices(target: &Array) -> &[i64] {
    target.as_slice().expect("contiguous i64 classes")
}

/// The shape that lays one value for each class along `dim` of `scores`.
fn along_classes(scores: &Tensor, dim: usize) -> Sizes {
    (0..scores.rank()).map(|other| if other == dim { scores.dims()[dim] } else { 1 }).collect()
}

fn class_numbers(scores: &Tensor, dim: usize) -> Tensor {
    Tensor::arange(0, scores.dims()[dim], 1).reshape(along_classes(scores, dim))
}

/// The class dim of `scores`, and the classes' weights laid along it.
#[track_caller]
fn class_dim_and_weights(
    scores: &Tensor,
    weight: Option<&Tensor>,
) -> Result<(usize, Option<Tensor>)> {
    check_floats([scores])?;
    ensure!(scores.rank() > 0, Shape, "an input of shape [] has no class dim");
    let dim = usize::from(scores.rank() > 1);
    let Some(weight) = weight else { return Ok((dim, None)) };
    check_real(weight.dtype())?;
    ensure!(
        weight.dims() == [scores.dims()[dim]],
        Shape,
        "a weight of shape {} does not fit an input of shape {}",
        weight.shape(),
        scores.shape()
    );
    Ok((dim, Some(weight.to_dtype(computing(scores.dtype())?).reshape(along_classes(scores, dim)))))
}

#[track_caller]
fn cross_entropy(
    logits: &Tensor,
    target: &Tensor,
    options: &CrossEntropyOptions,
) -> Result<Tensor> {
    let CrossEntropyOptions { ref weight, ignore_index, reduction, label_smoothing: smoothing } =
        *options;
    let (dim, class_weights) = class_dim_and_weights(logits, weight.as_ref())?;
    ensure!(
        (0.0..=1.0).contains(&smoothing),
        Value,
        "label smoothing {smoothing} is not between 0 and 1"
    );
    let count = logits.dims()[dim];
    let wide = computing(logits.dtype())?;
    let weighted_log_probs = || weighted(widened(logits).log_softmax(dim), class_weights.as_ref());

    if target.dtype().is_float() {
        let fits = target.shape() == logits.shape();
        ensure!(
            fits,
            Shape,
            "probabilities of shape {} do not fit logits of shape {}; classes must be integers",
            target.shape(),
            logits.shape()
        );
        ensure!(
            ignore_index < 0,
            Value,
            "`ignore_index` needs classes as targets, not probabilities"
        );
        let target = target.to_dtype(wide) * (1.0 - smoothing) + smoothing / count as f64;
        let losses = -(weighted_log_probs() * target).sum_dims(dim, false);
        return Ok(reduction.apply(losses).to_dtype(logits.dtype()));
    }

    let classes = Classes::new(logits, dim, target, ignore_index)?;
    let weights = classes.weights(class_weights.as_ref(), logits)?;
    // The kernel spreads a target evenly, and not by the weights of the classes.
    let fused = if weights.is_some() { 0.0 } else { smoothing };
    let mut losses = weighted(classes.surprise(logits, fused)?, weights.as_ref());
    if smoothing > fused {
        let is_ignored = Tensor::from_array(classes.target.clone()).eq(ignore_index);
        let spread = is_ignored.where_cond(0, weighted_log_probs().mean_dims(dim, false));
        losses = losses * (1.0 - smoothing) - spread * smoothing;
    }
    Ok(classes.reduce(losses, weights, reduction).to_dtype(logits.dtype()))
}

#[track_caller]
fn nll_loss(log_probs: &Tensor, target: &Tensor, options: &CrossEntropyOptions) -> Result<Tensor> {
    let (dim, class_weights) = class_dim_and_weights(log_probs, options.weight.as_ref())?;
    let classes = Classes::new(log_probs, dim, target, options.ignore_index)?;
    let weights = classes.weights(class_weights.as_ref(), log_probs)?;
    let losses = weighted(widened(&classes.negated(log_probs)?), weights.as_ref());
    Ok(classes.reduce(losses, weights, options.reduction).to_dtype(log_probs.dtype()))
}

#[cfg_attr(feature = "tracing", crate::trace::ops)]
impl Tensor {
    /// The mean cross-entropy of these logits, of shape `[classes]` or `[batch, classes, ...]`.
    ///
    /// An integer `target` holds classes, in the logits' shape without the class dim; samples of
    /// class -100 are left out. A float `target` holds probabilities, in the logits' shape.
    ///
    /// ```
    /// # use railgrad::Tensor;
    /// let loss = Tensor::zeros([2, 4]).cross_entropy(&Tensor::from([0, 3]));
    /// assert!((loss.value() - 4f32.ln()).abs() < 1e-6);
    /// ```
    #[track_caller]
    pub fn cross_entropy(&self, target: &Tensor) -> Tensor {
        self.cross_entropy_with(target, CrossEntropyOptions::new())
    }

    /// As [`cross_entropy`](Self::cross_entropy), with options.
    #[track_caller]
    pub fn cross_entropy_with(&self, target: &Tensor, options: CrossEntropyOptions) -> Tensor {
        cross_entropy(self, target, &options).or_panic_in("cross_entropy")
    }

    /// The mean of minus these log-probabilities at the classes in `target`. The shapes are those of
    /// [`cross_entropy`](Self::cross_entropy), which is this after a `log_softmax`.
    #[track_caller]
    pub fn nll_loss(&self, target: &Tensor) -> Tensor {
        self.nll_loss_with(target, NllLossOptions::new())
    }

    /// As [`nll_loss`](Self::nll_loss), with options.
    #[track_caller]
    pub fn nll_loss_with(&self, target: &Tensor, options: NllLossOptions) -> Tensor {
        nll_loss(self, target, &options.0).or_panic_in("nll_loss")
    }
}
