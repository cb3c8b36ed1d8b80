//! Reversing, rotating and repeating elements, and moving dims.

use super::join::borrowed;
use super::view::reshape;
use crate::args::{Arg, arg, dim_of, dims_of};
use crate::autograd::{expand, record};
use crate::backend::{DType, Result, Sizes, ensure, error, index, shape};
use crate::failure::Outcome;
use crate::ops::index::gather::take_slices;
use crate::{Dim, Dims, Operand, Tensor};
use std::borrow::Borrow;

#[track_caller]
pub(crate) fn flip(name: &'static str, x: &Tensor, dims: Sizes) -> Result<Tensor> {
    if dims.iter().all(|&dim| x.dims()[dim] < 2) {
        return Ok(x.clone());
    }
    let output = index::flip(x.array(), &dims)?;
    Ok(record(name, x, output, [], move |grad, []| {
        flip(name, &grad, dims.clone()).or_panic_in(name)
    }))
}

#[track_caller]
fn roll(x: &Tensor, shifts: &[i64], dims: &[i64]) -> Result<Tensor> {
    if let ([_], []) = (shifts, dims) {
        return reshape("roll", &roll(&reshape("roll", x, &[x.numel()])?, shifts, &[0])?, x.dims());
    }
    let fits = shifts.len() == dims.len() && !shifts.is_empty();
    ensure!(
        fits,
        Shape,
        "needs one shift for each dim, but got shifts {shifts:?} and dims {dims:?}"
    );
    let mut rolled = x.clone();
    for (&shift, &dim) in shifts.iter().zip(dims) {
        let size = x.dims()[dim_of(dim, x.dims())?];
        if let Some(moved @ 1..) = shift.checked_rem_euclid(size as i64) {
            let moved = moved as usize;
            let kept = size - moved;
            let parts = [rolled.narrow(dim, kept, moved), rolled.narrow(dim, 0, kept)];
            rolled = Tensor::try_cat(&parts, dim)?;
        }
    }
    Ok(rolled)
}

/// `x` with each dim made of two, `outer` times `inner` steps. One of each pair is the dim's own
/// size, and `own` is that shape with ones for the others, along which `x` is repeated.
#[track_caller]
fn tiled(name: &'static str, x: &Tensor, own: &[usize], pairs: &[usize]) -> Result<Tensor> {
    let repeated = expand(&reshape(name, x, own)?, pairs)?;
    reshape(name, &repeated, &pairs.chunks(2).map(|pair| pair[0] * pair[1]).collect::<Sizes>())
}

#[track_caller]
pub(super) fn repeat(x: &Tensor, list: &[i64]) -> Result<Tensor> {
    let added = list.len().checked_sub(x.rank());
    let added = added.ok_or_else(|| {
        error!(Shape, "{list:?} needs a count for each dim of shape {}", x.shape())
    })?;
    let counts = list.iter().map(|&count| count_of(count)).collect::<Result<Sizes>>()?;
    let sizes = std::iter::repeat_n(1, added).chain(x.dims().iter().copied());
    let own: Sizes = sizes.clone().flat_map(|size| [1, size]).collect();
    let pairs: Sizes = sizes.zip(&counts).flat_map(|(size, &count)| [count, size]).collect();
    tiled("repeat", x, &own, &pairs)
}

fn count_of(count: i64) -> Result<usize> {
    usize::try_from(count).map_err(|_| error!(Value, "cannot repeat an element {count} times"))
}

#[track_caller]
fn repeat_interleave(x: &Tensor, repeats: Arg, dim: i64) -> Result<Tensor> {
    let name = "repeat_interleave";
    let dim = dim_of(dim, x.dims())?;
    let dtype = repeats.dtype();
    ensure!(dtype.is_integer(), DType, "the repeats must be integers, but are {dtype}");
    let repeats = repeats.into_tensor(DType::I64)?;
    if let [] | [1] = repeats.dims() {
        let own: Sizes = x.dims().iter().flat_map(|&size| [size, 1]).collect();
        return tiled(
            name,
            x,
            &own,
            &shape::replaced(&own, 2 * dim + 1, count_of(repeats.item())?),
        );
    }
    ensure!(
        repeats.dims() == [x.dims()[dim]],
        Shape,
        "repeats of shape {} do not fit dim {dim} of shape {}",
        repeats.shape(),
        x.shape()
    );
    take_slices(name, x, dim, &index::repeated(repeats.array())?)
}

/// The order of the dims of `x` that puts each of `source` at its `destination`.
fn moved_order(x: &Tensor, source: &[i64], destination: &[i64]) -> Result<Sizes> {
    let fits = source.len() == destination.len();
    ensure!(fits, Shape, "needs one place for each of dims {source:?}, but got {destination:?}");
    let from = dims_of(source, x.dims())?;
    let to = dims_of(destination, x.dims())?;
    let mut rest = (0..x.rank()).filter(|dim| !from.contains(dim));
    let moved_to = |place| to.iter().position(|&to| to == place).map(|nth| from[nth]);
    Ok((0..x.rank()).filter_map(|place| moved_to(place).or_else(|| rest.next())).collect())
}

#[track_caller]
pub(super) fn meshgrid(axes: &[&Tensor]) -> Result<Vec<Tensor>> {
    ensure!(!axes.is_empty(), Value, "needs at least one tensor");
    let dims: Sizes = axes.iter().map(|axis| axis.numel()).collect();
    let (ones, mut grids) = (vec![1; dims.len()], Vec::new());
    for (dim, axis) in axes.iter().enumerate() {
        ensure!(axis.rank() <= 1, Shape, "needs vectors, but got shape {}", axis.shape());
        let line = reshape("meshgrid", axis, &shape::replaced(&ones, dim, dims[dim]))?;
        grids.push(expand(&line, &dims)?);
    }
    Ok(grids)
}

#[cfg_attr(feature = "tracing", crate::trace::ops)]
impl Tensor {
    /// A copy in which each of `dims` runs backwards.
    #[track_caller]
    pub fn flip(&self, dims: impl Dims) -> Tensor {
        let dims = dims_of(&dims.list(), self.dims()).or_panic_in("flip");
        flip("flip", self, dims).or_panic_in("flip")
    }

    /// A copy with the elements moved on by `shifts` along `dims`; what leaves one end comes in at
    /// the other. With `()` for `dims`, one shift moves them in row-major order.
    ///
    /// ```
    /// # use railgrad::Tensor;
    /// assert_eq!(Tensor::from([1.0, 2.0, 3.0]).roll(1, 0).data(), [3.0, 1.0, 2.0]);
    /// ```
    #[track_caller]
    pub fn roll(&self, shifts: impl Dims, dims: impl Dims) -> Tensor {
        roll(self, &shifts.list(), &dims.list()).or_panic_in("roll")
    }

    /// The whole tensor, repeated along each dim as often as `repeats` says. Counts beyond the rank
    /// add leading dims.
    ///
    /// ```
    /// # use railgrad::Tensor;
    /// assert_eq!(Tensor::from([1.0, 2.0]).repeat(2).data(), [1.0, 2.0, 1.0, 2.0]);
    /// ```
    #[track_caller]
    pub fn repeat(&self, repeats: impl Dims) -> Tensor {
        repeat(self, &repeats.list()).or_panic_in("repeat")
    }

    /// [`repeat_interleave_dim`](Self::repeat_interleave_dim) of the flattened tensor.
    ///
    /// ```
    /// # use railgrad::Tensor;
    /// assert_eq!(Tensor::from([1.0, 2.0]).repeat_interleave(2).data(), [1.0, 1.0, 2.0, 2.0]);
    /// ```
    #[track_caller]
    pub fn repeat_interleave(&self, repeats: impl Operand) -> Tensor {
        self.flatten().repeat_interleave_dim(repeats, 0)
    }

    /// With each step of `dim` repeated where it is. `repeats` is one count for all, or a 1-d
    /// integer tensor with one for each.
    #[track_caller]
    pub fn repeat_interleave_dim(&self, repeats: impl Operand, dim: impl Dim) -> Tensor {
        repeat_interleave(self, arg(repeats), dim.signed()).or_panic_in("repeat_interleave")
    }

    /// A view with the dims `source` at the places `destination`. The others keep their order.
    ///
    /// ```
    /// # use railgrad::Tensor;
    /// assert_eq!(Tensor::zeros([8, 32, 32, 3]).movedim(-1, 1).dims(), [8, 3, 32, 32]);
    /// ```
    #[doc(alias("moveaxis"))]
    #[track_caller]
    pub fn movedim(&self, source: impl Dims, destination: impl Dims) -> Tensor {
        self.permute(moved_order(self, &source.list(), &destination.list()).or_panic_in("movedim"))
    }

    /// For each vector, a view that repeats it over the grid which they all span. The first runs
    /// along dim 0, as with PyTorch's `indexing="ij"`.
    ///
    /// ```
    /// # use railgrad::Tensor;
    /// let grids = Tensor::meshgrid(&[Tensor::from([1.0, 2.0]), Tensor::from([10.0, 20.0])]);
    /// assert_eq!((&grids[0] + &grids[1]).data(), [11.0, 21.0, 12.0, 22.0]);
    /// ```
    #[track_caller]
    pub fn meshgrid(axes: &[impl Borrow<Tensor>]) -> Vec<Tensor> {
        meshgrid(&borrowed(axes)).or_panic_in("meshgrid")
    }
}
