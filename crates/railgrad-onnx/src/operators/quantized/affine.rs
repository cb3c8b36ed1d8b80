//! Floats to codes and back, by scales and zero points for a tensor, along an axis, or for blocks.

use crate::failure::{ensure, error};
use crate::file::types::dtype_of;
use crate::graph::Node;
use crate::run::{Call, axis};
use railgrad::autograd::is_grad_enabled;
use railgrad::quant::Affine;
use railgrad::{DType, Result, Tensor};

/// Which elements share a scale, if not all do.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Granularity {
    pub axis: i64,
    /// With 0, all that have one position along the axis.
    pub block_size: usize,
}

impl Granularity {
    pub fn of(node: &Node) -> Result<Self> {
        Ok(Self { axis: node.get_or("axis", 1)?, block_size: node.get_or("block_size", 0)? })
    }

    /// The quantisation of a tensor of those `dims`.
    pub fn affine(self, dims: &[usize], scale: &Tensor, zero_point: &Tensor) -> Result<Affine> {
        if scale.numel() == 1 && zero_point.numel() == 1 {
            return Affine::try_new(&scale.squeeze(), &zero_point.squeeze());
        }
        let dim = axis(self.axis, dims.len())?;
        if self.block_size == 0 {
            return Affine::try_per_channel(scale, zero_point, dim);
        }
        let mut blocks = dims.to_vec();
        blocks[dim] = dims[dim].div_ceil(self.block_size);
        let spread = |given: &Tensor| {
            let shape = given.shape();
            match given.numel() {
                1 => Ok(given.squeeze()),
                _ if shape.dims() != blocks => {
                    Err(error!(Shape, "its blocks lie in the shape {blocks:?}, not {shape}"))
                }
                0 => given.try_reshape(dims),
                _ => {
                    let owners = Tensor::arange(0, dims[dim], 1).floor_divide(self.block_size);
                    given.try_index_select(dim, &owners)
                }
            }
        };
        Affine::try_new(&spread(scale)?, &spread(zero_point)?)
    }
}

/// An attribute that names a type, for which 0 means none.
pub(crate) fn stated_dtype(node: &Node, name: &str) -> Result<Option<DType>> {
    node.get(name)?.filter(|&code| code != 0).map(dtype_of).transpose()
}

/// The zero point of a `QuantizeLinear`, which has the dtype of its codes.
pub(crate) fn output_zero_point(node: &Node, given: Option<&Tensor>) -> Result<Tensor> {
    let stated = stated_dtype(node, "output_dtype")?;
    let Some(given) = given else { return Ok(Tensor::zeros_with([], stated.unwrap_or(DType::U8))) };
    let dtype = given.dtype();
    let fits = stated.is_none_or(|stated| stated == dtype);
    ensure!(fits, DType, "its `output_dtype` is not that of its zero point, {dtype}");
    Ok(given.clone())
}

/// The codes of `x`, unless a gradient would be lost in them.
pub(super) fn codes(affine: &Affine, x: &Tensor) -> Result<Tensor> {
    ensure!(
        !(is_grad_enabled() && (x.requires_grad() || affine.scale().requires_grad())),
        Autograd,
        "its input is tracked, but integer codes carry no gradient. One passes only where a pass fuses \
         this node with those that read the codes; if none is needed, run the model under `no_grad`"
    );
    affine.try_quantize(x)
}

pub(super) fn quantize(call: &mut Call) -> Result<Tensor> {
    let x = call.input(0)?;
    let scale = call.input(1)?;
    let own = if scale.dtype().is_float() { scale.dtype() } else { DType::F64 };
    let precision = stated_dtype(call.node, "precision")?.unwrap_or(own);
    ensure!(precision.is_float(), DType, "it cannot divide in {precision}");
    let zero_point = output_zero_point(call.node, call.optional(2))?;
    let scale = scale.to_dtype(precision);
    let x = x.to_dtype(precision);
    let granularity = Granularity::of(call.node)?;
    let affine = granularity.affine(x.dims(), &scale, &zero_point)?;
    if precision == DType::F32 {
        return codes(&affine, &x);
    }
    // The quotient is rounded to that precision before it is rounded to a code.
    let ones = Tensor::ones_with([], DType::U8).expand(x.dims());
    let scales = granularity.affine(x.dims(), &scale, &Tensor::zeros_with([], DType::U8))?;
    let levels = (x / scales.try_dequantize(&ones)?.to_dtype(precision)).round();
    codes(&granularity.affine(levels.dims(), &Tensor::from(1.0), &zero_point)?, &levels)
}

/// What `codes` stand for, by the attributes of a `DequantizeLinear` and its other inputs.
pub(crate) fn dequantized(
    node: &Node,
    codes: &Tensor,
    scale: &Tensor,
    zero_point: Option<&Tensor>,
) -> Result<Tensor> {
    let zero_point = zero_point.cloned().unwrap_or_else(|| Tensor::zeros_with([], codes.dtype()));
    let dtype = stated_dtype(node, "output_dtype")?.unwrap_or(scale.dtype());
    ensure!(dtype.is_float(), DType, "its result must be floats, not {dtype}");
    let affine = Granularity::of(node)?.affine(codes.dims(), scale, &zero_point)?;
    Ok(affine.try_dequantize(codes)?.to_dtype(dtype))
}

pub(super) fn dequantize(call: &mut Call) -> Result<Tensor> {
    dequantized(call.node, call.input(0)?, call.input(1)?, call.optional(2))
}

pub(super) fn dynamic(call: &mut Call) -> Result<Vec<Tensor>> {
    let x = call.input(0)?;
    let affine = Affine::try_dynamic(x)?;
    let zero_point = affine.zero_point().clone();
    // A fused product takes the floats, and rounds them as it packs them.
    let codes = if call.wants(0) { codes(&affine, x)? } else { zero_point.clone() };
    Ok(vec![codes, affine.scale().clone(), zero_point])
}
