//! train-station's spellings, each a one-line forward, so that its programs port unchanged.

use crate::{Shape, Tensor};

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

/// train-station's spellings of other methods.
impl Tensor {
    /// [`zeros`](Self::zeros)
    #[track_caller]
    pub fn new(shape: impl Into<Shape>) -> Tensor {
        Self::zeros(shape)
    }

    /// [`numel`](Self::numel); PyTorch's `size` is [`dims`](Self::dims).
    pub fn size(&self) -> usize {
        self.numel()
    }

    /// [`grad`](Self::grad)
    pub fn grad_owned(&self) -> Option<Tensor> {
        self.grad()
    }
}
