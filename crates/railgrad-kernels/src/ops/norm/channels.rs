//! Group and batch norms, in two passes: one adds up, and one maps each channel linearly.
//!
//! Both passes follow the memory, whether the positions or the channels lie innermost. Between them
//! all is small and in `f64`. A *cell* is a channel of one sample or, for a batch norm, of all.

use super::{Affine, Gradients, Norm, Span, Standard};
use super::{filled, moments_around, moments_of_line, zeros};
use crate::array::Array;
use crate::dtype::DType;
use crate::gemm::tasks::try_for_each;
use crate::number::Float;
use crate::ops::fold::sum_of;
use crate::strided::GRAIN;
use crate::strided::lines::{Lines, map_lines};
use crate::threads::Disjoint;
use crate::{error::Result, vectorize};

/// Lines of fewer channels than this go several at a time, to fill the vectors.
const STRIPE: usize = 64;

/// The fewest lines of channels in a block. More make fewer partial sums, but leave the cache.
const BLOCK_LINES: usize = 32;

/// Two sums, or moments, of some elements of one cell.
#[derive(Clone, Copy, Default)]
struct Part {
    cell: usize,
    count: f64,
    values: [f64; 2],
}

/// How the elements of an array fall into cells, and cells into spans.
struct Cells {
    /// The dim that lines run along: 1 for channels, 2 for positions.
    dim: usize,
    channels: usize,
    /// The number of cells, and that of the elements in one.
    count: usize,
    size: usize,
    /// The neighbouring cells that share their moments.
    per_span: usize,
}

impl Cells {
    fn new(&Norm { dims: [samples, channels, positions], span, .. }: &Norm, x: &Array) -> Self {
        let strides = x.layout().strides();
        let dim = if positions == 1 || channels > 1 && strides[1] < strides[2] { 1 } else { 2 };
        let (count, size, per_span) = match span {
            Span::Groups(groups) => (samples * channels, positions, channels / groups),
            _ => (channels, samples * positions, 1),
        };
        Self { dim, channels, count, size, per_span }
    }

    /// The length of a few whole lines of channels.
    fn stripe(&self) -> usize {
        STRIPE.next_multiple_of(self.channels)
    }

    /// The parts of all cells, in an order that the shape fixes. `of_line` sums a line of the cell
    /// with the given number. `of_block` sums lines of channels, whose first cell it is given.
    fn parts<T: Float, const N: usize>(
        &self,
        inputs: [&Array; N],
        of_line: &(dyn Fn(usize, [&[T]; N]) -> [f64; 2] + Sync),
        of_block: &(dyn Fn(usize, [&[T]; N], &mut [Part]) + Sync),
    ) -> Result<Vec<Part>> {
        let Self { dim, channels, count, size, .. } = *self;
        let (len, sources) = (inputs[0].dims()[dim], inputs.map(|x| Lines::new(x, dim)));
        let lines = inputs[0].numel() / len;
        // No block reaches from one run of lines into the next.
        let (run, least) = if dim == 1 { (size, BLOCK_LINES) } else { (lines, 1) };
        let per_block = least.max(GRAIN / len);
        let blocks = run.div_ceil(per_block);
        let tasks = lines / run * blocks;
        let mut parts = filled(if dim == 1 { tasks * channels } else { lines }, Part::default())?;
        let slots = Disjoint::new(&mut parts);
        try_for_each(tasks, |task| {
            let (nth, first) = (task / blocks, task % blocks * per_block);
            let range = nth * run + first..nth * run + run.min(first + per_block);
            let (mut scratch, mut read) = ([const { Vec::new() }; N], [&[][..]; N]);
            for ((source, scratch), read) in sources.iter().zip(&mut scratch).zip(&mut read) {
                *read = source.read(range.clone(), scratch)?;
            }
            let own = if dim == 1 { task * channels..(task + 1) * channels } else { range.clone() };
            // SAFETY: each task has parts of its own.
            let parts = unsafe { slots.slice(own) };
            if dim == 1 {
                for (cell, part) in (nth * channels..).zip(&mut *parts) {
                    (part.cell, part.count) = (cell, range.len() as f64);
                }
                of_block(nth * channels, read, parts);
                return Ok(());
            }
            for (line, part) in parts.iter_mut().enumerate() {
                let cell = (first + line) % count;
                let values = of_line(cell, read.map(|lines| &lines[line * len..][..len]));
                *part = Part { cell, count: len as f64, values };
            }
            Ok(())
        })?;
        Ok(parts)
    }

    /// One stripe of a value for each of the cells from `first` on.
    fn striped<T>(&self, first: usize, value: impl Fn(usize) -> T) -> Vec<T> {
        (first..first + self.channels).cycle().take(self.stripe()).map(value).collect()
    }

    /// The sum of a `term` for each channel of some lines. It gets the value of `centres`, which is
    /// a stripe, and the elements of `x` and `other`.
    #[inline(always)]
    fn column_sums<T: Float>(
        &self,
        centres: &[T],
        [x, other]: [&[T]; 2],
        term: impl Fn(T, T, T) -> T,
    ) -> Vec<T> {
        let mut sums = vec![T::ZERO; centres.len()];
        for (x, other) in x.chunks(centres.len()).zip(other.chunks(centres.len())) {
            for (((sum, &centre), &x), &other) in sums.iter_mut().zip(centres).zip(x).zip(other) {
                *sum += term(centre, x, other);
            }
        }
        for at in (self.channels..sums.len()).rev() {
            sums[at - self.channels] = sums[at - self.channels] + sums[at];
        }
        sums
    }

    /// `(x - centre) * slope + level + grad * gain` from those four for each cell, where `inputs`
    /// are `x` and perhaps `grad`.
    fn map<T: Float, const N: usize>(
        &self,
        inputs: [&Array; N],
        dtype: DType,
        coefficients: impl Fn(usize) -> [f64; 4],
    ) -> Result<Array> {
        let Self { dim, channels, count, size, .. } = *self;
        let mut table = filled(count, [T::ZERO; 4])?;
        table.iter_mut().enumerate().for_each(|(cell, row)| *row = coefficients(cell).map(T::of));
        let (table, len) = (&table[..], inputs[0].dims()[dim]);
        let grain = if dim == 1 { GRAIN.max(BLOCK_LINES * len) } else { GRAIN };
        map_lines::<T, N>(inputs, dim, dtype, grain, &|mut line, inputs, mut out| {
            let (mut x, mut grad) = (inputs[0], inputs[N - 1]);
            if dim == 2 {
                let lines = x.chunks(len).zip(grad.chunks(len)).zip(out.chunks_mut(len));
                let rows = table.iter().cycle().skip(line % count);
                return vectorize!(_isa => for (((x, grad), out), &row) in lines.zip(rows) {
                    for ((out, &x), &g) in out.iter_mut().zip(x).zip(grad) {
                        *out = linear::<T, N>(row, x, g);
                    }
                });
            }
            while !out.is_empty() {
                let (first, run) =
                    (line / size * channels, out.len().min((size - line % size) * len));
                let [a, b, c, d] = [0, 1, 2, 3].map(|i| self.striped(first, |cell| table[cell][i]));
                let part = out.split_off_mut(..run).expect("within the block");
                vectorize!(_isa => for (stripe, out) in part.chunks_mut(a.len()).enumerate() {
                    let (start, len) = (stripe * a.len(), out.len());
                    let (x, grad) = (&x[start..][..len], &grad[start..][..len]);
                    let (a, b, c, d) = (&a[..len], &b[..len], &c[..len], &d[..len]);
                    for i in 0..len {
                        out[i] = linear::<T, N>([a[i], b[i], c[i], d[i]], x[i], grad[i]);
                    }
                });
                (x, grad, line) = (&x[run..], &grad[run..], line + run / len);
            }
        })
    }
}

#[inline(always)]
fn linear<T: Float, const N: usize>([centre, slope, level, gain]: [T; 4], x: T, grad: T) -> T {
    let y = (x - centre) * slope + level;
    if N == 1 { y } else { y + grad * gain }
}

pub fn moments<T: Float>(norm: &Norm, x: &Array) -> Result<Array> {
    let cells = &Cells::new(norm, x);
    let of_line = |_, [x]: [&[T]; 1]| vectorize!(_isa => moments_of_line(x));
    let parts = cells.parts([x], &of_line, &|_, [x], parts| {
        let lines = x.len() / cells.channels;
        vectorize!(_isa => {
            let sums = cells.column_sums(&vec![T::ZERO; cells.stripe()], [x; 2], |_, x, _| x);
            let guesses = cells.striped(0, |channel| sums[channel] * T::of((lines as f64).recip()));
            let offsets = cells.column_sums(&guesses, [x; 2], |guess, x, _| x - guess);
            let squares = cells.column_sums(&guesses, [x; 2], |guess, x, _| (x - guess) * (x - guess));
            for (i, part) in parts.iter_mut().enumerate() {
                part.values = moments_around(guesses[i], [offsets[i], squares[i]], lines);
            }
        })
    })?;

    let spans = cells.count / cells.per_span;
    let (mut array, mut counts) = (zeros(&[spans, 2], DType::F64)?, filled(spans, 0.0)?);
    let moments = array.as_mut_slice::<f64>().expect("a new array").as_chunks_mut::<2>().0;
    // The pairwise update of Chan, Golub and LeVeque (1979).
    for Part { cell, count, values } in parts {
        let span = cell / cells.per_span;
        counts[span] += count;
        let ([mean, var], share) = (moments[span], count / counts[span]);
        let step = values[0] - mean;
        moments[span] =
            [mean + step * share, (1.0 - share) * (var + share * step * step) + share * values[1]];
    }
    Ok(array)
}

/// The standard of each cell.
fn standards<T: Float>(cells: &Cells, moments: &[[f64; 2]], eps: f64) -> Result<Vec<Standard<T>>> {
    let mut standards = filled(cells.count, Standard::new([0.0; 2], eps))?;
    for (span, &moments) in standards.chunks_mut(cells.per_span).zip(moments) {
        span.fill(Standard::new(moments, eps));
    }
    Ok(standards)
}

pub fn forward<T: Float>(
    norm: &Norm,
    x: &Array,
    [weight, bias]: Affine,
    moments: &[[f64; 2]],
) -> Result<Array> {
    let (weight, bias) = (norm.per_channel::<T>(weight, 1.0)?, norm.per_channel::<T>(bias, 0.0)?);
    let cells = Cells::new(norm, x);
    let standards = standards::<T>(&cells, moments, norm.eps)?;
    cells.map::<T, 1>([x], x.dtype(), |cell| {
        let (Standard { centre, rest, scale }, channel) = (standards[cell], cell % cells.channels);
        let slope = scale * weight[channel].cast::<f64>();
        let lost = if rest == 0.0 { 0.0 } else { rest * slope };
        [centre.cast(), slope, bias[channel].cast::<f64>() - lost, 0.0]
    })
}

pub fn backward<T: Float>(
    norm: &Norm,
    [x, grad]: [&Array; 2],
    weight: &[T],
    moments: &[[f64; 2]],
) -> Result<Gradients> {
    let cells = &Cells::new(norm, x);
    let Cells { channels, per_span, size, .. } = *cells;
    let standards = &standards::<T>(cells, moments, norm.eps)?[..];
    let of_line = |cell: usize, [x, grad]: [&[T]; 2]| {
        let centre = standards[cell].centre;
        vectorize!(_isa => {
            [sum_of([x, grad], move |[x, g]| (x - centre) * g).cast(), sum_of([grad], |[g]| g).cast()]
        })
    };
    let parts = cells.parts([x, grad], &of_line, &|first, lines, parts| {
        let centres = cells.striped(first, |cell| standards[cell].centre);
        vectorize!(_isa => {
            let products = cells.column_sums(&centres, lines, |centre, x, g| (x - centre) * g);
            let totals = cells.column_sums(&centres, lines, |_, _, g| g);
            for (i, part) in parts.iter_mut().enumerate() {
                part.values = [products[i].cast(), totals[i].cast()];
            }
        })
    })?;

    let mut of_affine = zeros(&[2, channels], DType::F64)?;
    let sums = of_affine.as_mut_slice::<f64>().expect("a new array");
    // For each span, the sums of the weighted gradient with and without the standardised input.
    let mut trends = filled(moments.len(), [0.0; 2])?;
    for Part { cell, values: [product, total], .. } in parts {
        let (Standard { rest, scale, .. }, channel) = (standards[cell], cell % channels);
        for (i, term) in [(product - rest * total) * scale, total].into_iter().enumerate() {
            sums[i * channels + channel] += term;
            trends[cell / per_span][i] += term * weight[channel].cast::<f64>();
        }
    }
    let gain = |cell: usize| standards[cell].scale * weight[cell % channels].cast::<f64>();
    let of_x = match norm.span {
        Span::Given => cells.map::<T, 1>([grad], x.dtype(), |cell| [0.0, gain(cell), 0.0, 0.0]),
        _ => cells.map::<T, 2>([x, grad], x.dtype(), |cell| {
            let Standard { centre, rest, scale } = standards[cell];
            let share = -scale / (per_span * size) as f64;
            let [slope, level] = trends[cell / per_span].map(|sum| sum * share);
            [centre.cast(), slope * scale, level - rest * slope * scale, gain(cell)]
        }),
    };
    Ok((of_x?, of_affine))
}
