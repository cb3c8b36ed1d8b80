//! Further reductions, scans and sorting.

use crate::case::Arguments;
use railgrad::{Tensor, VarOptions};

pub fn call(op: &str, a: &Arguments) -> Option<Vec<Tensor>> {
    let (x, dims, keepdim) = (|| a.tensor("input"), || a.dims("dim"), || a.flag("keepdim"));
    let correction = || VarOptions::new().correction(a.float("correction"));
    Some(vec![match op {
        "var" => x().var_with(dims(), keepdim(), correction()),
        "std" => x().std_with(dims(), keepdim(), correction()),
        "logsumexp" => x().logsumexp_dims(dims(), keepdim()),
        "vector_norm" => x().vector_norm_dims(a.float("ord"), dims(), keepdim()),
        "all" => x().all_dims(dims(), keepdim()),
        "any" => x().any_dims(dims(), keepdim()),
        "nansum" => x().nansum_dims(dims(), keepdim()),
        "count_nonzero" => x().count_nonzero_dims(dims(), false),
        _ => return None,
    }])
}
