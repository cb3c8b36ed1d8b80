//! The gradient of one set of points.
//!
//! A task owns some points, a lane for each, and sums over all the others in order. The gradient of
//! the second set is the same sum with the roles swapped.

use super::points::{Matrices, PANEL_BYTES, lanes};
use super::tile::unrolled;
use super::{Metric, Pairs, condensed_position};
use crate::array::Array;
use crate::element::Element;
use crate::layout::Layout;
use crate::math::{exp, ln};
use crate::number::Float;
use crate::ops::copy;
use crate::simd::lanewise;
use crate::strided::GRAIN;
use crate::strided::lines::{build, reserve};
use crate::threads::{self, ranges::spans};
use crate::{error::Result, shape, vectorize, with_float};
use std::hint::black_box;
use std::ops::Range;

/// The coordinates that are summed at once. They and their sums fill AVX2's registers.
const COORDINATES: usize = 3;

/// The most points that are owned at once. More read longer rows of the gradient, and fewer keep
/// their sums in cache.
const OWNED: usize = 64;

/// The other points in a block. Their weights for one panel stay in L1.
const OTHERS: usize = 256;

/// The gradient of the rows of `own`, from that of their `distances` to the rows of `others`. The
/// shapes are as in [`distances`](super::distances), and the result is of the type that they compute
/// in. Condensed pairs pull on both of their points.
///
/// A pair at a distance of 0 gives none, and nor does a coordinate in which it does not differ.
pub fn gradient(
    own: &Array,
    others: &Array,
    distances: &Array,
    grad: &Array,
    metric: Metric,
    pairs: Pairs,
) -> Result<Array> {
    let last = own.rank() - 1;
    assert!(shape::replaced(others.dims(), last - 1, own.dims()[last - 1]) == own.dims());
    with_float!(own.dtype(), T => {
        if own.numel() == 0 || grad.numel() == 0 || metric == Metric::Hamming {
            return copy::full(own.dims(), 0.into(), T::DTYPE);
        }
        let by_coordinate = others.with_layout(others.layout().transpose(last - 1, last));
        let by_coordinate = copy::contiguous(&by_coordinate, T::DTYPE)?;
        let problem = Problem::<T> {
            own: Matrices::new(own),
            others: by_coordinate.as_slice().expect("a packed array"),
            other_count: others.dims()[last - 1],
            distances: PerPair::new(distances, pairs, own.dims()[0]),
            grad: PerPair::new(grad, pairs, own.dims()[0]),
            metric,
        };
        problem.run::<{ PANEL_BYTES / size_of::<T>() }>(own.dims())
    })
}

/// A value for each pair.
enum PerPair<'a> {
    All(Matrices<'a>),
    Condensed { values: &'a Array, points: usize },
}

impl<'a> PerPair<'a> {
    fn new(values: &'a Array, pairs: Pairs, points: usize) -> Self {
        match pairs {
            Pairs::All => Self::All(Matrices::new(values)),
            Pairs::Condensed => Self::Condensed { values, points },
        }
    }

    /// A row for each of the `others`, with a value for each of the `own` points.
    fn read<'b, T: Float>(
        &'b self,
        nth: usize,
        own: Range<usize>,
        others: Range<usize>,
        scratch: &'b mut Vec<T>,
    ) -> Result<&'b [T]> {
        let (values, points) = match *self {
            Self::All(ref matrices) => return matrices.read_transposed(nth, own, others, scratch),
            Self::Condensed { values, points } => (values, points),
        };
        let memory = values.buffer().as_slice::<T>().expect("the type that the points compute in");
        let offset = values.layout().offset();
        let stride = values.layout().strides()[0];
        scratch.clear();
        for other in others {
            scratch.extend(own.clone().map(|point| match point == other {
                true => T::ZERO,
                false => {
                    let at = condensed_position(point.min(other), point.max(other), points);
                    memory[offset + at * stride]
                }
            }));
        }
        Ok(scratch)
    }
}

struct Problem<'a, T> {
    own: Matrices<'a>,
    /// For each set, a row for each coordinate.
    others: &'a [T],
    other_count: usize,
    distances: PerPair<'a>,
    grad: PerPair<'a>,
    metric: Metric,
}

/// What a task reuses from one block to the next.
#[derive(Default)]
struct Workspace<T, const L: usize> {
    read_grad: Vec<T>,
    read_distances: Vec<T>,
    panels: Vec<[T; L]>,
    sums: Vec<[T; L]>,
    weights: Vec<[T; L]>,
    distances: Vec<[T; L]>,
}

impl<T: Float> Problem<'_, T> {
    fn run<const L: usize>(&self, dims: &[usize]) -> Result<Array> {
        let count = self.own.rows.len;
        let width = self.own.cols.len;
        // No sum depends on the tasks, so they may depend on the threads.
        let even = (self.own.batch() * count).div_ceil(threads::num_threads()).min(OWNED);
        let per_task = even.max(GRAIN / width / self.other_count).next_multiple_of(L);
        let chunk = per_task.saturating_mul(width);
        build(T::DTYPE, Layout::contiguous(dims)?, chunk, &|start, mut out: &mut [T]| {
            let mut workspace = Workspace::<T, L>::default();
            let mut point = start / width;
            while !out.is_empty() {
                let first = point % count;
                let len = OWNED.min(count - first).min(out.len() / width);
                let rows = out.split_off_mut(..len * width).expect("there are so many");
                self.sum(point / count, first..first + len, &mut workspace)?;
                for (row, out) in rows.chunks_exact_mut(width).enumerate() {
                    let sums = &workspace.sums[row / L * width..];
                    out.iter_mut().zip(sums).for_each(|(out, sums)| *out = sums[row % L]);
                }
                point += len;
            }
            Ok(())
        })
    }

    /// Leaves the gradients of the `own` points of the `nth` set in the workspace, as panels.
    fn sum<const L: usize>(
        &self,
        nth: usize,
        own: Range<usize>,
        workspace: &mut Workspace<T, L>,
    ) -> Result<()> {
        let Workspace { read_grad, read_distances, panels, sums, weights, distances } = workspace;
        let width = self.own.cols.len;
        self.own.pack(nth, own.clone(), read_grad, panels)?;
        sums.clear();
        reserve(sums, panels.len())?;
        sums.resize(panels.len(), [T::ZERO; L]);
        for others in spans(self.other_count, OTHERS) {
            let grad = self.grad.read(nth, own.clone(), others.clone(), read_grad)?;
            let lengths = self.distances.read(nth, own.clone(), others.clone(), read_distances)?;
            let groups = panels.chunks_exact(width).zip(sums.chunks_exact_mut(width));
            for (first, (panel, sums)) in (0..).step_by(L).zip(groups) {
                for (from, to) in [(grad, &mut *weights), (lengths, &mut *distances)] {
                    to.clear();
                    to.extend(from.chunks_exact(own.len()).map(|row| lanes::<T, L>(&row[first..])));
                }
                if self.metric == Metric::Euclidean {
                    divide(weights.as_flattened_mut(), distances.as_flattened());
                }
                let block = Block {
                    panel,
                    others: &self.others[nth * width * self.other_count + others.start..],
                    stride: self.other_count,
                    weights,
                    distances,
                };
                block.add_to(sums, self.metric);
            }
        }
        Ok(())
    }
}

/// Divides each weight by its distance, or clears it where that is 0.
fn divide<T: Float>(weights: &mut [T], distances: &[T]) {
    vectorize!(for (weight, &distance) in weights.iter_mut().zip(distances) {
        *weight = if distance == T::ZERO { T::ZERO } else { *weight / distance };
    });
}

/// The pairs of a panel's points with some others.
#[derive(Clone, Copy)]
struct Block<'a, T, const L: usize> {
    panel: &'a [[T; L]],
    /// A row of the others for each coordinate, `stride` apart.
    others: &'a [T],
    stride: usize,
    /// A vector for each of the others.
    weights: &'a [[T; L]],
    distances: &'a [[T; L]],
}

impl<T: Float, const L: usize> Block<'_, T, L> {
    fn add_to(self, sums: &mut [[T; L]], metric: Metric) {
        match metric {
            Metric::Hamming => {}
            Metric::Manhattan => {
                vectorize!(
                    self.fold::<COORDINATES>(sums, |sum, x, weight, _| sum + signed(weight, x))
                );
            }
            Metric::Euclidean => vectorize!(isa => {
                self.fold::<COORDINATES>(sums, |sum, x, weight, _| weight.fma(isa, x, sum))
            }),
            Metric::Chebyshev => vectorize!(self.fold::<1>(sums, |sum, x, weight, distance| {
                sum + signed(if x.abs() == distance { weight } else { T::ZERO }, x)
            })),
            Metric::Minkowski(p) => {
                let power = T::of(p - 1.0);
                vectorize!(isa => self.fold::<1>(
                    sums,
                    #[inline(always)]
                    |sum, x, weight, distance| {
                        sum + signed(weight * exp(isa, power * ln(isa, x.abs() / distance)), x)
                    },
                ));
            }
        }
    }

    /// Adds to the sums, `N` coordinates at a time. `step` gets the sum so far, and a pair's
    /// difference, weight and distance.
    #[inline(always)]
    fn fold<const N: usize>(self, sums: &mut [[T; L]], step: impl Fn(T, T, T, T) -> T) {
        let count = self.weights.len();
        let distances = &self.distances[..count];
        for (first, sums) in (0..).step_by(N).zip(sums.chunks_mut(N)) {
            // The last coordinate stands in for those that a short group lacks.
            let at: [usize; N] = lanewise(0, |nth| first + nth.min(sums.len() - 1));
            let own: [[T; L]; N] = lanewise([T::ZERO; L], |nth| self.panel[at[nth]]);
            let others: [&[T]; N] =
                lanewise(&[][..], |nth| &self.others[at[nth] * self.stride..][..count]);
            let mut parts = [[T::ZERO; L]; N];
            for other in 0..count {
                let weights = self.weights[other];
                let distances = distances[other];
                unrolled::<N>(
                    #[inline(always)]
                    |nth| {
                        let coordinate = others[nth][other];
                        for lane in 0..L {
                            let x = own[nth][lane] - coordinate;
                            parts[nth][lane] =
                                step(parts[nth][lane], x, weights[lane], distances[lane]);
                        }
                    },
                );
            }
            // As in the forward tile, this keeps the parts in vectors.
            let parts = black_box(parts);
            for (sums, parts) in sums.iter_mut().zip(&parts) {
                for lane in 0..L {
                    sums[lane] += parts[lane];
                }
            }
        }
    }
}

/// `weight` times the sign of `x`, and 0 where `x` is 0 or NaN.
#[inline(always)]
fn signed<T: Float>(weight: T, x: T) -> T {
    let flipped = T::from_word(weight.to_word() ^ (x.to_word() & (-T::ZERO).to_word()));
    T::ZERO.if_below(x.abs(), flipped, T::ZERO)
}
