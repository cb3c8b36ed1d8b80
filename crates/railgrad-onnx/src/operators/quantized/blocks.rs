//! `MatMulNBits`: a product with codes of a few bits, which have a scale for each block of inputs.

use crate::failure::ensure;
use crate::graph::Node;
use crate::run::Call;
use railgrad::{DType, Result, Tensor};

/// The weight of a node, in the shapes that its attributes give.
pub(crate) struct Blocks {
    /// `[outputs, blocks, bytes]`
    pub codes: Tensor,
    /// `[outputs, blocks]`
    pub scales: Tensor,
    /// `[outputs, blocks]`, unless all are the middle code.
    pub zero_points: Option<Tensor>,
    pub inputs: usize,
    pub bits: usize,
    pub block_size: usize,
}

impl Blocks {
    pub fn new(
        node: &Node,
        codes: &Tensor,
        scales: &Tensor,
        zeros: Option<&Tensor>,
    ) -> Result<Self> {
        let inputs: usize = node.require("K")?;
        let outputs: usize = node.require("N")?;
        let bits: usize = node.get_or("bits", 4)?;
        let block_size: usize = node.require("block_size")?;
        ensure!(matches!(bits, 2 | 4 | 8), Unsupported, "it takes 2, 4 or 8 bits, not {bits}");
        ensure!(block_size > 0, Value, "its blocks are empty");
        ensure!(codes.dtype() == DType::U8, DType, "its codes must be u8, not {}", codes.dtype());
        let blocks = inputs.div_ceil(block_size);
        let bytes_for = |count: usize| count.div_ceil(8 / bits);
        let zero_points = zeros.map(|zeros| match zeros.dtype() {
            DType::U8 => {
                let rows = zeros.try_reshape([outputs, bytes_for(blocks)])?;
                Ok(unpacked(&rows, bits).narrow(1, 0, blocks))
            }
            _ => zeros.try_reshape([outputs, blocks]),
        });
        Ok(Self {
            codes: codes.try_reshape([outputs, blocks, bytes_for(block_size)])?,
            scales: scales.try_reshape([outputs, blocks])?,
            zero_points: zero_points.transpose()?,
            inputs,
            bits,
            block_size,
        })
    }

    /// `[outputs, inputs]` as `f32`. The `owners` name the block whose scale each input takes, if that
    /// is not the one that it lies in.
    fn dequantized(&self, owners: Option<&Tensor>) -> Result<Tensor> {
        let Self { inputs, bits, block_size, .. } = *self;
        let codes = unpacked(&self.codes, bits).narrow(2, 0, block_size).to_dtype(DType::F32);
        let middle = || Tensor::full([], 1 << (bits - 1)).expand(self.scales.dims());
        let zeros = self.zero_points.clone().unwrap_or_else(middle).to_dtype(DType::F32);
        let scales = self.scales.to_dtype(DType::F32);
        let rows = |blocks: Tensor| blocks.flatten_dims(1, 2).narrow(1, 0, inputs);
        let Some(owners) = owners else {
            return Ok(rows((codes - zeros.unsqueeze(2)) * scales.unsqueeze(2)));
        };
        let owners = owners.flatten().try_narrow(0, 0, inputs)?;
        Ok((rows(codes) - zeros.try_index_select(1, &owners)?)
            * scales.try_index_select(1, &owners)?)
    }
}

/// The codes in the `bytes` along the last dim, each byte's lowest first.
fn unpacked(bytes: &Tensor, bits: usize) -> Tensor {
    let code = |shift: usize| (bytes >> shift) & (u8::MAX >> (8 - bits));
    Tensor::stack(&Vec::from_iter((0..8).step_by(bits).map(code)), -1).flatten_dims(-2, -1)
}

/// It dequantises the weight on each call. A pass packs one that is constant.
pub(super) fn matmul(call: &mut Call) -> Result<Tensor> {
    let x = call.input(0)?;
    ensure!(x.dtype().is_float(), DType, "its input must be floats, not {}", x.dtype());
    let blocks = Blocks::new(call.node, call.input(1)?, call.input(2)?, call.optional(3))?;
    let weight = blocks.dequantized(call.optional(4))?;
    let bias = call.optional(5).map(|bias| bias.to_dtype(DType::F32));
    Ok(x.to_dtype(DType::F32).linear(&weight, bias.as_ref()).to_dtype(x.dtype()))
}
