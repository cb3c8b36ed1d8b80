//! Reads the shape of a Whisper from its config, and loads its layers.

use super::block::{Attention, Block, CrossAttention, Dropouts};
use super::{ARCHITECTURE, Decoder, Encoder, Stack, Whisper};
use crate::networks::activation::Activation;
use crate::pretrained::config::Config;
use crate::pretrained::files::Files;
use crate::pretrained::json::Object;
use crate::pretrained::origin::Origin;
use crate::pretrained::source::Source;
use crate::pretrained::weights::Weights;
use railgrad::Result;
use railgrad::nn::{self, ConvOptions, Param};

const EPS: f64 = 1e-5;

/// The frames that each convolution reads.
const KERNEL: usize = 3;

pub(super) struct Plan {
    vocabulary: usize,
    bins: usize,
    width: usize,
    encoder: Side,
    decoder: Side,
    activation: Activation,
    padding: Option<i64>,
    is_tied: bool,
}

/// The encoder or the decoder.
struct Side {
    name: &'static str,
    positions: usize,
    layers: usize,
    head_size: usize,
    inner: usize,
    dropouts: Dropouts,
}

/// The name that a checkpoint's tensor is loaded by. A bare `WhisperModel` has no prefix.
fn own_name(name: &str) -> Option<String> {
    Some(name.trim_start_matches("model.").replace("proj_out.", "lm_head."))
}

impl Plan {
    pub fn new(mut config: Config) -> Result<Self> {
        config.expect_model("whisper", &[ARCHITECTURE, "WhisperModel"])?;
        let width = config.size("d_model", 384)?;
        let dropouts = Dropouts {
            residual: config.probability("dropout", 0.0)?,
            attention: config.probability("attention_dropout", 0.0)?,
            activation: config.probability("activation_dropout", 0.0)?,
            layer: 0.0,
        };
        let mut side = |name: &'static str, positions: &str, default: usize| -> Result<Side> {
            let key = |part: &str| format!("{name}_{part}");
            let heads = config.size(&key("attention_heads"), 6)?;
            config.check(
                width.is_multiple_of(heads),
                format_args!("`{name}_attention_heads` does not divide `d_model`"),
            )?;
            Ok(Side {
                name,
                positions: config.size(positions, default)?,
                layers: config.size(&key("layers"), 4)?,
                head_size: width / heads,
                inner: config.size(&key("ffn_dim"), 1536)?,
                dropouts: Dropouts {
                    layer: config.probability(&key("layerdrop"), 0.0)?,
                    ..dropouts
                },
            })
        };
        let plan = Self {
            encoder: side("encoder", "max_source_positions", 1500)?,
            decoder: side("decoder", "max_target_positions", 448)?,
            vocabulary: config.size("vocab_size", 51865)?,
            bins: config.size("num_mel_bins", 80)?,
            width,
            activation: Activation::read(&mut config, "activation_function", "gelu")?,
            padding: Some(config.get("pad_token_id", 50256)?),
            is_tied: config.get("tie_word_embeddings", true)?,
        };
        config.only("is_encoder_decoder", true)?;
        // These concern generation, other heads or the augmenting of training data. transformers
        // reads `scale_embedding`, and scales nothing.
        config.skip(
            "apply_spec_augment begin_suppress_tokens classifier_proj_size forced_decoder_ids \
             init_std mask_feature_length mask_feature_min_masks mask_feature_prob \
             mask_time_length mask_time_min_masks mask_time_prob median_filter_width \
             num_hidden_layers scale_embedding suppress_tokens use_weighted_layer_sum",
        );
        config.finish().map(|()| plan)
    }

    pub fn load(&self, source: &Source, published: Object) -> Result<Whisper> {
        let Self { vocabulary, bins, width, padding, is_tied, .. } = *self;
        let mut weights = Weights::load(source)?.renamed(own_name)?;
        let sinusoids = [self.encoder.positions, width];
        let sinusoids = Param::new(weights.widened("encoder.embed_positions.weight", &sinusoids)?);
        sinusoids.set_requires_grad(false);
        weights.halve_exact_matrices();
        let encoder = Encoder {
            conv1: self.convolution(&mut weights, "encoder.conv1", bins, 1)?,
            conv2: self.convolution(&mut weights, "encoder.conv2", width, 2)?,
            positions: sinusoids,
            stack: self.stack(&mut weights, &self.encoder)?,
        };
        let (tokens, head) = weights.table_and_head(
            "decoder.embed_tokens",
            [vocabulary, width],
            padding,
            is_tied,
        )?;
        let context = self.decoder.positions;
        let decoder = Decoder {
            tokens,
            positions: weights.embedding("decoder.embed_positions", [context, width], None)?,
            stack: self.stack(&mut weights, &self.decoder)?,
        };
        weights.finish()?;
        let mut files = Files::of_language_model(source);
        files.keep_processor(source);
        files.keep(source, "normalizer.json");
        let origin = Origin::new(published, files);
        Ok(Whisper { encoder, decoder, head, mode: nn::Mode::new(), origin })
    }

    fn convolution(
        &self,
        weights: &mut Weights,
        name: &str,
        inputs: usize,
        stride: usize,
    ) -> Result<nn::Conv1d> {
        let weight = weights.widened(&format!("{name}.weight"), &[self.width, inputs, KERNEL])?;
        let options = ConvOptions::new().stride(stride).padding(KERNEL / 2);
        let mut layer = nn::Conv1d::with_options(1, 1, KERNEL, options);
        layer.weight = Param::new(weight);
        layer.bias = Some(weights.vector(&format!("{name}.bias"), self.width)?);
        Ok(layer)
    }

    fn stack(&self, weights: &mut Weights, side: &Side) -> Result<Stack> {
        let blocks = (0..side.layers).map(|layer| self.block(weights, side, layer));
        Ok(Stack {
            blocks: blocks.collect::<Result<_>>()?,
            norm: weights.layer_norm(&format!("{}.layer_norm", side.name), self.width, EPS)?,
            dropouts: side.dropouts,
        })
    }

    fn block(&self, weights: &mut Weights, side: &Side, layer: usize) -> Result<Block> {
        let width = self.width;
        let name = |part: &str| format!("{}.layers.{layer}.{part}", side.name);
        let cross = (side.name == "decoder").then(|| -> Result<_> {
            Ok(CrossAttention {
                norm: weights.layer_norm(&name("encoder_attn_layer_norm"), width, EPS)?,
                attention: self.attention(weights, side, &name("encoder_attn"))?,
            })
        });
        Ok(Block {
            self_attn_layer_norm: weights.layer_norm(&name("self_attn_layer_norm"), width, EPS)?,
            self_attn: self.attention(weights, side, &name("self_attn"))?,
            cross: cross.transpose()?,
            final_layer_norm: weights.layer_norm(&name("final_layer_norm"), width, EPS)?,
            fc1: weights.linear(&name("fc1"), [width, side.inner], true)?,
            fc2: weights.linear(&name("fc2"), [side.inner, width], true)?,
            activation: self.activation,
            hooks: nn::HookPoint::new(),
        })
    }

    fn attention(&self, weights: &mut Weights, side: &Side, name: &str) -> Result<Attention> {
        let mut linear =
            |part: &str, biased| weights.linear(&format!("{name}.{part}"), [self.width; 2], biased);
        Ok(Attention {
            q_proj: linear("q_proj", true)?,
            k_proj: linear("k_proj", false)?,
            v_proj: linear("v_proj", true)?,
            out_proj: linear("out_proj", true)?,
            head_size: side.head_size,
        })
    }
}
