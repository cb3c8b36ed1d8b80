//! Contiguous, typed access to the lines of an array along one dim, and outputs built in chunks.

use super::tile::{self, Place, Transfer};
use crate::array::Array;
use crate::convert::converter;
use crate::dtype::{DType, check_cast};
use crate::element::Element;
use crate::layout::Layout;
use crate::{error, error::Result, shape, threads};
use std::mem::MaybeUninit;
use std::ops::Range;
use std::sync::Mutex;

/// Lines that lie across the memory are taken so many at a time, to use whole cache lines.
const GATHERED_LINES: usize = 16;

/// The most elements that this may add up to: what L2 holds.
const MOST_GATHERED: usize = 1 << 16;

/// The most elements of a line that a search reads at once. Fewer take less scratch to widen or
/// gather, and more spread the cost of a read.
pub(crate) const PIECE: usize = 1 << 16;

/// So many elements along one direction, and the distance from each to the next.
#[derive(Clone, Copy)]
pub(crate) struct Side {
    pub len: usize,
    pub stride: usize,
}

impl Side {
    /// One dim of a layout.
    #[inline]
    pub fn along(layout: &Layout, dim: usize) -> Self {
        Self { len: layout.dims()[dim], stride: layout.strides()[dim] }
    }
}

/// A rectangle of an array's storage, from the position of its first element.
#[derive(Clone, Copy)]
pub(crate) struct Rectangle {
    pub position: usize,
    pub rows: Side,
    pub cols: Side,
}

impl Rectangle {
    /// A single row of `len` elements that lie `stride` apart.
    #[inline]
    pub fn row(position: usize, len: usize, stride: usize) -> Self {
        Self { position, rows: Side { len: 1, stride: 0 }, cols: Side { len, stride } }
    }

    /// The elements as `T`s, row after row: in place if they lie so, and else in `scratch`.
    #[inline]
    pub fn read<'a, T: Element>(
        self,
        array: &'a Array,
        scratch: &'a mut Vec<T>,
    ) -> Result<&'a [T]> {
        let rows = self.rows.len;
        let cols = self.cols.len;
        match array.buffer().as_slice() {
            Some(memory) if self.place(array).is_packed(rows, cols) => {
                Ok(&memory[self.position..][..rows * cols])
            }
            _ => {
                scratch.clear();
                self.append_to(array, scratch)?;
                Ok(scratch)
            }
        }
    }

    #[inline]
    fn place(self, array: &Array) -> Place {
        let size = array.dtype().size();
        let start = array.buffer().start().wrapping_add(self.position * size);
        Place { start, row: self.rows.stride, col: self.cols.stride, size }
    }

    fn append_to<T: Element>(self, array: &Array, values: &mut Vec<T>) -> Result<()> {
        check_cast(array.dtype(), T::DTYPE)?;
        let Side { len: rows, stride: down } = self.rows;
        let Side { len: cols, stride: across } = self.cols;
        let layout =
            Layout::new([rows, cols][..].into(), [down, across][..].into(), self.position)?;
        assert!(layout.fits(array.buffer().len()) && layout.numel() > 0);
        reserve(values, rows * cols)?;
        let to =
            Place::packed(values.spare_capacity_mut().as_mut_ptr().cast(), cols, size_of::<T>());
        // SAFETY: the rectangle lies in the storage, and the transfer fills the room just reserved.
        unsafe {
            tile::transfer(
                self.place(array),
                to,
                rows,
                cols,
                Transfer::between(array.dtype(), T::DTYPE),
            );
            values.set_len(values.len() + rows * cols);
        }
        Ok(())
    }
}

/// Writes the columns of `from`, which has so many `rows`, as the rows of `to`.
pub(crate) fn transpose<T: Element>(from: &[T], rows: usize, to: &mut [T]) {
    let cols = from.len() / rows;
    assert!(cols > 0 && to.len() == rows * cols);
    let size = size_of::<T>();
    let columns = Place { start: from.as_ptr().cast_mut().cast(), row: 1, col: cols, size };
    let to = Place::packed(to.as_mut_ptr().cast(), rows, size);
    // SAFETY: both slices hold the rectangle, and the first is only read.
    unsafe { tile::transfer(columns, to, cols, rows, Transfer::between(T::DTYPE, T::DTYPE)) }
}

/// Makes room in a scratch vector. A line can be too long for that, if it is a broadcast one.
pub(crate) fn reserve<T>(values: &mut Vec<T>, more: usize) -> Result<()> {
    values
        .try_reserve(more)
        .map_err(|_| error!(Memory, "cannot allocate a line of {more} elements"))
}

/// A scratch vector of `len` copies of `value`, if there is room for it.
pub(crate) fn filled<T: Clone>(len: usize, value: T) -> Result<Vec<T>> {
    let mut values = Vec::new();
    reserve(&mut values, len)?;
    values.resize(len, value);
    Ok(values)
}

/// The lines of an array along one dim, numbered in the row-major order of the other dims.
pub(crate) struct Lines<'a> {
    array: &'a Array,
    starts: Layout,
    line: Side,
}

impl<'a> Lines<'a> {
    pub fn new(array: &'a Array, dim: usize) -> Self {
        let layout = array.layout();
        let line = Side::along(layout, dim);
        let starts = Layout::new(
            shape::without(layout.dims(), dim),
            shape::without(layout.strides(), dim),
            layout.offset(),
        );
        Self { array, starts: starts.expect("fewer elements than the array").merged(), line }
    }

    /// Lines that follow each other in the row-major order of all elements.
    pub fn row_major(array: &'a Array) -> Self {
        let merged = array.layout().merged();
        let (len, stride) = merged.axes().next_back().unwrap_or((1, 1));
        let outer: shape::Sizes = (0..merged.rank().saturating_sub(1)).collect();
        Self { array, starts: merged.permute(&outer), line: Side { len, stride } }
    }

    /// The position in the storage of the `nth` element, with the lines laid end to end.
    pub fn nth_position(&self, nth: usize) -> usize {
        self.position(nth / self.line.len, nth % self.line.len)
    }

    /// The position in the storage of element `at` of line `line`.
    #[inline]
    pub fn position(&self, line: usize, at: usize) -> usize {
        self.starts.nth_position(line) + at * self.line.stride
    }

    /// The given lines as `T`s, one after the other. There is at least one, and it is not empty.
    pub fn read<'b, T: Element>(
        &'b self,
        lines: Range<usize>,
        scratch: &'b mut Vec<T>,
    ) -> Result<&'b [T]> {
        let (in_step, step) = self.starts.axes().next_back().unwrap_or((1, 0));
        let rectangle = |first: usize| {
            let rows =
                Side { len: (in_step - first % in_step).min(lines.end - first), stride: step };
            Rectangle { position: self.position(first, 0), rows, cols: self.line }
        };
        if rectangle(lines.start).rows.len == lines.len() {
            return rectangle(lines.start).read(self.array, scratch);
        }
        scratch.clear();
        let mut first = lines.start;
        while first < lines.end {
            let rectangle = rectangle(first);
            rectangle.append_to(self.array, scratch)?;
            first += rectangle.rows.len;
        }
        Ok(scratch)
    }

    /// Some `elements` as `T`s, with the lines laid end to end. There is at least one.
    pub fn read_span<'b, T: Element>(
        &'b self,
        elements: Range<usize>,
        scratch: &'b mut Vec<T>,
    ) -> Result<&'b [T]> {
        let Side { len, stride } = self.line;
        let (in_step, step) = self.starts.axes().next_back().unwrap_or((1, 0));
        let rectangle = |first: usize| {
            let left = elements.end - first;
            let cols = left.min(len - first % len);
            let rows =
                if cols < len { 1 } else { (left / len).min(in_step - first / len % in_step) };
            Rectangle {
                position: self.nth_position(first),
                rows: Side { len: rows, stride: step },
                cols: Side { len: cols, stride },
            }
        };
        scratch.clear();
        while scratch.len() < elements.len() {
            let next = rectangle(elements.start + scratch.len());
            if next.rows.len * next.cols.len == elements.len() {
                return next.read(self.array, scratch);
            }
            next.append_to(self.array, scratch)?;
        }
        Ok(scratch)
    }
}

/// A new array of the dense `layout`, whose memory `fill` writes in parallel, `chunk` elements at a
/// time. `fill` gets the chunk's position and the chunk as `T`s, which are then cast to `dtype`.
///
/// Each chunk starts as zeros. That costs little, since it happens in the cache just before the
/// chunk is used, and it lets the kernels on top be safe code.
pub(crate) fn build<T: Element>(
    dtype: DType,
    layout: Layout,
    chunk: usize,
    fill: &(dyn Fn(usize, &mut [T]) -> Result<()> + Sync),
) -> Result<Array> {
    // SAFETY: zeroing writes each chunk.
    unsafe { build_uninit(dtype, layout, chunk, &|start, out| fill(start, zeroed(out))) }
}

pub(crate) fn zeroed<T: Element>(room: &mut [MaybeUninit<T>]) -> &mut [T] {
    // SAFETY: zero bytes are a value of every element.
    unsafe {
        room.as_mut_ptr().write_bytes(0, room.len());
        room.assume_init_mut()
    }
}

/// Memory that a kernel is to write.
pub(crate) type Room<T> = [MaybeUninit<T>];

/// As [`build`], without the zeros.
///
/// # Safety
/// `fill` writes all of its chunk, or fails.
pub(crate) unsafe fn build_uninit<T: Element>(
    dtype: DType,
    layout: Layout,
    chunk: usize,
    fill: &(dyn Fn(usize, &mut Room<T>) -> Result<()> + Sync),
) -> Result<Array> {
    assert!(layout.is_dense() && layout.offset() == 0);
    // SAFETY: the ranges below cover the storage, and an array that failed is dropped.
    let array = unsafe { Array::uninit(dtype, layout) }?;
    let failure = Mutex::new(Ok(()));
    let fill_range = |range: Range<usize>| {
        let start = array.first().wrapping_add(range.start * dtype.size());
        let len = range.len();
        if dtype == T::DTYPE {
            // SAFETY: the range is this task's alone.
            return fill(range.start, unsafe { std::slice::from_raw_parts_mut(start.cast(), len) });
        }
        let mut wide = Vec::<T>::new();
        reserve(&mut wide, len)?;
        fill(range.start, &mut wide.spare_capacity_mut()[..len])?;
        // SAFETY: both hold `len` elements, and the range is this task's alone.
        unsafe { converter(T::DTYPE, dtype)(wide.as_ptr().cast(), start, len) };
        Ok(())
    };
    threads::for_each_range(array.numel(), chunk, |range| {
        if let Err(error) = fill_range(range) {
            *failure.lock().expect("nothing panics under this lock") = Err(error);
        }
    });
    failure.into_inner().expect("nothing panics under this lock").map(|()| array)
}

/// The dense layout in which the lines along `dim` follow each other as [`Lines`] numbers them.
pub(crate) fn line_major(dims: &[usize], dim: usize) -> Result<Layout> {
    Layout::dense(dims, (0..dims.len()).filter(|&other| other != dim).chain([dim]))
}

/// The number of the first line, and whole lines of each input and of the output.
pub(crate) type LineKernel<'a, T, const N: usize, Out = [T]> =
    &'a (dyn Fn(usize, [&[T]; N], &mut Out) + Sync);

/// Maps the lines along `dim` of arrays of one shape to the lines of a new array of that shape.
/// `kernel` gets about `grain` elements at a time, and never an empty line.
pub(crate) fn map_lines<T: Element, const N: usize>(
    inputs: [&Array; N],
    dim: usize,
    dtype: DType,
    grain: usize,
    kernel: LineKernel<T, N>,
) -> Result<Array> {
    // SAFETY: zeroing writes the lines.
    unsafe {
        write_lines(inputs, dim, dtype, grain, &|first, read, out| kernel(first, read, zeroed(out)))
    }
}

/// As [`map_lines`], for a kernel so quick that zeroing its output first would show.
///
/// # Safety
/// `kernel` writes all of its output.
pub(crate) unsafe fn write_lines<T: Element, const N: usize>(
    inputs: [&Array; N],
    dim: usize,
    dtype: DType,
    grain: usize,
    kernel: LineKernel<T, N, Room<T>>,
) -> Result<Array> {
    let dims = inputs[0].dims();
    assert!(inputs.iter().all(|input| shape::same(input.dims(), dims)));
    let len = dims[dim];
    let lines = inputs.map(|input| Lines::new(input, dim));
    let fill = |start: usize, out: &mut Room<T>| {
        let range = start / len..(start + out.len()) / len;
        let mut scratch = [const { Vec::new() }; N];
        let mut read = [&[][..]; N];
        for ((lines, scratch), read) in lines.iter().zip(&mut scratch).zip(&mut read) {
            *read = lines.read(range.clone(), scratch)?;
        }
        kernel(range.start, read, out);
        Ok(())
    };
    let lie_across = inputs.iter().any(|input| input.layout().strides()[dim] > 1);
    let fewest = if lie_across { GATHERED_LINES.min(MOST_GATHERED / len.max(1)) } else { 1 };
    let chunk = len * (grain / len.max(1)).max(fewest).max(1);
    // SAFETY: the caller's promise.
    unsafe { build_uninit(dtype, line_major(dims, dim)?, chunk, &fill) }
}
