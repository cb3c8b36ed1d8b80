//! Functions of bits and of truth values. None has a gradient.

use crate::args::{Arg, arg, common_dtype};
use crate::backend::logic::{Bitwise, bitwise, shift};
use crate::backend::{DType, Result};
use crate::failure::Outcome;
use crate::{Operand, Tensor};

#[track_caller]
fn logical(name: &str, op: Bitwise, a: Arg, b: Arg) -> Tensor {
    Tensor::from_array(bitwise(op, a.into_input(), b.into_input(), DType::Bool).or_panic_in(name))
}

#[track_caller]
pub(crate) fn not(x: Arg) -> Tensor {
    let dtype = x.dtype();
    let flipped = bitwise(Bitwise::Xor, x.into_input(), arg(-1).into_input(), dtype);
    Tensor::from_array(flipped.or_panic_in("bitwise_not"))
}

/// Each row is a method, the function behind its operator, and its kernel.
macro_rules! bit_ops {
    ($($(#[$doc:meta])+ $name:ident, $operator:ident, $kernel:ident($op:expr);)+) => {$(
        pub(crate) fn $operator(a: Arg, b: Arg) -> Result<Tensor> {
            common_dtype(&[a.borrow(), b.borrow()])
                .and_then(|dtype| $kernel($op, a.into_input(), b.into_input(), dtype))
                .map(Tensor::from_array)
                .in_op(stringify!($name))
        }

        #[cfg_attr(feature = "tracing", crate::trace::ops)]
        impl Tensor {
            $(#[$doc])+
            #[track_caller]
            pub fn $name(&self, other: impl Operand) -> Tensor {
                $operator(arg(self), arg(other)).or_panic()
            }
        }
    )+};
}

bit_ops! {
    /// `self & other`, of integers or bools.
    ///
    /// ```
    /// # use railgrad::Tensor;
    /// let x = Tensor::from([1, 5, 9]);
    /// assert_eq!((x.gt(2) & !x.eq(9)).to_vec::<bool>(), [false, true, false]);
    /// assert_eq!((x & 0b1100).to_vec::<i64>(), [0, 4, 8]);
    /// ```
    bitwise_and, bitand, bitwise(Bitwise::And);
    /// `self | other`, of integers or bools.
    bitwise_or, bitor, bitwise(Bitwise::Or);
    /// `self ^ other`, of integers or bools.
    bitwise_xor, bitxor, bitwise(Bitwise::Xor);
    /// `self << other`, of integers. A count that is negative or past the width gives 0.
    bitwise_left_shift, shl, shift(true);
    /// `self >> other`, of integers, keeping the sign. A count that is negative or past the width
    /// gives 0, or -1 for a negative element.
    bitwise_right_shift, shr, shift(false);
}

#[cfg_attr(feature = "tracing", crate::trace::ops)]
impl Tensor {
    /// `!self`, of integers or bools: PyTorch's `~`.
    #[track_caller]
    pub fn bitwise_not(&self) -> Tensor {
        not(arg(self))
    }

    /// Whether each element is zero, as bools. Any dtype will do.
    #[track_caller]
    pub fn logical_not(&self) -> Tensor {
        logical("logical_not", Bitwise::Xor, arg(self), arg(true))
    }

    /// Whether both of each pair are nonzero, as bools. Any dtypes will do.
    #[track_caller]
    pub fn logical_and(&self, other: impl Operand) -> Tensor {
        logical("logical_and", Bitwise::And, arg(self), arg(other))
    }

    /// Whether either of each pair is nonzero, as bools. Any dtypes will do.
    #[track_caller]
    pub fn logical_or(&self, other: impl Operand) -> Tensor {
        logical("logical_or", Bitwise::Or, arg(self), arg(other))
    }

    /// Whether just one of each pair is nonzero, as bools. Any dtypes will do.
    #[track_caller]
    pub fn logical_xor(&self, other: impl Operand) -> Tensor {
        logical("logical_xor", Bitwise::Xor, arg(self), arg(other))
    }
}
