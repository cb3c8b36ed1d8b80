//! Products of `bf16` on Intel's matrix unit, AMX, which multiplies 16 times as fast as vectors.
//!
//! Both factors are packed, so that the unit sees only whole tiles. It takes subnormals as zeros.

mod transfer;
mod unit;

use super::batch::Batch;
use super::blocking::even_step;
use super::product::{Matrix, Product};
use super::tasks::Edge;
use crate::memory::scratch::Scratch;
use crate::threads::ranges::spans;

use crate::error::Result;
use crate::simd::{Vector, access::prefetch, x86::F32x16};
use transfer::{finish, pack};
use unit::{Running, SIDE, Tile, Unit};

/// The rows of `a`, and the columns of `b`, that are multiplied at once.
const STRIP: usize = 2 * SIDE;

/// The terms in a tile.
const TERMS: usize = 2 * SIDE;

/// The fewest rows, columns and terms that fill enough of the tiles to beat vectors.
const MIN_SIZES: [usize; 3] = [8, 16, 16];

/// The most terms in a block, for which a strip of `a` stays in the first-level cache.
const BLOCK_DEPTH: usize = 576;

/// The most columns in a block, and the most rows whose sums wait for further terms. A block of `b`
/// and those sums share the second-level cache.
const BLOCK_SIDE: usize = 512;

/// The unit, if it can be had and the product suits it.
pub(super) fn unit_for(&Product { rows, cols, depth, .. }: &Product) -> Option<Unit> {
    let is_large = std::iter::zip([rows, cols, depth], MIN_SIZES).all(|(size, min)| size >= min);
    is_large.then(Unit::get).flatten()
}

/// # Safety
/// The products are valid and hold `bf16`, but `c` may hold `f32`. Its rows are contiguous.
pub(super) unsafe fn multiply(unit: Unit, batch: &Batch, threads: usize) -> Result<()> {
    // SAFETY: the blocks are valid and disjoint.
    batch.share([Edge::new(STRIP, true); 2], threads, &|block| unsafe { by_blocks(unit, block) })
}

/// # Safety
/// As for [`multiply`].
unsafe fn by_blocks(unit: Unit, product: &Product) -> Result<()> {
    let depth = even_step(product.depth, BLOCK_DEPTH, TERMS);
    let cols = even_step(product.cols, BLOCK_SIDE, STRIP);
    let waits = depth < product.depth;
    let rows = if waits { even_step(product.rows, BLOCK_SIDE, STRIP) } else { product.rows };
    let mut packed = Scratch::new::<[Tile; 2]>(depth.div_ceil(TERMS) * (1 + cols.div_ceil(STRIP)))?;
    let stride = cols.next_multiple_of(SIDE);
    let mut waiting = Scratch::new::<f32>(if waits { rows * stride } else { 0 })?;
    let sums = Matrix::row_major(waiting.start::<f32>(), rows, stride);
    let running = unit.start();
    for item in 0..product.items {
        for rows in spans(product.rows, rows) {
            for cols in spans(product.cols, cols) {
                let block = product.block(item..item + 1, rows.clone(), cols);
                for terms in spans(product.depth, depth) {
                    let c = if terms.end == product.depth { block.c } else { sums };
                    let block = Product { c, ..block.terms(terms, Some(sums)) };
                    // SAFETY: a part of a valid product, within the sizes that there is room for.
                    unsafe { by_strips(unit, &running, &block, packed.start()) };
                }
            }
        }
    }
    Ok(())
}

/// # Safety
/// As for [`finish`], with one item. `packed` has room for a strip of `a` and for all of `b`.
#[target_feature(enable = "avx512f,avx512bw,avx512vl,avx512bf16")]
unsafe fn by_strips(unit: Unit, running: &Running, block: &Product, packed: *mut [Tile; 2]) {
    let Product { rows, cols, depth, a, b, c, .. } = *block;
    let (steps, mut sums) = (depth.div_ceil(TERMS), [[[F32x16::splat(unit.0, 0.0); SIDE]; 2]; 2]);
    // SAFETY: the caller's promise. Each strip is packed before it is multiplied.
    unsafe {
        let strip_of_b = |col: usize| packed.add((1 + col / STRIP) * steps);
        pack::<true>(unit.0, &b.transposed(), [cols, depth], strip_of_b(0));
        for rows in spans(rows, STRIP) {
            pack::<false>(unit.0, &a.starting_at(0, rows.start, 0), [rows.len(), depth], packed);
            let later = [(block.rows - rows.end).min(STRIP), depth];
            let turns = steps * cols.div_ceil(STRIP);
            let mut next = a.starting_at(0, rows.end, 0).prefetcher(later, turns);
            for col in (0..cols).step_by(STRIP) {
                running.clear();
                for step in 0..steps {
                    running.multiply(&*packed.add(step), &*strip_of_b(col).add(step));
                    // Meanwhile come the next strip of `a`, and the lines that these sums go to.
                    next.step();
                    for row in rows.clone().skip(step).step_by(steps) {
                        prefetch::<2>(c.starting_at(0, row, col).start);
                    }
                }
                running.store(&mut sums);
                finish(&sums, block, [rows.start, col]);
            }
        }
    }
}
