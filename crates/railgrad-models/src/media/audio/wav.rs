//! WAV files, read from front to back: integers, floats and G.711, in RIFF or RF64.
//!
//! A program that writes to a pipe cannot go back to fill in the sizes, and leaves a placeholder.
//! The samples of such a file last to its end.

use super::sniff::Bytes;
use super::{Decoder, Layout, Opened, damaged};
use crate::failure::{ensure, error};
use railgrad::Result;
use std::io::{self, Read};

/// The tag of `WAVE_FORMAT_EXTENSIBLE`, whose GUID starts with the real one.
const EXTENSIBLE: u64 = 0xfffe;

/// The most that is read of a chunk before the samples: the length of an extensible format.
const FIELD_BYTES: u64 = 40;

/// The value from -1 to 1 of a sample's bytes.
type Encoding = fn(&[u8]) -> f32;

struct Wav<'a> {
    samples: io::Take<Bytes<'a>>,
    format: Format,
    frames_read: u64,
}

struct Format {
    layout: Layout,
    sample_bytes: usize,
    encoding: Encoding,
}

/// A little-endian integer.
fn number(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |sum, &byte| sum << 8 | u64::from(byte))
}

/// Where fewer bits are valid than stored, they are the high ones, so the container sets the scale.
fn signed(bytes: &[u8]) -> f32 {
    (number(bytes) << (32 - 8 * bytes.len())) as i32 as f32 / -(i32::MIN as f32)
}

fn a_law(bytes: &[u8]) -> f32 {
    let code = bytes[0] ^ 0x55;
    let step = i32::from(code & 15) * 16 + 8;
    let magnitude = match code >> 4 & 7 {
        0 => step,
        segment => (step + 256) << (segment - 1),
    };
    (if code & 0x80 == 0 { -magnitude } else { magnitude }) as f32 / 32768.0
}

fn mu_law(bytes: &[u8]) -> f32 {
    const BIAS: i32 = 132;
    let code = !bytes[0];
    let magnitude = ((i32::from(code & 15) * 8 + BIAS) << (code >> 4 & 7)) - BIAS;
    (if code & 0x80 == 0 { magnitude } else { -magnitude }) as f32 / 32768.0
}

impl Format {
    /// From the `fields` of the chunk `fmt `.
    fn new(fields: &[u8]) -> Result<Self> {
        let field = |at: usize, len: usize| {
            let bytes = fields.get(at..at + len);
            bytes.map(number).ok_or_else(|| damaged("WAV", "its format chunk is too short"))
        };
        let tag = if field(0, 2)? == EXTENSIBLE { field(24, 2)? } else { field(0, 2)? };
        let layout =
            Layout { channels: field(2, 2)? as usize, rate: field(4, 4)? as u32, frames: None };
        layout.check()?;
        let bits = field(14, 2)?;
        let sample_bytes = bits.div_ceil(8) as usize;
        let encoding: Encoding = match (tag, sample_bytes) {
            (1, 1) => |bytes| (f32::from(bytes[0]) - 128.0) / 128.0,
            (1, 2..=4) => signed,
            (3, 4) => |bytes| f32::from_bits(number(bytes) as u32),
            (3, 8) => |bytes| f64::from_bits(number(bytes)) as f32,
            (6, 1) => a_law,
            (7, 1) => mu_law,
            _ => return Err(unimplemented(tag, bits)),
        };
        let format = Self { layout, sample_bytes, encoding };
        let stated = field(12, 2)?;
        // A smaller figure is a writer's slip, but a larger one may mean padding of an unknown kind.
        ensure!(
            stated <= format.frame_bytes(),
            Format,
            "the WAV header has frames of {stated} bytes, but {} channels of {bits} bits",
            layout.channels
        );
        Ok(format)
    }

    fn frame_bytes(&self) -> u64 {
        (self.layout.channels * self.sample_bytes) as u64
    }
}

fn unimplemented(tag: u64, bits: u64) -> railgrad::Error {
    let encoding = match tag {
        2 | 0x11 => "ADPCM".into(),
        0x31 => "GSM".into(),
        0x55 => "MP3".into(),
        _ => format!("the format {tag:#x} with {bits} bits"),
    };
    error!(Unsupported, "{encoding} in a WAV file is not implemented, only PCM, floats and G.711")
}

/// Whether a size is what writers put for an unknown one: about the largest, signed or not.
fn is_placeholder(size: u64) -> bool {
    matches!(size, 0x7fff_0000..=0x8000_ffff | 0xffff_0000..=0xffff_ffff)
}

fn read_header(bytes: &mut Bytes<'_>, len: u64) -> Result<Vec<u8>> {
    let mut header = Vec::new();
    bytes.take(len).read_to_end(&mut header)?;
    let is_whole = header.len() as u64 == len;
    is_whole.then_some(header).ok_or_else(|| damaged("WAV", "it ends before its samples"))
}

/// The decoder for the `bytes` of a file, of which there are `len` if that is known.
pub(super) fn open(mut bytes: Bytes<'_>, len: Option<u64>) -> Result<Opened<'_>> {
    let riff_size = number(&read_header(&mut bytes, 12)?[4..8]);
    let mut position = 12;
    let mut format = None;
    let mut rf64_size = None;
    let size = loop {
        let header = read_header(&mut bytes, 8)?;
        let size = number(&header[4..]);
        position += 8;
        if header.starts_with(b"data") {
            break size;
        }
        let fields = read_header(&mut bytes, size.min(FIELD_BYTES))?;
        let padded = size.next_multiple_of(2);
        io::copy(&mut (&mut bytes).take(padded - fields.len() as u64), &mut io::sink())?;
        position += padded;
        match &header[..4] {
            b"fmt " => format = Some(Format::new(&fields)?),
            b"ds64" => rf64_size = fields.get(8..16).map(number).filter(|&size| size > 0),
            _ => {}
        }
    };
    let mut format = format.ok_or_else(|| damaged("WAV", "no format precedes its samples"))?;
    // What follows no samples is other chunks only if the file's own size counts them.
    let counts_more = riff_size + 8 > position && !is_placeholder(riff_size);
    let is_unknown = is_placeholder(size) || (size == 0 && !counts_more);
    let size = if is_unknown { rf64_size } else { Some(size) };

    let frame_bytes = format.frame_bytes();
    format.layout.frames = size.map(|size| size / frame_bytes);
    let mut layout = format.layout;
    if let Some(present) = len.map(|len| len.saturating_sub(position) / frame_bytes) {
        layout.check_is_whole("WAV", present)?;
        layout.frames.get_or_insert(present);
    }
    let samples = bytes.take(size.unwrap_or(u64::MAX));
    Ok((Box::new(Wav { samples, format, frames_read: 0 }), layout))
}

impl Decoder for Wav<'_> {
    fn read(&mut self, block: &mut Vec<f32>) -> Result<()> {
        let Format { layout, sample_bytes, encoding } = self.format;
        let frame_bytes = self.format.frame_bytes();
        let mut bytes = Vec::new();
        let wanted = layout.frames_in_a_block() as u64 * frame_bytes;
        (&mut self.samples).take(wanted).read_to_end(&mut bytes)?;
        let frames = bytes.len() / frame_bytes as usize;
        block.extend(bytes.chunks_exact(sample_bytes).take(frames * layout.channels).map(encoding));
        self.frames_read += frames as u64;
        if frames == 0 { layout.check_is_whole("WAV", self.frames_read) } else { Ok(()) }
    }
}
