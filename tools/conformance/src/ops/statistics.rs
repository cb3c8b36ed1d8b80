//! Order statistics, counting, covariance and distances.

use crate::case::Arguments;
use railgrad::Tensor;

pub fn call(_op: &str, _a: &Arguments) -> Option<Vec<Tensor>> {
    None
}
