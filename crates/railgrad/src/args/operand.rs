//! Operands that are tensors or numbers, and the dtype that they have in common.

use crate::Tensor;
use crate::backend::dtype::{category, complex_of, promote};
use crate::backend::{Complex, DType, Input, Result, Scalar, bf16, copy, f16};

/// A tensor, a reference to one, or a number. Sealed.
///
/// A number is weak, as in Python: `x * 1.5` keeps the dtype of a float tensor `x`, whichever that
/// is. A tensor that is passed by value may lend its memory to the result.
#[expect(
    private_bounds,
    reason = "a private supertrait seals it, and keeps its methods from users"
)]
#[diagnostic::on_unimplemented(
    message = "`{Self}` is neither a tensor nor a number",
    note = "the tensor of an `nn::Param` or an `nn::Buffer` is its `get()`"
)]
pub trait Operand: sealed::Operand {}

mod sealed {
    pub(crate) trait Operand {
        fn arg<'a>(self) -> super::Arg<'a>
        where
            Self: 'a;
    }
}

/// Any [`Operand`].
pub(crate) enum Arg<'a> {
    Borrowed(&'a Tensor),
    Owned(Tensor),
    Number(Scalar),
}

macro_rules! operands {
    ($($($type:ty),+ => |$self:ident| $arg:expr;)+) => {$($(
        impl Operand for $type {}
        impl sealed::Operand for $type {
            #[inline]
            fn arg<'a>($self) -> Arg<'a>
            where
                Self: 'a,
            {
                $arg
            }
        }
    )+)+};
}

operands! {
    Arg<'_> => |self| self;
    Tensor => |self| Arg::Owned(self);
    &Tensor => |self| Arg::Borrowed(self);
    Scalar => |self| Arg::Number(self);
    bool, f16, bf16, f32, f64, Complex<f32>, Complex<f64> => |self| Arg::Number(self.into());
    u8, u16, u32, u64, usize, i8, i16, i32, i64, isize => |self| Arg::Number(self.into());
}

/// The [`Arg`] of any operand.
#[inline]
pub(crate) fn arg<'a>(operand: impl Operand + 'a) -> Arg<'a> {
    operand.arg()
}

impl<'a> Arg<'a> {
    #[inline]
    pub(crate) fn tensor(&self) -> Option<&Tensor> {
        match self {
            Self::Borrowed(tensor) => Some(tensor),
            Self::Owned(tensor) => Some(tensor),
            Self::Number(_) => None,
        }
    }

    /// The same operand, without giving up an owned tensor.
    #[inline]
    pub(crate) fn borrow(&self) -> Arg<'_> {
        match self {
            Self::Borrowed(tensor) => Arg::Borrowed(tensor),
            Self::Owned(tensor) => Arg::Borrowed(tensor),
            Self::Number(number) => Arg::Number(*number),
        }
    }

    #[inline]
    pub(crate) fn dtype(&self) -> DType {
        match self {
            Self::Borrowed(tensor) => tensor.dtype(),
            Self::Owned(tensor) => tensor.dtype(),
            Self::Number(number) => number.dtype(),
        }
    }

    /// The shape; a number's is empty.
    #[inline]
    pub(crate) fn dims(&self) -> &[usize] {
        self.tensor().map_or(&[], Tensor::dims)
    }

    /// The tensor as it is, or the number as a 0-d tensor of `dtype`.
    pub(crate) fn into_tensor(self, dtype: DType) -> Result<Tensor> {
        match self {
            Self::Borrowed(tensor) => Ok(tensor.clone()),
            Self::Owned(tensor) => Ok(tensor),
            Self::Number(number) => copy::full(&[], number, dtype).map(Tensor::from_array),
        }
    }

    #[inline(always)]
    pub(crate) fn into_input(self) -> Input<'a> {
        match self {
            Self::Borrowed(tensor) => Input::Borrowed(tensor.array()),
            Self::Owned(tensor) => Input::Owned(tensor.into_array()),
            Self::Number(number) => Input::Scalar(number),
        }
    }
}

/// PyTorch's result type. Tensors with dims outrank 0-d ones, and those outrank numbers; a lower
/// rank decides only if its kind (bool, integer, float, complex) is higher. Floats that are made
/// complex keep their precision.
#[inline]
pub(crate) fn common_dtype(args: &[Arg]) -> Result<DType> {
    let first = args[0].dtype();
    if args.iter().all(|arg| arg.dtype() == first) {
        return Ok(first);
    }
    let mut by_rank = [None; 3];
    for arg in args {
        let rank = arg.tensor().map_or(2, |tensor| usize::from(tensor.rank() == 0));
        by_rank[rank] = Some(promote(by_rank[rank].unwrap_or(arg.dtype()), arg.dtype())?);
    }
    let decide = |higher: DType, lower: DType| match category(lower) > category(higher) {
        true if higher.is_float() => complex_of(higher),
        true => lower,
        false => higher,
    };
    Ok(by_rank.into_iter().flatten().reduce(decide).unwrap_or(first))
}
