//! Tells a recording's format from its first bytes.

use super::{Opened, compressed, damaged, mp3, wav};
use crate::failure::{ensure, error};
use railgrad::Result;
use std::io::{self, Cursor, Read};

pub(super) type Bytes<'a> = Box<dyn Read + Send + Sync + 'a>;

const ID3_HEADER_BYTES: u64 = 10;

/// Formats that users have and that are not read: where the signature is, what it is, and their names.
const OTHERS: [(usize, &[u8], &str); 13] = [
    (0, b"OggS", "an Ogg file (Vorbis or Opus)"),
    (4, b"ftyp", "an MP4 or M4A file"),
    (0, b"\x1a\x45\xdf\xa3", "a WebM or Matroska file"),
    (0, b"\xff\xf1", "an AAC stream"),
    (0, b"\xff\xf9", "an AAC stream"),
    (8, b"AIF", "an AIFF file"),
    (0, b"caff", "a CAF file"),
    (0, b"#!AMR", "an AMR file"),
    (0, b"\x30\x26\xb2\x75", "a WMA file"),
    (0, b"RIFX", "a big-endian RIFX file"),
    (8, b"AVI ", "an AVI file"),
    (0, b"\x89PNG", "a PNG image"),
    (0, b"\xff\xd8\xff", "a JPEG image"),
];

/// The decoder for the `bytes` of a file, of which there are `len` if that is known.
pub(super) fn open(mut bytes: Bytes<'_>, mut len: Option<u64>) -> Result<Opened<'_>> {
    let mut head = Vec::new();
    let mut is_tagged = false;
    loop {
        (&mut bytes).take(mp3::VIEW_BYTES - head.len() as u64).read_to_end(&mut head)?;
        let Some(tag) = id3_len(&head) else { break };
        let held = tag.min(head.len() as u64);
        head.drain(..held as usize);
        let skipped = io::copy(&mut (&mut bytes).take(tag - held), &mut io::sink())?;
        if held + skipped < tag {
            return Err(damaged("audio", "it ends inside its ID3 tag"));
        }
        len = len.map(|len| len.saturating_sub(tag));
        is_tagged = true;
    }
    ensure!(!head.is_empty(), Format, "it is empty, and has no audio");
    let has = |at: usize, mark: &[u8]| head.get(at..).is_some_and(|rest| rest.starts_with(mark));
    let other = OTHERS.iter().find(|&&(at, mark, _)| has(at, mark)).map(|&(.., name)| name);
    let is_riff = [b"RIFF", b"RF64", b"BW64"].iter().any(|mark| has(0, *mark));
    let is_wav = is_riff && (has(8, b"WAVE") || head.len() < 12);
    let is_flac = has(0, b"fLaC");
    let is_mp3 = other.is_none() && (is_tagged || mp3::has_frames(&head));
    let is_markup = head.trim_ascii_start().starts_with(b"<");
    let whole = Box::new(Cursor::new(head).chain(bytes));
    if is_wav {
        wav::open(whole, len)
    } else if is_flac {
        compressed::open_flac(whole)
    } else if is_mp3 {
        compressed::open_mp3(whole)
    } else {
        let hint = other.or(is_markup.then_some("a web page or other markup"));
        let hint = hint.map(|name| format!(", but {name}")).unwrap_or_default();
        Err(error!(Format, "it is not WAV, FLAC or MP3 audio{hint}"))
    }
}

/// The length of the ID3v2 tag that `head` starts with.
pub(super) fn id3_len(head: &[u8]) -> Option<u64> {
    let &[b'I', b'D', b'3', 2..=4, _, flags, ref size @ ..] = head.first_chunk::<10>()? else {
        return None;
    };
    let body = size.iter().fold(0, |sum, &byte| sum << 7 | u64::from(byte & 0x7f));
    let footer = if flags & 0x10 == 0 { 0 } else { ID3_HEADER_BYTES };
    Some(ID3_HEADER_BYTES + body + footer)
}
