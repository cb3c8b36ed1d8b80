//! Jacobi's methods for tiny matrices: cyclic for eigenvalues, and one-sided (Hestenes) for singular
//! values. They need no reduction and no set-up, and are as accurate as QR iteration.
//!
//! The largest element of a matrix is near 1. Each function says whether it converged.

use super::small::{Room, SMALL, dot, householder, norm};
use faer::{MatMut, MatRef};

/// The most values that these methods are for. Their work grows faster than that of QR iteration.
pub const TINY: usize = 6;

/// Convergence is quadratic, and takes a handful.
const MOST_SWEEPS: usize = 60;

/// A rotation of a plane.
#[derive(Clone, Copy)]
struct Rotation {
    cos: f64,
    tan: f64,
}

impl Rotation {
    /// The smaller of those that make the symmetric `[[first, off], [off, second]]` diagonal.
    #[inline]
    fn diagonalising(first: f64, second: f64, off: f64) -> Self {
        let gap = (second - first) / 2.0;
        let tan = off / (gap + (gap * gap + off * off).sqrt().copysign(gap));
        Self { cos: (1.0 + tan * tan).sqrt().recip(), tan }
    }

    /// Turns the columns `p` and `q`, which is the later one, of a column-major matrix.
    #[inline]
    fn turn(self, a: &mut [f64], rows: usize, p: usize, q: usize) {
        let sin = self.tan * self.cos;
        let (before, from_q) = a.split_at_mut(q * rows);
        for (x, y) in before[p * rows..][..rows].iter_mut().zip(from_q) {
            let turned = self.cos * *x - sin * *y;
            *y = sin * *x + self.cos * *y;
            *x = turned;
        }
    }
}

/// Goes through all pairs of `n` columns until `rotate` finds nothing to do for any.
#[inline(always)]
fn sweep(n: usize, mut rotate: impl FnMut(usize, usize) -> bool) -> bool {
    (0..MOST_SWEEPS).any(|_| {
        let mut is_done = true;
        for p in 0..n {
            (p + 1..n).for_each(|q| is_done &= !rotate(p, q));
        }
        is_done
    })
}

fn identity(n: usize) -> [f64; TINY * TINY] {
    let mut identity = [0.0; TINY * TINY];
    (0..n).for_each(|k| identity[k * n + k] = 1.0);
    identity
}

/// The numbers below `n` in the stable order of `key`.
fn sorted_by(n: usize, key: impl Fn(usize) -> f64) -> [usize; TINY] {
    let mut order = std::array::from_fn(|nth| nth);
    order[..n].sort_by(|&a, &b| key(a).total_cmp(&key(b)));
    order
}

/// The rising eigenvalues and the eigenvectors of the symmetric `a`.
pub fn eigh(a: MatRef<f64>, values: &mut [f64], mut vectors: MatMut<f64>) -> bool {
    let n = a.nrows();
    let mut v = identity(n);
    let mut w = [0.0; TINY * TINY];
    for col in 0..n {
        (0..n).for_each(|row| w[col * n + row] = a[(row, col)]);
    }
    let converged = sweep(n, |p, q| {
        let first = w[p * n + p];
        let second = w[q * n + q];
        let off = w[q * n + p];
        if off * off <= f64::EPSILON.powi(2) * (first * second).abs() {
            return false;
        }
        let rotation = Rotation::diagonalising(first, second, off);
        rotation.turn(&mut v, n, p, q);
        rotation.turn(&mut w, n, p, q);
        // The rows follow by symmetry, and the four elements where they cross are known.
        for other in 0..n {
            w[other * n + p] = w[p * n + other];
            w[other * n + q] = w[q * n + other];
        }
        w[p * n + p] = first - rotation.tan * off;
        w[q * n + q] = second + rotation.tan * off;
        w[p * n + q] = 0.0;
        w[q * n + p] = 0.0;
        true
    });
    for (col, &from) in sorted_by(n, |k| w[k * n + k])[..n].iter().enumerate() {
        values[col] = w[from * n + from];
        (0..n).for_each(|row| vectors[(row, col)] = v[from * n + row]);
    }
    converged
}

/// The falling singular values of the small `a`, with as many vectors as `u` and `v` have room for.
///
/// Rotations make the columns orthogonal. A QR factorisation then normalises them, and completes the
/// basis where they are too few or vanish.
pub fn svd(a: MatRef<f64>, s: &mut [f64], mut u: MatMut<f64>, mut v: MatMut<f64>) -> bool {
    let (m, n) = a.shape();
    if m < n {
        return svd(a.transpose(), s, v, u);
    }
    let mut right = identity(n);
    let mut w = [0.0; SMALL * TINY];
    for col in 0..n {
        (0..m).for_each(|row| w[col * m + row] = a[(row, col)]);
    }
    let tolerance = (m as f64 * f64::EPSILON).powi(2);
    let converged = sweep(n, |p, q| {
        let column = |col: usize| &w[col * m..][..m];
        let first = dot(column(p), column(p));
        let second = dot(column(q), column(q));
        let off = dot(column(p), column(q));
        // A column of rounding errors may shrink for ever without becoming orthogonal.
        let is_noise = first.min(second) < f64::EPSILON.powi(4);
        if is_noise || off * off <= tolerance * first * second {
            return false;
        }
        let rotation = Rotation::diagonalising(first, second, off);
        rotation.turn(&mut w, m, p, q);
        rotation.turn(&mut right, n, p, q);
        true
    });

    let mut norms = [0.0; TINY];
    (0..n).for_each(|col| norms[col] = norm(&w[col * m..][..m]));
    let mut sorted: Room = [0.0; _];
    for (col, &from) in sorted_by(n, |col| -norms[col])[..n].iter().enumerate() {
        s[col] = norms[from];
        sorted[col * m..][..m].copy_from_slice(&w[from * m..][..m]);
        (0..n).for_each(|row| v[(row, col)] = right[from * n + row]);
    }
    let mut left: Room = [0.0; _];
    householder(&mut sorted, [m, n], &mut left, u.ncols());
    for col in 0..u.ncols() {
        let sign = if col < n { sorted[col * m + col].signum() } else { 1.0 };
        (0..m).for_each(|row| u[(row, col)] = sign * left[col * m + row]);
    }
    converged
}
