//! The different elements or slices of a tensor, with where each occurs and how often.

use super::ranks::sorted_positions;
use crate::args::dim_of;
use crate::backend::dtype::computing;
use crate::backend::index::{self, Combine};
use crate::backend::sort::row_order;
use crate::backend::{DType, Result, copy};
use crate::failure::Outcome;
use crate::ops::index::gather::take_slices;
use crate::ops::shape::view::reshape;
use crate::{Dim, Tensor};

/// The options of [`Tensor::unique_with`] and [`Tensor::unique_consecutive_with`].
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
#[non_exhaustive]
pub struct UniqueOptions {
    dim: Option<i64>,
}

impl UniqueOptions {
    /// PyTorch's default: the single elements, in row-major order.
    pub fn new() -> Self {
        Self::default()
    }

    /// Compares whole slices along this dim instead.
    pub fn dim(self, dim: impl Dim) -> Self {
        Self { dim: Some(dim.signed()) }
    }
}

/// Which equal items become one.
#[derive(Clone, Copy, PartialEq)]
enum Merge {
    All,
    Neighbours,
}

/// Whether each row of a matrix differs from the one before it. The first does.
#[track_caller]
fn starts_a_run(rows: &Tensor) -> Result<Tensor> {
    let count = rows.dims()[0];
    let first = Tensor::ones_with([count.min(1)], DType::Bool);
    let rest = count.saturating_sub(1);
    let differs = rows.narrow(0, count - rest, rest).ne(rows.narrow(0, 0, rest));
    Tensor::try_cat(&[first, differs.count_nonzero_dims(1, false).ne(0)], 0)
}

#[track_caller]
fn unique(
    name: &'static str,
    x: &Tensor,
    options: UniqueOptions,
    merge: Merge,
) -> Result<(Tensor, Tensor, Tensor)> {
    computing(x.dtype())?;
    let (items, dim) = match options.dim {
        Some(dim) => (x.clone(), dim_of(dim, x.dims())?),
        None => (reshape(name, x, &[x.numel()])?, 0),
    };
    let count = items.dims()[dim];
    copy::check_room(&[count], DType::I64)?;
    let width = items.numel().checked_div(count).unwrap_or(0);
    let mut rows = reshape(name, &items.detach().movedim(dim, 0), &[count, width])?;
    let mut order = None;
    if merge == Merge::All {
        let sorted = match width {
            1 => sorted_positions(rows.flatten().array(), 0)?,
            _ => row_order(rows.array())?,
        };
        rows = take_slices(name, &rows, 0, &sorted)?;
        order = Some(sorted);
    }

    let is_start = starts_a_run(&rows)?;
    let mut firsts = index::flat_nonzero(is_start.array())?;
    let mut inverse = (is_start.cumsum(0) - 1).into_array();
    let ends = [Tensor::from_array(firsts.clone()), Tensor::from([count as i64])];
    let counts = Tensor::try_cat(&ends, 0)?.diff(0);
    if let Some(order) = order {
        firsts = index::gather(&order, 0, &firsts)?;
        let room = copy::full(&[count], 0.into(), DType::I64)?;
        inverse = index::scatter(room, 0, &order, &inverse, Combine::Replace)?;
    }
    let inverse = Tensor::from_array(inverse);
    let inverse = if options.dim.is_some() { inverse } else { inverse.reshape(x.dims()) };
    Ok((take_slices(name, &items, dim, &firsts)?, inverse, counts))
}

#[cfg_attr(feature = "tracing", crate::trace::ops)]
impl Tensor {
    /// The [`unique`](Self::unique) elements, or slices in lexicographic order; then for each of this
    /// tensor's, its place among those; and then how often each of those occurs. The last two are
    /// PyTorch's `return_inverse` and `return_counts`, as `i64`.
    ///
    /// ```
    /// # use railgrad::{Tensor, UniqueOptions};
    /// let edges = Tensor::from([[2, 0], [1, 5], [2, 0]]);
    /// let (rows, inverse, counts) = edges.unique_with(UniqueOptions::new().dim(0));
    /// assert_eq!(rows.to_vec::<i64>(), [1, 5, 2, 0]);
    /// assert_eq!(inverse.to_vec::<i64>(), [1, 0, 1]);
    /// assert_eq!(counts.to_vec::<i64>(), [1, 2]);
    /// ```
    #[doc(alias("return_counts", "return_inverse"))]
    #[track_caller]
    pub fn unique_with(&self, options: UniqueOptions) -> (Tensor, Tensor, Tensor) {
        unique("unique", self, options, Merge::All).or_panic_in("unique")
    }

    /// The first of each run of equal elements, in row-major order. Each NaN counts as different.
    ///
    /// ```
    /// # use railgrad::Tensor;
    /// assert_eq!(Tensor::from([3, 3, 1, 3]).unique_consecutive().to_vec::<i64>(), [3, 1, 3]);
    /// ```
    #[track_caller]
    pub fn unique_consecutive(&self) -> Tensor {
        self.unique_consecutive_with(UniqueOptions::new()).0
    }

    /// As [`unique_with`](Self::unique_with), but nothing is sorted, and only neighbours become one.
    #[track_caller]
    pub fn unique_consecutive_with(&self, options: UniqueOptions) -> (Tensor, Tensor, Tensor) {
        let name = "unique_consecutive";
        unique(name, self, options, Merge::Neighbours).or_panic_in(name)
    }
}
