//! The one choice of how to convolve. It follows from shapes and layouts, never from the thread count.

use super::direct;
use super::filters::FilterShape;
use super::geometry::{Axes, Direction, Phase, Sweep};
use super::pointwise::{is_dense_nhwc, is_large_nchw};
use crate::array::Array;
use crate::dtype::DType;
use crate::ops::planes::is_channels_last;
use crate::ops::window::{Slide, Window};

/// The fewest tiles that repay transforming the filters for Winograd's algorithm.
const MIN_WINOGRAD_TILES: usize = 32;

/// The fewest that repay reading transformed filters, which are 16/9 of the size.
const MIN_PREPACKED_WINOGRAD_TILES: usize = 16;

/// The fewest channels and filters of a group that repay transforming windows and results.
const MIN_WINOGRAD_CHANNELS: usize = 24;

/// Vectors go along the rows where those across the filters would be this many times too wide.
const MIN_WASTE: usize = 4;

/// Up to so many filters of a group are too narrow an N to give up the algorithms for NCHW.
const FEW_FILTERS: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Algorithm {
    /// GEMM of pixels by channels, times channels by filters.
    PointwiseNhwc,
    /// A GEMM for each image: filters by channels, times channels by pixels.
    PointwiseNchw,
    /// Direct convolution, with vectors along the rows.
    DirectNchw,
    /// Direct convolution of each channel by itself, with vectors across the channels.
    DepthwiseNhwc,
    Winograd,
    ImplicitGemm,
}

/// What is computed.
#[derive(Clone, Copy)]
pub(super) enum Goal<'a> {
    Images(Direction),
    /// The forward pass, with filters that have been packed.
    Prepacked,
    /// From the input and this gradient of the output.
    WeightGradient(&'a Array),
}

/// All that the choice depends on.
pub(super) struct Problem<'a> {
    pub goal: Goal<'a>,
    /// The images that windows slide over.
    pub source: &'a Array,
    pub slides: Axes<Slide>,
    pub shape: FilterShape,
    pub is_masked: bool,
    /// The elements in a vector of sums.
    pub lanes: usize,
}

pub(super) fn choose(problem: &Problem) -> Algorithm {
    let Problem { goal, source, slides, shape, .. } = *problem;
    let is_pointwise = is_pointwise(slides.map(|slide| slide.window), shape)
        && slides.all(|slide| slide.input == slide.output);
    let is_nhwc = match goal {
        Goal::WeightGradient(grad) => is_dense_nhwc(source) && is_dense_nhwc(grad),
        Goal::Images(_) | Goal::Prepacked => is_dense_nhwc(source),
    };
    let takes_nchw = match goal {
        Goal::Images(_) => true,
        Goal::Prepacked => has_few_filters(shape),
        Goal::WeightGradient(_) => false,
    };
    if is_pointwise && is_nhwc {
        Algorithm::PointwiseNhwc
    } else if is_pointwise && takes_nchw && is_large_nchw(source) {
        Algorithm::PointwiseNchw
    } else if takes_nchw && problem.fills_only_rows() {
        Algorithm::DirectNchw
    } else if is_pointwise && matches!(goal, Goal::Prepacked) {
        Algorithm::PointwiseNhwc
    } else if shape.is_depthwise() {
        Algorithm::DepthwiseNhwc
    } else if admits_winograd(shape, source.dtype(), problem.is_masked) && problem.fills_tiles() {
        Algorithm::Winograd
    } else {
        Algorithm::ImplicitGemm
    }
}

impl Problem<'_> {
    fn direction(&self) -> Direction {
        if let Goal::Images(direction) = self.goal { direction } else { Direction::Forward }
    }

    /// Whether the rows of the result fill vectors, and the filters do not.
    fn fills_only_rows(&self) -> bool {
        let is_forward = self.direction() == Direction::Forward;
        let sizes = self.slides.map(|slide| if is_forward { slide.output } else { slide.input });
        // NHWC images are worth taking apart only if all their filters together are few.
        let groups = if is_channels_last(self.source) { self.shape.groups } else { 1 };
        self.source.dtype().is_float()
            && self.slides.across.window.stride == 1
            && groups * self.shape.outputs * MIN_WASTE <= self.lanes
            && 4 * sizes.down > 3 * direct::ROWS
            && 4 * sizes.across > 3 * self.lanes
    }

    /// Whether every pass has plain windows of 3×3 in each layer, and enough of Winograd's tiles.
    fn fills_tiles(&self) -> bool {
        let fewest = |slide: Slide, tiles: fn(Sweep) -> usize| {
            let sweeps = Phase::all(slide, self.direction()).map(|phase| phase.sweep);
            let mut counts = sweeps.map(|sweep| if sweep.is_plain() { tiles(sweep) } else { 0 });
            counts.try_fold(usize::MAX, |least, count| (count > 0).then(|| least.min(count)))
        };
        let squares = |sweep: Sweep| match sweep.taps == 3 && sweep.windows > 1 {
            true => sweep.windows.div_ceil(2),
            false => 0,
        };
        let counts = [
            fewest(self.slides.deep, |sweep| if sweep.taps > 0 { sweep.windows } else { 0 }),
            fewest(self.slides.down, squares),
            fewest(self.slides.across, squares),
        ];
        let tiles = counts
            .iter()
            .fold(self.source.dims()[0], |tiles, count| tiles.saturating_mul(count.unwrap_or(0)));
        let needed = match self.goal {
            Goal::Prepacked => MIN_PREPACKED_WINOGRAD_TILES,
            Goal::Images(_) | Goal::WeightGradient(_) => MIN_WINOGRAD_TILES,
        };
        tiles >= needed
    }
}

/// Whether each result is a mix of all channels of the same pixel.
pub(super) fn is_pointwise(windows: Axes<Window>, shape: FilterShape) -> bool {
    shape.groups == 1
        && windows.all(|window| (window.taps, window.stride, window.padding) == (1, 1, 0))
}

/// Whether prepacked filters may meet an algorithm for NCHW, which reads them strided.
pub(super) fn has_few_filters(shape: FilterShape) -> bool {
    shape.outputs <= FEW_FILTERS
}

/// Whether filters suit Winograd's algorithm, given windows that do.
pub(super) fn admits_winograd(shape: FilterShape, dtype: DType, is_masked: bool) -> bool {
    matches!(dtype, DType::F32 | DType::F16 | DType::BF16)
        && !is_masked
        && shape.inputs.min(shape.outputs) >= MIN_WINOGRAD_CHANNELS
}

/// Whether Winograd's algorithm could apply to `weight`, although a tap is zero in all channels of
/// some filter, or, as the transpose sees it, in all of a group's filters for some channel.
///
/// A line of weights is left at its first that is not zero, so a dense weight is hardly read.
pub(super) fn is_masked(weight: &Array, groups: usize) -> bool {
    let shape = FilterShape::new(weight.dims(), groups, Direction::Forward);
    // Larger filters have passes of 3×3 taps in a strided transpose.
    if !admits_winograd(shape, weight.dtype(), false) || shape.taps.down.min(shape.taps.across) < 3
    {
        return false;
    }
    let layout = weight.layout().without_repeats();
    let dim = |nth: usize| Dim { size: layout.dims()[nth], stride: layout.strides()[nth] };
    let filters = Dim { size: dim(0).size.min(shape.outputs), ..dim(0) };
    let groups = Dim { size: dim(0).size / filters.size, stride: filters.size * filters.stride };
    let channels = dim(1);
    let has_zero_line = |first: usize, outer: Dim, inner: Dim| {
        outer.offsets(first).any(|line| inner.offsets(line).all(|at| weight.read::<f32>(at) == 0.0))
    };
    let sizes = Axes::of(&layout.dims()[2..], 1);
    let strides = Axes::of(&layout.strides()[2..], 0);
    groups
        .offsets(layout.offset())
        .flat_map(|group| Dim { size: sizes.deep, stride: strides.deep }.offsets(group))
        .flat_map(|layer| Dim { size: sizes.down, stride: strides.down }.offsets(layer))
        .flat_map(|row| Dim { size: sizes.across, stride: strides.across }.offsets(row))
        .any(|tap| has_zero_line(tap, filters, channels) || has_zero_line(tap, channels, filters))
}

#[derive(Clone, Copy)]
struct Dim {
    size: usize,
    stride: usize,
}

impl Dim {
    fn offsets(self, first: usize) -> impl Iterator<Item = usize> {
        (0..self.size).map(move |nth| first + nth * self.stride)
    }
}
