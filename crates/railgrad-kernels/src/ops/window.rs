//! The geometry of a window that slides along one axis of an image.

use crate::{ensure, error, error::Result};

/// The largest size, stride, padding or dilation of a window. Products of two then fit an `i64`.
const MAX_SETTING: usize = i32::MAX as usize;

/// A window of a convolution or a pooling, along one axis.
#[derive(Clone, Copy, Debug)]
pub struct Window {
    /// The number of positions that it reads.
    pub taps: usize,
    /// The distance from one window to the next.
    pub stride: usize,
    /// How far before the input the first one starts.
    pub padding: usize,
    /// The distance from one tap to the next.
    pub dilation: usize,
}

/// A checked window with the sizes of its input and output. Tap `t` of output `o` reads position
/// `o * stride + t * dilation - padding`, which may lie outside the input.
#[derive(Clone, Copy, Debug)]
pub struct Slide {
    pub(crate) window: Window,
    pub(crate) input: usize,
    pub(crate) output: usize,
}

impl Window {
    /// The distance from the first tap to the last, once the settings have been checked.
    fn reach(self) -> Result<i128> {
        let Self { taps, stride, padding, dilation } = self;
        for (name, value, least) in [
            ("kernel size", taps, 1),
            ("stride", stride, 1),
            ("dilation", dilation, 1),
            ("padding", padding, 0),
        ] {
            let fits = (least..=MAX_SETTING).contains(&value);
            ensure!(fits, Value, "the {name} must be from {least} to {MAX_SETTING}, not {value}");
        }
        Ok((taps as i128 - 1) * dilation as i128)
    }

    /// Checks all that does not depend on the input, for a window that may be [centred](Self::centred).
    pub fn check(self, centred: bool) -> Result<()> {
        if centred { self.centred(1).map(drop) } else { self.reach().map(drop) }
    }

    fn between(self, input: i128, output: i128) -> Result<Slide> {
        let size = |size| match isize::try_from(size + self.reach()? + self.stride as i128) {
            Ok(_) => Ok(size as usize),
            Err(_) => Err(error!(Memory, "a size of {size} is too large for this window")),
        };
        Ok(Slide { window: self, input: size(input)?, output: size(output)? })
    }

    /// All windows that fit `input`, padded on both sides. With `ceil`, a last one may overhang, if
    /// it starts before the input's end.
    pub fn over(self, input: usize, ceil: bool) -> Result<Slide> {
        self.over_uneven(input, self.padding, ceil)
    }

    /// As [`over`](Self::over), with another padding `after` the input.
    pub fn over_uneven(self, input: usize, after: usize, ceil: bool) -> Result<Slide> {
        let span = self.reach()? + 1;
        let input = input as i128;
        let stride = self.stride as i128;
        let padding = self.padding as i128;
        let room = input + padding + after as i128 - span + if ceil { stride - 1 } else { 0 };
        let mut output = room.div_euclid(stride) + 1;
        if ceil && (output - 1) * stride >= input + padding {
            output -= 1;
        }
        ensure!(
            output > 0,
            Shape,
            "a window that spans {span} does not fit a size of {input} with a padding of {padding}"
        );
        self.between(input, output)
    }

    /// One window for each position of `input`. An odd padding has its extra position at the end.
    pub fn centred(self, input: usize) -> Result<Slide> {
        let is_plain = self.stride == 1 && self.padding == 0;
        ensure!(is_plain, Value, "`same` needs a stride of 1 and no other padding");
        let padding = usize::try_from(self.reach()? / 2).unwrap_or(usize::MAX);
        Self { padding, ..self }.between(input as i128, input as i128)
    }

    /// So many windows, over the shortest input that they fit and `extra` positions more.
    pub fn under(self, output: usize, extra: usize) -> Result<Slide> {
        self.under_uneven(output, self.padding, extra)
    }

    /// As [`under`](Self::under), with another padding `after` the input.
    pub fn under_uneven(self, output: usize, after: usize, extra: usize) -> Result<Slide> {
        let Self { stride, padding, dilation, .. } = self;
        let reach = self.reach()?;
        ensure!(
            extra < stride.max(dilation),
            Value,
            "the output padding of {extra} must be below the stride or the dilation"
        );
        let covered = (output as i128 - 1) * stride as i128 + reach + 1;
        let input = covered + extra as i128 - padding as i128 - after as i128;
        ensure!(input > 0, Shape, "a padding of {padding} leaves an output size of {input}");
        self.between(input, output as i128)
    }
}

impl Slide {
    /// The axis that images lack to be volumes.
    pub const UNIT: Self = Self {
        window: Window { taps: 1, stride: 1, padding: 0, dilation: 1 },
        input: 1,
        output: 1,
    };

    /// The number of windows.
    pub fn windows(&self) -> usize {
        self.output
    }

    /// The padding that the windows reach, before and after the input.
    pub fn margins(&self) -> [usize; 2] {
        let Window { taps, dilation, padding, .. } = self.window;
        let end = self.start(self.output - 1) + (taps as i64 - 1) * dilation as i64 + 1;
        [padding, (end - self.input as i64).max(0) as usize]
    }

    /// The same windows without the taps at either end that only ever meet padding, and which taps
    /// those keep. There is at least one.
    pub fn trimmed(self) -> (Self, std::ops::Range<usize>) {
        let Window { taps, padding, dilation, .. } = self.window;
        let inside = |output| steps_inside(self.start(output), dilation, taps, self.input);
        let first = inside(self.output - 1).start.min(padding / dilation).min(taps - 1);
        let kept = first..inside(0).end.max(first + 1);
        let window =
            Window { taps: kept.len(), padding: padding - first * dilation, ..self.window };
        (Self { window, ..self }, kept)
    }

    /// The neighbouring taps of window `output` that count in its mean.
    pub fn counted(&self, output: usize, counts_padding: bool) -> usize {
        let to_the_end = (self.input + self.window.padding) as i64 - self.start(output);
        if counts_padding {
            self.window.taps.min(to_the_end as usize)
        } else {
            self.inside(output).1
        }
    }

    /// Where window `output` starts.
    #[inline]
    pub(crate) fn start(&self, output: usize) -> i64 {
        output as i64 * self.window.stride as i64 - self.window.padding as i64
    }

    /// The first position inside the input that window `output` reads, and how many it reads there.
    pub(crate) fn inside(&self, output: usize) -> (usize, usize) {
        let Window { taps, dilation, .. } = self.window;
        let start = self.start(output);
        match steps_inside(start, dilation, taps, self.input) {
            taps if taps.is_empty() => (start.max(0) as usize, 0),
            taps => ((start + taps.start as i64 * dilation as i64) as usize, taps.len()),
        }
    }
}

/// The first of `input` positions that the `nth` of so many equal `parts` touches, and how many it does.
pub(crate) fn touched(input: usize, parts: usize, nth: usize) -> (usize, usize) {
    let edge = |nth: usize| nth as u128 * input as u128;
    let first = (edge(nth) / parts as u128) as usize;
    (first, edge(nth + 1).div_ceil(parts as u128) as usize - first)
}

/// Which of `count` positions, `step` apart from `start` on, lie in `0..size`.
#[inline]
pub(crate) fn steps_inside(
    start: i64,
    step: usize,
    count: usize,
    size: usize,
) -> std::ops::Range<usize> {
    let below = |end: i64| {
        let distance = end.saturating_sub(start).max(0) as u64;
        (if step == 1 { distance } else { distance.div_ceil(step as u64) }).min(count as u64)
    };
    below(0) as usize..below(size as i64) as usize
}
