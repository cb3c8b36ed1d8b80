//! The sealed traits that let one method take several spellings of an argument.
//!
//! Their methods are on private supertraits, so a user's generic code cannot come to rely on them:
//!
//! ```compile_fail,E0624
//! fn peek(dims: impl railgrad::Dims) {
//!     dims.list();
//! }
//! ```

mod dims;
mod number;
mod operand;
mod per_axis;
mod slice;

pub use dims::{Dim, Dims};
pub use operand::Operand;
pub(crate) use per_axis::Axes;
pub use per_axis::PerAxis;
pub use slice::{SliceItem, SliceRange};
pub(crate) use {dims::*, number::*, operand::*};

use crate::backend::{Complex, Element};

/// The types of unsuffixed literals in tensor data: `f32`, `i64`, `bool` and `Complex<f32>`. Sealed.
///
/// Having one type of each kind is what makes `&[1.0, 2.0]` an `f32` tensor and `&[1, 2]` an `i64`
/// one. [`Tensor::from_data`](crate::Tensor::from_data) takes any [`Element`].
#[diagnostic::on_unimplemented(
    note = "this takes `f32`, `i64`, `bool` and `Complex<f32>`; `Tensor::from_data` takes a `Vec` of any dtype"
)]
pub trait Literal: Element {}

impl Literal for f32 {}
impl Literal for i64 {}
impl Literal for bool {}
impl Literal for Complex<f32> {}
