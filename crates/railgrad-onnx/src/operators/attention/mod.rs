//! ONNX's `Attention`, and what the operators of attention share.

mod grouped;
mod linear;
mod microsoft;
mod rotary;
mod scores;
#[cfg(test)]
mod tests;

use super::Operator::{Many, One};
use super::Table;
use crate::failure::{ensure, error};
use crate::run::Call;
use railgrad::{DType, PadOptions, Result, Scalar, Tensor};
use scores::{Attention, Band, Stage, counting};

pub(super) const OPERATORS: Table = &[
    ("Attention", Many(attention)),
    ("LinearAttention", Many(linear::attention)),
    ("RotaryEmbedding", One(rotary::standard)),
    ("com.microsoft.Attention", Many(microsoft::projected)),
    ("com.microsoft.GroupQueryAttention", Many(grouped::attention)),
    ("com.microsoft.MultiHeadAttention", Many(microsoft::multi_head)),
    ("com.microsoft.RotaryEmbedding", One(rotary::microsoft)),
];

/// `[batch, tokens, heads * size]` as `[batch, heads, tokens, size]`.
fn split_heads(x: &Tensor, heads: usize) -> Result<Tensor> {
    let fits = x.rank() == 3 && heads > 0 && x.dims()[2].is_multiple_of(heads);
    ensure!(fits, Shape, "the shape {} is not [batch, tokens, {heads} heads * size]", x.shape());
    Ok(x.unflatten(2, [heads, x.dims()[2] / heads]).transpose(1, 2))
}

fn join_heads(x: &Tensor) -> Tensor {
    x.transpose(1, 2).flatten_dims(2, 3)
}

/// The keys and the values, after those of the past if there are any.
fn after_past(past: [Option<&Tensor>; 2], [k, v]: [Tensor; 2]) -> Result<[Tensor; 2]> {
    match past {
        [None, None] => Ok([k, v]),
        [Some(keys), Some(values)] => {
            Ok([Tensor::try_cat(&[keys, &k], 2)?, Tensor::try_cat(&[values, &v], 2)?])
        }
        _ => Err(error!(Format, "it needs the past's keys and values, or neither")),
    }
}

/// Refuses a call that has one of these inputs, or one of these attributes with a value other than 0.
fn refuse(call: &Call, inputs: &[(usize, &str)], attributes: &[&str]) -> Result<()> {
    for &(position, name) in inputs {
        ensure!(call.optional(position).is_none(), Unsupported, "`{name}` is not supported");
    }
    for name in attributes {
        ensure!(!call.node.get_or(name, false)?, Unsupported, "`{name}` is not supported");
    }
    Ok(())
}

/// A mask for all `keys`, which hides those that it is too short for.
fn lengthened(mask: &Tensor, keys: usize, dtype: DType) -> Tensor {
    let (mask, hidden): (_, Scalar) = match mask.dtype() {
        DType::Bool => (mask.clone(), false.into()),
        _ => (mask.to_dtype(dtype), f64::NEG_INFINITY.into()),
    };
    match mask.dims().last() {
        Some(&own) if own < keys => mask.pad_with([0, keys - own], PadOptions::new().value(hidden)),
        _ => mask,
    }
}

/// Halves take their softmax in `f32` and doubles in `f64`, whatever `softmax_precision` says.
fn attention(call: &mut Call) -> Result<Vec<Tensor>> {
    let node = call.node;
    let is_joined = call.input(0)?.rank() == 3;
    let heads = |position, count| match is_joined {
        true => split_heads(call.input(position)?, node.require(count)?),
        false => call.input(position).cloned(),
    };
    let q = heads(0, "q_num_heads")?;
    let new = [heads(1, "kv_num_heads")?, heads(2, "kv_num_heads")?];
    let [k, v] = after_past([call.optional(4), call.optional(5)], new)?;
    let keys = k.dim_size(2);
    let past = call.optional(4).map_or(0, |past| past.dim_size(2));

    let mut band = Band::causal(node.get_or("is_causal", false)?, past);
    let reach = |name| Ok::<_, railgrad::Error>(node.get::<i64>(name)?.filter(|&reach| reach >= 0));
    band.behind = reach("left_window_size")?;
    band.ahead = band.ahead.or(reach("right_window_size")?);
    let mut masks = Vec::from_iter(call.optional(3).map(|mask| lengthened(mask, keys, q.dtype())));
    if let Some(lengths) = call.list::<i64>(6)? {
        ensure!(call.optional(4).is_none(), Format, "`nonpad_kv_seqlen` does not go with a past");
        band.starts =
            lengths.iter().map(|length| length.saturating_sub(q.dim_size(2) as i64)).collect();
        masks.push(counting(keys).lt(Tensor::from_data(lengths, [q.dim_size(0), 1, 1, 1])?));
    }
    let stage = match node.get_or("qk_matmul_output_mode", 0_i64)? {
        0 => Stage::Product,
        1 => Stage::Capped,
        2 => Stage::Masked,
        3 => Stage::Weights,
        other => return Err(error!(Unsupported, "`qk_matmul_output_mode` is {other}")),
    };
    let attention = Attention {
        scale: node.get("scale")?,
        softcap: node.get_or("softcap", 0.0)?,
        band,
        masks,
        sinks: None,
        shown: call.wants(3).then_some(stage),
    };
    let (y, scores) = attention.run([&q, &k, &v])?;
    Ok([if is_joined { join_heads(&y) } else { y }, k, v].into_iter().chain(scores).collect())
}
