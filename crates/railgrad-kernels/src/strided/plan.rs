//! Orders and merges the dims of an element-wise loop, and cuts it into tiles.

use super::operand::{MAX_OPERANDS, Operand};
use super::tile::{Place, Transfer};
use crate::memory::ALIGN;
use crate::shape::sort_dims;
use crate::threads::ranges::{even_parts, part};
use crate::threads::{for_each, num_threads};
use smallvec::SmallVec;
use std::ops::Range;

/// The elements in one task of a loop that is bound by memory. Less work than two tasks, a few
/// microseconds, stays on the calling thread.
pub(crate) const GRAIN: usize = 1 << 14;

/// As [`GRAIN`], for a loop that spends several cycles on each vector.
pub(crate) const COSTLY_GRAIN: usize = 1 << 13;

/// The bytes of stack that the staged tiles share.
pub(super) const SCRATCH: usize = 64 << 10;

/// Rows shorter than this are joined into longer runs.
pub(super) const SHORT_RUN: usize = 48;

/// So are rows shorter than this, if many of them need nothing staged but a row that repeats.
const SHORT_REPEATED_RUN: usize = 96;

/// The bytes that the staged tiles take together. More spread the cost of a tile over more
/// elements, and fewer leave room in L1 for the operands that are not staged.
const STAGED_BYTES: usize = 12 << 10;

/// The fewest and the most elements in a staged tile.
const TILE: std::ops::RangeInclusive<usize> = 1024..=4096;

/// The most rows of a tile for which a group of an input is staged each.
const REPEATED_ROWS: usize = 32;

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

/// So many rows by so many columns.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Extent {
    pub rows: usize,
    pub cols: usize,
}

/// How much of an operand's tile reaches the inner loop through scratch memory.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Staging {
    None,
    /// One group, of an input that is the same all over a tile.
    Group,
    /// A group for each row, along which the input is the same.
    GroupPerRow,
    Tile,
}

impl Staging {
    /// The rows and columns that are staged of a tile.
    #[inline]
    pub fn extent(self, rows: usize, cols: usize, operand: &Operand) -> Extent {
        match self {
            Self::None => Extent { rows: 0, cols: 0 },
            Self::Group => Extent { rows: 1, cols: operand.group },
            Self::GroupPerRow => Extent { rows, cols: operand.group },
            Self::Tile => Extent { rows, cols },
        }
    }

    /// The whole tile that a stage stands for.
    #[inline]
    pub fn seen_as(self, stage: Place) -> Place {
        match self {
            Self::Group => Place { row: 0, col: 0, ..stage },
            Self::GroupPerRow => Place { col: 0, ..stage },
            Self::None | Self::Tile => stage,
        }
    }
}

/// A loop over tiles of `rows` by `cols` elements, which are cut from the first two axes.
pub(super) struct Plan {
    /// Innermost first, and at least two.
    pub axes: SmallVec<[Axis; 8]>,
    pub rows: usize,
    pub cols: usize,
    /// Whether a whole tile is one run. Otherwise each of its rows is.
    pub joined: bool,
    pub staging: [Staging; MAX_OPERANDS],
    /// Into how many equal parts the tiles are dealt, if there are that many.
    tasks: usize,
}

impl Plan {
    /// `operands` are not empty, and the inputs broadcast to the output. A task has about `grain`
    /// elements.
    #[inline]
    pub fn new(operands: &[Operand], grain: usize) -> Self {
        let mut axes = merged_axes(operands);
        let numel: usize = operands[0].dims.iter().product();
        let tasks = if numel < 2 * grain { 1 } else { even_parts(numel, grain, num_threads()) };
        let grain = if tasks == 1 { numel } else { numel.div_ceil(tasks).next_multiple_of(ALIGN) };
        if !operands.iter().all(|operand| STAGED_SIZES.contains(&operand.size)) {
            return Self::unstaged(axes, operands.len(), grain, tasks);
        }
        let transposed = choose_rows(&mut axes, operands);
        let inner = axes[0];
        let outer = axes[1];
        let joins_freely = |i: usize| {
            matches!([inner.strides[i], outer.strides[i]], [0 | 1, 0])
                || [inner.strides[i], outer.strides[i]] == [1, inner.size]
        };
        let joined = inner.size < SHORT_RUN && outer.size > 1
            || inner.size < SHORT_REPEATED_RUN
                && outer.size > REPEATED_ROWS
                && (0..operands.len()).all(joins_freely);

        let has_long_rows =
            |operand: &Operand| !joined && transposed.is_none() && inner.size >= operand.group;

        let mut staging = [Staging::None; MAX_OPERANDS];
        let mut staged_bytes = 0;
        for (i, operand) in operands.iter().enumerate() {
            let across = inner.strides[i];
            let down = outer.strides[i];
            let repeats = operand.group > 0 && across == 0;
            let is_run = across == 1 && (!joined || down == inner.size);
            let is_overwritten = i > 0 && operand.start == operands[0].start && operand.group == 0;
            staging[i] = match operand.transfer {
                _ if repeats && (down == 0 || outer.size == 1) => Staging::Group,
                _ if repeats && has_long_rows(operand) => Staging::GroupPerRow,
                Transfer::Numbers | Transfer::Opaque if is_run && !is_overwritten => continue,
                _ => Staging::Tile,
            };
            staged_bytes += operand.loop_size;
        }

        let Extent { rows, cols } = match transposed {
            Some(size) if !joined => {
                let room = SCRATCH / staged_bytes;
                let rows = outer.size.min(TRANSPOSED_BYTES / size).min(room / 16);
                Extent { rows, cols: inner.size.min(room / rows / 16 * 16) }
            }
            _ if staging.contains(&Staging::Tile) => {
                let tile = (STAGED_BYTES / staged_bytes).clamp(*TILE.start(), *TILE.end());
                cut(&axes, tile.min(SCRATCH / staged_bytes))
            }
            _ if staging.contains(&Staging::GroupPerRow) => {
                let group = operands.iter().map(|operand| operand.group).fold(1, usize::max);
                let rows = REPEATED_ROWS.min(SCRATCH / (group * staged_bytes));
                cut(&axes, grain.min(inner.size.saturating_mul(rows)))
            }
            // With whole rows, a tile is no smaller than a task, so that no task gets two.
            _ if inner.size < grain => cut(&axes, grain.next_multiple_of(inner.size)),
            _ => cut(&axes, grain),
        };
        Self { axes, rows, cols, joined, staging, tasks }
    }

    /// Uses every operand where it lies, in runs of one element unless all are contiguous.
    #[cold]
    fn unstaged(
        mut axes: SmallVec<[Axis; 8]>,
        operands: usize,
        grain: usize,
        tasks: usize,
    ) -> Self {
        if axes[0].strides[..operands].iter().any(|&stride| stride != 1) {
            axes.insert(0, UNIT);
        }
        let Extent { rows, cols } = cut(&axes, grain);
        Self { axes, rows, cols, joined: false, staging: [Staging::None; MAX_OPERANDS], tasks }
    }

    /// Shares out the tiles among the threads.
    #[inline]
    pub fn for_each_task(&self, task: impl Fn(Range<usize>) + Sync) {
        let grid = self.grid();
        let planes: usize = self.axes[2..].iter().map(|axis| axis.size).product();
        let tiles = grid.rows * grid.cols * planes;
        match self.tasks.min(tiles) {
            1 => task(0..tiles),
            tasks => for_each(tasks, |nth| task(part(tiles, 1, tasks, nth))),
        }
    }

    /// The number of tiles along the two innermost axes.
    #[inline]
    pub fn grid(&self) -> Extent {
        let along = |size: usize, tile: usize| if size == tile { 1 } else { size.div_ceil(tile) };
        Extent {
            rows: along(self.axes[1].size, self.rows),
            cols: along(self.axes[0].size, self.cols),
        }
    }
}

/// The rows and columns of a tile of at most `tile` elements, with rows as long as they can be.
#[inline]
fn cut(axes: &[Axis], tile: usize) -> Extent {
    let cols = axes[0].size.min(tile);
    Extent { rows: axes[1].size.min(tile / cols), cols }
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
        sort_dims(&mut axes, |axis| axis.strides[0]);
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
