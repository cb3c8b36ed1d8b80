//! Networks: parameters, the modules that hold them, and ready-made layers.

mod linear;
mod module;
mod param;

pub use crate::ops::{
    AttentionOptions, AvgPoolOptions, BatchNormOptions, BceOptions, ConvOptions, CosineOptions,
    CrossEntropyOptions, EmbeddingOptions, GeluApproximation, HuberOptions, InterpolateOptions,
    Interpolation, KlDivOptions, MaxPoolOptions, NllLossOptions, NormOptions, NormalizeOptions,
    Reduction, SmoothL1Options, SoftplusOptions,
};
pub use linear::Linear;
pub use module::{Layer, Module, Visitor};
pub use param::Param;
pub use railgrad_derive::Module;
