//! A learned tensor that a module and an optimizer share.

use crate::autograd::{Edge, HookHandle, Signature};
use crate::{Tensor, no_grad};
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, RwLock, RwLockWriteGuard, TryLockError};
use std::thread::{self, ThreadId};

/// A shared cell around a tensor that requires a gradient.
///
/// Clones are handles to the same cell, which is how an optimizer reaches a model's weights.
///
/// ```
/// # use railgrad::{Tensor, nn::Param};
/// let weight = Param::new(Tensor::from([1.0, 2.0]));
/// (weight.get() * 3.0).sum().backward(None);
/// weight.update(|value| *value -= 0.5 * weight.grad().unwrap());
/// assert_eq!(weight.get().data(), [-0.5, 0.5]);
/// ```
#[derive(Clone)]
pub struct Param(Arc<Cell>);

struct Cell {
    /// Untracked: `get` puts it on the leaf.
    value: RwLock<Tensor>,
    /// Apart from the value, so that an update can read the gradient.
    state: Mutex<State>,
}

struct State {
    leaf: Edge,
    /// The thread inside `update`, for which reading the value would never end.
    updater: Option<ThreadId>,
}

impl Param {
    /// A parameter that starts from the values of `value`.
    ///
    /// # Panics
    /// If the dtype is not a float.
    #[track_caller]
    pub fn new(value: Tensor) -> Self {
        let value = Tensor::from_array(value.into_array());
        let state = Mutex::new(State { leaf: leaf_for(&value), updater: None });
        Self(Arc::new(Cell { value: RwLock::new(value), state }))
    }

    /// The current value, as a leaf whose gradient is this parameter's. It shares the memory.
    #[track_caller]
    pub fn get(&self) -> Tensor {
        let value = match self.0.value.try_read() {
            Ok(value) => value,
            Err(TryLockError::Poisoned(value)) => value.into_inner(),
            Err(TryLockError::WouldBlock) => {
                self.check_not_updating();
                self.0.value.read().unwrap_or_else(PoisonError::into_inner)
            }
        };
        Tensor::from_parts(value.array().clone(), Some(self.state().leaf.clone()))
    }

    /// Changes the value under no-grad, in place unless a tensor from [`get`](Self::get) is alive.
    /// A new shape or dtype drops the gradient.
    ///
    /// # Panics
    /// If `change` calls `get` or `update` on this parameter: it has the value already.
    #[track_caller]
    pub fn update<R>(&self, change: impl FnOnce(&mut Tensor) -> R) -> R {
        struct Updating<'a>(&'a Param);
        impl Drop for Updating<'_> {
            fn drop(&mut self) {
                self.0.state().updater = None;
            }
        }
        self.check_not_updating();
        let mut value = self.write();
        self.state().updater = Some(thread::current().id());
        let _updating = Updating(self);
        let result = no_grad(|| change(&mut value));
        value.set_edge(None);
        if *self.state().leaf.signature() != Signature::of(value.array()) {
            let leaf = leaf_for(&value);
            self.state().leaf = leaf;
        }
        result
    }

    /// Another handle to this parameter, for a second layer to hold: the same as `clone`.
    /// Tied weights gather the gradients of all their uses, and are stepped once.
    pub fn tied(&self) -> Param {
        self.clone()
    }

    /// The gradient that backward passes have accumulated, if any has reached it.
    pub fn grad(&self) -> Option<Tensor> {
        self.with_grad(|grad| grad.clone())
    }

    /// Drops the accumulated gradient.
    pub fn zero_grad(&self) {
        self.with_grad(Option::take);
    }

    /// As [`Tensor::register_hook`]. The hook outlasts updates that keep the shape and the dtype.
    #[track_caller]
    pub fn register_hook(
        &self,
        hook: impl Fn(&Tensor) -> Option<Tensor> + Send + Sync + 'static,
    ) -> HookHandle {
        self.get().register_hook(hook)
    }

    pub(crate) fn with_grad<R>(&self, access: impl FnOnce(&mut Option<Tensor>) -> R) -> R {
        let state = self.state();
        access(
            &mut state.leaf.node.backward.as_leaf().expect("a parameter's edge is a leaf").grad(),
        )
    }

    /// The value, for a change that keeps its shape and dtype.
    pub(crate) fn write(&self) -> RwLockWriteGuard<'_, Tensor> {
        self.0.value.write().unwrap_or_else(PoisonError::into_inner)
    }

    /// The same for all handles to one cell.
    pub(crate) fn id(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    #[track_caller]
    fn check_not_updating(&self) {
        let updater = self.state().updater;
        assert!(
            updater != Some(thread::current().id()),
            "Param: inside `update`, use the tensor that it hands over"
        );
    }
}

#[track_caller]
fn leaf_for(value: &Tensor) -> Edge {
    let array = value.array();
    assert!(
        array.dtype().is_float(),
        "Param: only floats have gradients, but the dtype is {}",
        array.dtype()
    );
    Edge::leaf(array)
}

impl fmt::Debug for Param {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Signature { dims, dtype } = self.state().leaf.signature().clone();
        write!(f, "Param({dtype} {dims:?})")
    }
}
