//! The layouts that inputs are tried in, by this table and by `tools/conformance`.

use railgrad::Tensor;

/// How an input lies in memory.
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
