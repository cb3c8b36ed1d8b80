//! New tensors that list points: of a triangle, of a product of sets, and of a logarithmic scale.

use super::join::borrowed;
use super::rearrange::meshgrid;
use super::view::reshape;
use crate::args::admit;
use crate::backend::dtype::is_integral;
use crate::backend::triangle::Triangle;
use crate::backend::{Array, DType, Result, copy, ensure};
use crate::failure::Outcome;
use crate::{Dim, Tensor};
use std::borrow::Borrow;

/// How many elements of a matrix lie on or below a diagonal.
fn count_below(rows: i128, cols: i128, diagonal: i128) -> i128 {
    // The sum of `min(len, cols)` over the lengths from 1 to `longest`.
    let staircase = |longest: i128| {
        let steps = longest.clamp(0, cols);
        steps * (steps + 1) / 2 + (longest.max(0) - steps) * cols
    };
    staircase(rows + diagonal) - staircase(diagonal)
}

fn triangle_indices(rows: usize, cols: usize, triangle: Triangle) -> Result<Array> {
    let fits = i64::try_from(rows.max(cols)).is_ok();
    ensure!(fits, Value, "the indices of {rows} rows and {cols} columns do not fit i64");
    let [rows, cols] = [rows as i128, cols as i128];
    let (count, first_row) = match triangle {
        Triangle::Lower(diagonal) => {
            (count_below(rows, cols, diagonal.into()), (-i128::from(diagonal)).max(0))
        }
        Triangle::Upper(diagonal) => {
            (rows * cols - count_below(rows, cols, i128::from(diagonal) - 1), 0)
        }
    };
    let count = usize::try_from(count).unwrap_or(usize::MAX);
    let mut indices = copy::full(&[2, count], 0.into(), DType::I64)?;
    let (row_of, col_of) = indices.as_mut_slice::<i64>().expect("a new array").split_at_mut(count);
    // No row from the first to the last that has elements is empty, so the time is that of the count.
    let pairs = (first_row..rows).flat_map(|row| {
        let bound = |past: i128| (row + past).clamp(0, cols) as i64;
        let span = match triangle {
            Triangle::Lower(diagonal) => 0..bound(i128::from(diagonal) + 1),
            Triangle::Upper(diagonal) => bound(diagonal.into())..cols as i64,
        };
        span.map(move |col| (row as i64, col))
    });
    for ((row, col), pair) in row_of.iter_mut().zip(col_of).zip(pairs) {
        (*row, *col) = pair;
    }
    Ok(indices)
}

#[track_caller]
fn cartesian_prod(sets: &[&Tensor]) -> Result<Tensor> {
    for set in sets {
        ensure!(set.rank() == 1, Shape, "needs vectors, but got shape {}", set.shape());
    }
    if let [only] = sets {
        return Ok((*only).clone());
    }
    let grids = meshgrid(sets)?;
    reshape("cartesian_prod", &Tensor::try_stack(&grids, -1)?, &[grids[0].numel(), sets.len()])
}

#[track_caller]
fn logspace(start: f64, end: f64, steps: usize, base: f64, dtype: DType) -> Result<Tensor> {
    ensure!(dtype != DType::Bool, DType, "cannot count in bools");
    copy::check_room(&[steps], DType::F64)?;
    let powers = Tensor::linspace_with(start, end, steps, DType::F64).rpow(base);
    if is_integral(dtype) && steps > 0 {
        admit(powers.min().item::<f64>().into(), dtype)?;
        admit(powers.max().item::<f64>().into(), dtype)?;
    }
    Ok(powers.to_dtype(dtype))
}

#[cfg_attr(feature = "tracing", crate::trace::ops)]
impl Tensor {
    /// The indices of the elements that [`tril`](Self::tril) keeps of a matrix, in row-major order: a
    /// row of their rows and a row of their columns, as `i64`.
    ///
    /// ```
    /// # use railgrad::Tensor;
    /// assert_eq!(Tensor::tril_indices(2, 2, 0).to_vec::<i64>(), [0, 1, 1, 0, 0, 1]);
    /// ```
    #[track_caller]
    pub fn tril_indices(rows: usize, cols: usize, offset: impl Dim) -> Tensor {
        let indices = triangle_indices(rows, cols, Triangle::Lower(offset.signed()));
        Tensor::from_array(indices.or_panic_in("tril_indices"))
    }

    /// As [`tril_indices`](Self::tril_indices), of the elements that [`triu`](Self::triu) keeps.
    #[track_caller]
    pub fn triu_indices(rows: usize, cols: usize, offset: impl Dim) -> Tensor {
        let indices = triangle_indices(rows, cols, Triangle::Upper(offset.signed()));
        Tensor::from_array(indices.or_panic_in("triu_indices"))
    }

    /// A row for each way to pick one element of each vector; the last changes fastest. A single
    /// vector comes back as it is.
    ///
    /// ```
    /// # use railgrad::Tensor;
    /// let pairs = Tensor::cartesian_prod(&[Tensor::from([1, 2]), Tensor::from([7, 8])]);
    /// assert_eq!(pairs.to_vec::<i64>(), [1, 7, 1, 8, 2, 7, 2, 8]);
    /// ```
    #[track_caller]
    pub fn cartesian_prod(tensors: &[impl Borrow<Tensor>]) -> Tensor {
        cartesian_prod(&borrowed(tensors)).or_panic_in("cartesian_prod")
    }

    /// 10 to the power of each of [`linspace`](Self::linspace), as `f32`.
    ///
    /// ```
    /// # use railgrad::Tensor;
    /// assert_eq!(Tensor::logspace(0, 2, 3).data(), [1.0, 10.0, 100.0]);
    /// ```
    #[track_caller]
    pub fn logspace(start: impl Into<f64>, end: impl Into<f64>, steps: usize) -> Tensor {
        Self::logspace_with(start, end, steps, 10, DType::F32)
    }

    /// As [`logspace`](Self::logspace), with another `base` and `dtype`. The powers are computed in
    /// `f64`, and then rounded, or for integers truncated.
    ///
    /// # Panics
    /// If a power does not fit an integer `dtype`.
    #[track_caller]
    pub fn logspace_with(
        start: impl Into<f64>,
        end: impl Into<f64>,
        steps: usize,
        base: impl Into<f64>,
        dtype: DType,
    ) -> Tensor {
        logspace(start.into(), end.into(), steps, base.into(), dtype).or_panic_in("logspace")
    }
}
