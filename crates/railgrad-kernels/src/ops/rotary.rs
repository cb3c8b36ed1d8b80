//! Turns the pairs of features in each line by their angles.

use crate::array::Array;
use crate::layout::Layout;
use crate::number::Float;
use crate::strided::lines::{Lines, build};
use crate::{error::Result, shape, vectorize, with_float};

/// The elements in a block, which with their angles should fit the first cache.
const LINE_GRAIN: usize = 4096;

/// The shortest lines that are read one by one where they lie. Shorter ones are gathered first.
const LONG_LINE: usize = 16;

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
    let inputs = [x, &cos, &sin];
    let lines = inputs.map(|array| Lines::new(array, dim));
    let are_long =
        len >= LONG_LINE && inputs.iter().all(|array| array.layout().strides()[dim] == 1);
    let chunk = len * (LINE_GRAIN / len.max(1)).max(1);
    with_float!(x.dtype(), T => build::<T>(x.dtype(), Layout::contiguous(dims)?, chunk, &|start, out| {
        let range = start / len..(start + out.len()) / len;
        if are_long && let [Some(x), Some(cos), Some(sin)] = inputs.map(|array| array.buffer().as_slice()) {
            for (line, out) in range.zip(out.chunks_mut(len)) {
                let from = |input: usize| lines[input].position(line, 0)..;
                turn(out, [&x[from(0)], &cos[from(1)], &sin[from(2)]], half, interleaved);
            }
            return Ok(());
        }
        let [of_x, of_cos, of_sin] = &mut [const { Vec::<T>::new() }; 3];
        let x = lines[0].read(range.clone(), of_x)?;
        let cos = lines[1].read(range.clone(), of_cos)?;
        let sin = lines[2].read(range, of_sin)?;
        turn(out, [x, cos, sin], half, interleaved);
        Ok(())
    }))
}

/// Fills `out` with turned lines of so many `pairs`. The inputs may go on after theirs.
fn turn<T: Float>(out: &mut [T], [x, cos, sin]: [&[T]; 3], pairs: usize, interleaved: bool) {
    vectorize!(if interleaved {
        let pairs = out.as_chunks_mut().0.iter_mut().zip(x.as_chunks().0);
        for ((out, &[a, b]), (&cos, &sin)) in pairs.zip(cos.iter().zip(sin)) {
            *out = [a * cos - b * sin, b * cos + a * sin];
        }
    } else {
        let mut done = 0;
        while 2 * done < out.len() {
            let (first, second) = out[2 * done..][..2 * pairs].split_at_mut(pairs);
            let (a, b) = x[2 * done..][..2 * pairs].split_at(pairs);
            let sides = first.iter_mut().zip(second).zip(a.iter().zip(b));
            let angles = cos[done..].iter().zip(&sin[done..]);
            for (((first, second), (&a, &b)), (&cos, &sin)) in sides.zip(angles) {
                *first = a * cos - b * sin;
                *second = b * cos + a * sin;
            }
            done += pairs;
        }
    });
}
