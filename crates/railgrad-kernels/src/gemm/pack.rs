//! Packing: copies of strided blocks into the panels that the micro-kernel reads, widened on the way.

use super::microkernel::nr;
use super::product::{Extent, Matrix};
use crate::dtype::is_half;
use crate::element::Element;
use crate::memory::ALIGN as LINE;
use crate::number::Float;
use crate::simd::access::{load, prefetch, transpose_square};
use crate::simd::{Isa, Vector};

/// How many rows ahead the source is prefetched. Short rows end before the CPU sees a pattern.
const PREFETCH_ROWS: usize = 4;

/// How many strided halves are gathered before they are widened: whole vectors, and enough of them
/// that the first has been stored by the time it is loaded.
const GATHERED: usize = 64;

/// # Safety
/// As for [`Kernels::pack`](super::kernels::Kernels::pack), and `from` holds `S`.
pub(super) unsafe fn pack<I: Isa, T: Float, S: Element>(
    isa: I,
    Extent { batch, rows, cols }: Extent,
    from: &Matrix,
    to: &Matrix,
) {
    let from = *from;
    let to = *to;
    // SAFETY: every access is to an element of the extent.
    isa.run(
        #[inline(always)]
        move || unsafe {
            // In here these are constants. Captured, they would cost a division for each vector.
            let lanes = T::Vector::<I>::LANES;
            let nr = nr::<I, T>();
            let target =
                |nth, row, col: usize| to.at::<T>(nth, row, col - col % nr).wrapping_add(col % nr);
            // A transposition costs the same however little of its square is filled.
            let transposes = from.row_stride == 1 && rows * cols >= 4 * lanes && lanes > 1;
            for nth in 0..batch {
                if from.col_stride == 1 {
                    for row in 0..rows {
                        let source = from.at::<S>(nth, row, 0);
                        let ahead = from.at::<S>(nth, row + PREFETCH_ROWS, 0);
                        for col in (0..cols / lanes).map(|vector| vector * lanes) {
                            prefetch::<2>(ahead.wrapping_add(col).cast());
                            load::<I, T, S>(isa, source.add(col), None)
                                .store(target(nth, row, col));
                        }
                        if let rest @ 1.. = cols % lanes {
                            let vector = load::<I, T, S>(isa, source.add(cols - rest), Some(rest));
                            vector.store_first(target(nth, row, cols - rest), rest);
                        }
                    }
                } else if transposes {
                    for col in (0..cols.div_ceil(lanes)).map(|square| square * lanes) {
                        for row in (0..rows.div_ceil(lanes)).map(|square| square * lanes) {
                            // Squares narrower than a line load too few at once to hide a miss.
                            if lanes * size_of::<T>() < LINE
                                && (row * size_of::<S>()).is_multiple_of(LINE)
                            {
                                for lane in lanes..2 * lanes {
                                    prefetch::<1>(from.at::<S>(nth, row, col + lane).cast());
                                }
                            }
                            let source =
                                (from.at::<S>(nth, row, col).cast_const(), from.col_stride);
                            let target = (target(nth, row, col), to.row_stride);
                            match [lanes.min(rows - row), lanes.min(cols - col)] {
                                edge if edge == [lanes; 2] => {
                                    transpose_square(isa, source, target, None)
                                }
                                edge => transpose_square(isa, source, target, Some(edge)),
                            }
                        }
                    }
                } else if const { is_half(S::DTYPE) } && cols >= lanes {
                    // Halves widen several times as quickly in vectors as one by one.
                    let mut run = [S::default(); GATHERED];
                    for row in 0..rows {
                        for first in (0..cols).step_by(GATHERED) {
                            let len = GATHERED.min(cols - first);
                            for (col, element) in (first..).zip(&mut run[..len]) {
                                *element = *from.at::<S>(nth, row, col);
                            }
                            for col in (0..len).step_by(lanes) {
                                let vector = load::<I, T, S>(isa, run.as_ptr().add(col), None);
                                vector.store_first(
                                    target(nth, row, first + col),
                                    lanes.min(len - col),
                                );
                            }
                        }
                    }
                } else {
                    for row in 0..rows {
                        for col in 0..cols {
                            target(nth, row, col).write((*from.at::<S>(nth, row, col)).cast());
                        }
                    }
                }
            }
        },
    );
}
