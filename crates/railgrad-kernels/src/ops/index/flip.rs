//! Reversing dims: a copy that reads with negative strides.

use super::cell::{Transfer, with_copy};
use super::nest::{Axis, Nest, Offsets, Pointers};
use crate::array::Array;
use crate::error::Result;
use crate::layout::Layout;
use crate::simd::lanewise;
use crate::vectorize;

/// The bytes that one shuffle reverses on any CPU.
const VECTOR: usize = 16;

/// A copy in which each of `dims` runs backwards. It lies in memory as `source` does.
pub fn flip(source: &Array, dims: &[usize]) -> Result<Array> {
    let order = source.layout().memory_order();
    let layout = Layout::dense(source.dims(), order.iter().copied())?;
    // SAFETY: the nest covers it.
    let flipped = unsafe { Array::uninit(source.dtype(), layout) }?;
    if flipped.numel() == 0 {
        return Ok(flipped);
    }
    let size = source.dtype().size();
    let stride = |array: &Array, dim: usize| array.layout().strides()[dim].wrapping_mul(size);
    let reversed = (0..source.rank()).filter(|dim| dims.contains(dim));
    let last: usize = reversed.map(|dim| (source.dims()[dim] - 1) * stride(source, dim)).sum();
    let axes = order.iter().rev().map(|&dim| {
        let forwards = stride(source, dim);
        let indexed = if dims.contains(&dim) { forwards.wrapping_neg() } else { forwards };
        let strides = Offsets { indexed, index: 0, direct: stride(&flipped, dim) };
        Axis { size: source.dims()[dim], strides }
    });
    let nest = Nest::new(axes, size);
    let strides = nest.run.strides;
    let bytes = nest.cell * size;
    let is_mirror = strides.direct == bytes && strides.indexed == bytes.wrapping_neg();
    let firsts = Pointers {
        indexed: source.first().wrapping_add(last),
        index: std::ptr::null_mut(),
        direct: flipped.first(),
    };
    with_copy!(bytes, copy => nest.in_parallel(&move |start, len| {
        let Pointers { indexed: from, direct: to, .. } = firsts.shifted(start);
        // SAFETY: the run lies in both arrays, and each cell of the new one lies in one run.
        unsafe {
            match is_mirror {
                true => mirror(copy, from, to, bytes, len),
                false => copy_run(copy, from, to, strides, len),
            }
        }
    }));
    Ok(flipped)
}

/// # Safety
/// As for [`Transfer::apply`], for `len` cells that lie `strides` apart.
#[inline(always)]
unsafe fn copy_run(
    copy: impl Transfer,
    from: *const u8,
    to: *mut u8,
    strides: Offsets,
    len: usize,
) {
    for nth in 0..len {
        let at = Offsets::default().advanced(strides, nth);
        // SAFETY: the caller's promise.
        unsafe { copy.apply(from.wrapping_add(at.indexed), to.add(at.direct)) }
    }
}

/// Copies `len` adjoining cells of `bytes` each, from `from` downwards to `to` upwards.
///
/// # Safety
/// As for [`Transfer::apply`], for all those cells, of which there is at least one.
#[inline(always)]
unsafe fn mirror<C: Transfer>(copy: C, from: *const u8, to: *mut u8, bytes: usize, len: usize) {
    let total = len * bytes;
    if C::EXACTLY.is_some() && total >= VECTOR {
        // SAFETY: the vectors lie inside the runs, and the last overlaps the one before it.
        return vectorize!(unsafe {
            let end = from.add(bytes);
            for start in (0..total - VECTOR).step_by(VECTOR) {
                mirror_vector::<C>(end.sub(start + VECTOR), to.add(start));
            }
            mirror_vector::<C>(end.sub(total), to.add(total - VECTOR));
        });
    }
    // SAFETY: the caller's promise. In both runs a cell follows each but the two at the ends, and
    // what is spilled into one is then overwritten.
    unsafe {
        copy.apply(from, to);
        (1..len - 1)
            .for_each(|nth| copy.apply_spilling(from.sub(nth * bytes), to.add(nth * bytes)));
        copy.apply(from.sub(total - bytes), to.add(total - bytes));
    }
}

/// # Safety
/// Both places have a vector's bytes, and the cells of `C` divide those.
#[inline(always)]
unsafe fn mirror_vector<C: Transfer>(from: *const u8, to: *mut u8) {
    let size = C::EXACTLY.unwrap_or(VECTOR);
    // SAFETY: the caller's promise.
    let bytes = unsafe { from.cast::<[u8; VECTOR]>().read() };
    let mirrored: [u8; VECTOR] = lanewise(0, |at| bytes[at ^ (VECTOR - size)]);
    // SAFETY: the caller's promise.
    unsafe { to.cast::<[u8; VECTOR]>().write(mirrored) }
}
