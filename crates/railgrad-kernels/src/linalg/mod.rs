//! Solves and factorisations of batches of `f64` matrices.
//!
//! faer works on one matrix on one thread, and the batch goes over the pool, so results do not
//! depend on the thread count. It is instantiated for `f64` alone, as it is slow to compile.

mod factors;

use crate::array::Array;
use crate::dtype::DType;
use crate::error::{ErrorKind, Result};
use crate::ops::copy;
use crate::shape::{self, Sizes};
use crate::{ensure, error, threads};
use factors::{Lu, Svd, copied, full, identity, product_of, scaled};
use faer::{Mat, MatRef};
use std::sync::Mutex;

/// Multiplications in one block of a batch: fewer spread better, and more cost less to hand out.
const BLOCK_WORK: usize = 1 << 14;
/// What setting up one factorisation costs, in multiplications.
const SETUP_WORK: usize = 1 << 9;

/// Several results for each matrix of a batch, side by side along the last dim of one array.
pub struct Packed<const N: usize> {
    /// The batch dims, and one more that holds each result in row-major order.
    pub values: Array,
    /// The shape of each result, without the batch dims.
    pub shapes: [Sizes; N],
}

/// What a solve does about a singular matrix.
#[derive(Clone, Copy, PartialEq)]
pub enum Singular {
    /// It fails.
    Refuse,
    /// It divides all the same, as a gradient does.
    Divide,
}

/// The `x` of `a @ x = b`, for square `a` and a `b` of the same batch dims.
pub fn solve(a: &Array, b: &Array, singular: Singular) -> Result<Array> {
    let solved = each([a, b], [&b.dims()[b.rank() - 2..]], &|[a, b]| {
        let lu = Lu::new(a)?;
        ensure!(singular == Singular::Divide || !lu.is_singular(), Value, "is singular");
        Ok([lu.solve(copied(b)?)?])
    })?;
    Array::from_buffer(solved.values.into_parts().0, b.dims())
}

/// The determinant.
pub fn det(a: &Array) -> Result<Packed<1>> {
    each([a], [&[]], &|[a]| Ok([number(Lu::new(a)?.det())?]))
}

/// The determinant's sign, and the logarithm of its magnitude.
pub fn slogdet(a: &Array) -> Result<Packed<2>> {
    each([a], [&[], &[]], &|[a]| {
        let [sign, log] = Lu::new(a)?.slogdet();
        Ok([number(sign)?, number(log)?])
    })
}

/// The matrix of cofactors, which is the gradient of the determinant at any rank.
pub fn cofactors(a: &Array) -> Result<Packed<1>> {
    let [n, _] = matrix_dims(a);
    each([a], [&[n, n]], &|[a]| {
        let lu = Lu::new(a)?;
        if !(lu.is_singular() && a.is_all_finite()) {
            return Ok([scaled(lu.solve(identity(n, n)?)?.transpose(), lu.det())?]);
        }
        let svd = Svd::new(a, false)?;
        let s = svd.values();
        let sign = (Lu::new(svd.u.as_ref())?.det() * Lu::new(svd.v.as_ref())?.det()).signum();
        let others = |j: usize| product_of(s[..j].iter().chain(&s[j + 1..]).copied());
        Ok([factors::weighted_product(&svd.u, |j| sign * others(j), &svd.v)?])
    })
}

/// A matrix `e` of the least rank that makes `a + t * e` regular for `t` of the order of 1, and that
/// rank. It is zero where `a` is regular.
pub fn complement(a: &Array) -> Result<Packed<2>> {
    let [n, _] = matrix_dims(a);
    each([a], [&[n, n], &[]], &|[a]| {
        if !(Lu::new(a)?.is_singular() && a.is_all_finite()) {
            return Ok([full(n, n, 0.0)?, number(0.0)?]);
        }
        let svd = Svd::new(a, false)?;
        let rank = svd.rank(n as f64 * f64::EPSILON).min(n - 1);
        let size = svd.values()[..rank].last().copied().unwrap_or(1.0);
        let weight = |j| if j < rank { 0.0 } else { size };
        Ok([factors::weighted_product(&svd.u, weight, &svd.v)?, number((n - rank) as f64)?])
    })
}

/// The lower triangular `l` of `a = l @ lᵀ`, from the lower triangle of `a`.
pub fn cholesky(a: &Array) -> Result<Packed<1>> {
    each([a], [&matrix_dims(a)], &|[a]| Ok([factors::cholesky(a)?]))
}

/// `q` and `r`; `q` is square if `complete`.
pub fn qr(a: &Array, complete: bool) -> Result<Packed<2>> {
    let [m, n] = matrix_dims(a);
    let k = if complete { m } else { m.min(n) };
    each([a], [&[m, k], &[k, n]], &|[a]| factors::qr(a, k))
}

/// `u`, the falling singular values, and `vᵀ`; both are square if `full`.
pub fn svd(a: &Array, full: bool) -> Result<Packed<3>> {
    let [m, n] = matrix_dims(a);
    let k = m.min(n);
    let [left, right] = if full { [m, n] } else { [k, k] };
    each([a], [&[m, left], &[k], &[right, n]], &|[a]| {
        let Svd { u, s, v } = Svd::new(a, full)?;
        Ok([u, s, copied(v.transpose())?])
    })
}

/// The rising eigenvalues and the eigenvectors, from the lower triangle of a symmetric `a`.
pub fn eigh(a: &Array) -> Result<Packed<2>> {
    let [n, _] = matrix_dims(a);
    each([a], [&[n], &[n, n]], &|[a]| factors::eigh(a))
}

/// The pseudoinverse and the rank. Singular values up to `rcond` times the largest count as zero.
pub fn pinv(a: &Array, rcond: f64) -> Result<Packed<2>> {
    let [m, n] = matrix_dims(a);
    each([a], [&[n, m], &[]], &|[a]| {
        // The other side of an empty matrix may be too long to walk.
        if m.min(n) == 0 {
            return Ok([Mat::new(), number(0.0)?]);
        }
        let svd = Svd::new(a, false)?;
        let rank = svd.rank(rcond);
        let weight = |j| if j < rank { 1.0 / svd.values()[j] } else { 0.0 };
        Ok([factors::weighted_product(&svd.v, weight, &svd.u)?, number(rank as f64)?])
    })
}

fn matrix_dims(a: &Array) -> [usize; 2] {
    *a.dims().last_chunk().expect("at least two dims")
}

fn number(value: f64) -> Result<Mat<f64>> {
    full(1, 1, value)
}

type Work<'a, const I: usize, const N: usize> =
    &'a (dyn Fn([MatRef<f64>; I]) -> Result<[Mat<f64>; N]> + Sync);

/// Runs `work` on each matrix of `inputs`, which have the same batch dims. Of several failures, the
/// one that is first in the batch is reported.
fn each<const I: usize, const N: usize>(
    inputs: [&Array; I],
    shapes: [&[usize]; N],
    work: Work<I, N>,
) -> Result<Packed<N>> {
    let batch = &inputs[0].dims()[..inputs[0].rank() - 2];
    let mut width = 0usize;
    for dims in shapes {
        width = width.saturating_add(shape::count(dims)?);
    }
    let mut values = copy::full(&shape::inserted(batch, batch.len(), width), 0.into(), DType::F64)?;
    let shapes = shapes.map(|dims| dims.iter().copied().collect());
    if values.numel() == 0 {
        return Ok(Packed { values, shapes });
    }
    let row_major = inputs.iter().map(|&input| match input.as_slice::<f64>() {
        Some(_) => Ok(input.clone()),
        None => copy::contiguous(input, DType::F64),
    });
    let row_major = row_major.collect::<Result<Vec<_>>>()?;

    let [m, n] = matrix_dims(inputs[0]);
    let cost = (m * n + width).saturating_mul(m.min(n));
    let grain = (BLOCK_WORK / cost.saturating_add(SETUP_WORK)).max(1) * width;
    let failures = Mutex::new(Vec::new());
    threads::for_each_chunk(values.as_mut_slice().expect("a new array"), grain, |start, block| {
        for (nth, target) in (start / width..).zip(block.chunks_exact_mut(width)) {
            let matrices = std::array::from_fn(|input| {
                let [m, n] = matrix_dims(inputs[input]);
                let all: &[f64] = row_major[input].as_slice().expect("a row-major f64 array");
                MatRef::from_row_major_slice(&all[nth * m * n..][..m * n], m, n)
            });
            match work(matrices) {
                Ok(results) => pack(&results, target),
                Err(cause) => return failures.lock().expect("no panic").push((nth, cause)),
            }
        }
    });
    match failures.into_inner().expect("no panic").into_iter().min_by_key(|&(nth, _)| nth) {
        None => Ok(Packed { values, shapes }),
        Some((_, cause)) if cause.kind() == ErrorKind::Memory => Err(cause),
        Some((_, cause)) if batch.is_empty() => Err(error!(Value, "the matrix {cause}")),
        Some((nth, cause)) => {
            let step = |dim: usize| batch[dim + 1..].iter().product::<usize>();
            let index: Vec<_> = (0..batch.len()).map(|dim| nth / step(dim) % batch[dim]).collect();
            Err(error!(Value, "the matrix at batch index {index:?} {cause}"))
        }
    }
}

fn pack(results: &[Mat<f64>], target: &mut [f64]) {
    let values = results.iter().flat_map(|result| result.row_iter()).flat_map(|row| row.iter());
    target.iter_mut().zip(values).for_each(|(slot, value)| *slot = *value);
}
