//! Statistics, products, scans and ops that pick by order.

use crate::harness::{normal, table};
use railgrad::{SortOptions, Tensor, TopkOptions, VarOptions};

/// Lines with no zero, with one and with several, in each direction.
fn with_zeros() -> Tensor {
    normal([4, 4]) * Tensor::from([[1, 1, 1, 1], [1, 0, 1, 1], [0, 1, 0, 1], [0, 1, 0, 0]])
}

table! {
    var: [normal([2, 3, 2])] => |[x]| x.var_dims([0, -1], false) * x.var();
    var_of_long_lines: [normal([2, 33])] => |[x]| x.var_with(1, true, VarOptions::new().correction(0));
    std: [normal([3, 4])] => |[x]| x.std_dims(0, false) * x.std();
    norm: [normal([3, 4])] => |[x]| x.norm_dims(1, true) * x.norm();
    vector_norm: [normal([3, 4])] => |[x]| {
        let orders = [0.0, 0.5, 1.0, 3.0, -1.5, f64::INFINITY, f64::NEG_INFINITY];
        Tensor::stack(&orders.map(|order| x.vector_norm_dims(order, 0, false)), 0)
    };
    logsumexp: [normal([2, 3, 2])] => |[x]| x.logsumexp_dims([2, 0], true) * x.logsumexp();
    nansum: [normal([2, 3])] => |[x]| (x * 2 + Tensor::from([0.0, f32::NAN, 0.0])).nansum_dims(1, false).square();
    prod: [normal([2, 3, 2])] => |[x]| x.prod_dims([2, 0], false) + x.prod();
    prod_with_zeros: [with_zeros()] => |[x]| x.prod_dims(0, false) + x.prod_dims(1, true);
    prod_of_nothing: [normal([2, 0])] => |[x]| x.prod_dims(1, false);
    cumsum: [normal([3, 4])] => |[x]| x.cumsum(0) * x.cumsum(-1);
    cumprod: [normal([2, 3, 2])] => |[x]| x.cumprod(1) + x.cumprod(-1);
    cumprod_with_zeros: [with_zeros()] => |[x]| x.cumprod(0) + x.cumprod(1);
    cumprod_of_nothing: [normal([2, 0])] => |[x]| x.cumprod(0) + x.cumprod(1);
    running_extremes: [normal([3, 4])] => |[x]| x.cummax(0).0 * x.cummin(1).0;
    extremes_with_positions: [normal([3, 4])] => |[x]| x.max_dim(0, false).0 * x.min_dim(1, true).0;
    median: [normal([3, 4])] => |[x]| x.median_dim(1, false).0 * x.median();
    sort: [normal([3, 4])] => |[x]| x.sort().0 * x.sort_with(SortOptions::new().dim(0).descending(true)).0;
    topk: [normal([3, 3])] => |[x]| x.topk(2).0 * x.topk_with(2, TopkOptions::new().dim(0).largest(false)).0.t();
    of_one_number: [normal([])] => |[x]| x.prod() * x.cumprod(0) * x.cumsum(-1) + x.sort().0 * x.norm() + x.median();
}
