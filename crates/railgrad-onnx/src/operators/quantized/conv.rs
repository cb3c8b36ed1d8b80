//! Convolutions of bytes, which are exact in `i32`.

use super::{Exact, MAX_F32_TERMS, centred, requantized, unscaled, whole, zero_points};
use crate::failure::ensure;
use crate::graph::Node;
use crate::operators::convolution::convolve;
use crate::operators::window::{AutoPad, Axes, Slide, Window, along, each, padded};
use crate::run::Call;
use railgrad::nn::Int8Conv;
use railgrad::quant::Affine;
use railgrad::{DType, Result, Tensor};

/// `ConvInteger`
pub(crate) const INTEGER: Exact =
    Exact { zero_point: 2, weight: 1, weight_zero_point: 3, finish: |_, sums| Ok(sums) };

/// `QLinearConv`
pub(crate) const REQUANTIZED: Exact =
    Exact { zero_point: 2, weight: 3, weight_zero_point: 5, finish: requantize };

/// A packed weight in one group, and the window of its node.
#[derive(Clone)]
pub(crate) struct PackedConv {
    pub layer: Int8Conv,
    window: Window,
}

impl PackedConv {
    pub fn new(node: &Node, codes: &Tensor, affine: &Affine) -> Result<Self> {
        let window = Window::of_filters(node, codes.dims())?;
        let none = || window.pads.iter().map(|_| 0).collect();
        let options = window.conv_options(&even_pads(&window).unwrap_or_else(none));
        Ok(Self { layer: Int8Conv::try_new(codes, affine, options)?, window })
    }

    /// For exact sums alone.
    pub fn unscaled(node: &Node, codes: &Tensor, zero_point: Option<&Tensor>) -> Result<Self> {
        Self::new(node, codes, &unscaled(&zero_points(codes, zero_point)?)?)
    }

    /// `x` with `zero` around it, where the layer does not pad by itself.
    pub fn padded(&self, x: &Tensor, zero: i64) -> Result<Tensor> {
        let slides = self.window.over(x.dims())?;
        Ok(match even_pads(&self.window) {
            Some(_) => x.clone(),
            None => padded(x, &each(&slides, Slide::margins), zero),
        })
    }

    fn sums(&self, x: &Tensor, zero_point: &Tensor) -> Result<Tensor> {
        self.layer.try_sums(&self.padded(x, zero_point.item())?, Some(zero_point))
    }
}

/// The padding of each axis, if it is the same at both ends, and for all inputs.
fn even_pads(window: &Window) -> Option<Axes<usize>> {
    let is_fixed = window.auto_pad == AutoPad::Explicit;
    let even = |&[before, after]: &[usize; 2]| (is_fixed && before == after).then_some(before);
    window.pads.iter().map(even).collect()
}

impl Exact {
    /// Runs it as a convolution, whose weight may have been packed.
    pub fn conv(&self, call: &Call, packed: Option<&PackedConv>) -> Result<Tensor> {
        let x = call.input(0)?;
        let zero_point = zero_points(x, call.optional(self.zero_point))?;
        ensure!(zero_point.rank() == 0, Shape, "its input takes one zero point");
        let weight = call.input(self.weight)?;
        let weight_zero = call.optional(self.weight_zero_point);
        let sums = match packed {
            Some(packed) => packed.sums(x, &zero_point)?,
            None if call.node.get_or("group", 1_i64)? == 1 && weight.numel() > 0 => {
                PackedConv::unscaled(call.node, weight, weight_zero)?.sums(x, &zero_point)?
            }
            None => {
                ensure!(weight.rank() > 2, Shape, "its weight has no taps");
                // With more channels in a group, Winograd's algorithm may leave the whole numbers.
                let is_depthwise = weight.dims()[1] == 1;
                let is_short = weight.numel() / weight.dims()[0].max(1) <= MAX_F32_TERMS;
                let dtype = if is_depthwise && is_short { DType::F32 } else { DType::F64 };
                let zeros = along(&zero_points(weight, weight_zero)?, 0, weight.rank());
                let x = centred(x, &zero_point, dtype)?;
                whole(convolve(call.node, &x, &centred(weight, &zeros, dtype)?, None)?)
            }
        };
        (self.finish)(call, sums)
    }
}

fn requantize(call: &Call, mut sums: Tensor) -> Result<Tensor> {
    let rank = sums.rank();
    let channels = sums.dims()[1];
    let per_channel = |values: &Tensor| {
        let count = values.numel();
        ensure!(
            count == 1 || count == channels,
            Shape,
            "{count} values do not fit {channels} filters"
        );
        Ok(along(values, 1, rank))
    };
    if let Some(bias) = call.optional(8) {
        ensure!(bias.dtype() == DType::I32, DType, "its bias must be i32, not {}", bias.dtype());
        sums += per_channel(bias)?;
    }
    let scale = call.input(1)?.to_dtype(DType::F32);
    ensure!(scale.numel() == 1, Shape, "its input takes one scale");
    requantized(call, sums, scale.squeeze() * per_channel(call.input(4)?)?.to_dtype(DType::F32))
}
