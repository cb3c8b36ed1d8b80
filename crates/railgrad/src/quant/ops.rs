//! `linear` and `embedding` with a quantised matrix.

use super::QuantizedMatrix;
use crate::Tensor;
use crate::args::{Arg, arg};
use crate::autograd::{Recording, record};
use crate::backend::epilogue::Epilogue;
use crate::backend::quant::{self, BlockMatrix};
use crate::backend::{Activation, DType, Result, Sizes, copy, ensure, error, index, shape};
use crate::failure::Outcome;
use crate::ops::check_linear_dtype;

impl QuantizedMatrix {
    /// The shape of the product with `x`, if that fits.
    pub(crate) fn output_dims(&self, x: &Tensor) -> Result<Sizes> {
        let [outputs, inputs] = self.dims();
        ensure!(
            x.dims().last() == Some(&inputs),
            Shape,
            "an input of shape {} does not fit a weight of shape {}",
            x.shape(),
            self.shape()
        );
        Ok(shape::replaced(x.dims(), x.rank() - 1, outputs))
    }

    /// `x @ selfᵀ + bias`, computed in `f32`.
    #[track_caller]
    pub(crate) fn linear(&self, x: &Tensor, bias: Option<&Tensor>) -> Result<Tensor> {
        let dims = self.output_dims(x)?;
        let dtype = x.dtype();
        ensure!(dtype.is_float(), DType, "a quantised weight takes floats, but got {dtype}");
        if let Some(bias) = bias {
            check_linear_dtype(dtype, bias.dtype())?;
            ensure!(
                shape::broadcasts_to(bias.dims(), &dims),
                Shape,
                "a bias of shape {} does not fit a weight of shape {} and an input of shape {}",
                bias.shape(),
                self.shape(),
                x.shape()
            );
        }
        let x = x.to_dtype(DType::F32);
        let output = match bias.map(|bias| bias.to_dtype(DType::F32)) {
            Some(bias) if !self.fuses(&x, Some(&bias)) => {
                self.fused(&x, None, None, None)?.try_add(bias)?
            }
            bias => self.fused(&x, bias.as_ref(), None, None)?,
        };
        Ok(output.to_dtype(dtype))
    }

    /// Whether the kernels take `x` and `bias` as they are.
    pub(crate) fn fuses(&self, x: &Tensor, bias: Option<&Tensor>) -> bool {
        let [outputs, inputs] = self.dims();
        x.dtype() == DType::F32
            && x.dims().last() == Some(&inputs)
            && bias.is_none_or(|bias| bias.dtype() == DType::F32 && bias.dims() == [outputs])
    }

    /// `activation(x @ selfᵀ + bias + residual)` in one pass, for operands that it [`fuses`](Self::fuses).
    /// With an activation, none of them is recorded.
    #[track_caller]
    pub(crate) fn fused(
        &self,
        x: &Tensor,
        bias: Option<&Tensor>,
        residual: Option<&Tensor>,
        activation: Option<Activation>,
    ) -> Result<Tensor> {
        let inputs =
            [Some(x), bias, residual].map(|input| input.map_or(Arg::Number(0.into()), arg));
        let recording = Recording::begin(&inputs, []);
        let bias = bias.map(Tensor::array);
        let epilogue = Epilogue { bias, residual: residual.map(Tensor::array), activation };
        let output = quant::matmul_with(x.array(), &self.blocks, epilogue)?;
        let blocks = self.blocks.clone();
        Ok(recording.finish("linear", output, move |grad, [], needs| {
            let of_input = needs[0].then(|| float_product(&grad, &blocks, false));
            [of_input, Some(grad.clone()), Some(grad)]
        }))
    }

    /// The rows at the vector `ids`.
    pub(crate) fn look_up(&self, ids: &Tensor) -> Result<Tensor> {
        let count = self.blocks.outputs();
        let row = |id: i64| {
            let row = usize::try_from(id).ok().filter(|&row| row < count);
            row.ok_or_else(|| error!(Index, "index {id} is out of range for {count} rows"))
        };
        let ids = copy::contiguous(&index::widened(ids.array())?, DType::I64)?;
        let ids = ids.as_slice().expect("contiguous ids").iter().copied();
        // A step of decoding allocates nothing.
        let rows = ids.map(row).collect::<Result<smallvec::SmallVec<[_; 16]>>>()?;
        self.blocks.dequantize_rows(&rows).map(Tensor::from_array)
    }
}

/// `x @ matrix`, or `x @ matrixᵀ`; each is the other's gradient. A gradient is not rounded to 8 bits.
#[track_caller]
pub(crate) fn float_product(x: &Tensor, matrix: &BlockMatrix, is_transposed: bool) -> Tensor {
    let output = match is_transposed {
        true => quant::matmul_dequantized(x.array(), matrix, Epilogue::default()),
        false => quant::matmul_transposed(x.array(), matrix),
    };
    let matrix = matrix.clone();
    record("linear", x, output.or_panic_in("linear"), [], move |grad, []| {
        float_product(&grad, &matrix, !is_transposed)
    })
}
