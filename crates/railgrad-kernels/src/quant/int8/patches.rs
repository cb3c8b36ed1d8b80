//! The rows of an implicit GEMM: where the bytes of each patch lie, so that no im2col matrix is stored.

use crate::layout::Layout;
use crate::shape::{self, Sizes};
use crate::{ensure, error::Result};
use std::mem::MaybeUninit;

/// Rows that are each the same runs of bytes, from a start of their own.
pub struct Patches {
    view: Layout,
    /// The start of each row.
    starts: Layout,
    /// The start of each run in a row.
    runs: Vec<usize>,
    run_len: usize,
}

impl Patches {
    /// The `view` is one of contiguous codes. Its first `outer` dims count the rows, and the others lie
    /// within a row.
    ///
    /// # Panics
    /// If it has fewer dims.
    pub fn new(view: Layout, outer: usize) -> Result<Self> {
        let starts = view.permute(&Sizes::from_iter(0..outer));
        let row =
            Layout::new(view.dims()[outer..].into(), view.strides()[outer..].into(), 0)?.merged();
        let run_len = match row.axes().next_back() {
            Some((len @ 1.., 1)) => len,
            _ => 1,
        };
        let runs = (0..row.numel()).step_by(run_len).map(|nth| row.nth_position(nth)).collect();
        Ok(Self { view, starts, runs, run_len })
    }

    pub(super) fn count(&self) -> usize {
        self.starts.numel()
    }

    pub(super) fn check_within(&self, len: usize) -> Result<()> {
        ensure!(self.view.fits(len), Index, "the patches leave their {len} codes");
        Ok(())
    }

    /// The shape of their product with a matrix of `k` by `n`.
    pub(super) fn result_dims(&self, k: usize, n: usize) -> Result<Sizes> {
        let len = self.runs.len() * self.run_len;
        ensure!(
            len == k,
            Shape,
            "cannot multiply patches of {len} by a matrix that takes {k} inputs"
        );
        Ok(shape::inserted(self.starts.dims(), self.starts.rank(), n))
    }

    /// Writes all of a `row` of the `codes`, with the bits of `flip` flipped.
    pub(super) fn gather(&self, codes: &[u8], row: usize, flip: u8, room: &mut [MaybeUninit<u8>]) {
        assert_eq!(room.len(), self.runs.len() * self.run_len);
        let start = self.starts.nth_position(row);
        for (room, run) in room.chunks_exact_mut(self.run_len).zip(&self.runs) {
            copy_flipped(&codes[start + run..][..self.run_len], flip, room);
        }
    }
}

/// Fills `room` with as many `codes`, with the bits of `flip` flipped.
#[inline(always)]
pub(super) fn copy_flipped(codes: &[u8], flip: u8, room: &mut [MaybeUninit<u8>]) {
    room.iter_mut().zip(codes).for_each(|(room, code)| _ = room.write(code ^ flip));
}
