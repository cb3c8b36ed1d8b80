//! Networks: parameters, the modules that hold them, and ready-made layers.

mod linear;
mod module;
mod param;

pub use crate::ops::{
    AvgPoolOptions, ConvOptions, InterpolateOptions, Interpolation, MaxPoolOptions,
};
pub use crate::ops::{CrossEntropyOptions, Reduction};
pub use linear::Linear;
pub use module::{Layer, Module, Visitor};
pub use param::Param;
pub use railgrad_derive::Module;
