//! Operators that make a tensor from settings alone.

use super::Operator::One;
use super::Table;
use super::dtypes::cast;
use crate::failure::{ensure, error};
use crate::graph::attribute::Attribute;
use crate::run::{Call, number};
use railgrad::{Result, Scalar, Tensor};

pub(super) const OPERATORS: Table = &[
    ("Constant", One(constant)),
    ("ConstantOfShape", One(filled)),
    ("Range", One(range)),
    ("EyeLike", One(eye)),
];

fn constant(call: &mut Call) -> Result<Tensor> {
    let [(name, value)] = &call.node.attributes[..] else {
        return Err(error!(Format, "it needs one attribute"));
    };
    match (name.as_str(), value) {
        ("value", Attribute::Tensor(tensor)) => Ok(tensor.clone()),
        ("value_float", &Attribute::Float(number)) => Ok(number.into()),
        ("value_int", &Attribute::Int(number)) => Ok(number.into()),
        ("value_floats", Attribute::Floats(list)) => Tensor::from_slice(list, [list.len()]),
        ("value_ints", Attribute::Ints(list)) => Tensor::from_slice(list, [list.len()]),
        _ => Err(error!(Unsupported, "a `{name}` of this kind is not supported")),
    }
}

/// It is a view of the one value.
fn filled(call: &mut Call) -> Result<Tensor> {
    let value = match call.node.get::<&Tensor>("value")? {
        Some(value) => value.try_reshape(())?,
        None => Tensor::from(0.0),
    };
    Ok(value.expand(call.shape(0)?))
}

/// Floats are counted in `f64`, which is as good as any `stash_type`.
fn range(call: &mut Call) -> Result<Tensor> {
    let dtype = call.input(0)?.dtype();
    let bound = |position| -> Result<Scalar> {
        let input = call.input(position)?;
        Ok(if dtype.is_float() {
            number::<f64>(input)?.into()
        } else {
            number::<i64>(input)?.into()
        })
    };
    let start = bound(0)?;
    let limit = bound(1)?;
    let step = bound(2)?;
    let order = match dtype.is_float() {
        true => limit.to::<f64>().total_cmp(&start.to()),
        false => limit.to::<i64>().cmp(&start.to()),
    };
    // The library refuses steps that lead away from the limit, where ONNX makes none.
    let leads_away = order.is_gt() != (step.to::<f64>() > 0.0);
    Ok(Tensor::arange_with(start, if leads_away { start } else { limit }, step, dtype))
}

fn eye(call: &mut Call) -> Result<Tensor> {
    let x = call.input(0)?;
    ensure!(x.rank() == 2, Shape, "its input must be a matrix");
    let [rows, columns] = [0, 1].map(|dim| Tensor::arange(0, x.dims()[dim], 1));
    let diagonal: i64 = call.node.get_or("k", 0)?;
    Ok(cast((rows + diagonal).unsqueeze(1).eq(columns), call.node.get_or("dtype", x.dtype())?))
}
