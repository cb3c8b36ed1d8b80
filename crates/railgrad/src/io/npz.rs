//! NumPy's `.npz`: a zip archive with an [`.npy`](super::npy) file for each tensor.
//!
//! Files of `savez` and `savez_compressed` are read, and their checksums compared. An archive may
//! expand to 4 GiB, or to 100 times its size if that is more. Files are written uncompressed.
//!
//! Arrays of text or dates are passed over. An array of objects is read as plain data, as a
//! [PyTorch file](super::pytorch) is, and the numeric arrays in it get dotted names.

use super::archive::{Archive, zip_error};
use super::elements::{self, about};
use super::npy::{self, Content, Header};
use super::pickle::{self, Name, Pickle};
use super::selection::{Selection, insert_new, refusal};
use super::source::{ReadSeek, Source, survey};
use super::{StateDict, file, foreign};
use crate::Tensor;
use crate::backend::{Error, Result, ensure, error};
use std::io::{self, Cursor, Read, Seek, Write};
use std::path::Path;
use zip::{CompressionMethod, ZipWriter, write::SimpleFileOptions};

const SUFFIX: &str = ".npy";

/// The tensors in the file at `path`.
pub fn load(path: impl AsRef<Path>) -> Result<StateDict> {
    select(path.as_ref(), &mut Selection::all())
}

/// The tensors in `bytes`.
pub fn from_bytes(bytes: &[u8]) -> Result<StateDict> {
    read(Cursor::new(bytes))
}

/// The tensors in all that `reader` holds.
pub fn read(mut reader: impl Read + Seek) -> Result<StateDict> {
    decode(&mut reader, &mut Selection::all())
}

/// Saves `tensors` in place of whatever file is at `path`, all at once.
pub fn save(path: impl AsRef<Path>, tensors: &StateDict) -> Result<()> {
    file::save(path.as_ref(), |writer| write(writer, tensors))
}

/// Writes `tensors` in row-major order, and flushes.
pub fn write(mut writer: impl Write, tensors: &StateDict) -> Result<()> {
    encode(&mut writer, tensors)
}

pub(super) fn select(path: &Path, selection: &mut Selection) -> Result<StateDict> {
    file::load(path, |mut opened| decode(&mut opened, selection))
}

/// What an entry holds.
enum Entry {
    Tensor(Tensor),
    Objects(Pickle),
    /// Text or dates, of this dtype.
    Labels(String),
    Refused(Error),
}

impl Entry {
    fn read(source: &mut Source) -> Result<Self> {
        let header = Header::read(source)?;
        Ok(match header.descr().and_then(Content::of) {
            Ok(Content::Numbers(..)) => Self::Tensor(header.tensor(source)?),
            Ok(Content::Objects) => Self::Objects(Pickle::read(source)?),
            Ok(Content::Labels) => Self::Labels(header.descr()?.to_owned()),
            Err(cause) => Self::Refused(cause),
        })
    }
}

/// What an entry gives.
enum Found {
    Picked(StateDict),
    /// It has no numbers at all, but this dtype.
    Only(String),
}

fn decode(mut reader: &mut dyn ReadSeek, selection: &mut Selection) -> Result<StateDict> {
    let (head, len) = survey(&mut reader)?;
    if !head.starts_with(foreign::ZIP) {
        return Err(foreign::not_a("an .npz (zip) file", &head));
    }
    selection.tally.file_bytes += u128::from(len);
    let mut archive = Archive::open(reader, len)?;
    let entries = arrays(&mut archive)?;
    let mut tensors = StateDict::new();
    let mut passed_over = Vec::new();
    for entry in &entries {
        let name = entry.strip_suffix(SUFFIX).unwrap_or(entry);
        match find(&mut archive, entry, name, selection)? {
            Found::Picked(found) => {
                for (name, tensor) in found {
                    insert_new(&mut tensors, name, tensor)?;
                }
            }
            Found::Only(descr) => passed_over.push(about(name)(npy::cannot_hold(&descr))),
        }
    }
    // A file with nothing but text or objects does not pass for an empty one.
    if !entries.is_empty() && passed_over.len() == entries.len() {
        return Err(passed_over.swap_remove(0));
    }
    Ok(tensors)
}

fn find(
    archive: &mut Archive,
    entry: &str,
    name: &str,
    selection: &mut Selection,
) -> Result<Found> {
    let content = |source: &mut Source| Content::of(Header::read(source)?.descr()?);
    let read = if selection.picks(name) {
        Some(archive.read(entry, Entry::read)?)
    } else if archive.peek(entry, content).ok() == Some(Content::Objects) {
        // What is picked may lie inside it.
        archive.read(entry, Entry::read).ok()
    } else {
        None
    };
    Ok(match read {
        None => Found::Picked(StateDict::new()),
        Some(Entry::Tensor(tensor)) => Found::Picked([(name.to_owned(), tensor)].into()),
        Some(Entry::Labels(descr)) => Found::Only(descr),
        Some(Entry::Refused(cause)) => return Err(refusal(name, cause)),
        Some(Entry::Objects(pickle)) => {
            let Some(mut wanted) = pickle::find(&pickle, &Name::entry(name), selection)? else {
                return Ok(Found::Only("|O".into()));
            };
            if wanted.has_skipped() {
                archive.read(entry, |source| wanted.read_skipped(&pickle, source))?;
            }
            Found::Picked(wanted.into_tensors()?)
        }
    })
}

/// The entries that are arrays. NumPy tells those without the suffix by how they start.
fn arrays(archive: &mut Archive) -> Result<Vec<String>> {
    let mut entries = archive.names();
    let first = entries.first().cloned();
    // The archiver of macOS adds a file of attributes for each entry, under the same suffix.
    entries.retain(|entry| {
        !entry.starts_with("__MACOSX/")
            && (entry.ends_with(SUFFIX) || archive.peek(entry, Header::read).is_ok())
    });
    match first {
        Some(first) if entries.is_empty() => {
            Err(error!(Format, "not an .npz file: the zip archive has no .npy, but `{first}`"))
        }
        _ => Ok(entries),
    }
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
