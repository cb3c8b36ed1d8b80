//! The frequency of each bin, and the shifts that put bins in the order of their frequencies.

use super::windows::check_float_dtype;
use crate::args::dim_of;
use crate::backend::{DType, Result, copy};
use crate::failure::Outcome;
use crate::{Dims, Tensor};

/// The options of [`fftfreq_with`] and [`rfftfreq_with`].
#[derive(Clone, Copy, Debug)]
#[must_use]
#[non_exhaustive]
pub struct FftfreqOptions {
    d: f64,
    dtype: DType,
}

impl Default for FftfreqOptions {
    fn default() -> Self {
        Self { d: 1.0, dtype: DType::F32 }
    }
}

impl FftfreqOptions {
    /// PyTorch's defaults: cycles per sample, in `f32`.
    pub fn new() -> Self {
        Self::default()
    }

    /// The spacing of the samples. With seconds, the frequencies are in hertz.
    pub fn d(self, d: f64) -> Self {
        Self { d, ..self }
    }

    /// The dtype of the result, a float.
    pub fn dtype(self, dtype: DType) -> Self {
        Self { dtype, ..self }
    }
}

/// Those of `bins` bins of a transform of `n` points. The ones from `negative` on lie below zero.
fn frequencies(n: usize, bins: usize, negative: usize, options: FftfreqOptions) -> Result<Tensor> {
    check_float_dtype(options.dtype)?;
    let duration = n as f64 * options.d;
    let cycles = |bin: usize| if bin < negative { bin as f64 } else { -((n - bin) as f64) };
    copy::from_fn(bins, options.dtype, |bin| cycles(bin) / duration).map(Tensor::from_array)
}

/// The frequency of each bin of an [`fft`](super::fft) of `n` points, in cycles per sample.
///
/// ```
/// assert_eq!(railgrad::fft::fftfreq(4).data(), [0.0, 0.25, -0.5, -0.25]);
/// ```
#[track_caller]
pub fn fftfreq(n: usize) -> Tensor {
    fftfreq_with(n, FftfreqOptions::new())
}

/// As [`fftfreq`], with options.
#[track_caller]
pub fn fftfreq_with(n: usize, options: FftfreqOptions) -> Tensor {
    frequencies(n, n, n.div_ceil(2), options).or_panic_in("fftfreq")
}

/// The frequency of each bin of an [`rfft`](super::rfft) of `n` points, in cycles per sample.
///
/// ```
/// assert_eq!(railgrad::fft::rfftfreq(4).data(), [0.0, 0.25, 0.5]);
/// ```
#[track_caller]
pub fn rfftfreq(n: usize) -> Tensor {
    rfftfreq_with(n, FftfreqOptions::new())
}

/// As [`rfftfreq`], with options.
#[track_caller]
pub fn rfftfreq_with(n: usize, options: FftfreqOptions) -> Tensor {
    frequencies(n, n / 2 + 1, usize::MAX, options).or_panic_in("rfftfreq")
}

/// Rolls each of `dims` by half its size, towards its end for a `sign` of 1.
#[track_caller]
fn shift(x: &Tensor, dims: &[i64], sign: i64) -> Result<Tensor> {
    let half = |&dim: &i64| Ok(sign * (x.dims()[dim_of(dim, x.dims())?] / 2) as i64);
    let shifts = dims.iter().map(half).collect::<Result<Vec<_>>>()?;
    Ok(if dims.is_empty() { x.clone() } else { x.roll(shifts, dims) })
}

/// Moves the bin of frequency zero to the middle of every dim.
///
/// ```
/// use railgrad::fft::{fftfreq, fftshift};
///
/// assert_eq!(fftshift(&fftfreq(4)).data(), [-0.5, -0.25, 0.0, 0.25]);
/// ```
#[track_caller]
pub fn fftshift(input: &Tensor) -> Tensor {
    fftshift_dims(input, Vec::from_iter(0..input.rank()))
}

/// As [`fftshift`], along the given dims.
#[track_caller]
pub fn fftshift_dims(input: &Tensor, dims: impl Dims) -> Tensor {
    shift(input, &dims.list(), 1).or_panic_in("fftshift")
}

/// The inverse of [`fftshift`], from which it differs for odd sizes.
#[track_caller]
pub fn ifftshift(input: &Tensor) -> Tensor {
    ifftshift_dims(input, Vec::from_iter(0..input.rank()))
}

/// As [`ifftshift`], along the given dims.
#[track_caller]
pub fn ifftshift_dims(input: &Tensor, dims: impl Dims) -> Tensor {
    shift(input, &dims.list(), -1).or_panic_in("ifftshift")
}
