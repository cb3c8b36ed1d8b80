//! Losses whose targets are probabilities: binary cross-entropy and the Kullback-Leibler divergence.

use super::{Reduction, operands, weighted};
use crate::args::arg;
use crate::autograd::Save::Input;
use crate::autograd::record_many;
use crate::backend::dtype::check_real;
use crate::backend::loss::logistic;
use crate::backend::{DType, Result, ensure, shape};
use crate::failure::Outcome;
use crate::ops::elementwise::elementwise;
use crate::ops::floats::check_floats;
use crate::{Tensor, no_grad};

/// The options of [`Tensor::binary_cross_entropy_with`],
/// [`Tensor::binary_cross_entropy_with_logits_with`] and [`Tensor::multilabel_soft_margin_loss_with`].
#[derive(Clone, Debug, Default)]
#[must_use]
#[non_exhaustive]
pub struct BceOptions {
    weight: Option<Tensor>,
    pos_weight: Option<Tensor>,
    reduction: Reduction,
}

impl BceOptions {
    /// PyTorch's defaults: no weights, and the mean.
    pub fn new() -> Self {
        Self::default()
    }

    /// A factor for each element's loss. It broadcasts to the input.
    pub fn weight(self, weight: &Tensor) -> Self {
        Self { weight: Some(weight.clone()), ..self }
    }

    /// A factor for the term of the positive class, with logits only. It broadcasts to the input.
    pub fn pos_weight(self, pos_weight: &Tensor) -> Self {
        Self { pos_weight: Some(pos_weight.clone()), ..self }
    }

    /// How the elements' losses are combined. The mean is over their number, whatever the weights.
    pub fn reduction(self, reduction: Reduction) -> Self {
        Self { reduction, ..self }
    }

    /// As [`operands`], for a target of the input's shape and weights that broadcast to it.
    #[track_caller]
    fn operands(&self, x: &Tensor, target: &Tensor) -> Result<([Tensor; 2], DType)> {
        check_floats([x])?;
        let shape = x.shape();
        let other = target.shape();
        ensure!(
            shape == other,
            Shape,
            "an input of shape {shape} needs a target alike, not {other}"
        );
        for weight in self.weight.iter().chain(&self.pos_weight) {
            check_real(weight.dtype())?;
            let weight = weight.shape();
            let fits = shape::broadcasts_to(weight.dims(), x.dims());
            ensure!(fits, Shape, "a weight of shape {weight} does not broadcast to {shape}");
        }
        operands(x, target)
    }

    #[track_caller]
    fn reduce(&self, losses: Tensor, dtype: DType) -> Tensor {
        self.reduction.apply(weighted(losses, self.weight.as_ref())).to_dtype(dtype)
    }
}

/// The options of [`Tensor::kl_div_with`].
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
#[non_exhaustive]
pub struct KlDivOptions {
    log_target: bool,
    reduction: Reduction,
}

impl KlDivOptions {
    /// PyTorch's defaults: a target of probabilities, and the mean over all elements.
    pub fn new() -> Self {
        Self::default()
    }

    /// Whether the target holds logarithms too.
    pub fn log_target(self, log_target: bool) -> Self {
        Self { log_target, ..self }
    }

    /// How the elements' terms are combined.
    pub fn reduction(self, reduction: Reduction) -> Self {
        Self { reduction, ..self }
    }
}

#[track_caller]
fn binary_cross_entropy(x: &Tensor, target: &Tensor, options: &BceOptions) -> Result<Tensor> {
    // PyTorch's bounds on each logarithm, and on what the gradient divides by.
    const LEAST_LOG: f64 = -100.0;
    const LEAST_VARIANCE: f64 = 1e-12f32 as f64;

    ensure!(options.pos_weight.is_none(), Value, "`pos_weight` needs logits, not probabilities");
    let ([x, target], dtype) = options.operands(x, target)?;
    for (name, values) in [("input", &x), ("target", &target)] {
        let is_inside = values.ge(0).logical_and(values.le(1)).all().item();
        ensure!(is_inside, Value, "the {name} must be probabilities, between 0 and 1");
    }
    let losses = no_grad(|| {
        (&target - 1.0) * (-&x).log1p().clamp_min(LEAST_LOG)
            - &target * x.log().clamp_min(LEAST_LOG)
    });
    let rule = |grad: Tensor, [x, target]: [Tensor; 2], needs: [bool; 2]| {
        let variance = || (&x * (1.0 - &x)).clamp_min(LEAST_VARIANCE);
        [
            needs[0].then(|| &grad * (&x - target) / variance()),
            needs[1].then(|| grad * ((-&x).log1p() - x.log())),
        ]
    };
    let inputs = [&x, &target];
    let saves = [Input(0), Input(1)];
    let losses = record_many("binary_cross_entropy", inputs, losses.into_array(), saves, rule);
    Ok(options.reduce(losses, dtype))
}

#[track_caller]
fn logistic_loss(x: &Tensor, target: &Tensor, options: &BceOptions) -> Result<Tensor> {
    let ([x, target], dtype) = options.operands(x, target)?;
    let pos_weight = options.pos_weight.as_ref().map_or(arg(1), arg);
    let rule = |grad: Tensor, [x, target, weight]: [Tensor; 3], needs: [bool; 3]| {
        let minus_log = |x: &Tensor| -x.logsigmoid();
        let slope = || x.sigmoid() * (1.0 - &target) - (-&x).sigmoid() * &target * &weight;
        [
            needs[0].then(|| slope() * &grad),
            needs[1].then(|| (minus_log(&x) * &weight - minus_log(&-&x)) * &grad),
            needs[2].then(|| minus_log(&x) * &target * &grad),
        ]
    };
    let operands = [arg(&x), arg(&target), pos_weight];
    let saves = [Input(0), Input(1), Input(2)];
    let losses = elementwise("binary_cross_entropy_with_logits", operands, logistic, saves, rule);
    Ok(options.reduce(losses.or_panic(), dtype))
}

#[track_caller]
fn multilabel_soft_margin(x: &Tensor, target: &Tensor, options: BceOptions) -> Result<Tensor> {
    let reduction = options.reduction;
    let ([x, target], dtype) = operands(x, target)?;
    let terms = logistic_loss(&x, &target.expand(x.dims()), &options.reduction(Reduction::None))?;
    Ok(reduction.apply(terms.mean_dims(-1, false)).to_dtype(dtype))
}

#[cfg_attr(feature = "tracing", crate::trace::ops)]
impl Tensor {
    /// The mean of `-(t ln(p) + (1 - t) ln(1 - p))` over these probabilities `p` and targets `t` of
    /// the same shape. Each logarithm is at least -100.
    #[track_caller]
    pub fn binary_cross_entropy(&self, target: &Tensor) -> Tensor {
        self.binary_cross_entropy_with(target, BceOptions::new())
    }

    /// As [`binary_cross_entropy`](Self::binary_cross_entropy), with options.
    #[track_caller]
    pub fn binary_cross_entropy_with(&self, target: &Tensor, options: BceOptions) -> Tensor {
        binary_cross_entropy(self, target, &options).or_panic_in("binary_cross_entropy")
    }

    /// The [`binary_cross_entropy`](Self::binary_cross_entropy) of the sigmoid of these logits,
    /// accurate however large they are.
    ///
    /// ```
    /// # use railgrad::Tensor;
    /// let logits = Tensor::from([100.0, -100.0]);
    /// assert_eq!(logits.binary_cross_entropy_with_logits(&Tensor::zeros([2])).value(), 50.0);
    /// ```
    #[track_caller]
    pub fn binary_cross_entropy_with_logits(&self, target: &Tensor) -> Tensor {
        self.binary_cross_entropy_with_logits_with(target, BceOptions::new())
    }

    /// As [`binary_cross_entropy_with_logits`](Self::binary_cross_entropy_with_logits), with options.
    #[track_caller]
    pub fn binary_cross_entropy_with_logits_with(
        &self,
        target: &Tensor,
        options: BceOptions,
    ) -> Tensor {
        logistic_loss(self, target, &options).or_panic_in("binary_cross_entropy_with_logits")
    }

    /// The [`binary_cross_entropy_with_logits`](Self::binary_cross_entropy_with_logits) of samples
    /// whose labels lie along the last dim. `target` broadcasts to this tensor.
    #[doc(alias = "MultiLabelSoftMarginLoss")]
    #[track_caller]
    pub fn multilabel_soft_margin_loss(&self, target: &Tensor) -> Tensor {
        self.multilabel_soft_margin_loss_with(target, BceOptions::new())
    }

    /// As [`multilabel_soft_margin_loss`](Self::multilabel_soft_margin_loss), with options. The
    /// reduction combines the samples' means.
    #[track_caller]
    pub fn multilabel_soft_margin_loss_with(&self, target: &Tensor, options: BceOptions) -> Tensor {
        multilabel_soft_margin(self, target, options).or_panic_in("multilabel_soft_margin_loss")
    }

    /// The mean of `t * (ln(t) - x)` over these log-probabilities `x` and the probabilities `t` of
    /// `target`, which broadcasts to them. [`Reduction::BatchMean`] makes it the Kullback-Leibler divergence.
    #[track_caller]
    pub fn kl_div(&self, target: &Tensor) -> Tensor {
        self.kl_div_with(target, KlDivOptions::new())
    }

    /// As [`kl_div`](Self::kl_div), with options.
    #[track_caller]
    pub fn kl_div_with(&self, target: &Tensor, options: KlDivOptions) -> Tensor {
        check_floats([self, target]).or_panic_in("kl_div");
        let ([x, target], dtype) = operands(self, target).or_panic_in("kl_div");
        let terms = match options.log_target {
            true => target.exp() * (target - x),
            false => (target.eq(0).where_cond(1, &target).log() - x) * target,
        };
        options.reduction.apply(terms).to_dtype(dtype)
    }
}
