//! Fetching the next block into the cache a few lines at a time, while this one is multiplied.

use super::product::Matrix;
use crate::memory::ALIGN as LINE;
use crate::simd::access::prefetch;

/// The most lines that one step asks for. More would wait for each other, and hold up the sums.
const MAX_LINES_PER_STEP: usize = 16;

/// The cache lines of a block that are yet to be asked for. The default has none.
#[derive(Default)]
pub(crate) struct Lookahead {
    lines: usize,
    lines_per_step: usize,
    // A block is runs of contiguous bytes. These are the current run's address and the place in it.
    run: *const u8,
    offset: usize,
    run_len: usize,
    run_stride: usize,
}

impl Lookahead {
    /// Spreads the first `[rows, cols]` of `matrix` over so many `steps`.
    pub(crate) fn new(matrix: &Matrix, [rows, cols]: [usize; 2], steps: usize) -> Self {
        let (runs, len, stride) = match (matrix.row_stride, matrix.col_stride) {
            (stride, 1) if stride == cols => (1, rows * cols, 0),
            (stride, 1) => (rows, cols, stride),
            (1, stride) => (cols, rows, stride),
            _ => return Self::default(),
        };
        let (run, run_stride) = (matrix.start.cast_const(), stride * matrix.dtype.size());
        let aligned = (run.addr() | run_stride).is_multiple_of(LINE);
        let run_len = len * matrix.dtype.size() + if aligned { 0 } else { LINE - 1 };
        let lines = runs * run_len.div_ceil(LINE);
        let lines_per_step = lines.div_ceil(steps.max(1)).min(MAX_LINES_PER_STEP);
        Self { lines, lines_per_step, run, offset: 0, run_len, run_stride }
    }

    /// Asks for the next few lines.
    #[inline(always)]
    pub(crate) fn step(&mut self) {
        let Self { mut run, mut offset, mut lines, .. } = *self;
        let end = lines.saturating_sub(self.lines_per_step);
        if lines > end {
            while lines > end {
                prefetch::<2>(run.wrapping_add(offset));
                (offset, lines) = (offset + LINE, lines - 1);
                if offset >= self.run_len {
                    (run, offset) = (run.wrapping_add(self.run_stride), 0);
                }
            }
            (self.run, self.offset, self.lines) = (run, offset, lines);
        }
    }
}
