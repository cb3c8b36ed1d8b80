//! The short-time Fourier transform.

use super::frames::{FrameOptions, batched, frame_setters, fused, in_precision, is_constant};
use super::transforms::{along, standard};
use crate::backend::fft::{Direction, Form, Framing};
use crate::backend::{Result, copy, ensure, error};
use crate::failure::Outcome;
use crate::{PadMode, PadOptions, Tensor};

const NAME: &str = "stft";

/// The options of [`Tensor::stft_with`].
#[derive(Clone, Debug)]
#[must_use]
#[non_exhaustive]
pub struct StftOptions {
    frames: FrameOptions,
    pad_mode: PadMode,
}

impl Default for StftOptions {
    fn default() -> Self {
        Self { frames: FrameOptions::default(), pad_mode: PadMode::Reflect }
    }
}

impl StftOptions {
    /// PyTorch's defaults: centred frames that overlap by three quarters, with no window.
    pub fn new() -> Self {
        Self::default()
    }

    frame_setters!();

    /// What centred frames hold beyond the ends of the signal. The default is [`PadMode::Reflect`].
    pub fn pad_mode(self, pad_mode: PadMode) -> Self {
        Self { pad_mode, ..self }
    }
}

/// How the last dim of `x` is cut into frames of `n_fft`.
fn framing_of(x: &Tensor, n_fft: usize, options: &StftOptions) -> Result<Framing> {
    let shape = x.shape();
    let [hop, _] = options.frames.lengths(n_fft)?;
    let samples = x.dims().last().copied().filter(|&samples| samples > 0);
    let samples = samples.ok_or_else(|| error!(Shape, "shape {shape} has no samples"))?;
    let padding = options.frames.padding(n_fft);
    let mode = options.pad_mode;
    let fits = mode != PadMode::Reflect || padding < samples;
    ensure!(fits, Shape, "shape {shape} has too few samples for {padding} of {mode:?} padding");
    let spare = samples.checked_sub(n_fft - 2 * padding);
    let spare =
        spare.ok_or_else(|| error!(Shape, "a frame of {n_fft} does not fit shape {shape}"))?;
    let frames = spare / hop + 1;
    Ok(Framing { samples, frames, hop, padding, reflects: mode == PadMode::Reflect })
}

#[track_caller]
fn stft(x: &Tensor, n_fft: usize, options: &StftOptions) -> Result<Tensor> {
    let StftOptions { frames: common, pad_mode } = options;
    let dtype = x.dtype();
    let is_fractional = dtype.is_float() || dtype.is_complex();
    ensure!(is_fractional, DType, "needs floats or complex numbers, but the dtype is {dtype}");
    let is_real = !dtype.is_complex() && !common.has_complex_window();
    let onesided = common.onesided.unwrap_or(is_real);
    ensure!(is_real || !onesided, DType, "one side is too little for a complex signal or window");
    let framing = framing_of(x, n_fft, options)?;
    let form = if onesided { Form::FromReal } else { Form::Complex };
    let transform = standard(form, Direction::Forward, n_fft, common.norm());

    let precision = common.precision(dtype);
    let window = common.whole_window(n_fft, precision)?;
    let signals = in_precision(&batched(x, 1)?, precision)?;
    let dims = [&x.dims()[..x.rank() - 1], &[framing.frames, transform.output_len()]].concat();
    let pads_itself = !common.center || matches!(pad_mode, PadMode::Constant | PadMode::Reflect);
    let spectra = if onesided && pads_itself && is_constant(&window) {
        fused(NAME, &signals, &window, framing, transform)?
    } else {
        copy::check_room(&dims, transform.output_dtype(precision))?;
        let padded = signals.pad_with([framing.padding; 2], PadOptions::new().mode(*pad_mode));
        along(NAME, &(padded.unfold(1, n_fft, framing.hop) * window), 2, transform)?
    };
    Ok(spectra.reshape(dims).transpose(-2, -1))
}

#[cfg_attr(feature = "tracing", crate::trace::ops)]
impl Tensor {
    /// The short-time Fourier transform: the spectra of overlapping frames of `n_fft` samples of the
    /// last dim. The result is complex, of the shape `[.., bins, frames]`; each frame's bins adjoin
    /// in memory. Needs the feature `fft`.
    #[doc(alias = "spectrogram")]
    #[track_caller]
    pub fn stft(&self, n_fft: usize) -> Tensor {
        self.stft_with(n_fft, StftOptions::new())
    }

    /// As [`stft`](Self::stft), with a window and other options.
    ///
    /// ```
    /// use railgrad::{Tensor, fft::StftOptions};
    ///
    /// let options = StftOptions::new().hop_length(160).window(&Tensor::hann_window(400));
    /// assert_eq!(Tensor::randn([2, 16000]).stft_with(400, options).dims(), [2, 201, 101]);
    /// ```
    #[track_caller]
    pub fn stft_with(&self, n_fft: usize, options: StftOptions) -> Tensor {
        stft(self, n_fft, &options).or_panic_in(NAME)
    }
}
