//! Distances, reducing scatters and order statistics: pinned values, ties, limits and refusals.

use crate::support::{assert_close, assert_matches, panic_of};
use railgrad::ScatterReduction::{Amax, Amin, Mean, Prod, Sum};
use railgrad::autograd::grad;
use railgrad::prelude::*;
use railgrad::{CovOptions, HistcOptions, QuantileInterpolation, QuantileOptions};
use railgrad::{ScatterReduceOptions, TrapezoidOptions, UniqueOptions};

const NAN: f32 = f32::NAN;
const INF: f32 = f32::INFINITY;

fn without_self() -> ScatterReduceOptions {
    ScatterReduceOptions::new().include_self(false)
}

#[test]
fn close_points_far_from_the_origin_keep_their_digits() {
    railgrad::manual_seed(3);
    let [a, b] = [[70, 20], [45, 20]].map(|dims| Tensor::randn(dims) * 0.1 + 1e4);
    let naive = |[a, b]: &[Tensor; 2]| (a.unsqueeze(1) - b).norm_dims(-1, false);
    assert!(!a.cdist(&a).diagonal(0, 0, 1).any().item::<bool>());
    assert_matches([a, b], |[a, b]| a.cdist(b), naive);
}

#[test]
fn distances_that_fit_neither_overflow_nor_underflow() {
    for (dtype, scale) in [(DType::F32, 30), (DType::F64, 300)] {
        for unit in [10f64.powi(scale), 10f64.powi(-scale)] {
            let points = Tensor::from([[0, 0], [3, 4]]).to_dtype(dtype) * unit;
            for (p, expected) in [(2.0, 5.0), (3.0, 91f64.cbrt()), (500.0, 4.0)] {
                let distance = points.pdist_with(p).item::<f64>();
                assert!((distance / unit / expected - 1.0).abs() < 1e-6, "{distance} for p = {p}");
            }
        }
    }
}

#[test]
fn equal_points_have_no_gradient_and_nan_stays() {
    for p in [0.0, 0.5, 1.0, 2.0, 3.0, f64::INFINITY] {
        let x = Tensor::ones([2, 3]).with_requires_grad();
        let total = x.cdist_with(&x, p).sum() + x.pdist_with(p).sum();
        assert_eq!(grad(&total, &[&x])[0].data(), [0.0; 6]);
        assert!(Tensor::from([[NAN, 1.0], [0.0, 5.0]]).pdist_with(p).value().is_nan());
    }
}

#[test]
fn the_gradient_of_many_condensed_distances_is_that_of_the_triangle() {
    railgrad::manual_seed(4);
    let pairs = Tensor::triu_indices(270, 270, 1).unbind(0);
    assert_matches([Tensor::randn([270, 2])], |[x]| x.pdist(), |[x]| x.cdist(x).index(&pairs));
}

#[test]
fn each_reduction_of_a_scatter_has_pytorchs_values() {
    let x = Tensor::from([1, 2, 3]);
    let index = Tensor::from([0, 0, 2]);
    let source = Tensor::from([-4, -5, 6]);
    for (reduction, with, without) in [
        (Sum, [-8, 2, 9], [-9, 2, 6]),
        (Prod, [20, 2, 18], [20, 2, 6]),
        (Mean, [-3, 2, 4], [-5, 2, 6]),
        (Amax, [1, 2, 6], [-4, 2, 6]),
        (Amin, [-5, 2, 3], [-5, 2, 6]),
    ] {
        assert_eq!(x.scatter_reduce(0, &index, &source, reduction).to_vec::<i64>(), with);
        let reduced = x.index_reduce_with(0, &index, &source, reduction, without_self());
        assert_eq!(reduced.to_vec::<i64>(), without);
    }
    let bytes = Tensor::full_with([3], 200, DType::U8);
    assert!(bytes.scatter_reduce(0, &index, &bytes, Mean).equal(&bytes));
}

#[test]
fn only_the_extremes_that_take_part_share_the_gradient() {
    let x = Tensor::from([5.0, 0.0, 0.0, 7.0]).with_requires_grad();
    let source = Tensor::from([5.0, 5.0, 1.0, -INF, NAN, 2.0]).with_requires_grad();
    let index = Tensor::from([0, 0, 0, 1, 2, 2]);
    let grads = |options| {
        grad(&(x.scatter_reduce_with(0, &index, &source, Amax, options) * 6), &[&x, &source])
    };
    let with = grads(ScatterReduceOptions::new());
    assert_eq!(with[0].data(), [2.0, 6.0, 0.0, 6.0]);
    assert_eq!(with[1].data(), [2.0, 2.0, 0.0, 0.0, 6.0, 0.0]);
    let without = grads(without_self());
    assert_eq!(without[0].data(), [0.0, 0.0, 0.0, 6.0]);
    assert_eq!(without[1].data(), [3.0, 3.0, 0.0, 6.0, 6.0, 0.0]);
}

#[test]
fn an_expanded_index_scatters_as_its_copy_does() {
    railgrad::manual_seed(5);
    let to = Tensor::randint(0, 900, [1500, 1]).to_dtype(DType::I32).expand([1500, 37]);
    for reduction in [Sum, Prod, Mean, Amax, Amin] {
        let by = |index: Tensor| {
            move |[x, source]: &[Tensor; 2]| {
                x.scatter_reduce_with(0, &index, source, reduction, without_self())
            }
        };
        let inputs = [Tensor::randn([900, 37]), Tensor::randn([1500, 37]).round()];
        assert_matches(inputs, by(to.clone()), by(to.contiguous()));
    }
}

#[test]
fn quantiles_interpolate_as_asked_and_pass_infinities() {
    use QuantileInterpolation::*;
    let x = Tensor::from([8.0, 1.0, 4.0, 2.0]);
    let by = |kind| x.quantile_with(0.75, QuantileOptions::new().interpolation(kind)).value();
    assert_eq!([Linear, Lower, Higher, Nearest, Midpoint].map(by), [5.0, 4.0, 8.0, 4.0, 6.0]);
    let q = Tensor::from([0.0, 0.25, 0.5, 0.75, 1.0]);
    assert_eq!(Tensor::from([-INF, 1.0, INF]).quantile(&q).data(), [-INF, -INF, 1.0, INF, INF]);
    let gaps = Tensor::from([[1.0, NAN, 3.0], [NAN, NAN, NAN]]);
    assert!(gaps.quantile_dim(0.0, 1, false).isnan().all().item::<bool>());
    assert_eq!(gaps.nanquantile_dim(0.5, 1, false).nan_to_num().data(), [2.0, 0.0]);
    assert_eq!(gaps.nanmedian_dim(1, false).0.nan_to_num().data(), [1.0, 0.0]);
    assert_eq!(gaps.nanmedian().value(), 1.0);
}

#[test]
fn the_mode_is_the_smallest_of_the_most_frequent() {
    let (values, positions) = Tensor::from([[4, 2, 4, 2, 9], [1, 7, 7, 7, 1]]).mode();
    assert_eq!(values.to_vec::<i64>(), [2, 7]);
    assert_eq!(positions.to_vec::<i64>(), [3, 3]);
}

#[test]
fn running_log_sums_pass_infinities() {
    let x = Tensor::from([-INF, -INF, 0.0, 0.0]).with_requires_grad();
    let sums = x.logcumsumexp(0);
    assert_eq!(sums.data(), [-INF, -INF, 0.0, 2f32.ln()]);
    assert_close(&grad(&sums, &[&x])[0], &Tensor::from([0.0, 0.0, 1.5, 0.5]));
    assert_eq!(Tensor::from([1.0, INF, INF]).logcumsumexp(0).data(), [1.0, INF, INF]);
}

#[test]
fn bins_take_their_edges_and_any_finite_range() {
    let tenths = Tensor::from([0.7, 1.0, -0.1, NAN]).histc_with(10, HistcOptions::new().max(1));
    assert_eq!(tenths.nonzero().to_vec::<i64>(), [7, 9]);
    assert_eq!(Tensor::from([-3e38, 2e38, 3e38]).histc(3).data(), [1.0, 0.0, 2.0]);
    assert_eq!(Tensor::from([1e30, 1e30]).histc(3).data(), [0.0, 2.0, 0.0]);
    assert_eq!(Tensor::from([3e38, NAN, 3e38]).nanmean().value(), 3e38);
    let set = Tensor::from([NAN, 3.0, NAN, NAN, 1.0]);
    assert_eq!(Tensor::from([1.0, NAN, 3.0, 4.0]).isin(&set).to_vec::<u8>(), [1, 0, 1, 0]);
}

#[test]
fn unique_slices_rebuild_their_tensor() {
    railgrad::manual_seed(6);
    let x = Tensor::randint(-1, 1, [2, 40, 2]).to_dtype(DType::F16);
    let options = UniqueOptions::new().dim(1);
    for (slices, inverse, counts) in [x.unique_with(options), x.unique_consecutive_with(options)] {
        assert!(slices.index_select(1, &inverse).equal(&x) && slices.dim_size(1) < 40);
        assert!(inverse.bincount(0).equal(&counts));
    }
}

#[test]
fn covariances_and_integrals_have_pytorchs_values() {
    let x = Tensor::from([[0, 1, 5], [2, 2, -1]]);
    assert_eq!(x.cov().data(), [7.0, -4.5, -4.5, 3.0]);
    let repeats = Tensor::from([2, 0, 3]);
    let weighted = x.cov_with(CovOptions::new().fweights(&repeats));
    assert_close(&weighted, &x.repeat_interleave_dim(&repeats, 1).cov());
    let times = Tensor::from([0, 1, 3]) + 1_700_000_000;
    assert_eq!(x.trapezoid_with(TrapezoidOptions::new().x(&times)).data(), [6.5, 3.0]);
    assert_eq!(x.cumulative_trapezoid().data(), [0.5, 3.5, 2.0, 2.5]);
}

#[test]
fn the_indices_of_a_triangle_are_those_that_it_keeps() {
    for (rows, cols) in [(0, 3), (3, 0), (2, 5), (5, 2)] {
        let ones = Tensor::ones([rows, cols]);
        for offset in (-6..=6).chain([i64::MIN, i64::MAX]) {
            assert!(
                Tensor::tril_indices(rows, cols, offset).equal(&ones.tril(offset).nonzero().t())
            );
            assert!(
                Tensor::triu_indices(rows, cols, offset).equal(&ones.triu(offset).nonzero().t())
            );
        }
    }
    let huge = usize::MAX / 2;
    assert_eq!(Tensor::tril_indices(huge, huge, 2 - huge as i64).dims(), [2, 3]);
    assert_eq!(Tensor::triu_indices(huge, 2, 0).dims(), [2, 3]);
}

#[test]
fn mistakes_are_refused_by_name() {
    let x = Tensor::ones([2, 3]);
    let far = Tensor::from([1i64 << 60]);
    let huge = usize::MAX / 4;
    let tall = Tensor::ones([1, 1]).expand([1 << 30, 1]);
    for (message, expected) in [
        (panic_of(|| x.cdist_with(&x, -1)), "cdist: p must be at least 0"),
        (panic_of(|| x.cdist(&x.t())), "cdist: needs shapes"),
        (panic_of(|| tall.cdist(&tall)), "cdist: cannot allocate"),
        (panic_of(|| tall.pdist()), "pdist: cannot allocate"),
        (panic_of(|| x.quantile(1.5)), "quantile: q must be from 0 to 1"),
        (panic_of(|| x.kthvalue(0)), "kthvalue: k counts from 1"),
        (panic_of(|| x.histc(huge)), "histc: cannot allocate"),
        (panic_of(|| far.bincount(0)), "bincount: cannot allocate"),
        (panic_of(|| far.bincount_weighted(&Tensor::ones([1]), 0)), "bincount: cannot allocate"),
        (panic_of(|| x.index_reduce(0, &far, &x.narrow(0, 0, 1), Amax)), "index_reduce: index"),
        (panic_of(|| x.take(&far)), "take: index"),
        (panic_of(|| x.diag_embed(i64::MAX, -2, -1)), "diag_embed: "),
        (panic_of(|| x.tensor_split(huge, 0)), "tensor_split: cannot allocate"),
        (panic_of(|| Tensor::tril_indices(huge, huge, 0)), "tril_indices: "),
        (panic_of(|| Tensor::logspace_with(0, 3, 2, 10, DType::U8)), "logspace: the number"),
    ] {
        assert!(message.starts_with(expected), "{message}");
    }
}

#[test]
fn gradients_of_wide_distances_keep_their_digits() {
    railgrad::manual_seed(0);
    let far = Tensor::randn([2, 9, 50]) + 1000;
    let close = &far + Tensor::randn([2, 9, 50]) * 1e-3;
    for others in [far.clone(), close, Tensor::randn([2, 7, 50]) + 1000] {
        let seed = Tensor::randn([2, 9, others.dim_size(1)]);
        let [got, expected] = [DType::F32, DType::F64].map(|dtype| {
            let [a, b] = [&far, &others].map(|x| x.to_dtype(dtype).with_requires_grad());
            let distances = match dtype {
                DType::F32 => a.cdist(&b),
                _ => (a.unsqueeze(2) - b.unsqueeze(1)).norm_dims(-1, false),
            };
            Tensor::cat(&grad(&(distances * &seed).sum(), &[&a, &b]), 1)
        });
        assert!((got - expected).abs().max().item::<f64>() < 1e-5);
    }
}
