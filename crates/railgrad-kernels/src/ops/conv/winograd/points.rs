//! The 16 matrices of the Winograd domain, one for each point of a transformed tile.

use super::transforms::{Move, Square, Squares, Transform, transform};
use crate::error::Result;
use crate::memory::ALIGN;
use crate::memory::scratch::Scratch;
use crate::ops::conv::geometry::{Axes, Patch, Sweep, multiples};
use crate::ops::conv::microkernel::{Addend, Kind, Microkernel, Product};
use crate::ops::conv::nhwc::{Nhwc, Region};
use crate::ops::conv::prefetch::Prefetch;

/// The results of a tile, down and across.
pub(super) const SIDE: usize = 2;

const POINTS: usize = 16;

/// Where a matrix for each point lies.
#[derive(Clone, Copy)]
pub(super) struct Points {
    pub start: *mut f32,
    pub row_stride: usize,
    point_stride: usize,
}

/// [`Points`] in working memory of their own.
pub(super) struct OwnedPoints {
    pub points: Points,
    _memory: Scratch,
}

impl OwnedPoints {
    pub fn new(rows: usize, row_stride: usize) -> Result<Self> {
        let mut memory = Scratch::new::<f32>(Points::len(rows, row_stride))?;
        Ok(Self { points: Points::at(memory.start::<f32>(), rows, row_stride), _memory: memory })
    }
}

/// The transformed windows of a patch: a row for each tile of each layer that it reads.
pub(super) struct Windows {
    pub rows: OwnedPoints,
    /// Where each tile of the patch has the row of its first layer.
    pub tiles: Vec<usize>,
    /// How far that of its next layer is.
    pub layer_stride: usize,
}

impl Windows {
    /// Those of a `region` of tiles, whose layers are plain, in rows that are `row_stride` apart.
    pub fn new(region: Region, row_stride: usize) -> Result<Self> {
        let channels = region.channels.len();
        assert!(
            channels <= row_stride
                && region.sweeps.down.taps == 4
                && region.sweeps.across.taps == 4
        );
        let deep = region.sweeps.deep.only(&region.patch.layers);
        let patch = Patch { layers: 0..deep.span(), ..region.patch.clone() };
        let sweeps =
            Axes { deep: Sweep { windows: deep.span(), taps: 1, ..deep }, ..region.sweeps };
        let strides = patch.sizes().dense_strides(row_stride);
        let tiles = region.patch.sizes().offsets(strides);
        let rows = OwnedPoints::new(patch.sizes().count(), row_stride)?;
        let input = Region { sweeps, patch: &patch, ..region }.nhwc()?;
        // SAFETY: there is a row for each window of 4×4 pixels, with room for their channels.
        unsafe { rows.points.fill_from(Transform::Window, input, channels) };
        Ok(Self { rows, tiles, layer_stride: strides.layers })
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
    pub fn at(start: *const f32, rows: usize, row_stride: usize) -> Self {
        let line = ALIGN / size_of::<f32>();
        let point_stride = ((rows * row_stride).div_ceil(line) | 1) * line;
        Self { start: start.cast_mut(), row_stride, point_stride }
    }

    /// The elements that such matrices take.
    pub fn len(rows: usize, row_stride: usize) -> usize {
        POINTS * Self::at(std::ptr::null(), rows, row_stride).point_stride
    }

    /// The same matrices from a column on.
    pub fn skip_cols(self, count: usize) -> Self {
        Self { start: self.start.wrapping_add(count), ..self }
    }

    fn square(self, row: usize) -> Square {
        Square::new(row * self.row_stride, 4 * self.point_stride, self.point_stride)
    }

    /// Fills a row of `len` from each of the `squares` after `from`.
    ///
    /// # Safety
    /// As for [`transform`].
    pub unsafe fn fill(
        self,
        how: Transform,
        from: *const f32,
        squares: impl Iterator<Item = Square>,
        len: usize,
    ) {
        let of_row = |(row, from)| Move { from, to: self.square(row) };
        let moves = &Vec::from_iter(squares.enumerate().map(of_row));
        // SAFETY: the caller's promise.
        unsafe { transform(how, Squares { from, to: self.start, moves, len, bias: None }) };
    }

    /// The same from each window of `images`.
    ///
    /// # Safety
    /// There is a row for each, and `len` can be read from each pixel.
    pub unsafe fn fill_from(self, how: Transform, images: Nhwc<f32>, len: usize) {
        let Axes { down, across, .. } = images.tap_strides;
        let squares = images.windows().into_iter().map(|at| Square::new(at, down, across));
        // SAFETY: the caller's promise.
        unsafe { self.fill(how, images.start, squares, len) };
    }

    /// Turns each row of `len` into the results in one of the `squares` after `to`. Says whether
    /// they are finite.
    ///
    /// # Safety
    /// As for [`transform`].
    pub unsafe fn finish(
        self,
        how: Transform,
        to: *mut f32,
        squares: impl Iterator<Item = Square>,
        len: usize,
        bias: Option<*const f32>,
    ) -> bool {
        let of_row = |(row, to)| Move { from: self.square(row), to };
        let moves = &Vec::from_iter(squares.enumerate().map(of_row));
        // SAFETY: the caller's promise.
        unsafe { transform(how, Squares { from: self.start, to, moves, len, bias }) }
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
        for point in 0..POINTS {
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
