//! Reductions that sum a function of each element: variances, norms, log-sum-exps and counts.
//!
//! Where the elements behind a result are one long run of memory, their terms are summed as they
//! are computed. Elsewhere the terms are stored first, and left to [`reduce`].

use super::binary::{Binary, binary};
use super::copy::{contiguous, into_dtype};
use super::fold::{BLOCK, sum_of};
use super::reduce::{Reduction, reduce};
use super::unary::nan_to_num;
use crate::array::Array;
use crate::dtype::DType;
use crate::element::Element;
use crate::layout::Layout;
use crate::number::Float;
use crate::shape::{self, Sizes};
use crate::simd::Isa;
use crate::strided::lines::{Lines, Rectangle, build};
use crate::strided::{GRAIN, Input, Map, map};
use crate::{error::Result, math, vectorize, with_float};

/// The shortest run that is summed on its own. Shorter ones would leave the vectors part empty.
const LONG_RUN: usize = 32;

/// A function of an element and of the centre of its group.
trait Term: Copy + Sync {
    fn of<T: Float>(self, isa: impl Isa, x: T, centre: T) -> T;
}

macro_rules! terms {
    ($($name:ident $(($field:ty))? => |$self:ident, $isa:pat, $x:ident, $centre:pat_param| $term:expr;)+) => {$(
        #[derive(Clone, Copy)]
        struct $name $(($field))?;

        impl Term for $name {
            #[inline(always)]
            fn of<T: Float>($self, $isa: impl Isa, $x: T, $centre: T) -> T {
                $term
            }
        }
    )+};
}

terms! {
    Deviation => |self, _, x, centre| x - centre;
    Square => |self, _, x, centre| (x - centre) * (x - centre);
    Exp => |self, isa, x, centre| math::exp(isa, x - centre);
    Abs => |self, _, x, _| x.abs();
    Power(f64) => |self, isa, x, _| math::pow(isa, x.abs(), T::of(self.0));
    UnlessNan => |self, _, x, _| if x.is_nan() { T::ZERO } else { x };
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

    /// The array with each group as a line along a last dim, if those are long runs of memory.
    fn as_runs(&self) -> Option<Array> {
        let (layout, size) = (self.array.layout(), self.size());
        if size < LONG_RUN || layout.numel() == 0 || !layout.permute(self.dims).is_dense() {
            return None;
        }
        let starts = layout.permute(&self.kept);
        let and = |sizes, last| shape::inserted(sizes, starts.rank(), last);
        let runs = Layout::new(and(starts.dims(), size), and(starts.strides(), 1), layout.offset());
        Some(self.array.with_layout(runs.expect("as many elements as the array")))
    }

    /// The sum of `term` over each group, as `T`s. Without `centres`, each centre is 0.
    fn sum<T: Float>(&self, term: impl Term, centres: Option<&Array>) -> Result<Array> {
        let Some(runs) = self.as_runs() else {
            let centres = centres.map(|centres| self.beside_elements(centres));
            let centres = centres.map_or(Input::Scalar(0.into()), Input::Owned);
            let map = Map::new([self.array.into(), centres], T::DTYPE);
            let terms = map!(map, isa, |x: T, centre: T| term.of(isa, x, centre))?;
            return reduce(Reduction::Sum, &terms, self.dims, T::DTYPE);
        };
        let centres = centres.map(|centres| contiguous(centres, T::DTYPE)).transpose()?;
        let centres = centres.as_ref().and_then(Array::as_slice::<T>);
        sum_runs::<T, T>(&runs, &|first, values, sums| {
            let pieces = values.chunks(values.len() / sums.len());
            vectorize!(isa => for (run, (sum, piece)) in (first..).zip(sums.iter_mut().zip(pieces)) {
                let centre = centres.map_or(T::ZERO, |centres| centres[run]);
                *sum = sum_of([piece], #[inline(always)] |[x]| term.of(isa, x, centre));
            })
        })
    }

    /// One value for each group, in a shape that broadcasts against the array.
    fn beside_elements(&self, values: &Array) -> Array {
        let reduced = (0..self.array.rank()).filter(|dim| self.dims.contains(dim));
        values.with_layout(reduced.fold(values.layout().clone(), |all, dim| all.unsqueeze(dim)))
    }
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

/// The mean over `dims`, and the sum of squared deviations from it over `divisor`, both as `f64`.
///
/// Narrower floats can neither cancel nor overflow in that type.
pub fn mean_and_variance(x: &Array, dims: &[usize], divisor: f64) -> Result<(Array, Array)> {
    let groups = Groups::new(x, dims);
    let per_element = |sum| by_number(Binary::Div, sum, groups.size() as f64);
    let mut mean = per_element(reduce(Reduction::Sum, x, dims, DType::F64)?)?;
    if x.dtype() == DType::F64 {
        // The mean's own rounding error would count as spread, even among equal elements.
        let error = per_element(groups.sum::<f64>(Deviation, Some(&mean))?)?;
        mean = binary(Binary::Add, Input::Owned(mean), Input::Owned(error), DType::F64)?;
    }
    let squares = groups.sum::<f64>(Square, Some(&mean))?;
    Ok((mean, by_number(Binary::Div, squares, divisor)?))
}

/// `(Σ |x|^order)^(1 / order)` over `dims`, for a finite order other than 0.
pub fn norm(x: &Array, dims: &[usize], order: f64) -> Result<Array> {
    /// Above this, terms that underflowed in `f32` are too small to matter to the sum.
    const SAFE_FROM: f32 = 1e-24;

    let groups = Groups::new(x, dims);
    let sum_as = |dtype| {
        with_float!(dtype, T => match order {
            1.0 => groups.sum::<T>(Abs, None),
            2.0 => groups.sum::<T>(Square, None),
            _ => groups.sum::<T>(Power(order), None),
        })
    };
    let mut sums = sum_as(x.dtype())?;
    let is_doubtful = |&sum: &f32| sum < SAFE_FROM || sum == f32::INFINITY;
    if order != 1.0 && sums.buffer().as_slice().is_some_and(|sums| sums.iter().any(is_doubtful)) {
        sums = sum_as(DType::F64)?;
    }
    into_dtype(by_number(Binary::Pow, into_dtype(sums, DType::F64)?, 1.0 / order)?, x.dtype())
}

/// `ln(Σ exp(x))` over `dims`, as floats of `dtype`.
pub fn logsumexp(x: &Array, dims: &[usize], dtype: DType) -> Result<Array> {
    let shifts = nan_to_num(&reduce(Reduction::Max, x, dims, dtype)?, [0.0; 3])?;
    with_float!(dtype, T => {
        let sums = Groups::new(x, dims).sum::<T>(Exp, Some(&shifts))?;
        let map = Map::new([Input::Owned(sums), Input::Owned(shifts)], dtype);
        map!(map, isa, |sum: T, shift: T| math::ln(isa, sum) + shift)
    })
}

/// The sum over `dims` of the floats that are not NaN.
pub fn nansum(x: &Array, dims: &[usize]) -> Result<Array> {
    let sums = with_float!(x.dtype(), T => Groups::new(x, dims).sum::<T>(UnlessNan, None));
    into_dtype(sums?, x.dtype())
}

/// The number of elements over `dims` that are not zero, as `i64`.
pub fn count_nonzero(x: &Array, dims: &[usize]) -> Result<Array> {
    let Some(runs) = Groups::new(x, dims).as_runs() else {
        return reduce(Reduction::Sum, &into_dtype(x.clone(), DType::Bool)?, dims, DType::I64);
    };
    sum_runs::<bool, i64>(&runs, &|_, values, counts| {
        const { assert!(BLOCK <= u16::MAX as usize) };
        let pieces = values.chunks(values.len() / counts.len());
        vectorize!(_isa => for (count, piece) in counts.iter_mut().zip(pieces) {
            *count = piece.iter().fold(0u16, |count, &x| count.wrapping_add(x.into())).into();
        })
    })
}
