//! A layer that carries its own name, since each kind of checkpoint has another for it.

use railgrad::nn::{Module, Share, Visitor};
use std::ops::Deref;

/// Hold it in a field with `#[module(flatten)]`.
#[derive(Debug)]
pub(crate) struct Named<M> {
    pub name: &'static str,
    pub part: M,
}

impl<M> Deref for Named<M> {
    type Target = M;

    fn deref(&self) -> &M {
        &self.part
    }
}

impl<M: Module> Module for Named<M> {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        visitor.child(self.name, &self.part);
    }
}

impl<M: Share> Share for Named<M> {
    fn share_fields(&self) -> Self {
        Self { name: self.name, part: self.part.share_fields() }
    }
}
