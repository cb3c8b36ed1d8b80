//! Muon's direction: the momentum of a matrix, made nearly orthogonal by Newton–Schulz iterations.

use super::group::Setting::*;
use super::group::Settings;
use crate::backend::{Array, Result, ensure};
use crate::{AddmmOptions, DType, Tensor};

/// How [`Muon`](super::Muon) scales the rate for a matrix of `rows` by `columns`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum MuonScaling {
    /// By `√max(1, rows / columns)`.
    #[default]
    Original,
    /// By `0.2 √max(rows, columns)`, so that the rate and the decay of an `AdamW` carry over.
    MatchRmsAdamW,
    /// By `√(rows / columns)`.
    SpectralUnclamped,
}

impl MuonScaling {
    /// Checkpoints hold its position here.
    pub(super) const ALL: [Self; 3] =
        [Self::Original, Self::MatchRmsAdamW, Self::SpectralUnclamped];
}

pub(super) fn check_matrix(dims: &[usize]) -> Result<()> {
    ensure!(
        dims.len() == 2,
        Shape,
        "takes only matrices, but a parameter has the shape {dims:?}; give that to an `AdamW`"
    );
    Ok(())
}

/// The factor on the rate of a matrix of the shape `dims`. It is above 0.
pub(super) fn scale(settings: &Settings, dims: &[usize]) -> f64 {
    let rows = dims[0].max(1) as f64;
    let columns = dims[1].max(1) as f64;
    match MuonScaling::ALL[settings[AdjustLrFn] as usize] {
        MuonScaling::Original => (rows / columns).max(1.0).sqrt(),
        MuonScaling::MatchRmsAdamW => 0.2 * rows.max(columns).sqrt(),
        MuonScaling::SpectralUnclamped => (rows / columns).sqrt(),
    }
}

/// Replaces `velocity` by the next one, and gives the direction that the step goes against.
#[track_caller]
pub(super) fn direction(settings: &Settings, grad: Tensor, velocity: &mut Array) -> Array {
    let momentum = settings[Momentum];
    let next = Tensor::from_array(velocity.clone()).lerp(&grad, 1.0 - momentum);
    *velocity = next.array().clone();
    let ahead = if settings.is_set(Nesterov) { grad.lerp(&next, momentum) } else { next };
    if ahead.dims()[0] > ahead.dims()[1] {
        orthogonalized(&ahead.t(), settings).t().into_array()
    } else {
        orthogonalized(&ahead, settings).into_array()
    }
}

/// A wide `matrix` with its singular values near 1. As in PyTorch, it is found in `bf16`.
#[track_caller]
fn orthogonalized(matrix: &Tensor, settings: &Settings) -> Tensor {
    let mut x = matrix.to_dtype(DType::BF16);
    let norm = x.norm().item::<f64>().max(settings[Eps]);
    if norm > 0.0 {
        x /= norm;
    }
    let higher_terms = AddmmOptions::new().beta(settings[NsB]).alpha(settings[NsC]);
    for _ in 0..settings[NsSteps] as usize {
        let gram = x.matmul(&x.t());
        let polynomial = gram.addmm_with(&gram, &gram, higher_terms);
        x = x.addmm_with(&polynomial, &x, AddmmOptions::new().beta(settings[NsA]));
    }
    x
}
