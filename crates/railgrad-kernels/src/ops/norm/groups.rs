//! Norms whose moments span one line, which is finished while it is in cache: the channels of a
//! layer or RMS norm, or a group whose positions lie innermost.

use super::sweep::{Lanes, Step, splat, sums, write, write_or_stream};
use super::{Affine, Gradients, Norm, Span, Standard, moments_of_line, reshaped, zeros};
use crate::array::Array;
use crate::dtype::DType;
use crate::number::Float;
use crate::ops::fold::parts;
use crate::ops::reduce::{Reduction, reduce};
use crate::simd::{Isa, Vector};
use crate::strided::lines::write_lines;
use crate::strided::stream;
use crate::threads::Disjoint;
use crate::{dispatch, error::Result};

/// The elements in a task.
const BLOCK: usize = 1 << 13;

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
struct Standardizer<I: Isa, T: Float>([Lanes<I, T>; 3]);

impl<I: Isa, T: Float> Standardizer<I, T> {
    #[inline(always)]
    fn new(isa: I, Standard { centre, rest, scale }: Standard) -> Self {
        Self([splat::<I, T>(isa, -centre), splat::<I, T>(isa, -rest), splat::<I, T>(isa, scale)])
    }

    #[inline(always)]
    fn of(self, at: Step<I>, x: Lanes<I, T>) -> Lanes<I, T> {
        // Lanes past the end must stay finite, however large the mean is.
        (at.masked::<T>(x + self.0[0]) + self.0[1]) * self.0[2]
    }

    /// The gradient of `x`, from that of its standardised value and minus the trend of that.
    #[inline(always)]
    fn gradient(
        self,
        at: Step<I>,
        x: Lanes<I, T>,
        grad: Lanes<I, T>,
        trend: [Lanes<I, T>; 2],
    ) -> Lanes<I, T> {
        (self.of(at, x).mul_add(trend[0], trend[1]) + grad) * self.0[2]
    }
}

pub fn forward<T: Float>(norm: &Norm, x: &Array, [weight, bias]: Affine) -> Result<(Array, Array)> {
    let (Norm { dims: [.., positions], span, eps }, (groups, width, x)) =
        (*norm, by_groups(norm, x)?);
    let (weight, bias) = (norm.per_channel::<T>(weight, 1.0)?, norm.per_channel::<T>(bias, 0.0)?);
    let (weight, bias, len) = (&weight[..], &bias[..], width * positions);
    let mut moments = zeros(&[x.dims()[0], 2], DType::F64)?;
    let slots =
        Disjoint::new(moments.as_mut_slice::<f64>().expect("a new array").as_chunks_mut().0);
    let streams = x.dtype() == T::DTYPE && x.numel() >= stream::STREAMED_FROM / size_of::<T>();
    let per_batch = BATCH.div_ceil(len);
    let block = |first: usize, [x]: [&[T]; 1], out: &mut [_]| {
        // SAFETY: each line is in one block.
        let moments = unsafe { slots.slice(first..first + x.len() / len) };
        let (mut lines, mut group) = (x.chunks(len).zip(out.chunks_mut(len)), first % groups);
        dispatch!(isa => for (batch, moments) in x.chunks(per_batch * len).zip(moments.chunks_mut(per_batch)) {
            for (line, moments) in moments.iter_mut().enumerate() {
                *moments = moments_of_line(isa, &batch[line * len..][..len], span != Span::Uncentred);
            }
            for (&moments, (x, out)) in moments.iter().zip(&mut lines) {
                let standard = Standardizer::<_, T>::new(isa, Standard::new::<T>(moments, eps));
                let (weight, bias) = (&weight[group * width..][..width], &bias[group * width..][..width]);
                group = if group + 1 == groups { 0 } else { group + 1 };
                if positions == 1 {
                    // SAFETY: the block ends with `finish`.
                    unsafe {
                        write_or_stream(isa, out, streams, #[inline(always)] move |at| {
                            standard.of(at, at.leaving(x)).mul_add(at.of(weight), at.of(bias))
                        });
                    }
                    continue;
                }
                for (i, (x, out)) in x.chunks(positions).zip(out.chunks_mut(positions)).enumerate() {
                    let (weight, bias) = (Vector::splat(isa, weight[i]), Vector::splat(isa, bias[i]));
                    write(isa, out, #[inline(always)] move |at| standard.of(at, at.leaving(x)).mul_add(weight, bias));
                }
            }
        });
        if streams {
            stream::finish();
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
    let ((groups, width, x), (.., grad)) = (by_groups(norm, x)?, by_groups(norm, grad)?);
    let (lines, len) = (moments.len(), width * positions);
    // Each block has sums for all channels, so it should have at least as many elements.
    let per_block = SUMMED_LINES.min(lines.div_ceil(FEW_BLOCKS)).max(BLOCK.max(channels) / len);
    let mut partial = zeros(&[lines.div_ceil(per_block), 2, channels], T::DTYPE)?;
    let slots = Disjoint::new(partial.as_mut_slice::<T>().expect("a new array"));
    let share = -(len as f64).recip();
    let block = |first: usize, [x, grad]: [&[T]; 2], out: &mut [_]| {
        let (start, mut group) = (first / per_block * 2 * channels, first % groups);
        // SAFETY: each block has sums of its own.
        let (of_weight, of_bias) =
            unsafe { slots.slice(start..start + 2 * channels) }.split_at_mut(channels);
        dispatch!(isa => for (line, out) in out.chunks_mut(len).enumerate() {
            let ([x, grad], moments) = (parts([x, grad], line * len, len), moments[first + line]);
            let standard = Standardizer::<_, T>::new(isa, Standard::new::<T>(moments, eps));
            let own = group * width..(group + 1) * width;
            let (weight, of_weight, of_bias) = (&weight[own.clone()], &mut of_weight[own.clone()], &mut of_bias[own]);
            group = if group + 1 == groups { 0 } else { group + 1 };

            // The sums of the weighted gradient, with and without the standardised input.
            let mut trend = [0.0; 2];
            if positions == 1 {
                trend = sums::<_, T>(isa, len, #[inline(always)] move |at| {
                    let (x, g) = (standard.of(at, at.of(x)), at.of(grad));
                    at.add_product(of_weight, g, x);
                    at.add_product(of_bias, g, Vector::splat(isa, T::ONE));
                    [g * at.of(weight), x]
                });
            } else {
                for i in 0..width {
                    let [x, grad] = parts([x, grad], i * positions, positions);
                    let sums = sums::<_, T>(isa, x.len(), #[inline(always)] move |at| [at.of(grad), standard.of(at, at.of(x))]);
                    of_weight[i] += T::of(sums[0]);
                    of_bias[i] += T::of(sums[1]);
                    let weight = weight[i].cast::<f64>();
                    trend = [trend[0] + sums[0] * weight, trend[1] + sums[1] * weight];
                }
            }
            let slope = splat::<_, T>(isa, trend[0] * share);
            let level = splat::<_, T>(isa, if span == Span::Uncentred { 0.0 } else { trend[1] * share });
            if positions == 1 {
                write(isa, out, #[inline(always)] move |at| {
                    standard.gradient(at, at.leaving(x), at.leaving(grad) * at.of(weight), [slope, level])
                });
                continue;
            }
            for (i, out) in out.chunks_mut(positions).enumerate() {
                let [x, grad] = parts([x, grad], i * positions, positions);
                let weight: Lanes<_, T> = Vector::splat(isa, weight[i]);
                write(isa, out, #[inline(always)] move |at| {
                    standard.gradient(at, at.leaving(x), at.leaving(grad) * weight, [slope, level])
                });
            }
        });
    };
    // SAFETY: the block writes each of its lines.
    let of_x = unsafe { write_lines([&x, &grad], 1, x.dtype(), per_block * len, &block)? };
    Ok((of_x, reduce(Reduction::Sum, &partial, &[0], T::DTYPE)?))
}
