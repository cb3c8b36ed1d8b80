//! Activation functions.

use super::squash::times_slope;
use crate::args::dim_of;
use crate::autograd::Save::{self, Output};
use crate::autograd::{is_grad_enabled, record, record_many};
use crate::backend::Array;
use crate::backend::activation::{
    Activation, GELU_CUBIC, GELU_FLAT_FROM, activate, activate_backward, gated,
};
use crate::backend::binary::Derivative;
use crate::backend::dtype::is_half;
use crate::backend::unary::{Elementary, Unary, elementary};
use crate::failure::{Outcome, require};
use crate::ops::floats::check_floats;
use crate::ops::widen::{lifted, records_a_half, widen, widened};
use crate::{Dim, Tensor};
use std::f64::consts::{FRAC_1_SQRT_2, TAU};

/// The form of [`Tensor::gelu_with`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum GeluApproximation {
    /// The exact function.
    #[default]
    None,
    /// `x / 2 * (1 + tanh(sqrt(2 / π) * (x + 0.044715 x³)))`, as in GPT-2.
    Tanh,
}

/// The options of [`Tensor::softplus_with`].
#[derive(Clone, Copy, Debug)]
#[must_use]
#[non_exhaustive]
pub struct SoftplusOptions {
    beta: f64,
    threshold: f64,
}

impl Default for SoftplusOptions {
    fn default() -> Self {
        Self { beta: 1.0, threshold: 20.0 }
    }
}

impl SoftplusOptions {
    /// PyTorch's defaults: a `beta` of 1 and a threshold of 20.
    pub fn new() -> Self {
        Self::default()
    }

    /// The sharpness of the bend: the function is `ln(1 + exp(beta * x)) / beta`.
    pub fn beta(self, beta: f64) -> Self {
        Self { beta, ..self }
    }

    /// Where `beta * x` is above this, the result is `x`.
    pub fn threshold(self, threshold: f64) -> Self {
        Self { threshold, ..self }
    }
}

/// The derivative of `op` at `x`, in ops that can be differentiated again. It is `None` if it is
/// constant between its steps.
fn slope(op: Activation, x: &Tensor) -> Option<Tensor> {
    let x = &widened(x);
    Some(match op {
        Activation::Gelu => {
            ((x * FRAC_1_SQRT_2).erf() + 1.0) * 0.5 + x * (x.square() * -0.5).exp() / TAU.sqrt()
        }
        Activation::GeluTanh => {
            let [a, b] = GELU_CUBIC;
            let x = &x.clamp(-GELU_FLAT_FROM, GELU_FLAT_FROM);
            let square = x.square();
            let gate = (x * (&square * b + a)).sigmoid();
            &gate * (1.0 - &gate) * x * (square * (3.0 * b) + a) + gate
        }
        Activation::Silu => x.sigmoid() * (x * (-x).sigmoid() + 1.0),
        Activation::Mish => {
            let gate = x.softplus_with(SoftplusOptions::new().threshold(f64::INFINITY)).tanh();
            x * x.sigmoid() * (1.0 - gate.square()) + gate
        }
        Activation::Hardswish => x.le(-3).where_cond(0, x.ge(3).where_cond(1, x / 3.0 + 0.5)),
        Activation::Elu { alpha, scale } => {
            let is_above = x.gt(0);
            is_above.where_cond(1, is_above.where_cond(0, x).exp() * alpha) * scale
        }
        Activation::Softplus { beta, threshold } => {
            let z = x * beta;
            z.gt(threshold).where_cond(1, z.sigmoid())
        }
        Activation::Celu { alpha } => (x.gt(0).where_cond(0, x) / alpha).exp(),
        Activation::Softsign => (x.abs() + 1.0).reciprocal().square(),
        Activation::Hardsigmoid
        | Activation::LeakyRelu { .. }
        | Activation::Hardtanh { .. }
        | Activation::Threshold { .. }
        | Activation::Shrink { .. } => return None,
    })
}

/// `grad` times the slope of a piecewise linear `op` at `x`, which is its own derivative.
fn along_piece(name: &'static str, op: Activation, grad: &Tensor, x: &Array) -> Tensor {
    let output = activate_backward(op, grad.array().clone(), x.clone()).or_panic_in(name);
    record(name, grad, output, [Save::Value(x)], move |grad, [x]| {
        along_piece(name, op, &grad, x.array())
    })
}

#[track_caller]
pub(super) fn activation(name: &'static str, op: Activation, x: &Tensor) -> Tensor {
    // A clamp's result tells its slope, and the next layer keeps that anyway. A half would not,
    // since it may be rounded off the bound.
    let is_told = matches!(op, Activation::Hardtanh { .. }) && !is_half(x.dtype());
    let save = if is_told { Output } else { Save::Input(0) };
    let output = check_floats([x]).and_then(|()| activate(op, x.array())).or_panic_in(name);
    record(name, x, output, [save], move |grad, [x]| {
        if !is_grad_enabled() {
            let grad = activate_backward(op, grad.into_array(), x.into_array());
            return Tensor::from_array(grad.or_panic_in(name));
        }
        match slope(op, &x) {
            Some(slope) => widen(grad) * slope,
            None => along_piece(name, op, &grad, x.array()),
        }
    })
}

/// A function whose derivative follows from its result.
#[track_caller]
fn squash(name: &'static str, op: Elementary, slope: Derivative, x: &Tensor) -> Tensor {
    if records_a_half(x) {
        return squash(name, op, slope, &widened(x)).to_dtype(x.dtype());
    }
    let output = elementary(op, x.array().into()).or_panic_in(name);
    record(name, x, output, [Output], move |grad, [y]| times_slope(slope, grad, y))
}

#[cfg_attr(feature = "tracing", crate::trace::ops)]
impl Tensor {
    /// Each element, or 0 where it is negative. NaN stays NaN, and the gradient at 0 is 0.
    #[track_caller]
    pub fn relu(&self) -> Tensor {
        self.unary("relu", Unary::Relu, [Output], |grad, [y]| {
            times_slope(Derivative::Relu, grad, y)
        })
    }

    /// The hyperbolic tangent of each element; integers give `f32`. Within 2.5 ULP.
    ///
    /// ```
    /// # use railgrad::Tensor;
    /// assert_eq!(Tensor::from([0.0, f32::INFINITY]).tanh().data(), [0.0, 1.0]);
    /// ```
    #[track_caller]
    pub fn tanh(&self) -> Tensor {
        if self.dtype().is_complex() {
            let rule = |grad: Tensor, [y]: [Tensor; 1]| (1.0 - y.square()) * grad;
            return self.elementary("tanh", Elementary::Tanh, [Output], rule);
        }
        squash("tanh", Elementary::Tanh, Derivative::Tanh, self)
    }

    /// `1 / (1 + exp(-x))` of each element; integers give `f32`. Within 2.5 ULP.
    #[track_caller]
    pub fn sigmoid(&self) -> Tensor {
        squash("sigmoid", Elementary::Sigmoid, Derivative::Sigmoid, self)
    }

    /// Each float times the standard normal probability of a smaller one.
    ///
    /// ```
    /// # use railgrad::Tensor;
    /// assert!((Tensor::from([1.0]).gelu().value() - 0.841_344_7).abs() < 1e-6);
    /// ```
    #[track_caller]
    pub fn gelu(&self) -> Tensor {
        self.gelu_with(GeluApproximation::None)
    }

    /// As [`gelu`](Self::gelu), or an approximation that some models were trained with.
    #[track_caller]
    pub fn gelu_with(&self, approximation: GeluApproximation) -> Tensor {
        match approximation {
            GeluApproximation::None => activation("gelu", Activation::Gelu, self),
            GeluApproximation::Tanh => activation("gelu", Activation::GeluTanh, self),
        }
    }

    /// `x * sigmoid(x)` of each float, also called swish.
    #[track_caller]
    pub fn silu(&self) -> Tensor {
        activation("silu", Activation::Silu, self)
    }

    /// `x * tanh(softplus(x))` of each float.
    #[track_caller]
    pub fn mish(&self) -> Tensor {
        activation("mish", Activation::Mish, self)
    }

    /// `x * hardsigmoid(x)` of each float.
    #[track_caller]
    pub fn hardswish(&self) -> Tensor {
        activation("hardswish", Activation::Hardswish, self)
    }

    /// `x / 6 + 1 / 2` of each float, clamped to `[0, 1]`.
    #[track_caller]
    pub fn hardsigmoid(&self) -> Tensor {
        activation("hardsigmoid", Activation::Hardsigmoid, self)
    }

    /// Each float, times `negative_slope` where it is not positive. PyTorch's default is 0.01.
    #[track_caller]
    pub fn leaky_relu(&self, negative_slope: f64) -> Tensor {
        activation("leaky_relu", Activation::LeakyRelu { slope: negative_slope }, self)
    }

    /// Each float, or `alpha * (exp(x) - 1)` where it is not positive. PyTorch's default is 1.
    #[track_caller]
    pub fn elu(&self, alpha: f64) -> Tensor {
        activation("elu", Activation::Elu { alpha, scale: 1.0 }, self)
    }

    /// Each float, or `alpha * (exp(x / alpha) - 1)` where it is not positive, so that the slope is
    /// continuous. PyTorch's default is 1.
    ///
    /// # Panics
    /// If `alpha` is 0.
    #[track_caller]
    pub fn celu(&self, alpha: f64) -> Tensor {
        require!(alpha != 0.0, "celu: alpha cannot be 0");
        activation("celu", Activation::Celu { alpha }, self)
    }

    /// The scaled [`elu`](Self::elu) that keeps a mean of 0 and a variance of 1.
    #[track_caller]
    pub fn selu(&self) -> Tensor {
        let op = Activation::Elu { alpha: 1.673_263_242_354_377_2, scale: 1.050_700_987_355_480_5 };
        activation("selu", op, self)
    }

    /// `ln(1 + exp(x))` of each float, or `x` where that is above 20.
    #[track_caller]
    pub fn softplus(&self) -> Tensor {
        self.softplus_with(SoftplusOptions::new())
    }

    /// As [`softplus`](Self::softplus), with options.
    #[track_caller]
    pub fn softplus_with(&self, SoftplusOptions { beta, threshold }: SoftplusOptions) -> Tensor {
        activation("softplus", Activation::Softplus { beta, threshold }, self)
    }

    /// `ln(sigmoid(x))` of each float, accurate also where the sigmoid is nearly 0 or 1.
    #[track_caller]
    pub fn logsigmoid(&self) -> Tensor {
        let exact = Activation::Softplus { beta: -1.0, threshold: f64::INFINITY };
        activation("logsigmoid", exact, self)
    }

    /// `x / (1 + |x|)` of each float.
    #[track_caller]
    pub fn softsign(&self) -> Tensor {
        activation("softsign", Activation::Softsign, self)
    }

    /// `x - tanh(x)` of each float.
    #[track_caller]
    pub fn tanhshrink(&self) -> Tensor {
        check_floats([self]).or_panic_in("tanhshrink");
        let x = widened(self);
        (&x - x.tanh()).to_dtype(self.dtype())
    }

    /// The first half of the floats along `dim`, times the sigmoid of the second.
    #[track_caller]
    pub fn glu(&self, dim: impl Dim) -> Tensor {
        let dim = check_floats([self]).and_then(|()| dim_of(dim, self.dims())).or_panic_in("glu");
        let size = self.dims()[dim];
        let shape = self.shape();
        require!(size.is_multiple_of(2), "glu: dim {dim} of shape {shape} cannot be halved");
        let x = self.narrow(dim, 0, size / 2);
        let gate = self.narrow(dim, size / 2, size / 2);
        let output = gated(x.array(), gate.array()).or_panic_in("glu");
        let rule = lifted(|grad, [gate, y]: [Tensor; 2], _| {
            [Some(&grad * gate.sigmoid()), Some(grad * y * (-gate).sigmoid())]
        });
        record_many("glu", [&x, &gate], output, [Save::Input(1), Output], rule)
    }
}
