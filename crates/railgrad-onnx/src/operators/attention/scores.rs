//! Attention on `[batch, heads, tokens, size]`, for all operators that have it. It runs on the fused
//! kernel, unless the scores are capped, have a sink or are an output.

use crate::failure::ensure;
use crate::operators::widened;
use railgrad::nn::AttentionOptions;
use railgrad::{DType, Result, Tensor};

/// The keys that a query sees, by their distance from its own position.
#[derive(Default)]
pub(super) struct Band {
    /// The position of the first query, for each sample or one for all.
    pub starts: Vec<i64>,
    pub behind: Option<i64>,
    /// It is 0 for causal attention.
    pub ahead: Option<i64>,
}

impl Band {
    pub fn causal(is_causal: bool, start: usize) -> Self {
        Self { starts: vec![start as i64], behind: None, ahead: is_causal.then_some(0) }
    }

    /// Whether it is the fused kernel's own causal mask.
    fn is_lower_triangle(&self) -> bool {
        self.behind.is_none()
            && self.ahead == Some(0)
            && self.starts.iter().all(|&start| start == 0)
    }

    /// `[batch, 1, queries, keys]`, unless all queries see all keys.
    fn mask(&self, queries: usize, keys: usize) -> Result<Option<Tensor>> {
        let first = i128::from(self.starts.iter().copied().min().unwrap_or(0));
        let last = i128::from(self.starts.iter().copied().max().unwrap_or(0)) + queries as i128 - 1;
        let behind = self.behind.filter(|&reach| last > reach.into());
        let ahead = self.ahead.filter(|&reach| first + i128::from(reach) < keys as i128 - 1);
        if behind.is_none() && ahead.is_none() {
            return Ok(None);
        }
        let own = positions(&self.starts, queries)?.unsqueeze(1).unsqueeze(3);
        let others = counting(keys);
        let sides = [
            behind.map(|reach| others.ge(&own - reach)),
            ahead.map(|reach| others.le(&own + reach)),
        ];
        Ok(sides.into_iter().flatten().reduce(|a, b| a & b))
    }
}

/// 0, 1 and so on.
pub(super) fn counting(count: usize) -> Tensor {
    Tensor::arange_with(0, count, 1, DType::I64)
}

/// `[starts, tokens]`: the positions that follow each start.
pub(super) fn positions(starts: &[i64], tokens: usize) -> Result<Tensor> {
    Ok(Tensor::from_slice(starts, [starts.len(), 1])? + counting(tokens))
}

/// The scores on their way to being weights.
#[derive(Clone, Copy)]
pub(super) enum Stage {
    Product,
    Capped,
    Masked,
    Weights,
}

#[derive(Default)]
pub(super) struct Attention {
    pub scale: Option<f64>,
    /// The bound of `softcap · tanh(score / softcap)`, if it is above 0.
    pub softcap: f64,
    pub band: Band,
    /// Bools say which keys are seen, and floats are added to the scores.
    pub masks: Vec<Tensor>,
    /// For each head, the score of one more key, whose value is zeros.
    pub sinks: Option<Tensor>,
    /// The scores that are an output.
    pub shown: Option<Stage>,
}

fn masked(scores: &Tensor, mask: &Tensor) -> Tensor {
    match (scores.dtype(), mask.dtype()) {
        (DType::Bool, DType::Bool) => scores & mask,
        (DType::Bool, _) => scores.where_cond(mask, f64::NEG_INFINITY),
        (_, DType::Bool) => mask.where_cond(scores, f64::NEG_INFINITY),
        _ => scores + mask,
    }
}

impl Attention {
    /// The result, and the scores that are shown. Keys and values may have fewer heads than queries.
    pub fn run(mut self, [q, k, v]: [&Tensor; 3]) -> Result<(Tensor, Option<Tensor>)> {
        ensure!([q, k, v].iter().all(|x| x.rank() == 4), Shape, "it needs heads of 4 dims");
        let is_fused = self.softcap <= 0.0 && self.sinks.is_none() && self.shown.is_none();
        let is_causal = is_fused && self.band.is_lower_triangle();
        if !is_causal {
            self.masks.extend(self.band.mask(q.dims()[2], k.dims()[2])?);
        }
        let mask = self.masks.drain(..).reduce(|a, b| masked(&a, &b));
        let scale = self.scale.unwrap_or((q.dims()[3].max(1) as f64).sqrt().recip());
        if !is_fused {
            return self.composed([q, k, v], scale, mask);
        }
        let options = AttentionOptions::new().scale(scale).causal(is_causal).enable_gqa(true);
        let options = mask.iter().fold(options, AttentionOptions::mask);
        Ok((q.scaled_dot_product_attention_with(k, &v.to_dtype(q.dtype()), options), None))
    }

    fn composed(
        &self,
        [q, k, v]: [&Tensor; 3],
        scale: f64,
        mask: Option<Tensor>,
    ) -> Result<(Tensor, Option<Tensor>)> {
        let heads = q.dims()[1];
        let shared = k.dims()[1];
        let are_groups = shared > 0 && heads.is_multiple_of(shared);
        ensure!(are_groups, Shape, "{heads} heads cannot share {shared} heads of keys");
        let product = |own: &Tensor, others: Tensor| {
            let others = others.to_dtype(own.dtype()).unsqueeze(2);
            own.unflatten(1, [shared, heads / shared]).matmul(&others).flatten_dims(1, 2)
        };
        let raw = product(&(widened(q) * scale), k.transpose(2, 3));
        let capped = if self.softcap > 0.0 {
            (&raw / self.softcap).tanh() * self.softcap
        } else {
            raw.clone()
        };
        let scores = mask
            .iter()
            .fold(capped.clone(), |scores, mask| masked(&scores, &mask.expand(raw.shape())));
        let weights = match &self.sinks {
            Some(sinks) => {
                let column = [&scores.dims()[..3], &[1]].concat();
                let sinks = sinks.to_dtype(scores.dtype()).reshape([heads, 1, 1]).expand(column);
                Tensor::cat(&[&scores, &sinks], 3).softmax(3).narrow(3, 0, scores.dims()[3])
            }
            None => {
                let is_blind = scores.eq(f64::NEG_INFINITY).all_dims(3, true);
                is_blind.where_cond(0, is_blind.where_cond(0, &scores).softmax(3))
            }
        };
        let y = product(&weights, v.clone()).to_dtype(q.dtype());
        let stages = [raw, capped, scores, weights];
        Ok((y, self.shown.map(|stage| stages[stage as usize].to_dtype(q.dtype()))))
    }
}
