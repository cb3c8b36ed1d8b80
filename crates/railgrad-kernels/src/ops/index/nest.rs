//! The loop nest of every gather, scatter and flip: loop fusion, interchange and tiling.
//!
//! Elements that adjoin on both sides and share an index move as one *cell*. The innermost loop goes
//! along a *run* of cells. If the innermost dims are short, runs go along an outer dim instead, a
//! tile at a time. Along each single dim, cells are always visited in rising order.

use crate::strided::GRAIN;
use crate::threads;
use smallvec::{SmallVec, smallvec};
use std::ops::Range;

/// A run of fewer cells costs less than starting it does.
const SHORT_RUN: usize = 16;

/// The most elements that the dims inside a run's dim may hold, and the cells in such a run. More
/// spread the cost of starting one, and fewer keep the tile in L1.
const MOST_INSIDE: usize = 64;
const TILED_RUN: usize = 128;

/// A distance in bytes for each operand. They wrap, so one can stand for a negative distance.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Offsets {
    /// In the array that is indexed, before the index is added.
    pub indexed: usize,
    pub index: usize,
    /// In the array that has the shape of the index.
    pub direct: usize,
}

impl Offsets {
    #[inline(always)]
    pub fn advanced(self, strides: Self, steps: usize) -> Self {
        Self {
            indexed: self.indexed.wrapping_add(strides.indexed.wrapping_mul(steps)),
            index: self.index.wrapping_add(strides.index.wrapping_mul(steps)),
            direct: self.direct.wrapping_add(strides.direct.wrapping_mul(steps)),
        }
    }

    fn times(self, steps: usize) -> Self {
        Self::default().advanced(self, steps)
    }
}

/// An address in each operand.
#[derive(Clone, Copy)]
pub(super) struct Pointers {
    pub indexed: *mut u8,
    pub index: *mut u8,
    pub direct: *mut u8,
}

// SAFETY: these are only addresses. Whoever writes through them answers for that.
unsafe impl Sync for Pointers {}

impl Pointers {
    #[inline(always)]
    pub fn shifted(self, by: Offsets) -> Self {
        Self {
            indexed: self.indexed.wrapping_add(by.indexed),
            index: self.index.wrapping_add(by.index),
            direct: self.direct.wrapping_add(by.direct),
        }
    }
}

/// One loop of the nest.
#[derive(Clone, Copy)]
pub(super) struct Axis {
    pub size: usize,
    pub strides: Offsets,
}

/// Takes the first cell of a run, and the number of its cells.
pub(super) type Visit<'a> = &'a (dyn Fn(Offsets, usize) + Sync);

pub(super) struct Nest {
    /// The elements in a cell.
    pub cell: usize,
    /// The dim that runs go along.
    pub run: Axis,
    /// The cells in a whole run.
    run_len: usize,
    /// Where each run of a tile starts within it.
    starts: SmallVec<[Offsets; 4]>,
    /// The loops over tiles, innermost first. The first goes along `run`.
    outer: SmallVec<[Axis; 4]>,
}

impl Nest {
    /// Over `axes`, which come innermost first and are not empty, of elements of `size` bytes.
    pub fn new(axes: impl Iterator<Item = Axis>, size: usize) -> Self {
        let mut outer: SmallVec<[Axis; 4]> = axes.filter(|axis| axis.size != 1).collect();
        outer.dedup_by(|outer, inner| {
            let merges = outer.strides == inner.strides.times(inner.size);
            inner.size *= if merges { outer.size } else { 1 };
            merges
        });
        let adjoining = Offsets { indexed: size, index: 0, direct: size };
        let is_fused = outer.first().is_some_and(|axis| axis.strides == adjoining);
        let cell = if is_fused { outer.remove(0).size } else { 1 };
        if outer.is_empty() {
            outer.push(Axis { size: 1, strides: Offsets::default() });
        }

        let mut starts: SmallVec<[Offsets; 4]> = smallvec![Offsets::default()];
        for inside in outer.drain(..choose_run(&outer, cell)) {
            let first_step = std::mem::take(&mut starts);
            for step in 0..inside.size {
                starts.extend(first_step.iter().map(|start| start.advanced(inside.strides, step)));
            }
        }
        let run = outer[0];
        let run_len = if starts.len() > 1 { TILED_RUN } else { GRAIN.div_ceil(cell) }.min(run.size);
        outer[0] = Axis { size: run.size.div_ceil(run_len), strides: run.strides.times(run_len) };
        Self { cell, run, run_len, starts, outer }
    }

    /// Visits every run on this thread.
    pub fn in_order(&self, visit: Visit) {
        self.visit_tiles(0..self.tiles(), visit);
    }

    /// Visits every run, on any threads.
    pub fn in_parallel(&self, visit: Visit) {
        let per_task = GRAIN.div_ceil(self.cell * self.run_len * self.starts.len());
        threads::for_each_range(self.tiles(), per_task, |tiles| self.visit_tiles(tiles, visit));
    }

    fn tiles(&self) -> usize {
        self.outer.iter().map(|axis| axis.size).product()
    }

    fn visit_tiles(&self, tiles: Range<usize>, visit: Visit) {
        let outer = &self.outer[..];
        let mut at = Offsets::default();
        let mut rest = tiles.start;
        let mut counters = SmallVec::<[usize; 4]>::new();
        for axis in outer {
            counters.push(rest % axis.size);
            at = at.advanced(axis.strides, rest % axis.size);
            rest /= axis.size;
        }
        let counters = &mut counters[..];
        for _ in tiles {
            let len = self.run_len.min(self.run.size - counters[0] * self.run_len);
            self.starts.iter().for_each(|&start| visit(at.advanced(start, 1), len));
            for (counter, axis) in counters.iter_mut().zip(outer) {
                at = at.advanced(axis.strides, 1);
                *counter += 1;
                if *counter < axis.size {
                    break;
                }
                at = at.advanced(axis.strides, axis.size.wrapping_neg());
                *counter = 0;
            }
        }
    }
}

/// The first of `axes` that is long enough for runs, or else the longest within reach.
fn choose_run(axes: &[Axis], cell: usize) -> usize {
    let mut chosen = 0;
    let mut inside = cell;
    for next in 1..axes.len() {
        inside *= axes[next - 1].size;
        if axes[chosen].size >= SHORT_RUN || inside > MOST_INSIDE {
            break;
        }
        if axes[next].size > axes[chosen].size {
            chosen = next;
        }
    }
    chosen
}
