//! Packing A and B into AMX's tiles, and storing the sums that come out.

use super::unit::{SIDE, STRIP, TILE_K, Tile};
use crate::dtype::{Format, Kind, kind};
use crate::element::bf16;
use crate::gemm::product::{Matrix, Product};
use crate::simd::Vector;
use crate::simd::x86::{Avx512, F32x16};
use std::arch::x86_64::*;
use std::mem::transmute;

/// Copies `lines` by `k` elements into strips of tiles, which zeros fill up. The lines are the
/// rows of A, or else the columns of B, which a tile holds `ACROSS` its rows.
///
/// # Safety
/// `from` has that many elements of `bf16`, and `to` has room for their strips.
#[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl,avx2,fma,f16c")]
pub(super) unsafe fn pack<const ACROSS: bool>(
    isa: Avx512,
    from: &Matrix,
    lines: usize,
    k: usize,
    to: *mut [Tile; 2],
) {
    let groups = lines.next_multiple_of(STRIP) / SIDE;
    let steps = k.div_ceil(TILE_K);
    let lies_across = from.col_stride != 1;
    // Tiles are taken in the order of memory.
    let outer = if lies_across { steps } else { groups };
    let inner = if lies_across { groups } else { steps };
    for i in 0..outer {
        for j in 0..inner {
            let group = if lies_across { j } else { i };
            let step = if lies_across { i } else { j };
            let corner = from.starting_at(0, group * SIDE, step * TILE_K);
            let lines = lines.saturating_sub(group * SIDE).min(SIDE);
            let k = (k - step * TILE_K).min(TILE_K);
            // SAFETY: a part of `from`, and its own tile of the strips.
            unsafe {
                let tile = to.add(group / 2 * steps + step).cast::<Tile>().add(group % 2);
                match (lines, k, from.row_stride, from.col_stride) {
                    (SIDE, TILE_K, _, 1) => fill::<ACROSS>(isa, tile, &corner, SIDE, TILE_K, None),
                    (SIDE, TILE_K, 1, _) => {
                        fill::<ACROSS>(isa, tile, &corner, SIDE, TILE_K, Some(1))
                    }
                    _ => {
                        let across = lies_across.then_some(from.row_stride);
                        fill::<ACROSS>(isa, tile, &corner, lines, k, across)
                    }
                }
            }
        }
    }
}

/// Fills one tile. `across` is the stride of the lines, unless they are contiguous along K.
///
/// # Safety
/// As for [`pack`].
#[inline(always)]
unsafe fn fill<const ACROSS: bool>(
    isa: Avx512,
    tile: *mut Tile,
    from: &Matrix,
    lines: usize,
    k: usize,
    across: Option<usize>,
) {
    let mut rows = [F32x16::splat(isa, 0.0); SIDE];
    // SAFETY: only `lines` by `k` elements are read.
    unsafe {
        for (i, row) in rows.iter_mut().enumerate() {
            let words = if let Some(stride) = across {
                let len = |at: usize| if at < k { lines } else { 0 };
                let even = words(from.at(0, 0, 2 * i), stride, len(2 * i));
                let odd = words(from.at(0, 0, 2 * i + 1), stride, len(2 * i + 1));
                _mm512_or_si512(even, _mm512_slli_epi32(odd, 16))
            } else {
                let len = if i < lines { k } else { 0 };
                _mm512_maskz_loadu_epi16(first(len), from.at(0, i, 0))
            };
            *row = transmute::<__m512i, F32x16>(words);
        }
        if across.is_some() != ACROSS {
            Vector::transpose(&mut rows);
        }
        tile.write(rows);
    }
}

/// Writes sums and the addend to the part of C that starts at a row and a column.
///
/// # Safety
/// The product is valid, and the rows of C are contiguous. C holds `bf16` or `f32`, and the
/// addend `bf16` or contiguous rows of `f32`.
#[inline]
#[target_feature(enable = "avx512f,avx512bw,avx512vl,avx512bf16")]
pub(super) unsafe fn finish(sums: &[[Tile; 2]; 2], product: &Product, row: usize, col: usize) {
    let Product { m: rows, n: cols, addend, c, .. } = *product;
    let len = (cols - col).min(STRIP);
    let lens = [len.min(SIDE), len.saturating_sub(SIDE)];
    let mask = first(len);
    for i in 0..(rows - row).min(STRIP) {
        // SAFETY: only `len` elements of one row are touched, from the column on.
        unsafe {
            let half = |half: usize| {
                let sums = transmute::<F32x16, __m512>(sums[i / SIDE][half][i % SIDE]);
                let Some(addend) = addend else { return sums };
                let row = row + i;
                let col = col + half * SIDE;
                let len = lens[half];
                let addend = match holds_f32(&addend) {
                    true => _mm512_maskz_loadu_ps(first(len) as u16, addend.at(0, row, col)),
                    false => {
                        let words = words(addend.at(0, row, col), addend.col_stride, len);
                        _mm512_castsi512_ps(_mm512_slli_epi32(words, 16))
                    }
                };
                _mm512_add_ps(sums, addend)
            };
            let left = half(0);
            let right = half(1);
            if holds_f32(&c) {
                _mm512_mask_storeu_ps(c.at(0, row + i, col), mask as u16, left);
                _mm512_mask_storeu_ps(c.at(0, row + i, col + SIDE), (mask >> SIDE) as u16, right);
            } else {
                let rounded = transmute::<__m512bh, __m512i>(_mm512_cvtne2ps_pbh(right, left));
                _mm512_mask_storeu_epi16(c.at(0, row + i, col), mask, rounded);
            }
        }
    }
}

/// Whether C or an addend holds `f32`, rather than `bf16`.
#[inline(always)]
fn holds_f32(matrix: &Matrix) -> bool {
    match kind(matrix.dtype) {
        Kind::Float(Format::F32) => true,
        Kind::Float(Format::BF16) => false,
        Kind::Float(Format::F16 | Format::F64)
        | Kind::Bool
        | Kind::Unsigned
        | Kind::Signed
        | Kind::Complex(_) => {
            unreachable!("AMX is chosen only for `bf16`")
        }
    }
}

/// Up to 16 elements in the low halves of as many words, and then zeros.
///
/// # Safety
/// There are `len` elements, `stride` apart.
#[inline]
#[target_feature(enable = "avx512f,avx512bw,avx512vl")]
unsafe fn words(from: *const bf16, stride: usize, len: usize) -> __m512i {
    // SAFETY: the caller's promise.
    _mm512_cvtepu16_epi32(unsafe {
        if stride == 1 {
            _mm256_maskz_loadu_epi16(first(len) as u16, from.cast())
        } else {
            let mut gathered = [bf16::ZERO; SIDE];
            (0..len).for_each(|i| gathered[i] = *from.add(i * stride));
            _mm256_loadu_si256(gathered.as_ptr().cast())
        }
    })
}

/// A mask of the first `len` bits, which are at most 32.
#[inline(always)]
fn first(len: usize) -> u32 {
    ((1u64 << len) - 1) as u32
}
