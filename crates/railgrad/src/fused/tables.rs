//! What the expansion of `fuse!` names. Sets of arguments are the bits of a `u64`.

#![allow(missing_docs, reason = "only the macro fills these in")]

pub use crate::backend::fused::{Float, Loop, Program, Segment, Stage, functions};

use crate::{Scalar, Tensor};

pub struct Formula {
    pub terms: &'static [Term],
    pub results: &'static [Given],
    /// That of each argument.
    pub gradients: &'static [Gradient],
    /// The arguments that must be bools.
    pub conditions: u64,
    /// Each set of arguments whose values meet in some step or result.
    pub meetings: &'static [u64],
    /// It takes the arguments, the captured numbers, and whether each argument is a number.
    pub forward: &'static Program,
    /// It also takes the gradient of each result, and then whether each has one.
    pub backward: &'static Program,
}

pub enum Term {
    Argument(usize),
    Captured(usize),
    Number(Scalar),
    /// The op of that name, of earlier terms.
    Call(&'static str, &'static [usize]),
}

/// One result.
pub struct Given {
    pub term: usize,
    /// Its place among the outputs of the forward program.
    pub output: usize,
    pub is_bool: bool,
    /// The arguments that give its shape.
    pub uses: u64,
    /// Those that give its dtype.
    pub sources: u64,
    /// Those that its gradient reaches.
    pub flows: u64,
}

pub enum Gradient {
    None,
    /// That of a result, unchanged.
    Seed(usize),
    /// An output of the backward program.
    Output(usize),
}

#[diagnostic::on_unimplemented(
    message = "a formula can capture numbers, but not `{Self}`",
    note = "make a tensor an argument of the formula, and pass it to `call`"
)]
pub trait Number: Into<Scalar> {}

#[diagnostic::do_not_recommend]
impl<T: Into<Scalar>> Number for T {}

#[inline]
pub fn number(x: impl Number) -> Scalar {
    x.into()
}

#[inline]
pub fn truth(holds: bool) -> Scalar {
    holds.into()
}

pub fn unpack<const COUNT: usize>(results: Vec<Tensor>) -> [Tensor; COUNT] {
    results.try_into().unwrap_or_else(|_| unreachable!("a formula gives each of its results"))
}
