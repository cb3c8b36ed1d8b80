//! A vector for each sentence, as sentence-transformers makes it.

use crate::config::Config;
use crate::failure::{ensure, error};
use crate::source::Source;
use crate::tokenizer::check_ids;
use crate::{Bert, Tokenizer};
use railgrad::Result;
use railgrad::prelude::*;
use serde_json::Value;
use std::path::Path;

/// How the states of a sentence's tokens become one.
#[derive(Clone, Copy, Debug)]
enum Pooling {
    First,
    Max,
    Mean,
    /// The sum over the root of the count.
    RootMean,
}

/// Each with its name in newer files, and its switch in older ones.
const POOLINGS: [(&str, &str, Pooling); 4] = [
    ("cls", "pooling_mode_cls_token", Pooling::First),
    ("max", "pooling_mode_max_tokens", Pooling::Max),
    ("mean", "pooling_mode_mean_tokens", Pooling::Mean),
    ("mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens", Pooling::RootMean),
];

impl Pooling {
    fn read(mut config: Config) -> Result<Self> {
        let mut chosen = Vec::new();
        for (name, switch, _) in POOLINGS {
            chosen.extend(config.get(switch, name == "mean")?.then_some(name));
        }
        config.refuse("pooling_mode_lasttoken pooling_mode_weightedmean_tokens")?;
        config.skip("embedding_dimension include_prompt word_embedding_dimension");
        let pooling = config.choice(
            "pooling_mode",
            &chosen.join(" and "),
            &POOLINGS.map(|(name, _, it)| (name, it)),
        )?;
        config.finish_strictly().map(|()| pooling)
    }

    /// Pools `states` `[batch, tokens, width]` where the `mask` `[batch, tokens, 1]` is true.
    fn apply(self, states: Tensor, mask: &Tensor) -> Tensor {
        let count = mask.sum_dims(1, false).to_dtype(states.dtype());
        match self {
            Self::First => states.select(1, 0),
            Self::Max => mask.where_cond(states, f64::NEG_INFINITY).max_dim(1, false).0,
            Self::Mean => (states * mask).sum_dims(1, false) / count,
            Self::RootMean => (states * mask).sum_dims(1, false) / count.sqrt(),
        }
    }
}

/// The pooling that `modules.json` lists, and whether a normalisation follows it.
fn read_modules(source: &Source, list: Value) -> Result<(Pooling, bool)> {
    let (mut kinds, mut paths) = (Vec::new(), Vec::new());
    for module in list.as_array().into_iter().flatten() {
        let mut module = Config::new("modules.json", module.clone())?;
        let kind: String = module.required("type")?;
        let own =
            kind.strip_prefix("sentence_transformers.").and_then(|path| path.rsplit('.').next());
        kinds.push(own.unwrap_or(&kind).to_owned());
        paths.push(module.text("path", "")?);
    }
    let normalizes = kinds == ["Transformer", "Pooling", "Normalize"];
    ensure!(
        (normalizes || kinds == ["Transformer", "Pooling"]) && paths[0].is_empty(),
        Unsupported,
        "modules.json: {kinds:?} in {paths:?} is not implemented, only a Transformer in the \
         model's own folder, a Pooling and perhaps a Normalize"
    );
    let mut general = source.config_or_empty("config_sentence_transformers.json")?;
    general.refuse("default_prompt_name truncate_dim")?;
    Ok((Pooling::read(source.config(&format!("{}/config.json", paths[1]))?)?, normalizes))
}

/// A [`Bert`] with its tokenizer and its pooling. It is a [`Module`] with the encoder's weights.
#[derive(Debug, Module)]
pub struct SentenceEncoder {
    /// The network.
    #[module(flatten)]
    pub model: Bert,
    /// What turns text into its ids.
    #[module(skip)]
    pub tokenizer: Tokenizer,
    #[module(skip)]
    settings: Settings,
}

#[derive(Clone, Copy, Debug)]
struct Settings {
    pooling: Pooling,
    normalizes: bool,
    lowercases: bool,
    max_tokens: usize,
    truncates: bool,
}

impl SentenceEncoder {
    /// The model in a folder, or of a name such as `sentence-transformers/all-MiniLM-L6-v2`; see
    /// [Loading](crate#loading). It pools and normalises as its `modules.json` says. Without that
    /// file it gives the mean of the tokens, at unit length.
    pub fn from_pretrained(model: impl AsRef<Path>) -> Result<Self> {
        Source::load(model.as_ref(), Self::load)
    }

    fn load(source: &Source) -> Result<Self> {
        let config = source.config("config.json")?;
        config.family(&["bert"], "embed sentences")?;
        let modules = source.optional_json("modules.json")?.map(|list| read_modules(source, list));
        let (pooling, normalizes) = modules.transpose()?.unwrap_or((Pooling::Mean, true));
        let mut of_tokenizer = source.config_or_empty("tokenizer_config.json")?;
        of_tokenizer.only("truncation_side", "right")?;
        of_tokenizer.only("padding_side", "right")?;
        let mut own = source.config_or_empty("sentence_bert_config.json")?;
        // Where there is no limit, this is 1e30.
        let max_tokens =
            own.positive("max_seq_length", of_tokenizer.positive("model_max_length", f64::MAX)?)?;
        let lowercases = own.get("do_lower_case", false)?;
        own.refuse("config_args model_args tokenizer_args")?;
        own.only("transformer_task", "feature-extraction")?;
        own.only("module_output_name", "token_embeddings")?;
        own.skip("modality_config");
        own.warn_of_the_rest();
        let (tokenizer, model) = (Tokenizer::load(source)?, Bert::load(source, config)?);
        let max_tokens = model.context().min(max_tokens as usize);
        Ok(Self {
            model,
            tokenizer,
            settings: Settings { pooling, normalizes, lowercases, max_tokens, truncates: false },
        })
    }

    /// Whether a sentence past [`max_tokens`](Self::max_tokens) loses its end, as it does in
    /// sentence-transformers. Otherwise, which is the default, it is an error.
    #[must_use]
    pub fn truncate(mut self, truncate: bool) -> Self {
        self.settings.truncates = truncate;
        self
    }

    /// The most tokens in a sentence, the special ones included.
    pub fn max_tokens(&self) -> usize {
        self.settings.max_tokens
    }

    /// The embeddings `[sentences, width]`, computed as one padded batch. They are tracked, for
    /// fine-tuning, so call it under [`no_grad`] otherwise.
    ///
    /// # Errors
    /// If a sentence is too long, and is not to be [truncated](Self::truncate).
    pub fn embed(&self, sentences: &[impl AsRef<str>]) -> Result<Tensor> {
        let mut rows = Vec::new();
        for (sentence, number) in sentences.iter().zip(1..) {
            let ids = self.ids(sentence.as_ref());
            rows.push(ids.map_err(|error| error.context(format_args!("sentence {number}")))?);
        }
        self.embed_ids(rows)
    }

    fn ids(&self, sentence: &str) -> Result<Vec<i64>> {
        let Settings { lowercases, max_tokens, truncates, .. } = self.settings;
        let text = if lowercases { &sentence.to_lowercase() } else { sentence };
        let ids = self.tokenizer.ids(
            text.trim(),
            true,
            if truncates { max_tokens } else { usize::MAX },
        )?;
        check_ids(&ids, self.model.vocabulary())?;
        match ids.len() {
            0 => Err(error!(Value, "it has no tokens")),
            len if len <= max_tokens => Ok(ids),
            len => Err(error!(
                Value,
                "too long: its {len} tokens are past the model's context of {max_tokens}; shorten it, or ask to truncate"
            )),
        }
    }

    fn embed_ids(&self, mut rows: Vec<Vec<i64>>) -> Result<Tensor> {
        let Some(longest) = rows.iter().map(Vec::len).max() else {
            return Tensor::try_zeros([0, self.model.width()]);
        };
        let is_padded = rows.iter().any(|row| row.len() < longest);
        rows.iter_mut().for_each(|row| row.resize(longest, -1));
        let ids = Tensor::from_vec(rows.concat(), [rows.len(), longest])?;
        let mask = ids.ge(0);
        let states = self.model.hidden_states(&ids.clamp_min(0), is_padded.then_some(&mask), None);
        let pooled = self.settings.pooling.apply(states, &mask.unsqueeze(2));
        Ok(if self.settings.normalizes { pooled.normalize(1) } else { pooled })
    }
}
