//! Anomaly mode names the op and the line of the first NaN or infinity.

use crate::support::panic_of;
use railgrad::autograd::*;
use railgrad::prelude::*;

#[track_caller]
fn assert_names(text: &str, op: &str, line: u32, what: &str) {
    let place = format!("{}:{line}:", file!());
    assert!(text.contains(op) && text.contains(&place) && text.contains(what), "{text}");
}

#[test]
fn forward_ops_are_named_whether_tracked_or_not() {
    for dtype in [DType::F16, DType::F32, DType::F64] {
        for tracked in [false, true] {
            let mut x = Tensor::from([[1.0, -1.0], [0.0, 2.0]]).to_dtype(dtype).t();
            x.set_requires_grad(tracked);
            let caught = |op: fn(&Tensor) -> Tensor| panic_of(|| detect_anomaly(|| op(&x).exp()));
            assert_names(&caught(|x| x.sqrt()), "sqrt:", line!(), "gave NaN");
            assert_names(&caught(|x| -1 / (x * 1)), "div:", line!(), "gave an infinity");
            assert!(x.sqrt().sum().value().is_nan());
        }
    }
    let data = Tensor::from([f32::NAN]);
    assert_names(&panic_of(|| detect_anomaly(|| &data + 1)), "add:", line!(), "held already");
}

#[test]
fn a_mask_of_infinities_passes_until_it_makes_nan() {
    let x = Tensor::from([1.0, 0.0]).with_requires_grad();
    let masked = |limit: f64| x.gt(limit).where_cond(&x, f64::NEG_INFINITY) * 2;
    detect_anomaly(|| masked(0.5).softmax(0).pow(2).sum().backward(None));
    let (text, line) = (panic_of(|| detect_anomaly(|| masked(5.0).softmax(0))), line!());
    assert_names(&text, "softmax", line, "NaN");
}

#[test]
fn backward_names_the_forward_line() {
    let x = Tensor::from([0.0, 4.0]).with_requires_grad();
    let (y, line) = (x.sqrt(), line!());
    let text = panic_of(|| detect_anomaly(|| (y + 1).sum().backward(None)));
    assert_names(&text, "the derivative of `sqrt`", line, "an infinity for input 0");

    let (y, line) = (checkpoint(|x| x[0].sqrt() * 0.0, &[&x]), line!());
    assert_names(&panic_of(|| detect_anomaly(|| grad(&y, &[&x]))), "`sqrt`", line, "NaN");

    let (y, line, seed) = (x.exp(), line!(), Tensor::full([2], f32::NAN));
    let text = panic_of(|| detect_anomaly(|| y.backward(Some(seed))));
    assert_names(&text, "reached `exp`", line, "NaN");
}

#[test]
fn a_second_derivative_names_the_line_of_the_first_op() {
    let x = Tensor::from([0.0]).with_requires_grad();
    let (y, line) = (x.pow(1.5), line!());
    let slope = detect_anomaly(|| grad_with(&y, &[&x], BackwardOptions::new().create_graph(true)));
    assert_names(
        &panic_of(|| detect_anomaly(|| grad(&slope[0], &[&x]))),
        "`pow`",
        line,
        "infinity",
    );
}
