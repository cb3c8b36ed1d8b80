//! Byte products: one fork packs the rows of A, and one multiplies and finishes the sums.

use super::matrix::{Int8Matrix, step_count};
use super::microkernel::{Kernel, Operands};
use super::patches::{Patches, copy_flipped};
use super::quantize::{Affine, check_floats, quantize_run};
use super::{bytes_of, check_shared, offset_of};
use crate::array::Array;
use crate::dtype::DType;
use crate::epilogue::Epilogue;
use crate::memory::scratch::Scratch;
use crate::quant::output::{Finish, Output, contiguous, floats, result_dims};
use crate::quant::tasks::{Area, Grid, MAX_ROWS, PANEL, QUANTIZE_GRAIN, slabs};
use crate::shape::Sizes;
use crate::threads::{for_each, for_each_chunk};
use crate::{error::Result, shape, vectorize};
use std::borrow::Cow;
use std::mem::MaybeUninit;
use std::ops::Range;

/// The most rows of a task. More share its columns of B, and fewer balance the threads.
const TASK_ROWS: usize = 96;

/// The most bytes of B in a task, which stay in L2, and the most panels, whose sums stay in L1.
const TASK_BYTES: usize = 192 << 10;
const TASK_PANELS: usize = 24;

/// The left operand of a product, in `[.., K]` and any layout.
#[derive(Clone, Copy)]
pub enum Lhs<'a> {
    /// Bytes.
    Codes {
        /// Of `u8` or `i8`.
        codes: &'a Array,
        /// One, or one for each row, in the dtype of the codes. Without any they are 0.
        zero_points: Option<&'a Array>,
    },
    /// Bytes whose rows are gathered as they are packed, such as the patches of a convolution.
    Patches {
        /// Of `u8` or `i8`.
        codes: &'a Array,
        /// Where each row lies among the codes.
        patches: &'a Patches,
        /// One, or one for each row, in the dtype of the codes.
        zero_points: &'a Array,
    },
    /// The codes that [`quantize`](super::quantize) would give for these `f32`, which are not stored.
    Floats(&'a Array, Affine),
}

/// What turns a sum into `sum * (a * b[column])`.
#[derive(Clone, Copy)]
pub struct Scales<'a> {
    /// The scale of the left operand.
    pub a: f32,
    /// One `f32`, or one for each column.
    pub b: &'a Array,
}

/// `(a - its zero points) · (b - its zero points)` as `i32` in `[.., N]`. It is exact, and wraps.
pub fn matmul(a: Lhs, b: &Int8Matrix) -> Result<Array> {
    let output = Output::new(DType::I32, &a.result_dims(b)?)?;
    multiply(a, b, output, None)
}

/// As [`matmul`], scaled to `f32` and with an `epilogue`.
pub fn matmul_scaled(a: Lhs, b: &Int8Matrix, scales: Scales, epilogue: Epilogue) -> Result<Array> {
    let dims = a.result_dims(b)?;
    check_shared("scales", scales.b, DType::F32, b.n())?;
    let finish = Finish::new(epilogue, &dims)?;
    let columns = contiguous(scales.b)?;
    let scaling = Scaling { all: scales.a, columns: floats(&columns), finish };
    multiply(a, b, Output::new(DType::F32, &dims)?, Some(&scaling))
}

impl Lhs<'_> {
    fn result_dims(self, b: &Int8Matrix) -> Result<Sizes> {
        match self {
            Self::Codes { codes: x, .. } | Self::Floats(x, _) => result_dims(x, b.k(), b.n()),
            Self::Patches { patches, .. } => patches.result_dims(b.k(), b.n()),
        }
    }
}

struct Scaling<'a> {
    all: f32,
    columns: &'a [f32],
    finish: Finish<'a>,
}

/// A left operand that has been checked and is contiguous.
struct Rows<'a> {
    values: Cow<'a, Array>,
    /// Without them, the rows follow each other.
    patches: Option<&'a Patches>,
    /// That of floats.
    scale: Option<f32>,
    /// What makes a code or a zero point unsigned.
    offset: u8,
    zeros: Option<Cow<'a, Array>>,
    /// Unsigned, where there are no `zeros`.
    zero: u8,
}

/// What lies in the last bytes of a packed row.
#[derive(Clone, Copy)]
struct Trailer {
    sum: i32,
    zero: i32,
}

impl<'a> Rows<'a> {
    fn new(a: Lhs<'a>) -> Result<Self> {
        match a {
            Lhs::Codes { codes, zero_points } => {
                let offset = offset_of(codes.dtype())?;
                if let Some(zeros) = zero_points {
                    let rows = shape::count(&codes.dims()[..codes.rank() - 1])?;
                    check_shared("zero points", zeros, codes.dtype(), rows)?;
                }
                let zeros = zero_points.map(contiguous).transpose()?;
                let values = contiguous(codes)?;
                Ok(Self { values, patches: None, scale: None, offset, zeros, zero: offset })
            }
            Lhs::Patches { codes, patches, zero_points } => {
                let offset = offset_of(codes.dtype())?;
                patches.check_within(codes.numel())?;
                check_shared("zero points", zero_points, codes.dtype(), patches.count())?;
                let zeros = Some(contiguous(zero_points)?);
                let values = contiguous(codes)?;
                Ok(Self {
                    values,
                    patches: Some(patches),
                    scale: None,
                    offset,
                    zeros,
                    zero: offset,
                })
            }
            Lhs::Floats(values, affine) => {
                check_floats(values)?;
                let zero = affine.unsigned_zero()?;
                let values = contiguous(values)?;
                let scale = Some(affine.scale);
                Ok(Self { values, patches: None, scale, offset: 0, zeros: None, zero })
            }
        }
    }

    /// Writes a `row` of `k` codes as the `kernel` reads it, then zeros, and then its trailer.
    fn pack(&self, row: usize, k: usize, kernel: Kernel, packed: &mut [MaybeUninit<u8>]) {
        let (codes, rest) = packed.split_at_mut(k);
        rest.fill(MaybeUninit::new(0));
        let Kernel { flip, is_widened, .. } = kernel;
        match (self.scale, self.patches) {
            (Some(scale), _) => {
                quantize_run(&floats(&self.values)[row * k..][..k], scale, self.zero, flip, codes);
            }
            (None, Some(patches)) => {
                patches.gather(bytes_of(&self.values), row, self.offset ^ flip, codes);
            }
            (None, None) => {
                copy_flipped(&bytes_of(&self.values)[row * k..][..k], self.offset ^ flip, codes);
            }
        }
        // SAFETY: all of it has been written.
        let packed = unsafe {
            std::slice::from_raw_parts_mut(packed.as_mut_ptr().cast::<u8>(), packed.len())
        };
        let codes = &packed[..k];
        let unsigned_sum = vectorize!(
            codes.iter().fold(0u32, |sum, code| sum.wrapping_add(u32::from(code ^ flip)))
        );
        let zero = self
            .zeros
            .as_deref()
            .map(bytes_of)
            .map_or(self.zero, |zeros| zeros[row.min(zeros.len() - 1)] ^ self.offset);
        let sum = (unsigned_sum as i32).wrapping_sub(i32::from(flip).wrapping_mul(k as i32));
        let trailer = Trailer { sum, zero: i32::from(zero) - i32::from(flip) };
        if is_widened {
            // In place, so from the end.
            for step in (0..k.div_ceil(4)).rev() {
                let word = u32::from_le_bytes(packed.as_chunks().0[step]);
                let halves = u64::from(word & 0x00ff_00ff) | u64::from(word & 0xff00_ff00) << 24;
                packed.as_chunks_mut().0[step] = halves.to_le_bytes();
            }
        }
        let place =
            packed.last_chunk_mut::<{ size_of::<Trailer>() }>().expect("room for a trailer");
        // SAFETY: so many bytes.
        unsafe { place.as_mut_ptr().cast::<Trailer>().write_unaligned(trailer) };
    }
}

fn multiply(a: Lhs, b: &Int8Matrix, output: Output, scaling: Option<&Scaling>) -> Result<Array> {
    let a = Rows::new(a)?;
    let k = b.k();
    let kernel = Kernel::new(output.rows(), b);
    let height = kernel.height;
    let row_bytes = step_count(k) * if kernel.is_widened { 8 } else { 4 } + size_of::<Trailer>();
    let task_panels = (TASK_BYTES / (k * PANEL).max(1)).clamp(1, TASK_PANELS);
    for rows in slabs(output.rows(), height, row_bytes).filter(|rows| !rows.is_empty()) {
        let len = rows.len().next_multiple_of(height) * row_bytes;
        let mut scratch = Scratch::new::<u8>(len)?;
        // SAFETY: the scratch has room for them.
        let room = unsafe { std::slice::from_raw_parts_mut(scratch.start(), len) };
        for_each_chunk(room, QUANTIZE_GRAIN.div_ceil(row_bytes) * row_bytes, |start, room| {
            for (packed, row) in
                room.chunks_exact_mut(row_bytes).zip(rows.start + start / row_bytes..)
            {
                // The last row fills its tile.
                a.pack(row.min(rows.end - 1), k, kernel, packed);
            }
        });
        // SAFETY: every row has been written.
        let packed = unsafe { std::slice::from_raw_parts(scratch.start(), len) };
        let slab =
            Slab { kernel, packed, row_bytes, first_row: rows.start, b, output: &output, scaling };
        let whole = Area { rows: rows.len(), panels: output.panels() };
        let grid = Grid::new(whole, Area { rows: TASK_ROWS, panels: task_panels }, height, k);
        // SAFETY: the grid's blocks do not overlap, and have no more panels than it was told.
        for_each(grid.tasks(), |task| unsafe { slab.fill(grid.block(task)) });
    }
    // SAFETY: the tasks have covered it.
    Ok(unsafe { output.finish() })
}

/// Packed rows in whole tiles, and the product that they are part of.
struct Slab<'a> {
    kernel: Kernel,
    packed: &'a [u8],
    row_bytes: usize,
    first_row: usize,
    b: &'a Int8Matrix,
    output: &'a Output,
    scaling: Option<&'a Scaling<'a>>,
}

impl Slab<'_> {
    /// # Safety
    /// Nothing else uses that block of the output, and it has at most [`TASK_PANELS`].
    unsafe fn fill(&self, Area { rows, panels }: Area<Range<usize>>) {
        const STRIDE: usize = TASK_PANELS * PANEL;
        let Self { kernel, row_bytes, b, output, scaling, .. } = *self;
        let columns = output.columns_of(&panels);
        let (zeros, totals) = b.zeros_and_sums();
        let zeros = &zeros[columns.clone()];
        let totals = &totals[columns.clone()];
        let mut scales = [0.0; STRIDE];
        if let Some(Scaling { all, columns: given, .. }) = scaling {
            for (scale, column) in scales.iter_mut().zip(columns.clone()) {
                *scale = all * given[column.min(given.len() - 1)];
            }
        }
        let scales = &scales[..columns.len()];
        let mut room = MaybeUninit::<[[i32; STRIDE]; MAX_ROWS]>::uninit();
        let room = room.as_mut_ptr().cast::<i32>();
        for first in rows.clone().step_by(kernel.height) {
            let tile = &self.packed[first * row_bytes..][..kernel.height * row_bytes];
            for (nth, panel) in panels.clone().enumerate() {
                let sums = room.wrapping_add(nth * PANEL);
                let operands = Operands {
                    a: tile.as_ptr(),
                    a_stride: row_bytes,
                    b,
                    panel,
                    sums,
                    stride: STRIDE,
                };
                // SAFETY: the rows were packed for this kernel, and there is room for the panel's sums.
                unsafe { (kernel.tile)(operands) };
            }
            let count = kernel.height.min(rows.end - first);
            let first_row = self.first_row + first;
            let column = columns.start;
            vectorize!(for nth in 0..count {
                // SAFETY: each row ends in its trailer, its sums have been written, and the block is ours.
                unsafe {
                    let end = tile.as_ptr().add((nth + 1) * row_bytes);
                    let Trailer { sum, zero } = end.cast::<Trailer>().sub(1).read_unaligned();
                    let dots = std::slice::from_raw_parts(room.add(nth * STRIDE), zeros.len());
                    let sums = dots.iter().zip(zeros).zip(totals).map(|((dot, b_zero), total)| {
                        dot.wrapping_sub(b_zero.wrapping_mul(sum))
                            .wrapping_sub(total.wrapping_mul(zero))
                    });
                    let row = first_row + nth;
                    match scaling {
                        Some(Scaling { finish, .. }) => {
                            let scaled = sums.zip(scales).map(|(sum, scale)| sum as f32 * scale);
                            finish.apply(row, column, output.write(row, column, scaled));
                        }
                        None => _ = output.write(row, column, sums),
                    }
                }
            });
        }
    }
}
