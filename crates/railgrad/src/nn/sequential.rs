//! Layers that run one after another.

use super::{HookPoint, Layer, Module, Share};
use crate::Tensor;
use crate::autograd::is_grad_enabled;
use std::any::type_name;
use std::cell::Cell;
use std::fmt;
use std::sync::Arc;

/// A chain of layers, each named by its position. A function takes up a position too, as a module
/// without parameters does in PyTorch, so the names are the same.
///
/// ```
/// # use railgrad::prelude::*;
/// let model = nn::Sequential::new()
///     .then(nn::Linear::new(4, 8))
///     .then_fn(Tensor::relu)
///     .then(nn::Linear::new(8, 2));
/// assert_eq!(model.forward(&Tensor::ones([5, 4])).dims(), [5, 2]);
/// assert!(model.state_dict().contains_key("2.weight"));
/// ```
#[derive(Debug, Default, Module)]
#[must_use]
pub struct Sequential(#[module(flatten)] Vec<Box<dyn Step>>, #[module(flatten)] HookPoint);

impl Sequential {
    /// A chain of no steps, which gives back its input.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a layer at the end. It must be [`Share`] so that the chain can be shared and copied.
    pub fn then(mut self, layer: impl Layer + Share + Send + Sync + 'static) -> Self {
        self.0.push(Box::new(Hooked { hooks: HookPoint::new(), layer }));
        self
    }

    /// Adds a function at the end. Parameters that it captures are not part of the chain, so a
    /// forward pass panics on one that is tracked and that nothing else holds: it would never be
    /// trained or saved. Add its layer with [`then`](Self::then), or freeze it.
    pub fn then_fn(self, function: impl Fn(&Tensor) -> Tensor + Send + Sync + 'static) -> Self {
        self.then(Function(Arc::new(function)))
    }

    /// The number of steps.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether there are no steps.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The steps, in order.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &dyn Layer> + ExactSizeIterator {
        self.0.iter().map(|step| &**step as &dyn Layer)
    }

    /// The steps, in order, to freeze some or set their mode.
    pub fn iter_mut(
        &mut self,
    ) -> impl DoubleEndedIterator<Item = &mut dyn Layer> + ExactSizeIterator {
        self.0.iter_mut().map(|step| &mut **step as &mut dyn Layer)
    }
}

impl Layer for Sequential {
    #[track_caller]
    fn forward(&self, input: &Tensor) -> Tensor {
        let mut x = input.clone();
        for step in &self.0 {
            x = (**step).run(&x);
        }
        self.1.apply(input, x)
    }
}

/// A step, which can be hooked whether or not its layer can.
#[derive(Module)]
struct Hooked<L> {
    #[module(flatten)]
    hooks: HookPoint,
    #[module(flatten)]
    layer: L,
}

impl<L: Layer> Layer for Hooked<L> {
    #[track_caller]
    fn forward(&self, x: &Tensor) -> Tensor {
        self.hooks.apply(x, self.layer.forward(x))
    }
}

trait Step: Layer + Send + Sync {
    /// `forward`, but the caller's line survives the dynamic call.
    #[track_caller]
    fn run(&self, x: &Tensor) -> Tensor {
        self.forward(x)
    }

    fn boxed_share(&self) -> Box<dyn Step>;
    fn name(&self) -> &'static str;
}

impl<L: Layer + Share + Send + Sync + 'static> Step for Hooked<L> {
    fn boxed_share(&self) -> Box<dyn Step> {
        Box::new(self.share_fields())
    }

    fn name(&self) -> &'static str {
        type_name::<L>()
    }
}

impl Share for Box<dyn Step> {
    fn share_fields(&self) -> Self {
        (**self).boxed_share()
    }
}

impl fmt::Debug for dyn Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

#[derive(Module)]
struct Function(#[module(skip)] Arc<dyn Fn(&Tensor) -> Tensor + Send + Sync>);

thread_local! {
    /// Inside a [`Function`]: whether it has tracked a parameter that nothing else holds.
    static HIDES_A_PARAM: Cell<bool> = const { Cell::new(false) };
}

/// Notes that a parameter with no other handle is being tracked.
pub(super) fn note_lone_param() {
    if is_grad_enabled() {
        HIDES_A_PARAM.set(true);
    }
}

impl Layer for Function {
    #[track_caller]
    fn forward(&self, x: &Tensor) -> Tensor {
        let outer = HIDES_A_PARAM.replace(false);
        let output = (self.0)(x);
        assert!(
            !HIDES_A_PARAM.replace(outer),
            "then_fn: the function uses a parameter that is not part of the chain, and would never be \
             trained or saved; add its layer with `then`, or freeze it"
        );
        output
    }
}
