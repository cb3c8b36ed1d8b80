//! Activations at their kinks, and the layers `PRelu`, `InstanceNorm` and `Bilinear`.

use crate::support::{assert_close, panic_of};
use railgrad::autograd::grad;
use railgrad::nn::{Bilinear, InstanceNorm, LocalResponseOptions, PRelu};
use railgrad::prelude::*;

#[test]
fn a_kink_has_pytorchs_value_and_slope() {
    type Row = (fn(&Tensor) -> Tensor, [f32; 5], [f32; 5]);
    let rows: [Row; 6] = [
        (|x| x.relu6(), [0.0, 0.0, 0.0, 1.0, 6.0], [0.0, 0.0, 0.0, 1.0, 0.0]),
        (|x| x.hardtanh(-1.0, 1.0), [-1.0, -1.0, 0.0, 1.0, 1.0], [0.0, 0.0, 1.0, 0.0, 0.0]),
        (|x| x.hardshrink(1.0), [-2.0, 0.0, 0.0, 0.0, 6.0], [1.0, 0.0, 0.0, 0.0, 1.0]),
        (|x| x.softshrink(1.0), [-1.0, 0.0, 0.0, 0.0, 5.0], [1.0, 0.0, 0.0, 0.0, 1.0]),
        (|x| x.threshold(0.0, 9.0), [9.0, 9.0, 9.0, 1.0, 6.0], [0.0, 0.0, 0.0, 1.0, 1.0]),
        (|x| PRelu::new(1).forward(x), [-0.5, -0.25, 0.0, 1.0, 6.0], [0.25, 0.25, 0.25, 1.0, 1.0]),
    ];
    for (op, values, slopes) in rows {
        for dtype in [DType::F32, DType::BF16] {
            let x = Tensor::from([-2.0, -1.0, 0.0, 1.0, 6.0]).to_dtype(dtype).with_requires_grad();
            assert_eq!(op(&x).to_vec::<f32>(), values);
            assert_eq!(grad(&op(&x), &[&x])[0].to_vec::<f32>(), slopes);
        }
        assert!(op(&Tensor::from([f32::NAN])).value().is_nan());
    }
}

#[test]
fn clamps_and_thresholds_keep_integers() {
    let x = Tensor::from([-3, 2, 9]);
    assert!(x.relu6().equal(&Tensor::from([0, 2, 6])));
    assert!(x.threshold(2.5, 7.0).equal(&Tensor::from([7, 7, 9])));
    assert_eq!(x.abs().to_dtype(DType::U8).hardtanh(-1.0, 4.0).to_vec::<u8>(), [3, 2, 4]);
}

#[test]
fn an_even_window_of_channels_reaches_further_back() {
    let x = Tensor::from([1.0, 2.0, 3.0]).reshape([1, 3, 1]);
    let options = LocalResponseOptions::new().alpha(2.0).beta(1.0).k(0.0);
    let expected = Tensor::from([1.0, 2.0 / 5.0, 3.0 / 13.0]);
    assert_close(&x.local_response_norm_with(2, options).flatten(), &expected);
}

#[test]
fn instance_norm_tracks_the_means_of_its_samples_statistics() {
    let x = Tensor::from([[[0.0, 2.0]], [[3.0, 7.0]]]);
    assert!(InstanceNorm::new(1).state_dict().is_empty());
    let mut layer = InstanceNorm::new(1).with_affine().with_running_stats().momentum(1.0).eps(0.0);
    let names = ["weight", "bias", "running_mean", "running_var", "num_batches_tracked"];
    assert!(names.iter().all(|&name| layer.state_dict().contains_key(name)));
    assert_eq!(layer.forward(&x).data(), [-1.0, 1.0, -1.0, 1.0]);
    layer.eval();
    assert_close(&layer.forward(&x), &((&x - 3.0) / 5f32.sqrt()));
}

#[test]
fn a_bilinear_layer_sums_over_both_inputs() {
    railgrad::manual_seed(0);
    let layer = Bilinear::new(3, 4, 2).without_bias();
    let x = Tensor::randn([5, 3]);
    let y = Tensor::randn([5, 4]);
    let terms = x.reshape([5, 1, 3, 1]) * layer.weight.get() * y.reshape([5, 1, 1, 4]);
    assert_close(&layer.forward(&x, &y), &terms.sum_dims([2, 3], false));
}

#[test]
fn mistakes_name_the_op_and_the_cause() {
    let x = Tensor::ones([2, 3, 1]);
    for (message, op, cause) in [
        (panic_of(|| x.hardtanh(1.0, -1.0)), "hardtanh", "min <= max"),
        (panic_of(|| x.softshrink(-1.0)), "softshrink", "-1"),
        (panic_of(|| x.celu(0.0)), "celu", "alpha"),
        (panic_of(|| x.prelu(&Tensor::ones([2]))), "prelu", "vector of 3"),
        (panic_of(|| x.instance_norm()), "instance_norm", "one value"),
        (panic_of(|| InstanceNorm::new(2).forward(&x)), "InstanceNorm", "[2, 3, 1]"),
        (panic_of(|| x.local_response_norm(0)), "local_response_norm", "size"),
        (panic_of(|| x.bilinear(&x, &x, None)), "bilinear", "[..., 3]"),
        (panic_of(|| x.pairwise_distance(&Tensor::ones([2, 1]))), "pairwise_distance", "[2, 1]"),
    ] {
        assert!(message.starts_with(&format!("{op}: ")) && message.contains(cause), "{message}");
    }
}
