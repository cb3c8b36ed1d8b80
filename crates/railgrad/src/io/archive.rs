//! Zip archives whose entries are as long as they claim, for `.npz` and PyTorch files.

use super::elements::about;
use super::source::{ReadSeek, Source};
use crate::backend::{Error, Result, ensure, error};
use std::cell::Cell;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::rc::Rc;
use zip::{CompressionMethod, ZipArchive, result::ZipError};

/// An archive may expand to this many bytes, or to `MAX_EXPANSION` times its size if that is more.
const MAX_EXPANDED: u128 = 4 << 30;
const MAX_EXPANSION: u128 = 100;

/// An entry that claims to expand more than this is first inflated into nothing, to see that it
/// does. A lower bound inflates more entries twice; a higher one allocates more for a lie.
const TRUSTED_EXPANSION: u64 = 2;

/// The search for the directory may read the archive twice over, and this many bytes more. It starts
/// anew at each end record, so false ones would make its time grow with the square of the length.
const SEARCH_SLACK: u64 = 1 << 20;

/// The bytes of the end record without a comment, and of the ZIP64 records that may precede it.
const END_RECORD: usize = 22;
const ZIP64_RECORDS: u64 = 76;

/// The most bytes from the start of the directory to the end, if an end record is the last thing.
fn tail_len(reader: &mut dyn ReadSeek, len: u64) -> Result<Option<u64>> {
    let mut record = [0; END_RECORD];
    if len >= END_RECORD as u64 {
        reader.seek(SeekFrom::End(-(END_RECORD as i64)))?;
        reader.read_exact(&mut record)?;
    }
    let directory = u32::from_le_bytes([record[12], record[13], record[14], record[15]]);
    let tail = u64::from(directory) + ZIP64_RECORDS + END_RECORD as u64;
    Ok(record.starts_with(b"PK\x05\x06").then_some(tail))
}

pub(super) fn zip_error(error: ZipError) -> Error {
    match error {
        ZipError::Io(error) => error.into(),
        ZipError::InvalidArchive(_) => error!(Format, "truncated or damaged: {error}"),
        other => error!(Unsupported, "cannot read this zip archive: {other}"),
    }
}

/// A reader that fails once it has used up its allowance of bytes.
struct Metered<'a> {
    reader: BufReader<&'a mut dyn ReadSeek>,
    allowance: Rc<Cell<u64>>,
}

impl Read for Metered<'_> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        if self.allowance.get() == 0 {
            return Err(io::ErrorKind::QuotaExceeded.into());
        }
        let count = self.reader.read(bytes)?;
        self.allowance.update(|left| left.saturating_sub(count as u64));
        Ok(count)
    }
}

impl Seek for Metered<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.reader.seek(to)
    }

    /// Unlike a seek, this keeps what is buffered.
    fn stream_position(&mut self) -> io::Result<u64> {
        self.reader.stream_position()
    }
}

type Visitor<'a> = &'a mut dyn FnMut(&mut Source) -> Result<()>;

pub(super) struct Archive<'a>(ZipArchive<Metered<'a>>);

impl<'a> Archive<'a> {
    /// `len` is the number of bytes that `reader` holds.
    pub fn open(reader: &'a mut dyn ReadSeek, len: u64) -> Result<Self> {
        let start = reader.stream_position()?;
        let tail = tail_len(reader, len)?.unwrap_or(u64::MAX);
        let allowance = Rc::new(Cell::new(len.saturating_mul(2).saturating_add(SEARCH_SLACK)));
        let reader = Metered { reader: BufReader::new(reader), allowance: allowance.clone() };
        let zip = ZipArchive::new(reader);
        ensure!(
            allowance.replace(u64::MAX) > 0,
            Format,
            "truncated or damaged: none of the zip archive's end records leads to a directory"
        );
        let mut zip = zip.map_err(zip_error)?;
        ensure!(
            zip.offset() <= start
                && (start + len).saturating_sub(zip.central_directory_start()) <= tail,
            Format,
            "damaged, or saved to more than once: the zip archive is only a part of it"
        );
        let (mut packed, mut expanded) = (0u128, 0u128);
        for index in 0..zip.len() {
            let entry = zip.by_index_raw(index).map_err(zip_error)?;
            let is_stored = entry.compression() == CompressionMethod::Stored;
            packed += u128::from(if is_stored { entry.size() } else { entry.compressed_size() });
            expanded += u128::from(entry.size());
        }
        ensure!(
            packed <= len.into(),
            Format,
            "truncated or damaged: the zip archive has {len} bytes, but its entries claim {packed}"
        );
        let limit = MAX_EXPANDED.max(MAX_EXPANSION * u128::from(len));
        ensure!(
            expanded <= limit,
            Unsupported,
            "too large: the zip archive expands to {expanded} bytes, over the limit of {limit} for \
             its size; save it without compression"
        );
        Ok(Self(zip))
    }

    pub fn names(&self) -> Vec<String> {
        self.0.file_names().map(String::from).collect()
    }

    pub fn holds(&self, name: &str) -> bool {
        self.0.index_for_name(name).is_some()
    }

    /// What `read` makes of an entry, if the entry's checksum is right.
    pub fn read<T>(
        &mut self,
        name: &str,
        read: impl FnOnce(&mut Source) -> Result<T>,
    ) -> Result<T> {
        let (mut read, mut result) = (Some(read), None);
        let mut keep = |source: &mut Source| {
            result = read.take().map(|read| read(source)).transpose()?;
            Ok(())
        };
        self.visit(name, &mut keep).map_err(about(name))?;
        Ok(result.expect("a visit that succeeds has read"))
    }

    /// What `read` makes of the start of an entry, whose length and checksum go unchecked.
    pub fn peek<T>(&mut self, name: &str, read: fn(&mut Source) -> Result<T>) -> Result<T> {
        let mut entry = self.0.by_index(self.index(name)?).map_err(zip_error)?;
        let size = entry.size();
        read(&mut Source::new(&mut entry, size))
    }

    fn index(&self, name: &str) -> Result<usize> {
        self.0.index_for_name(name).ok_or_else(|| error!(Format, "missing from the zip archive"))
    }

    fn visit(&mut self, name: &str, read: Visitor) -> Result<()> {
        let index = self.index(name)?;
        let entry = self.0.by_index_raw(index).map_err(zip_error)?;
        let is_trusted = entry.size() / TRUSTED_EXPANSION <= entry.compressed_size();
        drop(entry);
        if !is_trusted {
            self.read_once(index, &mut |_| Ok(()))?;
        }
        self.read_once(index, read)
    }

    fn read_once(&mut self, index: usize, read: Visitor) -> Result<()> {
        let entry = self.0.by_index(index).map_err(zip_error)?;
        // PyTorch can be told to leave checksums out, and writes 0 then.
        let (size, has_checksum) = (entry.size(), entry.crc32() != 0);
        let mut entry = BufReader::new(entry);
        let mut source = Source::new(&mut entry, size);
        read(&mut source)?;
        source.skip(source.left())?;
        if has_checksum {
            // Reading past the end is what compares it.
            ensure!(entry.read(&mut [0])? == 0, Format, "damaged: it is longer than it claims");
        }
        Ok(())
    }
}
