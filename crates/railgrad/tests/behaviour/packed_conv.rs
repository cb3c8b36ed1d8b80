//! The packed convolutions against their ops, and separate ones for the epilogue.

use crate::support::{assert_close, assert_matches, panic_of};
use railgrad::nn::{Activation, ConvOptions, Epilogue};
use railgrad::nn::{PackedConv1d, PackedConv2d, PackedConvTranspose1d, PackedConvTranspose2d};
use railgrad::{DType, ErrorKind, Tensor, no_grad, s};

/// The shape of a weight, its input's channels, and options: between them, every algorithm.
fn layers() -> [([usize; 4], usize, ConvOptions); 11] {
    let plain = ConvOptions::new();
    [
        ([70, 24, 3, 3], 24, plain.padding(1)),
        ([70, 3, 7, 7], 3, plain.stride(2).padding(3)),
        ([136, 2, 2, 3], 4, plain.groups(2).dilation([2, 1]).padding_same()),
        ([20, 1, 3, 3], 20, plain.groups(20).padding(1)),
        ([20, 1, 5, 5], 20, plain.groups(20).stride([1, 2])),
        ([1, 5, 3, 3], 5, plain),
        ([3, 5, 1, 1], 5, plain),
        ([270, 5, 1, 1], 5, plain),
        ([70, 5, 1, 1], 5, plain.stride(2)),
        ([70, 0, 3, 3], 0, plain),
        ([70, 0, 1, 1], 0, plain),
    ]
}

#[test]
fn it_is_conv2d_for_any_options_dtype_and_layout() {
    railgrad::manual_seed(1);
    for dtype in [DType::F32, DType::F64, DType::F16, DType::BF16] {
        for (dims, channels, options) in layers() {
            let random = |dims: &[usize]| Tensor::randn(dims).to_dtype(dtype);
            let weight = random(&dims).movedim(0, 3).contiguous().movedim(3, 0);
            let bias = random(&[dims[0], 2]).select(1, 1);
            let layer = PackedConv2d::new(&weight, Some(&bias), options);
            assert_eq!((layer.inputs(), layer.outputs()), (channels, dims[0]));
            assert_eq!((layer.dtype(), layer.weight().dims()), (dtype, &dims[..]));
            assert_eq!(layer.weight().to_vec::<f64>(), weight.to_vec::<f64>());
            let inputs = [
                random(&[2, channels, 17, 16]),
                random(&[2, 7, 8, channels]).movedim(3, 1),
                random(&[channels, 9, 8]).transpose(1, 2),
                random(&[1, channels, 7, 1]).expand([2, channels, 7, 9]),
                random(&[0, channels, 17, 16]),
            ];
            for x in inputs {
                let expected = x.conv2d_with(&weight, Some(&bias), options);
                assert_close(&layer.forward(&x), &expected);
                for residual in [expected.randn_like(), random(&[]).expand(expected.dims())] {
                    let epilogue = Epilogue::new().residual(&residual).activation(Activation::Relu);
                    assert_close(&layer.forward_with(&x, epilogue), &(&expected + residual).relu());
                }
            }
        }
    }
}

#[test]
fn gradients_reach_the_input_and_the_residual() {
    railgrad::manual_seed(2);
    let wide = |x: &Tensor| x.to_dtype(DType::F64);
    for (dims, channels, options) in layers().into_iter().filter(|layer| layer.1 > 0) {
        let weight = Tensor::randn(dims) * 0.2;
        let bias = Tensor::randn([dims[0]]);
        let layer = PackedConv2d::new(&weight, Some(&bias), options);
        let x = Tensor::randn([channels, 9, 8]);
        let y = layer.forward(&x);
        assert_matches(
            [x.clone(), y.randn_like()],
            |[x, residual]| {
                layer.forward_with(
                    x,
                    Epilogue::new().residual(residual).activation(Activation::Silu),
                )
            },
            |[x, residual]| {
                (x.conv2d_with(&wide(&weight), Some(&wide(&bias)), options) + residual).silu()
            },
        );
        assert_matches(
            [y.randn_like()],
            |[residual]| layer.forward_with(&x, Epilogue::new().residual(residual)),
            |[residual]| wide(&y) + residual,
        );
    }
}

/// Checks values and gradients of a layer against its op, with a batch and without.
macro_rules! assert_is_op {
    ($layer:ident, $op:ident, $weight:expr, $sizes:expr, $options:expr) => {{
        let weight = Tensor::randn($weight) * 0.1;
        let outputs = $layer::new(&weight, None, $options).outputs();
        let bias = Tensor::randn([outputs]);
        let layer = $layer::new(&weight, Some(&bias), $options);
        assert!(layer.weight().dims() == weight.dims() && layer.weight().data() == weight.data());
        let [weight, bias] = [weight, bias].map(|given| given.to_dtype(DType::F64));
        for batch in [&[2][..], &[]] {
            let x = Tensor::randn([batch, &[layer.inputs()], &$sizes].concat());
            let residual = layer.forward(&x).randn_like();
            let packed = |[x, residual]: &[Tensor; 2]| {
                layer.forward_with(
                    x,
                    Epilogue::new().residual(residual).activation(Activation::Silu),
                )
            };
            let plain = |[x, residual]: &[Tensor; 2]| {
                (x.$op(&weight, Some(&bias), $options) + residual).silu()
            };
            let inputs = [x, residual];
            let expected = plain(&inputs.each_ref().map(|input| input.to_dtype(DType::F64)));
            assert_close(&packed(&inputs), &expected.to_dtype(DType::F32));
            assert_matches(inputs, packed, plain);
        }
    }};
}

#[test]
fn signals_and_transposes_are_their_ops() {
    railgrad::manual_seed(4);
    let plain = ConvOptions::new();
    for taps in [1, 3, 5, 7] {
        for options in [plain.dilation(3).padding_same(), plain.padding_uneven(0, 2)] {
            assert_is_op!(PackedConv1d, conv1d_with, [70, 64, taps], [90], options);
        }
        for options in [plain, plain.stride(4).padding_uneven(1, 3), plain.groups(2).stride(2)] {
            assert_is_op!(
                PackedConvTranspose1d,
                conv_transpose1d_with,
                [6, 20, taps],
                [9],
                options
            );
        }
    }
    let doubling = plain.stride(2).padding(1);
    for (weight, options) in
        [([32, 32, 4, 4], doubling), ([8, 2, 3, 3], doubling.output_padding(1))]
    {
        assert_is_op!(PackedConvTranspose2d, conv_transpose2d_with, weight, [16, 16], options);
    }
}

#[test]
fn uneven_padding_is_that_of_a_padded_or_cropped_copy() {
    railgrad::manual_seed(5);
    let weight = Tensor::randn([3, 3, 3, 2]);
    let wide = weight.to_dtype(DType::F64);
    let even = ConvOptions::new().stride([2, 1]);
    let uneven = even.padding_uneven([2, 0], [0, 3]);
    assert_matches(
        [Tensor::randn([2, 3, 6, 5])],
        |[x]| x.conv2d_with(&weight, None, uneven),
        |[x]| x.pad([0, 3, 2, 0]).conv2d_with(&wide, None, even),
    );
    assert_matches(
        [Tensor::randn([2, 3, 6, 5])],
        |[x]| x.conv_transpose2d_with(&weight, None, uneven),
        |[x]| x.conv_transpose2d_with(&wide, None, even).pad([0, -3, -2, 0]),
    );
    let vast = even.padding_uneven(0, usize::MAX);
    assert_eq!(PackedConv2d::try_new(&weight, None, vast).unwrap_err().kind(), ErrorKind::Value);
}

#[test]
fn a_causal_layer_stays_causal_to_the_bit() {
    railgrad::manual_seed(6);
    for taps in [3, 5, 7] {
        let causal = ConvOptions::new().padding_uneven(taps - 1, 0);
        let layer = PackedConv1d::new(&Tensor::randn([64, 64, taps]), None, causal);
        let mut x = Tensor::randn([64, 200]);
        let before = layer.forward(&x);
        for now in [101, 100] {
            x.slice_assign(s![.., now], 1e9);
            let past = |y: &Tensor| y.narrow(1, 0, now).to_vec::<f32>();
            assert_eq!(past(&layer.forward(&x)), past(&before));
        }
    }
}

#[test]
fn a_layer_keeps_the_weight_that_it_was_given_for_inputs_of_every_size() {
    railgrad::manual_seed(7);
    let mut weight = Tensor::randn([32, 32, 3, 3]) * 0.1;
    let given = &weight * 1;
    let layer = PackedConv2d::new(&weight, None, ConvOptions::new());
    weight *= 0;
    for size in [4, 10, 34, 10] {
        let x = Tensor::randn([32, size, size]);
        assert_close(&layer.forward(&x), &x.conv2d(&given));
    }
}

#[test]
fn nothing_shows_through_a_mask() {
    railgrad::manual_seed(3);
    let mut weight = Tensor::rand([24, 24, 3, 3]) + 0.5;
    weight.slice_assign(s![.., .., 2, 2], 0);
    let layer = PackedConv2d::new(&weight, None, ConvOptions::new());
    let mut x = Tensor::rand([1, 24, 16, 16]);
    let before = layer.forward(&x).get(&[0, 0, 3, 3]);
    x.slice_assign(s![0, .., 5, 5], 1e9);
    assert_eq!(layer.forward(&x).get(&[0, 0, 3, 3]), before);
}

#[test]
fn a_tracked_weight_is_refused_only_while_gradients_are_enabled() {
    let options = ConvOptions::new();
    let weight = Tensor::ones([2, 3, 1, 1]);
    let tracked = weight.clone().with_requires_grad();
    let bias = Tensor::ones([2]).with_requires_grad();
    assert!(panic_of(|| PackedConv2d::new(&tracked, None, options)).contains("`detach`"));
    assert!(panic_of(|| PackedConv2d::new(&weight, Some(&bias), options)).contains("freeze"));
    let layer = no_grad(|| PackedConv2d::new(&tracked, Some(&bias), options));
    assert!(!layer.forward(&Tensor::ones([3, 2, 2])).requires_grad());
}

#[test]
fn what_does_not_fit_is_an_error_that_names_the_layer() {
    let plain = ConvOptions::new();
    let weight = Tensor::ones([2, 3, 2, 2]);
    let packing = |weight: &Tensor, bias: Option<&Tensor>, options| {
        PackedConv2d::try_new(weight, bias, options).unwrap_err().kind()
    };
    assert_eq!(packing(&weight.select(0, 0), None, plain), ErrorKind::Shape);
    assert_eq!(packing(&weight.to_dtype(DType::I32), None, plain), ErrorKind::DType);
    assert_eq!(packing(&weight, Some(&Tensor::ones([3])), plain), ErrorKind::Shape);
    assert_eq!(packing(&weight, None, plain.groups(0)), ErrorKind::Shape);
    assert_eq!(packing(&weight.narrow(2, 0, 0), None, plain), ErrorKind::Value);
    for options in [plain.stride(0), plain.stride(2).padding_same(), plain.output_padding(1)] {
        assert_eq!(packing(&weight, None, options), ErrorKind::Value);
    }

    let layer = PackedConv2d::new(&weight, None, plain);
    let x = Tensor::ones([3, 4, 4]);
    let running = |x: &Tensor, epilogue| layer.try_forward_with(x, epilogue).unwrap_err().kind();
    assert_eq!(running(&x.transpose(0, 1), Epilogue::new()), ErrorKind::Shape);
    assert_eq!(running(&x.narrow(1, 0, 1), Epilogue::new()), ErrorKind::Shape);
    assert_eq!(running(&x.to_dtype(DType::F16), Epilogue::new()), ErrorKind::DType);
    let batched = Tensor::ones([1, 2, 3, 3]);
    assert_eq!(running(&x, Epilogue::new().residual(&batched)), ErrorKind::Shape);
    let wide = Tensor::ones([2, 3, 3]).to_dtype(DType::F64);
    assert_eq!(running(&x, Epilogue::new().residual(&wide)), ErrorKind::DType);
    assert!(panic_of(|| layer.forward(&x.sum())).starts_with("PackedConv2d"));
}

#[test]
fn threads_share_one_layer() {
    let layer = PackedConv2d::new(&Tensor::randn([70, 24, 3, 3]), None, ConvOptions::new());
    let x = Tensor::randn([24, 12, 12]);
    let clone = layer.clone();
    let expected = layer.forward(&x).to_vec::<f32>();
    std::thread::scope(|scope| {
        scope.spawn(|| assert_eq!(layer.forward(&x).to_vec::<f32>(), expected));
        scope.spawn(|| assert_eq!({ clone }.forward(&x).to_vec::<f32>(), expected));
    });
}
