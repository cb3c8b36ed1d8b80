//! ONNX Runtime's `Attention`, which projects its input, and its `MultiHeadAttention`.

use super::scores::{Attention, Band, counting};
use super::{after_past, join_heads, refuse, split_heads};
use crate::failure::{ensure, error};
use crate::graph::Node;
use crate::run::Call;
use railgrad::{Result, Tensor};

/// The attribute `scale`, in which 0 stands for the default.
pub(super) fn scale(node: &Node) -> Result<Option<f64>> {
    Ok(node.get("scale")?.filter(|&scale| scale != 0.0))
}

/// Which keys are no padding, in a shape that broadcasts to the scores.
fn unpadded(mask: &Tensor, batch: usize, keys: usize) -> Result<Tensor> {
    let bounds = |nth: usize| mask.narrow(0, nth * batch, batch).reshape([batch, 1, 1, 1]);
    Ok(match *mask.dims() {
        [count] if count == batch => counting(keys).lt(bounds(0)),
        // The ends, and then the starts.
        [count] if count / 2 == batch => {
            counting(keys).lt(bounds(0)) & counting(keys).ge(bounds(1))
        }
        [_, _] => mask.gt(0).unsqueeze(1).unsqueeze(1),
        [_, _, _] => mask.gt(0).unsqueeze(1),
        _ => return Err(error!(Unsupported, "a mask of shape {} is not supported", mask.shape())),
    })
}

/// The result with its heads joined, and the keys and values with those of the `past`.
fn attend(
    call: &Call,
    [q, k, v]: [Tensor; 3],
    past: [Option<&Tensor>; 2],
    [padding, bias]: [Option<&Tensor>; 2],
) -> Result<[Tensor; 3]> {
    let node = call.node;
    let [k, v] = after_past(past, [k, v])?;
    let mut masks = Vec::from_iter(bias.cloned());
    if let Some(mask) = padding {
        let hidden = node.get_or("mask_filter_value", -10000.0)?;
        let is_seen = unpadded(mask, q.dim_size(0), k.dim_size(2))?;
        masks.push(is_seen.where_cond(0, Tensor::from(hidden as f32)));
    }
    let start = past[0].map_or(0, |keys| keys.dim_size(2));
    let band = Band::causal(node.get_or("unidirectional", false)?, start);
    let attention = Attention { scale: scale(node)?, band, masks, ..Attention::default() };
    Ok([join_heads(&attention.run([&q, &k, &v])?.0), k, v])
}

pub(super) fn projected(call: &mut Call) -> Result<Vec<Tensor>> {
    refuse(call, &[], &["do_rotary", "past_present_share_buffer"])?;
    let heads = call.node.require("num_heads")?;
    let all = call.input(0)?.linear(&call.input(1)?.t(), call.optional(2));
    let sizes = call.node.get_or("qkv_hidden_sizes", vec![all.dim_size(-1) / 3; 3])?;
    ensure!(sizes.len() == 3, Format, "`qkv_hidden_sizes` must have 3 sizes");
    let parts = all.split_with_sizes(&sizes, -1);
    let part = |nth: usize| split_heads(&parts[nth], heads);
    let past = [0, 1].map(|nth| call.optional(4).map(|both| both.select(0, nth)));
    let masks = [call.optional(3), call.optional(5)];
    let [y, k, v] =
        attend(call, [part(0)?, part(1)?, part(2)?], past.each_ref().map(Option::as_ref), masks)?;
    Ok([y].into_iter().chain(call.wants(1).then(|| Tensor::stack(&[k, v], 0))).collect())
}

pub(super) fn multi_head(call: &mut Call) -> Result<Vec<Tensor>> {
    refuse(call, &[(8, "past_sequence_length"), (9, "cache_indirection")], &[])?;
    ensure!(!call.wants(3), Unsupported, "the output `qk` is not supported");
    let heads = call.node.require("num_heads")?;
    let query = call.input(0)?;
    // Packed inputs are `[batch, tokens, heads, parts, size]`.
    let unpacked = |packed: &Tensor, nth: usize| packed.select(3, nth).flatten_dims(2, 3);
    let mut parts = match [call.optional(1), call.optional(2)] {
        [Some(key), Some(value)] => [query, key, value].map(Tensor::clone),
        [Some(both), None] => [query.clone(), unpacked(both, 0), unpacked(both, 1)],
        [None, _] => [0, 1, 2].map(|nth| unpacked(query, nth)),
    };
    let mut start = 0;
    // Keys and values that come in heads are from a cache, and have their bias already.
    for part in parts.iter_mut().filter(|part| part.rank() != 4) {
        let size = part.dim_size(-1);
        if let Some(biases) = call.optional(3) {
            *part = &*part + biases.narrow(0, start, size);
            start += size;
        }
        *part = split_heads(part, heads)?;
    }
    let past = [call.optional(6), call.optional(7)];
    Ok(attend(call, parts, past, [call.optional(4), call.optional(5)])?.into())
}
