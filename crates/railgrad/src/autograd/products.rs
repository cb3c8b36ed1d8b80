//! Products of a Jacobian or a Hessian with a vector, which never form the matrix.

use super::functional::variable;
use super::tracking::seeded_grad;
use super::{BackwardOptions, enable_grad};
use crate::Tensor;

/// `function(input)`, and `vector` times its Jacobian: the gradient of `input` if `vector` is that
/// of the output. `input` need not be tracked, and no gradient accumulates anywhere.
///
/// # Panics
/// If `input` is not a float, or `vector` has not the output's shape.
///
/// ```
/// # use railgrad::{Tensor, autograd::vjp};
/// let (y, product) = vjp(|x| x * x.sum(), &Tensor::from([1.0, 2.0]), &Tensor::from([1.0, 0.0]));
/// assert_eq!([y.data(), product.data()], [[3.0, 6.0], [4.0, 1.0]]);
/// ```
#[track_caller]
pub fn vjp(
    function: impl FnOnce(&Tensor) -> Tensor,
    input: &Tensor,
    vector: &Tensor,
) -> (Tensor, Tensor) {
    vjp_with(function, input, vector, BackwardOptions::new())
}

/// As [`vjp`]. With `create_graph`, both results can be differentiated by `input`, by `vector` and
/// by what `function` captures; without it they are untracked.
#[track_caller]
pub fn vjp_with(
    function: impl FnOnce(&Tensor) -> Tensor,
    input: &Tensor,
    vector: &Tensor,
    options: BackwardOptions,
) -> (Tensor, Tensor) {
    let input = variable("vjp", input);
    let output = enable_grad(|| function(&input));
    check_fit("vjp", vector, "output", &output);
    let product = pull_back(&output, &input, vector, options);
    (returned(output, options), product)
}

/// `function(input)`, and its Jacobian times `vector`: how the output moves as `input` moves along
/// `vector`.
///
/// It differentiates a backward pass, so it costs about three evaluations, and `function` needs
/// second derivatives.
///
/// # Panics
/// If `input` is not a float, or `vector` has not its shape.
///
/// ```
/// # use railgrad::{Tensor, autograd::jvp};
/// let (_, product) = jvp(|x| x * x.sum(), &Tensor::from([1.0, 2.0]), &Tensor::from([1.0, 0.0]));
/// assert_eq!(product.data(), [4.0, 2.0]);
/// ```
#[track_caller]
pub fn jvp(
    function: impl FnOnce(&Tensor) -> Tensor,
    input: &Tensor,
    vector: &Tensor,
) -> (Tensor, Tensor) {
    jvp_with(function, input, vector, BackwardOptions::new())
}

/// As [`jvp`], with the options of [`vjp_with`].
#[track_caller]
pub fn jvp_with(
    function: impl FnOnce(&Tensor) -> Tensor,
    input: &Tensor,
    vector: &Tensor,
    options: BackwardOptions,
) -> (Tensor, Tensor) {
    let input = variable("jvp", input);
    check_fit("jvp", vector, "input", &input);
    let output = enable_grad(|| function(&input));
    if !output.requires_grad() {
        return (output.clone(), output.zeros_like());
    }
    // `uᵀJ` is linear in `u`, so its derivative by `u` is the same everywhere.
    let u = output.ones_like().with_requires_grad();
    let pulled = pull_back(&output, &input, &u, options.create_graph(true));
    (returned(output, options), pull_back(&pulled, &u, vector, options))
}

/// `function(input)`, a single number, and its Hessian times `vector`.
///
/// # Panics
/// If `input` is not a float, `vector` has not its shape, or the output has not exactly one element.
///
/// ```
/// # use railgrad::{Tensor, autograd::hvp};
/// let (_, product) = hvp(|x| x.pow(3).sum(), &Tensor::from([1.0, 2.0]), &Tensor::ones([2]));
/// assert_eq!(product.data(), [6.0, 12.0]);
/// ```
#[doc(alias("vhp"))]
#[track_caller]
pub fn hvp(
    function: impl FnOnce(&Tensor) -> Tensor,
    input: &Tensor,
    vector: &Tensor,
) -> (Tensor, Tensor) {
    hvp_with(function, input, vector, BackwardOptions::new())
}

/// As [`hvp`], with the options of [`vjp_with`].
#[track_caller]
pub fn hvp_with(
    function: impl FnOnce(&Tensor) -> Tensor,
    input: &Tensor,
    vector: &Tensor,
    options: BackwardOptions,
) -> (Tensor, Tensor) {
    let input = variable("hvp", input);
    check_fit("hvp", vector, "input", &input);
    let output = enable_grad(|| function(&input));
    let shape = output.shape();
    assert!(output.numel() == 1, "hvp: the function must give one element, but gave shape {shape}");
    let slopes = pull_back(&output, &input, &output.ones_like(), options.create_graph(true));
    // The Hessian is symmetric.
    (returned(output, options), pull_back(&slopes, &input, vector, options))
}

#[track_caller]
fn check_fit(op: &str, vector: &Tensor, name: &str, other: &Tensor) {
    assert!(
        vector.dims() == other.dims(),
        "{op}: the vector has shape {}, but the {name} has shape {}",
        vector.shape(),
        other.shape()
    );
}

/// `vector` times the Jacobian of `output` by the tracked `input`.
#[track_caller]
fn pull_back(output: &Tensor, input: &Tensor, vector: &Tensor, options: BackwardOptions) -> Tensor {
    if !output.requires_grad() {
        return input.zeros_like();
    }
    // The graph may hold parts of the caller's own, which must stay usable.
    let options = options.retain_graph(true).allow_unused(true);
    seeded_grad(output, Some(vector.clone()), &[input], options).remove(0)
}

fn returned(output: Tensor, options: BackwardOptions) -> Tensor {
    if options.create_graph { output } else { output.detach() }
}
