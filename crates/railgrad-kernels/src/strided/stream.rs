//! Stores that bypass the cache, which spare a huge output the read that precedes each write.

/// Outputs of at least this many bytes are streamed. A smaller one may still be in the last cache
/// when the next op wants it.
pub(super) const STREAMED_FROM: usize =
    if cfg!(target_arch = "x86_64") { 32 << 20 } else { usize::MAX };

/// Copies `bytes` bytes past the cache. [`finish`] must follow before anything touches them.
///
/// # Safety
/// As for `ptr::copy_nonoverlapping`, and the bytes are initialised.
#[cfg(target_arch = "x86_64")]
#[inline]
pub(super) unsafe fn copy(from: *const u8, to: *mut u8, bytes: usize) {
    use std::arch::x86_64::{_mm_loadu_si128, _mm_stream_si128};
    const LINE: usize = 64;

    let head = (to.addr().wrapping_neg() % LINE).min(bytes);
    let tail = bytes - (bytes - head) % LINE;
    // SAFETY: the three parts cover `0..bytes`, and the middle one is whole, aligned lines of `to`.
    unsafe {
        for (start, end) in [(0, head), (tail, bytes)] {
            if start < end {
                to.add(start).copy_from_nonoverlapping(from.add(start), end - start);
            }
        }
        for line in (head..tail).step_by(LINE) {
            for at in [line, line + 16, line + 32, line + 48] {
                _mm_stream_si128(to.add(at).cast(), _mm_loadu_si128(from.add(at).cast()));
            }
        }
    }
}

/// Orders this thread's streamed stores before whatever it does next.
#[inline]
pub(super) fn finish() {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 CPU has SSE.
    unsafe {
        std::arch::x86_64::_mm_sfence();
    }
}

#[cfg(not(target_arch = "x86_64"))]
pub(super) use std::ptr::copy_nonoverlapping as copy;
