//! Working memory that stays with its thread, so that it is in cache and never faults twice.

use super::sanitizer;
use crate::{error, error::Result};
use std::cell::RefCell;

#[repr(align(64))]
struct CacheLine(#[expect(dead_code, reason = "only its size counts")] [u8; 64]);

thread_local! {
    /// A stack, so that nested users each get back the memory that they had last time.
    static SPARE: RefCell<Vec<Vec<CacheLine>>> = const { RefCell::new(Vec::new()) };
}

/// Uninitialised, aligned memory. A thread keeps the most that it ever asked for, so callers ask
/// for blocks, never for something that grows with the input.
pub(crate) struct Scratch(Vec<CacheLine>);

impl Scratch {
    /// Room for `len` elements of `T`.
    #[inline]
    pub(crate) fn new<T>(len: usize) -> Result<Self> {
        let bytes = len * size_of::<T>();
        let mut lines = Vec::new();
        if len > 0 {
            lines =
                SPARE.try_with(|spare| spare.borrow_mut().pop()).ok().flatten().unwrap_or(lines);
            // Growing copies all of it.
            confine(&lines, usize::MAX);
            lines
                .try_reserve_exact(bytes.div_ceil(size_of::<CacheLine>()))
                .map_err(|_| error!(Memory, "cannot allocate {bytes} bytes of working memory"))?;
            confine(&lines, bytes);
        }
        Ok(Self(lines))
    }

    #[inline]
    pub(crate) fn start<T>(&mut self) -> *mut T {
        self.0.as_mut_ptr().cast()
    }
}

impl Drop for Scratch {
    #[inline]
    fn drop(&mut self) {
        if self.0.capacity() > 0 {
            confine(&self.0, 0);
            // A thread that is ending has no stack any more, and frees the memory instead.
            let _ = SPARE.try_with(|spare| spare.borrow_mut().push(std::mem::take(&mut self.0)));
        }
    }
}

/// Tells AddressSanitizer that only the first `bytes` of the capacity of `lines` are in use.
#[inline(always)]
fn confine(lines: &Vec<CacheLine>, bytes: usize) {
    let capacity = lines.capacity() * size_of::<CacheLine>();
    sanitizer::confine(lines.as_ptr().cast(), capacity, 0..bytes.min(capacity));
}

#[cfg(all(test, address_sanitizer))]
mod tests {
    use super::Scratch;
    use super::sanitizer::is_open;

    #[test]
    fn the_byte_after_a_scratch_and_all_of_a_dropped_one_are_out_of_bounds() {
        // Lengths that shrink get reused memory that is longer than they are.
        for len in [3 << 20, 20_000, 64, 13, 1] {
            let mut scratch = Scratch::new::<u8>(len).unwrap();
            let start = scratch.start();
            assert!(is_open(start, 0) && is_open(start, len - 1) && !is_open(start, len));
            drop(scratch);
            assert!(!is_open(start, 0));
        }
    }
}
