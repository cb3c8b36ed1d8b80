//! A JSON object of settings, each of which is taken out as it is read, so that none goes unnoticed.

use crate::failure::{ensure, error, warn};
use crate::pretrained::job::Job;
use crate::pretrained::json::{self, Object};
use railgrad::{Error, Result};
use serde::de::DeserializeOwned;
use serde_json::Value;
use std::fmt::Display;

/// The largest size that a setting may give. No product of two overflows, and no model comes near.
const MAX_SIZE: usize = 1 << 24;

/// What transformers writes for any model, and which leaves the network as it is.
const BOOKKEEPING: &str = "attn_implementation auto_map bos_token_id chunk_size_feed_forward \
    decoder_start_token_id do_sample dtype early_stopping eos_token_id eos_token_ids finetuning_task \
    gradient_checkpointing id2label initializer_range label2id length_penalty max_length min_length \
    no_repeat_ngram_size num_beam_groups num_beams num_labels num_return_sequences output_attentions \
    output_hidden_states output_past pad_token_id problem_type repetition_penalty return_dict \
    sep_token_id task_specific_params temperature tie_word_embeddings tokenizer_class top_k top_p \
    torch_dtype torchscript transformers.js_config transformers_version typical_p use_bfloat16 use_cache";

/// What changes some model's answer, and is implemented for none here.
const UNIMPLEMENTED: &str = "add_cross_attention alibi attention_chunk_size attention_window \
    attn_logit_softcapping clip_qkv final_logit_softcapping is_encoder_decoder kv_sharing_modes \
    num_local_experts per_layer_config pruned_heads quantization_config rope_interleaved \
    rope_parameters rope_scaling sliding_window transformers_weights use_sliding_window";

#[derive(Clone)]
pub(crate) struct Config {
    /// The file, and the object in it.
    place: String,
    entries: Object,
}

impl Config {
    pub fn new(place: impl Display, json: Value) -> Result<Self> {
        match json {
            Value::Object(entries) => Ok(Self { place: place.to_string(), entries }),
            _ => Err(error!(Format, "{place}: expected a JSON object")),
        }
    }

    /// The settings that have not been read.
    pub fn to_object(&self) -> Object {
        self.entries.clone()
    }

    pub fn has(&self, key: &str) -> bool {
        self.entries.get(key).is_some_and(|value| !value.is_null())
    }

    /// The value of `key`, unless it is absent or null.
    pub fn optional<T: DeserializeOwned>(&mut self, key: &str) -> Result<Option<T>> {
        serde_json::from_value(self.entries.remove(key).unwrap_or_default())
            .map_err(|cause| self.invalid(format_args!("`{key}`: {cause}")))
    }

    pub fn required<T: DeserializeOwned>(&mut self, key: &str) -> Result<T> {
        self.optional(key)?.ok_or_else(|| self.invalid(format_args!("`{key}` is missing")))
    }

    pub fn get<T: DeserializeOwned>(&mut self, key: &str, default: T) -> Result<T> {
        Ok(self.optional(key)?.unwrap_or(default))
    }

    /// A list, which may be given as its only item.
    pub fn one_or_more<T: DeserializeOwned>(&mut self, key: &str) -> Result<Option<Vec<T>>> {
        match self.clone().optional::<Vec<T>>(key) {
            Ok(_) => self.optional(key),
            Err(_) => self.required(key).map(|one| Some(vec![one])),
        }
    }

    pub fn text(&mut self, key: &str, default: &str) -> Result<String> {
        self.get(key, default.to_owned())
    }

    pub fn size(&mut self, key: &str, default: usize) -> Result<usize> {
        let size = self.get(key, default)?;
        self.check_size(key, size).map(|()| size)
    }

    pub fn sizes(&mut self, key: &str, default: &[usize]) -> Result<Vec<usize>> {
        let sizes = self.get(key, default.to_vec())?;
        sizes.iter().try_for_each(|&size| self.check_size(key, size)).map(|()| sizes)
    }

    fn check_size(&self, key: &str, size: usize) -> Result<()> {
        let holds = (1..=MAX_SIZE).contains(&size);
        self.check(holds, format_args!("`{key}` must be from 1 to {MAX_SIZE}, but is {size}"))
    }

    pub fn positive(&mut self, key: &str, default: f64) -> Result<f64> {
        let Some(given) = self.optional(key)? else { return Ok(default) };
        let value = json::number(&given).ok_or_else(|| {
            self.invalid(format_args!("`{key}` must be a number, but is {given}"))
        })?;
        self.check(value > 0.0, format_args!("`{key}` must be positive, but is {value}"))?;
        Ok(value)
    }

    pub fn probability(&mut self, key: &str, default: f64) -> Result<f64> {
        let p = self.get(key, default)?;
        self.check(
            (0.0..=1.0).contains(&p),
            format_args!("`{key}` must be in [0, 1], but is {p}"),
        )?;
        Ok(p)
    }

    /// The meaning of the name that `key` gives.
    pub fn choice<T: Copy>(&mut self, key: &str, default: &str, known: &[(&str, T)]) -> Result<T> {
        let given = self.text(key, default)?;
        let found = known.iter().find(|(name, _)| *name == given);
        found.map(|&(_, meaning)| meaning).ok_or_else(|| {
            let names: Vec<_> = known.iter().map(|&(name, _)| name).collect();
            self.unimplemented(key, format_args!("{given:?}"), &names.join(", "))
        })
    }

    /// The object that `key` gives.
    pub fn section(&mut self, key: &str) -> Result<Option<Self>> {
        let json = self.optional(key)?;
        json.map(|json| Self::new(format_args!("{}: `{key}`", self.place), json)).transpose()
    }

    /// The same, with an empty one in place of none.
    pub fn section_or_empty(&mut self, key: &str) -> Result<Self> {
        let empty = Self { place: self.place.clone(), entries: Object::new() };
        Ok(self.section(key)?.unwrap_or(empty))
    }

    /// Refuses any value of `key` but the one that is `implemented`.
    pub fn only(&mut self, key: &str, implemented: impl Into<Value>) -> Result<()> {
        let implemented = implemented.into();
        let given = self.get(key, implemented.clone())?;
        let is_same_number = given.is_number() && given.as_f64() == implemented.as_f64();
        match given == implemented || is_same_number {
            true => Ok(()),
            false => Err(self.unimplemented(key, given, &implemented.to_string())),
        }
    }

    /// Refuses the `keys`, which are apart by spaces, unless they are switched off.
    pub fn refuse(&mut self, keys: &str) -> Result<()> {
        for key in keys.split(' ') {
            let value = self.entries.remove(key).unwrap_or_default();
            let place = &self.place;
            let shown = value.to_string();
            ensure!(
                is_off(&value),
                Unsupported,
                "{place}: `{key}` = {shown:.200} is not implemented"
            );
        }
        Ok(())
    }

    /// Drops the `keys`, which are apart by spaces, since they do not bear on the answer.
    pub fn skip(&mut self, keys: &str) {
        keys.split(' ').for_each(|key| _ = self.entries.remove(key));
    }

    /// Refuses all that has not been read, unless it is switched off.
    pub fn refuse_the_rest(mut self) -> Result<()> {
        self.entries.retain(|_, value| !is_off(value));
        self.finish_strictly()
    }

    /// Refuses all that has not been read.
    pub fn finish_strictly(self) -> Result<()> {
        let keys: Vec<_> = self.entries.keys().map(|key| format!("`{key}`")).collect();
        ensure!(
            keys.is_empty(),
            Unsupported,
            "{}: {} is not implemented",
            self.place,
            keys.join(", ")
        );
        Ok(())
    }

    /// Ends the reading of a model's settings. Python passes over the keys that it does not know, and
    /// published files are full of those, so they get a warning and no error.
    pub fn finish(mut self) -> Result<()> {
        let layers: Vec<String> = self.get("layer_types", Vec::new())?;
        if let Some(other) = layers.iter().find(|&kind| kind != "full_attention") {
            return Err(self.unimplemented("layer_types", other, "full_attention"));
        }
        if !layers.is_empty() || self.entries.get("use_sliding_window") == Some(&false.into()) {
            self.skip("max_window_layers sliding_window use_sliding_window");
        }
        self.refuse(UNIMPLEMENTED)?;
        self.skip(BOOKKEEPING);
        self.warn_of_the_rest();
        Ok(())
    }

    pub fn warn_of_the_rest(self) {
        for (key, _) in
            self.entries.iter().filter(|(key, value)| !key.starts_with('_') && !is_off(value))
        {
            warn(format_args!("{}: the setting `{key}` is unknown, and has no effect", self.place));
        }
    }

    /// Checks that the file is of the `model_type`, and of one of the `architectures` if it names any.
    pub fn expect_model(&mut self, model_type: &str, architectures: &[&str]) -> Result<()> {
        self.family(&[model_type], "be loaded as this network")?;
        self.skip("model_type");
        let named: Vec<String> = self.get("architectures", Vec::new())?;
        match named.iter().find(|name| !architectures.contains(&name.as_str())) {
            Some(name) => Err(self.unimplemented("architectures", name, &architectures.join(", "))),
            None => Ok(()),
        }
    }

    /// The family as transformers names it, or else as timm does. It must be one that can do the `task`.
    pub fn family(&self, able: &[&str], task: &str) -> Result<&str> {
        let found =
            ["model_type", "architecture"].iter().find_map(|&key| self.entries.get(key)?.as_str());
        let family = found.ok_or_else(|| {
            self.invalid("`model_type` is missing, so the architecture is unknown")
        })?;
        let place = &self.place;
        let names = able.join(" and ").replacen(" and ", ", ", able.len().saturating_sub(2));
        let advice = Job::of(&self.entries).map(|job| format!("; {}", job.advice()));
        let advice = advice.unwrap_or_default();
        ensure!(
            able.contains(&family),
            Unsupported,
            "{place}: the architecture {family:?} is not supported: only {names} can {task}{advice}"
        );
        Ok(family)
    }

    /// Checks a rule that the settings must keep.
    pub fn check(&self, holds: bool, fault: impl Display) -> Result<()> {
        if holds { Ok(()) } else { Err(self.invalid(fault)) }
    }

    fn invalid(&self, fault: impl Display) -> Error {
        error!(Format, "{}: {fault}", self.place)
    }

    pub fn unimplemented(&self, key: &str, given: impl Display, implemented: &str) -> Error {
        let place = &self.place;
        let given = given.to_string();
        error!(
            Unsupported,
            "{place}: `{key}` = {given:.200} is not implemented here, only: {implemented}"
        )
    }
}

fn is_off(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Bool(is_on) => !is_on,
        Value::Number(number) => number.as_f64() == Some(0.0),
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(entries) => entries.is_empty(),
    }
}
