//! Making a second module of the same structure, on the same cells or on new ones.

use super::cell::{Replacements, share_replacing};
use super::locks::read_forms;
use super::slot::Slot;
use super::value::Value;
use super::visit::{AnyModule, InputsFirst, Member, distinct};
use super::{Buffer, Mode, Module, Param};
use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

/// A module that has [`share`](Module::share) and [`deep_copy`](Module::deep_copy).
///
/// `#[derive(Module)]` implements it if every skipped field is `Clone` and every other is `Share`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be shared or copied",
    note = "derive `Module` with skipped fields that are `Clone`, or implement `nn::Share`"
)]
pub trait Share: Sized {
    /// A value in which each field that is a module is shared, and each other field is cloned.
    fn share_fields(&self) -> Self;
}

/// What makes `#[derive(Clone, Module)]` an error, whose message is this name: the derive implements
/// it for a module with state, and so does the line below if that is `Clone`.
#[doc(hidden)]
pub trait AModuleIsNotCloneUseShareOrDeepCopy {}

impl<T: Clone> AModuleIsNotCloneUseShareOrDeepCopy for T {}

#[track_caller]
pub(super) fn deep_copy<M: Module + Share>(module: &M) -> M {
    let cells = distinct(module, |_, member| member.cell().cloned());
    let values = read_forms(cells.iter().map(|cell| &**cell));
    let mut replacements = Replacements::new();
    for (cell, value) in cells.iter().zip(values) {
        replacements.insert(cell.id(), Arc::new(cell.duplicate(value)));
    }
    for mode in distinct(module, |_, member| member.mode().cloned()) {
        replacements.insert(mode.0.id(), Arc::new(AtomicBool::new(mode.is_training())));
    }
    let old: HashSet<usize> = replacements.keys().copied().collect();
    replace_holders(module, &mut replacements);
    let copy = share_replacing(module, &mut replacements);
    let shared =
        distinct(&copy, |name, member| old.contains(&member.id()).then(|| name.to_owned()));
    assert!(shared.is_empty(), "deep_copy: cannot copy {shared:?}, behind an `Arc` or a reference");
    copy
}

/// Adds the cells that hold other cells, given the replacements of those, and the cells of the hooks.
fn replace_holders(module: &dyn AnyModule, replacements: &mut Replacements) {
    distinct(module, |_, member| {
        let Member::Computed(param) = member else { return None };
        let parts = share_replacing(&*param.parametrization()?, replacements);
        let cell = param.0.duplicate(Value::Computed(Arc::new(parts)));
        replacements.insert(member.id(), Arc::new(cell))
    });
    // These come second, since a factor of an adapter may be computed.
    distinct(module, |_, member| {
        let cell = match member {
            Member::Hooks(point) => Slot::replacement(point.0.get()),
            Member::Linear(linear) => {
                let adapter = linear.adapter.get();
                Slot::replacement(
                    adapter.map(|adapter| Arc::new(share_replacing(&*adapter, replacements))),
                )
            }
            _ => return None,
        };
        replacements.insert(member.id(), cell)
    });
}

macro_rules! handles {
    ($($(<$generic:ident>)? for $handle:ty),+) => {$(
        impl$(<$generic: ?Sized>)? Share for $handle {
            fn share_fields(&self) -> Self {
                Clone::clone(self)
            }
        }
    )+};
}

handles!(for Param, for Buffer, for Mode, for InputsFirst, <M> for Arc<M>, <M> for &M);

impl<M: Share> Share for Option<M> {
    fn share_fields(&self) -> Self {
        self.as_ref().map(M::share_fields)
    }
}

impl<M: Share, const N: usize> Share for [M; N] {
    fn share_fields(&self) -> Self {
        self.each_ref().map(M::share_fields)
    }
}

impl<M: Share> Share for Vec<M> {
    fn share_fields(&self) -> Self {
        self.iter().map(M::share_fields).collect()
    }
}

impl<K: Clone + Ord, M: Share> Share for BTreeMap<K, M> {
    fn share_fields(&self) -> Self {
        self.iter().map(|(name, module)| (name.clone(), module.share_fields())).collect()
    }
}

impl<M: Share> Share for Box<M> {
    fn share_fields(&self) -> Self {
        Box::new(M::share_fields(self))
    }
}
