//! Fused expressions.

use crate::harness::{between, normal, table};
use railgrad::{Tensor, fuse};

table! {
    snake: [normal([2, 3, 4]), between(0.5, 2.0, [3, 1])] => |[x, a]| {
        fuse!(#[compile] |x, a| x + (a * x).sin().square() / (a + 1e-9)).call(x, a)
    };
    cell: [normal([2, 3]), normal([3]), normal([2, 3])] => |[gate, input, state]| {
        let step = fuse!(|gate, input, state, rate| {
            let state = state.lerp(input.tanh(), gate.sigmoid() * rate);
            (state.tanh() * gate.gelu(), state)
        });
        let (output, state) = step.call(gate, input, state, 0.75);
        Tensor::cat(&[output, state], 0)
    };
    branches: [normal([5]), normal([])] => |[x, y]| {
        fuse!(|x, y| if x > y { (x - y).exp() } else { x * y }).call(x, y)
    };
}
