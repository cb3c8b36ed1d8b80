//! One thread's way through its spans: for each tile it fills the slots, runs the stages, and stores.

use super::loops::{Call, PREFETCHED};
use super::program::Stage;
use super::streams::{Flow, Stream, Tiling};
use crate::memory::ALIGN;
use crate::memory::scratch::Scratch;
use crate::number::Float;
use crate::strided::GROUP;
use crate::strided::plan::Extent;
use crate::strided::tile::{Place, transfer};
use crate::{error::Result, vectorize};
use smallvec::SmallVec;
use std::ops::Range;

/// What all tasks of a pass share.
pub(super) struct Pass<'a> {
    pub stages: &'a [&'a Stage],
    /// The direct ones come first.
    pub streams: &'a [Stream],
    pub tiling: &'a Tiling,
    pub slots: usize,
    /// The elements of a slot: those of a tile, and at least a group.
    pub room: usize,
}

/// Where a task is in one stream.
struct Cursor<'a> {
    stream: &'a Stream,
    slot: usize,
    /// The two innermost axes, at the span's place along the others.
    plane: Place,
    /// The slot's scratch memory.
    stage: *mut u8,
    /// The tile that was last staged there. A broadcast input is often the same from tile to tile.
    held: Option<(*mut u8, Extent)>,
}

impl Pass<'_> {
    /// # Safety
    /// The streams are valid for the tiling, and no other thread has these spans. The stages are
    /// those that a program needs for the outputs among the streams, and each input of theirs is one.
    pub unsafe fn run<T: Float>(&self, spans: Range<usize>) -> Result<()> {
        // The extra line keeps the slots from competing for the same sets of the cache.
        let pitch = self.room + ALIGN / size_of::<T>();
        let mut scratch = Scratch::new::<T>(self.slots * pitch)?;
        let scratch = scratch.start::<T>();
        let stage = |slot: usize| scratch.wrapping_add(slot * pitch).cast::<u8>();
        let mut slots: SmallVec<[*mut u8; 64]> = (0..self.slots).map(stage).collect();
        let mut cursors = SmallVec::<[Cursor; 16]>::with_capacity(self.streams.len());
        for stream in self.streams {
            let Stream { start, size, slot, .. } = *stream;
            let plane = Place { start, row: stream.strides[1], col: stream.strides[0], size };
            // SAFETY: a slot has room for a group. These zeros fill up a tile that is shorter.
            unsafe { stage(slot).cast::<[T; GROUP]>().write([T::ZERO; GROUP]) };
            cursors.push(Cursor { stream, slot, plane, stage: stage(slot), held: None });
        }

        let direct = self.streams.partition_point(|stream| stream.is_direct);
        let Tiling { sizes, tile, span } = self.tiling;
        for index in spans {
            let place = self.seek(index, &mut cursors);
            let rows = place.rows * span.rows..sizes[1].min((place.rows + 1) * span.rows);
            let cols = place.cols * span.cols..sizes[0].min((place.cols + 1) * span.cols);
            let mut row = rows.start;
            while row < rows.end {
                let mut col = cols.start;
                while col < cols.end {
                    let extent = Extent {
                        rows: tile.rows.min(rows.end - row),
                        cols: tile.cols.min(cols.end - col),
                    };
                    // A loop takes at least a group, so all of a shorter tile is staged.
                    let direct = if extent.rows * extent.cols >= GROUP { direct } else { 0 };
                    let (direct, staged) = cursors.split_at_mut(direct);
                    // SAFETY: the caller's promise; the tile lies in the span.
                    unsafe { self.run_tile::<T>(row, col, extent, direct, staged, &mut slots) };
                    col += tile.cols;
                }
                row += tile.rows;
            }
        }
        Ok(())
    }

    /// Moves the cursors to the plane of a span, and says which of that plane's spans it is.
    fn seek(&self, index: usize, cursors: &mut [Cursor]) -> Extent {
        let grid = self.tiling.grid();
        let place = Extent { rows: index / grid.cols % grid.rows, cols: index % grid.cols };
        for Cursor { stream, plane, .. } in &mut *cursors {
            let Extent { rows, cols } = stream.span_strides;
            let offset = place.rows * rows + place.cols * cols;
            plane.start = stream.start.wrapping_add(offset * plane.size);
        }
        let mut rest = index / (grid.rows * grid.cols);
        for (axis, &size) in self.tiling.sizes.iter().enumerate().skip(2) {
            let step = rest % size;
            rest /= size;
            for Cursor { stream, plane, .. } in &mut *cursors {
                plane.start = plane.start.wrapping_add(step * stream.strides[axis] * plane.size);
            }
        }
        place
    }

    /// # Safety
    /// As for [`Pass::run`]; the tile lies in the cursors' span, and a slot that is no stream's is scratch.
    #[inline(always)]
    unsafe fn run_tile<T: Float>(
        &self,
        row: usize,
        col: usize,
        extent @ Extent { rows, cols }: Extent,
        direct: &[Cursor],
        staged: &mut [Cursor],
        slots: &mut [*mut u8],
    ) {
        let len = rows * cols;
        let packed = |start: *mut u8| Place::packed(start, cols, size_of::<T>());
        for Cursor { slot, plane, .. } in direct {
            slots[*slot] = plane.start.wrapping_add((row * plane.row + col) * size_of::<T>());
        }
        for Cursor { stream, slot, plane, stage, held } in &mut *staged {
            let start = plane.at(row, col);
            if stream.is_direct {
                slots[*slot] = *stage;
            }
            if let Flow::Read(how) = stream.flow
                && held.replace((start, extent)) != Some((start, extent))
            {
                // SAFETY: the tile lies in the input, and its stage has room for it.
                unsafe { transfer(Place { start, ..*plane }, packed(*stage), rows, cols, how) };
            }
        }

        let is_row_over = col + cols == self.tiling.sizes[0];
        let mut ahead = direct.iter().map(|Cursor { plane, .. }| match is_row_over {
            true => plane.at(row + rows, 0),
            false => plane.at(row, col + cols),
        });
        for &stage in self.stages {
            let mut call =
                Call { stage, slots, len: len.max(GROUP), ahead: [slots[0]; PREFETCHED] };
            if stage.run.is_costly {
                call.ahead.iter_mut().zip(&mut ahead).for_each(|(to, next)| *to = next);
            }
            let run = if size_of::<T>() == size_of::<f32>() {
                stage.run.single
            } else {
                stage.run.double
            };
            // SAFETY: each slot has room for that many, and a program reads none that has no values.
            unsafe { run(&call) };
        }

        for Cursor { stream, slot, plane, .. } in &*staged {
            let from = slots[*slot];
            let to = Place { start: plane.at(row, col), ..*plane };
            // SAFETY: the stages have filled the slot, and the tile lies in this span of the output.
            unsafe {
                match stream.flow {
                    Flow::Read(_) => {}
                    Flow::Write(how) => transfer(packed(from), to, rows, cols, how),
                    Flow::Add => add(std::slice::from_raw_parts(from.cast::<T>(), len), to, cols),
                }
            }
        }
    }
}

/// Adds `terms`, in rows of `cols`, to a tile of sums whose strides may be 0.
///
/// # Safety
/// The tile is valid and of `f64`, nothing else uses it, and its rows are contiguous or one element.
#[inline(never)]
unsafe fn add<T: Float>(terms: &[T], sums: Place, cols: usize) {
    let cols = if sums.row == 0 && sums.col == 0 { terms.len() } else { cols };
    if sums.row == 0 && sums.col == 1 && cols < GROUP {
        // Short rows are first added up a group of them at a time, which fills the vectors.
        let mut joined = [0.0; GROUP * GROUP];
        let rows = &mut joined[..cols * GROUP];
        vectorize!(for terms in terms.chunks(rows.len()) {
            add_row(rows, terms);
        });
        // SAFETY: the caller's promise.
        let sums = unsafe { std::slice::from_raw_parts_mut(sums.start.cast(), cols) };
        return joined[..cols * GROUP].chunks(cols).for_each(|row| add_row(sums, row));
    }
    vectorize!(for (row, terms) in terms.chunks_exact(cols).enumerate() {
        let start = sums.at(row, 0).cast::<f64>();
        if sums.col == 0 {
            // SAFETY: the caller's promise.
            unsafe { *start += total(terms) };
        } else {
            // SAFETY: likewise.
            add_row(unsafe { std::slice::from_raw_parts_mut(start, cols) }, terms);
        }
    })
}

#[inline(always)]
fn add_row<T: Float>(sums: &mut [f64], terms: &[T]) {
    for (sum, term) in sums.iter_mut().zip(terms) {
        *sum += term.cast::<f64>();
    }
}

#[inline(always)]
fn total<T: Float>(terms: &[T]) -> f64 {
    let (groups, rest) = terms.as_chunks::<GROUP>();
    let mut lanes = [0.0; GROUP];
    for group in groups {
        for lane in 0..GROUP {
            lanes[lane] += group[lane].cast::<f64>();
        }
    }
    let quarter =
        |lane: usize| (lanes[lane] + lanes[lane + 4]) + (lanes[lane + 8] + lanes[lane + 12]);
    let sum = (quarter(0) + quarter(1)) + (quarter(2) + quarter(3));
    rest.iter().fold(sum, |sum, term| sum + term.cast::<f64>())
}
