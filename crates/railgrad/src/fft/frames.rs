//! What `stft` and `istft` share: the frames' options, and the linear maps between signals and frames.

use super::FftNorm;
use crate::Tensor;
use crate::autograd::{Save, cast, is_grad_enabled, record};
use crate::backend::dtype::{complex_of, real_of};
use crate::backend::fft::{self as kernels, Form, Framing, Transform};
use crate::backend::{DType, Result, copy, ensure, shape};
use crate::failure::Outcome;

/// The options that both directions have.
#[derive(Clone, Debug)]
pub(super) struct FrameOptions {
    pub hop_length: Option<usize>,
    pub win_length: Option<usize>,
    pub window: Option<Tensor>,
    pub center: bool,
    pub normalized: bool,
    pub onesided: Option<bool>,
}

impl Default for FrameOptions {
    fn default() -> Self {
        Self {
            hop_length: None,
            win_length: None,
            window: None,
            center: true,
            normalized: false,
            onesided: None,
        }
    }
}

/// Defines the setters of the [`FrameOptions`] in the field `frames`.
macro_rules! frame_setters {
    () => {
        /// The distance from each frame to the next. The default is `n_fft / 4`.
        pub fn hop_length(mut self, hop_length: usize) -> Self {
            self.frames.hop_length = Some(hop_length);
            self
        }

        /// The length of the window, which is centred in `n_fft` zeros. The default is `n_fft`.
        pub fn win_length(mut self, win_length: usize) -> Self {
            self.frames.win_length = Some(win_length);
            self
        }

        /// The `win_length` factors of each frame, which get a gradient. The default is all ones,
        /// which leaks much between bins; most uses want [`Tensor::hann_window`].
        pub fn window(mut self, window: &Tensor) -> Self {
            self.frames.window = Some(window.clone());
            self
        }

        /// Whether frame `t` is centred on sample `t * hop_length`, as it is by default, or starts
        /// there. Centred frames reach `n_fft / 2` beyond the ends of the signal.
        pub fn center(mut self, center: bool) -> Self {
            self.frames.center = center;
            self
        }

        /// Whether the spectra are divided by `√n_fft`.
        pub fn normalized(mut self, normalized: bool) -> Self {
            self.frames.normalized = normalized;
            self
        }

        /// Whether a spectrum has `n_fft / 2 + 1` bins, or all `n_fft`. By default, `stft` gives one
        /// side for a real signal and window, and `istft` tells by the number of bins.
        pub fn onesided(mut self, onesided: bool) -> Self {
            self.frames.onesided = Some(onesided);
            self
        }
    };
}

pub(super) use frame_setters;

impl FrameOptions {
    /// The hop and the length of the window, if they and the window fit frames of `n_fft`.
    pub fn lengths(&self, n_fft: usize) -> Result<[usize; 2]> {
        let hop = self.hop_length.unwrap_or(n_fft / 4);
        let len = self.win_length.unwrap_or(n_fft);
        ensure!(n_fft > 0, Value, "n_fft must be at least 1");
        ensure!(hop > 0, Value, "hop_length must be at least 1");
        ensure!((1..=n_fft).contains(&len), Value, "win_length must be in 1..={n_fft}, not {len}");
        if let Some(shape) = self.window.as_ref().map(Tensor::shape) {
            let fits = shape.dims() == [len];
            ensure!(fits, Shape, "a window of shape {shape} does not fit a win_length of {len}");
        }
        Ok([hop, len])
    }

    /// What lies before the first sample.
    pub fn padding(&self, n_fft: usize) -> usize {
        if self.center { n_fft / 2 } else { 0 }
    }

    pub fn norm(&self) -> FftNorm {
        if self.normalized { FftNorm::Ortho } else { FftNorm::Backward }
    }

    pub fn has_complex_window(&self) -> bool {
        self.window.as_ref().is_some_and(|window| window.dtype().is_complex())
    }

    /// The real dtype that the window and an input of `dtype` are computed in.
    pub fn precision(&self, dtype: DType) -> DType {
        let mut dtypes = self.window.iter().map(Tensor::dtype).chain([dtype]);
        let is_double = dtypes.any(|dtype| real_of(dtype) == DType::F64);
        if is_double { DType::F64 } else { DType::F32 }
    }

    /// The window in the middle of `n_fft` zeros, in the given precision.
    #[track_caller]
    pub fn whole_window(&self, n_fft: usize, precision: DType) -> Result<Tensor> {
        let [_, len] = self.lengths(n_fft)?;
        copy::check_room(&[n_fft], precision)?;
        let window = match &self.window {
            Some(window) => in_precision(window, precision)?,
            None => Tensor::ones_with([len], precision),
        };
        let before = (n_fft - len) / 2;
        Ok(if len == n_fft { window } else { window.pad([before, n_fft - len - before]) })
    }
}

/// `x` with real parts of the dtype `precision`, and complex if it was.
#[track_caller]
pub(super) fn in_precision(x: &Tensor, precision: DType) -> Result<Tensor> {
    let dtype = if x.dtype().is_complex() { complex_of(precision) } else { precision };
    if dtype == x.dtype() { Ok(x.clone()) } else { cast(x, dtype) }
}

/// `x` with all dims but the last `kept` as one.
#[track_caller]
pub(super) fn batched(x: &Tensor, kept: usize) -> Result<Tensor> {
    let (batch, rest) = x.dims().split_at(x.rank() - kept);
    x.try_reshape([&[shape::count(batch)?], rest].concat())
}

/// Whether [`fused`] serves this window. It gives it no gradient.
pub(super) fn is_constant(window: &Tensor) -> bool {
    !(window.requires_grad() && is_grad_enabled())
}

/// Signals `[batch, samples]` to spectra `[batch, frames, bins]`, or the other way, as the form of
/// `transform` says. Each way is the other's derivative.
#[track_caller]
pub(super) fn fused(
    name: &'static str,
    x: &Tensor,
    window: &Tensor,
    framing: Framing,
    transform: Transform,
) -> Result<Tensor> {
    let kernel =
        if transform.form == Form::ToReal { kernels::overlap_add } else { kernels::short_time };
    let output = kernel(x.array(), window.array(), framing, transform)?;
    Ok(record(name, x, output, [Save::Value(window.array())], move |grad, [window]| {
        fused(name, &grad, &window, framing, transform.adjoint()).or_panic_in(name)
    }))
}
