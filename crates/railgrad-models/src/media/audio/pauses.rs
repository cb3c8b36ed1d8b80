//! How loud a sound is over time, which tells silence, steady noise and pauses.

use railgrad::{Result, Tensor};
use std::ops::Range;

/// The frames in a second. Speech is about steady within one.
const FRAME_RATE: usize = 50;

/// The power of a frame that counts as silence: 80 dB below full scale, three steps of 16 bits.
const SILENCE: f32 = 1e-8;

/// Speech has syllables that are at least this many times as strong as the gaps: 6 dB.
const MIN_SWING: f32 = 4.0;

/// The frames over which the power is averaged to see that swing: a short syllable.
const SYLLABLE: usize = 5;

/// The frames for which that average must be up, in all: more than a click keeps it so.
const MIN_SWING_FRAMES: usize = 8;

/// The frames on each side of a cut that should be quiet. The far ones tell a pause from the
/// closure of a consonant, and the near ones put the cut in its middle.
const REACHES: [usize; 3] = [1, 4, 12];

pub(crate) struct Loudness {
    /// The variance of each frame, so that a constant offset does not count.
    powers: Vec<f32>,
    frame_len: usize,
}

fn mean(powers: &[f32]) -> f32 {
    powers.iter().sum::<f32>() / powers.len() as f32
}

impl Loudness {
    /// That of `samples` at so many a second. A part of a frame at their end is left out.
    pub fn new(samples: &[f32], rate: u32) -> Result<Self> {
        let frame_len = (rate as usize).div_ceil(FRAME_RATE);
        let count = samples.len() / frame_len;
        let frames = Tensor::from_slice(&samples[..count * frame_len], [count, frame_len])?;
        let centred = &frames - frames.mean_dims(1, true);
        Ok(Self { powers: centred.square().mean_dims(1, false).to_vec(), frame_len })
    }

    pub fn is_silent(&self) -> bool {
        self.powers.iter().all(|&power| power < SILENCE)
    }

    /// Whether what is not silent keeps its level but for a click, as hiss and hum do and speech does not.
    pub fn is_steady(&self) -> bool {
        let spans = self.powers.split(|&power| power < SILENCE);
        let levels: Vec<_> = spans.flat_map(|span| span.windows(SYLLABLE).map(mean)).collect();
        // A lone word in true silence has no gaps to rise from.
        if levels.len() < FRAME_RATE && self.powers.iter().any(|&power| power < SILENCE) {
            return levels.is_empty();
        }
        let floor = levels.iter().copied().fold(f32::INFINITY, f32::min);
        levels.iter().filter(|&&level| level > MIN_SWING * floor).count() < MIN_SWING_FRAMES
    }

    /// The sample `within` that range that lies deepest in a pause; of equals, the last.
    pub fn quietest(&self, within: Range<usize>) -> usize {
        let count = self.powers.len();
        let noise = |frame: usize| -> f32 {
            let around = |reach: usize| frame.saturating_sub(reach)..count.min(frame + reach);
            REACHES.iter().map(|&reach| mean(&self.powers[around(reach)])).sum()
        };
        let frames = within.start.div_ceil(self.frame_len)..count.min(within.end / self.frame_len);
        let quietest = frames.rev().min_by(|&a, &b| noise(a).total_cmp(&noise(b)));
        quietest.map_or(within.end, |frame| frame * self.frame_len)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A tone in `parts`, each of so many frames and such an amplitude.
    fn loudness(parts: &[(usize, f32)]) -> Loudness {
        let part = |&(frames, amplitude): &(usize, f32)| {
            (0..frames * 20).map(move |at| amplitude * (at as f32).sin())
        };
        Loudness::new(&parts.iter().flat_map(part).collect::<Vec<_>>(), 1000).unwrap()
    }

    #[test]
    fn noise_and_clicks_are_steady_and_words_are_not() {
        for background in [0.0, 0.01] {
            let around = |frames| loudness(&[(40, background), (frames, 0.5), (40, background)]);
            assert!(around(2).is_steady() && !around(8).is_steady(), "{background}");
        }
        assert!(loudness(&[(20, 0.3)]).is_steady());
        assert!(loudness(&[(10, 0.0), (100, 0.3), (10, 0.0)]).is_steady());
    }

    #[test]
    fn a_long_pause_is_preferred_to_a_deeper_gap() {
        let speech = loudness(&[(30, 0.5), (26, 0.01), (30, 0.5), (3, 0.0), (30, 0.5)]);
        assert!((40 * 20..46 * 20).contains(&speech.quietest(0..119 * 20)));
    }
}
