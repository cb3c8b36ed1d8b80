//! The shared cells that hold all of a module's state, and how a deep copy replaces them.

use crate::autograd::{Edge, Signature, current_cell};
use crate::backend::{Result, copy};
use crate::{Tensor, no_grad};
use std::any::Any;
use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::HashMap;
use std::ops::Deref;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, RwLock, RwLockWriteGuard, TryLockError};
use std::thread::{self, ThreadId};

/// The new cell for the id of each old one.
pub(super) type Replacements = HashMap<usize, Arc<dyn Any + Send + Sync>>;

thread_local! {
    /// Empty but inside [`clone_replacing`].
    static REPLACEMENTS: RefCell<Replacements> = RefCell::default();
}

/// A clone of `value` in which each handle to a listed cell points to its replacement.
///
/// It is `Clone` that rebuilds the value, so a module needs no second, mutable way to be visited.
pub(super) fn clone_replacing<T: Clone>(value: &T, replacements: Replacements) -> T {
    struct Outer(Replacements);
    impl Drop for Outer {
        fn drop(&mut self) {
            REPLACEMENTS.set(std::mem::take(&mut self.0));
        }
    }
    let _outer = Outer(REPLACEMENTS.replace(replacements));
    value.clone()
}

/// A pointer to a cell.
pub(crate) struct Handle<T>(Arc<T>);

impl<T> Handle<T> {
    pub fn new(cell: T) -> Self {
        Self(Arc::new(cell))
    }

    /// The same for all handles to one cell.
    pub fn id(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }
}

impl Handle<Cell> {
    /// The cell, or its copy while a checkpoint runs its function again.
    pub(super) fn current(&self) -> Cow<'_, Arc<Cell>> {
        current_cell(&self.0, |cell| {
            let (value, state) = (RwLock::new(cell.value()), cell.state());
            let state = State { leaf: state.leaf.clone(), frozen: state.frozen, updater: None };
            Cell { value, state: Mutex::new(state) }
        })
    }
}

impl Handle<AtomicBool> {
    /// The flag, or its copy while a checkpoint runs its function again.
    pub(super) fn current(&self) -> Cow<'_, Arc<AtomicBool>> {
        current_cell(&self.0, |flag| flag.load(Ordering::Relaxed).into())
    }
}

impl<T: Any + Send + Sync> Clone for Handle<T> {
    fn clone(&self) -> Self {
        let replacement = REPLACEMENTS.try_with(|all| all.borrow().get(&self.id()).cloned());
        match replacement {
            Ok(Some(cell)) => Self(cell.downcast().expect("a cell is replaced by one of its type")),
            _ => Self(self.0.clone()),
        }
    }
}

impl<T> Deref for Handle<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

/// The tensor of a parameter or a buffer.
pub(crate) struct Cell {
    /// Untracked: `get` puts it on the leaf.
    value: RwLock<Tensor>,
    /// Apart from the value, so that an update can read the gradient.
    state: Mutex<State>,
}

pub(super) struct State {
    /// Where a parameter's gradient goes. A buffer has none.
    pub leaf: Option<Edge>,
    pub frozen: bool,
    /// The thread inside `update`, for which waiting for the value would never end.
    updater: Option<ThreadId>,
}

impl Cell {
    #[track_caller]
    pub(super) fn new(value: Tensor, is_param: bool) -> Self {
        let value = Tensor::from_array(value.into_array());
        let leaf = if is_param { Some(leaf_for(&value)) } else { None };
        let state = State { leaf, frozen: false, updater: None };
        Self { value: RwLock::new(value), state: Mutex::new(state) }
    }

    /// A cell with the same value, and no gradient yet.
    pub(super) fn duplicate(&self) -> Self {
        let is_param = self.state().leaf.is_some();
        let copy = Self::new(self.value(), is_param);
        copy.state().frozen = self.state().frozen;
        copy
    }

    /// The value, untracked.
    #[track_caller]
    pub fn value(&self) -> Tensor {
        match self.value.try_read() {
            Ok(value) => value.clone(),
            Err(TryLockError::Poisoned(value)) => value.into_inner().clone(),
            Err(TryLockError::WouldBlock) => {
                self.check_not_updating();
                self.value.read().unwrap_or_else(PoisonError::into_inner).clone()
            }
        }
    }

    /// The value, for a change that keeps its shape and dtype.
    #[track_caller]
    pub fn write(&self) -> RwLockWriteGuard<'_, Tensor> {
        if let Ok(value) = self.value.try_write() {
            return value;
        }
        self.check_not_updating();
        self.value.write().unwrap_or_else(PoisonError::into_inner)
    }

    #[track_caller]
    pub(super) fn update<R>(&self, change: impl FnOnce(&mut Tensor) -> R) -> R {
        struct Updating<'a>(&'a Cell);
        impl Drop for Updating<'_> {
            fn drop(&mut self) {
                self.0.state().updater = None;
            }
        }
        let mut value = self.write();
        self.state().updater = Some(thread::current().id());
        let _updating = Updating(self);
        let result = no_grad(|| change(&mut value));
        value.set_edge(None);
        if let Some(leaf) = &mut self.state().leaf
            && *leaf.signature() != Signature::of(value.array())
        {
            *leaf = leaf_for(&value);
        }
        result
    }

    /// `new`, which has this cell's shape, in its dtype and layout: ready to be [`write`](Self::write)n.
    pub(crate) fn conform(&self, new: &Tensor) -> Result<Tensor> {
        let (mut new, old) = (new.array().clone(), self.value());
        copy::arrange_like(&mut new, old.layout(), old.dtype())?;
        Ok(Tensor::from_array(new))
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    #[track_caller]
    fn check_not_updating(&self) {
        let updater = self.state().updater;
        assert!(
            updater != Some(thread::current().id()),
            "update: inside the closure, use the tensor that it is handed"
        );
    }
}

#[track_caller]
fn leaf_for(value: &Tensor) -> Edge {
    let dtype = value.dtype();
    assert!(dtype.is_float(), "Param: only floats have gradients, but the dtype is {dtype}");
    Edge::leaf(value.array())
}
