//! One block of an encoder: attention and then a perceptron, each added to its input and normalised.
//!
//! It takes several batches at once, end to end. Only attention has to keep them apart, so sequences
//! of unlike lengths share each projection and need no padding.

use super::family::Settings;
use crate::networks::activation::Activation;
use crate::networks::named::Named;
use crate::networks::residual::added;
use crate::networks::transformer::{join_heads, split_heads};
use crate::pretrained::weights::Weights;
use railgrad::Result;
use railgrad::nn::AttentionOptions;
use railgrad::prelude::*;

/// A batch's place among the joined states, and what its tokens may attend to.
pub(super) struct Segment {
    /// `[batch, tokens]`
    pub dims: [usize; 2],
    pub options: AttentionOptions,
}

/// The states of several batches as those of one sequence. A lone batch stays as it is.
pub(super) fn join(mut batches: Vec<Tensor>) -> Tensor {
    if batches.len() == 1 {
        return batches.remove(0);
    }
    let rows: Vec<_> = batches.iter().map(|states| states.flatten_dims(0, 1)).collect();
    Tensor::cat(&rows, 0).unsqueeze(0)
}

/// The reverse of [`join`].
pub(super) fn split(x: Tensor, segments: &[Segment]) -> Vec<Tensor> {
    if segments.len() == 1 {
        return vec![x];
    }
    let sizes: Vec<usize> = segments.iter().map(|segment| segment.dims.iter().product()).collect();
    let batch = |(rows, segment): (Tensor, &Segment)| {
        rows.reshape([segment.dims[0], segment.dims[1], x.dim_size(2)])
    };
    x.split_with_sizes(&sizes, 1).into_iter().zip(segments).map(batch).collect()
}

#[derive(Debug, Module)]
pub(super) struct Block {
    #[module(flatten)]
    query: Named<nn::Linear>,
    #[module(flatten)]
    key: Named<nn::Linear>,
    #[module(flatten)]
    value: Named<nn::Linear>,
    attention_dropout: nn::Dropout,
    #[module(flatten)]
    attended: Output,
    #[module(flatten)]
    up: Named<nn::Linear>,
    #[module(flatten)]
    down: Output,
    #[module(skip)]
    head_size: usize,
    #[module(skip)]
    activation: Activation,
    #[module(flatten)]
    pub hooks: nn::HookPoint,
}

/// What ends each half of a block.
#[derive(Debug, Module)]
struct Output {
    #[module(flatten)]
    dense: Named<nn::Linear>,
    dropout: nn::Dropout,
    #[module(flatten)]
    norm: Named<nn::LayerNorm>,
}

impl Output {
    fn forward(&self, x: Tensor, residual: Tensor) -> Tensor {
        self.norm.forward(&added(&self.dense, &x, &residual, self.dropout.probability()))
    }
}

impl Block {
    pub fn forward(&self, x: Tensor, segments: &[Segment]) -> Tensor {
        let x = self.attended.forward(self.attend(&x, segments), x);
        self.down.forward(self.activation.after(&self.up, &x), x)
    }

    fn attend(&self, x: &Tensor, segments: &[Segment]) -> Tensor {
        let projected = [&self.query, &self.key, &self.value]
            .map(|projection| split(projection.forward(x), segments));
        let attend = |(nth, segment): (usize, &Segment)| {
            let [q, k, v] = projected.each_ref().map(|x| split_heads(&x[nth], self.head_size));
            let options = segment.options.clone().dropout(self.attention_dropout.probability());
            join_heads(&q.scaled_dot_product_attention_with(&k, &v, options))
        };
        join(segments.iter().enumerate().map(attend).collect())
    }

    pub fn load(weights: &mut Weights, settings: &Settings, layer: usize) -> Result<Self> {
        let &Settings { width, inner, eps, ref dropouts, .. } = settings;
        let names = settings.variant.names();
        let path = |name: &str| format!("{}.{layer}.{name}", names.blocks);
        let linear = |weights: &mut Weights, name, dims| {
            weights.linear(&path(name), dims, true).map(|part| Named { name, part })
        };
        let output = |weights: &mut Weights, [dense, name]: [_; 2], inputs, dropout| -> Result<_> {
            Ok(Output {
                dense: linear(weights, dense, [inputs, width])?,
                dropout: nn::Dropout::new(dropout),
                norm: Named { name, part: weights.layer_norm(&path(name), width, eps)? },
            })
        };
        Ok(Self {
            query: linear(weights, names.query, [width; 2])?,
            key: linear(weights, names.key, [width; 2])?,
            value: linear(weights, names.value, [width; 2])?,
            attention_dropout: nn::Dropout::new(dropouts.attention),
            attended: output(weights, names.attended, width, dropouts.attended)?,
            up: linear(weights, names.up, [width, inner])?,
            down: output(weights, names.down, inner, dropouts.states)?,
            head_size: width / settings.heads,
            activation: settings.activation,
            hooks: nn::HookPoint::new(),
        })
    }
}
