//! Operators on integer codes.
//!
//! Codes carry no gradient. Where a pass fuses the step that makes them with the steps that read them,
//! the gradient passes straight through the rounding. Anywhere else, to quantise a tracked tensor is an
//! error, since a residual path would leave a gradient that is silently partial.

pub(crate) mod affine;
pub(crate) mod blocks;
pub(crate) mod conv;
pub(crate) mod lstm;
pub(crate) mod matmul;

use super::Operator::{Many, One};
use super::Table;
use crate::failure::ensure;
use crate::run::Call;
use railgrad::quant::Affine;
use railgrad::{DType, Result, Tensor};

pub(super) const OPERATORS: Table = &[
    ("QuantizeLinear", One(affine::quantize)),
    ("DequantizeLinear", One(affine::dequantize)),
    ("DynamicQuantizeLinear", Many(affine::dynamic)),
    ("MatMulInteger", One(|call| matmul::INTEGER.matmul(call, None))),
    ("QLinearMatMul", One(|call| matmul::REQUANTIZED.matmul(call, None))),
    ("ConvInteger", One(|call| conv::INTEGER.conv(call, None))),
    ("QLinearConv", One(|call| conv::REQUANTIZED.conv(call, None))),
    ("com.microsoft.QuantizeLinear", One(affine::quantize)),
    ("com.microsoft.DequantizeLinear", One(affine::dequantize)),
    ("com.microsoft.MatMulIntegerToFloat", One(|call| matmul::TO_FLOAT.matmul(call, None))),
    ("com.microsoft.DynamicQuantizeMatMul", One(matmul::dynamic)),
    ("com.microsoft.MatMulNBits", One(blocks::matmul)),
    ("com.microsoft.DynamicQuantizeLSTM", Many(lstm::dequantized)),
];

/// The most products of two differences of bytes whose sum `f32` always holds exactly.
const MAX_F32_TERMS: usize = (1 << f32::MANTISSA_DIGITS) / (255 * 255);

/// An operator that starts with the exact product of its first input and a weight.
pub(crate) struct Exact {
    /// The positions of the other inputs of that product.
    pub zero_point: usize,
    pub weight: usize,
    pub weight_zero_point: usize,
    /// What it makes of the sums.
    finish: fn(&Call, Tensor) -> Result<Tensor>,
}

/// The zero points of `codes`, which must be bytes. Without any, there is one 0.
pub(crate) fn zero_points(codes: &Tensor, given: Option<&Tensor>) -> Result<Tensor> {
    let dtype = codes.dtype();
    ensure!(matches!(dtype, DType::U8 | DType::I8), DType, "codes must be u8 or i8, not {dtype}");
    let Some(given) = given else { return Ok(Tensor::zeros_with([], dtype)) };
    let other = given.dtype();
    ensure!(other == dtype, DType, "codes of {dtype} do not fit zero points of {other}");
    Ok(if given.numel() == 1 { given.reshape([0_usize; 0]) } else { given.clone() })
}

/// For a weight of which only exact sums are taken, with its outputs along the first dim.
fn unscaled(zero_points: &Tensor) -> Result<Affine> {
    Affine::try_per_channel(&Tensor::from(1.0), zero_points, 0)
}

/// `codes` less their `zero_points`, which must broadcast to them, as floats of `dtype`.
fn centred(codes: &Tensor, zero_points: &Tensor, dtype: DType) -> Result<Tensor> {
    let differences = Affine::try_new(&Tensor::from(1.0), zero_points)?.try_dequantize(codes)?;
    Ok(differences.to_dtype(dtype))
}

/// Floats that stand for whole sums as `i32`, in which they wrap.
fn whole(sums: Tensor) -> Tensor {
    match sums.dtype() {
        DType::F32 => sums.to_dtype(DType::I32),
        _ => sums.round().to_dtype(DType::I64).to_dtype(DType::I32),
    }
}

/// The `sums` times a `factor`, as codes by the scale and the zero point of a `QLinear` operator's output.
fn requantized(call: &Call, sums: Tensor, factor: Tensor) -> Result<Tensor> {
    let factor = factor.try_div(call.input(6)?.to_dtype(DType::F32))?;
    let levels = sums.to_dtype(DType::F32).try_mul(factor)?;
    let zero_point = call.input(7)?;
    let zero_point = zero_points(zero_point, Some(zero_point))?;
    affine::codes(&Affine::try_new(&Tensor::from(1.0), &zero_point)?, &levels)
}

#[cfg(test)]
mod tests;
