//! The changes of basis of Winograd's algorithm. Each maps a small square `X` of vectors to
//! `Down · X · Acrossᵀ`.

use super::Scheme;
use super::basis::{Basis, F1_1, F2_3, F2_5, F2_7, F4_2, F4_3};
use crate::dispatch;
use crate::simd::access::{load, store};
use crate::simd::{Isa, Vector};

#[derive(Clone, Copy)]
pub(super) enum Transform {
    /// The pixels that a tile reads, to points.
    Window,
    /// A filter, to points.
    Filter,
    /// Sums of products at the points, to a tile of results.
    Results,
    /// The transpose of `Results`: the gradient of a tile, to points.
    Gradient,
    /// The transpose of `Filter`: sums of products at the points, to the gradient of a filter.
    Weights,
}

/// Where a square of runs lies.
#[derive(Clone, Copy)]
pub(super) struct Square {
    pub offset: usize,
    pub down: isize,
    pub across: isize,
    /// How many rows and columns exist, of a tile of results at an edge or of a filter.
    pub rows: usize,
    pub cols: usize,
}

impl Square {
    pub fn new(offset: usize, down: usize, across: usize) -> Self {
        let down = down.cast_signed();
        Self { offset, down, across: across.cast_signed(), rows: usize::MAX, cols: usize::MAX }
    }

    /// The same runs, of which there are so many `rows` and `cols`, from the last to the first.
    pub fn flipped(self, rows: usize, cols: usize) -> Self {
        let offset = self.offset.wrapping_add_signed(self.distance(rows - 1, cols - 1));
        Self { offset, down: -self.down, across: -self.across, ..self }
    }

    /// The same square, `distance` further on.
    pub fn moved(self, distance: usize) -> Self {
        Self { offset: self.offset + distance, ..self }
    }

    /// How far a run is from the first.
    #[inline(always)]
    fn distance(self, row: usize, col: usize) -> isize {
        row as isize * self.down + col as isize * self.across
    }
}

/// Squares of runs of `len` elements, and the points that they are transformed to or from.
#[derive(Clone, Copy)]
pub(super) struct Squares<'a> {
    /// What the offsets of the squares count from.
    pub start: *mut f32,
    pub squares: &'a [Square],
    pub len: usize,
    /// The run of the first square's first point.
    pub points: *mut f32,
    pub square_stride: usize,
    pub point_stride: usize,
    /// A run that is added to each of the results.
    pub bias: Option<*const f32>,
}

/// Transforms the squares, and says whether all that it makes of points is finite.
///
/// # Safety
/// The sources and the bias can be read, and the targets written, and they do not overlap. All runs
/// but results and the bias are taken in whole vectors.
pub(super) unsafe fn transform(scheme: Scheme, how: Transform, squares: Squares) -> bool {
    // SAFETY: the caller's promise.
    unsafe {
        match scheme {
            Scheme::F2x2Of3x3 => dispatch!(isa => in_bases(isa, &F2_3, &F2_3, how, squares)),
            Scheme::F4x4Of3x3 => dispatch!(isa => in_bases(isa, &F4_3, &F4_3, how, squares)),
            Scheme::F4x4Of2x2 => dispatch!(isa => in_bases(isa, &F4_2, &F4_2, how, squares)),
            Scheme::F1x2Of1x3 => dispatch!(isa => in_bases(isa, &F1_1, &F2_3, how, squares)),
            Scheme::F1x4Of1x3 => dispatch!(isa => in_bases(isa, &F1_1, &F4_3, how, squares)),
            Scheme::F1x2Of1x5 => dispatch!(isa => in_bases(isa, &F1_1, &F2_5, how, squares)),
            Scheme::F1x2Of1x7 => dispatch!(isa => in_bases(isa, &F1_1, &F2_7, how, squares)),
        }
    }
}

/// # Safety
/// As for [`transform`].
#[inline(always)]
unsafe fn in_bases<
    I: Isa,
    const ROWS: usize,
    const TAPS_DOWN: usize,
    const POINTS_DOWN: usize,
    const COLS: usize,
    const TAPS: usize,
    const POINTS: usize,
>(
    isa: I,
    down: &Basis<ROWS, TAPS_DOWN, POINTS_DOWN>,
    across: &Basis<COLS, TAPS, POINTS>,
    how: Transform,
    squares: Squares,
) -> bool {
    // SAFETY: the caller's promise.
    unsafe {
        match how {
            Transform::Window => evaluate(isa, &down.window, &across.window, squares, false),
            Transform::Filter => evaluate(isa, &down.filter, &across.filter, squares, true),
            Transform::Gradient | Transform::Weights if const { TAPS > 3 } => {
                unreachable!("long filters are transformed only if they are prepacked")
            }
            Transform::Gradient => evaluate(isa, &down.gradient, &across.gradient, squares, false),
            Transform::Results => return interpolate(isa, &down.results, &across.results, squares),
            Transform::Weights => return interpolate(isa, &down.weights, &across.weights, squares),
        }
    }
    true
}

/// From squares to points. If squares `may_lack` runs, those count as zeros.
///
/// # Safety
/// As for [`transform`].
#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "plain ranges unroll, and compile soonest")]
unsafe fn evaluate<
    I: Isa,
    const ROWS: usize,
    const COLS: usize,
    const DOWN: usize,
    const ACROSS: usize,
>(
    isa: I,
    down: &[[f32; ROWS]; DOWN],
    across: &[[f32; COLS]; ACROSS],
    Squares { start, squares, len, points, square_stride, point_stride, .. }: Squares,
    may_lack: bool,
) {
    let zero = I::F32::splat(isa, 0.0);
    for (nth, &square) in squares.iter().enumerate() {
        for vector in 0..len.div_ceil(I::F32::LANES) {
            let at = vector * I::F32::LANES;
            let mut halfway = [[zero; COLS]; DOWN];
            let mut top = start.wrapping_add(square.offset + at);
            for col in 0..COLS {
                let mut column = [zero; ROWS];
                for row in 0..ROWS {
                    if !may_lack || (row < square.rows && col < square.cols) {
                        // SAFETY: the caller's promise, and this run exists.
                        column[row] =
                            unsafe { Vector::load(isa, top.offset(square.distance(row, 0))) };
                    }
                }
                let column = product(isa, down, column);
                for row in 0..DOWN {
                    halfway[row][col] = column[row];
                }
                top = top.wrapping_offset(square.across);
            }
            let mut left = points.wrapping_add(nth * square_stride + at);
            for row in 0..DOWN {
                let line = product(isa, across, halfway[row]);
                for col in 0..ACROSS {
                    // SAFETY: the caller's promise.
                    unsafe { line[col].store(left.add(col * point_stride)) };
                }
                left = left.wrapping_add(ACROSS * point_stride);
            }
        }
    }
}

/// From points to squares. Says whether those are finite.
///
/// # Safety
/// As for [`transform`].
#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "plain ranges unroll, and compile soonest")]
unsafe fn interpolate<
    I: Isa,
    const ROWS: usize,
    const COLS: usize,
    const DOWN: usize,
    const ACROSS: usize,
>(
    isa: I,
    down: &[[f32; DOWN]; ROWS],
    across: &[[f32; ACROSS]; COLS],
    Squares { start, squares, len, points, square_stride, point_stride, bias }: Squares,
) -> bool {
    let lanes = I::F32::LANES;
    let zero = I::F32::splat(isa, 0.0);
    // Zeros, with NaN where a result is not finite. One for each column keeps the chains short.
    let mut poisons = [zero; COLS];
    for (nth, &square) in squares.iter().enumerate() {
        for vector in 0..len.div_ceil(lanes) {
            let at = vector * lanes;
            let short = Some(len - at).filter(|&left| left < lanes);
            let mut halfway = [[zero; ACROSS]; ROWS];
            let mut top = points.wrapping_add(nth * square_stride + at);
            for col in 0..ACROSS {
                let mut column = [zero; DOWN];
                for row in 0..DOWN {
                    // SAFETY: the caller's promise.
                    column[row] =
                        unsafe { Vector::load(isa, top.add(row * ACROSS * point_stride)) };
                }
                let column = product(isa, down, column);
                for row in 0..ROWS {
                    halfway[row][col] = column[row];
                }
                top = top.wrapping_add(point_stride);
            }
            let bias = match bias {
                // SAFETY: the caller's promise.
                Some(bias) => unsafe { load::<I, f32, f32>(isa, bias.add(at), short) },
                None => zero,
            };
            for row in 0..ROWS.min(square.rows) {
                let line = product(isa, across, halfway[row]);
                for col in 0..COLS {
                    if col < square.cols {
                        let result = line[col] + bias;
                        poisons[col] = result.mul_add(zero, poisons[col]);
                        // SAFETY: the caller's promise, and this run exists.
                        unsafe {
                            let run = start.add(square.offset).offset(square.distance(row, col));
                            store::<I, f32>(result, run.add(at), short);
                        }
                    }
                }
            }
        }
    }
    let mut poison = zero;
    for col in 0..COLS {
        poison = poison + poisons[col];
    }
    poison.sum().is_finite()
}

/// A constant `matrix` of up to eight rows, times `values`. Factors that are 0 cost nothing.
#[inline(always)]
fn product<I: Isa, const FROM: usize, const TO: usize>(
    isa: I,
    matrix: &[[f32; FROM]; TO],
    values: [I::F32; FROM],
) -> [I::F32; TO] {
    const { assert!(TO <= 8) };
    let mut sums = [values[0]; TO];
    // The compiler would leave a loop rolled, and then could not fold the factors.
    macro_rules! rows {
        ($($row:literal)+) => {$(
            if const { $row < TO } {
                sums[$row % TO] = combine(isa, &matrix[$row % TO], &values);
            }
        )+};
    }
    rows!(0 1 2 3 4 5 6 7);
    sums
}

/// It starts from the last term, whose factor is often 1.
#[inline(always)]
fn combine<I: Isa, const N: usize>(isa: I, factors: &[f32; N], values: &[I::F32; N]) -> I::F32 {
    let mut sum = values[0];
    let mut has_started = false;
    for back in 0..N {
        let nth = N - 1 - back;
        if factors[nth] != 0.0 {
            let factor = I::F32::splat(isa, factors[nth]);
            sum = if has_started { values[nth].mul_add(factor, sum) } else { values[nth] * factor };
            has_started = true;
        }
    }
    sum
}
