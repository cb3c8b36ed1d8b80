//! Affine quantisation and the layers with integer weights, against floats and naive sums.

use crate::support::{assert_close, panic_of};
use railgrad::autograd::grad;
use railgrad::nn::{
    Activation, BlockLinear, BlockOptions, ConvOptions, Epilogue, Int8Conv, Int8Linear,
};
use railgrad::quant::Affine;
use railgrad::{DType, ErrorKind, PadMode, Tensor};

fn codes(dims: &[usize], dtype: DType) -> Tensor {
    Tensor::randint(0, 256, dims).to_dtype(dtype)
}

/// One scale and zero point for each of so many `outputs`.
fn per_output(outputs: usize, dtype: DType) -> Affine {
    Affine::per_channel(&(Tensor::rand([outputs]) * 0.01 + 0.005), &codes(&[outputs], dtype), 0)
}

fn centred(codes: &Tensor, zero_points: &Tensor) -> Tensor {
    codes.to_dtype(DType::F64) - zero_points.to_dtype(DType::F64)
}

#[test]
fn codes_round_to_even_and_saturate_in_every_dtype() {
    let x = Tensor::from([0.25, 0.75, -1.25, 1e30, -1e30, f32::NAN]);
    for (dtype, least, greatest) in [
        (DType::U8, 0, 255),
        (DType::I8, -128, 127),
        (DType::U16, 0, 65535),
        (DType::I32, i32::MIN.into(), i32::MAX.into()),
    ] {
        let whole = Affine::per_tensor(0.5, 7, dtype);
        let each = Affine::per_channel(&Tensor::full([6], 0.5), whole.zero_point(), -1);
        for affine in [whole, each] {
            let codes = affine.quantize(&x);
            assert_eq!(codes.dtype(), dtype);
            assert_eq!(codes.to_vec::<i64>(), [7, 9, 5, greatest, least, least]);
            assert_eq!(affine.fake_quantize(&x).data(), affine.dequantize(&codes).data());
        }
    }
}

#[test]
fn any_layout_has_the_same_codes() {
    railgrad::manual_seed(1);
    let x = Tensor::randn([3, 4, 5]);
    let views = [x.permute([2, 0, 1]), x.narrow(1, 1, 2), x.select(0, 0).expand([2, 4, 5])];
    for x in views.into_iter().chain([x.narrow(2, 0, 0), x.sum(), x.to_dtype(DType::BF16)]) {
        let dense = x.contiguous();
        let affine = Affine::dynamic(&x);
        assert!(affine.scale().equal(Affine::dynamic(&dense).scale()));
        assert!(affine.quantize(&x).equal(&affine.quantize(&dense)));
        assert_eq!(affine.fake_quantize(&x).dtype(), x.dtype());
    }
}

#[test]
fn dynamic_quantisation_covers_the_values_and_zero() {
    for (values, scale, zero_point) in
        [([-2.0, 508.0], 2.0, 1), ([-510.0, -4.0], 2.0, 255), ([0.0; 2], 1.0, 0)]
    {
        let affine = Affine::dynamic(&Tensor::from(values));
        assert_eq!((affine.scale().value(), affine.zero_point().item()), (scale, zero_point));
    }
}

#[test]
fn fake_quantisation_has_the_straight_through_and_the_step_size_gradient() {
    let x = Tensor::from([0.625, -3.0, f32::INFINITY]).with_requires_grad();
    let scales = Tensor::full([3], 0.5).with_requires_grad();
    let y = Affine::new(&scales, &Tensor::full_with([], 2, DType::U8)).fake_quantize(&x);
    assert_eq!(y.data(), [0.5, -1.0, 126.5]);
    let gradients = grad(&y, &[&x, &scales]);
    assert_eq!(gradients[0].data(), [1.0, 0.0, 0.0]);
    assert_eq!(gradients[1].data(), [-0.25, -2.0, 253.0]);
}

#[test]
fn sums_are_exact_with_a_zero_point_for_each_row_and_output() {
    railgrad::manual_seed(2);
    for (left, right, shift) in
        [(DType::U8, DType::I8, 0), (DType::I8, DType::U8, 0), (DType::U8, DType::U8, 1)]
    {
        let weight = codes(&[19, 1030], right) >> shift;
        let affine = Affine::per_channel(&Tensor::from(1.0), &(codes(&[19], right) >> shift), 0);
        let x = codes(&[2, 3, 1030], left);
        let zeros = codes(&[2, 3, 1], left);
        let expected =
            centred(&x, &zeros).linear(&centred(&weight, &affine.zero_point().unsqueeze(1)), None);
        let sums = Int8Linear::new(&weight, &affine).sums(&x, Some(&zeros));
        assert!(sums.equal(&expected.to_dtype(DType::I32)) && sums.dtype() == DType::I32);
    }
}

/// Checks `layer` against `reference` on `x`: with an epilogue, on halves, and in its gradients.
#[track_caller]
fn assert_layer(
    x: &Tensor,
    layer: impl Fn(&Tensor, Epilogue) -> Tensor,
    reference: impl Fn(&Tensor) -> Tensor,
) {
    let residual = reference(x).randn_like();
    let epilogue =
        |residual: &Tensor| Epilogue::new().residual(residual).activation(Activation::Silu);
    assert_close(&layer(x, epilogue(&residual)), &(reference(x) + &residual).silu());
    let halves = x.to_dtype(DType::F16);
    let expected = reference(&halves.to_dtype(DType::F32)).to_dtype(DType::F16);
    assert_close(&layer(&halves, Epilogue::new()), &expected);
    let [x, residual] = [x, &residual].map(|input| input.detach().with_requires_grad());
    let got = grad(&layer(&x, epilogue(&residual)), &[&x, &residual]);
    let expected = grad(&(reference(&x) + &residual).silu(), &[&x, &residual]);
    got.iter().zip(&expected).for_each(|(got, expected)| assert_close(got, expected));
}

#[test]
fn a_linear_layer_multiplies_the_dequantised_factors() {
    railgrad::manual_seed(3);
    let weight = codes(&[21, 13], DType::U8);
    let affine = per_output(21, DType::U8);
    let bias = Tensor::randn([21]);
    let dynamic = Int8Linear::new(&weight, &affine).with_bias(&bias);
    let given = Affine::per_tensor(0.01, -9, DType::I8);
    let fixed = dynamic.clone().with_input(&given);
    let linear = |x: Tensor| x.linear(&affine.dequantize(&weight), Some(&bias));
    for x in [Tensor::randn([13]), Tensor::randn([13, 2, 7]).movedim(0, -1), Tensor::randn([0, 13])]
    {
        let rounded = |x: &Tensor| linear(Affine::dynamic(x).fake_quantize(x));
        assert_layer(&x, |x, epilogue| dynamic.forward_with(x, epilogue), rounded);
        let rounded = |x: &Tensor| linear(given.fake_quantize(x));
        assert_layer(&x, |x, epilogue| fixed.forward_with(x, epilogue), rounded);
    }
}

#[test]
fn a_float_weight_is_rounded_by_half_a_step_at_most() {
    railgrad::manual_seed(4);
    let weight = Tensor::randn([3, 40]) * Tensor::from([[1e-6], [0.0], [1e6]]);
    let bound = weight.abs().amax_dims(1, true) / 253.9;
    let conv = Int8Conv::quantize(&weight.unflatten(1, [8, 5]), ConvOptions::new());
    for rounded in [Int8Linear::quantize(&weight).weight(), conv.weight().flatten_dims(1, 2)] {
        assert!((rounded - &weight).abs().le(&bound).all().item::<bool>());
    }
}

#[test]
fn a_convolution_takes_any_axes_options_and_layout() {
    railgrad::manual_seed(5);
    let plain = ConvOptions::new();
    for (taps, sizes, options) in [
        (&[3][..], &[11][..], plain.padding(4).dilation(2).stride(3)),
        (&[1], &[1], plain),
        (&[1, 1], &[4, 5], plain.stride(2)),
        (&[1], &[5], plain.padding_uneven(0, 2)),
        (&[2, 3], &[4, 5], plain.padding_same()),
        (&[3, 2], &[6, 5], plain.padding([2, 0]).stride([2, 1]).padding_mode(PadMode::Reflect)),
        (&[2, 1, 3], &[3, 2, 4], plain.padding(1)),
    ] {
        let conv = [Tensor::conv1d_with, Tensor::conv2d_with, Tensor::conv3d_with][taps.len() - 1];
        let weight = codes(&[&[18, 5], taps].concat(), DType::I8);
        let affine = per_output(18, DType::I8);
        let bias = Tensor::randn([18]);
        let layer = Int8Conv::new(&weight, &affine, options).with_bias(&bias);
        let x = Tensor::randn([&[2, 5], sizes].concat());
        let channels_last = x.movedim(1, -1).contiguous().movedim(-1, 1);
        for x in [x.select(0, 1), x.narrow(0, 0, 0), channels_last, x] {
            let reference = |x: &Tensor| {
                conv(&Affine::dynamic(x).fake_quantize(x), &layer.weight(), Some(&bias), options)
            };
            assert_layer(&x, |x, epilogue| layer.forward_with(x, epilogue), reference);
            let x = codes(x.dims(), DType::U8);
            let zero = codes(&[], DType::U8);
            let steps = Affine::per_channel(&Tensor::from(1.0), affine.zero_point(), 0);
            let steps = steps.dequantize(&weight).to_dtype(DType::F64);
            let expected = conv(&centred(&x, &zero), &steps, None, options);
            assert!(layer.sums(&x, Some(&zero)).equal(&expected.to_dtype(DType::I32)));
        }
    }
}

#[test]
fn blocks_stand_for_their_codes_less_the_zero_points_times_the_scales() {
    railgrad::manual_seed(6);
    for (bits, block) in [(4, 16), (4, 64), (8, 32)] {
        let bytes = codes(&[20, 3, block * bits / 8], DType::U8);
        let each = match bits {
            4 => Tensor::stack(&[&bytes & 15, &bytes >> 4], -1).flatten_dims(2, 3),
            _ => bytes.clone(),
        };
        let scales = Tensor::rand([20, 3]) * 0.01;
        let zeros = Tensor::rand([20, 3]) * 15;
        let inputs = 3 * block - 5;
        let weight = (each - zeros.unsqueeze(2)) * scales.unsqueeze(2);
        let weight = weight.flatten_dims(1, 2).narrow(1, 0, inputs);
        let bias = Tensor::randn([20]);
        let options = BlockOptions::new().bits(bits).inputs(inputs).zero_points(&zeros);
        let layer = BlockLinear::new(&bytes, &scales, options.clone()).with_bias(&bias);
        assert_close(&layer.weight(), &weight);
        let x = Tensor::randn([2, 3, inputs]);
        assert_layer(
            &x,
            |x, epilogue| layer.forward_with(x, epilogue),
            |x| x.linear(&weight, Some(&bias)),
        );
        let exact = x.linear(&weight, None);
        let rounded = BlockLinear::new(&bytes, &scales, options.int8_input(true)).forward(&x);
        assert!((rounded - &exact).norm().value() < 0.01 * exact.norm().value());
    }
}

#[test]
fn what_does_not_fit_is_refused() {
    let weight = codes(&[4, 6], DType::I8);
    let affine = per_output(4, DType::I8);
    let layer = Int8Linear::new(&weight, &affine);
    let x = Tensor::ones([2, 6]);
    let forward = |layer: Int8Linear| layer.try_forward_with(&x, Epilogue::new()).err();
    let along_inputs = Affine::new(&Tensor::ones([6]), &codes(&[], DType::I8));
    let grouped = ConvOptions::new().groups(2);
    for (refusal, kind) in [
        (Int8Linear::try_new(&weight, &along_inputs).err(), ErrorKind::Shape),
        (Int8Linear::try_new(&weight, &per_output(4, DType::U8)).err(), ErrorKind::DType),
        (Int8Linear::try_quantize(&(&x / 0)).err(), ErrorKind::Value),
        (Int8Linear::try_quantize(&x.clone().with_requires_grad()).err(), ErrorKind::Autograd),
        (Int8Conv::try_new(&weight.unsqueeze(2), &affine, grouped).err(), ErrorKind::Unsupported),
        (Int8Conv::try_new(&weight, &affine, ConvOptions::new()).err(), ErrorKind::Shape),
        (forward(layer.clone().with_bias(&x)), ErrorKind::Shape),
        (forward(layer.clone().with_input(&along_inputs)), ErrorKind::Value),
        (affine.try_quantize(&x).err(), ErrorKind::Shape),
        (Affine::try_new(&x, &x).err(), ErrorKind::DType),
        (
            BlockLinear::try_new(&codes(&[2, 6, 3], DType::U8), &x, BlockOptions::new()).err(),
            ErrorKind::Value,
        ),
    ] {
        assert_eq!(refusal.map(|error| error.kind()), Some(kind));
    }
    let text = panic_of(|| layer.forward(&x.t()));
    assert!(text.starts_with("Int8Linear: an input of shape [6, 2]"), "{text}");
}
