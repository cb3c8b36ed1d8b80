//! A parameter that is held as a quantised matrix.

use super::Param;
use super::cell::Cell;
use super::epilogue::{Epilogue, check_residual};
use super::state::same_values;
use super::value::Value;
use crate::Tensor;
use crate::autograd::Signature;
use crate::backend::dtype::is_half;
use crate::backend::{DType, Result};
use crate::quant::{Format, QuantizedMatrix};

/// Clones share their memory.
#[derive(Clone)]
pub(super) struct QuantizedWeight {
    /// `[outputs, inputs]`
    pub matrix: QuantizedMatrix,
    /// Whether it stands for a tensor `[inputs, outputs]`.
    pub is_transposed: bool,
    /// Of the tensor that it stands for, and of the rows that are looked up in it.
    pub dtype: DType,
}

impl QuantizedWeight {
    /// `weight`, rounded in blocks along its inputs. It stands for a tensor of `dtype`.
    pub fn new(weight: &Tensor, format: Format, is_transposed: bool, dtype: DType) -> Result<Self> {
        let rows = if is_transposed { weight.detach().t() } else { weight.detach() };
        Ok(Self { matrix: QuantizedMatrix::round(&rows, format)?, is_transposed, dtype })
    }

    pub fn signature(&self) -> Signature {
        let mut dims = self.matrix.dims();
        dims.rotate_left(self.is_transposed.into());
        Signature { dims: dims[..].into(), dtype: self.dtype }
    }

    #[track_caller]
    pub fn dequantized(&self) -> Tensor {
        let rows = self.matrix.dequantize().to_dtype(self.dtype);
        if self.is_transposed { rows.t() } else { rows }
    }

    /// A weight of this kind that has exactly the `values`, if there is one.
    #[track_caller]
    pub fn holding(&self, values: &Tensor) -> Option<Self> {
        let values = values.detach();
        let holds = |weight: &Self| {
            let own = weight.dequantized();
            same_values(&own, &values.to_dtype(own.dtype()))
        };
        if holds(self) {
            return Some(self.clone());
        }
        Self::new(&values, self.matrix.format(), self.is_transposed, self.dtype).ok().filter(holds)
    }

    /// `x @ weightᵀ + bias` over the last dim of `x`, and then the `epilogue`.
    #[track_caller]
    pub fn apply(&self, x: &Tensor, bias: Option<&Tensor>, epilogue: Epilogue) -> Result<Tensor> {
        let widened = bias.filter(|bias| x.dtype() == DType::F32 && is_half(bias.dtype()));
        let widened = widened.map(|bias| bias.to_dtype(DType::F32));
        let bias = widened.as_ref().or(bias);
        if !self.matrix.fuses(x, bias) {
            return epilogue.composed(self.matrix.linear(x, bias)?);
        }
        let residual = epilogue.residual.as_ref();
        if let Some(residual) = residual {
            check_residual(residual, &self.matrix.output_dims(x)?, x.dtype())?;
        }
        if ![Some(x), bias, residual].into_iter().flatten().any(Tensor::is_recorded) {
            return self.matrix.fused(x, bias, residual, epilogue.activation);
        }
        let sum = self.matrix.fused(x, bias, residual, None)?;
        Epilogue { residual: None, ..epilogue }.composed(sum)
    }
}

impl Param {
    /// A frozen parameter of `f32` that is held as `matrix`, which [`Linear`](super::Linear) and
    /// [`Embedding`](super::Embedding) use as it is. Needs the feature `quant`.
    ///
    /// [`Module::quantize`](super::Module::quantize) says what else can be done with it.
    ///
    /// ```
    /// # use railgrad::prelude::*;
    /// use railgrad::quant::{Format, QuantizedMatrix};
    ///
    /// let table = QuantizedMatrix::quantize(&Tensor::randn([100, 64]), Format::Q8_0);
    /// let tokens = nn::Embedding::from_param(nn::Param::quantized(table));
    /// let head = nn::Linear::from_params(tokens.weight.tied(), None);
    /// assert_eq!(head.forward(&tokens.forward(&Tensor::from([7]))).dims(), [1, 100]);
    /// assert_eq!(head.weight.format(), Some(Format::Q8_0));
    /// ```
    pub fn quantized(matrix: QuantizedMatrix) -> Self {
        let param = Self::new(Tensor::zeros([0]));
        param.0.hold_quantized(QuantizedWeight { matrix, is_transposed: false, dtype: DType::F32 });
        param
    }

    /// The matrix as which a quantised parameter is held, which shares its memory. It is
    /// `[outputs, inputs]`, also in a transposed layer. Needs the feature `quant`.
    #[track_caller]
    pub fn quantized_matrix(&self) -> Option<QuantizedMatrix> {
        self.0.current().quantized().map(|weight| weight.matrix)
    }

    /// Gives a quantised parameter other blocks of its format and shape.
    #[cfg(feature = "mpi")]
    pub(crate) fn set_blocks(&self, bytes: &[u8]) -> Result<()> {
        let old = self.0.quantized().expect("a quantised parameter");
        let matrix =
            QuantizedMatrix::try_from_bytes(bytes, old.matrix.dims(), old.matrix.format())?;
        self.0.hold_quantized(QuantizedWeight { matrix, ..old });
        Ok(())
    }
}

impl Cell {
    #[track_caller]
    pub(super) fn quantized(&self) -> Option<QuantizedWeight> {
        if let Value::Quantized(weight) = &*self.read() { Some(weight.clone()) } else { None }
    }

    /// A quantised parameter is always frozen.
    #[track_caller]
    pub(super) fn hold_quantized(&self, weight: QuantizedWeight) {
        self.reset(Value::Quantized(weight), true);
    }
}
