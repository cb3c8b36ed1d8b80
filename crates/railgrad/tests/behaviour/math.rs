//! Element-wise functions, their operators, and comparing whole tensors.

use crate::support::panic_of;
use railgrad::CloseOptions;
use railgrad::prelude::*;

fn bytes(values: &[i8]) -> Tensor {
    Tensor::from_data(values.to_vec(), [values.len()]).unwrap()
}

#[test]
fn a_huge_angle_is_mended_wherever_it_stands() {
    for at in [0, 17, 99] {
        let mut angles: Vec<f64> = (0..100).map(f64::from).collect();
        angles[at] = 1e30;
        let x = Tensor::from_data(angles.clone(), [100]).unwrap();
        let exact = |f: fn(f64) -> f64| {
            Tensor::from_data(angles.iter().copied().map(f).collect(), [100]).unwrap()
        };
        let options = CloseOptions::new().rtol(1e-15).atol(0.0);
        x.sin().assert_close_with(&exact(f64::sin), options);
        x.cos().assert_close_with(&exact(f64::cos), options);
        x.tan().assert_close_with(&exact(f64::tan), options);
    }
}

#[test]
fn narrow_integers_keep_their_width() {
    let x = bytes(&[-100, 3, -128]);
    (&x << 1).assert_close(&bytes(&[56, 6, 0]));
    (&x << 9).assert_close(&bytes(&[0, 0, 0]));
    (&x >> 9).assert_close(&bytes(&[-1, 0, -1]));
    (&x >> -1).assert_close(&bytes(&[-1, 0, -1]));
    (!&x).assert_close(&bytes(&[99, -4, 127]));
    (&x % 7).assert_close(&bytes(&[5, 3, 5]));
    x.fmod(-1).assert_close(&bytes(&[0, 0, 0]));
    x.square().assert_close(&bytes(&[16, 9, 0]));
    x.round().assert_close(&x);
}

#[test]
fn operators_assign_and_take_numbers_on_the_left() {
    let mut x = Tensor::from([6, -7]);
    x <<= 2;
    x |= 1;
    x ^= 2;
    x >>= 1;
    x &= -2;
    x %= 5;
    x.assert_close(&Tensor::from([2, 1]));
    ((1 << &x) | (7 % &x)).assert_close(&Tensor::from([5, 2]));
}

#[test]
fn a_refused_assignment_names_its_cause_and_changes_nothing() {
    let (mut whole, mut real) = (Tensor::from([6, 7]), Tensor::from([1.5]));
    assert_eq!(panic_of(|| whole %= 0), "remainder: integer division by zero");
    assert_eq!(panic_of(|| whole.fmod(0)), "fmod: integer division by zero");
    assert!(panic_of(|| real &= 1).starts_with("bitwise_and: needs integers or bools"));
    assert!(panic_of(|| whole <<= 0.5).starts_with("bitwise_left_shift: needs integers"));
    assert!(whole.equal(&Tensor::from([6, 7])) && real.equal(&Tensor::from([1.5])));
}

#[test]
fn logic_sees_any_nonzero_as_true() {
    let x = Tensor::from([0.0, -0.0, 0.5, f32::NAN]);
    x.logical_and(256).assert_close(&Tensor::from([false, false, true, true]));
    assert!(Tensor::from([1i64 << 40]).logical_not().equal(&Tensor::from([false])));
}

#[test]
fn equality_needs_the_shape_and_closeness_broadcasts() {
    let (x, nan) = (Tensor::from([1.0, 1.0]), Tensor::from([f32::NAN]));
    assert!(x.equal(&Tensor::from([1, 1])) && !x.equal(&Tensor::from([1.0])));
    assert!(x.allclose(Tensor::from([1.000_001])) && !x.allclose(f64::INFINITY));
    assert!(!nan.equal(&nan) && !nan.allclose(&nan));
    assert!(nan.allclose_with(&nan, CloseOptions::new().equal_nan(true)));
    assert!(panic_of(|| x.allclose_with(1, CloseOptions::new().rtol(-1.0))).contains("rtol is -1"));
}

#[test]
fn a_failed_assertion_says_where_and_by_how_much() {
    let expected = Tensor::from([[1.0, 100.0], [0.5, 4.0]]);
    assert_eq!(
        panic_of(|| Tensor::from([[1.0, 0.75], [101.0, 4.0]]).t().assert_close(&expected)),
        "assert_close: 2 of 4 elements differ\n  \
         largest absolute difference: 1.000e0 at [0, 1], which is 101.0 and should be 100.0 \
         (tolerance 1e-5)\n  \
         largest relative difference: 5.000e-1 at [1, 0], which is 0.75 and should be 0.5 \
         (tolerance 1.3e-6)"
    );
    assert!(panic_of(|| expected.flatten().assert_close(&expected)).contains("shape [4]"));
    assert!(panic_of(|| expected.log().log().assert_close(&expected)).contains("NaN at [1, 0]"));
    let large = Tensor::from([1i64 << 60]);
    assert!(panic_of(|| (&large + 1).assert_close(&large)).contains("1.000e0 at [0]"));
}
