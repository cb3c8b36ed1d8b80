//! Ops that pick elements by their order: sorts, medians, and extremes with their positions.
//!
//! A kernel finds the positions. The values are gathered from those, and so get their gradient.

use super::sums::{Reduced, position_of_extreme};
use crate::args::lenient_dim_of;
use crate::autograd::Save::{Input, Output};
use crate::autograd::record;
use crate::backend::sort::{Places, distinct, positions};
use crate::backend::{Array, Result, copy, ensure, scan};
use crate::failure::Outcome;
use crate::ops::index::gather::take;
use crate::{Dim, Tensor};

/// The elements of a narrow dtype that `unique` sorts at once. Fewer take less memory, but leave
/// more for its last sort.
const UNIQUE_PIECE: usize = 1 << 18;

/// The options of [`Tensor::sort_with`] and [`Tensor::argsort_with`].
#[derive(Clone, Copy, Debug)]
#[must_use]
#[non_exhaustive]
pub struct SortOptions {
    dim: i64,
    descending: bool,
}

impl Default for SortOptions {
    fn default() -> Self {
        Self { dim: -1, descending: false }
    }
}

impl SortOptions {
    /// PyTorch's defaults: ascending, along the last dim.
    pub fn new() -> Self {
        Self::default()
    }

    /// The dim to sort along.
    pub fn dim(self, dim: impl Dim) -> Self {
        Self { dim: dim.signed(), ..self }
    }

    /// Whether the largest element comes first. Ties keep their order either way.
    pub fn descending(self, descending: bool) -> Self {
        Self { descending, ..self }
    }

    /// The positions of the first `count` elements of each line in this order, or of all.
    fn positions(self, x: &Array, dim: usize, count: Option<usize>) -> Result<Array> {
        let dims = x.dims();
        let len = x.dims()[dim];
        let k = count.unwrap_or(len);
        ensure!(k <= len, Index, "cannot take {k} elements along dim {dim} of shape {dims:?}");
        positions(x, dim, if self.descending { Places::Largest(k) } else { Places::Smallest(k) })
    }
}

/// The options of [`Tensor::topk_with`].
#[derive(Clone, Copy, Debug)]
#[must_use]
#[non_exhaustive]
pub struct TopkOptions(SortOptions);

impl Default for TopkOptions {
    fn default() -> Self {
        Self(SortOptions::new().descending(true))
    }
}

impl TopkOptions {
    /// PyTorch's defaults: the largest elements, along the last dim.
    pub fn new() -> Self {
        Self::default()
    }

    /// The dim to pick along.
    pub fn dim(self, dim: impl Dim) -> Self {
        Self(self.0.dim(dim))
    }

    /// Whether to pick the largest elements, or else the smallest.
    pub fn largest(self, largest: bool) -> Self {
        Self(self.0.descending(largest))
    }
}

/// The elements along `dim` at the positions that `find` gives, and those positions. A 0-d tensor
/// is one line of one element, and stays 0-d.
#[track_caller]
fn pick(
    name: &'static str,
    x: &Tensor,
    dim: i64,
    find: &dyn Fn(&Array, usize) -> Result<Array>,
) -> (Tensor, Tensor) {
    let dim = lenient_dim_of(dim, x.dims()).or_panic_in(name);
    if x.rank() == 0 {
        let (values, indices) = pick(name, &x.flatten(), 0, find);
        return (values.squeeze(), indices.squeeze());
    }
    let indices = find(x.array(), dim).or_panic_in(name);
    (take(name, x, dim, &indices).or_panic_in(name), Tensor::from_array(indices))
}

/// As [`pick`], for one element of each line.
#[track_caller]
pub(super) fn pick_one(
    name: &'static str,
    x: &Tensor,
    (dim, keepdim): (i64, bool),
    find: &dyn Fn(&Array, usize) -> Result<Array>,
) -> (Tensor, Tensor) {
    Reduced::new(x, &[dim], keepdim).and_then(|over| over.check_not_empty()).or_panic_in(name);
    let (values, indices) = pick(name, x, dim, find);
    if keepdim { (values, indices) } else { (values.squeeze_dims(dim), indices.squeeze_dims(dim)) }
}

fn first_extreme(largest: bool) -> impl Fn(&Array, usize) -> Result<Array> {
    move |x, dim| {
        let x = Tensor::from_array(x.clone());
        position_of_extreme(&x, Some(dim as i64), true, largest).map(Tensor::into_array)
    }
}

#[track_caller]
pub(super) fn median(x: &Tensor) -> Result<Tensor> {
    let median = if x.numel() == 0 {
        ensure!(x.dtype().is_float(), Shape, "there are no elements in shape {:?}", x.dims());
        copy::full(&[], f64::NAN.into(), x.dtype())?
    } else {
        let line = x.detach().try_reshape(-1)?;
        let at = positions(line.array(), 0, Places::Middle)?;
        take("median", &line, 0, &at)?.squeeze().into_array()
    };
    Ok(record("median", x, median, [Input(0), Output], |grad, [x, y]| {
        let is_median = x.eq(y) | x.isnan();
        is_median.where_cond(grad / is_median.count_nonzero(), 0)
    }))
}

#[track_caller]
fn unique(line: &Tensor) -> Tensor {
    let find = |x: &Array, dim| SortOptions::new().positions(x, dim, None);
    let (sorted, _) = pick("unique", line, 0, &find);
    let Some(rest) = sorted.numel().checked_sub(1) else { return sorted };
    let is_new = sorted.narrow(0, 1, rest).ne(sorted.narrow(0, 0, rest));
    sorted.masked_select(&Tensor::cat(&[Tensor::from([true]), is_new], 0))
}

#[cfg_attr(feature = "tracing", crate::trace::ops)]
impl Tensor {
    /// The elements in ascending order along the last dim, and their former positions as `i64`.
    ///
    /// The sort is stable, and NaN is the largest value.
    ///
    /// ```
    /// # use railgrad::Tensor;
    /// let (values, indices) = Tensor::from([3.0, 1.0, 2.0]).sort();
    /// assert_eq!((values.data(), indices.to_vec::<i64>()), (&[1.0, 2.0, 3.0][..], vec![1, 2, 0]));
    /// ```
    #[track_caller]
    pub fn sort(&self) -> (Tensor, Tensor) {
        self.sort_with(SortOptions::new())
    }

    /// [`sort`](Self::sort) along another dim, or descending.
    #[track_caller]
    pub fn sort_with(&self, options: SortOptions) -> (Tensor, Tensor) {
        pick("sort", self, options.dim, &|x, dim| options.positions(x, dim, None))
    }

    /// The positions that [`sort`](Self::sort) gives.
    #[track_caller]
    pub fn argsort(&self) -> Tensor {
        self.argsort_with(SortOptions::new())
    }

    /// The positions that [`sort_with`](Self::sort_with) gives.
    #[track_caller]
    pub fn argsort_with(&self, options: SortOptions) -> Tensor {
        let dim = lenient_dim_of(options.dim, self.dims()).or_panic_in("argsort");
        let lines = if self.rank() == 0 { &self.detach().flatten() } else { self };
        let indices = options.positions(lines.array(), dim, None).or_panic_in("argsort");
        Tensor::from_array(indices).reshape(self.dims())
    }

    /// The different elements, in one dim and in ascending order. Each NaN counts as different. The
    /// first of equal elements takes the gradient.
    ///
    /// ```
    /// # use railgrad::Tensor;
    /// assert_eq!(Tensor::from([[3, 1], [3, 2]]).unique().to_vec::<i64>(), [1, 2, 3]);
    /// ```
    #[track_caller]
    pub fn unique(&self) -> Tensor {
        let line = self.flatten();
        if let Some(firsts) = distinct(line.array()).or_panic_in("unique") {
            return take("unique", &line, 0, &firsts).or_panic_in("unique");
        }
        if self.dtype().size() > 2 || self.numel() <= UNIQUE_PIECE {
            return unique(&line);
        }
        // A narrow dtype has few values, so its pieces shrink, and positions for all are not needed.
        let mut pieces = Vec::new();
        for piece in line.split(UNIQUE_PIECE, 0) {
            pieces.push(unique(&piece));
        }
        unique(&Tensor::cat(&pieces, 0))
    }

    /// The `k` largest elements along the last dim, largest first, and their positions as `i64`.
    ///
    /// They are the first `k` of a descending [`sort`](Self::sort), but found without one.
    ///
    /// ```
    /// # use railgrad::{Tensor, TopkOptions};
    /// let x = Tensor::from([3.0, 9.0, 1.0, 5.0]);
    /// assert_eq!(x.topk(2).1.to_vec::<i64>(), [1, 3]);
    /// assert_eq!(x.topk_with(2, TopkOptions::new().largest(false)).0.data(), [1.0, 3.0]);
    /// ```
    ///
    /// # Panics
    /// If the dim has fewer than `k` elements.
    #[track_caller]
    pub fn topk(&self, k: usize) -> (Tensor, Tensor) {
        self.topk_with(k, TopkOptions::new())
    }

    /// [`topk`](Self::topk) along another dim, or of the smallest elements.
    #[track_caller]
    pub fn topk_with(&self, k: usize, options: TopkOptions) -> (Tensor, Tensor) {
        // As in PyTorch, a 0-d tensor gives its element even if none is asked for.
        let k = if self.rank() == 0 { k.max(1) } else { k };
        let TopkOptions(order) = options;
        pick("topk", self, order.dim, &|x, dim| order.positions(x, dim, Some(k)))
    }

    /// The middle one of all elements, or the lower of the middle two; found without a sort. It is
    /// NaN if any element is, or if there are none. Ties share the gradient evenly.
    ///
    /// # Panics
    /// If there are no elements and the dtype has no NaN.
    #[track_caller]
    pub fn median(&self) -> Tensor {
        median(self).or_panic_in("median")
    }

    /// The [`median`](Self::median) along `dim`, and its position, which takes the whole gradient.
    ///
    /// # Panics
    /// If the dim is empty.
    #[track_caller]
    pub fn median_dim(&self, dim: impl Dim, keepdim: bool) -> (Tensor, Tensor) {
        let find = |x: &Array, dim| positions(x, dim, Places::Middle);
        pick_one("median_dim", self, (dim.signed(), keepdim), &find)
    }

    /// The largest element along `dim`, and its position as `i64`. NaN beats every number. The first
    /// of ties wins and takes the whole gradient, unlike in [`amax_dims`](Self::amax_dims).
    ///
    /// # Panics
    /// If the dim is empty.
    #[track_caller]
    pub fn max_dim(&self, dim: impl Dim, keepdim: bool) -> (Tensor, Tensor) {
        pick_one("max_dim", self, (dim.signed(), keepdim), &first_extreme(true))
    }

    /// The smallest element along `dim`, and its position; see [`max_dim`](Self::max_dim).
    #[track_caller]
    pub fn min_dim(&self, dim: impl Dim, keepdim: bool) -> (Tensor, Tensor) {
        pick_one("min_dim", self, (dim.signed(), keepdim), &first_extreme(false))
    }

    /// The largest element so far along `dim`, and its position as `i64`. NaN beats every number,
    /// and the last of ties wins.
    ///
    /// ```
    /// # use railgrad::Tensor;
    /// assert_eq!(Tensor::from([1.0, 3.0, 2.0]).cummax(0).0.data(), [1.0, 3.0, 3.0]);
    /// ```
    #[track_caller]
    pub fn cummax(&self, dim: impl Dim) -> (Tensor, Tensor) {
        pick("cummax", self, dim.signed(), &|x, dim| scan::extreme_positions(x, dim, true))
    }

    /// The smallest element so far along `dim`, and its position; see [`cummax`](Self::cummax).
    #[track_caller]
    pub fn cummin(&self, dim: impl Dim) -> (Tensor, Tensor) {
        pick("cummin", self, dim.signed(), &|x, dim| scan::extreme_positions(x, dim, false))
    }
}
