//! The graph: nodes, the edges between them, and the leaves where gradients come to rest.

use super::hooks::Hooks;
use super::{Gradient, Held};
use crate::Tensor;
use crate::backend::{Array, DType, Result, Sizes};
use smallvec::{SmallVec, smallvec};
use std::cell::Cell;
use std::fmt;
use std::panic::Location;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, Weak};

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
        let origin = Location::caller();
        let outputs = || smallvec![Signature::of(array)];
        let node = Arc::new_cyclic(|leaf: &Weak<Node<Leaf>>| {
            let sink = Node::new("leaf", origin, Inputs::new(), outputs(), Sink(leaf.clone()));
            let inputs = smallvec![Some(Self { node: Arc::new(sink), output: 0 })];
            let mut leaf = Node::new("leaf", origin, inputs, outputs(), Leaf::default());
            leaf.stamp = OFF_GRAPH;
            leaf
        });
        Self { node, output: 0 }
    }

    /// What stands for this edge on a graph: itself, or the [`Sink`] of a leaf.
    #[inline]
    pub fn on_graph(&self) -> &Self {
        match self.node.stamp {
            OFF_GRAPH => self.node.inputs[0].as_ref().expect("a leaf has a sink"),
            _ => self,
        }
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
    /// A Lamport timestamp: above those of its inputs, and of all that its thread recorded before.
    /// So no node with a lower one leads to this.
    pub stamp: u64,
    pub inputs: Inputs,
    pub outputs: Outputs,
    pub hooks: OnceLock<Arc<Hooks>>,
    pub backward: B,
}

type Outputs = SmallVec<[Signature; 1]>;

/// The stamp of a [`Leaf`], which no other node holds.
const OFF_GRAPH: u64 = 0;

thread_local! {
    /// The last stamp that this thread gave out.
    static CLOCK: Cell<u64> = const { Cell::new(OFF_GRAPH) };
}

impl<B> Node<B> {
    #[inline]
    pub fn new(
        name: &'static str,
        origin: Origin,
        inputs: Inputs,
        outputs: Outputs,
        backward: B,
    ) -> Self {
        let stamps = inputs.iter().flatten().map(|edge| edge.node.stamp);
        debug_assert!(stamps.clone().all(|stamp| stamp != OFF_GRAPH));
        let stamp = stamps.fold(CLOCK.get(), u64::max) + 1;
        CLOCK.set(stamp);
        Self { name, origin, stamp, inputs, outputs, hooks: OnceLock::new(), backward }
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

    /// For a [`Sink`], its leaf, while that lives.
    fn destination(&self) -> Option<Arc<Node<Leaf>>> {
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

/// The gradient that has accumulated on a leaf. Only tensors hold it, and graphs its [`Sink`].
#[derive(Default)]
pub(crate) struct Leaf(Mutex<Held>);

impl Leaf {
    pub fn grad(&self) -> MutexGuard<'_, Held> {
        lock(&self.0)
    }
}

impl Backward for Leaf {
    fn run(&self, _: Call) -> Result<()> {
        unreachable!("a pass ends at the sink")
    }

    fn as_leaf(&self) -> Option<&Leaf> {
        Some(self)
    }
}

/// Where a graph ends, and hands a gradient to a leaf. It does not keep the leaf alive: a recorded
/// gradient holds its graph, so the two would never be freed.
struct Sink(Weak<Node<Leaf>>);

impl Backward for Sink {
    fn run(&self, call: Call) -> Result<()> {
        let mut grad = call.grads[0].take().expect("a leaf has one output");
        let Some(leaf) = self.0.upgrade() else { return Ok(()) };
        // A seed can come through unchanged, and may be this very leaf.
        grad.set_edge(grad.graph_edge().cloned());
        leaf.backward.grad().add_whole(grad, &call.node.outputs[0])
    }

    fn destination(&self) -> Option<Arc<Node<Leaf>>> {
        self.0.upgrade()
    }
}
