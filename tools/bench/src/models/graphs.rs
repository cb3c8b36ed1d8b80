//! Networks on graphs.

use super::Step;
use super::data::{data, init, ints};
use super::parts::{descend, param};
use railgrad::nn::{Linear, Param};
use railgrad::prelude::*;
use railgrad::sparse::CsrMatrix;

const NODES: usize = 20_000;
const EDGES: usize = 200_000;

struct Graph {
    features: Tensor,
    labels: Tensor,
    /// The node that each edge leaves.
    from: Tensor,
    /// The node that each edge enters.
    to: Tensor,
}

impl Graph {
    fn new() -> Self {
        Self {
            features: data(1, &[NODES, 128]),
            labels: ints(2, 16, &[NODES]),
            from: ints(3, NODES, &[EDGES]),
            to: ints(4, NODES, &[EDGES]),
        }
    }

    /// For each edge, one over the geometric mean of the degrees of its ends.
    fn weights(&self) -> Tensor {
        let scale = (self.to.bincount(NODES) + 1.0).rsqrt();
        scale.index_select(0, &self.from) * scale.index_select(0, &self.to)
    }

    /// For each node, the sum of the messages on the edges that enter it.
    fn sum(&self, messages: &Tensor) -> Tensor {
        Tensor::zeros([&[NODES], &messages.dims()[1..]].concat()).index_add(0, &self.to, messages)
    }
}

/// Two layers, after each of which `spread` sends the features along the edges.
fn graph_convolution(graph: Graph, spread: impl Fn(&Graph, &Tensor) -> Tensor + 'static) -> Step {
    let layers = init([Linear::new(128, 64), Linear::new(64, 16)]);
    let mut optimizer = optim::Adam::new(layers.parameters(), 1e-2);
    Box::new(move || {
        let hidden = spread(&graph, &layers[0].forward(&graph.features)).relu();
        let logits = spread(&graph, &layers[1].forward(&hidden));
        descend(&mut optimizer, logits.cross_entropy(&graph.labels))
    })
}

pub fn gcn() -> Step {
    let graph = Graph::new();
    let weights = graph.weights().unsqueeze(1);
    graph_convolution(graph, move |graph, x| {
        graph.sum(&(x.index_select(0, &graph.from) * &weights))
    })
}

pub fn gcn_spmm() -> Step {
    let graph = Graph::new();
    let matrix = CsrMatrix::from_edges(&graph.to, &graph.from, &graph.weights(), [NODES; 2]);
    graph_convolution(graph, move |_, x| matrix.matmul(x))
}

#[derive(Module)]
struct GraphAttention {
    left: Param,
    right: Param,
    project: Linear,
    head: Linear,
}

pub fn gat() -> Step {
    let model = init(GraphAttention {
        left: param(&[4, 8]),
        right: param(&[4, 8]),
        project: Linear::new(128, 32),
        head: Linear::new(32, 16),
    });
    let mut optimizer = optim::Adam::new(model.parameters(), 1e-2);
    let graph = Graph::new();
    Box::new(move || {
        let Graph { features, labels, from, to } = &graph;
        let heads = model.project.forward(features).reshape([NODES, 4, 8]);
        let score = |side: &Param| (&heads * side.get()).sum_dims(-1, false);
        let scores =
            score(&model.left).index_select(0, from) + score(&model.right).index_select(0, to);
        let scores = scores.leaky_relu(0.2);
        let index = to.unsqueeze(1).expand([-1, 4]);
        let lowest = Tensor::full([NODES, 4], f64::NEG_INFINITY);
        let best =
            lowest.scatter_reduce(0, &index, &scores.detach(), railgrad::ScatterReduction::Amax);
        let terms = (scores - best.index_select(0, to)).exp();
        let weights = &terms / graph.sum(&terms).index_select(0, to);
        let mixed = graph.sum(&(heads.index_select(0, from) * weights.unsqueeze(-1)));
        let logits = model.head.forward(&mixed.flatten_dims(1, -1).elu(1.0));
        descend(&mut optimizer, logits.cross_entropy(labels))
    })
}
