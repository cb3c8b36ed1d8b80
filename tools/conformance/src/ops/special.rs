//! Special functions, and other element-wise ops.

use crate::case::Arguments;
use railgrad::Tensor;

pub fn call(_op: &str, _a: &Arguments) -> Option<Vec<Tensor>> {
    None
}
