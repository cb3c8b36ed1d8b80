//! Fourier transforms, windows and the mel scale.
//!
//! A signal's last dim holds its real part, and perhaps its imaginary part.

use super::Operator::One;
use super::Table;
use super::dtypes::cast;
use crate::failure::{ensure, error};
use crate::run::{Call, axis, number};
use railgrad::fft::{self, FftOptions, HammingOptions, WindowOptions};
use railgrad::{DType, Result, Tensor};

pub(super) const OPERATORS: Table = &[
    ("DFT", One(dft)),
    ("STFT", One(stft)),
    ("HannWindow", One(|call| window(call, Tensor::hann_window_with))),
    ("BlackmanWindow", One(|call| window(call, Tensor::blackman_window_with))),
    ("HammingWindow", One(hamming)),
    ("MelWeightMatrix", One(mel_weights)),
];

/// The input at `position`, which is one number that is not negative.
fn size(call: &Call, position: usize) -> Result<Option<usize>> {
    let Some(size) = call.number::<i64>(position)? else { return Ok(None) };
    size.try_into().map(Some).map_err(|_| error!(Value, "its input {position} is {size}"))
}

fn required_size(call: &Call, position: usize) -> Result<usize> {
    size(call, position)?.ok_or_else(|| error!(Format, "its input {position} is missing"))
}

/// A signal without its last dim, as real or complex numbers.
fn numbers(signal: &Tensor) -> Result<Tensor> {
    ensure!(signal.dtype().is_float(), DType, "its signal must hold floats");
    let signal =
        signal.to_dtype(if signal.dtype().size() < 4 { DType::F32 } else { signal.dtype() });
    match signal.dims() {
        [_, .., 1] => Ok(signal.squeeze_dims(-1)),
        [_, .., 2] => Ok(signal.view_as_complex()),
        _ => Err(error!(Shape, "its signal must end in a dim of size 1 or 2")),
    }
}

fn as_signal(numbers: Tensor, dtype: DType) -> Tensor {
    let is_complex = numbers.dtype().is_complex();
    cast(if is_complex { numbers.view_as_real() } else { numbers.unsqueeze(-1) }, dtype)
}

fn forward(x: &Tensor, is_onesided: bool, options: FftOptions) -> Result<Tensor> {
    ensure!(!is_onesided || x.dtype().is_float(), Value, "a complex signal needs both sides");
    Ok(if is_onesided { fft::rfft_with(x, options) } else { fft::fft_with(x, options) })
}

fn dft(call: &mut Call) -> Result<Tensor> {
    let signal = call.input(0)?;
    let x = numbers(signal)?;
    let named = match call.opset() {
        ..20 => call.node.get_or("axis", 1)?,
        _ => call.number(2)?.unwrap_or(-2),
    };
    let mut options = FftOptions::new().dim(axis(named, signal.rank())?);
    if let Some(length) = size(call, 1)? {
        options = options.n(length);
    }
    let result = match (call.node.get_or("inverse", false)?, call.node.get_or("onesided", false)?) {
        (false, is_onesided) => forward(&x, is_onesided, options)?,
        (true, false) => fft::ifft_with(&x, options),
        (true, true) => fft::irfft_with(&x, options),
    };
    Ok(as_signal(result, signal.dtype()))
}

fn stft(call: &mut Call) -> Result<Tensor> {
    let signal = call.input(0)?;
    // ONNX Runtime also takes a real signal that lacks the last dim, and exporters rely on it.
    let x = numbers(&if signal.rank() == 2 { signal.unsqueeze(2) } else { signal.clone() })?;
    ensure!(x.rank() == 2, Shape, "its signal must have three dims");
    let window = call.optional(2);
    let length = size(call, 3)?.or(window.map(Tensor::numel)).unwrap_or(x.dims()[1]);
    let mut frames = x.unfold(1, length, required_size(call, 1)?);
    if let Some(window) = window {
        ensure!(window.dims() == [length], Shape, "its window must be a vector of {length}");
        frames = window * frames;
    }
    let spectra = forward(&frames, call.node.get_or("onesided", true)?, FftOptions::new())?;
    Ok(as_signal(spectra, signal.dtype()))
}

fn output_dtype(call: &Call) -> Result<DType> {
    call.node.get_or("output_datatype", DType::F32)
}

fn window(call: &Call, make: fn(usize, WindowOptions) -> Tensor) -> Result<Tensor> {
    let options = WindowOptions::new().periodic(call.node.get_or("periodic", true)?);
    Ok(cast(make(required_size(call, 0)?, options.dtype(DType::F64)), output_dtype(call)?))
}

/// Before opset 29 it has the coefficients that cancel the first side lobe, and not their rounded values.
fn hamming(call: &mut Call) -> Result<Tensor> {
    let alpha = if call.opset() < 29 { 25.0 / 46.0 } else { 0.54 };
    let options = HammingOptions::new()
        .alpha(call.node.get_or("alpha", alpha)?)
        .beta(call.node.get_or("beta", 1.0 - alpha)?)
        .periodic(call.node.get_or("periodic", true)?)
        .dtype(DType::F64);
    Ok(cast(Tensor::hamming_window_with(required_size(call, 0)?, options), output_dtype(call)?))
}

/// A triangle for each band, with its corners on whole bins.
fn mel_weights(call: &mut Call) -> Result<Tensor> {
    let bands = required_size(call, 0)?;
    let dft_length = required_size(call, 1)?;
    let sample_rate = required_size(call, 2)?;
    ensure!(sample_rate > 0, Value, "its sample rate is 0");
    // The factor of the mel scale cancels.
    let mel = |position| number::<f64>(call.input(position)?).map(|hertz| (hertz / 700.0).ln_1p());
    let lowest = mel(3)?;
    let corner_count = bands.saturating_add(2);
    let spacing = (mel(4)? - lowest) / corner_count as f64;
    let steps = |count: usize| Tensor::arange_with(0, count, 1, DType::F64);
    let hertz = (steps(corner_count) * spacing + lowest).expm1() * 700;
    let corners = (hertz * (dft_length as f64 + 1.0) / sample_rate).floor();
    let [left, peak, right] = [0, 1, 2].map(|first| corners.narrow(0, first, bands));
    let bins = steps(dft_length / 2 + 1).unsqueeze(1);
    let rising = (&bins - &left) / (&peak - left);
    let falling = (&right - &bins) / (right - &peak);
    let weights = bins.eq(peak).where_cond(1, rising.minimum(falling).clamp_min(0));
    Ok(cast(weights, output_dtype(call)?))
}
