//! Stores that bypass the cache, which spare a huge output the read that precedes each write.

use crate::cpu::tuning;
use crate::dispatch;
use crate::memory::ALIGN;
use crate::simd::{Isa, Vector, access};

/// The fewest bytes of an output that is streamed. A smaller one, with its inputs, may still be in
/// the last cache when the next op wants it.
pub(crate) const STREAMED_FROM: usize =
    if cfg!(target_arch = "x86_64") { 12 << 20 } else { usize::MAX };

/// What is computed between two bursts of stores: so little that reading the inputs overlaps them.
#[repr(align(64))]
pub(super) struct Piece {
    _bytes: [u8; 512],
}

/// The order in which to take `count` pieces: where the tuning says so, from four places in turns.
#[inline]
pub(super) fn interleaved(count: usize) -> impl Iterator<Item = usize> {
    let (shift, quarter) = if count >= 16 && tuning().interleaves_streams {
        (2, count.div_ceil(4))
    } else {
        (0, count)
    };
    let place = move |turn: usize| (turn & ((1 << shift) - 1)) * quarter + (turn >> shift);
    (0..quarter << shift).map(place).filter(move |&index| index < count)
}

/// Asks for the `bytes` from `start` to be brought into the cache. They need not exist.
#[inline]
pub(super) fn prefetch(start: *const u8, bytes: usize) {
    for line in 0..bytes.div_ceil(ALIGN) {
        access::prefetch::<1>(start.wrapping_add(line * ALIGN));
    }
}

/// Copies `bytes` bytes past the cache. [`finish`] must follow before anything touches them.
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
pub(crate) fn finish() {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 CPU has SSE.
    unsafe {
        std::arch::x86_64::_mm_sfence();
    }
}
