//! Tensors and automatic differentiation with PyTorch's meanings, fast on the CPU.
//!
//! ```
//! use railgrad::prelude::*;
//!
//! let x = Tensor::from([[1.0, 2.0], [3.0, 4.0]]);
//! let w = Tensor::ones([2]).with_requires_grad();
//! (&x * &w + 1.0).sum().backward(None);
//! assert_eq!(w.grad().unwrap().data(), [4.0, 6.0]);
//! ```
//!
//! Start at [`Tensor`]. Networks are in [`nn`], and what trains them is in [`optim`].
//!
//! # Mistakes
//!
//! A programming mistake, such as shapes that do not broadcast or a dim out of range, panics at the
//! caller's line with the op and the shapes. So does an allocation that cannot be had. Methods that
//! start with `try_` return the [`Error`] instead, and so does whatever reads outside data. For an op
//! that has no such form, or a whole expression, there is [`try_ops`].
//!
//! # Coming from PyTorch
//!
//! The functions of `torch` and `torch.nn.functional` are methods of their first argument, under
//! their own names. The short name takes the required arguments, `_dim` or `_dims` also the dims and
//! `keepdim`, and `_with` options. The search here knows PyTorch's other names, such as `mm` and `clip`.

#![forbid(unsafe_code)]

// Lets `#[derive(Module)]` name this crate from inside it.
extern crate self as railgrad;

pub mod autograd;
pub mod data;
#[cfg(feature = "mpi")]
pub mod distributed;
pub mod distributions;
#[cfg(feature = "fft")]
pub mod fft;
pub mod fused;
#[cfg(feature = "io")]
pub mod io;
pub mod iter;
pub mod kernel;
#[cfg(feature = "linalg")]
pub mod linalg;
pub mod nn;
pub mod optim;
pub mod pytorch_names;
pub mod quant;
pub mod sparse;
pub mod special;

mod args;
#[cfg(test)]
mod autocast_tests;
mod backend;
#[cfg(feature = "io")]
mod checkpoint;
mod compat;
mod failure;
mod ops;
mod random;
mod tensor;
mod trace;

pub use args::{Dim, Dims, Literal, Operand, PerAxis, SliceItem, SliceRange};
pub use autograd::{autocast, no_autocast, no_grad};
pub use backend::{
    Complex, DType, Device, Element, Error, ErrorKind, Result, Scalar, Shape, Sizes,
};
pub use backend::{SimdLevel, ThreadPool, bf16, f16, num_threads, set_num_threads, simd_level};
#[cfg(feature = "io")]
pub use checkpoint::Checkpoint;
pub use compat::{TensorCollectExt, ValuesCollectExt, gradtrack};
pub use failure::try_ops;
pub use fused::fuse;
pub use iter::CollectShape;
pub use ops::{
    AddmmOptions, CloseOptions, NanToNumOptions, PadMode, PadOptions, SortOptions, TopkOptions,
    VarOptions,
};
pub use ops::{CovOptions, HistcOptions, QuantileInterpolation, QuantileOptions};
pub use ops::{ScatterReduceOptions, ScatterReduction, TrapezoidOptions, UniqueOptions, Weight};
pub use random::{Generator, manual_seed};
pub use tensor::{StateDict, Tensor, TensorView, TensorViewMut};

/// Where tensor memory comes from, and how much of it is in use.
pub mod memory {
    pub use crate::backend::memory::{
        Stats, empty_cache, reset_peak, set_cache_limit, stats, with_allocator, with_size_limit,
    };
}

/// What nearly every program needs: `use railgrad::prelude::*`.
pub mod prelude {
    pub use crate::SliceItem::{Ellipsis, NewAxis};
    pub use crate::nn::{self, Layer, Module};
    pub use crate::optim::{self, Optimizer};
    pub use crate::s;
    pub use crate::{CollectShape, DType, Shape, Tensor, fuse, no_grad};
}
