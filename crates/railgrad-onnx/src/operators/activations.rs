//! Activation functions, and the softmaxes.

use super::Operator::{Map, One};
use super::Table;
use super::dtypes::{cast, check_alike, in_floats, is_wide_unsigned};
use super::shape::matrix;
use crate::failure::{ensure, error};
use crate::run::{Call, axis};
use railgrad::nn::{GeluApproximation, SoftplusOptions};
use railgrad::{Result, Tensor};

pub(super) const OPERATORS: Table = &[
    ("Relu", Map(Tensor::relu)),
    ("LeakyRelu", One(|call| Ok(call.input(0)?.leaky_relu(alpha(call, 0.01)?)))),
    ("PRelu", One(parametric_relu)),
    ("ThresholdedRelu", One(thresholded_relu)),
    ("Elu", One(|call| Ok(call.input(0)?.elu(alpha(call, 1.0)?)))),
    ("Celu", One(|call| Ok(call.input(0)?.celu(alpha(call, 1.0)?)))),
    ("Selu", One(selu)),
    ("Sigmoid", Map(Tensor::sigmoid)),
    ("HardSigmoid", One(hard_sigmoid)),
    ("HardSwish", Map(Tensor::hardswish)),
    ("Swish", One(|call| swish(call, 1.0))),
    ("SwiGLU", One(|call| swish(call, 1.0)?.try_mul(call.take(1)?))),
    ("Gelu", One(gelu)),
    ("GeGLU", One(|call| gelu(call)?.try_mul(call.take(1)?))),
    ("Mish", Map(Tensor::mish)),
    ("Softplus", Map(|x| x.softplus_with(SoftplusOptions::new().threshold(f64::INFINITY)))),
    ("Softsign", Map(Tensor::softsign)),
    ("Shrink", One(shrink)),
    ("Softmax", One(|call| along_lines(call, |x, dim| x.softmax(dim)))),
    ("LogSoftmax", One(|call| along_lines(call, |x, dim| x.log_softmax(dim)))),
    ("Hardmax", One(|call| along_lines(call, hardmax))),
    ("com.microsoft.Gelu", Map(Tensor::gelu)),
    ("com.microsoft.BiasGelu", One(|call| Ok(biased(call)?.gelu()))),
    ("com.microsoft.FastGelu", One(|call| Ok(biased(call)?.gelu_with(GeluApproximation::Tanh)))),
    ("com.microsoft.QuickGelu", One(|call| swish(call, 1.702))),
];

/// A default is an `f32`, as the attribute would be.
fn alpha(call: &Call, default: f32) -> Result<f64> {
    call.node.get_or("alpha", default.into())
}

fn parametric_relu(call: &mut Call) -> Result<Tensor> {
    let x = call.input(0)?;
    let slope = call.input(1)?;
    check_alike(x, slope)?;
    // Before opset 7 a vector of slopes lay along the channels.
    let dims_after = x.rank().saturating_sub(2);
    let first = if call.opset() < 7 && slope.rank() == 1 { 0 } else { dims_after };
    let channels = slope.dims().iter().rev().nth(first).filter(|&own| Some(own) == x.dims().get(1));
    let is_per_channel = [Some(&1), channels].contains(&Some(&slope.numel()));
    if is_per_channel && slope.rank() <= x.rank() && x.dtype().is_float() {
        return Ok(x.prelu(&cast(slope.flatten(), x.dtype())));
    }
    let slope = slope.expand(x.shape());
    Ok(if is_wide_unsigned(x.dtype()) { x.clone() } else { x.lt(0).where_cond(x * slope, x) })
}

fn thresholded_relu(call: &mut Call) -> Result<Tensor> {
    let alpha = alpha(call, 1.0)?;
    Ok(in_floats(call.take(0)?, |x| x.gt(alpha).where_cond(x, 0)))
}

fn selu(call: &mut Call) -> Result<Tensor> {
    let defaults = if call.opset() < 6 { [1.6732, 1.0507] } else { [1.673_263_2, 1.050_701] };
    let alpha = alpha(call, defaults[0])?;
    let gamma = call.node.get_or("gamma", f64::from(defaults[1]))?;
    Ok(in_floats(call.take(0)?, |x| x.elu(alpha) * gamma))
}

fn hard_sigmoid(call: &mut Call) -> Result<Tensor> {
    let alpha = alpha(call, 0.2)?;
    let beta = call.node.get_or("beta", 0.5)?;
    let x = call.take(0)?;
    if alpha as f32 == 1.0 / 6.0 && beta == 0.5 {
        return Ok(x.hardsigmoid());
    }
    Ok(in_floats(x, |x| (x * alpha + beta).clamp(0, 1)))
}

fn swish(call: &mut Call, default_alpha: f32) -> Result<Tensor> {
    let alpha = alpha(call, default_alpha)?;
    let x = call.take(0)?;
    Ok(if alpha == 1.0 { x.silu() } else { in_floats(x, |x| (&x * alpha).sigmoid() * x) })
}

fn gelu(call: &mut Call) -> Result<Tensor> {
    match call.node.get_or("approximate", "none")? {
        "none" => Ok(call.input(0)?.gelu()),
        "tanh" => Ok(call.input(0)?.gelu_with(GeluApproximation::Tanh)),
        other => Err(error!(Unsupported, "the approximation `{other}` is not supported")),
    }
}

fn biased(call: &mut Call) -> Result<Tensor> {
    let x = call.take(0)?;
    Ok(if let Some(bias) = call.optional(1) { x + bias } else { x })
}

fn shrink(call: &mut Call) -> Result<Tensor> {
    let bias = call.node.get_or("bias", 0.0)?;
    let bound = call.node.get_or("lambd", 0.5)?;
    Ok(in_floats(call.take(0)?, |x| {
        x.lt(-bound).where_cond(&x + bias, x.gt(bound).where_cond(&x - bias, 0))
    }))
}

/// Before opset 13, a line runs through all dims from the axis on.
fn along_lines(call: &mut Call, op: fn(&Tensor, usize) -> Tensor) -> Result<Tensor> {
    let x = call.input(0)?;
    ensure!(x.dtype().is_float(), DType, "it needs floats");
    let is_old = call.opset() < 13;
    let dim = axis(call.node.get_or("axis", if is_old { 1 } else { -1 })?, x.rank())?;
    if is_old && dim + 1 < x.rank() {
        return op(&matrix(x, dim)?, 1).try_reshape(x.shape());
    }
    Ok(op(x, dim))
}

fn hardmax(x: &Tensor, dim: usize) -> Tensor {
    let zeros = x.zeros_like();
    if x.numel() == 0 { zeros } else { zeros.scatter(dim, &x.argmax_dim(dim, true), 1) }
}
