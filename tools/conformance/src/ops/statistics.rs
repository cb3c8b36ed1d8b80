//! Order statistics, counting, covariance and distances.

use crate::case::Arguments;
use railgrad::{CovOptions, HistcOptions, QuantileInterpolation, QuantileOptions, Tensor};
use railgrad::{TrapezoidOptions, UniqueOptions, VarOptions};

pub fn call(op: &str, a: &Arguments) -> Option<Vec<Tensor>> {
    let x = || a.tensor("input");
    let dim = || a.int("dim");
    let keepdim = || a.flag("keepdim");
    let any_dim = || a.optional("dim", Arguments::int);
    let any_tensor = |name| a.optional(name, Arguments::tensor);
    let both = |pair: (Tensor, Tensor)| Some(vec![pair.0, pair.1]);
    let all = |triple: (Tensor, Tensor, Tensor)| Some(vec![triple.0, triple.1, triple.2]);
    let slices = || any_dim().into_iter().fold(UniqueOptions::new(), UniqueOptions::dim);
    Some(vec![match op {
        "aminmax" => return both(x().aminmax_dims(any_dim().as_slice(), keepdim())),
        "var_mean" => {
            let options = VarOptions::new().correction(a.float("correction"));
            return both(x().var_mean_with(a.dims("dim"), keepdim(), options));
        }
        "nanmean" => x().nanmean_dims(a.dims("dim"), keepdim()),
        "nanmedian" => return both(x().nanmedian_dim(dim(), keepdim())),
        "quantile" => {
            let options = QuantileOptions::new().keepdim(keepdim()).interpolation(interpolation(a));
            x().quantile_with(
                a.tensor("q"),
                any_dim().into_iter().fold(options, QuantileOptions::dim),
            )
        }
        "kthvalue" => return both(x().kthvalue_dim(a.size("k"), dim(), keepdim())),
        "mode" => x().mode_dim(dim(), keepdim()).0,
        "logcumsumexp" => x().logcumsumexp(dim()),
        "histc" => {
            let range = HistcOptions::new().min(a.float("min")).max(a.float("max"));
            x().histc_with(a.size("bins"), range)
        }
        "bincount" => match any_tensor("weights") {
            Some(weights) => x().bincount_weighted(weights, a.size("minlength")),
            None => x().bincount(a.size("minlength")),
        },
        "cov" => {
            let options = CovOptions::new().correction(a.int("correction") as f64);
            let options = any_tensor("fweights").into_iter().fold(options, CovOptions::fweights);
            x().cov_with(any_tensor("aweights").into_iter().fold(options, CovOptions::aweights))
        }
        "corrcoef" => x().corrcoef(),
        "trapezoid" => {
            let options = TrapezoidOptions::new().dx(a.float("dx")).dim(dim());
            a.tensor("y")
                .trapezoid_with(any_tensor("x").into_iter().fold(options, TrapezoidOptions::x))
        }
        "unique" => return all(x().unique_with(slices())),
        "unique_consecutive" => return all(x().unique_consecutive_with(slices())),
        "isin" if a.flag("invert") => !a.tensor("elements").isin(a.tensor("test_elements")),
        "isin" => a.tensor("elements").isin(a.tensor("test_elements")),
        "bucketize" if a.flag("right") => x().bucketize_right(a.tensor("boundaries")),
        "bucketize" => x().bucketize(a.tensor("boundaries")),
        "cdist" => a.tensor("x1").cdist_with(a.tensor("x2"), a.float("p")),
        "pdist" => x().pdist_with(a.float("p")),
        _ => return None,
    }])
}

fn interpolation(a: &Arguments) -> QuantileInterpolation {
    match a.text("interpolation") {
        "linear" => QuantileInterpolation::Linear,
        "lower" => QuantileInterpolation::Lower,
        "higher" => QuantileInterpolation::Higher,
        "nearest" => QuantileInterpolation::Nearest,
        "midpoint" => QuantileInterpolation::Midpoint,
        other => panic!("no interpolation is called `{other}`"),
    }
}
