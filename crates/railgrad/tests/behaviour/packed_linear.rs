//! `PackedLinear` against `linear` and separate ops.

use crate::support::{assert_close, assert_matches, panic_of};
use railgrad::nn::{Activation, Epilogue, PackedLinear};
use railgrad::{DType, ErrorKind, Tensor, no_grad};

fn random(dims: &[usize], dtype: DType) -> Tensor {
    Tensor::randn(dims).to_dtype(dtype)
}

#[test]
fn it_is_linear_for_any_dtype_rank_and_layout() {
    use DType::*;
    railgrad::manual_seed(1);
    let dtypes = [[F32; 3], [F64; 3], [F16; 3], [BF16; 3], [F32, F16, F16], [F32, BF16, F32]];
    for [of_input, of_weight, of_bias] in dtypes {
        for [outputs, inputs] in [[3, 5], [270, 33], [0, 4], [300, 0]] {
            let weight = random(&[inputs, outputs], of_weight).t();
            let bias = random(&[outputs], of_bias);
            let layer = PackedLinear::new(&weight, Some(&bias));
            assert_eq!(layer.weight().dtype(), of_weight);
            assert_eq!(layer.weight().to_dtype(F32).data(), weight.to_dtype(F32).data());
            for leading in [&[][..], &[1], &[0], &[20], &[2, 3], &[2, 0, 3]] {
                let x = random(&[leading, &[inputs]].concat(), of_input);
                let flipped = x.transpose(0, -1).contiguous().transpose(0, -1);
                let expected = x.linear(&weight, Some(&bias));
                let residual = expected.transpose(0, -1).contiguous().transpose(0, -1) * 0.5;
                let epilogue = Epilogue::new().residual(&residual).activation(Activation::Relu);
                for x in [&x, &flipped] {
                    assert_close(&layer.forward(x), &expected);
                    let fused = layer.forward_with(x, epilogue.clone());
                    assert_close(&fused, &(&expected + &residual).relu());
                }
            }
        }
    }
}

#[test]
fn each_activation_is_the_same_fused_and_as_an_op() {
    use Activation::*;
    railgrad::manual_seed(2);
    let layer = PackedLinear::new(&Tensor::randn([260, 9]), None);
    let x = Tensor::randn([7, 9]);
    let tracked = x.clone().with_requires_grad();
    let shaped = [Clamp { min: 0.0, max: 6.0 }, LeakyRelu { slope: 0.1 }];
    let plain = [Relu, Gelu, GeluTanh, Silu, Sigmoid, Tanh, Hardswish, Hardsigmoid];
    for activation in plain.into_iter().chain(shaped) {
        let epilogue = Epilogue::new().activation(activation);
        let composed = layer.forward_with(&tracked, epilogue.clone()).detach();
        assert_close(&layer.forward_with(&x, epilogue), &composed);
    }
}

#[test]
fn gradients_reach_the_input_and_the_residual() {
    railgrad::manual_seed(3);
    let weight = Tensor::randn([260, 11]) * 0.3;
    let bias = Tensor::randn([260]);
    let layer = PackedLinear::new(&weight, Some(&bias));
    let wide = |x: &Tensor| x.to_dtype(DType::F64);
    assert_matches(
        [Tensor::randn([3, 2, 11]).transpose(0, 1), Tensor::randn([2, 3, 260])],
        |[x, residual]| {
            layer.forward_with(x, Epilogue::new().residual(residual).activation(Activation::Silu))
        },
        |[x, residual]| (x.linear(&wide(&weight), Some(&wide(&bias))) + residual).silu(),
    );
    let x = Tensor::randn([4, 11]);
    assert_matches(
        [Tensor::randn([4, 260])],
        |[residual]| layer.forward_with(&x, Epilogue::new().residual(residual)),
        |[residual]| wide(&x.linear(&weight, Some(&bias))) + residual,
    );
}

#[test]
fn a_tracked_weight_is_refused_only_while_gradients_are_enabled() {
    let weight = Tensor::ones([2, 3]);
    let tracked = weight.clone().with_requires_grad();
    let bias = Tensor::ones([2]).with_requires_grad();
    assert!(panic_of(|| PackedLinear::new(&tracked, None)).contains("`detach`"));
    assert!(panic_of(|| PackedLinear::new(&weight, Some(&bias))).contains("freeze"));
    let layer = no_grad(|| PackedLinear::new(&tracked, Some(&bias)));
    assert!(!layer.forward(&Tensor::ones([3])).requires_grad());
}

#[test]
fn what_does_not_fit_is_an_error_that_names_the_layer() {
    let weight = Tensor::ones([2, 3]);
    let packing = |weight: &Tensor, bias: Option<&Tensor>| {
        PackedLinear::try_new(weight, bias).unwrap_err().kind()
    };
    assert_eq!(packing(&Tensor::ones([3]), None), ErrorKind::Shape);
    assert_eq!(packing(&weight.to_dtype(DType::I32), None), ErrorKind::DType);
    assert_eq!(packing(&weight, Some(&Tensor::ones([3]))), ErrorKind::Shape);
    assert_eq!(packing(&weight, Some(&random(&[2], DType::F64))), ErrorKind::DType);

    let layer = PackedLinear::new(&weight, None);
    let x = Tensor::ones([4, 3]);
    let running = |x: &Tensor, epilogue| layer.try_forward_with(x, epilogue).unwrap_err().kind();
    assert_eq!(running(&x.t(), Epilogue::new()), ErrorKind::Shape);
    assert_eq!(running(&x.to_dtype(DType::F16), Epilogue::new()), ErrorKind::DType);
    assert_eq!(running(&x, Epilogue::new().residual(&Tensor::ones([2]))), ErrorKind::Shape);
    assert_eq!(
        running(&x, Epilogue::new().residual(&random(&[4, 2], DType::F64))),
        ErrorKind::DType
    );
    assert!(panic_of(|| layer.forward(&x.sum())).starts_with("PackedLinear"));
}

#[test]
fn threads_share_one_layer() {
    let layer = PackedLinear::new(&Tensor::randn([300, 8]), None);
    let x = Tensor::randn([2, 8]);
    let clone = layer.clone();
    let expected = layer.forward(&x);
    std::thread::scope(|scope| {
        scope.spawn(|| assert_eq!(layer.forward(&x).data(), expected.data()));
        scope.spawn(|| assert_eq!({ clone }.forward(&x).data(), expected.data()));
    });
}
