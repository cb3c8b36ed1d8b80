//! Lists of row numbers laid end to end: the pattern of a CSR matrix.

use crate::array::Array;
use crate::dtype::DType;
use crate::ops::copy;
use crate::{ensure, error, error::Result};
use std::ops::Range;

/// A list of entries, cut into segments. Each entry names a row of a table.
pub struct Segments {
    /// The first entry of each segment, and then the number of entries. Contiguous `i64`.
    offsets: Array,
    /// The row of each entry. Contiguous `i64`.
    rows: Array,
    row_count: usize,
}

fn integers(array: &Array) -> &[i64] {
    array.as_slice().expect("contiguous i64")
}

fn zeros(len: usize) -> Result<Array> {
    copy::full(&[len], 0.into(), DType::I64)
}

fn slots(array: &mut Array) -> &mut [i64] {
    array.as_mut_slice().expect("a new array of i64")
}

impl Segments {
    /// Checks that the 1-d integers `offsets` rise from 0 to the number of `rows`, and that those are
    /// below `row_count`.
    pub fn new(offsets: &Array, rows: &Array, row_count: usize) -> Result<Self> {
        let packed = |array: &Array| match array.as_slice::<i64>() {
            Some(_) => Ok(array.clone()),
            None => copy::contiguous(array, DType::I64),
        };
        let segments = Self { offsets: packed(offsets)?, rows: packed(rows)?, row_count };
        let offsets = integers(&segments.offsets);
        let entries = rows.numel();
        ensure!(offsets.first() == Some(&0), Index, "the offsets must start with 0");
        if let Some(offset) = offsets.iter().find(|&&offset| offset as u64 > entries as u64) {
            return Err(error!(Index, "offset {offset} is out of range for {entries} indices"));
        }
        if let Some([before, after]) = offsets.windows(2).find(|pair| pair[0] > pair[1]) {
            return Err(error!(Index, "the offsets fall from {before} to {after}"));
        }
        ensure!(offsets.ends_with(&[entries as i64]), Index, "the offsets must end with {entries}");
        if let Some(row) = segments.named().iter().find(|&&row| row as u64 >= row_count as u64) {
            return Err(error!(Index, "index {row} is out of range for {row_count} rows"));
        }
        Ok(segments)
    }

    /// The first entry of each segment, and then the number of entries.
    pub fn offsets(&self) -> &Array {
        &self.offsets
    }

    /// The row of each entry.
    pub fn rows(&self) -> &Array {
        &self.rows
    }

    /// The number of the table's rows.
    pub fn row_count(&self) -> usize {
        self.row_count
    }

    /// The number of segments.
    pub fn count(&self) -> usize {
        self.offsets.numel() - 1
    }

    #[inline]
    pub(super) fn named(&self) -> &[i64] {
        integers(&self.rows)
    }

    /// The entries of each segment, from the `first` on.
    #[inline]
    pub(super) fn entries_from(&self, first: usize) -> impl Iterator<Item = Range<usize>> {
        integers(&self.offsets)[first..].windows(2).map(|ends| ends[0] as usize..ends[1] as usize)
    }

    /// The segment that an entry lies in.
    pub(super) fn segment_of(&self, entry: usize) -> usize {
        integers(&self.offsets).partition_point(|&offset| offset as usize <= entry) - 1
    }

    /// For each row, the segments that name it, in their order; and the entry here that each entry
    /// there stands for. It is a counting sort.
    pub fn transposed(&self) -> Result<(Self, Array)> {
        let named = self.named();
        let mut offsets = zeros(self.row_count.saturating_add(1))?;
        let mut rows = zeros(named.len())?;
        let mut origins = zeros(named.len())?;
        // Each row's cursor starts at its first place, and so stops at the next row's offset.
        let cursors = &mut slots(&mut offsets)[1..];
        named.iter().for_each(|&row| cursors[row as usize] += 1);
        cursors.iter_mut().fold(0, |first, cursor| first + std::mem::replace(cursor, first));
        let segment_at = slots(&mut rows);
        let origin_at = slots(&mut origins);
        for (segment, entries) in self.entries_from(0).enumerate() {
            for entry in entries {
                let cursor = &mut cursors[named[entry] as usize];
                segment_at[*cursor as usize] = segment as i64;
                origin_at[*cursor as usize] = entry as i64;
                *cursor += 1;
            }
        }
        Ok((Self { offsets, rows, row_count: self.count() }, origins))
    }

    /// The same segments without the entries that name `row`, and the entries that are left.
    pub fn without(&self, row: usize) -> Result<(Self, Array)> {
        let named = self.named();
        let is_kept = |entry: &usize| named[*entry] as usize != row;
        let left = (0..named.len()).filter(is_kept).count();
        let mut offsets = zeros(self.count() + 1)?;
        let mut rows = zeros(left)?;
        let mut origins = zeros(left)?;
        let row_at = slots(&mut rows);
        let origin_at = slots(&mut origins);
        let mut next = 0;
        for (entries, end) in self.entries_from(0).zip(&mut slots(&mut offsets)[1..]) {
            for entry in entries.filter(is_kept) {
                row_at[next] = named[entry];
                origin_at[next] = entry as i64;
                next += 1;
            }
            *end = next as i64;
        }
        Ok((Self { offsets, rows, row_count: self.row_count }, origins))
    }
}
