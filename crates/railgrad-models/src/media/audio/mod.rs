//! Sound from a file, a stream or memory, read a block at a time as one channel at a chosen rate.

mod compressed;
mod mp3;
mod pauses;
mod resample;
mod sniff;
mod wav;

pub(crate) use pauses::Loudness;
pub(crate) use resample::Resampled;

use crate::failure::{ensure, error, in_file};
use railgrad::{Error, Result};
use std::fmt;
use std::fs::File;
use std::io::Read;
use std::ops::RangeInclusive;
use std::path::Path;

/// The samples a second that are taken. A resampler's buffers grow with the ratio of two rates.
const RATES: RangeInclusive<u32> = 1000..=3_072_000;

/// The samples that are read at once, of all channels together.
const BLOCK: usize = 1 << 14;

/// A recording that is yet to be read: a WAV, FLAC or MP3 file or stream, or samples in memory.
/// The format is told from the contents. Needs the feature `audio`.
pub struct Audio<'a> {
    decoder: Box<dyn Decoder + 'a>,
    layout: Layout,
    /// What an error opens with.
    title: String,
}

#[derive(Clone, Copy, Debug)]
struct Layout {
    rate: u32,
    channels: usize,
    /// The samples of each channel, if the header tells.
    frames: Option<u64>,
}

trait Decoder: Send {
    /// Puts the next frames into the empty `block`, with the channels interleaved. None follow the last.
    fn read(&mut self, block: &mut Vec<f32>) -> Result<()>;
}

type Opened<'a> = (Box<dyn Decoder + 'a>, Layout);

struct InMemory<'a>(std::slice::Chunks<'a, f32>);

impl Decoder for InMemory<'_> {
    fn read(&mut self, block: &mut Vec<f32>) -> Result<()> {
        block.extend_from_slice(self.0.next().unwrap_or_default());
        Ok(())
    }
}

fn damaged(format: &str, cause: impl fmt::Display) -> Error {
    error!(Format, "the {format} file is damaged or cut short: {cause}")
}

impl Layout {
    fn check(self) -> Result<()> {
        let Self { rate, channels, .. } = self;
        ensure!(channels > 0, Format, "it has no channels");
        ensure!(
            RATES.contains(&rate),
            Format,
            "its sample rate is {rate} Hz, and must be from {} to {}",
            RATES.start(),
            RATES.end()
        );
        Ok(())
    }

    fn frames_in_a_block(self) -> usize {
        BLOCK.div_ceil(self.channels)
    }

    fn seconds(self, frames: u64) -> f64 {
        frames as f64 / f64::from(self.rate)
    }

    /// Checks that a file in that `format` has as many frames `present` as its header says.
    fn check_is_whole(self, format: &str, present: u64) -> Result<()> {
        let Some(promised) = self.frames.filter(|&promised| promised > present) else {
            return Ok(());
        };
        let [promised, present] = [promised, present].map(|frames| self.seconds(frames));
        let cause = format!("its header promises {promised:.3} s, but it has {present:.3} s");
        Err(damaged(format, cause))
    }
}

impl<'a> Audio<'a> {
    /// The recording in a file.
    ///
    /// # Errors
    /// If the file cannot be read, is of another format, or has a damaged header. Damage further on
    /// shows when that part is read.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let file = File::open(path).map_err(in_file(path));
        let file = file.map_err(|error| error.context("cannot read the audio"))?;
        // A pipe has no length.
        let len = file.metadata().ok().filter(|file| file.is_file()).map(|file| file.len());
        Self::new(sniff::open(Box::new(file), len), format!("cannot read `{}`", path.display()))
    }

    /// As [`open`](Self::open), for the bytes of such a file: a `&[u8]`, a socket or standard input.
    pub fn from_reader(reader: impl Read + Send + Sync + 'a) -> Result<Self> {
        Self::new(sniff::open(Box::new(reader), None), "cannot read the audio".into())
    }

    /// Samples from -1 to 1, at so many a second for each of the `channels`, which are interleaved.
    ///
    /// # Errors
    /// If the samples do not divide into the channels, or the rate is not from 1 kHz to 3,072 kHz.
    pub fn from_samples(samples: &'a [f32], rate: u32, channels: usize) -> Result<Self> {
        let len = samples.len();
        let open = || -> Result<Opened<'a>> {
            ensure!(
                channels > 0 && len.is_multiple_of(channels),
                Value,
                "{len} samples do not divide into {channels} channels"
            );
            let layout = Layout { rate, channels, frames: Some((len / channels) as u64) };
            let blocks = samples.chunks(layout.frames_in_a_block() * channels);
            Ok((Box::new(InMemory(blocks)), layout))
        };
        Self::new(open(), "cannot read the audio".into())
    }

    fn new(opened: Result<Opened<'a>>, title: String) -> Result<Self> {
        let checked = opened.and_then(|opened| opened.1.check().map(|()| opened));
        let (decoder, layout) = checked.map_err(|error| error.context(&title))?;
        Ok(Self { decoder, layout, title })
    }

    /// Its length, if that is known before it has been read.
    pub fn seconds(&self) -> Option<f64> {
        self.layout.frames.map(|frames| self.layout.seconds(frames))
    }

    /// All of it, as the mean of the channels at so many samples a second.
    ///
    /// # Errors
    /// If it is damaged or cut short, has a sample that is not finite, or the rate is out of range.
    pub fn into_mono(self, rate: u32) -> Result<Vec<f32>> {
        let mut samples = Vec::new();
        Resampled::new(self, rate)?.fill(&mut samples, usize::MAX)?;
        Ok(samples)
    }

    /// Appends the mean of the channels for the next frames, and gives their number, which is 0 at the end.
    fn read_mono(&mut self, mono: &mut Vec<f32>) -> Result<usize> {
        let mut block = Vec::new();
        self.decoder.read(&mut block).map_err(|error| error.context(&self.title))?;
        let is_finite = block.iter().all(|sample| sample.is_finite());
        ensure!(is_finite, Value, "{}: a sample is NaN or infinite", self.title);
        let channels = self.layout.channels;
        let mean = |frame: &[f32]| frame.iter().sum::<f32>() / channels as f32;
        match channels {
            1 => mono.extend_from_slice(&block),
            _ => mono.extend(block.chunks_exact(channels).map(mean)),
        }
        Ok(block.len() / channels)
    }
}

impl fmt::Debug for Audio<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Audio({} Hz, {} channels)", self.layout.rate, self.layout.channels)
    }
}
