//! The parts of `std` that the pool uses, on loom. Unlike loom's own, they can be `static`s.

pub use std::{any, env, marker, num, ops, panic, ptr, slice};

pub mod hint {
    pub use super::thread::yield_now as spin_loop;
}

pub mod sync {
    use atomic::{AtomicBool, Ordering::*};
    use std::cell::UnsafeCell;
    use std::ops::{Deref, DerefMut};
    pub use std::sync::PoisonError;
    use std::sync::{LockResult, TryLockError, TryLockResult};

    /// On an atomic, since loom's mutex blocks a thread that only tries it.
    pub struct Mutex<T>(AtomicBool, UnsafeCell<T>);

    // SAFETY: only the one guard reaches the value, and all of loom's threads are one real thread.
    unsafe impl<T> Sync for Mutex<T> {}

    pub struct MutexGuard<'a, T>(&'a Mutex<T>);

    impl<T> Mutex<T> {
        pub const fn new(value: T) -> Self {
            Self(AtomicBool::new(false), UnsafeCell::new(value))
        }

        pub fn try_lock(&self) -> TryLockResult<MutexGuard<'_, T>> {
            let taken = self.0.compare_exchange(false, true, Acquire, Relaxed);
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
            Ok(self.1.into_inner())
        }
    }

    impl<T> Deref for MutexGuard<'_, T> {
        type Target = T;

        fn deref(&self) -> &T {
            // SAFETY: this is the one guard.
            unsafe { &*self.0.1.get() }
        }
    }

    impl<T> DerefMut for MutexGuard<'_, T> {
        fn deref_mut(&mut self) -> &mut T {
            // SAFETY: this is the one guard.
            unsafe { &mut *self.0.1.get() }
        }
    }

    impl<T> Drop for MutexGuard<'_, T> {
        fn drop(&mut self) {
            self.0.0.store(false, Release);
        }
    }

    pub(crate) use crate::atomic;
}

pub mod thread {
    use crate::world::{Fault, world};
    use loom::sync::atomic::AtomicBool;
    use std::cell::Cell;
    use std::io;
    use std::panic::{self, AssertUnwindSafe};
    use std::rc::Rc;
    use std::sync::atomic::Ordering::{Acquire, Release};
    pub use std::thread::available_parallelism;

    /// A worker. Loom's own parking loses a token when a thread yields, so it only does the blocking.
    #[derive(Clone)]
    pub struct Thread(Rc<Parking>);

    struct Parking {
        token: AtomicBool,
        sleeper: Cell<Option<loom::thread::Thread>>,
    }

    /// What a worker unwinds with when it sleeps after the scenario's end.
    struct End;

    impl Thread {
        pub fn unpark(&self) {
            if world().fault != Some(Fault::NoUnpark) {
                self.0.token.swap(true, Release);
                self.wake();
            }
        }

        pub fn wake(&self) {
            self.0.sleeper.take().inspect(|sleeper| sleeper.unpark());
        }

        fn current() -> Option<Self> {
            let (world, id) = (world(), loom::thread::current().id());
            let workers = world.workers.borrow();
            workers.iter().find(|worker| worker.0 == id).map(|worker| worker.1.clone())
        }
    }

    pub fn park() {
        let Thread(parking) = Thread::current().expect("only workers sleep");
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

    pub fn is_worker() -> bool {
        Thread::current().is_some()
    }

    /// A caller's wait needs others to run. A worker's ends by itself, and may go on undisturbed.
    pub fn yield_now() {
        if !is_worker() {
            loom::thread::yield_now();
        }
    }

    pub struct Builder;

    pub struct JoinHandle(Thread);

    impl Builder {
        pub fn new() -> Self {
            Self
        }

        pub fn name(self, _: String) -> Self {
            self
        }

        pub fn spawn(self, serve: impl FnOnce() + 'static) -> io::Result<JoinHandle> {
            let world = world();
            if world.workers.borrow().len() == world.scenario.workers {
                return Err(io::ErrorKind::WouldBlock.into());
            }
            let thread = Thread(Rc::new(Parking {
                token: AtomicBool::new(false),
                sleeper: Cell::new(None),
            }));
            let handle = loom::thread::spawn(|| {
                let end = panic::catch_unwind(AssertUnwindSafe(serve)).expect_err("no return");
                assert!(end.is::<End>(), "a worker panicked");
            });
            world.workers.borrow_mut().push((handle.thread().id(), thread.clone()));
            world.handles.borrow_mut().push(handle);
            Ok(JoinHandle(thread))
        }
    }

    impl JoinHandle {
        pub fn thread(&self) -> &Thread {
            &self.0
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
