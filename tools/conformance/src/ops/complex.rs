//! Complex arithmetic. The corpus holds complex numbers as real pairs.

use crate::case::Arguments;
use railgrad::Tensor;

pub fn call(op: &str, a: &Arguments) -> Option<Vec<Tensor>> {
    let z = || a.tensor("input").view_as_complex();
    let other = || a.tensor("other").view_as_complex();
    let result = match op {
        "complex_abs" => return Some(vec![z().abs()]),
        "complex_angle" => return Some(vec![z().angle()]),
        "complex_add" => z() + other(),
        "complex_mul" => z() * other(),
        "complex_mul_real" => z() * a.tensor("other"),
        "complex_div" => z() / other(),
        "complex_matmul" => z().matmul(&other()),
        "complex_sum" => z().sum_dims(a.dims("dim"), a.flag("keepdim")),
        "complex_conj" => z().conj(),
        "complex_exp" => z().exp(),
        "complex_log" => z().log(),
        "complex_sqrt" => z().sqrt(),
        // PyTorch has a `complex32` for halves, which give `c64` here.
        "polar" => {
            let pairs = Tensor::polar(a.tensor("abs"), a.tensor("angle")).view_as_real();
            return Some(vec![pairs.to_dtype(a.tensor("abs").dtype())]);
        }
        _ => return None,
    };
    Some(vec![result.view_as_real()])
}
