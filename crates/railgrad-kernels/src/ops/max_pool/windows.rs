//! Where the windows of a max pooling lie.

use crate::ops::planes::{Planes, rows_in_task};
use crate::ops::window::{Slide, touched};
use crate::strided::lines::reserve;
use crate::{ensure, error::Result};
use std::ops::Range;

/// The windows along one axis.
#[derive(Clone, Copy, Debug)]
pub enum Pooling {
    /// Those of one size, evenly spaced.
    Sliding(Slide),
    /// All inputs that each of so many equal parts touches.
    Adaptive {
        /// The size that is divided.
        input: usize,
        /// The number of parts.
        output: usize,
    },
}

impl Pooling {
    pub(super) fn input(self) -> usize {
        match self {
            Self::Sliding(Slide { input, .. }) | Self::Adaptive { input, .. } => input,
        }
    }

    /// The number of windows.
    pub fn output(self) -> usize {
        match self {
            Self::Sliding(Slide { output, .. }) | Self::Adaptive { output, .. } => output,
        }
    }

    fn span(self, nth: usize) -> Span {
        let (first, taps) = match self {
            Self::Sliding(slide) => slide.inside(nth),
            Self::Adaptive { input, output } => touched(input, output, nth),
        };
        Span { first, taps }
    }

    /// The windows that may read some of `positions`. None of the others does.
    pub(super) fn meeting(self, positions: Range<usize>) -> Range<usize> {
        match self {
            Self::Sliding(Slide { window, output, .. }) => {
                let reach = (window.taps - 1) * window.dilation;
                let before = |end: usize| end.div_ceil(window.stride).min(output);
                before((positions.start + window.padding).saturating_sub(reach))
                    ..before(positions.end + window.padding)
            }
            Self::Adaptive { input, output } => {
                let edge = |position: usize| position as u128 * output as u128;
                (edge(positions.start) / input as u128) as usize
                    ..edge(positions.end).div_ceil(input as u128) as usize
            }
        }
    }
}

/// The part of one window along an axis that is inside the input.
#[derive(Clone, Copy)]
struct Span {
    first: usize,
    taps: usize,
}

/// The windows along an axis.
pub(super) struct Spans {
    spans: Vec<Span>,
    pub dilation: usize,
    input: usize,
    /// The most taps of one.
    pub taps: usize,
}

impl Spans {
    fn new(pooling: Pooling) -> Result<Self> {
        let mut spans = Vec::new();
        reserve(&mut spans, pooling.output())?;
        spans.extend((0..pooling.output()).map(|nth| pooling.span(nth)));
        let taps = spans.iter().map(|span| span.taps).max().unwrap_or(0);
        let dilation =
            if let Pooling::Sliding(slide) = pooling { slide.window.dilation } else { 1 };
        // A step that is longer than the input is never taken.
        Ok(Self { spans, dilation: dilation.min(pooling.input()), input: pooling.input(), taps })
    }

    /// The positions that window `nth` reads.
    #[inline(always)]
    fn positions(&self, nth: usize) -> impl Iterator<Item = usize> {
        let Span { first, taps } = self.spans[nth];
        (0..taps).map(move |tap| first + tap * self.dilation)
    }
}

/// The windows of planes whose pixels have `depth` elements. Rows are numbered through all layers of
/// all planes.
pub(super) struct Windows {
    pub deep: Spans,
    pub down: Spans,
    across: Spans,
    pub depth: usize,
    /// The most taps that a window has inside the input.
    pub taps: usize,
}

impl Windows {
    pub fn new(axes: &[Pooling; 3], planes: Planes) -> Result<Self> {
        let deep = Spans::new(axes[0])?;
        let down = Spans::new(axes[1])?;
        let across = Spans::new(axes[2])?;
        let taps = deep.taps * down.taps * across.taps;
        ensure!(taps <= i32::MAX as usize, Value, "a window of {taps} elements is too large");
        Ok(Self { deep, down, across, depth: planes.depth, taps })
    }

    /// The elements in a row of the input.
    #[inline(always)]
    pub fn input_row(&self) -> usize {
        self.across.input * self.depth
    }

    /// The elements in a row of the output.
    #[inline(always)]
    pub fn output_row(&self) -> usize {
        self.across.spans.len() * self.depth
    }

    /// The elements of the output in one task.
    pub fn task(&self) -> usize {
        rows_in_task(self.output_row(), self.output_row().saturating_mul(self.taps)).max(1)
    }

    /// Calls `visit` for each pixel of `len` elements of the output, in whole rows from `start` on,
    /// with its offset among those and its window.
    #[inline(always)]
    pub fn for_each(&self, start: usize, len: usize, mut visit: impl FnMut(usize, Taps)) {
        if len == 0 {
            return;
        }
        let input_row = self.input_row();
        let output_row = self.output_row();
        let col_step = self.across.dilation * self.depth;
        let height = self.down.spans.len();
        let layers = self.deep.spans.len();
        let mut row = start / output_row % height;
        let mut layer = start / output_row / height % layers;
        let mut plane = start / output_row / height / layers;
        let mut lines = Vec::new();
        for nth in 0..len / output_row {
            lines.clear();
            for front in self.deep.positions(layer) {
                let above = (plane * self.deep.input + front) * self.down.input;
                lines.extend(self.down.positions(row).map(|top| (above + top) * input_row));
            }
            for (col, &Span { first: left, taps: cols }) in self.across.spans.iter().enumerate() {
                let taps = Taps { lines: &lines, first: left * self.depth, cols, col_step };
                visit(nth * output_row + col * self.depth, taps);
            }
            row += 1;
            if row == height {
                row = 0;
                layer += 1;
            }
            if layer == layers {
                layer = 0;
                plane += 1;
            }
        }
    }
}

/// Where the part of a window lies that is inside the input.
#[derive(Clone, Copy)]
pub(super) struct Taps<'a> {
    /// Where its rows start, in all of its layers.
    pub lines: &'a [usize],
    /// Its first element in each of those.
    pub first: usize,
    pub cols: usize,
    pub col_step: usize,
}
