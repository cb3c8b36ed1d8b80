//! Steps that compute: element-wise ops, reductions and products.

use crate::model::Model;
use crate::naive::{ADD, Binary, DIV, EXP, MUL, SUB, Unary, floating, position, result_type, with};
use crate::program::{Pair, Program};
use railgrad::nn::ConvOptions;
use railgrad::{DType, Tensor, VarOptions};

/// The most multiplications of a product, for each element that a tensor may have.
const TERMS_PER_ELEMENT: usize = 25;

fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + (-x).exp())
}

fn step(x: f64) -> f64 {
    f64::from(x > 0.0)
}

pub fn unary(p: &mut Program, x: Pair) -> Option<Pair> {
    type Op = fn(Tensor) -> Tensor;
    // Each with whether it keeps integers.
    let ops: [(Op, Unary, bool); 14] = [
        (|x| -x, |x| [-x, -1.0], true),
        (|x| x.abs(), |x| [x.abs(), step(x) - step(-x)], true),
        (|x| x.relu(), |x| [x.max(0.0), step(x)], true),
        (|x| x.square(), |x| [x * x, 2.0 * x], true),
        (|x| x.floor(), |x| [x.floor(), 0.0], true),
        (|x| 3 - x, |x| [3.0 - x, -1.0], true),
        (|x| x * 2, |x| [x * 2.0, 2.0], true),
        (|x| x * 0.3, |x| [x * 0.3, 0.3], false),
        (|x| x / 4, |x| [x / 4.0, 0.25], false),
        (|x| x.exp(), EXP, false),
        (|x| x.sin(), |x| [x.sin(), x.cos()], false),
        (|x| x.atan(), |x| [x.atan(), 1.0 / (1.0 + x * x)], false),
        (|x| x.tanh(), |x| [x.tanh(), x.cosh().powi(-2)], false),
        (|x| x.sigmoid(), |x| [sigmoid(x), sigmoid(x) * sigmoid(-x)], false),
    ];
    let (row, own) =
        (p.below(ops.len()), Some(x.model.dtype).filter(|&dtype| dtype != DType::Bool)?);
    p.log.push(format!("  row {row}"));
    let (op, function, keeps_integers) = ops[row];
    let model = x.model.cast(if keeps_integers { own } else { floating(own) }).map(function);
    Some(Pair { real: op(x.real), model })
}

pub fn binary(p: &mut Program, x: Pair) -> Option<Pair> {
    const MAX: Binary = |a, b| {
        let share = if a == b { 0.5 } else { step(a - b) };
        [a.max(b), share, 1.0 - share]
    };
    let y = p.operand_within(&x.model.dims, x.model.dtype);
    let (a, b) = if p.one_in(2) { (x, y) } else { (y, x) };
    let (row, common) = (p.below(9), result_type(&a.model, &b.model));
    p.log.push(format!("  row {row}, by {} {:?}", b.model.dtype, b.model.dims));
    let has_bool = [a.model.dtype, b.model.dtype].contains(&DType::Bool);
    let is_divisor = b.model.values.iter().all(|value| value.abs() > 0.05);
    let (real, function, dtype): (_, Binary, _) = match row {
        0 => (a.real + b.real, ADD, common),
        1 => (&a.real + b.real, ADD, common),
        2 if !has_bool => (a.real - &b.real, SUB, common),
        3 => (a.real * b.real, MUL, common),
        4 => (&a.real * &b.real, MUL, common),
        5 if is_divisor => (a.real / b.real, DIV, floating(common)),
        6 => (a.real.maximum(b.real), MAX, common),
        7 => (a.real.lt(b.real), |a, b| [step(b - a), 0.0, 0.0], DType::Bool),
        8 => (a.real.eq(b.real), |a, b| [f64::from(a == b), 0.0, 0.0], DType::Bool),
        _ => return None,
    };
    let operands = if dtype == DType::Bool { common } else { dtype };
    Some(Pair { real, model: a.model.cast(operands).zip(&b.model.cast(operands), dtype, function) })
}

/// The shares of the largest elements of `line`: even ones, or all to the first.
fn shares_of_largest(line: &[f64], is_shared: bool) -> Vec<f64> {
    let largest = line.iter().copied().fold(f64::MIN, f64::max);
    let first = line.iter().position(|&value| value == largest);
    let wins = |i: usize| if is_shared { line[i] == largest } else { Some(i) == first };
    let count = (0..line.len()).filter(|&i| wins(i)).count();
    (0..line.len()).map(|i| f64::from(wins(i)) / count as f64).collect()
}

pub fn along_a_dim(p: &mut Program, x: Pair) -> Option<Pair> {
    let (row, dim) = (p.below(11), p.dim_of(&x)?);
    p.log.push(format!("  row {row}, dim {dim}"));
    let Pair { real, model: x } = x;
    let (size, dtype) = (x.dims[dim], x.dtype);
    let wide = if dtype.is_float() { dtype } else { DType::I64 };
    let (is_float, is_short) =
        (dtype.is_float() && size > 0, size * x.values.len() <= p.limit * TERMS_PER_ELEMENT);
    let (real, model) = match row {
        // A long sum could overflow `f16`.
        0 if dtype != DType::F16 || size < 5000 => (real.sum_dims(dim, true), x.sum(dim)),
        1 if is_float => (real.mean_dims(dim, true), x.mean(dim)),
        2 if is_float => (
            real.amax_dims(dim, true),
            x.along(dim, 1, dtype, |line, _| shares_of_largest(line, true)),
        ),
        3 if size > 0 => (
            real.max_dim(dim, true).0,
            x.along(dim, 1, dtype, |line, _| shares_of_largest(line, false)),
        ),
        4 if is_short => {
            let so_far =
                |line: &[f64], last| (0..line.len()).map(|i| f64::from(i <= last)).collect();
            (real.cumsum(dim), x.along(dim, size, wide, so_far))
        }
        5 if is_float => (real.logsumexp_dims(dim, true), x.logsumexp(dim)),
        6 if is_float => (real.log_softmax(dim), x.arithmetic(&x.logsumexp(dim), SUB)),
        7 if is_float => (real.softmax(dim), x.arithmetic(&x.logsumexp(dim), SUB).map(EXP)),
        8 if is_float => {
            let [_, variance] = x.deviations(dim);
            (real.var_with(dim, true, VarOptions::new().correction(0)), variance)
        }
        9 if is_float => {
            let [centred, variance] = x.deviations(dim);
            let scale = variance.map(|v| [(v + 1e-5).powf(-0.5), -0.5 * (v + 1e-5).powf(-1.5)]);
            (
                real.movedim(dim, -1).layer_norm([size]).movedim(-1, dim),
                centred.arithmetic(&scale, MUL),
            )
        }
        10 if is_float && !x.values.is_empty() => {
            (real.mean(), x.reshape(&[x.values.len()]).mean(0).reshape(&[]))
        }
        _ => return None,
    };
    Some(Pair { real, model })
}

pub fn matmul(p: &mut Program, x: Pair) -> Option<Pair> {
    let (&depth, rows) = x.model.dims.split_last().filter(|_| x.model.dtype != DType::Bool)?;
    (x.model.dtype != DType::F16 || depth < 3000).then_some(())?;
    let most = p.limit * TERMS_PER_ELEMENT / x.real.numel().max(1);
    let columns = 1 + p.below(most.clamp(1, if p.limit < 1000 { 5 } else { 100 }));
    let dims = [rows, &[columns]].concat();
    p.fits(&dims).and(p.fits(&[depth, columns]))?;
    let (y, own) = (p.fresh(&[depth, columns], x.model.dtype), rows.to_vec());
    let model = x.model.products(&y.model, &dims, move |index, term| {
        let (row, column) = (position(&own, index), index[own.len()]);
        (0..depth).for_each(|k| term(row * depth + k, k * columns + column));
    });
    let real = match p.below(3) {
        0 => x.real.linear(&y.real.t(), None),
        1 if depth > 1 => Tensor::einsum("...k,kn", &[x.real, y.real]),
        _ => x.real.matmul(&y.real),
    };
    Some(Pair { real, model })
}

pub fn conv2d(p: &mut Program, x: Pair) -> Option<Pair> {
    let [batch, channels, height, width] = x.model.dims[..] else { return None };
    (x.model.dtype.is_float() && x.real.numel() > 0 && channels < 300).then_some(())?;
    let (taps, stride, padding) = (p.choose(&[1, 2, 3, 3]), 1 + p.below(2), p.below(2));
    let groups = if p.one_in(3) { channels } else { 1 };
    let (inputs, outputs) = (channels / groups, if groups > 1 { 1 } else { 1 + p.below(9) });
    let side = |size: usize| Some((size + 2 * padding).checked_sub(taps)? / stride + 1);
    let dims = [batch, groups * outputs, side(height)?, side(width)?];
    p.fits(&dims).and(p.fits(&with(
        &dims,
        1,
        dims[1] * inputs * taps * taps / TERMS_PER_ELEMENT,
    )))?;
    let filters = [dims[1], inputs, taps, taps];
    let (weight, image) = (p.fresh(&filters, x.model.dtype), x.model.dims.clone());
    let model: Model = x.model.products(&weight.model, &dims, move |at, term| {
        for tap in 0..inputs * taps * taps {
            let (input, dy, dx) = (tap / taps / taps, tap / taps % taps, tap % taps);
            let [y, x] =
                [at[2] * stride + dy, at[3] * stride + dx].map(|i| i.wrapping_sub(padding));
            if y < height && x < width {
                let pixel = [at[0], at[1] / outputs * inputs + input, y, x];
                term(position(&image, &pixel), position(&filters, &[at[1], input, dy, dx]));
            }
        }
    });
    let options = ConvOptions::new().stride(stride).padding(padding).groups(groups);
    Some(Pair { real: x.real.conv2d_with(&weight.real, None, options), model })
}
