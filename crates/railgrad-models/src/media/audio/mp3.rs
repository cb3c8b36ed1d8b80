//! The frames of an MP3 file without what lies between them.
//!
//! The format has no container. A decoder that looks for the next header by itself finds false ones
//! in tags, as between files that were joined, and passes over a hole without a word.

use super::sniff::{Bytes, id3_len};
use crate::failure::warn;
use std::io::{self, Read};

/// The bytes that are kept in view: more than three of the longest frames.
pub(super) const VIEW_BYTES: u64 = 1 << 13;

/// How the tags that follow a file's frames start.
const TRAILERS: [&[u8]; 3] = [b"TAG", b"APETAGEX", b"LYRICSBEGIN"];

pub(super) struct Frames<'a> {
    bytes: Bytes<'a>,
    view: Vec<u8>,
    /// The bytes at the start of the view that are left of the present frame.
    left: usize,
    /// Whether other bytes may come before the next frame: at the start, and after a tag.
    allows_gap: bool,
}

/// The length of the frame of MPEG audio, layer III, that `bytes` start with.
fn frame_len(bytes: &[u8]) -> Option<usize> {
    const KILOBITS: [[usize; 14]; 2] = [
        [32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320],
        [8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160],
    ];
    let &[0xff, version, rates, _] = bytes.first_chunk()? else { return None };
    // MPEG 2 halves the sample rates of MPEG 1 and the samples in a frame; 2.5 halves the rates again.
    let halvings: usize = match version & 0xfe {
        0xfa => 0,
        0xf2 => 1,
        0xe2 => 2,
        _ => return None,
    };
    let kilobits = KILOBITS[halvings.min(1)].get(usize::from(rates >> 4).checked_sub(1)?)?;
    let rate = [44100, 48000, 32000].get(usize::from(rates >> 2 & 3))? >> halvings;
    let samples = 1152 >> halvings.min(1);
    Some(samples / 8 * kilobits * 1000 / rate + usize::from(rates >> 1 & 1))
}

/// Where the first frame ends that `bytes` start with, and the second and third if those follow it.
fn ends(bytes: &[u8]) -> impl Iterator<Item = usize> {
    let next = |at: usize| Some(at + frame_len(bytes.get(at..)?)?);
    std::iter::successors(next(0), move |&at| next(at)).take(3)
}

/// Where three frames first follow each other. Any data has something like a single header.
fn find_run(bytes: &[u8]) -> Option<usize> {
    (0..bytes.len()).find(|&start| ends(&bytes[start..]).count() == 3)
}

/// Whether the `head` of a file has frames. A recorded stream may start inside one.
pub(super) fn has_frames(head: &[u8]) -> bool {
    ends(head).any(|end| end + 4 > head.len()) || find_run(head).is_some()
}

impl<'a> Frames<'a> {
    pub fn new(bytes: Bytes<'a>) -> Self {
        Self { bytes, view: Vec::new(), left: 0, allows_gap: true }
    }

    fn skip(&mut self, len: u64) -> io::Result<()> {
        let held = len.min(self.view.len() as u64);
        self.view.drain(..held as usize);
        io::copy(&mut (&mut self.bytes).take(len - held), &mut io::sink()).map(drop)
    }

    /// Brings the next frame to the start of the view, and gives its length, or 0 at the end.
    fn next(&mut self) -> io::Result<usize> {
        let mut is_in_step = !self.allows_gap;
        loop {
            let lacking = VIEW_BYTES - self.view.len() as u64;
            (&mut self.bytes).take(lacking).read_to_end(&mut self.view)?;
            let view = &self.view[..];
            let is_last = (view.len() as u64) < VIEW_BYTES;
            let is_sure = || ends(view).count() == 3 || ends(view).any(|end| end == view.len());
            if let Some(len) = frame_len(view).filter(|_| is_in_step || is_sure()) {
                if !is_in_step && !self.allows_gap {
                    return Err(io::Error::new(io::ErrorKind::InvalidData, "a frame is missing"));
                }
                self.allows_gap = false;
                if len <= view.len() {
                    return Ok(len);
                }
                warn("the MP3 file ends inside a frame, so it may have been cut short");
                self.view.clear();
                return Ok(0);
            }
            is_in_step = false;
            let tag = id3_len(view);
            self.allows_gap |= tag.is_some() || TRAILERS.iter().any(|mark| view.starts_with(mark));
            // A run that starts in the view's first third lies within it.
            let unseen = (!is_last).then_some(view.len() / 3);
            match tag.or_else(|| find_run(view).or(unseen).map(|len| len as u64)) {
                Some(len) => self.skip(len)?,
                None => return Ok(0),
            }
        }
    }
}

impl Read for Frames<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if self.left == 0 {
            self.left = self.next()?;
        }
        let len = self.left.min(out.len());
        out[..len].copy_from_slice(&self.view[..len]);
        self.view.drain(..len);
        self.left -= len;
        Ok(len)
    }
}
