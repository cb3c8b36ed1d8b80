//! Triangular systems, as in BLAS's `trsm`: substitution by rows for small ones, and else faer's.

use super::small::{SMALL, order};
use faer::linalg::triangular_solve as blocked;
use faer::{MatMut, MatRef, Par::Seq};

/// The part of a square matrix that is read. The rest counts as zeros.
#[derive(Clone, Copy)]
pub struct Triangle {
    /// Whether it lies above the diagonal.
    pub is_upper: bool,
    /// Whether the diagonal counts as ones.
    pub is_unit: bool,
}

impl Triangle {
    /// The diagonal and all below it.
    pub const LOWER: Self = Self { is_upper: false, is_unit: false };
    /// The diagonal and all above it.
    pub const UPPER: Self = Self { is_upper: true, is_unit: false };

    /// Where the same elements lie in the transposed matrix.
    pub fn transposed(self) -> Self {
        Self { is_upper: !self.is_upper, ..self }
    }

    #[inline]
    pub(super) fn is_singular(self, a: &[f64], n: usize) -> bool {
        !self.is_unit && a.iter().step_by(n + 1).any(|&pivot| pivot == 0.0)
    }

    /// Turns the right sides `x`, of which there is at least one, into the solutions. Both matrices
    /// are row-major, and `N` is as for [`order`].
    #[inline]
    pub(super) fn solve<const N: usize>(self, a: &[f64], n: usize, x: &mut [f64]) {
        let n = order::<N>(n);
        let cols = x.len() / n;
        if n > SMALL {
            let a = MatRef::from_row_major_slice(a, n, n);
            return self.solve_blocked(a, MatMut::from_row_major_slice_mut(x, n, cols));
        }
        for step in 0..n {
            let row = if self.is_upper { n - 1 - step } else { step };
            let (above, rest) = x.split_at_mut(row * cols);
            let (own, below) = rest.split_at_mut(cols);
            let known = if self.is_upper { below } else { above };
            let factors = &a[row * n..][if self.is_upper { row + 1..n } else { 0..row }];
            for (nth, factor) in factors.iter().enumerate() {
                own.iter_mut().zip(&known[nth * cols..]).for_each(|(x, y)| *x -= factor * y);
            }
            if !self.is_unit {
                let pivot = a[row * n + row];
                own.iter_mut().for_each(|x| *x /= pivot);
            }
        }
    }

    fn solve_blocked(self, a: MatRef<f64>, x: MatMut<f64>) {
        match (self.is_upper, self.is_unit) {
            (false, false) => blocked::solve_lower_triangular_in_place(a, x, Seq),
            (false, true) => blocked::solve_unit_lower_triangular_in_place(a, x, Seq),
            (true, false) => blocked::solve_upper_triangular_in_place(a, x, Seq),
            (true, true) => blocked::solve_unit_upper_triangular_in_place(a, x, Seq),
        }
    }
}
