//! FLAC and MP3 through symphonia. Its readers skip what is damaged, as a player should; here that
//! is an error wherever it shows, since words would be missing.

use super::mp3::Frames;
use super::sniff::Bytes;
use super::{Decoder, Layout, Opened, damaged};
use railgrad::{Error, Result};
use std::fmt::Display;
use std::io::ErrorKind;
use symphonia::core::codecs::audio::{AudioDecoder, AudioDecoderOptions};
use symphonia::core::errors::Error as Failure;
use symphonia::core::formats::{FormatOptions, FormatReader};
use symphonia::core::io::{MediaSourceStream, ReadOnlySource};
use symphonia::default::formats::{FlacReader, MpaReader};

struct Compressed<'a> {
    format: &'static str,
    packets: Box<dyn FormatReader + 'a>,
    codec: Box<dyn AudioDecoder>,
    layout: Layout,
    frames_read: u64,
    /// The time that the next packet should have, in frames.
    next_start: Option<i64>,
}

/// Without seeking, a length is what the file states, and never a guess from its bit rate.
fn stream(bytes: Bytes<'_>) -> MediaSourceStream<'_> {
    MediaSourceStream::new(Box::new(ReadOnlySource::new(bytes)), Default::default())
}

fn explain(format: &str, place: impl Display, failure: Failure) -> Error {
    let cause = match failure {
        Failure::IoError(cause) => match cause.kind() {
            ErrorKind::UnexpectedEof => "it ends too early".into(),
            ErrorKind::InvalidData => cause.to_string(),
            _ => return cause.into(),
        },
        other => other.to_string(),
    };
    damaged(format, format_args!("at {place}, {cause}"))
}

pub(super) fn open_flac(bytes: Bytes<'_>) -> Result<Opened<'_>> {
    let packets = FlacReader::try_new(stream(bytes), FormatOptions::default());
    open("FLAC", Box::new(packets.map_err(|failure| explain("FLAC", "its start", failure))?))
}

pub(super) fn open_mp3(bytes: Bytes<'_>) -> Result<Opened<'_>> {
    let packets =
        MpaReader::try_new(stream(Box::new(Frames::new(bytes))), FormatOptions::default());
    open("MP3", Box::new(packets.map_err(|failure| explain("MP3", "its start", failure))?))
}

fn open<'a>(format: &'static str, packets: Box<dyn FormatReader + 'a>) -> Result<Opened<'a>> {
    let track = packets.tracks().first();
    let parameters = track.and_then(|track| track.codec_params.as_ref()?.audio());
    let parameters = parameters.ok_or_else(|| damaged(format, "it has no audio track"))?;
    let layout = Layout {
        rate: parameters.sample_rate.unwrap_or(0),
        channels: parameters.channels.as_ref().map_or(0, |channels| channels.count()),
        frames: track.and_then(|track| track.num_frames),
    };
    // To trim at the stated end would drop all but the first of several MP3 files that were joined.
    let options = AudioDecoderOptions::default().gapless(false);
    let codec = symphonia::default::get_codecs().make_audio_decoder(parameters, &options);
    let codec = codec.map_err(|failure| explain(format, "its start", failure))?;
    let decoder = Compressed { format, packets, codec, layout, frames_read: 0, next_start: None };
    Ok((Box::new(decoder), layout))
}

impl Decoder for Compressed<'_> {
    fn read(&mut self, block: &mut Vec<f32>) -> Result<()> {
        let Self { format, layout, .. } = *self;
        let seconds = layout.seconds(self.frames_read);
        let broken = |cause: &str| damaged(format, format_args!("at {seconds:.2} s, {cause}"));
        let failed = |failure| explain(format, format_args!("{seconds:.2} s"), failure);
        while block.is_empty() {
            let Some(packet) = self.packets.next_packet().map_err(failed)? else {
                return layout.check_is_whole(format, self.frames_read);
            };
            let decoded = self.codec.decode(&packet).map_err(failed)?;
            if decoded.num_planes() != layout.channels || decoded.spec().rate() != layout.rate {
                return Err(broken("its rate or its channels change"));
            }
            let start = packet.pts.get();
            if self.next_start.is_some_and(|expected| start > expected) {
                return Err(broken("a frame is missing"));
            }
            self.next_start = Some(start.saturating_add(decoded.frames() as i64));
            decoded.copy_to_vec_interleaved(block);
            // An MP3 encoder puts some frames before the sound.
            let delay = (packet.trim_start.get() as usize).min(decoded.frames());
            block.drain(..delay * layout.channels);
            self.frames_read += (decoded.frames() - delay) as u64;
        }
        Ok(())
    }
}
