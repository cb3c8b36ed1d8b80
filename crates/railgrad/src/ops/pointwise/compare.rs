//! Comparisons, and the ops that choose between values.

use super::arithmetic::kernel;
use crate::args::{Arg, Place, admit, arg, common_dtype, is_whole, place, whole};
use crate::autograd::Save::Input;
use crate::autograd::{Recording, Save};
use crate::backend::binary::{self, Binary, Comparison};
use crate::backend::dtype::{computing, integers_of, is_integral, promote};
use crate::backend::{self, DType, Result, Scalar, copy, ensure, shape, ternary};
use crate::failure::Outcome;
use crate::ops::elementwise::{each, elementwise};
use crate::{Operand, Tensor};
use std::ops::RangeInclusive;

/// What a comparison of integers with a number comes to.
enum Question {
    /// The same answer for every integer of the dtype.
    Settled(bool),
    /// The same comparison with an integer that the dtype holds.
    Against(i64),
}

/// Compares the `integers` of a dtype with the exact value of `number`, which is on the left if
/// `swapped`.
fn by_value(
    op: Comparison,
    swapped: bool,
    number: Scalar,
    integers: RangeInclusive<i128>,
) -> Question {
    let is_equality = matches!(op, Comparison::Eq | Comparison::Ne);
    let rounds_up = matches!((op, swapped), (Comparison::Lt, false) | (Comparison::Le, true));
    let limit = whole(number, if rounds_up { f64::ceil } else { f64::floor });
    let is_comparable = if is_equality { is_whole(number) } else { !number.to::<f64>().is_nan() };
    match op {
        _ if is_comparable && integers.contains(&limit) => Question::Against(limit as i64),
        Comparison::Eq => Question::Settled(false),
        Comparison::Ne => Question::Settled(true),
        _ => Question::Settled(is_comparable && (limit > *integers.end()) != swapped),
    }
}

fn compare(op: Comparison, [x, mut other]: [Arg; 2], swapped: bool) -> Result<Tensor> {
    shape::broadcast(x.dims(), other.dims())?;
    let own = x.dtype();
    let dtype = match (&other, integers_of(own)) {
        (&Arg::Number(number), Some(integers)) if !number.dtype().is_complex() => {
            // The wider unsigned dtypes compare with floats only, and `i64` holds all but the last.
            let is_cast = number.dtype().is_float() && matches!(own, DType::U16 | DType::U32);
            let dtype = if is_cast { DType::I64 } else { own };
            computing(dtype)?;
            match by_value(op, swapped, number, integers) {
                Question::Against(limit) => other = arg(limit),
                Question::Settled(holds) => {
                    return copy::full(x.dims(), holds.into(), DType::Bool).map(Tensor::from_array);
                }
            }
            dtype
        }
        // A 0-d integer is not wrapped to a narrower dtype.
        (_, Some(_)) if is_integral(other.dtype()) => promote(own, other.dtype())?,
        _ => common_dtype(&[x.borrow(), other.borrow()])?,
    };
    let [a, b] = [x, other].map(Arg::into_input);
    let (a, b) = if swapped { (b, a) } else { (a, b) };
    binary::compare(op, a, b, dtype).map(Tensor::from_array)
}

macro_rules! comparisons {
    ($($name:ident, $symbol:literal, $op:ident, $swapped:literal;)+) => {
        #[cfg_attr(feature = "tracing", crate::trace::ops)]
        impl Tensor {$(
            #[doc = concat!("`self ", $symbol, " other` for each element, as bools.")]
            ///
            /// Integers compare with the exact value of a number. Floats round it to their dtype.
            #[track_caller]
            pub fn $name(&self, other: impl Operand) -> Tensor {
                compare(Comparison::$op, [arg(self), arg(other)], $swapped)
                    .or_panic_in(stringify!($name))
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
    operands.iter().try_for_each(|operand| operand.admit(dtype))?;
    let recording = Recording::begin(&operands, [Save::Value(condition.array())]);
    let [a, b] = operands.map(Arg::into_input);
    let output = ternary::select(condition.array().into(), a, b, dtype)?;
    Ok(recording.finish("where_cond", output, |grad, [holds], needs| {
        each(grad, needs, |grad| holds.where_cond(grad, 0), |grad| holds.where_cond(0, grad))
    }))
}

/// `limit` as the bound that `op` puts on `x` in `dtype`. One that lies past the dtype is refused if
/// it would be stored, and is otherwise that dtype's extreme.
fn as_bound<'a>(op: Binary, x: &Arg, limit: Arg<'a>, dtype: DType) -> Result<Arg<'a>> {
    let Some(number) = limit.number_for(dtype) else { return Ok(limit) };
    let is_lower = match (place(number, dtype), op) {
        (Place::Inside, _) => return Ok(limit),
        (Place::Below, Binary::Maximum) => true,
        (Place::Above, Binary::Minimum) => false,
        _ => return admit(number, dtype).map(|()| limit),
    };
    if let Some(integers) = integers_of(dtype) {
        return Ok(arg(*if is_lower { integers.start() } else { integers.end() } as i64));
    }
    // Of floats it binds only an infinity.
    let infinity = if is_lower { f64::NEG_INFINITY } else { f64::INFINITY };
    if x.tensor().is_some_and(|x| x.eq(infinity).any().item()) {
        admit(number, dtype)?;
    }
    Ok(limit)
}

/// The two operands of a maximum or a minimum, each [`as_bound`] for the other.
pub(super) fn bounds<'a>(op: Binary, a: Arg<'a>, b: Arg<'a>) -> Result<[Arg<'a>; 2]> {
    let dtype = common_dtype(&[a.borrow(), b.borrow()])?;
    let b = as_bound(op, &a, b, dtype)?;
    Ok([as_bound(op, &b, a, dtype)?, b])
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
    let operands = bounds(op, a, b).or_panic_in(name);
    elementwise(name, operands, kernel(op), [Input(0), Input(1)], rule).or_panic()
}

/// One side of a clamp. Unlike a tensor, a number takes the whole gradient on a tie.
#[track_caller]
fn bound(name: &'static str, op: Binary, x: Arg, limit: Arg) -> Tensor {
    let Arg::Number(number) = limit else { return extreme(name, op, x, limit) };
    let rule = move |grad, [x]: [Tensor; 1], _| {
        let is_inside = if op == Binary::Maximum { x.gt(number) } else { x.lt(number) };
        [Some(is_inside.where_cond(grad, 0)), None]
    };
    let operands = bounds(op, x, limit).or_panic_in(name);
    elementwise(name, operands, kernel(op), [Input(0)], rule).or_panic()
}

#[track_caller]
fn clamp(x: &Tensor, min: Arg, max: Arg) -> Tensor {
    let dtype = common_dtype(&[arg(x), min.borrow(), max.borrow()]).or_panic_in("clamp");
    arg(x).admit(dtype).or_panic_in("clamp");
    let min = as_bound(Binary::Maximum, &arg(x), min, dtype).or_panic_in("clamp");
    let max = as_bound(Binary::Minimum, &arg(x), max, dtype).or_panic_in("clamp");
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
    ///
    /// A number bounds by its value, also one past the dtype's range: `clamp(0, 256)` leaves `u8`s as
    /// they are.
    ///
    /// # Panics
    /// If a bound that does not fit the dtype would have to be stored.
    #[doc(alias = "clip")]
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
