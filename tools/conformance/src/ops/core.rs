//! Arithmetic, comparisons, basic reductions, products, shapes, softmax and casts.

use crate::case::{Arguments, Either, either};
use railgrad::nn::CrossEntropyOptions;
use railgrad::{Scalar, Tensor};

pub fn call(op: &str, a: &Arguments) -> Option<Vec<Tensor>> {
    let x = || a.tensor("input");
    Some(vec![match op {
        "add" => match a.scalar("alpha") {
            Scalar::Int(1) => either!(a.operand("other"), y => x() + y),
            alpha => either!(a.operand("other"), y => x().add_scaled(y, alpha)),
        },
        "sub" => sub(a),
        "mul" => either!(a.operand("other"), y => x() * y),
        "div" => div(a),
        "pow" => match a.operand("input") {
            Either::Tensor(x) => either!(a.operand("exponent"), y => x.pow(y)),
            Either::Number(x) => a.tensor("exponent").rpow(x),
        },
        "neg" => -x(),
        "abs" => x().abs(),
        "relu" => x().relu(),
        "sqrt" => x().sqrt(),
        "log" => x().log(),
        "exp" => x().exp(),
        "tanh" => x().tanh(),
        "sigmoid" => x().sigmoid(),
        "maximum" => x().maximum(a.tensor("other")),
        "minimum" => x().minimum(a.tensor("other")),
        "eq" => either!(a.operand("other"), y => x().eq(y)),
        "ne" => either!(a.operand("other"), y => x().ne(y)),
        "lt" => either!(a.operand("other"), y => x().lt(y)),
        "le" => either!(a.operand("other"), y => x().le(y)),
        "gt" => either!(a.operand("other"), y => x().gt(y)),
        "ge" => either!(a.operand("other"), y => x().ge(y)),
        "where" => {
            either!(a.operand("input"), x => either!(a.operand("other"), y => a.tensor("condition").where_cond(x, y)))
        }
        "clamp" => {
            match (a.optional("min", Arguments::operand), a.optional("max", Arguments::operand)) {
                (Some(min), Some(max)) => {
                    either!(min, min => either!(max, max => x().clamp(min, max)))
                }
                (Some(min), None) => either!(min, min => x().clamp_min(min)),
                (None, max) => {
                    either!(max.expect("the API cannot spell a clamp without bounds"), max => x().clamp_max(max))
                }
            }
        }
        "sum" => a.in_dtype(|x| x.sum_dims(a.dims("dim"), a.flag("keepdim"))),
        "mean" => a.in_dtype(|x| x.mean_dims(a.dims("dim"), a.flag("keepdim"))),
        "amax" => x().amax_dims(a.dims("dim"), a.flag("keepdim")),
        "amin" => x().amin_dims(a.dims("dim"), a.flag("keepdim")),
        "argmax" => along_or_all(a, |x, dim, keepdim| x.argmax_dim(dim, keepdim), |x| x.argmax()),
        "argmin" => along_or_all(a, |x, dim, keepdim| x.argmin_dim(dim, keepdim), |x| x.argmin()),
        "matmul" => x().matmul(a.tensor("other")),
        "cat" => Tensor::cat(&a.tensors("tensors"), a.int("dim")),
        "stack" => Tensor::stack(&a.tensors("tensors"), a.int("dim")),
        "reshape" => x().reshape(a.ints("shape")),
        "permute" => x().permute(a.ints("dims")),
        "transpose" => x().transpose(a.int("dim0"), a.int("dim1")),
        "squeeze" => a
            .optional("dim", Arguments::ints)
            .map_or_else(|| x().squeeze(), |dims| x().squeeze_dims(dims)),
        "unsqueeze" => x().unsqueeze(a.int("dim")),
        "flatten" => x().flatten_dims(a.int("start_dim"), a.int("end_dim")),
        "expand" => x().expand(a.ints("size")),
        "narrow" => x().narrow(a.int("dim"), a.int("start"), a.size("length")),
        "select" => x().select(a.int("dim"), a.int("index")),
        "split" => return Some(x().split(a.size("split_size"), a.int("dim"))),
        "split_with_sizes" => {
            return Some(x().split_with_sizes(&a.sizes("split_sizes"), a.int("dim")));
        }
        "chunk" => return Some(x().chunk(a.size("chunks"), a.int("dim"))),
        "unbind" => return Some(x().unbind(a.int("dim"))),
        "softmax" => x().softmax(a.int("dim")),
        "log_softmax" => x().log_softmax(a.int("dim")),
        "cross_entropy" => {
            let options = CrossEntropyOptions::new()
                .ignore_index(a.int("ignore_index"))
                .reduction(a.reduction());
            let options = a
                .optional("weight", Arguments::tensor)
                .into_iter()
                .fold(options, CrossEntropyOptions::weight);
            x().cross_entropy_with(
                a.tensor("target"),
                options.label_smoothing(a.float("label_smoothing")),
            )
        }
        "mse_loss" => x().mse_loss_with(a.tensor("target"), a.reduction()),
        "linear" => x().linear(a.tensor("weight"), a.optional("bias", Arguments::tensor)),
        "to" => x().to_dtype(a.dtype("dtype")),
        _ => return None,
    }])
}

fn sub(a: &Arguments) -> Tensor {
    match (a.operand("input"), a.scalar("alpha")) {
        (Either::Tensor(x), Scalar::Int(1)) => either!(a.operand("other"), y => x - y),
        (Either::Number(Scalar::Int(x)), Scalar::Int(1)) => x - a.tensor("other"),
        (Either::Number(Scalar::Float(x)), Scalar::Int(1)) => x - a.tensor("other"),
        (_, Scalar::Float(alpha)) => {
            either!(a.operand("other"), y => left(a).add_scaled(y, -alpha))
        }
        (_, alpha) => either!(a.operand("other"), y => left(a).add_scaled(y, -alpha.to::<i64>())),
    }
}

fn div(a: &Arguments) -> Tensor {
    match (a.operand("input"), a.optional("rounding_mode", Arguments::text)) {
        (Either::Tensor(x), None) => either!(a.operand("other"), y => x / y),
        (Either::Number(x), None) => x.to::<f64>() / a.tensor("other"),
        (_, Some("floor")) => either!(a.operand("other"), y => left(a).floor_divide(y)),
        (_, Some(_)) => either!(a.operand("other"), y => left(a).trunc_divide(y)),
    }
}

/// The left operand as a tensor. A number gets the dtype that it has beside the right one.
fn left(a: &Arguments) -> Tensor {
    match a.operand("input") {
        Either::Tensor(x) => x.clone(),
        Either::Number(x) => Tensor::zeros_with([], a.tensor("other").dtype()) + x,
    }
}

/// A reduction along `dim` or, if that is null, over all elements.
pub fn along_or_all(
    a: &Arguments,
    along: fn(&Tensor, i64, bool) -> Tensor,
    all: fn(&Tensor) -> Tensor,
) -> Tensor {
    let (x, keepdim) = (a.tensor("input"), a.flag("keepdim"));
    match a.optional("dim", Arguments::int) {
        Some(dim) => along(x, dim, keepdim),
        None => all(x).reshape(vec![1; if keepdim { x.rank() } else { 0 }]),
    }
}
