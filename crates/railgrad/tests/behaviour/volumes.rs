//! Volumes, indices of maxima, patches and padding modes, against their definitions in simpler ops.

use crate::support::{assert_close, panic_of};
use railgrad::autograd::grad;
use railgrad::nn::{
    AvgPoolOptions, ConvOptions, MaxPoolOptions, MaxUnpoolOptions, PackedConv2d, PatchOptions,
};
use railgrad::prelude::*;
use railgrad::{PadMode, PadOptions};

/// Small whole numbers, whose sums are exact and whose maxima tie.
fn whole<const RANK: usize>(dims: [usize; RANK]) -> Tensor {
    Tensor::randint(-9, 10, dims).to_dtype(DType::F64)
}

fn channels_last(x: &Tensor) -> Tensor {
    x.permute([0, 2, 3, 4, 1]).contiguous().permute([0, 4, 1, 2, 3])
}

/// The windows of a batch of volumes, each flattened into a last dim.
fn windows(x: &Tensor, size: usize, step: usize) -> Tensor {
    let all = x.unfold(2, size, step).unfold(3, size, step).unfold(4, size, step);
    all.reshape([&all.dims()[..5], &[size.pow(3)]].concat())
}

#[test]
fn a_volume_is_convolved_layer_by_layer() {
    let x = whole([2, 3, 5, 6, 7]);
    let weight = whole([4, 3, 2, 3, 3]);
    let got = x.conv3d_with(&weight, None, ConvOptions::new().dilation([2, 1, 1]));
    for layer in 0..3 {
        let term = |tap: usize| x.select(2, layer + 2 * tap).conv2d(&weight.select(2, tap));
        assert_close(&got.select(2, layer), &(term(0) + term(1)));
    }
}

#[test]
fn the_first_largest_voxel_gives_the_index_and_takes_the_gradient() {
    for x in [whole([2, 3, 21, 20, 31]), channels_last(&whole([2, 19, 15, 12, 13]))] {
        let x = x.with_requires_grad();
        let (largest, indices) = x.max_pool3d_with_indices(3, MaxPoolOptions::new().stride(2));
        let (expected, taps) = windows(&x, 3, 2).max_dim(-1, true);
        assert_close(&largest, &expected.squeeze_dims(-1));
        let sizes = &x.dims()[2..];
        let positions = Tensor::arange(0, sizes.iter().product::<usize>() as i64, 1)
            .reshape(sizes)
            .expand(x.dims());
        assert_eq!(
            indices.to_vec::<i64>(),
            windows(&positions, 3, 2).gather(-1, &taps).to_vec::<i64>()
        );
        let [got, expected] = [largest, expected].map(|y| grad(&y.pow(2).sum(), &[&x]));
        assert_close(&got[0], &expected[0]);
    }
}

#[test]
fn adaptive_windows_overlap_where_the_size_does_not_divide() {
    let x = Tensor::from([[1.0, 7.0, 2.0, 3.0, 3.0]]);
    let (largest, indices) = x.adaptive_max_pool1d_with_indices(3);
    assert_eq!(largest.data(), [7.0, 7.0, 3.0]);
    assert_eq!(indices.to_vec::<i64>(), [1, 1, 3]);
    for size in [[7, 5, 4], [50, 1, 9], [0, 2, 2], [2, 2, 0]] {
        let x = whole([2, 3, 40, 30, 30]).with_requires_grad();
        let (largest, indices) = x.adaptive_max_pool3d_with_indices(size);
        let flat = [2, 3, size.iter().product()];
        let gathered = x.reshape([2, 3, 36_000]).gather(2, &indices.reshape(flat));
        assert_close(&largest.reshape(flat), &gathered);
        let [got, expected] = [largest, gathered].map(|y| grad(&y.pow(2).sum(), &[&x]));
        assert_close(&got[0], &expected[0]);
    }
}

#[test]
fn the_mean_of_a_volume_of_integers_is_truncated_once() {
    let x = whole([2, 17, 5, 5, 7]);
    let options = AvgPoolOptions::new().stride(2);
    let sums = windows(&x, 3, 2).sum_dims(-1, false);
    for (options, divisor) in [(options, 27), (options.divisor_override(4), 4)] {
        assert_close(&x.avg_pool3d_with(3, options), &(&sums / divisor));
        let got = x.to_dtype(DType::I64).avg_pool3d_with(3, options);
        assert_close(&got.to_dtype(DType::F64), &(&sums / divisor).trunc());
    }
}

#[test]
fn a_product_with_the_columns_is_a_convolution_or_its_transpose() {
    let x = whole([2, 3, 7, 7]);
    let weight = whole([4, 3, 3, 3]);
    let patches = PatchOptions::new().stride(2).padding(2).dilation([1, 2]);
    let options = ConvOptions::new().stride(2).padding(2).dilation([1, 2]);
    let y = x.conv2d_with(&weight, None, options);
    let matrix = weight.reshape([4, 27]);
    assert_close(&matrix.matmul(&x.im2col_with(3, patches)).reshape(y.dims()), &y);
    let columns = matrix.transpose(0, 1).matmul(&y.reshape([2, 4, -1]));
    assert_close(
        &columns.col2im_with(7, 3, patches),
        &y.conv_transpose2d_with(&weight, None, options),
    );
}

#[test]
fn circular_padding_wraps_what_cropping_leaves() {
    let x = Tensor::from([[1.0, 2.0, 3.0]]);
    let circular = PadOptions::new().mode(PadMode::Circular);
    assert_eq!(x.pad_with([1, 3], circular).data(), [3.0, 1.0, 2.0, 3.0, 1.0, 2.0, 3.0]);
    assert_eq!(x.pad_with([1, -1], circular).data(), [2.0, 1.0, 2.0]);
}

#[test]
fn a_padding_mode_pads_before_the_convolution() {
    let x = whole([2, 3, 5, 6]);
    let plain = ConvOptions::new();
    for mode in [PadMode::Reflect, PadMode::Replicate, PadMode::Circular] {
        for (weight, options, margins) in [
            (whole([4, 3, 3, 3]), plain.padding([2, 1]), [1, 1, 2, 2]),
            (whole([4, 3, 2, 4]), plain.padding_same(), [1, 2, 0, 1]),
            (whole([70, 3, 1, 1]), plain.padding(1), [1; 4]),
        ] {
            let options = options.padding_mode(mode);
            let expected = x.pad_with(margins, PadOptions::new().mode(mode)).conv2d(&weight);
            assert_close(&x.conv2d_with(&weight, None, options), &expected);
            assert_close(&PackedConv2d::new(&weight, None, options).forward(&x), &expected);
        }
    }
}

#[test]
fn the_layers_have_the_shapes_of_pytorchs() {
    let options = ConvOptions::new().groups(2).stride(2);
    let conv = nn::Conv3d::with_options(4, 6, [1, 2, 3], options);
    let transposed = nn::ConvTranspose3d::with_options(6, 4, (1, 2, 3), options);
    assert_eq!(conv.weight.get().dims(), [6, 2, 1, 2, 3]);
    assert_eq!(transposed.weight.get().dims(), [6, 2, 1, 2, 3]);
    let y = nn::BatchNorm::new(6).forward(&conv.forward(&Tensor::randn([2, 4, 3, 4, 5])));
    assert_eq!(transposed.forward(&y).dims(), [2, 4, 3, 4, 5]);
    assert_eq!(nn::ConvTranspose1d::new(2, 3, 4).forward(&Tensor::ones([2, 5])).dims(), [3, 8]);
}

#[test]
fn what_does_not_fit_is_refused_by_name() {
    let x = Tensor::ones([1, 2, 3, 3, 3]);
    let w = Tensor::ones([2, 2, 2, 2, 2]);
    let image = x.select(0, 0);
    let zeros = Tensor::zeros_with(image.dims(), DType::I64);
    let plain = ConvOptions::new();
    let wrapped = plain.padding(4).padding_mode(PadMode::Circular);
    let far = MaxUnpoolOptions::new().output_size(8);
    let huge = PatchOptions::new().padding(i32::MAX as usize);
    for (message, op, cause) in [
        (panic_of(|| x.conv3d_with(&w, None, plain.stride([1, 2]))), "conv3d", "or three"),
        (panic_of(|| x.conv3d_with(&w, None, wrapped)), "conv3d", "more than once"),
        (panic_of(|| x.conv3d_with(&w, None, plain.padding(1 << 30))), "conv3d", "overflows"),
        (panic_of(|| x.conv_transpose3d_with(&w, None, wrapped)), "conv_transpose3d", "Circular"),
        (panic_of(|| image.max_pool2d([1, 1, 1])), "max_pool2d", "or two"),
        (panic_of(|| x.max_pool3d(4)), "max_pool3d", "spans 4"),
        (panic_of(|| x.adaptive_max_pool3d(usize::MAX)), "adaptive_max_pool3d", "overflows"),
        (panic_of(|| x.adaptive_avg_pool3d(usize::MAX)), "adaptive_avg_pool3d", "overflows"),
        (panic_of(|| image.max_unpool2d(&(&zeros + 36), 2)), "max_unpool2d", "36"),
        (panic_of(|| image.max_unpool2d(&(&zeros - 1), 2)), "max_unpool2d", "-1"),
        (panic_of(|| image.max_unpool2d(&image, 2)), "max_unpool2d", "f32"),
        (panic_of(|| image.max_unpool2d_with(&zeros, 2, far)), "max_unpool2d", "size of 8"),
        (panic_of(|| image.im2col(0)), "im2col", "kernel size"),
        (panic_of(|| image.im2col_with(1, huge)), "im2col", "overflows"),
        (panic_of(|| image.select(0, 0).col2im(3, 2)), "col2im", "channels * 4, 4]"),
    ] {
        assert!(message.starts_with(&format!("{op}: ")) && message.contains(cause), "{message}");
    }
}
