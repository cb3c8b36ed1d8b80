//! The paths of `autocast`, which these tests take on any CPU. Without a unit, `bf16` is widened.

use crate::autograd::{checkpoint, grad, with_gain};
use crate::backend::conv::Convolution;
use crate::backend::gemm::mixed::Gain;
use crate::backend::window::Window;
use crate::ops::attention::scaled_dot_product::attention_weights;
use crate::ops::{AttentionOptions, ConvOptions};
use crate::{CloseOptions, DType, Tensor, manual_seed, no_autocast};

fn rounded(x: &Tensor) -> Tensor {
    x.detach().to_dtype(DType::BF16).to_dtype(DType::F32)
}

fn is_close(a: &Tensor, b: &Tensor) -> bool {
    a.allclose_with(b, CloseOptions::new().atol(1e-5 * f64::from(b.abs().max().value())))
}

/// The result and the gradients of `op`, whose forward pass has that `gain`.
fn run(
    gain: Gain,
    inputs: [&Tensor; 2],
    seed: &Tensor,
    op: &dyn Fn(&Tensor, &Tensor) -> Tensor,
) -> Vec<Tensor> {
    let [x, y] = inputs.map(|x| x.detach().with_requires_grad());
    let result = with_gain(gain, || op(&x, &y));
    let mut all = grad(&(&result * seed).sum(), &[&x, &y]);
    all.insert(0, result.detach());
    all
}

/// Checks that the maps that `are_mixed` are those in `f32` on rounded factors, and the rest unchanged.
#[track_caller]
fn check(dims: [&[usize]; 2], are_mixed: [bool; 3], op: impl Fn(&Tensor, &Tensor) -> Tensor) {
    manual_seed(0);
    let [x, y] = dims.map(Tensor::randn);
    let seed = op(&x, &y).randn_like();
    let got = run(Gain::Manifold, [&x, &y], &seed, &op);
    let full = run(Gain::None, [&x, &y], &seed, &op);
    let mixed = run(Gain::None, [&rounded(&x), &rounded(&y)], &rounded(&seed), &op);
    for (nth, is_mixed) in are_mixed.into_iter().enumerate() {
        let closeness = [is_close(&got[nth], &mixed[nth]), is_close(&got[nth], &full[nth])];
        assert_eq!(closeness, [is_mixed, !is_mixed], "map {nth}");
    }
}

#[test]
fn large_products_round_their_factors_and_nothing_else() {
    let bias = Tensor::linspace(0.0, 1.0, 100).slice(crate::s![..;2]);
    check([&[3, 20, 49], &[50, 49]], [true; 3], |x, w| x.linear(w, Some(&bias)));
    check([&[48, 5000], &[48, 5000]], [true; 3], |x, w| x.linear(w, Some(&bias.mean())));
    check([&[2, 50, 64], &[1, 64, 49]], [true; 3], |a, b| a.matmul(&b.expand([2, -1, -1])));
    check([&[4, 64], &[64, 64]], [false; 3], Tensor::matmul);
    check([&[64, 64], &[64, 64]], [false; 3], |a, b| no_autocast(|| a.matmul(b)));
}

#[test]
fn covariances_and_attention_weights_keep_their_digits() {
    check([&[64, 64], &[64, 64]], [false; 3], |a, b| (a * b).cov());
    check([&[1, 1, 64, 64], &[1, 1, 64, 64]], [false; 3], |q, k| {
        attention_weights([q, k, k], &AttentionOptions::new()).unwrap()
    });
}

#[cfg(feature = "linalg")]
#[test]
fn a_multivariate_normal_keeps_its_digits() {
    use crate::distributions::{MultivariateNormal, Reparameterized};
    let lower = Tensor::rand([64, 64]).tril(0) + Tensor::eye(64);
    let normal = MultivariateNormal::from_scale_tril(&Tensor::zeros([64]), &lower);
    let results = || {
        manual_seed(0);
        Tensor::cat(&[normal.rsample([64]), normal.covariance_matrix()], 0)
    };
    assert!(with_gain(Gain::Manifold, results).equal(&results()));
}

#[test]
fn a_checkpoint_replays_in_the_precision_of_its_first_run() {
    manual_seed(0);
    let [x, y, seed] = [[64, 64]; 3].map(Tensor::randn);
    let op = |inputs: &[Tensor]| inputs[0].matmul(&inputs[1]).sin();
    let plain = run(Gain::Manifold, [&x, &y], &seed, &|x, y| op(&[x.clone(), y.clone()]));
    let replayed = run(Gain::Manifold, [&x, &y], &seed, &|x, y| checkpoint(op, &[x, y]));
    assert!(plain.iter().zip(&replayed).all(|(a, b)| a.equal(b)));
}

#[test]
fn convolutions_round_their_factors() {
    let bias = Tensor::linspace(0.0, 1.0, 48);
    let padded = ConvOptions::new().padding([1, 0]);
    let conv = |options| {
        let bias = bias.clone();
        move |x: &Tensor, w: &Tensor| x.conv2d_with(w, Some(&bias), options)
    };
    check([&[9, 20, 40, 33], &[48, 20, 3, 2]], [true; 3], conv(padded));
    check([&[2, 50, 6, 5], &[48, 50, 1, 1]], [true; 3], conv(ConvOptions::new()));
    check([&[3, 7, 12, 10], &[48, 7, 3, 3]], [true, false, true], conv(padded.stride(2)));
    check([&[3, 7, 12, 10], &[48, 7, 3, 3]], [false; 3], conv(padded.dilation(2)));
    check([&[2, 30, 40], &[48, 30, 2]], [true; 3], |x, w| {
        x.conv1d_with(w, None, ConvOptions::new().padding_same())
    });
    check([&[1, 4, 5, 6, 7], &[48, 4, 2, 3, 3]], [true; 3], Tensor::conv3d);
    check([&[2, 48, 5, 6], &[48, 8, 3, 3]], [true; 3], Tensor::conv_transpose2d);
}

#[test]
fn a_volume_whose_windows_would_fill_the_memory_stays_in_f32() {
    let weight = Tensor::ones([48, 48, 3, 3, 3]);
    let suits = |side: usize, padding: usize| {
        let slide = Window { taps: 3, stride: 1, padding, dilation: 1 }.over(side, false).unwrap();
        let convolution = Convolution::new([slide; 3], 1, weight.array());
        convolution.suits_mixed(Gain::Manifold, 1, weight.dims())
    };
    assert_eq!([suits(16, 1), suits(128, 1), suits(16, 1 << 28)], [true, false, false]);
}
