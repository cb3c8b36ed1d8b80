//! Products and einsum.

use crate::case::Arguments;
use railgrad::{AddmmOptions, Tensor};

pub fn call(op: &str, a: &Arguments) -> Option<Vec<Tensor>> {
    let x = || a.tensor("input");
    Some(vec![match op {
        "bmm" => x().bmm(a.tensor("mat2")),
        "addmm" => {
            let options = AddmmOptions::new().beta(a.scalar("beta")).alpha(a.scalar("alpha"));
            x().addmm_with(a.tensor("mat1"), a.tensor("mat2"), options)
        }
        "dot" => x().dot(a.tensor("tensor")),
        "outer" => x().outer(a.tensor("vec2")),
        "tensordot" => x().tensordot(a.tensor("other"), a.ints("dims_input"), a.ints("dims_other")),
        "einsum" => Tensor::einsum(a.text("equation"), &a.tensors("operands")),
        "trace" => x().trace(),
        _ => return None,
    }])
}
