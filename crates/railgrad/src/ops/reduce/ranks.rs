//! One element of each line, picked by its rank or by how often it occurs.

use super::order::{median, pick_one};
use crate::backend::sort::{Places, positions};
use crate::backend::{Array, Result, ensure, index, shape};
use crate::failure::Outcome;
use crate::{Dim, Tensor};

/// The positions along `dim` in ascending order, with those of NaN last.
pub(super) fn sorted_positions(x: &Array, dim: usize) -> Result<Array> {
    positions(x, dim, Places::Smallest(x.dims()[dim]))
}

fn position_of_kth(x: &Array, dim: usize, k: usize) -> Result<Array> {
    let dims = x.dims();
    ensure!(
        (1..=dims[dim]).contains(&k),
        Index,
        "k counts from 1, and {k} is out of range for dim {dim} of shape {dims:?}"
    );
    let first = Tensor::from_array(positions(x, dim, Places::Smallest(k))?);
    Ok(first.narrow(dim, k - 1, 1).copy().into_array())
}

fn position_of_nanmedian(x: &Array, dim: usize) -> Result<Array> {
    let order = sorted_positions(x, dim)?;
    let x = Tensor::from_array(x.clone());
    let last = (x.eq(&x).count_nonzero_dims(dim, true) - 1).clamp_min(0);
    index::gather(&order, dim, last.floor_divide(2).array())
}

/// In sorted order, the first element that is furthest from the start of its run of equals.
fn position_of_mode(x: &Array, dim: usize) -> Result<Array> {
    let order = sorted_positions(x, dim)?;
    let sorted = Tensor::from_array(index::gather(x, dim, &order)?);
    let len = x.dims()[dim];
    let places = Tensor::arange(0, len, 1).reshape(shape::replaced(&vec![1; x.rank()], dim, len));
    let starts = sorted.ne(sorted.roll(1, dim)).where_cond(&places, 0).cummax(dim).0;
    index::gather(&order, dim, (places - starts).argmax_dim(dim, true).array())
}

#[cfg_attr(feature = "tracing", crate::trace::ops)]
impl Tensor {
    /// The `k`-th smallest element along the last dim, counting from 1, and its position as `i64`. It
    /// is the one that [`sort`](Self::sort) puts there, so NaN is the largest value.
    ///
    /// ```
    /// # use railgrad::Tensor;
    /// assert_eq!(Tensor::from([9.0, 1.0, 5.0]).kthvalue(2).0.value(), 5.0);
    /// ```
    #[track_caller]
    pub fn kthvalue(&self, k: usize) -> (Tensor, Tensor) {
        self.kthvalue_dim(k, -1, false)
    }

    /// The [`kthvalue`](Self::kthvalue) along `dim`.
    #[track_caller]
    pub fn kthvalue_dim(&self, k: usize, dim: impl Dim, keepdim: bool) -> (Tensor, Tensor) {
        pick_one("kthvalue", self, (dim.signed(), keepdim), &|x, dim| position_of_kth(x, dim, k))
    }

    /// The [`median`](Self::median) of the elements that are not NaN. That of none is NaN.
    #[track_caller]
    pub fn nanmedian(&self) -> Tensor {
        let numbers = match self.dtype().is_float() {
            true => &self.masked_select(&self.eq(self)),
            false => self,
        };
        median(numbers).or_panic_in("nanmedian")
    }

    /// The [`nanmedian`](Self::nanmedian) along `dim`, and its position, which takes the whole
    /// gradient.
    ///
    /// # Panics
    /// If the dim is empty.
    #[track_caller]
    pub fn nanmedian_dim(&self, dim: impl Dim, keepdim: bool) -> (Tensor, Tensor) {
        pick_one("nanmedian_dim", self, (dim.signed(), keepdim), &position_of_nanmedian)
    }

    /// The most frequent element along the last dim, and the position of its last occurrence, which
    /// takes the gradient. The smallest of equally frequent ones wins. Each NaN counts as different.
    ///
    /// ```
    /// # use railgrad::Tensor;
    /// let (value, position) = Tensor::from([7, 3, 7, 1]).mode();
    /// assert_eq!([value.item::<i64>(), position.item()], [7, 2]);
    /// ```
    ///
    /// # Panics
    /// If the dim is empty.
    #[track_caller]
    pub fn mode(&self) -> (Tensor, Tensor) {
        self.mode_dim(-1, false)
    }

    /// The [`mode`](Self::mode) along `dim`.
    #[track_caller]
    pub fn mode_dim(&self, dim: impl Dim, keepdim: bool) -> (Tensor, Tensor) {
        pick_one("mode", self, (dim.signed(), keepdim), &position_of_mode)
    }
}
