//! Gives a parameter new values, as `torch.nn.init` does. It keeps its shape, dtype and layout.
//!
//! ```
//! # use railgrad::{nn::init, prelude::*};
//! let model = [nn::Linear::new(4, 8), nn::Linear::new(8, 2)];
//! for (name, param) in model.named_parameters() {
//!     if name.ends_with("bias") { init::zeros(&param) } else { init::kaiming_normal(&param) }
//! }
//! ```

use super::Param;
use crate::failure::Outcome;
use crate::{Shape, Tensor};
use std::f64::consts::SQRT_2;

/// Sets every element to `value`.
#[track_caller]
pub fn constant(param: &Param, value: f64) {
    let old = param.get();
    assign(param, Tensor::full_with(old.shape(), value, old.dtype()));
}

/// Sets every element to 0.
#[track_caller]
pub fn zeros(param: &Param) {
    constant(param, 0.0);
}

/// Sets every element to 1.
#[track_caller]
pub fn ones(param: &Param) {
    constant(param, 1.0);
}

/// Draws uniformly from `[low, high)`.
#[track_caller]
pub fn uniform(param: &Param, low: f64, high: f64) {
    let old = param.get();
    assign(param, Tensor::uniform_with(low, high, old.shape(), old.dtype()));
}

/// Draws from a normal distribution.
#[track_caller]
pub fn normal(param: &Param, mean: f64, std: f64) {
    let old = param.get();
    assign(param, Tensor::normal_with(mean, std, old.shape(), old.dtype()));
}

/// Draws uniformly, with a standard deviation of `gain * sqrt(2 / (fan_in + fan_out))`.
///
/// # Panics
/// If the parameter has fewer than two dims, as do all that use its [`Fan`].
#[track_caller]
pub fn xavier_uniform(param: &Param, gain: f64) {
    uniform_of_std(param, scaled_std("xavier_uniform", param, gain, Fan::Mean));
}

/// Draws normally, with the standard deviation of [`xavier_uniform`].
#[track_caller]
pub fn xavier_normal(param: &Param, gain: f64) {
    normal(param, 0.0, scaled_std("xavier_normal", param, gain, Fan::Mean));
}

/// Draws uniformly, with a standard deviation of `sqrt(2 / fan_in)`, which suits a ReLU.
#[track_caller]
pub fn kaiming_uniform(param: &Param) {
    kaiming_uniform_with(param, KaimingOptions::new());
}

/// Draws uniformly, with a standard deviation of `gain / sqrt(fan)`.
#[track_caller]
pub fn kaiming_uniform_with(param: &Param, options: KaimingOptions) {
    uniform_of_std(param, scaled_std("kaiming_uniform", param, options.gain, options.fan));
}

/// Draws normally, with the standard deviation of [`kaiming_uniform`].
#[track_caller]
pub fn kaiming_normal(param: &Param) {
    kaiming_normal_with(param, KaimingOptions::new());
}

/// Draws normally, with a standard deviation of `gain / sqrt(fan)`.
#[track_caller]
pub fn kaiming_normal_with(param: &Param, options: KaimingOptions) {
    normal(param, 0.0, scaled_std("kaiming_normal", param, options.gain, options.fan));
}

/// Which connections of a weight of shape `[outputs, inputs, kernel…]` are counted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fan {
    /// Those into each output, which keeps the variance of the activations.
    In,
    /// Those out of each input, which keeps the variance of the gradients.
    Out,
    /// The mean of the two.
    Mean,
}

/// The options of [`kaiming_uniform_with`] and [`kaiming_normal_with`].
#[derive(Clone, Copy, Debug)]
#[must_use]
#[non_exhaustive]
pub struct KaimingOptions {
    gain: f64,
    fan: Fan,
}

impl Default for KaimingOptions {
    fn default() -> Self {
        Self { gain: SQRT_2, fan: Fan::In }
    }
}

impl KaimingOptions {
    /// PyTorch's defaults: a gain of `sqrt(2)` and [`Fan::In`].
    pub fn new() -> Self {
        Self::default()
    }

    /// What makes up for the activation: 1 for none, 5/3 for tanh, and `sqrt(2 / (1 + a²))` for a
    /// leaky ReLU of slope `a`.
    pub fn gain(self, gain: f64) -> Self {
        Self { gain, ..self }
    }

    /// Which connections are counted: PyTorch's `mode`.
    pub fn fan(self, fan: Fan) -> Self {
        Self { fan, ..self }
    }
}

#[track_caller]
fn scaled_std(op: &str, param: &Param, gain: f64, fan: Fan) -> f64 {
    let value = param.get();
    let [outputs, inputs, kernel @ ..] = value.dims() else {
        panic!("{op}: needs at least 2 dims, but the shape is {}", value.shape())
    };
    let units = match fan {
        Fan::In => *inputs as f64,
        Fan::Out => *outputs as f64,
        Fan::Mean => (*inputs as f64 + *outputs as f64) / 2.0,
    };
    gain / (units * kernel.iter().product::<usize>() as f64).max(1.0).sqrt()
}

#[track_caller]
fn uniform_of_std(param: &Param, std: f64) {
    let bound = std * 3f64.sqrt();
    uniform(param, -bound, bound);
}

#[track_caller]
fn assign(param: &Param, value: Tensor) {
    let value = param.0.conform(&value).or_panic_in("init");
    *param.0.write() = value;
}

/// A parameter that is uniform in `±1 / sqrt(fan)`: how most of PyTorch's layers start.
#[track_caller]
pub(super) fn by_fan(shape: impl Into<Shape>, fan: usize) -> Param {
    let bound = if fan == 0 { 0.0 } else { (fan as f64).sqrt().recip() };
    Param::new((Tensor::rand(shape) * 2.0 - 1.0) * bound)
}
