//! Convolution and pooling in more dims, and patches.

use crate::case::Arguments;
use railgrad::Tensor;

pub fn call(_op: &str, _a: &Arguments) -> Option<Vec<Tensor>> {
    None
}
