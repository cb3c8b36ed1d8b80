//! Batch norms, and group norms whose channels lie innermost, in two passes: one adds up, and one
//! maps each channel linearly. Between them all is small and in `f64`.
//!
//! A *cell* is a channel of one sample or, for a batch norm, of all. The first pass gives a
//! *part*, its moments or sums, for each channel of each *block*: a sample, or some lines of channels.

use super::sweep::{Sums, splat, sums, sweep, write};
use super::{Affine, Gradients, Moments, Norm, Span, Standard};
use super::{is_channels_last, zeros};
use crate::array::Array;
use crate::dtype::DType;
use crate::number::Float;
use crate::simd::{Isa, Vector, lanewise};
use crate::strided::GRAIN;
use crate::strided::lines::{LineKernel, Lines, filled, reserve, write_lines};
use crate::threads::Disjoint;
use crate::threads::try_for_each;
use crate::{dispatch, error::Result};
use std::borrow::Cow;

/// Lines of fewer channels than this go several at a time, to fill the vectors.
const STRIPE: usize = 128;

/// The fewest lines of channels in a block. More make fewer partial sums, but leave the cache.
const BLOCK_LINES: usize = 64;

/// A part, from the number of a channel and a line of it in each input.
type OfLine<'a, T, P, const N: usize> = &'a (dyn Fn(usize, [&[T]; N]) -> P + Sync);

/// The parts of one block, span by span.
struct Block<'a, P> {
    first_span: usize,
    spans: std::slice::Chunks<'a, P>,
    /// The elements of each cell that are in this block.
    count: usize,
    /// Those in the blocks before it.
    before: usize,
}

/// How the elements of an array fall into blocks and cells, and cells into spans.
struct Cells {
    /// The dim that lines run along: 1 for channels, 2 for positions.
    dim: usize,
    channels: usize,
    /// The number of cells of each channel, and that of the elements in one.
    rows: usize,
    size: usize,
    /// The most elements of one cell that are in one block.
    per_block: usize,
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
        let (dim, per_block) = match positions == 1 || is_channels_last(x) {
            true => (1, BLOCK_LINES.max(GRAIN / channels)),
            false => (2, positions),
        };
        Self { dim, channels, rows, size, per_block, per_span }
    }

    /// A part for each channel of each block. `of_line` gives that for a line of the channel with
    /// the given number, and `of_block` for lines of channels, whose first cell it is given.
    fn parts<T: Float, P: Copy + Default + Send, const N: usize>(
        &self,
        inputs: [&Array; N],
        of_line: OfLine<T, P, N>,
        of_block: LineKernel<T, N, [P]>,
    ) -> Result<Vec<P>> {
        let Self { dim, channels, rows, size, per_block, .. } = *self;
        let len = inputs[0].dims()[dim];
        let sources = inputs.map(|x| Lines::new(x, dim));
        let mut parts = filled(rows * size.div_ceil(per_block) * channels, P::default())?;
        // No task reaches from one run of lines into the next.
        let (run, per_task) =
            if dim == 1 { (size, per_block) } else { (parts.len(), GRAIN.div_ceil(len)) };
        let tasks = run.div_ceil(per_task);
        let slots = Disjoint::new(&mut parts);
        try_for_each(rows * tasks, |task| {
            let row = task / tasks;
            let first = task % tasks * per_task;
            let lines = row * run + first..row * run + run.min(first + per_task);
            let mut scratch = [const { Vec::new() }; N];
            let mut read = [&[][..]; N];
            for ((source, scratch), read) in sources.iter().zip(&mut scratch).zip(&mut read) {
                *read = source.read(lines.clone(), scratch)?;
            }
            let own = if dim == 1 { task * channels..(task + 1) * channels } else { lines };
            // SAFETY: each task has parts of its own.
            let parts = unsafe { slots.slice(own) };
            if dim == 1 {
                of_block(row * channels, read, parts);
                return Ok(());
            }
            for (line, part) in parts.iter_mut().enumerate() {
                *part = of_line((first + line) % channels, read.map(|x| &x[line * len..][..len]));
            }
            Ok(())
        })?;
        Ok(parts)
    }

    fn blocks<'a, P>(&self, parts: &'a [P]) -> impl Iterator<Item = Block<'a, P>> {
        let Self { channels, size, per_block, per_span, .. } = *self;
        parts.chunks(channels).enumerate().map(move |(block, parts)| {
            let blocks = size.div_ceil(per_block);
            let first_span = block / blocks * (channels / per_span);
            let before = block % blocks * per_block;
            Block {
                first_span,
                spans: parts.chunks(per_span),
                count: per_block.min(size - before),
                before,
            }
        })
    }

    /// `N` planes of a value for each cell, which `values` gives from its span and its channel.
    fn planes<T: Float, const N: usize>(
        &self,
        values: impl Fn(usize, usize) -> [f64; N],
    ) -> Result<Vec<T>> {
        let Self { channels, rows, per_span, .. } = *self;
        let cells = rows * channels;
        let mut channel = 0;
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
        parts: &mut [Sums],
    ) {
        let centres = &self.stripe(centres)[..];
        let mut sums = vec![T::ZERO; 2 * centres.len()];
        let (products, plain) = sums.split_at_mut(centres.len());
        let stripes = x.chunks(centres.len()).zip(grad.unwrap_or(x).chunks(centres.len()));
        dispatch!(isa => for (x, other) in stripes {
            let one = splat::<_, T>(isa, 1.0);
            let minus_one = splat::<_, T>(isa, -1.0);
            sweep::<_, T>(isa, 0..x.len(), #[inline(always)] |at| {
                let b = at.of(centres).mul_add(minus_one, at.leaving(x));
                let a = if grad.is_some() { at.leaving(other) } else { b };
                at.add_product(products, a, b);
                at.add_product(plain, a, one);
            });
        });
        parts.fill(Sums::default());
        let (products, plain) = sums.split_at(centres.len());
        for (products, plain) in products.chunks(self.channels).zip(plain.chunks(self.channels)) {
            for (part, (products, plain)) in parts.iter_mut().zip(products.iter().zip(plain)) {
                part.products += products.cast::<f64>();
                part.plain += plain.cast::<f64>();
            }
        }
    }

    /// `(x + shift) * slope + level + grad * gain`, from a plane of each of those four. `inputs` are
    /// `x` and `grad`, or only `x`, which needs no gains.
    fn map<T: Float, const N: usize>(&self, inputs: [&Array; N], planes: &[T]) -> Result<Array> {
        let Self { dim, channels, rows, size, per_block, .. } = *self;
        let plane = |plane: usize| &planes[plane * rows * channels..];
        let planes = [plane(0), plane(1), plane(2), plane(N + 1)];
        let len = inputs[0].dims()[dim];
        let kernel = |mut line: usize, inputs: [&[T]; N], mut out: &mut [_]| {
            let mut x = inputs[0];
            let mut grad = inputs[N - 1];
            if dim == 2 {
                let mut channel = line % channels;
                return dispatch!(isa => for (nth, out) in out.chunks_mut(len).enumerate() {
                    let x = &x[nth * len..][..len];
                    let grad = &grad[nth * len..][..len];
                    let row = lanewise(splat::<_, T>(isa, 0.0), #[inline(always)] |i| Vector::splat(isa, planes[i][channel]));
                    write(isa, out, #[inline(always)] move |at| linear::<_, T, N>(row, at.leaving(x), at.leaving(grad)));
                    channel = if channel + 1 == channels { 0 } else { channel + 1 };
                });
            }
            while !out.is_empty() {
                let first = line / size * channels;
                let run = out.len().min((size - line % size) * len);
                let stripe = |plane: usize| self.stripe(&planes[plane][first..]);
                let a = &*stripe(0);
                let b = &*stripe(1);
                let c = &*stripe(2);
                let d = &*stripe(3);
                let part = out.split_off_mut(..run).expect("within the block").chunks_mut(a.len());
                dispatch!(isa => for (nth, out) in part.enumerate() {
                    let x = &x[nth * a.len()..][..out.len()];
                    let grad = &grad[nth * a.len()..][..out.len()];
                    write(isa, out, #[inline(always)] move |at| {
                        linear::<_, T, N>([at.of(a), at.of(b), at.of(c), at.of(d)], at.leaving(x), at.leaving(grad))
                    });
                });
                x = &x[run..];
                grad = &grad[run..];
                line += run / len;
            }
        };
        let grain = if dim == 1 { per_block * len } else { GRAIN };
        // SAFETY: the kernel writes each of its lines.
        unsafe { write_lines(inputs, dim, inputs[0].dtype(), grain, &kernel) }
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
    let of_line = |_, [x]: [&[T]; 1]| dispatch!(isa => Moments::of_line(isa, x, true));
    let parts = cells.parts([x], &of_line, &|_, [x], parts| {
        let mut guesses = vec![T::ZERO; parts.len()];
        let share = parts.len() as f64 / x.len() as f64;
        let mut deviations = vec![Sums::default(); parts.len()];
        for _ in 0..2 {
            cells.column_sums(&guesses, x, None, &mut deviations);
            for ((part, guess), &sums) in parts.iter_mut().zip(&mut guesses).zip(&deviations) {
                *part = Moments::around(guess.cast(), sums, share);
                *guess = T::of(part.mean);
            }
            if parts.iter().all(|part| part.is_near()) {
                break;
            }
        }
    })?;

    let mut array = zeros(&[cells.rows * cells.channels / cells.per_span, 2], DType::F64)?;
    let moments = array.as_mut_slice::<f64>().expect("a new array").as_chunks_mut::<2>().0;
    let per_part = (cells.per_span as f64).recip();
    for Block { first_span, spans, count, before } in cells.blocks(&parts) {
        let share = count as f64 / (before + count) as f64;
        for ([mean, var], parts) in moments[first_span..].iter_mut().zip(spans) {
            let pivot = parts[0].mean;
            let mut deviations = Sums::<f64>::default();
            for part in parts {
                deviations.products += part.var + (part.mean - pivot).powi(2);
                deviations.plain += part.mean - pivot;
            }
            // The pairwise update of Chan, Golub and LeVeque (1979).
            let added = Moments::around(pivot, deviations, per_part);
            let step = added.mean - *mean;
            *var = (1.0 - share) * (*var + share * step * step) + share * added.var;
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
    let weight = norm.per_channel::<T>(weight, 1.0)?;
    let bias = norm.per_channel::<T>(bias, 0.0)?;
    let cells = Cells::new(norm, x);
    let standards = standards::<T>(moments, norm.eps)?;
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
    let cells = &Cells::new(norm, x);
    let standards = standards::<T>(moments, norm.eps)?;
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
    let mut trends = filled(moments.len(), Sums::<f64>::default())?;
    for Block { first_span, spans, .. } in cells.blocks(&parts) {
        for (nth, parts) in spans.enumerate() {
            let Standard { rest, scale, .. } = standards[first_span + nth];
            let trend = &mut trends[first_span + nth];
            for (channel, &Sums { products, plain }) in (nth * per_span..).zip(parts) {
                let products = (products - rest * plain) * scale;
                sums[channel] += products;
                sums[channels + channel] += plain;
                trend.products += products * weight[channel].cast::<f64>();
                trend.plain += plain * weight[channel].cast::<f64>();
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
        let slope = trends[span].products * share * scale;
        let level = trends[span].plain * share * scale;
        [-centre, slope * scale, level - rest * slope * scale, gain(span, channel)]
    })?;
    Ok((cells.map([x, grad], &planes)?, of_affine))
}
