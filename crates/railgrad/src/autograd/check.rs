//! Testing derivatives against finite differences. It is written in ops.

use super::functional::derivatives;
use super::{BackwardOptions, enable_grad, grad_with};
use crate::args::unravel;
use crate::backend::{DType, Result, ensure};
use crate::failure::Outcome;
use crate::{Generator, Tensor};

type Checked<'a> = &'a dyn Fn(&[Tensor]) -> Tensor;

/// How closely [`gradcheck_with`] looks.
#[derive(Clone, Copy, Debug)]
#[must_use]
#[non_exhaustive]
pub struct GradcheckOptions {
    eps: f64,
    atol: f64,
    rtol: f64,
    order: usize,
}

impl Default for GradcheckOptions {
    fn default() -> Self {
        Self { eps: 1e-6, atol: 1e-5, rtol: 1e-3, order: 1 }
    }
}

impl GradcheckOptions {
    /// First derivatives, with PyTorch's step and tolerances.
    pub fn new() -> Self {
        Self::default()
    }

    /// The step of the central differences; `1e-6` by default.
    pub fn eps(self, eps: f64) -> Self {
        Self { eps, ..self }
    }

    /// The absolute tolerance; `1e-5` by default.
    pub fn atol(self, atol: f64) -> Self {
        Self { atol, ..self }
    }

    /// The tolerance relative to the finite difference; `1e-3` by default.
    pub fn rtol(self, rtol: f64) -> Self {
        Self { rtol, ..self }
    }

    /// The highest derivative to check. 2 covers PyTorch's `gradgradcheck`.
    pub fn order(self, order: usize) -> Self {
        Self { order, ..self }
    }
}

/// Compares the Jacobian of `function` by each tracked input with central differences.
///
/// Every call of `function` draws the same random numbers. No gradient accumulates anywhere.
/// Complex inputs and outputs are checked as real pairs, so their indices have one more entry.
///
/// # Errors
/// At the first derivative that is off, with where it is and both values. Also if no input is
/// tracked, or a tracked one is neither `f64` nor `c128`.
///
/// ```
/// # use railgrad::{DType, Tensor, autograd::gradcheck};
/// let x = Tensor::randn_with([3], DType::F64).with_requires_grad();
/// assert!(gradcheck(|x| x[0].softmax(0), &[&x]).is_ok());
/// assert!(gradcheck(|x| &x[0] + x[0].detach(), &[&x]).is_err());
/// ```
pub fn gradcheck(function: impl Fn(&[Tensor]) -> Tensor, inputs: &[&Tensor]) -> Result<()> {
    gradcheck_with(function, inputs, GradcheckOptions::new())
}

/// As [`gradcheck`], with options.
pub fn gradcheck_with(
    function: impl Fn(&[Tensor]) -> Tensor,
    inputs: &[&Tensor],
    options: GradcheckOptions,
) -> Result<()> {
    enable_grad(|| check(&function, inputs, options)).in_op("gradcheck")
}

fn check(function: Checked, inputs: &[&Tensor], options: GradcheckOptions) -> Result<()> {
    let GradcheckOptions { eps, order, .. } = options;
    ensure!(eps > 0.0 && order > 0, Value, "the step and the order must be above 0");
    ensure!(inputs.iter().any(|input| input.requires_grad()), Autograd, "no input is tracked");
    let mut leaves = Vec::new();
    for (i, input) in inputs.iter().enumerate() {
        let dtype = input.dtype();
        let mut leaf = paired(input.detach());
        let is_precise = leaf.dtype() == DType::F64 || !input.requires_grad();
        ensure!(is_precise, DType, "finite differences need f64, but input {i} is {dtype}");
        leaf.set_requires_grad(input.requires_grad());
        leaves.push(leaf);
    }
    let generator = Generator::current();
    let as_given = |(leaf, input): (&Tensor, &&Tensor)| {
        if input.dtype().is_complex() { leaf.view_as_complex() } else { leaf.clone() }
    };
    let of_reals = |leaves: &[Tensor]| {
        let given: Vec<Tensor> = leaves.iter().zip(inputs).map(as_given).collect();
        paired(generator.clone().run(|| function(&given)))
    };
    check_from(1, &of_reals, &leaves, options)
}

fn paired(x: Tensor) -> Tensor {
    if x.dtype().is_complex() { x.view_as_real() } else { x }
}

/// Checks the derivatives of `function`, which are those of the given `order`, and the higher ones.
fn check_from(
    order: usize,
    function: Checked,
    inputs: &[Tensor],
    options: GradcheckOptions,
) -> Result<()> {
    let output = function(inputs);
    for (i, input) in inputs.iter().enumerate().filter(|(_, input)| input.requires_grad()) {
        let jacobian = derivatives(&output, input, BackwardOptions::new()).into_vec::<f64>();
        for column in 0..input.numel() {
            let [above, below] = [options.eps, -options.eps].map(|step| {
                let mut inputs = inputs.to_vec();
                inputs[i].as_mut_slice::<f64>().expect("tracked inputs are f64")[column] += step;
                function(&inputs).into_vec::<f64>()
            });
            let is_steady = above.len() == output.numel() && below.len() == output.numel();
            ensure!(is_steady, Shape, "the output changes its shape with input {i}");
            for (row, (above, below)) in above.iter().zip(below).enumerate() {
                let got = jacobian[row * input.numel() + column];
                let expected = (above - below) / (2.0 * options.eps);
                ensure!(
                    expected.is_finite()
                        && (got - expected).abs() <= options.atol + options.rtol * expected.abs(),
                    Autograd,
                    "{} by element {:?} of input {i} is {got:e}, but finite differences give {expected:e}",
                    match order {
                        1 => format!(
                            "the derivative of output element {:?}",
                            unravel(row, output.dims())
                        ),
                        _ => format!("a derivative of order {order}"),
                    },
                    unravel(column, input.dims())
                );
            }
        }
    }
    if order == options.order {
        return Ok(());
    }
    check_from(order + 1, &|inputs| weighted_gradients(&function(inputs), inputs), inputs, options)
}

/// The recorded gradients of a fixed, random weighting of `output`, end to end.
fn weighted_gradients(output: &Tensor, inputs: &[Tensor]) -> Tensor {
    if !output.requires_grad() {
        return Tensor::zeros([0]);
    }
    let weighted = output * Generator::new(0).run(|| output.randn_like());
    let tracked: Vec<&Tensor> = inputs.iter().filter(|input| input.requires_grad()).collect();
    let options = BackwardOptions::new().create_graph(true).allow_unused(true);
    let grads = grad_with(&weighted, &tracked, options);
    Tensor::cat(&grads.iter().map(Tensor::flatten).collect::<Vec<_>>(), 0)
}
