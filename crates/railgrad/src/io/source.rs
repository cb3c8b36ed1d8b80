//! A reader that knows how many bytes are left, so that a claim is checked before it is allocated.

use crate::backend::bytes::{self, ByteOrder};
use crate::backend::{Buffer, DType, Result, ensure};
use std::io::{self, Read, Seek, SeekFrom};

/// Enough bytes to tell the formats apart.
pub(super) const HEAD: u64 = 64;

/// One type for every reader, so that the formats are compiled once.
pub(super) trait ReadSeek: Read + Seek {}

impl<T: Read + Seek> ReadSeek for T {}

/// The first bytes from the reader's position on, and the number of all. The position is kept.
pub(super) fn survey(reader: &mut (impl Read + Seek)) -> Result<(Vec<u8>, u64)> {
    let (start, mut head) = (reader.stream_position()?, Vec::new());
    reader.by_ref().take(HEAD).read_to_end(&mut head)?;
    let end = reader.seek(SeekFrom::End(0))?;
    reader.seek(SeekFrom::Start(start))?;
    Ok((head, end.saturating_sub(start)))
}

pub(super) struct Source<'a> {
    reader: Reader<'a>,
    left: u64,
}

enum Reader<'a> {
    Stream(&'a mut dyn Read),
    Seekable(&'a mut dyn ReadSeek),
}

impl Read for Source<'_> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let room = self.left.min(bytes.len() as u64) as usize;
        let count = match &mut self.reader {
            Reader::Stream(reader) => reader.read(&mut bytes[..room])?,
            Reader::Seekable(reader) => reader.read(&mut bytes[..room])?,
        };
        self.left -= count as u64;
        Ok(count)
    }
}

impl<'a> Source<'a> {
    /// `len` is known to be there, and not only claimed.
    pub fn new(reader: &'a mut dyn Read, len: u64) -> Self {
        Self { reader: Reader::Stream(reader), left: len }
    }

    /// The same for a reader that can skip bytes without reading them.
    pub fn seekable(reader: &'a mut dyn ReadSeek, len: u64) -> Self {
        Self { reader: Reader::Seekable(reader), left: len }
    }

    pub fn left(&self) -> u64 {
        self.left
    }

    pub fn check_holds(&self, count: u128) -> Result<()> {
        let left = self.left();
        ensure!(
            count <= left.into(),
            Format,
            "truncated: needs {count} more bytes, but has {left}"
        );
        Ok(())
    }

    pub fn bytes(&mut self, count: u64) -> Result<Vec<u8>> {
        self.check_holds(count.into())?;
        let mut bytes = vec![0; count as usize];
        self.read_exact(&mut bytes)?;
        Ok(bytes)
    }

    /// A little-endian number of `width` bytes, at most 8.
    pub fn number(&mut self, width: usize) -> Result<u64> {
        self.check_holds(width as u128)?;
        let mut bytes = [0; 8];
        self.read_exact(&mut bytes[..width])?;
        Ok(u64::from_le_bytes(bytes))
    }

    pub fn skip(&mut self, count: u64) -> Result<()> {
        self.check_holds(count.into())?;
        if let (Reader::Seekable(reader), Ok(offset)) = (&mut self.reader, count.try_into()) {
            reader.seek_relative(offset)?;
            self.left -= count;
            return Ok(());
        }
        let skipped = io::copy(&mut self.by_ref().take(count), &mut io::sink())?;
        ensure!(skipped == count, Format, "truncated: needs {count} more bytes, but has {skipped}");
        Ok(())
    }

    pub fn elements(&mut self, dtype: DType, len: usize, order: ByteOrder) -> Result<Buffer> {
        self.check_holds(len as u128 * dtype.size() as u128)?;
        bytes::read(self, dtype, len, order)
    }
}
