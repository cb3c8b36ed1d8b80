//! GEMM of `bf16` on Intel's matrix unit, AMX, which multiplies 16 times as fast as vectors.
//!
//! Both A and B are packed, so that the unit sees only whole tiles. It takes subnormals as zeros.

mod transfer;
mod unit;

use super::blocking::even_step;
use super::partition::{Axes, Axis};
use super::product::{Matrix, Product};
use crate::error::Result;
use crate::memory::scratch::Scratch;
use crate::simd::{Vector, access::prefetch, x86::F32x16};
use crate::threads::ranges::spans;
use transfer::{finish, pack};
use unit::{Running, SIDE, STRIP, TILE_K, Tile, Unit};

/// The most K in a block, for which a strip of A stays in L1.
const MAX_KC: usize = 576;

/// The most columns in a block, and the most rows whose sums wait for the next block of K. A block
/// of B and those sums share L2.
const MAX_MC_AND_NC: usize = 512;

/// C is cut at whole strips, and both operands are packed.
pub(super) const AXES: Axes = Axes { m: Axis::new(STRIP, true), n: Axis::new(STRIP, true) };

/// Whether the unit is there and may be used. The first call asks the system for it.
pub(super) fn is_usable() -> bool {
    Unit::get().is_some()
}

/// Computes a product on this thread, once the unit has been found [usable](is_usable).
///
/// # Safety
/// It is valid and holds `bf16`, but C may hold `f32`. The rows of C are contiguous.
pub(super) unsafe fn multiply(product: &Product) -> Result<()> {
    let unit = Unit::granted();
    let kc = even_step(product.k, MAX_KC, TILE_K);
    let nc = even_step(product.n, MAX_MC_AND_NC, STRIP);
    let waits = kc < product.k;
    let mc = if waits { even_step(product.m, MAX_MC_AND_NC, STRIP) } else { product.m };
    let mut packed = Scratch::new::<[Tile; 2]>(kc.div_ceil(TILE_K) * (1 + nc.div_ceil(STRIP)))?;
    let stride = nc.next_multiple_of(SIDE);
    let mut waiting = Scratch::new::<f32>(if waits { mc * stride } else { 0 })?;
    let sums = Matrix::row_major(waiting.start::<f32>(), mc, stride);
    let running = unit.start();
    for nth in 0..product.batch {
        for m in spans(product.m, mc) {
            for n in spans(product.n, nc) {
                let block = product.block(nth..nth + 1, m.clone(), n);
                for k in spans(product.k, kc) {
                    let c = if k.end == product.k { block.c } else { sums };
                    let block = Product { c, ..block.k_block(k, Some(sums)) };
                    // SAFETY: a part of a valid product, within the sizes that there is room for.
                    unsafe { by_strips(unit, &running, &block, packed.start()) };
                }
            }
        }
    }
    Ok(())
}

/// # Safety
/// As for [`finish`], with one matrix. `packed` has room for a strip of A and for all of B.
#[target_feature(enable = "avx512f,avx512bw,avx512vl,avx512bf16")]
unsafe fn by_strips(unit: Unit, running: &Running, block: &Product, packed: *mut [Tile; 2]) {
    let Product { m, n, k, a, b, c, .. } = *block;
    let steps = k.div_ceil(TILE_K);
    let mut sums = [[[F32x16::splat(unit.isa, 0.0); SIDE]; 2]; 2];
    // SAFETY: the caller's promise. Each strip is packed before it is multiplied.
    unsafe {
        let strip_of_b = |col: usize| packed.add((1 + col / STRIP) * steps);
        pack::<true>(unit.isa, &b.transposed(), n, k, strip_of_b(0));
        for rows in spans(m, STRIP) {
            pack::<false>(unit.isa, &a.starting_at(0, rows.start, 0), rows.len(), k, packed);
            let next_rows = (m - rows.end).min(STRIP);
            let next_a = a.starting_at(0, rows.end, 0);
            let mut prefetcher = next_a.prefetcher(next_rows, k, steps * n.div_ceil(STRIP));
            for col in (0..n).step_by(STRIP) {
                running.clear();
                for step in 0..steps {
                    running.multiply(&*packed.add(step), &*strip_of_b(col).add(step));
                    // Meanwhile come the next strip of A, and the lines that these sums go to.
                    prefetcher.step();
                    for row in rows.clone().skip(step).step_by(steps) {
                        prefetch::<2>(c.starting_at(0, row, col).start);
                    }
                }
                running.store(&mut sums);
                finish(&sums, block, rows.start, col);
            }
        }
    }
}
