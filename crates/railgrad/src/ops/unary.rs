//! Functions of one element.

use super::elementwise::elementwise;
use crate::Tensor;
use crate::args::Arg;
use crate::autograd::Save::{Input, Output};
use crate::autograd::{Save, cast, record};
use crate::backend::DType;
use crate::backend::unary::{self, Elementary, Unary};
use crate::failure::Outcome;

#[track_caller]
pub(super) fn neg(x: Arg) -> Tensor {
    assert!(x.dtype() != DType::Bool, "neg: bools have no negative; cast them with `to_dtype`");
    elementwise("neg", [x], |[x], _| unary::unary(Unary::Neg, x), [], |grad, [], _| [Some(-grad)])
        .or_panic()
}

impl Tensor {
    /// An op that keeps the dtype.
    #[track_caller]
    pub(super) fn unary<const K: usize>(
        &self,
        name: &'static str,
        op: Unary,
        saves: [Save; K],
        rule: impl Fn(Tensor, [Tensor; K]) -> Tensor + Send + Sync + 'static,
    ) -> Tensor {
        record(name, self, unary::unary(op, self.array().into()).or_panic_in(name), saves, rule)
    }

    /// An op whose results are floats.
    #[track_caller]
    pub(super) fn elementary<const K: usize>(
        &self,
        name: &'static str,
        op: Elementary,
        saves: [Save; K],
        rule: impl Fn(Tensor, [Tensor; K]) -> Tensor + Send + Sync + 'static,
    ) -> Tensor {
        record(
            name,
            self,
            unary::elementary(op, self.array().into()).or_panic_in(name),
            saves,
            rule,
        )
    }

    /// The elements cast to `dtype`: floats truncate to integers, integers wrap, and floats round to
    /// nearest even. Gradients pass between float dtypes.
    #[track_caller]
    pub fn to_dtype(&self, dtype: DType) -> Tensor {
        if dtype == self.dtype() { self.clone() } else { cast(self, dtype).or_panic_in("to_dtype") }
    }

    /// The absolute value of each element. The gradient at 0 is 0.
    #[track_caller]
    pub fn abs(&self) -> Tensor {
        self.unary("abs", Unary::Abs, [Input(0)], |grad, [x]| grad * x.sign())
    }

    /// -1, 0 or 1 for each element; 0 for NaN.
    #[track_caller]
    pub fn sign(&self) -> Tensor {
        self.unary("sign", Unary::Sign, [], |grad, []| grad.zeros_like())
    }

    /// The square root of each element, correctly rounded; integers give `f32`.
    #[track_caller]
    pub fn sqrt(&self) -> Tensor {
        self.elementary("sqrt", Elementary::Sqrt, [Output], |grad, [y]| grad / (y * 2))
    }

    /// `e` to the power of each element; integers give `f32`.
    #[track_caller]
    pub fn exp(&self) -> Tensor {
        self.elementary("exp", Elementary::Exp, [Output], |grad, [y]| grad * y)
    }

    /// The natural logarithm of each element; integers give `f32`.
    #[track_caller]
    pub fn log(&self) -> Tensor {
        self.elementary("log", Elementary::Log, [Input(0)], |grad, [x]| grad / x)
    }
}
