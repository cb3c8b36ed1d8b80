//! The sizes of Winograd's tiles, and how they cover windows that are strided or dilated.
//!
//! A scheme knows only plain windows, so the others are taken apart by the remainder of a pixel's
//! position. With a stride of `s`, each remainder is a *phase* with every `s`th tap, and phases are
//! summed like further channels; the last may lack a tap, which counts as zero. With a dilation of `d`, each has every `d`th result, so `d` tiles
//! are interleaved. Those form one *cell*, the unit that patches are cut in.

use super::transforms::Square;
use crate::ops::conv::filters::FilterShape;
use crate::ops::conv::geometry::{Axes, Sweep};

/// What it costs to transform one point of a window or of a result, in multiplications.
const PIXEL_COST: f64 = 7.0;

/// The same for one point of a filter, which is also transposed.
const FILTER_COST: f64 = 8.0;

/// The fewest tiles that a point of a prepacked filter is paid for: reading it from memory takes as
/// long as so many multiplications.
const STREAMING_COST: f64 = 16.0;

/// How many times the memory of their weight prepacked filters may take.
const MAX_GROWTH: usize = 7;

/// The most phases or tiles in a cell. Their points are held together.
const MAX_REMAINDERS: usize = 16;

/// F(results, taps), down by across.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(in crate::ops::conv) enum Scheme {
    F2x2Of3x3,
    F4x4Of3x3,
    F4x4Of2x2,
    F1x2Of1x3,
    F1x4Of1x3,
    F1x2Of1x5,
    F1x2Of1x7,
}

impl Scheme {
    pub const ALL: [Self; 7] = [
        Self::F2x2Of3x3,
        Self::F4x4Of3x3,
        Self::F4x4Of2x2,
        Self::F1x2Of1x3,
        Self::F1x4Of1x3,
        Self::F1x2Of1x5,
        Self::F1x2Of1x7,
    ];

    pub fn results(self) -> Axes<usize> {
        Axes::from(match self {
            Self::F2x2Of3x3 => [1, 2, 2],
            Self::F4x4Of3x3 | Self::F4x4Of2x2 => [1, 4, 4],
            Self::F1x2Of1x3 | Self::F1x2Of1x5 | Self::F1x2Of1x7 => [1, 1, 2],
            Self::F1x4Of1x3 => [1, 1, 4],
        })
    }

    pub fn taps(self) -> Axes<usize> {
        Axes::from(match self {
            Self::F2x2Of3x3 | Self::F4x4Of3x3 => [1, 3, 3],
            Self::F4x4Of2x2 => [1, 2, 2],
            Self::F1x2Of1x3 | Self::F1x4Of1x3 => [1, 1, 3],
            Self::F1x2Of1x5 => [1, 1, 5],
            Self::F1x2Of1x7 => [1, 1, 7],
        })
    }

    pub fn points(self) -> usize {
        self.results().zip(self.taps(), |results, taps| results + taps - 1).area()
    }

    /// Whether pixels outside a result's window enter its sum, and cancel only up to rounding.
    pub fn mixes_windows(self) -> bool {
        self.results().across > 2
    }

    /// The phases of filters with so many `taps`, along each axis. Each layer is one.
    pub fn phases(self, taps: Axes<usize>) -> Axes<usize> {
        taps.zip(self.taps(), usize::div_ceil)
    }

    /// Whether filters of that `shape` are small enough to be kept once they are transformed.
    pub fn is_compact(self, shape: FilterShape) -> bool {
        self.points() * self.phases(shape.taps).area() <= MAX_GROWTH * shape.taps.area()
    }

    /// The taps of each phase of so many `layers` of filters, which are `stride` apart in row-major order.
    pub(super) fn filter_squares(
        self,
        taps: Axes<usize>,
        layers: usize,
        stride: usize,
    ) -> Vec<Square> {
        let phases = self.phases(taps);
        let row = taps.across * stride;
        let phase = |nth: usize| {
            let top = nth / phases.across;
            let left = nth % phases.across;
            Square {
                rows: (taps.down - top).div_ceil(phases.down),
                cols: (taps.across - left).div_ceil(phases.across),
                ..Square::new(top * row + left * stride, phases.down * row, phases.across * stride)
            }
        };
        let first = Vec::from_iter((0..phases.area()).map(phase));
        let mut squares = Vec::with_capacity(layers * first.len());
        for layer in 0..layers {
            squares.extend(first.iter().map(|square| square.moved(layer * taps.down * row)));
        }
        squares
    }
}

/// Windows that a scheme fits.
#[derive(Clone, Copy)]
pub(in crate::ops::conv) struct Tiles {
    pub scheme: Scheme,
    /// With all the taps of the scheme in each phase.
    pub sweeps: Axes<Sweep>,
}

impl Tiles {
    pub fn new(scheme: Scheme, sweeps: Axes<Sweep>) -> Option<Self> {
        // The pixel under a missing tap is outside the window, and is mixed in like the others.
        let completed = |sweep: Sweep| {
            let lacks_one = scheme.mixes_windows()
                && sweep.stride > 1
                && (sweep.taps + 1).is_multiple_of(sweep.stride);
            Sweep { taps: sweep.taps + usize::from(lacks_one), ..sweep }
        };
        let sweeps = Axes { deep: sweeps.deep, ..sweeps.map(completed) };
        let fits = |sweep: Sweep, taps: usize| match taps {
            1 => sweep.taps == 1 && sweep.is_plain(),
            _ => {
                sweep.taps == taps.saturating_mul(sweep.stride)
                    && sweep.stride.min(sweep.dilation) == 1
            }
        };
        let remainders = sweeps.map(|sweep| sweep.stride.max(sweep.dilation));
        let all_fit = sweeps.deep.dilation == 1
            && sweeps.deep.taps >= sweeps.deep.stride
            && remainders.down.saturating_mul(remainders.across) <= MAX_REMAINDERS
            && fits(sweeps.down, scheme.taps().down)
            && fits(sweeps.across, scheme.taps().across);
        all_fit.then_some(Self { scheme, sweeps })
    }

    /// The tiles of a cell along each axis.
    pub fn interleaved(self) -> Axes<usize> {
        self.sweeps.map(|sweep| sweep.dilation)
    }

    /// The results of a cell along each axis.
    pub fn cell(self) -> Axes<usize> {
        self.scheme.results().zip(self.interleaved(), |results, tiles| results * tiles)
    }

    /// The windows of each cell as one.
    pub fn cells(self) -> Axes<Sweep> {
        self.sweeps.tiled(self.cell())
    }

    /// The phases in one layer.
    pub fn phases(self) -> usize {
        self.sweeps.map(|sweep| sweep.stride).area()
    }

    /// How many cover one image.
    fn count(self) -> f64 {
        let along = |sweep: Sweep, cell: usize| sweep.windows.div_ceil(cell) * sweep.dilation;
        let Axes { deep, down, across } = self.sweeps.zip(self.cell(), along);
        deep as f64 * down as f64 * across as f64
    }

    /// The multiplications for one group of so many `images`, and what the transforms are worth.
    pub fn cost(self, images: usize, shape: FilterShape, is_prepacked: bool) -> f64 {
        let tiles = images as f64 * self.count();
        let inputs = shape.inputs as f64 * self.phases() as f64;
        let outputs = shape.outputs as f64;
        let weights = inputs * self.sweeps.deep.taps as f64 * outputs;
        let uses = if is_prepacked { tiles.max(STREAMING_COST) } else { tiles + FILTER_COST };
        let transformed = inputs * self.sweeps.deep.stride as f64 + outputs;
        self.scheme.points() as f64 * (weights * uses + PIXEL_COST * tiles * transformed)
    }
}
