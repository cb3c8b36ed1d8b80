//! Losses of the difference between an input and its target, which broadcasts to it.

use super::{Reduction, check_target, loss_dtype};
use crate::Tensor;
use crate::args::{arg, common_dtype};
use crate::autograd::Save::Input;
use crate::autograd::is_grad_enabled;
use crate::backend::dtype::computing;
use crate::backend::loss::{Curve, Huber, distance, distance_backward};
use crate::backend::statistics::{HEADROOM, any};
use crate::backend::{self, DType, Result};
use crate::failure::{Outcome, require};
use crate::ops::elementwise::{each, elementwise};

/// The options of [`Tensor::smooth_l1_loss_with`].
#[derive(Clone, Copy, Debug)]
#[must_use]
#[non_exhaustive]
pub struct SmoothL1Options {
    beta: f64,
    reduction: Reduction,
}

impl Default for SmoothL1Options {
    fn default() -> Self {
        Self { beta: 1.0, reduction: Reduction::Mean }
    }
}

impl SmoothL1Options {
    /// PyTorch's defaults: a `beta` of 1, and the mean.
    pub fn new() -> Self {
        Self::default()
    }

    /// The difference, 0 or more, from which the loss is a line of slope 1.
    pub fn beta(self, beta: f64) -> Self {
        Self { beta, ..self }
    }

    /// How the elements' losses are combined.
    pub fn reduction(self, reduction: Reduction) -> Self {
        Self { reduction, ..self }
    }
}

/// The options of [`Tensor::huber_loss_with`].
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct HuberOptions(SmoothL1Options);

impl HuberOptions {
    /// PyTorch's defaults: a `delta` of 1, and the mean.
    pub fn new() -> Self {
        Self::default()
    }

    /// The difference, above 0, from which the loss is a line of slope `delta`.
    pub fn delta(self, delta: f64) -> Self {
        Self(self.0.beta(delta))
    }

    /// How the elements' losses are combined.
    pub fn reduction(self, reduction: Reduction) -> Self {
        Self(self.0.reduction(reduction))
    }
}

/// The loss of each element, in the type that the operands compute in.
#[track_caller]
fn terms(name: &'static str, curve: Curve, x: &Tensor, target: &Tensor) -> Tensor {
    let kernel = |[x, target]: [backend::Input; 2], dtype| distance(curve, x, target, dtype);
    let rule = move |grad: Tensor, [x, target]: [Tensor; 2], needs| {
        if !is_grad_enabled() {
            let dtype = grad.dtype();
            let operands = [grad, x, target].map(|x| backend::Input::Owned(x.into_array()));
            let grad = distance_backward(curve, operands, dtype).or_panic_in(name);
            return each(Tensor::from_array(grad), needs, |grad| grad, |grad| -grad);
        }
        let difference = x.to_dtype(grad.dtype()) - target.to_dtype(grad.dtype());
        let slope = match curve {
            Curve::Square => difference * 2,
            Curve::Absolute => difference.sign(),
            // NaN counts as near, where it passes on to the gradient.
            Curve::Huber(huber) => {
                let is_far = difference.abs().ge(huber.bend);
                is_far.where_cond(difference.sign() * huber.slope(), difference / huber.divisor)
            }
        };
        each(slope * grad, needs, |grad| grad, |grad| -grad)
    };
    elementwise(name, [arg(x), arg(target)], kernel, [Input(0), Input(1)], rule).or_panic()
}

/// The absolute differences of integers, or their sum. They are found in `i64`, where those of
/// narrower dtypes do not wrap.
#[track_caller]
fn integer_distance(x: &Tensor, target: &Tensor, reduction: Reduction) -> Result<Tensor> {
    check_target(x, target)?;
    let dtype = common_dtype(&[arg(x), arg(target)])?;
    computing(dtype)?;
    let distances = x.to_dtype(DType::I64).try_sub(target)?.abs();
    Ok(if reduction == Reduction::Sum { distances.sum() } else { distances.to_dtype(dtype) })
}

#[track_caller]
fn loss(
    name: &'static str,
    x: &Tensor,
    target: &Tensor,
    curve: Curve,
    reduction: Reduction,
) -> Tensor {
    let are_integers = x.dtype().is_integer() && target.dtype().is_integer();
    if are_integers
        && matches!((curve, reduction), (Curve::Absolute, Reduction::None | Reduction::Sum))
    {
        return integer_distance(x, target, reduction).or_panic_in(name);
    }
    let dtype = loss_dtype(x, target).or_panic_in(name);
    let quick = reduction.apply(terms(name, curve, x, target));
    let is_mean = matches!(reduction, Reduction::Mean | Reduction::BatchMean);
    if !is_mean || !any(quick.array(), f64::is_infinite) {
        return quick.to_dtype(dtype);
    }
    // A mean can fit although one of its terms does not.
    let is_scaled = matches!(curve, Curve::Square) && dtype == DType::F64;
    let unit = if is_scaled { HEADROOM } else { 1.0 };
    let x = x.to_dtype(DType::F64) / unit;
    let target = target.to_dtype(DType::F64) / unit;
    (reduction.apply(terms(name, curve, &x, &target)) * (unit * unit)).to_dtype(dtype)
}

#[cfg_attr(feature = "tracing", crate::trace::ops)]
impl Tensor {
    /// The mean squared difference to `target`, which broadcasts to this tensor.
    ///
    /// # Panics
    /// Like every loss, if `target` would expand this tensor, as `[n]` does `[n, 1]`.
    #[track_caller]
    pub fn mse_loss(&self, target: &Tensor) -> Tensor {
        self.mse_loss_with(target, Reduction::Mean)
    }

    /// As [`mse_loss`](Self::mse_loss), with another reduction.
    #[track_caller]
    pub fn mse_loss_with(&self, target: &Tensor, reduction: Reduction) -> Tensor {
        loss("mse_loss", self, target, Curve::Square, reduction)
    }

    /// The mean absolute difference to `target`, which broadcasts to this tensor.
    #[track_caller]
    pub fn l1_loss(&self, target: &Tensor) -> Tensor {
        self.l1_loss_with(target, Reduction::Mean)
    }

    /// As [`l1_loss`](Self::l1_loss), with another reduction. Without a mean it takes integers too.
    #[track_caller]
    pub fn l1_loss_with(&self, target: &Tensor, reduction: Reduction) -> Tensor {
        loss("l1_loss", self, target, Curve::Absolute, reduction)
    }

    /// The mean of `d² / (2 beta)` for differences `d` below `beta`, and of `|d| - beta / 2` for all
    /// others. Here `beta` is 1. `target` broadcasts to this tensor.
    #[track_caller]
    pub fn smooth_l1_loss(&self, target: &Tensor) -> Tensor {
        self.smooth_l1_loss_with(target, SmoothL1Options::new())
    }

    /// As [`smooth_l1_loss`](Self::smooth_l1_loss), with options.
    #[track_caller]
    pub fn smooth_l1_loss_with(&self, target: &Tensor, options: SmoothL1Options) -> Tensor {
        let SmoothL1Options { beta, reduction } = options;
        require!(beta >= 0.0, "smooth_l1_loss: beta must be 0 or more, but is {beta}");
        let curve = if beta == 0.0 {
            Curve::Absolute
        } else {
            Curve::Huber(Huber { bend: beta, divisor: beta })
        };
        loss("smooth_l1_loss", self, target, curve, reduction)
    }

    /// The mean of `d² / 2` for differences `d` below `delta`, and of `delta * (|d| - delta / 2)` for
    /// all others. Here `delta` is 1. `target` broadcasts to this tensor.
    ///
    /// ```
    /// # use railgrad::Tensor;
    /// assert_eq!(Tensor::from([0.5, 3.0]).huber_loss(&Tensor::zeros([2])).value(), 1.3125);
    /// ```
    #[track_caller]
    pub fn huber_loss(&self, target: &Tensor) -> Tensor {
        self.huber_loss_with(target, HuberOptions::new())
    }

    /// As [`huber_loss`](Self::huber_loss), with options.
    #[track_caller]
    pub fn huber_loss_with(&self, target: &Tensor, options: HuberOptions) -> Tensor {
        let SmoothL1Options { beta: delta, reduction } = options.0;
        require!(delta > 0.0, "huber_loss: delta must be above 0, but is {delta}");
        loss(
            "huber_loss",
            self,
            target,
            Curve::Huber(Huber { bend: delta, divisor: 1.0 }),
            reduction,
        )
    }
}
