//! Rust's operators on tensors.
//!
//! There is one blanket impl on the right and one float and one integer type on the left. More
//! would leave the type of `2.0 * &x` open, and break inference in users' programs.

use super::arithmetic::{add, div, mul, sub};
use super::unary::neg;
use crate::args::{Arg, arg, common_dtype};
use crate::backend::dtype::floating;
use crate::backend::{DType, Result};
use crate::failure::Outcome;
use crate::{Operand, Tensor};
use std::convert::identity;
use std::ops::*;

/// `target = op(target, operand)`, keeping the shape and the dtype of `target`. `result` tells the
/// dtype that `op` gives from the operands' common one.
#[track_caller]
pub(super) fn assign(
    name: &str,
    target: &mut Tensor,
    operand: Arg,
    op: fn(Arg, Arg) -> Result<Tensor>,
    result: fn(DType) -> DType,
) {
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

macro_rules! operators {
    ($($trait:ident $method:ident, $assign_trait:ident $assign_method:ident, $result:expr;)+) => {$(
        operators!(@impl [R: Operand] Tensor, R, $trait $method);
        operators!(@impl [R: Operand] &Tensor, R, $trait $method);
        operators!(@impl [] f64, Tensor, $trait $method);
        operators!(@impl [] f64, &Tensor, $trait $method);
        operators!(@impl [] i64, Tensor, $trait $method);
        operators!(@impl [] i64, &Tensor, $trait $method);

        /// Keeps the tensor's shape and dtype. A tracked leaf can only be changed under no-grad.
        impl<R: Operand> $assign_trait<R> for Tensor {
            #[track_caller]
            fn $assign_method(&mut self, other: R) {
                assign(stringify!($assign_method), self, arg(other), $method, $result);
            }
        }
    )+};
    (@impl [$($generics:tt)*] $left:ty, $right:ty, $trait:ident $method:ident) => {
        impl<$($generics)*> $trait<$right> for $left {
            type Output = Tensor;

            #[inline]
            #[track_caller]
            fn $method(self, other: $right) -> Tensor {
                $method(arg(self), arg(other)).or_panic()
            }
        }
    };
}

operators! {
    Add add, AddAssign add_assign, identity;
    Sub sub, SubAssign sub_assign, identity;
    Mul mul, MulAssign mul_assign, identity;
    Div div, DivAssign div_assign, floating;
}

impl Neg for Tensor {
    type Output = Tensor;

    #[track_caller]
    fn neg(self) -> Tensor {
        neg(arg(self))
    }
}

impl Neg for &Tensor {
    type Output = Tensor;

    #[track_caller]
    fn neg(self) -> Tensor {
        neg(arg(self))
    }
}
