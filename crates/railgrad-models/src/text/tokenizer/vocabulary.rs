//! The step of a tokenizer that turns a word into tokens, from either kind of file.

use super::failed;
use super::gguf::merger::Merger;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use tokenizers::models::TrainerWrapper;
use tokenizers::models::bpe::BpeTrainer;
use tokenizers::{DecoderWrapper, NormalizerWrapper, PostProcessorWrapper, PreTokenizerWrapper};
use tokenizers::{Model, ModelWrapper, Result, Token, TokenizerImpl};

/// All steps from a text to its ids, and back.
pub(super) type Pipeline = TokenizerImpl<
    Vocabulary,
    NormalizerWrapper,
    PreTokenizerWrapper,
    PostProcessorWrapper,
    DecoderWrapper,
>;

#[derive(Clone)]
pub(super) enum Vocabulary {
    /// The model of this tokenizer, which does not give it away.
    Json(Arc<tokenizers::Tokenizer>),
    Gguf(Arc<Merger>),
}

impl Vocabulary {
    /// The same steps as the `tokenizer` has, but for padding and truncation.
    pub fn pipeline_of(tokenizer: tokenizers::Tokenizer) -> railgrad::Result<Pipeline> {
        let tokenizer = Arc::new(tokenizer);
        let mut pipeline = Pipeline::new(Self::Json(tokenizer.clone()));
        (pipeline.with_normalizer(tokenizer.get_normalizer().cloned()).map_err(failed)?)
            .with_added_vocabulary(tokenizer.get_added_vocabulary().clone())
            .with_pre_tokenizer(tokenizer.get_pre_tokenizer().cloned())
            .with_post_processor(tokenizer.get_post_processor().cloned())
            .with_decoder(tokenizer.get_decoder().cloned());
        Ok(pipeline)
    }

    /// The model that `tokenizer.json` describes, if it came from such a file.
    pub fn of_json(&self) -> Option<&ModelWrapper> {
        match self {
            Self::Json(tokenizer) => Some(tokenizer.get_model()),
            Self::Gguf(_) => None,
        }
    }
}

impl Model for Vocabulary {
    type Trainer = TrainerWrapper;

    fn tokenize(&self, word: &str) -> Result<Vec<Token>> {
        match self {
            Self::Json(tokenizer) => tokenizer.get_model().tokenize(word),
            Self::Gguf(merger) => merger.tokenize(word),
        }
    }

    fn token_to_id(&self, token: &str) -> Option<u32> {
        match self {
            Self::Json(tokenizer) => tokenizer.get_model().token_to_id(token),
            Self::Gguf(merger) => merger.id(token),
        }
    }

    fn id_to_token(&self, id: u32) -> Option<String> {
        match self {
            Self::Json(tokenizer) => tokenizer.get_model().id_to_token(id),
            Self::Gguf(merger) => merger.text(id).map(String::from),
        }
    }

    fn get_vocab(&self) -> HashMap<String, u32> {
        match self {
            Self::Json(tokenizer) => tokenizer.get_model().get_vocab(),
            Self::Gguf(merger) => (0..merger.len() as u32)
                .filter_map(|id| Some((self.id_to_token(id)?, id)))
                .collect(),
        }
    }

    fn get_vocab_size(&self) -> usize {
        match self {
            Self::Json(tokenizer) => tokenizer.get_model().get_vocab_size(),
            Self::Gguf(merger) => merger.len(),
        }
    }

    fn save(&self, _: &Path, _: Option<&str>) -> Result<Vec<PathBuf>> {
        Err("a tokenizer is saved as the files that it came from".into())
    }

    fn get_trainer(&self) -> TrainerWrapper {
        BpeTrainer::default().into()
    }
}
