//! What a module's state is made of: parameters, buffers and the training mode.

use super::Module;
use super::cell::{Cell, Handle};
use super::parametrization::Parametrization;
use super::sequential::note_lone_param;
use super::value::{COMPUTED, Value};
use crate::autograd::{Edge, Held, HookHandle, Signature};
use crate::backend::dtype::is_half;
use crate::failure::Outcome;
use crate::quant::Format;
use crate::{DType, Shape, Tensor};
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

/// A shared cell around a tensor that is learned.
///
/// Clones are handles to the same cell, which is how an optimizer reaches a model's weights.
/// [`deep_copy`](super::Module::deep_copy) makes a new one.
///
/// ```
/// # use railgrad::{Tensor, nn::Param};
/// let weight = Param::new(Tensor::from([1.0, 2.0]));
/// (weight.get() * 3.0).sum().backward(None);
/// weight.update(|value| *value -= 0.5 * weight.grad().unwrap());
/// assert_eq!(weight.get().data(), [-0.5, 0.5]);
/// ```
#[derive(Clone)]
pub struct Param(pub(crate) Handle<Cell>);

impl Param {
    /// A parameter that starts from the values of `value`. A view of part of a tensor is copied, so
    /// that it does not keep the rest alive.
    ///
    /// # Panics
    /// If the dtype is not a float, or `value` is the tracked result of an op: no gradient would flow
    /// back through the parameter, so [`detach`](Tensor::detach) it.
    #[track_caller]
    pub fn new(value: Tensor) -> Self {
        Self(Handle::new(Cell::new(value, true)))
    }

    /// As [`new`](Self::new), for a pretrained weight that is in `f16` or `bf16` only to save memory.
    /// It becomes `f32` when its module is put in training mode, unless it is frozen then, or when
    /// values of another dtype are loaded into it. A module's `to_dtype` settles the dtype for good.
    #[track_caller]
    pub fn widening(value: Tensor) -> Self {
        let widens = is_half(value.dtype());
        let param = Self::new(value);
        param.0.state().widens = widens;
        param
    }

    /// Makes a learned parameter a tensor of the dtype in which it is trained.
    #[track_caller]
    pub(super) fn prepare_to_train(&self) {
        if self.is_packed() && self.requires_grad() {
            drop(self.0.current().write());
        }
        self.widen();
    }

    /// Makes a [`widening`](Self::widening) parameter `f32`, with its gradient, if it is learned.
    #[track_caller]
    fn widen(&self) {
        if self.requires_grad() && self.0.state().widens {
            let grad = self.with_grad(|grad, _| std::mem::take(grad)).cast(DType::F32).or_panic();
            self.update(|value| *value = value.to_dtype(DType::F32));
            self.with_grad(|wide, _| *wide = grad);
        }
    }

    /// The current value, as a leaf whose gradient is this parameter's, or untracked if that is
    /// frozen. It shares the memory. A write to it would not reach the parameter, and is refused: use
    /// [`update`](Self::update), or write to a clone.
    ///
    /// A [packed](Self::is_packed) or [quantised](Self::format) weight is unpacked into a copy on
    /// each call, and a [normed](super::weight_norm) one is computed.
    #[track_caller]
    pub fn get(&self) -> Tensor {
        let (value, edge) = self.form();
        value.into_tracked(edge)
    }

    /// The current value in the form in which it is held, and where its gradient goes.
    #[track_caller]
    pub(super) fn form(&self) -> (Value, Option<Edge>) {
        let cell = self.0.current();
        let value = cell.form();
        let state = cell.state();
        if state.frozen || state.leaf.is_none() {
            return (value, None);
        }
        if self.0.is_unique() {
            note_lone_param();
        }
        (value, state.leaf.clone())
    }

    pub(super) fn parametrization(&self) -> Option<Arc<Parametrization>> {
        self.0.parametrization()
    }

    /// The shape of the value. Unlike [`get`](Self::get), it unpacks nothing.
    #[track_caller]
    pub fn shape(&self) -> Shape {
        Shape::new(&self.0.current().signature().dims[..])
    }

    /// The dtype of the value. Unlike [`get`](Self::get), it unpacks nothing.
    #[track_caller]
    pub fn dtype(&self) -> DType {
        self.0.current().signature().dtype
    }

    /// Whether the value is held as a [packed matrix](super::Module::pack_weights), and not as a tensor.
    #[track_caller]
    pub fn is_packed(&self) -> bool {
        matches!(*self.0.current().read(), Value::Packed(_))
    }

    /// The format in which the value is held, if it is [quantised](crate::quant).
    #[doc(alias = "is_quantized")]
    #[track_caller]
    pub fn format(&self) -> Option<Format> {
        self.0.current().read().format()
    }

    /// Changes the value under no-grad, in place unless a tensor from [`get`](Self::get) is alive.
    /// A new shape or dtype drops the gradient. A packed or quantised value is a tensor from now on.
    ///
    /// # Panics
    /// If `change` calls `get` or `update` on this parameter: it has the value already. And if it
    /// leaves the tracked result of an op there, as [`new`](Self::new) does.
    #[track_caller]
    pub fn update<R>(&self, change: impl FnOnce(&mut Tensor) -> R) -> R {
        self.0.current().update(change)
    }

    /// A number that changes whenever the value may have, and that no other cell ever has. It tells
    /// whether something made from the value, such as a [packed layer](super::PackedConv2d), is still
    /// current, without keeping that value alive. Read it before the value.
    ///
    /// ```
    /// # use railgrad::{Tensor, nn::Param};
    /// let weight = Param::new(Tensor::ones([2]));
    /// let before = weight.version();
    /// assert_eq!(weight.tied().version(), before);
    /// weight.update(|value| *value *= 2);
    /// assert_ne!(weight.version(), before);
    /// ```
    pub fn version(&self) -> u64 {
        let own = self.0.current().version();
        self.parametrization().map_or(own, |parts| own.max(parts.version()))
    }

    /// Whether a [`functional_call`](super::functional_call) on this thread has put a tensor in its place.
    pub fn is_substituted(&self) -> bool {
        let current = self.0.current();
        !std::ptr::eq::<Cell>(&**current, &*self.0) && current.version() != self.0.version()
    }

    /// Another handle to this parameter, for a second layer to hold: the same as `clone`.
    /// Tied weights gather the gradients of all their uses, and are stepped once.
    pub fn tied(&self) -> Param {
        self.clone()
    }

    /// Whether the two are handles to one cell.
    pub fn is_tied_to(&self, other: &Param) -> bool {
        self.0.id() == other.0.id()
    }

    /// Whether the parameter is learned, and not frozen.
    pub fn requires_grad(&self) -> bool {
        match self.parametrization() {
            Some(parts) => parts.parameters().iter().any(Self::requires_grad),
            None => !self.0.current().state().frozen,
        }
    }

    /// Freezes the parameter, given `false`: no op tracks it, and no optimizer steps it.
    /// Given `true`, a [quantised](Self::format) one becomes a tensor of the values that it has.
    pub fn set_requires_grad(&self, requires_grad: bool) {
        match self.parametrization() {
            Some(parts) => {
                parts.parameters().iter().for_each(|part| part.set_requires_grad(requires_grad))
            }
            None if requires_grad => self.0.current().unfreeze(),
            None => self.0.current().state().frozen = true,
        }
    }

    /// The gradient that backward passes have accumulated, if any has reached it. It is dense, also
    /// where it is held as a [`sparse_grad`](Self::sparse_grad).
    #[track_caller]
    pub fn grad(&self) -> Option<Tensor> {
        self.with_grad(|grad, _| grad.dense()).or_panic_in("grad").map(Tensor::into_lent_grad)
    }

    /// Replaces the gradient.
    ///
    /// # Panics
    /// If `grad` has another shape or dtype than the parameter.
    #[track_caller]
    pub fn set_grad(&self, grad: Tensor) {
        let (own, given) = (self.signature(), Signature::of(grad.array()));
        assert!(own == given, "set_grad: a gradient of {given} does not fit a parameter of {own}");
        self.with_grad(|old, _| std::mem::replace(old, Held::Whole(grad.clone())));
    }

    /// Drops the accumulated gradient.
    pub fn zero_grad(&self) {
        self.with_grad(|grad, _| std::mem::take(grad));
    }

    /// As [`Tensor::register_hook`]. The hook outlasts updates that keep the shape and the dtype.
    #[track_caller]
    pub fn register_hook(
        &self,
        hook: impl Fn(&Tensor) -> Option<Tensor> + Send + Sync + 'static,
    ) -> HookHandle {
        // To widen later would drop the hook.
        self.widen();
        let leaf = self.0.state().leaf.clone();
        Tensor::from_parts(self.0.form().stand_in().into_array(), leaf).register_hook(hook)
    }

    /// Calls `access` with the gradient, and whether the parameter is learned.
    #[track_caller]
    pub(crate) fn with_grad<R>(&self, access: impl FnOnce(&mut Held, bool) -> R) -> R {
        let state = self.0.state();
        let leaf = state.leaf.as_ref().and_then(|edge| edge.node.backward.as_leaf());
        let Some(leaf) = leaf else { panic!("grad: {COMPUTED}") };
        access(&mut leaf.grad(), !state.frozen)
    }

    pub(crate) fn signature(&self) -> Signature {
        let of_leaf = self.0.state().leaf.as_ref().map(|leaf| leaf.signature().clone());
        of_leaf.unwrap_or_else(|| self.0.signature())
    }
}

impl fmt::Debug for Param {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Param({})", self.signature())
    }
}

/// A shared cell around a tensor that is saved with a module but not learned, such as a running
/// mean. It may have any dtype. Clones are handles to the same cell.
///
/// ```
/// # use railgrad::{Tensor, nn::Buffer};
/// let calls = Buffer::new(Tensor::from(0));
/// calls.update(|count| *count += 1);
/// assert_eq!(calls.get().item::<i64>(), 1);
/// ```
#[derive(Clone)]
pub struct Buffer {
    pub(super) cell: Handle<Cell>,
    pub(super) saving: Saving,
}

/// Whether a buffer is part of a state dict.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Saving {
    Always,
    /// It is saved, but keeps its value where a loaded state lacks it.
    Optional,
    Never,
}

impl Buffer {
    /// A buffer that starts from the values of `value`, which it takes as [`Param::new`] does.
    #[track_caller]
    pub fn new(value: Tensor) -> Self {
        Self { cell: Handle::new(Cell::new(value, false)), saving: Saving::Always }
    }

    /// A buffer that is neither saved nor loaded, such as a table that the constructor computes.
    #[track_caller]
    pub fn non_persistent(value: Tensor) -> Self {
        Self { saving: Saving::Never, ..Self::new(value) }
    }

    /// The current value, untracked. It shares the memory, and refuses writes as [`Param::get`] does.
    #[track_caller]
    pub fn get(&self) -> Tensor {
        self.cell.current().value().into_read_only()
    }

    /// Changes the value, as [`Param::update`] does.
    #[track_caller]
    pub fn update<R>(&self, change: impl FnOnce(&mut Tensor) -> R) -> R {
        self.cell.current().update(change)
    }

    /// As [`Param::version`].
    pub fn version(&self) -> u64 {
        self.cell.current().version()
    }

    /// Another handle to this buffer, for a second layer to hold: the same as `clone`.
    pub fn tied(&self) -> Buffer {
        self.clone()
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Buffer({})", Signature::of(self.get().array()))
    }
}

/// Whether a module is training or evaluating. One that behaves differently in the two holds this
/// as a field, which [`train`](super::Module::train) and [`eval`](super::Module::eval) then reach.
/// Clones are handles to the same cell.
///
/// ```
/// # use railgrad::prelude::*;
/// #[derive(Default, Module)]
/// struct Noise {
///     mode: nn::Mode,
/// }
///
/// impl Layer for Noise {
///     fn forward(&self, x: &Tensor) -> Tensor {
///         if self.mode.is_training() { x + x.randn_like() } else { x.clone() }
///     }
/// }
///
/// let mut noise = Noise::default();
/// noise.eval();
/// assert_eq!(noise.forward(&Tensor::ones([2])).data(), [1.0, 1.0]);
/// ```
#[derive(Clone)]
pub struct Mode(pub(super) Handle<AtomicBool>);

impl Mode {
    /// A mode that starts as training.
    pub fn new() -> Self {
        Self(Handle::new(AtomicBool::new(true)))
    }

    /// Whether the module is training.
    pub fn is_training(&self) -> bool {
        self.0.current().load(Ordering::Relaxed)
    }

    pub(super) fn set(&self, training: bool) {
        self.0.current().store(training, Ordering::Relaxed);
    }
}

impl Default for Mode {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.is_training() { "Training" } else { "Evaluating" })
    }
}
