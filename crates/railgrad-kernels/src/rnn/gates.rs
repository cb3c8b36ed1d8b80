//! The element-wise half of a step and of its gradient: one vectorised pass over a block of units.

use super::Cell;
use crate::gemm::product::Matrix;
use crate::math::{sigmoid, tanh};
use crate::memory::ALIGN;
use crate::number::Float;
use crate::simd::access::prefetch;
use crate::simd::lanewise;
use crate::vectorize;

/// The units that are computed at a time, on the stack: a whole number of vectors at every level.
const GROUP: usize = 16;

/// Some sequences by some units of one step. Each matrix starts at the first of those, and has
/// contiguous rows.
#[derive(Clone, Copy)]
pub(super) struct Block {
    pub(super) rows: usize,
    pub(super) units: usize,
    /// A matrix for each gate. The forward pass replaces the sums by the activations, and the
    /// backward pass replaces those by the gradients of the sums.
    pub(super) gates: Matrix,
    /// The hidden state before the step.
    pub(super) hidden: Matrix,
    /// For an LSTM, the cell state before the step. For a GRU, the recurrent half of each gate's sum,
    /// which the backward pass replaces by its gradient.
    pub(super) extra: Matrix,
    /// The output, or its gradient.
    pub(super) output: Matrix,
    /// The hidden and the cell state after the step, or the gradients that are carried back.
    pub(super) state: [Matrix; 2],
    /// The rows from these to those that the same sequences have at the next turn, wrapping. Those are
    /// prefetched: the runs of a step are too short for the CPU to notice, and may go backwards.
    pub(super) ahead: usize,
}

/// Applies a formula to the elements of the matrices on the left, and writes those on the right. The
/// matrices after `fetching` have other rows at each turn.
macro_rules! pass {
    (
        $block:expr, $inputs:expr => $outputs:expr, fetching $moving:expr,
        |$isa:pat_param, $x:pat_param| $body:expr
    ) => {{
        let size = [$block.rows, $block.units];
        let inputs = $inputs;
        let outputs = $outputs;
        let later = $moving.map(|matrix| later::<T>(matrix, $block.ahead));
        vectorize!(isa => {
            let $isa = isa;
            // SAFETY: the caller's promise.
            unsafe {
                map::<T, _, _, _>(size, inputs, outputs, later, #[inline(always)] move |$x| $body)
            }
        })
    }};
}

/// The matrix so many `rows` further on, wrapping.
fn later<T>(matrix: Matrix, rows: usize) -> Matrix {
    let start = matrix.start.cast::<T>().wrapping_add(rows.wrapping_mul(matrix.row_stride));
    Matrix { start: start.cast(), ..matrix }
}

/// Computes the state and the output of a step.
///
/// # Safety
/// The matrices that the cell uses hold `T` and are this thread's alone. The gates, the hidden state
/// and the extra have values.
pub(super) unsafe fn forward<T: Float>(cell: Cell, block: &Block) {
    let Block { gates, hidden, extra, output, state: [next_h, next_c], .. } = *block;
    match cell {
        Cell::Lstm => {
            let [i, f, g, o] = each(gates);
            let written = [i, f, g, o, next_c, next_h, output];
            pass!(block, [i, f, g, o, extra] => written, fetching written, |isa, x| {
                let [i, f, g, o, c] = x;
                let i = sigmoid(isa, i);
                let f = sigmoid(isa, f);
                let g = tanh(isa, g);
                let o = sigmoid(isa, o);
                let c = f.fma(isa, c, i * g);
                let h = o * tanh(isa, c);
                [i, f, g, o, c, h, h]
            })
        }
        Cell::Gru => {
            let [r, z, n] = each(gates);
            let [h_r, h_z, h_n] = each(extra);
            let written = [r, z, n, next_h, output];
            pass!(block, [r, z, n, h_r, h_z, h_n, hidden] => written, fetching written, |isa, x| {
                let [r, z, n, h_r, h_z, h_n, h] = x;
                let r = sigmoid(isa, r + h_r);
                let z = sigmoid(isa, z + h_z);
                let n = tanh(isa, r.fma(isa, h_n, n));
                let h = (h - n).fma(isa, z, n);
                [r, z, n, h, h]
            })
        }
        Cell::Tanh => {
            let written = [gates, next_h, output];
            pass!(block, [gates] => written, fetching written, |isa, [x]| [tanh(isa, x); 3])
        }
        Cell::Relu => {
            let written = [gates, next_h, output];
            pass!(block, [gates] => written, fetching written, |_, [x]| [x.at_least(T::ZERO); 3])
        }
    }
}

/// Computes the gradients of a step's sums. Of the carried gradients, it leaves that of the cell
/// state complete, and for a GRU the part of the hidden state's that goes through no weight.
///
/// # Safety
/// As for [`forward`], and all have values.
pub(super) unsafe fn backward<T: Float>(cell: Cell, block: &Block) {
    let Block { gates, hidden, extra, output: dy, state: [dh, dc], .. } = *block;
    match cell {
        Cell::Lstm => {
            let [i, f, g, o] = each(gates);
            let read = [i, f, g, o, extra, dy, dh, dc];
            pass!(block, read => [i, f, g, o, dc], fetching [i, f, g, o, extra, dy], |isa, x| {
                let [i, f, g, o, c, dy, dh, dc] = x;
                let squashed = tanh(isa, f.fma(isa, c, i * g));
                let dh = dh + dy;
                let dc = (dh * o).fma(isa, tanh_slope(squashed), dc);
                [
                    dc * g * sigmoid_slope(i),
                    dc * c * sigmoid_slope(f),
                    dc * i * tanh_slope(g),
                    dh * squashed * sigmoid_slope(o),
                    dc * f,
                ]
            })
        }
        Cell::Gru => {
            let [r, z, n] = each(gates);
            let [h_r, h_z, h_n] = each(extra);
            let read = [r, z, n, h_n, hidden, dy, dh];
            let moving = [r, z, n, h_r, h_z, h_n, hidden, dy];
            pass!(block, read => [r, z, n, h_r, h_z, h_n, dh], fetching moving, |_, x| {
                let [r, z, n, h_n, h, dy, dh] = x;
                let dh = dh + dy;
                let dn = dh * (T::ONE - z) * tanh_slope(n);
                let dr = dn * h_n * sigmoid_slope(r);
                let dz = dh * (h - n) * sigmoid_slope(z);
                [dr, dz, dn, dr, dz, dn * r, dh * z]
            })
        }
        Cell::Tanh => {
            pass!(block, [gates, dy, dh] => [gates], fetching [gates, dy], |_, [y, dy, dh]| {
                [(dh + dy) * tanh_slope(y)]
            })
        }
        Cell::Relu => {
            pass!(block, [gates, dy, dh] => [gates], fetching [gates, dy], |_, [y, dy, dh]| {
                [if y == T::ZERO { T::ZERO } else { dh + dy }]
            })
        }
    }
}

fn each<const GATES: usize>(gates: Matrix) -> [Matrix; GATES] {
    lanewise(gates, |gate| gates.starting_at(gate, 0, 0))
}

/// The derivative where the sigmoid is `y`.
#[inline(always)]
fn sigmoid_slope<T: Float>(y: T) -> T {
    y * (T::ONE - y)
}

/// The derivative where the tanh is `y`.
#[inline(always)]
fn tanh_slope<T: Float>(y: T) -> T {
    (T::ONE - y) * (T::ONE + y)
}

/// Each group goes through the stack, so an output may be an input, and the loop vectorises without
/// checks for that.
///
/// # Safety
/// All have so many contiguous rows of `T`. The inputs can be read, and the outputs written.
#[inline(always)]
unsafe fn map<T: Float, const IN: usize, const OUT: usize, const LATER: usize>(
    [rows, cols]: [usize; 2],
    inputs: [Matrix; IN],
    outputs: [Matrix; OUT],
    later: [Matrix; LATER],
    formula: impl Fn([T; IN]) -> [T; OUT],
) {
    let mut arguments = [[T::ZERO; GROUP]; IN];
    let mut results = [[T::ZERO; GROUP]; OUT];
    for row in 0..rows {
        let sources = lanewise::<_, IN>(std::ptr::null_mut(), |i| inputs[i].at::<T>(0, row, 0));
        let targets = lanewise::<_, OUT>(std::ptr::null_mut(), |i| outputs[i].at::<T>(0, row, 0));
        for col in (0..cols).step_by(GROUP) {
            let len = GROUP.min(cols - col);
            for i in 0..IN {
                // SAFETY: a part of a row, which a group has room for.
                unsafe { copy_group(sources[i].add(col), arguments[i].as_mut_ptr(), len) };
            }
            for matrix in &later {
                for line in 0..GROUP * size_of::<T>() / ALIGN {
                    let group = matrix.at::<T>(0, row, 0).wrapping_add(col);
                    prefetch::<2>(group.wrapping_byte_add(line * ALIGN).cast());
                }
            }
            for lane in 0..GROUP {
                let values = formula(lanewise(T::ZERO, |i| arguments[i][lane]));
                for i in 0..OUT {
                    results[i][lane] = values[i];
                }
            }
            for i in 0..OUT {
                // SAFETY: likewise.
                unsafe { copy_group(results[i].as_ptr(), targets[i].add(col), len) };
            }
        }
    }
}

/// A whole group moves without a call.
///
/// # Safety
/// As for [`std::ptr::copy_nonoverlapping`].
#[inline(always)]
unsafe fn copy_group<T: Float>(from: *const T, to: *mut T, len: usize) {
    // SAFETY: the caller's promise.
    unsafe {
        match len {
            GROUP => to.copy_from_nonoverlapping(from, GROUP),
            _ => copy_rest(from, to, len),
        }
    }
}

/// It stands apart, or the compiler would merge the two copies into one call.
///
/// # Safety
/// As for [`copy_group`].
#[inline(never)]
unsafe fn copy_rest<T>(from: *const T, to: *mut T, len: usize) {
    // SAFETY: the caller's promise.
    unsafe { to.copy_from_nonoverlapping(from, len) }
}
