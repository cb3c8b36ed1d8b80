//! Loom's atomics, with the faults that can be injected into them.

use crate::world::{Fault, has_fault};
use loom::cell::UnsafeCell;
pub use std::sync::atomic::Ordering::{self, *};

fn weakened(order: Ordering) -> Ordering {
    match order {
        Acquire if has_fault(Fault::NoAcquire) => Relaxed,
        Release if has_fault(Fault::NoRelease) => Relaxed,
        _ => order,
    }
}

pub fn fence(order: Ordering) {
    if !has_fault(Fault::NoSeqCst) {
        loom::sync::atomic::fence(order);
    }
}

pub use loom::sync::atomic::AtomicBool;

macro_rules! atomics {
    ($($name:ident: $word:ty;)+) => {$(
        pub struct $name(loom::sync::atomic::$name);

        #[allow(dead_code, reason = "each type needs some of these")]
        impl $name {
            pub fn new(value: $word) -> Self {
                Self(loom::sync::atomic::$name::new(value))
            }

            pub fn load(&self, order: Ordering) -> $word {
                self.0.load(weakened(order))
            }

            pub fn store(&self, value: $word, order: Ordering) {
                self.0.store(value, weakened(order));
            }

            pub fn swap(&self, value: $word, order: Ordering) -> $word {
                self.0.swap(value, weakened(order))
            }

            pub fn fetch_add(&self, value: $word, order: Ordering) -> $word {
                if has_fault(Fault::SplitFetchAdd) {
                    let old = self.load(order);
                    self.store(old + value, order);
                    return old;
                }
                self.0.fetch_add(value, weakened(order))
            }

            pub fn fetch_sub(&self, value: $word, order: Ordering) -> $word {
                self.0.fetch_sub(value, weakened(order))
            }

            pub fn fetch_and(&self, value: $word, order: Ordering) -> $word {
                self.0.fetch_and(value, weakened(order))
            }

            pub fn fetch_or(&self, value: $word, order: Ordering) -> $word {
                self.0.fetch_or(value, weakened(order))
            }

            pub fn fetch_update(
                &self,
                order: Ordering,
                failure: Ordering,
                update: impl FnMut($word) -> Option<$word>,
            ) -> Result<$word, $word> {
                self.0.fetch_update(weakened(order), weakened(failure), update)
            }
        }
    )+};
}

atomics! {
    AtomicU32: u32;
    AtomicUsize: usize;
}

/// The pointer to a job. Loom cannot see the job's plain fields, so the pointer is plain memory here:
/// a worker that could get a stale or a future job is a data race.
pub struct AtomicPtr<T>(UnsafeCell<*mut T>);

// SAFETY: loom checks each access.
unsafe impl<T> Send for AtomicPtr<T> {}
// SAFETY: as for `Send`.
unsafe impl<T> Sync for AtomicPtr<T> {}

impl<T> AtomicPtr<T> {
    pub fn new(pointer: *mut T) -> Self {
        Self(UnsafeCell::new(pointer))
    }

    pub fn store(&self, pointer: *mut T, _: Ordering) {
        // SAFETY: loom checks the access.
        self.0.with_mut(|cell| unsafe { *cell = pointer });
    }

    pub fn load(&self, _: Ordering) -> *mut T {
        // SAFETY: loom checks the access.
        self.0.with(|cell| unsafe { *cell })
    }
}
