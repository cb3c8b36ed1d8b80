//! The one choice of how a product is computed, from its shape, layouts and dtypes, and the CPU.

use super::blocking::{Blocking, Registers, matrices_per_call, streams_b};
use super::product::{Format, Matrix, Product};
use crate::dtype::{DType, is_integral};
use crate::number::Float;

/// Up to this M, a transposed B is used too seldom to repay packing, and one of halves to repay widening.
pub(super) const GEMV_M: usize = 16;

/// Up to this M, the micro-kernel would wait for a prepacked B, of which it reads one panel at a time.
const PREPACKED_GEMV_M: usize = 3;

/// Up to this N, tiles would leave most of their lanes empty.
const GEMV_N: usize = 12;

/// The K for each row from which dot products repay adding up their lanes.
const GEMV_K_PER_ROW: usize = 8;

/// The same for each column, where there are more than two. Unlike few rows, they leave little to pack.
const GEMV_K_PER_COL: usize = 24;

/// The least M, and the least N and K, that fill enough of AMX's tiles to beat vectors.
const AMX_M: usize = 8;
const AMX_N_AND_K: usize = 16;

/// The fewest uses of each element that repay copying an operand into pairs.
const PAIRING_USES: usize = 16;

/// What multiplies two matrices of `bf16` without widening them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Bf16Unit {
    None,
    /// The dot product instruction of `avx512bf16`, where that is quick.
    Pairs,
    Amx,
}

/// All that [`choose`] knows of the CPU.
#[derive(Clone, Copy)]
pub(super) struct Cpu {
    pub(super) registers: Registers,
    pub(super) bf16: Bf16Unit,
}

/// How a product is computed. This and the split of K fix the order of each sum.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Strategy {
    /// Plain loops, which the compiler vectorises.
    Integer,
    /// Intel's matrix unit.
    Amx,
    /// As a product of `f32` with half the K, whose elements are pairs of `bf16`.
    Bf16Pairs,
    /// A few rows times a B that is read once and in place: dot products, or several panels at once.
    Gemv(Blocking),
    /// One call of the micro-kernel, on the operands where they lie.
    Small,
    /// The same for a batch, with so many matrices in a call.
    TinyBatched { per_call: usize },
    /// Few rows times a large row-major B, which is read along its rows in wide, shallow blocks.
    Streamed(Blocking),
    /// Goto's loops.
    Packed(Blocking),
}

/// The strategy for a product whose sums, if they are floats, are `T`s.
#[inline]
pub(super) fn choose<T: Float>(product: &Product, cpu: Cpu) -> Strategy {
    let Product { m, n, k, a, b, c, .. } = *product;
    if is_integral(a.dtype) {
        return Strategy::Integer;
    }
    if product.b_format == Format::Panels {
        return match m <= if b.dtype == T::DTYPE { PREPACKED_GEMV_M } else { GEMV_M } {
            true => Strategy::Gemv(Blocking::gemv::<T>(product, cpu.registers)),
            false => Strategy::Packed(Blocking::packed::<T>(product, cpu.registers)),
        };
    }
    if a.dtype == DType::BF16 && b.dtype == DType::BF16 {
        match cpu.bf16 {
            Bf16Unit::Amx if m >= AMX_M && n.min(k) >= AMX_N_AND_K => return Strategy::Amx,
            Bf16Unit::Pairs if suits_pairs(product) => return Strategy::Bf16Pairs,
            _ => {}
        }
    }

    let suits_dots = |few: usize, most: usize, many: usize| {
        few <= most.min(4 * many) && k >= cpu.registers.lanes.max(GEMV_K_PER_ROW * few)
    };
    let has_few_rows = b.row_stride == 1 && suits_dots(m, GEMV_M, n);
    let has_few_cols =
        a.col_stride == 1 && suits_dots(n, GEMV_N, m) && (n <= 2 || k >= GEMV_K_PER_COL * n);
    if has_few_cols && (!has_few_rows || n < m) {
        let blocking = Blocking::gemv::<T>(&product.transposed(), cpu.registers);
        return Strategy::Gemv(blocking.of_transpose());
    }
    if has_few_rows {
        return Strategy::Gemv(Blocking::gemv::<T>(product, cpu.registers));
    }

    // A single column is also a row, along which the micro-kernel's vectors can lie.
    let transposed = n == 1 && m > 1 && a.row_stride == 1 && c.row_stride == 1;
    let product = if transposed { &product.transposed() } else { product };
    if streams_b::<T>(product, cpu.registers) {
        let blocking = Blocking::streamed::<T>(product, cpu.registers);
        return Strategy::Streamed(Blocking { transposed, ..blocking });
    }
    let blocking = Blocking { transposed, ..Blocking::packed::<T>(product, cpu.registers) };
    match product.batch {
        _ if !blocking.is_trivial::<T>(product) => Strategy::Packed(blocking),
        1 => Strategy::Small,
        _ => Strategy::TinyBatched { per_call: matrices_per_call::<T>(product) },
    }
}

/// Whether K is even, and each operand lies in pairs along it or is used enough to be copied so.
fn suits_pairs(&Product { m, n, k, a, b, .. }: &Product) -> bool {
    // K runs along the rows of `x`.
    let suits = |x: Matrix, uses: usize| {
        let offsets = (x.start.addr() / 2) | x.row_stride | x.batch_stride;
        x.col_stride == 1 && offsets.is_multiple_of(2) || x.col_stride > 0 && uses >= PAIRING_USES
    };
    k > 0 && k.is_multiple_of(2) && suits(a, n) && suits(b.transposed(), m)
}
