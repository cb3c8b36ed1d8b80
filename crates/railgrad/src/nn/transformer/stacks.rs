//! Stacks of transformer layers, and the encoder-decoder made of two.

use super::{TransformerDecoderLayer, TransformerEncoderLayer, TransformerOptions};
use crate::Tensor;
use crate::nn::{HookPoint, Layer, LayerNorm, MaskOptions, Module, init};

/// PyTorch's `TransformerEncoder`: layers, and perhaps a last norm.
#[derive(Debug, Module)]
#[must_use]
#[non_exhaustive]
pub struct TransformerEncoder {
    /// The layers, in order.
    pub layers: Vec<TransformerEncoderLayer>,
    /// What the last layer's output goes through.
    pub norm: Option<LayerNorm>,
    #[module(flatten)]
    hooks: HookPoint,
}

impl TransformerEncoder {
    /// A stack of `layers`. Each keeps its own weights, where PyTorch starts all from copies of one.
    pub fn new(layers: impl IntoIterator<Item = TransformerEncoderLayer>) -> Self {
        Self { layers: layers.into_iter().collect(), norm: None, hooks: HookPoint::new() }
    }

    /// Sets the last norm.
    pub fn norm(self, norm: LayerNorm) -> Self {
        Self { norm: Some(norm), ..self }
    }

    /// As [`forward`](Layer::forward), with masks for every layer.
    #[track_caller]
    pub fn forward_with(&self, source: &Tensor, masks: MaskOptions) -> Tensor {
        let mut x = source.clone();
        for layer in &self.layers {
            x = layer.forward_with(&x, masks.clone());
        }
        self.hooks.apply(source, normed(x, self.norm.as_ref()))
    }
}

impl Layer for TransformerEncoder {
    #[track_caller]
    fn forward(&self, x: &Tensor) -> Tensor {
        self.forward_with(x, MaskOptions::new())
    }
}

/// PyTorch's `TransformerDecoder`: layers that attend to one memory, and perhaps a last norm.
#[derive(Debug, Module)]
#[must_use]
#[non_exhaustive]
pub struct TransformerDecoder {
    /// The layers, in order.
    pub layers: Vec<TransformerDecoderLayer>,
    /// What the last layer's output goes through.
    pub norm: Option<LayerNorm>,
    #[module(flatten)]
    hooks: HookPoint,
}

impl TransformerDecoder {
    /// A stack of `layers`. Each keeps its own weights, where PyTorch starts all from copies of one.
    pub fn new(layers: impl IntoIterator<Item = TransformerDecoderLayer>) -> Self {
        Self { layers: layers.into_iter().collect(), norm: None, hooks: HookPoint::new() }
    }

    /// Sets the last norm.
    pub fn norm(self, norm: LayerNorm) -> Self {
        Self { norm: Some(norm), ..self }
    }

    /// As [`TransformerDecoderLayer::forward`], through every layer.
    #[track_caller]
    pub fn forward(&self, target: &Tensor, memory: &Tensor) -> Tensor {
        self.forward_with(target, memory, MaskOptions::new(), MaskOptions::new())
    }

    /// As [`TransformerDecoderLayer::forward_with`], through every layer.
    #[track_caller]
    pub fn forward_with(
        &self,
        target: &Tensor,
        memory: &Tensor,
        target_masks: MaskOptions,
        memory_masks: MaskOptions,
    ) -> Tensor {
        let mut x = target.clone();
        for layer in &self.layers {
            x = layer.forward_with(&x, memory, target_masks.clone(), memory_masks.clone());
        }
        self.hooks.apply(target, normed(x, self.norm.as_ref()))
    }
}

#[track_caller]
fn normed(x: Tensor, norm: Option<&LayerNorm>) -> Tensor {
    match norm {
        Some(norm) => norm.forward(&x),
        None => x,
    }
}

/// The masks of a [`Transformer`]'s three kinds of attention.
#[derive(Clone, Debug, Default)]
#[must_use]
#[non_exhaustive]
pub struct TransformerMasks {
    source: MaskOptions,
    target: MaskOptions,
    memory: MaskOptions,
}

impl TransformerMasks {
    /// Nothing is hidden.
    pub fn new() -> Self {
        Self::default()
    }

    /// The masks within the encoder: PyTorch's `src_mask` and `src_key_padding_mask`.
    pub fn source(self, source: MaskOptions) -> Self {
        Self { source, ..self }
    }

    /// The masks within the decoder, which are usually causal.
    pub fn target(self, target: MaskOptions) -> Self {
        Self { target, ..self }
    }

    /// The masks from the decoder to the encoder's output. A padded source needs its
    /// `key_padding_mask` here too.
    pub fn memory(self, memory: MaskOptions) -> Self {
        Self { memory, ..self }
    }
}

/// PyTorch's `Transformer`: an encoder and a decoder, without embeddings or a head.
///
/// ```
/// # use railgrad::prelude::*;
/// let options = nn::TransformerOptions::new().dim_feedforward(64).batch_first(true);
/// let model = nn::Transformer::with_options(16, 4, 2, 2, options);
/// let masks = nn::TransformerMasks::new().target(nn::MaskOptions::new().causal(true));
/// let y = model.forward_with(&Tensor::randn([2, 10, 16]), &Tensor::randn([2, 7, 16]), masks);
/// assert_eq!(y.dims(), [2, 7, 16]);
/// ```
#[derive(Debug, Module)]
#[must_use]
#[non_exhaustive]
pub struct Transformer {
    /// What makes the memory of the source.
    pub encoder: TransformerEncoder,
    /// What reads the target and the memory.
    pub decoder: TransformerDecoder,
    #[module(flatten)]
    hooks: HookPoint,
}

impl Transformer {
    /// A model with PyTorch's defaults. Every matrix starts Xavier-uniform.
    ///
    /// # Panics
    /// If the features do not divide into the heads.
    #[track_caller]
    pub fn new(
        features: usize,
        heads: usize,
        encoder_layers: usize,
        decoder_layers: usize,
    ) -> Self {
        let options = TransformerOptions::new();
        Self::with_options(features, heads, encoder_layers, decoder_layers, options)
    }

    /// As [`new`](Self::new), with options.
    #[track_caller]
    pub fn with_options(
        features: usize,
        heads: usize,
        encoder_layers: usize,
        decoder_layers: usize,
        options: TransformerOptions,
    ) -> Self {
        let mut encoder = TransformerEncoder::new([]).norm(options.norm(features));
        for _ in 0..encoder_layers {
            encoder.layers.push(TransformerEncoderLayer::with_options(features, heads, options));
        }
        let mut decoder = TransformerDecoder::new([]).norm(options.norm(features));
        for _ in 0..decoder_layers {
            decoder.layers.push(TransformerDecoderLayer::with_options(features, heads, options));
        }
        let model = Self { encoder, decoder, hooks: HookPoint::new() };
        for matrix in model.parameters().iter().filter(|param| param.get().rank() > 1) {
            init::xavier_uniform(matrix, 1.0);
        }
        model
    }

    /// The decoder's output without masks: as in PyTorch, each position of `target` sees the later
    /// ones too.
    #[track_caller]
    pub fn forward(&self, source: &Tensor, target: &Tensor) -> Tensor {
        self.forward_with(source, target, TransformerMasks::new())
    }

    /// As [`forward`](Self::forward), with masks.
    #[track_caller]
    pub fn forward_with(
        &self,
        source: &Tensor,
        target: &Tensor,
        masks: TransformerMasks,
    ) -> Tensor {
        let memory = self.encoder.forward_with(source, masks.source);
        let output = self.decoder.forward_with(target, &memory, masks.target, masks.memory);
        self.hooks.apply(source, output)
    }
}
