//! The one choice of how to convolve. It never depends on the thread count.

use super::direct;
use super::filters::FilterShape;
use super::geometry::{Axes, Direction, Phase};
use super::pointwise::{is_dense_nhwc, is_large_nchw};
use super::winograd::{Scheme, Tiles, has_low_contrast};
use crate::array::Array;
use crate::dtype::DType;
use crate::error::Result;
use crate::ops::planes::is_channels_last;
use crate::ops::window::{Slide, Window};

/// The share of implicit GEMM's cost that another algorithm must stay under, since its products are
/// shorter and run slower.
const MARGIN: f64 = 0.85;

/// What it costs to add an element of a window to the result in col2im, in multiplications of
/// whole vectors.
const COL2IM_COST: usize = 4;

/// How many times the memory of its source and result col2im may take.
const MAX_COL2IM_GROWTH: f64 = 3.0;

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
    /// For a transpose: GEMM of pixels by filters, times filters by all taps of all channels.
    Col2Im,
    Winograd(Scheme),
    ImplicitGemm,
}

impl Algorithm {
    pub fn scheme(self) -> Option<Scheme> {
        if let Self::Winograd(scheme) = self { Some(scheme) } else { None }
    }
}

/// What is computed.
#[derive(Clone, Copy)]
pub(super) enum Goal<'a> {
    Images(Direction),
    /// The same, with filters that are packed once.
    Prepacked(Direction),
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

/// From shapes and layouts, and whether the source is taken to have a low contrast.
pub(super) fn choose(problem: &Problem, is_low_contrast: bool) -> Algorithm {
    let Problem { goal, source, slides, shape, .. } = *problem;
    let is_pointwise = is_pointwise(slides.map(|slide| slide.window), shape)
        && slides.all(|slide| slide.input == slide.output);
    let is_nhwc = match goal {
        Goal::WeightGradient(grad) => is_dense_nhwc(source) && is_dense_nhwc(grad),
        Goal::Images(_) | Goal::Prepacked(_) => is_dense_nhwc(source),
    };
    let takes_nchw = match goal {
        Goal::Images(_) | Goal::Prepacked(Direction::Transposed) => true,
        Goal::Prepacked(Direction::Forward) => has_few_filters(shape),
        Goal::WeightGradient(_) => false,
    };
    if is_pointwise && is_nhwc {
        Algorithm::PointwiseNhwc
    } else if is_pointwise && takes_nchw && is_large_nchw(source) {
        Algorithm::PointwiseNchw
    } else if takes_nchw && problem.fills_only_rows() {
        Algorithm::DirectNchw
    } else if is_pointwise && matches!(goal, Goal::Prepacked(Direction::Forward)) {
        Algorithm::PointwiseNhwc
    } else if shape.is_depthwise() {
        Algorithm::DepthwiseNhwc
    } else {
        problem.cheapest(is_low_contrast)
    }
}

impl Problem<'_> {
    /// It reads the source only if the choice depends on that.
    pub fn algorithm(&self) -> Result<Algorithm> {
        let quickest = choose(self, true);
        let mixes_windows = quickest.scheme().is_some_and(Scheme::mixes_windows);
        let is_risky = mixes_windows && !matches!(self.goal, Goal::WeightGradient(_));
        Ok(if is_risky && !has_low_contrast(self.source)? { choose(self, false) } else { quickest })
    }

    fn direction(&self) -> Direction {
        match self.goal {
            Goal::Images(direction) | Goal::Prepacked(direction) => direction,
            Goal::WeightGradient(_) => Direction::Forward,
        }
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

    /// Among the algorithms for NHWC that multiply matrices.
    fn cheapest(&self, is_low_contrast: bool) -> Algorithm {
        if self.source.numel() == 0 || self.shape.outputs == 0 {
            return Algorithm::ImplicitGemm;
        }
        let schemes =
            Scheme::ALL.into_iter().filter(|&scheme| self.admits(scheme, is_low_contrast));
        let others =
            schemes.map(|scheme| (Algorithm::Winograd(scheme), self.winograd_cost(scheme)));
        let mut cheapest = Algorithm::ImplicitGemm;
        let mut least = MARGIN * self.implicit_gemm_cost();
        for (algorithm, cost) in others.chain([(Algorithm::Col2Im, self.col2im_cost())]) {
            if let Some(cost) = cost.filter(|&cost| cost < least) {
                cheapest = algorithm;
                least = cost;
            }
        }
        cheapest
    }

    /// Whether the errors of a scheme are acceptable, and the memory that its filters keep.
    fn admits(&self, scheme: Scheme, is_low_contrast: bool) -> bool {
        admits_winograd(self.shape, self.source.dtype(), self.is_masked)
            && match (self.goal, scheme) {
                (Goal::Prepacked(_), _) if !scheme.is_compact(self.shape) => false,
                (goal, Scheme::F1x2Of1x5 | Scheme::F1x2Of1x7) => matches!(goal, Goal::Prepacked(_)),
                (Goal::WeightGradient(_), _) | (_, Scheme::F2x2Of3x3 | Scheme::F1x2Of1x3) => true,
                // Signals, and shifted filters of 2×2, are how causal models see only the past.
                (_, Scheme::F1x4Of1x3) => false,
                (_, Scheme::F4x4Of2x2) if self.shape.taps.across == 2 => false,
                (_, Scheme::F4x4Of2x2 | Scheme::F4x4Of3x3) => {
                    is_low_contrast && self.shape.groups == 1
                }
            }
    }

    /// The multiplications for one group, padding and idle lanes included.
    fn implicit_gemm_cost(&self) -> f64 {
        let along = |slide: Slide| match self.direction() {
            Direction::Forward => slide.output as f64 * slide.window.taps as f64,
            Direction::Transposed => {
                slide.input as f64 * slide.window.taps as f64 / slide.window.stride as f64
            }
        };
        let Axes { deep, down, across } = self.slides.map(along);
        // A tile of one vector waits for its loads.
        let filters = self.shape.outputs.max(self.lanes * 3 / 2) as f64;
        self.source.dims()[0] as f64 * deep * down * across * self.shape.inputs as f64 * filters
    }

    /// It is `None` unless the scheme fits every pass.
    fn winograd_cost(&self, scheme: Scheme) -> Option<f64> {
        let is_prepacked = matches!(self.goal, Goal::Prepacked(_));
        let cost = |phases: Axes<Phase>| {
            let tiles = Tiles::new(scheme, phases.map(|phase| phase.sweep))?;
            Some(tiles.cost(self.source.dims()[0], self.shape, is_prepacked))
        };
        Phase::combinations(self.slides, self.direction()).map(cost).sum()
    }

    fn col2im_cost(&self) -> Option<f64> {
        let FilterShape { groups, outputs, inputs, taps, .. } = self.shape;
        let window = outputs * taps.area();
        let fits = self.direction() == Direction::Transposed
            && groups == 1
            && self.source.rank() == 4
            && self.source.dtype().is_float();
        let pixels = (self.source.numel() / inputs) as f64;
        // All windows are held at once, so they may not be much larger than the source or the result.
        let Axes { down, across, .. } = self.slides;
        let result = self.source.dims()[0] as f64 * down.input as f64 * across.input as f64;
        let room = MAX_COL2IM_GROWTH * (pixels * inputs as f64 + result * outputs as f64);
        (fits && pixels * window as f64 <= room).then(|| {
            pixels
                * window.next_multiple_of(self.lanes) as f64
                * (inputs + COL2IM_COST * self.lanes) as f64
        })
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
    if !admits_winograd(shape, weight.dtype(), false) || shape.taps.across == 1 {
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
