//! The parts of `std` that the scheduler uses, on loom.

pub use std::{any, array, mem, ops, panic, ptr};

pub mod hint {
    pub use super::thread::yield_now as spin_loop;
}

pub mod sync {
    use loom::sync::atomic::{AtomicBool, Ordering::*};
    use std::cell::UnsafeCell;
    use std::ops::{Deref, DerefMut};
    pub use std::sync::{Arc, OnceLock, PoisonError, TryLockError};
    use std::sync::{LockResult, TryLockResult};

    /// On an atomic, since loom's mutex blocks a thread that only tries it.
    pub struct Mutex<T> {
        is_locked: AtomicBool,
        value: UnsafeCell<T>,
    }

    // SAFETY: only the one guard reaches the value, and all of loom's threads are one real thread.
    unsafe impl<T> Sync for Mutex<T> {}

    pub struct MutexGuard<'a, T>(&'a Mutex<T>);

    impl<T> Mutex<T> {
        pub fn new(value: T) -> Self {
            Self { is_locked: AtomicBool::new(false), value: UnsafeCell::new(value) }
        }

        pub fn try_lock(&self) -> TryLockResult<MutexGuard<'_, T>> {
            let taken = self.is_locked.compare_exchange(false, true, Acquire, Relaxed);
            taken.map(|_| MutexGuard(self)).map_err(|_| TryLockError::WouldBlock)
        }

        pub fn lock(&self) -> LockResult<MutexGuard<'_, T>> {
            loop {
                match self.try_lock() {
                    Ok(guard) => return Ok(guard),
                    Err(_) => loom::thread::yield_now(),
                }
            }
        }

        pub fn into_inner(self) -> LockResult<T> {
            Ok(self.value.into_inner())
        }
    }

    impl<T> Deref for MutexGuard<'_, T> {
        type Target = T;

        fn deref(&self) -> &T {
            // SAFETY: this is the one guard.
            unsafe { &*self.0.value.get() }
        }
    }

    impl<T> DerefMut for MutexGuard<'_, T> {
        fn deref_mut(&mut self) -> &mut T {
            // SAFETY: this is the one guard.
            unsafe { &mut *self.0.value.get() }
        }
    }

    impl<T> Drop for MutexGuard<'_, T> {
        fn drop(&mut self) {
            self.0.is_locked.swap(false, Release);
        }
    }

    pub(crate) use crate::atomic;
}

pub mod thread {
    use crate::world::{Fault, has_fault, world};
    use loom::sync::atomic::AtomicBool;
    use loom::thread::ThreadId;
    use std::cell::{Cell, OnceCell};
    use std::io;
    use std::panic::{self, AssertUnwindSafe};
    use std::rc::Rc;
    use std::sync::atomic::Ordering::{Acquire, Release};

    /// Loom's own parking loses a token when a thread yields, so it only does the blocking.
    #[derive(Clone)]
    pub struct Thread(Rc<Parking>);

    // SAFETY: all of loom's threads are one real thread.
    unsafe impl Send for Thread {}
    // SAFETY: as for `Send`.
    unsafe impl Sync for Thread {}

    struct Parking {
        /// Set for a worker.
        id: OnceCell<ThreadId>,
        token: AtomicBool,
        sleeper: Cell<Option<loom::thread::Thread>>,
    }

    /// What a worker unwinds with when it sleeps after the scenario's end.
    struct End;

    impl Thread {
        fn new() -> Self {
            let token = AtomicBool::new(false);
            Self(Rc::new(Parking { id: OnceCell::new(), token, sleeper: Cell::new(None) }))
        }

        pub fn id(&self) -> Option<ThreadId> {
            self.0.id.get().copied()
        }

        pub fn unpark(&self) {
            if !has_fault(Fault::NoUnpark) {
                self.0.token.swap(true, Release);
                self.wake();
            }
        }

        pub fn wake(&self) {
            self.0.sleeper.take().inspect(|sleeper| sleeper.unpark());
        }
    }

    fn current_worker() -> Option<Thread> {
        let id = Some(loom::thread::current().id());
        world().workers.borrow().iter().find(|worker| worker.id() == id).cloned()
    }

    pub fn current() -> Thread {
        current_worker().unwrap_or_else(Thread::new)
    }

    pub fn is_worker() -> bool {
        current_worker().is_some()
    }

    pub fn park() {
        let Thread(parking) = current_worker().expect("only workers sleep");
        while !world().is_over.get() {
            if parking.token.swap(false, Acquire) {
                return;
            }
            if !world().is_over.get() {
                parking.sleeper.set(Some(loom::thread::current()));
                loom::thread::park();
            }
        }
        panic::resume_unwind(Box::new(End));
    }

    /// A caller's wait needs others to run. A worker's ends by itself, and may go on undisturbed.
    pub fn yield_now() {
        if !is_worker() {
            loom::thread::yield_now();
        }
    }

    pub struct Builder;

    pub struct JoinHandle<T>(Thread, std::marker::PhantomData<T>);

    impl Builder {
        pub fn new() -> Self {
            Self
        }

        pub fn name(self, _: String) -> Self {
            self
        }

        pub fn spawn(self, serve: impl FnOnce() + 'static) -> io::Result<JoinHandle<()>> {
            let world = world();
            if world.workers.borrow().len() == world.scenario.workers {
                return Err(io::ErrorKind::WouldBlock.into());
            }
            let thread = Thread::new();
            let handle = loom::thread::spawn(|| {
                if let Err(end) = panic::catch_unwind(AssertUnwindSafe(serve)) {
                    assert!(end.is::<End>(), "a worker panicked");
                }
                crate::world::world().ended.update(|ended| ended + 1);
            });
            thread.0.id.get_or_init(|| handle.thread().id());
            world.workers.borrow_mut().push(thread.clone());
            world.handles.borrow_mut().push(handle);
            Ok(JoinHandle(thread, std::marker::PhantomData))
        }
    }

    impl JoinHandle<()> {
        pub fn thread(&self) -> &Thread {
            &self.0
        }

        pub fn join(self) -> std::thread::Result<()> {
            let is_this = |handle: &mut loom::thread::JoinHandle<()>| {
                Some(handle.thread().id()) == self.0.id()
            };
            let handle = world().handles.borrow_mut().extract_if(.., is_this).next();
            handle.expect("a worker that is joined once").join()
        }
    }
}

pub mod time {
    use std::cell::Cell;
    pub use std::time::Duration;

    /// Time stands still for as many looks as the scenario says, and is then up.
    pub struct Instant(Cell<usize>);

    impl Instant {
        pub fn now() -> Self {
            Self(Cell::new(0))
        }

        pub fn elapsed(&self) -> Duration {
            let looks = self.0.replace(self.0.get() + 1);
            if looks < crate::world::world().scenario.patience {
                Duration::ZERO
            } else {
                Duration::MAX
            }
        }
    }
}
