//! Products of byte matrices, which are exact in `i32`.

use super::{Exact, MAX_F32_TERMS, affine, centred, requantized, unscaled, whole, zero_points};
use crate::failure::ensure;
use crate::run::Call;
use railgrad::nn::Int8Linear;
use railgrad::quant::Affine;
use railgrad::{DType, Result, Tensor};

/// `MatMulInteger`
pub(crate) const INTEGER: Exact =
    Exact { zero_point: 2, weight: 1, weight_zero_point: 3, finish: |_, sums| Ok(sums) };

/// `QLinearMatMul`
pub(crate) const REQUANTIZED: Exact = Exact {
    zero_point: 2,
    weight: 3,
    weight_zero_point: 5,
    finish: |call, sums| requantized(call, sums, both_scales(call.input(1)?, call.input(4)?)?),
};

/// `MatMulIntegerToFloat`
pub(crate) const TO_FLOAT: Exact = Exact {
    zero_point: 4,
    weight: 1,
    weight_zero_point: 5,
    finish: |call, sums| scaled(sums, call.input(2)?, call.input(3)?, call.optional(6)),
};

impl Exact {
    /// Runs it as a product of matrices, whose weight may have been [`packed`].
    pub fn matmul(&self, call: &Call, layer: Option<&Int8Linear>) -> Result<Tensor> {
        let a = call.input(0)?;
        let a_zero = call.optional(self.zero_point);
        let sums = match layer {
            Some(layer) => packed_sums(a, a_zero, layer),
            None => {
                sums(a, a_zero, call.input(self.weight)?, call.optional(self.weight_zero_point))
            }
        };
        (self.finish)(call, sums?)
    }
}

/// The right factor `[K, N]` of exact products.
pub(crate) fn packed(b: &Tensor, zero_point: Option<&Tensor>) -> Result<Int8Linear> {
    ensure!(b.rank() == 2, Shape, "only a matrix is packed, not the shape {}", b.shape());
    Int8Linear::try_new(&b.t(), &unscaled(&zero_points(b, zero_point)?.flatten())?)
}

/// Values for the rows of a left factor, in a shape that broadcasts to it.
fn per_row(values: Tensor) -> Tensor {
    match values.dims() {
        [1] => values.squeeze(),
        [_] => values.unsqueeze(1),
        _ => values,
    }
}

fn packed_sums(a: &Tensor, zero_point: Option<&Tensor>, layer: &Int8Linear) -> Result<Tensor> {
    let mut zeros = per_row(zero_points(a, zero_point)?);
    if let (Some((_, rows)), 1..) = (a.dims().split_last(), zeros.rank()) {
        zeros = zeros.expand([rows, &[1]].concat());
    }
    layer.try_sums(a, Some(&zeros))
}

fn sums(
    a: &Tensor,
    a_zero: Option<&Tensor>,
    b: &Tensor,
    b_zero: Option<&Tensor>,
) -> Result<Tensor> {
    if b.rank() == 2 && b.numel() > 0 {
        return packed_sums(a, a_zero, &packed(b, b_zero)?);
    }
    // A batch of right factors has too few rows for each to repay packing.
    let is_short = a.dims().last().is_some_and(|&terms| terms <= MAX_F32_TERMS);
    let dtype = if is_short { DType::F32 } else { DType::F64 };
    let a = centred(a, &per_row(zero_points(a, a_zero)?), dtype)?;
    Ok(whole(a.try_matmul(&centred(b, &zero_points(b, b_zero)?, dtype)?)?))
}

/// What a sum stands for, from the scales of the rows and those of the columns.
fn both_scales(rows: &Tensor, columns: &Tensor) -> Result<Tensor> {
    per_row(rows.to_dtype(DType::F32)).try_mul(columns.to_dtype(DType::F32))
}

fn scaled(sums: Tensor, rows: &Tensor, columns: &Tensor, bias: Option<&Tensor>) -> Result<Tensor> {
    let product = sums.to_dtype(DType::F32).try_mul(both_scales(rows, columns)?)?;
    let result = if let Some(bias) = bias { product.try_add(bias)? } else { product };
    Ok(result.to_dtype(rows.dtype()))
}

/// `DynamicQuantizeMatMul`
pub(super) fn dynamic(call: &mut Call) -> Result<Tensor> {
    let x = call.input(0)?;
    let input = Affine::try_dynamic(x)?;
    let codes = affine::codes(&input, x)?;
    let sums = sums(&codes, Some(input.zero_point()), call.input(1)?, call.optional(3))?;
    scaled(sums, input.scale(), call.input(2)?, call.optional(4))
}
