//! Special functions in their tails and at their limits, and functions of how numbers are made.

use crate::support::panic_of;
use railgrad::autograd::grad;
use railgrad::{DType, Tensor, special};

const INF: f32 = f32::INFINITY;

fn value_and_slope(function: fn(&Tensor) -> Tensor, x: f64, dtype: DType) -> [f64; 2] {
    let x = Tensor::full_with([], x, dtype).with_requires_grad();
    let y = function(&x);
    [y.item(), grad(&y, &[&x])[0].item()]
}

#[test]
fn tails_and_their_gradients_keep_their_digits() {
    type Row = (fn(&Tensor) -> Tensor, f64, [f64; 2]);
    // The values are mpmath's.
    let rows: [Row; 8] = [
        (special::log_ndtr, -40.0, [-804.6084420137538, 40.02496884720726]),
        (special::log_ndtr, -1000000.0, [-500000000014.73444, 1000000.000001]),
        (special::erfcx, 30.0, [0.01879588886141675, -0.0006258354105074841]),
        (special::erfcx, 1000000.0, [5.641895835474742e-07, -5.6418958354691e-13]),
        (Tensor::digamma, -1000.25, [10.050097693066705, 19.738209551699786]),
        (special::i0e, 1000.0, [0.012617240455891257, -6.310198962627116e-06]),
        (Tensor::sinc, 0.000244140625, [0.9999999019542921, -0.0008031904150786087]),
        (special::ndtri, 1e-300, [-37.0470962993612, 2.697304465042612e298]),
    ];
    for (function, x, expected) in rows {
        for (dtype, tolerance) in [(DType::F32, 2e-6), (DType::F64, 1e-11)] {
            if dtype == DType::F32 && x as f32 == 0.0 {
                continue;
            }
            for (got, expected) in value_and_slope(function, x, dtype).into_iter().zip(expected) {
                assert!((got / expected - 1.0).abs() < tolerance, "{got} at {x}, not {expected}");
            }
        }
    }
}

#[test]
fn limits_are_exact() {
    assert_eq!(
        Tensor::from([1.0, 2.0, 0.0, -3.0, -INF]).lgamma().data(),
        [0.0, 0.0, INF, INF, INF]
    );
    assert_eq!(Tensor::from([0.0, -0.0, INF]).digamma().data(), [-INF, INF, INF]);
    assert_eq!(Tensor::from([-INF, 0.0, INF]).erfc().data(), [2.0, 1.0, 0.0]);
    assert_eq!(special::ndtri(&Tensor::from([0.0, 0.5, 1.0])).data(), [-INF, 0.0, INF]);
    assert_eq!(Tensor::from([0.0, 1.0, -7.0]).sinc().data(), [1.0, 0.0, 0.0]);
    assert_eq!(Tensor::from([3.0, -INF, INF]).logaddexp2(-INF).data(), [3.0, -INF, INF]);
    assert_eq!(value_and_slope(special::log_ndtr, 50.0, DType::F32), [0.0, 0.0]);
}

#[test]
fn a_zero_factor_hides_the_logarithm_and_its_gradient() {
    let x = Tensor::from([0.0, 0.0, 2.0]).with_requires_grad();
    let y = Tensor::from([0.0, -1.0, 1.0]).with_requires_grad();
    let product = x.xlogy(&y);
    assert_eq!(product.data(), [0.0; 3]);
    let grads = grad(&product.sum(), &[&x, &y]);
    assert_eq!([grads[0].data(), grads[1].data()], [[0.0; 3], [0.0, 0.0, 2.0]]);
    assert!(x.xlogy(f64::NAN).isnan().all().item::<bool>());
}

#[test]
fn a_number_beats_nan_and_takes_the_gradient() {
    let a = Tensor::from([f32::NAN, 1.0, 2.0]).with_requires_grad();
    let b = Tensor::from([5.0, f32::NAN, 2.0]);
    assert_eq!([a.fmax(&b).data(), a.fmin(&b).data()], [[5.0, 1.0, 2.0]; 2]);
    assert_eq!(grad(&a.fmax(&b).sum(), &[&a])[0].data(), [0.0, 1.0, 0.5]);
}

#[test]
fn neighbours_are_those_of_the_dtype() {
    let x = Tensor::from([0.0, 1.0, -1.0, f32::MAX]);
    let above = [0.0, 1.0, -1.0, f32::MAX].map(f32::next_up);
    assert_eq!(x.nextafter(1e300).data(), above);
    assert_eq!(Tensor::from(1.0).to_dtype(DType::BF16).nextafter(2).item::<f64>(), 1.0078125);
}

#[test]
fn divisors_and_multiples_are_not_negative() {
    let a = Tensor::from([12, -12, 0, 0, 7]);
    let b = Tensor::from([18, 18, -5, 0, 13]);
    assert_eq!(a.gcd(&b).to_vec::<i64>(), [6, 6, 5, 0, 1]);
    assert_eq!(a.lcm(&b).to_vec::<i64>(), [36, 36, 0, 0, 91]);
}

#[test]
fn bad_arguments_are_refused_by_name() {
    let x = Tensor::ones([2]);
    assert!(panic_of(|| x.gcd(2)).starts_with("gcd: needs integers"));
    assert!(panic_of(|| x.logit_with(-0.1)).starts_with("logit: eps"));
    assert!(panic_of(|| x.heaviside(Tensor::ones([3]))).starts_with("heaviside"));
    assert!(panic_of(|| special::multigammaln(&x, 0)).starts_with("multigammaln"));
}
