//! The fully connected layer for codes of four or eight bits, with a scale for each block of them.

use super::{Finish, product_dims};
use crate::Tensor;
use crate::autograd::{record, watched};
use crate::backend::epilogue;
use crate::backend::quant::{self, BlockMatrix, Parts};
use crate::backend::{DType, Result, ensure, error};
use crate::failure::Outcome;
use crate::nn::Epilogue;
use crate::quant::{float_product, floats};
use std::fmt;

const NAME: &str = "BlockLinear";

/// The options of [`BlockLinear::new`].
#[derive(Clone, Debug)]
#[must_use]
pub struct BlockOptions {
    bits: usize,
    inputs: Option<usize>,
    zero_points: Option<Tensor>,
    int8_input: bool,
}

impl Default for BlockOptions {
    fn default() -> Self {
        Self::new()
    }
}

impl BlockOptions {
    /// Four bits, whole blocks, the middle code as every zero point, and a product in `f32`.
    pub fn new() -> Self {
        Self { bits: 4, inputs: None, zero_points: None, int8_input: false }
    }

    /// The bits of a code: 4 or 8.
    pub fn bits(self, bits: usize) -> Self {
        Self { bits, ..self }
    }

    /// The size of the input's last dim, where the last block of each row is padded.
    pub fn inputs(self, inputs: usize) -> Self {
        Self { inputs: Some(inputs), ..self }
    }

    /// A number for each block, in the shape of the scales. They need not be whole.
    pub fn zero_points(self, zero_points: &Tensor) -> Self {
        Self { zero_points: Some(zero_points.clone()), ..self }
    }

    /// Rounds the input to 8 bits, in blocks, and multiplies in integers. That is quicker, and off by
    /// up to about a hundredth of the result's size. Gradients pass straight through the rounding.
    pub fn int8_input(self, int8_input: bool) -> Self {
        Self { int8_input, ..self }
    }
}

/// [`linear`](Tensor::linear) with a weight of `(code - zero_point) * scale`, in blocks along the
/// inputs, as ONNX's `MatMulNBits` has it. The weight is never widened as a whole. For the blocks of
/// GGUF files, see [`QuantizedMatrix`](crate::quant::QuantizedMatrix).
///
/// It is an immutable value, whose clones share their memory, and no [`Module`](crate::nn::Module).
/// Gradients flow to the input, the bias and a residual.
///
/// ```
/// # use railgrad::{DType, Tensor};
/// use railgrad::nn::{BlockLinear, BlockOptions};
///
/// // One output, with one block whose codes are 10 and 7 by turns.
/// let codes = Tensor::full_with([1, 1, 8], 0x7a, DType::U8);
/// let layer = BlockLinear::new(&codes, &Tensor::from([[0.5]]), BlockOptions::new());
/// assert_eq!(layer.weight().data()[..2], [1.0, -0.5]);
/// assert_eq!(layer.forward(&Tensor::ones([16])).data(), [4.0]);
/// ```
#[derive(Clone)]
#[doc(alias = "MatMulNBits")]
pub struct BlockLinear {
    matrix: BlockMatrix,
    bias: Option<Tensor>,
    int8_input: bool,
}

impl BlockLinear {
    /// Packs a copy of unsigned `codes`, which are `u8` of shape `[outputs, blocks, bytes]`. Of two in
    /// a byte, the first is the low half. A block holds a power of two of them, from 16 on. The
    /// `scales` are floats of shape `[outputs, blocks]`.
    ///
    /// # Panics
    /// If the shapes, dtypes or options do not fit, or if the scales or zero points are tracked while
    /// gradients are enabled.
    #[track_caller]
    pub fn new(codes: &Tensor, scales: &Tensor, options: BlockOptions) -> Self {
        Self::try_new(codes, scales, options).or_panic()
    }

    /// As [`new`](Self::new), but what does not fit is an `Err`.
    #[track_caller]
    pub fn try_new(codes: &Tensor, scales: &Tensor, options: BlockOptions) -> Result<Self> {
        Self::pack(codes, scales, options).in_op(NAME)
    }

    #[track_caller]
    fn pack(codes: &Tensor, scales: &Tensor, options: BlockOptions) -> Result<Self> {
        let BlockOptions { bits, inputs, zero_points, int8_input } = options;
        let &[outputs, blocks, bytes] = codes.dims() else {
            let given = codes.shape();
            return Err(error!(Shape, "needs codes [outputs, blocks, bytes], but got {given}"));
        };
        ensure!(codes.dtype() == DType::U8, DType, "codes must be u8, not {}", codes.dtype());
        let scales = floats(scales)?.contiguous();
        let zero_points = zero_points.map(|zeros| zeros.to_dtype(DType::F32).contiguous());
        for given in zero_points.iter().chain([&scales]) {
            ensure!(
                given.dims() == [outputs, blocks],
                Shape,
                "scales and zero points must have the shape [{outputs}, {blocks}], not {}",
                given.shape()
            );
            ensure!(
                !given.is_recorded(),
                Autograd,
                "the scales and zero points of a packed weight get no gradient; `detach` them"
            );
        }
        let block_len = bytes.saturating_mul(8) / bits.max(1);
        let codes = codes.contiguous();
        let matrix = BlockMatrix::from_parts(Parts {
            outputs,
            inputs: inputs.unwrap_or(blocks.saturating_mul(block_len)),
            bits,
            block_len,
            codes: codes.as_slice().expect("contiguous bytes"),
            scales: scales.as_slice().expect("contiguous f32"),
            zero_points: zero_points.as_ref().and_then(Tensor::as_slice),
        })?;
        Ok(Self { matrix, bias: None, int8_input })
    }

    /// With a float bias of shape `[outputs]`.
    #[must_use]
    pub fn with_bias(self, bias: &Tensor) -> Self {
        Self { bias: Some(bias.clone()), ..self }
    }

    /// The size of the input's last dim.
    pub fn inputs(&self) -> usize {
        self.matrix.inputs()
    }

    /// The size of the result's last dim.
    pub fn outputs(&self) -> usize {
        self.matrix.outputs()
    }

    /// The weight as `f32` of shape `[outputs, inputs]`, dequantised anew on each call.
    #[track_caller]
    pub fn weight(&self) -> Tensor {
        Tensor::from_array(self.matrix.dequantize().or_panic_in(NAME))
    }

    /// `x @ weightᵀ + bias` over the last dim of the floats `x`. It is computed in `f32`, and has their
    /// dtype.
    #[track_caller]
    pub fn forward(&self, x: &Tensor) -> Tensor {
        self.forward_with(x, Epilogue::new())
    }

    /// As [`forward`](Self::forward), and then the `epilogue`.
    #[track_caller]
    pub fn forward_with(&self, x: &Tensor, epilogue: Epilogue) -> Tensor {
        self.try_forward_with(x, epilogue).or_panic()
    }

    /// As [`forward_with`](Self::forward_with), but shapes or dtypes that do not fit are an `Err`.
    #[track_caller]
    pub fn try_forward_with(&self, x: &Tensor, epilogue: Epilogue) -> Result<Tensor> {
        Ok(self.apply(x, epilogue).in_op(NAME)?.to_dtype(x.dtype()))
    }

    #[track_caller]
    fn apply(&self, x: &Tensor, epilogue: Epilogue) -> Result<Tensor> {
        let dims = product_dims(x, [self.outputs(), self.inputs()])?;
        let finish = Finish::new(self.bias.as_ref(), epilogue, &dims, x.dtype(), self.outputs())?;
        let x = floats(x)?;
        let multiply = if self.int8_input { quant::matmul_with } else { quant::matmul_dequantized };
        if !(x.is_recorded() || finish.is_recorded()) {
            let output = multiply(x.array(), &self.matrix, finish.fused())?;
            return Ok(watched("linear", [&x], output));
        }
        let product = multiply(x.array(), &self.matrix, epilogue::Epilogue::default())?;
        let matrix = self.matrix.clone();
        let rule = move |grad: Tensor, []: [Tensor; 0]| float_product(&grad, &matrix, false);
        finish.composed(record("linear", &x, product, [], rule))
    }
}

impl fmt::Debug for BlockLinear {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct(NAME)
            .field("inputs", &self.inputs())
            .field("outputs", &self.outputs())
            .field("bias", &self.bias.is_some())
            .field("int8_input", &self.int8_input)
            .finish()
    }
}
