//! Resizing in any of ONNX's modes: a separable filter, as a weighted gather along each axis.

use crate::operators::widened;
use crate::operators::window::{along, is_channels_last};
use railgrad::{DType, Tensor};

#[derive(Clone, Copy)]
pub(super) enum Mode {
    Nearest(Rounding),
    Linear,
    /// Keys' cubic, with this slope at the nearest neighbours.
    Cubic(f64),
}

#[derive(Clone, Copy)]
pub(super) enum Rounding {
    HalfDown,
    HalfUp,
    Down,
    Up,
    /// Down if the axis grows and up if it shrinks, as before opset 11.
    Inwards,
}

/// The attribute `coordinate_transformation_mode`.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Coordinates {
    HalfPixel,
    HalfPixelSymmetric,
    PytorchHalfPixel,
    HalfPixelForNearest,
    AlignCorners,
    Asymmetric,
    Crop,
}

/// What happens to one dim. Neither size is 0 when a filter is applied.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Stretch {
    pub input: usize,
    pub output: usize,
    /// The outputs for each input.
    pub scale: f64,
    /// Where the output starts and ends, as shares of the input.
    pub roi: [f64; 2],
}

impl Stretch {
    pub fn none(size: usize) -> Self {
        Self { input: size, output: size, scale: 1.0, roi: [0.0, 1.0] }
    }

    pub fn is_none(&self) -> bool {
        *self == Self::none(self.input)
    }

    fn last(&self) -> f64 {
        self.input as f64 - 1.0
    }
}

pub(super) struct Filter {
    pub mode: Mode,
    pub coordinates: Coordinates,
    pub antialias: bool,
    pub excludes_outside: bool,
    /// The value where a crop leaves the input.
    pub extrapolation: f64,
}

/// The positions of the nearest inputs.
fn steps(positions: &Tensor, stretch: &Stretch) -> Tensor {
    positions.nan_to_num().clamp(0.0, stretch.last()).to_dtype(DType::I64).flatten()
}

/// A blend as `dtype`, which saturates if it is a narrow integer.
fn rounded(blend: Tensor, dtype: DType) -> Tensor {
    match dtype {
        _ if blend.dtype() == dtype || dtype.is_float() => blend,
        DType::U8 => blend.round().clamp(0, 255),
        DType::I8 => blend.round().clamp(-128, 127),
        _ => blend.round(),
    }
    .to_dtype(dtype)
}

impl Filter {
    pub fn apply(&self, x: &Tensor, stretches: &[Stretch]) -> Tensor {
        if is_channels_last(x) {
            // A gather gives its result in row-major order.
            let mut stretches = stretches.to_vec();
            stretches[1..].rotate_left(1);
            return self.along_each(&x.movedim(1, -1), &stretches).movedim(-1, 1);
        }
        self.along_each(x, stretches)
    }

    fn along_each(&self, x: &Tensor, stretches: &[Stretch]) -> Tensor {
        let mut y = match self.mode {
            Mode::Nearest(_) => x.clone(),
            _ if x.dtype().is_float() => widened(x),
            _ => x.to_dtype(DType::F64),
        };
        // What shrinks goes first, and inner axes, which move in small pieces, before outer ones.
        let mut changes =
            Vec::from_iter(stretches.iter().enumerate().filter(|(_, it)| !it.is_none()).rev());
        changes.sort_by_key(|(_, stretch)| stretch.output > stretch.input);
        for &(dim, stretch) in &changes {
            y = match self.mode {
                Mode::Nearest(rounding) => y.index_select(dim, &self.nearest(stretch, rounding)),
                Mode::Linear => self.blend(&y, dim, stretch, 1.0, |distance| 1.0 - distance),
                Mode::Cubic(slope) => {
                    self.blend(&y, dim, stretch, 2.0, |distance| keys(distance, slope))
                }
            };
        }
        for (dim, stretch) in changes.into_iter().filter(|_| self.coordinates == Coordinates::Crop)
        {
            let positions = self.positions(stretch, DType::F64);
            let is_outside = positions.lt(0) | positions.gt(stretch.last());
            y = y.masked_fill(&along(&is_outside, dim, x.rank()), self.extrapolation);
        }
        rounded(y, x.dtype())
    }

    /// Where each output lies among the inputs.
    fn positions(&self, stretch: &Stretch, dtype: DType) -> Tensor {
        use Coordinates::*;
        let Stretch { input, output, scale, roi: [start, end] } = *stretch;
        let nth = Tensor::arange_with(0, output as f64, 1, dtype);
        let gaps = output as f64 - 1.0;
        match self.coordinates {
            PytorchHalfPixel | AlignCorners if output == 1 => nth,
            Crop if output == 1 => nth + (start + end) / 2.0 * stretch.last(),
            HalfPixel | PytorchHalfPixel => (nth + 0.5) / scale - 0.5,
            HalfPixelSymmetric => {
                (nth + 0.5) / scale + ((input as f64 - output as f64 / scale) / 2.0 - 0.5)
            }
            HalfPixelForNearest => (nth + 0.5) / scale,
            AlignCorners => nth * stretch.last() / gaps,
            Asymmetric => nth / scale,
            Crop => nth * (end - start) * stretch.last() / gaps + start * stretch.last(),
        }
    }

    fn nearest(&self, stretch: &Stretch, rounding: Rounding) -> Tensor {
        // A scale is an `f32`, so a position that is whole to that precision counts as whole.
        let is_short = stretch.input.max(stretch.output) < 1 << (f32::MANTISSA_DIGITS - 1);
        let positions = self.positions(stretch, if is_short { DType::F32 } else { DType::F64 });
        let whole = match rounding {
            Rounding::HalfDown => (positions - 0.5).ceil(),
            Rounding::HalfUp => (positions + 0.5).floor(),
            Rounding::Inwards if stretch.scale < 1.0 => positions.ceil(),
            Rounding::Down | Rounding::Inwards => positions.floor(),
            Rounding::Up => positions.ceil(),
        };
        steps(&whole, stretch)
    }

    /// `x` filtered along `dim`, by a `kernel` of the distance that is 0 at `radius`.
    fn blend(
        &self,
        x: &Tensor,
        dim: usize,
        stretch: &Stretch,
        radius: f64,
        kernel: impl Fn(Tensor) -> Tensor,
    ) -> Tensor {
        let sharpness = if self.antialias { stretch.scale.min(1.0) } else { 1.0 };
        let reach = (radius / sharpness).ceil();
        let positions = self.positions(stretch, DType::F64);
        let offsets = Tensor::arange_with(1.0 - reach, reach + 1.0, 1, DType::F64);
        // A row for each tap, and a column for each output.
        let taps = offsets.unsqueeze(1) + positions.floor();
        let mut weights = kernel(((&taps - positions).abs() * sharpness).clamp_max(radius));
        if self.excludes_outside {
            weights = weights.masked_fill(&(taps.lt(0) | taps.gt(stretch.last())), 0);
        }
        let totals = weights.sum_dims(0, true);
        let weights = (weights / totals.masked_fill(&totals.eq(0), 1)).to_dtype(x.dtype());
        let weights = weights.reshape([taps.dims(), &vec![1; x.rank() - dim - 1]].concat());
        let gathered = x.index_select(dim, &steps(&taps, stretch)).unflatten(dim, taps.dims());
        (gathered * weights).sum_dims(dim, false)
    }
}

/// Keys' cubic at distances up to 2.
fn keys(distance: Tensor, slope: f64) -> Tensor {
    let beyond = &distance - 1.0;
    let near = &beyond * (distance.square() * (slope + 2.0) - &distance - 1.0);
    let far = beyond * (&distance - 2.0).square() * slope;
    distance.le(1).where_cond(near, far)
}
