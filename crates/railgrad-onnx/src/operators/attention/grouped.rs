//! ONNX Runtime's `GroupQueryAttention`: causal attention that rotates its inputs and keeps a cache.

use super::microsoft::scale;
use super::rotary::{angles_at, rotate};
use super::scores::{Attention, Band, counting, positions};
use super::{join_heads, refuse, split_heads};
use crate::failure::{ensure, error};
use crate::run::Call;
use railgrad::{Result, Tensor};

const UNSUPPORTED_INPUTS: &[(usize, &str)] = &[
    (12, "k_scale"),
    (13, "v_scale"),
    (14, "q_norm_weight"),
    (15, "k_norm_weight"),
    (16, "query_seqlens"),
];

/// The queries, keys and values in heads.
fn heads(call: &Call) -> Result<[Tensor; 3]> {
    let own: usize = call.node.require("num_heads")?;
    let shared: usize = call.node.require("kv_num_heads")?;
    let query = call.input(0)?;
    if let Some(key) = call.optional(1) {
        return Ok([
            split_heads(query, own)?,
            split_heads(key, shared)?,
            split_heads(call.input(2)?, shared)?,
        ]);
    }
    let all = split_heads(query, own.saturating_add(shared.saturating_mul(2)))?;
    Ok([all.narrow(1, 0, own), all.narrow(1, own, shared), all.narrow(1, own + shared, shared)])
}

/// The `past` with the `new` tokens of each sample from its start on, in room for `total` or more.
fn cached(past: Option<&Tensor>, new: Tensor, starts: &[i64], total: usize) -> Result<Tensor> {
    let past = past.cloned().unwrap_or_else(|| new.narrow(2, 0, 0));
    let held = past.dim_size(2);
    let tokens = new.dim_size(2);
    if starts.iter().all(|&start| start == held as i64) && total.checked_sub(held) == Some(tokens) {
        return Tensor::try_cat(&[past, new], 2);
    }
    ensure!(past.rank() == 4, Shape, "its past must have 4 dims");
    let places = positions(starts, tokens)?.unsqueeze(1).unsqueeze(3).expand(new.shape());
    past.pad([0, 0, 0, total.saturating_sub(held)]).try_scatter(2, &places, new)
}

pub(super) fn attention(call: &mut Call) -> Result<Vec<Tensor>> {
    let node = call.node;
    refuse(call, UNSUPPORTED_INPUTS, &["qk_output", "sliding_window_cache"])?;
    let [mut q, mut k, v] = heads(call)?;
    let &[batch, own_heads, tokens, _] = q.dims() else { unreachable!("heads have 4 dims") };
    let missing = |name| error!(Format, "`{name}` is missing");
    let lasts = call.list::<i64>(5)?.ok_or_else(|| missing("seqlens_k"))?;
    let total = call.number::<i64>(6)?.ok_or_else(|| missing("total_sequence_length"))?;
    let fit = total >= tokens as i64
        && lasts.len() == batch
        && lasts.iter().all(|last| (0..total).contains(last));
    ensure!(fit, Value, "{tokens} tokens cannot end at {lasts:?} of {total}");
    // A first prompt is padded at its end. After it, each sample goes on from where it is.
    let start = |&last: &i64| if total == tokens as i64 { 0 } else { last + 1 - tokens as i64 };
    let starts = Vec::from_iter(lasts.iter().map(start));
    let total = total as usize;

    if node.get_or("do_rotary", false)? {
        let own = call.optional(9).cloned().map_or_else(|| positions(&starts, tokens), Ok)?;
        let angles = angles_at([call.input(7)?, call.input(8)?], &own);
        let is_interleaved = node.get_or("rotary_interleaved", false)?;
        q = rotate(&q, &angles, is_interleaved)?;
        k = rotate(&k, &angles, is_interleaved)?;
    }
    let keys = cached(call.optional(3), k, &starts, total)?;
    let values = cached(call.optional(4), v, &starts, total)?;

    let mut masks = Vec::from_iter(call.optional(10).cloned());
    let is_causal = node.get_or("causal", true)?;
    if !is_causal {
        masks.push(counting(total).le(Tensor::from_data(lasts, [batch, 1, 1, 1])?));
    }
    // The window counts the query's own token.
    let behind =
        node.get::<i64>("local_window_size")?.filter(|&size| size > 0).map(|size| size - 1);
    let is_smooth = node.get_or("smooth_softmax", 0_i64)? == 1;
    let attention = Attention {
        scale: scale(node)?,
        softcap: node.get_or("softcap", 0.0)?,
        band: Band { starts, behind, ahead: is_causal.then_some(0) },
        masks,
        sinks: call.optional(11).cloned().or_else(|| is_smooth.then(|| Tensor::zeros([own_heads]))),
        shown: None,
    };
    let (y, _) = attention.run([&q, &keys.narrow(2, 0, total), &values.narrow(2, 0, total)])?;
    Ok(vec![join_heads(&y), keys, values])
}
