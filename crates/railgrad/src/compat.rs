//! train-station's spellings, each a one-line forward, so that its programs port unchanged.

use crate::iter::{ChunksExact, Pieces};
use crate::{Dim, Dims, Shape, Tensor};

pub use crate::{CollectShape as TensorCollectExt, CollectShape as ValuesCollectExt};

/// train-station's names for [`autograd`](crate::autograd)'s items.
pub mod gradtrack {
    pub use crate::autograd::{NoGradTrack, is_grad_enabled, no_grad as with_no_grad};

    /// Does nothing, as there is no tape to clear: a graph is freed with its tensors. To drop
    /// gradients, call [`Tensor::zero_grad`](crate::Tensor::zero_grad).
    pub fn clear_gradients() {}
}

macro_rules! forwards {
    ($($with_tensor:ident, $with_scalar:ident, $operator:tt;)+) => {
        /// train-station's spellings of the operators.
        impl Tensor {$(
            #[doc = concat!("`self ", stringify!($operator), " other`")]
            #[track_caller]
            pub fn $with_tensor(&self, other: &Tensor) -> Tensor {
                self $operator other
            }

            #[doc = concat!("`self ", stringify!($operator), " number`")]
            #[track_caller]
            pub fn $with_scalar(&self, number: f32) -> Tensor {
                self $operator number
            }
        )+}
    };
}

forwards! {
    add_tensor, add_scalar, +;
    sub_tensor, sub_scalar, -;
    mul_tensor, mul_scalar, *;
    div_tensor, div_scalar, /;
}

macro_rules! aliases {
    ($($alias:ident = $method:ident($($argument:ident: $type:ty),*) -> $result:ty;)+) => {
        /// train-station's spellings of other methods.
        impl Tensor {$(
            #[doc = concat!("[`", stringify!($method), "`](Self::", stringify!($method), ")")]
            #[track_caller]
            pub fn $alias(&self $(, $argument: $type)*) -> $result {
                self.$method($($argument),*)
            }
        )+}
    };
}

aliases! {
    size = numel() -> usize;
    grad_owned = grad() -> Option<Tensor>;
    pow_scalar = pow(exponent: f32) -> Tensor;
    pow_tensor = pow(exponent: &Tensor) -> Tensor;
    max_dims = amax_dims(dims: impl Dims, keepdim: bool) -> Tensor;
    min_dims = amin_dims(dims: impl Dims, keepdim: bool) -> Tensor;
    outer_iter = iter() -> Pieces;
    iter_chunks = chunks(size: usize) -> Pieces;
    iter_chunks_exact = chunks_exact(size: usize) -> ChunksExact;
    iter_windows = windows(size: usize) -> Pieces;
    iter_windows_step = windows_step(size: usize, step: usize) -> Pieces;
}

impl Tensor {
    /// train-station's spelling of [`zeros`](Self::zeros).
    #[track_caller]
    pub fn new(shape: impl Into<Shape>) -> Tensor {
        Self::zeros(shape)
    }

    /// train-station's spelling of `flatten().narrow(0, index, 1)`.
    #[track_caller]
    pub fn element_view(&self, index: impl Dim) -> Tensor {
        self.flatten().narrow(0, index, 1)
    }

    /// train-station's spelling of the [`iter_elements`](Self::iter_elements) in `start..end`.
    #[track_caller]
    pub fn iter_range(&self, start: usize, end: usize) -> Pieces {
        self.iter_elements().within(start..end)
    }
}
