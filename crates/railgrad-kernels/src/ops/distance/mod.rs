//! Distances between all pairs of points, and their gradients.
//!
//! The loops are blocked like a GEMM, with a lane of a vector for each point of a panel, but they
//! subtract the coordinates first. Expanding `|a - b|²` into a matrix product would save that one
//! instruction, and lose every digit for close points far from the origin. No difference is stored.

mod backward;
mod forward;
mod points;
#[cfg(test)]
mod tests;
mod tile;

pub use backward::gradient;
pub use forward::distances;

/// The p-norm of a difference, by the loop that it takes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Metric {
    /// p = 0: the number of coordinates that differ.
    Hamming,
    /// p = 1
    Manhattan,
    /// p = 2
    Euclidean,
    /// p = ∞
    Chebyshev,
    /// Any other positive p.
    Minkowski(f64),
}

impl Metric {
    /// That of a `p` which is not negative.
    pub fn new(p: f64) -> Self {
        match p {
            0.0 => Self::Hamming,
            1.0 => Self::Manhattan,
            2.0 => Self::Euclidean,
            // A higher power leaves nothing but the largest coordinate, and would not fit `f32`.
            _ if p > f32::MAX.into() => Self::Chebyshev,
            _ => Self::Minkowski(p),
        }
    }
}

/// Which pairs of points have a distance.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pairs {
    /// Each of one set with each of another, in a matrix.
    All,
    /// Each of one set with those after it, in a vector: the upper triangle, row by row.
    Condensed,
}

/// The place of the pair `first < second` in the condensed distances of `count` points.
#[inline]
fn condensed_position(first: usize, second: usize, count: usize) -> usize {
    first * (count - 1) - first * (first + 1) / 2 + second - 1
}
