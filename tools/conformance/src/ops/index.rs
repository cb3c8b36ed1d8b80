//! Indexing, padding and constructors.

use crate::case::{Arguments, either, int, list};
use railgrad::{PadMode, PadOptions, SliceItem, SliceRange, Tensor};
use serde_json::Value;

pub fn call(op: &str, a: &Arguments) -> Option<Vec<Tensor>> {
    let (x, dim, index) = (|| a.tensor("input"), || a.int("dim"), || a.tensor("index"));
    Some(vec![match op {
        "index_select" => x().index_select(dim(), index()),
        "gather" => x().gather(dim(), index()),
        "scatter" => either!(a.operand("src"), src => x().scatter(dim(), index(), src)),
        "scatter_add" => x().scatter_add(dim(), index(), a.tensor("src")),
        "index_add" => x().index_add_scaled(dim(), index(), a.tensor("source"), a.scalar("alpha")),
        "index" => x().index(&a.tensors("indices")),
        "index_put" => {
            x().index_put(&a.tensors("indices"), a.tensor("values"), a.flag("accumulate"))
        }
        "masked_fill" => {
            either!(a.operand("value"), value => x().masked_fill(a.tensor("mask"), value))
        }
        "masked_select" => x().masked_select(a.tensor("mask")),
        "nonzero" => x().nonzero(),
        "slice" => x().slice(list(a.raw("index")).iter().map(slice_item).collect::<Vec<_>>()),
        "flip" => x().flip(a.ints("dims")),
        "roll" => x().roll(a.ints("shifts"), a.dims("dims")),
        "repeat" => x().repeat(a.sizes("repeats")),
        "repeat_interleave" => {
            either!(a.operand("repeats"), repeats => match a.optional("dim", Arguments::int) {
                Some(dim) => x().repeat_interleave_dim(repeats, dim),
                None => x().repeat_interleave(repeats),
            })
        }
        "tril" => x().tril(a.int("diagonal")),
        "triu" => x().triu(a.int("diagonal")),
        "diagonal" => x().diagonal(a.int("offset"), a.int("dim1"), a.int("dim2")),
        "diag" => x().diag(a.int("diagonal")),
        "unfold" => x().unfold(a.int("dimension"), a.size("size"), a.size("step")),
        "movedim" => x().movedim(a.ints("source"), a.ints("destination")),
        "pad" => x().pad_with(a.ints("pad"), pad_options(a)),
        "one_hot" => x().one_hot(a.int("num_classes")),
        "arange" => {
            let [start, end, step] = ["start", "end", "step"].map(|name| a.scalar(name));
            match a.optional("dtype", Arguments::dtype) {
                Some(dtype) => Tensor::arange_with(start, end, step, dtype),
                None => Tensor::arange(start, end, step),
            }
        }
        "linspace" => Tensor::linspace_with(
            a.float("start"),
            a.float("end"),
            a.size("steps"),
            a.dtype("dtype"),
        ),
        "eye" => Tensor::eye_with(a.size("n"), a.size("m"), a.dtype("dtype")),
        "searchsorted" if a.flag("right") => a.tensor("sorted_sequence").searchsorted_right(x()),
        "searchsorted" => a.tensor("sorted_sequence").searchsorted(x()),
        _ => return None,
    }])
}

fn slice_item(item: &Value) -> SliceItem {
    match (item.as_str(), item.get("slice")) {
        (Some("newaxis"), _) => SliceItem::NewAxis,
        (Some("ellipsis"), _) => SliceItem::Ellipsis,
        (_, Some(bounds)) => {
            let range = SliceRange::from(..).step(int(&bounds["step"]));
            let range = bounds["start"].as_i64().map_or(range, |start| range.start(start));
            bounds["stop"].as_i64().map_or(range, |stop| range.end(stop)).into()
        }
        _ => int(&item["int"]).into(),
    }
}

fn pad_options(a: &Arguments) -> PadOptions {
    PadOptions::new().value(a.float("value")).mode(match a.text("mode") {
        "constant" => PadMode::Constant,
        "reflect" => PadMode::Reflect,
        "replicate" => PadMode::Replicate,
        other => panic!("no padding is called `{other}`"),
    })
}
