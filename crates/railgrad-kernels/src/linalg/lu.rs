//! LU factorisation with partial pivoting: unblocked for small matrices, and else faer's.

use super::matrix::{full, indices, matrix, with_scratch, write_rows};
use super::small::{SMALL, order};
use crate::error::Result;
use crate::simd::lanewise;
use faer::linalg::lu::partial_pivoting::{factor, solve};
use faer::perm::PermRef;
use faer::{Mat, MatMut, MatRef, Par::Seq};
use std::ops::Range;

/// The right sides that a small system solves for at once: a vector of them.
const GROUP: usize = 4;

/// The columns of a large matrix start at multiples of this many elements: a cache line.
const COLUMN_ALIGN: usize = 8;

/// The factors of one square matrix after another, in the same memory. `N` is as for [`order`].
pub struct Lu<const N: usize = 0> {
    order: usize,
    /// One column, which holds those of the factors, [`stride`](Self::stride) apart.
    factors: Mat<f64>,
    /// The row of the matrix that each row of the factors stands for.
    rows: Vec<usize>,
    inverse_rows: Vec<usize>,
    sign: f64,
}

impl Lu {
    /// The determinant of a single square matrix.
    pub fn det_of(a: &Mat<f64>) -> Result<f64> {
        let mut elements = full(a.nrows() * a.ncols(), 1, 0.0)?;
        write_rows(a.as_ref(), elements.col_as_slice_mut(0));
        let mut lu = Self::new(a.nrows())?;
        lu.factor(elements.col_as_slice(0))?;
        Ok(lu.det())
    }
}

impl<const N: usize> Lu<N> {
    /// Room for the factors of a matrix of `n` by `n`.
    pub fn new(n: usize) -> Result<Self> {
        let factors = full(Self::stride(n) * n, 1, 0.0)?;
        Ok(Self { order: n, factors, rows: indices(n)?, inverse_rows: indices(n)?, sign: 1.0 })
    }

    #[inline(always)]
    fn stride(n: usize) -> usize {
        if n <= SMALL { n } else { n.next_multiple_of(COLUMN_ALIGN) }
    }

    #[inline(always)]
    fn at(&self, row: usize, col: usize) -> f64 {
        let n = order::<N>(self.order);
        self.factors.col_as_slice(0)[..Self::stride(n) * n][col * Self::stride(n) + row]
    }

    /// Factors the row-major `a`.
    #[inline]
    pub fn factor(&mut self, a: &[f64]) -> Result<()> {
        let n = order::<N>(self.order);
        let stride = Self::stride(n);
        let a = &a[..n * n];
        let factors = &mut self.factors.col_as_slice_mut(0)[..stride * n];
        for col in 0..n {
            (0..n).for_each(|row| factors[col * stride + row] = a[row * n + col]);
        }
        let swaps = if n <= SMALL {
            eliminate(factors, &mut self.rows[..n])
        } else {
            let factors = MatMut::from_column_major_slice_mut(factors, stride, n).subrows_mut(0, n);
            factor_blocked(factors, &mut self.rows, &mut self.inverse_rows)?
        };
        // Pivoting passes over NaN, and could find a zero in its place.
        if a.iter().fold(false, |found, x| found | x.is_nan()) {
            factors.fill(f64::NAN);
        }
        self.sign = if swaps % 2 == 0 { 1.0 } else { -1.0 };
        Ok(())
    }

    #[inline(always)]
    fn pivots(&self) -> impl Iterator<Item = f64> + Clone {
        (0..order::<N>(self.order)).map(|k| self.at(k, k))
    }

    /// After such a pivot, the factors are NaN.
    #[inline]
    fn has_zero_pivot(&self) -> bool {
        self.pivots().any(|pivot| pivot.recip().is_infinite())
    }

    /// Whether a pivot is zero, or smaller than the rounding error of the sum that gave it. Unlike a
    /// comparison with the largest pivot, this lets a matrix pass that is only badly scaled.
    #[inline]
    pub fn is_singular(&self) -> bool {
        let terms = |k| (0..k).map(move |j| (self.at(k, j) * self.at(j, k)).abs());
        let is_noise =
            |(k, pivot): (usize, f64)| pivot.abs() < f64::EPSILON * terms(k).sum::<f64>();
        self.has_zero_pivot() || self.pivots().enumerate().any(is_noise)
    }

    #[inline]
    pub fn det(&self) -> f64 {
        if self.has_zero_pivot() { 0.0 } else { self.sign * product_of(self.pivots()) }
    }

    /// The sign of the determinant, and the logarithm of its magnitude.
    #[inline]
    pub fn slogdet(&self) -> [f64; 2] {
        if self.has_zero_pivot() {
            return [0.0, f64::NEG_INFINITY];
        }
        let sign = self.pivots().fold(self.sign, |sign, pivot| sign * pivot.signum());
        [sign, self.pivots().fold(0.0, |log, pivot| log + pivot.abs().ln())]
    }

    /// Turns the row-major right sides `x`, of which there is at least one, into the solutions.
    #[inline]
    pub fn solve(&self, x: &mut [f64]) -> Result<()> {
        let n = order::<N>(self.order);
        let cols = x.len() / n;
        let factors = &self.factors.col_as_slice(0)[..Self::stride(n) * n];
        if n > SMALL {
            let factors =
                MatRef::from_column_major_slice(factors, Self::stride(n), n).subrows(0, n);
            return solve_blocked(
                factors,
                PermRef::new_checked(&self.rows, &self.inverse_rows, n),
                x,
            );
        }
        let rows = &self.rows[..n];
        let grouped = cols - cols % GROUP;
        (0..grouped)
            .step_by(GROUP)
            .for_each(|col| substitute::<GROUP>(factors, rows, &mut x[col..], cols));
        (grouped..cols).for_each(|col| substitute::<1>(factors, rows, &mut x[col..], cols));
        Ok(())
    }
}

/// Forward and back substitution on the first `W` columns of `x`, whose rows lie `stride` apart.
#[inline(always)]
fn substitute<const W: usize>(factors: &[f64], rows: &[usize], x: &mut [f64], stride: usize) {
    let n = rows.len();
    let mut y = [[0.0; W]; SMALL];
    let y = &mut y[..n];
    let reduced = |y: &[[f64; W]], row: usize, known: Range<usize>| {
        known.fold(y[row], |rest, k| lanewise(0.0, |w| rest[w] - factors[k * n + row] * y[k][w]))
    };
    for row in 0..n {
        y[row].copy_from_slice(&x[rows[row] * stride..][..W]);
        y[row] = reduced(y, row, 0..row);
    }
    for row in (0..n).rev() {
        let rest = reduced(y, row, row + 1..n);
        y[row] = lanewise(0.0, |w| rest[w] / factors[row * n + row]);
        x[row * stride..][..W].copy_from_slice(&y[row]);
    }
}

/// Right-looking Gaussian elimination of the column-major `a`. Gives the number of swaps.
#[inline(always)]
fn eliminate(a: &mut [f64], rows: &mut [usize]) -> usize {
    let n = rows.len();
    let mut swaps = 0;
    rows.iter_mut().zip(0..).for_each(|(row, nth)| *row = nth);
    for k in 0..n {
        let mut best = k;
        let mut largest = a[k * n + k].abs();
        for i in k + 1..n {
            let size = a[k * n + i].abs();
            best = std::hint::select_unpredictable(size > largest, i, best);
            largest = if size > largest { size } else { largest };
        }
        (0..n).for_each(|col| a.swap(col * n + k, col * n + best));
        rows.swap(k, best);
        swaps += usize::from(best != k);

        let (done, rest) = a.split_at_mut((k + 1) * n);
        let pivot = done[k * n + k];
        let multipliers = &mut done[k * n + k + 1..];
        multipliers.iter_mut().for_each(|x| *x /= pivot);
        for col in 0..n - k - 1 {
            let above = rest[col * n + k];
            let below = &mut rest[col * n..][k + 1..n];
            below
                .iter_mut()
                .zip(&*multipliers)
                .for_each(|(x, multiplier)| *x -= multiplier * above);
        }
    }
    swaps
}

fn factor_blocked(a: MatMut<f64>, rows: &mut [usize], inverse_rows: &mut [usize]) -> Result<usize> {
    let n = a.nrows();
    let size = factor::lu_in_place_scratch::<usize, f64>(n, n, Seq, Default::default());
    with_scratch(size, |stack| {
        let (info, _) = factor::lu_in_place(a, rows, inverse_rows, Seq, stack, Default::default());
        info.transposition_count
    })
}

fn solve_blocked(factors: MatRef<f64>, rows: PermRef<usize>, x: &mut [f64]) -> Result<()> {
    let n = factors.nrows();
    let cols = x.len() / n;
    let mut b = matrix(n, cols, |i, j| x[i * cols + j])?;
    with_scratch(solve::solve_in_place_scratch::<usize, f64>(n, cols, Seq), |stack| {
        solve::solve_in_place(factors, factors, rows, b.as_mut(), Seq, stack);
    })?;
    write_rows(b.as_ref(), x);
    Ok(())
}

/// The product of `factors`. If it leaves the range on the way, its exponent is kept apart.
#[inline]
pub fn product_of(factors: impl Iterator<Item = f64> + Clone) -> f64 {
    let times = |product: f64, factor| Some(product * factor).filter(|x: &f64| x.is_normal());
    if let Some(product) = factors.clone().try_fold(1.0, times) {
        return product;
    }
    let (fraction, exponent) = factors.fold((1.0, 0i32), |(fraction, exponent), factor| {
        let (factor, of_factor) = libm::frexp(factor);
        let (fraction, of_product) = libm::frexp(fraction * factor);
        (fraction, exponent.saturating_add(of_factor + of_product))
    });
    libm::ldexp(fraction, exponent)
}
