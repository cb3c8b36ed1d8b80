//! The inverse of the short-time Fourier transform, by weighted overlap-add.

use super::frames::{FrameOptions, batched, frame_setters, fused, in_precision, is_constant};
use super::transforms::{along, cropped, standard};
use crate::autograd::record;
use crate::backend::fft::{Direction, Form, Framing};
use crate::backend::{Result, copy, ensure, error};
use crate::failure::Outcome;
use crate::{Tensor, no_grad};

const NAME: &str = "istft";

/// The least sum of squared weights from which a sample is recovered. It is PyTorch's.
const LEAST_ENVELOPE: f64 = 1e-11;

/// The options of [`Tensor::istft_with`].
#[derive(Clone, Debug, Default)]
#[must_use]
#[non_exhaustive]
pub struct IstftOptions {
    frames: FrameOptions,
    length: Option<usize>,
    return_complex: bool,
}

impl IstftOptions {
    /// PyTorch's defaults, which match those of [`StftOptions`](super::StftOptions).
    pub fn new() -> Self {
        Self::default()
    }

    frame_setters!();

    /// The length of the signal, which the number of frames does not tell exactly. Samples that no
    /// frame reaches are zeros.
    pub fn length(self, length: usize) -> Self {
        Self { length: Some(length), ..self }
    }

    /// Whether the signal is complex, which needs both sides. If not, only the first side is read.
    pub fn return_complex(self, return_complex: bool) -> Self {
        Self { return_complex, ..self }
    }
}

/// The sum of `frames` of the shape `[batch, frames, len]`, each at its place in the signal.
#[track_caller]
fn overlap_add(frames: &Tensor, Framing { samples, hop, padding, .. }: Framing) -> Result<Tensor> {
    let &[batch, count, len] = frames.dims() else { unreachable!("frames have three dims") };
    let zeros = copy::full(&[batch, (count - 1) * hop + len], 0.into(), frames.dtype())?;
    let places = zeros.layout().unfold(1, len, hop)?;
    let sums = copy::add_into(zeros, &places, frames.array())?;
    let sums = record(NAME, frames, sums, [], move |grad, []| grad.unfold(1, len, hop));
    Ok(sums.narrow(1, padding, samples))
}

/// The sum of the squared weights that each sample gets, if none is about zero.
#[track_caller]
fn envelope(window: &Tensor, framing: Framing) -> Result<Tensor> {
    let squares = (window * window).expand([1, framing.frames, window.numel()]);
    let envelope = overlap_add(&squares, framing)?;
    let lost = no_grad(|| envelope.abs().lt(LEAST_ENVELOPE));
    ensure!(
        !lost.any().item::<bool>(),
        Value,
        "the window breaks the overlap-add condition: with a hop_length of {}, sample {} gets no weight",
        framing.hop,
        lost.nonzero().get_as::<i64>(&[0, 1])
    );
    Ok(envelope)
}

/// The part of the signal that `frames` frames of `n_fft` give.
fn framing_of(frames: usize, n_fft: usize, options: &IstftOptions) -> Result<Framing> {
    let [hop, len] = options.frames.lengths(n_fft)?;
    ensure!(hop <= len, Value, "a hop_length of {hop} leaves gaps between windows of {len}");
    ensure!(frames > 0, Shape, "needs at least one frame");
    let padding = options.frames.padding(n_fft);
    let reach = (frames - 1).checked_mul(hop).and_then(|start| start.checked_add(n_fft));
    let reach = reach.ok_or_else(|| error!(Memory, "the length of {frames} frames overflows"))?;
    let samples = options.length.map_or(reach - 2 * padding, |length| length.min(reach - padding));
    Ok(Framing { samples, frames, hop, padding, reflects: false })
}

#[track_caller]
fn istft(x: &Tensor, n_fft: usize, options: &IstftOptions) -> Result<Tensor> {
    let IstftOptions { frames: common, length, return_complex } = options;
    let dtype = x.dtype();
    ensure!(dtype.is_complex(), DType, "needs complex numbers, but the dtype is {dtype}");
    let Some((batch, &[bins, frames])) = x.dims().split_last_chunk() else {
        return Err(error!(Shape, "needs bins and frames, but the shape is {}", x.shape()));
    };
    let framing = framing_of(frames, n_fft, options)?;
    let onesided = common.onesided.unwrap_or(bins != n_fft);
    let needed = if onesided { n_fft / 2 + 1 } else { n_fft };
    let shape = x.shape();
    ensure!(bins == needed, Shape, "an n_fft of {n_fft} needs {needed} bins, not shape {shape}");
    ensure!(!(*return_complex && onesided), Value, "one side cannot give a complex signal");
    let takes_window = *return_complex || !common.has_complex_window();
    ensure!(takes_window, DType, "a complex window needs `return_complex`");
    let form = if *return_complex { Form::Complex } else { Form::ToReal };
    let transform = standard(form, Direction::Inverse, n_fft, common.norm());

    let precision = common.precision(dtype);
    let length = length.unwrap_or(framing.samples);
    let dims = [batch, &[length]].concat();
    copy::check_room(&dims, transform.output_dtype(precision))?;
    let window = common.whole_window(n_fft, precision)?;
    let envelope = envelope(&window, framing)?;
    let spectra = cropped(batched(x, 2)?.transpose(1, 2), 2, transform.input_len());
    let spectra = in_precision(&spectra, precision)?;
    let sums = if form == Form::ToReal && is_constant(&window) {
        fused(NAME, &spectra, &window, framing, transform)?
    } else {
        overlap_add(&(along(NAME, &spectra, 2, transform)? * window), framing)?
    };
    Ok((sums / envelope).pad([0, length - framing.samples]).reshape(dims))
}

#[cfg_attr(feature = "tracing", crate::trace::ops)]
impl Tensor {
    /// The signal whose [`stft`](Self::stft) is nearest to this tensor of the shape
    /// `[.., bins, frames]`. Needs the feature `fft`.
    #[track_caller]
    pub fn istft(&self, n_fft: usize) -> Tensor {
        self.istft_with(n_fft, IstftOptions::new())
    }

    /// As [`istft`](Self::istft), with the options that the spectra were made with.
    ///
    /// # Panics
    /// If some sample gets no weight from any frame, as the first does from a Hann window without
    /// [`center`](IstftOptions::center).
    ///
    /// ```
    /// use railgrad::Tensor;
    /// use railgrad::fft::{IstftOptions, StftOptions};
    ///
    /// let signal = Tensor::rand([1000]);
    /// let window = Tensor::hann_window(64);
    /// let spectra = signal.stft_with(64, StftOptions::new().window(&window));
    /// spectra.istft_with(64, IstftOptions::new().window(&window).length(1000)).assert_close(&signal);
    /// ```
    #[track_caller]
    pub fn istft_with(&self, n_fft: usize, options: IstftOptions) -> Tensor {
        istft(self, n_fft, &options).or_panic_in(NAME)
    }
}
