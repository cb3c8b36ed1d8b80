//! Operators that draw random numbers.
//!
//! A node with a `seed` draws the same numbers each time. The others use the thread's generator.

use super::Operator::Random;
use super::Table;
use super::dtypes::{cast, in_floats};
use crate::failure::{ensure, error};
use crate::run::Call;
use railgrad::{DType, Generator, Result, Shape, Tensor};

pub(super) const OPERATORS: Table = &[
    ("RandomNormal", Random(|call| normal(call, stated(call)?))),
    ("RandomNormalLike", Random(|call| normal(call, like_input(call)?))),
    ("RandomUniform", Random(|call| uniform(call, stated(call)?))),
    ("RandomUniformLike", Random(|call| uniform(call, like_input(call)?))),
    ("Bernoulli", Random(bernoulli)),
    ("Multinomial", Random(multinomial)),
    ("Dropout", Random(dropout)),
];

fn seeded(call: &Call, draw: impl FnOnce() -> Tensor) -> Result<Tensor> {
    let seed = match call.node.op {
        "Dropout" => call.node.get::<i64>("seed")?.map(i64::cast_unsigned),
        _ => call.node.get::<f64>("seed")?.map(f64::to_bits),
    };
    Ok(if let Some(seed) = seed { Generator::new(seed).run(draw) } else { draw() })
}

fn stated(call: &Call) -> Result<(Shape, DType)> {
    Ok((call.node.require::<Vec<usize>>("shape")?.into(), call.node.get_or("dtype", DType::F32)?))
}

fn like_input(call: &Call) -> Result<(Shape, DType)> {
    let x = call.input(0)?;
    Ok((x.shape().clone(), call.node.get_or("dtype", x.dtype())?))
}

fn normal(call: &Call, (shape, dtype): (Shape, DType)) -> Result<Vec<Tensor>> {
    let mean = call.node.get_or("mean", 0.0)?;
    let scale = call.node.get_or("scale", 1.0)?;
    Ok(vec![seeded(call, || Tensor::normal_with(mean, scale, shape, dtype))?])
}

fn uniform(call: &Call, (shape, dtype): (Shape, DType)) -> Result<Vec<Tensor>> {
    let low = call.node.get_or("low", 0.0)?;
    let high = call.node.get_or("high", 1.0)?;
    Ok(vec![seeded(call, || Tensor::uniform_with(low, high, shape, dtype))?])
}

fn bernoulli(call: &mut Call) -> Result<Vec<Tensor>> {
    let probabilities = call.input(0)?;
    let dtype = call.node.get_or("dtype", probabilities.dtype())?;
    Ok(vec![cast(seeded(call, || probabilities.bernoulli())?, dtype)])
}

fn multinomial(call: &mut Call) -> Result<Vec<Tensor>> {
    let logits = call.input(0)?;
    ensure!(logits.rank() == 2, Shape, "its input must be a matrix");
    let samples = call.node.get_or("sample_size", 1)?;
    let classes = seeded(call, || logits.detach().softmax(1).multinomial(samples, true))?;
    match call.node.get_or("dtype", DType::I32)? {
        dtype @ (DType::I32 | DType::I64) => Ok(vec![cast(classes, dtype)]),
        other => Err(error!(DType, "it cannot give classes as {other}")),
    }
}

fn dropout(call: &mut Call) -> Result<Vec<Tensor>> {
    let mut x = call.take(0)?;
    let is_training = match call.opset() {
        ..7 => !call.node.get_or("is_test", false)?,
        _ => call.number(2)?.unwrap_or(false),
    };
    let mut is_kept = Tensor::from(true).expand(x.shape());
    if is_training {
        let ratio: f64 = call.number(1)?.map_or_else(|| call.node.get_or("ratio", 0.5), Ok)?;
        ensure!((0.0..1.0).contains(&ratio), Value, "its ratio {ratio} is not in [0, 1)");
        is_kept = seeded(call, || Tensor::rand(x.shape()).ge(ratio))?;
        x = in_floats(x, |x| x * &is_kept / (1.0 - ratio));
    }
    let mask_dtype = if call.opset() < 10 { x.dtype() } else { DType::Bool };
    let mask = call.wants(1).then(|| cast(is_kept, mask_dtype));
    Ok([x].into_iter().chain(mask).collect())
}
