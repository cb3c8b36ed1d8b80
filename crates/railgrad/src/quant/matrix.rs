//! A matrix of quantised blocks, and the ways to it and back.

use super::Format;
use crate::Tensor;
use crate::backend::quant::{BlockMatrix, format};
use crate::backend::{DType, Result, Shape, copy, ensure, error};
use crate::failure::Outcome;
use std::fmt;

/// A matrix whose rows are blocks of a [`Format`], which [`linear`](Tensor::linear) and
/// [`embedding`](Tensor::embedding) take in place of a tensor.
///
/// It is an immutable value, whose clones share their memory, and it has no gradient. It takes the
/// bytes that it has in a file, in the order in which products read them.
#[derive(Clone)]
#[doc(alias("QuantisedMatrix", "QTensor"))]
pub struct QuantizedMatrix {
    /// It has a format.
    pub(crate) blocks: BlockMatrix,
}

impl QuantizedMatrix {
    /// Rounds a float `matrix` to Q8_0 or Q4_0, to the same bytes as llama.cpp does.
    ///
    /// # Panics
    /// If the format is another one, the rows are not whole blocks, or a value is not finite or needs a
    /// scale beyond `f16`. And if `matrix` is tracked while gradients are enabled, since none would
    /// reach it.
    #[track_caller]
    pub fn quantize(matrix: &Tensor, format: Format) -> Self {
        Self::try_quantize(matrix, format).or_panic()
    }

    /// As [`quantize`](Self::quantize), but what does not fit is an `Err`.
    pub fn try_quantize(matrix: &Tensor, format: Format) -> Result<Self> {
        Self::round(matrix, format).in_op("quantize")
    }

    /// It goes by a few rows at a time, so the matrix is never widened as a whole.
    pub(crate) fn round(matrix: &Tensor, format: Format) -> Result<Self> {
        format::check_quantizer(format)?;
        let &[rows, columns] = matrix.dims() else {
            return Err(error!(Shape, "needs a matrix, but got shape {}", matrix.shape()));
        };
        ensure!(matrix.dtype().is_float(), DType, "needs floats, but got {}", matrix.dtype());
        ensure!(
            !matrix.is_recorded(),
            Autograd,
            "a quantised matrix gets no gradient; `detach` the tensor if that is meant"
        );
        let row_bytes = format::byte_count(format, &[columns])?;
        let matrix = matrix.array();
        let blocks = BlockMatrix::read(format, rows, columns, &|offset, bytes| {
            let piece = matrix.layout().narrow(0, offset / row_bytes, bytes.len() / row_bytes);
            let mut piece = matrix.with_layout(piece);
            if piece.as_slice::<f32>().is_none() {
                piece = copy::contiguous(&piece, DType::F32)?;
            }
            format::quantize(format, piece.as_slice().expect("rows of f32"), bytes)
        })?;
        Ok(Self { blocks })
    }

    /// The matrix of the shape `dims` whose blocks are `bytes`, row after row as in a GGUF file.
    ///
    /// # Panics
    /// If the rows are not whole blocks, or there are more or fewer bytes than they take.
    #[track_caller]
    pub fn from_bytes(bytes: &[u8], dims: [usize; 2], format: Format) -> Self {
        Self::try_from_bytes(bytes, dims, format).or_panic()
    }

    /// As [`from_bytes`](Self::from_bytes), but what does not fit is an `Err`.
    pub fn try_from_bytes(bytes: &[u8], dims: [usize; 2], format: Format) -> Result<Self> {
        let blocks = BlockMatrix::from_bytes(format, dims[0], dims[1], bytes);
        Ok(Self { blocks: blocks.in_op("from_bytes")? })
    }

    /// The bytes that [`from_bytes`](Self::from_bytes) takes.
    #[track_caller]
    pub fn to_bytes(&self) -> Vec<u8> {
        self.blocks.to_bytes().and_then(|bytes| copy::to_vec(&bytes)).or_panic_in("to_bytes")
    }

    /// The values as `f32`, with the bits that llama.cpp gives them.
    #[track_caller]
    pub fn dequantize(&self) -> Tensor {
        self.try_dequantize().or_panic()
    }

    /// As [`dequantize`](Self::dequantize), but a lack of memory is an `Err`.
    pub fn try_dequantize(&self) -> Result<Tensor> {
        self.blocks.dequantize().map(Tensor::from_array).in_op("dequantize")
    }

    /// The numbers of rows and columns: `[outputs, inputs]` for `linear`.
    pub fn dims(&self) -> [usize; 2] {
        [self.blocks.outputs(), self.blocks.inputs()]
    }

    /// The [`dims`](Self::dims) as a shape.
    pub fn shape(&self) -> Shape {
        Shape::new(&self.dims()[..])
    }

    /// The format of the blocks.
    pub fn format(&self) -> Format {
        self.blocks.format().expect("it was made with one")
    }

    /// The bytes of the blocks.
    pub fn nbytes(&self) -> usize {
        format::byte_count(self.format(), &self.dims()).expect("they are in memory")
    }
}

impl fmt::Debug for QuantizedMatrix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "QuantizedMatrix({} {})", self.format(), self.shape())
    }
}
