//! Reading blocks of a batch of matrices, and packing points into panels.

use crate::array::Array;
use crate::error::Result;
use crate::layout::Layout;
use crate::number::Float;
use crate::shape::Sizes;
use crate::strided::lines::{Rectangle, Side, reserve};
use std::ops::Range;

/// The bytes of one coordinate of a panel's points: a cache line, and the widest register.
pub(super) const PANEL_BYTES: usize = 64;

/// The matrices in the last two dims of an array of any layout. Points are rows.
pub(super) struct Matrices<'a> {
    array: &'a Array,
    starts: Layout,
    pub rows: Side,
    pub cols: Side,
}

impl<'a> Matrices<'a> {
    pub fn new(array: &'a Array) -> Self {
        let layout = array.layout();
        let leading = layout.rank() - 2;
        let starts = layout.permute(&(0..leading).collect::<Sizes>());
        let rows = Side::along(layout, leading);
        Self { array, starts, rows, cols: Side::along(layout, leading + 1) }
    }

    pub fn batch(&self) -> usize {
        self.starts.numel()
    }

    /// A block of the `nth` matrix. It is not empty.
    fn rectangle(&self, nth: usize, rows: Range<usize>, cols: Range<usize>) -> Rectangle {
        let corner = rows.start * self.rows.stride + cols.start * self.cols.stride;
        Rectangle {
            position: self.starts.nth_position(nth) + corner,
            rows: Side { len: rows.len(), ..self.rows },
            cols: Side { len: cols.len(), ..self.cols },
        }
    }

    /// Whole `rows` of the `nth` matrix, one after the other.
    pub fn read_rows<'b, T: Float>(
        &'b self,
        nth: usize,
        rows: Range<usize>,
        scratch: &'b mut Vec<T>,
    ) -> Result<&'b [T]> {
        self.rectangle(nth, rows, 0..self.cols.len).read(self.array, scratch)
    }

    /// A block of the `nth` matrix, column after column.
    pub fn read_transposed<'b, T: Float>(
        &'b self,
        nth: usize,
        rows: Range<usize>,
        cols: Range<usize>,
        scratch: &'b mut Vec<T>,
    ) -> Result<&'b [T]> {
        let Rectangle { position, rows, cols } = self.rectangle(nth, rows, cols);
        Rectangle { position, rows: cols, cols: rows }.read(self.array, scratch)
    }

    /// Packs some `points` of the `nth` matrix, `L` to a panel. A panel has a vector for each
    /// coordinate.
    pub fn pack<T: Float, const L: usize>(
        &self,
        nth: usize,
        points: Range<usize>,
        scratch: &mut Vec<T>,
        panels: &mut Vec<[T; L]>,
    ) -> Result<()> {
        let count = points.len();
        let coordinates = self.read_transposed(nth, points, 0..self.cols.len, scratch)?;
        panels.clear();
        reserve(panels, count.div_ceil(L).saturating_mul(self.cols.len))?;
        for first in (0..count).step_by(L) {
            panels.extend(coordinates.chunks_exact(count).map(|all| lanes::<T, L>(&all[first..])));
        }
        Ok(())
    }
}

/// The first `L` of `values`. If there are fewer, the first is repeated, so that the spare lanes meet
/// no case that the others do not.
#[inline(always)]
pub(super) fn lanes<T: Copy, const L: usize>(values: &[T]) -> [T; L] {
    values.first_chunk().copied().unwrap_or_else(|| {
        let mut padded = [values[0]; L];
        padded[..values.len()].copy_from_slice(values);
        padded
    })
}
