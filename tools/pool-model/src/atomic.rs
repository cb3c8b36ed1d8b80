//! Atomics that can be `static`s: each finds a loom atomic by its address, new in each execution.
//!
//! Loom gives `SeqCst` accesses only the strength of `AcqRel`, so they get fences here.

use crate::world::{Fault, world};
use loom::sync::atomic::fence;
use std::marker::PhantomData;
pub use std::sync::atomic::Ordering::{self, *};

/// The byte gives each an address of its own.
pub struct Atomic<T>(#[allow(dead_code)] u8, PhantomData<fn() -> T>);

pub type AtomicBool = Atomic<bool>;
pub type AtomicU64 = Atomic<u64>;
pub type AtomicUsize = Atomic<usize>;

pub trait Word: Copy {
    fn to_bits(self) -> u64;
    fn from_bits(bits: u64) -> Self;
}

macro_rules! words {
    ($($type:ty, |$bits:ident| $value:expr;)+) => {$(
        impl Word for $type {
            fn to_bits(self) -> u64 {
                self as u64
            }

            fn from_bits($bits: u64) -> Self {
                $value
            }
        }

        impl Atomic<$type> {
            pub const fn new(value: $type) -> Self {
                assert!(value as u64 == 0, "the model's atomics start from zero");
                Self(0, PhantomData)
            }
        }
    )+};
}

words! {
    bool, |bits| bits != 0;
    u64, |bits| bits;
    usize, |bits| bits as usize;
}

impl<T: Word> Atomic<T> {
    fn access<R>(
        &self,
        order: Ordering,
        access: impl FnOnce(&loom::sync::atomic::AtomicU64, Ordering) -> R,
    ) -> R {
        let world = world();
        let order = match (world.fault, order) {
            (Some(Fault::NoAcquire), Acquire) | (Some(Fault::NoRelease), Release) => Relaxed,
            _ => order,
        };
        access(world.word(self), order)
    }

    /// An access that writes. One fence after it orders it before the thread's later `SeqCst` loads.
    fn write<R>(
        &self,
        order: Ordering,
        write: impl FnOnce(&loom::sync::atomic::AtomicU64, Ordering) -> R,
    ) -> R {
        let result = self.access(order, write);
        if order == SeqCst && world().fault != Some(Fault::NoSeqCst) {
            fence(SeqCst);
        }
        result
    }

    pub fn load(&self, order: Ordering) -> T {
        T::from_bits(self.access(order, |word, order| word.load(order)))
    }

    pub fn store(&self, value: T, order: Ordering) {
        self.write(order, |word, order| word.store(value.to_bits(), order));
    }

    pub fn fetch_add(&self, value: T, order: Ordering) -> T {
        if world().fault == Some(Fault::SplitFetchAdd) && order == Relaxed {
            let old = self.load(order);
            self.store(T::from_bits(old.to_bits() + value.to_bits()), order);
            return old;
        }
        T::from_bits(self.write(order, |word, order| word.fetch_add(value.to_bits(), order)))
    }

    pub fn fetch_sub(&self, value: T, order: Ordering) -> T {
        T::from_bits(self.write(order, |word, order| word.fetch_sub(value.to_bits(), order)))
    }

    pub fn fetch_and(&self, value: T, order: Ordering) -> T {
        T::from_bits(self.write(order, |word, order| word.fetch_and(value.to_bits(), order)))
    }

    pub fn compare_exchange(
        &self,
        old: T,
        new: T,
        order: Ordering,
        failure: Ordering,
    ) -> Result<T, T> {
        let (old, new) = (old.to_bits(), new.to_bits());
        let outcome =
            self.write(order, |word, order| word.compare_exchange(old, new, order, failure));
        outcome.map(T::from_bits).map_err(T::from_bits)
    }

    pub fn compare_exchange_weak(
        &self,
        old: T,
        new: T,
        order: Ordering,
        failure: Ordering,
    ) -> Result<T, T> {
        self.compare_exchange(old, new, order, failure)
    }
}

/// The pointer to the job. Loom cannot see the job's plain fields, so a store counts as writing a
/// cell and a load as reading it: a worker that could get a stale or a future job is a data race.
pub struct AtomicPtr<T>(std::sync::atomic::AtomicPtr<T>, AtomicBool);

impl<T> AtomicPtr<T> {
    pub const fn new(pointer: *mut T) -> Self {
        Self(std::sync::atomic::AtomicPtr::new(pointer), AtomicBool::new(false))
    }

    pub fn store(&self, pointer: *mut T, order: Ordering) {
        self.1.store(true, order);
        world().job.with_mut(|_| self.0.store(pointer, Relaxed));
    }

    pub fn load(&self, order: Ordering) -> *mut T {
        self.1.load(order);
        world().job.with(|_| self.0.load(Relaxed))
    }
}
