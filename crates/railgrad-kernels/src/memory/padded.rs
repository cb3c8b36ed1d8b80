//! Padding against false sharing.

use std::ops::Deref;

/// Keeps a value off its neighbours' cache lines. CPUs fetch lines in pairs, so it takes two.
#[repr(align(128))]
pub(crate) struct Padded<T>(pub(crate) T);

impl<T> Deref for Padded<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        &self.0
    }
}
