//! Further activations, norms and layers.

use crate::harness::{between, normal, table};
use railgrad::nn::{InstanceNormOptions, LocalResponseOptions, PairwiseDistanceOptions};

table! {
    celu: [normal([2, 5])] => |[x]| x.celu(0.7);
    softsign: [normal([2, 5])] => |[x]| x.softsign();
    tanhshrink: [normal([2, 5])] => |[x]| x.tanhshrink();
    relu6: [between(-4.0, 10.0, [2, 5])] => |[x]| x.relu6().pow(2);
    hardtanh: [normal([2, 5])] => |[x]| x.hardtanh(-0.3, 0.7).pow(2);
    threshold: [normal([2, 5])] => |[x]| x.threshold(0.2, 3.0).pow(2);
    hardshrink: [normal([2, 5])] => |[x]| x.hardshrink(0.5).pow(2);
    softshrink: [normal([2, 5])] => |[x]| x.softshrink(0.5).pow(2);
    prelu: [normal([2, 3, 2]), normal([3])] => |[x, w]| x.prelu(w).pow(2);
    prelu_shared: [normal([5]), normal([1])] => |[x, w]| x.prelu(w).pow(2);
    instance_norm: [normal([2, 2, 3, 2])] => |[x]| x.instance_norm();
    instance_norm_affine: [normal([2, 3, 4]), normal([3]), normal([3])] => |[x, w, b]| {
        x.instance_norm_with(InstanceNormOptions::new().weight(w).bias(b)).0
    };
    local_response_norm: [normal([2, 5, 3])] => |[x]| x.local_response_norm_with(4, LocalResponseOptions::new().alpha(0.8));
    bilinear: [normal([2, 3]), normal([2, 4]), normal([2, 3, 4]), normal([2])] => |[x, y, w, b]| x.bilinear(y, w, Some(b));
    pairwise_distance: [normal([2, 3]), normal([3])] => |[x, y]| x.pairwise_distance_with(y, PairwiseDistanceOptions::new().p(3.0));
}
