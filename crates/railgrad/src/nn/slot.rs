//! The shared cell for what is put into a module after that was built: hooks, or an adapter.

use super::Share;
use super::cell::Handle;
use std::any::Any;
use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// Clones are handles to the same cell. What it holds is replaced as a whole, so no lock is held
/// while that is used.
pub(super) struct Slot<T>(Handle<Content<T>>);

struct Content<T> {
    value: Mutex<Option<Arc<T>>>,
    /// Whether there is a value. Each forward pass asks, and spares itself the lock.
    is_filled: AtomicBool,
}

impl<T> Content<T> {
    fn new(value: Option<Arc<T>>) -> Self {
        Self { is_filled: value.is_some().into(), value: Mutex::new(value) }
    }

    fn get(&self) -> Option<Arc<T>> {
        if self.is_filled.load(Ordering::Acquire) { self.lock().clone() } else { None }
    }

    fn lock(&self) -> MutexGuard<'_, Option<Arc<T>>> {
        self.value.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<T: Send + Sync + 'static> Slot<T> {
    pub fn id(&self) -> usize {
        self.0.id()
    }

    /// What it holds, or held when a checkpoint that is now being replayed first ran.
    pub fn get(&self) -> Option<Arc<T>> {
        self.0.current_by(|content| Content::new(content.get())).get()
    }

    /// Replaces what it holds by what `change` makes of that.
    pub fn update(&self, change: impl FnOnce(Option<&T>) -> Option<T>) {
        let mut value = self.0.lock();
        let new = change(value.as_deref()).map(Arc::new);
        self.0.is_filled.store(new.is_some(), Ordering::Release);
        let old = std::mem::replace(&mut *value, new);
        // What a hook has captured is not dropped under the lock.
        drop(value);
        drop(old);
    }

    /// The cell that replaces a slot's in a deep copy.
    pub fn replacement(value: Option<Arc<T>>) -> Arc<dyn Any + Send + Sync> {
        Arc::new(Content::new(value))
    }
}

impl<T> Default for Slot<T> {
    fn default() -> Self {
        Self(Handle::new(Content::new(None)))
    }
}

impl<T: Send + Sync + 'static> Clone for Slot<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: Send + Sync + 'static> Share for Slot<T> {
    fn share_fields(&self) -> Self {
        self.clone()
    }
}

impl<T: fmt::Debug> fmt::Debug for Slot<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.get().fmt(f)
    }
}
