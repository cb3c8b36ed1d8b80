//! The memory that a pass reads and writes, and how its dims are merged and cut into tiles.

use crate::layout::Layout;
use crate::strided::GROUP;
use crate::strided::plan::{Extent, SHORT_RUN};
use crate::strided::tile::Transfer;
use smallvec::SmallVec;

/// The fewest rows of a tile with a transposed operand, so that it uses whole cache lines of that.
const TRANSPOSED_ROWS: usize = 16;

/// The fewest rows of a span whose rows are summed. More leave fewer partial sums, and fewer leave
/// longer runs.
const SUMMED_ROWS: usize = 16;

/// A number for each axis, innermost first.
pub(super) type PerAxis = SmallVec<[usize; 4]>;

/// How a tile travels between a stream and its slot.
#[derive(Clone, Copy)]
pub(super) enum Flow {
    Read(Transfer),
    Write(Transfer),
    /// It is added to partial sums of `f64`.
    Add,
}

/// An input or an output in memory.
pub(super) struct Stream {
    pub slot: usize,
    pub flow: Flow,
    pub start: *mut u8,
    /// The bytes of an element.
    pub size: usize,
    pub strides: PerAxis,
    /// What each span adds to the position, beside those. It gives every span sums of its own.
    pub span_strides: Extent,
    /// Whether the slot is the tile where it lies.
    pub is_direct: bool,
}

// SAFETY: inputs are only read, and threads write different spans of the outputs.
unsafe impl Sync for Stream {}

impl Stream {
    /// One whose strides are still to be set.
    pub fn new(slot: usize, flow: Flow, start: *const u8, size: usize) -> Self {
        Self {
            slot,
            flow,
            start: start.cast_mut(),
            size,
            strides: PerAxis::new(),
            span_strides: Extent { rows: 0, cols: 0 },
            is_direct: false,
        }
    }

    /// Whether it is an output in which the elements along `axis` fall together.
    pub fn sums(&self, axis: usize, sizes: &[usize]) -> bool {
        !matches!(self.flow, Flow::Read(_)) && self.strides[axis] == 0 && sizes[axis] > 1
    }
}

/// Gives each stream its strides along the `dims`, which go in `order` and are merged wherever all
/// `layouts` allow it. A number has no layout. Returns the sizes of those axes, at least two.
pub(super) fn merge_axes(
    dims: &[usize],
    order: &[usize],
    streams: &mut [Stream],
    layouts: &[Option<&Layout>],
) -> PerAxis {
    let mut sizes = PerAxis::new();
    for &dim in order.iter().rev().filter(|&&dim| dims[dim] > 1) {
        let strides = layouts.iter().map(|layout| {
            let along = |layout: &Layout| {
                let own = (dim + layout.rank()).checked_sub(dims.len())?;
                (layout.dims()[own] > 1).then(|| layout.strides()[own])
            };
            layout.and_then(along).unwrap_or(0)
        });
        let follows = |size: usize| {
            let next =
                |stream: &Stream| stream.strides.last().map_or(0, |s| s.saturating_mul(size));
            streams.iter().map(next).eq(strides.clone())
        };
        match sizes.last_mut() {
            Some(size) if follows(*size) => *size *= dims[dim],
            _ => {
                sizes.push(dims[dim]);
                streams.iter_mut().zip(strides).for_each(|(to, stride)| to.strides.push(stride));
            }
        }
    }
    while sizes.len() < 2 {
        sizes.push(1);
        streams.iter_mut().for_each(|stream| stream.strides.push(0));
    }
    sizes
}

/// The two innermost axes, cut into spans for the threads, and those into tiles.
pub(super) struct Tiling {
    pub sizes: PerAxis,
    pub tile: Extent,
    pub span: Extent,
}

impl Tiling {
    /// With tiles of at most `room` elements, a multiple of a group, and spans of about `grain`. It
    /// moves the axis that suits a tile's rows into second place.
    pub fn new(mut sizes: PerAxis, streams: &mut [Stream], room: usize, grain: usize) -> Self {
        let inner = sizes[0];
        let mut across = streams.iter().filter(|stream| stream.strides[0] > 1);
        let transposed = across.find_map(|stream| stream.strides.iter().position(|&s| s == 1));
        let mut rows_axis = transposed.unwrap_or(1);
        if inner * sizes[rows_axis] < SHORT_RUN {
            rows_axis = (1..sizes.len()).max_by_key(|&axis| sizes[axis]).unwrap_or(rows_axis);
        }
        sizes[1..=rows_axis].rotate_right(1);
        streams.iter_mut().for_each(|stream| stream.strides[1..=rows_axis].rotate_right(1));
        let outer = sizes[1];

        // Longer rows are joined only if that copies nothing but what is repeated.
        let joins_freely = |stream: &Stream| match stream.strides[..2] {
            [0, _] | [1, 0] => true,
            [across, down] => across == 1 && down == inner,
            _ => false,
        };
        let tile = if transposed.is_some() {
            let cols = inner.min(room / outer.min(TRANSPOSED_ROWS));
            Extent { rows: outer.min(room / cols), cols }
        } else if inner <= room && (inner < SHORT_RUN || streams.iter().all(joins_freely)) {
            Extent { rows: outer.min(room / inner), cols: inner }
        } else {
            let even = inner.div_ceil(inner.div_ceil(room)).next_multiple_of(GROUP);
            Extent { rows: 1, cols: inner.min(even) }
        };

        let sums_rows = streams.iter().any(|stream| stream.sums(1, &sizes));
        let least_rows = if sums_rows { outer.min(SUMMED_ROWS).max(tile.rows) } else { tile.rows };
        let cols = inner.min(grain.div_ceil(least_rows).next_multiple_of(tile.cols));
        let rows = outer.min((grain / cols).max(least_rows).next_multiple_of(tile.rows));
        Self { sizes, tile, span: Extent { rows, cols } }
    }

    /// The number of spans along the two innermost axes.
    pub fn grid(&self) -> Extent {
        Extent {
            rows: self.sizes[1].div_ceil(self.span.rows),
            cols: self.sizes[0].div_ceil(self.span.cols),
        }
    }

    /// Whether each tile of `stream` is one run of the type that the loops take.
    pub fn is_run(&self, stream: &Stream) -> bool {
        let is_whole_rows = self.tile.cols == self.sizes[0] && stream.strides[1] == self.sizes[0];
        matches!(stream.flow, Flow::Read(Transfer::Numbers) | Flow::Write(Transfer::Numbers))
            && stream.strides[0] == 1
            && (self.tile.rows == 1 || is_whole_rows)
    }
}
