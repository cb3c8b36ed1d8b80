//! The names of an image classifier's classes.

use crate::failure::{error, warn};
use crate::pretrained::config::Config;
use crate::pretrained::json::Object;
use crate::pretrained::source::Source;
use railgrad::Result;
use serde_json::Value;
use std::path::Path;

const IMAGENET_CLASSES: usize = 1000;

/// A model whose config names ImageNet's classes, in the order that all models share. timm keeps
/// those names in its package, and not on the hub. A fixed commit leaves the cache's `main` alone.
const IMAGENET_NAMES: &str = "microsoft/resnet-50@34c2154c194f829b11125337b98c8f5f9965ff19";

#[derive(Clone, Debug)]
pub(crate) struct Labels {
    /// A list, or an object with the classes as its keys.
    names: Value,
    /// What timm has to say of a name that is a code, such as a WordNet id, by that name.
    descriptions: Value,
}

/// The entry for a `class` in a list, or in an object with the classes as its keys.
fn entry(names: &Value, class: usize) -> Option<&str> {
    names.get(class).or(names.get(class.to_string()))?.as_str()
}

/// timm's setting of that `key`, which may stand at the top or in `pretrained_cfg`.
fn of_timm<'a>(config: &'a Object, key: &str) -> &'a Value {
    let own = config.get(key).filter(|value| !value.is_null());
    own.or(config.get("pretrained_cfg").map(|section| &section[key])).unwrap_or(&Value::Null)
}

fn imagenet_names() -> Result<Value> {
    Source::load(Path::new(IMAGENET_NAMES), |source| {
        let names: Value = source.config("config.json")?.required("id2label")?;
        let list: Option<Vec<_>> =
            (0..IMAGENET_CLASSES).map(|class| entry(&names, class)).collect();
        list.map(Value::from).ok_or_else(|| error!(Format, "it does not name all classes"))
    })
}

/// The `config`, with the names of the classes if it is that of one of timm's ImageNet models on the
/// hub. A folder loads without a network, so it has only the names that it was saved with.
pub(crate) fn with_imagenet_names(source: &Source, config: Config) -> Result<Config> {
    let mut settings = config.to_object();
    let is_imagenet = of_timm(&settings, "num_classes") == IMAGENET_CLASSES
        && of_timm(&settings, "tag").as_str().is_some_and(|tag| tag.contains("in1k"));
    let is_named = !of_timm(&settings, "label_names").is_null();
    if !is_imagenet || is_named || source.is_local() {
        return Ok(config);
    }
    match imagenet_names() {
        Ok(names) => _ = settings.insert("label_names".into(), names),
        Err(cause) => warn(format_args!("the classes have no names: {cause}")),
    }
    Config::new("config.json", settings.into())
}

impl Labels {
    pub fn new(config: &Config) -> Self {
        let config = config.to_object();
        let names = config.get("id2label").unwrap_or(of_timm(&config, "label_names")).clone();
        Self { names, descriptions: of_timm(&config, "label_descriptions").clone() }
    }

    pub fn get(&self, class: usize) -> Option<&str> {
        let name = entry(&self.names, class)?;
        Some(self.descriptions[name].as_str().unwrap_or(name))
    }
}
