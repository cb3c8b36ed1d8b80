//! Softmax and log-softmax along one dim, with their gradients.
//!
//! Each works on a block of lines at a time. The exponentials of a whole block are one loop, so
//! that lines of ten classes fill the vectors as well as long ones do.

use super::binary::{Binary, binary};
use super::fold::{largest, sum_lines, sum_of};
use super::reduce::{Reduction, reduce};
use super::unary::{Elementary, elementary};
use crate::array::Array;
use crate::dtype::DType;
use crate::layout::Layout;
use crate::memory::ALIGN;
use crate::number::Float;
use crate::simd::Isa;
use crate::simd::access::prefetch;
use crate::strided::lines::{Lines, Room, build, map_lines, write_lines};
use crate::strided::{GRAIN, Input, Map, map};
use crate::{error::Result, math, shape, vectorize, with_float};
use smallvec::{SmallVec, smallvec};

/// The elements in a block, which passes over it should find in L1.
pub(super) const LINE_GRAIN: usize = 4096;

/// The fewest elements in a row of memory that make it worth following.
const LONG_ROW: usize = 64;

/// The exponentials between two prefetches of the next block.
const PIECE: usize = 64;

/// A number for each line of a block.
type PerLine<T> = SmallVec<[T; 64]>;

/// For each line of a block, its maximum and the sum of `exp(x - max)`.
pub(super) struct Normalizers<T> {
    pub maxima: PerLine<T>,
    pub sums: PerLine<T>,
}

/// Writes `exp(x - max)` to all of `out`, for each line of `len`.
pub(super) fn shifted_exp<'a, T: Float>(
    x: &[T],
    len: usize,
    out: &'a mut Room<T>,
) -> (&'a mut [T], Normalizers<T>) {
    assert!(out.len() == x.len() && x.len().is_multiple_of(len));
    let zeros = || smallvec![T::ZERO; x.len() / len];
    let mut per_line = Normalizers { maxima: zeros(), sums: zeros() };
    let maxima = &mut per_line.maxima[..];
    let exps = vectorize!(isa => {
        let out = out;
        for (line, max) in maxima.iter_mut().enumerate() {
            let x = &x[line * len..][..len];
            *max = largest(x);
            for (out, &x) in out[line * len..].iter_mut().zip(x) {
                out.write(x - *max);
            }
        }
        // SAFETY: the lines cover it.
        let exps = unsafe { out.assume_init_mut() };
        exp_in_place(isa, exps, x.as_ptr_range().end);
        exps
    });
    sum_lines(exps, &mut per_line.sums);
    (exps, per_line)
}

/// The next block arrives meanwhile: `next_input`, and the memory behind `out`.
#[inline(always)]
fn exp_in_place<T: Float>(isa: impl Isa, out: &mut [T], next_input: *const T) {
    let next_output = out.as_ptr_range().end;
    let (pieces, rest) = out.as_chunks_mut::<PIECE>();
    for (nth, piece) in pieces.iter_mut().enumerate() {
        for line in 0..size_of_val(piece) / ALIGN {
            let offset = nth * size_of_val(piece) + line * ALIGN;
            prefetch::<2>(next_input.wrapping_byte_add(offset).cast());
            prefetch::<2>(next_output.wrapping_byte_add(offset).cast());
        }
        for out in piece {
            *out = math::exp_nonpositive(isa, *out);
        }
    }
    for out in rest {
        *out = math::exp_nonpositive(isa, *out);
    }
}

/// Whether the lines along `dim` run across long rows of memory, as the channels of row-major
/// images do. Passes along those rows then beat gathering each line.
pub(super) fn lies_across(x: &Array, dim: usize) -> bool {
    let is_wide = x.layout().strides()[dim] >= LONG_ROW && x.dims()[dim] > 1;
    is_wide && x.numel() > 0 && x.layout().is_dense()
}

/// What a softmax is made of. The maximum and the sum keep the dim, with size 1.
pub(super) struct Shifted {
    pub max: Array,
    /// `exp(x - max)`
    pub exps: Array,
    pub sum: Array,
}

/// For an `x` that [`lies_across`].
pub(super) fn shifted_exp_across<T: Float>(x: &Array, dim: usize) -> Result<Shifted> {
    let along = |op, x: &Array| {
        reduce(op, x, &[dim], T::DTYPE)
            .map(|result| result.with_layout(result.layout().unsqueeze(dim)))
    };
    let max = along(Reduction::Max, x)?;
    let shifted = Map::new([x.into(), (&max).into()], T::DTYPE).costly();
    let exps = map!(shifted, isa, |x: T, max: T| math::exp_nonpositive(isa, x - max))?;
    let sum = along(Reduction::Sum, &exps)?;
    Ok(Shifted { max, exps, sum })
}

/// The softmax along `dim`, as `dtype`.
pub fn softmax(x: &Array, dim: usize, dtype: DType) -> Result<Array> {
    if lies_across(x, dim) {
        let Shifted { exps, sum, .. } = with_float!(dtype, T => shifted_exp_across::<T>(x, dim))?;
        return binary(Binary::Div, Input::Owned(exps), (&sum).into(), dtype);
    }
    let len = x.dims()[dim];
    with_float!(dtype, T => {
        let block = |_, [x]: [&[T]; 1], out: &mut Room<T>| {
            let (out, Normalizers { ref sums, .. }) = shifted_exp(x, len, out);
            vectorize!(for (line, sum) in sums.iter().enumerate() {
                let scale = 1.0 / sum;
                out[line * len..][..len].iter_mut().for_each(|out| *out *= scale);
            })
        };
        // SAFETY: `shifted_exp` writes all of a block.
        unsafe { write_lines([x], dim, dtype, LINE_GRAIN, &block) }
    })
}

/// The logarithm of the softmax along `dim`, as `dtype`.
pub fn log_softmax(x: &Array, dim: usize, dtype: DType) -> Result<Array> {
    if lies_across(x, dim) {
        return with_float!(dtype, T => {
            let Shifted { max, sum, .. } = shifted_exp_across::<T>(x, dim)?;
            let log_sum = elementary(Elementary::Log, Input::Owned(sum))?;
            let map = Map::new([x, &max, &log_sum].map(Input::from), dtype);
            map!(map, |x: T, max: T, log_sum: T| x - max - log_sum)
        });
    }
    let len = x.dims()[dim];
    with_float!(dtype, T => {
        let block = |_, [x]: [&[T]; 1], out: &mut Room<T>| {
            let (out, mut per_line) = shifted_exp(x, len, out);
            let maxima = &per_line.maxima[..];
            let log_sums = &mut per_line.sums[..];
            vectorize!(isa => {
                for sum in &mut *log_sums {
                    *sum = math::ln(isa, *sum);
                }
                for (line, (x, out)) in x.chunks(len).zip(out.chunks_mut(len)).enumerate() {
                    // Adding the two first would lose the small one beside a large maximum.
                    let max = maxima[line];
                    let log_sum = log_sums[line];
                    out.iter_mut().zip(x).for_each(|(out, &x)| *out = x - max - log_sum);
                }
            })
        };
        // SAFETY: `shifted_exp` writes all of a block.
        unsafe { write_lines([x], dim, dtype, LINE_GRAIN, &block) }
    })
}

/// The gradient of the input of a [`softmax`] that gave `y`.
pub fn softmax_backward(grad: &Array, y: &Array, dim: usize) -> Result<Array> {
    let len = y.dims()[dim];
    with_float!(y.dtype(), T => map_lines::<T, 2>([grad, y], dim, y.dtype(), LINE_GRAIN, &|_, [grad, y], out| {
        vectorize!(for line in 0..y.len() / len {
            let start = line * len;
            let grad = &grad[start..][..len];
            let y = &y[start..][..len];
            let out = &mut out[start..][..len];
            let mean = sum_of([grad, y], |[g, y]| g * y);
            for i in 0..len {
                out[i] = y[i] * (grad[i] - mean);
            }
        })
    }))
}

/// The gradient of the input of a [`log_softmax`] that gave `y`.
pub fn log_softmax_backward(grad: &Array, y: &Array, dim: usize) -> Result<Array> {
    let len = y.dims()[dim];
    with_float!(y.dtype(), T => map_lines::<T, 2>([grad, y], dim, y.dtype(), LINE_GRAIN, &|_, [grad, y], out| {
        exp_into(y, out);
        let totals: &mut PerLine<T> = &mut smallvec![0.0; grad.len() / len];
        sum_lines(grad, totals);
        vectorize!(for (line, &total) in totals.iter().enumerate() {
            let lanes = out[line * len..][..len].iter_mut().zip(&grad[line * len..]);
            lanes.for_each(|(out, &g)| *out = g - *out * total);
        })
    }))
}

fn exp_into<T: Float>(x: &[T], out: &mut [T]) {
    vectorize!(isa => for (out, &x) in out.iter_mut().zip(x) {
        *out = math::exp(isa, x);
    });
}

/// `scale` times the element of each line along `dim` that `classes` names, and 0 for a class of
/// `ignored`. There is one class for each line, and all others are in range.
pub fn pick(x: &Array, dim: usize, classes: &[i64], ignored: i64, scale: f64) -> Result<Array> {
    let lines = Lines::new(x, dim);
    let layout = Layout::contiguous(&shape::without(x.dims(), dim))?;
    with_float!(x.dtype(), T => build(x.dtype(), layout, GRAIN, &|start, out: &mut [T]| {
        for (line, out) in (start..).zip(out).filter(|&(line, _)| classes[line] != ignored) {
            *out = scale as T * x.read::<T>(lines.position(line, classes[line] as usize));
        }
        Ok(())
    }))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{Rng, at_every_level, values};

    #[test]
    fn softmax_and_its_gradient_match_plain_loops() {
        let mut rng = Rng::new(30);
        at_every_level(|| {
            for len in (1..70).chain([257, 4099, 9001]) {
                let mut dims = vec![1 + rng.below(3), 1 + rng.below(4)];
                let dim = rng.below(3);
                dims[1] *= rng.pick(&[1, 1, if len < 300 { 33 } else { 1 }]);
                dims.insert(dim, len);
                let x = rng.array(DType::F32, &dims, 5.0);
                let grad = rng.array(DType::F32, &dims, 1.0);
                let lines = |array: &Array| {
                    let order: Vec<usize> =
                        (0..3).filter(|&other| other != dim).chain([dim]).collect();
                    values::<f64>(&array.with_layout(array.layout().permute(&order)))
                };
                let y = softmax(&x, dim, DType::F32).unwrap();
                let log_y = log_softmax(&x, dim, DType::F32).unwrap();
                let dx = lines(&softmax_backward(&grad, &y, dim).unwrap());
                let log_dx = lines(&log_softmax_backward(&grad, &log_y, dim).unwrap());
                let x = lines(&x);
                let grad = lines(&grad);
                let y = lines(&y);
                let log_y = lines(&log_y);
                for line in (0..x.len()).step_by(len).map(|start| start..start + len) {
                    let sum: f64 = x[line.clone()].iter().map(|x| x.exp()).sum();
                    let mean: f64 = line.clone().map(|i| grad[i] * x[i].exp() / sum).sum();
                    let total: f64 = grad[line.clone()].iter().sum();
                    for i in line {
                        let p = x[i].exp() / sum;
                        assert!((y[i] / p - 1.0).abs() < 2e-6 && (log_y[i] - p.ln()).abs() < 3e-6);
                        assert!((dx[i] - p * (grad[i] - mean)).abs() < 1e-6);
                        assert!((log_dx[i] - (grad[i] - p * total)).abs() < 1e-5);
                    }
                }
            }
        });
    }
}
