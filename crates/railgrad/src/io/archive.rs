//! Zip archives whose entries are as long as they claim, for `.npz` and PyTorch files.

use super::elements::about;
use super::source::Source;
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

/// One type for every reader, so that the zip code is compiled once.
pub(super) trait ReadSeek: Read + Seek {}

impl<T: Read + Seek> ReadSeek for T {}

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
        let allowance = Rc::new(Cell::new(len.saturating_mul(2).saturating_add(SEARCH_SLACK)));
        let reader = Metered { reader: BufReader::new(reader), allowance: allowance.clone() };
        let zip = ZipArchive::new(reader);
        ensure!(
            allowance.replace(u64::MAX) > 0,
            Format,
            "truncated or damaged: none of the zip archive's end records leads to a directory"
        );
        let mut zip = zip.map_err(zip_error)?;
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

    fn visit(&mut self, name: &str, read: Visitor) -> Result<()> {
        let index = self.0.index_for_name(name);
        let index = index.ok_or_else(|| error!(Format, "missing from the zip archive"))?;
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
