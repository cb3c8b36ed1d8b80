//! Solves and factorisations of batches of `f64` matrices.
//!
//! Each matrix is factored on one thread, and the batch goes over the pool, so results do not depend
//! on the thread count. Small matrices take unblocked algorithms, and the others faer's. That is
//! instantiated for `f64` alone, as it is slow to compile.

mod batch;
mod factors;
mod jacobi;
mod lu;
mod matrix;
mod small;
mod triangular;

pub use batch::Packed;
pub use factors::Cutoff;
pub use triangular::Triangle;

use crate::array::Array;
use crate::{ensure, error::Result};
use batch::{each, in_blocks, matrix_dims};
use factors::Svd;
use faer::{Mat, MatRef};
use lu::{Lu, product_of};
use matrix::{copied, full, weighted_product, write_rows};
use small::{SMALL, with_order};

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
    let [n, _] = matrix_dims(a);
    let solved = with_order!(n, N => in_blocks([a, b], [&matrix_dims(b)], &|block| {
        let mut lu = Lu::<N>::new(n)?;
        block.try_for_each(|[a, b], x| {
            lu.factor(a)?;
            ensure!(singular == Singular::Divide || !lu.is_singular(), Value, "is singular");
            x.copy_from_slice(b);
            lu.solve(x)
        })
    }))?;
    Array::from_buffer(solved.values.into_parts().0, b.dims())
}

/// As [`solve`], for a `triangle` of `a`.
pub fn substitute(a: &Array, triangle: Triangle, b: &Array, singular: Singular) -> Result<Array> {
    let [n, _] = matrix_dims(a);
    let solved = with_order!(n, N => in_blocks([a, b], [&matrix_dims(b)], &|block| {
        block.try_for_each(|[a, b], x| {
            let has_answer = singular == Singular::Divide || !triangle.is_singular(a, n);
            ensure!(has_answer, Value, "is singular: its diagonal holds a zero");
            x.copy_from_slice(b);
            triangle.solve::<N>(a, n, x);
            Ok(())
        })
    }))?;
    Array::from_buffer(solved.values.into_parts().0, b.dims())
}

/// Runs `work` on each matrix with its factors, and zeros for its results.
fn each_factored<const N: usize, const RESULTS: usize>(
    a: &Array,
    shapes: [&[usize]; RESULTS],
    work: impl Fn(&[f64], &Lu<N>, &mut [f64]) -> Result<()> + Sync,
) -> Result<Packed<RESULTS>> {
    let [n, _] = matrix_dims(a);
    in_blocks([a], shapes, &|block| {
        let mut lu = Lu::new(n)?;
        block.try_for_each(|[a], out| {
            lu.factor(a)?;
            work(a, &lu, out)
        })
    })
}

/// The determinant.
pub fn det(a: &Array) -> Result<Packed<1>> {
    with_order!(matrix_dims(a)[0], N => each_factored(a, [&[]], |_, lu: &Lu<N>, out| {
        out[0] = lu.det();
        Ok(())
    }))
}

/// The determinant's sign, and the logarithm of its magnitude.
pub fn slogdet(a: &Array) -> Result<Packed<2>> {
    with_order!(matrix_dims(a)[0], N => each_factored(a, [&[], &[]], |_, lu: &Lu<N>, out| {
        out.copy_from_slice(&lu.slogdet());
        Ok(())
    }))
}

/// The singular value decomposition of `a`, if that is finite and singular.
fn svd_if_singular(a: &[f64], n: usize, lu: &Lu) -> Result<Option<Svd>> {
    let is_singular = lu.is_singular() && a.iter().all(|x| x.is_finite());
    is_singular.then(|| Svd::new(MatRef::from_row_major_slice(a, n, n), false)).transpose()
}

/// The matrix of cofactors, which is the gradient of the determinant at any rank.
pub fn cofactors(a: &Array) -> Result<Packed<1>> {
    let [n, _] = matrix_dims(a);
    each_factored(a, [&[n, n]], |a, lu, out| {
        let Some(svd) = svd_if_singular(a, n, lu)? else {
            (0..n).for_each(|k| out[k * n + k] = 1.0);
            lu.solve(out)?;
            for row in 0..n {
                (0..row).for_each(|col| out.swap(row * n + col, col * n + row));
            }
            let det = lu.det();
            out.iter_mut().for_each(|x| *x *= det);
            return Ok(());
        };
        let s = svd.values();
        let sign = (Lu::det_of(&svd.u)? * Lu::det_of(&svd.v)?).signum();
        let others = |j: usize| product_of(s[..j].iter().chain(&s[j + 1..]).copied());
        write_rows(weighted_product(&svd.u, |j| sign * others(j), &svd.v)?.as_ref(), out);
        Ok(())
    })
}

/// A matrix `e` of the least rank that makes `a + t * e` regular for `t` of the order of 1, and that
/// rank. It is zero where `a` is regular.
pub fn complement(a: &Array) -> Result<Packed<2>> {
    let [n, _] = matrix_dims(a);
    each_factored(a, [&[n, n], &[]], |a, lu, out| {
        if let Some(svd) = svd_if_singular(a, n, lu)? {
            let rounding = Cutoff { absolute: 0.0, relative: n as f64 * f64::EPSILON };
            let rank = rounding.rank(svd.values()).min(n - 1);
            let size = svd.values()[..rank].last().copied().unwrap_or(1.0);
            let weight = |j| if j < rank { 0.0 } else { size };
            write_rows(weighted_product(&svd.u, weight, &svd.v)?.as_ref(), out);
            out[n * n] = (n - rank) as f64;
        }
        Ok(())
    })
}

/// The lower triangular `l` of `a = l @ lᵀ`, from the lower triangle of `a`.
pub fn cholesky(a: &Array) -> Result<Packed<1>> {
    let [n, _] = matrix_dims(a);
    if n > SMALL {
        return each(a, [&[n, n]], &|a| Ok([factors::cholesky(a)?]));
    }
    with_order!(n, N => in_blocks([a], [&[n, n]], &|block| {
        block.try_for_each(|[a], l| small::cholesky::<N>(a, n, l).map_err(factors::indefinite))
    }))
}

/// `q` and `r`; `q` is square if `complete`.
pub fn qr(a: &Array, complete: bool) -> Result<Packed<2>> {
    let [m, n] = matrix_dims(a);
    let k = if complete { m } else { m.min(n) };
    if m.max(n) > SMALL {
        return each(a, [&[m, k], &[k, n]], &|a| factors::qr(a, k));
    }
    in_blocks([a], [&[m, k], &[k, n]], &|block| {
        let mut room = [[0.0; _]; 2];
        block.try_for_each(|[a], out| {
            small::qr(a, [m, n], k, out, &mut room);
            Ok(())
        })
    })
}

/// `u`, the falling singular values, and `vᵀ`; both are square if `full`.
pub fn svd(a: &Array, full: bool) -> Result<Packed<3>> {
    let [m, n] = matrix_dims(a);
    let k = m.min(n);
    let left = if full { m } else { k };
    let right = if full { n } else { k };
    each(a, [&[m, left], &[k], &[right, n]], &|a| {
        let Svd { u, s, v } = Svd::new(a, full)?;
        Ok([u, s, copied(v.transpose())?])
    })
}

/// The rising eigenvalues and the eigenvectors, from the lower triangle of a symmetric `a`.
pub fn eigh(a: &Array) -> Result<Packed<2>> {
    let [n, _] = matrix_dims(a);
    each(a, [&[n], &[n, n]], &|a| factors::eigh(a))
}

/// The falling singular values alone.
pub fn singular_values(a: &Array) -> Result<Packed<1>> {
    let [m, n] = matrix_dims(a);
    each(a, [&[m.min(n)]], &|a| Ok([factors::singular_values(a)?]))
}

/// The eigenvalues of [`eigh`] alone.
pub fn eigenvalues(a: &Array) -> Result<Packed<1>> {
    let [n, _] = matrix_dims(a);
    each(a, [&[n]], &|a| Ok([factors::eigenvalues(a)?]))
}

/// The number of singular values above the cutoff.
pub fn rank(a: &Array, cutoff: Cutoff) -> Result<Packed<1>> {
    each(a, [&[]], &|a| {
        let values = factors::singular_values(a)?;
        Ok([number(cutoff.rank(values.col_as_slice(0)) as f64)?])
    })
}

/// The pseudoinverse and the rank.
pub fn pinv(a: &Array, cutoff: Cutoff) -> Result<Packed<2>> {
    let [m, n] = matrix_dims(a);
    each(a, [&[n, m], &[]], &|a| {
        // The other side of an empty matrix may be too long to walk.
        if m.min(n) == 0 {
            return Ok([Mat::new(), number(0.0)?]);
        }
        let svd = Svd::new(a, false)?;
        let rank = cutoff.rank(svd.values());
        let weight = |j| if j < rank { 1.0 / svd.values()[j] } else { 0.0 };
        Ok([weighted_product(&svd.v, weight, &svd.u)?, number(rank as f64)?])
    })
}

fn number(value: f64) -> Result<Mat<f64>> {
    full(1, 1, value)
}
