//! The text of a recording of any length, a window at a time.

mod greedy;
mod progress;
mod prompt;

use crate::failure::{ensure, warn};
use crate::media::audio::{Audio, Loudness, Resampled};
use crate::media::mel::LogMel;
use crate::pretrained::source::Source;
use crate::{Tokenizer, Whisper};
use greedy::Heard;
use progress::Progress;
use prompt::{Language, Prompt};
use railgrad::Result;
use railgrad::prelude::*;
use std::path::Path;

/// How often a window whose text does not fit the decoder is halved. Each level costs as many tokens
/// as all before it where the cause is not speech but a loop.
const MAX_HALVINGS: usize = 3;

/// A [`Whisper`] with all that turns a recording into text. It is a [`Module`] with the network's
/// weights. Needs the feature `audio`.
///
/// ```no_run
/// let transcriber = railgrad_models::Transcriber::from_pretrained("openai/whisper-tiny")?;
/// println!("{}", transcriber.transcribe("talk.mp3")?.text);
/// # Ok::<(), railgrad::Error>(())
/// ```
#[derive(Debug, Module)]
pub struct Transcriber {
    /// The network, which can be fine-tuned where it is.
    #[module(flatten)]
    pub model: Whisper,
    #[module(skip)]
    tokenizer: Tokenizer,
    #[module(skip)]
    mel: LogMel,
    #[module(skip)]
    prompt: Prompt,
}

/// The options of [`Transcriber::transcribe_with`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct TranscribeOptions {
    language: Option<String>,
    is_quiet: bool,
}

impl TranscribeOptions {
    /// The language is detected, and progress is shown.
    pub fn new() -> Self {
        Self::default()
    }

    /// The language that is spoken, as a code such as `es` or a name such as `Spanish`.
    pub fn language(self, language: &str) -> Self {
        Self { language: Some(language.into()), ..self }
    }

    /// Whether a recording of more than one window shows its progress on stderr.
    pub fn progress(self, progress: bool) -> Self {
        Self { is_quiet: !progress, ..self }
    }
}

/// What a recording says.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Transcript {
    /// All of it, which is empty where nobody speaks.
    pub text: String,
    /// A code such as `es`. There is none if it was to be detected and nobody speaks.
    pub language: Option<String>,
    /// The same text, by the windows that the recording was cut into, without those that have none.
    pub segments: Vec<Segment>,
}

/// What one window of a recording says.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Segment {
    /// Where the window starts, in seconds.
    pub start: f64,
    /// Where it ends.
    pub end: f64,
    /// Its text, with the space before its first word if the language has such.
    pub text: String,
    /// False if the decoder ran out of tokens even in a short window, so that words may be missing or
    /// repeated. That gets a warning on stderr too.
    pub is_complete: bool,
}

/// A transcription under way.
struct Session<'a> {
    transcriber: &'a Transcriber,
    /// The first window with speech settles it, unless it is given.
    language: Option<&'a Language>,
    segments: Vec<Segment>,
}

impl Transcriber {
    /// The model in a folder, or of a name such as `openai/whisper-tiny`; see [Loading](crate#loading).
    pub fn from_pretrained(model: impl AsRef<Path>) -> Result<Self> {
        Source::load(model.as_ref(), |source| {
            let config = source.config("config.json")?;
            config.family(&["whisper"], "transcribe speech")?;
            let model = Whisper::load(source, config.clone())?;
            let tokenizer = Tokenizer::load(source)?;
            let mel =
                LogMel::new(source.processor("feature_extractor")?, model.spectrogram_size())?;
            let prompt = Prompt::new(source, config, &tokenizer, &model)?;
            Ok(Self { model, tokenizer, mel, prompt })
        })
    }

    /// Writes the network with its tokenizer and its settings; see [Saving](crate#saving).
    pub fn save_pretrained(&self, folder: impl AsRef<Path>) -> Result<()> {
        self.model.save_pretrained(folder)
    }

    /// The text of a WAV, FLAC or MP3 file of any length. Decoding is greedy, and drops nothing out
    /// in either mode.
    ///
    /// # Errors
    /// If the file cannot be read, is of another format, or is damaged or cut short.
    pub fn transcribe(&self, path: impl AsRef<Path>) -> Result<Transcript> {
        self.transcribe_with(Audio::open(path)?, TranscribeOptions::new())
    }

    /// As [`transcribe`](Self::transcribe), for any [`Audio`] and with options.
    ///
    /// # Errors
    /// Also if the model does not have the language.
    pub fn transcribe_with(&self, audio: Audio, options: TranscribeOptions) -> Result<Transcript> {
        let _untracked = railgrad::autograd::NoGradTrack::new();
        let LogMel { rate, window_len, .. } = self.mel;
        let language = self.prompt.language(options.language.as_deref())?;
        let mut session = Session { transcriber: self, language, segments: Vec::new() };
        let mut progress = Progress::new(audio.seconds(), options.is_quiet);
        let mut audio = Resampled::new(audio, rate)?;
        let mut samples = Vec::new();
        let mut start = 0;
        loop {
            audio.fill(&mut samples, window_len + 1)?;
            if samples.len() <= window_len {
                break;
            }
            progress.update(self.seconds(start));
            let cut = Loudness::new(&samples, rate)?.quietest(window_len * 2 / 3..window_len);
            session.hear(&samples[..cut], start, MAX_HALVINGS)?;
            samples.drain(..cut);
            start += cut as u64;
        }
        if start > 0 {
            progress.update(self.seconds(start));
        }
        session.hear(&samples, start, MAX_HALVINGS)?;
        drop(progress);
        Ok(session.finish())
    }

    /// What [`Whisper::encode`] takes of a clip, `[bins, frames]`, to fine-tune on.
    ///
    /// # Errors
    /// If the clip is damaged, or longer than the model's window, which is 30 s as a rule.
    pub fn spectrogram(&self, audio: Audio) -> Result<Tensor> {
        let window_len = self.mel.window_len;
        let mut samples = Vec::new();
        Resampled::new(audio, self.mel.rate)?.fill(&mut samples, window_len + 1)?;
        ensure!(
            samples.len() <= window_len,
            Value,
            "the clip is longer than the {} s that the model hears at once",
            self.seconds(window_len as u64)
        );
        self.mel.apply(&samples)
    }

    /// The ids that the decoder should give for a `text` in a `language`, from the start of the prompt
    /// to the end token, to fine-tune on.
    ///
    /// # Errors
    /// If the model does not have the language, or the ids do not fit its context.
    pub fn target_ids(&self, text: &str, language: &str) -> Result<Vec<i64>> {
        let Prompt { start, ends, .. } = &self.prompt;
        let prompt = self.prompt.after_start(self.prompt.find(language)?);
        // Whisper's words have their space before them, the first too.
        let text = self.tokenizer.encode(&format!(" {}", text.trim()))?;
        let ids = [&[*start], &prompt[..], &text, &ends[..1]].concat();
        let context = self.model.context();
        ensure!(
            ids.len() <= context,
            Value,
            "{} tokens are past the context of {context}",
            ids.len()
        );
        Ok(ids)
    }

    fn seconds(&self, samples: u64) -> f64 {
        samples as f64 / f64::from(self.mel.rate)
    }
}

impl Session<'_> {
    /// Adds the text of at most a window of `samples`, of which the first is the recording's `start`th.
    fn hear(&mut self, samples: &[f32], start: u64, halvings: usize) -> Result<()> {
        let transcriber @ Transcriber { model, tokenizer, mel, prompt } = self.transcriber;
        let loudness = Loudness::new(samples, mel.rate)?;
        if loudness.is_silent() {
            return Ok(());
        }
        let spectrogram = mel.apply(samples)?;
        let heard =
            greedy::decode(model, prompt, &spectrogram, self.language, loudness.is_steady())?;
        let Some(Heard { language, ids, is_complete }) = heard else { return Ok(()) };
        self.language = Some(language);
        let len = samples.len();
        if !is_complete && halvings > 0 {
            let cut = loudness.quietest(len / 3..len * 2 / 3);
            self.hear(&samples[..cut], start, halvings - 1)?;
            return self.hear(&samples[cut..], start + cut as u64, halvings - 1);
        }
        let text = tokenizer.decode(&ids)?;
        if !(is_complete && text.trim().is_empty()) {
            let [start, end] = [start, start + len as u64].map(|at| transcriber.seconds(at));
            self.segments.push(Segment { start, end, text, is_complete });
        }
        Ok(())
    }

    fn finish(self) -> Transcript {
        let mut text = String::new();
        for Segment { start, end, text: piece, is_complete } in &self.segments {
            if !is_complete {
                warn(format_args!(
                    "from {start:.1} s to {end:.1} s the decoder reached its limit of tokens, so \
                     words may be missing or repeated there"
                ));
            }
            // A tuned model may open a window without a space. Scripts that need none are not ASCII.
            if !piece.starts_with(' ') && text.ends_with(|last: char| last.is_ascii_graphic()) {
                text.push(' ');
            }
            text += piece;
        }
        let language = self.language.map(|language| language.code.clone());
        Transcript { text: text.trim().into(), language, segments: self.segments }
    }
}
