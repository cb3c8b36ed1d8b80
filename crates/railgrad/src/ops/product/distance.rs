//! Distances between all pairs of points.

use super::derived::check_dtypes;
use super::matmul::swapped;
use crate::Tensor;
use crate::autograd::Save::{Input, Output};
use crate::autograd::{expand, is_grad_enabled, record, record_many};
use crate::backend::distance::{self, Metric, Pairs};
use crate::backend::{Result, ensure, shape};
use crate::failure::Outcome;
use crate::ops::floats::check_floats;
use crate::ops::shape::view::reshape;
use crate::ops::widen::widened;

/// The fewest coordinates for which products repay their passes over all pairs.
const MIN_PRODUCT_WIDTH: usize = 48;

/// The most that the terms of a product may exceed the difference that they cancel to: four bits.
const MAX_CANCELLATION: f64 = 16.0;

fn metric_of(p: f64) -> Result<Metric> {
    ensure!(p >= 0.0, Value, "p must be at least 0, but is {p}");
    Ok(Metric::new(p))
}

#[track_caller]
fn cdist(a: &Tensor, b: &Tensor, p: f64) -> Result<Tensor> {
    let metric = metric_of(p)?;
    check_floats([a])?;
    check_dtypes(a, b)?;
    ensure!(
        a.rank() >= 2 && b.rank() >= 2 && a.dims().last() == b.dims().last(),
        Shape,
        "needs shapes [.., n, k] and [.., m, k], but got {} and {}",
        a.shape(),
        b.shape()
    );
    Ok(between_sets(&widened(a), &widened(b), metric)?.to_dtype(a.dtype()))
}

/// Broadcasts the batches. A single set is not repeated, since its gradient would be too.
#[track_caller]
fn between_sets(a: &Tensor, b: &Tensor, metric: Metric) -> Result<Tensor> {
    let (a_batch, a_set) = a.dims().split_at(a.rank() - 2);
    let (b_batch, b_set) = b.dims().split_at(b.rank() - 2);
    let batch = shape::broadcast(a_batch, b_batch).map_err(|error| error.context("batches"))?;
    let batched = |dims: &[usize]| [&batch, dims].concat();
    let is_single = |batch: &[usize]| batch.iter().all(|&size| size == 1);
    if is_single(b_batch) {
        let rows = shape::count(&a.dims()[..a.rank() - 1])?;
        let a = reshape("cdist", a, &[rows, a_set[1]])?;
        let distances = all_pairs(&a, &reshape("cdist", b, b_set)?, metric)?;
        return reshape("cdist", &distances, &batched(&[a_set[0], b_set[0]]));
    }
    if is_single(a_batch) {
        return Ok(between_sets(b, a, metric)?.transpose(-2, -1));
    }
    all_pairs(&expand(a, &batched(a_set))?, &expand(b, &batched(b_set))?, metric)
}

#[track_caller]
fn all_pairs(a: &Tensor, b: &Tensor, metric: Metric) -> Result<Tensor> {
    let output = distance::distances(a.array(), b.array(), metric, Pairs::All)?;
    let saves = [Input(0), Input(1), Output];
    Ok(record_many("cdist", [a, b], output, saves, move |grad, [a, b, y], needs| {
        if metric == Metric::Euclidean
            && let Some(gradients) = gradients_by_products([&a, &b], &y, &grad, needs)
        {
            return gradients;
        }
        [
            needs[0].then(|| gradient(&a, &b, &y, &grad, metric)),
            needs[1].then(|| gradient(&b, &a, &swapped(&y), &swapped(&grad), metric)),
        ]
    }))
}

/// The Euclidean gradients as matrix products, which are twice as quick as differences. There are none if
/// some pair is so close, beside its distance from the centre, that its terms would cancel.
fn gradients_by_products(
    [a, b]: [&Tensor; 2],
    distances: &Tensor,
    grad: &Tensor,
    needs: [bool; 2],
) -> Option<[Option<Tensor>; 2]> {
    if is_grad_enabled() || a.dim_size(-1) < MIN_PRODUCT_WIDTH || distances.numel() == 0 {
        return None;
    }
    let centre = a.mean_dims(-2, true);
    let [a, b] = [a, b].map(|points| points - &centre);
    let reach = a.norm_dims(-1, false).max() + b.norm_dims(-1, false).max();
    let closeness = distances.eq(0).where_cond(0, distances.reciprocal());
    ((reach * closeness.max()).item::<f64>() <= MAX_CANCELLATION).then(|| {
        let weights = closeness * grad;
        let pulls = |own: &Tensor, others: &Tensor, weights: &Tensor| {
            own * weights.sum_dims(-1, true) - weights.matmul(others)
        };
        [
            needs[0].then(|| pulls(&a, &b, &weights)),
            needs[1].then(|| pulls(&b, &a, &swapped(&weights))),
        ]
    })
}

/// The gradient of the `own` points, from that of their `distances` to the `others`.
fn gradient(
    own: &Tensor,
    others: &Tensor,
    distances: &Tensor,
    grad: &Tensor,
    metric: Metric,
) -> Tensor {
    if is_grad_enabled() {
        let differences = own.unsqueeze(-2) - others.unsqueeze(-3);
        return pulls(&differences, distances, grad, metric).sum_dims(-2, false);
    }
    let [own, others, distances, grad] = [own, others, distances, grad].map(Tensor::array);
    let result = distance::gradient(own, others, distances, grad, metric, Pairs::All);
    Tensor::from_array(result.or_panic_in("cdist"))
}

/// The gradient of each pair's `differences`, which lie along the last dim.
fn pulls(differences: &Tensor, distances: &Tensor, grad: &Tensor, metric: Metric) -> Tensor {
    let distances = distances.unsqueeze(-1);
    let is_zero = distances.eq(0);
    let divisor = is_zero.where_cond(1, &distances);
    let slopes = match metric {
        Metric::Hamming => differences.zeros_like(),
        Metric::Manhattan => differences.sign(),
        Metric::Euclidean => is_zero.where_cond(0, differences / divisor),
        Metric::Chebyshev => differences.sign() * differences.abs().eq(distances),
        Metric::Minkowski(p) => {
            let ratios = differences.eq(0).where_cond(1, differences.abs() / divisor);
            ratios.pow(p - 1.0) * differences.sign()
        }
    };
    slopes * grad.unsqueeze(-1)
}

#[track_caller]
fn pdist(x: &Tensor, p: f64) -> Result<Tensor> {
    let metric = metric_of(p)?;
    check_floats([x])?;
    ensure!(x.rank() == 2, Shape, "needs a matrix, but the shape is {}", x.shape());
    let points = widened(x);
    let output = distance::distances(points.array(), points.array(), metric, Pairs::Condensed)?;
    let wide = record("pdist", &points, output, [Input(0), Output], move |grad, [x, y]| {
        if is_grad_enabled() {
            let count = x.dims()[0];
            let pairs = Tensor::triu_indices(count, count, 1);
            let [first, second] = [0, 1].map(|end| pairs.select(0, end));
            let differences = x.index_select(0, &first) - x.index_select(0, &second);
            let pulls = pulls(&differences, &y, &grad, metric);
            return x.zeros_like().index_add(0, &first, &pulls).index_add(0, &second, &-pulls);
        }
        let [x, y, grad] = [&x, &y, &grad].map(Tensor::array);
        let result = distance::gradient(x, x, y, grad, metric, Pairs::Condensed);
        Tensor::from_array(result.or_panic_in("pdist"))
    });
    Ok(wide.to_dtype(x.dtype()))
}

#[cfg_attr(feature = "tracing", crate::trace::ops)]
impl Tensor {
    /// The Euclidean distance from each row of this tensor to each of `other`: `[.., n, k]` and
    /// `[.., m, k]` give `[.., n, m]`. The leading dims broadcast.
    ///
    /// It is computed from the differences of the coordinates, so close points far from the origin
    /// keep their digits, and equal points are at a distance of exactly 0, where the gradient is 0.
    /// The differences are stored only by a backward pass with `create_graph`.
    ///
    /// ```
    /// # use railgrad::Tensor;
    /// let points = Tensor::from([[0.0, 0.0], [3.0, 4.0]]) + 1e6;
    /// assert_eq!(points.cdist(&points).data(), [0.0, 5.0, 5.0, 0.0]);
    /// ```
    #[track_caller]
    pub fn cdist(&self, other: &Tensor) -> Tensor {
        self.cdist_with(other, 2.0)
    }

    /// [`cdist`](Self::cdist) in the `p`-norm. A `p` of 0 counts the coordinates that differ. An
    /// infinite one gives the largest difference, and as in PyTorch, each that ties for it gets the
    /// whole gradient.
    ///
    /// # Panics
    /// If `p` is negative.
    #[track_caller]
    pub fn cdist_with(&self, other: &Tensor, p: impl Into<f64>) -> Tensor {
        cdist(self, other, p.into()).or_panic_in("cdist")
    }

    /// The Euclidean distance from each row of this matrix to each later one: the upper triangle of
    /// its [`cdist`](Self::cdist) with itself, row by row.
    #[track_caller]
    pub fn pdist(&self) -> Tensor {
        self.pdist_with(2.0)
    }

    /// [`pdist`](Self::pdist) in the `p`-norm; see [`cdist_with`](Self::cdist_with).
    #[track_caller]
    pub fn pdist_with(&self, p: impl Into<f64>) -> Tensor {
        pdist(self, p.into()).or_panic_in("pdist")
    }
}
