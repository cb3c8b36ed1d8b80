//! What a layer does to its result before it hands that over.

use super::{Activation, GeluApproximation};
use crate::Tensor;
use crate::backend::{Result, ensure};
use crate::failure::Outcome;

/// What a layer applies to each tile of its result while that is still in cache. The result is
/// `activation(product + bias + residual)`, with no pass of its own for any of them.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Epilogue {
    pub(super) residual: Option<Tensor>,
    pub(super) activation: Option<Activation>,
}

impl Epilogue {
    /// No residual and no activation.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a tensor of the result's shape and dtype, before any activation.
    pub fn residual(self, residual: &Tensor) -> Self {
        Self { residual: Some(residual.clone()), ..self }
    }

    /// Applies an activation last.
    pub fn activation(self, activation: Activation) -> Self {
        Self { activation: Some(activation), ..self }
    }

    /// Applies it to `x` as separate ops, for a result that no layer made.
    #[track_caller]
    pub fn apply(self, x: Tensor) -> Tensor {
        self.composed(x).or_panic_in("Epilogue")
    }

    /// The epilogue as separate ops, which have gradients.
    #[track_caller]
    pub(super) fn composed(self, mut x: Tensor) -> Result<Tensor> {
        if let Some(residual) = self.residual {
            check_residual(&residual, x.dims(), x.dtype())?;
            x += residual;
        }
        Ok(match self.activation {
            None => x,
            Some(Activation::Relu) => x.relu(),
            Some(Activation::Clamp { min, max }) => x.clamp(min, max),
            Some(Activation::LeakyRelu { slope }) => x.leaky_relu(slope),
            Some(Activation::Gelu) => x.gelu(),
            Some(Activation::GeluTanh) => x.gelu_with(GeluApproximation::Tanh),
            Some(Activation::Silu) => x.silu(),
            Some(Activation::Sigmoid) => x.sigmoid(),
            Some(Activation::Tanh) => x.tanh(),
            Some(Activation::Hardswish) => x.hardswish(),
            Some(Activation::Hardsigmoid) => x.hardsigmoid(),
            Some(other) => unreachable!("{other:?} has no op"),
        })
    }
}

pub(super) fn check_residual(residual: &Tensor, dims: &[usize], dtype: crate::DType) -> Result<()> {
    let given = residual.shape();
    ensure!(
        given.dims() == dims,
        Shape,
        "a residual of shape {given} does not fit a result of {dims:?}"
    );
    let given = residual.dtype();
    ensure!(given == dtype, DType, "a residual of {given} does not fit a result of {dtype}");
    Ok(())
}
