//! Which job a model is for, as its `config.json` tells, so that a refusal can name the pipeline that fits.
//!
//! [`Config::family`] does so by itself for a model of another family. Where a family has several
//! jobs, a pipeline starts with [`Job::check`].

use crate::failure::error;
use crate::pretrained::config::Config;
use crate::pretrained::json::Object;
use railgrad::Result;
use serde_json::Value;

/// The `model_type`s of the encoders of text.
pub(crate) const ENCODERS: [&str; 6] =
    ["bert", "camembert", "distilbert", "mpnet", "roberta", "xlm-roberta"];

const DECODERS: [&str; 6] = ["gemma3_text", "gpt2", "llama", "mistral", "qwen2", "qwen3"];

/// The `model_type`s of the networks for images.
pub(crate) const VISION: [&str; 4] = ["dinov2", "dinov2_with_registers", "resnet", "vit"];

/// What a pipeline does.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Job {
    Answer,
    ClassifyImages,
    ClassifyText,
    EmbedImages,
    EmbedText,
    Generate,
    Rerank,
    Tag,
    Transcribe,
}

impl Job {
    /// The job of a model, if its `config` tells, and there is a pipeline for it.
    pub fn of(config: &Object) -> Option<Self> {
        let text = |key: &str| config.get(key).and_then(Value::as_str);
        let Some(family) = text("model_type") else {
            // timm's configs have this key in its place.
            let is_headless = config.get("num_classes").is_some_and(|classes| classes == 0);
            let job = if is_headless { Self::EmbedImages } else { Self::ClassifyImages };
            return text("architecture").map(|_| job);
        };
        let architecture = config.get("architectures").and_then(|names| names[0].as_str());
        // `BertForMaskedLM` has the head `MaskedLM`, and `BertModel` has none.
        let head = architecture.map(|name| name.rsplit_once("For").map_or("", |(_, head)| head));
        match head {
            None | Some("" | "CausalLM") if DECODERS.contains(&family) => Some(Self::Generate),
            None | Some("" | "ConditionalGeneration") if family == "whisper" => {
                Some(Self::Transcribe)
            }
            Some("ImageClassification") if VISION.contains(&family) => Some(Self::ClassifyImages),
            Some("") if VISION.contains(&family) => Some(Self::EmbedImages),
            Some(head) if ENCODERS.contains(&family) => match head {
                "" | "MaskedLM" | "PreTraining" => Some(Self::EmbedText),
                "QuestionAnswering" => Some(Self::Answer),
                "SequenceClassification" if is_scorer(config) => Some(Self::Rerank),
                "SequenceClassification" => Some(Self::ClassifyText),
                "TokenClassification" => Some(Self::Tag),
                _ => None,
            },
            _ => None,
        }
    }

    /// Refuses a model whose `config` says that it is for another job.
    pub fn check(self, config: &Config) -> Result<()> {
        match Self::of(&config.to_object()) {
            Some(own) if !own.serves(self) => {
                Err(error!(Unsupported, "it is not for {}: {}", self.words().0, own.advice()))
            }
            _ => Ok(()),
        }
    }

    /// Whether a model for this job can do the `other`.
    fn serves(self, other: Self) -> bool {
        let also = [(Self::ClassifyImages, Self::EmbedImages), (Self::Rerank, Self::ClassifyText)];
        self == other || also.contains(&(self, other))
    }

    /// What to tell of a model for this job that was given to another.
    pub fn advice(self) -> String {
        let (purpose, pipeline, example) = self.words();
        format!("this is a model for {purpose}; use `{pipeline}`, as the example `{example}` does")
    }

    /// Its purpose, its pipeline and its example.
    fn words(self) -> (&'static str, &'static str, &'static str) {
        match self {
            Self::Answer => ("question answering", "QuestionAnswerer", "answer"),
            Self::ClassifyImages => ("classifying images", "ImageClassifier", "classify"),
            Self::ClassifyText => ("classifying text", "TextClassifier", "classify_text"),
            Self::EmbedImages => ("embedding images", "ImageEncoder", "embed_image"),
            Self::EmbedText => ("embedding sentences", "SentenceEncoder", "embed"),
            Self::Generate => ("generating text", "TextGenerator", "generate"),
            Self::Rerank => ("reranking (a cross-encoder)", "Reranker", "rerank"),
            Self::Tag => ("tagging tokens", "Tagger", "tag"),
            Self::Transcribe => ("transcribing speech", "Transcriber", "transcribe"),
        }
    }
}

/// Whether a head for sequences has one logit.
fn is_scorer(config: &Object) -> bool {
    let named = config.get("id2label").and_then(Value::as_object).map(|names| names.len() as u64);
    config.get("num_labels").and_then(Value::as_u64).or(named) == Some(1)
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn config(family: &str, architecture: &str, labels: usize) -> Config {
        let json =
            json!({"model_type": family, "architectures": [architecture], "num_labels": labels});
        Config::new("config.json", json).unwrap()
    }

    #[test]
    fn the_family_and_the_head_tell_the_job() {
        for (family, architecture, labels, job) in [
            ("bert", "BertForSequenceClassification", 1, Some(Job::Rerank)),
            ("bert", "BertForSequenceClassification", 2, Some(Job::ClassifyText)),
            ("bert", "BertForMultipleChoice", 2, None),
            ("mpnet", "MPNetForMaskedLM", 2, Some(Job::EmbedText)),
            ("gpt2", "GPT2LMHeadModel", 2, Some(Job::Generate)),
            ("llama", "LlamaForSequenceClassification", 2, None),
            ("mamba", "MambaForCausalLM", 2, None),
            ("dinov2", "Dinov2Model", 2, Some(Job::EmbedImages)),
            ("whisper", "WhisperForConditionalGeneration", 2, Some(Job::Transcribe)),
        ] {
            let config = config(family, architecture, labels);
            assert_eq!(Job::of(&config.to_object()), job, "{architecture}");
        }
    }

    #[test]
    fn a_refusal_names_the_pipeline_that_fits() {
        let classifier = config("vit", "ViTForImageClassification", 2);
        Job::EmbedImages.check(&classifier).unwrap();
        let by_job = Job::Tag.check(&classifier).unwrap_err();
        let by_family = classifier.family(&["bert"], "tag").unwrap_err();
        for refusal in [by_job, by_family].map(|error| error.to_string()) {
            assert!(refusal.contains("for classifying images; use `ImageClassifier`"), "{refusal}");
        }
    }
}
