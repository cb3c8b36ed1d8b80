//! Results and gradients of halves that were lost on the way, although they fit.

use crate::{assert_rows, of, slope};
use railgrad::DType::{self, *};
use railgrad::autograd::{BackwardOptions, grad_with};
use railgrad::nn::GeluApproximation;
use railgrad::prelude::*;

/// The gradient of the sum of `op` times `seed`, by the fused rules or by their recorded twins.
fn gradient(x: Tensor, op: fn(&Tensor) -> Tensor, seed: f64, is_recorded: bool) -> Tensor {
    let x = x.with_requires_grad();
    let total = op(&x).to_dtype(F64).sum() * seed;
    grad_with(&total, &[&x], BackwardOptions::new().create_graph(is_recorded)).remove(0)
}

#[test]
fn the_gradient_of_a_half_is_that_of_f64_rounded() {
    type Row = (DType, &'static [f64], f64, fn(&Tensor) -> Tensor);
    let rows: &[Row] = &[
        (F16, &[-300.0, 300.0], 1.0, |x| x.gelu_with(GeluApproximation::Tanh)),
        (BF16, &[-1e30, 1e30], 1.0, |x| x.gelu_with(GeluApproximation::Tanh)),
        (BF16, &[-1e30, 1e30], 1.0, Tensor::gelu),
        (F16, &[-20.0, 300.0], 1024.0, Tensor::silu),
        (F16, &[-20.0, 300.0], 1024.0, Tensor::softplus),
        (F16, &[300.0], 1024.0, Tensor::atan),
        (F16, &[4.5], 32768.0, Tensor::erf),
        (F16, &[60000.0], 1024.0, Tensor::log10),
        (F16, &[-20.0], 32768.0, Tensor::expm1),
        (F16, &[1e-4], 1.0 / 1024.0, Tensor::rsqrt),
        (F16, &[1e-3], 1.0 / 1024.0, Tensor::reciprocal),
        (F16, &[0.01], 1.0 / 1024.0, |x| x.pow(-2)),
        (F16, &[0.01], 1.0 / 1024.0, |x| x.pow(x.full_like(-2))),
        (F16, &[1e-3], 1.0 / 1024.0, |x| 2.0 / x),
        (F16, &[60000.0], 1024.0, |x| x.atan2(60000)),
        (F16, &[1.0], 1.0, |x| x.hypot(1e5) * 1024),
        (F16, &[0.0], 1.0 / 1024.0, |x| x.full_like(-6e4).lerp(6e4, x)),
        (F16, &[1.0], 1024.0, |x| x.zeros_like().addcmul(x, &x.full_like(1024), 1e-3)),
        (F16, &[0.25], 1.0 / 1024.0, |x| x.full_like(32768).remainder(x)),
        (F16, &[6e4, 6e4], 1.0, Tensor::norm),
        (F16, &[6e4, -6e4], 1.0, Tensor::std),
        (F16, &[6e4, 6e4], 1.0, |x| x.vector_norm(3)),
        (F16, &[300.0, 300.0], 1.0, Tensor::prod),
        (F16, &[1e-4, 1e-4, 6e4], 1024.0, |x| x.cumprod(0).select(0, 2)),
        (F16, &[1e-3], 1024.0, |x| x * of(x.dtype(), &[1024.0, -1023.0])),
        (F16, &[1e-3], 1024.0, |x| {
            x / of(x.dtype(), &[1.0 / 128.0, -1.0 / 64.0, 1.0 / 128.0])
                * of(x.dtype(), &[1.0, 3.75, 1.0])
        }),
        (F16, &[-20.0], 32768.0, Tensor::exp),
        (F16, &[-30.0], 32768.0, Tensor::exp2),
        (F16, &[5.0], 1024.0, Tensor::tanh),
        (F16, &[9.0, -20.0], 32768.0, Tensor::sigmoid),
        (BF16, &[3.0, -4.0], 1.0, Tensor::tanh),
        (BF16, &[5.0, 7.0], 1.0, Tensor::sigmoid),
        (BF16, &[7.0, 0.0], 1.0, |x| x.softmax(0).select(0, 0)),
        (BF16, &[0.06, 9.0, 20.0], 1.0, |x| x.log_softmax(0).select(0, 1)),
        (BF16, &[1.0], 1.0, |x| x.rpow(0.999)),
        (BF16, &[1.0], 1.0, |x| x.lerp(0, 0.999)),
        (BF16, &[256.0], 1.0, |x| x.logaddexp(257)),
    ];
    for is_recorded in [false, true] {
        let wrong = rows.iter().enumerate().filter_map(|(row, &(dtype, values, seed, op))| {
            let x = of(dtype, values);
            let want = gradient(x.to_dtype(F64), op, seed, false).to_dtype(dtype).to_dtype(F64);
            let got = gradient(x, op, seed, is_recorded).to_dtype(F64);
            let is_near = (&got - &want).abs().le(want.abs() * 0.01).all().item::<bool>();
            (!is_near).then(|| format!("row {row}: got {got}, want {want}"))
        });
        assert_eq!(Vec::from_iter(wrong), [""; 0], "recorded: {is_recorded}");
    }
}

#[test]
fn a_number_keeps_its_digits_beside_a_half() {
    let x = of(F16, &[1.0, 7.0]);
    let repeated = Tensor::zeros_with([8], I64);
    let term = 1.0 + 1.0 / 1024.0;
    assert_rows(
        2e-3,
        &[
            (x.floor_divide(0.1), &[9.0, 69.0]),
            (x.remainder(0.1), &[0.1, 0.1]),
            (x.fmod(0.3), &[0.1, 0.1]),
            (of(F16, &[6e4]).floor_divide(-1e5), &[-1.0]),
            (of(BF16, &[256.0]).trunc_divide(257), &[0.0]),
            (of(BF16, &[-8.0]).scatter_add(0, &repeated, term), &[8.0 / 1024.0]),
            (of(BF16, &[-8.0]).index_put(&[&repeated], term, true), &[8.0 / 1024.0]),
            (slope(of(F16, &[2.0]), |x| x.rpow(1.0001)), &[1.0001e-4]),
        ],
    );
}

#[test]
fn a_composed_op_rounds_a_half_once() {
    let large = of(F16, &[1024.0]);
    let small = of(F16, &[1.0 / 1024.0]);
    let low = of(F16, &[-64000.0]);
    let many = large.expand([128]);
    assert_rows(
        0.0,
        &[
            (Tensor::einsum("i,i,i,i->i", &[&large, &large, &small, &small]), &[1.0]),
            (Tensor::einsum("i,j->j", &[&many, &small]), &[128.0]),
            (low.index_add_scaled(0, &Tensor::from([0]), &large, 64), &[1536.0]),
            (large.linear(&of(F16, &[64.0]), Some(&low.squeeze())), &[1536.0]),
        ],
    );
}

#[test]
fn many_gradients_of_a_half_add_up() {
    fn thousand(term: impl Fn() -> Tensor) -> Tensor {
        std::iter::repeat_with(term).take(1000).sum()
    }
    let ops: [fn(&Tensor) -> Tensor; 5] = [
        |x| thousand(|| x + 1),
        |x| thousand(|| x * x.ones_like()),
        |x| thousand(|| x.narrow(0, 1000, 1)),
        |x| thousand(|| x.index_select(0, &Tensor::from([1000]))),
        |x| x.unfold(0, 1000, 1),
    ];
    for (row, op) in ops.into_iter().enumerate() {
        for is_recorded in [false, true] {
            let got = gradient(Tensor::ones_with([2000], BF16), op, 1.0, is_recorded);
            assert_eq!((got.dtype(), got.get(&[1000])), (BF16, 1000.0), "row {row}");
        }
    }
}

#[test]
fn an_iterator_of_halves_sums_without_stalling() {
    let mut terms = vec![of(BF16, &[1.0]); 1000];
    terms.iter().sum::<Tensor>().assert_close(&of(BF16, &[1000.0]));
    terms.push(of(F64, &[0.5]));
    terms.into_iter().sum::<Tensor>().assert_close(&of(F64, &[1000.5]));
}

#[test]
fn half_frequencies_tell_late_positions_apart() {
    let rotary = nn::RotaryEmbedding::from_frequencies(&of(BF16, &[1.0]));
    assert_rows(1e-6, &[(rotary.cos_sin(&Tensor::from([1001])).0, &[1001f64.cos()])]);
}
