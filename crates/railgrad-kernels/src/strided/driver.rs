//! Feeds contiguous runs to an inner loop, whatever the operands' layouts and dtypes.
//!
//! An operand that is contiguous and of the loop's type is used where it lies. Any other is staged:
//! a tile of it is gathered, cast or repeated into scratch memory on the stack.

use super::non_temporal;
use super::operand::{MAX_OPERANDS, Operand};
use super::plan::{Extent, Plan, SCRATCH, Staging};
use super::run::{Body, MAX_INPUTS, Run};
use super::tile::{self, Place, Transfer};
use crate::memory::ALIGN;
use crate::simd::prefetch::prefetch_bytes;
use crate::threads::num_threads;
use std::mem::MaybeUninit;
use std::ops::Range;

/// Tasks grow beyond their grain only while each thread besides the caller adds this many.
const TASKS_PER_HELPER: usize = 32;

#[repr(align(64))]
struct Scratch {
    _bytes: [u8; SCRATCH + MAX_OPERANDS * ALIGN],
}

/// Runs `body` over all elements of `operands[0]`, the output, in tasks of `grain` or a few.
/// `streamed` asks for non-temporal stores, where the output's layout allows them.
///
/// # Safety
/// Each operand is valid for its layout, and its loop type is the one that `body` takes it for.
/// The inputs broadcast to the output. The output does not overlap itself and nothing else uses
/// it; an input either is the very same operand or shares no memory with it.
pub(crate) unsafe fn drive(operands: &[Operand], grain: usize, streamed: bool, body: Body) {
    let output = &operands[0];
    if output.dims.contains(&0) {
        return;
    }
    // A task takes a while to set up, and a streamed one ends with a fence.
    let helpers = if streamed { 0 } else { num_threads() - 1 };
    let share = output.dims.iter().product::<usize>().checked_div(TASKS_PER_HELPER * helpers);
    let plan = Plan::new(operands, share.unwrap_or(usize::MAX).clamp(grain, 4 * grain));
    let streams = streamed
        && matches!(output.transfer, Transfer::Numbers)
        && plan.staging[0] == Staging::None;
    let task = Task { operands, plan: &plan, streams, body };
    // SAFETY: the caller's promise; different tasks get different tiles.
    plan.for_each_task(|tiles| unsafe { task.run(tiles) });
}

/// Copies numbers from `input` to `output` tile by tile, with no stage between them.
///
/// # Safety
/// As for [`drive`]. The two are of one dtype, and share no memory.
pub(crate) unsafe fn drive_copy(output: Operand, input: Operand, grain: usize) {
    if output.dims.contains(&0) {
        return;
    }
    let operands = [output, input];
    let plan = Plan::new(&operands, grain);
    plan.for_each_task(|tiles| {
        for index in tiles {
            let Tile { rows, cols, places: [to, from, ..] } = Tile::new(&plan, &operands, index);
            // SAFETY: the caller's promise; different tasks get different tiles.
            unsafe { tile::copy(from, to, rows, cols) };
        }
    });
}

/// What a thread needs to work through its tiles.
struct Task<'a> {
    operands: &'a [Operand<'a>],
    plan: &'a Plan,
    streams: bool,
    body: Body<'a>,
}

/// A tile: its size, and where each operand has it.
struct Tile {
    rows: usize,
    cols: usize,
    places: [Place; MAX_OPERANDS],
}

impl Task<'_> {
    /// # Safety
    /// As for [`drive`], and no other thread has these tiles.
    unsafe fn run(&self, tiles: Range<usize>) {
        if self.plan.staging != [Staging::None; MAX_OPERANDS] {
            // SAFETY: the caller's promise.
            unsafe { self.run_staged(tiles) }
        } else {
            tiles.for_each(|index| self.feed(&Tile::new(self.plan, self.operands, index)));
        }
        if self.streams {
            non_temporal::fence();
        }
    }

    /// # Safety
    /// As for [`Task::run`].
    #[inline(never)] // Keeps the scratch memory out of the frame of loops that need none.
    unsafe fn run_staged(&self, tiles: Range<usize>) {
        let mut scratch = MaybeUninit::<Scratch>::uninit();
        let mut stages = [scratch.as_mut_ptr().cast::<u8>(); MAX_OPERANDS];
        let mut used = 0;
        let staged = || {
            self.operands.iter().enumerate().filter(|&(i, _)| self.plan.staging[i] != Staging::None)
        };
        for (i, operand) in staged() {
            stages[i] = stages[i].wrapping_add(used);
            let Extent { rows, cols } =
                self.plan.staging[i].extent(self.plan.rows, self.plan.cols, operand);
            used += (rows * cols * operand.loop_size).next_multiple_of(ALIGN);
        }
        assert!(used <= size_of::<Scratch>());

        // What each stage holds. A broadcast input is often the same from tile to tile.
        let mut held = [None; MAX_OPERANDS];
        for index in tiles {
            let mut tile = Tile::new(self.plan, self.operands, index);
            let Tile { rows, cols, places: [output, ..] } = tile;
            for (i, operand) in staged() {
                let staging = self.plan.staging[i];
                let extent @ Extent { rows, cols } = staging.extent(rows, cols, operand);
                let stage = Place::packed(stages[i], cols, operand.loop_size);
                let place = std::mem::replace(&mut tile.places[i], staging.seen_as(stage));
                if operand.is_read && held[i] != Some((place.start, extent)) {
                    held[i] = Some((place.start, extent));
                    // SAFETY: the tile lies in the operand, and its stage has room for it.
                    unsafe { tile::transfer(place, stage, rows, cols, operand.transfer) };
                }
            }
            self.feed(&tile);
            if self.plan.staging[0] == Staging::Tile {
                // SAFETY: the inner loop has filled the stage, and the tile lies in the output.
                unsafe {
                    tile::transfer(tile.places[0], output, rows, cols, self.operands[0].transfer)
                };
            }
        }
    }

    #[inline]
    fn feed(&self, tile: &Tile) {
        let runs = if self.plan.joined { 1 } else { tile.rows };
        let len = if self.plan.joined { tile.rows * tile.cols } else { tile.cols };
        if self.streams {
            return (0..runs).for_each(|row| self.stream(tile, row, len));
        }
        let mut run = tile.run(0, 0, len);
        let [down, downs @ ..] = tile.places.map(|place| place.row * place.size);
        for _ in 0..runs {
            (self.body)(&run);
            run.out = run.out.wrapping_add(down);
            (0..MAX_INPUTS).for_each(|i| run.inputs[i] = run.inputs[i].wrapping_add(downs[i]));
        }
    }

    /// Computes a run in pieces on the stack, and copies each out with non-temporal stores.
    fn stream(&self, tile: &Tile, row: usize, len: usize) {
        let mut piece = MaybeUninit::<non_temporal::Piece>::uninit();
        let piece = piece.as_mut_ptr().cast::<u8>();
        let size = tile.places[0].size;
        let room = size_of::<non_temporal::Piece>() >> size.ilog2();
        // The first piece is cut short so that the others start on cache lines.
        let skew = (tile.places[0].at(row, 0).addr() % ALIGN) >> size.ilog2();
        for index in non_temporal::interleaved((skew + len).div_ceil(room)) {
            let start = (index * room).saturating_sub(skew);
            let end = (index + 1) * room - skew;
            let run = tile.run(row, start, end.min(len) - start);
            (self.body)(&Run { out: piece, ..run });
            // The next piece of each input arrives while the stores drain.
            for input in 1..self.operands.len() {
                let bytes = run.len * run.steps[input - 1];
                prefetch_bytes(run.inputs[input - 1].wrapping_add(bytes), bytes);
            }
            // SAFETY: the loop has filled the piece with numbers for `run`, which lies in this
            // thread's part of the output. `Task::run` ends with the fence.
            unsafe { non_temporal::copy(piece, run.out, run.len * size) };
        }
    }
}

impl Tile {
    #[inline]
    fn new(plan: &Plan, operands: &[Operand], index: usize) -> Self {
        let Plan { axes, rows, cols, .. } = plan;
        let grid = plan.grid();
        let mut rest = index;
        let mut digit = |base: usize| {
            let digit = if rest < base { rest } else { rest % base };
            rest = if rest < base { 0 } else { rest / base };
            digit
        };
        let col = digit(grid.cols) * cols;
        let row = digit(grid.rows) * rows;
        let mut offsets: [usize; MAX_OPERANDS] =
            std::array::from_fn(|i| col * axes[0].strides[i] + row * axes[1].strides[i]);
        for axis in &axes[2..] {
            let step = digit(axis.size);
            (0..MAX_OPERANDS).for_each(|i| offsets[i] += step * axis.strides[i]);
        }
        let mut places = [Place::packed(std::ptr::null_mut(), 0, 0); MAX_OPERANDS];
        for (i, &Operand { start, size, .. }) in operands.iter().enumerate() {
            let start = start.wrapping_add(offsets[i] * size);
            places[i] = Place { start, row: axes[1].strides[i], col: axes[0].strides[i], size };
        }
        Self {
            rows: (axes[1].size - row).min(*rows),
            cols: (axes[0].size - col).min(*cols),
            places,
        }
    }

    /// `len` elements of a row, from `start`.
    #[inline]
    fn run(&self, row: usize, start: usize, len: usize) -> Run {
        let at = |operand: usize| self.places[operand].at(row, start);
        let step = |operand: usize| self.places[operand].col * self.places[operand].size;
        let inputs = [at(1), at(2), at(3)].map(<*mut u8>::cast_const);
        let steps = [step(1), step(2), step(3)];
        Run { inputs, steps, ..Run::new(at(0), len) }
    }
}
