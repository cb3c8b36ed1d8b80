//! Complex ops, between real pairs: what they give for those is the whole of their convention.

use crate::harness::{normal, table};
use railgrad::Tensor;

table! {
    view_as_complex: [normal([3, 2])] => |[x]| x.view_as_complex().view_as_real().square();
    parts: [normal([2, 3, 2])] => |[x]| x.view_as_complex().real() * x.view_as_complex().imag();
    complex: [normal([2, 3]), normal([3])] => |[re, im]| Tensor::complex(re, im).view_as_real().square();
}
