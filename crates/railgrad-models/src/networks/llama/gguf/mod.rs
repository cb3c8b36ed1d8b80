//! Builds the decoder from a GGUF file, under transformers' names and with its order of rows.

mod metadata;

use super::Llama;
use super::settings::{Settings, Variant};
use crate::failure::{ensure, error};
use crate::pretrained::weights::Weights;
use railgrad::io::Gguf;
use railgrad::io::gguf::Encoding;
use railgrad::{DType, Result, Tensor};
use std::collections::BTreeSet;

/// A divisor for each rotary frequency, which is how Llama 3's scaling is stored.
const DIVISORS: &str = "rope_freqs.weight";

/// A tensor that the network needs.
struct Wanted {
    /// In the file.
    name: String,
    /// In transformers.
    own_name: String,
    /// Whether the features that are rotated together are neighbouring rows, and not half a head apart.
    is_interleaved: bool,
}

/// A file whose metadata and table of tensors describe a decoder. No weight is read until that is known.
pub(crate) struct Plan<'a> {
    file: &'a Gguf,
    settings: Settings,
    wanted: Vec<Wanted>,
}

impl<'a> Plan<'a> {
    pub fn read(file: &'a Gguf) -> Result<Self> {
        let settings = metadata::read(file)?;
        let mut plan = Self { file, settings: settings.clone(), wanted: Vec::new() };
        let Settings { vocabulary, width, head_size, .. } = settings;
        plan.want("token_embd.weight", "embed_tokens.weight", &[vocabulary, width], false)?;
        plan.want("output_norm.weight", "norm.weight", &[width], false)?;
        if !settings.is_tied {
            plan.want("output.weight", "lm_head.weight", &[vocabulary, width], false)?;
        }
        (0..settings.slides.len()).try_for_each(|layer| plan.want_layer(layer))?;

        let names: BTreeSet<_> = plan.wanted.iter().map(|wanted| &*wanted.name).collect();
        let is_left_over = |name: &&String| !names.contains(name.as_str()) && *name != DIVISORS;
        if let Some(name) = file.tensors().keys().find(is_left_over) {
            return Err(error!(
                Unsupported,
                "the model that the metadata describes has no place for `{name:.200}`"
            ));
        }
        if file.tensors().contains_key(DIVISORS) {
            plan.check(DIVISORS, &[head_size / 2])?;
            plan.settings.rope_divisors = Some(file.tensor(DIVISORS)?.to_dtype(DType::F32));
        }
        Ok(plan)
    }

    fn want_layer(&mut self, layer: usize) -> Result<()> {
        let Settings { variant, width, inner, head_size, .. } = self.settings;
        let Settings { qkv_bias, output_bias, mlp_bias, .. } = self.settings;
        let queries = self.settings.heads * head_size;
        let keys = self.settings.shared_heads * head_size;
        let mut want = |name: &str, own_name: &str, part: &str, dims: &[usize]| {
            let is_interleaved = variant == Variant::Llama && matches!(name, "attn_q" | "attn_k");
            let own_name = format!("layers.{layer}.{own_name}.{part}");
            self.want(&format!("blk.{layer}.{name}.{part}"), &own_name, dims, is_interleaved)
        };
        want("attn_norm", "input_layernorm", "weight", &[width])?;
        want("ffn_norm", "post_attention_layernorm", "weight", &[width])?;
        if variant.has_qk_norm() {
            want("attn_q_norm", "self_attn.q_norm", "weight", &[head_size])?;
            want("attn_k_norm", "self_attn.k_norm", "weight", &[head_size])?;
        }
        for (name, own_name, dims, is_biased) in [
            ("attn_q", "self_attn.q_proj", [queries, width], qkv_bias),
            ("attn_k", "self_attn.k_proj", [keys, width], qkv_bias),
            ("attn_v", "self_attn.v_proj", [keys, width], qkv_bias),
            ("attn_output", "self_attn.o_proj", [width, queries], output_bias),
            ("ffn_gate", "mlp.gate_proj", [inner, width], mlp_bias),
            ("ffn_up", "mlp.up_proj", [inner, width], mlp_bias),
            ("ffn_down", "mlp.down_proj", [width, inner], mlp_bias),
        ] {
            want(name, own_name, "weight", &dims)?;
            if is_biased {
                want(name, own_name, "bias", &dims[..1])?;
            }
        }
        Ok(())
    }

    fn want(
        &mut self,
        name: &str,
        own_name: &str,
        dims: &[usize],
        is_interleaved: bool,
    ) -> Result<()> {
        self.check(name, dims)?;
        let own_name = own_name.into();
        self.wanted.push(Wanted { name: name.into(), own_name, is_interleaved });
        Ok(())
    }

    /// Checks that the file has a tensor of that `name` and those `dims`, in a type that is implemented.
    fn check(&self, name: &str, dims: &[usize]) -> Result<()> {
        let info = self.file.tensors().get(name);
        let info = info.ok_or_else(|| error!(Format, "the weights lack `{name}`"))?;
        let encoding = info.encoding().map_err(|error| error.context(format_args!("`{name}`")))?;
        let is_integer = matches!(encoding, Encoding::Plain(dtype) if !dtype.is_float());
        ensure!(!is_integer, Unsupported, "`{name}` holds {encoding}, and not weights");
        let found = info.dims();
        ensure!(
            found == dims,
            Shape,
            "`{name}` has shape {found:?}, but the metadata calls for {dims:?}"
        );
        Ok(())
    }

    pub fn build(self) -> Result<Llama> {
        let Self { file, settings, wanted } = self;
        let mut weights = Weights::default();
        for Wanted { name, own_name, is_interleaved } in wanted {
            let info = &file.tensors()[&name];
            let order = is_interleaved.then(|| in_halves(info.dims()[0], settings.head_size));
            if matches!(info.encoding()?, Encoding::Quantized(_)) && info.dims().len() == 2 {
                let matrix = match order {
                    Some(rows) => file.quantized_rows(&name, &rows)?,
                    None => file.quantized(&name)?,
                };
                weights.insert_quantized(own_name, matrix);
                continue;
            }
            let mut tensor = file.tensor(&name)?;
            if let Some(rows) = order {
                let indices = Vec::from_iter(rows.iter().map(|&row| row as i64));
                tensor = tensor.index_select(0, &Tensor::from_vec(indices, [rows.len()])?);
            }
            weights.insert(own_name, tensor);
        }
        Llama::build(settings, weights, None)
    }
}

/// The indices of so many `rows`, with the even ones of each head before its odd ones.
fn in_halves(rows: usize, head_size: usize) -> Vec<usize> {
    let half = |first: usize| (first..).step_by(2).take(head_size / 2);
    (0..rows).step_by(head_size).flat_map(|first| half(first).chain(half(first + 1))).collect()
}
