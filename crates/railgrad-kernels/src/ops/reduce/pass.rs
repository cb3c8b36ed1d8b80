//! One pass of a reduction, which shortens a dim to one partial result for each block of it.

use super::loops::Loops;
use crate::array::Array;
use crate::dtype::DType;
use crate::error::Result;
use crate::layout::Layout;
use crate::number::Number;
use crate::ops::fold::BLOCK;
use crate::scalar::Scalar;
use crate::shape::{self, Sizes};
use crate::strided::GRAIN;
use crate::strided::lines::{Lines, Rectangle, Side, build, line_major};

/// The rows that a pass down the columns combines into one.
const ROW_BLOCK: usize = 128;

/// The columns whose partial results stay in L1 while the rows go by.
const COLUMN_BLOCK: usize = 2048;

/// Lines shorter than this are reduced side by side, and rows shorter than this are joined.
const SHORT: usize = 32;

/// The width to which short rows are joined, and so are any that follow each other without gaps.
const JOINED: usize = 512;

/// Matrices of up to this many elements take longer to start on than to transpose.
const SMALL_MATRIX: usize = 256;

/// A pass along lines lets its tasks grow only while there are this many.
const TASKS: usize = 32;

/// [`Loops`] of any type.
pub(super) trait Reducer {
    /// The type of the results.
    fn dtype(&self) -> DType;
    /// The result for no elements.
    fn identity(&self) -> Scalar;
    /// One pass over `dim`, which is among the first `reduced` dims: those that are to be reduced.
    fn shorten(&self, array: &Array, dim: usize, reduced: usize) -> Result<Array>;
}

impl<T: Number + Into<Scalar>, S: Number> Reducer for Loops<T, S> {
    fn dtype(&self) -> DType {
        T::DTYPE
    }

    fn identity(&self) -> Scalar {
        self.identity.into()
    }

    fn shorten(&self, array: &Array, dim: usize, reduced: usize) -> Result<Array> {
        if S::DTYPE != T::DTYPE && array.dtype() == T::DTYPE {
            return self.of_partials().shorten(array, dim, reduced);
        }
        let pass = Pass { array, dim, line: Side::along(array.layout(), dim), loops: *self };
        match inner_dim(array.layout(), dim, reduced) {
            Some(inner) => pass.down(inner),
            None => pass.along(),
        }
    }
}

/// The dim along which a pass over `dim` should take its vectors, unless that is `dim` itself. The
/// first `reduced` dims, of which `dim` is one, are to be reduced.
fn inner_dim(layout: &Layout, dim: usize, reduced: usize) -> Option<usize> {
    let others = layout.axes().enumerate().filter(|&(other, (size, _))| other != dim && size > 1);
    // A reduced dim may be the inner one. Among kept dims only the last may, to keep their order.
    let last = others.clone().next_back();
    let nearest = others.min_by_key(|&(_, (_, stride))| stride.wrapping_sub(1));
    let (inner, (_, step)) = nearest.filter(|&(other, _)| other < reduced).or(last)?;
    (layout.dims()[dim] < SHORT || (1..layout.strides()[dim]).contains(&step)).then_some(inner)
}

struct Pass<'a, T: 'static, S: 'static> {
    array: &'a Array,
    dim: usize,
    /// The size and stride of `dim`.
    line: Side,
    loops: Loops<T, S>,
}

impl<T: Number, S: Number> Pass<'_, T, S> {
    fn along(&self) -> Result<Array> {
        let Side { len, stride } = self.line;
        let blocks = len.div_ceil(BLOCK);
        let lines = Lines::new(self.array, self.dim);
        let layout = line_major(&shape::replaced(self.array.dims(), self.dim, blocks), self.dim)?;
        let lies_ready = stride == 1 && self.array.dtype() == S::DTYPE;
        // Memory idles between two tasks, so a large array gets longer ones.
        let task =
            (self.array.numel() / TASKS).clamp(2 * GRAIN, if lies_ready { 8 } else { 2 } * GRAIN);
        build(T::DTYPE, layout, task / len.min(BLOCK), &|mut start, mut out| {
            let mut scratch = Vec::new();
            if blocks == 1 {
                let values = lines.read(start..start + out.len(), &mut scratch)?;
                self.loops.along(values, len, out);
                return Ok(());
            }
            while !out.is_empty() {
                let line = start / blocks;
                let block = start % blocks;
                let count = if lies_ready { out.len().min(blocks - block) } else { 1 };
                let position = lines.position(line, block * BLOCK);
                let run =
                    Rectangle::row(position, (count * BLOCK).min(len - block * BLOCK), stride);
                let sums = out.split_off_mut(..count).expect("at most what is left");
                self.loops.along(run.read(self.array, &mut scratch)?, BLOCK, sums);
                start += count;
            }
            Ok(())
        })
    }

    fn down(&self, inner: usize) -> Result<Array> {
        let layout = self.array.layout();
        let Side { len, stride } = self.line;
        let Side { len: width, stride: step } = Side::along(layout, inner);
        let joins = width < SHORT || (step, stride) == (1, width) && width < JOINED;
        let joined = if joins { (JOINED / width).min(len.div_ceil(4)) } else { 1 };
        let height = ROW_BLOCK * joined;
        let blocks = len.div_ceil(height);

        let outer: Sizes =
            (0..layout.rank()).filter(|&dim| dim != self.dim && dim != inner).collect();
        let starts = layout.permute(&outer).merged();
        let dims = shape::replaced(layout.dims(), self.dim, blocks);
        let result = Layout::dense(&dims, outer.iter().copied().chain([self.dim, inner]))?;
        if (step, stride, starts.rank()) == (1, width, 1)
            && len * width <= SMALL_MATRIX
            && width < SHORT
            && starts.numel() >= SHORT
        {
            return self.across_matrices(width, &starts, result);
        }
        let outputs = 2 * GRAIN / height.min(len);
        let chunk = if width <= COLUMN_BLOCK {
            width * (outputs / width).max(1)
        } else {
            outputs.max(COLUMN_BLOCK)
        };
        build(T::DTYPE, result, chunk, &|mut start, mut out| {
            let mut scratch = Vec::new();
            let mut wide = [self.loops.identity; JOINED];
            while !out.is_empty() {
                let line = start / width;
                let col = start % width;
                let cols = (width - col).min(out.len()).min(COLUMN_BLOCK);
                let first = line % blocks * height;
                let position = starts.nth_position(line / blocks) + first * stride + col * step;
                let block = Rectangle {
                    position,
                    rows: Side { len: height.min(len - first), stride },
                    cols: Side { len: cols, stride: step },
                };
                let sums = out.split_off_mut(..cols).expect("at most what is left");
                sums.fill(self.loops.identity);
                if joined > 1 {
                    let values = block.read(self.array, &mut scratch)?;
                    self.fold_short_rows(values, &mut wide[..joined * cols], sums);
                } else {
                    self.fold_rows(block, &mut scratch, sums)?;
                }
                start += cols;
            }
            Ok(())
        })
    }

    /// Takes its vectors across many small, packed matrices with rows of `width`, by transposing them.
    fn across_matrices(&self, width: usize, starts: &Layout, result: Layout) -> Result<Array> {
        let size = self.line.len * width;
        let together = (BLOCK / size).next_multiple_of(16);
        build(T::DTYPE, result, 2 * GRAIN / BLOCK * together * width, &|start, out| {
            let mut scratch = Vec::new();
            let mut sums = Vec::new();
            for (nth, out) in out.chunks_mut(together * width).enumerate() {
                let position = starts.nth_position(start / width + nth * together);
                let matrices = out.len() / width;
                let turned = Rectangle {
                    position,
                    rows: Side { len: size, stride: 1 },
                    cols: Side { len: matrices, stride: starts.strides()[0] },
                };
                sums.clear();
                sums.resize(out.len(), self.loops.identity);
                let values = turned.read(self.array, &mut scratch)?;
                self.loops.down(values, self.line.len, out.len(), &mut sums);
                for (col, sums) in sums.chunks(matrices).enumerate() {
                    out.chunks_exact_mut(width).zip(sums).for_each(|(out, &sum)| out[col] = sum);
                }
            }
            Ok(())
        })
    }

    fn fold_rows(&self, block: Rectangle, scratch: &mut Vec<S>, out: &mut [T]) -> Result<()> {
        let Side { len: rows, stride } = block.rows;
        if let (Some(memory), 1) = (self.array.buffer().as_slice(), block.cols.stride) {
            self.loops.down(&memory[block.position..], rows, stride, out);
            return Ok(());
        }
        let group = (BLOCK / out.len()).next_multiple_of(4);
        for first in (0..rows).step_by(group) {
            let rows = Side { len: group.min(rows - first), stride };
            let part = Rectangle { position: block.position + first * stride, rows, ..block };
            self.loops.down(part.read(self.array, scratch)?, rows.len, out.len(), out);
        }
        Ok(())
    }

    /// Folds packed rows of `out.len()`, taking as many as fill `wide` as one row first.
    fn fold_short_rows(&self, values: &[S], wide: &mut [T], out: &mut [T]) {
        wide.fill(self.loops.identity);
        let (whole, rest) = values.split_at(values.len() - values.len() % wide.len());
        self.loops.down(whole, whole.len() / wide.len(), wide.len(), wide);
        if !rest.is_empty() {
            self.loops.down(rest, 1, 0, &mut wide[..rest.len()]);
        }
        self.loops.of_partials().down(wide, wide.len() / out.len(), out.len(), out);
    }
}
