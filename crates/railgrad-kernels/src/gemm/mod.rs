//! Matrix products.
//!
//! [`matmul`] merges batch dims and cuts the result into blocks for the threads. A `Plan` computes
//! a block on one thread, with the `Kernels` of the current instruction set. Other kernels can enter
//! at either of those two.

#[cfg(target_arch = "x86_64")]
mod amx;
mod batch;
mod blocking;
mod dots;
mod integer;
pub(crate) mod kernels;
mod pack;
#[cfg(target_arch = "x86_64")]
mod pairs;
pub(crate) mod plan;
pub(crate) mod product;
mod slabs;
mod sparse;
mod tasks;
#[cfg(test)]
mod tests;
pub(crate) mod tiles;

use crate::array::Array;
use crate::buffer::Buffer;
use crate::dtype::DType;
use crate::element::Element;
use crate::layout::Layout;
use crate::number::Float;
use crate::shape::{self, Sizes};
use crate::threads::num_threads;
use crate::{ensure, error, error::Result};
use batch::Batch;
use kernels::Kernels;
use plan::Plan;
use product::{Matrix, Product};

/// The fewest terms in a segment of a long sum. Shorter ones drift less, but cost more passes.
const SEGMENT_DEPTH: usize = 4096;

/// The most segments of a sum.
const MAX_SEGMENTS: usize = 256;

/// The most elements that the sums of all segments may take together.
const MAX_SEGMENT_SUMS: usize = 1 << 19;

/// A result of up to this many elements has too few tiles to keep threads busy.
const FEW_SUMS: usize = 1024;

/// `a · b + bias` over the last two dims, contiguous and in the dtype of `a`. The dims before those
/// broadcast against each other, and `bias` broadcasts to the result.
///
/// All have the same dtype, except that `b` may be `f16` or `bf16` where `a` is `f32`. Halves are
/// summed in `f32` and rounded once, and integers wrap.
pub fn matmul(a: &Array, b: &Array, bias: Option<&Array>) -> Result<Array> {
    use DType::*;
    let dtype = a.dtype();
    let agree = b.dtype() == dtype || matches!((dtype, b.dtype()), (F32, F16 | BF16));
    ensure!(agree, DType, "cannot multiply matrices of {dtype} and {}", b.dtype());
    let multiply: unsafe fn(&Batch, usize) -> Result<()> = match dtype {
        F16 | BF16 | F32 => multiply_floats::<f32>,
        F64 => multiply_floats::<f64>,
        U8 | I8 => multiply_integers::<u8>,
        I16 => multiply_integers::<i16>,
        I32 => multiply_integers::<i32>,
        I64 => multiply_integers::<i64>,
        _ => return Err(error!(DType, "{dtype} has no matrix product; cast it with `to_dtype`")),
    };
    let dims = result_dims(a.dims(), b.dims())?;
    if let Some(bias) = bias {
        let (kind, size) = (bias.dtype(), bias.dims());
        ensure!(kind == dtype, DType, "cannot add a bias of {kind} to a product of {dtype}");
        let fits = shape::broadcasts_to(size, &dims);
        ensure!(fits, Shape, "a bias of shape {size:?} does not broadcast to {:?}", &dims[..]);
    }
    // SAFETY: the shapes and dtypes fit, so the batch is valid, and it writes all of the new array.
    unsafe {
        let c = Array::uninit(dtype, Layout::contiguous(&dims)?)?;
        if c.numel() == 0 {
            return Ok(c);
        }
        let (batch, len) = (Batch::new(a, b, bias, &c), c.numel());
        #[cfg(target_arch = "x86_64")]
        if dtype == BF16 {
            if let Some(unit) = amx::unit_for(&batch.first) {
                in_segments::<f32>(&batch, len, &|batch, threads| {
                    amx::multiply(unit, batch, threads)
                })?;
                return Ok(c);
            }
            if let Some(([a, b], cpu)) = pairs::factors(a, b)? {
                // The proof of an instruction set has no size, so nothing is allocated or leaked.
                let (batch, kernels) = (Batch::new(&a, &b, bias, &c), Box::leak(Box::new(cpu)));
                multiply_with(&batch.in_pairs(), len, kernels)?;
                return Ok(c);
            }
        }
        multiply(&batch, len)?;
        Ok(c)
    }
}

#[inline]
fn result_dims(a: &[usize], b: &[usize]) -> Result<Sizes> {
    match (a, b) {
        ([rows, depth], [terms, cols]) if depth == terms => Ok([*rows, *cols][..].into()),
        ([a @ .., rows, depth], [b @ .., terms, cols]) if depth == terms => {
            Ok(shape::broadcast(a, b)?.iter().chain([rows, cols]).copied().collect())
        }
        _ => Err(error!(Shape, "cannot multiply matrices of shapes {a:?} and {b:?}")),
    }
}

/// # Safety
/// The products are valid, and hold integers of the size of `T`.
unsafe fn multiply_integers<T: Element>(batch: &Batch, _: usize) -> Result<()> {
    // SAFETY: the blocks are valid and disjoint.
    batch.share(integer::EDGES, num_threads(), &|block| unsafe { integer::multiply::<T>(block) })
}

/// # Safety
/// As for [`multiply_with`].
unsafe fn multiply_floats<T: Float>(batch: &Batch, len: usize) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe { multiply_with::<T>(batch, len, kernels::current()) }
}

/// # Safety
/// The products suit [`Plan::multiply`], and `c` is contiguous with `len` elements in all.
unsafe fn multiply_with<T: Float>(
    batch: &Batch,
    len: usize,
    kernels: &'static dyn Kernels<T>,
) -> Result<()> {
    // SAFETY: the caller's promise, which holds for each segment too.
    unsafe { in_segments::<T>(batch, len, &|batch, threads| by_plan(batch, threads, kernels)) }
}

/// # Safety
/// The products suit [`Plan::multiply`], and `c` is contiguous.
unsafe fn by_plan<T: Float>(
    batch: &Batch,
    threads: usize,
    kernels: &'static dyn Kernels<T>,
) -> Result<()> {
    let mut plan = Plan::with_kernels(&batch.first, kernels);
    // SAFETY: the caller's promise.
    unsafe { plan.skip_zeros_of(&batch.first) };
    if batch.items() == 1 {
        let shares = tasks::shares(&batch.first, 1, threads);
        if let groups @ 2.. = slabs::groups(&plan, &batch.first, shares) {
            // SAFETY: the caller's promise.
            return unsafe { slabs::multiply(&plan, &batch.first, groups, shares / groups) };
        }
    }
    // SAFETY: the blocks are valid, disjoint, and parts of what was planned for.
    batch.share(plan.edges(), threads, &|block| unsafe { plan.multiply(block) })
}

/// Sums with many terms and few results are cut into segments, which threads can share and which
/// bound the drift. The cuts depend on the sizes alone.
///
/// # Safety
/// `c` is contiguous with `len` elements in all. `multiply` computes the batch on so many threads,
/// and also a segment of it whose `c` holds `T`.
unsafe fn in_segments<T: Float>(
    batch: &Batch,
    len: usize,
    multiply: &(dyn Fn(&Batch, usize) -> Result<()> + Sync),
) -> Result<()> {
    let (Product { depth, c, .. }, threads) = (batch.first, num_threads());
    let segments = (depth / SEGMENT_DEPTH).min(MAX_SEGMENTS);
    if segments < 2 || 2 * len > MAX_SEGMENT_SUMS {
        return multiply(batch, threads);
    }
    let segments = segments.min(MAX_SEGMENT_SUMS / len);
    // SAFETY: each segment writes its row of the sums before the last product reads them.
    let buffer = unsafe { Buffer::uninit(T::DTYPE, segments * len)? };
    let sums = Matrix::row_major(buffer.start().cast::<T>(), segments, len);
    let multiply_segment = |segment, threads| {
        let mut batch = batch.clone();
        batch.first =
            batch.first.terms(crate::threads::ranges::part(depth, 64, segments, segment), None);
        batch.first.c.start = sums.starting_at(0, segment, 0).start;
        batch.first.c.dtype = T::DTYPE;
        multiply(&batch, threads)
    };
    // Threads share the segments if that comes out even enough, or if there is nothing else to share.
    match segments.is_multiple_of(threads) || segments >= 4 * threads || len <= FEW_SUMS {
        true => crate::threads::try_for_each(segments, |segment| multiply_segment(segment, 1))?,
        false => (0..segments).try_for_each(|segment| multiply_segment(segment, threads))?,
    }
    let mut one = T::ONE;
    let ones = Matrix { col_stride: 0, ..Matrix::row_major(&raw mut one, 1, 0) };
    let c = Matrix { row_stride: len, ..c };
    let total = Product {
        items: 1,
        rows: 1,
        cols: len,
        depth: segments,
        a: ones,
        b: sums,
        addend: None,
        c,
    };
    // SAFETY: the segments have written all the sums.
    unsafe { by_plan::<T>(&total.into(), threads, kernels::current()) }
}
