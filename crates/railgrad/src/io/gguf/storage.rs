//! The bytes of a GGUF file, which any thread can read at any position.

use crate::backend::{Result, ensure};
use std::fs::File;
use std::io::{self, Read};

pub(super) enum Storage {
    File(File),
    Memory(Vec<u8>),
}

pub(super) struct Reader<'a> {
    storage: &'a Storage,
    position: u64,
}

impl Storage {
    pub fn len(&self) -> Result<u64> {
        Ok(match self {
            Self::File(file) => file.metadata()?.len(),
            Self::Memory(bytes) => bytes.len() as u64,
        })
    }

    pub fn reader(&self, position: u64) -> Reader<'_> {
        Reader { storage: self, position }
    }

    /// The `len` bytes from `start`, which are known to be there and not only claimed.
    pub fn bytes(&self, start: u64, len: usize) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        ensure!(bytes.try_reserve_exact(len).is_ok(), Memory, "cannot allocate {len} bytes");
        bytes.resize(len, 0);
        self.read(start, &mut bytes)?;
        Ok(bytes)
    }

    pub fn read(&self, start: u64, bytes: &mut [u8]) -> Result<()> {
        Ok(self.reader(start).read_exact(bytes)?)
    }

    /// Fills `bytes` with those `rows`, of `len` bytes each, of the matrix at `start`.
    #[cfg(feature = "quant")]
    pub fn gather(&self, start: u64, len: usize, rows: &[usize], bytes: &mut [u8]) -> Result<()> {
        /// The most rows that are read for each one that is wanted, to spare a system call for each.
        const MAX_SPREAD: usize = 4;
        let place = |row: usize| start + (row * len) as u64;
        let first = rows.iter().copied().min().unwrap_or(0);
        let count = rows.iter().max().map_or(0, |last| last + 1 - first);
        let mut targets = bytes.chunks_exact_mut(len).zip(rows);
        if count > MAX_SPREAD * rows.len() {
            return targets.try_for_each(|(target, &row)| self.read(place(row), target));
        }
        let span = self.bytes(place(first), count * len)?;
        targets
            .for_each(|(target, row)| target.copy_from_slice(&span[(row - first) * len..][..len]));
        Ok(())
    }
}

impl Read for Reader<'_> {
    fn read(&mut self, target: &mut [u8]) -> io::Result<usize> {
        let count = match self.storage {
            Storage::File(file) => read_at(file, target, self.position)?,
            Storage::Memory(bytes) => {
                (&bytes[self.position.min(bytes.len() as u64) as usize..]).read(target)?
            }
        };
        self.position += count as u64;
        Ok(count)
    }
}

#[cfg(unix)]
fn read_at(file: &File, target: &mut [u8], position: u64) -> io::Result<usize> {
    std::os::unix::fs::FileExt::read_at(file, target, position)
}

#[cfg(windows)]
fn read_at(file: &File, target: &mut [u8], position: u64) -> io::Result<usize> {
    std::os::windows::fs::FileExt::seek_read(file, target, position)
}

#[cfg(not(any(unix, windows)))]
fn read_at(mut file: &File, target: &mut [u8], position: u64) -> io::Result<usize> {
    static CURSOR: std::sync::Mutex<()> = std::sync::Mutex::new(());
    let _held = CURSOR.lock();
    io::Seek::seek(&mut file, io::SeekFrom::Start(position))?;
    file.read(target)
}

#[cfg(all(test, feature = "quant"))]
mod tests {
    use super::*;

    #[test]
    fn rows_are_gathered_from_near_and_far() {
        let storage = Storage::Memory((0..100).collect());
        for (rows, expected) in [([3, 1], [7, 8, 3, 4]), ([40, 0], [81, 82, 1, 2])] {
            let mut bytes = [0; 4];
            storage.gather(1, 2, &rows, &mut bytes).unwrap();
            assert_eq!(bytes, expected);
        }
    }
}
