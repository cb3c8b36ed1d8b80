//! Further norms, activations and layers.

use crate::case::Arguments;
use railgrad::Tensor;

pub fn call(_op: &str, _a: &Arguments) -> Option<Vec<Tensor>> {
    None
}
