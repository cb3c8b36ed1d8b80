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

#[cfg(all(test, address_sanitizer))]
mod tests {
    use crate::buffer::Buffer;
    use crate::memory::CACHED_FROM;
    use crate::memory::scratch::Scratch;

    unsafe extern "C" {
        safe fn __asan_address_is_poisoned(address: *const u8) -> i32;
    }

    fn is_open(start: *const u8, at: usize) -> bool {
        __asan_address_is_poisoned(start.wrapping_add(at)) == 0
    }

    #[test]
    fn the_byte_after_a_buffer_or_a_scratch_is_out_of_bounds() {
        // Lengths that shrink get reused memory that is longer than they are.
        for len in [3 << 20, CACHED_FROM + 9, CACHED_FROM + 1, CACHED_FROM - 1, 64, 13, 1] {
            let buffer = Buffer::from_slice(&vec![0u8; len]).unwrap();
            let mut scratch = Scratch::new::<u8>(len).unwrap();
            for start in [buffer.start(), scratch.start()] {
                assert!(is_open(start, 0) && is_open(start, len - 1) && !is_open(start, len));
            }
        }
    }

    #[test]
    fn memory_that_is_kept_for_reuse_is_out_of_bounds() {
        // Of a size class that no other test asks for, so that none takes it meanwhile.
        let buffer = Buffer::from_slice(&vec![0u8; 200 << 20]).unwrap().start();
        let scratch = Scratch::new::<u8>(100).unwrap().start();
        assert!(!is_open(buffer, 0) && !is_open(scratch, 0));
    }
}
