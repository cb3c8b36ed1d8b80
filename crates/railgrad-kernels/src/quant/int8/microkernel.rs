//! The inner loop of byte products: a tile of rows times a panel, with all of K summed in registers.
#![expect(clippy::needless_range_loop, reason = "plain ranges unroll, and compile soonest")]

use super::matrix::Int8Matrix;
use crate::quant::tasks::{MAX_PARTS, MAX_ROWS, PANEL};
use crate::simd::bytes::{ByteIsa, with_byte_isa};
use crate::simd::prefetch::prefetch_bytes;

/// The bytes by which a panel is prefetched.
const PREFETCH_DISTANCE: usize = 1024;

/// The rows of a widened tile. Its products need fewer registers, and more rows share the widening.
const WIDENED_ROWS: usize = 6;

/// Writes the sums of `height` rows of A with a panel. A row is `4 * steps` offset factors. If it is
/// widened, they are `i16`, and each four are in the order 0, 2, 1, 3.
///
/// # Safety
/// There are such rows, `a_stride` bytes apart, and room for as many of sums, `stride` apart.
type Tile = unsafe fn(Operands);

#[derive(Clone, Copy)]
pub(super) struct Operands<'a> {
    pub(super) a: *const u8,
    pub(super) a_stride: usize,
    pub(super) b: &'a Int8Matrix,
    pub(super) panel: usize,
    pub(super) sums: *mut i32,
    pub(super) stride: usize,
}

/// How the current level multiplies by a matrix.
#[derive(Clone, Copy)]
pub(super) struct Kernel {
    pub(super) height: usize,
    /// What makes an unsigned byte an offset factor.
    pub(super) flip: u8,
    pub(super) is_widened: bool,
    pub(super) tile: Tile,
}

impl Kernel {
    pub(super) fn new(rows: usize, b: &Int8Matrix) -> Self {
        with_byte_isa!(isa => Self::on(isa, rows, b))
    }

    fn on<I: ByteIsa>(_: I, rows: usize, b: &Int8Matrix) -> Self {
        let is_widened = !I::HAS_DOT && !b.is_narrow();
        let (height, tile): (usize, Tile) = match (rows, is_widened) {
            (1, true) if const { !I::HAS_DOT } => (1, multiply::<I, true, true>),
            (_, true) if const { !I::HAS_DOT } => (WIDENED_ROWS, multiply::<I, false, true>),
            (1, _) => (1, multiply::<I, true, false>),
            (_, _) => (I::ROWS, multiply::<I, false, false>),
        };
        Self { height, flip: 128 - I::OFFSET, is_widened, tile }
    }
}

/// # Safety
/// As for [`Tile`], and the CPU has the instruction set.
unsafe fn multiply<I: ByteIsa, const IS_ROW: bool, const IS_WIDENED: bool>(operands: Operands) {
    let Operands { a, a_stride, b, panel, sums, stride } = operands;
    const { assert!(size_of::<I>() == 0) };
    // SAFETY: the caller's promise stands for the proof, which has no bytes.
    let isa: I = unsafe { std::mem::zeroed() };
    let steps = b.steps(panel);
    let extras = b.extras(panel);
    // SAFETY: the caller's promise, and each step has a panel's lanes.
    isa.run(
        #[inline(always)]
        move || unsafe {
            let rows = const {
                if IS_ROW {
                    1
                } else if IS_WIDENED {
                    WIDENED_ROWS
                } else {
                    I::ROWS
                }
            };
            let parts = const { PANEL / I::LANES };
            let zero = isa.splat(0);
            let mut dots = [[zero; MAX_PARTS]; MAX_ROWS];
            macro_rules! word {
                ($row:expr, $nth:expr) => {
                    isa.splat(a.add($row * a_stride).cast::<i32>().add($nth).read_unaligned())
                };
            }
            macro_rules! load {
                ($step:expr) => {{
                    let mut weights = [zero; MAX_PARTS];
                    for part in 0..parts {
                        weights[part] = isa.load($step.as_ptr().add(4 * part * I::LANES).cast());
                    }
                    weights
                }};
            }
            for (index, pair) in steps.as_chunks::<2>().0.iter().enumerate() {
                prefetch_bytes(
                    pair.as_ptr().cast::<u8>().wrapping_add(PREFETCH_DISTANCE),
                    size_of_val(pair),
                );
                if const { IS_WIDENED } {
                    for half in 0..4 {
                        let weights = load!(pair[half / 2]);
                        for row in 0..rows {
                            let x = word!(row, 4 * index + half);
                            for part in 0..parts {
                                dots[row][part] = isa.pin(isa.dot_wide(
                                    dots[row][part],
                                    x,
                                    weights[part],
                                    half % 2,
                                ));
                            }
                        }
                    }
                } else if const { I::HAS_DOT } {
                    for step in 0..2 {
                        let weights = load!(pair[step]);
                        for row in 0..rows {
                            let x = word!(row, 2 * index + step);
                            for part in 0..parts {
                                dots[row][part] = isa.dot(dots[row][part], x, weights[part]);
                            }
                        }
                    }
                } else {
                    let first = load!(pair[0]);
                    let second = load!(pair[1]);
                    for row in 0..rows {
                        for part in 0..parts {
                            let partial = isa.dot_narrow(zero, word!(row, 2 * index), first[part]);
                            let partial =
                                isa.dot_narrow(partial, word!(row, 2 * index + 1), second[part]);
                            dots[row][part] = isa.pin(isa.add(dots[row][part], isa.widen(partial)));
                        }
                    }
                }
            }
            if const { !IS_WIDENED } {
                for extra in extras {
                    let weights = load!(extra.weights);
                    for row in 0..rows {
                        let x = word!(row, extra.step);
                        for part in 0..parts {
                            dots[row][part] = isa.pin(isa.dot(dots[row][part], x, weights[part]));
                        }
                    }
                }
            }
            for row in 0..rows {
                for part in 0..parts {
                    isa.store(dots[row][part], sums.add(row * stride + part * I::LANES).cast());
                }
            }
        },
    );
}
