//! Padding with an array's own elements, along any number of dims in one pass.

use super::copy::in_order;
use crate::array::Array;
use crate::layout::Layout;
use crate::shape::Sizes;
use crate::simd::memcpy::copy_bytes;
use crate::strided::GRAIN;
use crate::{error::Result, threads};

/// Which elements stand beyond the edges.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "each is PyTorch's mode of that name")]
pub enum Border {
    Reflect,
    Replicate,
    Circular,
}

/// How one dim grows.
#[derive(Clone, Copy)]
pub struct Growth {
    /// The steps that are added before the first.
    pub front: usize,
    /// The steps that there are.
    pub size: usize,
    /// The steps that are added after the last.
    pub back: usize,
}

impl Growth {
    fn padded(self) -> usize {
        self.front.saturating_add(self.size).saturating_add(self.back)
    }

    /// The new steps of the padded dim.
    pub fn margins(self) -> impl Iterator<Item = usize> {
        (0..self.front).chain(self.front + self.size..self.padded())
    }

    /// The step that stands at `at` in the padded dim.
    ///
    /// # Panics
    /// If the margin is too long for that border.
    pub fn source(self, border: Border, at: usize) -> usize {
        let Self { front, size, .. } = self;
        let step = at.wrapping_sub(front);
        let source = match border {
            _ if step < size => step,
            Border::Reflect if at < front => front - at,
            Border::Reflect => (2 * size).wrapping_sub(step + 2),
            Border::Replicate if at < front => 0,
            Border::Replicate => size.wrapping_sub(1),
            Border::Circular if at < front => step.wrapping_add(size),
            Border::Circular => step - size,
        };
        assert!(source < size, "the margin is too long");
        source
    }
}

/// `x` with each dim grown. The dims lie in memory in the order that they do in `x`.
///
/// # Panics
/// Unless there is a growth of each dim's size, and it suits the border.
pub fn extend(x: &Array, growths: &[Growth], border: Border) -> Result<Array> {
    assert!(growths.iter().map(|growth| &growth.size).eq(x.dims()));
    let is_ordered = !x.is_contiguous() && !x.layout().strides().contains(&0);
    let order = if is_ordered { x.layout().memory_order() } else { (0..x.rank()).collect() };
    let grows = |&dim: &usize| growths[dim].padded() > growths[dim].size;
    let Some(last) = order.iter().rposition(grows) else { return Ok(x.clone()) };
    let dims: Sizes = growths.iter().map(|growth| growth.padded()).collect();
    // SAFETY: the rows below cover it.
    let padded = unsafe { Array::uninit(x.dtype(), Layout::dense(&dims, order.iter().copied())?) }?;
    if padded.numel() == 0 {
        return Ok(padded);
    }

    // A row is the innermost dim that grows. Each of its steps is a cell of all dims inside that.
    let (outer, inner) = order.split_at(last);
    let has_runs = x.layout().permute(inner).is_contiguous();
    let x = if has_runs { x.clone() } else { in_order(x, x.dtype(), order.iter().copied())? };
    let size = x.dtype().size();
    let row = growths[inner[0]];
    let cell = inner[1..].iter().map(|&dim| dims[dim]).product::<usize>() * size;
    let row_bytes = row.padded() * cell;
    let rows = padded.numel() * size / row_bytes;
    threads::for_each_range(rows, (GRAIN * size).div_ceil(row_bytes), |rows| {
        for index in rows {
            let mut rest = index;
            let mut offset = 0;
            for &dim in outer.iter().rev() {
                offset += growths[dim].source(border, rest % dims[dim]) * x.layout().strides()[dim];
                rest /= dims[dim];
            }
            // SAFETY: every source is a step of its dim, and each row of the result has one task.
            unsafe {
                let from = x.as_ptr().add(offset * size);
                let to = padded.first().add(index * row_bytes);
                copy_bytes(from, to.add(row.front * cell), row.size * cell);
                row.margins().for_each(|at| {
                    let from = from.add(row.source(border, at) * cell);
                    // The commonest cell is not worth a call.
                    match cell {
                        4 => to.add(at * 4).copy_from_nonoverlapping(from, 4),
                        _ => to.add(at * cell).copy_from_nonoverlapping(from, cell),
                    }
                });
            }
        }
    });
    Ok(padded)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{DTYPES, Rng, values};

    #[test]
    fn each_border_has_its_steps() {
        let growth = Growth { front: 2, size: 3, back: 2 };
        let steps = |border| Vec::from_iter((0..7).map(|at| growth.source(border, at)));
        assert_eq!(steps(Border::Reflect), [2, 1, 0, 1, 2, 1, 0]);
        assert_eq!(steps(Border::Replicate), [0, 0, 0, 1, 2, 2, 2]);
        assert_eq!(steps(Border::Circular), [1, 2, 0, 1, 2, 0, 1]);
    }

    #[test]
    fn any_layout_grows_along_any_dims() {
        let mut rng = Rng::new(72);
        for round in 0..200 {
            let dims = if round % 10 == 0 { rng.dims(2, 200) } else { rng.dims(4, 6) };
            let dtype = rng.pick(&DTYPES);
            let x = rng.array(dtype, &dims, 100.0);
            let border = rng.pick(&[Border::Reflect, Border::Replicate, Border::Circular]);
            let growths = Vec::from_iter(dims.iter().map(|&size| {
                let most = rng.pick(&[0, size]);
                Growth { front: rng.below(most), size, back: rng.below(most) }
            }));
            let sources = growths.iter().fold(vec![0], |outer: Vec<usize>, &growth| {
                let steps = |start: usize| {
                    (0..growth.padded())
                        .map(move |at| start * growth.size + growth.source(border, at))
                };
                outer.into_iter().flat_map(steps).collect()
            });
            let elements = values::<f64>(&x);
            let expected = Vec::from_iter(sources.into_iter().map(|source| elements[source]));
            assert_eq!(values::<f64>(&extend(&x, &growths, border).unwrap()), expected);
        }
    }
}
