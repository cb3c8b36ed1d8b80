//! Copies of strided blocks into the panels that the micro-kernel reads, widened on the way.

use super::product::Matrix;
use super::tiles::panel_cols;
use crate::element::Element;
use crate::memory::ALIGN as LINE;
use crate::number::Float;
use crate::simd::access::{load, prefetch, transpose_square};
use crate::simd::{Isa, Vector};

/// How many rows ahead the source is asked for. Short rows end before the CPU sees a pattern.
const ROWS_AHEAD: usize = 4;

/// # Safety
/// As for [`Kernels::pack`](super::kernels::Kernels::pack), and `from` holds `S`.
pub(super) unsafe fn pack<I: Isa, T: Float, S: Element>(
    isa: I,
    [items, rows, cols]: [usize; 3],
    from: &Matrix,
    to: &Matrix,
    panel_stride: usize,
) {
    let (from, to) = (*from, *to);
    // SAFETY: every access is to one of the `[items, rows, cols]` elements.
    isa.run(
        #[inline(always)]
        move || unsafe {
            // In here these are constants. Captured, they would cost a division for each vector.
            let (lanes, width) = (T::Vector::<I>::LANES, panel_cols::<I, T>());
            let target = |item, row, col: usize| {
                to.at::<T>(item, row, 0).wrapping_add(col / width * panel_stride + col % width)
            };
            // A transposition costs the same however little of its square is filled.
            let transposes = from.row_stride == 1 && rows * cols >= 4 * lanes && lanes > 1;
            for item in 0..items {
                if from.col_stride == 1 {
                    for row in 0..rows {
                        let source = from.at::<S>(item, row, 0);
                        let ahead = from.at::<S>(item, row + ROWS_AHEAD, 0);
                        for col in (0..cols / lanes).map(|vector| vector * lanes) {
                            prefetch::<2>(ahead.wrapping_add(col).cast());
                            load::<I, T, S>(isa, source.add(col), None)
                                .store(target(item, row, col));
                        }
                        if let rest @ 1.. = cols % lanes {
                            let vector = load::<I, T, S>(isa, source.add(cols - rest), Some(rest));
                            vector.store_first(target(item, row, cols - rest), rest);
                        }
                    }
                } else if transposes {
                    for col in (0..cols.div_ceil(lanes)).map(|square| square * lanes) {
                        for row in (0..rows.div_ceil(lanes)).map(|square| square * lanes) {
                            // Squares narrower than a line ask for too few at once to hide a far source.
                            if lanes * size_of::<T>() < LINE
                                && (row * size_of::<S>()).is_multiple_of(LINE)
                            {
                                for lane in lanes..2 * lanes {
                                    prefetch::<1>(from.at::<S>(item, row, col + lane).cast());
                                }
                            }
                            let source =
                                (from.at::<S>(item, row, col).cast_const(), from.col_stride);
                            let target = (target(item, row, col), to.row_stride);
                            match [lanes.min(rows - row), lanes.min(cols - col)] {
                                edge if edge == [lanes; 2] => {
                                    transpose_square(isa, source, target, None)
                                }
                                edge => transpose_square(isa, source, target, Some(edge)),
                            }
                        }
                    }
                } else {
                    for row in 0..rows {
                        for col in 0..cols {
                            target(item, row, col).write((*from.at::<S>(item, row, col)).cast());
                        }
                    }
                }
            }
        },
    );
}
