//! A formula in tensor ops: for `create_graph`, and for the calls that one pass of floats cannot serve.

use super::tables::{Formula, Term};
use crate::args::{Arg, arg, common_dtype};
use crate::backend::dtype::{Kind, is_integral, kind};
use crate::failure::Outcome;
use crate::ops::GeluApproximation;
use crate::{Complex, DType, Scalar, Tensor};

/// The results, not yet rounded. `float` is the type that a pass would compute in, if there is one.
#[track_caller]
pub(super) fn composed(
    formula: &Formula,
    arguments: &[Arg],
    captured: &[Scalar],
    float: Option<DType>,
) -> Vec<Tensor> {
    let mut values = Vec::<Arg>::with_capacity(formula.terms.len());
    for term in formula.terms {
        let value = match *term {
            Term::Argument(place) => match (arguments[place].tensor(), float) {
                (Some(x), Some(float))
                    if x.dtype().is_float() && x.dtype().size() < float.size() =>
                {
                    arg(x.to_dtype(float))
                }
                _ => arguments[place].borrow(),
            },
            Term::Captured(place) => arg(captured[place]),
            Term::Number(number) => arg(number),
            Term::Call(name, operands) => call(
                name,
                &Vec::from_iter(operands.iter().map(|&term| values[term].borrow())),
                float,
            ),
        };
        values.push(value);
    }
    let mut results = Vec::new();
    for given in formula.results {
        let value = values[given.term].borrow();
        let dtype = float.filter(|_| !given.is_bool).unwrap_or(value.dtype());
        results.push(value.into_tensor(dtype).or_panic_in("fuse"));
    }
    results
}

/// One step. That of plain numbers gives a plain number.
#[track_caller]
fn call<'a>(name: &str, operands: &[Arg], float: Option<DType>) -> Arg<'a> {
    let are_numbers = operands.iter().all(|operand| operand.tensor().is_none());
    let float = if are_numbers { Some(DType::F64) } else { float };
    let result = match (name, operands) {
        ("where_cond", [holds, branches @ ..]) => {
            let holds = holds.borrow().into_tensor(holds.dtype()).or_panic_in(name);
            holds.where_cond(first(branches, float), branches[1].borrow())
        }
        _ => method(name, &first(operands, float), &operands[1..]),
    };
    match kind(result.dtype()) {
        _ if !are_numbers => arg(result),
        Kind::Bool => arg(result.item::<bool>()),
        Kind::Signed | Kind::Unsigned => arg(result.item::<i64>()),
        Kind::Float(_) => arg(result.item::<f64>()),
        Kind::Complex(_) => arg(result.item::<Complex<f64>>()),
    }
}

/// The first operand as a tensor. Numbers and bools among themselves would give `f32`, so they are
/// taken as `float`.
#[track_caller]
fn first(operands: &[Arg], float: Option<DType>) -> Tensor {
    let common = common_dtype(operands).or_panic_in("fuse");
    let is_weak = |operand: &Arg| operand.tensor().is_none_or(|x| x.dtype() == DType::Bool);
    let dtype = match float {
        Some(float) if common.is_float() && operands.iter().all(is_weak) => float,
        _ if is_integral(common) || operands[0].tensor().is_some() => operands[0].dtype(),
        _ => common,
    };
    operands[0].borrow().into_tensor(dtype).or_panic_in("fuse").to_dtype(dtype)
}

#[track_caller]
fn method(name: &str, x: &Tensor, others: &[Arg]) -> Tensor {
    macro_rules! methods {
        ($($one:ident)+; $($two:ident)+; $($three:ident)+; $($setting:ident)+) => {
            match (name, others) {
                $((stringify!($one), []) => x.$one(),)+
                $((stringify!($two), [y]) => x.$two(y.borrow()),)+
                $((stringify!($three), [y, z]) => x.$three(y.borrow(), z.borrow()),)+
                $((stringify!($setting), [Arg::Number(y)]) => x.$setting(y.to()),)+
                ("neg", []) => -x,
                ("add", [y]) => x + y.borrow(),
                ("sub", [y]) => x - y.borrow(),
                ("mul", [y]) => x * y.borrow(),
                ("div", [y]) => x / y.borrow(),
                ("logical_and", [y]) => x & y.borrow(),
                ("logical_or", [y]) => x | y.borrow(),
                ("logical_xor", [y]) => x ^ y.borrow(),
                ("logical_not", []) => !x,
                ("gelu_tanh", []) => x.gelu_with(GeluApproximation::Tanh),
                _ => unreachable!("the macro has no function `{name}`"),
            }
        };
    }
    methods! {
        abs sign floor ceil round trunc square sqrt rsqrt reciprocal detach isnan isinf isfinite
        exp exp2 expm1 log log2 log10 log1p erf sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh
        relu relu6 selu sigmoid logsigmoid softplus softsign silu mish gelu hardsigmoid hardswish;
        remainder floor_divide maximum minimum clamp_min clamp_max pow hypot logaddexp atan2
        eq ne lt le gt ge;
        clamp lerp;
        leaky_relu elu
    }
}
