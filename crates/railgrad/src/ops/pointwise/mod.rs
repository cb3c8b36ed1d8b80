//! Functions of single elements, on broadcast operands.

pub(crate) mod activation;
mod arithmetic;
pub(crate) mod close;
mod compare;
mod logic;
mod numeric;
mod operators;
mod piecewise;
pub(crate) mod special;
mod squash;
mod transcendental;
pub(crate) mod unary;
