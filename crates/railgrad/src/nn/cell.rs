//! The shared cells that hold all of a module's state, and how a deep copy replaces them.

use super::Share;
use super::locks::acquired;
use super::packed_weight::PackedWeight;
use super::parametrization::Parametrization;
use super::value::{Value, WriteGuard};
use crate::autograd::{Edge, Signature, current_cell, is_grad_enabled};
use crate::backend::{Result, copy, ensure};
use crate::failure::Outcome;
use crate::{DType, Tensor, no_grad};
use std::any::Any;
use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::HashMap;
use std::ops::Deref;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};
use std::thread::{self, ThreadId};

/// The new cell for the id of each old one.
pub(super) type Replacements = HashMap<usize, Arc<dyn Any + Send + Sync>>;

thread_local! {
    /// Empty but inside [`share_replacing`].
    static REPLACEMENTS: RefCell<Replacements> = RefCell::default();
}

/// A second `value`, in which each handle to a listed cell points to its replacement.
///
/// It is `Share` that rebuilds the value, so a module needs no second, mutable way to be visited.
pub(super) fn share_replacing<T: Share>(value: &T, replacements: &mut Replacements) -> T {
    /// Holds the outer replacements meanwhile.
    struct Swapped<'a>(&'a mut Replacements);
    impl Drop for Swapped<'_> {
        fn drop(&mut self) {
            REPLACEMENTS.with_borrow_mut(|current| std::mem::swap(current, self.0));
        }
    }
    REPLACEMENTS.with_borrow_mut(|current| std::mem::swap(current, replacements));
    let _swapped = Swapped(replacements);
    value.share_fields()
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

    /// Whether the cell has no other handle.
    pub(super) fn is_unique(&self) -> bool {
        Arc::strong_count(&self.0) == 1
    }
}

impl<T: Any + Send + Sync> Handle<T> {
    /// The cell, or its `copy` while a checkpoint runs its function again.
    pub(super) fn current_by(&self, copy: fn(&T) -> T) -> Cow<'_, Arc<T>> {
        current_cell(&self.0, copy)
    }
}

impl Handle<Cell> {
    /// The cell, or its copy while a checkpoint runs its function again, or its substitute in a
    /// functional call.
    pub(super) fn current(&self) -> Cow<'_, Arc<Cell>> {
        self.current_by(|cell| {
            let version = cell.version().into();
            let value = RwLock::new(cell.form());
            Cell {
                value,
                version,
                state: Mutex::new(State { updater: None, ..cell.state().clone() }),
            }
        })
    }

    /// What tells whether the cell still exists, without keeping it.
    #[cfg(feature = "io")]
    pub(crate) fn downgrade(&self) -> std::sync::Weak<Cell> {
        Arc::downgrade(&self.0)
    }
}

impl Handle<AtomicBool> {
    /// The flag, or its copy while a checkpoint runs its function again.
    pub(super) fn current(&self) -> Cow<'_, Arc<AtomicBool>> {
        self.current_by(|flag| flag.load(Ordering::Relaxed).into())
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
    value: RwLock<Value>,
    /// It is renewed as the value is locked for a write. So whoever reads it first, and then the
    /// value, never takes an old value for a new one.
    version: AtomicU64,
    /// Apart from the value, so that an update can read the gradient.
    state: Mutex<State>,
}

#[derive(Clone)]
pub(super) struct State {
    /// Where a parameter's gradient goes. A buffer has none, and nor has a parameter that is computed.
    pub leaf: Option<Edge>,
    pub frozen: bool,
    /// Whether the value is a half only until it is trained.
    pub widens: bool,
    /// The thread inside `update`, for which waiting for the value would never end.
    updater: Option<ThreadId>,
}

impl Cell {
    #[track_caller]
    pub(super) fn new(value: Tensor, is_param: bool) -> Self {
        let op = if is_param { "Param::new" } else { "Buffer::new" };
        check_untracked(&value).or_panic_in(op);
        let value = stored(&value).or_panic_in(op);
        let leaf = if is_param { Some(leaf_for(&value)) } else { None };
        let state = State { leaf, frozen: false, widens: false, updater: None };
        let value = RwLock::new(Value::Tensor(value));
        Self { value, version: new_version().into(), state: Mutex::new(state) }
    }

    /// A cell like this one around `value`, with no gradient yet.
    pub(super) fn duplicate(&self, value: Value) -> Self {
        let state = self.state().clone();
        let leaf = state.leaf.as_ref().map(|_| leaf_for(&value.stand_in()));
        Self {
            value: RwLock::new(value),
            version: new_version().into(),
            state: Mutex::new(State { leaf, updater: None, ..state }),
        }
    }

    /// A cell that stands in for this one, and whose gradient is that of `tensor`.
    pub(super) fn substitute(&self, tensor: &Tensor) -> Self {
        let cell = self.duplicate(Value::Tensor(tensor.detach()));
        let mut state = cell.state();
        state.widens = false;
        state.frozen = !tensor.requires_grad();
        state.leaf = state.leaf.take().map(|unused| tensor.edge().cloned().unwrap_or(unused));
        drop(state);
        cell
    }

    /// Gives a parameter a new `value` of any form, and no gradient.
    #[track_caller]
    pub(super) fn reset(&self, value: Value, frozen: bool) {
        self.check_not_updating();
        let leaf = (!matches!(value, Value::Computed(_))).then(|| leaf_for(&value.stand_in()));
        let mut own = self.value.write().unwrap_or_else(PoisonError::into_inner);
        self.version.store(new_version(), Ordering::Release);
        *self.state() = State { leaf, frozen, widens: false, updater: None };
        *own = value;
    }

    /// What a parameter is computed from, if it is. Any other is asked without the lock of its value.
    pub(super) fn parametrization(&self) -> Option<Arc<Parametrization>> {
        if self.state().leaf.is_some() {
            return None;
        }
        if let Value::Computed(parts) = self.form() { Some(parts) } else { None }
    }

    pub(super) fn version(&self) -> u64 {
        self.version.load(Ordering::Acquire)
    }

    /// The value, untracked.
    #[track_caller]
    pub fn value(&self) -> Tensor {
        self.form().into_tensor()
    }

    #[track_caller]
    pub(super) fn form(&self) -> Value {
        self.read().clone()
    }

    /// The shape and the dtype, for which nothing is unpacked.
    #[track_caller]
    pub(super) fn signature(&self) -> Signature {
        self.read().signature()
    }

    /// Holds a matrix as the weight of a linear layer from now on. The value stays, and so does the version.
    #[track_caller]
    pub(super) fn pack(&self, is_transposed: bool) -> Result<()> {
        self.check_not_updating();
        let mut value = self.value.write().unwrap_or_else(PoisonError::into_inner);
        if let Value::Tensor(weight) = &*value
            && weight.rank() == 2
        {
            *value = Value::Packed(PackedWeight::new(weight, is_transposed)?);
        }
        Ok(())
    }

    #[track_caller]
    pub(super) fn read(&self) -> RwLockReadGuard<'_, Value> {
        if let Some(value) = self.try_read() {
            return value;
        }
        self.check_not_updating();
        self.value.read().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn try_read(&self) -> Option<RwLockReadGuard<'_, Value>> {
        acquired(self.value.try_read())
    }

    /// The value, for a change that keeps its shape and dtype or is followed by [`Self::follow`].
    #[track_caller]
    pub fn write(&self) -> WriteGuard<'_> {
        if let Some(value) = self.try_write() {
            return value;
        }
        self.check_not_updating();
        self.renewed(self.value.write().unwrap_or_else(PoisonError::into_inner))
    }

    #[track_caller]
    pub(super) fn try_write(&self) -> Option<WriteGuard<'_>> {
        Some(self.renewed(acquired(self.value.try_write())?))
    }

    #[track_caller]
    fn renewed<'a>(&self, value: RwLockWriteGuard<'a, Value>) -> WriteGuard<'a> {
        self.version.store(new_version(), Ordering::Release);
        WriteGuard::new(value)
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
        let is_untracked = check_untracked(&value);
        value.set_edge(None);
        self.follow(&value);
        is_untracked.or_panic_in("update");
        *value = stored(&value).or_panic_in("update");
        result
    }

    /// Casts a float value. A quantised one keeps its blocks, and only stands for another dtype.
    #[track_caller]
    pub(super) fn cast(&self, dtype: DType) {
        #[cfg(feature = "quant")]
        if let Some(mut weight) = self.quantized() {
            weight.dtype = dtype;
            return self.hold_quantized(weight);
        }
        self.update(|value| *value = value.to_dtype(dtype));
    }

    /// Has a parameter learned, which a quantised one can be only as a tensor.
    #[track_caller]
    pub(super) fn unfreeze(&self) {
        // Inside an update it is a tensor already.
        let is_updating = self.state().updater == Some(thread::current().id());
        if !is_updating && self.read().format().is_some() {
            drop(self.write());
        }
        self.state().frozen = false;
    }

    /// Gives a parameter a new leaf if `value`, which it now holds, has another shape or dtype.
    pub(super) fn follow(&self, value: &Tensor) {
        let mut state = self.state();
        if state.leaf.as_ref().is_some_and(|leaf| *leaf.signature() != Signature::of(value.array()))
        {
            state.leaf = Some(leaf_for(value));
            state.widens = false;
        }
    }

    /// The dtype in which this cell takes new values of the dtype `given`.
    pub(super) fn dtype_for(&self, given: DType) -> DType {
        let own = self.signature().dtype;
        if self.state().widens && given != own { DType::F32 } else { own }
    }

    /// `new`, which has this cell's shape, in its dtype and layout: ready to be [`write`](Self::write)n.
    pub(crate) fn conform(&self, new: &Tensor) -> Result<Tensor> {
        self.conform_as(new, self.signature().dtype)
    }

    pub(super) fn conform_as(&self, new: &Tensor, dtype: DType) -> Result<Tensor> {
        let mut new = new.array().clone();
        copy::arrange_like(&mut new, self.value().layout(), dtype)?;
        stored(&Tensor::from_array(new))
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

/// A number that no cell has had.
fn new_version() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

#[track_caller]
fn leaf_for(value: &Tensor) -> Edge {
    let dtype = value.dtype();
    assert!(
        !dtype.is_complex(),
        "Param: takes no complex numbers, but the dtype is {dtype}; hold `view_as_real` of them, \
         and take `view_as_complex` in `forward`"
    );
    assert!(dtype.is_float(), "Param: only floats have gradients, but the dtype is {dtype}");
    Edge::leaf(value.array())
}

/// Refuses a value whose graph would end in a cell, unless no graph is being recorded.
pub(super) fn check_untracked(value: &Tensor) -> Result<()> {
    ensure!(
        value.is_leaf() || !is_grad_enabled(),
        Autograd,
        "the value is the tracked result of an op, and no gradient would flow back to what it was \
         computed from; `detach` it if that is meant"
    );
    Ok(())
}

/// `value` as a cell keeps it: untracked, and holding no memory but its own.
fn stored(value: &Tensor) -> Result<Tensor> {
    let array = value.array();
    let is_part = array.numel() < array.buffer().len();
    Ok(Tensor::from_array(if is_part { copy::cast(array, array.dtype())? } else { array.clone() }))
}
