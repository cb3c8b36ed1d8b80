//! The multivariate normal distribution.

use super::domain::{Domain, FINITE, POSITIVE, REAL};
use super::normal::HALF_LN_TAU;
use super::parameters::{Parameters, Precision, shared_methods};
use super::{Distribution, KlDivergence, Reparameterized};
use crate::args::arg;
use crate::backend::{Result, ensure};
use crate::failure::Outcome;
use crate::linalg::{cholesky, solve_triangular};
use crate::{Operand, Shape, Tensor, no_autocast};

const FAMILY: &str = "MultivariateNormal";

/// The normal distribution of vectors with correlated elements. It needs the feature `linalg`.
///
/// The vectors lie along the last dim of `loc`, and the dims before it broadcast with those before
/// the matrix's two. A matrix that many vectors share is factored once and never copied.
#[derive(Clone, Debug)]
pub struct MultivariateNormal {
    /// The mean, and the Cholesky factor of the covariance.
    parameters: Parameters<2>,
}

impl MultivariateNormal {
    /// The distribution of mean `loc` with a symmetric, positive definite `covariance_matrix`.
    #[track_caller]
    pub fn from_covariance(loc: &Tensor, covariance_matrix: &Tensor) -> Self {
        Self::new(loc, "covariance_matrix", covariance_matrix, factor).or_panic_in(FAMILY)
    }

    /// The distribution of mean `loc` whose covariance is the inverse of `precision_matrix`.
    #[track_caller]
    pub fn from_precision(loc: &Tensor, precision_matrix: &Tensor) -> Self {
        let inverse_factor = |name: &str, precision: &Tensor| {
            // In reverse order, the factor that is inverted comes out lower triangular.
            let inverse = factor(name, &precision.flip([-2, -1]))?.flip([-2, -1]).transpose(-2, -1);
            let size = precision.dim_size(-1);
            let identity = Tensor::eye(size).to_dtype(precision.dtype()).expand(precision.dims());
            solve_triangular(&inverse, &identity, false)
        };
        Self::new(loc, "precision_matrix", precision_matrix, inverse_factor).or_panic_in(FAMILY)
    }

    /// The distribution of mean `loc` and covariance `scale_tril @ scale_trilᵀ`. That matrix is
    /// lower triangular, with a diagonal above 0.
    #[track_caller]
    pub fn from_scale_tril(loc: &Tensor, scale_tril: &Tensor) -> Self {
        let checked = |_: &str, lower: &Tensor| {
            Domain::new(0.0, 0.0, "0").check("scale_tril.triu(1)", &lower.detach().triu(1))?;
            POSITIVE.check("scale_tril.diagonal()", &lower.detach().diagonal(0, -2, -1))?;
            Ok(lower.tril(0))
        };
        Self::new(loc, "scale_tril", scale_tril, checked).or_panic_in(FAMILY)
    }

    #[track_caller]
    fn new(
        loc: &Tensor,
        name: &'static str,
        matrix: &Tensor,
        lower_of: fn(&str, &Tensor) -> Result<Tensor>,
    ) -> Result<Self> {
        ensure!(
            loc.dims().last().is_some_and(|&size| matrix.dims().ends_with(&[size, size])),
            Shape,
            "a `loc` of shape {} does not fit a `{name}` of shape {}",
            loc.shape(),
            matrix.shape()
        );
        // As a column, the mean broadcasts with the matrix just if their batches do.
        let given = [("loc", arg(loc.unsqueeze(-1)), FINITE), (name, arg(matrix), FINITE)];
        let mut parameters = Parameters::checked(FAMILY, Precision::Own, given)?;
        parameters.take_last_dim(name)?;
        parameters.event = [parameters.take_last_dim(name)?].into();
        let [column, matrix] = &parameters.tensors;
        parameters.tensors = [column.select(-1, 0), lower_of(name, matrix)?];
        Ok(Self { parameters })
    }

    /// The mean.
    pub fn loc(&self) -> Tensor {
        self.parameters.get(0)
    }

    /// The lower triangular Cholesky factor of the covariance.
    pub fn scale_tril(&self) -> Tensor {
        self.per_pair(self.parameters.tensors[1].clone())
    }

    /// The covariance of each two elements of a draw.
    pub fn covariance_matrix(&self) -> Tensor {
        let [_, lower] = &self.parameters.tensors;
        self.per_pair(exact_product(lower, &lower.transpose(-2, -1)))
    }

    fn per_pair(&self, matrix: Tensor) -> Tensor {
        let Parameters { batch, event, dtype, .. } = &self.parameters;
        matrix.to_dtype(*dtype).expand([batch.dims(), event, event].concat())
    }
}

/// The Cholesky factor of the parameter `name`, which is symmetric but for rounding.
fn factor(name: &str, matrix: &Tensor) -> Result<Tensor> {
    const TOLERANCE: f64 = 1e-5;
    let plain = matrix.detach();
    let roots = plain.diagonal(0, -2, -1).abs().sqrt();
    let allowed = roots.unsqueeze(-1) * roots.unsqueeze(-2) * TOLERANCE;
    let is_symmetric = (&plain - plain.transpose(-2, -1)).abs().le(allowed).all().item();
    ensure!(is_symmetric, Value, "`{name}` must be symmetric");
    cholesky(matrix).in_op(&format!("`{name}`"))
}

/// `op` of each matrix and the vectors that broadcast with it, which it gets as columns.
#[track_caller]
fn on_columns(matrices: &Tensor, vectors: Tensor, op: fn(&Tensor, &Tensor) -> Tensor) -> Tensor {
    let last = vectors.rank() - 1;
    let size = vectors.dims()[last];
    let batch = &matrices.dims()[..matrices.rank() - 2];
    let is_own =
        |dim: &usize| (dim + batch.len()).checked_sub(last).is_some_and(|at| batch[at] != 1);
    let (own, shared): (Vec<usize>, Vec<usize>) = (0..last).partition(is_own);
    let [count, columns] =
        [&own, &shared].map(|dims| dims.iter().map(|&dim| vectors.dims()[dim]).product::<usize>());
    let order = [own, vec![last], shared].concat();
    let sorted = vectors.permute(&order[..]);
    let results =
        op(&matrices.reshape([count, size, size]), &sorted.reshape([count, size, columns]));
    results.reshape(sorted.dims()).movedim(Vec::from_iter(0..=last), order)
}

/// `a @ b` of factors that `autocast` must not round, since `log_prob` solves with the unrounded ones.
fn exact_product(a: &Tensor, b: &Tensor) -> Tensor {
    no_autocast(|| a.matmul(b))
}

/// `lower⁻¹ @ columns`. The diagonal is above 0, so only a lack of memory can fail it.
fn whitened(lower: &Tensor, columns: &Tensor) -> Tensor {
    solve_triangular(lower, columns, false).or_panic_in(FAMILY)
}

/// The squared Mahalanobis length of `offsets`, for the result of that `shape`.
#[track_caller]
fn squared_length(lower: &Tensor, offsets: Tensor, shape: &Shape) -> Tensor {
    let offsets = offsets.expand([shape.dims(), &[lower.dim_size(-1)]].concat());
    on_columns(lower, offsets, whitened).square().sum_dims(-1, false)
}

/// Half of the logarithm of the covariance's determinant.
fn log_volume(lower: &Tensor) -> Tensor {
    lower.diagonal(0, -2, -1).log().sum_dims(-1, false)
}

impl Distribution for MultivariateNormal {
    shared_methods!(parameters, by rsample);

    fn log_prob(&self, value: impl Operand) -> Tensor {
        let ([loc, lower], x, target) = self.parameters.meet("log_prob", arg(value), REAL);
        let peak = -HALF_LN_TAU * self.event_shape()[0] as f64 - log_volume(&lower);
        target.fit(peak.add_scaled(squared_length(&lower, x - loc, &target.shape), -0.5))
    }

    fn entropy(&self) -> Tensor {
        let [_, lower] = &self.parameters.tensors;
        let standard = (HALF_LN_TAU + 0.5) * self.event_shape()[0] as f64;
        self.parameters.per_batch(log_volume(lower) + standard)
    }

    fn mean(&self) -> Tensor {
        self.loc()
    }

    fn variance(&self) -> Tensor {
        let [_, lower] = &self.parameters.tensors;
        self.parameters.per_element(lower.square().sum_dims(-1, false))
    }
}

impl Reparameterized for MultivariateNormal {
    fn rsample(&self, shape: impl Into<Shape>) -> Tensor {
        let [loc, lower] = &self.parameters.tensors;
        let noise = Tensor::randn_with(self.parameters.draws(shape.into()), loc.dtype());
        (on_columns(lower, noise, exact_product) + loc).to_dtype(self.parameters.dtype)
    }
}

impl KlDivergence for MultivariateNormal {
    fn kl_divergence(&self, q: &Self) -> Tensor {
        let ([p_loc, p_lower], [q_loc, q_lower], target) = self.parameters.against(&q.parameters);
        let size = self.event_shape()[0];
        let square = [target.shape.dims(), &[size, size]].concat();
        // The columns of the factor go in front, where each is one more vector of the batch.
        let columns = p_lower.expand(square).movedim(-1, 0);
        let spread = on_columns(&q_lower, columns, whitened).square().sum_dims([0, -1], false);
        let shift = squared_length(&q_lower, p_loc - q_loc, &target.shape);
        target.fit((spread - size + shift) * 0.5 + log_volume(&q_lower) - log_volume(&p_lower))
    }
}
