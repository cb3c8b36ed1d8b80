//! Feeds contiguous runs to an inner loop, whatever the operands' layouts and dtypes.
//!
//! An operand that is contiguous and of the loop's type is used where it lies. Any other is staged:
//! a tile of it is gathered, cast or repeated into scratch memory on the stack.

use super::plan::{Plan, Staging};
use super::stream;
use super::tile::{self, Place, Transfer};
use crate::convert::converter;
use crate::cpu::tuning;
use crate::dtype::DType;
use crate::layout::Layout;
use crate::memory::ALIGN;
use crate::threads::num_threads;
use std::mem::MaybeUninit;
use std::ops::Range;

pub(crate) const MAX_INPUTS: usize = 3;
pub(super) const MAX_OPERANDS: usize = MAX_INPUTS + 1;

/// The bytes of stack that the staged tiles share.
pub(super) const SCRATCH: usize = 64 << 10;

/// Tasks grow beyond their grain only while each thread besides the caller adds this many.
const TASKS_PER_HELPER: usize = 32;

#[repr(align(64))]
struct Scratch {
    _bytes: [u8; SCRATCH + MAX_OPERANDS * ALIGN],
}

/// `len` contiguous, aligned elements of the output and of each input. The output's may have no
/// values yet, and overlap no input's.
///
/// An input that is read in groups may instead be the output itself, or a single
/// group that stands for all.
#[derive(Clone, Copy)]
pub(crate) struct Run {
    pub out: *mut u8,
    pub inputs: [*const u8; MAX_INPUTS],
    /// The bytes from one element of each input to the next, or 0 where a group stands for all.
    pub steps: [usize; MAX_INPUTS],
    pub len: usize,
    /// The bytes by which a loop asks for its output ahead.
    pub ahead: usize,
}

impl Run {
    /// A run whose inputs are still to be set.
    #[inline]
    pub(super) fn new(out: *mut u8, len: usize) -> Self {
        let ahead = tuning().output_prefetch;
        Self { out, inputs: [std::ptr::null(); MAX_INPUTS], steps: [0; MAX_INPUTS], len, ahead }
    }
}

#[cfg(target_arch = "x86_64")]
impl Run {
    /// The first `N` inputs, unless one is a single group.
    #[inline(always)]
    pub(crate) fn whole_inputs<T, const N: usize>(&self) -> Option<[*const T; N]> {
        (!self.steps[..N].contains(&0)).then(|| std::array::from_fn(|i| self.inputs[i].cast()))
    }

    /// The rest of a run of `f32`, of which so many elements are `done`.
    #[inline(always)]
    pub(crate) fn after(&self, done: usize) -> Self {
        let inputs = std::array::from_fn(|i| self.inputs[i].wrapping_add(done * self.steps[i]));
        let out = self.out.wrapping_add(done * size_of::<f32>());
        Self { out, inputs, len: self.len - done, ..*self }
    }
}

/// An inner loop. It writes every output element of the run.
pub(crate) type Body<'a> = &'a (dyn Fn(&Run) + Sync);

/// The memory of the output or of an input, and how the inner loop sees it.
#[derive(Clone, Copy)]
pub(crate) struct Operand<'a> {
    pub(super) start: *mut u8,
    pub(super) dims: &'a [usize],
    pub(super) strides: &'a [usize],
    /// The bytes of an element in memory, and in the inner loop.
    pub(super) size: usize,
    pub(super) loop_size: usize,
    pub(super) transfer: Transfer,
    /// Whether the inner loop reads it, as it does every input.
    pub(super) is_read: bool,
    /// The length of the groups that it does so in, through [`write_groups`](super::write_groups).
    /// It is 0 for a loop that takes whole runs.
    pub(super) group: usize,
}

// SAFETY: inputs are only read, and threads write different tiles of the output.
unsafe impl Sync for Operand<'_> {}

impl<'a> Operand<'a> {
    /// Elements of any `Copy` type of `size` bytes in `memory`. As the output, they reach the loop
    /// with the values that they had, unless they are [`write_only`](Self::write_only).
    #[inline]
    pub fn opaque(memory: *const u8, layout: &'a Layout, size: usize) -> Self {
        Self {
            start: memory.cast_mut().wrapping_add(layout.offset().wrapping_mul(size)),
            dims: layout.dims(),
            strides: layout.strides(),
            size,
            loop_size: size,
            transfer: Transfer::Opaque,
            is_read: true,
            group: 0,
        }
    }

    /// An output whose earlier values the loop has no use for.
    #[inline]
    pub fn write_only(self) -> Self {
        Self { is_read: false, ..self }
    }

    /// The size of each dim.
    pub fn dims(&self) -> &'a [usize] {
        self.dims
    }

    /// The bytes of an element in memory.
    pub fn size(&self) -> usize {
        self.size
    }

    /// An input of `dtype` in `memory`, which the loop reads as `wanted`.
    #[inline]
    pub fn input(memory: *const u8, layout: &'a Layout, dtype: DType, wanted: DType) -> Self {
        let (loop_size, transfer) = (wanted.size(), Transfer::between(dtype, wanted));
        Self { loop_size, transfer, ..Self::opaque(memory, layout, dtype.size()) }
    }

    /// An output of `dtype` in `memory`, which the loop writes as `written`.
    #[inline]
    pub fn output(memory: *mut u8, layout: &'a Layout, dtype: DType, written: DType) -> Self {
        let (loop_size, transfer) = (written.size(), Transfer::between(written, dtype));
        Self { loop_size, transfer, ..Self::opaque(memory, layout, dtype.size()).write_only() }
    }

    /// One element of the loop's own type.
    #[inline]
    pub fn single(element: *const u8, dtype: DType) -> Self {
        let (start, size) = (element.cast_mut(), dtype.size());
        let transfer = Transfer::Numbers;
        Self {
            start,
            dims: &[],
            strides: &[],
            size,
            loop_size: size,
            transfer,
            is_read: true,
            group: 0,
        }
    }
}

impl Transfer {
    #[inline]
    pub(super) fn between(from: DType, to: DType) -> Self {
        if from == to { Self::Numbers } else { Self::Cast(converter(from, to)) }
    }
}

/// Whether a new output of `bytes` is large enough to be written past the cache.
pub(crate) fn is_streamed(bytes: usize) -> bool {
    bytes >= tuning().non_temporal_from
}

/// Runs `body` over all elements of `operands[0]`, the output, in tasks of `grain` or a few.
/// `streamed` asks for stores that bypass the cache, where the output's layout allows them.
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
    let grain = share.unwrap_or(usize::MAX).clamp(grain, 4 * grain);
    let plan = Plan::new(operands, grain);
    let streams = streamed
        && matches!(output.transfer, Transfer::Numbers)
        && plan.staging[0] == Staging::None;
    let walk = Walk { operands, plan: &plan, streams, body };
    // SAFETY: the caller's promise; different tasks get different tiles.
    plan.for_each_task(grain, |tiles| unsafe { walk.run(tiles) });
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
    plan.for_each_task(grain, |tiles| {
        for index in tiles {
            let Tile { rows, cols, places: [to, from, ..] } = Tile::new(&plan, &operands, index);
            // SAFETY: the caller's promise; different tasks get different tiles.
            unsafe { tile::copy(from, to, rows, cols) };
        }
    });
}

struct Walk<'a> {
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

impl Walk<'_> {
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
            stream::finish();
        }
    }

    /// # Safety
    /// As for [`Walk::run`].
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
            let [rows, cols] = self.plan.staging[i].sizes(self.plan.rows, self.plan.cols, operand);
            used += (rows * cols * operand.loop_size).next_multiple_of(ALIGN);
        }
        assert!(used <= size_of::<Scratch>());

        // What each stage holds. A broadcast input is often the same from tile to tile.
        let mut held = [(std::ptr::null_mut(), 0, 0); MAX_OPERANDS];
        for index in tiles {
            let mut tile = Tile::new(self.plan, self.operands, index);
            let (rows, cols, output) = (tile.rows, tile.cols, tile.places[0]);
            for (i, operand) in staged() {
                let staging = self.plan.staging[i];
                let [rows, cols] = staging.sizes(rows, cols, operand);
                let stage = Place::packed(stages[i], cols, operand.loop_size);
                let place = std::mem::replace(&mut tile.places[i], staging.seen_as(stage));
                if operand.is_read && held[i] != (place.start, rows, cols) {
                    held[i] = (place.start, rows, cols);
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
        let (runs, len) =
            if self.plan.joined { (1, tile.rows * tile.cols) } else { (tile.rows, tile.cols) };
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

    /// Computes a run in pieces on the stack, and stores each past the cache.
    fn stream(&self, tile: &Tile, row: usize, len: usize) {
        let mut piece = MaybeUninit::<stream::Piece>::uninit();
        let (piece, size) = (piece.as_mut_ptr().cast::<u8>(), tile.places[0].size);
        let room = size_of::<stream::Piece>() >> size.ilog2();
        // The first piece is cut short so that the others start on cache lines.
        let skew = (tile.places[0].at(row, 0).addr() % ALIGN) >> size.ilog2();
        for index in stream::interleaved((skew + len).div_ceil(room)) {
            let (start, end) = ((index * room).saturating_sub(skew), (index + 1) * room - skew);
            let run = tile.run(row, start, end.min(len) - start);
            (self.body)(&Run { out: piece, ..run });
            // The next piece of each input arrives while the stores drain.
            for input in 1..self.operands.len() {
                let bytes = run.len * run.steps[input - 1];
                stream::prefetch(run.inputs[input - 1].wrapping_add(bytes), bytes);
            }
            // SAFETY: the loop has filled the piece with numbers for `run`, which lies in this
            // thread's part of the output. `Walk::run` finishes the stream.
            unsafe { stream::copy(piece, run.out, run.len * size) };
        }
    }
}

impl Tile {
    #[inline]
    fn new(plan: &Plan, operands: &[Operand], index: usize) -> Self {
        let Plan { axes, rows, cols, .. } = plan;
        let [across, down] = plan.grid();
        let mut rest = index;
        let mut digit = |base: usize| {
            let digit = if rest < base { rest } else { rest % base };
            rest = if rest < base { 0 } else { rest / base };
            digit
        };
        let (col, row) = (digit(across) * cols, digit(down) * rows);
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
        let (inputs, steps) =
            ([at(1), at(2), at(3)].map(<*mut u8>::cast_const), [step(1), step(2), step(3)]);
        Run { inputs, steps, ..Run::new(at(0), len) }
    }
}
