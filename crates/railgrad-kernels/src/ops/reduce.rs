//! Reductions over any dims.
//!
//! A pass shortens one dim by combining blocks of it, and passes repeat until nothing is left to
//! reduce. So a long sum is a tree whose form depends on the layout alone, never on the threads.

use super::copy::{contiguous, full};
use super::fold::{BLOCK, fold};
use crate::array::Array;
use crate::dtype::{DType, computing};
use crate::layout::Layout;
use crate::number::Number;
use crate::scalar::Scalar;
use crate::shape::{self, Sizes};
use crate::simd::vectorized_on;
use crate::strided::GRAIN;
use crate::strided::lines::{Lines, Rectangle, build, line_major};
use crate::{error::Result, vectorize, with_number};

/// The rows that a pass down the columns combines into one.
const ROW_BLOCK: usize = 128;

/// The columns whose partial results stay in the first cache while the rows go by.
const COLUMN_BLOCK: usize = 2048;

/// Lines shorter than this are reduced side by side, and rows shorter than this are joined.
const SHORT: usize = 32;

/// The width to which short rows are joined, and so are any that follow each other without gaps.
const JOINED: usize = 512;

/// Slabs of up to this many elements take longer to start on than to transpose.
const SMALL_SLAB: usize = 256;

/// A pass along lines lets its tasks grow only while there are this many.
const TASKS: usize = 32;

/// How two elements combine. Each is associative, up to rounding.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "each is PyTorch's function of that name")]
pub enum Reduction {
    Sum,
    Prod,
    Max,
    Min,
}

/// Reduces `dims`, which differ from each other, and drops them.
///
/// The result is of the type that `dtype` computes in: a sum of `bf16` is not rounded yet.
pub fn reduce(op: Reduction, array: &Array, dims: &[usize], dtype: DType) -> Result<Array> {
    let (identity, shorten): (Scalar, Shorten) = with_number!(dtype, T => {
        (op.loops::<T>().0.into(), |op, array, dim, reduced| {
            let (identity, loops) = op.loops::<T>();
            let terms = (array.dims()[dim], array.layout().strides()[dim]);
            let pass = Pass { array, dim, terms, identity, loops };
            match inner_dim(array.layout(), dim, reduced) {
                Some(inner) => pass.down(inner),
                None => pass.along(),
            }
        })
    });
    let (layout, dtype) = (array.layout(), computing(dtype)?);
    let kept: Sizes = (0..layout.rank()).filter(|dim| !dims.contains(dim)).collect();
    let kept_dims: Sizes = kept.iter().map(|&dim| layout.dims()[dim]).collect();
    if layout.numel() == 0 {
        return full(&kept_dims, identity, dtype);
    }
    let (joined, reduced, result) = if array.is_contiguous()
        && dims.iter().copied().eq(0..dims.len())
    {
        // The gradient of a bias, in few steps.
        let result = Layout::contiguous(&kept_dims)?;
        let matrix = Layout::contiguous(&[array.numel() / result.numel(), result.numel()])?;
        (matrix.shifted(layout.offset()), 1, result)
    } else {
        // Both groups of dims go into memory order, where most of them merge.
        let in_memory_order = |dims: &[usize]| {
            let group = layout.permute(dims);
            let order = group.memory_order();
            (group.permute(&order).merged(), order)
        };
        let ((outputs, order), (terms, _)) = (in_memory_order(&kept), in_memory_order(dims));
        let both =
            |of: fn(&Layout) -> &[usize]| of(&terms).iter().chain(of(&outputs)).copied().collect();
        let joined = Layout::new(both(Layout::dims), both(Layout::strides), layout.offset())?;
        (joined, terms.rank(), Layout::dense(&kept_dims, order.iter().copied())?)
    };
    let mut partial = array.with_layout(joined);
    if partial.numel() == result.numel() {
        partial = contiguous(&partial, dtype)?;
    }
    // The dims to reduce come first. The longest goes first, which leaves the least to store.
    while let Some(dim) =
        (0..reduced).filter(|&dim| partial.dims()[dim] > 1).max_by_key(|&dim| partial.dims()[dim])
    {
        partial = shorten(op, &partial, dim, reduced)?;
    }
    Ok(Array::new(partial.into_parts().0, result))
}

/// One pass over a dim of an array, so many of whose first dims are to be reduced.
type Shorten = fn(Reduction, &Array, usize, usize) -> Result<Array>;

impl Reduction {
    /// Its identity, and its inner loops.
    pub(super) fn loops<T: Number>(self) -> (T, &'static dyn Loops<T>) {
        match self {
            Self::Sum => (T::ZERO, &Combine::<_>(T::plus)),
            Self::Prod => (T::ONE, &Combine::<_, false>(T::times)),
            Self::Max => (T::LOWEST, &Combine::<_>(<T as Number>::maximum)),
            Self::Min => (T::HIGHEST, &Combine::<_>(<T as Number>::minimum)),
        }
    }
}

/// The two inner loops of a reduction.
pub(super) trait Loops<T>: Sync {
    /// Folds each `len` consecutive values into one element of `out`.
    fn along(&self, values: &[T], len: usize, identity: T, out: &mut [T]);
    /// Combines `rows` rows that start `pitch` apart into `out`, element by element.
    fn down(&self, values: &[T], rows: usize, pitch: usize, out: &mut [T]);
}

/// Loops that are compiled for each instruction set if they are `BUSY`.
struct Combine<F, const BUSY: bool = true>(F);

impl<T: Number, F: Fn(T, T) -> T + Copy + Sync, const BUSY: bool> Loops<T> for Combine<F, BUSY> {
    fn along(&self, values: &[T], len: usize, identity: T, out: &mut [T]) {
        vectorize!(if BUSY, for (out, line) in out.iter_mut().zip(values.chunks(len)) {
            *out = fold(line, identity, self.0);
        });
    }

    fn down(&self, values: &[T], rows: usize, pitch: usize, out: &mut [T]) {
        let (combine, len, quarter) = (self.0, out.len(), rows / 4);
        let row = move |index: usize| &values[index * pitch..][..len];
        vectorized_on::<BUSY, _>(
            out,
            #[inline(always)]
            move |out| {
                let out = &mut out[..len];
                // A row from each quarter, so that memory is read in four long sweeps.
                for first in 0..quarter {
                    let (a, b) = (row(first), row(first + quarter));
                    let (c, d) = (row(first + 2 * quarter), row(first + 3 * quarter));
                    for i in 0..len {
                        out[i] = combine(out[i], combine(combine(a[i], b[i]), combine(c[i], d[i])));
                    }
                }
                for rest in (4 * quarter..rows).map(row) {
                    (0..len).for_each(|i| out[i] = combine(out[i], rest[i]));
                }
            },
        );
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

/// One pass, which gives the array with `dim` shortened to one partial result for each block.
struct Pass<'a, T> {
    array: &'a Array,
    dim: usize,
    /// The size and stride of `dim`.
    terms: (usize, usize),
    identity: T,
    loops: &'a dyn Loops<T>,
}

impl<T: Number> Pass<'_, T> {
    fn along(&self) -> Result<Array> {
        let (len, stride) = self.terms;
        let (blocks, lines) = (len.div_ceil(BLOCK), Lines::new(self.array, self.dim));
        let layout = line_major(&shape::replaced(self.array.dims(), self.dim, blocks), self.dim)?;
        let lies_ready = stride == 1 && self.array.dtype() == T::DTYPE;
        // Memory idles between two tasks, so a large array gets longer ones.
        let task =
            (self.array.numel() / TASKS).clamp(2 * GRAIN, if lies_ready { 8 } else { 2 } * GRAIN);
        build(T::DTYPE, layout, task / len.min(BLOCK), &|mut start, mut out| {
            let mut scratch = Vec::new();
            if blocks == 1 {
                let values = lines.read(start..start + out.len(), &mut scratch)?;
                self.loops.along(values, len, self.identity, out);
                return Ok(());
            }
            while !out.is_empty() {
                let (line, block) = (start / blocks, start % blocks);
                let count = if lies_ready { out.len().min(blocks - block) } else { 1 };
                let run = Rectangle {
                    position: lines.position(line, block * BLOCK),
                    rows: (1, 0),
                    cols: ((count * BLOCK).min(len - block * BLOCK), stride),
                };
                let sums = out.split_off_mut(..count).expect("at most what is left");
                self.loops.along(run.read(self.array, &mut scratch)?, BLOCK, self.identity, sums);
                start += count;
            }
            Ok(())
        })
    }

    fn down(&self, inner: usize) -> Result<Array> {
        let (layout, (len, stride)) = (self.array.layout(), self.terms);
        let (width, step) = (layout.dims()[inner], layout.strides()[inner]);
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
            && len * width <= SMALL_SLAB
            && width < SHORT
            && starts.numel() >= SHORT
        {
            return self.across_slabs(width, &starts, result);
        }
        let outputs = 2 * GRAIN / height.min(len);
        let chunk = if width <= COLUMN_BLOCK {
            width * (outputs / width).max(1)
        } else {
            outputs.max(COLUMN_BLOCK)
        };
        build(T::DTYPE, result, chunk, &|mut start, mut out| {
            let (mut scratch, mut wide) = (Vec::new(), [self.identity; JOINED]);
            while !out.is_empty() {
                let (line, col) = (start / width, start % width);
                let cols = (width - col).min(out.len()).min(COLUMN_BLOCK);
                let first = line % blocks * height;
                let position = starts.nth_position(line / blocks) + first * stride + col * step;
                let block = Rectangle {
                    position,
                    rows: (height.min(len - first), stride),
                    cols: (cols, step),
                };
                let sums = out.split_off_mut(..cols).expect("at most what is left");
                sums.fill(self.identity);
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

    /// Takes its vectors across many small, packed slabs with rows of `width`, by transposing them.
    fn across_slabs(&self, width: usize, starts: &Layout, result: Layout) -> Result<Array> {
        let size = self.terms.0 * width;
        let together = (BLOCK / size).next_multiple_of(16);
        build(T::DTYPE, result, 2 * GRAIN / BLOCK * together * width, &|start, out| {
            let (mut scratch, mut sums) = (Vec::new(), Vec::new());
            for (nth, out) in out.chunks_mut(together * width).enumerate() {
                let position = starts.nth_position(start / width + nth * together);
                let slabs = out.len() / width;
                let turned =
                    Rectangle { position, rows: (size, 1), cols: (slabs, starts.strides()[0]) };
                sums.clear();
                sums.resize(out.len(), self.identity);
                let values = turned.read(self.array, &mut scratch)?;
                self.loops.down(values, self.terms.0, out.len(), &mut sums);
                for (col, sums) in sums.chunks(slabs).enumerate() {
                    out.chunks_exact_mut(width).zip(sums).for_each(|(out, &sum)| out[col] = sum);
                }
            }
            Ok(())
        })
    }

    fn fold_rows(&self, block: Rectangle, scratch: &mut Vec<T>, out: &mut [T]) -> Result<()> {
        let (rows, stride) = block.rows;
        if let (Some(memory), 1) = (self.array.buffer().as_slice(), block.cols.1) {
            self.loops.down(&memory[block.position..], rows, stride, out);
            return Ok(());
        }
        let group = (BLOCK / out.len()).next_multiple_of(4);
        for first in (0..rows).step_by(group) {
            let rows = (group.min(rows - first), stride);
            let part = Rectangle { position: block.position + first * stride, rows, ..block };
            self.loops.down(part.read(self.array, scratch)?, rows.0, out.len(), out);
        }
        Ok(())
    }

    /// Folds packed rows of `out.len()`, taking as many as fill `wide` as one row first.
    fn fold_short_rows(&self, values: &[T], wide: &mut [T], out: &mut [T]) {
        wide.fill(self.identity);
        let (whole, rest) = values.split_at(values.len() - values.len() % wide.len());
        self.loops.down(whole, whole.len() / wide.len(), wide.len(), wide);
        if !rest.is_empty() {
            self.loops.down(rest, 1, 0, &mut wide[..rest.len()]);
        }
        self.loops.down(wide, wide.len() / out.len(), out.len(), out);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::buffer::Buffer;
    use crate::ops::copy::into_dtype;
    use crate::ops::extremes::arg_extreme;
    use crate::testing::{Rng, at_every_level, at_every_thread_count, values};

    /// The terms of each output, in row-major order.
    fn groups(array: &Array, dims: &[usize]) -> Vec<Vec<f64>> {
        let kept: Vec<usize> = (0..array.rank()).filter(|dim| !dims.contains(dim)).collect();
        let all = values(&array.with_layout(array.layout().permute(&[&kept, dims].concat())));
        let size = |dims: &[usize]| dims.iter().map(|&dim| array.dims()[dim]).product::<usize>();
        (0..size(&kept)).map(|group| all[group * size(dims)..][..size(dims)].to_vec()).collect()
    }

    fn awkward_dims(rng: &mut Rng) -> Vec<usize> {
        if rng.below(10) == 0 {
            return vec![30 + rng.below(900), 2 + rng.below(8), 2 + rng.below(33)];
        }
        let mut dims = if rng.below(2) == 0 { rng.dims(2, 70) } else { rng.dims(4, 5) };
        if dims.iter().product::<usize>() < 40 && rng.below(2) == 0 {
            dims.insert(rng.below(dims.len() + 1), rng.pick(&[129, 515, 2049, 4097, 9000]));
        }
        dims
    }

    #[test]
    fn reductions_match_a_plain_loop() {
        let mut rng = Rng::new(20);
        at_every_level(|| {
            for _ in 0..400 {
                let (dims, dtype) = (
                    awkward_dims(&mut rng),
                    rng.pick(&[DType::F32, DType::I64, DType::I16, DType::F64]),
                );
                // Whole numbers, so that every order of summation is exact.
                let whole = rng.array(DType::I16, &dims, 9.0);
                let stored =
                    Array::from_buffer(whole.buffer().clone(), &[whole.buffer().len()]).unwrap();
                let array = into_dtype(stored, dtype).unwrap().with_layout(whole.layout().clone());
                let reduced: Vec<usize> = (0..dims.len()).filter(|_| rng.below(2) == 0).collect();
                let (groups, wide) =
                    (groups(&array, &reduced), rng.pick(&[DType::F32, DType::F64]));
                let check = |op, naive: fn(&Vec<f64>) -> f64| {
                    let got = values::<f64>(&reduce(op, &array, &reduced, wide).unwrap());
                    let expected: Vec<f64> = groups.iter().map(naive).collect();
                    assert!(got == expected, "{op:?} of {:?} over {reduced:?}", array.layout());
                };
                check(Reduction::Sum, |group| group.iter().sum());
                check(Reduction::Max, |group| {
                    group.iter().copied().fold(f64::NEG_INFINITY, f64::max)
                });
                check(Reduction::Min, |group| group.iter().copied().fold(f64::INFINITY, f64::min));
            }
        });
    }

    #[test]
    fn the_first_extreme_wins() {
        let mut rng = Rng::new(21);
        at_every_level(|| {
            for _ in 0..200 {
                let mut dims = awkward_dims(&mut rng);
                dims.push(1 + rng.below(3));
                let (dim, dtype) =
                    (rng.below(dims.len()), rng.pick(&[DType::I32, DType::BF16, DType::F64]));
                let (array, largest) = (rng.array(dtype, &dims, 200.0), rng.below(2) == 0);
                if dims[dim] == 0 {
                    continue;
                }
                let beats = |a: f64, b: f64| if largest { a > b } else { a < b };
                let naive = |line: Vec<f64>| {
                    (0..line.len())
                        .fold(0, |best, i| if beats(line[i], line[best]) { i } else { best })
                        as i64
                };
                let expected: Vec<i64> = groups(&array, &[dim]).into_iter().map(naive).collect();
                assert_eq!(values::<i64>(&arg_extreme(&array, dim, largest).unwrap()), expected);
            }
        });
    }

    #[test]
    fn nan_wins_wherever_it_stands() {
        at_every_level(|| {
            for (len, at) in [3, 70, 1100]
                .into_iter()
                .flat_map(|len| (0..len).step_by(1 + len / 80).map(move |at| (len, at)))
            {
                let mut line: Vec<f32> = (0..len).map(|i| i as f32).collect();
                (line[at], line[len - 1]) = (f32::NAN, f32::NAN);
                let array = Array::from_buffer(Buffer::from_vec(line).unwrap(), &[len]).unwrap();
                for (op, largest) in [(Reduction::Max, true), (Reduction::Min, false)] {
                    assert!(reduce(op, &array, &[0], DType::F32).unwrap().read::<f32>(0).is_nan());
                    assert_eq!(arg_extreme(&array, 0, largest).unwrap().read::<i64>(0), at as i64);
                }
            }
        });
    }

    #[test]
    fn sums_do_not_depend_on_the_threads() {
        let array = Rng::new(22).contiguous(DType::F32, &[301, 7, 260], 1.0);
        at_every_thread_count(|| {
            [&[0][..], &[1], &[2], &[0, 2], &[0, 1, 2]].map(|dims| {
                values::<f32>(&reduce(Reduction::Sum, &array, dims, DType::F32).unwrap())
            })
        });
    }
}
