//! Batch norms, and group norms whose channels lie innermost, in two passes: one adds up, and one
//! maps each channel linearly. Between them all is small and in `f64`.
//!
//! A *cell* is a channel of one sample or, for a batch norm, of all. The first pass gives two
//! numbers for each channel of each *slab*: a sample, or a block of lines of channels.

use super::sweep::{splat, sums, sweep, write};
use super::{Affine, Gradients, Norm, Span, Standard};
use super::{filled, is_channels_last, is_near, moments_around, moments_of_line, zeros};
use crate::array::Array;
use crate::dtype::DType;
use crate::number::Float;
use crate::simd::{Isa, Vector, lanewise};
use crate::strided::GRAIN;
use crate::strided::lines::{LineKernel, Lines, reserve, write_lines};
use crate::threads::Disjoint;
use crate::threads::try_for_each;
use crate::{dispatch, error::Result};
use std::borrow::Cow;

/// Lines of fewer channels than this go several at a time, to fill the vectors.
const STRIPE: usize = 128;

/// The fewest lines of channels in a slab. More make fewer partial sums, but leave the cache.
const SLAB_LINES: usize = 64;

/// Two numbers from the number of a channel, and a line of it in each input.
type LineSums<'a, T, const N: usize> = &'a (dyn Fn(usize, [&[T]; N]) -> [f64; 2] + Sync);

/// How the elements of an array fall into slabs and cells, and cells into spans.
struct Cells {
    /// The dim that lines run along: 1 for channels, 2 for positions.
    dim: usize,
    channels: usize,
    /// The number of cells of each channel, and that of the elements in one.
    rows: usize,
    size: usize,
    /// The most elements of one cell that are in one slab.
    per_slab: usize,
    /// The neighbouring cells that share their moments.
    per_span: usize,
}

impl Cells {
    fn new(norm: &Norm, x: &Array) -> Self {
        let [samples, channels, positions] = norm.dims;
        let (rows, size, per_span) = match norm.span {
            Span::Groups(groups) => (samples, positions, channels / groups),
            _ => (1, samples * positions, 1),
        };
        let (dim, per_slab) = match positions == 1 || is_channels_last(x) {
            true => (1, SLAB_LINES.max(GRAIN / channels)),
            false => (2, positions),
        };
        Self { dim, channels, rows, size, per_slab, per_span }
    }

    /// Two numbers for each channel of each slab. `of_line` gives them for a line of the channel with
    /// the given number, and `of_slab` for lines of channels, whose first cell it is given.
    fn parts<T: Float, const N: usize>(
        &self,
        inputs: [&Array; N],
        of_line: LineSums<T, N>,
        of_slab: LineKernel<T, N, [[f64; 2]]>,
    ) -> Result<Vec<[f64; 2]>> {
        let Self { dim, channels, rows, size, per_slab, .. } = *self;
        let (len, sources) = (inputs[0].dims()[dim], inputs.map(|x| Lines::new(x, dim)));
        let mut parts = filled(rows * size.div_ceil(per_slab) * channels, [0.0; 2])?;
        // No task reaches from one run of lines into the next.
        let (run, per_task) =
            if dim == 1 { (size, per_slab) } else { (parts.len(), GRAIN.div_ceil(len)) };
        let (tasks, slots) = (run.div_ceil(per_task), Disjoint::new(&mut parts));
        try_for_each(rows * tasks, |task| {
            let (row, first) = (task / tasks, task % tasks * per_task);
            let lines = row * run + first..row * run + run.min(first + per_task);
            let (mut scratch, mut read) = ([const { Vec::new() }; N], [&[][..]; N]);
            for ((source, scratch), read) in sources.iter().zip(&mut scratch).zip(&mut read) {
                *read = source.read(lines.clone(), scratch)?;
            }
            let own = if dim == 1 { task * channels..(task + 1) * channels } else { lines };
            // SAFETY: each task has parts of its own.
            let parts = unsafe { slots.slice(own) };
            if dim == 1 {
                of_slab(row * channels, read, parts);
                return Ok(());
            }
            for (line, part) in parts.iter_mut().enumerate() {
                *part = of_line((first + line) % channels, read.map(|x| &x[line * len..][..len]));
            }
            Ok(())
        })?;
        Ok(parts)
    }

    /// For each slab of `parts`: its first span, and its parts span by span. Also how many elements
    /// of each cell are in it, and in the slabs before it.
    fn slabs<'a>(
        &self,
        parts: &'a [[f64; 2]],
    ) -> impl Iterator<Item = (usize, std::slice::Chunks<'a, [f64; 2]>, [usize; 2])> {
        let Self { channels, size, per_slab, per_span, .. } = *self;
        parts.chunks(channels).enumerate().map(move |(slab, parts)| {
            let slabs = size.div_ceil(per_slab);
            let (first, before) = (slab / slabs * (channels / per_span), slab % slabs * per_slab);
            (first, parts.chunks(per_span), [per_slab.min(size - before), before])
        })
    }

    /// `N` planes of a value for each cell, which `values` gives from its span and its channel.
    fn planes<T: Float, const N: usize>(
        &self,
        values: impl Fn(usize, usize) -> [f64; N],
    ) -> Result<Vec<T>> {
        let Self { channels, rows, per_span, .. } = *self;
        let (cells, mut channel) = (rows * channels, 0);
        let mut planes = filled(N * cells, T::ZERO)?;
        for span in 0..cells / per_span {
            for cell in span * per_span..(span + 1) * per_span {
                let values = values(span, channel).into_iter().enumerate();
                values.for_each(|(plane, value)| planes[plane * cells + cell] = T::of(value));
                channel = if channel + 1 == channels { 0 } else { channel + 1 };
            }
        }
        Ok(planes)
    }

    /// The first value for each channel, repeated to the length of a few whole lines.
    fn stripe<'a, T: Float>(&self, values: &'a [T]) -> Cow<'a, [T]> {
        match STRIPE.div_ceil(self.channels) {
            1 => values[..self.channels].into(),
            lines => values[..self.channels].repeat(lines).into(),
        }
    }

    /// For each channel of some lines, the sums of `a * b` and of `a`. Here `b` is `x` less the
    /// channel's centre, and `a` is `grad`, or else `b` too.
    fn column_sums<T: Float>(
        &self,
        centres: &[T],
        x: &[T],
        grad: Option<&[T]>,
        parts: &mut [[f64; 2]],
    ) {
        let centres = &self.stripe(centres)[..];
        let mut sums = vec![T::ZERO; 2 * centres.len()];
        let (products, plain) = sums.split_at_mut(centres.len());
        let stripes = x.chunks(centres.len()).zip(grad.unwrap_or(x).chunks(centres.len()));
        dispatch!(isa => for (x, other) in stripes {
            let (one, minus_one) = (splat::<_, T>(isa, 1.0), splat::<_, T>(isa, -1.0));
            sweep::<_, T>(isa, [0, x.len()], #[inline(always)] |at| {
                let b = at.of(centres).mul_add(minus_one, at.leaving(x));
                let a = if grad.is_some() { at.leaving(other) } else { b };
                at.add_product(products, a, b);
                at.add_product(plain, a, one);
            });
        });
        parts.fill([0.0; 2]);
        for (i, sums) in sums.chunks(centres.len()).enumerate() {
            for line in sums.chunks(self.channels) {
                parts.iter_mut().zip(line).for_each(|(part, sum)| part[i] += sum.cast::<f64>());
            }
        }
    }

    /// `(x + shift) * slope + level + grad * gain`, from a plane of each of those four. `inputs` are
    /// `x` and `grad`, or only `x`, which needs no gains.
    fn map<T: Float, const N: usize>(&self, inputs: [&Array; N], planes: &[T]) -> Result<Array> {
        let Self { dim, channels, rows, size, per_slab, .. } = *self;
        let plane = |plane: usize| &planes[plane * rows * channels..];
        let planes = [plane(0), plane(1), plane(2), plane(N + 1)];
        let len = inputs[0].dims()[dim];
        let block = |mut line: usize, inputs: [&[T]; N], mut out: &mut [_]| {
            let (mut x, mut grad) = (inputs[0], inputs[N - 1]);
            if dim == 2 {
                let mut channel = line % channels;
                return dispatch!(isa => for (nth, out) in out.chunks_mut(len).enumerate() {
                    let (x, grad) = (&x[nth * len..][..len], &grad[nth * len..][..len]);
                    let row = lanewise(splat::<_, T>(isa, 0.0), #[inline(always)] |i| Vector::splat(isa, planes[i][channel]));
                    write(isa, out, #[inline(always)] move |at| linear::<_, T, N>(row, at.leaving(x), at.leaving(grad)));
                    channel = if channel + 1 == channels { 0 } else { channel + 1 };
                });
            }
            while !out.is_empty() {
                let (first, run) =
                    (line / size * channels, out.len().min((size - line % size) * len));
                let stripe = |plane: usize| self.stripe(&planes[plane][first..]);
                let (a, b, c, d) = (&*stripe(0), &*stripe(1), &*stripe(2), &*stripe(3));
                let part = out.split_off_mut(..run).expect("within the block").chunks_mut(a.len());
                dispatch!(isa => for (nth, out) in part.enumerate() {
                    let (x, grad) = (&x[nth * a.len()..][..out.len()], &grad[nth * a.len()..][..out.len()]);
                    write(isa, out, #[inline(always)] move |at| {
                        linear::<_, T, N>([at.of(a), at.of(b), at.of(c), at.of(d)], at.leaving(x), at.leaving(grad))
                    });
                });
                (x, grad, line) = (&x[run..], &grad[run..], line + run / len);
            }
        };
        let grain = if dim == 1 { per_slab * len } else { GRAIN };
        // SAFETY: the block writes each of its lines.
        unsafe { write_lines(inputs, dim, inputs[0].dtype(), grain, &block) }
    }
}

#[inline(always)]
fn linear<I: Isa, T: Float, const N: usize>(
    [shift, slope, level, gain]: [T::Vector<I>; 4],
    x: T::Vector<I>,
    grad: T::Vector<I>,
) -> T::Vector<I> {
    let y = (x + shift).mul_add(slope, level);
    if N == 1 { y } else { grad.mul_add(gain, y) }
}

pub fn moments<T: Float>(norm: &Norm, x: &Array) -> Result<Array> {
    let cells = &Cells::new(norm, x);
    let of_line = |_, [x]: [&[T]; 1]| dispatch!(isa => moments_of_line(isa, x, true));
    let parts = cells.parts([x], &of_line, &|_, [x], parts| {
        let (mut guesses, share) =
            (vec![T::ZERO; parts.len()], parts.len() as f64 / x.len() as f64);
        for _ in 0..2 {
            cells.column_sums(&guesses, x, None, parts);
            for (part, guess) in parts.iter_mut().zip(&mut guesses) {
                *part = moments_around(guess.cast(), *part, share);
                *guess = T::of(part[0]);
            }
            if parts.iter().copied().all(is_near) {
                break;
            }
        }
    })?;

    let mut array = zeros(&[cells.rows * cells.channels / cells.per_span, 2], DType::F64)?;
    let moments = array.as_mut_slice::<f64>().expect("a new array").as_chunks_mut::<2>().0;
    let per_part = (cells.per_span as f64).recip();
    for (first, spans, [count, before]) in cells.slabs(&parts) {
        let share = count as f64 / (before + count) as f64;
        for ([mean, var], parts) in moments[first..].iter_mut().zip(spans) {
            let pivot = parts[0][0];
            let sums = parts.iter().fold([0.0; 2], |[squares, offsets], [mean, var]| {
                [squares + (var + (mean - pivot).powi(2)), offsets + (mean - pivot)]
            });
            // The pairwise update of Chan, Golub and LeVeque (1979).
            let added = moments_around(pivot, sums, per_part);
            let step = added[0] - *mean;
            *var = (1.0 - share) * (*var + share * step * step) + share * added[1];
            *mean += share * step;
        }
    }
    Ok(array)
}

fn standards<T: Float>(moments: &[[f64; 2]], eps: f64) -> Result<Vec<Standard>> {
    let mut standards = Vec::new();
    reserve(&mut standards, moments.len())?;
    standards.extend(moments.iter().map(|&moments| Standard::new::<T>(moments, eps)));
    Ok(standards)
}

pub fn forward<T: Float>(
    norm: &Norm,
    x: &Array,
    [weight, bias]: Affine,
    moments: &[[f64; 2]],
) -> Result<Array> {
    let (weight, bias) = (norm.per_channel::<T>(weight, 1.0)?, norm.per_channel::<T>(bias, 0.0)?);
    let (cells, standards) = (Cells::new(norm, x), standards::<T>(moments, norm.eps)?);
    let planes = cells.planes::<T, 3>(|span, channel| {
        let Standard { centre, rest, scale } = standards[span];
        let slope = scale * weight[channel].cast::<f64>();
        let lost = if rest == 0.0 { 0.0 } else { rest * slope };
        [-centre, slope, bias[channel].cast::<f64>() - lost]
    })?;
    cells.map([x], &planes)
}

pub fn backward<T: Float>(
    norm: &Norm,
    [x, grad]: [&Array; 2],
    weight: &[T],
    moments: &[[f64; 2]],
) -> Result<Gradients> {
    let (cells, standards) = (&Cells::new(norm, x), standards::<T>(moments, norm.eps)?);
    let Cells { channels, per_span, size, .. } = *cells;
    let centres = &cells.planes::<T, 1>(|span, _| [standards[span].centre])?[..];
    let of_line = |channel: usize, [x, grad]: [&[T]; 2]| {
        dispatch!(isa => {
            let shift: T::Vector<_> = Vector::splat(isa, -centres[channel]);
            sums::<_, T>(isa, x.len(), #[inline(always)] move |at| [at.leaving(grad), at.leaving(x) + shift])
        })
    };
    let parts = cells.parts([x, grad], &of_line, &|first, [x, grad], parts| {
        cells.column_sums(&centres[first..], x, Some(grad), parts);
    })?;

    let mut of_affine = zeros(&[2, channels], DType::F64)?;
    let sums = of_affine.as_mut_slice::<f64>().expect("a new array");
    // For each span, the sums of the weighted gradient with and without the standardised input.
    let mut trends = filled(moments.len(), [0.0; 2])?;
    for (first, spans, _) in cells.slabs(&parts) {
        for (nth, parts) in spans.enumerate() {
            let (Standard { rest, scale, .. }, trend) =
                (standards[first + nth], &mut trends[first + nth]);
            for (channel, &[product, total]) in (nth * per_span..).zip(parts) {
                for (i, term) in [(product - rest * total) * scale, total].into_iter().enumerate() {
                    sums[i * channels + channel] += term;
                    trend[i] += term * weight[channel].cast::<f64>();
                }
            }
        }
    }
    let gain = |span: usize, channel: usize| standards[span].scale * weight[channel].cast::<f64>();
    if norm.span == Span::Given {
        let planes = cells.planes::<T, 3>(|span, channel| [0.0, gain(span, channel), 0.0])?;
        return Ok((cells.map([grad], &planes)?, of_affine));
    }
    let share = -((per_span * size) as f64).recip();
    let planes = cells.planes::<T, 4>(|span, channel| {
        let Standard { centre, rest, scale } = standards[span];
        let [slope, level] = trends[span].map(|sum| sum * share * scale);
        [-centre, slope * scale, level - rest * slope * scale, gain(span, channel)]
    })?;
    Ok((cells.map([x, grad], &planes)?, of_affine))
}
