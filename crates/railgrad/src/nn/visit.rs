//! The walk through a module, which finds its cells and their dotted names.

use super::cell::{Cell, Handle};
use super::param::Saving;
use super::{Buffer, HookPoint, Linear, Mode, Module, Param, names};
use std::collections::{BTreeMap, HashSet};
use std::fmt::{self, Display, Write};
use std::sync::Arc;

/// A walk through a module, which keeps track of the dotted name.
pub struct Visitor<'a> {
    path: String,
    found: &'a mut dyn FnMut(&str, Member),
}

impl Visitor<'_> {
    /// Visits a field or an item under `name`. To visit one under its parent's own name, call its
    /// [`visit`](Module::visit) instead.
    pub fn child<M: Module + ?Sized>(&mut self, name: impl Display, module: &M) {
        let parent = self.path.len();
        write!(self.path, "{}{name}", if parent == 0 { "" } else { "." })
            .expect("a name can be printed");
        module.visit(self);
        self.path.truncate(parent);
    }

    pub(super) fn report(&mut self, member: Member) {
        (self.found)(&self.path, member);
    }
}

impl fmt::Debug for Visitor<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Visitor").field("path", &self.path).finish_non_exhaustive()
    }
}

/// A module of any type, so that what works on it is compiled once. Unlike `dyn Module`, it does not
/// have all of that trait's methods compiled for each type.
pub(super) trait AnyModule {
    fn visit_any(&self, visitor: &mut Visitor<'_>);
}

impl<M: Module> AnyModule for M {
    fn visit_any(&self, visitor: &mut Visitor<'_>) {
        self.visit(visitor);
    }
}

impl Module for dyn AnyModule + '_ {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        self.visit_any(visitor);
    }
}

/// Where a walk ends.
#[derive(Clone, Copy)]
pub(super) enum Member<'a> {
    Param(&'a Param),
    Buffer(&'a Buffer),
    Mode(&'a Mode),
    /// A linear layer, which shows itself before its parameters.
    Linear(&'a Linear),
    /// A weight `[outputs, inputs]` that a layer of another kind multiplies by. It also shows itself
    /// as a parameter.
    #[cfg_attr(not(feature = "quant"), expect(dead_code))]
    Projection(&'a Param),
    /// The same for a weight whose rows are looked up.
    #[cfg_attr(not(feature = "quant"), expect(dead_code))]
    Table(&'a Param),
    /// A parameter that is computed, which shows itself before its parts.
    Computed(&'a Param),
    Hooks(&'a HookPoint),
    /// The mark of a layer whose weight has the inputs along dim 0.
    InputsFirst,
}

impl<'a> Member<'a> {
    /// The same for tied members, and 0 for all marks.
    pub fn id(self) -> usize {
        match self {
            Self::Param(param) | Self::Computed(param) => param.0.id(),
            Self::Buffer(buffer) => buffer.cell.id(),
            Self::Mode(mode) => mode.0.id(),
            Self::Linear(linear) => linear.adapter.id(),
            Self::Hooks(point) => point.0.id(),
            Self::Projection(_) | Self::Table(_) | Self::InputsFirst => 0,
        }
    }

    pub fn cell(self) -> Option<&'a Handle<Cell>> {
        match self {
            Self::Param(param) => Some(&param.0),
            Self::Buffer(buffer) => Some(&buffer.cell),
            _ => None,
        }
    }

    pub fn mode(self) -> Option<&'a Mode> {
        if let Self::Mode(mode) = self { Some(mode) } else { None }
    }

    /// The cell, if it belongs in a state dict.
    pub fn saved(self) -> Option<&'a Handle<Cell>> {
        self.cell().filter(|_| !matches!(self, Self::Buffer(Buffer { saving: Saving::Never, .. })))
    }
}

/// Shows `found` each member of `module`, in order and under all of its names.
pub(super) fn walk(module: &(impl Module + ?Sized), mut found: impl FnMut(&str, Member)) {
    module.visit(&mut Visitor { path: String::new(), found: &mut found });
}

/// What `pick` makes of each member of `module`. A tied one is shown once, under its first name.
pub(super) fn distinct<T>(
    module: &(impl Module + ?Sized),
    mut pick: impl FnMut(&str, Member) -> Option<T>,
) -> Vec<T> {
    let (mut picked, mut seen) = (Vec::new(), HashSet::new());
    walk(module, |name, member| {
        if seen.insert(member.id()) {
            picked.extend(pick(name, member));
        }
    });
    picked
}

/// Whether `module` is training, if it has a layer that knows.
pub(super) fn is_training(module: &dyn AnyModule) -> Option<bool> {
    distinct(module, |_, member| member.mode().map(Mode::is_training)).first().copied()
}

/// Each further name of a tied cell in `module`, with its first one.
#[cfg(feature = "mpi")]
pub(crate) fn ties(module: &(impl Module + ?Sized)) -> Vec<(String, String)> {
    let (mut ties, mut firsts) = (Vec::new(), BTreeMap::new());
    walk(module, |name, member| {
        let first = firsts.entry(member.id()).or_insert_with(|| name.to_owned());
        if first != name && member.cell().is_some() {
            ties.push((name.to_owned(), first.clone()));
        }
    });
    ties
}

impl Module for Param {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        let Some(parts) = self.parametrization() else {
            return visitor.report(Member::Param(self));
        };
        visitor.report(Member::Computed(self));
        // PyTorch keeps the parts of `layer.weight` under `layer.parametrizations.weight`.
        let (parent, own) = names::split(&visitor.path);
        let path = names::join(parent, &format!("parametrizations.{own}"));
        parts.visit(&mut Visitor { path, found: visitor.found });
    }
}

/// What a transposed convolution holds, so that a spectral norm finds the dim of its outputs.
#[derive(Clone, Debug)]
pub(super) struct InputsFirst;

impl Module for InputsFirst {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        visitor.report(Member::InputsFirst);
    }
}

impl Module for Buffer {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        visitor.report(Member::Buffer(self));
    }
}

impl Module for Mode {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        visitor.report(Member::Mode(self));
    }
}

impl<M: Module> Module for Option<M> {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        self.iter().for_each(|module| module.visit(visitor));
    }
}

impl<M: Module> Module for [M] {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        self.iter().enumerate().for_each(|(position, module)| visitor.child(position, module));
    }
}

impl<M: Module, const N: usize> Module for [M; N] {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        self.as_slice().visit(visitor);
    }
}

impl<M: Module> Module for Vec<M> {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        self.as_slice().visit(visitor);
    }
}

/// PyTorch's `ModuleDict`.
impl<K: Display, M: Module> Module for BTreeMap<K, M> {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        self.iter().for_each(|(name, module)| visitor.child(name, module));
    }
}

macro_rules! pointers {
    ($($pointer:ty),+) => {$(
        impl<M: Module + ?Sized> Module for $pointer {
            fn visit(&self, visitor: &mut Visitor<'_>) {
                (**self).visit(visitor);
            }
        }
    )+};
}

pointers!(&M, &mut M, Box<M>, Arc<M>);
