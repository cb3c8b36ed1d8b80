//! NumPy's `.npz`: a zip archive with an [`.npy`](super::npy) file for each tensor.
//!
//! Files of `savez` and `savez_compressed` are read, and their checksums compared. An archive may
//! expand to 4 GiB, or to 100 times its size if that is more. Files are written uncompressed.

use super::archive::{Archive, ReadSeek, zip_error};
use super::elements::{self, about};
use super::source::survey;
use super::{StateDict, file, foreign, npy};
use crate::backend::{Result, ensure};
use std::io::{self, Cursor, Read, Seek, Write};
use std::path::Path;
use zip::{CompressionMethod, ZipWriter, write::SimpleFileOptions};

const SUFFIX: &str = ".npy";

/// The tensors in the file at `path`.
pub fn load(path: impl AsRef<Path>) -> Result<StateDict> {
    file::load(path.as_ref(), read)
}

/// The tensors in `bytes`.
pub fn from_bytes(bytes: &[u8]) -> Result<StateDict> {
    read(Cursor::new(bytes))
}

/// The tensors in all that `reader` holds.
pub fn read(mut reader: impl Read + Seek) -> Result<StateDict> {
    decode(&mut reader)
}

/// Saves `tensors` in place of whatever file is at `path`, all at once.
pub fn save(path: impl AsRef<Path>, tensors: &StateDict) -> Result<()> {
    file::save(path.as_ref(), |writer| write(writer, tensors))
}

/// Writes `tensors` in row-major order, and flushes.
pub fn write(mut writer: impl Write, tensors: &StateDict) -> Result<()> {
    encode(&mut writer, tensors)
}

fn decode(mut reader: &mut dyn ReadSeek) -> Result<StateDict> {
    let (head, len) = survey(&mut reader)?;
    if !head.starts_with(foreign::ZIP) {
        return Err(foreign::not_a("an .npz (zip) file", &head));
    }
    let mut archive = Archive::open(reader, len)?;
    let (entries, mut tensors) = (archive.names(), StateDict::new());
    // The archiver of macOS adds a file of attributes for each entry, under the same suffix.
    for entry in entries.iter().filter(|entry| !entry.starts_with("__MACOSX/")) {
        if let Some(name) = entry.strip_suffix(SUFFIX) {
            tensors.insert(name.to_owned(), archive.read(entry, npy::decode)?);
        }
    }
    let is_foreign = tensors.is_empty() && !entries.is_empty();
    ensure!(
        !is_foreign,
        Format,
        "not an .npz file: the zip archive has no .npy, but `{}`",
        entries[0]
    );
    Ok(tensors)
}

fn encode(writer: &mut dyn Write, tensors: &StateDict) -> Result<()> {
    let mut entries = Vec::new();
    for (name, tensor) in tensors {
        let fits = name.len() + SUFFIX.len() <= u16::MAX.into() && !name.contains('\0');
        ensure!(fits, Unsupported, "`{name:.64}` is too long for a zip archive, or holds a NUL");
        entries.push((
            format!("{name}{SUFFIX}"),
            npy::header(tensor).map_err(about(name))?,
            tensor,
        ));
    }
    let mut zip = ZipWriter::new_stream(Fused(Some(writer)));
    // NumPy too makes room for 64-bit sizes in every entry.
    let options =
        SimpleFileOptions::default().compression_method(CompressionMethod::Stored).large_file(true);
    for (name, header, tensor) in entries {
        zip.start_file(name, options).map_err(zip_error)?;
        zip.write_all(&header)?;
        elements::write(&mut zip, tensor.array())?;
    }
    Ok(zip.finish().map_err(zip_error)?.flush()?)
}

/// Takes nothing more after a failure. A dropped `ZipWriter` writes its directory, which would make
/// half a file look whole, and prints to stderr if it cannot.
struct Fused<'a>(Option<&'a mut dyn Write>);

impl Write for Fused<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if let Some(writer) = self.0.take() {
            writer.write_all(bytes)?;
            self.0 = Some(writer);
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.as_mut().map_or(Ok(()), Write::flush)
    }
}
