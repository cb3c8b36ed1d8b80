//! The tokens that open and end a transcript, and those that it may not have.

use crate::failure::{ensure, error};
use crate::pretrained::config::Config;
use crate::pretrained::source::Source;
use crate::text::tokenizer::check_ids;
use crate::text::tokenizer::whisper::{language_code, language_codes};
use crate::{Tokenizer, Whisper};
use railgrad::{Result, Tensor};
use std::collections::BTreeMap;

/// The vocabulary of the English-only models, which is one token short of the others'.
const ENGLISH_VOCABULARY: usize = 51864;

/// The tokens for times, from 0 s to 30 s, which follow `<|notimestamps|>`.
const TIMESTAMPS: i64 = 1501;

/// The start, the language, the task and `<|notimestamps|>`.
const MAX_PROMPT: usize = 4;

#[derive(Clone, Debug)]
pub(super) struct Language {
    pub code: String,
    /// An English-only model is told no language, and no task.
    id: Option<i64>,
}

#[derive(Clone, Debug)]
pub(super) struct Prompt {
    pub start: i64,
    /// At least one.
    pub ends: Vec<i64>,
    pub no_speech: Option<i64>,
    /// What is added to the logits: minus infinity for a suppressed token.
    pub bans: Tensor,
    /// The same for a text's first token.
    pub first_bans: Tensor,
    /// At least one.
    languages: Vec<Language>,
    /// The code of the language that the model is set to, if any.
    preset: Option<String>,
    task: Option<i64>,
    no_timestamps: i64,
}

/// Refuses the settings that would change a greedy text and are not implemented.
fn check(settings: &mut Config) -> Result<()> {
    for key in ["encoder_repetition_penalty", "guidance_scale", "num_beams", "repetition_penalty"] {
        settings.only(key, 1)?;
    }
    settings.refuse(
        "bad_words_ids compression_ratio_threshold condition_on_prev_tokens \
         exponential_decay_length_penalty forced_bos_token_id forced_eos_token_id \
         logprob_threshold min_length min_new_tokens no_repeat_ngram_size no_speech_threshold \
         sequence_bias",
    )
}

fn bans(ids: &[i64], vocabulary: usize) -> Result<Tensor> {
    let mut bans = vec![0.0; vocabulary];
    // transformers passes over the others too.
    for &id in ids.iter().filter(|id| (0..vocabulary as i64).contains(id)) {
        bans[id as usize] = f32::NEG_INFINITY;
    }
    Tensor::from_data(bans, [vocabulary])
}

fn languages(
    settings: &mut Config,
    tokenizer: &Tokenizer,
    vocabulary: usize,
) -> Result<Vec<Language>> {
    if !settings.get("is_multilingual", vocabulary != ENGLISH_VOCABULARY)? {
        return Ok(vec![Language { code: "en".into(), id: None }]);
    }
    let known = language_codes()
        .filter_map(|code| Some((code.into(), tokenizer.id(&format!("<|{code}|>"))?)));
    let ids: BTreeMap<String, i64> = settings.get("lang_to_id", known.collect())?;
    settings.check(!ids.is_empty(), "the model is multilingual, but has no token of a language")?;
    Ok(ids
        .iter()
        .map(|(token, &id)| Language { code: language_code(token), id: Some(id) })
        .collect())
}

impl Prompt {
    /// From `generation_config.json`, or else from the model's `config`, which held all that at first.
    pub fn new(
        source: &Source,
        mut config: Config,
        tokenizer: &Tokenizer,
        model: &Whisper,
    ) -> Result<Self> {
        let vocabulary = model.vocabulary();
        let mut settings =
            source.optional_config("generation_config.json")?.unwrap_or(config.clone());
        check(&mut settings)?;
        let token = |name: &str| tokenizer.id(&format!("<|{name}|>"));
        let needed = |name: &str| {
            token(name).ok_or_else(|| error!(Format, "the tokenizer has no <|{name}|>"))
        };
        let languages = languages(&mut settings, tokenizer, vocabulary)?;

        let language: Option<String> = settings.optional("language")?;
        let task: Option<String> = settings.optional("task")?;
        // The older way to name those two: pairs of a position and an id.
        let mut forced: Vec<(usize, Option<i64>)> =
            settings.get("forced_decoder_ids", config.get("forced_decoder_ids", Vec::new())?)?;
        forced.retain(|_| language.is_none() && task.is_none());
        let forced = |at: usize| forced.iter().find(|&&(position, _)| position == at)?.1;
        let forced_language = languages.iter().find(|it| it.id.is_some() && it.id == forced(1));
        let translates = token("translate").is_some_and(|id| forced(2) == Some(id));
        let task = task.as_deref().unwrap_or(if translates { "translate" } else { "transcribe" });
        if !["transcribe", "translate"].contains(&task) {
            return Err(settings.unimplemented("task", task, "transcribe, translate"));
        }

        let ends: Vec<i64> = settings.one_or_more("eos_token_id")?.unwrap_or_default();
        let suppressed: Vec<i64> = settings.get("suppress_tokens", Vec::new())?;
        let suppressed_first: Vec<i64> = settings.get("begin_suppress_tokens", Vec::new())?;
        let prompt = Self {
            start: settings.get("decoder_start_token_id", needed("startoftranscript")?)?,
            ends: if ends.is_empty() { vec![needed("endoftext")?] } else { ends },
            no_speech: token("nospeech").or(token("nocaptions")),
            bans: bans(&suppressed, vocabulary)?,
            first_bans: bans(&[suppressed, suppressed_first].concat(), vocabulary)?,
            preset: language.or(forced_language.map(|language| language.code.clone())),
            task: languages[0].id.map(|_| needed(task)).transpose()?,
            no_timestamps: settings.get("no_timestamps_token_id", needed("notimestamps")?)?,
            languages,
        };
        let singles =
            [Some(prompt.start), Some(prompt.no_timestamps), prompt.no_speech, prompt.task];
        let ids = singles.into_iter().chain(prompt.languages.iter().map(|language| language.id));
        check_ids(&ids.flatten().collect::<Vec<_>>(), vocabulary)?;
        ensure!(
            model.context() > MAX_PROMPT,
            Format,
            "`max_target_positions` leaves no room for text"
        );
        Ok(prompt)
    }

    /// The language of that code or name.
    pub fn find(&self, language: &str) -> Result<&Language> {
        let code = language_code(language);
        self.languages.iter().find(|known| known.code == code).ok_or_else(|| {
            let codes: Vec<_> = self.languages.iter().map(|known| known.code.as_str()).collect();
            error!(Value, "the model has no language {language:?}, only: {}", codes.join(", "))
        })
    }

    /// The language that is `asked` for or that the model is set to, unless it is to be detected.
    pub fn language(&self, asked: Option<&str>) -> Result<Option<&Language>> {
        match (asked.or(self.preset.as_deref()), &self.languages[..]) {
            (Some(language), _) => self.find(language).map(Some),
            (None, [only]) => Ok(Some(only)),
            (None, _) => Ok(None),
        }
    }

    /// The language whose token has the highest of the `logits` that follow the start.
    pub fn likeliest_language(&self, logits: &Tensor) -> &Language {
        let logits: Vec<f32> = logits.to_dtype(railgrad::DType::F32).to_vec();
        let logit = |language: &Language| language.id.map_or(0.0, |id| logits[id as usize]);
        let better = |best, other| if logit(other) > logit(best) { other } else { best };
        self.languages.iter().fold(&self.languages[0], better)
    }

    /// The tokens between the start and a text in that `language`.
    pub fn after_start(&self, language: &Language) -> Vec<i64> {
        [language.id, self.task, Some(self.no_timestamps)].into_iter().flatten().collect()
    }

    /// Whether a token is neither an end nor a time, which the tokenizer would spell out.
    pub fn is_text(&self, id: i64) -> bool {
        !self.ends.contains(&id) && !(1..=TIMESTAMPS).contains(&(id - self.no_timestamps))
    }
}
