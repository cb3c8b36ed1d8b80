//! Shows AddressSanitizer the true bounds of memory that is padded, rounded up or kept for reuse.
//!
//! It knows only what the allocator handed out, so an overrun into such slack would pass unseen.
//! Nothing here does anything without `--cfg address_sanitizer`.

use std::ops::Range;

#[cfg(address_sanitizer)]
unsafe extern "C" {
    safe fn __asan_poison_memory_region(start: *const u8, bytes: usize);
    safe fn __asan_unpoison_memory_region(start: *const u8, bytes: usize);
}

/// Of the `bytes` from `start`, which the caller owns, any access outside `used` is now reported.
#[inline(always)]
pub(crate) fn confine(start: *const u8, bytes: usize, used: Range<usize>) {
    #[cfg(address_sanitizer)]
    {
        __asan_poison_memory_region(start, bytes);
        __asan_unpoison_memory_region(start.wrapping_add(used.start), used.len());
    }
    #[cfg(not(address_sanitizer))]
    let _ = (start, bytes, used);
}

/// Whether the byte `at` after `start` may be accessed.
#[cfg(all(test, address_sanitizer))]
pub(crate) fn is_open(start: *const u8, at: usize) -> bool {
    unsafe extern "C" {
        safe fn __asan_address_is_poisoned(address: *const u8) -> i32;
    }
    __asan_address_is_poisoned(start.wrapping_add(at)) == 0
}
