//! Activation functions.

use crate::Tensor;
use crate::autograd::Save::Output;
use crate::autograd::is_grad_enabled;
use crate::backend::Input;
use crate::backend::binary::{Derivative, derivative};
use crate::backend::unary::{Elementary, Unary};
use crate::failure::Outcome;

/// A backward rule that is one fused pass, or its `composed` twin when the pass is being recorded.
fn fused(
    op: Derivative,
    composed: fn(Tensor, Tensor) -> Tensor,
) -> impl Fn(Tensor, [Tensor; 1]) -> Tensor {
    move |grad, [saved]| {
        if is_grad_enabled() {
            return composed(grad, saved);
        }
        let dtype = grad.dtype();
        let [grad, saved] = [grad, saved].map(|tensor| Input::Owned(tensor.into_array()));
        Tensor::from_array(derivative(op, grad, saved, dtype).or_panic_in("backward"))
    }
}

impl Tensor {
    /// Each element, or 0 where it is negative. NaN stays NaN, and the gradient at 0 is 0.
    #[track_caller]
    pub fn relu(&self) -> Tensor {
        let rule = fused(Derivative::Relu, |grad, y| y.le(0).where_cond(0, grad));
        self.unary("relu", Unary::Relu, [Output], rule)
    }

    /// The hyperbolic tangent of each element; integers give `f32`. Within 2.5 ULP.
    ///
    /// ```
    /// # use railgrad::Tensor;
    /// assert_eq!(Tensor::from([0.0, f32::INFINITY]).tanh().data(), [0.0, 1.0]);
    /// ```
    #[track_caller]
    pub fn tanh(&self) -> Tensor {
        let rule = fused(Derivative::Tanh, |grad, y| grad * (1.0 - &y * &y));
        self.elementary("tanh", Elementary::Tanh, [Output], rule)
    }

    /// `1 / (1 + exp(-x))` of each element; integers give `f32`. Within 2.5 ULP.
    #[track_caller]
    pub fn sigmoid(&self) -> Tensor {
        let rule = fused(Derivative::Sigmoid, |grad, y| grad * (1.0 - &y) * y);
        self.elementary("sigmoid", Elementary::Sigmoid, [Output], rule)
    }
}
