//! Layers whose weights are integer codes, and what they all do around their products.

mod block_linear;
mod int8_conv;
mod int8_linear;

pub use block_linear::{BlockLinear, BlockOptions};
pub use int8_conv::Int8Conv;
pub use int8_linear::Int8Linear;

use super::epilogue::{Epilogue, check_residual};
use crate::Tensor;
use crate::backend::{DType, Result, Sizes, ensure, epilogue, shape};

/// The shape of the product of `x` with a weight of `[outputs, inputs]`, if that fits.
fn product_dims(x: &Tensor, [outputs, inputs]: [usize; 2]) -> Result<Sizes> {
    ensure!(
        x.dims().last() == Some(&inputs),
        Shape,
        "an input of shape {} does not fit a weight of shape [{outputs}, {inputs}]",
        x.shape()
    );
    Ok(shape::replaced(x.dims(), x.rank() - 1, outputs))
}

/// A bias and an epilogue that fit a product, in `f32`.
struct Finish {
    bias: Option<Tensor>,
    epilogue: Epilogue,
}

impl Finish {
    /// For a result of those `dims` and that `dtype`, with so many `outputs`.
    #[track_caller]
    fn new(
        bias: Option<&Tensor>,
        mut epilogue: Epilogue,
        dims: &[usize],
        dtype: DType,
        outputs: usize,
    ) -> Result<Self> {
        if let Some(bias) = bias {
            let given = bias.shape();
            let fits = given.dims() == [outputs];
            ensure!(fits, Shape, "a bias of shape {given} does not fit {outputs} outputs");
            ensure!(bias.dtype().is_float(), DType, "a bias must be floats, not {}", bias.dtype());
        }
        if let Some(residual) = &mut epilogue.residual {
            check_residual(residual, dims, dtype)?;
            *residual = residual.to_dtype(DType::F32);
        }
        Ok(Self { bias: bias.map(|bias| bias.to_dtype(DType::F32)), epilogue })
    }

    fn is_recorded(&self) -> bool {
        self.bias.iter().chain(&self.epilogue.residual).any(Tensor::is_recorded)
    }

    /// As a kernel takes it.
    fn fused(&self) -> epilogue::Epilogue<'_> {
        epilogue::Epilogue {
            bias: self.bias.as_ref().map(Tensor::array),
            residual: self.epilogue.residual.as_ref().map(Tensor::array),
            activation: self.epilogue.activation,
        }
    }

    /// As separate ops, which have gradients, on a `product` with the outputs along its last dim.
    #[track_caller]
    fn composed(self, mut product: Tensor) -> Result<Tensor> {
        if let Some(bias) = self.bias {
            product += bias;
        }
        self.epilogue.composed(product)
    }
}
