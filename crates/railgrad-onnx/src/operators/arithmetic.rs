//! Arithmetic, comparisons and logic on broadcast operands.

use super::Operator::{Map, One};
use super::Table;
use super::dtypes::{cast, check_alike, from_keys, is_wide_unsigned, keys, signed};
use crate::failure::{ensure, error};
use crate::run::{Call, axis};
use railgrad::{DType, Result, Tensor};

pub(super) const OPERATORS: Table = &[
    ("Add", One(|call| wrapping(call, |a, b| a + b))),
    ("Sub", One(|call| wrapping(call, |a, b| a - b))),
    ("Mul", One(|call| wrapping(call, |a, b| a * b))),
    ("Div", One(|call| alike(call).and_then(|[a, b]| quotient(a, b)))),
    ("Mod", One(modulo)),
    ("Pow", One(power)),
    ("Sum", One(|call| fold(call, |a, b| Ok(wrapped([a, b], |a, b| a + b))))),
    ("Mean", One(mean)),
    ("Max", One(|call| fold(call, |a, b| Ok(larger(a, b))))),
    ("Min", One(|call| fold(call, |a, b| Ok(smaller(a, b))))),
    ("Clip", One(clip)),
    ("Where", One(choose)),
    ("Equal", One(|call| compare(call, |a, b| a.eq(b)))),
    ("Less", One(|call| compare(call, |a, b| a.lt(b)))),
    ("LessOrEqual", One(|call| compare(call, |a, b| a.le(b)))),
    ("Greater", One(|call| compare(call, |a, b| a.gt(b)))),
    ("GreaterOrEqual", One(|call| compare(call, |a, b| a.ge(b)))),
    ("And", One(|call| wrapping(call, |a, b| a & b))),
    ("Or", One(|call| wrapping(call, |a, b| a | b))),
    ("Xor", One(|call| wrapping(call, |a, b| a ^ b))),
    ("Not", Map(Tensor::logical_not)),
    ("BitwiseAnd", One(|call| wrapping(call, |a, b| a & b))),
    ("BitwiseOr", One(|call| wrapping(call, |a, b| a | b))),
    ("BitwiseXor", One(|call| wrapping(call, |a, b| a ^ b))),
    ("BitwiseNot", Map(|x| cast(!signed(x.clone()), x.dtype()))),
    ("BitShift", One(shift)),
];

type Binary = fn(Tensor, Tensor) -> Tensor;

/// The two inputs. Before opset 7, `axis` says where in the first's shape that of the second lies.
fn operands(call: &mut Call) -> Result<[Tensor; 2]> {
    let a = call.take(0)?;
    let mut b = call.take(1)?;
    if call.opset() < 7
        && call.node.get_or("broadcast", false)?
        && let Some(first) = call.node.get("axis")?
        && b.numel() != 1
    {
        let mut dims = b.dims().to_vec();
        dims.resize(b.rank().max(a.rank() - axis(first, a.rank())?), 1);
        b = b.try_reshape(dims)?;
    }
    Ok([a, b])
}

fn alike(call: &mut Call) -> Result<[Tensor; 2]> {
    let [a, b] = operands(call)?;
    check_alike(&a, &b)?;
    Ok([a, b])
}

fn wrapped([a, b]: [Tensor; 2], op: Binary) -> Tensor {
    let dtype = a.dtype();
    if is_wide_unsigned(dtype) { op(signed(a), signed(b)).to_dtype(dtype) } else { op(a, b) }
}

fn wrapping(call: &mut Call, op: Binary) -> Result<Tensor> {
    Ok(wrapped(alike(call)?, op))
}

fn compare(call: &mut Call, op: Binary) -> Result<Tensor> {
    let [a, b] = alike(call)?;
    Ok(op(keys(a), keys(b)))
}

/// Integers are divided towards zero.
pub(super) fn quotient(a: Tensor, b: Tensor) -> Result<Tensor> {
    Ok(match a.dtype() {
        dtype if dtype.is_float() => a / b,
        DType::U64 => {
            ensure!(signed(b.clone()).all().item(), Value, "it divides an integer by zero");
            a.zip_map(&b, |a: u64, b: u64| a.checked_div(b).unwrap_or(0))
        }
        _ => wrapped([a, b], |a, b| a.trunc_divide(b)),
    })
}

fn modulo(call: &mut Call) -> Result<Tensor> {
    let [a, b] = alike(call)?;
    Ok(match (a.dtype(), call.node.get_or("fmod", false)?) {
        (DType::U64, _) => {
            let multiple = wrapped([quotient(a.clone(), b.clone())?, b], |a, b| a * b);
            wrapped([a, multiple], |a, b| a - b)
        }
        (_, true) => wrapped([a, b], |a, b| a.fmod(b)),
        (_, false) => wrapped([a, b], |a, b| a % b),
    })
}

/// The result has the type of the base, whatever that of the exponent.
fn power(call: &mut Call) -> Result<Tensor> {
    let [base, exponent] = operands(call)?;
    let dtype = base.dtype();
    let is_number = exponent.numel() == 1 && exponent.rank() <= base.rank();
    let result = match (dtype.is_float(), exponent.dtype().is_float()) {
        (true, _) if is_number && !exponent.requires_grad() => base.pow(exponent.item::<f64>()),
        (true, true) => base.pow(exponent),
        (false, false) => {
            let mut times = exponent.to_dtype(DType::I64);
            if exponent.dtype() == DType::U64 {
                // From there on, powers repeat modulo 2⁶⁴ with this period.
                const PERIOD: i64 = 1 << 62;
                times = times.lt(0).where_cond(&times % PERIOD + PERIOD, &times);
            }
            base.to_dtype(DType::I64).pow(times)
        }
        _ => base.to_dtype(DType::F64).pow(exponent.to_dtype(DType::F64)),
    };
    Ok(cast(result, dtype))
}

fn fold(call: &mut Call, op: fn(Tensor, Tensor) -> Result<Tensor>) -> Result<Tensor> {
    let first = call.take(0)?;
    call.take_from(1)?.into_iter().try_fold(first, |total, term| {
        check_alike(&total, &term)?;
        op(total, term)
    })
}

/// A sum of halves could overflow where their mean does not.
fn mean(call: &mut Call) -> Result<Tensor> {
    let dtype = call.input(0)?.dtype();
    ensure!(dtype.is_float(), DType, "it needs floats");
    let terms = call.take_from(0)?;
    let count = terms.len();
    let wide = if dtype == DType::F64 { dtype } else { DType::F32 };
    Ok(cast(terms.into_iter().map(|term| cast(term, wide)).sum::<Tensor>() / count, dtype))
}

fn by_keys([a, b]: [Tensor; 2], pick: Binary) -> Tensor {
    let dtype = a.dtype();
    from_keys(pick(keys(a), keys(b)), dtype)
}

fn larger(a: Tensor, b: Tensor) -> Tensor {
    by_keys([a, b], |a, b| a.maximum(b))
}

fn smaller(a: Tensor, b: Tensor) -> Tensor {
    by_keys([a, b], |a, b| a.minimum(b))
}

fn clip(call: &mut Call) -> Result<Tensor> {
    let mut x = call.take(0)?;
    let bounds = [call.optional(1), call.optional(2)];
    bounds.into_iter().flatten().try_for_each(|bound| check_alike(&x, bound))?;
    if x.dtype().is_float() && !bounds.into_iter().flatten().any(Tensor::requires_grad) {
        let bound = |position, name, default: f64| match call.number(position)? {
            Some(number) => Ok(number),
            None => call.node.get_or(name, default),
        };
        return Ok(x.clamp(bound(1, "min", f64::NEG_INFINITY)?, bound(2, "max", f64::INFINITY)?));
    }
    ensure!(call.opset() >= 11, DType, "before opset 11 it needs floats");
    for (bound, limit) in bounds.into_iter().zip([larger, smaller]) {
        let Some(bound) = bound else { continue };
        ensure!(bound.numel() == 1, Shape, "each bound must be one number");
        x = limit(x, bound.squeeze());
    }
    Ok(x)
}

fn choose(call: &mut Call) -> Result<Tensor> {
    let if_true = call.take(1)?;
    let if_false = call.take(2)?;
    check_alike(&if_true, &if_false)?;
    Ok(call.input(0)?.where_cond(if_true, if_false))
}

fn shift(call: &mut Call) -> Result<Tensor> {
    let [x, count] = alike(call)?;
    match call.node.require("direction")? {
        "LEFT" => Ok(wrapped([x, count], |x, count| x << count)),
        "RIGHT" if x.dtype() == DType::U64 => {
            Ok(x.zip_map(&count, |x: u64, count: u64| x.unbounded_shr(count.min(64) as u32)))
        }
        "RIGHT" => Ok(wrapped([x, count], |x, count| x >> count)),
        other => Err(error!(Value, "`{other}` is no direction")),
    }
}
