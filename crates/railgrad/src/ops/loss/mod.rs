//! Loss functions, and how their terms are combined. Half types compute in `f32`.

mod classes;
mod ctc;
mod distance;
mod likelihood;
mod margin;
mod metric;
mod probability;

pub use classes::{CrossEntropyOptions, NllLossOptions};
pub use ctc::CtcOptions;
pub use distance::{HuberOptions, SmoothL1Options};
pub use likelihood::{GaussianNllOptions, PoissonNllOptions};
pub use margin::{MarginOptions, MultiMarginOptions};
pub use metric::TripletOptions;
pub use probability::{BceOptions, KlDivOptions};

use crate::Tensor;
use crate::args::{arg, common_dtype};
use crate::backend::dtype::{check_real, computing};
use crate::backend::{DType, Result, ensure, shape};
use crate::failure::Outcome;
use crate::ops::floats::check_floats;
use crate::ops::reduce::sums::{Reduced, sum_divided};

/// How a loss combines its terms.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reduction {
    /// Not at all: there is one for each element or sample.
    None,
    /// Their mean.
    #[default]
    Mean,
    /// Their sum.
    Sum,
    /// Their sum over the size of the first dim. For [`Tensor::kl_div`] that is the mean divergence.
    BatchMean,
}

impl Reduction {
    #[track_caller]
    fn apply(self, losses: Tensor) -> Tensor {
        match self {
            Self::None => losses,
            Self::Mean => losses.mean(),
            Self::Sum => losses.sum(),
            Self::BatchMean => {
                total_over(&losses, losses.dims().first().map_or(1, |&size| size) as f64)
            }
        }
    }
}

/// The sum of `losses` divided by `count`, even if the sum alone would overflow.
#[track_caller]
fn total_over(losses: &Tensor, count: f64) -> Tensor {
    let all = Reduced::new(losses, &[], false).or_panic();
    sum_divided(losses, all, count).or_panic()
}

/// Refuses a target that would expand the input: `[n]` against `[n, 1]` would compare every pair.
fn check_target(x: &Tensor, target: &Tensor) -> Result<()> {
    let expanded = shape::broadcast(x.dims(), target.dims())?;
    ensure!(
        shape::same(&expanded, x.dims()),
        Shape,
        "a target of shape {} would expand the input of shape {} to {expanded:?}; reshape one of them",
        target.shape(),
        x.shape()
    );
    Ok(())
}

/// Refuses operands of different ranks, and those that do not broadcast.
fn check_ranks([a, b, c]: [&Tensor; 3]) -> Result<()> {
    ensure!(
        a.rank() == b.rank() && a.rank() == c.rank(),
        Shape,
        "needs one rank, but the shapes are {}, {} and {}",
        a.shape(),
        b.shape(),
        c.shape()
    );
    shape::broadcast(&shape::broadcast(a.dims(), b.dims())?, c.dims()).map(drop)
}

#[track_caller]
fn weighted(losses: Tensor, weight: Option<&Tensor>) -> Tensor {
    match weight {
        Some(weight) => losses * weight,
        None => losses,
    }
}

/// The dtype of the loss of an input and its target. One must be of floats.
fn loss_dtype(x: &Tensor, target: &Tensor) -> Result<DType> {
    check_target(x, target)?;
    let dtype = common_dtype(&[arg(x), arg(target)])?;
    check_real(dtype)?;
    if !dtype.is_float() {
        check_floats([x])?;
    }
    Ok(dtype)
}

/// As [`computed`], for an input and a target that broadcasts to it.
#[track_caller]
fn operands(x: &Tensor, target: &Tensor) -> Result<([Tensor; 2], DType)> {
    check_target(x, target)?;
    computed([x, target])
}

/// The operands in the type that they compute in, and their common dtype, which must be a float.
#[track_caller]
fn computed<const N: usize>(operands: [&Tensor; N]) -> Result<([Tensor; N], DType)> {
    let dtype = common_dtype(&operands.map(arg))?;
    if !dtype.is_float() {
        check_floats(operands)?;
    }
    let wide = computing(dtype)?;
    let mut operands = operands.map(Tensor::clone);
    for operand in &mut operands {
        *operand = operand.to_dtype(wide);
    }
    Ok((operands, dtype))
}
