//! What sentence-transformers puts after an encoder: a pooling, and then dense layers and normalisations.

use crate::failure::{ensure, error};
use crate::pretrained::config::Config;
use crate::pretrained::folder::Folder;
use crate::pretrained::source::Source;
use crate::pretrained::weights::Weights;
use railgrad::nn::{Activation, Epilogue};
use railgrad::prelude::*;
use railgrad::{Result, io};
use serde_json::{Value, json};

/// How the states of a sentence's tokens become one.
#[derive(Clone, Copy, Debug)]
enum Pooling {
    First,
    Max,
    Mean,
    /// The sum over the root of the count.
    RootMean,
    /// The mean in which each token is weighted by its position.
    WeightedMean,
    Last,
}

/// Each with its name in newer files, and its switch in older ones. Several are joined in this order.
const POOLINGS: [(&str, &str, Pooling); 6] = [
    ("cls", "pooling_mode_cls_token", Pooling::First),
    ("max", "pooling_mode_max_tokens", Pooling::Max),
    ("mean", "pooling_mode_mean_tokens", Pooling::Mean),
    ("mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens", Pooling::RootMean),
    ("weightedmean", "pooling_mode_weightedmean_tokens", Pooling::WeightedMean),
    ("lasttoken", "pooling_mode_lasttoken", Pooling::Last),
];

/// The activations of a dense layer, by the names of their classes in `torch.nn`.
const ACTIVATIONS: [(&str, Option<Activation>); 6] = [
    ("GELU", Some(Activation::Gelu)),
    ("Identity", None),
    ("ReLU", Some(Activation::Relu)),
    ("SiLU", Some(Activation::Silu)),
    ("Sigmoid", Some(Activation::Sigmoid)),
    ("Tanh", Some(Activation::Tanh)),
];

impl Pooling {
    fn read(config: &mut Config) -> Result<Vec<Self>> {
        let mut switched = Vec::new();
        for (name, switch, _) in POOLINGS {
            switched.extend(config.get(switch, false)?.then(|| Value::from(name)));
        }
        let names = match config.get("pooling_mode", Value::Array(switched))? {
            Value::Array(names) if names.is_empty() => return Ok(vec![Self::Mean]),
            Value::Array(names) => names,
            name => vec![name],
        };
        let known = POOLINGS.map(|(name, ..)| name).join(", ");
        let find = |name: &Value| {
            let found = POOLINGS.iter().find(|(known, ..)| name == known);
            found.map(|row| row.2).ok_or_else(|| config.unimplemented("pooling_mode", name, &known))
        };
        names.iter().map(find).collect()
    }

    /// Pools `states` `[batch, tokens, width]`, but for so many `skipped` tokens at their start.
    fn apply(self, states: &Tensor, skipped: usize) -> Tensor {
        let tokens = states.dim_size(1);
        let skipped = skipped.min(tokens - 1);
        let count = tokens - skipped;
        let states = states.narrow(1, skipped, count);
        match self {
            Self::First => states.select(1, 0),
            Self::Max => states.max_dim(1, false).0,
            Self::Mean => states.mean_dims(1, false),
            Self::RootMean => states.sum_dims(1, false) / (count as f64).sqrt(),
            Self::WeightedMean => {
                let weights = Tensor::arange(skipped as i64 + 1, tokens as i64 + 1, 1);
                let weights = weights.to_dtype(states.dtype()).unsqueeze(1);
                (states * &weights).sum_dims(1, false) / weights.sum()
            }
            Self::Last => states.select(1, -1),
        }
    }
}

/// A step after the pooling: a dense layer, or else a normalisation.
#[derive(Debug, Module)]
struct Step {
    linear: Option<nn::Linear>,
    #[module(skip)]
    activation: Option<Activation>,
    #[module(skip)]
    path: String,
}

impl Step {
    fn forward(&self, x: Tensor) -> Tensor {
        let epilogue = self.activation.into_iter().fold(Epilogue::new(), Epilogue::activation);
        match &self.linear {
            Some(linear) => linear.forward_with(&x, epilogue),
            None => x.normalize(1),
        }
    }

    /// The dense layer in the folder `path`, which takes rows of that `width` and changes it.
    fn dense(source: &Source, mut config: Config, path: &str, width: &mut usize) -> Result<Self> {
        let inputs = config.size("in_features", *width)?;
        config
            .check(inputs == *width, format_args!("it takes {inputs} numbers, but gets {width}"))?;
        *width = config.size("out_features", inputs)?;
        let biased = config.get("bias", true)?;
        let given = config.text("activation_function", "torch.nn.Tanh")?;
        let class = given.strip_prefix("torch.").and_then(|path| path.rsplit('.').next());
        let found = ACTIVATIONS.iter().find(|(name, _)| Some(*name) == class);
        let &(_, activation) = found.ok_or_else(|| {
            let known = ACTIVATIONS.map(|(name, _)| name).join(", ");
            config.unimplemented("activation_function", &given, &known)
        })?;
        config.only("module_input_name", "sentence_embedding")?;
        config.only("module_output_name", "sentence_embedding")?;
        config.refuse_the_rest()?;
        let files = weight_files(path);
        let found = source.first_of(&files.each_ref().map(String::as_str))?;
        let (_, file) = found.ok_or_else(|| error!(Io, "it has no {}", files.join(" or ")))?;
        let mut weights = Weights::from(io::load(file)?);
        let linear = weights.linear("linear", [inputs, *width], biased);
        let linear = linear.and_then(|linear| weights.finish().map(|()| linear));
        let linear = linear.map_err(|error| error.context(path))?;
        Ok(Self { linear: Some(linear), activation, path: path.into() })
    }
}

/// Where a dense layer's weights are, or else were in older releases.
fn weight_files(path: &str) -> [String; 2] {
    ["model.safetensors", "pytorch_model.bin"].map(|name| format!("{path}/{name}"))
}

/// An entry of `modules.json`.
pub(super) struct Entry {
    /// The name of its class, without the path that has changed between releases.
    pub kind: String,
    pub path: String,
}

impl Entry {
    /// All that `modules.json` lists, if the model has that file.
    pub fn read_all(source: &Source) -> Result<Option<Vec<Self>>> {
        let read = |module: &Value| {
            let mut module = Config::new("modules.json", module.clone())?;
            let kind: String = module.required("type")?;
            let path = kind.strip_prefix("sentence_transformers.");
            let kind = path.and_then(|path| path.rsplit('.').next()).unwrap_or(&kind).into();
            Ok(Self { kind, path: module.text("path", "")? })
        };
        let list = source.optional_json("modules.json")?;
        list.map(|list| list.as_array().into_iter().flatten().map(read).collect()).transpose()
    }
}

/// All that follows the encoder.
#[derive(Debug, Module)]
pub(super) struct Modules {
    #[module(flatten)]
    steps: Vec<Step>,
    #[module(skip)]
    poolings: Vec<Pooling>,
    /// Whether the tokens of a prompt are pooled too.
    #[module(skip)]
    pub includes_prompt: bool,
    /// The size of an embedding.
    #[module(skip)]
    pub width: usize,
    /// The files that describe all this, by their paths.
    #[module(skip)]
    files: Vec<(String, Value)>,
}

impl Modules {
    /// The embeddings `[batch, width]` of `states` `[batch, tokens, width]`, whose first tokens are `skipped`.
    pub fn forward(&self, states: &Tensor, skipped: usize) -> Tensor {
        let pooled: Vec<_> = self.poolings.iter().map(|it| it.apply(states, skipped)).collect();
        // This copies even a lone view, which would keep all the states alive.
        let pooled = Tensor::cat(&pooled, 1);
        self.steps.iter().fold(pooled, |x, step| step.forward(x))
    }

    /// The mean at unit length, of states of that `width`.
    pub fn unit_mean(width: usize) -> Self {
        let entries = [("Transformer", ""), ("Pooling", "1_Pooling"), ("Normalize", "2_Normalize")];
        let entries = entries.map(|(kind, path)| Entry { kind: kind.into(), path: path.into() });
        let pooling = json!({"word_embedding_dimension": width, "pooling_mode_mean_tokens": true});
        Self {
            steps: vec![Step { linear: None, activation: None, path: String::new() }],
            poolings: vec![Pooling::Mean],
            includes_prompt: true,
            width,
            files: vec![("1_Pooling/config.json".into(), pooling), listing(&entries)],
        }
    }

    /// Checks that the `entries` are of the kinds that are implemented, in their order.
    pub fn check(entries: &[Entry]) -> Result<()> {
        let kinds: Vec<_> = entries.iter().map(|entry| entry.kind.as_str()).collect();
        let steps = kinds.strip_prefix(&["Transformer", "Pooling"]);
        ensure!(
            steps.is_some_and(|steps| steps.iter().all(|it| ["Dense", "Normalize"].contains(it))),
            Unsupported,
            "modules.json: {kinds:?} is not implemented, only a Transformer, a Pooling, and then any of Dense and Normalize"
        );
        Ok(())
    }

    /// Those that the [checked](Self::check) `entries` list, for states of that `width`.
    pub fn load(source: &Source, entries: &[Entry], width: usize) -> Result<Self> {
        let mut files = vec![listing(entries)];
        let mut config_of = |entry: &Entry| {
            let name = format!("{}/config.json", entry.path);
            source
                .config(&name)
                .inspect(|config| files.push((name.clone(), config.to_object().into())))
        };
        let mut config = config_of(&entries[1])?;
        let poolings = Pooling::read(&mut config)?;
        let includes_prompt = config.get("include_prompt", true)?;
        config.skip("embedding_dimension word_embedding_dimension");
        config.finish_strictly()?;
        let mut width = width * poolings.len();
        let step = |entry: &Entry| match entry.kind.as_str() {
            "Dense" => Step::dense(source, config_of(entry)?, &entry.path, &mut width),
            _ => Ok(Step { linear: None, activation: None, path: String::new() }),
        };
        let steps = entries[2..].iter().map(step).collect::<Result<_>>()?;
        Ok(Self { steps, poolings, includes_prompt, width, files })
    }

    pub fn save(&self, folder: &Folder) -> Result<()> {
        self.files.iter().try_for_each(|(name, json)| folder.write_json(name, json))?;
        for step in self.steps.iter().filter(|step| step.linear.is_some()) {
            let files = weight_files(&step.path);
            // A save would follow a link.
            files.iter().try_for_each(|name| folder.remove(name))?;
            let metadata = [("format".into(), "pt".into())].into();
            io::safetensors::save(folder.target(&files[0])?, &step.state_dict(), &metadata)?;
        }
        Ok(())
    }
}

/// The `modules.json` for `entries` whose encoder is saved in the model's own folder. Every release
/// reads these names of the classes.
fn listing(entries: &[Entry]) -> (String, Value) {
    let module = |(index, Entry { kind, path }): (usize, &Entry)| {
        let kind = format!("sentence_transformers.models.{kind}");
        let path = if index == 0 { "" } else { path };
        json!({"idx": index, "name": index.to_string(), "path": path, "type": kind})
    };
    ("modules.json".into(), entries.iter().enumerate().map(module).collect())
}
