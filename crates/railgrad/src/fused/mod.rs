//! Fused expressions: an element-wise formula as one pass over memory, and its gradient as one more.
//!
//! [`fuse!`] takes the formula as a closure, and gives a [`Fused`] to call with tensors and numbers.
//!
//! ```
//! use railgrad::{Tensor, fuse};
//!
//! let snake = fuse!(|x, a| x + (a * x).sin().square() / (a + 1e-9));
//! let x = Tensor::randn([8, 64, 100]).with_requires_grad();
//! let a = Tensor::ones([64, 1]).with_requires_grad();
//! snake.call(&x, &a).sum().backward(None);
//! assert_eq!(a.grad().unwrap().dims(), [64, 1]);
//! ```
//!
//! # What a formula holds
//!
//! | | |
//! |---|---|
//! | operators | `+ - * / %`, `== != < <= > >=`, and on bools `& \| ^ ! && \|\|` |
//! | choices | `if` with `else`, `where_cond`, `maximum`, `minimum`, `clamp`, `clamp_min`, `clamp_max` |
//! | tests | `eq`, `ne`, `lt`, `le`, `gt`, `ge`, `isnan`, `isinf`, `isfinite`, and of bools `logical_and`, `logical_or`, `logical_xor`, `logical_not` |
//! | arithmetic | `abs`, `sign`, `floor`, `ceil`, `round`, `trunc`, `remainder`, `floor_divide`, `lerp`, `detach` |
//! | powers | `square`, `sqrt`, `rsqrt`, `reciprocal`, `pow`, `hypot` |
//! | exponentials | `exp`, `exp2`, `expm1`, `log`, `log2`, `log10`, `log1p`, `logaddexp`, `erf` |
//! | angles | `sin`, `cos`, `tan`, `sinh`, `cosh`, `tanh`, their inverses, and `atan2` |
//! | activations | `relu`, `relu6`, `leaky_relu`, `elu`, `selu`, `sigmoid`, `logsigmoid`, `softplus`, `softsign`, `silu`, `mish`, `gelu`, `gelu_with`, `hardsigmoid`, `hardswish` |
//!
//! Each means what it does on a [`Tensor`], and `&` and `clone` are allowed and not needed. A block
//! may have `let`s, and end in a tuple of results. Whatever names no argument, such as `dt / 2.0`, is
//! ordinary Rust: it is evaluated once, where the macro stands, and must be a number or a bool.
//!
//! Anything else is an error that points at it:
//!
//! ```compile_fail
//! railgrad::fuse!(|x| x.softmax(0));
//! ```
//!
//! ```compile_fail,E0277
//! let weight = railgrad::Tensor::ones([3]);
//! railgrad::fuse!(|x| x * weight);
//! ```
//!
//! # Dtypes and shapes
//!
//! Arguments broadcast and promote as for any op. Halves are computed in `f32` and rounded once. A
//! result that only bools and numbers decide, such as `if x > 0 { 1 } else { 0 }`, has the dtype of
//! the floats.
//!
//! A call runs op by op, and so no faster than those, if it has a step on integers alone, has complex
//! numbers, or gives results of different shapes.
//!
//! # Debug builds
//!
//! The arithmetic of a formula is compiled with your crate. Where that has `debug_assertions`, the same
//! pass takes each step from the library instead, with the same values. To compile it there too, for
//! a profile that also optimises, write `fuse!(#[compile] |x| ..)`.

#[doc(hidden)]
pub mod __private {
    pub use super::tables::*;
}

mod call;
mod composed;
mod tables;

pub use railgrad_derive::fuse;

use crate::args::arg;
use crate::{Operand, Scalar, Tensor};
use std::fmt;
use tables::Formula;

/// A formula of `N` arguments, as [`fuse!`] gives it. `R` is a tensor, or a tuple of them.
#[derive(Clone)]
#[doc(alias = "compile")]
pub struct Fused<const N: usize, R = Tensor> {
    formula: &'static Formula,
    captured: Vec<Scalar>,
    gather: fn(Vec<Tensor>) -> R,
}

impl<const N: usize, R> Fused<N, R> {
    #[doc(hidden)]
    pub fn __new(
        formula: &'static Formula,
        captured: &[Scalar],
        gather: fn(Vec<Tensor>) -> R,
    ) -> Self {
        Self { formula, captured: captured.into(), gather }
    }

    /// As `call`, with the arguments in an array. It also serves formulas of more than 16.
    ///
    /// ```
    /// # use railgrad::{Tensor, fuse};
    /// let x = Tensor::from([1.0, 4.0, 9.0, 16.0]);
    /// let bend = fuse!(|left, here, right| left - 2 * here + right);
    /// assert_eq!(bend.call_array([0, 1, 2].map(|start| x.narrow(0, start, 2))).data(), [2.0, 2.0]);
    /// ```
    #[track_caller]
    pub fn call_array(&self, arguments: [impl Operand; N]) -> R {
        (self.gather)(call::call(self.formula, &arguments.map(arg), &self.captured))
    }
}

impl<const N: usize, R> fmt::Debug for Fused<N, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Fused").field("arguments", &N).field("captured", &self.captured).finish()
    }
}

/// Gives `call` to the formulas of each number of arguments.
macro_rules! calls {
    ([$($earlier:ident)*]) => {};
    ([$($earlier:ident)*] $count:literal $last:ident $($rest:tt)*) => {
        impl<R> Fused<$count, R> {
            /// The results for these tensors and numbers, which are broadcast.
            ///
            /// # Panics
            /// If the shapes do not broadcast, or a condition is not of bools.
            #[track_caller]
            #[allow(clippy::too_many_arguments, reason = "they are the formula's")]
            pub fn call(&self, $($earlier: impl Operand,)* $last: impl Operand) -> R {
                let arguments = [$(arg($earlier),)* arg($last)];
                (self.gather)(call::call(self.formula, &arguments, &self.captured))
            }
        }
        calls!([$($earlier)* $last] $($rest)*);
    };
}

calls!([] 1 a 2 b 3 c 4 d 5 e 6 f 7 g 8 h 9 i 10 j 11 k 12 l 13 m 14 n 15 o 16 p);
