//! The lower or upper triangles of matrices: a copy, with zeros for a run of each row.

use super::copy;
use crate::array::Array;
use crate::error::Result;
use crate::simd::memcpy::copy_bytes;
use crate::strided::GRAIN;
use crate::threads;

/// The part of a matrix that is kept, with the last diagonal that belongs to it. Diagonal 0 is the
/// main one, and positive ones lie above it.
#[derive(Clone, Copy, Debug)]
pub enum Triangle {
    /// This diagonal and those below it.
    Lower(i64),
    /// This diagonal and those above it.
    Upper(i64),
}

impl Triangle {
    fn transposed(self) -> Self {
        match self {
            Self::Lower(diagonal) => Self::Upper(diagonal.saturating_neg()),
            Self::Upper(diagonal) => Self::Lower(diagonal.saturating_neg()),
        }
    }

    /// The columns of a row that lie outside.
    #[inline]
    fn outside(self, row: usize, cols: usize) -> std::ops::Range<usize> {
        let column = |row: usize, diagonal: i64| {
            diagonal.saturating_add(row as i64).clamp(0, cols as i64) as usize
        };
        match self {
            Self::Lower(diagonal) => column(row + 1, diagonal)..cols,
            Self::Upper(diagonal) => 0..column(row, diagonal),
        }
    }
}

/// The matrices in the last two dims of `x`, with zeros outside `kept`. Column-major ones stay so.
pub fn triangle(x: &Array, kept: Triangle) -> Result<Array> {
    let &[.., rows, cols] = x.dims() else { panic!("matrices have two dims") };
    let &[.., down, across] = x.layout().strides() else { panic!("matrices have two dims") };
    if (1..across).contains(&down) {
        let turned = |x: &Array| x.with_layout(x.layout().transpose(x.rank() - 2, x.rank() - 1));
        return Ok(turned(&triangle(&turned(x), kept.transposed())?));
    }
    // A row-major source is read only where it is kept. Any other is first copied whole.
    let result = match x.is_contiguous() {
        // SAFETY: each row is written below.
        true => unsafe { Array::uninit_like(x.dtype(), x) }?,
        false => copy::contiguous(x, x.dtype())?,
    };
    if result.numel() == 0 {
        return Ok(result);
    }
    let size = x.dtype().size();
    threads::for_each_range(x.numel() / cols, GRAIN.div_ceil(cols), |task| {
        let to = result.first();
        let keep = |start: usize, end: usize| {
            if x.is_contiguous() && start < end {
                // SAFETY: both arrays are row-major, and the elements are in this task's rows.
                unsafe {
                    copy_bytes(
                        x.as_ptr().add(start * size),
                        to.add(start * size),
                        (end - start) * size,
                    )
                }
            }
        };
        let mut done = task.start * cols;
        for (nth, row) in task.clone().zip((task.start % rows..rows).chain((0..rows).cycle())) {
            let outside = kept.outside(row, cols);
            if !outside.is_empty() {
                let start = nth * cols + outside.start;
                keep(done, start);
                // SAFETY: the elements are in this task's rows. Zero bytes are a value of every dtype.
                unsafe { to.add(start * size).write_bytes(0, outside.len() * size) };
                done = start + outside.len();
            }
        }
        keep(done, task.end * cols);
    });
    Ok(result)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{DTYPES, Rng, values};

    #[test]
    fn only_the_elements_outside_the_triangle_become_zero() {
        let mut rng = Rng::new(14);
        for round in 0..400 {
            let side = if round % 20 == 0 { 150 } else { 7 };
            let dims = [rng.below(4), rng.below(side), rng.below(side)];
            let dtype = rng.pick(&DTYPES);
            let make = [Rng::array, Rng::contiguous][rng.below(2)];
            let x = make(&mut rng, dtype, &dims, 100.0);
            let near = rng.below(17) as i64 - 8;
            let edge = rng.pick(&[near, near, near, i64::MIN, i64::MAX]);
            let kept = rng.pick(&[Triangle::Lower(edge), Triangle::Upper(edge)]);
            let mut expected = values::<f64>(&x);
            for (nth, value) in expected.iter_mut().enumerate() {
                let diagonal = (nth % dims[2]) as i64 - (nth / dims[2] % dims[1]) as i64;
                let is_kept = match kept {
                    Triangle::Lower(_) => diagonal <= edge,
                    Triangle::Upper(_) => diagonal >= edge,
                };
                *value = if is_kept { *value } else { 0.0 };
            }
            assert_eq!(values::<f64>(&triangle(&x, kept).unwrap()), expected, "{kept:?}");
        }
    }
}
