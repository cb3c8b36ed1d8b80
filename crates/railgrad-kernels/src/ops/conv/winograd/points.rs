//! The matrices of the Winograd domain, one for each point of a transformed tile.

use super::transforms::{Square, Squares, Transform, transform};
use super::{Scheme, Tiles};
use crate::error::Result;
use crate::memory::ALIGN;
use crate::memory::scratch::Scratch;
use crate::ops::conv::geometry::{Axes, Grid, Patch, Sweep, multiples, spread};
use crate::ops::conv::microkernel::{Addend, Kind, Microkernel, Product};
use crate::ops::conv::nhwc::{Nhwc, Region, spaced};
use crate::ops::conv::prefetch::Prefetch;

/// Where a matrix for each point lies.
#[derive(Clone, Copy)]
pub(super) struct Points {
    scheme: Scheme,
    start: *mut f32,
    row_stride: usize,
    point_stride: usize,
}

/// [`Points`] in working memory of their own.
pub(super) struct OwnedPoints {
    pub points: Points,
    _memory: Scratch,
}

impl OwnedPoints {
    pub fn new(scheme: Scheme, rows: usize, row_stride: usize) -> Result<Self> {
        let mut memory = Scratch::new::<f32>(Points::len(scheme, rows, row_stride))?;
        let points = Points::at(scheme, memory.start::<f32>(), rows, row_stride);
        Ok(Self { points, _memory: memory })
    }
}

/// The transformed windows of a patch: a row of channels for each phase of each tile, in each layer
/// that the patch reads.
pub(super) struct Windows {
    pub rows: OwnedPoints,
    /// Where each tile of the patch has its first row.
    pub tiles: Vec<usize>,
    /// How far from that it has the row of each phase in each layer.
    pub phases: Vec<usize>,
}

impl Windows {
    /// Those of a `region` whose windows are the cells of `tiles`.
    pub fn new(tiles: Tiles, region: Region) -> Result<Self> {
        let channels = region.channels.len();
        let row_stride = spaced::<f32>(channels.next_multiple_of(region.lanes));
        let tile_stride = tiles.phases() * row_stride;
        let interleaved = tiles.interleaved().area();
        let deep = region.sweeps.deep.only(&region.patch.layers);
        let patch = Patch { layers: 0..deep.span(), ..region.patch.clone() };
        let sweeps = Axes {
            deep: Sweep { windows: deep.span(), taps: 1, stride: 1, ..deep },
            ..region.sweeps
        };
        let strides = patch.sizes().dense_strides(interleaved * tile_stride);
        let cells =
            region.patch.sizes().offsets(Grid { layers: deep.stride * strides.layers, ..strides });
        let count = patch.sizes().count() * interleaved * tiles.phases();
        let rows = OwnedPoints::new(tiles.scheme, count, row_stride)?;
        let input = Region { sweeps, patch: &patch, ..region }.nhwc()?;
        // SAFETY: there is a row for each square, and both have the channels in whole vectors.
        unsafe { rows.points.fill_from(Transform::Window, input, tiles.sweeps, channels) };
        Ok(Self {
            rows,
            tiles: spread(&cells, interleaved, tile_stride),
            phases: spread(&multiples(deep.taps, strides.layers), tiles.phases(), row_stride),
        })
    }
}

/// A GEMM for each point, with the fields of a [`Product`].
pub(super) struct Products<'a> {
    pub a: Points,
    pub a_rows: &'a [usize],
    pub a_cols: &'a [usize],
    pub b: Points,
    pub n: usize,
    /// Whether the sums are added to what C holds.
    pub accumulates: bool,
    /// Whether B comes from memory, and is followed there by the next.
    pub streams_b: bool,
}

impl Points {
    /// For matrices of so many `rows`. Each starts in another set of the cache.
    pub fn at(scheme: Scheme, start: *const f32, rows: usize, row_stride: usize) -> Self {
        let line = ALIGN / size_of::<f32>();
        let point_stride = ((rows * row_stride).div_ceil(line) | 1) * line;
        Self { scheme, start: start.cast_mut(), row_stride, point_stride }
    }

    /// The elements that such matrices take.
    pub fn len(scheme: Scheme, rows: usize, row_stride: usize) -> usize {
        scheme.points() * Self::at(scheme, std::ptr::null(), rows, row_stride).point_stride
    }

    /// The same matrices from a column on.
    pub fn skip_cols(self, count: usize) -> Self {
        Self { start: self.start.wrapping_add(count), ..self }
    }

    /// Transforms a row of `len` to or from each of the `squares` after `start`. Says whether the
    /// squares that it writes are finite.
    ///
    /// # Safety
    /// As for [`transform`].
    pub unsafe fn transform(
        self,
        how: Transform,
        start: *const f32,
        squares: &[Square],
        len: usize,
        bias: Option<*const f32>,
    ) -> bool {
        let Self { scheme, start: points, row_stride: square_stride, point_stride } = self;
        let start = start.cast_mut();
        let squares = Squares { start, squares, len, points, square_stride, point_stride, bias };
        // SAFETY: the caller's promise.
        unsafe { transform(scheme, how, squares) }
    }

    /// Fills a row of `len` from each phase of each tile of `sweeps`, in `images` whose windows are cells.
    ///
    /// # Safety
    /// There is a row for each, and `len` can be read from each pixel, in whole vectors.
    pub unsafe fn fill_from(
        self,
        how: Transform,
        images: Nhwc<f32>,
        sweeps: Axes<Sweep>,
        len: usize,
    ) {
        let Axes { down, across, .. } = images.tap_strides;
        let steps = sweeps.map(|sweep| sweep.stride * sweep.dilation);
        let tiles = spread(&multiples(sweeps.down.dilation, down), sweeps.across.dilation, across);
        let corners =
            spread(&spread(&tiles, sweeps.down.stride, down), sweeps.across.stride, across);
        let cells = images.windows();
        let mut squares = Vec::with_capacity(cells.len() * corners.len());
        for cell in cells {
            let square = Square::new(cell, steps.down * down, steps.across * across);
            squares.extend(corners.iter().map(|&corner| square.moved(corner)));
        }
        // SAFETY: the caller's promise.
        unsafe { self.transform(how, images.start, &squares, len, None) };
    }

    /// Computes the `products`, with these matrices as their C.
    ///
    /// # Safety
    /// Each is a valid [`Product`].
    pub unsafe fn multiply(
        self,
        kernel: &dyn Microkernel<f32>,
        products: Products,
        next: &mut Prefetch,
    ) {
        let Products { a, a_rows, a_cols, b, n, accumulates, streams_b } = products;
        let c_rows = &multiples(a_rows.len(), self.row_stride);
        for point in 0..self.scheme.points() {
            let matrix = |points: Self| points.start.wrapping_add(point * points.point_stride);
            let product = Product {
                kind: Kind::Dense,
                a: matrix(a),
                a_rows,
                a_cols,
                b: matrix(b),
                b_stride: b.row_stride,
                n,
                addend: if accumulates { Addend::C } else { Addend::Nothing },
                c: matrix(self),
                c_rows,
            };
            if streams_b {
                let following = product.b.wrapping_add(b.point_stride);
                next.filters = product.prefetcher(kernel.nr(), following, b.point_stride);
            }
            // SAFETY: the caller's promise.
            unsafe { kernel.multiply(&product, next) };
        }
    }
}
