//! What depends on which singular values count as zero: the rank and the pseudoinverse.

use super::{matrices, record_packed, row_major, split_dims, transposed, untracked};
use crate::Tensor;
use crate::backend::linalg::{self, Cutoff};
use crate::backend::{DType, Result, ensure};
use crate::failure::Outcome;

/// The settings of [`pinv_with`] and [`matrix_rank_with`]. Singular values count as zero up to
/// `atol`, and up to `rtol` times the largest.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
#[must_use]
pub struct RankOptions {
    atol: f64,
    rtol: Option<f64>,
}

impl RankOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// The absolute tolerance, which is 0 by default.
    pub fn atol(self, atol: f64) -> Self {
        Self { atol, ..self }
    }

    /// The relative tolerance. The default is the dtype's epsilon times the longer side of a matrix,
    /// or 0 if there is an absolute tolerance.
    #[doc(alias = "rcond")]
    pub fn rtol(self, rtol: f64) -> Self {
        Self { rtol: Some(rtol), ..self }
    }

    fn cutoff(self, a: &Tensor) -> Result<Cutoff> {
        let absolute = self.atol;
        let relative = self.rtol.unwrap_or(if absolute > 0.0 { 0.0 } else { rounding_of(a) });
        ensure!(absolute >= 0.0, Value, "atol must be at least 0, but is {absolute}");
        ensure!(relative >= 0.0, Value, "rtol must be at least 0, but is {relative}");
        Ok(Cutoff { absolute, relative })
    }
}

/// How far rounding the matrices of `a` to their dtype can move a singular value, over the largest.
pub(super) fn rounding_of(a: &Tensor) -> f64 {
    let (_, [m, n]) = split_dims(a);
    let epsilon = if a.dtype() == DType::F32 { f32::EPSILON.into() } else { f64::EPSILON };
    epsilon * m.max(n) as f64
}

/// The number of singular values of each matrix that are more than rounding errors, as `i64`.
///
/// # Errors
/// If `a` holds NaN or an infinity.
#[track_caller]
#[cfg_attr(feature = "tracing", crate::trace::ops)]
pub fn matrix_rank(a: &Tensor) -> Result<Tensor> {
    matrix_rank_with(a, RankOptions::new())
}

/// As [`matrix_rank`], with tolerances.
#[track_caller]
#[cfg_attr(feature = "tracing", crate::trace::ops)]
pub fn matrix_rank_with(a: &Tensor, options: RankOptions) -> Result<Tensor> {
    let name = "linalg::matrix_rank";
    let wide = matrices(&a.detach()).in_op(name)?;
    let cutoff = options.cutoff(a).in_op(name)?;
    let [rank] = untracked(linalg::rank(wide.array(), cutoff).in_op(name)?);
    row_major(&rank, DType::I64).in_op(name)
}

/// The Moore-Penrose pseudoinverse of matrices of any shape and rank.
///
/// The gradient is that of changes which keep the rank. To multiply by it,
/// [`lstsq`](super::lstsq) is more accurate.
///
/// # Errors
/// If `a` holds NaN or an infinity.
#[doc(alias = "pinverse")]
#[track_caller]
#[cfg_attr(feature = "tracing", crate::trace::ops)]
pub fn pinv(a: &Tensor) -> Result<Tensor> {
    pinv_with(a, RankOptions::new())
}

/// As [`pinv`], with tolerances.
#[track_caller]
#[cfg_attr(feature = "tracing", crate::trace::ops)]
pub fn pinv_with(a: &Tensor, options: RankOptions) -> Result<Tensor> {
    let name = "linalg::pinv";
    let wide = matrices(a).in_op(name)?;
    let [pinv, _] = pseudoinverse(name, &wide, options.cutoff(a).in_op(name)?).in_op(name)?;
    row_major(&pinv, a.dtype()).in_op(name)
}

/// The pseudoinverse and the rank.
#[track_caller]
pub(super) fn pseudoinverse(name: &'static str, a: &Tensor, cutoff: Cutoff) -> Result<[Tensor; 2]> {
    Ok(record_packed(name, a, linalg::pinv(a.array(), cutoff)?, pinv_rule))
}

fn pinv_rule([grad, _]: [Tensor; 2], [pinv, _]: [Tensor; 2], a: Tensor) -> Tensor {
    // With the long side outermost, no product is square in it.
    let tall = |g: &Tensor, p: &Tensor, a: &Tensor| {
        let gt = transposed(g);
        let pt = transposed(p);
        let off_range = &gt - a.matmul(&p.matmul(&gt));
        let off_rows = &gt - gt.matmul(&p.matmul(a));
        off_range.matmul(&p.matmul(&pt)) + pt.matmul(&(p.matmul(&off_rows) - g.matmul(&pt)))
    };
    match split_dims(&a).1 {
        [m, n] if m >= n => tall(&grad, &pinv, &a),
        _ => transposed(&tall(&transposed(&grad), &transposed(&pinv), &transposed(&a))),
    }
}
