//! Norms whose moments span one line of channels. Each line is finished while it is in cache.

use super::{Affine, Gradients, Norm, Span, Standard, moments_of_line, zeros};
use crate::array::Array;
use crate::dtype::DType;
use crate::number::Float;
use crate::ops::fold::sum_of;
use crate::ops::reduce::{Reduction, reduce};
use crate::strided::lines::map_lines;
use crate::threads::Disjoint;
use crate::{error::Result, vectorize};

/// The elements in a block, which passes over it should find in the first cache.
const BLOCK: usize = 4096;

/// The lines that share one partial sum of the weight's gradient. Fewer give threads more to share,
/// but more sums to add up.
const SUMMED_LINES: usize = 32;

/// The fewest blocks that the gradient of a few long lines is cut into.
const FEW_BLOCKS: usize = 8;

pub fn forward<T: Float>(norm: &Norm, x: &Array, [weight, bias]: Affine) -> Result<(Array, Array)> {
    let Norm { dims: [lines, len, _], span, eps } = *norm;
    let (weight, bias) = (norm.per_channel::<T>(weight, 1.0)?, norm.per_channel::<T>(bias, 0.0)?);
    let (weight, bias, mut moments) = (&weight[..], &bias[..], zeros(&[lines, 2], DType::F64)?);
    let slots =
        Disjoint::new(moments.as_mut_slice::<f64>().expect("a new array").as_chunks_mut().0);
    let y = map_lines::<T, 1>([x], 1, x.dtype(), BLOCK, &|first, [x], out| {
        // SAFETY: each line is in one block.
        let moments = unsafe { slots.slice(first..first + x.len() / len) };
        vectorize!(isa => {
            // A loop of their own lets the long chains of neighbouring lines overlap.
            for (x, moments) in x.chunks(len).zip(&mut *moments) {
                *moments = match span {
                    Span::Uncentred => [0.0, sum_of([x], |[x]| x * x).cast::<f64>() / len as f64],
                    _ => moments_of_line(x),
                };
            }
            for ((x, out), &moments) in x.chunks(len).zip(out.chunks_mut(len)).zip(&*moments) {
                let Standard::<T> { centre, rest, scale } = Standard::new(moments, eps);
                let (rest, scale) = (T::of(rest), T::of(scale));
                for (((out, &x), &weight), &bias) in out.iter_mut().zip(x).zip(weight).zip(bias) {
                    *out = ((x - centre - rest) * scale).fma(isa, weight, bias);
                }
            }
        })
    })?;
    Ok((y, moments))
}

pub fn backward<T: Float>(
    norm: &Norm,
    [x, grad]: [&Array; 2],
    weight: &[T],
    moments: &[[f64; 2]],
) -> Result<Gradients> {
    let Norm { dims: [lines, len, _], span, eps } = *norm;
    let per_block = SUMMED_LINES.min(lines.div_ceil(FEW_BLOCKS)).max(BLOCK / len);
    let mut partial = zeros(&[lines.div_ceil(per_block), 2, len], T::DTYPE)?;
    let sums = Disjoint::new(partial.as_mut_slice::<T>().expect("a new array"));
    let share = T::of((len as f64).recip());
    let of_x =
        map_lines::<T, 2>([x, grad], 1, x.dtype(), per_block * len, &|first, [x, grad], out| {
            let start = first / per_block * 2 * len;
            // SAFETY: each block has sums of its own.
            let (of_weight, of_bias) =
                unsafe { sums.slice(start..start + 2 * len) }.split_at_mut(len);
            let lines = x.chunks(len).zip(grad.chunks(len)).zip(out.chunks_mut(len));
            vectorize!(isa => for (((x, grad), out), &moments) in lines.zip(&moments[first..]) {
                let Standard::<T> { centre, rest, scale } = Standard::new(moments, eps);
                let (rest, scale) = (T::of(rest), T::of(scale));
                // The standardised line waits in `out`.
                for (((out, &x), &g), sum) in out.iter_mut().zip(x).zip(grad).zip(&mut *of_weight) {
                    *out = (x - centre - rest) * scale;
                    *sum = g.fma(isa, *out, *sum);
                }
                of_bias.iter_mut().zip(grad).for_each(|(sum, &g)| *sum += g);
                let slope = sum_of([grad, weight, out], |[g, w, x]| g * w * x) * share;
                let level = match span {
                    Span::Uncentred => T::ZERO,
                    _ => sum_of([grad, weight], |[g, w]| g * w) * share,
                };
                for ((out, &g), &w) in out.iter_mut().zip(grad).zip(weight) {
                    *out = (g * w - out.fma(isa, slope, level)) * scale;
                }
            })
        })?;
    Ok((of_x, reduce(Reduction::Sum, &partial, &[0], T::DTYPE)?))
}
