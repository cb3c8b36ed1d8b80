//! peft's `adapter_config.json`.

use super::adapter::{Adapter, Settings};
use crate::Result;
use crate::backend::{ensure, error};
use crate::nn::names;
use serde_json::{Map, Value, json};

/// The settings that are read here, or say nothing that the saved tensors do not. Any other must be off.
const KNOWN: &str = "alpha_pattern auto_mapping base_model_name_or_path bias ensure_weight_tying \
    eva_config exclude_modules fan_in_fan_out inference_mode init_lora_weights layers_pattern \
    layers_to_transform lora_alpha lora_dropout megatron_core modules_to_save peft_type peft_version \
    qalora_group_size r rank_pattern revision runtime_config target_modules task_type use_rslora";

/// The named initialisations that leave the base model's weights as they are.
const PLAIN_INITS: [&str; 3] = ["gaussian", "eva", "orthogonal"];

pub(super) struct Config(Map<String, Value>);

impl Config {
    pub fn parse(text: &[u8]) -> Result<Self> {
        let config = Self(serde_json::from_slice(text).map_err(|error| error!(Format, "{error}"))?);
        let kind = config.get("peft_type");
        ensure!(kind == "LORA", Unsupported, "`peft_type` is {kind}, and only LORA is implemented");
        for (key, value) in &config.0 {
            let is_known = KNOWN.split(' ').any(|known| known == key);
            ensure!(is_known || is_off(value), Unsupported, "`{key}` = {value} is not implemented");
        }
        let init = config.get("init_lora_weights");
        ensure!(
            init.as_str().is_none_or(|init| PLAIN_INITS.contains(&init)),
            Unsupported,
            "`init_lora_weights` = {init} may change the base model, which is not implemented"
        );
        Ok(config)
    }

    fn get(&self, key: &str) -> &Value {
        self.0.get(key).unwrap_or(&Value::Null)
    }

    pub fn has(&self, key: &str) -> bool {
        !is_off(self.get(key))
    }

    /// The settings of the `layer` whose adapter has that `rank`.
    pub fn settings(&self, layer: &str, rank: usize) -> Result<Settings> {
        // A pattern may be any regular expression, so there the tensors alone tell the rank.
        let stated = number("r", self.get("r"), 8.0)?;
        let fits = rank > 0 && (self.has("rank_pattern") || stated == rank as f64);
        ensure!(fits, Shape, "the adapter of {layer:?} has rank {rank}, but `r` is {stated}");
        let alpha = number("lora_alpha", self.alpha(layer)?, 8.0)?;
        let settings = Settings {
            // rsLoRA divides by the root of the rank.
            alpha: if self.has("use_rslora") { alpha * (rank as f64).sqrt() } else { alpha },
            dropout: number("lora_dropout", self.get("lora_dropout"), 0.0)?,
            base_model: self.get("base_model_name_or_path").as_str().map(Into::into),
            task_type: self.get("task_type").as_str().map(Into::into),
        };
        settings.check().map(|()| settings)
    }

    /// That of the first pattern that matches the `layer`, or else the common one.
    fn alpha(&self, layer: &str) -> Result<&Value> {
        for (pattern, alpha) in self.get("alpha_pattern").as_object().into_iter().flatten() {
            let name = pattern.trim_start_matches('^').replace("\\.", ".");
            ensure!(
                name.chars().all(|c| c.is_alphanumeric() || "._-".contains(c)),
                Unsupported,
                "`alpha_pattern` has {pattern:?}, and regular expressions are not implemented"
            );
            if layer == name || !pattern.starts_with('^') && names::ends_in(layer, &name) {
                return Ok(alpha);
            }
        }
        Ok(self.get("lora_alpha"))
    }
}

fn is_off(value: &Value) -> bool {
    match value {
        Value::Null | Value::Bool(false) => true,
        Value::Array(items) => items.is_empty(),
        Value::Object(entries) => entries.is_empty(),
        Value::Bool(true) | Value::Number(_) | Value::String(_) => false,
    }
}

fn number(key: &str, value: &Value, default: f64) -> Result<f64> {
    let number = if value.is_null() { Some(default) } else { value.as_f64() };
    number.ok_or_else(|| error!(Format, "`{key}` must be a number, but is {value}"))
}

/// The config for `adapters`, of which there is at least one, by the names of their layers.
pub(super) fn describe(adapters: &[(&str, &Adapter)], is_transposed: bool) -> Value {
    let (_, first) = adapters[0];
    let pattern = |setting: fn(&Adapter) -> Value| -> Map<_, _> {
        let others = adapters.iter().filter(|(_, adapter)| setting(adapter) != setting(first));
        others.map(|(name, adapter)| (format!("^{name}"), setting(adapter))).collect()
    };
    json!({
        "peft_type": "LORA",
        "base_model_name_or_path": first.settings.base_model.as_deref(),
        "task_type": first.settings.task_type.as_deref(),
        "target_modules": adapters.iter().map(|(name, _)| *name).collect::<Vec<_>>(),
        "r": first.rank(),
        "rank_pattern": pattern(|adapter| adapter.rank().into()),
        "lora_alpha": first.settings.alpha,
        "alpha_pattern": pattern(|adapter| adapter.settings.alpha.into()),
        "lora_dropout": first.settings.dropout,
        "fan_in_fan_out": is_transposed,
        "bias": "none",
        "inference_mode": true,
    })
}
