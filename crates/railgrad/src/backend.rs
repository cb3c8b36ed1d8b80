//! The names that this crate takes from `railgrad-kernels`. No other module names that crate.

pub use railgrad_kernels::dtype::DType;
pub use railgrad_kernels::element::{Complex, Element, bf16, f16};
pub use railgrad_kernels::epilogue::Activation;
pub use railgrad_kernels::error::{Error, ErrorKind, Result};
pub use railgrad_kernels::ops::grid::GridPadding;
pub use railgrad_kernels::scalar::Scalar;
pub use railgrad_kernels::shape::{Shape, Sizes};
pub use railgrad_kernels::simd::{SimdLevel, simd_level};
pub use railgrad_kernels::threads::{ThreadPool, num_threads, set_num_threads};

pub(crate) use railgrad_kernels::array::Array;
pub(crate) use railgrad_kernels::buffer::Buffer;
#[cfg(feature = "fft")]
pub(crate) use railgrad_kernels::fft;
pub(crate) use railgrad_kernels::layout::Layout;
#[cfg(feature = "linalg")]
pub(crate) use railgrad_kernels::linalg;
#[cfg(feature = "fft")]
pub(crate) use railgrad_kernels::math::special::i0e;
pub(crate) use railgrad_kernels::ops::*;
pub(crate) use railgrad_kernels::quant;
pub(crate) use railgrad_kernels::rnn;
pub(crate) use railgrad_kernels::sparse;
pub(crate) use railgrad_kernels::strided::{Input, fused};
pub(crate) use railgrad_kernels::threads::in_current_pool;
#[cfg(feature = "mpi")]
pub(crate) use railgrad_kernels::threads::{Cores, suggest_num_threads};
pub(crate) use railgrad_kernels::view;
#[cfg(feature = "mpi")]
pub(crate) use railgrad_kernels::with_element;
pub(crate) use railgrad_kernels::{dtype, ensure, epilogue, error, gemm, memory, shape};

/// Where a tensor's elements live.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Device {
    /// Main memory.
    #[default]
    Cpu,
}
