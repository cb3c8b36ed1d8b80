//! Networks: parameters, the modules that hold them, and ready-made layers.

pub mod init;

mod cell;
mod linear;
mod module;
mod param;
mod state;
mod summary;
mod visit;

pub use crate::ops::{
    AttentionOptions, AvgPoolOptions, BatchNormOptions, BceOptions, ConvOptions, CosineOptions,
    CrossEntropyOptions, EmbeddingOptions, GeluApproximation, HuberOptions, InterpolateOptions,
    Interpolation, KlDivOptions, MaxPoolOptions, NllLossOptions, NormOptions, NormalizeOptions,
    Reduction, SmoothL1Options, SoftplusOptions,
};
pub use linear::Linear;
pub use module::{Layer, Module};
pub use param::{Buffer, Mode, Param};
pub use railgrad_derive::Module;
pub use state::{LoadOptions, StateDict, Unmatched};
pub use visit::Visitor;
