//! The products beside `matmul`.

use crate::harness::{normal, table};
use railgrad::{AddmmOptions, Tensor};

table! {
    bmm: [normal([2, 2, 3]), normal([2, 3, 1])] => |[a, b]| a.bmm(b);
    addmm: [normal([2]), normal([2, 3]), normal([3, 2])] => |[x, a, b]| x.addmm(a, b);
    addmm_with_factors: [normal([2, 1]), normal([2, 3]), normal([3, 2])] => |[x, a, b]| {
        let options = AddmmOptions::new().alpha(-1.5);
        x.addmm_with(a, b, options.beta(0.5)) * x.addmm_with(a, b, options.beta(0))
    };
    dot: [normal([3]), normal([3])] => |[a, b]| a.dot(b);
    outer: [normal([2]), normal([3])] => |[a, b]| a.outer(b);
    tensordot: [normal([2, 3, 2]), normal([2, 2, 1])] => |[a, b]| a.tensordot(b, [2, 1], [0, 2]);
    trace: [normal([2, 3])] => |[x]| x.trace();
    einsum_of_one: [normal([2, 3, 2, 2])] => |[x]| Tensor::einsum("ijik->ki", &[x]);
    einsum_of_batches: [normal([2, 1, 2, 3]), normal([2, 2, 3])] => |[a, b]| Tensor::einsum("...qd,...kd->...kq", &[a, b]);
    einsum_of_three: [normal([2, 3]), normal([2, 3, 2]), normal([2, 2])] => |[a, b, c]| Tensor::einsum("bi,oij,bj->bo", &[a, b, c]);
}
