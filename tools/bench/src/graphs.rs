//! The workloads of graphs and point clouds: aggregating messages, and distances between all pairs.

use crate::{Call, Workload, call, rand, with_backward};
use railgrad::ScatterReduction::{self, Amax, Mean, Sum};
use railgrad::{ScatterReduceOptions, Tensor};

const NODES: usize = 20_000;
const EDGES: usize = 300_000;

pub const WORKLOADS: &[Workload] = &[
    ("scatter_reduce/amax_1", || forward(aggregate(Amax, 1))),
    ("scatter_reduce/amax_1+backward", || backward(aggregate(Amax, 1))),
    ("scatter_reduce/amax_4", || forward(aggregate(Amax, 4))),
    ("scatter_reduce/amax_4+backward", || backward(aggregate(Amax, 4))),
    ("scatter_reduce/amax_64", || forward(aggregate(Amax, 64))),
    ("scatter_reduce/amax_64+backward", || backward(aggregate(Amax, 64))),
    ("scatter_reduce/mean_1", || forward(aggregate(Mean, 1))),
    ("scatter_reduce/mean_1+backward", || backward(aggregate(Mean, 1))),
    ("scatter_reduce/mean_4", || forward(aggregate(Mean, 4))),
    ("scatter_reduce/mean_4+backward", || backward(aggregate(Mean, 4))),
    ("scatter_reduce/mean_64", || forward(aggregate(Mean, 64))),
    ("scatter_reduce/mean_64+backward", || backward(aggregate(Mean, 64))),
    ("scatter_reduce/sum_1", || forward(aggregate(Sum, 1))),
    ("scatter_reduce/sum_1+backward", || backward(aggregate(Sum, 1))),
    ("scatter_reduce/sum_4", || forward(aggregate(Sum, 4))),
    ("scatter_reduce/sum_4+backward", || backward(aggregate(Sum, 4))),
    ("scatter_reduce/sum_64", || forward(aggregate(Sum, 64))),
    ("scatter_reduce/sum_64+backward", || backward(aggregate(Sum, 64))),
    ("cdist/2000x128", || forward(cdist(2000, 128, 2.0))),
    ("cdist/2000x128+backward", || backward(cdist(2000, 128, 2.0))),
    ("cdist/512x768", || forward(cdist(512, 768, 2.0))),
    ("cdist/512x768+backward", || backward(cdist(512, 768, 2.0))),
    ("cdist/4096x3", || forward(cdist(4096, 3, 2.0))),
    ("cdist/4096x3+backward", || backward(cdist(4096, 3, 2.0))),
    ("cdist/p1_1000x64", || forward(cdist(1000, 64, 1.0))),
    ("cdist/p1_1000x64+backward", || backward(cdist(1000, 64, 1.0))),
];

/// An op, and the inputs that it has gradients for.
struct Job<const N: usize, F> {
    inputs: [Tensor; N],
    op: F,
}

fn forward<const N: usize>(job: Job<N, impl Fn(&[Tensor; N]) -> Tensor + 'static>) -> Call {
    call(job.inputs, job.op)
}

fn backward<const N: usize>(job: Job<N, impl Fn(&[Tensor; N]) -> Tensor + 'static>) -> Call {
    with_backward(job.inputs, job.op)
}

/// Messages of a `width` go to random nodes, through an expanded index as in PyTorch Geometric.
fn aggregate(reduction: ScatterReduction, width: usize) -> Job<1, impl Fn(&[Tensor; 1]) -> Tensor> {
    let to = Tensor::randint(0, NODES as i64, [EDGES, 1]).expand([EDGES, width]);
    let nodes = Tensor::zeros([NODES, width]);
    let options = ScatterReduceOptions::new().include_self(reduction == Sum);
    let op = move |[messages]: &[Tensor; 1]| {
        nodes.scatter_reduce_with(0, &to, messages, reduction, options)
    };
    Job { inputs: [rand([EDGES, width])], op }
}

fn cdist(points: usize, width: usize, p: f64) -> Job<2, impl Fn(&[Tensor; 2]) -> Tensor> {
    let op = move |[a, b]: &[Tensor; 2]| a.cdist_with(b, p);
    Job { inputs: [rand([points, width]), rand([points, width])], op }
}
