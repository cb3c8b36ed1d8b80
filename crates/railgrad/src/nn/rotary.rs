//! The layer that tells attention the positions by turning queries and keys.

use super::{Layer, Module, RotaryOptions};
use crate::Tensor;
use crate::backend::dtype::computing;
use crate::failure::Outcome;

/// Rotary position embedding (Su and others, 2021): each pair of features of `[.., positions,
/// features]` is turned by its position times its frequency. It has no weights.
///
/// ```
/// # use railgrad::prelude::*;
/// let (rotary, x) = (nn::RotaryEmbedding::new(8, 10_000.0), Tensor::randn([5, 8]));
/// let last = rotary.forward_from(&x.narrow(0, 4, 1), 4);
/// assert!(last.allclose(&rotary.forward(&x).narrow(0, 4, 1)));
/// ```
#[derive(Clone, Debug, Module)]
#[must_use]
pub struct RotaryEmbedding {
    /// No buffer, since casting a model to halves must not round them.
    #[module(skip)]
    frequencies: Tensor,
    #[module(skip)]
    options: RotaryOptions,
}

impl RotaryEmbedding {
    /// A layer whose pair `i` has the frequency `base ^ (-2i / features)`, in `f32`.
    ///
    /// # Panics
    /// If `features` is odd, or `base` is not positive.
    #[track_caller]
    pub fn new(features: usize, base: f64) -> Self {
        assert!(features.is_multiple_of(2), "RotaryEmbedding: {features} features make no pairs");
        assert!(base > 0.0, "RotaryEmbedding: the base must be positive, but is {base}");
        let exponents = Tensor::arange(0.0, features as f64, 2.0) / features as f64;
        Self::from_frequencies(&(1.0 / exponents.rpow(base)))
    }

    /// A layer with a frequency of your own for each pair, in radians for each position. Halves
    /// become `f32`, since their angles could not tell late positions apart.
    ///
    /// # Panics
    /// If they are not a vector of floats, or are tracked while gradients are enabled. To learn them,
    /// give their cosines and sines to [`Tensor::rotary`].
    #[track_caller]
    pub fn from_frequencies(frequencies: &Tensor) -> Self {
        let (dtype, shape) = (frequencies.dtype(), frequencies.shape());
        assert!(
            dtype.is_float() && frequencies.rank() == 1,
            "RotaryEmbedding: the frequencies must be a vector of floats, but are {dtype} {shape}"
        );
        assert!(
            !frequencies.is_recorded(),
            "RotaryEmbedding: the frequencies get no gradient here; `detach` them, or call `rotary`"
        );
        let wide = computing(dtype).or_panic_in("RotaryEmbedding");
        Self { frequencies: frequencies.detach().to_dtype(wide), options: RotaryOptions::new() }
    }

    /// Sets which features are a pair; see [`RotaryOptions::interleaved`].
    pub fn interleaved(self, interleaved: bool) -> Self {
        Self { options: self.options.interleaved(interleaved), ..self }
    }

    /// The frequency of each pair.
    pub fn frequencies(&self) -> &Tensor {
        &self.frequencies
    }

    /// The cosines and the sines `[.., features / 2]` for `positions` `[..]`. A model computes them
    /// once, and gives them to [`Tensor::rotary`] in all its layers.
    #[track_caller]
    pub fn cos_sin(&self, positions: &Tensor) -> (Tensor, Tensor) {
        let angles = positions.unsqueeze(-1) * &self.frequencies;
        (angles.cos(), angles.sin())
    }

    /// As [`forward`](Layer::forward), for rows whose first has the position `start`.
    #[track_caller]
    pub fn forward_from(&self, x: &Tensor, start: usize) -> Tensor {
        let (features, shape) = (2 * self.frequencies.numel(), x.shape());
        assert!(
            x.rank() >= 2 && x.dim_size(-1) == features,
            "RotaryEmbedding: needs the shape [.., positions, {features}], but got {shape}"
        );
        let (cos, sin) =
            self.cos_sin(&(Tensor::arange(0, x.dim_size(-2) as i64, 1) + start as i64));
        x.rotary_with(&cos, &sin, self.options)
    }
}

impl Layer for RotaryEmbedding {
    #[track_caller]
    fn forward(&self, x: &Tensor) -> Tensor {
        self.forward_from(x, 0)
    }
}
