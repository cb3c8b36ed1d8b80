//! LoRA (Hu and others, 2021): adding low-rank adapters to a module's linear layers, and merging them.

mod adapter;
#[cfg(feature = "io")]
mod config;
#[cfg(feature = "io")]
pub(super) mod folder;

pub(super) use adapter::Adapter;

use super::init::by_fan;
use super::visit::{AnyModule, Member, is_training, walk};
use super::{Linear, Module, names};
use crate::backend::{ensure, error};
use crate::ops::check_probability;
use crate::{Result, Tensor};
use adapter::Settings;
use std::collections::{BTreeSet, HashMap, HashSet};

/// The target that stands for every linear layer but a language model's head.
const ALL_LINEAR: &str = "all-linear";

/// The options of [`Module::add_lora`].
#[derive(Clone, Debug)]
#[doc(alias = "LoraConfig")]
#[must_use]
pub struct LoraOptions {
    targets: Vec<String>,
    rank: usize,
    settings: Settings,
}

impl LoraOptions {
    /// peft's defaults, a rank and an alpha of 8 and no dropout, for each layer whose name is one of
    /// the `targets`, or ends in a dot and one of them.
    ///
    /// `"all-linear"` stands for all linear layers but `lm_head` and any other that is tied to a table.
    #[doc(alias = "target_modules")]
    pub fn new(targets: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let targets = targets.into_iter().map(|target| target.as_ref().into()).collect();
        Self {
            targets,
            rank: 8,
            settings: Settings { alpha: 8.0, dropout: 0.0, base_model: None, task_type: None },
        }
    }

    /// The rank of each update.
    #[doc(alias = "r")]
    pub fn rank(self, rank: usize) -> Self {
        Self { rank, ..self }
    }

    /// An update is scaled by `alpha / rank`.
    #[doc(alias = "lora_alpha")]
    pub fn alpha(mut self, alpha: f64) -> Self {
        self.settings.alpha = alpha;
        self
    }

    /// The probability of dropping an element of an adapter's input while training.
    #[doc(alias = "lora_dropout")]
    pub fn dropout(mut self, p: f64) -> Self {
        self.settings.dropout = p;
        self
    }

    /// The name or the folder of the model that is adapted. It is only saved, for `AutoPeftModel`.
    #[doc(alias = "base_model_name_or_path")]
    pub fn base_model(mut self, name: &str) -> Self {
        self.settings.base_model = Some(name.into());
        self
    }

    /// peft's name of the model's job, such as `"CAUSAL_LM"`. It too is only saved, for `AutoPeftModel`.
    pub fn task_type(mut self, task_type: &str) -> Self {
        self.settings.task_type = Some(task_type.into());
        self
    }
}

/// The linear layers of a module, and what else there is.
struct Survey {
    /// Each under all of its names.
    layers: Vec<(String, Linear)>,
    /// The names of each parameter, by its id.
    params: HashMap<usize, Vec<String>>,
}

impl Survey {
    fn of(module: &dyn AnyModule) -> Self {
        let mut layers = Vec::new();
        let mut params = HashMap::<_, Vec<_>>::new();
        walk(module, |name, member| match member {
            Member::Linear(layer) => layers.push((name.to_owned(), layer.share())),
            Member::Param(param) | Member::Computed(param) => {
                params.entry(param.0.id()).or_default().push(name.to_owned());
            }
            _ => {}
        });
        Self { layers, params }
    }

    /// A name of the weight of `layer` under which no layer that is `allowed` holds it.
    fn other_use(&self, layer: &Linear, allowed: impl Fn(&Linear) -> bool) -> Option<&str> {
        let holders =
            self.layers.iter().filter(|(_, other)| other.weight.is_tied_to(&layer.weight));
        let own: Vec<_> = holders
            .filter(|(_, other)| allowed(other))
            .map(|(name, _)| names::join(name, "weight"))
            .collect();
        self.params[&layer.weight.0.id()]
            .iter()
            .find(|name| !own.contains(name))
            .map(String::as_str)
    }

    /// The layers that `target` stands for, of which there is at least one.
    fn matching(&self, target: &str) -> Result<Vec<&(String, Linear)>> {
        let matches = |(name, layer): &&(String, Linear)| match target {
            ALL_LINEAR => {
                !names::ends_in(name, "lm_head") && self.other_use(layer, |_| true).is_none()
            }
            _ => names::ends_in(name, target),
        };
        let layers: Vec<_> = self.layers.iter().filter(matches).collect();
        let modules: BTreeSet<_> =
            self.params.values().flatten().map(|name| names::split(name).0).collect();
        let is_linear = |module: &str| layers.iter().any(|(name, _)| name == module);
        if let Some(other) =
            modules.iter().find(|name| names::ends_in(name, target) && !is_linear(name))
        {
            return Err(error!(
                Unsupported,
                "{other:?} is no `Linear`, and only those take adapters"
            ));
        }
        let endings = self.layers.iter().map(|(name, _)| names::ending_like(name, target));
        ensure!(
            !layers.is_empty(),
            Value,
            "no linear layer matches {target:?}; {}",
            names::nearest(target, endings)
        );
        Ok(layers)
    }
}

impl Settings {
    fn check(&self) -> Result<()> {
        ensure!(self.alpha.is_finite(), Value, "alpha must be finite, but is {}", self.alpha);
        check_probability(self.dropout)
    }
}

/// The inputs and outputs of a layer that can take an adapter.
fn sizes(name: &str, layer: &Linear) -> Result<[usize; 2]> {
    ensure!(
        layer.adapter.get().is_none(),
        Value,
        "{name:?} has an adapter already; merge or remove it"
    );
    match *layer.weight.shape().dims() {
        [inputs, outputs] if layer.is_transposed => Ok([inputs, outputs]),
        [outputs, inputs] => Ok([inputs, outputs]),
        _ => Err(error!(Shape, "the weight of {name:?} is no matrix")),
    }
}

#[track_caller]
pub(super) fn add(module: &dyn AnyModule, options: LoraOptions) -> Result<()> {
    let LoraOptions { targets, rank, settings } = options;
    ensure!(!targets.is_empty(), Value, "needs at least one target");
    ensure!(rank > 0, Value, "the rank must be at least 1");
    settings.check()?;
    let survey = Survey::of(module);
    let mut chosen = HashSet::new();
    for target in &targets {
        chosen.extend(survey.matching(target)?.iter().map(|(_, layer)| layer.adapter.id()));
    }
    let mut adapters = Vec::new();
    for (name, layer) in
        survey.layers.iter().filter(|(_, layer)| chosen.remove(&layer.adapter.id()))
    {
        let [inputs, outputs] = sizes(name, layer)?;
        let factors =
            [by_fan([rank, inputs], inputs).get().detach(), Tensor::zeros([outputs, rank])];
        adapters.push((layer, Adapter::new(factors, layer.weight.dtype(), settings.clone())));
    }
    install(module, &survey, adapters, is_training(module).unwrap_or(true));
    Ok(())
}

/// Freezes all of `module` but the adapters that it has, and gives it the new `adapters`.
fn install(
    module: &dyn AnyModule,
    survey: &Survey,
    adapters: Vec<(&Linear, Adapter)>,
    training: bool,
) {
    let earlier = survey.layers.iter().filter_map(|(_, layer)| layer.adapter.get());
    let kept: HashSet<_> =
        earlier.flat_map(|adapter| adapter.parameters()).map(|param| param.0.id()).collect();
    for param in module.parameters().iter().filter(|param| !kept.contains(&param.0.id())) {
        param.set_requires_grad(false);
    }
    for (layer, mut adapter) in adapters {
        adapter.set_training(training);
        layer.adapter.update(|_| Some(adapter));
    }
}

#[track_caller]
pub(super) fn merge(module: &dyn AnyModule) -> Result<()> {
    let survey = Survey::of(module);
    let adapted: Vec<_> =
        survey.layers.iter().filter(|(_, layer)| layer.adapter.get().is_some()).collect();
    ensure!(!adapted.is_empty(), Value, "the module has no adapters");
    for (name, layer) in &adapted {
        let is_plain = layer.weight.parametrization().is_none();
        ensure!(is_plain, Unsupported, "the weight of {name:?} is normed; remove that first");
        if let Some(other) =
            survey.other_use(layer, |other| other.adapter.id() == layer.adapter.id())
        {
            return Err(error!(
                Unsupported,
                "the weight of {name:?} is tied to {other}, which would change too"
            ));
        }
    }
    for (_, layer) in adapted {
        // A layer with several names is merged under the first.
        let Some(adapter) = layer.adapter.get() else { continue };
        let delta = if layer.is_transposed { adapter.delta().t() } else { adapter.delta() };
        let was_packed = layer.weight.is_packed() || layer.weight.format().is_some();
        let dtype = layer.weight.0.dtype_for(delta.dtype());
        layer
            .weight
            .update(|weight| *weight = (weight.to_dtype(delta.dtype()) + delta).to_dtype(dtype));
        layer.adapter.update(|_| None);
        if was_packed {
            layer.weight.0.pack(layer.is_transposed)?;
        }
    }
    Ok(())
}

pub(super) fn remove(module: &dyn AnyModule) {
    Survey::of(module).layers.iter().for_each(|(_, layer)| layer.adapter.update(|_| None));
}
