//! Reading and writing at indices along one dim.
//!
//! There are two primitives, which are each other's derivatives. The ops on whole slices give them
//! an index that is broadcast along the other dims, which the kernels take for rows.

use crate::args::{Arg, admit, admit_to_arithmetic, arg, lenient_dim_of};
use crate::autograd::{Gradient, Recording, Save, part, record};
use crate::backend::index::{self, Combine};
use crate::backend::{Array, DType, Layout, Result, Scalar, Sizes, dtype, ensure, shape};
use crate::failure::Outcome;
use crate::ops::shape::view::reshape;
use crate::ops::widen::widen;
use crate::{Complex, Dim, Operand, Tensor};

/// The elements of `x` that `index`, of `i64`s and of the same rank, names along `dim`.
#[track_caller]
pub(crate) fn take(name: &'static str, x: &Tensor, dim: usize, index: &Array) -> Result<Tensor> {
    let output = index::gather(x.array(), dim, index)?;
    let dims = x.shape().dims.clone();
    Ok(record(name, x, output, [Save::Value(index)], move |grad, [index]| {
        Gradient::taken(grad, dim, index.array(), |grad| {
            let zeros = Tensor::zeros_with(&dims, number_dtype(grad.dtype(), Combine::Add));
            put(name, zeros, dim, index.array(), arg(grad), Combine::Add).or_panic_in(name)
        })
    }))
}

/// `target` with `source`, which broadcasts to `index`, put where [`take`] would read. A `target`
/// that nothing shares is written in place, and so is its gradient.
#[track_caller]
pub(crate) fn put(
    name: &'static str,
    target: Tensor,
    dim: usize,
    index: &Array,
    source: Arg,
    combine: Combine,
) -> Result<Tensor> {
    let recording = Recording::begin(&[arg(&target), source.borrow()], [Save::Value(index)]);
    let source = source.into_tensor(number_dtype(target.dtype(), combine))?;
    let output = index::scatter(target.into_array(), dim, index, source.array(), combine)?;
    output.buffer().note_write(index.numel());
    Ok(recording.finish(name, output, move |grad, [index], needs| {
        let taken = needs[1].then(|| take(name, &grad, dim, index.array()).or_panic_in(name));
        let left = needs[0].then(|| match combine {
            Combine::Add => grad,
            Combine::Replace => {
                put(name, grad, dim, index.array(), arg(0), combine).or_panic_in(name)
            }
        });
        [left, taken]
    }))
}

/// A 0-d tensor as one of shape `[1]`, which is how these ops see it.
#[track_caller]
pub(crate) fn with_a_dim(x: &Tensor) -> Tensor {
    if x.rank() == 0 { x.unsqueeze(0) } else { x.clone() }
}

/// The dtype that a number takes on its way into a tensor of `dtype`. A term keeps its digits.
fn number_dtype(dtype: DType, combine: Combine) -> DType {
    if combine == Combine::Add && dtype::is_half(dtype) { DType::F32 } else { dtype }
}

/// Checks that `source` can be put into `x`, and gives the dtype in which it is.
pub(crate) fn check_source(x: &Tensor, source: &Arg, combine: Combine) -> Result<DType> {
    let own = x.dtype();
    if let &Arg::Number(number) = source {
        match combine {
            Combine::Replace => admit(number, own)?,
            Combine::Add => admit_to_arithmetic(number, own)?,
        }
        return Ok(number_dtype(own, combine));
    }
    let given = source.dtype();
    ensure!(
        own == given,
        DType,
        "needs one dtype, but got a source of {given} for a tensor of {own}"
    );
    Ok(own)
}

#[track_caller]
fn gather(x: &Tensor, dim: i64, index: &Tensor) -> Result<Tensor> {
    let dim = lenient_dim_of(dim, x.dims())?;
    let steps = index::widened(with_a_dim(index).array())?;
    if index.numel() == 0 {
        // As in PyTorch, an empty index may have any shape.
        let nothing = Layout::contiguous(index.dims())?;
        return Ok(part("gather", x, |_| nothing.clone()));
    }
    reshape("gather", &take("gather", &with_a_dim(x), dim, &steps)?, index.dims())
}

#[track_caller]
pub(super) fn scatter(
    name: &'static str,
    x: &Tensor,
    dim: i64,
    index: &Tensor,
    mut source: Arg,
    combine: Combine,
) -> Result<Tensor> {
    let dim = lenient_dim_of(dim, x.dims())?;
    let steps = index::widened(with_a_dim(index).array())?;
    check_source(x, &source, combine)?;
    if index.numel() == 0 {
        // As in PyTorch, an empty index may have any shape. The source stays on the graph.
        let output = x.array().clone();
        let recording = Recording::begin(&[arg(x), source], []);
        return Ok(recording.finish(name, output, |grad, [], _| [Some(grad), None]));
    }
    if let Some(given) = source.tensor() {
        source = arg(used_part(name, given, steps.dims())?);
    }
    reshape(name, &put(name, with_a_dim(x), dim, &steps, source, combine)?, x.dims())
}

/// The corner of a scatter's `source` that an index of the shape `used` covers.
#[track_caller]
pub(super) fn used_part(name: &'static str, source: &Tensor, used: &[usize]) -> Result<Tensor> {
    let source = with_a_dim(source);
    let has = source.dims();
    let fits = has.len() == used.len() && has.iter().zip(used).all(|(has, used)| has >= used);
    ensure!(fits, Shape, "a source of shape {has:?} does not cover an index of shape {used:?}");
    let corner = |layout: &Layout| {
        (0..used.len()).fold(layout.clone(), |layout, dim| layout.narrow(dim, 0, used[dim]))
    };
    Ok(if has == used { source } else { part(name, &source, corner) })
}

/// A list of steps along `dim` of the shape `dims`, repeated along every other dim.
pub(crate) fn spread(index: &Array, dim: usize, dims: &[usize]) -> Result<Array> {
    ensure!(index.rank() <= 1, Shape, "needs a 1-d index, but its shape is {:?}", index.dims());
    let index = index::widened(index)?;
    let along = index.layout().strides().first().copied().unwrap_or(0);
    let strides: Sizes =
        (0..dims.len()).map(|other| if other == dim { along } else { 0 }).collect();
    let picked = shape::replaced(dims, dim, index.numel());
    let layout = Layout::new(picked, strides, index.layout().offset())?;
    if layout.numel() == 0 {
        // No kernel will look at it.
        index::check(&index, 0, dim, dims)?;
    }
    Ok(index.with_layout(layout))
}

/// The slices of `x` at the listed steps of `dim`.
#[track_caller]
pub(crate) fn take_slices(
    name: &'static str,
    x: &Tensor,
    dim: usize,
    index: &Array,
) -> Result<Tensor> {
    take(name, x, dim, &spread(index, dim, x.dims())?)
}

#[track_caller]
fn index_select(x: &Tensor, dim: i64, index: &Tensor) -> Result<Tensor> {
    let dim = lenient_dim_of(dim, x.dims())?;
    if x.rank() > 0 {
        return take_slices("index_select", x, dim, index.array());
    }
    ensure!(index.numel() == 1, Shape, "a 0-d tensor takes one index, not {}", index.numel());
    reshape("index_select", &take_slices("index_select", &with_a_dim(x), 0, index.array())?, &[])
}

/// The index that puts each slice of `source` at the step of `dim` that `index` lists for it. A 0-d
/// `x` counts as [`with_a_dim`].
#[track_caller]
pub(super) fn steps_for_slices(
    x: &Tensor,
    dim: usize,
    index: &Tensor,
    source: &Tensor,
) -> Result<Array> {
    let steps = spread(index.array(), dim, with_a_dim(x).dims())?;
    check_source(x, &arg(source), Combine::Add)?;
    ensure!(
        source.rank() == x.rank() && shape::same(with_a_dim(source).dims(), steps.dims()),
        Shape,
        "a source of shape {} does not fit {} indices along dim {dim} of shape {}",
        source.shape(),
        index.numel(),
        x.shape()
    );
    Ok(steps)
}

#[track_caller]
fn index_add(
    x: &Tensor,
    dim: i64,
    index: &Tensor,
    source: &Tensor,
    alpha: Scalar,
) -> Result<Tensor> {
    let dim = lenient_dim_of(dim, x.dims())?;
    let steps = steps_for_slices(x, dim, index, source)?;
    let terms = arg(scaled(with_a_dim(source), alpha)?);
    reshape(
        "index_add",
        &put("index_add", with_a_dim(x), dim, &steps, terms, Combine::Add)?,
        x.dims(),
    )
}

#[cfg_attr(feature = "tracing", crate::trace::ops)]
impl Tensor {
    /// The slices at the steps of `dim` that the 1-d `index` lists, in its order.
    ///
    /// An index may have any integer dtype. As in PyTorch, a negative one is out of range here and in
    /// [`gather`](Self::gather), [`scatter`](Self::scatter) and [`index_add`](Self::index_add);
    /// [`index`](Self::index) counts it from the end.
    ///
    /// ```
    /// # use railgrad::Tensor;
    /// let rows = Tensor::from([[1.0, 2.0], [3.0, 4.0]]);
    /// assert_eq!(rows.index_select(0, &Tensor::from([1, 1])).data(), [3.0, 4.0, 3.0, 4.0]);
    /// ```
    #[track_caller]
    pub fn index_select(&self, dim: impl Dim, index: &Tensor) -> Tensor {
        self.try_index_select(dim, index).or_panic()
    }

    /// As [`index_select`](Self::index_select), but a dim or index that is not there is an `Err`.
    #[track_caller]
    pub fn try_index_select(&self, dim: impl Dim, index: &Tensor) -> Result<Tensor> {
        index_select(self, dim.signed(), index).in_op("index_select")
    }

    /// A copy with each slice of `source` along `dim` added at the step that the 1-d `index` gives
    /// for it. Slices that meet are added in their order, half types in `f32`.
    #[track_caller]
    pub fn index_add(&self, dim: impl Dim, index: &Tensor, source: &Tensor) -> Tensor {
        self.try_index_add(dim, index, source).or_panic()
    }

    /// As [`index_add`](Self::index_add), but arguments that do not fit are an `Err`.
    #[track_caller]
    pub fn try_index_add(&self, dim: impl Dim, index: &Tensor, source: &Tensor) -> Result<Tensor> {
        index_add(self, dim.signed(), index, source, 1.into()).in_op("index_add")
    }

    /// [`index_add`](Self::index_add) of `alpha * source`. Integers need a whole `alpha`.
    #[track_caller]
    pub fn index_add_scaled(
        &self,
        dim: impl Dim,
        index: &Tensor,
        source: &Tensor,
        alpha: impl Into<Scalar>,
    ) -> Tensor {
        index_add(self, dim.signed(), index, source, alpha.into()).or_panic_in("index_add")
    }

    /// For each element of `index`, the one of this tensor at the same place but for that step of
    /// `dim`. With `dim` 1, `out[i][j]` is `self[i][index[i][j]]`.
    ///
    /// `index` has as many dims as this tensor, and is larger in none but `dim`.
    ///
    /// ```
    /// # use railgrad::Tensor;
    /// let scores = Tensor::from([[0.1, 0.9], [0.6, 0.4]]);
    /// assert_eq!(scores.gather(1, &Tensor::from([[1], [0]])).data(), [0.9, 0.6]);
    /// ```
    #[track_caller]
    pub fn gather(&self, dim: impl Dim, index: &Tensor) -> Tensor {
        self.try_gather(dim, index).or_panic()
    }

    /// As [`gather`](Self::gather), but a dim or index that is not there is an `Err`.
    #[track_caller]
    pub fn try_gather(&self, dim: impl Dim, index: &Tensor) -> Result<Tensor> {
        gather(self, dim.signed(), index).in_op("gather")
    }

    /// A copy with `source` written where [`gather`](Self::gather) would read. It is a number, or a
    /// tensor at least as large as `index`. Of writes that meet, the last stays.
    ///
    /// ```
    /// # use railgrad::Tensor;
    /// let marked = Tensor::zeros([2, 2]).scatter(1, &Tensor::from([[1], [0]]), 5.0);
    /// assert_eq!(marked.data(), [0.0, 5.0, 5.0, 0.0]);
    /// ```
    #[track_caller]
    pub fn scatter(&self, dim: impl Dim, index: &Tensor, source: impl Operand) -> Tensor {
        self.try_scatter(dim, index, source).or_panic()
    }

    /// As [`scatter`](Self::scatter), but arguments that do not fit are an `Err`.
    #[track_caller]
    pub fn try_scatter(
        &self,
        dim: impl Dim,
        index: &Tensor,
        source: impl Operand,
    ) -> Result<Tensor> {
        scatter("scatter", self, dim.signed(), index, arg(source), Combine::Replace)
            .in_op("scatter")
    }

    /// As [`scatter`](Self::scatter), but `source` is added. Terms that meet are added in their order.
    #[track_caller]
    pub fn scatter_add(&self, dim: impl Dim, index: &Tensor, source: impl Operand) -> Tensor {
        self.try_scatter_add(dim, index, source).or_panic()
    }

    /// As [`scatter_add`](Self::scatter_add), but arguments that do not fit are an `Err`.
    #[track_caller]
    pub fn try_scatter_add(
        &self,
        dim: impl Dim,
        index: &Tensor,
        source: impl Operand,
    ) -> Result<Tensor> {
        let name = "scatter_add";
        scatter(name, self, dim.signed(), index, arg(source), Combine::Add).in_op(name)
    }
}

/// `factor * x` in the dtype of `x`, or for a half in `f32`.
#[track_caller]
pub(crate) fn scaled(x: Tensor, factor: Scalar) -> Result<Tensor> {
    let dtype = x.dtype();
    dtype::check_arithmetic(dtype)?;
    admit_to_arithmetic(factor, dtype)?;
    Ok(match factor.to::<Complex<f64>>() {
        Complex::<f64>::ONE => x,
        _ if !dtype::is_integral(dtype) => widen(x) * factor,
        _ => x * arg(factor).into_tensor(dtype)?,
    })
}
