//! Norms across many blocks and layouts, on hard values, and their refusals.

use crate::support::{Cases, assert_matches, panic_of};
use railgrad::nn::{BatchNormOptions, NormOptions};
use railgrad::prelude::*;

fn standard(x: &Tensor, dims: &[usize]) -> Tensor {
    let deviation = x - x.mean_dims(dims, true);
    &deviation / (deviation.square().mean_dims(dims, true) + 1e-5).sqrt()
}

fn channels_last(x: Tensor) -> Tensor {
    x.movedim(1, -1).contiguous().movedim(-1, 1)
}

#[test]
fn norms_of_rows_agree_with_their_formulas() {
    let mut cases = Cases::new(1);
    for (rows, len) in (3..40).map(|len| (5, len)).chain([(3000, 5), (300, 131), (19, 5003)]) {
        let dtype = [DType::F32, DType::F32, DType::F64, DType::F16][cases.below(4)];
        let x = Tensor::randn_with([len, rows], dtype).t() * 10;
        let x = if cases.below(2) == 0 { x } else { x.contiguous() };
        let [weight, bias] = [(); 2].map(|()| Tensor::randn_with([len], dtype));
        let (inputs, new) =
            ([x, weight, bias], |w: &_, b: &_| NormOptions::new().weight(w).bias(b));
        assert_matches(
            inputs.clone(),
            |[x, w, b]| x.layer_norm_with([len], new(w, b)),
            |[x, w, b]| standard(x, &[1]) * w + b,
        );
        assert_matches(
            inputs,
            |[x, w, b]| x.rms_norm_with([len], new(w, b).eps(0.1)),
            |[x, w, b]| x / (x.square().mean_dims(1, true) + 0.1).sqrt() * w + b,
        );
    }
}

#[test]
fn a_norm_too_large_for_the_cache_equals_those_of_its_halves() {
    for len in [1024, 1001] {
        let x = Tensor::randn([3200, len]);
        let halves = [0, 1600].map(|start| x.narrow(0, start, 1600).layer_norm([len]));
        assert!(x.layer_norm([len]).equal(&Tensor::cat(&halves, 0)));
    }
}

#[test]
fn norms_of_channels_agree_with_their_formulas_and_keep_the_layout() {
    let mut cases = Cases::new(2);
    for dims in [[2, 3, 5, 1], [3, 6, 70, 71], [2, 600, 7, 9], [700, 48, 1, 1], [5, 66, 19, 17]] {
        for place in [std::convert::identity, channels_last] {
            let dtype = [DType::F32, DType::F32, DType::F64, DType::BF16][cases.below(4)];
            let x = place(Tensor::randn_with(dims, dtype) + 30);
            assert_eq!(
                x.group_norm(3).movedim(1, -1).is_contiguous(),
                x.movedim(1, -1).is_contiguous()
            );
            let [weight, bias] = [(); 2].map(|()| Tensor::randn_with([dims[1]], dtype));
            let (mean, var) = (Tensor::randn([dims[1]]) + 30, Tensor::rand([dims[1]]) + 0.5);
            let inputs = [x, weight, bias];
            let along = |x: &Tensor| x.to_dtype(DType::F64).reshape([-1, 1, 1]);
            assert_matches(
                inputs.clone(),
                |[x, w, b]| x.group_norm_with(3, NormOptions::new().weight(w).bias(b)),
                |[x, w, b]| {
                    standard(&x.reshape((dims[0], 3, -1)), &[2]).reshape(dims) * along(w) + along(b)
                },
            );
            for training in [true, false] {
                let options = BatchNormOptions::new().running(&mean, &var).training(training);
                let op = |[x, w, b]: &[Tensor; 3]| {
                    let y = x.batch_norm_with(options.clone().weight(w).bias(b)).0;
                    assert_eq!(y.is_contiguous(), x.is_contiguous());
                    y
                };
                assert_matches(inputs.clone(), op, |[x, w, b]| {
                    let by_running = (x - along(&mean)) / (along(&var) + 1e-5).sqrt();
                    (if training { standard(x, &[0, 2, 3]) } else { by_running }) * along(w)
                        + along(b)
                });
            }
        }
    }
}

/// The layer, group and batch norms of one span of values, with `eps`.
fn each_norm(x: &Tensor, eps: f64) -> [Tensor; 3] {
    let options = NormOptions::new().eps(eps);
    [
        x.layer_norm_with(x.shape(), options.clone()),
        x.reshape([1, 1, -1]).group_norm_with(1, options),
        x.unsqueeze(1).batch_norm_with(BatchNormOptions::new().training(true).eps(eps)).0,
    ]
    .map(|y| y.flatten())
}

#[test]
fn a_variance_does_not_cancel() {
    let expected = Tensor::from([-1.341_635, -0.447_212, 0.447_212, 1.341_635]);
    for offset in [1e4, 1.6e7] {
        let x = Tensor::arange(0.0, 4.0, 1.0) + offset;
        each_norm(&x, 1e-5).iter().for_each(|y| y.assert_close(&expected));
    }
    for x in [Tensor::full([2], 14.0), Tensor::full([777], 1234.567), Tensor::full([3], 3e38)] {
        each_norm(&x, 1e-6).iter().for_each(|y| assert_eq!(y.data(), x.zeros_like().data()));
    }
}

#[test]
fn a_variance_neither_overflows_nor_underflows() {
    let sizes = [1e30, 3e38, 1e-30].map(|size| (size, DType::F32));
    for (size, dtype) in
        sizes.into_iter().chain([1e200, 1.7e308, 1e-200].map(|size| (size, DType::F64)))
    {
        let signs = Tensor::from([1.0, 1.0, -1.0, -1.0]).to_dtype(dtype);
        let x = &signs * size;
        each_norm(&x, 0.0).iter().for_each(|y| y.assert_close(&signs));
        x.rms_norm_with([4], NormOptions::new().eps(0.0)).assert_close(&signs);
    }
}

#[test]
fn an_infinity_in_an_rms_norm_zeroes_its_neighbours() {
    let y = Tensor::from([1.0, f32::INFINITY]).rms_norm([2]);
    assert!(y.get(&[0]) == 0.0 && y.get(&[1]).is_nan());
}

#[test]
fn a_result_too_large_for_the_cache_has_the_same_rows() {
    for len in [1024, 1000] {
        let rows = Tensor::randn([2, len]);
        let many = rows.expand([1600, 2, len]).layer_norm([len]);
        assert!(many.equal(&rows.layer_norm([len]).expand(many.shape())));
    }
}

#[test]
fn a_nan_spoils_its_own_row_only() {
    let y = Tensor::from([[1.0, f32::NAN], [1.0, f32::INFINITY], [1.0, 3.0]]).layer_norm([2]);
    assert_eq!(y.isnan().to_vec::<bool>(), [true, true, true, true, false, false]);
}

#[test]
fn arguments_that_do_not_fit_are_named() {
    let (x, three) = (Tensor::ones([1, 3]), Tensor::ones([3]));
    let tracked = three.clone().with_requires_grad();
    for (message, expected) in [
        (panic_of(|| x.layer_norm([2])), "layer_norm: an input of shape [1, 3] does not end in"),
        (panic_of(|| x.to_dtype(DType::I64).rms_norm([3])), "rms_norm: needs floats"),
        (panic_of(|| x.group_norm(0)), "group_norm: the channels of shape [1, 3]"),
        (
            panic_of(|| x.batch_norm(&three, &x)),
            "batch_norm: an input of shape [1, 3] needs a running",
        ),
        (panic_of(|| x.batch_norm(&tracked, &three)), "batch_norm: running statistics have no"),
        (panic_of(|| x.batch_norm_with(BatchNormOptions::new())), "batch_norm: needs running"),
        (panic_of(|| x.normalize(2)), "normalize: dim 2 is out of range"),
        (panic_of(|| x.cosine_similarity(&Tensor::ones([2]), 1)), "cosine_similarity: Cannot"),
    ] {
        assert!(message.starts_with(expected), "{message}");
    }
}
