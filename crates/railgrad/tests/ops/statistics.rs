//! Quantiles, covariances, distances, reducing scatters and structured products.

use crate::harness::{between, normal, table};
use railgrad::QuantileInterpolation::{Higher, Linear, Lower, Midpoint, Nearest};
use railgrad::ScatterReduction::{self, Amax, Amin, Mean, Prod, Sum};
use railgrad::{AddmmOptions, CovOptions, DType, HistcOptions, QuantileOptions, Tensor};
use railgrad::{ScatterReduceOptions, TrapezoidOptions, UniqueOptions};

const NORMS: [f64; 6] = [0.0, 0.5, 1.0, 2.0, 3.0, f64::INFINITY];

/// Four columns, with NaN in the second.
fn with_nan(x: &Tensor) -> Tensor {
    x.masked_fill(&Tensor::from([false, true, false, false]), f64::NAN)
}

/// Few distinct integers, so that some are equal.
fn small<const RANK: usize>(dims: [usize; RANK]) -> Tensor {
    Tensor::randint(0, 3, dims)
}

/// The results with and without the elements that are there.
#[track_caller]
fn scattered(x: &Tensor, index: &Tensor, source: &Tensor, reduction: ScatterReduction) -> Tensor {
    let without = ScatterReduceOptions::new().include_self(false);
    x.scatter_reduce(0, index, source, reduction) * 2
        + x.scatter_reduce_with(0, index, source, reduction, without)
}

fn targets() -> Tensor {
    Tensor::from([[0, 2], [0, 2], [1, 2], [0, 0]])
}

fn rows() -> Tensor {
    Tensor::from([2, 0, 2, 2])
}

table! {
    aminmax: [normal([3, 4])] => |[x]| x.aminmax_dims(0, false).0 * x.aminmax().1;
    var_mean: [normal([3, 4])] => |[x]| x.var_mean_dims(0, false).0 * x.var_mean().1 + x.std_mean_dims(1, true).0 * x.std_mean().1;
    nanmean: [normal([2, 4])] => |[x]| with_nan(x).nanmean_dims(1, true) * with_nan(x).nanmean();
    nanmedian: [normal([2, 4])] => |[x]| with_nan(x).nanmedian_dim(1, false).0 * with_nan(x).nanmedian();
    kthvalue: [normal([3, 4])] => |[x]| x.kthvalue(3).0 * x.kthvalue_dim(2, 0, true).0.t();
    mode: [normal([3, 4])] => |[x]| x.mode().0 * x.mode_dim(0, true).0.t();
    quantile: [normal([3, 5]), between(0.1, 0.9, [2])] => |[x, q]| {
        let along = |kind| x.quantile_with(q, QuantileOptions::new().dim(1).interpolation(kind));
        Tensor::stack(&[Linear, Lower, Higher, Nearest, Midpoint].map(along), 0) * x.quantile(0.3)
    };
    nanquantile: [normal([2, 4])] => |[x]| with_nan(x).nanquantile_dim(0.6, 1, true) * with_nan(x).nanquantile(0.5);
    logcumsumexp: [normal([3, 4])] => |[x]| x.logcumsumexp(0) * x.logcumsumexp(-1);
    cov: [normal([2, 5])] => |[x]| x.cov() + x.corrcoef();
    weighted_cov: [normal([2, 4]), Tensor::from([1, 3, 2, 1]), between(0.5, 2.0, [4])] => |[x, f, a]| {
        x.cov_with(CovOptions::new().fweights(f).aweights(a)) + x.cov_with(CovOptions::new().fweights(f).correction(0))
    };
    trapezoid: [normal([3, 4]), normal([3])] => |[y, x]| y.trapezoid_with(TrapezoidOptions::new().x(x).dim(0)) * y.trapezoid().sum();
    cumulative_trapezoid: [normal([2, 3])] => |[y]| y.cumulative_trapezoid().square();
    renorm: [normal([4, 3])] => |[x]| x.renorm(2, 0, 1.5) * x.renorm(1, 1, 3);
    unique: [normal([3, 2])] => |[x]| x.unique_with(UniqueOptions::new().dim(0)).0.flatten() * x.unique_consecutive().sum();
    weighted_bincount: [small([6]), normal([6])] => |[labels, weights]| labels.bincount_weighted(weights, 4).square();
    cdist: [normal([2, 3, 4]), normal([2, 5, 4])] => |[a, b]| a.cdist(b);
    cdist_with_one_set: [normal([2, 3, 2]), normal([1, 2])] => |[a, b]| a.cdist(b) * b.cdist(a).transpose(-2, -1);
    cdist_in_other_norms: [normal([3, 4]), normal([2, 4])] => |[a, b]| Tensor::stack(&NORMS.map(|p| a.cdist_with(b, p)), 0);
    pdist: [normal([4, 3])] => |[x]| x.pdist() * Tensor::stack(&NORMS.map(|p| x.pdist_with(p)), 0);

    scatter_sum: [normal([3, 3]), targets(), normal([5, 2])] => |[x, index, source]| scattered(x, index, source, Sum).square();
    scatter_mean: [normal([3, 3]), targets(), normal([5, 2])] => |[x, index, source]| scattered(x, index, source, Mean).square();
    scatter_prod: [normal([3, 3]), targets(), normal([4, 2])] => |[x, index, source]| scattered(x, index, source, Prod);
    scatter_prod_with_zeros: [normal([3, 2]) * Tensor::from([[1, 1], [0, 1], [1, 0]]), targets(), normal([4, 2]) * Tensor::from([[0, 0], [1, 0], [1, 1], [0, 1]])] =>
        |[x, index, source]| scattered(x, index, source, Prod);
    scatter_extremes: [normal([3, 3]), targets(), normal([4, 2])] => |[x, index, source]| {
        scattered(x, index, source, Amax) * scattered(x, index, source, Amin)
    };
    index_reduce: [normal([3, 2]), rows(), normal([4, 2])] => |[x, index, source]| {
        let without = ScatterReduceOptions::new().include_self(false);
        x.index_reduce(0, index, source, Amax) * x.index_reduce_with(0, index, source, Mean, without)
    };
    index_copy: [normal([2, 4]), Tensor::from([3, 0, 1]), normal([2, 3])] => |[x, index, source]| x.index_copy(1, &index.unique(), source).square();
    index_fill: [normal([3, 2]), rows(), normal([])] => |[x, index, value]| x.index_fill(0, index, value).square();
    masked_scatter: [normal([2, 3]), Tensor::from([true, false, true]), normal([7])] => |[x, mask, source]| x.masked_scatter(mask, source).square();
    take: [normal([2, 3]), Tensor::from([[5, -1], [0, 2]])] => |[x, index]| x.take(index).square();
    take_along_dim: [normal([2, 4]), small([1, 3])] => |[x, index]| x.take_along_dim(index, 1).square();
    tile: [normal([2, 3])] => |[x]| x.tile(2).square();
    tensor_split: [normal([2, 5])] => |[x]| &x.tensor_split(3, 1)[1] * &x.tensor_split_at([1, -2], 1)[2];
    diag_embed: [normal([2, 3])] => |[x]| x.diag_embed(-1, 2, 0).square();
    block_diag: [normal([2, 3]), normal([2]), normal([])] => |[a, b, c]| Tensor::block_diag(&[a, b, c]).square();
    rot90: [normal([2, 3])] => |[x]| x.rot90(1, [0, 1]) * x.rot90(-1, [0, 1]) + x.rot90(2, [1, 0]).t();
    cartesian_prod: [normal([2]), normal([3])] => |[a, b]| Tensor::cartesian_prod(&[a, b]).square();
    kron: [normal([2, 3]), normal([2])] => |[a, b]| a.kron(b);
    cross: [normal([2, 3]), normal([1, 3])] => |[a, b]| a.cross(b) * a.t().cross_dim(&b.t(), 0).t();
    inner: [normal([2, 3]), normal([4, 1, 3])] => |[a, b]| a.inner(b);
    baddbmm: [normal([4]), normal([2, 3, 5]), normal([2, 5, 4])] => |[x, a, b]| x.baddbmm(a, b) * x.baddbmm_with(a, b, AddmmOptions::new().beta(2).alpha(3));
}

table! {
    by check_values;
    histc: [normal([3, 4])] => |[x]| x.histc(3) + x.histc_with(3, HistcOptions::new().min(-1).max(1)) * 100;
    bucketize: [normal([3, 4]), normal([5]).sort().0] => |[x, edges]| x.bucketize(edges) + x.bucketize_right(edges) * 10;
    isin: [small([3, 4]), small([2])] => |[x, set]| x.isin(set);
    places_of_unique: [small([5, 2])] => |[x]| x.unique_with(UniqueOptions::new()).1 + x.unique_consecutive_with(UniqueOptions::new().dim(1)).1 * 10;
    triangles: [small([4])] => |[x]| x.take(&Tensor::cat(&[Tensor::tril_indices(2, 3, 0), Tensor::triu_indices(2, 3, 1)], 1));
    logspace: [small([3])] => |[x]| x * Tensor::logspace(0, 1, 3) + Tensor::logspace_with(0, 2, 3, 2, DType::I64);
}
