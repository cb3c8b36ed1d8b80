//! Discrete Fourier transforms, as in `torch.fft`. Needs the feature `fft`, which is on by default.
//!
//! ```
//! use railgrad::{Tensor, fft};
//!
//! let x = Tensor::from([1.0, 2.0, 3.0, 4.0]);
//! let spectrum = fft::rfft(&x);
//! assert_eq!(spectrum.real().data(), [10.0, -2.0, -2.0]);
//! assert_eq!(spectrum.imag().data(), [0.0, 2.0, 0.0]);
//! fft::irfft(&spectrum).assert_close(&x);
//! ```
//!
//! | | one dim | the last two | all |
//! |---|---|---|---|
//! | complex | [`fft`], [`ifft`] | [`fft2`], [`ifft2`] | [`fftn`], [`ifftn`] |
//! | real signal | [`rfft`], [`irfft`] | [`rfft2`], [`irfft2`] | [`rfftn`], [`irfftn`] |
//! | real spectrum | [`hfft`], [`ihfft`] | [`hfft2`], [`ihfft2`] | [`hfftn`], [`ihfftn`] |
//!
//! [`Tensor::stft`], [`Tensor::istft`] and windows such as [`Tensor::hann_window`] take their
//! options from here too.
//!
//! Any length takes O(n log n) time, and those with only small prime factors are quickest. `f64`
//! and `c128` are transformed in double precision, and all other dtypes, integers too, in single.
//! Every transform has gradients of any order.
//!
//! [`Tensor::stft`]: crate::Tensor::stft
//! [`Tensor::istft`]: crate::Tensor::istft
//! [`Tensor::hann_window`]: crate::Tensor::hann_window

mod frames;
mod frequencies;
mod istft;
mod options;
mod stft;
mod transforms;
mod windows;

pub use frequencies::{FftfreqOptions, fftfreq, fftfreq_with, rfftfreq, rfftfreq_with};
pub use frequencies::{fftshift, fftshift_dims, ifftshift, ifftshift_dims};
pub use istft::IstftOptions;
pub use options::{FftNorm, FftOptions, FftnOptions};
pub use stft::StftOptions;
pub use transforms::*;
pub use windows::{HammingOptions, KaiserOptions, WindowOptions};
