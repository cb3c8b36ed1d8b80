//! Published models on [`railgrad`], with PyTorch's answers.
//!
//! | job | its pipeline | the networks alone |
//! |---|---|---|
//! | a conversation | [`Chat`] | [`Llama`], which is also Mistral, Qwen and Gemma |
//! | continuing a text | [`TextGenerator`] | [`Gpt2`], [`Llama`] |
//! | embedding sentences | [`SentenceEncoder`] | [`Bert`], which is also RoBERTa, XLM-R, DistilBERT and MPNet |
//! | ranking documents for a query | [`Reranker`] | [`BertWithHead`] |
//! | classifying a text | [`TextClassifier`] | [`BertWithHead`] |
//! | finding names in a text | [`Tagger`] | [`BertWithHead`] |
//! | finding an answer in a text | [`QuestionAnswerer`] | [`BertWithHead`] |
//! | classifying an image | [`ImageClassifier`] | [`ResNet`]; [`Vit`], which is also DINOv2 |
//! | embedding images | [`ImageEncoder`] | [`Vit`], [`ResNet`] |
//! | transcribing speech | [`Transcriber`], with the default feature `audio` | [`Whisper`] |
//!
//! ```no_run
//! use railgrad_models::{Chat, GenerateOptions};
//!
//! let mut chat = Chat::from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")?;
//! for token in chat.say("What is the capital of France?", GenerateOptions::new().max_tokens(100))? {
//!     print!("{}", token?.text);
//! }
//! # Ok::<(), railgrad::Error>(())
//! ```
//!
//! # Loading
//!
//! Each `from_pretrained` takes a local folder, or else a name on Hugging Face, which may end in
//! `@revision`. Downloads need the default feature `hub`. They show their progress on stderr, go to
//! the cache that Python uses, resume after an interruption, and serve offline afterwards.
//!
//! [`Chat`], [`TextGenerator`], [`Llama`] and [`Tokenizer`] also take a GGUF file: a path, or a name
//! such as `owner/name/model-Q4_K_M.gguf`. Its quantised weights stay so. Any other network can be
//! [quantised](railgrad::nn::Module::quantize) once it is loaded.
//!
//! A model that is given to the wrong pipeline is an `Err` that names the right one.
//!
//! A setting that would change the answer and is not implemented is an `Err`, and so are weights
//! that are missing, misshapen or left over. A setting that Python passes over too, such as a
//! misspelt one, gets a warning on stderr.
//!
//! A network is a [`Module`](railgrad::nn::Module) with the checkpoint's names, and comes in
//! evaluation mode. Matrices of `f16` or `bf16` stay so, and are computed with in `f32`, until
//! `train()` widens those that are not frozen.
//!
//! # Saving
//!
//! Each `save_pretrained` writes a folder that loads again with the same outputs, here and in
//! transformers, timm or sentence-transformers. It has `model.safetensors`, a `config.json` with the
//! present dtype and architecture, and the tokenizer's and other settings that the model came with.
//!
//! It replaces the model that is in the folder, with its shards, and leaves all other files. A folder
//! in the cache of downloads is refused, and a link is replaced and not followed.

#![forbid(unsafe_code)]

mod media;
mod networks;
mod pipelines;
mod pretrained;
mod text;

use railgrad_hub::failure;

#[cfg(feature = "audio")]
pub use media::audio::Audio;
pub use networks::bert::Bert;
pub use networks::bert::heads::BertWithHead;
pub use networks::gpt2::Gpt2;
pub use networks::image::{ClassifierNetwork, ImageNetwork};
pub use networks::llama::Llama;
pub use networks::resnet::ResNet;
pub use networks::vit::Vit;
pub use networks::whisper::Whisper;
pub use pipelines::answer::{Answer, QuestionAnswerer};
pub use pipelines::chat::{Chat, Reply};
pub use pipelines::classify::{ImageClassifier, Prediction};
pub use pipelines::classify_text::TextClassifier;
pub use pipelines::embed::SentenceEncoder;
pub use pipelines::embed_image::ImageEncoder;
pub use pipelines::generate::TextGenerator;
pub use pipelines::generate::batch::Batch;
pub use pipelines::generate::model::LanguageModel;
pub use pipelines::generate::stream::{Generation, Stop, Token};
pub use pipelines::rerank::{Ranked, Reranker};
pub use pipelines::tag::{Entity, Tagger};
#[cfg(feature = "audio")]
pub use pipelines::transcribe::{Segment, TranscribeOptions, Transcriber, Transcript};
pub use text::sampling::GenerateOptions;
pub use text::template::{ChatTemplate, Message, Role};
pub use text::tokenizer::Tokenizer;
pub use text::tokenizer::encoding::{Encoding, Padded};
