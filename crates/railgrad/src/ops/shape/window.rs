//! Diagonals and sliding windows: views that step through more than one dim, or through one twice.

use super::pad::surround;
use crate::args::{dim_of, lenient_dim_of};
use crate::autograd::part;
use crate::backend::{Layout, Result, ensure, error};
use crate::failure::Outcome;
use crate::{Dim, Tensor};

#[track_caller]
fn diagonal(x: &Tensor, offset: i64, rows: i64, cols: i64) -> Result<Tensor> {
    let rows = dim_of(rows, x.dims())?;
    let cols = dim_of(cols, x.dims())?;
    ensure!(rows != cols, Index, "needs two dims, but got dim {rows} of shape {} twice", x.shape());
    Ok(part("diagonal", x, |layout| layout.diagonal(offset, rows, cols)))
}

#[track_caller]
fn diag(x: &Tensor, offset: i64) -> Result<Tensor> {
    match *x.dims() {
        [_, _] => diagonal(x, offset, 0, 1),
        [len] => {
            let size =
                usize::try_from(offset.unsigned_abs()).unwrap_or(usize::MAX).saturating_add(len);
            surround("diag", x, &[size, size], 0.into(), move |square| {
                square.diagonal(offset, 0, 1)
            })
        }
        _ => Err(error!(Shape, "needs one or two dims, but the shape is {}", x.shape())),
    }
}

#[track_caller]
fn unfold(x: &Tensor, dim: i64, size: usize, step: usize) -> Result<Tensor> {
    let dim = lenient_dim_of(dim, x.dims())?;
    ensure!(step > 0, Value, "the step must be at least 1");
    let fits = size <= x.dims().get(dim).copied().unwrap_or(1);
    ensure!(fits, Shape, "a window of {size} does not fit dim {dim} of shape {}", x.shape());
    let windows = |layout: &Layout| match layout.rank() {
        0 => Ok(layout.unsqueeze(0).narrow(0, 0, size)),
        _ => layout.unfold(dim, size, step),
    };
    windows(x.layout())?;
    Ok(part("unfold", x, |layout| windows(layout).expect("this shape has been counted")))
}

#[cfg_attr(feature = "tracing", crate::trace::ops)]
impl Tensor {
    /// A view of a diagonal of the matrices that `dim1` and `dim2` span. Those two dims go, and the
    /// diagonal is the last. An `offset` of 0 is the main one, and positive ones lie above it.
    ///
    /// ```
    /// # use railgrad::Tensor;
    /// assert_eq!(Tensor::from([[1.0, 2.0], [3.0, 4.0]]).diagonal(0, -2, -1).data(), [1.0, 4.0]);
    /// ```
    #[track_caller]
    pub fn diagonal(&self, offset: impl Dim, dim1: impl Dim, dim2: impl Dim) -> Tensor {
        diagonal(self, offset.signed(), dim1.signed(), dim2.signed()).or_panic_in("diagonal")
    }

    /// Of a vector, the square matrix that has it as the given [`diagonal`](Self::diagonal) and
    /// zeros elsewhere. Of a matrix, that diagonal.
    #[track_caller]
    pub fn diag(&self, diagonal: impl Dim) -> Tensor {
        diag(self, diagonal.signed()).or_panic_in("diag")
    }

    /// A view of the windows of `size` steps along `dim` that start `step` apart. `dim` counts the
    /// windows, and a new last dim runs through each.
    ///
    /// ```
    /// # use railgrad::Tensor;
    /// assert_eq!(Tensor::from([1.0, 2.0, 3.0]).unfold(0, 2, 1).data(), [1.0, 2.0, 2.0, 3.0]);
    /// ```
    #[track_caller]
    pub fn unfold(&self, dim: impl Dim, size: usize, step: usize) -> Tensor {
        unfold(self, dim.signed(), size, step).or_panic_in("unfold")
    }
}
