//! Scaled dot-product attention.

use super::decoding::decode;
use crate::args::{Arg, arg};
use crate::autograd::Save::{Input, Value};
use crate::autograd::{Recording, full_precision, is_grad_enabled};
use crate::backend::attention::{Attention, Band, Settings};
use crate::backend::{DType, Result, Sizes, copy, ensure, error, shape};
use crate::failure::Outcome;
use crate::ops::floats::check_floats;
use crate::ops::widen::widened;
use crate::{Generator, Tensor};

pub(super) const NAME: &str = "scaled_dot_product_attention";

/// The options of [`Tensor::scaled_dot_product_attention_with`].
#[derive(Clone, Debug, Default)]
#[must_use]
#[non_exhaustive]
pub struct AttentionOptions {
    pub(super) mask: Option<Tensor>,
    pub(super) causal: bool,
    causal_lower_right: bool,
    pub(super) window: Option<usize>,
    pub(super) dropout: f64,
    scale: Option<f64>,
    enable_gqa: bool,
}

impl AttentionOptions {
    /// PyTorch's defaults: every query sees every key, nothing is dropped, and heads are not grouped.
    pub fn new() -> Self {
        Self::default()
    }

    /// A mask that broadcasts to `[.., queries, keys]`. Bools say which keys a query may see; floats
    /// are added to the scores, and get a gradient. A query that sees no key gives zeros.
    pub fn mask(self, mask: &Tensor) -> Self {
        Self { mask: Some(mask.clone()), ..self }
    }

    /// Whether query `i` sees only the keys up to `i`, both counted from the first. A mask applies too.
    pub fn causal(self, causal: bool) -> Self {
        Self { causal, ..self }
    }

    /// As [`causal`](Self::causal), but counted from the last: the queries belong to the last keys,
    /// and see all that came before those, as new tokens do after a cache. It needs no more queries
    /// than keys.
    pub fn causal_lower_right(self, causal_lower_right: bool) -> Self {
        Self { causal_lower_right, ..self }
    }

    /// Lets a query of causal attention see only so many `keys`, its own among them. The time is then
    /// linear in the length.
    #[doc(alias("local_attention", "window_size"))]
    pub fn sliding_window(self, keys: usize) -> Self {
        Self { window: Some(keys), ..self }
    }

    /// The probability of [`Tensor::dropout`] on the weights.
    pub fn dropout(self, p: f64) -> Self {
        Self { dropout: p, ..self }
    }

    /// The factor of the scores, in place of one over the root of a query's size.
    pub fn scale(self, scale: f64) -> Self {
        Self { scale: Some(scale), ..self }
    }

    /// Whether keys and values may have fewer heads, in dim -3, than the queries. Each then serves
    /// an equal group of neighbouring ones.
    pub fn enable_gqa(self, enable_gqa: bool) -> Self {
        Self { enable_gqa, ..self }
    }

    /// The keys that each query sees, unless that is all, for `scores` that fit.
    fn band(&self, scores: &[usize]) -> Option<Band> {
        let &[queries, keys] = scores.last_chunk().expect("two dims or more");
        let window = self.window.unwrap_or(usize::MAX);
        if self.causal {
            return Some(Band { past: 0, window });
        }
        let hides = self.causal_lower_right && (queries > 1 || window < keys);
        hides.then(|| Band { past: keys - queries, window })
    }

    pub(super) fn scale_for(&self, queries: &Tensor) -> f64 {
        self.scale.unwrap_or((queries.dim_size(-1).max(1) as f64).sqrt().recip())
    }
}

/// The shape `[batch.., queries, keys]` of the scores, if all arguments fit.
fn scores_shape(inputs @ [q, k, v]: [&Tensor; 3], options: &AttentionOptions) -> Result<Sizes> {
    check_floats(inputs)?;
    let (dtypes, p) = (inputs.map(Tensor::dtype), options.dropout);
    let [a, b, c] = dtypes;
    ensure!(dtypes == [a; 3], DType, "needs one dtype, but got {a}, {b} and {c}");
    ensure!((0.0..=1.0).contains(&p), Value, "the dropout probability {p} is not in [0, 1]");
    let misfit = |cause: &str| {
        let [q, k, v] = inputs.map(Tensor::shape);
        error!(Shape, "{cause}, with queries {q}, keys {k} and values {v}")
    };
    let ([batch @ .., queries, depth], [.., keys, size], [.., values, _]) =
        (q.dims(), k.dims(), v.dims())
    else {
        return Err(misfit("each input needs two dims or more"));
    };
    if depth != size || keys != values {
        return Err(misfit("a key needs the size of a query, and one value"));
    }
    if options.causal_lower_right && queries > keys {
        return Err(misfit("`causal_lower_right` needs a key for each query"));
    }
    if let Some(window) = options.window {
        ensure!(window > 0, Value, "a sliding window must hold at least the query's own key");
        let is_causal = options.causal || options.causal_lower_right;
        ensure!(is_causal, Value, "a sliding window needs causal attention");
    }
    let mut batch = Sizes::from(batch);
    for x in [k, v] {
        let mut own = Sizes::from(&x.dims()[..x.rank() - 2]);
        if options.enable_gqa {
            match (q.dims(), own.last_mut()) {
                ([.., heads, _, _], Some(shared)) if heads.is_multiple_of(*shared) => {
                    *shared = *heads
                }
                _ => return Err(misfit("the heads in dim -3 do not fall into equal groups")),
            }
        }
        batch =
            shape::broadcast(&batch, &own).map_err(|_| misfit("the batches do not broadcast"))?;
    }
    let scores: Sizes = batch.iter().chain([queries, keys]).copied().collect();
    if let Some(mask) = &options.mask {
        let (dtype, shape) = (mask.dtype(), mask.shape());
        let is_mask = dtype == DType::Bool || dtype.is_float();
        ensure!(is_mask, DType, "a mask must be bools or floats, but is {dtype}");
        let fits = shape::broadcasts_to(mask.dims(), &scores);
        ensure!(
            fits,
            Shape,
            "a mask of shape {shape} does not broadcast to the scores' {scores:?}"
        );
    }
    Ok(scores)
}

/// Checks the arguments of attention whose keys and values are about to join those of a cache.
pub(crate) fn check_for_cache(inputs: [&Tensor; 3], options: &AttentionOptions) -> Result<()> {
    ensure!(options.mask.is_none(), Unsupported, "takes no mask; `append`, and attend with one");
    scores_shape(inputs, options).map(drop)
}

#[track_caller]
pub(super) fn attention(
    inputs @ [q, k, v]: [&Tensor; 3],
    options: &AttentionOptions,
) -> Result<Tensor> {
    let scores = scores_shape(inputs, options)?;
    if let Some(output) = decode(q, &[[k, v]], options)? {
        return Ok(output);
    }
    let (last, mask) = (scores.len() - 1, options.mask.as_ref());
    let dims = shape::replaced(&scores, last, v.dim_size(-1));
    let scale = options.scale_for(q);
    let mut generator = Generator::current();
    let dropout = (options.dropout > 0.0).then_some((options.dropout, generator.0));
    let settings = Settings { scale, causal: options.band(&scores), dropout };

    let heads = |x: &Tensor| x.dims().iter().rev().nth(2).copied().unwrap_or(1);
    let (all, shared) = (heads(q), heads(k).max(heads(v)));
    let output = if options.enable_gqa && all == 0 {
        attend(&scores, [q, &k.narrow(-3, 0, 0), &v.narrow(-3, 0, 0)], mask, settings)?
    } else if !options.enable_gqa && shared > 1 || all <= 1 || all == heads(k).min(heads(v)) {
        attend(&scores, inputs, mask, settings)?
    } else if [k, v].iter().all(|x| heads(x) == 1 || heads(x) == shared) {
        // The heads of a group get a dim of their own, along which their keys are broadcast. Lone
        // queries can go further, and be the rows of one head, which reads those keys once.
        let as_rows = scores[last - 1] == 1 && settings.causal.is_none();
        let grouped = |dims: &[usize]| -> Sizes {
            let &[ref batch @ .., heads, rows, cols] = dims else { return dims.into() };
            let [outer, inner] = if heads == all { [shared, all / shared] } else { [heads, 1] };
            let own = if as_rows && rows == 1 { [1, inner] } else { [inner, rows] };
            batch.iter().copied().chain([outer, own[0], own[1], cols]).collect()
        };
        let (q, k, v) = (
            q.reshape(grouped(q.dims())),
            k.reshape(grouped(k.dims())),
            v.reshape(grouped(v.dims())),
        );
        let mask = mask.map(|mask| mask.reshape(grouped(mask.dims())));
        attend(&grouped(&scores), [&q, &k, &v], mask.as_ref(), settings)?.reshape(dims)
    } else {
        let [k, v] = [k, v].map(|x| x.repeat_interleave_dim(all / heads(x), -3));
        attend(&scores, [q, &k, &v], mask, settings)?
    };
    if dropout.is_some() {
        generator.0.skip_dropout(scores.iter().fold(1, |len, &size| len.wrapping_mul(size as u64)));
        generator.make_current();
    }
    Ok(output)
}

/// Attention of inputs that broadcast to the batch dims of `scores`.
#[track_caller]
fn attend(
    scores: &Sizes,
    inputs @ [q, k, v]: [&Tensor; 3],
    mask: Option<&Tensor>,
    settings: Settings,
) -> Result<Tensor> {
    let kernel = move |scores: &[usize], inputs: [&Tensor; 3], mask: Option<&Tensor>| {
        let batch = &scores[..scores.len() - 2];
        Attention::new(batch, inputs.map(Tensor::array), mask.map(Tensor::array), settings)
    };
    if inputs.iter().any(|x| x.numel() == 0) {
        let weights = weights(scores, [q, k], mask, settings);
        return Ok(dropped(&weights, settings).matmul(&widened(v)).to_dtype(v.dtype()));
    }
    let (unrounded, totals) = kernel(scores, inputs, mask)?.forward()?;
    let output = copy::into_dtype(unrounded.clone(), q.dtype())?;

    let operands = [arg(q), arg(k), arg(v), mask.map_or(Arg::Number(0.into()), arg)];
    let saves = [Input(0), Input(1), Input(2), Input(3), Value(&unrounded), Value(&totals)];
    let (scores, has_mask) = (scores.clone(), mask.is_some());
    let rule = move |grad: Tensor,
                     [q, k, v, mask, output, totals]: [Tensor; 6],
                     needs: [bool; 4]| {
        let (inputs, given) = ([&q, &k, &v], has_mask.then_some(&mask));
        if is_grad_enabled() {
            return composed_gradients(&scores, &grad, inputs, given, settings).map(Some);
        }
        let size = |from_end: usize| mask.dims().iter().rev().nth(from_end).map_or(1, |&size| size);
        // A term that all of a query's scores share changes nothing.
        let mask_rows = (needs[3] && size(0) > 1).then(|| size(1));
        let saved = [output.array(), totals.array()];
        let ([of_q, of_k, of_v], of_mask) = kernel(&scores, inputs, given)
            .and_then(|kernel| kernel.backward(grad.array(), saved, mask_rows))
            .or_panic_in(NAME);
        let of_mask = of_mask.or_else(|| needs[3].then(|| mask.zeros_like().into_array()));
        [Some(of_q), Some(of_k), Some(of_v), of_mask].map(|grad| grad.map(Tensor::from_array))
    };
    Ok(Recording::begin(&operands, saves).finish(NAME, output, rule))
}

/// The weights that attention without grouped heads gives the values, before dropout, and with
/// halves widened.
#[track_caller]
pub(crate) fn attention_weights(
    inputs @ [q, k, _]: [&Tensor; 3],
    options: &AttentionOptions,
) -> Result<Tensor> {
    let scores = scores_shape(inputs, options)?;
    let settings =
        Settings { scale: options.scale_for(q), causal: options.band(&scores), dropout: None };
    Ok(weights(&scores, [q, k], options.mask.as_ref(), settings))
}

/// All weights before dropout, in the shape `dims` of the scores.
fn weights(
    dims: &Sizes,
    [q, k]: [&Tensor; 2],
    mask: Option<&Tensor>,
    settings: Settings,
) -> Tensor {
    // The kernel does not round its scores under `autocast` either.
    let _precision = full_precision();
    let mut scores =
        (widened(q) * settings.scale).matmul(&widened(k).transpose(-2, -1)).expand(dims);
    if let Some(mask) = mask {
        scores = match mask.dtype() {
            DType::Bool => mask.where_cond(scores, f64::NEG_INFINITY),
            _ => mask.to_dtype(scores.dtype()) + scores,
        };
    }
    if let Some(Band { past, window }) = settings.causal {
        let size = &dims[dims.len() - 2..];
        let mut is_seen = Tensor::ones_with(size, DType::Bool).tril(past);
        if window < past + size[0] {
            is_seen = is_seen.triu(past as isize + 1 - window as isize);
        }
        scores = is_seen.where_cond(scores, f64::NEG_INFINITY);
    }
    let is_blind = scores.eq(f64::NEG_INFINITY).all_dims(-1, true);
    is_blind.where_cond(0, is_blind.where_cond(0, scores).softmax(-1))
}

/// `x`, in the shape of the scores, without what the kernel drops.
fn dropped(x: &Tensor, settings: Settings) -> Tensor {
    settings.dropout.map_or(x.clone(), |(p, stream)| Generator(stream).run(|| x.dropout(p)))
}

/// The gradients of the queries, keys, values and mask, in ops that can be differentiated again.
fn composed_gradients(
    scores: &Sizes,
    grad: &Tensor,
    inputs: [&Tensor; 3],
    mask: Option<&Tensor>,
    settings: Settings,
) -> [Tensor; 4] {
    let (grad, [q, k, v]) = (widened(grad), inputs.map(widened));
    let weights = weights(scores, [&q, &k], mask, settings);
    let of_weights = dropped(&grad.matmul(&v.transpose(-2, -1)), settings);
    let of_scores = (&of_weights - (&of_weights * &weights).sum_dims(-1, true)) * &weights;
    [
        of_scores.matmul(&k) * settings.scale,
        of_scores.transpose(-2, -1).matmul(&q) * settings.scale,
        dropped(&weights, settings).transpose(-2, -1).matmul(&grad),
        of_scores,
    ]
}

#[cfg_attr(feature = "tracing", crate::trace::ops)]
impl Tensor {
    /// `softmax(self @ keyᵀ / sqrt(E)) @ value`, for queries `[.., L, E]`, keys `[.., S, E]` and
    /// values `[.., S, F]` of one float dtype. The batch dims broadcast.
    ///
    /// The `[L, S]` scores are never stored, not for the gradient either unless that is recorded to
    /// be differentiated again. Strided inputs are read in place, and the result lies in memory like
    /// the queries: heads that were split off by a view can be joined by one.
    ///
    /// Weights below e⁻⁶⁰ of a query's largest (e⁻⁵⁰⁰ in `f64`) count as zero. That moves a result by
    /// less than `S` times 10⁻²⁶ of the largest value.
    ///
    /// ```
    /// # use railgrad::{Tensor, nn::AttentionOptions};
    /// let (x, value) = (Tensor::ones([2, 4]), Tensor::from([[1.0], [3.0]]));
    /// assert_eq!(x.scaled_dot_product_attention(&x, &value).data(), [2.0, 2.0]);
    /// let causal = AttentionOptions::new().causal(true);
    /// assert_eq!(x.scaled_dot_product_attention_with(&x, &value, causal).data(), [1.0, 2.0]);
    /// ```
    #[track_caller]
    pub fn scaled_dot_product_attention(&self, key: &Tensor, value: &Tensor) -> Tensor {
        self.scaled_dot_product_attention_with(key, value, AttentionOptions::new())
    }

    /// As [`scaled_dot_product_attention`](Self::scaled_dot_product_attention), with options.
    #[track_caller]
    pub fn scaled_dot_product_attention_with(
        &self,
        key: &Tensor,
        value: &Tensor,
        options: AttentionOptions,
    ) -> Tensor {
        attention([self, key, value], &options).or_panic_in(NAME)
    }
}
