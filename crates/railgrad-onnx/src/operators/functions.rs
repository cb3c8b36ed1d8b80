//! Functions of one element, and casts.

use super::Operator::{Map, One};
use super::Table;
use super::dtypes::{cast, is_wide_unsigned, signed};
use crate::failure::{ensure, error};
use crate::file::types::{code_named, dtype_of};
use crate::run::Call;
use railgrad::io::raw;
use railgrad::{DType, Result, Tensor};

pub(super) const OPERATORS: Table = &[
    ("Abs", Map(|x| if is_wide_unsigned(x.dtype()) { x.clone() } else { x.abs() })),
    ("Neg", One(|call| Ok(-call.take(0)?))),
    ("Sign", Map(sign)),
    ("Floor", Map(Tensor::floor)),
    ("Ceil", Map(Tensor::ceil)),
    ("Round", Map(Tensor::round)),
    ("Reciprocal", Map(Tensor::reciprocal)),
    ("Sqrt", Map(Tensor::sqrt)),
    ("Exp", Map(Tensor::exp)),
    ("Expm1", Map(Tensor::expm1)),
    ("Log", Map(Tensor::log)),
    ("Log1p", Map(Tensor::log1p)),
    ("Erf", Map(|x| cast(signed(x.clone()).erf(), x.dtype()))),
    ("Sin", Map(Tensor::sin)),
    ("Cos", Map(Tensor::cos)),
    ("Tan", Map(Tensor::tan)),
    ("Asin", Map(Tensor::asin)),
    ("Acos", Map(Tensor::acos)),
    ("Atan", Map(Tensor::atan)),
    ("Sinh", Map(Tensor::sinh)),
    ("Cosh", Map(Tensor::cosh)),
    ("Tanh", Map(Tensor::tanh)),
    ("Asinh", Map(Tensor::asinh)),
    ("Acosh", Map(Tensor::acosh)),
    ("Atanh", Map(Tensor::atanh)),
    ("IsNaN", Map(Tensor::isnan)),
    ("IsInf", One(is_infinite)),
    ("Cast", One(|call| Ok(cast(call.take(0)?, target(call)?)))),
    ("CastLike", One(|call| Ok(cast(call.take(0)?, call.input(1)?.dtype())))),
    ("BitCast", One(reinterpret)),
];

/// Unlike PyTorch's, it passes NaN on.
fn sign(x: &Tensor) -> Tensor {
    match x.dtype() {
        dtype if dtype.is_float() => x.isnan().where_cond(x, x.sign()),
        dtype if is_wide_unsigned(dtype) => x.to_dtype(DType::Bool).to_dtype(dtype),
        _ => x.sign(),
    }
}

fn is_infinite(call: &mut Call) -> Result<Tensor> {
    let x = call.input(0)?;
    let detects = |name| call.node.get_or(name, true);
    Ok(match (detects("detect_negative")?, detects("detect_positive")?) {
        (true, true) => x.isinf(),
        (true, false) => x.isneginf(),
        (false, true) => x.isposinf(),
        (false, false) => Tensor::try_zeros_with(x.shape(), DType::Bool)?,
    })
}

/// Before opset 6 a type goes by its name. `saturate` and `round_mode` concern only 8-bit floats.
fn target(call: &Call) -> Result<DType> {
    if call.opset() >= 6 {
        return call.node.require("to");
    }
    let name = call.node.require("to")?;
    dtype_of(code_named(name).ok_or_else(|| error!(Format, "`{name}` is no type"))?)
}

fn reinterpret(call: &mut Call) -> Result<Tensor> {
    let x = call.input(0)?;
    let to: DType = call.node.require("to")?;
    ensure!(to.size() == x.dtype().size(), DType, "{to} has another width than {}", x.dtype());
    let mut bytes = Vec::new();
    raw::write(&mut bytes, x)?;
    raw::read(&bytes[..], to, x.shape())
}
