//! Attention over what caches hold, and the path that lone queries take.

use super::scaled_dot_product::{AttentionOptions, NAME, attention};
use crate::Tensor;
use crate::autograd::watched;
use crate::backend::Result;
use crate::backend::attention::Decoding;

/// Attention by the kernel for decoding, if that takes it. Each of the `pasts` has the keys and the
/// values of the next rows, and the options have been checked.
#[track_caller]
pub(super) fn decode(
    q: &Tensor,
    pasts: &[[&Tensor; 2]],
    options: &AttentionOptions,
) -> Result<Option<Tensor>> {
    let is_recorded = q.is_recorded() || pasts.as_flattened().iter().any(|x| x.is_recorded());
    if is_recorded || options.mask.is_some() || options.causal || options.dropout > 0.0 {
        return Ok(None);
    }
    let arrays = pasts.iter().map(|past| past.map(Tensor::array));
    let window = options.window.unwrap_or(usize::MAX);
    let Some(step) = Decoding::new(q.array(), arrays, options.scale_for(q), window) else {
        return Ok(None);
    };
    Ok(Some(watched(NAME, [q].into_iter().chain(pasts.iter().flatten().copied()), step.run()?)))
}

/// Attention of all of `q` to one of the `pasts`, or of each row to its own. Those may be narrower
/// than the queries, and the options have been checked.
#[track_caller]
pub(crate) fn attend_to_each(
    q: &Tensor,
    pasts: &[[&Tensor; 2]],
    options: &AttentionOptions,
) -> Result<Tensor> {
    if let Some(output) = decode(q, pasts, options)? {
        return Ok(output);
    }
    if let [[k, v]] = pasts {
        // Only what a window lets some query see is widened.
        let all = k.dim_size(-2);
        let seen = options.window.map_or(all, |keys| all.min(keys.saturating_add(q.dim_size(-2))));
        let [k, v] = [k, v].map(|x| x.narrow(-2, all - seen, seen).to_dtype(q.dtype()));
        return attention([q, &k, &v], options);
    }
    let mut rows = Vec::new();
    for (nth, &past) in pasts.iter().enumerate() {
        rows.push(attend_to_each(&q.narrow(0, nth, 1), &[past], options)?);
    }
    Tensor::try_cat(&rows, 0)
}
