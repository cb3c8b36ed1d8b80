//! The graph: nodes, the edges between them, and the leaves where gradients come to rest.

use super::Gradient;
use super::hooks::Hooks;
use super::unnest::drop_unnested;
use crate::Tensor;
use crate::backend::{Array, DType, Result, Sizes};
use smallvec::{SmallVec, smallvec};
use std::fmt;
use std::panic::Location;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

/// The user's line that called an op.
pub(crate) type Origin = &'static Location<'static>;

/// No lock in a graph is held over a change that a panic could leave half done.
#[inline]
pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// One output of a node: where the gradient of a tracked tensor goes.
#[derive(Clone)]
pub(crate) struct Edge {
    pub node: Arc<Node>,
    pub output: usize,
}

impl Edge {
    /// A new leaf for values like `array`. It does not hold them, so an optimizer finds them unique.
    #[track_caller]
    pub fn leaf(array: &Array) -> Self {
        let outputs = smallvec![Signature::of(array)];
        let node = Node::new("leaf", Location::caller(), Inputs::new(), outputs, Leaf::default());
        Self { node: Arc::new(node), output: 0 }
    }

    pub fn signature(&self) -> &Signature {
        &self.node.outputs[self.output]
    }
}

/// The shape and dtype of a tensor, and so of its gradient.
#[derive(Clone, PartialEq)]
pub(crate) struct Signature {
    pub dims: Sizes,
    pub dtype: DType,
}

impl Signature {
    #[inline]
    pub fn of(array: &Array) -> Self {
        Self { dims: array.layout().shape().dims.clone(), dtype: array.dtype() }
    }
}

impl fmt::Display for Signature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:?}", self.dtype, self.dims)
    }
}

/// The most inputs whose edges need no allocation.
pub(super) const INLINE_INPUTS: usize = 3;

/// An edge for each input of an op; `None` for an untracked one.
pub(crate) type Inputs = SmallVec<[Option<Edge>; INLINE_INPUTS]>;

/// A recorded op. `inputs` is its only hold on other nodes: what it saves is detached.
pub(crate) struct Node<B: ?Sized = dyn Backward> {
    pub name: &'static str,
    pub origin: Origin,
    pub inputs: Inputs,
    pub outputs: Outputs,
    pub hooks: OnceLock<Arc<Hooks>>,
    pub backward: B,
}

type Outputs = SmallVec<[Signature; 1]>;

impl<B> Node<B> {
    #[inline]
    pub fn new(
        name: &'static str,
        origin: Origin,
        inputs: Inputs,
        outputs: Outputs,
        backward: B,
    ) -> Self {
        Self { name, origin, inputs, outputs, hooks: OnceLock::new(), backward }
    }
}

impl fmt::Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}` at {}", self.name, self.origin)
    }
}

impl<B: ?Sized> Drop for Node<B> {
    fn drop(&mut self) {
        unlink(&mut self.inputs);
    }
}

/// Unlinks the graph in a loop, since dropping a long chain by recursion would overflow the stack.
fn unlink(inputs: &mut Inputs) {
    while let Some(input) = inputs.pop() {
        if let Some(mut edge) = input
            && Arc::strong_count(&edge.node) == 1
            && let Some(node) = Arc::get_mut(&mut edge.node)
        {
            // A chain just hands its list on.
            match inputs.is_empty() {
                true => std::mem::swap(inputs, &mut node.inputs),
                false => inputs.extend(node.inputs.drain(..).rev()),
            }
        }
    }
}

/// What a node does with the gradients of its outputs.
pub(crate) trait Backward: Send + Sync {
    /// Takes `call.grads`, of which at least one is there, and sends those of the needed inputs.
    fn run(&self, call: Call) -> Result<()>;

    /// Whether an earlier pass has freed what `run` needs.
    fn is_freed(&self) -> bool {
        false
    }

    fn as_leaf(&self) -> Option<&Leaf> {
        None
    }
}

/// One visit of the engine to a node.
pub(crate) struct Call<'a> {
    pub node: &'a Arc<Node>,
    /// For each output. They have its shape and dtype.
    pub grads: &'a mut [Option<Tensor>],
    /// For each input, whether its gradient is wanted.
    pub needs: &'a [bool],
    /// Whether saved tensors must outlast this pass.
    pub retain: bool,
    /// Takes the number of a needed input and its gradient.
    pub send: &'a mut dyn FnMut(usize, Gradient) -> Result<()>,
}

/// The gradient that has accumulated on a leaf.
#[derive(Default)]
pub(crate) struct Leaf(Mutex<Option<Tensor>>);

impl Leaf {
    pub fn grad(&self) -> MutexGuard<'_, Option<Tensor>> {
        lock(&self.0)
    }
}

/// A recorded gradient holds a graph, whose leaves may hold others.
impl Drop for Leaf {
    fn drop(&mut self) {
        if let Some(grad) = self.grad().take_if(|grad| grad.requires_grad()) {
            drop_unnested(Box::new(grad));
        }
    }
}

impl Backward for Leaf {
    fn run(&self, call: Call) -> Result<()> {
        let grad = call.grads[0].take().expect("a leaf has one output");
        super::accumulate(&mut self.grad(), Gradient::Whole(grad), &call.node.outputs[0])
    }

    fn as_leaf(&self) -> Option<&Leaf> {
        Some(self)
    }
}
