//! A block-quantised matrix in panels, and the way from a file's bytes and back.

use super::SPAN;
use super::fields::Fields;
use super::schemes::{Encoding, Geometry};
use crate::array::Array;
use crate::buffer::Buffer;
use crate::dtype::DType;
use crate::memory::scratch::Scratch;
use crate::ops::copy;
use crate::quant::format::{self, Format};
use crate::quant::tasks::PANEL;
use crate::threads::ranges::{even_parts, part, spans};
use crate::threads::{Disjoint, num_threads, try_for_each};
use crate::{ensure, error, error::Result};
use std::ops::Range;

/// The bytes that are read at a time. More take fewer calls, but leave L2 before they are repacked.
const PIECE_BYTES: usize = 96 << 10;

/// The fewest weights that a task gathers, to hide a fork.
const GATHER_GRAIN: usize = 1 << 14;

type Reader<'a> = dyn Fn(usize, &mut [u8]) -> Result<()> + Sync + 'a;

/// A block-quantised matrix of `[outputs, inputs]`, laid out for products. Clones share the memory.
#[derive(Clone)]
pub struct BlockMatrix {
    panels: Buffer,
    pub(super) encoding: Encoding,
    outputs: usize,
    inputs: usize,
    row_bytes: usize,
}

impl BlockMatrix {
    /// The matrix whose rows are the blocks in `bytes`.
    pub fn from_bytes(format: Format, outputs: usize, inputs: usize, bytes: &[u8]) -> Result<Self> {
        let dims = [outputs, inputs];
        let needed = format::byte_count(format, &dims)?;
        let given = bytes.len();
        ensure!(
            given == needed,
            Shape,
            "shape {dims:?} of {format} takes {needed} bytes, not {given}"
        );
        Self::read(format, outputs, inputs, &|offset, piece| {
            piece.copy_from_slice(&bytes[offset..][..piece.len()]);
            Ok(())
        })
    }

    /// As [`BlockMatrix::from_bytes`], where `read` fills a piece with the bytes from an offset on.
    /// Several threads call it, once for each piece, and a piece is whole rows.
    pub fn read(format: Format, outputs: usize, inputs: usize, read: &Reader) -> Result<Self> {
        format::byte_count(format, &[outputs, inputs])?;
        Self::repack(Encoding::Format(format), outputs, inputs, read)
    }

    pub(super) fn repack(
        encoding: Encoding,
        outputs: usize,
        inputs: usize,
        read: &Reader,
    ) -> Result<Self> {
        let Geometry { spans: block_spans, bytes: block_bytes } = encoding.geometry();
        let row_bytes = inputs.div_ceil(block_spans * SPAN).saturating_mul(block_bytes);
        let panel_bytes = row_bytes.saturating_mul(PANEL);
        let count = outputs.div_ceil(PANEL);
        let len = count.saturating_mul(panel_bytes);
        // SAFETY: the tasks write every panel, or else it is dropped.
        let panels = unsafe { Buffer::uninit(DType::U8, len)? };
        // SAFETY: the buffer is new, and has that length.
        let room =
            Disjoint::new(unsafe { std::slice::from_raw_parts_mut(panels.start().cast(), len) });
        let fields = Fields::of(encoding);
        let in_piece = (PIECE_BYTES / panel_bytes.max(1)).max(1);
        // A long run for each thread, so that two seldom wait for the same huge page.
        let threads = num_threads();
        let tasks = if len == 0 { 0 } else { even_parts(count, in_piece, threads).min(threads) };
        try_for_each(tasks, |task| {
            let own = part(count, 1, tasks, task);
            with_zeros(in_piece.min(own.len()) * panel_bytes, |scratch| {
                for piece in spans(own.len(), in_piece) {
                    let first = own.start + piece.start;
                    let rows = &mut scratch[..piece.len() * panel_bytes];
                    let given = rows.len().min((outputs - first * PANEL) * row_bytes);
                    read(first * panel_bytes, &mut rows[..given])?;
                    rows[given..].fill(0);
                    for (rows, panel) in rows.chunks_exact_mut(panel_bytes).zip(first..) {
                        // SAFETY: each panel belongs to one task.
                        let panel =
                            unsafe { room.slice(panel * panel_bytes..(panel + 1) * panel_bytes) };
                        fields.interleave(rows, panel);
                    }
                }
                Ok(())
            })
        })?;
        Ok(Self { panels, encoding, outputs, inputs, row_bytes })
    }

    /// The format of the blocks, unless the matrix is [from parts](BlockMatrix::from_parts).
    pub fn format(&self) -> Option<Format> {
        match self.encoding {
            Encoding::Format(format) => Some(format),
            Encoding::Plain(_) => None,
        }
    }

    /// The number of rows.
    pub fn outputs(&self) -> usize {
        self.outputs
    }

    /// The number of columns.
    pub fn inputs(&self) -> usize {
        self.inputs
    }

    /// The bytes that it takes.
    pub fn memory_bytes(&self) -> usize {
        self.panels.len()
    }

    /// Whether both are clones of one matrix.
    pub fn shares_memory(&self, other: &Self) -> bool {
        self.panels.start() == other.panels.start()
    }

    /// The bytes that it was made from, as `u8` of `[outputs, bytes in a row]`.
    pub fn to_bytes(&self) -> Result<Array> {
        ensure!(self.format().is_some(), Unsupported, "a matrix from parts has no format of GGUF");
        let mut bytes = copy::full(&[self.outputs, self.row_bytes], 0.into(), DType::U8)?;
        let all = bytes.as_mut_slice().expect("a new array of bytes");
        for_each_row(all, self.row_bytes, |row, bytes| {
            self.copy_row(row, bytes);
            Ok(())
        })?;
        Ok(bytes)
    }

    /// All weights, exactly, as `f32` of `[outputs, inputs]`.
    pub fn dequantize(&self) -> Result<Array> {
        self.gather(self.outputs, &|row| row)
    }

    /// The weights of those `rows`, exactly, as `f32` of `[rows.len(), inputs]`.
    pub fn dequantize_rows(&self, rows: &[usize]) -> Result<Array> {
        let outputs = self.outputs;
        match rows.iter().find(|&&row| row >= outputs) {
            Some(row) => Err(error!(Index, "index {row} is out of range for {outputs} rows")),
            None => self.gather(rows.len(), &|nth| rows[nth]),
        }
    }

    fn gather(&self, count: usize, row_of: &(dyn Fn(usize) -> usize + Sync)) -> Result<Array> {
        let mut weights = copy::full(&[count, self.inputs], 0.into(), DType::F32)?;
        let all = weights.as_mut_slice().expect("a new array of f32");
        for_each_row(all, self.inputs, |nth, weights| {
            with_zeros(self.row_bytes, |bytes| {
                self.copy_row(row_of(nth), bytes);
                match self.encoding {
                    Encoding::Format(format) => format::dequantize(format, bytes, weights),
                    Encoding::Plain(plain) => plain.dequantize(bytes, weights),
                }
                Ok(())
            })
        })?;
        Ok(weights)
    }

    fn copy_row(&self, row: usize, bytes: &mut [u8]) {
        let panel = row / PANEL;
        Fields::of(self.encoding).extract(self.bytes_of(panel..panel + 1), row % PANEL, bytes);
    }

    /// The spans in a row. The last may be padded.
    pub(super) fn spans(&self) -> usize {
        self.inputs.div_ceil(SPAN)
    }

    pub(super) fn panel_bytes(&self) -> usize {
        self.row_bytes * PANEL
    }

    pub(super) fn bytes_of(&self, panels: Range<usize>) -> &[u8] {
        let all = self.panels.as_slice().expect("a buffer of bytes");
        &all[panels.start * self.panel_bytes()..panels.end * self.panel_bytes()]
    }
}

fn with_zeros(len: usize, body: impl FnOnce(&mut [u8]) -> Result<()>) -> Result<()> {
    let mut scratch = Scratch::new::<u8>(len)?;
    // SAFETY: the scratch has that length, and is filled first.
    body(unsafe {
        scratch.start::<u8>().write_bytes(0, len);
        std::slice::from_raw_parts_mut(scratch.start(), len)
    })
}

/// Calls `fill` with the position and the contents of each row of `len` values, on the pool.
fn for_each_row<T: Send>(
    values: &mut [T],
    len: usize,
    fill: impl Fn(usize, &mut [T]) -> Result<()> + Sync,
) -> Result<()> {
    let Some(rows) = values.len().checked_div(len) else { return Ok(()) };
    let grain = GATHER_GRAIN.div_ceil(len);
    let values = Disjoint::new(values);
    try_for_each(rows.div_ceil(grain), |task| {
        // SAFETY: each row belongs to one task.
        (task * grain..rows.min((task + 1) * grain))
            .try_for_each(|row| fill(row, unsafe { values.slice(row * len..(row + 1) * len) }))
    })
}
