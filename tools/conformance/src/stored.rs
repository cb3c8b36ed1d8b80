//! The tensors of a case file, and the layouts that they are tried in.

use railgrad::{Element, Tensor, bf16, f16};
use safetensors::{Dtype, SafeTensors};
use std::collections::HashMap;
use std::error::Error;
use std::path::Path;

pub type Stored = HashMap<String, Tensor>;

/// Reads a safetensors file.
pub fn load(path: &Path) -> Result<Stored, Box<dyn Error>> {
    let bytes = std::fs::read(path).map_err(|error| format!("{}: {error}", path.display()))?;
    let mut stored = Stored::new();
    for (name, view) in SafeTensors::deserialize(&bytes)?.tensors() {
        let (data, dims) = (view.data(), view.shape());
        let tensor = match view.dtype() {
            Dtype::BOOL => decode(data, dims, |[byte]| byte != 0),
            Dtype::U8 => decode(data, dims, u8::from_le_bytes),
            Dtype::I32 => decode(data, dims, i32::from_le_bytes),
            Dtype::I64 => decode(data, dims, i64::from_le_bytes),
            Dtype::F16 => decode(data, dims, f16::from_le_bytes),
            Dtype::BF16 => decode(data, dims, bf16::from_le_bytes),
            Dtype::F32 => decode(data, dims, f32::from_le_bytes),
            Dtype::F64 => decode(data, dims, f64::from_le_bytes),
            other => {
                return Err(
                    format!("`{name}` has the dtype {other}, which cases do not use").into()
                );
            }
        };
        stored.insert(name, tensor?);
    }
    Ok(stored)
}

fn decode<T: Element, const N: usize>(
    data: &[u8],
    dims: &[usize],
    element: fn([u8; N]) -> T,
) -> railgrad::Result<Tensor> {
    Tensor::from_data(data.as_chunks().0.iter().copied().map(element).collect(), dims)
}

/// How a case's inputs lie in memory.
#[derive(Clone, Copy, Debug)]
pub enum Placement {
    Contiguous,
    /// With the dims in reverse order, at an offset.
    Reversed,
    /// At every second position, from an offset.
    Stepped,
}

impl Placement {
    pub const ALL: [Self; 3] = [Self::Contiguous, Self::Reversed, Self::Stepped];

    /// The same values, placed so. The memory around them holds others.
    pub fn of(self, tensor: &Tensor) -> Tensor {
        let among_others = |tensor: &Tensor, dim: i32| {
            let others = Tensor::full_with(tensor.shape(), 77, tensor.dtype());
            Tensor::stack(&[&others, tensor], dim).contiguous().select(dim, 1)
        };
        let reverse: Vec<usize> = (0..tensor.rank()).rev().collect();
        match self {
            Self::Contiguous => tensor.clone(),
            Self::Reversed => among_others(&tensor.permute(&reverse), 0).permute(&reverse),
            Self::Stepped => among_others(tensor, -1),
        }
    }
}
