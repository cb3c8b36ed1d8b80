//! Comparisons, and the ops that choose between values.

use super::arithmetic::kernel;
use super::elementwise::{each, elementwise};
use crate::args::{Arg, arg, common_dtype};
use crate::autograd::Save::Input;
use crate::autograd::{Recording, Save};
use crate::backend::binary::{self, Binary, Comparison};
use crate::backend::{self, DType, Result, ensure, shape, ternary};
use crate::failure::Outcome;
use crate::{Operand, Tensor};

#[track_caller]
fn compare(name: &str, op: Comparison, operands: [Arg; 2], swapped: bool) -> Tensor {
    let dtype = common_dtype(&operands).or_panic_in(name);
    shape::broadcast(operands[0].dims(), operands[1].dims()).or_panic_in(name);
    let [a, b] = operands.map(Arg::into_input);
    let (a, b) = if swapped { (b, a) } else { (a, b) };
    Tensor::from_array(binary::compare(op, a, b, dtype).or_panic_in(name))
}

macro_rules! comparisons {
    ($($name:ident, $symbol:literal, $op:ident, $swapped:literal;)+) => {
        #[cfg_attr(feature = "tracing", crate::trace::ops)]
        impl Tensor {$(
            #[doc = concat!("`self ", $symbol, " other` for each element, as bools.")]
            #[track_caller]
            pub fn $name(&self, other: impl Operand) -> Tensor {
                compare(stringify!($name), Comparison::$op, [arg(self), arg(other)], $swapped)
            }
        )+}
    };
}

comparisons! {
    eq, "==", Eq, false;
    ne, "!=", Ne, false;
    lt, "<", Lt, false;
    le, "<=", Le, false;
    gt, ">", Lt, true;
    ge, ">=", Le, true;
}

#[track_caller]
fn choose(condition: &Tensor, operands: [Arg; 2]) -> Result<Tensor> {
    ensure!(
        condition.dtype() == DType::Bool,
        DType,
        "the condition must be bool, but is {}",
        condition.dtype()
    );
    let dtype = common_dtype(&operands)?;
    let recording = Recording::begin(&operands, [Save::Value(condition.array())]);
    let [a, b] = operands.map(Arg::into_input);
    let output = ternary::select(condition.array().into(), a, b, dtype)?;
    Ok(recording.finish("where_cond", output, |grad, [holds], needs| {
        each(grad, needs, |grad| holds.where_cond(grad, 0), |grad| holds.where_cond(0, grad))
    }))
}

/// The larger or the smaller of two operands, which share the gradient where they tie.
#[track_caller]
fn extreme(name: &'static str, op: Binary, a: Arg, b: Arg) -> Tensor {
    let rule = move |grad: Tensor, [a, b]: [Tensor; 2], needs| {
        let loses = |a: &Tensor, b: &Tensor| if op == Binary::Maximum { a.lt(b) } else { a.gt(b) };
        let shared = a.eq(&b).where_cond(&grad / 2, grad);
        each(
            shared,
            needs,
            |grad| loses(&a, &b).where_cond(0, grad),
            |grad| loses(&b, &a).where_cond(0, grad),
        )
    };
    elementwise(name, [a, b], kernel(op), [Input(0), Input(1)], rule).or_panic()
}

/// One side of a clamp. Unlike a tensor, a number takes the whole gradient on a tie.
#[track_caller]
fn bound(name: &'static str, op: Binary, x: Arg, limit: Arg) -> Tensor {
    let Arg::Number(number) = limit else { return extreme(name, op, x, limit) };
    let rule = move |grad, [x]: [Tensor; 1], _| {
        let is_inside = if op == Binary::Maximum { x.gt(number) } else { x.lt(number) };
        [Some(is_inside.where_cond(grad, 0)), None]
    };
    elementwise(name, [x, limit], kernel(op), [Input(0)], rule).or_panic()
}

#[track_caller]
fn clamp(x: &Tensor, min: Arg, max: Arg) -> Tensor {
    let kernel = |[x, min, max]: [backend::Input; 3], dtype| ternary::clamp(x, min, max, dtype);
    if let (&Arg::Number(low), &Arg::Number(high)) = (&min, &max) {
        let rule = move |grad, [x]: [Tensor; 1], _| {
            [Some((x.gt(low) * x.lt(high)).where_cond(grad, 0)), None, None]
        };
        return elementwise("clamp", [arg(x), min, max], kernel, [Input(0)], rule).or_panic();
    }
    let on_tie = [&min, &max].map(|bound| if bound.tensor().is_some() { 0.5 } else { 1.0 });
    let rule = move |grad: Tensor, [x, min, max]: [Tensor; 3], _| {
        let share = |wins: Tensor, bound, on_tie| {
            wins.where_cond(1.0, (x.eq(bound) * min.lt(&max)) * on_tie)
        };
        let to_min = share(x.lt(&min) * min.le(&max), &min, on_tie[0]);
        let to_max = share(x.gt(&max) + min.gt(&max), &max, on_tie[1]);
        [1 - &to_min - &to_max, to_min, to_max]
            .map(|share| Some(share.eq(0).where_cond(0, &grad * share)))
    };
    elementwise("clamp", [arg(x), min, max], kernel, [Input(0), Input(1), Input(2)], rule)
        .or_panic()
}

#[cfg_attr(feature = "tracing", crate::trace::ops)]
impl Tensor {
    /// `if_true` where this bool tensor holds and `if_false` elsewhere: PyTorch's `where`.
    ///
    /// ```
    /// # use railgrad::Tensor;
    /// let x = Tensor::from([-2.0, 3.0]);
    /// assert_eq!(x.gt(0).where_cond(&x, 0.5).data(), [0.5, 3.0]);
    /// ```
    #[doc(alias("where"))]
    #[track_caller]
    pub fn where_cond(&self, if_true: impl Operand, if_false: impl Operand) -> Tensor {
        choose(self, [arg(if_true), arg(if_false)]).or_panic_in("where_cond")
    }

    /// The larger of each pair, or NaN if either is. On a tie each gets half the gradient.
    #[track_caller]
    pub fn maximum(&self, other: impl Operand) -> Tensor {
        extreme("maximum", Binary::Maximum, arg(self), arg(other))
    }

    /// The smaller of each pair, or NaN if either is. On a tie each gets half the gradient.
    #[track_caller]
    pub fn minimum(&self, other: impl Operand) -> Tensor {
        extreme("minimum", Binary::Minimum, arg(self), arg(other))
    }

    /// Each element, raised to `min` and then lowered to `max`. NaN stays NaN.
    ///
    /// Exactly on a bound, the gradient is 0 if the bound is a number, and half if it is a tensor.
    #[doc(alias("clip", "hardtanh", "relu6"))]
    #[track_caller]
    pub fn clamp(&self, min: impl Operand, max: impl Operand) -> Tensor {
        clamp(self, arg(min), arg(max))
    }

    /// [`clamp`](Self::clamp) without an upper bound.
    #[track_caller]
    pub fn clamp_min(&self, min: impl Operand) -> Tensor {
        bound("clamp_min", Binary::Maximum, arg(self), arg(min))
    }

    /// [`clamp`](Self::clamp) without a lower bound.
    #[track_caller]
    pub fn clamp_max(&self, max: impl Operand) -> Tensor {
        bound("clamp_max", Binary::Minimum, arg(self), arg(max))
    }
}
