//! Ops that are a few others put together.

use crate::harness::{normal, table};
use railgrad::nn::AvgPoolOptions;
use railgrad::{Generator, Tensor};
use std::iter::Sum;

table! {
    unflatten: [normal([2, 6])] => |[x]| x.unflatten(-1, [-1, 2]).square();
    meshgrid: [normal([2]), normal([3])] => |[a, b]| {
        Tensor::stack(&Tensor::meshgrid(&[a, b]), 0).prod_dims(0, false)
    };
    diff: [normal([3, 4])] => |[x]| x.diff(0).square();
    unique: [normal([2, 3])] => |[x]| x.unique().square();
    logsigmoid: [normal([7])] => |[x]| (x * 4).logsigmoid();
    avg_pool1d: [normal([2, 2, 5])] => |[x]| {
        x.avg_pool1d_with(3, AvgPoolOptions::new().stride(2).padding(1)).square()
    };
    adaptive_avg_pool1d: [normal([2, 5])] => |[x]| x.adaptive_avg_pool1d(3) * x.adaptive_avg_pool1d(1);
    dropout2d: [normal([2, 3, 2, 2])] => |[x]| Generator::new(3).run(|| x.dropout2d(0.4)) * x;
    sum_of_tensors: [normal([2, 3]), normal([3])] => |[a, b]| <Tensor as Sum<_>>::sum([a, b, a].into_iter()).square();
}
