//! Mixed precision: products of `f32` whose factors are rounded to `bf16`, for the units that have it.

use super::{Rhs, has_amx, multiply, pairs};
use crate::array::Array;
use crate::dtype::DType;
use crate::epilogue::Epilogue;
use crate::error::Result;
use crate::ops::copy;

/// The least M, N and K. Each is how often the elements of some matrix are used, and with fewer uses a
/// unit does not repay the pass that rounds them.
const MIN_SIDE: usize = 48;

/// How much quicker this CPU multiplies `bf16` than `f32`.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Gain {
    /// Not at all.
    None,
    /// Twice, by `avx512bf16`.
    Twofold,
    /// Many times, by AMX.
    Manifold,
}

impl Gain {
    /// This CPU's.
    pub fn detected() -> Self {
        match pairs::kernels() {
            _ if has_amx() => Self::Manifold,
            Some(_) => Self::Twofold,
            None => Self::None,
        }
    }

    /// Whether it repays rounding the factors of a product with these M, N and K.
    pub fn repays(self, sides: [usize; 3]) -> bool {
        self > Self::None && sides.iter().all(|&side| side >= MIN_SIDE)
    }
}

/// `x` in `bf16`. What a broadcast repeats is rounded once.
fn rounded(x: &Array) -> Result<Array> {
    let distinct = copy::into_dtype(x.with_layout(x.layout().without_repeats()), DType::BF16)?;
    Ok(distinct.with_layout(distinct.layout().broadcast_to(x.dims())?))
}

/// As [`matmul`](super::matmul) on the factors rounded to `bf16`. The sums stay `f32`, which the bias
/// is too. That has at most one dim.
pub fn matmul(a: &Array, b: &Array, bias: Option<&Array>) -> Result<Array> {
    let as_row = |bias: &Array| {
        let row = bias.layout().broadcast_to(&b.dims()[b.rank() - 1..])?;
        copy::contiguous(&bias.with_layout(row), DType::F32)
    };
    let bias = bias.map(as_row).transpose()?;
    let epilogue = Epilogue { bias: bias.as_ref(), ..Epilogue::default() };
    multiply(&rounded(a)?, Rhs::Strided(&rounded(b)?), epilogue, DType::F32)
}
