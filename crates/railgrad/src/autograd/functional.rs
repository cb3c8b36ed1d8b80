//! Whole Jacobians and Hessians. They are written in ops, on top of [`grad_with`].

use super::{BackwardOptions, enable_grad, grad_with, stand_in};
use crate::Tensor;
use crate::backend::dtype::check_real;
use crate::failure::Outcome;

/// The derivative of each element of `function(input)` by each element of `input`, which need not be
/// tracked. Its dims are the output's and then the input's.
///
/// It takes a backward pass for each element of the output, and accumulates no gradient anywhere.
///
/// # Panics
/// If `input` is not a float.
///
/// ```
/// # use railgrad::{Tensor, autograd::jacobian};
/// let slopes = jacobian(|x| x * x.sum(), &Tensor::from([1.0, 2.0]));
/// assert_eq!(slopes.data(), [4.0, 1.0, 2.0, 5.0]);
/// ```
#[track_caller]
pub fn jacobian(function: impl FnOnce(&Tensor) -> Tensor, input: &Tensor) -> Tensor {
    jacobian_with(function, input, BackwardOptions::new())
}

/// As [`jacobian`]. With `create_graph`, the result can be differentiated by `input` and by what
/// `function` captures. `retain_graph` and `allow_unused` make no difference.
#[track_caller]
pub fn jacobian_with(
    function: impl FnOnce(&Tensor) -> Tensor,
    input: &Tensor,
    options: BackwardOptions,
) -> Tensor {
    let input = variable("jacobian", input);
    let output = enable_grad(|| function(&input));
    check_real(output.dtype()).or_panic_in("jacobian");
    enable_grad(|| derivatives(&output, &input, options))
}

/// The second derivatives of `function(input)`, a single number. The dims are the input's, twice.
///
/// # Panics
/// If `input` is not a float, or the output has not exactly one element.
///
/// ```
/// # use railgrad::{Tensor, autograd::hessian};
/// let curvature = hessian(|x| x.pow(3).sum(), &Tensor::from([1.0, 2.0]));
/// assert_eq!(curvature.data(), [6.0, 0.0, 0.0, 12.0]);
/// ```
#[track_caller]
pub fn hessian(function: impl FnOnce(&Tensor) -> Tensor, input: &Tensor) -> Tensor {
    hessian_with(function, input, BackwardOptions::new())
}

/// As [`hessian`], with the options of [`jacobian_with`].
#[track_caller]
pub fn hessian_with(
    function: impl FnOnce(&Tensor) -> Tensor,
    input: &Tensor,
    options: BackwardOptions,
) -> Tensor {
    let input = variable("hessian", input);
    let output = enable_grad(|| function(&input));
    check_real(output.dtype()).or_panic_in("hessian");
    let shape = output.shape();
    assert!(
        output.numel() == 1,
        "hessian: the function must give one element, but gave shape {shape}"
    );
    enable_grad(|| {
        let slopes = derivatives(&output.squeeze(), &input, options.create_graph(true));
        derivatives(&slopes, &input, options)
    })
}

/// `input` under a node of its own, so that a function that also captures it sees a constant there.
#[track_caller]
pub(super) fn variable(op: &'static str, input: &Tensor) -> Tensor {
    let dtype = input.dtype();
    check_real(dtype).or_panic_in(op);
    assert!(dtype.is_float(), "{op}: only floats have gradients, but the dtype is {dtype}");
    stand_in(op, input)
}

/// The Jacobian of `output` by the tracked `input`. Recording is on.
pub(super) fn derivatives(output: &Tensor, input: &Tensor, options: BackwardOptions) -> Tensor {
    let dims = [output.dims(), input.dims()].concat();
    if !output.requires_grad() || output.numel() == 0 {
        return Tensor::zeros_with(dims, input.dtype());
    }
    let options = options.retain_graph(true).allow_unused(true);
    let row = |element: &Tensor| grad_with(element, &[input], options).remove(0);
    let rows: Vec<Tensor> = output.flatten().unbind(0).iter().map(row).collect();
    Tensor::stack(&rows, 0).reshape(dims)
}
