//! Non-temporal stores, which bypass the cache and so spare a huge output the read that precedes each write.

use crate::cpu::tuning;
use crate::dispatch;
use crate::memory::ALIGN;
use crate::simd::{Isa, Vector};

/// Whether a new output of `bytes` is large enough to be *streamed*: written with such stores.
#[inline]
pub(crate) fn is_streamed(bytes: usize) -> bool {
    bytes >= tuning().non_temporal_from
}

/// What is computed between two bursts of stores: so little that reading the inputs overlaps them.
#[repr(align(64))]
pub(super) struct Piece {
    _bytes: [u8; 512],
}

/// The order in which to take `count` pieces: where the tuning says so, from four places in turns.
#[inline]
pub(super) fn interleaved(count: usize) -> impl Iterator<Item = usize> {
    let shift = if count >= 16 && tuning().interleaves_streams { 2 } else { 0 };
    let quarter = count.div_ceil(1 << shift);
    let place = move |turn: usize| (turn & ((1 << shift) - 1)) * quarter + (turn >> shift);
    (0..quarter << shift).map(place).filter(move |&index| index < count)
}

/// Copies `bytes` bytes past the cache. [`fence`] must follow before anything touches them.
///
/// # Safety
/// As for `ptr::copy_nonoverlapping`, and the bytes are initialised.
#[inline]
pub(super) unsafe fn copy(from: *const u8, to: *mut u8, bytes: usize) {
    let head = (to.addr().wrapping_neg() % ALIGN).min(bytes);
    let tail = bytes - (bytes - head) % ALIGN;
    // SAFETY: the three parts cover `0..bytes`, and the middle one is whole, aligned lines of `to`.
    unsafe {
        for (start, end) in [(0, head), (tail, bytes)] {
            if start < end {
                to.add(start).copy_from_nonoverlapping(from.add(start), end - start);
            }
        }
        dispatch!(isa => copy_lines(isa, from.add(head).cast(), to.add(head).cast(), (tail - head) / 4));
    }
}

/// # Safety
/// As for [`copy`], and `to` is whole cache lines.
#[inline(always)]
unsafe fn copy_lines<I: Isa>(isa: I, from: *const f32, to: *mut f32, len: usize) {
    for i in 0..len / I::F32::LANES {
        let at = i * I::F32::LANES;
        // SAFETY: the caller's promise; every vector divides a line.
        unsafe { I::F32::load(isa, from.add(at)).stream(to.add(at)) };
    }
}

/// Orders this thread's streamed stores before whatever it does next.
#[inline]
pub(crate) fn fence() {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 CPU has SSE.
    unsafe {
        std::arch::x86_64::_mm_sfence();
    }
}
