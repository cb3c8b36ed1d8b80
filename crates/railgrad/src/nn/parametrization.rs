//! What a normed weight is computed from, and how.

use super::{Buffer, Mode, Module, NormalizeOptions, Param, Share, Visitor};
use crate::ops::widen::widened;
use crate::{Tensor, no_grad};

/// The steps of the power method that a spectral norm starts with, as PyTorch's does.
const FIRST_ITERATIONS: usize = 15;

pub(super) enum Parametrization {
    Weight(WeightNorm),
    Spectral(SpectralNorm),
}

impl Parametrization {
    /// The weight, tracked as its parts are. Halves are computed in `f32`.
    #[track_caller]
    pub fn compute(&self) -> Tensor {
        let original = self.original().get();
        let weight = match self {
            Self::Weight(norm) => norm.apply(&widened(&original)),
            Self::Spectral(norm) => norm.apply(&widened(&original)),
        };
        weight.to_dtype(original.dtype())
    }

    /// The part that has the weight's shape and dtype.
    pub fn original(&self) -> &Param {
        match self {
            Self::Weight(norm) => &norm.direction,
            Self::Spectral(norm) => &norm.original,
        }
    }

    /// The version of the part that changed last.
    pub fn version(&self) -> u64 {
        let other = match self {
            Self::Weight(norm) => Some(norm.length.version()),
            Self::Spectral(norm) => norm.left.iter().chain(&norm.right).map(Buffer::version).max(),
        };
        other.into_iter().fold(self.original().version(), u64::max)
    }
}

impl Module for Parametrization {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        match self {
            Self::Weight(norm) => norm.visit(visitor),
            Self::Spectral(norm) => norm.visit(visitor),
        }
    }
}

impl Share for Parametrization {
    fn share_fields(&self) -> Self {
        match self {
            Self::Weight(norm) => Self::Weight(norm.share()),
            Self::Spectral(norm) => Self::Spectral(norm.share()),
        }
    }
}

#[derive(Module)]
pub(super) struct WeightNorm {
    #[module(rename = "original0")]
    length: Param,
    #[module(rename = "original1")]
    direction: Param,
    #[module(skip)]
    dim: Option<usize>,
}

impl WeightNorm {
    #[track_caller]
    pub fn new(weight: Tensor, dim: Option<usize>) -> Self {
        Self { length: Param::new(norm_except(&weight, dim)), direction: Param::new(weight), dim }
    }

    #[track_caller]
    fn apply(&self, direction: &Tensor) -> Tensor {
        direction
            * (self.length.get().to_dtype(direction.dtype()) / norm_except(direction, self.dim))
    }
}

/// The norm for each position along `dim`, which broadcasts to `x`.
#[track_caller]
fn norm_except(x: &Tensor, dim: Option<usize>) -> Tensor {
    let Some(dim) = dim else { return x.norm() };
    let others: Vec<_> = (0..x.rank()).filter(|&other| other != dim).collect();
    if others.is_empty() { x.abs() } else { x.norm_dims(others, true) }
}

#[derive(Module)]
pub(super) struct SpectralNorm {
    original: Param,
    /// The singular vectors. A weight of one dim has none, since its norm is exact.
    #[module(rename = "0._u")]
    left: Option<Buffer>,
    #[module(rename = "0._v")]
    right: Option<Buffer>,
    mode: Mode,
    #[module(skip)]
    dim: usize,
    #[module(skip)]
    iterations: usize,
    #[module(skip)]
    eps: f64,
}

impl SpectralNorm {
    #[track_caller]
    pub fn new(weight: Tensor, dim: usize, iterations: usize, eps: f64) -> Self {
        let original = Param::new(weight.clone());
        let mut norm =
            Self { original, left: None, right: None, mode: Mode::new(), dim, iterations, eps };
        if weight.rank() > 1 {
            let matrix = norm.as_matrix(&widened(&weight));
            let start = Tensor::randn([matrix.dim_size(1)]).to_dtype(matrix.dtype());
            let vectors = norm.power_method(&matrix, start, FIRST_ITERATIONS);
            [norm.left, norm.right] =
                vectors.map(|x| Some(Buffer::new(x.to_dtype(weight.dtype()))));
        }
        norm
    }

    #[track_caller]
    fn apply(&self, weight: &Tensor) -> Tensor {
        let (Some(left), Some(right)) = (&self.left, &self.right) else { return self.unit(weight) };
        let matrix = self.as_matrix(weight);
        let read = |buffer: &Buffer| buffer.get().to_dtype(matrix.dtype());
        if self.mode.is_training() {
            let vectors = no_grad(|| self.power_method(&matrix, read(right), self.iterations));
            for (buffer, vector) in [left, right].into_iter().zip(vectors) {
                buffer.update(|old| *old = vector.to_dtype(old.dtype()));
            }
        }
        weight / read(left).dot(&matrix.matmul(&read(right)))
    }

    /// The weight with a row for each output.
    #[track_caller]
    fn as_matrix(&self, weight: &Tensor) -> Tensor {
        weight.movedim(self.dim, 0).flatten_dims(1, -1)
    }

    /// The left and the right singular vector after so many `steps`, of which there is at least one.
    #[track_caller]
    fn power_method(&self, matrix: &Tensor, mut right: Tensor, steps: usize) -> [Tensor; 2] {
        let mut left = Tensor::placeholder();
        for _ in 0..steps {
            left = self.unit(&matrix.matmul(&right));
            right = self.unit(&left.matmul(matrix));
        }
        [left, right]
    }

    #[track_caller]
    fn unit(&self, vector: &Tensor) -> Tensor {
        vector.normalize_with(0, NormalizeOptions::new().eps(self.eps))
    }
}
