//! Convolution, pooling and resizing: known faults, layouts, large inputs and refusals.

use crate::support::panic_of;
use railgrad::autograd::grad;
use railgrad::nn::{
    AvgPoolOptions, ConvOptions, InterpolateOptions, Interpolation, MaxPoolOptions,
};
use railgrad::prelude::*;

/// A tracked tensor of 1, 2, 3 and so on.
fn counting<const RANK: usize>(dims: [usize; RANK]) -> Tensor {
    let values = (1..=dims.iter().product()).map(|value: usize| value as f32).collect();
    Tensor::from_data(values, dims).unwrap().with_requires_grad()
}

fn channels_last(x: &Tensor) -> Tensor {
    x.permute([0, 2, 3, 1]).contiguous().permute([0, 3, 1, 2])
}

#[test]
fn a_transposed_weight_convolves_as_its_copy_would() {
    let (x, w) = (counting([1, 2, 3, 3]), counting([2, 2, 2, 2]));
    let y = x.conv2d(&w.transpose(0, 1));
    assert_eq!(y.data(), [548.0, 600.0, 704.0, 756.0, 788.0, 872.0, 1040.0, 1124.0]);
    let grads = grad(&y, &[&x, &w]);
    assert_eq!(grads[0].data()[..9], [6.0, 14.0, 8.0, 16.0, 36.0, 20.0, 10.0, 22.0, 12.0]);
    assert_eq!(grads[1].data()[4..12], [12.0, 16.0, 24.0, 28.0, 48.0, 52.0, 60.0, 64.0]);
}

/// The result of `op` and both its gradients for `seed`, computed in `dtype`.
fn with_gradients(
    dtype: DType,
    [x, weight, seed]: [&Tensor; 3],
    op: impl Fn(&Tensor, &Tensor) -> Tensor,
) -> [Tensor; 3] {
    let [x, weight] = [x, weight].map(|input| input.to_dtype(dtype).with_requires_grad());
    let y = op(&x, &weight);
    y.backward(Some(seed.to_dtype(dtype)));
    [y, x.grad().unwrap(), weight.grad().unwrap()].map(|result| result.to_dtype(DType::F64))
}

#[test]
fn taps_that_meet_only_padding_add_nothing_and_get_no_gradient() {
    railgrad::manual_seed(1);
    let whole = |dims: &[usize]| (Tensor::rand(dims) * 8).floor() - 4;
    for (size, taps, stride, padding, dilation) in
        [(1, 3, 1, 1, 1), (2, 3, 2, 1, 1), (3, 3, 1, 4, 4), (2, 7, 1, 3, 1), (1, 2, 1, 1, 2)]
    {
        let unpadded = ConvOptions::new().stride(stride).dilation(dilation);
        let op =
            |x: &Tensor, weight: &Tensor| x.conv2d_with(weight, None, unpadded.padding(padding));
        let on_padded = |x: &Tensor, weight: &Tensor| {
            x.pad([padding as i64; 4]).conv2d_with(weight, None, unpadded)
        };
        let x = whole(&[2, 64, size, size]);
        let weight = whole(&[64, 64, taps, taps]);
        let seed = whole(op(&x, &weight).dims());
        let got = with_gradients(DType::F64, [&x, &weight, &seed], op);
        let expected = with_gradients(DType::F64, [&x, &weight, &seed], on_padded);
        for (got, expected) in got.iter().zip(&expected) {
            assert!(got.eq(expected).all().item::<bool>(), "{taps} taps on {size} pixels");
        }
    }
}

#[test]
fn a_bright_pixel_or_sample_changes_no_result_outside_its_windows() {
    railgrad::manual_seed(2);
    let options = ConvOptions::new().padding(1);
    let weight = Tensor::randn([32, 32, 3, 3]);
    let mut image = Tensor::zeros([2, 32, 16, 16]);
    image.slice_assign(s![.., .., 6, 6], 1e6);
    let mut result = image.conv2d_with(&weight, None, options);
    result.slice_assign(s![.., .., 5..8, 5..8], 0);
    assert!(result.eq(0).all().item::<bool>());

    let weight = weight.select(2, 0);
    let mut signal = Tensor::randn([2, 32, 256]);
    let past = |signal: &Tensor| signal.conv1d_with(&weight, None, options).narrow(2, 0, 101);
    let before = past(&signal);
    signal.slice_assign(s![.., .., 102..], 1.5);
    assert!(past(&signal).eq(&before).all().item::<bool>());
}

#[test]
fn nothing_shows_through_a_tap_that_one_filter_or_one_channel_masks() {
    railgrad::manual_seed(0);
    let plain = ConvOptions::new().padding(1);
    for (groups, taps, options) in [(1, 3, plain), (2, 3, plain.groups(2)), (1, 6, plain.stride(2))]
    {
        let size = if taps == 3 { 12 } else { 28 };
        let last = 24 * groups - 1;
        for masks_a_filter in [true, false] {
            let mut weight = Tensor::rand([24 * groups, 24, taps, taps]) + 0.5;
            match masks_a_filter {
                true => weight.slice_assign(s![last, .., 2, 2], 0),
                false => weight.slice_assign(s![last - 23.., 23, 2, 2], 0),
            }
            let op = |x: &Tensor, weight: &Tensor| x.conv2d_with(weight, None, options);
            let mut x = Tensor::rand([1, 24 * groups, size, size]) + 0.5;
            let mut y = op(&x, &weight).ones_like();
            x.slice_assign(s![0, last, 5, 5], 1e9);
            y.slice_assign(s![0, last, 8, 8], 1e9);
            // No gradient comes from the results that see the large pixel, but for the masked one.
            y.slice_assign(s![0, .., ..7, ..7], 0);
            y.slice_assign(s![0, .., 4, 4], 1);
            let transposed =
                |y: &Tensor, weight: &Tensor| y.conv_transpose2d_with(weight, None, options);
            let [got, expected] = [DType::F32, DType::F64].map(|dtype| {
                let forward = with_gradients(dtype, [&x, &weight, &y], op);
                [forward, with_gradients(dtype, [&y, &weight, &x], transposed)].concat()
            });
            for (nth, (got, expected)) in got.iter().zip(&expected).enumerate() {
                let is_close = (got - expected).abs().le(expected * 1e-4).all().item::<bool>();
                assert!(is_close, "result {nth} of {options:?}");
            }
        }
    }
}

#[test]
fn a_pixel_that_is_not_finite_spoils_only_the_results_whose_window_holds_it() {
    for (channels, groups) in [(24, 1), (48, 2), (3, 1), (4, 4)] {
        let options = ConvOptions::new().padding(1).groups(groups);
        let weight = Tensor::ones([channels, channels / groups, 3, 3]);
        for bad in [f32::NAN, f32::INFINITY] {
            let mut x = Tensor::ones([2, channels, 13, 19]);
            x.slice_assign(s![1, 0, 4, 17], bad);
            let mut expected = Tensor::zeros_with(x.shape(), DType::Bool);
            expected.slice_assign(s![1, ..channels / groups, 3..6, 16..19], true);
            for x in [channels_last(&x), x] {
                assert!((!x.conv2d_with(&weight, None, options).isfinite()).equal(&expected));
                assert!(
                    (!x.conv_transpose2d_with(&weight, None, options).isfinite()).equal(&expected)
                );
            }
        }
    }
}

#[test]
fn a_strided_transposed_convolution_has_its_gradients() {
    let (x, w) = (counting([1, 1, 2, 2]), Tensor::ones([1, 1, 3, 3]).with_requires_grad());
    let y = x.conv_transpose2d_with(&w, None, ConvOptions::new().stride(2));
    let grads = grad(&y, &[&x, &w]);
    assert_eq!(
        (y.dims(), grads[0].data(), grads[1].data()),
        (&[1, 1, 5, 5][..], &[9.0; 4][..], &[10.0; 9][..])
    );
}

#[test]
fn an_overhanging_window_counts_in_ceil_mode() {
    let x = counting([1, 1, 1, 5]);
    let y = x.avg_pool2d_with((1, 2), AvgPoolOptions::new().ceil_mode(true));
    assert_eq!(y.data(), [1.5, 3.5, 5.0]);
    assert_eq!(grad(&y, &[&x])[0].data(), [0.5, 0.5, 0.5, 0.5, 1.0]);
    let options = MaxPoolOptions::new().padding(1).ceil_mode(true);
    assert_eq!(counting([1, 1, 5]).max_pool1d_with(2, options).data(), [1.0, 3.0, 5.0]);
    assert_eq!(Tensor::ones([1, 32, 32, 3]).max_pool2d(2).dims(), [1, 32, 16, 1]);
}

#[test]
fn the_gradient_of_a_resize_adds_to_others() {
    let x = counting([1, 1, 2]);
    let doubled = x.interpolate_with(InterpolateOptions::new().scale_factor(2.0));
    assert_eq!(grad(&(doubled.sum() + (3 * &x).sum()), &[&x])[0].data(), [5.0, 5.0]);
}

/// The images are large enough for many tasks, whose edges differ between the two layouts.
#[test]
fn channels_last_images_stay_so_and_give_what_single_channels_do() {
    railgrad::manual_seed(0);
    let ops: [fn(&Tensor) -> Tensor; 6] = [
        |x| x.max_pool2d(2),
        |x| x.max_pool2d_with(3, MaxPoolOptions::new().stride(2).padding(1).dilation([3, 1])),
        |x| x.max_pool2d_with(17, MaxPoolOptions::new().stride(9).ceil_mode(true)),
        |x| x.avg_pool2d_with(3, AvgPoolOptions::new().stride(2).padding(1)),
        |x| x.adaptive_avg_pool2d([5, 7]),
        |x| {
            x.interpolate_with(
                InterpolateOptions::new().size([90, 13]).mode(Interpolation::Bilinear),
            )
        },
    ];
    let x = Tensor::randn([2, 21, 83, 47]).with_requires_grad();
    for op in ops {
        let (together, apart) = (op(&channels_last(&x)), op(&x.reshape([-1, 1, 83, 47])));
        let results = [apart.reshape(together.shape()), together];
        assert!(results[0].is_contiguous() && results[1].strides()[1] == 1);
        assert_eq!(results[0].data(), results[1].data());
        let seed = Tensor::randn(results[0].shape());
        let total = (&results[0] * &seed).sum().value();
        let grads = results.map(|result| grad(&(result * &seed), &[&x]).remove(0));
        assert_eq!(grads[0].data(), grads[1].data());
        // Each op scales with its input, so its gradient gives its value back.
        assert!(((&grads[0] * &x).sum().value() - total).abs() < 0.01);
    }
}

#[test]
fn a_weights_gradient_lies_as_the_weight_does() {
    let (x, weight) = (Tensor::ones([1, 3, 4, 4]), Tensor::ones([5, 3, 2, 2]));
    for weight in [channels_last(&weight), weight].map(Tensor::with_requires_grad) {
        assert_eq!(grad(&x.conv2d(&weight), &[&weight])[0].strides(), weight.strides());
    }
}

#[test]
fn a_window_that_misses_the_image_gives_the_least_value_and_no_gradient() {
    let pool = |x: &Tensor| x.max_pool2d_with(2, MaxPoolOptions::new().padding(1).dilation(3));
    let x = counting([1, 2, 2]);
    assert_eq!(pool(&x).data(), [f32::NEG_INFINITY]);
    assert_eq!(grad(&pool(&x), &[&x])[0].data(), [0.0; 4]);
    assert_eq!(pool(&x.to_dtype(DType::I8)).item::<i8>(), i8::MIN);
}

#[test]
fn blends_of_bytes_are_rounded() {
    let bytes = Tensor::from_data(vec![0u8, 255], [1, 1, 1, 2]).unwrap();
    let options = InterpolateOptions::new().size([1, 4]).mode(Interpolation::Bilinear);
    assert_eq!(bytes.interpolate_with(options).to_vec::<u8>(), [0, 64, 191, 255]);
}

#[test]
fn mistakes_name_the_op_and_the_cause() {
    let (x, w, plain) =
        (Tensor::ones([2, 4, 5, 5]), Tensor::ones([6, 4, 3, 3]), ConvOptions::new());
    let (line, huge) = (x.select(0, 0), i32::MAX as usize);
    for (message, op, cause) in [
        (panic_of(|| x.conv2d_with(&w, None, plain.groups(2))), "conv2d", "takes 8 channels"),
        (panic_of(|| x.conv2d_with(&w, None, plain.groups(0))), "conv2d", "0 groups"),
        (panic_of(|| x.conv2d_with(&w, None, plain.stride(0))), "conv2d", "stride"),
        (panic_of(|| x.conv2d_with(&w, None, plain.dilation(3))), "conv2d", "spans 7"),
        (panic_of(|| x.conv2d_with(&w, None, plain.padding(usize::MAX))), "conv2d", "padding"),
        (panic_of(|| x.conv2d_with(&w, None, plain.padding(huge))), "conv2d", "overflows"),
        (panic_of(|| x.conv2d_with(&w, None, plain.output_padding(1))), "conv2d", "transposed"),
        (panic_of(|| x.conv2d(&w.to_dtype(DType::F64))), "conv2d", "f32 and f64"),
        (panic_of(|| x.gt(0).conv2d(&w.gt(0))), "conv2d", "bool"),
        (panic_of(|| line.conv1d_with(&line, None, plain.stride([1, 2]))), "conv1d", "one value"),
        (panic_of(|| x.conv_transpose2d(&w)), "conv_transpose2d", "takes 6 channels"),
        (panic_of(|| x.max_pool1d(2)), "max_pool1d", "[2, 4, 5, 5]"),
        (panic_of(|| x.max_pool2d(0)), "max_pool2d", "kernel size"),
        (panic_of(|| x.gt(0).avg_pool2d(2)), "avg_pool2d", "bool"),
        (panic_of(|| x.adaptive_avg_pool2d(usize::MAX)), "adaptive_avg_pool2d", "overflows"),
        (panic_of(|| x.interpolate(usize::MAX)), "interpolate", "overflows"),
        (panic_of(|| x.interpolate_with(InterpolateOptions::new())), "interpolate", "exactly one"),
    ] {
        assert!(message.starts_with(&format!("{op}: ")) && message.contains(cause), "{message}");
    }
}

#[test]
fn nearest_resizing_reads_the_input_at_which_each_output_starts() {
    railgrad::manual_seed(0);
    let rows = 18;
    let cols = 21;
    let x = Tensor::randint(0, 256, [2, 3, rows, cols]);
    let stored = x.to_vec::<i64>();
    for [height, width] in [[36, 42], [9, 84], [72, 7], [18, 7], [18, 21]] {
        let pixel = |nth: usize| {
            let plane = nth / (height * width);
            let row = nth / width % height * rows / height;
            stored[(plane * rows + row) * cols + nth % width * cols / width]
        };
        let expected = Vec::from_iter((0..6 * height * width).map(pixel));
        for dtype in [DType::U8, DType::BF16, DType::F64] {
            let x = x.to_dtype(dtype);
            let channels_last = x.permute([0, 2, 3, 1]).contiguous().permute([0, 3, 1, 2]);
            let transposed = x.transpose(2, 3).contiguous().transpose(2, 3);
            for x in [x, channels_last, transposed] {
                assert_eq!(x.interpolate([height, width]).to_vec::<i64>(), expected);
            }
        }
    }
}
