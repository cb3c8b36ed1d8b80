//! `memcpy`, steered around its one slow case.
//!
//! glibc copies long runs with `rep movsb`. On Zen 3 that is 15 times slower if the target is a few
//! bytes ahead of the source within a page (4K aliasing). Large buffers start on pages, so a shift by
//! one element, as in a roll or a pad, meets just that.

const PAGE: usize = 4096;

/// The distances within a page that are slow.
const ALIASING: std::ops::Range<usize> = 1..32;

/// Up to this many bytes, glibc copies with vectors.
const VECTOR_COPY: usize = 2048;

/// # Safety
/// As for [`std::ptr::copy_nonoverlapping`].
#[inline(always)]
pub(crate) unsafe fn copy_bytes(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: the caller's promise.
    unsafe {
        if len > VECTOR_COPY && ALIASING.contains(&(to.addr().wrapping_sub(from.addr()) % PAGE)) {
            copy_in_pieces(from, to, len);
        } else {
            to.copy_from_nonoverlapping(from, len);
        }
    }
}

/// # Safety
/// As for [`copy_bytes`].
#[inline(never)]
unsafe fn copy_in_pieces(from: *const u8, to: *mut u8, len: usize) {
    for start in (0..len).step_by(VECTOR_COPY) {
        // SAFETY: the piece lies inside the caller's runs.
        unsafe {
            to.add(start).copy_from_nonoverlapping(from.add(start), VECTOR_COPY.min(len - start))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_at_any_distance_moves_its_bytes_and_no_others() {
        let before = Vec::from_iter((0..5 * PAGE).map(|nth| (nth % 251) as u8));
        for shift in 0..=ALIASING.end {
            for len in [0, VECTOR_COPY, VECTOR_COPY + 1, 2 * PAGE] {
                let mut expected = before.clone();
                expected.copy_within(..len, 2 * PAGE + shift);
                let mut memory = before.clone();
                let start = memory.as_mut_ptr();
                // SAFETY: both runs lie in `memory`, one after the other.
                unsafe { copy_bytes(start, start.add(2 * PAGE + shift), len) };
                assert!(memory == expected);
            }
        }
    }
}
