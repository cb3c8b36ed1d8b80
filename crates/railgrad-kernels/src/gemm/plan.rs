//! One thread's product: the loops over blocks, which pack them and hand them to a kernel.

use super::blocking::{Blocking, LOOKAHEAD_ROWS};
use super::kernels::{self, Kernels};
use super::product::{Matrix, Product};
use super::sparse;
use super::tasks::Edge;
use super::tiles::{STEP_VECTORS, TILE_ROWS};
use crate::convert::converter;
use crate::error::Result;
use crate::memory::scratch::Scratch;
use crate::number::Float;
use crate::simd::prefetch::Prefetcher;
use crate::threads::ranges::spans;

/// The most rows and columns of `c` that wait in `f32` to be rounded to halves. More rows share a
/// packed `b`, and more columns a packed `a`.
const UNROUNDED: [usize; 2] = [528, 512];

/// How products of one shape and layout are computed, with sums in `T`.
///
/// The plan alone fixes the order of each sum. So a block of a product gets the same bits from it
/// as the whole does, however the whole is cut up.
pub(crate) struct Plan<T: 'static> {
    kernels: &'static dyn Kernels<T>,
    lanes: usize,
    /// The columns of a panel.
    width: usize,
    blocking: Blocking,
}

impl<T: Float> Plan<T> {
    /// The plan for products with the sizes, strides and dtypes of this one.
    #[inline]
    pub(crate) fn new(product: &Product) -> Self {
        Self::with_kernels(product, kernels::current())
    }

    #[inline]
    pub(super) fn with_kernels(product: &Product, kernels: &'static dyn Kernels<T>) -> Self {
        let (lanes, width) = (kernels.lanes(), kernels.panel_cols());
        Self { kernels, lanes, width, blocking: Blocking::new::<T>(product, lanes, width) }
    }

    /// Changes to the kernel that skips zeros, if that is quicker for the product that was planned for.
    ///
    /// # Safety
    /// The product is valid.
    #[inline]
    pub(super) unsafe fn skip_zeros_of(&mut self, product: &Product) {
        let is_tiled = self.slab_depth().is_some();
        // SAFETY: the caller's promise.
        if is_tiled && self.kernels.has_sparse() && unsafe { sparse::suits(product) } {
            self.blocking = self.blocking.for_sparse(product, sparse::VECTORS * self.lanes);
        }
    }

    /// What it takes to cut up the rows and the columns of `c`.
    #[inline]
    pub(super) fn edges(&self) -> [Edge; 2] {
        let Blocking { dots, transposed, packs_a, packs_b, streams, rows, .. } = self.blocking;
        let [rows, cols] = match dots {
            true => [Edge::new(rows, packs_a), Edge::new(rows, true)],
            false => {
                let width =
                    if self.blocking.sparse { sparse::VECTORS * self.lanes } else { self.width };
                let cols = Edge { stays_long: streams, ..Edge::new(width, packs_b || streams) };
                [Edge::new(TILE_ROWS, packs_a || self.blocking.a_is_far), cols]
            }
        };
        if transposed { [cols, rows] } else { [rows, cols] }
    }

    /// The terms that tiles add up in one go, if it uses tiles in the ordinary way.
    #[inline]
    pub(super) fn slab_depth(&self) -> Option<usize> {
        let Blocking { dots, transposed, streams, depth, .. } = self.blocking;
        (!(dots || transposed || streams)).then_some(depth)
    }

    /// Computes a product on this thread.
    ///
    /// # Safety
    /// It is valid, has the strides and dtypes that were planned for, and no larger sizes. Each
    /// matrix holds `T` or, for `f32`, halves. The rows of `c` are contiguous.
    #[inline]
    pub(crate) unsafe fn multiply(&self, product: &Product) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            if product.c.dtype != T::DTYPE {
                return self.multiply_rounded(product);
            }
            if !self.is_direct(product) {
                return self.multiply_unrounded(product);
            }
            self.kernels.tiles(product, self.width, &mut Prefetcher::default());
        }
        Ok(())
    }

    /// Whether the tiles can take the product as it is. The loops would slow such a small one.
    #[inline]
    fn is_direct(&self, product: &Product) -> bool {
        let Blocking { dots, transposed, packs_a, packs_b, looks_ahead, .. } = self.blocking;
        let Blocking { items, cols, depth, .. } = self.blocking;
        !(dots || transposed || packs_a || packs_b || looks_ahead)
            && (product.items <= items && product.cols <= cols && product.depth <= depth)
            && product.addend.is_none_or(|addend| addend.has_rows_of::<T>(product.cols))
    }

    /// Works through blocks of `c` whose sums wait in `T`.
    ///
    /// # Safety
    /// As for [`Plan::multiply`], and `c` holds halves.
    unsafe fn multiply_rounded(&self, product: &Product) -> Result<()> {
        let room = UNROUNDED[0] * UNROUNDED[1];
        let cols = product.cols.min(UNROUNDED[1] * (UNROUNDED[0] / product.rows).max(1));
        let rows = product.rows.min(UNROUNDED[0] * (UNROUNDED[1] / cols).max(1));
        let items = self.blocking.items.min(room / (rows * cols));
        let mut scratch = Scratch::new::<T>(items * rows * cols)?;
        let round = converter(T::DTYPE, product.c.dtype);
        for items in spans(product.items, items) {
            for rows in spans(product.rows, rows) {
                for cols in spans(product.cols, cols) {
                    let block = product.block(items.clone(), rows.clone(), cols);
                    let sums = Matrix::row_major(scratch.start::<T>(), block.rows, block.cols);
                    // Where the rows of `c` follow each other, they are rounded as one.
                    let run = if block.c.row_stride == block.cols { block.rows } else { 1 };
                    // SAFETY: a block of a valid product, and the scratch has room for its sums.
                    unsafe {
                        self.multiply_unrounded(&Product { c: sums, ..block })?;
                        for item in 0..block.items {
                            for row in (0..block.rows).step_by(run) {
                                let [from, to] =
                                    [sums, block.c].map(|x| x.starting_at(item, row, 0));
                                round(from.start, to.start, run * block.cols);
                            }
                        }
                    }
                }
            }
        }
        Ok(())
    }

    /// Works through the slabs: the parts that share one block of `b`.
    ///
    /// # Safety
    /// As for [`Plan::multiply`], and `c` holds `T`.
    unsafe fn multiply_unrounded(&self, product: &Product) -> Result<()> {
        let Blocking { transposed, packs_a, packs_b, items, rows, cols, depth, .. } = self.blocking;
        let product = if transposed { &product.transposed() } else { product };
        let a_len = product.rows.min(rows) * depth.next_multiple_of(self.lanes);
        let a_len = if packs_a { items * a_len } else { 0 };
        let b_len = if packs_b { items * depth * cols.next_multiple_of(self.width) } else { 0 };
        let mut scratch = Scratch::new::<T>(a_len + b_len)?;
        let (packed_b, packed_a) = (scratch.start::<T>(), scratch.start::<T>().wrapping_add(b_len));

        let mut next_corner = Some([0; 3]);
        while let Some(corner) = next_corner {
            next_corner = self.corner_after(product, corner);
            let mut slab = self.slab(product, corner);
            // SAFETY: a part of a valid product, and `b_len` covers the panels of each item.
            let panel_stride = unsafe { self.pack_b(&mut slab, packed_b) };
            let mut next = Prefetcher::default();
            for rows in spans(slab.rows, rows) {
                let steps = |rows: usize| {
                    let tiles = rows.div_ceil(TILE_ROWS) * slab.cols.div_ceil(self.width);
                    tiles * slab.depth.div_ceil(STEP_VECTORS * self.lanes / self.width)
                };
                let late = slab.rows.saturating_sub(LOOKAHEAD_ROWS);
                match next_corner.filter(|_| self.blocking.looks_ahead && rows.end > late) {
                    Some(corner) if rows.contains(&late) => {
                        let Product { b, depth, cols, .. } = self.slab(product, corner);
                        next = b.prefetcher([depth, cols], steps(slab.rows - rows.start));
                    }
                    None if self.blocking.a_is_far => {
                        let (a, left) = (slab.a.starting_at(0, rows.end, 0), slab.rows - rows.end);
                        let sizes = [left.min(rows.len()), slab.depth];
                        next = a.prefetcher(sizes, steps(rows.len()));
                    }
                    _ => {}
                }
                let mut block = slab.block(0..slab.items, rows, 0..slab.cols);
                // SAFETY: a block of a valid product, and `a_len` covers each item's rows.
                unsafe { self.multiply_block(&mut block, packed_a, panel_stride, &mut next) };
            }
        }
        Ok(())
    }

    /// The slab that starts at an item, a column and a term.
    #[inline(always)]
    fn slab(&self, product: &Product, [item, col, term]: [usize; 3]) -> Product {
        let Blocking { items, cols, depth, .. } = self.blocking;
        let (items, cols) =
            (item..product.items.min(item + items), col..product.cols.min(col + cols));
        let columns = product.block(items, 0..product.rows, cols);
        columns.terms(term..product.depth.min(term + depth), Some(columns.c))
    }

    /// Where the next slab starts, if any does. A streamed `b` is followed along its rows.
    #[inline(always)]
    fn corner_after(&self, product: &Product, mut corner: [usize; 3]) -> Option<[usize; 3]> {
        let steps = [self.blocking.items, self.blocking.cols, self.blocking.depth];
        let ends = [product.items, product.cols, product.depth];
        for dim in if self.blocking.streams { [1, 2, 0] } else { [2, 1, 0] } {
            corner[dim] += steps[dim];
            if corner[dim] < ends[dim] {
                return Some(corner);
            }
            corner[dim] = 0;
        }
        None
    }

    /// Moves the `b` of a slab into panels, if that is the plan, and gives their stride.
    ///
    /// # Safety
    /// The slab is valid, and `packed` has room for its panels.
    #[inline(always)]
    unsafe fn pack_b(&self, slab: &mut Product, packed: *mut T) -> usize {
        if !self.blocking.packs_b {
            return self.width;
        }
        let Product { items, depth, cols, b, .. } = *slab;
        let panel =
            Matrix::row_major(packed, depth, self.width.min(cols.next_multiple_of(self.lanes)));
        slab.b = Matrix { item_stride: panel.item_stride * cols.div_ceil(self.width), ..panel };
        // SAFETY: the caller's promise.
        unsafe { self.kernels.pack([items, depth, cols], &b, &slab.b, panel.item_stride) };
        panel.item_stride
    }

    /// Brings `a` and the addend into the form that the kernel needs, and runs it.
    ///
    /// # Safety
    /// The block is valid and its `b` suits the kernel. `packed_a` has room for its `a`.
    #[inline(always)]
    unsafe fn multiply_block(
        &self,
        block: &mut Product,
        packed_a: *mut T,
        panel_stride: usize,
        next: &mut Prefetcher,
    ) {
        let Product { items, rows, cols, depth, c, .. } = *block;
        let pack = |sizes, from: &Matrix, to: &Matrix| {
            // SAFETY: both calls below copy a matrix of the block to where there is room for it.
            unsafe { self.kernels.pack(sizes, from, to, self.width) }
        };
        if self.blocking.packs_a {
            let to = Matrix::row_major(packed_a, rows, depth.next_multiple_of(self.lanes));
            pack([items, rows, depth], &block.a, &to);
            block.a = to;
        }
        let readable =
            |addend: &Matrix| addend.has_rows_of::<T>(if self.blocking.dots { 1 } else { cols });
        if let Some(addend) = block.addend.filter(|addend| !readable(addend)) {
            // Any other addend goes through `c`, a block at a time and so in cache.
            match self.blocking.transposed {
                true => pack([items, cols, rows], &addend.transposed(), &c.transposed()),
                false => pack([items, rows, cols], &addend, &c),
            }
            block.addend = Some(c);
        }
        // SAFETY: all is now in the form that the kernel takes.
        unsafe {
            match self.blocking.dots {
                true => self.kernels.dots(block),
                false if self.blocking.sparse => self.kernels.sparse(block, panel_stride, next),
                false => self.kernels.tiles(block, panel_stride, next),
            }
        }
    }
}
