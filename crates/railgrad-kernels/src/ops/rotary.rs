//! Turns the pairs of features in each line by their angles.

use crate::array::Array;
use crate::layout::Layout;
use crate::strided::lines::{Lines, build};
use crate::{error::Result, shape, vectorize, with_float};

/// The elements in a block, which with their angles should fit the first cache.
const LINE_GRAIN: usize = 4096;

/// Each pair `(a, b)` along the last dim of the floats `x` as `(a cos - b sin, b cos + a sin)`.
/// A pair is two neighbours if they are `interleaved`, and else one element of each half.
///
/// The last dim of `x` is even, and `angles` are the cosines and the sines, which broadcast to half of it.
pub fn rotate(x: &Array, angles: [&Array; 2], interleaved: bool) -> Result<Array> {
    let dim = x.rank() - 1;
    let dims = x.dims();
    let len = dims[dim];
    let half = dims[dim] / 2;
    let spread = |angles: &Array| -> Result<Array> {
        Ok(angles.with_layout(angles.layout().broadcast_to(&shape::replaced(dims, dim, half))?))
    };
    let cos = spread(angles[0])?;
    let sin = spread(angles[1])?;
    let [lines, cos, sin] = [x, &cos, &sin].map(|array| Lines::new(array, dim));
    let chunk = len * (LINE_GRAIN / len.max(1)).max(1);
    with_float!(x.dtype(), T => build::<T>(x.dtype(), Layout::contiguous(dims)?, chunk, &|start, out| {
        let range = start / len..(start + out.len()) / len;
        let [of_x, of_cos, of_sin] = &mut [const { Vec::<T>::new() }; 3];
        let cos = cos.read(range.clone(), of_cos)?;
        let sin = sin.read(range.clone(), of_sin)?;
        let x = lines.read(range, of_x)?;
        vectorize!(if interleaved {
            let pairs = out.as_chunks_mut().0.iter_mut().zip(x.as_chunks().0);
            for ((out, &[a, b]), (&cos, &sin)) in pairs.zip(cos.iter().zip(sin)) {
                *out = [a * cos - b * sin, b * cos + a * sin];
            }
        } else {
            let angles = cos.chunks(half).zip(sin.chunks(half));
            for ((out, x), (cos, sin)) in out.chunks_mut(len).zip(x.chunks(len)).zip(angles) {
                let (first, second) = out.split_at_mut(half);
                let (a, b) = x.split_at(half);
                let pairs = first.iter_mut().zip(second).zip(a.iter().zip(b));
                for (((first, second), (&a, &b)), (&cos, &sin)) in pairs.zip(cos.iter().zip(sin)) {
                    *first = a * cos - b * sin;
                    *second = b * cos + a * sin;
                }
            }
        });
        Ok(())
    }))
}
