//! The gradients of `relu`, `tanh` and `sigmoid`, whose slopes follow from their results.
//!
//! They are ops of one pass that are each other's derivatives, so a gradient that is differentiated
//! again, as in a physics-informed network, takes few passes at any order.

use crate::Tensor;
use crate::args::arg;
use crate::autograd::Save::{Input, InputFor};
use crate::backend::binary::{Derivative, derivative};
use crate::backend::ternary::{Line, product_with_line};
use crate::failure::Outcome;
use crate::ops::elementwise::elementwise;

/// `grad` times the slope of `op` where its result is `y`.
pub(super) fn times_slope(op: Derivative, grad: Tensor, y: Tensor) -> Tensor {
    // The derivative of the slope with respect to `y`.
    let (name, bend) = match op {
        Derivative::Relu => ("relu_backward", None),
        Derivative::Tanh => ("tanh_backward", Some(Line { level: 0.0, slope: -2.0 })),
        Derivative::Sigmoid => ("sigmoid_backward", Some(Line { level: 1.0, slope: -2.0 })),
    };
    let y = if bend.is_none() && y.requires_grad() { y.detach() } else { y };
    let kernel = |[grad, y]: [_; 2], dtype| derivative(op, grad, y, dtype);
    let rule = move |outer: Tensor, [grad, y]: [Tensor; 2], needs: [bool; 2]| {
        let bend = bend.filter(|_| needs[1]);
        let of_y = bend.map(|bend| times_line(bend, [grad, outer.clone(), y.clone()]));
        [needs[0].then(|| times_slope(op, outer, y)), of_y]
    };
    elementwise(name, [arg(grad), arg(y)], kernel, [InputFor(0, 1), Input(1)], rule).or_panic()
}

/// `a * b * line(y)`
fn times_line(line: Line, operands: [Tensor; 3]) -> Tensor {
    let kernel = |operands, dtype| product_with_line(operands, line, dtype);
    let rule = move |outer: Tensor, [a, b, y]: [Tensor; 3], needs: [bool; 3]| {
        let rise = Line { level: 0.0, slope: line.slope };
        let of_y = needs[2].then(|| times_line(rise, [outer.clone(), a.clone(), b.clone()]));
        let of_b = needs[1].then(|| times_line(line, [a, outer.clone(), y.clone()]));
        [needs[0].then(|| times_line(line, [b, outer, y])), of_b, of_y]
    };
    let saves = [Input(0), Input(1), Input(2)];
    elementwise("slope_backward", operands.map(arg), kernel, saves, rule).or_panic()
}
