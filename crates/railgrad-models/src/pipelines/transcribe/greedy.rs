//! Greedy decoding of one window, with the detection of its language and of the absence of speech.

use super::prompt::{Language, Prompt};
use crate::Whisper;
use crate::failure::ensure;
use railgrad::{Result, Tensor};

/// The paper's rule: a window has no speech if the token for that is this likely at the start, and
/// the text's tokens have a mean log-probability below the second figure.
const NO_SPEECH_PROBABILITY: f64 = 0.6;
const MIN_LOG_PROBABILITY: f64 = -1.0;

/// The model makes up words for steady noise, at times with confidence, so there this much is enough.
const NO_SPEECH_PROBABILITY_IF_STEADY: f64 = 0.3;

pub(super) struct Heard<'a> {
    pub language: &'a Language,
    /// The tokens of the text.
    pub ids: Vec<i64>,
    /// Whether an end token came within the context.
    pub is_complete: bool,
}

fn log_probability(logits: &Tensor, id: i64) -> f64 {
    logits.log_softmax(0).narrow(0, id as usize, 1).item()
}

/// What is said in a `spectrogram`, if anything.
pub(super) fn decode<'a>(
    model: &Whisper,
    prompt: &'a Prompt,
    spectrogram: &Tensor,
    language: Option<&'a Language>,
    is_steady: bool,
) -> Result<Option<Heard<'a>>> {
    let mut decoding = model.listen(spectrogram);
    let opening = model.next_logits(&[prompt.start], &mut decoding)?;
    let is_finite = opening.abs().max().item::<f64>().is_finite();
    ensure!(
        is_finite,
        Value,
        "the logits are not finite: the samples or the weights are out of range"
    );
    let no_speech = prompt.no_speech.map_or(0.0, |id| log_probability(&opening, id).exp());
    let is_doubtful = no_speech > NO_SPEECH_PROBABILITY;
    if is_steady && no_speech > NO_SPEECH_PROBABILITY_IF_STEADY {
        return Ok(None);
    }
    let language = language.unwrap_or_else(|| prompt.likeliest_language(&opening));

    let mut next = prompt.after_start(language);
    let room = model.context() - 1 - next.len();
    let mut ids = Vec::new();
    let mut total = 0.0;
    let mut is_complete = false;
    while !is_complete && ids.len() < room {
        let bans = if ids.is_empty() { &prompt.first_bans } else { &prompt.bans };
        let logits = model.next_logits(&next, &mut decoding)? + bans;
        let id = logits.argmax().item();
        if is_doubtful {
            total += log_probability(&logits, id);
        }
        is_complete = prompt.ends.contains(&id);
        ids.push(id);
        next = vec![id];
    }
    if is_doubtful && total / (ids.len() as f64) < MIN_LOG_PROBABILITY {
        return Ok(None);
    }
    ids.retain(|id| prompt.is_text(*id));
    Ok(Some(Heard { language, ids, is_complete }))
}
