//! How a text is generated, and the choice of each token from its logits.

use crate::Token;
use crate::failure::ensure;
use railgrad::{DType, Generator, Result, Tensor};
use std::fmt;
use std::sync::Arc;

/// The options of [`TextGenerator::generate`](crate::TextGenerator::generate) and
/// [`Chat::say`](crate::Chat::say).
///
/// Each token is the likeliest one, unless a temperature, a top-k, a top-p or a min-p is given. Then
/// it is drawn, after those have been applied in that order, as they are in transformers.
#[derive(Clone, Debug, Default)]
#[must_use]
#[non_exhaustive]
pub struct GenerateOptions {
    pub(crate) max_tokens: Option<usize>,
    temperature: Option<f64>,
    top_k: Option<usize>,
    top_p: Option<f64>,
    min_p: Option<f64>,
    repetition_penalty: Option<f64>,
    seed: Option<u64>,
    pub(crate) stop_strings: Option<Vec<String>>,
    log_probabilities: Option<usize>,
    hook: Option<Hook>,
    pub(crate) half_cache: bool,
}

type LogitsMap = dyn Fn(&[i64], &[i64], Tensor) -> Tensor + Send + Sync;

#[derive(Clone)]
struct Hook(Arc<LogitsMap>);

impl fmt::Debug for Hook {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Hook")
    }
}

impl GenerateOptions {
    /// Greedy, until the end token or until the context is full.
    pub fn new() -> Self {
        Self::default()
    }

    /// The most new tokens.
    pub fn max_tokens(self, max_tokens: usize) -> Self {
        Self { max_tokens: Some(max_tokens), ..self }
    }

    /// What the logits are divided by. 0 is greedy.
    pub fn temperature(self, temperature: f64) -> Self {
        Self { temperature: Some(temperature), ..self }
    }

    /// Draws from the `k` likeliest tokens only.
    pub fn top_k(self, k: usize) -> Self {
        Self { top_k: Some(k), ..self }
    }

    /// Draws from the fewest of the likeliest tokens whose probabilities add up to `p`.
    pub fn top_p(self, p: f64) -> Self {
        Self { top_p: Some(p), ..self }
    }

    /// Draws only from the tokens that are at least `p` times as likely as the likeliest.
    pub fn min_p(self, p: f64) -> Self {
        Self { min_p: Some(p), ..self }
    }

    /// The factor by which the logit of a token that is in the text already is made worse, in place
    /// of the one in the model's `generation_config.json`.
    pub fn repetition_penalty(self, penalty: f64) -> Self {
        Self { repetition_penalty: Some(penalty), ..self }
    }

    /// Seeds the draws, which otherwise come from the thread's [`Generator`].
    pub fn seed(self, seed: u64) -> Self {
        Self { seed: Some(seed), ..self }
    }

    /// Ends the new text before the first of these, in place of those in the model's
    /// `generation_config.json`. No part of one is streamed.
    #[doc(alias = "stop")]
    pub fn stop_strings(self, strings: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { stop_strings: Some(strings.into_iter().map(Into::into).collect()), ..self }
    }

    /// Gives each [`Token`] its log-probability, and those of so many of the `likeliest` tokens. They
    /// are the model's own, before the penalty, the hook and the temperature.
    #[doc(alias("logprobs", "output_scores"))]
    pub fn log_probabilities(self, likeliest: usize) -> Self {
        Self { log_probabilities: Some(likeliest), ..self }
    }

    /// Whether the keys and values of earlier tokens are held in `f16`, which halves their memory and
    /// speeds up long texts. The logits move a little, so a near tie may fall the other way. A layer
    /// whose numbers do not fit `f16` stays in `f32`; see [`KvCache::half`](railgrad::nn::KvCache::half).
    #[doc(alias("cache_type", "kv_cache_dtype"))]
    pub fn half_cache(self, half_cache: bool) -> Self {
        Self { half_cache, ..self }
    }

    /// Chooses each token from what `hook` makes of the prompt's ids, the new ids so far, and the
    /// logits `[vocabulary]` in `f32`. It runs after the repetition penalty and before the
    /// temperature. A logit of minus infinity forbids its token.
    ///
    /// ```
    /// # use railgrad::Tensor;
    /// # use railgrad_models::GenerateOptions;
    /// let end_token = Tensor::from([2]);
    /// let at_least_ten = GenerateOptions::new().logits_hook(move |_prompt, new, logits| match new.len() {
    ///     ..10 => logits.index_fill(0, &end_token, f32::NEG_INFINITY),
    ///     _ => logits,
    /// });
    /// ```
    #[doc(alias = "logits_processor")]
    pub fn logits_hook(
        self,
        hook: impl Fn(&[i64], &[i64], Tensor) -> Tensor + Send + Sync + 'static,
    ) -> Self {
        Self { hook: Some(Hook(Arc::new(hook))), ..self }
    }
}

#[derive(Debug)]
pub(crate) struct Sampler {
    /// 0 for the likeliest token.
    temperature: f64,
    top_k: usize,
    top_p: f64,
    min_p: f64,
    penalty: f32,
    generator: Option<Generator>,
    log_probabilities: Option<usize>,
    hook: Option<Hook>,
}

impl Sampler {
    /// For a model with that `penalty` of its own.
    pub fn new(options: &GenerateOptions, penalty: f64) -> Result<Self> {
        let is_cut = options.top_k.is_some() || options.top_p.is_some() || options.min_p.is_some();
        let temperature = options.temperature.unwrap_or(if is_cut { 1.0 } else { 0.0 });
        let top_k = options.top_k.unwrap_or(usize::MAX);
        let top_p = options.top_p.unwrap_or(1.0);
        let min_p = options.min_p.unwrap_or(0.0);
        let penalty = options.repetition_penalty.unwrap_or(penalty) as f32;
        ensure!(
            (0.0..f64::INFINITY).contains(&temperature),
            Value,
            "the temperature must be 0 or more, but is {temperature}"
        );
        ensure!(top_k > 0, Value, "top-k must be 1 or more");
        ensure!(
            top_p > 0.0 && top_p <= 1.0,
            Value,
            "top-p must be above 0 and at most 1, but is {top_p}"
        );
        ensure!((0.0..=1.0).contains(&min_p), Value, "min-p must be from 0 to 1, but is {min_p}");
        ensure!(
            penalty > 0.0 && penalty.is_finite(),
            Value,
            "the repetition penalty must be positive, but is {penalty}"
        );
        Ok(Self {
            temperature,
            top_k,
            top_p,
            min_p,
            penalty,
            generator: options.seed.map(Generator::new),
            log_probabilities: options.log_probabilities,
            hook: options.hook.clone(),
        })
    }

    /// The token that follows `ids`, whose logits are the vector given. It has no text yet.
    pub fn choose(&mut self, logits: &Tensor, ids: &[i64], prompt_len: usize) -> Result<Token> {
        let own = logits.to_dtype(DType::F32);
        let (best, likeliest) = own.max_dim(0, false);
        let best = best.item::<f64>();
        ensure!(
            best.is_finite(),
            Value,
            "the model gives a logit of {best}, so its weights are damaged"
        );
        let mut logits = self.penalized(own.clone(), ids)?;
        if let Some(Hook(hook)) = &self.hook {
            logits = hook(&ids[..prompt_len], &ids[prompt_len..], logits);
            ensure!(
                logits.dims() == own.dims() && logits.dtype().is_float(),
                Shape,
                "the hook must give logits of shape {}, but gives {} {}",
                own.shape(),
                logits.dtype(),
                logits.shape()
            );
        }
        let is_plain = self.temperature == 0.0 && self.penalty == 1.0 && self.hook.is_none();
        let id = if is_plain { likeliest.item() } else { self.pick(logits)? };
        let mut token =
            Token { id, text: String::new(), log_probability: None, likeliest: Vec::new() };
        if let Some(count) = self.log_probabilities {
            let all = own.log_softmax(0);
            let (values, ids) = all.topk(count.min(all.numel()));
            token.log_probability = Some(all.select(0, id).item());
            token.likeliest = ids.to_vec().into_iter().zip(values.to_vec()).collect();
        }
        Ok(token)
    }

    fn pick(&mut self, logits: Tensor) -> Result<i64> {
        let (best, id) = logits.max_dim(0, false);
        let best = best.item::<f64>();
        ensure!(
            best.is_finite(),
            Value,
            "no token can be chosen: after the penalty and the hook, the largest logit is {best}"
        );
        if self.temperature == 0.0 {
            return Ok(id.item());
        }
        let vocabulary = logits.numel();
        let count = self.top_k.min(vocabulary);
        let (logits, candidates) = match count < vocabulary || self.top_p < 1.0 {
            true => logits.topk(count),
            false => (logits, Tensor::arange(0, count as i64, 1)),
        };
        let mut odds = ((logits.to_dtype(DType::F64) - best) / self.temperature).softmax(0);
        if self.top_p < 1.0 {
            let likelier = odds.cumsum(0) - &odds;
            odds = odds.masked_fill(&likelier.ge(self.top_p), 0.0);
        }
        if self.min_p > 0.0 {
            odds = odds.masked_fill(&odds.lt(odds.max() * self.min_p), 0.0);
        }
        // The Gumbel-max trick, with noise for each id. A batch may round its logits differently, which
        // here matters only in a near tie. A draw from their running sum would often hit a neighbour.
        let draw = || Tensor::rand_with([vocabulary], DType::F64);
        let uniform = self.generator.as_mut().map_or_else(draw, |generator| generator.run(draw));
        let waits = -uniform.gather(0, &candidates).clamp_min(f64::MIN_POSITIVE).log();
        Ok(candidates.gather(0, &(odds / waits).argmax_dim(0, true)).item())
    }

    fn penalized(&self, logits: Tensor, ids: &[i64]) -> Result<Tensor> {
        if self.penalty == 1.0 {
            return Ok(logits);
        }
        let ids = Tensor::from_slice(ids, [ids.len()])?;
        let seen = logits.gather(0, &ids);
        Ok(logits.scatter(
            0,
            &ids,
            seen.lt(0).where_cond(&seen * self.penalty, &seen / self.penalty),
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn assert_shares(options: GenerateOptions, expected: [f64; 4]) {
        const DRAWS: usize = 2000;
        let logits = Tensor::from([0.2, 0.4, 0.1, 0.3]).log();
        let mut sampler = Sampler::new(&options.seed(1), 1.0).unwrap();
        let mut shares = [0.0; 4];
        for _ in 0..DRAWS {
            shares[sampler.choose(&logits, &[1], 1).unwrap().id as usize] += 1.0 / DRAWS as f64;
        }
        let is_near = |(got, share): (&f64, f64)| {
            (got - share).abs() <= if share == 0.0 { 0.0 } else { 0.035 }
        };
        assert!(shares.iter().zip(expected).all(is_near), "{shares:?}");
    }

    #[test]
    fn tokens_are_drawn_as_often_as_the_options_say() {
        let new = GenerateOptions::new;
        assert_shares(new(), [0.0, 1.0, 0.0, 0.0]);
        assert_shares(new().temperature(1.0), [0.2, 0.4, 0.1, 0.3]);
        assert_shares(new().temperature(0.5), [4.0, 16.0, 1.0, 9.0].map(|x| x / 30.0));
        assert_shares(new().temperature(1e-300), [0.0, 1.0, 0.0, 0.0]);
        assert_shares(new().top_k(2), [0.0, 4.0 / 7.0, 0.0, 3.0 / 7.0]);
        assert_shares(new().top_k(99), [0.2, 0.4, 0.1, 0.3]);
        assert_shares(new().top_p(0.75), [2.0 / 9.0, 4.0 / 9.0, 0.0, 3.0 / 9.0]);
        assert_shares(new().top_p(1e-9), [0.0, 1.0, 0.0, 0.0]);
        assert_shares(new().top_k(3).top_p(0.75), [0.0, 4.0 / 7.0, 0.0, 3.0 / 7.0]);
        assert_shares(new().min_p(0.6), [0.0, 4.0 / 7.0, 0.0, 3.0 / 7.0]);
        assert_shares(new().min_p(1.0), [0.0, 1.0, 0.0, 0.0]);
        assert_shares(new().temperature(0.5).min_p(0.3), [0.0, 0.64, 0.0, 0.36]);
        assert_shares(new().repetition_penalty(2.0), [0.0, 0.0, 0.0, 1.0]);
    }

    #[test]
    fn the_rounding_of_the_logits_does_not_change_a_draw() {
        let (logits, errors) =
            Generator::new(4).run(|| (Tensor::randn([20_000]), Tensor::randn([20_000])));
        let rounded = &logits + errors * 1e-4;
        let options = GenerateOptions::new().top_p(0.99).seed(5);
        let [mut one, mut other] = [(); 2].map(|()| Sampler::new(&options, 1.0).unwrap());
        for _ in 0..50 {
            assert_eq!(
                one.choose(&logits, &[0], 1).unwrap(),
                other.choose(&rounded, &[0], 1).unwrap()
            );
        }
    }

    #[test]
    fn a_nan_among_the_logits_is_an_error() {
        let mut sampler = Sampler::new(&GenerateOptions::new(), 1.0).unwrap();
        let error = sampler.choose(&Tensor::from([1.0, f32::NAN, 2.0]), &[0], 1).unwrap_err();
        assert!(error.to_string().contains("NaN"), "{error}");
    }
}
