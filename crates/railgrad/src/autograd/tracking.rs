//! What users call: tracking a tensor, running backward from it, and reading gradients.

use super::{BackwardOptions, Edge, Leaf, engine};
use crate::Tensor;
use crate::backend::dtype::is_differentiable;
use crate::backend::{Result, ensure, error};
use crate::failure::Outcome;

impl Tensor {
    /// Whether the tensor is tracked: a leaf that requires a gradient, or computed from one.
    #[inline]
    pub fn requires_grad(&self) -> bool {
        self.edge().is_some()
    }

    /// Whether an op on this tensor would be recorded: it is tracked, and gradients are enabled.
    #[inline]
    pub(crate) fn is_recorded(&self) -> bool {
        self.requires_grad() && super::is_grad_enabled()
    }

    /// Whether no recorded op made this tensor. Untracked tensors are leaves too, as in PyTorch.
    pub fn is_leaf(&self) -> bool {
        !self.requires_grad() || self.leaf().is_some()
    }

    /// The edge that a graph holds for this tensor, if it is tracked.
    #[inline]
    pub(crate) fn graph_edge(&self) -> Option<&Edge> {
        self.edge().map(Edge::on_graph)
    }

    pub(crate) fn leaf(&self) -> Option<&Leaf> {
        self.edge()?.node.backward.as_leaf()
    }

    /// The tensor as a leaf that gradients accumulate on. One that is tracked already is unchanged.
    ///
    /// # Panics
    /// If the dtype is neither a float nor complex.
    #[doc(alias("requires_grad_"))]
    #[track_caller]
    pub fn with_requires_grad(mut self) -> Tensor {
        self.set_requires_grad(true);
        self
    }

    /// Starts tracking as [`with_requires_grad`](Self::with_requires_grad) does, or stops it as
    /// [`detach`](Self::detach) does. Earlier clones are not affected.
    #[track_caller]
    pub fn set_requires_grad(&mut self, requires_grad: bool) {
        let dtype = self.dtype();
        assert!(
            is_differentiable(dtype) || !requires_grad,
            "requires_grad: only floats have gradients, but the dtype is {dtype}"
        );
        if requires_grad != self.requires_grad() {
            self.set_edge(if requires_grad { Some(Edge::leaf(self.array())) } else { None });
        }
    }

    /// The same values, untracked. They share their memory.
    pub fn detach(&self) -> Tensor {
        Tensor::from_array(self.array().clone()).viewing(self)
    }

    /// The gradient that backward passes have accumulated, if any has reached this tensor. Only a
    /// leaf keeps one, unless [`retain_grad`](Self::retain_grad) was called.
    #[track_caller]
    pub fn grad(&self) -> Option<Tensor> {
        let grad = match self.leaf() {
            Some(leaf) => leaf.grad().dense().or_panic_in("grad"),
            None => self.edge()?.listeners()?.retained.clone(),
        };
        grad.map(Tensor::into_lent_grad)
    }

    /// Drops the accumulated gradient, so that [`grad`](Self::grad) is `None` again.
    pub fn zero_grad(&self) {
        // Each is dropped after its lock is released.
        let _held = self.leaf().map(|leaf| std::mem::take(&mut *leaf.grad()));
        let _retained = self.edge().and_then(|edge| edge.listeners()?.retained.take());
    }

    /// Adds this tensor's gradient with respect to each leaf behind it to that leaf's
    /// [`grad`](Self::grad), and frees the tensors that the graph saved.
    ///
    /// `seed` weighs this tensor's elements. `None` means ones, so it differentiates their sum. A complex
    /// tensor needs a seed. The gradient of a complex leaf is `∂L/∂re + i ∂L/∂im`, as in PyTorch.
    ///
    /// # Panics
    /// If the tensor is untracked, `seed` has another shape, or an earlier pass freed the graph.
    ///
    /// ```
    /// # use railgrad::Tensor;
    /// let x = Tensor::from([1.0, 2.0]).with_requires_grad();
    /// (&x * &x).sum().backward(None);
    /// assert_eq!(x.grad().unwrap().data(), [2.0, 4.0]);
    /// ```
    #[track_caller]
    pub fn backward(&self, seed: Option<Tensor>) {
        self.backward_with(seed, BackwardOptions::new());
    }

    /// As [`backward`](Self::backward), with options.
    ///
    /// With `create_graph`, a leaf's gradient is tracked, and holds its graph for as long as it lives.
    #[track_caller]
    pub fn backward_with(&self, seed: Option<Tensor>, options: BackwardOptions) {
        seeded(self, seed)
            .and_then(|seed| engine::run(vec![seed], None, options))
            .or_panic_in("backward");
    }
}

fn seeded(output: &Tensor, seed: Option<Tensor>) -> Result<(&Edge, Tensor)> {
    let edge = output.graph_edge().ok_or_else(|| {
        error!(Autograd, "the tensor is not tracked: no input required a gradient, or it was made under `no_grad`")
    })?;
    ensure!(
        seed.is_some() || !output.dtype().is_complex(),
        Autograd,
        "a loss must be real, but the dtype is {}; take `real` or `abs`, or give `backward` a seed",
        output.dtype()
    );
    let seed = seed.unwrap_or_else(|| output.ones_like());
    ensure!(
        seed.shape() == output.shape(),
        Shape,
        "a seed of shape {} does not fit shape {}",
        seed.shape(),
        output.shape()
    );
    Ok((edge, seed))
}

/// The gradients of the sum of `output` with respect to `inputs`, which need not be leaves.
/// Nothing accumulates anywhere, and what was recorded before the earliest input costs nothing.
///
/// # Panics
/// If `output` or an input is untracked, or an earlier pass freed the graph. Also if `output` was not
/// computed from an input, unless [`allow_unused`](BackwardOptions::allow_unused) asks for zeros.
#[track_caller]
pub fn grad(output: &Tensor, inputs: &[&Tensor]) -> Vec<Tensor> {
    grad_with(output, inputs, BackwardOptions::new())
}

/// As [`grad`], with options.
///
/// ```
/// # use railgrad::{Tensor, autograd::{self, BackwardOptions}};
/// let x = Tensor::from([2.0]).with_requires_grad();
/// let slope = autograd::grad_with(&x.pow(3), &[&x], BackwardOptions::new().create_graph(true));
/// assert_eq!(autograd::grad(&slope[0], &[&x])[0].data(), [12.0]);
/// ```
#[track_caller]
pub fn grad_with(output: &Tensor, inputs: &[&Tensor], options: BackwardOptions) -> Vec<Tensor> {
    seeded_grad(output, None, inputs, options)
}

/// As [`grad_with`], with the seed of [`Tensor::backward`].
#[track_caller]
pub(super) fn seeded_grad(
    output: &Tensor,
    seed: Option<Tensor>,
    inputs: &[&Tensor],
    options: BackwardOptions,
) -> Vec<Tensor> {
    let edges = inputs.iter().enumerate().map(|(i, input)| {
        input.graph_edge().ok_or_else(|| error!(Autograd, "input {i} is not tracked"))
    });
    let edges = edges.collect::<Result<Vec<_>>>().or_panic_in("grad");
    let grads =
        seeded(output, seed).and_then(|seed| engine::run(vec![seed], Some(&edges), options));
    let grads = grads.or_panic_in("grad").into_iter().zip(inputs);
    grads.map(|(grad, input)| grad.unwrap_or_else(|| input.zeros_like())).collect()
}
