//! The driver of the passes that replace a node by looking back from it, and what they can ask.

use super::Budget;
use crate::file::bytes_of;
use crate::graph::{Graph, Kernel, Node, Program, Slots, Value};
use crate::run::Call;
use crate::run::product::Product;
use railgrad::nn::Epilogue;
use railgrad::{Result, Tensor, try_ops};
use std::any::Any;
use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;

/// Gives a node with the same outputs to take this one's place. If an op of the library refuses the
/// constants that it works on, the node stays, and reports that when it runs.
pub(super) type Rule = fn(&Context, &Node) -> Option<Node>;

/// What a pass knows of the whole program.
struct Shared<'a> {
    constants: RefCell<&'a mut Vec<Option<Tensor>>>,
    /// How often each value was read when the pass began.
    reads: Vec<usize>,
    budget: &'a Budget,
    packed: RefCell<HashMap<Slots, Box<dyn Any>>>,
}

/// The nodes before the one at hand, as this pass has left them.
pub(super) struct Context<'a, 'program> {
    shared: &'a Shared<'program>,
    nodes: Vec<Node>,
    producers: HashMap<Value, usize>,
}

pub(super) fn rewrite(program: &mut Program, budget: &Budget, rule: Rule) {
    let mut reads = vec![0; program.constants.len()];
    program.graph.each_read(&mut |value| reads[value.0] += 1);
    let constants = RefCell::new(&mut program.constants);
    in_graph(
        &mut program.graph,
        &Shared { constants, reads, budget, packed: Default::default() },
        rule,
    );
}

fn in_graph(graph: &mut Graph, shared: &Shared, rule: Rule) {
    let nodes = Vec::with_capacity(graph.nodes.len());
    let mut context = Context { shared, nodes, producers: HashMap::new() };
    for mut node in graph.nodes.drain(..) {
        node.graphs.iter_mut().for_each(|graph| in_graph(graph, shared, rule));
        let node = try_ops(|| rule(&context, &node)).ok().flatten().unwrap_or(node);
        let position = context.nodes.len();
        context.producers.extend(node.outputs.iter().flatten().map(|&value| (value, position)));
        context.nodes.push(node);
    }
    graph.nodes = context.nodes;
}

impl Context<'_, '_> {
    /// The node of this graph whose first output is `value`.
    pub fn producer(&self, value: Value) -> Option<&Node> {
        let node = &self.nodes[*self.producers.get(&value)?];
        (node.output(0) == Some(value)).then_some(node)
    }

    /// The [`producer`](Self::producer), if it has that operator.
    pub fn made_by(&self, value: Value, op: &str) -> Option<&Node> {
        self.producer(value).filter(|node| node.op == op)
    }

    /// The [`producer`](Self::producer), if nothing else reads it, so that fusing it repeats no work.
    pub fn private(&self, value: Value) -> Option<&Node> {
        let is_read_once = self.shared.reads.get(value.0) == Some(&1);
        self.producer(value).filter(|node| is_read_once && node.only_output().is_some())
    }

    pub fn constant(&self, value: Value) -> Option<Tensor> {
        self.shared.constants.borrow()[value.0].clone()
    }

    /// A constant of no dims.
    pub fn number(&self, value: Value) -> Option<f64> {
        self.constant(value).filter(|tensor| tensor.rank() == 0).map(|tensor| tensor.item())
    }

    /// As [`number`](Self::number), or one of shape `[1]`, which is the same beside a tensor with dims.
    pub fn single(&self, value: Value) -> Option<f64> {
        let is_single = |tensor: &Tensor| matches!(tensor.dims(), [] | [1]);
        self.constant(value).filter(is_single).map(|tensor| tensor.item())
    }

    /// The integers of an attribute or, as later opsets have them, of a short constant input.
    pub fn integers(&self, node: &Node, position: usize, attribute: &str) -> Option<Vec<i64>> {
        if let Some(list) = node.get::<&[i64]>(attribute).ok()? {
            return Some(list.into());
        }
        let list = self.constant(node.input(position)?)?;
        (list.numel() <= crate::file::elements::MAX_RANK).then(|| list.to_vec())
    }

    /// Takes the size of `weight` from the budget for copies of it, unless that is spent.
    pub fn afford(&self, weight: &Tensor) -> Option<()> {
        let left = &self.shared.budget.0;
        left.set(left.get().checked_sub(bytes_of(weight))?);
        Some(())
    }

    /// A new constant, if the budget has room for it.
    pub fn add_constant(&self, tensor: Tensor) -> Option<Value> {
        self.afford(&tensor)?;
        let mut constants = self.shared.constants.borrow_mut();
        constants.push(Some(tensor));
        Some(Value(constants.len() - 1))
    }

    /// What `pack` makes of the constants in `key`. Nodes that share those share the result.
    pub fn packed<T: Clone + 'static>(
        &self,
        key: &[Option<Value>],
        pack: impl FnOnce() -> Option<T>,
    ) -> Option<T> {
        if let Some(found) = self.shared.packed.borrow().get(key).and_then(|any| any.downcast_ref())
        {
            return Some(T::clone(found));
        }
        let packed = pack()?;
        self.shared.packed.borrow_mut().insert(key.into(), Box::new(packed.clone()));
        Some(packed)
    }
}

impl Node {
    /// Both inputs of a binary operator, unless it broadcasts along an axis, as before opset 7.
    pub(super) fn operands(&self) -> Option<[Value; 2]> {
        let is_old = self.opset < 7 && matches!(self.op, "Add" | "Sub" | "Mul" | "Div" | "Pow");
        (!is_old || self.get::<i64>("axis").ok()?.is_none()).then_some(())?;
        let [first, second] = self.inputs[..] else { return None };
        Some([first?, second?])
    }

    /// What `find` makes of the two inputs, in their order or else swapped.
    pub(super) fn either_way<T>(&self, find: impl Fn(Value, Value) -> Option<T>) -> Option<T> {
        let [first, second] = self.operands()?;
        find(first, second).or_else(|| find(second, first))
    }

    /// A node with this one's name and output.
    pub(super) fn fused(
        &self,
        op: &'static str,
        inputs: &[Option<Value>],
        run: impl Fn(&mut Call) -> Result<Tensor> + Send + Sync + 'static,
    ) -> Node {
        self.with_kernel(op, inputs, Kernel::Fused(Arc::new(run)))
    }

    /// As [`fused`](Self::fused), for a [`Product`].
    pub(super) fn product(
        &self,
        op: &'static str,
        inputs: &[Option<Value>],
        multiply: impl Fn(&Call, Epilogue) -> Result<Tensor> + Send + Sync + 'static,
    ) -> Node {
        self.with_kernel(op, inputs, Kernel::Product(Product::new(multiply)))
    }

    fn with_kernel(&self, op: &'static str, inputs: &[Option<Value>], kernel: Kernel) -> Node {
        Node { op, inputs: inputs.into(), attributes: [].into(), kernel, ..self.clone() }
    }

    /// This node, with the outputs of `root`, whose place it takes.
    pub(super) fn in_place_of(&self, root: &Node) -> Node {
        Node { outputs: root.outputs.clone(), ..self.clone() }
    }
}

/// Whether a constant is `expected`, but for the digits that an exporter or `f32` drops.
pub(super) fn is_near(constant: f64, expected: f64) -> bool {
    (constant - expected).abs() <= 1e-5 * expected.abs()
}
