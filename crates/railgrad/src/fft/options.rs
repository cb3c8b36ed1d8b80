//! The options of the transforms: their dims, lengths and scale.

use crate::args::DimList;
use crate::backend::fft::Direction;
use crate::{Dim, Dims};

/// Which of a transform of `n` points and its inverse is divided by `n`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum FftNorm {
    /// The inverse.
    #[default]
    Backward,
    /// Each by `√n`, which keeps lengths.
    Ortho,
    /// The forward transform.
    Forward,
}

impl FftNorm {
    /// The factor of a transform of `len` points.
    pub(super) fn scale(self, direction: Direction, len: usize) -> f64 {
        match (self, direction) {
            (Self::Backward, Direction::Forward) | (Self::Forward, Direction::Inverse) => 1.0,
            (Self::Backward, Direction::Inverse) | (Self::Forward, Direction::Forward) => {
                (len as f64).recip()
            }
            (Self::Ortho, _) => (len as f64).sqrt().recip(),
        }
    }
}

/// The options of a transform along one dim, such as [`fft_with`](super::fft_with).
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
#[non_exhaustive]
pub struct FftOptions {
    n: Option<usize>,
    dim: Option<i64>,
    norm: FftNorm,
}

impl FftOptions {
    /// PyTorch's defaults: all of the last dim, with [`FftNorm::Backward`].
    pub fn new() -> Self {
        Self::default()
    }

    /// The number of points. The input is cropped to fit, or padded with zeros.
    pub fn n(self, n: usize) -> Self {
        Self { n: Some(n), ..self }
    }

    /// The dim to transform along.
    pub fn dim(self, dim: impl Dim) -> Self {
        Self { dim: Some(dim.signed()), ..self }
    }

    /// How the result is scaled.
    pub fn norm(self, norm: FftNorm) -> Self {
        Self { norm, ..self }
    }

    pub(super) fn one_dim(self) -> FftnOptions {
        let options = FftnOptions::new().dim(self.dim.unwrap_or(-1)).norm(self.norm);
        self.n.into_iter().fold(options, FftnOptions::s)
    }
}

/// The options of a transform along several dims, such as [`fft2_with`](super::fft2_with) and
/// [`fftn_with`](super::fftn_with).
#[derive(Clone, Debug, Default)]
#[must_use]
#[non_exhaustive]
pub struct FftnOptions {
    pub(super) s: Option<DimList>,
    pub(super) dim: Option<DimList>,
    pub(super) norm: FftNorm,
}

impl FftnOptions {
    /// PyTorch's defaults: all of each dim, with [`FftNorm::Backward`].
    pub fn new() -> Self {
        Self::default()
    }

    /// The number of points along each of the dims, or -1 for its default. The input is cropped to
    /// fit, or padded with zeros.
    pub fn s(self, s: impl Dims) -> Self {
        Self { s: Some(s.list()), ..self }
    }

    /// The dims to transform along. Without them, `fft2` and its like take the last two; `fftn` and
    /// its like take the last for which [`s`](Self::s) has sizes, or else all.
    pub fn dim(self, dim: impl Dims) -> Self {
        Self { dim: Some(dim.list()), ..self }
    }

    /// How the result is scaled. The `n` of that is the product of the numbers of points.
    pub fn norm(self, norm: FftNorm) -> Self {
        Self { norm, ..self }
    }

    pub(super) fn two_dims(self) -> Self {
        if self.dim.is_some() { self } else { self.dim([-2, -1]) }
    }

    pub(super) fn all_dims(self) -> Self {
        self
    }
}
