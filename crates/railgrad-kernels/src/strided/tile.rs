//! Moves a rectangle of elements between two strided places, casting it on the way.

use crate::convert::{Convert, converter};
use crate::dtype::{AnyElement, DType};
use crate::number::Float;
use crate::simd::access::transpose_square;
use crate::simd::memcpy::copy_bytes;
use crate::simd::{Isa, Vector, opaque};
use crate::{dispatch, vectorize};
use std::mem::MaybeUninit;

/// Rows of fewer elements are not worth a call to `memcpy` or to a cast each.
const SHORT_ROW: usize = 12;

/// Rows of up to this many words are copied with vectors, which is quicker than a call to `memcpy`.
const BRIEF_ROW: usize = 64;

/// The elements that wait on the stack between a gather and a cast, and the most in one row of them.
const CAST_TILE: usize = 1024;
const CAST_ROW: usize = 64;

/// Where a rectangle lies: its first element, and its strides in elements of `size` bytes.
#[derive(Clone, Copy)]
pub(crate) struct Place {
    pub start: *mut u8,
    pub row: usize,
    pub col: usize,
    pub size: usize,
}

impl Place {
    /// Rows of `cols` elements without gaps.
    #[inline]
    pub fn packed(start: *mut u8, cols: usize, size: usize) -> Self {
        Self { start, row: cols, col: 1, size }
    }

    /// The address of an element.
    #[inline(always)]
    pub fn at(self, row: usize, col: usize) -> *mut u8 {
        self.start.wrapping_add((row * self.row + col * self.col) * self.size)
    }

    fn from(self, row: usize, col: usize) -> Self {
        Self { start: self.at(row, col), ..self }
    }

    fn transposed(self) -> Self {
        Self { row: self.col, col: self.row, ..self }
    }

    #[inline]
    pub fn is_packed(self, rows: usize, cols: usize) -> bool {
        (cols == 1 || self.col == 1) && (rows == 1 || self.row == cols)
    }
}

/// How the elements of a rectangle travel.
#[derive(Clone, Copy)]
pub(crate) enum Transfer {
    /// Numbers, unchanged. They may pass through vector registers.
    Numbers,
    /// Numbers, to another dtype.
    Cast(Convert),
    /// Values of any size, which may hold padding or pointers, and so are never read as numbers.
    Opaque,
}

impl Transfer {
    /// The way from one dtype to another. A bool is also a byte.
    #[inline]
    pub(super) fn between(from: DType, to: DType) -> Self {
        if from == to || (from, to) == (DType::Bool, DType::U8) {
            return Self::Numbers;
        }
        Self::Cast(converter(from, to))
    }
}

/// Moves `rows` by `cols` elements.
///
/// # Safety
/// Both rectangles are valid, they do not overlap, and one of them is packed.
#[inline]
pub(super) unsafe fn transfer(from: Place, to: Place, rows: usize, cols: usize, how: Transfer) {
    // SAFETY: the caller's promise.
    unsafe {
        match how {
            Transfer::Numbers => copy(from, to, rows, cols),
            Transfer::Opaque => copy_opaque(from, to, rows, cols),
            Transfer::Cast(convert) => cast(from, to, rows, cols, convert),
        }
    }
}

/// # Safety
/// As for [`transfer`].
unsafe fn cast(from: Place, to: Place, rows: usize, cols: usize, convert: Convert) {
    // SAFETY: every part lies inside the caller's rectangles, and fits `waiting`.
    unsafe {
        let by_rows = |from: Place, to: Place, rows, cols| {
            if from.is_packed(rows, cols) && to.is_packed(rows, cols) {
                return convert(from.start, to.start, rows * cols);
            }
            (0..rows).for_each(|row| convert(from.at(row, 0), to.at(row, 0), cols));
        };
        let gathers = !from.is_packed(rows, cols);
        let strided = if gathers { from } else { to };
        if strided.is_packed(rows, cols) || (strided.col == 1 && cols >= SHORT_ROW) {
            return by_rows(from, to, rows, cols);
        }

        let mut waiting = MaybeUninit::<[AnyElement; CAST_TILE]>::uninit();
        let width = cols.min(CAST_ROW.max(CAST_TILE / rows));
        let height = CAST_TILE / width;
        for row in (0..rows).step_by(height) {
            for col in (0..cols).step_by(width) {
                let height = height.min(rows - row);
                let width = width.min(cols - col);
                let from = from.from(row, col);
                let to = to.from(row, col);
                let between = Place::packed(waiting.as_mut_ptr().cast(), width, strided.size);
                if gathers {
                    copy(from, between, height, width);
                    by_rows(between, to, height, width);
                } else {
                    by_rows(from, between, height, width);
                    copy(between, to, height, width);
                }
            }
        }
    }
}

/// Moves `rows` by `cols` numbers, unchanged.
///
/// # Safety
/// As for [`copy_opaque`], and the elements are numbers.
pub(crate) unsafe fn copy(from: Place, to: Place, rows: usize, cols: usize) {
    let turned = rows.min(cols) >= 4 && from.row == 1 && from.col > 1 && to.col == 1;
    let is_brief = from.col == 1
        && to.col == 1
        && (SHORT_ROW..=BRIEF_ROW).contains(&cols)
        && rows > 1
        && (from.row, to.row) != (cols, cols);
    let repeats =
        from.col == 0 && rows > 1 && (1..=BRIEF_ROW).contains(&cols) && to.is_packed(rows, cols);
    // SAFETY: the caller's promise; any number can pass as a float of its size.
    unsafe {
        match from.size {
            4 if is_brief => dispatch!(isa => copy_rows(isa, from, to, rows, cols)),
            4 if repeats => dispatch!(isa => fill_rows(isa, from, to, rows, cols)),
            4 if turned => dispatch!(isa => transpose::<_, f32>(isa, from, to, rows, cols)),
            8 if turned => dispatch!(isa => transpose::<_, f64>(isa, from, to, rows, cols)),
            1 if turned => transpose_narrow::<u8>(from, to, rows, cols),
            2 if turned => transpose_narrow::<u16>(from, to, rows, cols),
            _ => copy_opaque(from, to, rows, cols),
        }
    }
}

/// # Safety
/// Both rectangles are valid, and do not overlap.
unsafe fn copy_opaque(from: Place, to: Place, rows: usize, cols: usize) {
    let size = from.size;
    // SAFETY: each branch touches exactly the caller's rectangles, in elements of `size` bytes.
    unsafe {
        if from.is_packed(rows, cols) && to.is_packed(rows, cols) {
            return copy_bytes(from.start, to.start, rows * cols * size);
        }
        if from.col == 1 && to.col == 1 && cols >= SHORT_ROW {
            let copy_row = |row| copy_bytes(from.at(row, 0), to.at(row, 0), cols * size);
            return (0..rows).for_each(copy_row);
        }
        match size {
            1 => copy_each::<u8>(from, to, rows, cols),
            2 => copy_each::<u16>(from, to, rows, cols),
            4 => copy_each::<u32>(from, to, rows, cols),
            8 => copy_each::<u64>(from, to, rows, cols),
            _ => (0..rows).for_each(|row| {
                let copy = |col| to.at(row, col).copy_from_nonoverlapping(from.at(row, col), size);
                (0..cols).for_each(copy);
            }),
        }
    }
}

/// # Safety
/// As for [`copy_opaque`], with elements of `T`'s size.
unsafe fn copy_each<T: Copy>(from: Place, to: Place, rows: usize, cols: usize) {
    // The longer side makes the better inner loop.
    let (from, to, rows, cols) = if cols < SHORT_ROW && rows > cols {
        (from.transposed(), to.transposed(), cols, rows)
    } else {
        (from, to, rows, cols)
    };
    let ends = move |row| {
        (from.at(row, 0).cast::<MaybeUninit<T>>(), to.at(row, 0).cast::<MaybeUninit<T>>())
    };
    // SAFETY: the loops stay inside the rectangles.
    unsafe {
        if from.col == 0 && to.col == 1 {
            return vectorize!(for (source, target) in (0..rows).map(ends) {
                let value = source.read_unaligned();
                (0..cols).for_each(|col| target.add(col).write_unaligned(value));
            });
        }
        if from.col == 2 && to.col == 1 {
            return vectorize!(for (source, target) in (0..rows).map(ends) {
                (0..cols).for_each(|col| {
                    target.add(col).write_unaligned(source.add(2 * col).read_unaligned())
                });
            });
        }
        for (source, target) in (0..rows).map(ends) {
            for col in 0..cols {
                target
                    .add(col * to.col)
                    .write_unaligned(source.add(col * from.col).read_unaligned());
            }
        }
    }
}

/// # Safety
/// As for [`copy`], with contiguous rows of elements of four bytes.
#[inline(always)]
unsafe fn copy_rows<I: Isa>(isa: I, from: Place, to: Place, rows: usize, cols: usize) {
    let lanes = I::F32::LANES;
    for row in 0..rows {
        let from = from.at(row, 0).cast::<f32>();
        let to = to.at(row, 0).cast::<f32>();
        // SAFETY: the vectors lie inside the row, and the last overlaps the one before it.
        unsafe {
            let Some(last) = cols.checked_sub(lanes) else {
                I::F32::load_first(isa, from, cols).store_first(to, cols);
                continue;
            };
            let mut col = 0;
            while col < last {
                I::F32::load(isa, from.add(col)).store(to.add(col));
                // Or the compiler would call `memcpy` for each row after all.
                col = opaque(col + lanes);
            }
            I::F32::load(isa, from.add(last)).store(to.add(last));
        }
    }
}

/// Fills each packed row with its one element of `from`, a column of vectors at a time.
///
/// # Safety
/// As for [`copy`], with elements of four bytes.
#[inline(always)]
unsafe fn fill_rows<I: Isa>(isa: I, from: Place, to: Place, rows: usize, cols: usize) {
    let lanes = I::F32::LANES;
    let to = to.start.cast::<f32>();
    let down = from.row;
    // A short row's vector spills into the next ones, which overwrite it. The last have no such room.
    let roomy = (rows + 1).saturating_sub(lanes.div_ceil(cols));
    // SAFETY: every store ends inside the rectangle. A long row's last vector overlaps the one before.
    unsafe {
        let from = from.start.cast::<f32>();
        for vector in 0..cols.div_ceil(lanes) {
            let to = to.add((vector * lanes).min(cols.saturating_sub(lanes)));
            for row in 0..roomy {
                I::F32::splat(isa, *from.add(row * down)).store(to.add(row * cols));
            }
        }
        for row in roomy..rows {
            I::F32::splat(isa, *from.add(row * down)).store_first(to.add(row * cols), cols);
        }
    }
}

/// Copies columns that are contiguous in `from` to rows that are contiguous in `to`.
///
/// # Safety
/// As for [`copy`], with initialised elements of `T`'s size.
#[inline(always)]
unsafe fn transpose<I: Isa, T: Float>(isa: I, from: Place, to: Place, rows: usize, cols: usize) {
    let lanes = T::Vector::<I>::LANES;
    for col in (0..cols).step_by(lanes) {
        for row in (0..rows).step_by(lanes) {
            let source = (from.at(row, col).cast::<T>().cast_const(), from.col);
            let target = (to.at(row, col).cast::<T>(), to.row);
            // SAFETY: the square, or what the edges leave of it, lies in both rectangles.
            unsafe {
                match [lanes.min(rows - row), lanes.min(cols - col)] {
                    edge if edge == [lanes; 2] => transpose_square(isa, source, target, None),
                    edge => transpose_square(isa, source, target, Some(edge)),
                }
            }
        }
    }
}

/// As [`transpose`], for elements that no vector has. In squares, they use a good part of each cache
/// line at once, however the lines compete.
///
/// # Safety
/// As for [`transpose`].
unsafe fn transpose_narrow<T: Copy>(from: Place, to: Place, rows: usize, cols: usize) {
    const SIDE: usize = 8;
    let tall = rows - rows % SIDE;
    let wide = cols - cols % SIDE;
    // SAFETY: the squares and the two edges cover the rectangles exactly.
    unsafe {
        for col in (0..wide).step_by(SIDE) {
            for row in (0..tall).step_by(SIDE) {
                let column = |i| from.at(row, col + i).cast::<[T; SIDE]>().read_unaligned();
                let columns: [_; SIDE] = std::array::from_fn(column);
                for i in 0..SIDE {
                    to.at(row + i, col)
                        .cast::<[T; SIDE]>()
                        .write_unaligned(columns.map(|column| column[i]));
                }
            }
        }
        copy_each::<T>(from.from(0, wide), to.from(0, wide), tall, cols - wide);
        copy_each::<T>(from.from(tall, 0), to.from(tall, 0), rows - tall, cols);
    }
}
