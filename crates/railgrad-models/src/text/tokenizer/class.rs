//! transformers' tokenizer classes. Each builds its own pipeline around the files' vocabulary.

use super::failed;
use super::parts::{
    byte_fallback, byte_level, single_digits, unigram, unsplit_byte_fallback, word_pieces,
};
use super::settings::Settings;
use crate::failure::{ensure, error};
use crate::pretrained::config::Config;
use crate::pretrained::json::Object;
use crate::pretrained::source::Source;
use railgrad::Result;
use railgrad_hub::read_text;
use serde_json::{Value, json};
use tokenizers::processors::sequence::Sequence;
use tokenizers::processors::template::{SpecialToken, TemplateProcessing};
use tokenizers::{PostProcessorWrapper, PreTokenizerWrapper};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Class {
    /// The pipeline that `tokenizer.json` describes.
    AsSaved,
    Bert,
    Camembert,
    Gemma,
    Gpt2,
    Llama,
    MpNet,
    Qwen2,
    Roberta,
    Whisper,
    XlmRoberta,
}

/// The id and the text of a token that has a role.
type RoleToken = (u32, String);

/// Each is also spelled with `Fast` at its end.
const NAMES: [(&str, Class); 14] = [
    ("PreTrainedTokenizer", Class::AsSaved),
    ("TokenizersBackend", Class::AsSaved),
    ("BertTokenizer", Class::Bert),
    ("CamembertTokenizer", Class::Camembert),
    ("DistilBertTokenizer", Class::Bert),
    ("ElectraTokenizer", Class::Bert),
    ("GemmaTokenizer", Class::Gemma),
    ("GPT2Tokenizer", Class::Gpt2),
    ("LlamaTokenizer", Class::Llama),
    ("MPNetTokenizer", Class::MpNet),
    ("Qwen2Tokenizer", Class::Qwen2),
    ("RobertaTokenizer", Class::Roberta),
    ("WhisperTokenizer", Class::Whisper),
    ("XLMRobertaTokenizer", Class::XlmRoberta),
];

const AS_SAVED: &str = "PreTrainedTokenizerFast";

/// The class that a `model_type` has where its files name none.
const DEFAULTS: [(&str, &str); 17] = [
    ("bart", "RobertaTokenizer"),
    ("bert", "BertTokenizer"),
    ("camembert", "CamembertTokenizer"),
    ("distilbert", "BertTokenizer"),
    ("electra", "BertTokenizer"),
    ("gemma3_text", "GemmaTokenizer"),
    ("gpt2", "GPT2Tokenizer"),
    ("gpt_neo", "GPT2Tokenizer"),
    ("gptj", "GPT2Tokenizer"),
    ("llama", AS_SAVED),
    ("mpnet", "MPNetTokenizer"),
    ("opt", "GPT2Tokenizer"),
    ("qwen2", "Qwen2Tokenizer"),
    ("qwen3", "Qwen2Tokenizer"),
    ("roberta", "RobertaTokenizer"),
    ("whisper", "WhisperTokenizer"),
    ("xlm-roberta", "XLMRobertaTokenizer"),
];

/// The `model_type`s whose `tokenizer.json` is followed, whichever class they name.
const OVERRULED: [&str; 3] = ["mistral", "mixtral", "phi3"];

/// The name of the class that the tokenizer's `config` gives, or else the `model`'s, or else its files.
pub(super) fn name(source: &Source, config: &mut Config, model: &mut Config) -> Result<String> {
    let kind: Option<String> = model.clone().optional("model_type")?;
    if kind.as_deref().is_some_and(|kind| OVERRULED.contains(&kind)) {
        return Ok(AS_SAVED.into());
    }
    let default = kind.map(|_| model.choice("model_type", "", &DEFAULTS)).transpose();
    let default =
        default.map_err(|error| error.context("the model's `tokenizer_class` is unknown"));
    let named: Option<String> =
        config.optional("tokenizer_class")?.or(model.optional("tokenizer_class")?);
    if let Some(name) = named {
        // Many other models borrow these two names, and transformers overrules them for some.
        let is_borrowed =
            ["GPT2Tokenizer", "LlamaTokenizer"].contains(&name.trim_end_matches("Fast"));
        return if is_borrowed { default.map(|_| name) } else { Ok(name) };
    }
    if let Some(name) = default? {
        return Ok(name.into());
    }
    let by_file = [
        ("tokenizer.json", AS_SAVED),
        ("vocab.txt", "BertTokenizer"),
        ("merges.txt", "GPT2Tokenizer"),
    ];
    for (file, name) in by_file {
        if source.first_of(&[file])?.is_some() {
            return Ok(name.into());
        }
    }
    Err(error!(Io, "it has no tokenizer.json, vocab.txt or merges.txt"))
}

/// Whether a tokenizer of the class `name` gives its model the token types, as its `config` may also say.
pub(super) fn gives_types(name: &str, config: &mut Config) -> Result<bool> {
    let inputs: Option<Vec<String>> = config.optional("model_input_names")?;
    let by_default = ["BertTokenizer", "ElectraTokenizer"].contains(&name.trim_end_matches("Fast"));
    Ok(inputs.map_or(by_default, |inputs| inputs.iter().any(|input| input == "token_type_ids")))
}

/// The step of that type in a part of `tokenizer.json`, which may be a sequence of steps.
fn step<'a>(part: &'a Value, kind: &str) -> Option<&'a Value> {
    match part {
        _ if part["type"] == kind => Some(part),
        Value::Array(steps) => steps.iter().find_map(|part| step(part, kind)),
        Value::Object(fields) => fields.values().find_map(|part| step(part, kind)),
        _ => None,
    }
}

impl Class {
    /// The class of that `name`, for a tokenizer whose `tokenizer.json` is `saved`.
    pub fn of(name: &str, saved: Option<&Value>) -> Result<Self> {
        let found = NAMES.iter().find(|(known, _)| *known == name.trim_end_matches("Fast"));
        let &(_, class) = found.ok_or_else(|| {
            error!(
                Unsupported,
                "`tokenizer_class` = {name:?} is not implemented here, only: {}; the first two follow tokenizer.json as it is",
                NAMES.map(|(name, _)| name).join(", ")
            )
        })?;
        let is_byte_level = saved.is_some_and(|saved| {
            ["pre_tokenizer", "decoder"].iter().any(|&key| step(&saved[key], "ByteLevel").is_some())
        });
        // Many models with Llama 3's vocabulary name Llama 2's class.
        Ok(if class == Self::Llama && is_byte_level { Self::AsSaved } else { class })
    }

    pub fn default_tokens(self) -> &'static [(&'static str, &'static str)] {
        const END: &str = "<|endoftext|>";
        match self {
            Self::AsSaved => &[],
            Self::Bert => &[
                ("unk_token", "[UNK]"),
                ("sep_token", "[SEP]"),
                ("pad_token", "[PAD]"),
                ("cls_token", "[CLS]"),
                ("mask_token", "[MASK]"),
            ],
            Self::Gemma => &[
                ("bos_token", "<bos>"),
                ("eos_token", "<eos>"),
                ("unk_token", "<unk>"),
                ("pad_token", "<pad>"),
                ("mask_token", "<mask>"),
            ],
            Self::Gpt2 | Self::Whisper => {
                &[("bos_token", END), ("eos_token", END), ("unk_token", END)]
            }
            Self::Qwen2 => &[("eos_token", END), ("unk_token", END), ("pad_token", END)],
            Self::Llama => &[("bos_token", "<s>"), ("eos_token", "</s>"), ("unk_token", "<unk>")],
            Self::MpNet => &[
                ("bos_token", "<s>"),
                ("eos_token", "</s>"),
                ("unk_token", "[UNK]"),
                ("sep_token", "</s>"),
                ("pad_token", "<pad>"),
                ("cls_token", "<s>"),
                ("mask_token", "<mask>"),
            ],
            Self::Camembert | Self::Roberta | Self::XlmRoberta => &[
                ("bos_token", "<s>"),
                ("eos_token", "</s>"),
                ("unk_token", "<unk>"),
                ("sep_token", "</s>"),
                ("pad_token", "<pad>"),
                ("cls_token", "<s>"),
                ("mask_token", "<mask>"),
            ],
        }
    }

    /// The vocabulary of a checkpoint without `tokenizer.json`, in the form of that file.
    pub fn read_lists(self, source: &Source) -> Result<Value> {
        let text = |name: &str| match source.first_of(&[name])? {
            Some((_, path)) => read_text(&path),
            None => Err(error!(Io, "it has no tokenizer.json, and no {name}")),
        };
        match self {
            Self::Bert | Self::MpNet => {
                let list = text("vocab.txt")?;
                let pieces = list.lines().map(|piece| piece.trim_end().to_owned());
                let vocab: Object = pieces.zip((0..).map(Value::from)).collect();
                ensure!(!vocab.is_empty(), Format, "vocab.txt is empty");
                Ok(json!({"model": {"vocab": vocab}}))
            }
            Self::Gpt2 | Self::Qwen2 | Self::Roberta | Self::Whisper => {
                let list = text("merges.txt")?;
                let merges: Vec<_> = (list.lines())
                    .filter(|line| !line.is_empty() && !line.starts_with("#version"))
                    .collect();
                ensure!(
                    !merges.is_empty(),
                    Format,
                    "merges.txt is empty, so no word would be whole"
                );
                let vocab = source.config("vocab.json")?.to_object();
                Ok(json!({"model": {"vocab": vocab, "merges": merges}}))
            }
            Self::AsSaved | Self::Camembert | Self::Gemma | Self::Llama | Self::XlmRoberta => {
                Err(error!(Io, "it has no tokenizer.json, which its `tokenizer_class` needs"))
            }
        }
    }

    /// The `tokenizer.json` that the class makes of the `saved` one.
    pub fn rebuild(
        self,
        mut saved: Value,
        config: &mut Config,
        settings: &Settings,
    ) -> Result<Value> {
        let normalizer = step(&saved["normalizer"], "Precompiled");
        let (expected, mut parts) = match self {
            Self::AsSaved => return Ok(saved),
            Self::Bert | Self::MpNet => ("WordPiece", word_pieces(config, settings)?),
            Self::Gpt2 | Self::Roberta | Self::Whisper => ("BPE", byte_level(config)?),
            Self::Gemma => ("BPE", unsplit_byte_fallback(settings)?),
            Self::Qwen2 => ("BPE", single_digits(config)?),
            Self::Llama => ("BPE", byte_fallback(config)?),
            Self::XlmRoberta => ("Unigram", unigram(config, normalizer, 3)?),
            Self::Camembert => {
                let unknown = json!(settings.text("unk_token")?);
                let mut pieces = saved["model"]["vocab"].as_array().into_iter().flatten();
                let id = pieces.position(|piece| piece[0] == unknown).unwrap_or(0);
                ("Unigram", unigram(config, normalizer, id)?)
            }
        };
        let mut take = |path: &str| saved.pointer_mut(path).map(Value::take).unwrap_or_default();
        let kind = take("/model/type");
        let vocab = take("/model/vocab");
        ensure!(!vocab.is_null(), Format, "the tokenizer is invalid: it has no vocabulary");
        ensure!(
            kind.is_null() || kind == expected,
            Format,
            "its model is {kind}, but its `tokenizer_class` is for {expected}"
        );
        parts["post_processor"] = take("/post_processor");
        parts["model"]["type"] = expected.into();
        parts["model"]["vocab"] = vocab;
        if expected == "BPE" {
            parts["model"]["merges"] = take("/model/merges");
        }
        Ok(parts)
    }

    /// What puts special tokens around a text, unless that is left to `tokenizer.json`.
    pub fn template(
        self,
        tokenizer: &tokenizers::Tokenizer,
        config: &mut Config,
        settings: &Settings,
        is_saved: bool,
    ) -> Result<Option<TemplateProcessing>> {
        let roles = match self {
            Self::Whisper => {
                let end = settings.text("eos_token")?.unwrap_or_default();
                return super::whisper::template(tokenizer, config, end).map(Some);
            }
            Self::Bert | Self::MpNet | Self::Roberta => [Some("cls_token"), Some("sep_token")],
            Self::Camembert | Self::XlmRoberta => [Some("bos_token"), Some("eos_token")],
            Self::AsSaved | Self::Gemma | Self::Gpt2 | Self::Llama | Self::Qwen2 if is_saved => {
                return Ok(None);
            }
            Self::AsSaved | Self::Gemma | Self::Gpt2 | Self::Llama | Self::Qwen2 => [
                config.get("add_bos_token", false)?.then_some("bos_token"),
                config.get("add_eos_token", false)?.then_some("eos_token"),
            ],
        };
        let token = |role: &str| {
            let text = settings.text(role)?.unwrap_or_default();
            Ok(tokenizer.token_to_id(&text).map(|id| (id, text)))
        };
        self.between(roles, &token).map(Some)
    }

    /// What puts a text between the tokens of those `roles`, whose ids and texts `token` gives.
    pub fn between(
        self,
        roles: [Option<&str>; 2],
        token: &dyn Fn(&str) -> Result<Option<RoleToken>>,
    ) -> Result<TemplateProcessing> {
        let mut tokens = Vec::new();
        for role in roles.into_iter().flatten() {
            let (id, text) =
                token(role)?.ok_or_else(|| failed(format_args!("it has no `{role}`")))?;
            tokens.push(SpecialToken::new(role.into(), vec![id], vec![text]).map_err(failed)?);
        }
        let pieces: Vec<_> = [roles[0], Some("$A"), roles[1]].into_iter().flatten().collect();
        let (opening, kind) = match self {
            Self::Bert => (None, 1),
            Self::Camembert | Self::MpNet | Self::Roberta | Self::XlmRoberta => (roles[1], 0),
            _ => (roles[0], 1),
        };
        let second = [opening, Some("$B"), roles[1]].into_iter().flatten();
        let first = pieces.iter().map(|&piece| piece.to_owned());
        let pair: Vec<_> = first.chain(second.map(|piece| format!("{piece}:{kind}"))).collect();
        let mut builder = TemplateProcessing::builder();
        let builder = builder.try_single(pieces).map_err(failed)?.try_pair(pair).map_err(failed)?;
        builder.special_tokens(tokens).build().map_err(failed)
    }

    /// The `template`, after what takes the space before a word out of its offsets, if the class does so.
    pub fn trimming(
        self,
        tokenizer: &tokenizers::Tokenizer,
        config: &mut Config,
        template: TemplateProcessing,
    ) -> Result<PostProcessorWrapper> {
        Ok(match tokenizer.get_pre_tokenizer() {
            Some(PreTokenizerWrapper::ByteLevel(bytes)) if self == Self::Roberta => {
                let trimming = bytes.trim_offsets(config.get("trim_offsets", true)?);
                Sequence::new(vec![trimming.into(), template.into()]).into()
            }
            _ => template.into(),
        })
    }
}
