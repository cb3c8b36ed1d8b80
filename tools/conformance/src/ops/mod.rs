//! How each recorded op is spelled in railgrad, a file for each group.

mod composed;
mod core;
mod image;
mod index;
mod linalg;
mod math;
mod nn;
mod reduce;

use crate::case::Arguments;
use railgrad::Tensor;

/// Calls an op if it knows its name.
type Group = fn(&str, &Arguments) -> Option<Vec<Tensor>>;

const GROUPS: &[Group] = &[
    core::call,
    math::call,
    reduce::call,
    index::call,
    linalg::call,
    nn::call,
    image::call,
    composed::call,
];

/// The op's outputs, or `None` if no op has that name.
pub fn call(op: &str, arguments: &Arguments) -> Option<Vec<Tensor>> {
    GROUPS.iter().find_map(|call| call(op, arguments))
}
