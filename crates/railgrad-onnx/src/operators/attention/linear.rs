//! `LinearAttention`: a matrix for each head that decays, is written by keys and is read by queries,
//! a token at a time.

use super::split_heads;
use crate::failure::{ensure, error};
use crate::operators::widened;
use crate::run::Call;
use railgrad::{Result, Tensor};

/// The decay and the rate of the delta rule, which are inputs exactly if the rule has them.
fn gates<'a>(call: &'a Call) -> Result<[Option<&'a Tensor>; 2]> {
    let rule = call.node.get_or("update_rule", "gated_delta")?;
    let needed = match rule {
        "linear" => [false, false],
        "gated" => [true, false],
        "delta" => [false, true],
        "gated_delta" => [true, true],
        _ => return Err(error!(Unsupported, "`update_rule` is `{rule}`")),
    };
    let given = [call.optional(4), call.optional(5)];
    ensure!(
        given.map(|gate| gate.is_some()) == needed,
        Format,
        "`decay` and `beta` do not fit `{rule}`"
    );
    Ok(given)
}

pub(super) fn attention(call: &mut Call) -> Result<Vec<Tensor>> {
    let node = call.node;
    let query = call.input(0)?;
    let query_heads: usize = node.require("q_num_heads")?;
    let key_heads: usize = node.require("kv_num_heads")?;
    let heads = node.get("v_num_heads")?.filter(|&heads| heads > 0).unwrap_or(key_heads);
    let q = split_heads(&widened(query), query_heads)?;
    let k = split_heads(&widened(call.input(1)?), key_heads)?;
    let v = split_heads(&widened(call.input(2)?), heads)?;
    let &[batch, _, tokens, depth] = q.dims() else { unreachable!("heads have 4 dims") };
    let width = v.dims()[3];
    let readers = query_heads.max(heads);
    let fit = query_heads.is_multiple_of(key_heads)
        && heads.is_multiple_of(key_heads)
        && query_heads.min(heads) == key_heads
        && k.dims() == [batch, key_heads, tokens, depth]
        && v.dims() == [batch, heads, tokens, width]
        && depth.min(width) > 0;
    ensure!(fit, Shape, "its queries, keys and values do not fit their heads");

    let dims = [batch, heads, depth, width];
    let past = call.optional(3).cloned().unwrap_or_else(|| Tensor::zeros_with(dims, query.dtype()));
    ensure!(past.dims() == dims, Shape, "its state must have the shape {dims:?}");
    let [decay, rate] = gates(call)?;
    let history_dims = [batch, tokens, heads, depth, width];
    if q.numel() == 0 {
        let y =
            Tensor::try_zeros_with([batch, tokens, readers.saturating_mul(width)], query.dtype())?;
        let history = Tensor::try_zeros_with(history_dims, past.dtype())?;
        return Ok(vec![y, past, history]);
    }

    // For each token, `[batch, heads, rows, size]`. The queries that share a state are its rows.
    let by_token = |x: Tensor, rows: usize| {
        let copies = (heads * rows / x.dims()[1]) as i64;
        let x = if copies > 1 { x.repeat_interleave_dim(copies, 1) } else { x };
        x.unflatten(1, [heads, rows]).expand([batch, heads, rows, tokens, x.dims()[3]]).unbind(3)
    };
    let scale =
        node.get("scale")?.filter(|&scale| scale != 0.0).unwrap_or((depth as f64).sqrt().recip());
    let queries = by_token(q * scale, readers / heads);
    let keys = by_token(k, 1);
    let values = by_token(v, 1);
    let decays = decay.map(|decay| split_heads(&widened(decay).exp(), heads)).transpose()?;
    let decays = decays.map(|decays| by_token(decays.expand([batch, heads, tokens, depth]), 1));
    let rates = rate.map(|rate| widened(rate).expand([batch, tokens, heads]));
    let rates = rates.map(|rates| by_token(rates.transpose(1, 2).unsqueeze(3), 1));

    // The past state may be a leaf, which cannot be written.
    let mut state = widened(&past).copy();
    let mut outputs = Vec::new();
    let mut history = Vec::new();
    for (token, mut value) in values.into_iter().enumerate() {
        if let Some(decays) = &decays {
            state *= decays[token].transpose(2, 3);
        }
        if let Some(rates) = &rates {
            value = (value - keys[token].matmul(&state)) * &rates[token];
        }
        state += keys[token].transpose(2, 3) * value;
        outputs.push(queries[token].matmul(&state));
        history.extend(call.wants(2).then(|| state.to_dtype(past.dtype())));
    }
    let y = Tensor::stack(&outputs, 1).flatten_dims(2, 4).to_dtype(query.dtype());
    let history = call.wants(2).then(|| Tensor::stack(&history, 1));
    Ok([y, state.to_dtype(past.dtype())].into_iter().chain(history).collect())
}
