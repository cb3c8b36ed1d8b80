//! Ops that are a few others put together.

use crate::case::Arguments;
use railgrad::Tensor;
use railgrad::nn::AvgPoolOptions;

pub fn call(op: &str, a: &Arguments) -> Option<Vec<Tensor>> {
    let x = || a.tensor("input");
    Some(vec![match op {
        "unflatten" => x().unflatten(a.int("dim"), a.ints("sizes")),
        "meshgrid" => return Some(Tensor::meshgrid(&a.tensors("tensors"))),
        "diff" => x().diff(a.int("dim")),
        "bincount" if !a.has("weights") => x().bincount(a.size("minlength")),
        "unique" if !a.has("dim") => x().unique(),
        "logsigmoid" => x().logsigmoid(),
        "avg_pool1d" => {
            let options = AvgPoolOptions::new()
                .stride(a.size("stride"))
                .padding(a.size("padding"))
                .ceil_mode(a.flag("ceil_mode"))
                .count_include_pad(a.flag("count_include_pad"));
            x().avg_pool1d_with(a.size("kernel_size"), options)
        }
        "adaptive_avg_pool1d" => x().adaptive_avg_pool1d(a.size("output_size")),
        _ => return None,
    }])
}
