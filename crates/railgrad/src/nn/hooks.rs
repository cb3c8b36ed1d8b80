//! Forward hooks, which see a layer's input and output, and may replace the output.

use super::slot::Slot;
use super::visit::{AnyModule, Member, walk};
use super::{Module, Share, Visitor, names};
use crate::backend::error;
use crate::{Result, Tensor};
use std::fmt;
use std::sync::{Arc, Weak};

pub(super) type Hook = dyn Fn(&Tensor, &Tensor) -> Option<Tensor> + Send + Sync;

/// A place in a forward pass where [hooks](Module::register_forward_hook) run. The library's layers
/// have one each, and so has each step of a [`Sequential`](super::Sequential).
///
/// As a field it is hooked by the field's name, or by that of its module if it is flattened.
/// Clones are handles to the same place.
///
/// ```
/// # use railgrad::prelude::*;
/// #[derive(Module)]
/// struct Residual {
///     inner: nn::Linear,
///     #[module(flatten)]
///     hooks: nn::HookPoint,
/// }
///
/// impl Layer for Residual {
///     fn forward(&self, x: &Tensor) -> Tensor {
///         self.hooks.apply(x, x + self.inner.forward(x))
///     }
/// }
///
/// let blocks = vec![Residual { inner: nn::Linear::new(2, 2), hooks: nn::HookPoint::new() }];
/// assert_eq!(blocks.hook_names(), ["0.inner", "0"]);
/// ```
#[derive(Clone, Default)]
pub struct HookPoint(pub(super) Slot<Vec<Arc<Hook>>>);

impl HookPoint {
    /// A place with no hooks yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// The `output`, after each hook in turn has seen it with the `input`, and perhaps replaced it.
    pub fn apply(&self, input: &Tensor, output: Tensor) -> Tensor {
        let Some(hooks) = self.0.get() else { return output };
        hooks.iter().fold(output, |output, hook| hook(input, &output).unwrap_or(output))
    }

    /// Whether it has a hook. A fused path, which never holds the output by itself, asks first.
    pub fn is_hooked(&self) -> bool {
        self.0.get().is_some()
    }
}

impl Module for HookPoint {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        visitor.report(Member::Hooks(self));
    }
}

impl Share for HookPoint {
    fn share_fields(&self) -> Self {
        self.clone()
    }
}

impl fmt::Debug for HookPoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "HookPoint({})", self.0.get().map_or(0, |hooks| hooks.len()))
    }
}

/// Removes a [forward hook](Module::register_forward_hook). Dropping it leaves the hook in place.
pub struct ForwardHookHandle {
    point: HookPoint,
    hook: Weak<Hook>,
}

impl ForwardHookHandle {
    /// Removes the hook, so that later passes do not call it.
    pub fn remove(self) {
        self.point.0.update(|hooks| {
            let is_other =
                |hook: &&Arc<Hook>| !std::ptr::addr_eq(Arc::as_ptr(hook), self.hook.as_ptr());
            let others: Vec<_> = hooks?.iter().filter(is_other).cloned().collect();
            (!others.is_empty()).then_some(others)
        });
    }
}

impl fmt::Debug for ForwardHookHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ForwardHookHandle").finish_non_exhaustive()
    }
}

/// Each name in `module` that can be hooked, with its place. Where a step of a chain and its layer
/// share a name, it is the step's, which is met first.
pub(super) fn points(module: &dyn AnyModule) -> Vec<(String, HookPoint)> {
    let mut points: Vec<(String, HookPoint)> = Vec::new();
    let mut seen = std::collections::HashSet::new();
    walk(module, |name, member| {
        if let Member::Hooks(point) = member
            && seen.insert(name.to_owned())
        {
            points.push((name.to_owned(), point.clone()));
        }
    });
    points
}

pub(super) fn register(
    module: &dyn AnyModule,
    name: &str,
    hook: Arc<Hook>,
) -> Result<ForwardHookHandle> {
    let points = points(module);
    let Some((_, point)) = points.iter().find(|(known, _)| known == name) else {
        let mut exists = name.is_empty();
        walk(module, |known, _| {
            exists |= known
                .strip_prefix(name)
                .is_some_and(|rest| rest.is_empty() || rest.starts_with('.'));
        });
        let nearest = names::nearest(name, points.iter().map(|(name, _)| name.as_str()));
        return Err(match exists {
            true => error!(
                Unsupported,
                "{name:?} has no `HookPoint`, so a hook would never run; of those that have one, {nearest}"
            ),
            false => error!(Value, "no layer is called {name:?}; {nearest}"),
        });
    };
    let handle = ForwardHookHandle { point: point.clone(), hook: Arc::downgrade(&hook) };
    point.0.update(|hooks| Some(hooks.into_iter().flatten().cloned().chain([hook]).collect()));
    Ok(handle)
}
