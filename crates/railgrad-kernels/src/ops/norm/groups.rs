//! Norms whose moments span one line, which is finished while it is in cache: the channels of a
//! layer or RMS norm, or a group whose positions lie innermost.

use super::sweep::{Lanes, Step, Sums, splat, sums, write, write_or_stream};
use super::{Affine, Gradients, Moments, Norm, Span, Standard, reshaped, zeros};
use crate::array::Array;
use crate::cpu::tuning;
use crate::dtype::DType;
use crate::number::Float;
use crate::ops::fold::parts;
use crate::ops::reduce::{Reduction, reduce};
use crate::simd::{Isa, Vector};
use crate::strided::lines::write_lines;
use crate::strided::non_temporal::fence;
use crate::threads::Disjoint;
use crate::{dispatch, error::Result};

/// The elements in a task.
pub const BLOCK: usize = 1 << 13;

/// The elements whose moments are found before any is written. More let the long chains of short
/// lines overlap, and fewer let reading overlap writing.
const BATCH: usize = 1 << 10;

/// The lines that share one partial sum of the weight's gradient. Fewer give threads more to share,
/// but more sums to add up.
const SUMMED_LINES: usize = 32;

/// The fewest blocks that the gradient of a few long lines is cut into.
const FEW_BLOCKS: usize = 8;

/// The groups of a sample, the channels of a group, and `x` with a row for each group.
fn by_groups(
    &Norm { dims: [samples, channels, positions], span, .. }: &Norm,
    x: &Array,
) -> Result<(usize, usize, Array)> {
    let groups = if let Span::Groups(groups) = span { groups } else { 1 };
    Ok((
        groups,
        channels / groups,
        reshaped(x, &[samples * groups, channels / groups * positions])?,
    ))
}

/// A [`Standard`] in vectors.
#[derive(Clone, Copy)]
struct Standardizer<I: Isa, T: Float> {
    minus_centre: Lanes<I, T>,
    minus_rest: Lanes<I, T>,
    scale: Lanes<I, T>,
}

/// Minus the line that best fits a gradient over the standardised input.
#[derive(Clone, Copy)]
struct Trend<V> {
    slope: V,
    level: V,
}

impl<I: Isa, T: Float> Standardizer<I, T> {
    #[inline(always)]
    fn new(isa: I, Standard { centre, rest, scale }: Standard) -> Self {
        Self {
            minus_centre: splat::<I, T>(isa, -centre),
            minus_rest: splat::<I, T>(isa, -rest),
            scale: splat::<I, T>(isa, scale),
        }
    }

    #[inline(always)]
    fn of(self, at: Step<I>, x: Lanes<I, T>) -> Lanes<I, T> {
        // Lanes past the end must stay finite, however large the mean is.
        (at.masked::<T>(x + self.minus_centre) + self.minus_rest) * self.scale
    }

    /// The gradient of `x`, from that of its standardised value.
    #[inline(always)]
    fn gradient(
        self,
        at: Step<I>,
        x: Lanes<I, T>,
        grad: Lanes<I, T>,
        trend: Trend<Lanes<I, T>>,
    ) -> Lanes<I, T> {
        (self.of(at, x).mul_add(trend.slope, trend.level) + grad) * self.scale
    }
}

pub fn forward<T: Float>(norm: &Norm, x: &Array, [weight, bias]: Affine) -> Result<(Array, Array)> {
    let Norm { dims: [.., positions], span, eps } = *norm;
    let (groups, width, x) = by_groups(norm, x)?;
    let weight = norm.per_channel::<T>(weight, 1.0)?;
    let bias = norm.per_channel::<T>(bias, 0.0)?;
    let weight = &weight[..];
    let bias = &bias[..];
    let len = width * positions;
    let mut moments = zeros(&[x.dims()[0], 2], DType::F64)?;
    let slots =
        Disjoint::new(moments.as_mut_slice::<f64>().expect("a new array").as_chunks_mut().0);
    let streams = x.dtype() == T::DTYPE
        && x.numel() >= tuning().direct_non_temporal_from.div_ceil(size_of::<T>());
    let per_batch = BATCH.div_ceil(len);
    let block = |first: usize, [x]: [&[T]; 1], out: &mut [_]| {
        // SAFETY: each line is in one block.
        let moments = unsafe { slots.slice(first..first + x.len() / len) };
        let mut lines = x.chunks(len).zip(out.chunks_mut(len));
        let mut group = first % groups;
        dispatch!(isa => for (batch, moments) in x.chunks(per_batch * len).zip(moments.chunks_mut(per_batch)) {
            for (line, moments) in moments.iter_mut().enumerate() {
                let Moments { mean, var } = Moments::of_line(isa, &batch[line * len..][..len], span != Span::Uncentred);
                *moments = [mean, var];
            }
            for (&moments, (x, out)) in moments.iter().zip(&mut lines) {
                let standard = Standardizer::<_, T>::new(isa, Standard::new::<T>(moments, eps));
                let weight = &weight[group * width..][..width];
                let bias = &bias[group * width..][..width];
                group = if group + 1 == groups { 0 } else { group + 1 };
                if positions == 1 {
                    // SAFETY: the block ends with `fence`.
                    unsafe {
                        write_or_stream(isa, out, streams, #[inline(always)] move |at| {
                            standard.of(at, at.leaving(x)).mul_add(at.of(weight), at.of(bias))
                        });
                    }
                    continue;
                }
                for (i, (x, out)) in x.chunks(positions).zip(out.chunks_mut(positions)).enumerate() {
                    let weight = Vector::splat(isa, weight[i]);
                    let bias = Vector::splat(isa, bias[i]);
                    write(isa, out, #[inline(always)] move |at| standard.of(at, at.leaving(x)).mul_add(weight, bias));
                }
            }
        });
        if streams {
            fence();
        }
    };
    // SAFETY: the block writes each of its lines.
    Ok((unsafe { write_lines([&x], 1, x.dtype(), BLOCK, &block)? }, moments))
}

pub fn backward<T: Float>(
    norm: &Norm,
    [x, grad]: [&Array; 2],
    weight: &[T],
    moments: &[[f64; 2]],
) -> Result<Gradients> {
    let Norm { dims: [_, channels, positions], span, eps } = *norm;
    let (groups, width, x) = by_groups(norm, x)?;
    let (.., grad) = by_groups(norm, grad)?;
    let lines = moments.len();
    let len = width * positions;
    // Each block has sums for all channels, so it should have at least as many elements.
    let per_block = SUMMED_LINES.min(lines.div_ceil(FEW_BLOCKS)).max(BLOCK.max(channels) / len);
    let mut partial = zeros(&[lines.div_ceil(per_block), 2, channels], T::DTYPE)?;
    let slots = Disjoint::new(partial.as_mut_slice::<T>().expect("a new array"));
    let share = -(len as f64).recip();
    let block = |first: usize, [x, grad]: [&[T]; 2], out: &mut [_]| {
        let start = first / per_block * 2 * channels;
        let mut group = first % groups;
        // SAFETY: each block has sums of its own.
        let (of_weight, of_bias) =
            unsafe { slots.slice(start..start + 2 * channels) }.split_at_mut(channels);
        dispatch!(isa => for (line, out) in out.chunks_mut(len).enumerate() {
            let [x, grad] = parts([x, grad], line * len, len);
            let moments = moments[first + line];
            let standard = Standardizer::<_, T>::new(isa, Standard::new::<T>(moments, eps));
            let own = group * width..(group + 1) * width;
            let weight = &weight[own.clone()];
            let of_weight = &mut of_weight[own.clone()];
            let of_bias = &mut of_bias[own];
            group = if group + 1 == groups { 0 } else { group + 1 };

            // The sums of the weighted gradient, with and without the standardised input.
            let mut weighted = Sums::<f64>::default();
            if positions == 1 {
                weighted = sums::<_, T>(isa, len, #[inline(always)] move |at| {
                    let x = standard.of(at, at.of(x));
                    let g = at.of(grad);
                    at.add_product(of_weight, g, x);
                    at.add_product(of_bias, g, Vector::splat(isa, T::ONE));
                    [g * at.of(weight), x]
                });
            } else {
                for i in 0..width {
                    let [x, grad] = parts([x, grad], i * positions, positions);
                    let sums = sums::<_, T>(isa, x.len(), #[inline(always)] move |at| [at.of(grad), standard.of(at, at.of(x))]);
                    of_weight[i] += T::of(sums.products);
                    of_bias[i] += T::of(sums.plain);
                    let weight = weight[i].cast::<f64>();
                    weighted.products += sums.products * weight;
                    weighted.plain += sums.plain * weight;
                }
            }
            let slope = splat::<_, T>(isa, weighted.products * share);
            let level = splat::<_, T>(isa, if span == Span::Uncentred { 0.0 } else { weighted.plain * share });
            let trend = Trend { slope, level };
            if positions == 1 {
                write(isa, out, #[inline(always)] move |at| {
                    standard.gradient(at, at.leaving(x), at.leaving(grad) * at.of(weight), trend)
                });
                continue;
            }
            for (i, out) in out.chunks_mut(positions).enumerate() {
                let [x, grad] = parts([x, grad], i * positions, positions);
                let weight: Lanes<_, T> = Vector::splat(isa, weight[i]);
                write(isa, out, #[inline(always)] move |at| {
                    standard.gradient(at, at.leaving(x), at.leaving(grad) * weight, trend)
                });
            }
        });
    };
    // SAFETY: the block writes each of its lines.
    let of_x = unsafe { write_lines([&x, &grad], 1, x.dtype(), per_block * len, &block)? };
    Ok((of_x, reduce(Reduction::Sum, &partial, &[0], T::DTYPE)?))
}
