//! Further reductions, scans and sorting.

use crate::case::Arguments;
use railgrad::{SortOptions, Tensor, TopkOptions, VarOptions};

pub fn call(op: &str, a: &Arguments) -> Option<Vec<Tensor>> {
    let (x, dims, keepdim) = (|| a.tensor("input"), || a.dims("dim"), || a.flag("keepdim"));
    let correction = || VarOptions::new().correction(a.float("correction"));
    let dim = || a.int("dim");
    let order = || SortOptions::new().dim(dim()).descending(a.flag("descending"));
    let both = |pair: (Tensor, Tensor)| Some(vec![pair.0, pair.1]);
    Some(vec![match op {
        "var" => x().var_with(dims(), keepdim(), correction()),
        "std" => x().std_with(dims(), keepdim(), correction()),
        "logsumexp" => x().logsumexp_dims(dims(), keepdim()),
        "vector_norm" => x().vector_norm_dims(a.float("ord"), dims(), keepdim()),
        "all" => x().all_dims(dims(), keepdim()),
        "any" => x().any_dims(dims(), keepdim()),
        "nansum" => x().nansum_dims(dims(), keepdim()),
        "count_nonzero" => x().count_nonzero_dims(dims(), false),
        "prod" => {
            let dims = Vec::from_iter(a.optional("dim", Arguments::int));
            a.in_dtype(|x| x.prod_dims(dims, keepdim()))
        }
        "cumsum" => a.in_dtype(|x| x.cumsum(dim())),
        "cumprod" => a.in_dtype(|x| x.cumprod(dim())),
        "cummax" => return both(x().cummax(dim())),
        "cummin" => return both(x().cummin(dim())),
        "max_dim" => return both(x().max_dim(dim(), keepdim())),
        "min_dim" => return both(x().min_dim(dim(), keepdim())),
        "median" => x().median(),
        "median_dim" => return both(x().median_dim(dim(), keepdim())),
        "sort" => return both(x().sort_with(order())),
        "argsort" => x().argsort_with(order()),
        "topk" => {
            let options = TopkOptions::new().dim(dim()).largest(a.flag("largest"));
            return both(x().topk_with(a.size("k"), options));
        }
        _ => return None,
    }])
}
