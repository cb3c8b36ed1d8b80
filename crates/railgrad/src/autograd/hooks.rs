//! Seeing, changing and keeping the gradient of a tensor as it goes by.

use super::unnest::Unnested;
use super::unrecorded::unrecorded;
use super::{Edge, Node, Signature, accumulate, is_grad_enabled, lock};
use crate::Tensor;
use crate::backend::{Result, ensure};
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, Weak};

const RETAINED: &str =
    "kept its gradient by `retain_grad`, which cannot be differentiated; get it from `grad_with`";

type Callback = Box<dyn Fn(&Tensor) -> Option<Tensor> + Send + Sync>;
type Hook = Unnested<Callback>;

/// What waits for the gradient of each output of a node.
pub(crate) struct Hooks(Box<[Mutex<Listeners>]>);

#[derive(Default)]
pub(super) struct Listeners {
    hooks: Vec<Arc<Hook>>,
    retains: bool,
    /// Without its own graph, which would hold the node that holds it.
    pub retained: Option<Tensor>,
}

impl Hooks {
    /// Whether every hook has been removed.
    pub fn is_empty(&self) -> bool {
        self.0.iter().all(|listeners| lock(listeners).hooks.is_empty())
    }

    /// Passes the finished gradients of `node` through their hooks. A pass that `accumulates` also
    /// adds them to the retained ones.
    #[cold]
    pub fn run(&self, node: &Node, grads: &mut [Option<Tensor>], accumulates: bool) -> Result<()> {
        for ((listeners, grad), signature) in self.0.iter().zip(grads).zip(&node.outputs) {
            let Some(grad) = grad else { continue };
            // A copy, so that a hook may add and remove hooks.
            let hooks = lock(listeners).hooks.clone();
            for hook in hooks {
                let Some(new) = hook(grad) else { continue };
                let given = Signature::of(new.array());
                ensure!(
                    given == *signature,
                    Autograd,
                    "a hook on {node} replaced a gradient of {signature} by one of {given}"
                );
                *grad = if is_grad_enabled() { new } else { new.detach() };
            }
            let mut listeners = lock(listeners);
            if listeners.retains && accumulates {
                let kept = match grad.requires_grad() {
                    true => unrecorded(grad.clone(), node, RETAINED),
                    false => grad.clone(),
                };
                accumulate(&mut listeners.retained, kept.into(), signature)?;
            }
        }
        Ok(())
    }
}

impl Edge {
    fn hooks(&self) -> &Arc<Hooks> {
        let empty = self.node.outputs.iter().map(|_| Mutex::default());
        self.node.hooks.get_or_init(|| Arc::new(Hooks(empty.collect())))
    }

    /// What waits for this edge's gradient, if anything has ever waited on its node.
    pub(super) fn listeners(&self) -> Option<MutexGuard<'_, Listeners>> {
        Some(lock(&self.node.hooks.get()?.0[self.output]))
    }
}

/// Removes a hook; see [`Tensor::register_hook`]. Dropping it leaves the hook in place.
pub struct HookHandle {
    hooks: Weak<Hooks>,
    output: usize,
    hook: Weak<Hook>,
}

impl HookHandle {
    /// Removes the hook, so that later passes do not call it.
    pub fn remove(self) {
        // Held to the end, so that what the hook captured is not dropped under the lock.
        if let (Some(hooks), Some(hook)) = (self.hooks.upgrade(), self.hook.upgrade()) {
            lock(&hooks.0[self.output]).hooks.retain(|other| !Arc::ptr_eq(other, &hook));
        }
    }
}

impl fmt::Debug for HookHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HookHandle").finish_non_exhaustive()
    }
}

impl Tensor {
    /// Has each backward pass call `hook` with this tensor's whole gradient, before that goes on or
    /// accumulates. If `hook` gives a tensor, of the same shape and dtype, that takes its place.
    ///
    /// Hooks run in the order of their registration, and clones of a tensor share them. One that
    /// captures its own tensor keeps it alive until it is removed.
    ///
    /// # Panics
    /// If the tensor is untracked.
    ///
    /// ```
    /// # use railgrad::Tensor;
    /// let x = Tensor::from([1.0, 5.0]).with_requires_grad();
    /// let clipping = x.register_hook(|grad| Some(grad.clamp(-3, 3)));
    /// (&x * &x).sum().backward(None);
    /// assert_eq!(x.grad().unwrap().data(), [2.0, 3.0]);
    /// clipping.remove();
    /// ```
    #[track_caller]
    pub fn register_hook(
        &self,
        hook: impl Fn(&Tensor) -> Option<Tensor> + Send + Sync + 'static,
    ) -> HookHandle {
        let edge = self.tracked_edge("register_hook");
        let (hooks, hook) = (edge.hooks(), Arc::new(Hook::new(Box::new(hook))));
        lock(&hooks.0[edge.output]).hooks.push(hook.clone());
        HookHandle {
            hooks: Arc::downgrade(hooks),
            output: edge.output,
            hook: Arc::downgrade(&hook),
        }
    }

    /// Makes [`backward`](Self::backward) accumulate this tensor's [`grad`](Self::grad), as it does
    /// a leaf's. That is what the hooks leave. Differentiating it is refused; for a gradient that can
    /// be, use [`grad_with`](super::grad_with).
    ///
    /// # Panics
    /// If the tensor is untracked.
    #[track_caller]
    pub fn retain_grad(&self) {
        let edge = self.tracked_edge("retain_grad");
        if !self.is_leaf() {
            lock(&edge.hooks().0[edge.output]).retains = true;
        }
    }

    #[track_caller]
    fn tracked_edge(&self, op: &str) -> &Edge {
        let Some(edge) = self.graph_edge() else {
            panic!("{op}: the tensor is not tracked, so it gets no gradient")
        };
        edge
    }
}
