//! Complex tensors: their dtypes, their memory, their edge cases and what refuses them.

use crate::support::panic_of;
use railgrad::autograd::{detect_anomaly, gradcheck, jacobian};
use railgrad::prelude::*;
use railgrad::{CloseOptions, Complex};
use std::f64::consts::PI;

type C64 = Complex<f32>;
type C128 = Complex<f64>;

fn wide(parts: &[(f64, f64)]) -> Tensor {
    let values = parts.iter().map(|&(re, im)| C128::new(re, im));
    Tensor::from_data(values.collect(), [parts.len()]).unwrap()
}

fn narrow(parts: &[(f64, f64)]) -> Tensor {
    wide(parts).to_dtype(DType::C64)
}

#[track_caller]
fn assert_within(got: &Tensor, expected: &Tensor, rtol: f64) {
    got.assert_close_with(expected, CloseOptions::new().rtol(rtol).atol(0.0));
}

#[test]
fn promotion_keeps_the_precision_of_the_higher_rank() {
    let of = |dtype| Tensor::ones_with([1], dtype);
    let single = |dtype| Tensor::ones_with([], dtype);
    let cases = [
        (of(DType::F64) * of(DType::C64), DType::C128),
        (of(DType::I64) + of(DType::C64), DType::C64),
        (of(DType::BF16) - of(DType::C64), DType::C64),
        (of(DType::C64) * single(DType::F64), DType::C64),
        (of(DType::F32) * single(DType::C128), DType::C64),
        (of(DType::F64) * single(DType::C64), DType::C128),
        (of(DType::I32) * single(DType::C128), DType::C128),
        (of(DType::F64) * C64::I, DType::C128),
        (of(DType::U8) / C128::I, DType::C64),
        (Tensor::full([1], C128::I), DType::C64),
        (Tensor::from([C64::I]), DType::C64),
    ];
    for (row, (result, dtype)) in cases.into_iter().enumerate() {
        assert_eq!(result.dtype(), dtype, "row {row}");
    }
    assert_within(&(narrow(&[(1e-30, 0.0)]) * C128::new(0.0, 1e50)), &narrow(&[(0.0, 1e20)]), 1e-6);
}

#[test]
fn pairs_are_viewed_where_they_lie_and_copied_elsewhere() {
    let floats = Tensor::arange(0.0, 13.0, 1.0);
    for (start, is_shared) in [(0, true), (1, false)] {
        let pairs = floats.narrow(0, start, 12).reshape([2, 3, 2]).transpose(0, 1);
        let z = pairs.view_as_complex();
        assert_eq!(z.as_ptr() == pairs.as_ptr(), is_shared);
        assert!(z.view_as_real().equal(&pairs) && z.imag().equal(&pairs.select(-1, 1)));
        assert_eq!(z.real().as_ptr(), z.as_ptr());
    }
    assert_eq!(Tensor::zeros([0, 2]).view_as_complex().view_as_real().dims(), [0, 2]);
}

#[test]
fn a_write_never_shows_through_the_other_dtype() {
    let mut pairs = Tensor::from([[1.0, 2.0]]);
    let mut z = pairs.view_as_complex();
    let seen = z.view_as_real();
    pairs += 1.0;
    z *= C64::I;
    z.set(&[0], z.item::<C64>() * 2.0);
    assert_eq!(z.into_vec::<C64>(), [C64::new(-4.0, 2.0)]);
    assert_eq!([pairs.data(), seen.data()], [[2.0, 3.0], [1.0, 2.0]]);

    let odd = Tensor::from(vec![1.0, 2.0, 3.0]).narrow(0, 0, 2).view_as_complex();
    assert_eq!(odd.into_vec::<C64>(), [C64::new(1.0, 2.0)]);
}

#[test]
fn functions_agree_with_those_of_single_numbers() {
    type Row = (fn(&Tensor) -> Tensor, fn(C128) -> C128);
    let rows: [Row; 17] = [
        (Tensor::exp, C128::exp),
        (Tensor::log, C128::ln),
        (Tensor::log2, C128::log2),
        (Tensor::log10, C128::log10),
        (Tensor::sqrt, C128::sqrt),
        (Tensor::rsqrt, |z| z.sqrt().inv()),
        (Tensor::reciprocal, |z| z.inv()),
        (Tensor::square, |z| z * z),
        (Tensor::sgn, |z| z / z.norm()),
        (Tensor::sin, C128::sin),
        (Tensor::cos, C128::cos),
        (Tensor::tan, C128::tan),
        (Tensor::sinh, C128::sinh),
        (Tensor::cosh, C128::cosh),
        (Tensor::tanh, C128::tanh),
        (|z| z.pow(-3), |z| z.powi(-3)),
        (|z| z.pow(C64::new(0.5, 1.5)), |z| z.powc(C128::new(0.5, 1.5))),
    ];
    railgrad::manual_seed(3);
    let single = Tensor::randn_with([7, 11], DType::C64).t() * 2;
    let double = single.to_dtype(DType::C128);
    for (op, naive) in rows {
        let expected = double.map(naive);
        assert_within(&op(&double), &expected, 1e-13);
        assert_within(&op(&single), &expected.to_dtype(DType::C64), 1e-6);
    }
}

#[test]
fn nothing_overflows_or_underflows_on_the_way() {
    for (make, large, small) in [(narrow as fn(&[_]) -> _, 3e38, 1e-42), (wide, 1.7e308, 1e-318)] {
        for size in [large, small] {
            let z = make(&[(size, size)]);
            assert_within(&(&z / make(&[(size, -size)])), &make(&[(0.0, 1.0)]), 1e-6);
            assert_within(&z.sgn(), &make(&[(0.5f64.sqrt(), 0.5f64.sqrt())]), 1e-6);
            let size: f64 = z.real().item();
            assert_within(&z.log(), &make(&[(size.ln() + 2f64.ln() / 2.0, PI / 4.0)]), 1e-6);
            let root = C128::new(1.0, 1.0).sqrt() * size.sqrt();
            assert_within(&z.sqrt(), &make(&[(root.re, root.im)]), 1e-6);
        }
        let length: f64 = make(&[(large * 0.3, large * 0.4)]).abs().item();
        assert!((length / large - 0.5).abs() < 1e-6);
    }
    assert!(narrow(&[(89.0, PI / 4.0)]).exp().isfinite().item::<bool>());
    assert_within(&wide(&[(1.0, 1e-10)]).log().real(), &wide(&[(5e-21, 0.0)]).real(), 1e-15);
    assert_eq!(wide(&[(1e4, 1.0)]).tanh().item::<C128>(), C128::ONE);
}

#[test]
fn the_sign_of_a_zero_picks_the_side_of_a_cut() {
    let z = wide(&[(-4.0, 0.0), (-4.0, -0.0)]);
    assert_eq!(z.angle().to_vec::<f64>(), [PI, -PI]);
    assert_eq!(z.log().imag().to_vec::<f64>(), [PI, -PI]);
    assert!(z.sqrt().equal(&wide(&[(0.0, 2.0), (0.0, -2.0)])));
    assert_eq!(Tensor::from([-2, 0, 3]).angle().data(), [PI as f32, 0.0, 0.0]);
}

#[test]
fn gradients_follow_the_conjugate_convention() {
    let z = wide(&[(3.0, 4.0), (0.0, 0.0)]).with_requires_grad();
    (z.abs() + z.angle() * 25 + z.sgn().abs()).sum().backward(None);
    assert_within(&z.grad().unwrap(), &wide(&[(0.6 - 4.0, 0.8 + 3.0), (0.0, 0.0)]), 1e-15);

    let x = Tensor::from([2.0]).with_requires_grad();
    let product = &x * C64::new(3.0, 5.0);
    assert!(panic_of(|| product.backward(None)).starts_with("backward: a loss must be real"));
    product.backward(Some(Tensor::from([C64::I])));
    assert_eq!(x.grad().unwrap().data(), [5.0]);

    assert!(gradcheck(|z| z[0].exp() * z[0].conj(), &[&z]).is_ok());
    assert!(gradcheck(|z| &z[0] + z[0].conj().detach() - z[0].detach(), &[&z]).is_err());
}

#[test]
fn products_and_sums_agree_with_those_of_the_parts() {
    railgrad::manual_seed(4);
    for (m, k, n) in [(1, 1, 1), (5, 0, 3), (0, 4, 2), (33, 70, 1), (1, 70, 33), (40, 50, 60)] {
        let a = Tensor::randn_with([2, 1, m, k], DType::C128);
        let b = Tensor::randn_with([3, n, k], DType::C128).transpose(1, 2);
        let real = a.real().matmul(&b.real()) - a.imag().matmul(&b.imag());
        let imag = a.real().matmul(&b.imag()) + a.imag().matmul(&b.real());
        let expected = Tensor::complex(&real, &imag);
        a.matmul(&b).assert_close(&expected);
        Tensor::einsum("xymk,ykn->xymn", &[&a, &b]).assert_close(&expected);
        let sums = [real, imag].map(|part| part.sum_dims([0, 2], false));
        expected.sum_dims([0, 2], false).assert_close(&Tensor::complex(&sums[0], &sums[1]));
    }
}

#[test]
fn elements_are_compared_and_classified_by_both_parts() {
    let z = narrow(&[(1.0, 0.0), (1.0, 2.0), (0.0, f64::NAN), (f64::INFINITY, 0.0), (0.0, 0.0)]);
    let marks = |x: Tensor| x.to_vec::<u8>();
    assert_eq!(marks(z.eq(1)), [1, 0, 0, 0, 0]);
    assert_eq!(marks(z.ne(C64::new(1.0, 2.0))), [1, 0, 1, 1, 1]);
    assert_eq!(marks(z.isnan()), [0, 0, 1, 0, 0]);
    assert_eq!(marks(z.isinf()), [0, 0, 0, 1, 0]);
    assert_eq!(marks(z.isfinite()), [1, 1, 0, 0, 1]);
    assert_eq!(marks(z.isclose(&z)), [1, 1, 0, 1, 1]);
    assert_eq!(marks(z.to_dtype(DType::Bool)), [1, 1, 1, 1, 0]);
    assert_eq!(marks(Tensor::from([1, 2]).eq(C64::ONE)), [1, 0]);
    let report = panic_of(|| narrow(&[(1.0, 2.0)]).assert_close(&narrow(&[(1.0, 3.0)])));
    assert!(report.contains("which is 1+2i and should be 1+3i"), "{report}");
    assert!(panic_of(|| detect_anomaly(|| narrow(&[(0.0, 0.0)]).log())).contains("an infinity"));
}

#[test]
fn normal_draws_share_their_variance_between_the_parts() {
    railgrad::manual_seed(5);
    let normal = Tensor::randn_with([20_000], DType::C64).view_as_real();
    assert!(normal.var_dims(0, false).allclose_with(0.5, CloseOptions::new().atol(0.02)));
    let uniform = Tensor::rand_with([20_000], DType::C128);
    assert!(uniform.mean().allclose_with(C64::new(0.5, 0.5), CloseOptions::new().atol(0.01)));
}

#[test]
fn they_print_as_in_pytorch() {
    let z = narrow(&[(1.0, 2.5), (-10.0, -0.25)]);
    assert_eq!(z.to_string(), "tensor([  1.+2.5000j, -10.-0.2500j], dtype=c64)");
}

#[test]
fn no_imaginary_part_is_dropped_without_a_word() {
    let z = narrow(&[(1.0, 2.0)]);
    let x = || Tensor::from([1.0]);
    let refusals = [
        ("to_dtype", panic_of(|| z.to_dtype(DType::F32))),
        ("to_vec", panic_of(|| z.to_vec::<f64>())),
        ("data", panic_of(|| z.data().len())),
        ("item", panic_of(|| z.item::<f32>())),
        ("get", panic_of(|| z.get(&[0]))),
        ("iter_values", panic_of(|| z.iter_values().count())),
        ("relu", panic_of(|| z.relu())),
        ("lt", panic_of(|| z.lt(0))),
        ("max", panic_of(|| z.max())),
        ("clamp_min", panic_of(|| x().clamp_min(C64::I))),
        ("arange", panic_of(|| Tensor::arange(0, C64::I, 1))),
        ("jacobian", panic_of(|| jacobian(|x| x * C64::I, &x()))),
        ("Param", panic_of(|| nn::Param::new(z.clone()))),
    ];
    for (op, message) in refusals {
        assert!(message.starts_with(&format!("{op}: ")) && message.contains("real`"), "{message}");
    }
    assert!(
        panic_of(|| x().fill(C64::I)).starts_with("fill: the number 0.0+1.0i does not fit f32")
    );
    let mask = Tensor::from([true]);
    assert!(panic_of(|| x().masked_fill(&mask, C64::I)).contains("does not fit f32"));
    let mut target = x();
    assert!(panic_of(|| target += &z).contains("cannot be written into a tensor of f32"));
}
