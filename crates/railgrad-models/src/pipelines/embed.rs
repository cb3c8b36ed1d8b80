//! A vector for each sentence, as sentence-transformers makes it.

use crate::failure::{ensure, error};
use crate::pretrained::config::Config;
use crate::pretrained::folder::Folder;
use crate::pretrained::job::Job;
use crate::pretrained::source::Source;
use crate::text::tokenizer::check_ids;
use crate::{Bert, Tokenizer};
use railgrad::Result;
use railgrad::autograd::NoGradTrack;
use railgrad::prelude::*;
use serde_json::{Value, json};
use std::cmp::Reverse;
use std::iter::repeat;
use std::path::Path;

/// The most tokens in a batch, padding included. More are hardly faster, and take more memory.
const BATCH_TOKENS: usize = 2048;

/// The most padding in a batch. Less wastes less work, but makes smaller products, which are slower.
const BATCH_PADDING: usize = 128;

/// The architectures whose answer comes from a head and not from the states, with what each is.
const TASKS: [(&str, &str); 5] = [
    ("BertForMultipleChoice", "a model that picks among choices"),
    ("BertForNextSentencePrediction", "a classifier of sentence pairs"),
    ("BertForQuestionAnswering", "a model for question answering"),
    ("BertForSequenceClassification", "a cross-encoder (reranker) or text classifier"),
    ("BertForTokenClassification", "a token classifier (tagger)"),
];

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
            chosen.extend(config.get(switch, false)?.then_some(name));
        }
        if chosen.is_empty() {
            chosen.push("mean");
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
            // A view would keep all the states alive.
            Self::First => states.index_select(1, &Tensor::from([0])).squeeze_dims(1),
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
    Ok((Pooling::read(source.config(&format!("{}/config.json", paths[1]))?)?, normalizes))
}

fn wrong_model(what: impl std::fmt::Display) -> railgrad::Error {
    error!(
        Unsupported,
        "it is {what}, and not a sentence encoder; `Bert::from_pretrained` gives the encoder under it"
    )
}

/// Refuses a model whose files say that it is for another task. One that lists a pooling is for
/// this one, whichever architecture it was tuned from.
fn check_task(source: &Source, mut config: Config, modules: Option<&Value>) -> Result<()> {
    let is_pooling =
        |module: &Value| module["type"].as_str().is_some_and(|it| it.ends_with(".Pooling"));
    let pools = modules.and_then(Value::as_array).is_some_and(|list| list.iter().any(is_pooling));
    if !pools {
        Job::EmbedText.check(&config)?;
    }
    let named: Vec<String> = config.get("architectures", Vec::new())?;
    let task = TASKS.iter().find(|(name, _)| named.iter().any(|other| other == name));
    if !pools && let Some((name, what)) = task {
        return Err(wrong_model(format_args!("a {name}, {what}")));
    }
    let mut general = source.config_or_empty("config_sentence_transformers.json")?;
    match general.text("model_type", "SentenceTransformer")?.as_str() {
        "SentenceTransformer" => general.refuse("default_prompt_name truncate_dim"),
        other => Err(wrong_model(format_args!("a {other}"))),
    }
}

/// The leading sentences of `sorted`, which has the longest first, that make one batch.
fn batch_len(sorted: &[(usize, Vec<i64>)]) -> usize {
    let longest = sorted[0].1.len();
    let mut padding = 0;
    let fitting = sorted.iter().take(BATCH_TOKENS / longest).take_while(|(_, ids)| {
        padding += longest - ids.len();
        padding <= BATCH_PADDING
    });
    fitting.count().max(1)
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
    has_modules: bool,
    max_tokens: usize,
    truncates: bool,
}

impl SentenceEncoder {
    /// The model in a folder, or of a name such as `sentence-transformers/all-MiniLM-L6-v2`; see
    /// [Loading](crate#loading). It pools and normalises as its `modules.json` says. Without that
    /// file it gives the mean of the tokens, at unit length.
    ///
    /// # Errors
    /// Also if the model is for another task, as a cross-encoder or a tagger is.
    pub fn from_pretrained(model: impl AsRef<Path>) -> Result<Self> {
        Source::load(model.as_ref(), Self::load)
    }

    fn load(source: &Source) -> Result<Self> {
        let config = source.config("config.json")?;
        config.family(&["bert"], "embed sentences")?;
        let modules = source.optional_json("modules.json")?;
        check_task(source, config.clone(), modules.as_ref())?;
        let has_modules = modules.is_some();
        let modules = modules.map(|list| read_modules(source, list));
        let (pooling, normalizes) = modules.transpose()?.unwrap_or((Pooling::Mean, true));
        let mut of_tokenizer = source.config_or_empty("tokenizer_config.json")?;
        of_tokenizer.only("padding_side", "right")?;
        let mut own = source.config_or_empty("sentence_bert_config.json")?;
        // Where there is no limit, this is 1e30.
        let limit = of_tokenizer.positive("max_len", f64::MAX)?;
        let limit = of_tokenizer.positive("model_max_length", limit)?;
        let limit = own.positive("max_seq_length", limit)?;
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
        if !has_modules && let Some(name) = model.head.keys().find(|name| !name.starts_with("cls."))
        {
            return Err(wrong_model(format_args!("a model with a head for a task (`{name}`)")));
        }
        let max_tokens = model.context().min(limit as usize);
        let settings = Settings { pooling, normalizes, has_modules, max_tokens, truncates: false };
        Ok(Self { model, tokenizer, settings })
    }

    /// Writes a folder that loads again, here and in sentence-transformers; see [Saving](crate#saving).
    pub fn save_pretrained(&self, folder: impl AsRef<Path>) -> Result<()> {
        self.model.save_pretrained(&folder)?;
        self.tokenizer.save_pretrained(&folder)?;
        if self.settings.has_modules {
            return Ok(());
        }
        // Without these, sentence-transformers would not normalise.
        let module = |index: usize, kind: &str, path: &str| {
            let kind = format!("sentence_transformers.models.{kind}");
            json!({"idx": index, "name": index.to_string(), "path": path, "type": kind})
        };
        let modules = json!([
            module(0, "Transformer", ""),
            module(1, "Pooling", "1_Pooling"),
            module(2, "Normalize", "2_Normalize"),
        ]);
        let pooling = json!({"word_embedding_dimension": self.model.width(), "pooling_mode_mean_tokens": true});
        Folder::save(folder.as_ref(), |folder| {
            folder.write_json("1_Pooling/config.json", &pooling)?;
            folder.write_json("modules.json", &modules)
        })
    }

    /// Whether a sentence past [`max_tokens`](Self::max_tokens) is cut short, as it is in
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

    /// The embeddings `[sentences, width]`, in the sentences' order. They are computed in batches of
    /// like lengths and bounded size, and are tracked only in training mode.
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
        let Settings { max_tokens, truncates, .. } = self.settings;
        let most = if truncates { max_tokens } else { usize::MAX };
        let ids = self.tokenizer.encode_truncated(sentence, most)?;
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

    fn embed_ids(&self, rows: Vec<Vec<i64>>) -> Result<Tensor> {
        if rows.is_empty() {
            return Tensor::try_zeros([0, self.model.width()]);
        }
        let _untracked = (!self.model.mode.is_training()).then(NoGradTrack::new);
        let mut sorted: Vec<_> = rows.into_iter().enumerate().collect();
        sorted.sort_by_key(|(_, ids)| Reverse(ids.len()));
        let mut batches = Vec::new();
        let mut rest = sorted.as_slice();
        while !rest.is_empty() {
            let batch;
            (batch, rest) = rest.split_at(batch_len(rest));
            batches.push(self.embed_batch(batch)?);
        }
        let mut places = vec![0; sorted.len()];
        sorted.iter().zip(0i64..).for_each(|(&(sentence, _), place)| places[sentence] = place);
        let embeddings = Tensor::cat(&batches, 0);
        drop(batches);
        Ok(embeddings.index_select(0, &Tensor::from_vec(places, [sorted.len()])?))
    }

    fn embed_batch(&self, batch: &[(usize, Vec<i64>)]) -> Result<Tensor> {
        let longest = batch[0].1.len();
        let is_padded = batch.iter().any(|(_, ids)| ids.len() < longest);
        let padded =
            batch.iter().flat_map(|(_, ids)| ids.iter().copied().chain(repeat(-1)).take(longest));
        let ids = Tensor::from_vec(padded.collect(), [batch.len(), longest])?;
        let mask = ids.ge(0);
        let states = self.model.hidden_states(&ids.clamp_min(0), is_padded.then_some(&mask), None);
        let pooled = self.settings.pooling.apply(states, &mask.unsqueeze(2));
        Ok(if self.settings.normalizes { pooled.normalize(1) } else { pooled })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_batch_is_bounded_in_tokens_and_in_padding() {
        let first_batch = |lens: &[usize]| {
            batch_len(&lens.iter().map(|&len| (0, vec![0; len])).collect::<Vec<_>>())
        };
        assert_eq!(first_batch(&[4; BATCH_TOKENS]), BATCH_TOKENS / 4);
        assert_eq!(first_batch(&[BATCH_TOKENS + 1; 2]), 1);
        assert_eq!(first_batch(&[BATCH_PADDING + 4, 4, 4, 4]), 2);
    }
}
