//! NumPy's advanced indexing: index tensors and masks over the leading dims.
//!
//! The dims that they address are seen as one, and the indices as a list of its steps.

use super::gather::{check_source, put, spread, take_slices};
use super::mask::check_mask;
use crate::args::{Arg, arg};
use crate::autograd::expand;
use crate::backend::dtype::check_cast;
use crate::backend::index::{self, Combine};
use crate::backend::{Array, DType, Result, Sizes, copy, ensure, error, shape};
use crate::failure::Outcome;
use crate::ops::shape::join::borrowed;
use crate::ops::shape::slice::assignable;
use crate::ops::shape::view::reshape;
use crate::{Operand, Tensor};
use std::borrow::Borrow;

/// What some indices pick from a shape.
struct Picks {
    /// The shape with the addressed dims as one, and the picked steps of that dim.
    rows: Sizes,
    steps: Array,
    /// The shape of what is picked: that of the indices, and then the dims that they leave.
    dims: Sizes,
}

/// The steps that one index takes in the dims from `dim` on, seen as one, and how many dims those are.
fn steps_of(index: &Tensor, dim: usize, dims: &[usize]) -> Result<(Array, usize)> {
    let dtype = index.dtype();
    let own = index.dims();
    if dtype == DType::Bool {
        let fits = dims[dim..].starts_with(own);
        ensure!(fits, Shape, "a mask of shape {own:?} does not fit shape {dims:?} from dim {dim}");
        return Ok((index::flat_nonzero(index.array())?, own.len()));
    }
    // PyTorch takes a `u8` for a mask, and a `u64` could pass for a negative index.
    let is_plain = !matches!(dtype, DType::U8 | DType::U64);
    ensure!(is_plain, DType, "an index of {dtype} must be cast to i64, or to bool for a mask");
    ensure!(dim < dims.len(), Index, "there are too many indices for shape {dims:?}");
    Ok((index::wrapped(index.array(), dim, dims)?, 1))
}

impl Picks {
    fn new(indices: &[&Tensor], dims: &[usize]) -> Result<Self> {
        let mut total = None::<Tensor>;
        let mut dim = 0;
        for index in indices {
            let (steps, used) = steps_of(index, dim, dims)?;
            let steps = Tensor::from_array(steps);
            let span = shape::count(&dims[dim..][..used])?;
            total = Some(match total {
                Some(total) => {
                    shape::broadcast(total.dims(), steps.dims())
                        .map_err(|error| error.context("indices"))?;
                    (total * span).try_add(steps)?
                }
                None => steps,
            });
            dim += used;
        }
        let total = total.ok_or_else(|| error!(Value, "needs at least one index"))?;
        let (addressed, rest) = dims.split_at(dim);
        Ok(Self {
            rows: shape::inserted(rest, 0, addressed.iter().product()),
            steps: total.try_reshape(total.numel())?.into_array(),
            dims: total.dims().iter().chain(rest).copied().collect(),
        })
    }

    #[track_caller]
    fn read(&self, name: &'static str, x: &Tensor) -> Result<Tensor> {
        reshape(
            name,
            &take_slices(name, &reshape(name, x, &self.rows)?, 0, &self.steps)?,
            &self.dims,
        )
    }

    /// The index and the source that write `value`, in `dtype`, to the rows.
    #[track_caller]
    fn writing(&self, name: &'static str, value: Arg, dtype: DType) -> Result<(Array, Tensor)> {
        check_cast(value.dtype(), dtype)?;
        let index = spread(&self.steps, 0, &self.rows)?;
        let value = expand(&value.into_tensor(dtype)?.to_dtype(dtype), &self.dims)?;
        let source = reshape(name, &value, index.dims())?;
        Ok((index, source))
    }

    #[track_caller]
    fn write(
        &self,
        name: &'static str,
        x: Tensor,
        (index, source): (Array, Tensor),
        combine: Combine,
    ) -> Result<Tensor> {
        let dims = x.shape().dims.clone();
        let rows = reshape(name, &x, &self.rows)?;
        drop(x);
        reshape(name, &put(name, rows, 0, &index, arg(source), combine)?, &dims)
    }
}

#[track_caller]
fn index_put(x: &Tensor, indices: &[&Tensor], value: Arg, accumulate: bool) -> Result<Tensor> {
    let combine = if accumulate { Combine::Add } else { Combine::Replace };
    let dtype = check_source(x, &value, combine)?;
    let picks = Picks::new(indices, x.dims())?;
    picks.write("index_put", x.clone(), picks.writing("index_put", value, dtype)?, combine)
}

#[track_caller]
fn assign(name: &'static str, x: &mut Tensor, indices: &[&Tensor], value: Arg) -> Result<()> {
    let picks = Picks::new(indices, x.dims())?;
    let writing = picks.writing(name, assignable(name, x, &picks.dims, value)?, x.dtype())?;
    let is_contended = x.is_contended();
    // After this nothing is allocated, so nothing can fail.
    copy::make_exclusive(x.array_mut())?;
    let result = picks.write(name, x.lend(), writing, Combine::Replace)?;
    x.take_back(result);
    if is_contended {
        x.note_rewritten(picks.dims.iter().product());
    }
    Ok(())
}

#[track_caller]
fn masked_select(x: &Tensor, mask: &Tensor) -> Result<Tensor> {
    check_mask(mask)?;
    let dims = shape::broadcast(x.dims(), mask.dims())?;
    Picks::new(&[&expand(mask, &dims)?], &dims)?.read("masked_select", &expand(x, &dims)?)
}

#[cfg_attr(feature = "tracing", crate::trace::ops)]
impl Tensor {
    /// NumPy's `self[i, j, ..]` with tensors, or references to them, for the leading dims.
    ///
    /// An integer tensor addresses one dim, and its negative elements count from the end. A bool
    /// tensor addresses as many dims as it has, and stands for the list of places where it holds.
    /// The indices broadcast against each other. The result has their shape, and then the other dims.
    ///
    /// ```
    /// # use railgrad::Tensor;
    /// let x = Tensor::from([[1.0, 2.0], [3.0, 4.0]]);
    /// assert_eq!(x.index(&[Tensor::from([0, 1]), Tensor::from([-1, 0])]).data(), [2.0, 3.0]);
    /// assert_eq!(x.index(&[Tensor::from([false, true])]).data(), [3.0, 4.0]);
    /// ```
    #[track_caller]
    pub fn index(&self, indices: &[impl Borrow<Tensor>]) -> Tensor {
        self.try_index(indices).or_panic()
    }

    /// As [`index`](Self::index), but indices that do not fit are an `Err`.
    #[track_caller]
    pub fn try_index(&self, indices: &[impl Borrow<Tensor>]) -> Result<Tensor> {
        Picks::new(&borrowed(indices), self.dims())
            .in_op("index")?
            .read("index", self)
            .in_op("index")
    }

    /// A copy with `value` written, or added if `accumulate`, where [`index`](Self::index) would
    /// read. `value` broadcasts to the shape of that. Of writes that meet, the last stays.
    #[track_caller]
    pub fn index_put(
        &self,
        indices: &[impl Borrow<Tensor>],
        value: impl Operand,
        accumulate: bool,
    ) -> Tensor {
        self.try_index_put(indices, value, accumulate).or_panic()
    }

    /// As [`index_put`](Self::index_put), but arguments that do not fit are an `Err`.
    #[track_caller]
    pub fn try_index_put(
        &self,
        indices: &[impl Borrow<Tensor>],
        value: impl Operand,
        accumulate: bool,
    ) -> Result<Tensor> {
        index_put(self, &borrowed(indices), arg(value), accumulate).in_op("index_put")
    }

    /// NumPy's `self[i, j, ..] = value`: [`index_put`](Self::index_put) on this tensor itself, under
    /// the rules of [`slice_assign`](Self::slice_assign).
    #[track_caller]
    pub fn index_assign(&mut self, indices: &[impl Borrow<Tensor>], value: impl Operand) {
        self.try_index_assign(indices, value).or_panic();
    }

    /// As [`index_assign`](Self::index_assign), but gives an `Err` where that panics.
    #[track_caller]
    pub fn try_index_assign(
        &mut self,
        indices: &[impl Borrow<Tensor>],
        value: impl Operand,
    ) -> Result<()> {
        assign("index_assign", self, &borrowed(indices), arg(value)).in_op("index_assign")
    }

    /// NumPy's `self[mask] = value`, under the rules of [`slice_assign`](Self::slice_assign).
    ///
    /// The bool `mask` has the shape of the leading dims. `value` is one for all the places where it
    /// holds, or has one for each in row-major order.
    ///
    /// ```
    /// # use railgrad::Tensor;
    /// let mut x = Tensor::from([-1.0, 2.0, -3.0]);
    /// x.masked_assign(&x.lt(0), Tensor::from([7.0, 8.0]));
    /// assert_eq!(x.data(), [7.0, 2.0, 8.0]);
    /// ```
    #[track_caller]
    pub fn masked_assign(&mut self, mask: &Tensor, value: impl Operand) {
        self.try_masked_assign(mask, value).or_panic();
    }

    /// As [`masked_assign`](Self::masked_assign), but gives an `Err` where that panics.
    #[track_caller]
    pub fn try_masked_assign(&mut self, mask: &Tensor, value: impl Operand) -> Result<()> {
        check_mask(mask).in_op("masked_assign")?;
        assign("masked_assign", self, &[mask], arg(value)).in_op("masked_assign")
    }

    /// The elements where the bool `mask` holds, in one dim and in row-major order. The two broadcast.
    #[track_caller]
    pub fn masked_select(&self, mask: &Tensor) -> Tensor {
        self.try_masked_select(mask).or_panic()
    }

    /// As [`masked_select`](Self::masked_select), but a mask that does not fit is an `Err`.
    #[track_caller]
    pub fn try_masked_select(&self, mask: &Tensor) -> Result<Tensor> {
        masked_select(self, mask).in_op("masked_select")
    }
}
