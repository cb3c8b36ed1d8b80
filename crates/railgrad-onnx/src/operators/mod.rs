//! The operators: a table for each family, with a row for each operator.
//!
//! An operator reads its attributes and inputs from a [`Call`], and is written in the library's ops, so
//! it has their gradients. It runs under [`railgrad::try_ops`], so it need not check what those check.

mod activations;
mod arithmetic;
mod attention;
mod control;
pub(crate) mod convolution;
mod detection;
mod dtypes;
mod functions;
mod indexing;
mod loss;
mod makers;
mod ngrams;
mod normalization;
mod parts;
mod patches;
pub(crate) mod pooling;
mod products;
pub(crate) mod quantized;
mod random;
pub(crate) mod recurrent;
mod reductions;
mod resize;
mod selection;
mod shape;
mod signals;
#[cfg(test)]
mod tests;
pub(crate) mod window;

pub(crate) use shape::reshaped;

use crate::failure::ensure;
use crate::run::{Call, Run};
use railgrad::{DType, Result, Tensor};
use std::collections::HashMap;
use std::sync::LazyLock;

#[derive(Clone, Copy)]
pub(crate) enum Operator {
    /// A function of one input, with no attributes.
    Map(fn(&Tensor) -> Tensor),
    /// It has one output.
    One(fn(&mut Call) -> Result<Tensor>),
    /// It gives its outputs in order, up to the last that is [wanted](Call::wants) at least.
    Many(fn(&mut Call) -> Result<Vec<Tensor>>),
    /// As `Many`, and no pass folds or merges it.
    Random(fn(&mut Call) -> Result<Vec<Tensor>>),
    /// It runs the subgraphs in the attributes of these names.
    Control(&'static [&'static str], fn(&mut Call, &mut Run) -> Result<Vec<Tensor>>),
}

impl Operator {
    pub fn subgraphs(self) -> &'static [&'static str] {
        if let Self::Control(names, _) = self { names } else { &[] }
    }

    /// Whether its outputs follow from its inputs and attributes alone.
    pub fn is_pure(self) -> bool {
        !matches!(self, Self::Random(_) | Self::Control(..))
    }
}

/// Operators by name. One outside the default domain has its domain in front: `com.microsoft.Gelu`.
type Table = &'static [(&'static str, Operator)];

const FAMILIES: &[(&str, Table)] = &[
    ("arithmetic and logic", arithmetic::OPERATORS),
    ("functions and casts", functions::OPERATORS),
    ("activations", activations::OPERATORS),
    ("reductions", reductions::OPERATORS),
    ("selection", selection::OPERATORS),
    ("shapes", shape::OPERATORS),
    ("joining, cutting and padding", parts::OPERATORS),
    ("indexing", indexing::OPERATORS),
    ("constants", makers::OPERATORS),
    ("products", products::OPERATORS),
    ("signals", signals::OPERATORS),
    ("text", ngrams::OPERATORS),
    ("random", random::OPERATORS),
    ("convolutions", convolution::OPERATORS),
    ("poolings", pooling::OPERATORS),
    ("normalisations", normalization::OPERATORS),
    ("recurrence", recurrent::OPERATORS),
    ("attention", attention::OPERATORS),
    ("resizing", resize::OPERATORS),
    ("patches and grids", patches::OPERATORS),
    ("detection", detection::OPERATORS),
    ("losses", loss::OPERATORS),
    ("quantised", quantized::OPERATORS),
    ("control flow", control::OPERATORS),
];

pub(crate) fn find(name: &str) -> Option<(&'static str, Operator)> {
    static ALL: LazyLock<HashMap<&str, Operator>> =
        LazyLock::new(|| FAMILIES.iter().flat_map(|family| family.1).copied().collect());
    ALL.get_key_value(name).map(|(&name, &operator)| (name, operator))
}

/// A half as `f32`, for work of several steps that is rounded once. Any other tensor stays as it is.
fn widened(x: &Tensor) -> Tensor {
    if matches!(x.dtype(), DType::F16 | DType::BF16) { x.to_dtype(DType::F32) } else { x.clone() }
}

/// Refuses work that an attribute or a small tensor has made endless, in a loop of so many `steps`.
fn check_steps(steps: f64, what: &str) -> Result<()> {
    const MAX_STEPS: f64 = 2e9;
    ensure!(steps <= MAX_STEPS, Unsupported, "it has over {MAX_STEPS:e} {what}");
    Ok(())
}

/// `sums` to a `power` below 1, with no gradient where they are 0 and the slope is infinite.
fn root(sums: &Tensor, power: f64) -> Tensor {
    let is_zero = sums.eq(0);
    sums.masked_fill(&is_zero, 1).pow(power).masked_fill(&is_zero, 0)
}

/// Whether an initializer of four bits means the same to the operator when it is held in eight.
pub(crate) fn takes_nibbles(name: &str) -> bool {
    matches!(name, "DequantizeLinear" | "com.microsoft.DequantizeLinear")
}

/// Operators that belong together.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct OperatorFamily {
    /// What they do, such as `control flow`.
    pub name: &'static str,
    /// Their names. One outside the default domain has its domain in front: `com.microsoft.Gelu`.
    pub operators: Vec<&'static str>,
}

/// The operators that a model may use.
pub fn operators() -> Vec<OperatorFamily> {
    let family = |&(name, table): &(&'static str, Table)| {
        let mut operators: Vec<_> = table.iter().map(|row| row.0).collect();
        operators.sort_unstable();
        OperatorFamily { name, operators }
    };
    FAMILIES.iter().map(family).collect()
}
