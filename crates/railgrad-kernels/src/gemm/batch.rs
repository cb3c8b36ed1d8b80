//! A product with any batch dims, and the blocks of it that threads get.

use super::product::{Matrix, Product};
use super::tasks::{self, Edge};
use crate::array::Array;
use crate::error::Result;
use crate::threads::{ranges::part, try_for_each};
use smallvec::SmallVec;

/// A size, and the strides along it of `a`, `b`, the addend and `c`.
type Axis = (usize, [usize; 4]);

/// A stack of products, repeated along outer dims.
#[derive(Clone)]
pub(super) struct Batch {
    pub(super) first: Product,
    /// Innermost first.
    outer: SmallVec<[Axis; 2]>,
}

impl From<Product> for Batch {
    fn from(first: Product) -> Self {
        Self { first, outer: SmallVec::new() }
    }
}

impl Batch {
    /// `c = a · b + bias` in as few dims as can be. The shapes fit, and `c` is not empty.
    #[inline]
    pub(super) fn new(a: &Array, b: &Array, bias: Option<&Array>, c: &Array) -> Self {
        let axis = |back: usize| -> Axis {
            let addend = bias.map_or(0, |bias| stride(bias, back));
            (c.dims()[c.rank() - back], [stride(a, back), stride(b, back), addend, stride(c, back)])
        };
        let mut rows = axis(2);
        rows.1[1] = 0;
        let mut axes = SmallVec::<[Axis; 2]>::new();
        for (size, strides) in (3..=c.rank()).map(axis).filter(|&(size, _)| size > 1) {
            let last = axes.last_mut().unwrap_or(&mut rows);
            if last.0 == 1 && strides[1] == 0 {
                *last = (size, strides);
            } else if strides == last.1.map(|stride| stride * last.0) {
                last.0 *= size;
            } else {
                axes.push((size, strides));
            }
        }
        let items = if axes.is_empty() { (1, [0; 4]) } else { axes.remove(0) };
        let matrix = |array: &Array, role: usize| Matrix {
            start: array.first(),
            dtype: array.dtype(),
            item_stride: items.1[role],
            row_stride: if role == 1 { stride(array, 2) } else { rows.1[role] },
            col_stride: if role == 3 { 1 } else { stride(array, 1) },
        };
        let first = Product {
            items: items.0,
            rows: rows.0,
            cols: c.dims()[c.rank() - 1],
            depth: a.dims()[a.rank() - 1],
            a: matrix(a, 0),
            b: matrix(b, 1),
            addend: bias.map(|bias| matrix(bias, 2)),
            c: Matrix { row_stride: c.dims()[c.rank() - 1], ..matrix(c, 3) },
        };
        Self { first, outer: axes }
    }

    /// The same product, with each factor of `bf16` taken as one of `f32` with half the terms.
    #[cfg(target_arch = "x86_64")]
    pub(super) fn in_pairs(mut self) -> Self {
        use crate::dtype::DType;
        if self.first.a.dtype == DType::BF16 {
            self.first.depth /= 2;
        }
        for (role, matrix) in [&mut self.first.a, &mut self.first.b].into_iter().enumerate() {
            if std::mem::replace(&mut matrix.dtype, DType::F32) == DType::BF16 {
                let Matrix { item_stride, row_stride, col_stride, .. } = matrix;
                let outer = self.outer.iter_mut().map(|(_, strides)| &mut strides[role]);
                // That of the terms is 1 and stays so. All others are even.
                for stride in outer.chain([item_stride, row_stride, col_stride]) {
                    *stride = stride.div_ceil(2);
                }
            }
        }
        self
    }

    /// The number of matrices in `c`.
    #[inline]
    pub(super) fn items(&self) -> usize {
        self.outer.iter().map(|(size, _)| size).product::<usize>() * self.first.items
    }

    /// The `nth` stack along the outer dims.
    fn stack(&self, mut nth: usize) -> Product {
        let mut stack = self.first;
        for &(size, strides) in &self.outer {
            let [a, b, addend, c] = strides.map(|stride| nth % size * stride);
            (stack.a, stack.b, stack.c) =
                (stack.a.shifted(a), stack.b.shifted(b), stack.c.shifted(c));
            stack.addend = stack.addend.map(|matrix| matrix.shifted(addend));
            nth /= size;
        }
        stack
    }

    /// Calls `multiply`, on up to so many `threads`, with blocks that cover `c` once.
    #[inline]
    pub(super) fn share(
        &self,
        edges: [Edge; 2],
        threads: usize,
        multiply: &(dyn Fn(&Product) -> Result<()> + Sync),
    ) -> Result<()> {
        let (Product { rows, cols, .. }, items) = (self.first, self.items());
        let cuts @ [groups, row_parts, col_parts] = tasks::cuts(&self.first, items, edges, threads);
        if cuts == [1; 3] && self.outer.is_empty() {
            return multiply(&self.first);
        }
        try_for_each(groups * row_parts * col_parts, |task| {
            let mut items = part(items, 1, groups, task / (row_parts * col_parts));
            let rows = part(rows, edges[0].grain, row_parts, task / col_parts % row_parts);
            let cols = part(cols, edges[1].grain, col_parts, task % col_parts);
            while !items.is_empty() {
                let (stack, start) =
                    (items.start / self.first.items, items.start % self.first.items);
                let run = start..self.first.items.min(start + items.len());
                items.start += run.len();
                multiply(&self.stack(stack).block(run, rows.clone(), cols.clone()))?;
            }
            Ok(())
        })
    }
}

/// The stride of the dim that is `back` from the end; 0 if it is missing or broadcasts.
#[inline(always)]
fn stride(array: &Array, back: usize) -> usize {
    let dim = array.rank().checked_sub(back).filter(|&dim| array.dims()[dim] > 1);
    dim.map_or(0, |dim| array.layout().strides()[dim])
}
