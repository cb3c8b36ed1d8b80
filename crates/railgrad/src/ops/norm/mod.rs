//! Layer, RMS and group normalisation: their options and the checks of their arguments.

mod batch;
mod instance;
mod local;
mod pairwise;
mod standardize;
mod unit;

pub use batch::BatchNormOptions;
pub use instance::InstanceNormOptions;
pub use local::LocalResponseOptions;
pub use pairwise::PairwiseDistanceOptions;
pub use unit::{CosineOptions, NormalizeOptions};

use crate::autograd::watched;
use crate::backend::norm::{Norm, Span};
use crate::backend::{DType, Result, ensure};
use crate::failure::Outcome;
use crate::ops::floats::check_floats;
use crate::{Shape, Tensor};
use standardize::standardize;

/// The options of [`Tensor::layer_norm_with`], [`Tensor::rms_norm_with`] and
/// [`Tensor::group_norm_with`].
#[derive(Clone, Debug, Default)]
#[must_use]
#[non_exhaustive]
pub struct NormOptions {
    weight: Option<Tensor>,
    bias: Option<Tensor>,
    eps: Option<f64>,
}

impl NormOptions {
    /// PyTorch's defaults: no weight, no bias, and the op's own `eps`.
    pub fn new() -> Self {
        Self::default()
    }

    /// Floats that the normalised values are multiplied by. They need not have the input's dtype.
    pub fn weight(self, weight: &Tensor) -> Self {
        Self { weight: Some(weight.clone()), ..self }
    }

    /// Floats that are added last, in the shape of the weight.
    pub fn bias(self, bias: &Tensor) -> Self {
        Self { bias: Some(bias.clone()), ..self }
    }

    /// What is added to the variance before its root is taken.
    pub fn eps(self, eps: f64) -> Self {
        Self { eps: Some(eps), ..self }
    }

    fn affine(&self) -> [Option<&Tensor>; 2] {
        [self.weight.as_ref(), self.bias.as_ref()]
    }

    /// The norm of `x`, seen as `dims`, after checking that the weight and the bias have `shape`.
    fn norm(&self, x: &Tensor, dims: [usize; 3], span: Span, shape: &[usize]) -> Result<Norm> {
        check_floats([x])?;
        check_each(x, ["weight", "bias"], self.affine(), shape)?;
        let eps = self.eps.unwrap_or(match (span, x.dtype()) {
            (Span::Uncentred, DType::F64) => f64::EPSILON,
            (Span::Uncentred, _) => f32::EPSILON.into(),
            _ => 1e-5,
        });
        Ok(Norm { dims, span, eps })
    }
}

/// Checks that those of the named arguments that are given are floats of the shape `dims`.
fn check_each(
    x: &Tensor,
    names: [&str; 2],
    tensors: [Option<&Tensor>; 2],
    dims: &[usize],
) -> Result<()> {
    for (name, tensor) in names.into_iter().zip(tensors) {
        let Some(tensor) = tensor else { continue };
        check_floats([tensor])?;
        ensure!(
            tensor.dims() == dims,
            Shape,
            "an input of shape {} needs a {name} of shape {dims:?}, but got {}",
            x.shape(),
            tensor.shape()
        );
    }
    Ok(())
}

/// The samples, the channels and the number of positions of an input `[samples, channels, ...]`.
fn by_channels(x: &Tensor) -> Result<[usize; 3]> {
    ensure!(
        x.rank() >= 2,
        Shape,
        "needs a batch dim and a channel dim, but got shape {}",
        x.shape()
    );
    Ok([x.dims()[0], x.dims()[1], x.dims()[2..].iter().product()])
}

#[track_caller]
fn over_last_dims(
    name: &'static str,
    x: &Tensor,
    shape: &Shape,
    span: Span,
    options: &NormOptions,
) -> Result<Tensor> {
    ensure!(shape.rank() > 0, Shape, "needs at least one dim to normalise over");
    let fits = x.dims().ends_with(shape.dims());
    ensure!(fits, Shape, "an input of shape {} does not end in shape {shape}", x.shape());
    let lines = x.dims()[..x.rank() - shape.rank()].iter().product();
    let norm = options.norm(x, [lines, shape.numel(), 1], span, shape.dims())?;
    if let [Some(weight), None] = options.affine()
        && !(x.is_recorded() || weight.is_recorded())
        && let Some(output) = norm.of_few_lines(x.array(), weight.array())?
    {
        return Ok(watched(name, [x, weight], output));
    }
    Ok(standardize(name, norm, x, options.affine(), None)?.0)
}

#[track_caller]
fn group_norm(x: &Tensor, groups: usize, options: &NormOptions) -> Result<Tensor> {
    let dims @ [samples, channels, positions] = by_channels(x)?;
    let shape = x.shape();
    let fits = groups > 0 && channels.is_multiple_of(groups);
    ensure!(fits, Shape, "the channels of shape {shape} do not fall into {groups} equal groups");
    ensure!(positions > 0 || samples == 0, Shape, "the groups of shape {shape} are empty");
    let norm = options.norm(x, dims, Span::Groups(groups), &[channels])?;
    Ok(standardize("group_norm", norm, x, options.affine(), None)?.0)
}

#[cfg_attr(feature = "tracing", crate::trace::ops)]
impl Tensor {
    /// Gives the floats a mean of 0 and a variance of 1 over the last dims, whose sizes are `shape`.
    ///
    /// `eps` is 1e-5. The variance neither cancels nor overflows, whatever the size of the values.
    ///
    /// ```
    /// # use railgrad::{Tensor, nn::NormOptions};
    /// let (x, weight) = (Tensor::from([[1e30, -1e30], [5.0, 7.0]]), Tensor::from([1.0, 2.0]));
    /// let y = x.layer_norm_with([2], NormOptions::new().weight(&weight).eps(0.0));
    /// assert_eq!(y.data(), [1.0, -2.0, -1.0, 2.0]);
    /// ```
    #[track_caller]
    pub fn layer_norm(&self, shape: impl Into<Shape>) -> Tensor {
        self.layer_norm_with(shape, NormOptions::new())
    }

    /// As [`layer_norm`](Self::layer_norm), with options. The weight and the bias are of `shape`.
    #[track_caller]
    pub fn layer_norm_with(&self, shape: impl Into<Shape>, options: NormOptions) -> Tensor {
        over_last_dims("layer_norm", self, &shape.into(), Span::Groups(1), &options)
            .or_panic_in("layer_norm")
    }

    /// Divides the floats by their root mean square over the last dims, whose sizes are `shape`.
    ///
    /// `eps` is the machine epsilon of `f64` for that dtype, and of `f32` for all others.
    #[track_caller]
    pub fn rms_norm(&self, shape: impl Into<Shape>) -> Tensor {
        self.rms_norm_with(shape, NormOptions::new())
    }

    /// As [`rms_norm`](Self::rms_norm), with options. The weight and the bias are of `shape`.
    #[track_caller]
    pub fn rms_norm_with(&self, shape: impl Into<Shape>, options: NormOptions) -> Tensor {
        over_last_dims("rms_norm", self, &shape.into(), Span::Uncentred, &options)
            .or_panic_in("rms_norm")
    }

    /// Gives each sample of floats `[samples, channels, ...]` a mean of 0 and a variance of 1 within
    /// each of `groups` equal groups of channels. `eps` is 1e-5. A channels-last layout is kept.
    #[track_caller]
    pub fn group_norm(&self, groups: usize) -> Tensor {
        self.group_norm_with(groups, NormOptions::new())
    }

    /// As [`group_norm`](Self::group_norm), with options. The weight and the bias are `[channels]`.
    #[track_caller]
    pub fn group_norm_with(&self, groups: usize, options: NormOptions) -> Tensor {
        group_norm(self, groups, &options).or_panic_in("group_norm")
    }
}
