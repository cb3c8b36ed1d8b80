//! Orders and merges the dims of an element-wise loop, and cuts it into tiles.

use super::driver::{MAX_OPERANDS, Operand, SCRATCH};
use super::tile::Transfer;
use crate::memory::ALIGN;
use smallvec::SmallVec;

/// Rows shorter than this are joined into longer runs.
const SHORT_RUN: usize = 48;

/// The elements in a staged tile. All operands' tiles should stay in the first cache together.
const TILE: usize = 1024;

/// The bytes that a tile takes from each contiguous line of a transposed operand.
const TRANSPOSED_BYTES: usize = 256;

/// The sizes of the elements that can be staged. A larger one, or one without a size, may need more
/// alignment than a stage has, and moving it twice would cost more than a call of the inner loop.
const STAGED_SIZES: std::ops::RangeInclusive<usize> = 1..=ALIGN;

/// One dim of the loop, with the stride of each operand. The output is operand 0.
#[derive(Clone, Copy)]
pub(super) struct Axis {
    pub size: usize,
    pub strides: [usize; MAX_OPERANDS],
}

const UNIT: Axis = Axis { size: 1, strides: [1; MAX_OPERANDS] };

/// A loop over tiles of `rows` by `cols` elements, which are cut from the first two axes.
pub(super) struct Plan {
    /// Innermost first, and at least two.
    pub axes: SmallVec<[Axis; 8]>,
    pub rows: usize,
    pub cols: usize,
    /// Whether a whole tile is one run. Otherwise each of its rows is.
    pub joined: bool,
    /// Which operands reach the inner loop through scratch memory.
    pub staged: [bool; MAX_OPERANDS],
}

impl Plan {
    /// `operands` are not empty, and the inputs broadcast to the output.
    #[inline]
    pub fn new(operands: &[Operand], grain: usize) -> Self {
        let mut axes = merged_axes(operands);
        if !operands.iter().all(|operand| STAGED_SIZES.contains(&operand.size)) {
            return Self::unstaged(axes, operands.len(), grain);
        }
        let transposed = choose_rows(&mut axes, operands);
        let (inner, outer) = (axes[0], axes[1]);
        let joined = inner.size < SHORT_RUN && outer.size > 1;

        let (mut staged, mut staged_bytes) = ([false; MAX_OPERANDS], 0);
        for (i, operand) in operands.iter().enumerate() {
            staged[i] = matches!(operand.transfer, Transfer::Cast(_))
                || inner.strides[i] != 1
                || (joined && outer.strides[i] != inner.size)
                || (i > 0 && operand.start == operands[0].start);
            staged_bytes += if staged[i] { operand.loop_size } else { 0 };
        }

        let (rows, cols) = match transposed {
            Some(size) if !joined => {
                let room = SCRATCH / staged_bytes;
                let rows = outer.size.min(TRANSPOSED_BYTES / size).min(room / 16);
                (rows, inner.size.min(room / rows / 16 * 16))
            }
            _ => {
                let tile = match staged_bytes {
                    0 => grain,
                    _ if staged_bytes * TILE > SCRATCH => SCRATCH / staged_bytes,
                    _ => TILE,
                };
                cut(&axes, tile)
            }
        };
        Self { axes, rows, cols, joined, staged }
    }

    /// Uses every operand where it lies, in runs of one element unless all are contiguous.
    #[cold]
    fn unstaged(mut axes: SmallVec<[Axis; 8]>, operands: usize, grain: usize) -> Self {
        if axes[0].strides[..operands].iter().any(|&stride| stride != 1) {
            axes.insert(0, UNIT);
        }
        let (rows, cols) = cut(&axes, grain);
        Self { axes, rows, cols, joined: false, staged: [false; MAX_OPERANDS] }
    }

    /// The number of tiles along the two innermost axes.
    #[inline]
    pub fn grid(&self) -> [usize; 2] {
        let along = |size: usize, tile: usize| if size == tile { 1 } else { size.div_ceil(tile) };
        [along(self.axes[0].size, self.cols), along(self.axes[1].size, self.rows)]
    }
}

/// The rows and columns of a tile of at most `tile` elements, with rows as long as they can be.
#[inline]
fn cut(axes: &[Axis], tile: usize) -> (usize, usize) {
    let (inner, outer) = (axes[0].size, axes[1].size);
    if inner >= tile { (1, tile) } else { (outer.min(tile / inner), inner) }
}

/// The dims in the output's memory order, merged wherever every operand allows it.
#[inline]
fn merged_axes(operands: &[Operand]) -> SmallVec<[Axis; 8]> {
    let mut axes = SmallVec::<[Axis; 8]>::new();
    for (from_end, &size) in
        operands[0].dims.iter().rev().enumerate().filter(|(_, size)| **size > 1)
    {
        let mut strides = [0; MAX_OPERANDS];
        for (stride, operand) in strides.iter_mut().zip(operands) {
            let dim = operand.dims.len().wrapping_sub(from_end + 1);
            if operand.dims.get(dim) == Some(&size) {
                *stride = operand.strides[dim];
            }
        }
        axes.push(Axis { size, strides });
    }
    if axes.len() > 1 {
        axes.sort_unstable_by_key(|axis| axis.strides[0]);
        axes.dedup_by(|outer, inner| {
            let merges =
                outer.strides == inner.strides.map(|stride| stride.saturating_mul(inner.size));
            inner.size *= if merges { outer.size } else { 1 };
            merges
        });
    }
    while axes.len() < 2 {
        axes.push(UNIT);
    }
    axes
}

/// Moves the axis that suits a tile's rows into second place. If that is for the sake of an input
/// that runs across the output, gives the size of its elements.
#[inline]
fn choose_rows(axes: &mut [Axis], operands: &[Operand]) -> Option<usize> {
    let transposed = (1..operands.len()).filter(|&i| axes[0].strides[i] > 1).find_map(|i| {
        let axis = axes.iter().position(|axis| axis.size > 1 && axis.strides[i] == 1)?;
        Some((axis, operands[i].size))
    });
    let mut rows = transposed.map_or(1, |(axis, _)| axis);
    if axes[0].size * axes[rows].size < SHORT_RUN {
        rows = (1..axes.len()).max_by_key(|&axis| axes[axis].size).unwrap_or(rows);
    }
    axes[1..=rows].rotate_right(1);
    transposed.map(|(_, size)| size)
}
