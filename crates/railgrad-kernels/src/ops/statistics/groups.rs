//! Sums of a function of each element, over the group of elements behind each result.
//!
//! Where a group is a run of memory or a column of a matrix, its terms are summed as they are
//! computed. Elsewhere the terms are stored first, and left to [`reduce`].

use crate::array::Array;
use crate::dtype::DType;
use crate::element::Element;
use crate::layout::Layout;
use crate::number::Float;
use crate::ops::binary::{Binary, binary};
use crate::ops::copy::{contiguous, full};
use crate::ops::fold::{BLOCK, sum_lines, sum_of};
use crate::ops::reduce::{Reduction, reduce};
use crate::ops::unary::{Unary, unary};
use crate::shape::{self, Sizes};
use crate::simd::Isa;
use crate::strided::lines::{Lines, Rectangle, Side, build};
use crate::strided::{GRAIN, Input, Map, map};
use crate::{error::Result, math, vectorize};

/// The fewest elements that fill the vectors: of a row, and of a run whose terms are staged.
pub const LONG: usize = 32;

/// The rows whose terms are added one after the other, before the sums are combined as a tree.
const ROWS: usize = 64;

/// A function of an element and of one number for its group, such as the centre.
pub trait Term: Copy + Sync {
    /// Whether it has a loop of its own before the sum: it is too large to vectorise inside a fold,
    /// or too rare to repay compiling one.
    const IS_STAGED: bool;

    fn of<T: Float>(self, isa: impl Isa, x: T, centre: T) -> T;
}

macro_rules! terms {
    ($($name:ident $(($field:ty))?, $staged:literal => |$self:ident, $isa:pat, $x:ident, $centre:pat_param| $term:expr;)+) => {$(
        #[derive(Clone, Copy)]
        pub struct $name $((pub $field))?;

        impl Term for $name {
            const IS_STAGED: bool = $staged;

            #[inline(always)]
            fn of<T: Float>($self, $isa: impl Isa, $x: T, $centre: T) -> T {
                $term
            }
        }
    )+};
}

terms! {
    Deviation, true => |self, _, x, centre| x - centre;
    Square, false => |self, _, x, centre| (x - centre) * (x - centre);
    ScaledSquare, false => |self, _, x, scale| (x * scale) * (x * scale);
    Exp, true => |self, isa, x, centre| math::exp(isa, x - centre);
    Abs, false => |self, _, x, _| x.abs();
    Power(f64), true => |self, isa, x, _| math::pow(isa, x.abs(), T::of(self.0));
    UnlessNan, false => |self, _, x, _| if x.is_nan() { T::ZERO } else { x };
}

/// The elements of an array, grouped by the result that they go into.
pub struct Groups<'a> {
    pub array: &'a Array,
    pub dims: &'a [usize],
    kept: Sizes,
}

impl<'a> Groups<'a> {
    pub fn new(array: &'a Array, dims: &'a [usize]) -> Self {
        Self { array, dims, kept: (0..array.rank()).filter(|dim| !dims.contains(dim)).collect() }
    }

    /// The number of elements in each.
    pub fn size(&self) -> usize {
        self.dims.iter().map(|&dim| self.array.dims()[dim]).product()
    }

    /// The array with each group as a line along a last dim, if those are runs of `least` or more.
    pub fn as_runs(&self, least: usize) -> Option<Array> {
        let layout = self.array.layout();
        let size = self.size();
        if size < least || layout.numel() == 0 || !layout.permute(self.dims).is_dense() {
            return None;
        }
        let starts = layout.permute(&self.kept);
        let and = |sizes, last| shape::inserted(sizes, starts.rank(), last);
        let runs = Layout::new(and(starts.dims(), size), and(starts.strides(), 1), layout.offset());
        Some(self.array.with_layout(runs.expect("as many elements as the array")))
    }

    /// The array as a batch of matrices whose long rows are contiguous and whose columns are groups.
    fn as_columns(&self) -> Option<Array> {
        let layout = self.array.layout();
        // The kept dims before the reduced ones are the batch, unless they too are along the rows.
        let first = *self.dims.iter().min()?;
        let before = self.kept.iter().take_while(|&&dim| dim < first).count();
        [before, 0].into_iter().find_map(|outer| {
            let (outer, inner) = self.kept.split_at(outer);
            let count = |dims: &[usize]| dims.iter().map(|&dim| layout.dims()[dim]).product();
            let width: usize = count(inner);
            if width < LONG || layout.numel() == 0 {
                return None;
            }
            let mut order: Sizes = outer.iter().chain(self.dims).chain(inner).copied().collect();
            order[outer.len()..][..self.dims.len()].sort_unstable();
            let matrices = layout.permute(&order).reshape(&[count(outer), self.size(), width])?;
            (matrices.strides()[2] == 1).then(|| self.array.with_layout(matrices))
        })
    }

    /// The sum of `term` over each group, as `T`s. Without `centres`, each centre is 0.
    pub fn sum<T: Float, F: Term>(&self, term: F, centres: Option<&Array>) -> Result<Array> {
        let dims: Sizes = self.kept.iter().map(|&dim| self.array.dims()[dim]).collect();
        let listed = || match centres {
            Some(centres) => contiguous(centres, T::DTYPE),
            None => full(&dims, 0.into(), T::DTYPE),
        };
        if let Some(runs) = self.as_runs(if F::IS_STAGED { LONG } else { 2 }) {
            return sum_along::<T, F>(&runs, term, listed()?.as_slice().expect("packed as `T`s"));
        }
        if let Some(columns) = self.as_columns() {
            let sums =
                sum_down::<T>(&columns, term, listed()?.as_slice().expect("packed as `T`s"))?;
            return Ok(sums.with_layout(sums.layout().reshape(&dims).expect("row-major sums")));
        }
        let centres = centres.map(|centres| self.beside_elements(centres));
        let centres = centres.map_or(Input::Scalar(0.into()), Input::Owned);
        let map = Map::new([self.array.into(), centres], T::DTYPE);
        let terms = map!(map, isa, |x: T, centre: T| term.of(isa, x, centre))?;
        reduce(Reduction::Sum, &terms, self.dims, T::DTYPE)
    }

    /// For each group the `extreme` of its magnitudes, as `f64`, and rounded down to a power of two
    /// if dividing by it must be `exact`. It is 1 where that is 0 or not finite.
    pub fn units(&self, extreme: Reduction, exact: bool) -> Result<Array> {
        let sizes = reduce(extreme, &unary(Unary::Abs, self.array.into())?, self.dims, DType::F64)?;
        map!(Map::new([Input::Owned(sizes)], DType::F64), |size: f64| {
            let exponent = size.max(f64::MIN_POSITIVE).to_bits() & f64::INFINITY.to_bits();
            let unit = if exact { f64::from_bits(exponent) } else { size };
            if size > 0.0 && size.is_finite() { unit } else { 1.0 }
        })
    }

    /// The array as `f64`s, with each group divided by its unit.
    pub fn in_units(&self, units: &Array) -> Result<Array> {
        let units = Input::Owned(self.beside_elements(units));
        binary(Binary::Div, self.array.into(), units, DType::F64)
    }

    /// One value for each group, in a shape that broadcasts against the array.
    fn beside_elements(&self, values: &Array) -> Array {
        let reduced = (0..self.array.rank()).filter(|dim| self.dims.contains(dim));
        values.with_layout(reduced.fold(values.layout().clone(), |all, dim| all.unsqueeze(dim)))
    }
}

/// The sum of `term` over each line along the last dim.
fn sum_along<T: Float, F: Term>(runs: &Array, term: F, centres: &[T]) -> Result<Array> {
    sum_runs::<T, T>(runs, &|first, values, sums| {
        let len = values.len() / sums.len();
        let centres = &centres[first..][..sums.len()];
        if const { F::IS_STAGED } {
            let mut terms = vec![T::ZERO; len];
            for (line, sum) in sums.chunks_mut(1).enumerate() {
                let lanes = terms.iter_mut().zip(&values[line * len..]);
                let centre = centres[line];
                vectorize!(isa => for (out, &x) in lanes {
                    *out = term.of(isa, x, centre);
                });
                sum_lines(&terms, sum);
            }
        } else {
            vectorize!(isa => for (line, sum) in sums.iter_mut().enumerate() {
                let centre = centres[line];
                *sum = sum_of([&values[line * len..][..len]], |[x]| term.of(isa, x, centre));
            });
        }
    })
}

/// The sum of `term` down each column of a batch of matrices.
fn sum_down<T: Float>(matrices: &Array, term: impl Term, centres: &[T]) -> Result<Array> {
    let layout = matrices.layout();
    let &[batch, height, width] = matrices.dims() else {
        unreachable!("a batch of matrices has three dims")
    };
    let blocks = height.div_ceil(ROWS);
    let partial = Layout::contiguous(&[batch, blocks, width])?;
    let chunk = (GRAIN / height.min(ROWS)).max(width.min(BLOCK));
    let sums = build(T::DTYPE, partial, chunk, &|mut start, mut out: &mut [T]| {
        let mut scratch = Vec::new();
        while !out.is_empty() {
            let matrix = start / width / blocks;
            let block = start / width % blocks;
            let column = start % width;
            let len = out.len().min(width - column);
            let sums = out.split_off_mut(..len).expect("at most what is left");
            let centres = &centres[matrix * width + column..][..len];
            let corner = layout.position(&[matrix, 0, column])?;
            // Rows that must be staged, or that lie packed anyway, are read several at a time.
            let stride = layout.strides()[1];
            let is_apart = matrices.dtype() == T::DTYPE && stride != len;
            let together = if is_apart { 1 } else { BLOCK.div_ceil(len) };
            let end = height.min((block + 1) * ROWS);
            for first in (block * ROWS..end).step_by(together) {
                let rows = Side { len: together.min(end - first), stride };
                let cols = Side { len, stride: 1 };
                let part = Rectangle { position: corner + first * stride, rows, cols };
                for row in part.read(matrices, &mut scratch)?.chunks(len) {
                    let lanes = sums.iter_mut().zip(row).zip(centres);
                    vectorize!(isa => for ((sum, &x), &centre) in lanes {
                        *sum += term.of(isa, x, centre);
                    });
                }
            }
            start += len;
        }
        Ok(())
    })?;
    reduce(Reduction::Sum, &sums, &[1], T::DTYPE)
}

/// Gets the number of a first run and equally long pieces, one of it and of each next run, and
/// writes a sum for each piece. No piece is longer than [`BLOCK`].
pub type PieceSums<'a, T, S> = &'a (dyn Fn(usize, &[T], &mut [S]) + Sync);

/// The total, for each line along the last dim, of what `kernel` makes of its pieces.
pub fn sum_runs<T: Element, S: Element>(runs: &Array, kernel: PieceSums<T, S>) -> Result<Array> {
    let last = runs.rank() - 1;
    let len = runs.dims()[last];
    let lines = Lines::new(runs, last);
    let pieces = len.div_ceil(BLOCK);
    let layout = Layout::contiguous(&shape::replaced(runs.dims(), last, pieces))?;
    let sums = build(S::DTYPE, layout, GRAIN / len.min(BLOCK), &|start, sums| {
        let mut scratch = Vec::new();
        if pieces == 1 {
            kernel(start, lines.read(start..start + sums.len(), &mut scratch)?, sums);
            return Ok(());
        }
        for (index, sum) in (start..).zip(sums.chunks_mut(1)) {
            let run = index / pieces;
            let first = index % pieces * BLOCK;
            let piece = Rectangle::row(lines.position(run, first), BLOCK.min(len - first), 1);
            kernel(run, piece.read(runs, &mut scratch)?, sum);
        }
        Ok(())
    })?;
    reduce(Reduction::Sum, &sums, &[last], S::DTYPE)
}
