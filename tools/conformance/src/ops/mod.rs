//! How each recorded op is spelled in railgrad, a file for each group.

mod arrange;
mod complex;
mod composed;
mod core;
mod distributions;
#[cfg(feature = "linalg")]
mod factor;
mod image;
mod index;
mod layers;
mod linalg;
mod losses;
mod math;
mod nn;
mod reduce;
mod resampling;
mod special;
mod spectral;
mod statistics;
mod volumes;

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
    special::call,
    statistics::call,
    arrange::call,
    volumes::call,
    resampling::call,
    layers::call,
    losses::call,
    spectral::call,
    complex::call,
    distributions::call,
    #[cfg(feature = "linalg")]
    factor::call,
];

/// The op's outputs, or `None` if no op has that name.
pub fn call(op: &str, arguments: &Arguments) -> Option<Vec<Tensor>> {
    GROUPS.iter().find_map(|call| call(op, arguments))
}
