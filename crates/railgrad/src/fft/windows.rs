//! Windows that taper the ends of a frame. They are computed in `f64`, and rounded once.

use crate::Tensor;
use crate::backend::{DType, Result, copy, ensure, i0e};
use crate::failure::Outcome;
use std::f64::consts::{PI, TAU};

/// The options of [`Tensor::hann_window_with`], [`Tensor::blackman_window_with`] and
/// [`Tensor::bartlett_window_with`].
#[derive(Clone, Copy, Debug)]
#[must_use]
#[non_exhaustive]
pub struct WindowOptions {
    periodic: bool,
    dtype: DType,
}

impl Default for WindowOptions {
    fn default() -> Self {
        Self { periodic: true, dtype: DType::F32 }
    }
}

impl WindowOptions {
    /// PyTorch's defaults: a periodic window of `f32`.
    pub fn new() -> Self {
        Self::default()
    }

    /// Whether the window is a symmetric one that is longer by one, without its last element. That
    /// suits [`Tensor::stft`], and a symmetric window suits the design of filters.
    pub fn periodic(self, periodic: bool) -> Self {
        Self { periodic, ..self }
    }

    /// The dtype of the window, a float.
    pub fn dtype(self, dtype: DType) -> Self {
        Self { dtype, ..self }
    }
}

/// The options of [`Tensor::hamming_window_with`].
#[derive(Clone, Copy, Debug)]
#[must_use]
#[non_exhaustive]
pub struct HammingOptions {
    common: WindowOptions,
    alpha: f64,
    beta: f64,
}

impl Default for HammingOptions {
    fn default() -> Self {
        Self { common: WindowOptions::new(), alpha: 0.54, beta: 0.46 }
    }
}

impl HammingOptions {
    /// PyTorch's defaults: a periodic window of `f32`, with an `alpha` of 0.54 and a `beta` of 0.46.
    pub fn new() -> Self {
        Self::default()
    }

    /// See [`WindowOptions::periodic`].
    pub fn periodic(self, periodic: bool) -> Self {
        Self { common: self.common.periodic(periodic), ..self }
    }

    /// See [`WindowOptions::dtype`].
    pub fn dtype(self, dtype: DType) -> Self {
        Self { common: self.common.dtype(dtype), ..self }
    }

    /// The constant term.
    pub fn alpha(self, alpha: f64) -> Self {
        Self { alpha, ..self }
    }

    /// The factor of the cosine.
    pub fn beta(self, beta: f64) -> Self {
        Self { beta, ..self }
    }
}

/// The options of [`Tensor::kaiser_window_with`].
#[derive(Clone, Copy, Debug)]
#[must_use]
#[non_exhaustive]
pub struct KaiserOptions {
    common: WindowOptions,
    beta: f64,
}

impl Default for KaiserOptions {
    fn default() -> Self {
        Self { common: WindowOptions::new(), beta: 12.0 }
    }
}

impl KaiserOptions {
    /// PyTorch's defaults: a periodic window of `f32`, with a `beta` of 12.
    pub fn new() -> Self {
        Self::default()
    }

    /// See [`WindowOptions::periodic`].
    pub fn periodic(self, periodic: bool) -> Self {
        Self { common: self.common.periodic(periodic), ..self }
    }

    /// See [`WindowOptions::dtype`].
    pub fn dtype(self, dtype: DType) -> Self {
        Self { common: self.common.dtype(dtype), ..self }
    }

    /// The shape. A larger one gives lower side lobes and a wider main lobe.
    pub fn beta(self, beta: f64) -> Self {
        Self { beta, ..self }
    }
}

pub(super) fn check_float_dtype(dtype: DType) -> Result<()> {
    ensure!(dtype.is_float(), DType, "gives floats, but the dtype is {dtype}");
    Ok(())
}

/// The window whose `shape` is a function of the distance from the nearer end, which is 1/2 in the
/// middle. That makes the two halves equal to the last bit.
fn window(
    len: usize,
    WindowOptions { periodic, dtype }: WindowOptions,
    shape: &(dyn Fn(f64) -> f64 + Sync),
) -> Result<Tensor> {
    check_float_dtype(dtype)?;
    let period = if periodic { len } else { len.saturating_sub(1) };
    let element = |at: usize| match len {
        1 => 1.0,
        _ => shape(at.min(period - at) as f64 / period as f64),
    };
    copy::from_fn(len, dtype, element).map(Tensor::from_array)
}

/// `(1 - cos 2πt) / 2`, without the cancellation near the ends.
fn hann(t: f64) -> f64 {
    (PI * t).sin().powi(2)
}

/// `I₀(β r) / I₀(β)`, from the scaled Bessel function, so that no `beta` overflows.
fn kaiser(t: f64, beta: f64) -> f64 {
    let beta = beta.abs();
    let x = beta * 2.0 * (t * (1.0 - t)).sqrt();
    (x - beta).exp() * i0e(x) / i0e(beta)
}

#[cfg_attr(feature = "tracing", crate::trace::ops)]
impl Tensor {
    /// The Hann window, `(1 - cos 2πt) / 2` at `t = 0, 1/len, ..`. Any window of length 1 is `[1]`.
    ///
    /// ```
    /// # use railgrad::Tensor;
    /// assert_eq!(Tensor::hann_window(4).data(), [0.0, 0.5, 1.0, 0.5]);
    /// ```
    #[track_caller]
    pub fn hann_window(len: usize) -> Tensor {
        Self::hann_window_with(len, WindowOptions::new())
    }

    /// As [`hann_window`](Self::hann_window), with options.
    #[track_caller]
    pub fn hann_window_with(len: usize, options: WindowOptions) -> Tensor {
        window(len, options, &hann).or_panic_in("hann_window")
    }

    /// The Hamming window, `0.54 - 0.46 cos 2πt` at `t = 0, 1/len, ..`.
    #[track_caller]
    pub fn hamming_window(len: usize) -> Tensor {
        Self::hamming_window_with(len, HammingOptions::new())
    }

    /// As [`hamming_window`](Self::hamming_window), with options.
    #[track_caller]
    pub fn hamming_window_with(len: usize, options: HammingOptions) -> Tensor {
        let HammingOptions { common, alpha, beta } = options;
        window(len, common, &|t| alpha - beta * (TAU * t).cos()).or_panic_in("hamming_window")
    }

    /// The Blackman window, `0.42 - 0.5 cos 2πt + 0.08 cos 4πt` at `t = 0, 1/len, ..`.
    #[track_caller]
    pub fn blackman_window(len: usize) -> Tensor {
        Self::blackman_window_with(len, WindowOptions::new())
    }

    /// As [`blackman_window`](Self::blackman_window), with options.
    #[track_caller]
    pub fn blackman_window_with(len: usize, options: WindowOptions) -> Tensor {
        window(len, options, &|t| hann(t) - 0.16 * hann(2.0 * t)).or_panic_in("blackman_window")
    }

    /// The triangular window, `1 - |2t - 1|` at `t = 0, 1/len, ..`.
    #[track_caller]
    pub fn bartlett_window(len: usize) -> Tensor {
        Self::bartlett_window_with(len, WindowOptions::new())
    }

    /// As [`bartlett_window`](Self::bartlett_window), with options.
    #[track_caller]
    pub fn bartlett_window_with(len: usize, options: WindowOptions) -> Tensor {
        window(len, options, &|t| 2.0 * t).or_panic_in("bartlett_window")
    }

    /// The Kaiser window, `I₀(β √(1 - (2t - 1)²)) / I₀(β)` at `t = 0, 1/len, ..`, with a `β` of 12.
    #[track_caller]
    pub fn kaiser_window(len: usize) -> Tensor {
        Self::kaiser_window_with(len, KaiserOptions::new())
    }

    /// As [`kaiser_window`](Self::kaiser_window), with options.
    #[track_caller]
    pub fn kaiser_window_with(len: usize, options: KaiserOptions) -> Tensor {
        window(len, options.common, &|t| kaiser(t, options.beta)).or_panic_in("kaiser_window")
    }
}
