//! A vector for each sentence, as sentence-transformers makes it.

mod modules;

use super::batching::{self, Limit, numbered};
use crate::failure::{ensure, error};
use crate::pretrained::config::Config;
use crate::pretrained::folder::Folder;
use crate::pretrained::job::{ENCODERS, Job};
use crate::pretrained::json::Object;
use crate::pretrained::source::Source;
use crate::{Bert, Tokenizer};
use modules::{Entry, Modules};
use railgrad::Result;
use railgrad::prelude::*;
use serde_json::json;
use std::collections::BTreeMap;
use std::path::Path;

/// The file of settings for the whole model.
const GENERAL: &str = "config_sentence_transformers.json";

/// The architectures whose answer comes from a head that no pipeline runs.
const OTHER_TASKS: [&str; 2] = ["ForMultipleChoice", "ForNextSentencePrediction"];

/// A [`Bert`] with its tokenizer and its pooling. It is a [`Module`] with the encoder's weights, and
/// those of any dense layers after the pooling.
#[derive(Debug, Module)]
#[doc(alias("SentenceTransformer"))]
pub struct SentenceEncoder {
    /// The network.
    #[module(flatten)]
    pub model: Bert,
    /// What turns text into its ids.
    #[module(skip)]
    pub tokenizer: Tokenizer,
    modules: Modules,
    #[module(skip)]
    general: General,
    #[module(skip)]
    limit: Limit,
}

/// What [`GENERAL`] says.
#[derive(Clone, Debug)]
struct General {
    prompts: BTreeMap<String, String>,
    default_prompt: String,
    /// The numbers that an embedding is cut to.
    max_width: usize,
    published: Object,
}

impl General {
    fn read(source: &Source) -> Result<Self> {
        let mut config = source.config_or_empty(GENERAL)?;
        let published = config.to_object();
        let kind = config.text("model_type", "SentenceTransformer")?;
        if kind != "SentenceTransformer" {
            return Err(wrong_model(format_args!("a {kind}")));
        }
        let prompts: BTreeMap<String, Option<String>> = config.get("prompts", BTreeMap::new())?;
        let prompts = prompts.into_iter().map(|(name, text)| (name, text.unwrap_or_default()));
        let prompts: BTreeMap<_, _> = prompts.collect();
        let name: Option<String> = config.optional("default_prompt_name")?;
        let default_prompt = name.map_or(Some(String::new()), |name| prompts.get(&name).cloned());
        config
            .check(default_prompt.is_some(), "`default_prompt_name` is not among the `prompts`")?;
        let is_cut = config.has("truncate_dim");
        Ok(Self {
            prompts,
            default_prompt: default_prompt.unwrap_or_default(),
            max_width: if is_cut { config.size("truncate_dim", 1)? } else { usize::MAX },
            published,
        })
    }
}

fn wrong_model(what: impl std::fmt::Display) -> railgrad::Error {
    error!(
        Unsupported,
        "it is {what}, and not a sentence encoder; `Bert::from_pretrained` gives the encoder under it"
    )
}

/// Refuses a model whose `config` says that it is for another job.
fn check_job(config: &Config) -> Result<()> {
    Job::EmbedText.check(config)?;
    let named: Vec<String> = config.clone().get("architectures", Vec::new())?;
    let other = named.iter().find(|name| OTHER_TASKS.iter().any(|end| name.ends_with(end)));
    other.map_or(Ok(()), |name| Err(wrong_model(format_args!("a {name}"))))
}

/// The folder of the encoder, where that is not the model's own, as it was not before sentence-transformers 2.
fn encoder_folder(
    source: &Source,
    entries: Option<&[Entry]>,
) -> Result<Option<railgrad_hub::Source>> {
    let first = entries.and_then(<[_]>::first).filter(|entry| !entry.path.is_empty());
    let Some(Entry { path, .. }) = first else { return Ok(None) };
    ensure!(
        source.is_local(),
        Unsupported,
        "modules.json: an encoder in the folder `{path}` is not implemented for downloads; fetch the model, and give its folder"
    );
    let config = source.file(&format!("{path}/config.json"))?;
    Ok(config.parent().map(railgrad_hub::Source::folder))
}

impl SentenceEncoder {
    /// The model in a folder, or of a name such as `sentence-transformers/all-MiniLM-L6-v2`; see
    /// [Loading](crate#loading). It pools, projects and normalises as its `modules.json` says. Without
    /// that file it gives the mean of the tokens, at unit length.
    ///
    /// # Errors
    /// Also if the model is for another job, as a cross-encoder or a tagger is.
    pub fn from_pretrained(model: impl AsRef<Path>) -> Result<Self> {
        Source::load(model.as_ref(), Self::load)
    }

    fn load(whole: &Source) -> Result<Self> {
        let entries = Entry::read_all(whole)?;
        let entries = entries.as_deref();
        let apart = encoder_folder(whole, entries)?;
        let source = &Source(apart.as_ref().unwrap_or(whole));
        let config = source.config("config.json")?;
        config.family(&ENCODERS, "embed sentences")?;
        // One that lists a pooling is for this job, whichever architecture it was tuned from.
        if !entries.into_iter().flatten().any(|entry| entry.kind == "Pooling") {
            check_job(&config)?;
        }
        let general = General::read(whole)?;
        entries.into_iter().try_for_each(Modules::check)?;

        let mut own = source.config_or_empty("sentence_bert_config.json")?;
        let stated = own.positive("max_seq_length", Limit::of_tokenizer(source)?)?;
        let lowercases = own.get("do_lower_case", false)?;
        own.only("transformer_task", "feature-extraction")?;
        own.only("module_output_name", "token_embeddings")?;
        let of_text = json!({"method": "forward", "method_output_name": "last_hidden_state"});
        own.only("modality_config", json!({"text": of_text}))?;
        own.skip("backend unpad_inputs");
        own.refuse_the_rest()?;
        let tokenizer = Tokenizer::load(source)?;
        let tokenizer = if lowercases { tokenizer.lowercasing()? } else { tokenizer };

        let model = Bert::load(source, config)?;
        let modules = match (entries, model.task_tensor()) {
            (Some(entries), _) => Modules::load(whole, entries, model.width())?,
            (None, None) => Modules::unit_mean(model.width()),
            (None, Some(name)) => {
                return Err(wrong_model(format_args!("a model with a head for a task (`{name}`)")));
            }
        };
        Ok(Self { limit: Limit::new(&model, stated), model, tokenizer, modules, general })
    }

    /// Writes a folder that loads again, here and in sentence-transformers; see [Saving](crate#saving).
    pub fn save_pretrained(&self, folder: impl AsRef<Path>) -> Result<()> {
        self.model.save_pretrained(&folder)?;
        self.tokenizer.save_pretrained(&folder)?;
        Folder::save(folder.as_ref(), |folder| {
            if !self.general.published.is_empty() {
                folder.write_json(GENERAL, &self.general.published.clone().into())?;
            }
            self.modules.save(folder)
        })
    }

    /// Whether a sentence past [`max_tokens`](Self::max_tokens) is cut short, as it is in
    /// sentence-transformers. Otherwise, which is the default, it is an error.
    #[must_use]
    pub fn truncate(mut self, truncate: bool) -> Self {
        self.limit.truncates = truncate;
        self
    }

    /// The most tokens in a sentence, the special ones and a prompt's included.
    pub fn max_tokens(&self) -> usize {
        self.limit.max_tokens
    }

    /// The prompts that the model was trained with, by names such as `query` and `document`.
    pub fn prompts(&self) -> &BTreeMap<String, String> {
        &self.general.prompts
    }

    /// The embeddings `[sentences, width]`, in the sentences' order, each after the model's default
    /// prompt if it has one. They are computed in batches of bounded size, and are tracked only in
    /// training mode.
    ///
    /// # Errors
    /// If a sentence is too long, and is not to be [truncated](Self::truncate).
    #[doc(alias("encode"))]
    pub fn embed(&self, sentences: &[impl AsRef<str>]) -> Result<Tensor> {
        self.embed_with_prompt(&self.general.default_prompt, sentences)
    }

    /// The same, with the text `prompt` before each sentence in place of the default, such as one of
    /// the model's [`prompts`](Self::prompts).
    pub fn embed_with_prompt(&self, prompt: &str, sentences: &[impl AsRef<str>]) -> Result<Tensor> {
        self.run(prompt, &mut sentences.iter().map(AsRef::as_ref))
    }

    fn run(&self, prompt: &str, sentences: &mut dyn Iterator<Item = &str>) -> Result<Tensor> {
        let Self { model, tokenizer, modules, general, limit } = self;
        let skipped = match modules.includes_prompt || prompt.is_empty() {
            true => 0,
            false => tokenizer.tokenize(prompt)?.place_of(0).end,
        };
        let fit = |it| limit.fit(model, tokenizer, tokenizer.tokenize(&[prompt, it].concat())?);
        let width = modules.width.min(general.max_width);
        let embed = |states: &Tensor| modules.forward(states, skipped).narrow(1, 0, width);
        batching::rows(model, numbered("sentence", sentences.map(fit)), embed, width)
    }
}
