//! The same elements under another shape or order of dims.

use crate::args::{dim_of, dims_of, inverse_order, lenient_dim_of, new_dim_of};
use crate::autograd::{expand, record};
use crate::backend::{Layout, Result, Sizes, copy, ensure, error, shape};
use crate::failure::{Outcome, require};
use crate::{Dim, Dims, Tensor};

/// The sizes in `list`, with a -1 worked out so that they hold the elements of the shape `from`.
fn infer_sizes(from: &[usize], list: &[i64]) -> Result<Sizes> {
    let count: usize = from.iter().product();
    let misfit = |reason: &str| error!(Shape, "shape {from:?} cannot become {list:?}: {reason}");
    let given = list.iter().map(|&size| if size == -1 { Ok(1) } else { usize::try_from(size) });
    let mut dims: Sizes =
        given.collect::<Result<_, _>>().map_err(|_| misfit("a size is negative"))?;
    let known = shape::count(&dims)?;
    let mut open = (0..list.len()).filter(|&dim| list[dim] == -1);
    match (open.next(), open.next()) {
        (Some(_), Some(_)) => return Err(misfit("only one size can be -1")),
        (Some(_), None) if known == 0 => {
            return Err(misfit("beside a 0, the -1 could be any size"));
        }
        (Some(dim), None) if count.is_multiple_of(known) => dims[dim] = count / known,
        (None, _) if known == count => {}
        _ => return Err(misfit("the numbers of elements differ")),
    }
    Ok(dims)
}

/// `x` under the shape `dims`, which holds as many elements.
#[track_caller]
pub(crate) fn reshape(name: &'static str, x: &Tensor, dims: &[usize]) -> Result<Tensor> {
    if shape::same(x.dims(), dims) {
        return Ok(x.clone().viewing(x));
    }
    let output = match x.layout().reshape(dims) {
        Some(layout) => x.array().with_layout(layout),
        None => copy::contiguous(x.array(), x.dtype())?.with_layout(Layout::contiguous(dims)?),
    };
    let original = x.shape().dims.clone();
    Ok(record(name, x, output, [], move |grad, []| reshape(name, &grad, &original).or_panic())
        .viewing(x))
}

#[track_caller]
fn permute(x: &Tensor, list: &[i64]) -> Result<Tensor> {
    ensure!(list.len() == x.rank(), Shape, "{list:?} must name each dim of shape {}", x.shape());
    let order = dims_of(list, x.dims())?;
    Ok(record(
        "permute",
        x,
        x.array().with_layout(x.layout().permute(&order)),
        [],
        move |grad, []| grad.permute(inverse_order(&order)),
    )
    .viewing(x))
}

#[track_caller]
fn transpose(x: &Tensor, a: i64, b: i64) -> Result<Tensor> {
    let a = lenient_dim_of(a, x.dims())?;
    let b = lenient_dim_of(b, x.dims())?;
    if a == b {
        return Ok(x.clone().viewing(x));
    }
    let output = x.array().with_layout(x.layout().transpose(a, b));
    Ok(record("transpose", x, output, [], move |grad, []| grad.transpose(a, b)).viewing(x))
}

#[track_caller]
fn squeeze(x: &Tensor, candidates: &[usize]) -> Tensor {
    let stays = |dim: &usize| x.dims()[*dim] != 1 || !candidates.contains(dim);
    let dims: Sizes = (0..x.rank()).filter(stays).map(|dim| x.dims()[dim]).collect();
    reshape("squeeze", x, &dims).or_panic_in("squeeze")
}

#[track_caller]
fn flatten(x: &Tensor, start: i64, end: i64) -> Result<Tensor> {
    let first = lenient_dim_of(start, x.dims())?;
    let last = lenient_dim_of(end, x.dims())?;
    ensure!(first <= last, Index, "dim {start} comes after dim {end} in shape {}", x.shape());
    let (front, back) = x.dims().split_at(x.rank().min(last + 1));
    let (front, joined) = front.split_at(first);
    let dims: Sizes = front
        .iter()
        .copied()
        .chain([joined.iter().product()])
        .chain(back.iter().copied())
        .collect();
    reshape("flatten", x, &dims)
}

#[track_caller]
fn unflatten(x: &Tensor, dim: i64, list: &[i64]) -> Result<Tensor> {
    let dims = x.dims();
    let dim = dim_of(dim, x.dims())?;
    ensure!(!list.is_empty(), Shape, "needs at least one size for dim {dim} of shape {dims:?}");
    let dims = [&dims[..dim], &infer_sizes(&dims[dim..=dim], list)?, &dims[dim + 1..]].concat();
    shape::count(&dims)?;
    reshape("unflatten", x, &dims)
}

fn expanded_sizes(x: &Tensor, list: &[i64]) -> Result<Sizes> {
    let sizes = list.iter().enumerate().map(|(dim, &size)| match size {
        -1 => (dim + x.rank()).checked_sub(list.len()).map(|own| x.dims()[own]),
        _ => usize::try_from(size).ok(),
    });
    sizes
        .collect::<Option<_>>()
        .ok_or_else(|| error!(Shape, "shape {} cannot expand to {list:?}", x.shape()))
}

#[cfg_attr(feature = "tracing", crate::trace::ops)]
impl Tensor {
    /// The size of one dim.
    #[track_caller]
    pub fn dim_size(&self, dim: impl Dim) -> usize {
        self.dims()[dim_of(dim, self.dims()).or_panic_in("dim_size")]
    }

    /// The same elements in row-major order under another shape, in which one size may be -1 for
    /// "what is left". It shares the memory where strides allow that, and copies otherwise.
    ///
    /// ```
    /// # use railgrad::Tensor;
    /// let batch: usize = 4;
    /// assert_eq!(Tensor::zeros([4, 2, 3]).reshape((batch, -1)).dims(), [4, 6]);
    /// ```
    #[doc(alias("reshape_as", "view_as"))]
    #[track_caller]
    pub fn reshape(&self, shape: impl Dims) -> Tensor {
        self.try_reshape(shape).or_panic()
    }

    /// As [`reshape`](Self::reshape), but a shape that does not fit is an `Err`.
    #[track_caller]
    pub fn try_reshape(&self, shape: impl Dims) -> Result<Tensor> {
        reshape("reshape", self, &infer_sizes(self.dims(), &shape.list()).in_op("reshape")?)
            .in_op("reshape")
    }

    /// The same as [`reshape`](Self::reshape): unlike PyTorch's, it works on any layout.
    #[track_caller]
    pub fn view(&self, shape: impl Dims) -> Tensor {
        self.reshape(shape)
    }

    /// The same values, lying in memory in row-major order. It copies only if they do not.
    #[track_caller]
    pub fn contiguous(&self) -> Tensor {
        if self.is_contiguous() {
            return self.clone();
        }
        let output = copy::contiguous(self.array(), self.dtype()).or_panic_in("contiguous");
        record("contiguous", self, output, [], |grad, []| grad)
    }

    /// The same values in memory of their own: PyTorch's `clone`. It stays on the graph.
    ///
    /// A view keeps all of its source's memory alive, and so do its `clone` and, if it is row-major,
    /// its [`contiguous`](Self::contiguous). Copy a small part of a large tensor that you keep.
    #[doc(alias("clone"))]
    #[track_caller]
    pub fn copy(&self) -> Tensor {
        let output = copy::cast(self.array(), self.dtype()).or_panic_in("copy");
        record("copy", self, output, [], |grad, []| grad)
    }

    /// A view whose dims are this tensor's in the given order.
    #[track_caller]
    pub fn permute(&self, dims: impl Dims) -> Tensor {
        permute(self, &dims.list()).or_panic_in("permute")
    }

    /// A view with two dims swapped.
    #[doc(alias("mT", "swapaxes", "swapdims"))]
    #[track_caller]
    pub fn transpose(&self, dim0: impl Dim, dim1: impl Dim) -> Tensor {
        transpose(self, dim0.signed(), dim1.signed()).or_panic_in("transpose")
    }

    /// The transpose of a matrix. A tensor of fewer dims is unchanged.
    ///
    /// # Panics
    /// If there are more than two dims.
    #[track_caller]
    pub fn t(&self) -> Tensor {
        require!(
            self.rank() <= 2,
            "t: shape {} has more than two dims; use `transpose`",
            self.shape()
        );
        self.transpose(0, -1)
    }

    /// A view without the dims of size 1.
    #[track_caller]
    pub fn squeeze(&self) -> Tensor {
        squeeze(self, &(0..self.rank()).collect::<Sizes>())
    }

    /// A view without those of `dims` that have size 1.
    #[track_caller]
    pub fn squeeze_dims(&self, dims: impl Dims) -> Tensor {
        squeeze(self, &dims_of(&dims.list(), self.dims()).or_panic_in("squeeze"))
    }

    /// A view with a new dim of size 1 at `dim`.
    #[track_caller]
    pub fn unsqueeze(&self, dim: impl Dim) -> Tensor {
        let dim = new_dim_of(dim, self.dims()).or_panic_in("unsqueeze");
        reshape("unsqueeze", self, &shape::inserted(self.dims(), dim, 1)).or_panic_in("unsqueeze")
    }

    /// All elements in one dim, in row-major order.
    #[doc(alias("ravel"))]
    #[track_caller]
    pub fn flatten(&self) -> Tensor {
        self.flatten_dims(0, -1)
    }

    /// With the dims from `start` to `end`, both included, joined into one.
    #[track_caller]
    pub fn flatten_dims(&self, start: impl Dim, end: impl Dim) -> Tensor {
        flatten(self, start.signed(), end.signed()).or_panic_in("flatten")
    }

    /// A view with `dim` cut into dims of the given `sizes`, one of which may be -1.
    ///
    /// ```
    /// # use railgrad::Tensor;
    /// assert_eq!(Tensor::zeros([5, 12]).unflatten(-1, [4, -1]).dims(), [5, 4, 3]);
    /// ```
    #[track_caller]
    pub fn unflatten(&self, dim: impl Dim, sizes: impl Dims) -> Tensor {
        unflatten(self, dim.signed(), &sizes.list()).or_panic_in("unflatten")
    }

    /// A view that repeats the tensor along new leading dims and dims of size 1. A size of -1 keeps
    /// the dim as it is.
    #[doc(alias("broadcast_to", "expand_as"))]
    #[track_caller]
    pub fn expand(&self, shape: impl Dims) -> Tensor {
        expand(self, &expanded_sizes(self, &shape.list()).or_panic_in("expand"))
            .or_panic_in("expand")
    }
}
