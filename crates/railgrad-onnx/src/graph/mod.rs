//! The graph that the passes rewrite and the executor runs.
//!
//! It is in SSA form. Values are numbered across the whole model, so a subgraph reads an outer value
//! as it reads its own. Local functions are inlined, and nodes are in an order in which they can run.

pub(crate) mod attribute;
mod functions;
pub(crate) mod lower;
mod order;

use crate::Port;
use crate::operators::Operator;
use crate::run::Call;
use crate::run::product::Product;
use attribute::Attribute;
use railgrad::{Result, Tensor};
use smallvec::{SmallVec, smallvec};
use std::fmt;
use std::sync::Arc;

/// A tensor that flows through the graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Value(pub usize);

/// The inputs or outputs of a node. One that is left out is `None`.
pub(crate) type Slots = SmallVec<[Option<Value>; 4]>;

#[derive(Clone, Default)]
pub(crate) struct Graph {
    pub inputs: Vec<Value>,
    pub outputs: Vec<Value>,
    pub nodes: Vec<Node>,
    /// What the file declares of each output, if that is a tensor.
    pub declared: Arc<[Option<Port>]>,
}

#[derive(Clone)]
pub(crate) struct Node {
    /// Its name in the file, or else that of its first output.
    pub name: Arc<str>,
    /// Its operator: `Conv`, `com.microsoft.Attention` or, for one that a pass made, `fused.Linear`.
    pub op: &'static str,
    /// The version of its operator's domain.
    pub opset: i64,
    pub inputs: Slots,
    pub outputs: Slots,
    pub attributes: Arc<[(String, Attribute)]>,
    pub kernel: Kernel,
    /// The branches of an `If`, with `then` first, or the body of a `Loop` or a `Scan`.
    pub graphs: Vec<Graph>,
    /// The values that no later node reads.
    pub last_uses: SmallVec<[Value; 4]>,
}

/// A function that holds its own settings.
pub(crate) type Closure = Arc<dyn Fn(&mut Call) -> Result<Tensor> + Send + Sync>;

/// What a node computes.
#[derive(Clone)]
pub(crate) enum Kernel {
    Operator(Operator),
    /// What a pass has put in the place of one or more nodes.
    Fused(Closure),
    /// As `Fused`, for a product with a packed weight, which takes an epilogue.
    Product(Product),
}

impl Node {
    /// A node that hands `input` on as `output`.
    pub fn identity(name: Arc<str>, input: Value, output: Value) -> Self {
        Self {
            name,
            op: "Identity",
            opset: 1,
            inputs: smallvec![Some(input)],
            outputs: smallvec![Some(output)],
            attributes: [].into(),
            kernel: Kernel::Operator(Operator::One(|call| call.take(0))),
            graphs: Vec::new(),
            last_uses: SmallVec::new(),
        }
    }

    pub fn input(&self, position: usize) -> Option<Value> {
        *self.inputs.get(position)?
    }

    pub fn output(&self, position: usize) -> Option<Value> {
        *self.outputs.get(position)?
    }

    /// Its first output, if the others are left out.
    pub fn only_output(&self) -> Option<Value> {
        self.output(0).filter(|_| self.outputs.iter().flatten().count() == 1)
    }

    /// Shows `visit` its inputs, and every value that its subgraphs read.
    pub fn each_read(&self, visit: &mut dyn FnMut(Value)) {
        self.inputs.iter().flatten().for_each(|&value| visit(value));
        self.graphs.iter().for_each(|graph| graph.each_read(visit));
    }
}

impl Graph {
    /// Shows `visit` every value that its nodes read, and its outputs.
    pub fn each_read(&self, visit: &mut dyn FnMut(Value)) {
        self.nodes.iter().for_each(|node| node.each_read(visit));
        self.outputs.iter().for_each(|&value| visit(value));
    }

    /// Shows `visit` every node, also those of subgraphs.
    pub fn each_node<'a>(&'a self, visit: &mut dyn FnMut(&'a Node)) {
        for node in &self.nodes {
            visit(node);
            node.graphs.iter().for_each(|graph| graph.each_node(visit));
        }
    }
}

impl fmt::Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the node `{}` ({})", self.name, self.op)
    }
}

/// A graph, with the values that are known before it runs.
#[derive(Clone)]
pub(crate) struct Program {
    pub graph: Graph,
    /// One entry for each value.
    pub constants: Vec<Option<Tensor>>,
}
