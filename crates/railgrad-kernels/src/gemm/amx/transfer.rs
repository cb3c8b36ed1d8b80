//! Factors on their way into tiles, and sums on their way out.

use super::unit::{SIDE, Tile};
use super::{STRIP, TERMS};
use crate::dtype::DType;
use crate::element::bf16;
use crate::gemm::product::{Matrix, Product};
use crate::simd::Vector;
use crate::simd::x86::{Avx512, F32x16};
use std::arch::x86_64::*;
use std::mem::transmute;

/// Copies `lines` by `depth` elements into strips of tiles, which zeros fill up. The lines are the
/// rows of `a`, or else the columns of `b`, which a tile holds `ACROSS` its rows.
///
/// # Safety
/// `from` has that many elements of `bf16`, and `to` has room for their strips.
#[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl,avx2,fma,f16c")]
pub(super) unsafe fn pack<const ACROSS: bool>(
    isa: Avx512,
    from: &Matrix,
    [lines, depth]: [usize; 2],
    to: *mut [Tile; 2],
) {
    let (bands, steps) = (lines.next_multiple_of(STRIP) / SIDE, depth.div_ceil(TERMS));
    let lies_across = from.col_stride != 1;
    // Tiles are taken in the order of memory.
    let [outer, inner] = if lies_across { [steps, bands] } else { [bands, steps] };
    for i in 0..outer {
        for j in 0..inner {
            let (band, step) = if lies_across { (j, i) } else { (i, j) };
            let corner = from.starting_at(0, band * SIDE, step * TERMS);
            let lines = lines.saturating_sub(band * SIDE).min(SIDE);
            let terms = (depth - step * TERMS).min(TERMS);
            // SAFETY: a part of `from`, and its own tile of the strips.
            unsafe {
                let tile = to.add(band / 2 * steps + step).cast::<Tile>().add(band % 2);
                match (lines, terms, from.row_stride, from.col_stride) {
                    (SIDE, TERMS, _, 1) => fill::<ACROSS>(isa, tile, &corner, [SIDE, TERMS], None),
                    (SIDE, TERMS, 1, _) => {
                        fill::<ACROSS>(isa, tile, &corner, [SIDE, TERMS], Some(1))
                    }
                    _ => {
                        let across = lies_across.then_some(from.row_stride);
                        fill::<ACROSS>(isa, tile, &corner, [lines, terms], across)
                    }
                }
            }
        }
    }
}

/// Fills one tile. `across` is the stride of the lines, unless the terms are contiguous.
///
/// # Safety
/// As for [`pack`].
#[inline(always)]
unsafe fn fill<const ACROSS: bool>(
    isa: Avx512,
    tile: *mut Tile,
    from: &Matrix,
    [lines, terms]: [usize; 2],
    across: Option<usize>,
) {
    let mut rows = [F32x16::splat(isa, 0.0); SIDE];
    // SAFETY: only `lines` by `terms` elements are read.
    unsafe {
        for (n, row) in rows.iter_mut().enumerate() {
            let words = if let Some(stride) = across {
                let len = |term: usize| if term < terms { lines } else { 0 };
                let even = words(from.at(0, 0, 2 * n), stride, len(2 * n));
                let odd = words(from.at(0, 0, 2 * n + 1), stride, len(2 * n + 1));
                _mm512_or_si512(even, _mm512_slli_epi32(odd, 16))
            } else {
                let len = if n < lines { terms } else { 0 };
                _mm512_maskz_loadu_epi16(first(len), from.at(0, n, 0))
            };
            *row = transmute::<__m512i, F32x16>(words);
        }
        if across.is_some() != ACROSS {
            Vector::transpose(&mut rows);
        }
        tile.write(rows);
    }
}

/// Writes sums and the addend to the part of `c` that starts at a row and a column.
///
/// # Safety
/// The product is valid, and the rows of `c` are contiguous. `c` holds `bf16` or `f32`, and the
/// addend `bf16` or contiguous rows of `f32`.
#[inline]
#[target_feature(enable = "avx512f,avx512bw,avx512vl,avx512bf16")]
pub(super) unsafe fn finish(sums: &[[Tile; 2]; 2], product: &Product, [row, col]: [usize; 2]) {
    let Product { rows, cols, addend, c, .. } = *product;
    let len = (cols - col).min(STRIP);
    let (lens, mask) = ([len.min(SIDE), len.saturating_sub(SIDE)], first(len));
    for n in 0..(rows - row).min(STRIP) {
        // SAFETY: only `len` elements of one row are touched, from the column on.
        unsafe {
            let half = |half: usize| {
                let sums = transmute::<F32x16, __m512>(sums[n / SIDE][half][n % SIDE]);
                let Some(addend) = addend else { return sums };
                let (row, col, len) = (row + n, col + half * SIDE, lens[half]);
                let addend = match addend.dtype {
                    DType::F32 => _mm512_maskz_loadu_ps(first(len) as u16, addend.at(0, row, col)),
                    _ => {
                        let words = words(addend.at(0, row, col), addend.col_stride, len);
                        _mm512_castsi512_ps(_mm512_slli_epi32(words, 16))
                    }
                };
                _mm512_add_ps(sums, addend)
            };
            let (left, right) = (half(0), half(1));
            if c.dtype == DType::F32 {
                _mm512_mask_storeu_ps(c.at(0, row + n, col), mask as u16, left);
                _mm512_mask_storeu_ps(c.at(0, row + n, col + SIDE), (mask >> SIDE) as u16, right);
            } else {
                let rounded = transmute::<__m512bh, __m512i>(_mm512_cvtne2ps_pbh(right, left));
                _mm512_mask_storeu_epi16(c.at(0, row + n, col), mask, rounded);
            }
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
            (0..len).for_each(|n| gathered[n] = *from.add(n * stride));
            _mm256_loadu_si256(gathered.as_ptr().cast())
        }
    })
}

/// A mask of the first `len` bits, which are at most 32.
#[inline(always)]
fn first(len: usize) -> u32 {
    ((1u64 << len) - 1) as u32
}
