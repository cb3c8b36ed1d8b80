//! Unblocked Cholesky and Householder QR, for matrices so small that setting up faer's would take
//! longer than the work. They allocate nothing.

use super::matrix::scale_of;

/// The longest side of a small matrix. Beyond it, faer's blocks and vectors repay their set-up.
pub const SMALL: usize = 16;

/// Room for a small matrix.
pub type Room = [f64; SMALL * SMALL];

/// The order of a matrix, as the constant `N` unless that is 0. Loops over a constant unroll.
#[inline(always)]
pub fn order<const N: usize>(n: usize) -> usize {
    if N > 0 { N } else { n }
}

/// Evaluates an expression with the constant for [`order`].
macro_rules! with_order {
    ($n:expr, $N:ident => $body:expr) => {
        $crate::linalg::small::with_order!(@rows $n, $N, $body; 2 => 2, 3 => 3, 4 => 4, _ => 0)
    };
    (@rows $n:expr, $N:ident, $body:expr; $($order:pat => $constant:literal),+) => {
        match $n {
            $($order => {
                const $N: usize = $constant;
                $body
            })+
        }
    };
}

pub(super) use with_order;

/// Writes the lower triangle of the factor of `a`; both are row-major. It fails with the row whose
/// pivot is not a positive number.
#[inline]
pub fn cholesky<const N: usize>(a: &[f64], n: usize, l: &mut [f64]) -> Result<(), usize> {
    let n = order::<N>(n);
    let a = &a[..n * n];
    let l = &mut l[..n * n];
    for col in 0..n {
        let reduced = |l: &[f64], row: usize| {
            let terms = l[row * n..][..col].iter().zip(&l[col * n..][..col]);
            terms.fold(a[row * n + col], |rest, (x, y)| rest - x * y)
        };
        let pivot = reduced(l, col);
        if !(pivot > 0.0 && pivot.is_finite()) {
            return Err(col);
        }
        let root = pivot.sqrt();
        l[col * n + col] = root;
        for row in col + 1..n {
            l[row * n + col] = reduced(l, row) / root;
        }
    }
    Ok(())
}

/// Writes `k` columns of `q` and then `k` rows of `r` over the zeros in `out`. All are row-major.
pub fn qr(a: &[f64], [m, n]: [usize; 2], k: usize, out: &mut [f64], [factors, q]: &mut [Room; 2]) {
    if !a.iter().all(|x| x.is_finite()) {
        return out.fill(f64::NAN);
    }
    let scale = scale_of(a.iter().fold(0.0, |largest, x| x.abs().max(largest)));
    let shrink = scale.recip();
    for row in 0..m {
        (0..n).for_each(|col| factors[col * m + row] = a[row * n + col] * shrink);
    }
    householder(factors, [m, n], q, k);
    let (q_out, r_out) = out.split_at_mut(m * k);
    for row in 0..m {
        (0..k).for_each(|col| q_out[row * k + col] = q[col * m + row]);
    }
    for row in 0..k {
        (row..n).for_each(|col| r_out[row * n + col] = factors[col * m + row] * scale);
    }
}

/// Leaves `r` in the upper triangle of `a`, whose largest element is near 1, and writes `k` columns of
/// `q`. Both are column-major. The signs are LAPACK's.
pub fn householder(a: &mut Room, [m, n]: [usize; 2], q: &mut Room, k: usize) {
    /// Nearer to the subnormal numbers, a reflector would lose digits.
    const NEGLIGIBLE: f64 = f64::MIN_POSITIVE / f64::EPSILON;
    let mut taus = [0.0; SMALL];
    for j in 0..m.min(n) {
        let (done, rest) = a.split_at_mut((j + 1) * m);
        let column = &mut done[j * m + j..];
        if column[1..].iter().all(|x| x.abs() < NEGLIGIBLE) {
            continue;
        }
        let head = column[0];
        let beta = -norm(column).copysign(head);
        taus[j] = (beta - head) / beta;
        column[0] = beta;
        column[1..].iter_mut().for_each(|x| *x /= head - beta);
        (0..n - j - 1).for_each(|col| reflect(taus[j], &column[1..], &mut rest[col * m..][j..m]));
    }
    q[..m * k].fill(0.0);
    (0..k).for_each(|col| q[col * m + col] = 1.0);
    for j in (0..m.min(n)).rev().filter(|&j| taus[j] != 0.0) {
        (j..k).for_each(|col| reflect(taus[j], &a[j * m..][j + 1..m], &mut q[col * m..][j..m]));
    }
}

/// Multiplies `x` by `I - tau v vᵀ`, where `v` is 1 and then `tail`.
#[inline(always)]
fn reflect(tau: f64, tail: &[f64], x: &mut [f64]) {
    let weight = tau * (x[0] + dot(tail, &x[1..]));
    x[0] -= weight;
    x[1..].iter_mut().zip(tail).for_each(|(x, v)| *x -= weight * v);
}

#[inline(always)]
pub fn dot(x: &[f64], y: &[f64]) -> f64 {
    x.iter().zip(y).fold(0.0, |sum, (x, y)| sum + x * y)
}

/// The length of a vector whose squares do not overflow, but may underflow.
#[inline]
pub fn norm(x: &[f64]) -> f64 {
    let squares = dot(x, x);
    if squares > f64::MIN_POSITIVE.sqrt() {
        return squares.sqrt();
    }
    let scale = scale_of(x.iter().fold(0.0, |largest, x| x.abs().max(largest)));
    x.iter().map(|x| (x / scale).powi(2)).sum::<f64>().sqrt() * scale
}
