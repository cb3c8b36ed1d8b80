//! Adapters as the folder that Python's `peft` reads and writes.

use super::config::{self, Config};
use super::{Adapter, Survey, install, sizes};
use crate::backend::{ensure, error};
use crate::io::{self, file};
use crate::nn::state::{cells, same_values, stage};
use crate::nn::visit::{AnyModule, is_training};
use crate::nn::{Linear, LoadOptions, Module, names};
use crate::{Result, StateDict, Tensor};
use std::collections::HashSet;
use std::io::Read;
use std::path::Path;

const CONFIG: &str = "adapter_config.json";

/// The files that may hold the tensors, in the order in which they are looked for.
const WEIGHTS: [&str; 2] = ["adapter_model.safetensors", "adapter_model.bin"];

/// What peft puts before the base model's names.
const PREFIX: &str = "base_model.model.";

/// Where peft moves the weight and the bias of an adapted layer.
const BASE_LAYER: &str = "base_layer";

const FACTORS: [&str; 2] = ["lora_A.weight", "lora_B.weight"];

pub(in crate::nn) fn save(module: &dyn AnyModule, folder: &Path) -> Result<()> {
    let survey = Survey::of(module);
    let adapted =
        survey.layers.iter().filter_map(|(name, layer)| Some((name, layer, layer.adapter.get()?)));
    let adapted: Vec<_> = adapted.collect();
    ensure!(!adapted.is_empty(), Value, "the module has no adapters");
    let mut tensors = StateDict::new();
    let mut factors = HashSet::new();
    for (name, _, adapter) in &adapted {
        factors.extend(adapter.parameters().iter().map(|param| param.0.id()));
        for (factor, param) in FACTORS.iter().zip([&adapter.down, &adapter.up]) {
            tensors.insert(format!("{PREFIX}{}", names::join(name, factor)), param.get().detach());
        }
    }
    // What else has been learned, such as a new head, would otherwise be lost.
    for (name, param) in module.named_parameters() {
        if param.requires_grad() && !factors.contains(&param.0.id()) {
            let (parent, own) = names::split(&name);
            let is_moved = adapted.iter().any(|(layer, ..)| *layer == parent);
            let name =
                if is_moved { names::join(parent, &format!("{BASE_LAYER}.{own}")) } else { name };
            tensors.insert(format!("{PREFIX}{name}"), param.get().detach());
        }
    }
    let is_transposed = adapted.iter().all(|(_, layer, _)| layer.is_transposed);
    let adapters: Vec<_> =
        adapted.iter().map(|(name, _, adapter)| (name.as_str(), &**adapter)).collect();
    let config = config::describe(&adapters, is_transposed);
    io::safetensors::save(
        folder.join(WEIGHTS[0]),
        &tensors,
        &[("format".into(), "pt".into())].into(),
    )?;
    file::save(&folder.join(CONFIG), |writer| Ok(writeln!(writer, "{config:#}")?))
}

pub(in crate::nn) fn load(module: &dyn AnyModule, folder: &Path) -> Result<()> {
    let config = file::load(&folder.join(CONFIG), |mut file| {
        let mut text = Vec::new();
        file.read_to_end(&mut text)?;
        Config::parse(&text)
    })?;
    let found = WEIGHTS.into_iter().find(|name| folder.join(name).exists());
    let tensors = io::load(folder.join(found.unwrap_or(WEIGHTS[0])))?;
    let mut tensors: StateDict =
        tensors.into_iter().map(|(name, x)| (own_name(&name), x)).collect();

    let survey = Survey::of(module);
    let mut adapters = Vec::new();
    for (name, layer) in &survey.layers {
        match FACTORS.map(|factor| tensors.remove(&names::join(name, factor))) {
            [Some(down), Some(up)] => {
                adapters.push((layer, adapter(name, layer, [down, up], &config)?))
            }
            [None, None] => {}
            _ => {
                return Err(error!(Format, "the adapter of {name:?} lacks one of its two factors"));
            }
        }
    }
    let cells = cells(module)?;
    if let Some(name) = tensors.keys().find(|name| !cells.contains_key(*name)) {
        let layer = name.split_once(".lora_").map_or(name.as_str(), |(layer, _)| layer);
        let nearest = names::nearest(layer, survey.layers.iter().map(|(name, _)| name.as_str()));
        return Err(error!(
            Value,
            "the module has no place for {name}; of its linear layers, {nearest}"
        ));
    }
    ensure!(!adapters.is_empty(), Format, "the folder holds no adapter");

    let names_of = |name: &str| survey.params.get(&cells[name].cell.id()).into_iter().flatten();
    let saves_modules = config.has("modules_to_save");
    // peft also saves a table or a head that it has not learned.
    tensors.retain(|name, tensor| {
        saves_modules && names_of(name).count() == 1
            || !same_values(&cells[name].cell.value().to_dtype(tensor.dtype()), tensor)
    });
    for name in tensors.keys().filter(|_| saves_modules) {
        if let Some(other) = names_of(name).find(|other| !tensors.contains_key(*other)) {
            let cause = format!("`modules_to_save` unties {name} from {other}");
            return Err(error!(Unsupported, "{cause}, which is not implemented"));
        }
    }
    stage(module, &tensors, LoadOptions::new().strict(false))?.commit();
    install(module, &survey, adapters, is_training(module).unwrap_or(false));
    let loaded: HashSet<_> = tensors.keys().map(|name| cells[name].cell.id()).collect();
    for param in module.parameters().iter().filter(|param| loaded.contains(&param.0.id())) {
        param.set_requires_grad(true);
    }
    Ok(())
}

/// A name of peft's as the module has it.
fn own_name(name: &str) -> String {
    let parts = name.strip_prefix(PREFIX).unwrap_or(name).split('.');
    parts.filter(|part| *part != BASE_LAYER).collect::<Vec<_>>().join(".")
}

fn adapter(name: &str, layer: &Linear, factors: [Tensor; 2], config: &Config) -> Result<Adapter> {
    let [inputs, outputs] = sizes(name, layer)?;
    let [down, up] = &factors;
    let rank = down.dims().first().copied().unwrap_or(0);
    ensure!(
        down.dims() == [rank, inputs] && up.dims() == [outputs, rank],
        Shape,
        "factors of shapes {} and {} do not fit {name:?}, which maps {inputs} features to {outputs}",
        down.shape(),
        up.shape()
    );
    let are_floats = down.dtype().is_float() && up.dtype().is_float();
    ensure!(are_floats, DType, "the factors of {name:?} are not floats");
    Ok(Adapter::new(factors, layer.weight.dtype(), config.settings(name, rank)?))
}
