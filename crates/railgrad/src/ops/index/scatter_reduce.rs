//! Scatters that reduce the elements which meet: the aggregation step of a graph network.

use super::gather::{check_source, scatter, steps_for_slices, take, used_part, with_a_dim};
use crate::args::{arg, lenient_dim_of};
use crate::autograd::Save::{Input, Output, Value};
use crate::autograd::{is_grad_enabled, record_many};
use crate::backend::dtype::{computing, is_integral};
use crate::backend::index::{self, Combine, Fold};
use crate::backend::{Array, DType, Result, Sizes, copy, ensure};
use crate::failure::Outcome;
use crate::ops::shape::view::reshape;
use crate::{Dim, Tensor};

/// What [`Tensor::scatter_reduce`] and [`Tensor::index_reduce`] make of the elements that meet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ScatterReduction {
    /// Their sum.
    Sum,
    /// Their product. The first two derivatives are right where factors are zero.
    Prod,
    /// Their mean. That of integers is floored.
    Mean,
    /// The largest, or NaN if there is one. Ties share the gradient evenly.
    Amax,
    /// The smallest, likewise.
    Amin,
}

/// The options of [`Tensor::scatter_reduce_with`] and [`Tensor::index_reduce_with`].
#[derive(Clone, Copy, Debug)]
#[must_use]
#[non_exhaustive]
pub struct ScatterReduceOptions {
    include_self: bool,
}

impl Default for ScatterReduceOptions {
    fn default() -> Self {
        Self { include_self: true }
    }
}

impl ScatterReduceOptions {
    /// PyTorch's default: the element that is there takes part.
    pub fn new() -> Self {
        Self::default()
    }

    /// Whether the element that is there is reduced with those that arrive. Where none arrives, it
    /// stays either way.
    pub fn include_self(self, include_self: bool) -> Self {
        Self { include_self }
    }
}

/// Where the elements of a source go.
#[derive(Clone, Copy)]
struct Routes<'a> {
    name: &'static str,
    dim: usize,
    index: &'a Array,
}

impl Routes<'_> {
    #[track_caller]
    fn reduce(
        self,
        x: &Tensor,
        source: &Tensor,
        reduction: ScatterReduction,
        ScatterReduceOptions { include_self }: ScatterReduceOptions,
    ) -> Result<Tensor> {
        use ScatterReduction::*;
        let dtype = x.dtype();
        ensure!(reduction != Mean || dtype != DType::Bool, DType, "bools have no mean");
        let wide = match computing(dtype)? {
            DType::I32 if reduction == Mean => DType::I64,
            wide => wide,
        };
        let own = with_a_dim(x).to_dtype(wide);
        let source = source.to_dtype(wide);
        let op = match reduction {
            Sum | Mean => Fold::Sum,
            Prod => Fold::Product,
            Amax => Fold::Largest,
            Amin => Fold::Smallest,
        };
        let start = match include_self {
            true => own.clone(),
            false => Tensor::from_array(op.identities(own.dims(), wide)?),
        };
        let mut result = match op {
            Fold::Sum => self.add(&start, &source)?,
            Fold::Product => self.multiply(&start, &source)?,
            Fold::Largest | Fold::Smallest => {
                self.keep_extreme(op, &start, &source, include_self)?
            }
        };
        if reduction == Mean || !include_self {
            let arrivals = self.count_arrivals(own.dims())?;
            if reduction == Mean {
                let count = (&arrivals + i64::from(include_self)).clamp_min(1).to_dtype(wide);
                result =
                    if is_integral(wide) { result.floor_divide(count) } else { result / count };
            }
            if !include_self {
                result = arrivals.eq(0).where_cond(own, result);
            }
        }
        reshape(self.name, &result.to_dtype(dtype), x.dims())
    }

    /// How many elements go to each of the shape `dims`. The counts broadcast wherever the index does.
    fn count_arrivals(self, dims: &[usize]) -> Result<Tensor> {
        let mut layout = self.index.layout().clone();
        let mut dims = Sizes::from(dims);
        for other in (0..dims.len()).filter(|&other| other != self.dim) {
            if layout.strides()[other] == 0 && layout.dims()[other] == dims[other].max(1) {
                layout = layout.narrow(other, 0, 1);
                dims[other] = 1;
            }
        }
        let zeros = copy::full(&dims, 0.into(), DType::I64)?;
        let index = self.index.with_layout(layout);
        index::scatter_fold(&zeros, self.dim, &index, Tensor::from(1).array(), Fold::Sum)
            .map(Tensor::from_array)
    }

    #[track_caller]
    fn add(self, start: &Tensor, source: &Tensor) -> Result<Tensor> {
        let Self { name, dim, index } = self;
        let output = index::scatter_fold(start.array(), dim, index, source.array(), Fold::Sum)?;
        Ok(record_many(
            name,
            [start, source],
            output,
            [Value(index)],
            move |grad, [index], needs| {
                let to_source =
                    needs[1].then(|| Routes { name, dim, index: index.array() }.fetch(&grad));
                [Some(grad), to_source]
            },
        ))
    }

    /// For each element of the source, the one of `x` at the place that it goes to.
    fn fetch(self, x: &Tensor) -> Tensor {
        take(self.name, x, self.dim, self.index).or_panic_in(self.name)
    }

    #[track_caller]
    fn multiply(self, start: &Tensor, source: &Tensor) -> Result<Tensor> {
        let Self { name, dim, index } = self;
        let output = index::scatter_fold(start.array(), dim, index, source.array(), Fold::Product)?;
        let saves = [Input(0), Input(1), Value(index)];
        Ok(record_many(name, [start, source], output, saves, move |grad, saved, _| {
            let [start, source, index] = saved;
            let routes = Routes { name, dim, index: index.array() };
            routes.product_backward(&grad, [start, source]).or_panic_in(name).map(Some)
        }))
    }

    /// Each factor gets the product of the others. That of the nonzero ones is divided by its own.
    fn product_backward(self, grad: &Tensor, factors: [Tensor; 2]) -> Result<[Tensor; 2]> {
        let [start, source] = factors.each_ref().map(|x| x.eq(0).where_cond(1, x));
        let weighted = grad * self.multiply(&start, &source)?;
        let to_source = self.fetch(&weighted) / source;
        let to_start = weighted / start;
        if factors.iter().all(|x| x.all().item()) {
            return Ok([to_start, to_source]);
        }
        // A single other zero is the sum of all zeros but one's own, which keeps its derivative.
        let counts = factors.each_ref().map(|x| x.eq(0).to_dtype(DType::I64));
        let zeros = factors.each_ref().map(|x| x.eq(0).where_cond(x, 0));
        let count = self.add(&counts[0], &counts[1])?;
        let sum = self.add(&zeros[0], &zeros[1])?;
        let of_zeros = |count: Tensor, sum: Tensor| count.eq(1).where_cond(sum, count.eq(0));
        Ok([
            to_start * of_zeros(&count - &counts[0], &sum - &zeros[0]),
            to_source * of_zeros(self.fetch(&count) - &counts[1], self.fetch(&sum) - &zeros[1]),
        ])
    }

    /// Unless it `competes`, `start` only stands in for no element, and ties with none.
    #[track_caller]
    fn keep_extreme(
        self,
        op: Fold,
        start: &Tensor,
        source: &Tensor,
        competes: bool,
    ) -> Result<Tensor> {
        let Self { name, dim, index } = self;
        let output = index::scatter_fold(start.array(), dim, index, source.array(), op)?;
        let saves = [Input(0), Input(1), Output, Value(index)];
        Ok(record_many(name, [start, source], output, saves, move |grad, saved, needs| {
            let [start, source, y, index] = saved;
            let routes = Routes { name, dim, index: index.array() };
            let ties = index::count_ties(y.array(), dim, index.array(), source.array());
            let mut ties = Tensor::from_array(ties.or_panic_in(name));
            let stayed = competes.then(|| start.eq(&y) | start.isnan());
            if let Some(stayed) = &stayed {
                ties += stayed;
            }
            let shares = grad / ties.clamp_min(1);
            let to_start = stayed.filter(|_| needs[0]).map(|stayed| stayed.where_cond(&shares, 0));
            [to_start, needs[1].then(|| routes.share_among_ties(&shares, &y, &source))]
        }))
    }

    fn share_among_ties(self, shares: &Tensor, extremes: &Tensor, source: &Tensor) -> Tensor {
        if is_grad_enabled() {
            let is_tied = source.eq(self.fetch(&extremes.detach())) | source.isnan();
            return is_tied.where_cond(self.fetch(shares), 0);
        }
        let Self { name, dim, index } = self;
        let grad =
            index::share_among_ties(shares.array(), extremes.array(), dim, index, source.array());
        Tensor::from_array(grad.or_panic_in(name))
    }
}

#[track_caller]
fn scatter_reduce(
    x: &Tensor,
    dim: i64,
    index: &Tensor,
    source: &Tensor,
    reduction: ScatterReduction,
    options: ScatterReduceOptions,
) -> Result<Tensor> {
    let name = "scatter_reduce";
    if index.numel() == 0 {
        return scatter(name, x, dim, index, arg(source), Combine::Add);
    }
    let dim = lenient_dim_of(dim, x.dims())?;
    let index = &index::widened(with_a_dim(index).array())?;
    check_source(x, &arg(source), Combine::Add)?;
    Routes { name, dim, index }.reduce(
        x,
        &used_part(name, source, index.dims())?,
        reduction,
        options,
    )
}

#[track_caller]
fn index_reduce(
    x: &Tensor,
    dim: i64,
    index: &Tensor,
    source: &Tensor,
    reduction: ScatterReduction,
    options: ScatterReduceOptions,
) -> Result<Tensor> {
    let dim = lenient_dim_of(dim, x.dims())?;
    let index = &steps_for_slices(x, dim, index, source)?;
    Routes { name: "index_reduce", dim, index }.reduce(x, &with_a_dim(source), reduction, options)
}

#[cfg_attr(feature = "tracing", crate::trace::ops)]
impl Tensor {
    /// As [`scatter`](Self::scatter), but the elements that meet, and the one that is there, are
    /// reduced. Half types are reduced in `f32`.
    ///
    /// An `index` that is expanded along the last dims is read once for each row, and never copied.
    ///
    /// ```
    /// # use railgrad::{ScatterReduction, Tensor};
    /// let messages = Tensor::from([[1.0, 8.0], [5.0, 2.0], [3.0, 4.0]]);
    /// let to = Tensor::from([0, 0, 1]).unsqueeze(1).expand([-1, 2]);
    /// let nodes = Tensor::zeros([2, 2]).scatter_reduce(0, &to, &messages, ScatterReduction::Amax);
    /// assert_eq!(nodes.data(), [5.0, 8.0, 3.0, 4.0]);
    /// ```
    #[doc(alias("scatter_max", "scatter_mean", "scatter_min"))]
    #[track_caller]
    pub fn scatter_reduce(
        &self,
        dim: impl Dim,
        index: &Tensor,
        source: &Tensor,
        reduction: ScatterReduction,
    ) -> Tensor {
        self.scatter_reduce_with(dim, index, source, reduction, ScatterReduceOptions::new())
    }

    /// [`scatter_reduce`](Self::scatter_reduce), perhaps without the elements that are there.
    #[track_caller]
    pub fn scatter_reduce_with(
        &self,
        dim: impl Dim,
        index: &Tensor,
        source: &Tensor,
        reduction: ScatterReduction,
        options: ScatterReduceOptions,
    ) -> Tensor {
        self.try_scatter_reduce_with(dim, index, source, reduction, options).or_panic()
    }

    /// As [`scatter_reduce_with`](Self::scatter_reduce_with), but arguments that do not fit are an
    /// `Err`.
    #[track_caller]
    pub fn try_scatter_reduce_with(
        &self,
        dim: impl Dim,
        index: &Tensor,
        source: &Tensor,
        reduction: ScatterReduction,
        options: ScatterReduceOptions,
    ) -> Result<Tensor> {
        scatter_reduce(self, dim.signed(), index, source, reduction, options)
            .in_op("scatter_reduce")
    }

    /// As [`index_add`](Self::index_add), with any reduction: a [`scatter_reduce`](Self::scatter_reduce)
    /// of whole slices.
    #[track_caller]
    pub fn index_reduce(
        &self,
        dim: impl Dim,
        index: &Tensor,
        source: &Tensor,
        reduction: ScatterReduction,
    ) -> Tensor {
        self.index_reduce_with(dim, index, source, reduction, ScatterReduceOptions::new())
    }

    /// [`index_reduce`](Self::index_reduce), perhaps without the slices that are there.
    #[track_caller]
    pub fn index_reduce_with(
        &self,
        dim: impl Dim,
        index: &Tensor,
        source: &Tensor,
        reduction: ScatterReduction,
        options: ScatterReduceOptions,
    ) -> Tensor {
        self.try_index_reduce_with(dim, index, source, reduction, options).or_panic()
    }

    /// As [`index_reduce_with`](Self::index_reduce_with), but arguments that do not fit are an `Err`.
    #[track_caller]
    pub fn try_index_reduce_with(
        &self,
        dim: impl Dim,
        index: &Tensor,
        source: &Tensor,
        reduction: ScatterReduction,
        options: ScatterReduceOptions,
    ) -> Result<Tensor> {
        index_reduce(self, dim.signed(), index, source, reduction, options).in_op("index_reduce")
    }
}
