//! Reducing scatters, more indexing, and structured products.

use crate::case::{Arguments, either};
use railgrad::{AddmmOptions, DType, ScatterReduceOptions, ScatterReduction, Tensor};

pub fn call(op: &str, a: &Arguments) -> Option<Vec<Tensor>> {
    let x = || a.tensor("input");
    let other = || a.tensor("other");
    let source = || a.tensor("source");
    let index = || a.tensor("index");
    let dim = || a.int("dim");
    let members = || ScatterReduceOptions::new().include_self(a.flag("include_self"));
    Some(vec![match op {
        "scatter_reduce" => {
            x().scatter_reduce_with(dim(), index(), a.tensor("src"), reduction(a), members())
        }
        "index_reduce" => x().index_reduce_with(dim(), index(), source(), reduction(a), members()),
        "index_copy" => x().index_copy(dim(), index(), source()),
        "index_fill" => either!(a.operand("value"), value => x().index_fill(dim(), index(), value)),
        "masked_scatter" => x().masked_scatter(a.tensor("mask"), source()),
        "take" => x().take(index()),
        "take_along_dim" => match a.optional("dim", Arguments::int) {
            Some(dim) => x().take_along_dim(a.tensor("indices"), dim),
            None => x().take(&a.tensor("indices").flatten()),
        },
        "tile" => x().tile(a.ints("dims")),
        "tensor_split" => {
            return Some(match a.optional("sections", Arguments::size) {
                Some(sections) => x().tensor_split(sections, dim()),
                None => x().tensor_split_at(a.ints("indices"), dim()),
            });
        }
        "diag_embed" => x().diag_embed(a.int("offset"), a.int("dim1"), a.int("dim2")),
        "block_diag" => Tensor::block_diag(&a.tensors("tensors")),
        "rot90" => x().rot90(a.int("k"), a.ints("dims")),
        "kron" => x().kron(other()),
        "cross" => x().cross_dim(other(), dim()),
        "tril_indices" => Tensor::tril_indices(a.size("row"), a.size("col"), a.int("offset")),
        "triu_indices" => Tensor::triu_indices(a.size("row"), a.size("col"), a.int("offset")),
        "cartesian_prod" => Tensor::cartesian_prod(&a.tensors("tensors")),
        "baddbmm" => {
            let options = AddmmOptions::new().beta(a.scalar("beta")).alpha(a.scalar("alpha"));
            x().baddbmm_with(a.tensor("batch1"), a.tensor("batch2"), options)
        }
        "inner" => x().inner(other()),
        "logspace" => {
            let dtype = a.optional("dtype", Arguments::dtype).unwrap_or(DType::F32);
            let [start, end, base] = ["start", "end", "base"].map(|name| a.float(name));
            Tensor::logspace_with(start, end, a.size("steps"), base, dtype)
        }
        "renorm" => x().renorm(a.float("p"), dim(), a.float("maxnorm")),
        _ => return None,
    }])
}

fn reduction(a: &Arguments) -> ScatterReduction {
    match a.text("reduce") {
        "sum" => ScatterReduction::Sum,
        "prod" => ScatterReduction::Prod,
        "mean" => ScatterReduction::Mean,
        "amax" => ScatterReduction::Amax,
        "amin" => ScatterReduction::Amin,
        other => panic!("no reduction is called `{other}`"),
    }
}
