//! The changes of basis of Winograd's F(2×2, 3×3).
//!
//! Each maps a small square `X` of vectors to `M · X · Mᵀ`. No factor is rounded, so whole numbers
//! stay exact.

use crate::dispatch;
use crate::simd::access::{load, store};
use crate::simd::{Isa, Vector};

#[derive(Clone, Copy)]
pub(super) enum Transform {
    /// A window of 4×4 pixels, to 4×4 factors.
    Window,
    /// A filter, to 4×4 factors.
    Filter,
    /// 4×4 sums of products, to a tile of results.
    Results,
    /// The transpose of `Results`: the gradient of a tile, to 4×4 factors.
    Gradient,
    /// The transpose of `Filter`: 4×4 sums of products, to the gradient of a filter.
    Weights,
}

const WINDOW: [[f32; 4]; 4] =
    [[1.0, 0.0, -1.0, 0.0], [0.0, 1.0, 1.0, 0.0], [0.0, -1.0, 1.0, 0.0], [0.0, 1.0, 0.0, -1.0]];
const FILTER: [[f32; 3]; 4] = [[1.0, 0.0, 0.0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0.0, 0.0, 1.0]];
const RESULTS: [[f32; 4]; 2] = [[1.0, 1.0, 1.0, 0.0], [0.0, 1.0, -1.0, -1.0]];
const GRADIENT: [[f32; 2]; 4] = [[1.0, 0.0], [1.0, 1.0], [1.0, -1.0], [0.0, -1.0]];
const WEIGHTS: [[f32; 4]; 3] = [[1.0, 0.5, 0.5, 0.0], [0.0, 0.5, -0.5, 0.0], [0.0, 0.5, 0.5, 1.0]];

/// Where a square of runs lies. A stride of 0 in a target keeps only the first row, or column.
#[derive(Clone, Copy)]
pub(super) struct Square {
    pub offset: usize,
    pub down: isize,
    pub across: isize,
}

impl Square {
    pub fn new(offset: usize, down: usize, across: usize) -> Self {
        Self { offset, down: down.cast_signed(), across: across.cast_signed() }
    }

    /// How far a run is from the first.
    #[inline(always)]
    fn distance(self, row: usize, col: usize) -> isize {
        row as isize * self.down + col as isize * self.across
    }
}

/// The square that a transform reads, and the one that it writes.
#[derive(Clone, Copy)]
pub(super) struct Move {
    pub from: Square,
    pub to: Square,
}

/// Squares of runs of `len` elements to transform, each from one place to another.
#[derive(Clone, Copy)]
pub(super) struct Squares<'a> {
    pub from: *const f32,
    pub to: *mut f32,
    pub moves: &'a [Move],
    pub len: usize,
    /// A run that is added to each of the results.
    pub bias: Option<*const f32>,
}

/// Transforms the squares. Where it gives final results, it says whether all are finite.
///
/// # Safety
/// The sources and the bias can be read, and the targets written, and they do not overlap.
pub(super) unsafe fn transform(transform: Transform, squares: Squares) -> bool {
    // SAFETY: the caller's promise.
    dispatch!(isa => unsafe {
        match transform {
            Transform::Window => apply(isa, &WINDOW, squares),
            Transform::Filter => apply(isa, &FILTER, squares),
            Transform::Results => apply(isa, &RESULTS, squares),
            Transform::Gradient => apply(isa, &GRADIENT, squares),
            Transform::Weights => apply(isa, &WEIGHTS, squares),
        }
    })
}

/// # Safety
/// As for [`transform`].
#[inline(always)]
unsafe fn apply<I: Isa, const FROM: usize, const TO: usize>(
    isa: I,
    matrix: &[[f32; FROM]; TO],
    squares: Squares,
) -> bool {
    let lanes = I::F32::LANES;
    let whole = squares.len / lanes;
    let rest = squares.len % lanes;
    let mut poison = I::F32::splat(isa, 0.0);
    // SAFETY: the caller's promise; the last vector of a run is cut to its length.
    unsafe {
        for &place in squares.moves {
            for vector in 0..whole {
                poison = poison + one(isa, matrix, &squares, place, vector * lanes, None);
            }
            if rest > 0 {
                poison = poison + one(isa, matrix, &squares, place, whole * lanes, Some(rest));
            }
        }
    }
    poison.sum().is_finite()
}

/// Transforms the vectors `at` an offset in the runs of one square. Gives zeros, with NaN
/// where a final result is not finite.
///
/// # Safety
/// As for [`transform`], and the runs have `len` elements there, or a whole vector.
#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "plain ranges unroll, and compile soonest")]
unsafe fn one<I: Isa, const FROM: usize, const TO: usize>(
    isa: I,
    matrix: &[[f32; FROM]; TO],
    squares: &Squares,
    Move { from, to }: Move,
    at: usize,
    len: Option<usize>,
) -> I::F32 {
    let zero = I::F32::splat(isa, 0.0);
    let is_final = TO < FROM;
    let mut halfway = [[zero; FROM]; TO];
    let mut poison = zero;
    // SAFETY: the caller's promise.
    unsafe {
        for col in 0..FROM {
            let mut column = [zero; FROM];
            for row in 0..FROM {
                let run = squares.from.add(from.offset + at).offset(from.distance(row, col));
                column[row] = load::<I, f32, f32>(isa, run, len);
            }
            for row in 0..TO {
                halfway[row][col] = combine(isa, &matrix[row], &column);
            }
        }
        let bias = match squares.bias {
            Some(bias) if is_final => load::<I, f32, f32>(isa, bias.add(at), len),
            _ => zero,
        };
        // Backwards, so that where results share a place, the first stays.
        for row in (0..TO).rev() {
            for col in (0..TO).rev() {
                let mut result = combine(isa, &matrix[col], &halfway[row]);
                if is_final {
                    result = result + bias;
                    poison = result.mul_add(zero, poison);
                }
                let run = squares.to.add(to.offset + at).offset(to.distance(row, col));
                store::<I, f32>(result, run, len);
            }
        }
    }
    poison
}

/// The sum of `values` by constant `factors`. Those that are 0 cost nothing.
#[inline(always)]
fn combine<I: Isa, const N: usize>(isa: I, factors: &[f32; N], values: &[I::F32; N]) -> I::F32 {
    let mut sum = None;
    for nth in 0..N {
        let factor = I::F32::splat(isa, factors[nth]);
        sum = match sum {
            _ if factors[nth] == 0.0 => sum,
            Some(sum) => Some(values[nth].mul_add(factor, sum)),
            None => Some(values[nth] * factor),
        };
    }
    sum.expect("a factor that is not 0")
}
