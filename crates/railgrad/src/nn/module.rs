//! What holds parameters, and how they are found and named.

use super::Param;
use crate::Tensor;
use std::collections::HashSet;
use std::fmt::{Display, Write};

/// Something that holds parameters. Derive it:
///
/// ```
/// use railgrad::prelude::*;
///
/// #[derive(Module)]
/// struct Net {
///     layers: Vec<nn::Linear>,
///     #[module(skip)]
///     scale: f64,
/// }
///
/// let net = Net { layers: vec![nn::Linear::new(4, 2)], scale: 0.5 };
/// let names: Vec<_> = net.named_parameters().into_iter().map(|(name, _)| name).collect();
/// assert_eq!(names, ["layers.0.weight", "layers.0.bias"]);
/// ```
///
/// A field that is no module, and is not skipped, does not compile:
///
/// ```compile_fail,E0277
/// # use railgrad::prelude::*;
/// #[derive(Module)]
/// struct Net {
///     weight: Tensor, // It would never be trained: make it an `nn::Param`.
/// }
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a module",
    note = "hold a learned tensor in an `nn::Param`, and mark any other field `#[module(skip)]`"
)]
pub trait Module {
    /// Shows `visitor` each field that holds parameters, with [`Visitor::child`].
    fn visit(&self, visitor: &mut Visitor<'_>);

    /// Each parameter with its dotted name, as PyTorch has it. A tied one appears once, under its
    /// first name.
    fn named_parameters(&self) -> Vec<(String, Param)> {
        let (mut found, mut seen) = (Vec::new(), HashSet::new());
        let on_param = &mut |name: &str, param: &Param| {
            if seen.insert(param.id()) {
                found.push((name.to_owned(), param.clone()));
            }
        };
        self.visit(&mut Visitor { path: String::new(), on_param });
        found
    }

    /// Each parameter, once: what an optimizer takes.
    fn parameters(&self) -> Vec<Param> {
        self.named_parameters().into_iter().map(|(_, param)| param).collect()
    }

    /// The number of learned values.
    fn num_parameters(&self) -> usize {
        self.parameters().iter().map(|param| param.get().numel()).sum()
    }

    /// Drops the gradient of each parameter.
    fn zero_grad(&self) {
        self.parameters().iter().for_each(Param::zero_grad);
    }
}

/// A module that maps one tensor to another.
pub trait Layer: Module {
    /// The layer's output for `x`.
    fn forward(&self, x: &Tensor) -> Tensor;
}

/// A walk through a module, which keeps track of the dotted name.
pub struct Visitor<'a> {
    path: String,
    on_param: &'a mut dyn FnMut(&str, &Param),
}

impl Visitor<'_> {
    /// Visits a field or an item under `name`.
    pub fn child<M: Module + ?Sized>(&mut self, name: impl Display, module: &M) {
        let parent = self.path.len();
        write!(self.path, "{}{name}", if parent == 0 { "" } else { "." })
            .expect("a name can be printed");
        module.visit(self);
        self.path.truncate(parent);
    }
}

impl Module for Param {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        (visitor.on_param)(&visitor.path, self);
    }
}

impl<M: Module> Module for Option<M> {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        self.iter().for_each(|module| module.visit(visitor));
    }
}

impl<M: Module + ?Sized> Module for Box<M> {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        (**self).visit(visitor);
    }
}

impl<M: Module> Module for [M] {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        self.iter().enumerate().for_each(|(position, module)| visitor.child(position, module));
    }
}

impl<M: Module> Module for Vec<M> {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        self.as_slice().visit(visitor);
    }
}

impl<M: Module, const N: usize> Module for [M; N] {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        self.as_slice().visit(visitor);
    }
}
