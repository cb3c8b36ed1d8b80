//! Rust's operators on tensors.
//!
//! There is one blanket impl on the right and one float and one integer type on the left. More
//! would leave the type of `2.0 * &x` open, and break inference in users' programs.

use super::arithmetic::{add, div, mul, rem, sub};
use super::logic::{bitand, bitor, bitxor, not, shl, shr};
use super::unary::neg;
use crate::args::{Arg, arg, common_dtype};
use crate::backend::dtype::{floating, is_half, is_integral};
use crate::backend::{DType, Result};
use crate::failure::Outcome;
use crate::ops::widen::widen;
use crate::trace::span;
use crate::{Operand, Tensor};
use std::convert::identity;
use std::iter::Sum;
use std::ops::*;

/// `target = op(target, operand)`, keeping the shape and the dtype of `target`. `result` tells the
/// dtype that `op` gives from the operands' common one.
#[track_caller]
pub(crate) fn assign(
    name: &'static str,
    target: &mut Tensor,
    operand: Arg,
    op: fn(Arg, Arg) -> Result<Tensor>,
    result: fn(DType) -> DType,
) {
    span!(name, *target, operand);
    let own = target.dtype();
    let dtype = result(common_dtype(&[arg(&*target), operand.borrow()]).or_panic_in(name));
    target.check_assignment(target.dims(), &operand, dtype).or_panic_in(name);
    if dtype.is_float() && dtype == own && operand.dtype() != DType::Bool {
        target.replace_with(|target| op(arg(target), operand)).or_panic();
    } else {
        // The op may refuse these dtypes or values, and then `target` must stay as it was.
        let value = op(arg(&*target), operand).or_panic().to_dtype(own);
        target.replace_with(|_| Ok(value)).or_panic();
    }
}

/// The dtype of an op that gives no floats, and so refuses them.
fn whole(dtype: DType) -> DType {
    if is_integral(dtype) { dtype } else { DType::I64 }
}

macro_rules! operators {
    ($(
        $(#[$doc:meta])*
        $trait:ident $method:ident, $assign_trait:ident $assign_method:ident,
        [$($number:ty),+], $result:expr;
    )+) => {$(
        operators!(@impl $(#[$doc])* [R: Operand] Tensor, R, $trait $method);
        operators!(@impl $(#[$doc])* [R: Operand] &Tensor, R, $trait $method);
        $(
            operators!(@impl [] $number, Tensor, $trait $method);
            operators!(@impl [] $number, &Tensor, $trait $method);
        )+

        /// Keeps the tensor's shape and dtype. A tracked leaf can only be changed under no-grad.
        impl<R: Operand> $assign_trait<R> for Tensor {
            #[track_caller]
            fn $assign_method(&mut self, other: R) {
                assign(stringify!($assign_method), self, arg(other), $method, $result);
            }
        }
    )+};
    (@impl $(#[$doc:meta])* [$($generics:tt)*] $left:ty, $right:ty, $trait:ident $method:ident) => {
        $(#[$doc])*
        impl<$($generics)*> $trait<$right> for $left {
            type Output = Tensor;

            #[inline]
            #[track_caller]
            fn $method(self, other: $right) -> Tensor {
                let a = arg(self);
                let b = arg(other);
                span!(stringify!($method), a, b);
                $method(a, b).or_panic()
            }
        }
    };
}

operators! {
    Add add, AddAssign add_assign, [f64, i64], identity;
    Sub sub, SubAssign sub_assign, [f64, i64], identity;
    Mul mul, MulAssign mul_assign, [f64, i64], identity;
    Div div, DivAssign div_assign, [f64, i64], floating;
    /// [`Tensor::remainder`]: the sign is the divisor's, as in PyTorch and unlike with Rust's numbers.
    Rem rem, RemAssign rem_assign, [f64, i64], identity;
    /// [`Tensor::bitwise_and`]
    BitAnd bitand, BitAndAssign bitand_assign, [i64], whole;
    /// [`Tensor::bitwise_or`]
    BitOr bitor, BitOrAssign bitor_assign, [i64], whole;
    /// [`Tensor::bitwise_xor`]
    BitXor bitxor, BitXorAssign bitxor_assign, [i64], whole;
    /// [`Tensor::bitwise_left_shift`]
    Shl shl, ShlAssign shl_assign, [i64], whole;
    /// [`Tensor::bitwise_right_shift`]
    Shr shr, ShrAssign shr_assign, [i64], whole;
}

macro_rules! prefixes {
    ($($trait:ident $method:ident for $operand:ty;)+) => {$(
        impl $trait for $operand {
            type Output = Tensor;

            #[track_caller]
            fn $method(self) -> Tensor {
                span!(stringify!($method), self);
                $method(arg(self))
            }
        }
    )+};
}

prefixes! {
    Neg neg for Tensor;
    Neg neg for &Tensor;
    Not not for Tensor;
    Not not for &Tensor;
}

macro_rules! sums {
    ($($item:ty),+) => {$(
        /// The tensors added up with `+`, as by Python's `sum`. No tensors give a 0-d `f32` zero.
        /// Halves of one dtype are added in `f32`, so that a long sum does not stall.
        impl<'a> Sum<$item> for Tensor {
            #[track_caller]
            fn sum<I: Iterator<Item = $item>>(terms: I) -> Tensor {
                let mut terms = terms.peekable();
                let mut total = terms.next().map_or_else(|| 0.0.into(), |first| first.to_owned());
                let dtype = total.dtype();
                if is_half(dtype) {
                    while let Some(term) = terms.next_if(|term| term.dtype() == dtype) {
                        total = add(arg(widen(total)), arg(widen(term.to_owned()))).or_panic();
                    }
                    total = total.to_dtype(dtype);
                }
                for term in terms {
                    total = add(arg(total), arg(term)).or_panic();
                }
                total
            }
        }
    )+};
}

sums!(Tensor, &'a Tensor);
