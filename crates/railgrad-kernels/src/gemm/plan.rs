//! One thread's product: the choice of a kernel, and the blocks that keep its operands in cache.

use super::kernels::{self, Kernels};
use super::product::{Matrix, Product, spans};
use super::scratch::Scratch;
use super::tiles::TILE_ROWS;
use crate::convert::converter;
use crate::error::Result;
use crate::number::Float;

/// What may be counted on to stay in the first-level cache.
const NEAR_BYTES: usize = 32 << 10;

/// A packed block of `b`, which stays in the second-level cache, for each byte of a vector: CPUs
/// with wider vectors have larger caches. Larger blocks mean fewer passes over `a` and `c`.
const BLOCK_BYTES_PER_VECTOR_BYTE: usize = 8 << 10;

/// The most terms that a tile adds up in one go. More mean fewer passes over `c`, but narrower
/// blocks and more rounding error.
const TILE_DEPTH: usize = 512;

/// The rows of `a` that are packed, or multiplied, at once. A multiple of every tile and vector.
const BLOCK_ROWS: usize = 48;

/// Up to this many rows, a row-major `b` is used too seldom to repay packing.
const STREAMED_ROWS: usize = 4 * TILE_ROWS;

/// The rows of an unpacked `b` that are read side by side, which the prefetcher must follow.
const STREAMED_DEPTH: usize = 16;

/// Up to this many rows, a transposed `b` is used too seldom to repay packing.
const DOT_ROWS: usize = 12;

/// The terms for each row from which dot products repay adding up their lanes.
const DOT_TERMS_PER_ROW: usize = 8;

/// The most terms that one lane of a dot product adds up in one go.
const DOT_LANE_DEPTH: usize = 256;

/// The most rows and columns of `c` that wait in `f32` to be rounded to halves.
const UNROUNDED: [usize; 2] = [11 * BLOCK_ROWS, 256];

/// How products of one shape and layout are computed, with sums in `T`.
///
/// The plan alone fixes the order of each sum. So a block of a product gets the same bits from it
/// as the whole does, however the whole is cut up.
pub(crate) struct Plan<T: 'static> {
    kernels: &'static dyn Kernels<T>,
    /// Whether it uses dot products, not tiles.
    dots: bool,
    /// Whether it computes `cᵀ`.
    transposed: bool,
    packs_a: bool,
    packs_b: bool,
    // The most that a block has of each.
    items: usize,
    cols: usize,
    depth: usize,
}

impl<T: Float> Plan<T> {
    /// The plan for products with the sizes, strides and dtypes of this one.
    pub(crate) fn new(product: &Product) -> Self {
        let kernels = kernels::current::<T>();
        let suits_dots = |Product { rows, cols, depth, b, .. }: &Product| {
            let long = *depth >= kernels.lanes().max(DOT_TERMS_PER_ROW * rows);
            b.row_stride == 1 && long && *rows <= DOT_ROWS.min(4 * cols)
        };
        let flipped = product.transposed();
        let (straight, across) = (suits_dots(product), suits_dots(&flipped));
        let dots = straight || across;
        let is_column = product.cols == 1 && product.c.row_stride == 1;
        let transposed = match dots {
            true => !straight || across && product.cols < product.rows,
            false => is_column && product.a.row_stride == 1 && product.rows > 1,
        };

        let Product { items, rows, cols, depth, a, b, .. } =
            *if transposed { &flipped } else { product };
        let (near, width) = (NEAR_BYTES / size_of::<T>(), kernels.panel_cols());
        let (packs_a, packs_b, block_cols, block_depth);
        if dots {
            (packs_a, packs_b) = (!a.has_rows_of::<T>(depth), false);
            (block_cols, block_depth) = (cols, depth.min(DOT_LANE_DEPTH * kernels.lanes()));
        } else {
            let tile_depth = even_step(depth, TILE_DEPTH);
            let is_near = |stride: usize| tile_depth.saturating_mul(stride) <= near;
            let compact = is_near(b.row_stride) || b.row_stride <= width;
            let streams = rows <= STREAMED_ROWS && b.col_stride == 1 && !compact;
            packs_a = a.dtype != T::DTYPE || (!is_near(a.col_stride) && cols > width && !streams);
            packs_b = !(b.has_rows_of::<T>(cols) && (compact || streams));
            block_depth = if streams { depth.min(STREAMED_DEPTH) } else { tile_depth };
            let room = if streams && packs_b {
                near / 2
            } else {
                BLOCK_BYTES_PER_VECTOR_BYTE * kernels.lanes()
            };
            let fits = cols * block_depth <= room;
            block_cols = if fits {
                cols
            } else {
                even_step(cols.div_ceil(width), (room / block_depth / width).max(1)) * width
            };
        }
        let footprint = (rows + cols).saturating_mul(depth).saturating_add(rows * cols);
        let items = if items > 1 { (near / 2 / footprint).clamp(1, items) } else { 1 };
        Self {
            kernels,
            dots,
            transposed,
            packs_a,
            packs_b,
            items,
            cols: block_cols,
            depth: block_depth,
        }
    }

    /// The rows and columns whose multiples make the best blocks of `c`.
    pub(crate) fn grain(&self) -> [usize; 2] {
        let width = self.kernels.panel_cols();
        let [rows, cols] = if self.dots { [DOT_ROWS, 16] } else { [TILE_ROWS, width] };
        if self.transposed { [cols, rows] } else { [rows, cols] }
    }

    /// Computes a product on this thread.
    ///
    /// # Safety
    /// It is valid, has the strides and dtypes that were planned for, and no larger sizes. Each
    /// matrix holds `T` or, for `f32`, halves. The rows of `c` are contiguous.
    pub(crate) unsafe fn multiply(&self, product: &Product) -> Result<()> {
        if product.c.dtype == T::DTYPE {
            // SAFETY: the caller's promise.
            return unsafe { self.multiply_unrounded(product) };
        }
        let room = UNROUNDED[0] * UNROUNDED[1];
        let cols = product.cols.min(UNROUNDED[1].max(room / product.rows / 64 * 64));
        let rows = product.rows.min(room / cols);
        let items = self.items.min(room / (rows * cols));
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

    /// # Safety
    /// As for [`Plan::multiply`], and `c` holds `T`.
    unsafe fn multiply_unrounded(&self, product: &Product) -> Result<()> {
        let product = if self.transposed { &product.transposed() } else { product };
        let (lanes, width) = (self.kernels.lanes(), self.kernels.panel_cols());
        let block_rows =
            if self.packs_a || product.cols > width { BLOCK_ROWS } else { 16 * BLOCK_ROWS };
        let a_len = usize::from(self.packs_a)
            * product.rows.min(block_rows)
            * self.depth.next_multiple_of(lanes);
        let b_len = usize::from(self.packs_b) * self.depth * self.cols.next_multiple_of(width);
        let mut scratch = Scratch::new::<T>(self.items * (a_len + b_len))?;
        let packed_b = scratch.start::<T>();
        let packed_a = packed_b.wrapping_add(self.items * b_len);

        for items in spans(product.items, self.items) {
            for cols in spans(product.cols, self.cols) {
                let columns = product.block(items.clone(), 0..product.rows, cols);
                for terms in spans(product.depth, self.depth) {
                    let mut slab = columns.terms(terms, Some(columns.c));
                    let mut panel_stride = width;
                    if self.packs_b {
                        let stride = width.min(slab.cols.next_multiple_of(lanes));
                        let mut to = Matrix::row_major(packed_b, slab.depth, stride);
                        panel_stride = to.item_stride;
                        to.item_stride *= slab.cols.div_ceil(width);
                        let sizes = [slab.items, slab.depth, slab.cols];
                        // SAFETY: `b_len` covers the panels of each item.
                        unsafe { self.kernels.pack(sizes, &slab.b, &to, panel_stride) };
                        slab.b = to;
                    }
                    for rows in spans(slab.rows, block_rows) {
                        let mut block = slab.block(0..slab.items, rows, 0..slab.cols);
                        // SAFETY: a block of a valid product, and `a_len` covers each item's rows.
                        unsafe { self.multiply_block(&mut block, packed_a, panel_stride) };
                    }
                }
            }
        }
        Ok(())
    }

    /// Brings `a` and the addend into the form that the kernel needs, and runs it.
    ///
    /// # Safety
    /// The block is valid and its `b` suits the kernel. `packed_a` has room for its `a`.
    #[inline(always)]
    unsafe fn multiply_block(&self, block: &mut Product, packed_a: *mut T, panel_stride: usize) {
        let Product { items, rows, cols, depth, c, .. } = *block;
        let pack = |sizes, from: &Matrix, to: &Matrix| {
            // SAFETY: both calls below copy a matrix of the block to where there is room for it.
            unsafe { self.kernels.pack(sizes, from, to, self.kernels.panel_cols()) }
        };
        if self.packs_a {
            let to =
                Matrix::row_major(packed_a, rows, depth.next_multiple_of(self.kernels.lanes()));
            pack([items, rows, depth], &block.a, &to);
            block.a = to;
        }
        let readable = |addend: &Matrix| addend.has_rows_of::<T>(if self.dots { 1 } else { cols });
        if let Some(addend) = block.addend.filter(|addend| !readable(addend)) {
            // Any other addend goes through `c`, a block at a time and so in cache.
            match self.transposed {
                true => pack([items, cols, rows], &addend.transposed(), &c.transposed()),
                false => pack([items, rows, cols], &addend, &c),
            }
            block.addend = Some(c);
        }
        // SAFETY: all is now in the form that the kernel takes.
        unsafe {
            match self.dots {
                true => self.kernels.dots(block),
                false => self.kernels.tiles(block, panel_stride),
            }
        }
    }
}

/// The least step that covers `len` in as few steps as `most` does, so that the last is not tiny.
#[inline]
fn even_step(len: usize, most: usize) -> usize {
    if len <= most {
        len
    } else {
        len.div_ceil(len.div_ceil(most)).next_multiple_of(if most > 64 { 16 } else { 1 })
    }
}
