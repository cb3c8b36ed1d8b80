//! A product with any batch dims, merged into as few as can be.

use super::partition::Task;
use super::product::{Format, Matrix, Product};
use crate::array::Array;
use crate::dtype::DType;
use crate::error::Result;
use smallvec::SmallVec;

/// A size, and the stride of each operand along it.
#[derive(Clone, Copy, PartialEq)]
struct Dim {
    size: usize,
    a: usize,
    b: usize,
    addend: usize,
    c: usize,
}

impl Dim {
    const SINGLE: Self = Self { size: 1, a: 0, b: 0, addend: 0, c: 0 };

    /// Whether `outer` steps over exactly this dim, so that the two can be one.
    fn is_continued_by(self, outer: Self) -> bool {
        let Self { size, a, b, addend, c } = self;
        outer == Self { a: a * size, b: b * size, addend: addend * size, c: c * size, ..outer }
    }
}

/// A batched product, repeated along outer dims.
#[derive(Clone)]
pub(super) struct Batch {
    pub(super) first: Product,
    /// Innermost first.
    outer: SmallVec<[Dim; 2]>,
}

impl From<Product> for Batch {
    fn from(first: Product) -> Self {
        Self { first, outer: SmallVec::new() }
    }
}

impl Batch {
    /// `c = a · b + bias`. The shapes fit, and `c` is not empty. Batch dims that share B join M.
    #[inline]
    pub(super) fn new(a: &Array, b: &Array, bias: Option<&Array>, c: &Array) -> Self {
        let dim = |back: usize| Dim {
            size: c.dims()[c.rank() - back],
            a: stride(a, back),
            b: stride(b, back),
            addend: bias.map_or(0, |bias| stride(bias, back)),
            c: stride(c, back),
        };
        let mut m = Dim { b: 0, ..dim(2) };
        let mut outer = SmallVec::<[Dim; 2]>::new();
        for dim in (3..=c.rank()).map(dim).filter(|dim| dim.size > 1) {
            let inner = outer.last_mut().unwrap_or(&mut m);
            if inner.size == 1 && dim.b == 0 {
                *inner = dim;
            } else if inner.is_continued_by(dim) {
                inner.size *= dim.size;
            } else {
                outer.push(dim);
            }
        }
        let batch = if outer.is_empty() { Dim::SINGLE } else { outer.remove(0) };
        let matrix = |array: &Array, batch_stride: usize, row_stride: usize| Matrix {
            start: array.first(),
            dtype: array.dtype(),
            batch_stride,
            row_stride,
            col_stride: stride(array, 1),
        };
        let n = c.dims()[c.rank() - 1];
        let first = Product {
            batch: batch.size,
            m: m.size,
            n,
            k: a.dims()[a.rank() - 1],
            a: matrix(a, batch.a, m.a),
            b: matrix(b, batch.b, stride(b, 2)),
            b_format: Format::Strided,
            addend: bias.map(|bias| matrix(bias, batch.addend, m.addend)),
            c: Matrix { col_stride: 1, ..matrix(c, batch.c, n) },
        };
        Self { first, outer }
    }

    /// The same product, with each operand of `bf16` taken as one of `f32` with half the K.
    pub(super) fn in_pairs(mut self) -> Self {
        // The stride along K is 1 and stays so. All others are even.
        let halve = |stride: &mut usize| *stride = stride.div_ceil(2);
        let pair = |x: &mut Matrix| {
            x.dtype = DType::F32;
            [&mut x.batch_stride, &mut x.row_stride, &mut x.col_stride].into_iter().for_each(halve);
        };
        if self.first.a.dtype == DType::BF16 {
            self.first.k /= 2;
            pair(&mut self.first.a);
            self.outer.iter_mut().for_each(|dim| halve(&mut dim.a));
        }
        if self.first.b.dtype == DType::BF16 {
            pair(&mut self.first.b);
            self.outer.iter_mut().for_each(|dim| halve(&mut dim.b));
        }
        self
    }

    /// The number of matrices in C.
    #[inline]
    pub(super) fn count(&self) -> usize {
        self.outer.iter().map(|dim| dim.size).product::<usize>() * self.first.batch
    }

    /// The task that covers all of C.
    pub(super) fn whole(&self) -> Task {
        Task { batch: 0..self.count(), m: 0..self.first.m, n: 0..self.first.n }
    }

    /// Calls `multiply` with products that together cover a task's block of C.
    #[inline]
    pub(super) fn for_each_in(
        &self,
        Task { mut batch, m, n }: Task,
        multiply: impl Fn(&Product) -> Result<()>,
    ) -> Result<()> {
        while !batch.is_empty() {
            let product = self.along_outer(batch.start / self.first.batch);
            let start = batch.start % self.first.batch;
            let run = start..self.first.batch.min(start + batch.len());
            batch.start += run.len();
            multiply(&product.block(run, m.clone(), n.clone()))?;
        }
        Ok(())
    }

    /// The `nth` product along the outer dims.
    fn along_outer(&self, mut nth: usize) -> Product {
        let mut product = self.first;
        for dim in &self.outer {
            let index = nth % dim.size;
            product.a = product.a.shifted(index * dim.a);
            product.b = product.b.shifted(index * dim.b);
            product.addend = product.addend.map(|addend| addend.shifted(index * dim.addend));
            product.c = product.c.shifted(index * dim.c);
            nth /= dim.size;
        }
        product
    }
}

/// The stride of the dim that is `back` from the end; 0 if it is missing or broadcasts.
#[inline(always)]
fn stride(array: &Array, back: usize) -> usize {
    let dim = array.rank().checked_sub(back).filter(|&dim| array.dims()[dim] > 1);
    dim.map_or(0, |dim| array.layout().strides()[dim])
}
