//! One channel at another rate, through a windowed sinc filter, in the memory of a block.

use super::{Audio, Layout};
use crate::failure::error;
use railgrad::{Error, Result};
use rubato::audioadapter_buffers::direct::InterleavedSlice;
use rubato::{
    Async, FixedAsync, Resampler, SincInterpolationParameters, SincInterpolationType,
    WindowFunction,
};

/// The filter's length, in samples at the lower rate. A longer one passes more of the top octave.
const TAPS: f64 = 128.0;

/// The samples that are filtered at once.
const CHUNK: usize = 1 << 12;

pub(crate) struct Resampled<'a> {
    audio: Audio<'a>,
    rate: u32,
    /// None if the rates are the same.
    filter: Option<Async<f32>>,
    /// What has been read and waits for the filter.
    input: Vec<f32>,
    /// The filter's first outputs, which come before the sound and are yet to be dropped.
    delay: usize,
    frames_read: u64,
    frames_given: u64,
    is_drained: bool,
}

fn failed(cause: impl std::fmt::Display) -> Error {
    error!(Value, "cannot resample the audio: {cause}")
}

fn filter(ratio: f64) -> Result<Async<f32>> {
    let taps = (TAPS / ratio.min(1.0)) as usize;
    let sinc = SincInterpolationParameters::new(taps, WindowFunction::BlackmanHarris2)
        .interpolation(SincInterpolationType::Linear);
    Async::new_sinc(ratio, 1.0, &sinc, CHUNK, 1, FixedAsync::Input).map_err(failed)
}

impl<'a> Resampled<'a> {
    pub fn new(audio: Audio<'a>, rate: u32) -> Result<Self> {
        Layout { rate, ..audio.layout }.check().map_err(failed)?;
        let own = audio.layout.rate;
        let filter = (own != rate).then(|| filter(f64::from(rate) / f64::from(own))).transpose()?;
        Ok(Self {
            audio,
            rate,
            delay: filter.as_ref().map_or(0, Resampler::output_delay),
            filter,
            input: Vec::new(),
            frames_read: 0,
            frames_given: 0,
            is_drained: false,
        })
    }

    /// Appends to `samples` until there are at least `len`, or the sound has ended.
    pub fn fill(&mut self, samples: &mut Vec<f32>, len: usize) -> Result<()> {
        while samples.len() < len && self.append(samples)? {}
        Ok(())
    }

    /// Appends a block, and tells whether there was one.
    fn append(&mut self, samples: &mut Vec<f32>) -> Result<bool> {
        let Some(filter) = &mut self.filter else { return Ok(self.audio.read_mono(samples)? > 0) };
        while self.input.len() < CHUNK && !self.is_drained {
            let count = self.audio.read_mono(&mut self.input)?;
            self.frames_read += count as u64;
            self.is_drained = count == 0;
        }
        let due = (self.frames_read * u64::from(self.rate)).div_ceil(self.audio.layout.rate.into());
        if self.is_drained && self.frames_given == due {
            return Ok(false);
        }
        // Silence pushes the last samples through the filter.
        self.input.resize(self.input.len().max(CHUNK), 0.0);
        let room = filter.output_frames_next();
        let mut output = vec![0.0; room];
        let from = InterleavedSlice::new(&self.input[..], 1, CHUNK).map_err(failed)?;
        let mut to = InterleavedSlice::new_mut(&mut output[..], 1, room).map_err(failed)?;
        let (taken, made) = filter.process_into_buffer(&from, &mut to, None).map_err(failed)?;
        self.input.drain(..taken);
        let early = self.delay.min(made);
        self.delay -= early;
        let kept = (due - self.frames_given).min((made - early) as u64);
        samples.extend_from_slice(&output[early..][..kept as usize]);
        self.frames_given += kept;
        Ok(true)
    }
}
