//! What the library does beyond giving the right values: errors, sharing, limits and modes.

mod anomalies;
mod attention;
mod cells;
mod checkpoints;
mod complex;
mod csr;
mod decoding;
mod distributions;
mod einsum;
#[cfg(feature = "fft")]
mod fft;
mod forward_hooks;
mod functional_calls;
mod functions;
mod fused;
mod graph;
mod higher_order;
mod hooks;
mod images;
mod indexing;
#[cfg(feature = "quant")]
mod integer_layers;
mod iterators;
mod kernels;
mod layers;
#[cfg(feature = "linalg")]
mod linalg;
mod loaders;
mod lora;
mod losses;
mod math;
mod modules;
#[cfg(feature = "ndarray")]
mod ndarray;
mod norms;
mod optimizer_kinds;
#[cfg(feature = "io")]
mod optimizer_twins;
mod optimizers;
mod packed_conv;
mod packed_linear;
mod packed_weights;
mod parametrizations;
mod printing;
#[cfg(feature = "quant")]
mod quantized;
#[cfg(feature = "quant")]
mod quantized_modules;
mod random;
mod rectifiers;
mod recurrent;
mod reductions;
mod resampling;
#[cfg(feature = "io")]
mod resuming;
mod samplers;
#[cfg(feature = "tracing")]
mod spans;
mod sparse_gradients;
mod special;
mod statistics;
mod structured_losses;
mod support;
mod tensors;
mod training_paths;
#[cfg(feature = "io")]
mod twins;
mod views;
mod volumes;
