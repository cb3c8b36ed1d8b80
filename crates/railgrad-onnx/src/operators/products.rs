//! Products of matrices, and the determinant.

use super::Operator::One;
use super::Table;
use super::dtypes::{cast, check_alike, signed};
use super::shape::{count, matrix};
use crate::failure::{ensure, error};
use crate::graph::Node;
use crate::run::Call;
use railgrad::{AddmmOptions, DType, Result, Tensor};

pub(super) const OPERATORS: Table = &[
    ("MatMul", One(|call| product(call.take(0)?, call.take(1)?))),
    ("Gemm", One(gemm)),
    ("Einsum", One(einsum)),
    ("Det", One(determinant)),
    ("com.microsoft.FusedMatMul", One(fused_matmul)),
];

fn product(a: Tensor, b: Tensor) -> Result<Tensor> {
    check_alike(&a, &b)?;
    let dtype = a.dtype();
    Ok(cast(signed(a).try_matmul(&signed(cast(b, dtype)))?, dtype))
}

/// `x` with its last two dims swapped if the attribute `flag` says so and it has two.
fn transposed(node: &Node, x: Tensor, flag: &str) -> Result<Tensor> {
    Ok(if node.get_or(flag, false)? && x.rank() > 1 { x.transpose(-2, -1) } else { x })
}

fn gemm(call: &mut Call) -> Result<Tensor> {
    let a = transposed(call.node, call.take(0)?, "transA")?;
    let b = transposed(call.node, call.take(1)?, "transB")?;
    check_alike(&a, &b)?;
    let addend = call.optional(2);
    let (lead, columns) = match (a.dims(), b.dims()) {
        ([_, _], [_, _]) => return scaled_product(call.node, a, b, addend),
        ([lead @ .., _], &[_, columns]) if call.opset() >= 29 => (lead, columns),
        _ => return Err(error!(Shape, "its factors must be matrices")),
    };
    let dims = [lead, &[columns]].concat();
    let addend = addend.map(|addend| matrix(&addend.expand(&dims), lead.len())).transpose()?;
    scaled_product(call.node, matrix(&a, lead.len())?, b, addend.as_ref())?.try_reshape(dims)
}

/// `alpha · a @ b + beta · addend`
fn scaled_product(node: &Node, a: Tensor, b: Tensor, addend: Option<&Tensor>) -> Result<Tensor> {
    let alpha: f64 = node.get_or("alpha", 1.0)?;
    let beta: f64 = node.get_or("beta", 1.0)?;
    let dtype = a.dtype();
    let (computing, options) = match dtype.is_float() {
        false if alpha.fract() == 0.0 && beta.fract() == 0.0 => {
            (DType::I64, AddmmOptions::new().alpha(alpha as i64).beta(beta as i64))
        }
        false => (DType::F64, AddmmOptions::new().alpha(alpha).beta(beta)),
        true => (dtype, AddmmOptions::new().alpha(alpha).beta(beta)),
    };
    let addend = match addend {
        Some(addend) => check_alike(&a, addend).map(|()| addend.to_dtype(computing))?,
        None if alpha == 1.0 => return product(a, b),
        None => Tensor::zeros_with([], computing),
    };
    Ok(cast(addend.addmm_with(&cast(a, computing), &cast(b, computing), options), dtype))
}

fn fused_matmul(call: &mut Call) -> Result<Tensor> {
    let mut factor = |position, batch_flag, flag| -> Result<Tensor> {
        let mut x = call.take(position)?;
        if call.node.get_or(batch_flag, false)? {
            x = x.movedim(0, -2);
        }
        transposed(call.node, x, flag)
    };
    let result = product(factor(0, "transBatchA", "transA")?, factor(1, "transBatchB", "transB")?)?;
    let alpha: f64 = call.node.get_or("alpha", 1.0)?;
    Ok(if alpha == 1.0 { result } else { result * alpha })
}

/// Beyond any real equation, and few enough to be planned at once.
const MAX_OPERANDS: usize = 1024;

fn einsum(call: &mut Call) -> Result<Tensor> {
    let dtype = call.input(0)?.dtype();
    let operands = call.take_from(0)?;
    ensure!(operands.len() <= MAX_OPERANDS, Unsupported, "it has over {MAX_OPERANDS} operands");
    operands.iter().try_for_each(|operand| check_alike(&operands[0], operand))?;
    let operands = Vec::from_iter(operands.into_iter().map(signed));
    Ok(cast(Tensor::try_einsum(call.node.require("equation")?, &operands)?, dtype))
}

/// Gaussian elimination in tensor ops, since the library's own determinant needs the feature `linalg`.
/// With complete pivoting a zero pivot comes last, so the gradient is right at a singular matrix too.
fn determinant(call: &mut Call) -> Result<Tensor> {
    let x = call.input(0)?;
    let (batch, side) = match x.dims().split_last_chunk() {
        Some((batch, &[rows, columns])) if rows == columns => (batch, rows),
        _ => return Err(error!(Shape, "its input must hold square matrices")),
    };
    if x.numel() == 0 {
        return Ok(Tensor::ones_with(batch, x.dtype()));
    }
    let mut rest = x.to_dtype(DType::F64).try_reshape([count(batch), side, side])?;
    let mut result = Tensor::ones_with([count(batch), 1, 1], DType::F64);
    for size in (1..=side).rev() {
        let largest = rest.detach().abs().flatten_dims(1, 2).argmax_dim(1, true);
        let steps = Tensor::arange(0, size, 1);
        for (dim, at) in [(1, largest.floor_divide(size)), (2, &largest % size)] {
            let swapped = steps.eq(0).where_cond(&at, steps.eq(&at).where_cond(0, &steps));
            rest = rest.take_along_dim(&swapped.unsqueeze(3 - dim), dim);
            result *= at.eq(0).where_cond(1, -1).unsqueeze(2);
        }
        let [top, below] = [rest.narrow(1, 0, 1), rest.narrow(1, 1, size - 1)];
        let pivot = top.narrow(2, 0, 1);
        let factors = below.narrow(2, 0, 1) / pivot.eq(0).where_cond(1, &pivot);
        rest = below.narrow(2, 1, size - 1) - factors * top.narrow(2, 1, size - 1);
        result *= pivot;
    }
    result.to_dtype(x.dtype()).try_reshape(batch)
}
