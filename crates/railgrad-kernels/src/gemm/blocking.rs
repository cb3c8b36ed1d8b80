//! The choice of a kernel for a product, and of the blocks that keep its operands in cache.

use super::dots::ONE_PASS_ROWS;
use super::product::Product;
use super::sparse;
use super::tiles::TILE_ROWS;
use crate::memory::ALIGN as LINE;
use crate::number::Float;

/// What may be counted on to stay in the first-level cache.
const NEAR_BYTES: usize = 32 << 10;

/// The vectors in a block of `b`, which stays in the second-level cache: CPUs with wider vectors
/// have larger caches. Larger blocks mean fewer passes over `a` and `c`.
const BLOCK_VECTORS: usize = 8 << 10;

/// The most terms that a tile adds up in one go. More mean fewer passes over `c`, but narrower
/// blocks and more rounding error. A transposed `a` gets half if `b` has several blocks, as each packs
/// it anew. So does a wide `b` that is read in place, to bound the pages that it spans.
pub(super) const TILE_DEPTH: usize = 512;

/// The rows of `a` that are packed, or multiplied, at once. A multiple of every tile and vector.
const BLOCK_ROWS: usize = 48;

/// The last rows that meet a block of `b`, during which the next is fetched. A product with no
/// more is always fetching, and gets blocks of half the size to make room.
pub(super) const LOOKAHEAD_ROWS: usize = 3 * BLOCK_ROWS;

/// Up to so many rows, a large row-major `b` is streamed: read in place, in long shallow blocks. So
/// many of its own rows are read side by side, which the prefetcher must follow.
const STREAMED: [usize; 2] = [64, 16];

/// The same where a panel is one cache line wide and all its lines compete for one set of the cache.
const CROWDED: [usize; 2] = [2 * TILE_ROWS, 8];

/// Lines that are this far apart share a set of the first-level cache.
const WAY_BYTES: usize = 4 << 10;

/// Up to this many rows, halves of `b` are widened in registers, once for each row.
const WIDENED_ROWS: usize = 3;

/// A `b` whose rows are at most this far apart spreads over enough cache sets and few enough pages
/// to be read in place.
const UNPACKED_BYTES: usize = 2048;

/// From this many rows on, such a `b` is packed all the same if a panel is only one cache line wide,
/// since its lines then crowd into a few sets.
const NARROW_PACKED_ROWS: usize = 96;

/// Up to this many rows, a transposed `b` is used too seldom to repay packing.
const DOT_ROWS: usize = 16;

/// Up to this many columns, tiles would leave most of their lanes empty.
const DOT_COLS: usize = 12;

/// The terms for each row from which dot products repay adding up their lanes.
const DOT_TERMS_PER_ROW: usize = 8;

/// The most terms that one lane of a dot product adds up in one go.
const DOT_LANE_DEPTH: usize = 256;

/// How a product is computed. All but `transposed` speaks of the product after that is applied.
///
/// The order of each sum follows from `dots`, `transposed` and `depth`, so those depend on sizes,
/// strides and dtypes only, never on an address.
#[derive(Clone, Copy, Default)]
pub(super) struct Blocking {
    /// Whether it uses dot products, not tiles.
    pub(super) dots: bool,
    /// Whether it skips the zeros of `a`.
    pub(super) sparse: bool,
    /// Whether it computes `cᵀ`.
    pub(super) transposed: bool,
    pub(super) packs_a: bool,
    pub(super) packs_b: bool,
    /// Whether `b` is read from afar in long shallow blocks.
    pub(super) streams: bool,
    /// Whether the next block of `b` is fetched while one is multiplied.
    pub(super) looks_ahead: bool,
    /// Whether `a` is too large for the second-level cache, so that its next rows are fetched too.
    pub(super) a_is_far: bool,
    // The most that a block has of each.
    pub(super) items: usize,
    pub(super) rows: usize,
    pub(super) cols: usize,
    pub(super) depth: usize,
}

impl Blocking {
    /// For sums in `T`, with so many `lanes` in a vector and columns (`width`) in a panel.
    #[inline]
    pub(super) fn new<T: Float>(product: &Product, lanes: usize, width: usize) -> Self {
        let Product { items, rows, cols, depth, a, b, c, .. } = *product;
        let suits_dots = |few: usize, most: usize, many: usize| {
            few <= most.min(4 * many) && depth >= lanes.max(DOT_TERMS_PER_ROW * few)
        };
        let straight = b.row_stride == 1 && suits_dots(rows, DOT_ROWS, cols);
        let across = a.col_stride == 1 && suits_dots(cols, DOT_COLS, rows);
        let transposed = match straight || across {
            true => !straight || across && cols < rows,
            // A single column is also a row, which can be streamed.
            false => cols == 1 && rows > 1 && a.row_stride == 1 && c.row_stride == 1,
        };
        let product = if transposed { &product.transposed() } else { product };
        let blocking = match straight || across {
            true => Self::for_dots::<T>(product, lanes),
            false => Self::for_tiles::<T>(product, lanes, width),
        };
        // Small matrices go many at a time, which spreads the cost of a call.
        let room = NEAR_BYTES / size_of::<T>() / 2;
        let items = if items > 1 { (room / product.footprint()).clamp(1, items) } else { 1 };
        Self { transposed, items, ..blocking }
    }

    #[inline]
    fn for_dots<T: Float>(&Product { rows, cols, depth, a, .. }: &Product, lanes: usize) -> Self {
        let (packs_a, depth) = (!a.has_rows_of::<T>(depth), depth.min(DOT_LANE_DEPTH * lanes));
        // Rows that one kernel does not cover must find `b` still in cache.
        let room = BLOCK_VECTORS * lanes / 2;
        let is_whole = rows <= ONE_PASS_ROWS || cols * depth <= room;
        let cols = if is_whole { cols } else { (room / depth).next_power_of_two() };
        Self { dots: true, packs_a, rows: DOT_ROWS, cols, depth, ..Self::default() }
    }

    #[inline]
    fn for_tiles<T: Float>(product: &Product, lanes: usize, width: usize) -> Self {
        let Product { rows, cols, depth, a, b, .. } = *product;
        let near = NEAR_BYTES / size_of::<T>();
        let mut room = BLOCK_VECTORS * lanes;
        let is_narrow = width * size_of::<T>() <= LINE;
        let is_brief = rows < NARROW_PACKED_ROWS || !is_narrow;
        let is_spread =
            is_brief && b.col_stride == 1 && b.row_stride <= UNPACKED_BYTES / size_of::<T>();
        let is_wide = is_spread && b.row_stride > UNPACKED_BYTES / size_of::<T>() / 2;
        let repacks_a = a.col_stride > 1 && cols > room / TILE_DEPTH;
        let mut most = TILE_DEPTH / if repacks_a || is_wide { 2 } else { 1 };
        if a.col_stride > 1 && depth > most {
            // An even number of slabs, which threads may share.
            most = depth.div_ceil(depth.div_ceil(most).next_multiple_of(2));
        }
        let mut depth = even_step(depth, most, 16);
        let is_near = |stride: usize| depth.saturating_mul(stride) <= near;
        let is_compact = is_near(b.row_stride) || b.row_stride <= width;

        let start = b.start.addr() / size_of::<T>();
        let is_aligned = (start | b.row_stride | b.item_stride).is_multiple_of(lanes);
        let is_crowded = is_narrow && b.row_stride.is_multiple_of(WAY_BYTES / b.dtype.size());
        let [streamed_rows, streamed_depth] = if is_crowded { CROWDED } else { STREAMED };
        let streams = b.col_stride == 1
            && !is_compact
            && rows <= if is_spread { TILE_ROWS } else { streamed_rows };
        let in_place = is_compact || streams || is_spread && (is_aligned || rows <= BLOCK_ROWS);
        let is_readable = b.has_rows_of::<T>(cols) || b.col_stride == 1 && rows <= WIDENED_ROWS;
        let packs_b = !(in_place && is_readable);
        let packs_a = a.dtype != T::DTYPE || !(is_near(a.col_stride) || cols <= width || streams);

        if rows <= LOOKAHEAD_ROWS && !packs_a {
            room /= 2;
        }
        if streams {
            // With more rows, the passes over `c` cost more than the longer wait for `b`.
            depth = depth.min(streamed_depth * if rows > 4 * TILE_ROWS { 2 } else { 1 });
            room = if packs_b { near / 2 } else { room };
        }
        let panels = || even_step(cols.div_ceil(width), (room / depth / width).max(1), 1);
        // Few columns make little work, so more rows go at a time.
        let is_thin = !packs_a && rows > BLOCK_ROWS && cols <= width;
        let tall = if is_thin { (near / BLOCK_ROWS / (depth + cols)).max(1) } else { 1 };
        // A smaller cache goes with narrow panels.
        let kept = BLOCK_VECTORS * lanes * if is_narrow { 1 } else { 2 };
        Self {
            packs_a,
            packs_b,
            streams,
            looks_ahead: rows > TILE_ROWS && product.footprint() > near,
            a_is_far: cols > width && rows.saturating_mul(product.depth) > kept,
            rows: tall * BLOCK_ROWS,
            cols: if cols.saturating_mul(depth) <= room { cols } else { panels() * width },
            depth,
            ..Self::default()
        }
    }

    /// The same sums as these tiles, by the kernel that skips zeros, whose chunks have that `width`.
    pub(super) fn for_sparse(self, product: &Product, width: usize) -> Self {
        Self {
            sparse: true,
            packs_a: product.a.col_stride != 1,
            packs_b: true,
            rows: even_step(product.rows, sparse::BLOCK_ROWS, 8),
            cols: self.cols.next_multiple_of(width),
            ..self
        }
    }
}

/// A multiple of `grain` that covers `len` in as few steps as `most` does, with no tiny last one.
#[inline]
pub(super) fn even_step(len: usize, most: usize, grain: usize) -> usize {
    if len <= most { len } else { len.div_ceil(len.div_ceil(most)).next_multiple_of(grain) }
}
