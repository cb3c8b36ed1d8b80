//! What a network keeps of the checkpoint that it came from, to be saved as one again.

use crate::failure::{ensure, in_file};
use crate::pretrained::files::Files;
use crate::pretrained::folder::Folder;
use crate::pretrained::json::Object;
use crate::pretrained::weights;
use railgrad::nn::{Embedding, Linear};
use railgrad::{DType, Result, StateDict, io};
use serde_json::json;
use std::path::Path;
use std::sync::Arc;
use std::{fmt, fs};

/// `config.json` as it was loaded, and the files beside it.
#[derive(Clone)]
pub(crate) struct Origin {
    config: Arc<Object>,
    files: Arc<Files>,
}

impl Origin {
    pub fn new(config: Object, files: Files) -> Self {
        Self { config: Arc::new(config), files: Arc::new(files) }
    }

    pub fn config(&self) -> Object {
        Object::clone(&self.config)
    }

    /// The same, without what was said of the job that an encoder had before it got a new head.
    pub fn for_new_head(&self) -> Self {
        const OF_THE_JOB: [&str; 5] = [
            "_num_labels",
            "finetuning_task",
            "problem_type",
            "sbert_ce_default_activation_function",
            "sentence_transformers",
        ];
        let mut config = self.config();
        config.retain(|key, _| !OF_THE_JOB.contains(&key.as_str()));
        Self::new(config, Files::clone(&self.files).without_modules())
    }

    /// Saves the `weights`, the `config` that describes them, and the other files.
    pub fn save(&self, path: &Path, weights: &StateDict, mut config: Object) -> Result<()> {
        check_is_plain(weights)?;
        // The code that it names stays behind, and is not what these weights were run with.
        config.remove("auto_map");
        if config.contains_key("model_type") {
            let dtype = exact_dtype(weights);
            config.entry("torch_dtype").and_modify(|old| *old = dtype.into());
            config.insert("dtype".into(), dtype.into());
        }
        Folder::save(path, |folder| {
            // New weights must not end up beside a config that cannot be replaced.
            folder.target("config.json")?;
            save_weights(folder, weights)?;
            folder.write_json("config.json", &config.into())?;
            self.files.save(folder)?;
            let names = folder.names()?;
            let mut stale = names.iter().filter(|name| weights::is_superseded(name));
            stale.try_for_each(|name| folder.remove(name))
        })
    }

    /// Saves a language model of that `architecture`, whose `head` may be its `table` of tokens.
    pub fn save_language_model(
        &self,
        path: &Path,
        architecture: &str,
        mut weights: StateDict,
        (table, head): (&Embedding, &Linear),
    ) -> Result<()> {
        let is_tied = head.weight.is_tied_to(&table.weight);
        if is_tied {
            weights.remove("lm_head.weight");
        }
        let mut config = self.config();
        config.insert("architectures".into(), json!([architecture]));
        config.insert("tie_word_embeddings".into(), is_tied.into());
        self.save(path, &weights, config)
    }
}

impl fmt::Debug for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Origin").finish_non_exhaustive()
    }
}

/// Refuses weights with parts that a loader would pass over or has no place for.
fn check_is_plain(weights: &StateDict) -> Result<()> {
    for name in weights.keys() {
        ensure!(
            !name.ends_with(".lora_A.weight"),
            Unsupported,
            "`{name}` belongs to an adapter; call `merge_lora` first, or save it with `save_lora`"
        );
        ensure!(
            !name.contains(".parametrizations."),
            Unsupported,
            "`{name}` belongs to a normed weight; call `nn::remove_parametrizations` first"
        );
    }
    Ok(())
}

fn save_weights(folder: &Folder, weights: &StateDict) -> Result<()> {
    let path = folder.target(weights::FILES[0])?;
    // A save follows a link, and those in a copy of a snapshot lead into the cache.
    if path.is_symlink() {
        fs::remove_file(&path).map_err(in_file(&path))?;
    }
    io::safetensors::save(path, weights, &[("format".into(), "pt".into())].into())
}

/// PyTorch's name of the narrowest dtype that holds all `weights`, since transformers casts each to it.
fn exact_dtype(weights: &StateDict) -> &'static str {
    let floats = || weights.values().map(|tensor| tensor.dtype()).filter(|dtype| dtype.is_float());
    if floats().any(|dtype| dtype == DType::F64) {
        "float64"
    } else if floats().all(|dtype| dtype == DType::BF16) {
        "bfloat16"
    } else if floats().all(|dtype| dtype == DType::F16) {
        "float16"
    } else {
        "float32"
    }
}
