//! Whisper (Radford and others, 2022): an encoder of log-mel spectrograms, and a decoder of text.

mod block;
mod plan;

use crate::networks::transformer::{computing_dtype, look_up, positions};
use crate::pretrained::config::Config;
use crate::pretrained::origin::Origin;
use crate::pretrained::source::Source;
use block::{Block, Dropouts, Memory};
use plan::Plan;
use railgrad::Result;
use railgrad::prelude::*;
use serde_json::json;
use std::path::Path;

const ARCHITECTURE: &str = "WhisperForConditionalGeneration";

/// A Whisper of any size. [`encode`](Self::encode) hears a spectrogram, and [`decode`](Self::decode)
/// gives the logits of the text that goes with it.
///
/// Whisper was trained in `f16`, and many of its checkpoints hold those values in `f32`. Such
/// matrices are kept in `f16` until `train()`, which changes no result.
#[derive(Debug, Module)]
pub struct Whisper {
    #[module(rename = "model.encoder")]
    encoder: Encoder,
    #[module(rename = "model.decoder")]
    decoder: Decoder,
    #[module(rename = "proj_out")]
    head: nn::Linear,
    mode: nn::Mode,
    #[module(skip)]
    origin: Origin,
}

#[derive(Debug, Module)]
struct Encoder {
    conv1: nn::Conv1d,
    /// It halves the frames.
    conv2: nn::Conv1d,
    /// Sinusoids, which are frozen.
    #[module(rename = "embed_positions.weight")]
    positions: nn::Param,
    #[module(flatten)]
    stack: Stack,
}

#[derive(Debug, Module)]
struct Decoder {
    #[module(rename = "embed_tokens")]
    tokens: nn::Embedding,
    #[module(rename = "embed_positions")]
    positions: nn::Embedding,
    #[module(flatten)]
    stack: Stack,
}

#[derive(Debug, Module)]
struct Stack {
    #[module(rename = "layers")]
    blocks: Vec<Block>,
    #[module(rename = "layer_norm")]
    norm: nn::LayerNorm,
    #[module(skip)]
    dropouts: Dropouts,
}

/// What the decoder keeps of a spectrogram and of the tokens so far.
pub(crate) struct Decoding(Vec<Memory>);

impl Stack {
    /// The decoder's blocks have one of the `memories` each, and the encoder's have none.
    fn forward(&self, x: Tensor, memories: &mut [Memory], is_training: bool) -> Tensor {
        let dropouts = if is_training { self.dropouts } else { Dropouts::default() };
        let mut x = x.dropout(dropouts.residual);
        for (nth, block) in self.blocks.iter().enumerate() {
            if dropouts.layer == 0.0 || Tensor::rand([1]).item::<f64>() >= dropouts.layer {
                x = block
                    .hooks
                    .apply(&x, block.forward(x.clone(), memories.get_mut(nth), dropouts));
            }
        }
        self.norm.forward(&x)
    }
}

impl Whisper {
    /// The model in a folder, or of a name such as `openai/whisper-tiny`; see [Loading](crate#loading).
    pub fn from_pretrained(model: impl AsRef<Path>) -> Result<Self> {
        Source::load(model.as_ref(), |source| Self::load(source, source.config("config.json")?))
    }

    pub(crate) fn load(source: &Source, config: Config) -> Result<Self> {
        let published = config.to_object();
        let mut model = Plan::new(config)?.load(source, published)?;
        model.eval();
        Ok(model)
    }

    /// Writes a folder that loads again, here and in transformers; see [Saving](crate#saving).
    pub fn save_pretrained(&self, folder: impl AsRef<Path>) -> Result<()> {
        let mut weights = self.state_dict();
        let is_tied = self.head.weight.is_tied_to(&self.decoder.tokens.weight);
        if is_tied {
            weights.remove("proj_out.weight");
        }
        let mut config = self.origin.config();
        config.insert("architectures".into(), json!([ARCHITECTURE]));
        config.insert("tie_word_embeddings".into(), is_tied.into());
        self.origin.save(folder.as_ref(), &weights, config)
    }

    /// The number of ids.
    pub fn vocabulary(&self) -> usize {
        self.decoder.tokens.weight.shape().dims()[0]
    }

    /// The most tokens that the decoder takes.
    pub fn context(&self) -> usize {
        self.decoder.positions.weight.shape().dims()[0]
    }

    /// The mel bins and the frames of the spectrogram that the encoder takes.
    pub fn spectrogram_size(&self) -> [usize; 2] {
        [self.encoder.conv1.weight.get().dim_size(1), 2 * self.encoder.positions.get().dim_size(0)]
    }

    /// The states `[batch, frames / 2, width]` for spectrograms `[batch, bins, frames]`.
    ///
    /// # Panics
    /// If they are not of the [size](Self::spectrogram_size) that it takes.
    #[track_caller]
    pub fn encode(&self, spectrograms: &Tensor) -> Tensor {
        self.encode_in_mode(spectrograms, self.mode.is_training())
    }

    /// The logits `[batch, tokens, vocabulary]` of the token after each of the ids `[batch, tokens]`,
    /// for what has been [`encoded`](Self::encode).
    ///
    /// # Panics
    /// If the batches differ, an id is out of range, or the tokens do not fit the context.
    #[track_caller]
    pub fn decode(&self, encoded: &Tensor, ids: &Tensor) -> Tensor {
        assert!(
            encoded.rank() == 3 && ids.dims().first() == encoded.dims().first(),
            "Whisper: ids of shape {} do not go with encoded states of shape {}",
            ids.shape(),
            encoded.shape()
        );
        let mut decoding = self.recall(encoded);
        self.head.forward(&self.states(ids, &mut decoding, self.mode.is_training()))
    }

    #[track_caller]
    fn encode_in_mode(&self, spectrograms: &Tensor, is_training: bool) -> Tensor {
        let size @ [bins, frames] = self.spectrogram_size();
        assert!(
            spectrograms.dims().get(1..) == Some(&size),
            "Whisper: needs spectrograms [batch, {bins}, {frames}], but got shape {}",
            spectrograms.shape()
        );
        let Encoder { conv1, conv2, positions, stack } = &self.encoder;
        let x = conv2.forward(&conv1.forward(spectrograms).gelu()).gelu();
        stack.forward(x.transpose(1, 2).contiguous() + positions.get(), &mut [], is_training)
    }

    fn recall(&self, encoded: &Tensor) -> Decoding {
        let blocks = self.decoder.stack.blocks.iter();
        Decoding(blocks.filter_map(|block| block.recall(encoded)).collect())
    }

    /// The decoder's states for `ids`, which follow those of the `decoding` and join them.
    #[track_caller]
    fn states(&self, ids: &Tensor, decoding: &mut Decoding, is_training: bool) -> Tensor {
        let Decoder { tokens, positions: table, stack } = &self.decoder;
        let dtype = computing_dtype(&stack.norm.weight);
        let past = decoding.0.first().map_or(0, |memory| memory.past.len());
        let at = positions("Whisper", ids, past, self.context());
        let x = look_up(tokens, ids, dtype) + look_up(table, &at, dtype);
        stack.forward(x, &mut decoding.0, is_training)
    }
}

/// Decoding token by token, which drops nothing out in either mode.
#[cfg(feature = "audio")]
impl Whisper {
    /// Hears one spectrogram `[bins, frames]`.
    pub(crate) fn listen(&self, spectrogram: &Tensor) -> Decoding {
        let dtype = computing_dtype(&self.encoder.stack.norm.weight);
        self.recall(&self.encode_in_mode(&spectrogram.unsqueeze(0).to_dtype(dtype), false))
    }

    /// The logits `[vocabulary]` of the token after `ids`.
    pub(crate) fn next_logits(&self, ids: &[i64], decoding: &mut Decoding) -> Result<Tensor> {
        let states = self.states(&Tensor::from_slice(ids, [1, ids.len()])?, decoding, false);
        Ok(self.head.forward(&states.narrow(1, ids.len() - 1, 1)).flatten())
    }
}
