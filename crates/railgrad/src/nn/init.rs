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
use crate::special::{ndtr, ndtri};
use crate::{DType, Shape, Tensor};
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

/// Draws from a normal distribution that is cut off at `low` and `high`. As in PyTorch, where they
/// default to -2 and 2, those are values and not multiples of `std`.
///
/// # Panics
/// If `std` is not positive, the bounds are in the wrong order, or both lie so far to one side, about
/// 37 standard deviations, that no probability is left between them.
#[doc(alias("trunc_normal_"))]
#[track_caller]
pub fn trunc_normal(param: &Param, mean: f64, std: f64, low: f64, high: f64) {
    assert!(
        mean.is_finite() && std.is_finite() && std > 0.0 && low <= high,
        "trunc_normal: needs a finite mean, a positive std and bounds in order, but got {mean}, \
         {std} and [{low}, {high}]"
    );
    // The distribution function has its digits in the lower tail, so the upper one is mirrored.
    let scale = if low > mean { -std } else { std };
    let bounds = Tensor::from_data(vec![low, high], [2]).or_panic_in("trunc_normal");
    let ends = ndtr(&((bounds - mean) / scale));
    let from = ends.min().item::<f64>();
    let to = ends.max().item::<f64>();
    assert!(
        to >= f64::MIN_POSITIVE,
        "trunc_normal: [{low}, {high}] is too far from the mean {mean} for a std of {std}"
    );
    let levels = Tensor::rand_with(param.get().shape(), DType::F64) * (to - from) + from;
    let inner = levels.clamp(f64::MIN_POSITIVE, 1f64.next_down());
    assign(param, (ndtri(&inner) * scale + mean).clamp(low, high));
}

/// Draws a matrix with orthonormal rows, or columns if those are fewer, uniformly among all such,
/// and multiplies it by `gain`. The dims after the first count as one.
///
/// # Panics
/// If the parameter has fewer than two dims.
#[doc(alias("orthogonal_"))]
#[track_caller]
pub fn orthogonal(param: &Param, gain: f64) {
    let shape = param.get().shape().clone();
    let [rows, inputs, kernel @ ..] = shape.dims() else { too_few_dims("orthogonal", &shape) };
    let columns = inputs * kernel.iter().product::<usize>();
    let draws = Tensor::randn_with([columns.min(*rows), columns.max(*rows)], DType::F64);
    let wide = orthonormal_rows(draws) * gain;
    assign(param, if *rows > columns { wide.t() } else { wide }.reshape(shape.dims()));
}

/// Gram-Schmidt by halves, so that the work is matrix products.
fn orthonormal_rows(rows: Tensor) -> Tensor {
    let count = rows.dim_size(0);
    if count <= 1 {
        return &rows / rows.norm();
    }
    let upper = orthonormal_rows(rows.narrow(0, 0, count / 2));
    let mut lower = rows.narrow(0, count / 2, count - count / 2);
    // The second projection removes the rounding error of the first.
    for _ in 0..2 {
        lower -= lower.matmul(&upper.t()).matmul(&upper);
    }
    Tensor::cat(&[upper, orthonormal_rows(lower)], 0)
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
    let [outputs, inputs, kernel @ ..] = value.dims() else { too_few_dims(op, value.shape()) };
    let units = match fan {
        Fan::In => *inputs as f64,
        Fan::Out => *outputs as f64,
        Fan::Mean => (*inputs as f64 + *outputs as f64) / 2.0,
    };
    gain / (units * kernel.iter().product::<usize>() as f64).max(1.0).sqrt()
}

#[track_caller]
fn too_few_dims(op: &str, shape: &Shape) -> ! {
    panic!("{op}: needs at least 2 dims, but the shape is {shape}")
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
