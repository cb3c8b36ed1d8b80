//! ONNX models on [`railgrad`]: run them with no C++ runtime, and fine-tune them.
//!
//! ```no_run
//! use railgrad::Tensor;
//! use railgrad_onnx::Model;
//!
//! let model = Model::load("resnet18.onnx")?;
//! let outputs = model.run([("image", Tensor::randn([1, 3, 224, 224]))])?;
//! println!("{}", outputs["logits"].argmax());
//! # Ok::<(), railgrad::Error>(())
//! ```
//!
//! Start at [`Model`]. A model is outside data, so whatever is wrong with it or with its inputs is an
//! `Err`. [`LoadOptions`] has the limits, and [`operators()`] lists what a model may use.

#![forbid(unsafe_code)]

mod file;
mod graph;
mod model;
mod operators;
mod options;
mod passes;
mod port;
mod run;
#[cfg(test)]
mod testing;
#[cfg(test)]
mod tests;
mod weights;

use railgrad_hub::failure;

pub use model::Model;
pub use operators::{OperatorFamily, operators};
pub use options::LoadOptions;
pub use port::{Dim, Port};
