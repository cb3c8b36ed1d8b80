//! Reductions that sum a function of each element: variances, norms, log-sum-exps and counts.
//!
//! Where the elements behind a result are a run of memory or a column of a matrix, their terms are
//! summed as they are computed. Elsewhere the terms are stored first, and left to [`reduce`].
//!
//! A result that fits is not lost to an overflow or underflow on the way. The quick sums come first,
//! and only where they show the signs of one is the work done again, in `f64` or in other units.

use super::binary::{Binary, binary};
use super::copy::{contiguous, full, into_dtype};
use super::fold::{BLOCK, sum_lines, sum_of};
use super::reduce::{Reduction, reduce};
use super::unary::{Unary, nan_to_num, unary};
use crate::array::Array;
use crate::dtype::DType;
use crate::element::{Cast, Element};
use crate::layout::Layout;
use crate::number::Float;
use crate::shape::{self, Sizes};
use crate::simd::Isa;
use crate::strided::lines::{Lines, Rectangle, build};
use crate::strided::{GRAIN, Input, Map, map};
use crate::{error::Result, math, vectorize, with_float};
use std::ops::Range;

/// The fewest elements that fill the vectors: of a row, and of a run whose terms are staged.
const LONG: usize = 32;

/// The rows whose terms are added one after the other, before the sums are combined as a tree.
const ROWS: usize = 64;

/// The sums of `f32` powers that neither overflowed nor miss terms that underflowed.
const SAFE_IN_F32: Range<f64> = 1e-24..f64::INFINITY;

/// The same for `f64`.
const SAFE_IN_F64: Range<f64> = 1e-280..f64::INFINITY;

/// No sum of floats overflows in units of this, since none has as many terms.
pub const HEADROOM: f64 = (1u128 << 64) as f64;

/// A function of an element and of the centre of its group.
trait Term: Copy + Sync {
    /// Whether it has a loop of its own before the sum: it is too large to vectorise inside a fold,
    /// or too rare to repay compiling one.
    const IS_STAGED: bool;

    fn of<T: Float>(self, isa: impl Isa, x: T, centre: T) -> T;
}

macro_rules! terms {
    ($($name:ident $(($field:ty))?, $staged:literal => |$self:ident, $isa:pat, $x:ident, $centre:pat_param| $term:expr;)+) => {$(
        #[derive(Clone, Copy)]
        struct $name $(($field))?;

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
    Exp, true => |self, isa, x, centre| math::exp(isa, x - centre);
    Abs, false => |self, _, x, _| x.abs();
    Power(f64), true => |self, isa, x, _| math::pow(isa, x.abs(), T::of(self.0));
    UnlessNan, true => |self, _, x, _| if x.is_nan() { T::ZERO } else { x };
}

/// The elements of an array, grouped by the result that they go into.
struct Groups<'a> {
    array: &'a Array,
    dims: &'a [usize],
    kept: Sizes,
}

impl<'a> Groups<'a> {
    fn new(array: &'a Array, dims: &'a [usize]) -> Self {
        Self { array, dims, kept: (0..array.rank()).filter(|dim| !dims.contains(dim)).collect() }
    }

    /// The number of elements in each.
    fn size(&self) -> usize {
        self.dims.iter().map(|&dim| self.array.dims()[dim]).product()
    }

    /// The array with each group as a line along a last dim, if those are runs of `least` or more.
    fn as_runs(&self, least: usize) -> Option<Array> {
        let (layout, size) = (self.array.layout(), self.size());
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
        let (first, last) = (*self.dims.iter().min()?, *self.dims.iter().max()?);
        let (dims, size) = (self.array.dims(), self.size());
        let (batch, width) = (dims[..first].iter().product(), dims[last + 1..].iter().product());
        if last - first >= self.dims.len() || width < LONG || self.array.numel() == 0 {
            return None;
        }
        let layout = self.array.layout().reshape(&[batch, size, width])?;
        (layout.strides()[2] == 1).then(|| self.array.with_layout(layout))
    }

    /// The sum of `term` over each group, as `T`s. Without `centres`, each centre is 0.
    fn sum<T: Float, F: Term>(&self, term: F, centres: Option<&Array>) -> Result<Array> {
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
    fn units(&self, extreme: Reduction, exact: bool) -> Result<Array> {
        let sizes = reduce(extreme, &unary(Unary::Abs, self.array.into())?, self.dims, DType::F64)?;
        map!(Map::new([Input::Owned(sizes)], DType::F64), |size: f64| {
            let exponent = size.max(f64::MIN_POSITIVE).to_bits() & f64::INFINITY.to_bits();
            let unit = if exact { f64::from_bits(exponent) } else { size };
            if size > 0.0 && size.is_finite() { unit } else { 1.0 }
        })
    }

    /// The array as `f64`s, with each group divided by its unit.
    fn in_units(&self, units: &Array) -> Result<Array> {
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
                let (lanes, centre) = (terms.iter_mut().zip(&values[line * len..]), centres[line]);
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
    let (&[batch, height, width], layout) = (matrices.dims(), matrices.layout()) else {
        unreachable!("a batch of matrices has three dims")
    };
    let bands = height.div_ceil(ROWS);
    let partial = Layout::contiguous(&[batch, bands, width])?;
    let chunk = (GRAIN / height.min(ROWS)).max(width.min(BLOCK));
    let sums = build(T::DTYPE, partial, chunk, &|mut start, mut out: &mut [T]| {
        let mut scratch = Vec::new();
        while !out.is_empty() {
            let (matrix, band, column) =
                (start / width / bands, start / width % bands, start % width);
            let len = out.len().min(width - column);
            let sums = out.split_off_mut(..len).expect("at most what is left");
            let centres = &centres[matrix * width + column..][..len];
            let corner = layout.position(&[matrix, 0, column])?;
            for row in band * ROWS..height.min((band + 1) * ROWS) {
                let position = corner + row * layout.strides()[1];
                let row = Rectangle { position, rows: (1, 0), cols: (len, 1) };
                let lanes = sums.iter_mut().zip(row.read(matrices, &mut scratch)?).zip(centres);
                vectorize!(isa => for ((sum, &x), &centre) in lanes {
                    *sum += term.of(isa, x, centre);
                });
            }
            start += len;
        }
        Ok(())
    })?;
    reduce(Reduction::Sum, &sums, &[1], T::DTYPE)
}

/// Gets the number of a first run and equally long pieces, one of it and of each next run, and
/// writes a sum for each piece. No piece is longer than [`BLOCK`].
type PieceSums<'a, T, S> = &'a (dyn Fn(usize, &[T], &mut [S]) + Sync);

/// The total, for each line along the last dim, of what `kernel` makes of its pieces.
fn sum_runs<T: Element, S: Element>(runs: &Array, kernel: PieceSums<T, S>) -> Result<Array> {
    let last = runs.rank() - 1;
    let (len, lines) = (runs.dims()[last], Lines::new(runs, last));
    let pieces = len.div_ceil(BLOCK);
    let layout = Layout::contiguous(&shape::replaced(runs.dims(), last, pieces))?;
    let sums = build(S::DTYPE, layout, GRAIN / len.min(BLOCK), &|start, sums| {
        let mut scratch = Vec::new();
        if pieces == 1 {
            kernel(start, lines.read(start..start + sums.len(), &mut scratch)?, sums);
            return Ok(());
        }
        for (index, sum) in (start..).zip(sums.chunks_mut(1)) {
            let (run, first) = (index / pieces, index % pieces * BLOCK);
            let cols = (BLOCK.min(len - first), 1);
            let piece = Rectangle { position: lines.position(run, first), rows: (1, 0), cols };
            kernel(run, piece.read(runs, &mut scratch)?, sum);
        }
        Ok(())
    })?;
    reduce(Reduction::Sum, &sums, &[last], S::DTYPE)
}

fn by_number(op: Binary, x: Array, number: f64) -> Result<Array> {
    let dtype = x.dtype();
    binary(op, Input::Owned(x), Input::Scalar(number.into()), dtype)
}

fn times(x: Array, factors: &Array) -> Result<Array> {
    binary(Binary::Mul, Input::Owned(x), factors.into(), DType::F64)
}

/// Whether `test` holds for one of a reduction's `results`, which are `f32` or `f64`.
#[inline]
pub fn any(results: &Array, test: impl Fn(f64) -> bool) -> bool {
    with_float!(results.dtype(), T => {
        let results = results.buffer().as_slice::<T>().expect("results in a computing type");
        results.iter().fold(false, |found, &result| found | test(result.cast()))
    })
}

/// Whether one of a reduction's `results` may be infinite or NaN. It errs only towards yes.
#[inline]
pub fn may_have_overflowed(results: &Array) -> Result<bool> {
    // Of many results, the total tells as much, and all threads work on that.
    const FEW: usize = 256;
    let is_lost = |result: f64| !result.is_finite();
    if results.numel() <= FEW {
        return Ok(any(results, is_lost));
    }
    let all: Sizes = (0..results.rank()).collect();
    Ok(any(&reduce(Reduction::Sum, results, &all, results.dtype())?, is_lost))
}

/// The sum of floats over `dims`, divided by `divisor`, in the type that they compute in.
pub fn divided_sum(x: &Array, dims: &[usize], divisor: f64) -> Result<Array> {
    let sums = reduce(Reduction::Sum, x, dims, x.dtype())?;
    let quick = if divisor == 1.0 { sums } else { by_number(Binary::Div, sums, divisor)? };
    if !may_have_overflowed(&quick)? {
        return Ok(quick);
    }
    let (terms, unit) = match x.dtype() {
        DType::F64 => (by_number(Binary::Div, x.clone(), HEADROOM)?, HEADROOM),
        _ => (x.clone(), 1.0),
    };
    let sums = reduce(Reduction::Sum, &terms, dims, DType::F64)?;
    let dtype = quick.dtype();
    map!(Map::new([Input::Owned(quick), Input::Owned(sums)], dtype), |quick: f64, sum: f64| {
        if quick.is_finite() { quick } else { sum / divisor * unit }
    })
}

/// The product of floats over `dims`, in the type that they compute in.
pub fn product(x: &Array, dims: &[usize]) -> Result<Array> {
    let quick = reduce(Reduction::Prod, x, dims, x.dtype())?;
    if x.dtype() == DType::F64 || !any(&quick, |product| !(product as f32).is_normal()) {
        return Ok(quick);
    }
    into_dtype(reduce(Reduction::Prod, x, dims, DType::F64)?, DType::F32)
}

/// The mean over `dims`, and the sum of squared deviations from it over `divisor` or the `root` of
/// that, both as `f64`.
///
/// Narrower floats can neither cancel nor overflow in that type.
pub fn mean_and_spread(
    x: &Array,
    dims: &[usize],
    divisor: f64,
    root: bool,
) -> Result<(Array, Array)> {
    let spread = |squares| {
        let variance = by_number(Binary::Div, squares, divisor)?;
        if root { by_number(Binary::Pow, variance, 0.5) } else { Ok(variance) }
    };
    let groups = Groups::new(x, dims);
    let (mean, squares) = mean_and_squares(&groups)?;
    if x.dtype() != DType::F64 || !any(&squares, |sum| !SAFE_IN_F64.contains(&sum)) {
        return Ok((mean, spread(squares)?));
    }
    let units = groups.units(Reduction::Max, true)?;
    let (mean, squares) = mean_and_squares(&Groups::new(&groups.in_units(&units)?, dims))?;
    let spread = times(spread(squares)?, &units)?;
    Ok((times(mean, &units)?, if root { spread } else { times(spread, &units)? }))
}

/// The mean of each group, and the sum of squared deviations from it.
fn mean_and_squares(groups: &Groups) -> Result<(Array, Array)> {
    let per_element = |sum| by_number(Binary::Div, sum, groups.size() as f64);
    let mut mean = per_element(reduce(Reduction::Sum, groups.array, groups.dims, DType::F64)?)?;
    if groups.array.dtype() == DType::F64 {
        // The mean's own rounding error would count as spread, even among equal elements.
        let error = per_element(groups.sum::<f64, _>(Deviation, Some(&mean))?)?;
        mean = binary(Binary::Add, Input::Owned(mean), Input::Owned(error), DType::F64)?;
    }
    let squares = groups.sum::<f64, _>(Square, Some(&mean))?;
    Ok((mean, squares))
}

/// `(Σ |x|^order)^(1 / order)` over `dims`, for a finite order other than 0, in the type that `x`
/// computes in.
pub fn norm(x: &Array, dims: &[usize], order: f64) -> Result<Array> {
    let sum_as = |groups: &Groups, dtype| {
        with_float!(dtype, T => match order {
            1.0 => groups.sum::<T, _>(Abs, None),
            2.0 => groups.sum::<T, _>(Square, None),
            _ => groups.sum::<T, _>(Power(order), None),
        })
    };
    let root = |sums| {
        // A rounded exponent would cost as many digits as the sum's logarithm has.
        let sums = if order == 2.0 { sums } else { into_dtype(sums, DType::F64)? };
        by_number(Binary::Pow, sums, 1.0 / order)
    };
    let groups = Groups::new(x, dims);
    let mut sums = sum_as(&groups, x.dtype())?;
    let wide = sums.dtype();
    if order == 1.0 {
        return Ok(sums);
    }
    if wide == DType::F32 && any(&sums, |sum| !SAFE_IN_F32.contains(&sum)) {
        sums = sum_as(&groups, DType::F64)?;
    }
    // The square of any `f32` is safe in `f64`.
    let is_settled = wide == DType::F32 && order == 2.0;
    if is_settled || !any(&sums, |sum| !SAFE_IN_F64.contains(&sum)) {
        return into_dtype(root(sums)?, wide);
    }
    // In these units the largest term is 1, or for squares at least 1 and below 4.
    let extreme = if order > 0.0 { Reduction::Max } else { Reduction::Min };
    let units = groups.units(extreme, order == 2.0)?;
    let sums = sum_as(&Groups::new(&groups.in_units(&units)?, dims), DType::F64)?;
    into_dtype(times(root(sums)?, &units)?, wide)
}

/// `ln(Σ exp(x))` over `dims`, as floats of `dtype`.
pub fn logsumexp(x: &Array, dims: &[usize], dtype: DType) -> Result<Array> {
    let shifts = nan_to_num(&reduce(Reduction::Max, x, dims, dtype)?, [0.0; 3])?;
    with_float!(dtype, T => {
        let sums = Groups::new(x, dims).sum::<T, _>(Exp, Some(&shifts))?;
        let map = Map::new([Input::Owned(sums), Input::Owned(shifts)], dtype);
        map!(map, isa, |sum: T, shift: T| math::ln(isa, sum) + shift)
    })
}

/// The sum over `dims` of the floats that are not NaN.
pub fn nansum(x: &Array, dims: &[usize]) -> Result<Array> {
    let mut sums = with_float!(x.dtype(), T => Groups::new(x, dims).sum::<T, _>(UnlessNan, None))?;
    if may_have_overflowed(&sums)? {
        sums = divided_sum(&nan_to_num(x, [0.0, f64::INFINITY, f64::NEG_INFINITY])?, dims, 1.0)?;
    }
    into_dtype(sums, x.dtype())
}

/// The number of elements over `dims` that are not zero, as `i64`.
pub fn count_nonzero(x: &Array, dims: &[usize]) -> Result<Array> {
    let Some(runs) = Groups::new(x, dims).as_runs(LONG) else {
        return reduce(Reduction::Sum, &into_dtype(x.clone(), DType::Bool)?, dims, DType::I64);
    };
    sum_runs::<bool, i64>(&runs, &|_, values, counts| {
        const { assert!(BLOCK <= u16::MAX as usize) };
        let pieces = values.chunks(values.len() / counts.len());
        vectorize!(for (count, piece) in counts.iter_mut().zip(pieces) {
            *count = piece.iter().fold(0u16, |count, &x| count.wrapping_add(x.into())).into();
        })
    })
}
