//! `linear` and `embedding` with a quantised matrix, against the tensor of its values.

use crate::support::{assert_close, panic_of};
use railgrad::autograd::{BackwardOptions, grad_with};
use railgrad::prelude::*;
use railgrad::quant::{Format, QuantizedMatrix};
use std::sync::{Arc, Mutex};

/// Asserts that the error's norm is under `share` of the norm of what is expected.
#[track_caller]
pub fn assert_within(share: f64, got: &Tensor, expected: &Tensor) {
    assert_eq!((got.dims(), got.dtype()), (expected.dims(), expected.dtype()));
    let [got, expected] = [got, expected].map(|x| x.detach().to_dtype(DType::F64));
    let error = (got - &expected).norm().item::<f64>();
    let size = expected.norm().item::<f64>();
    assert!(error <= share * size, "an error of {error} in {size}");
}

fn matrix(format: Format) -> QuantizedMatrix {
    railgrad::manual_seed(0);
    QuantizedMatrix::quantize(&Tensor::randn([37, 64]), format)
}

#[test]
fn formats_print_and_parse() {
    for &format in Format::ALL {
        assert_eq!(format.to_string().to_lowercase().parse::<Format>().unwrap(), format);
    }
    assert_eq!((Format::Q4_K.to_string().as_str(), Format::ALL.len()), ("Q4_K", 12));
    assert!("iq1_s".parse::<Format>().unwrap_err().to_string().contains("`iq1_s`"));
}

#[test]
fn any_layout_and_dtype_is_rounded_alike_and_rounding_again_changes_nothing() {
    railgrad::manual_seed(1);
    // More rows than are rounded at a time.
    let weight = Tensor::randn([1500, 128]).to_dtype(DType::BF16);
    for (format, share) in [(Format::Q8_0, 0.007), (Format::Q4_0, 0.1)] {
        let wide = weight.to_dtype(DType::F32);
        let matrix = QuantizedMatrix::quantize(&wide, format);
        let bytes = matrix.to_bytes();
        assert_eq!(bytes.len(), matrix.nbytes());
        assert_within(share, &matrix.dequantize(), &wide);
        let strided = wide.to_dtype(DType::F64).t().contiguous().t();
        for same in [&weight, &strided, &matrix.dequantize()] {
            assert!(QuantizedMatrix::quantize(same, format).to_bytes() == bytes);
        }
        let again = QuantizedMatrix::from_bytes(&bytes, matrix.dims(), format);
        assert!(again.dequantize().equal(&matrix.dequantize()));
    }
}

#[test]
fn what_cannot_be_quantised_is_refused() {
    let row = |value: f64| Tensor::cat(&[Tensor::ones([1, 63]), Tensor::full([1, 1], value)], 1);
    for (tensor, format, cause) in [
        (row(1.0), Format::Q5_0, "Q5_0 can only be read"),
        (row(f64::NAN), Format::Q8_0, "cannot hold the weight NaN"),
        (row(f64::NEG_INFINITY), Format::Q4_0, "cannot hold the weight -inf"),
        (row(1e6), Format::Q4_0, "1e6 is too large"),
        (Tensor::ones([2, 48]), Format::Q8_0, "rows of 48 are not whole blocks"),
        (Tensor::ones([32]), Format::Q8_0, "needs a matrix"),
        (row(1.0).to_dtype(DType::I32), Format::Q8_0, "needs floats"),
        (row(1.0).with_requires_grad(), Format::Q8_0, "gets no gradient"),
    ] {
        let message = panic_of(|| QuantizedMatrix::quantize(&tensor, format));
        assert!(message.starts_with("quantize: ") && message.contains(cause), "{message}");
    }
    for dims in [[1, 32], [usize::MAX, 32], [1, 33]] {
        assert!(QuantizedMatrix::try_from_bytes(&[0; 18], dims, Format::Q8_0).is_err());
    }
}

#[test]
fn linear_takes_any_rank_layout_float_and_bias() {
    let matrix = matrix(Format::Q4_0);
    for dtype in [DType::F32, DType::F64, DType::BF16] {
        let weight = matrix.dequantize().to_dtype(dtype);
        for leading in [&[][..], &[0], &[1], &[20], &[2, 3]] {
            let x = Tensor::randn([&[64], leading].concat()).to_dtype(dtype).movedim(0, -1);
            for bias in [None, Some(vec![37]), Some(vec![]), Some([leading, &[1]].concat())] {
                let bias = bias.map(|dims| Tensor::randn(dims).to_dtype(dtype));
                let expected = x.linear(&weight, bias.as_ref());
                assert_within(0.015, &x.linear(&matrix, bias.as_ref()), &expected);
            }
        }
    }
}

#[test]
fn empty_matrices_multiply() {
    for dims @ [outputs, inputs] in [[0, 32], [3, 0]] {
        let matrix = QuantizedMatrix::quantize(&Tensor::zeros(dims), Format::Q8_0);
        let x = Tensor::ones([2, inputs]).with_requires_grad();
        let y = x.linear(&matrix, Some(&Tensor::ones([outputs])));
        assert!(y.equal(&Tensor::ones([2, outputs])) && matrix.dequantize().dims() == dims);
        y.sum().backward(None);
        assert!(x.grad().unwrap().equal(&x.zeros_like()));
    }
}

#[test]
fn gradients_of_two_orders_are_those_of_the_values() {
    let matrix = matrix(Format::Q8_0);
    let weight = matrix.dequantize();
    let inputs = [vec![2, 3, 64], vec![37], vec![2, 3, 37]];
    let inputs = inputs.map(|dims| Tensor::randn(dims).with_requires_grad());
    let [x, bias, factor] = &inputs;
    let [got, expected] = [x.linear(&matrix, Some(bias)), x.linear(&weight, Some(bias))].map(|y| {
        let again = BackwardOptions::new().create_graph(true);
        let first = grad_with(&(y * factor).sum(), &[x, bias], again);
        let penalty = first[0].square().sum() + first[1].square().sum();
        [first, grad_with(&penalty, &[factor], BackwardOptions::new())].concat()
    });
    for (got, expected) in got.iter().zip(&expected) {
        assert_within(1e-5, got, expected);
    }
}

#[test]
fn embedding_gives_the_exact_rows() {
    let matrix = matrix(Format::Q4_0);
    let grid = Tensor::from([[36, 0], [5, 36]]);
    for ids in [grid.t(), grid.to_dtype(DType::U8), Tensor::from(3), grid.narrow(0, 0, 0)] {
        assert!(ids.embedding(&matrix).equal(&ids.embedding(&matrix.dequantize())));
    }
}

#[test]
fn mistakes_panic_with_the_op() {
    let matrix = matrix(Format::Q8_0);
    let x = Tensor::ones([64]);
    for (message, start) in [
        (panic_of(|| Tensor::ones([32]).linear(&matrix, None)), "linear: an input of shape [32]"),
        (panic_of(|| Tensor::from(1.0).linear(&matrix, None)), "linear: an input of shape []"),
        (panic_of(|| x.to_dtype(DType::I32).linear(&matrix, None)), "linear: a quantised weight"),
        (panic_of(|| x.linear(&matrix, Some(&x))), "linear: a bias of shape [64]"),
        (panic_of(|| Tensor::from([37]).embedding(&matrix)), "embedding: index 37"),
        (panic_of(|| Tensor::from([-1]).embedding(&matrix)), "embedding: index -1"),
        (panic_of(|| x.embedding(&matrix)), "embedding: ids must be integers"),
    ] {
        assert!(message.starts_with(start), "{message}");
    }
}

#[test]
fn pointers_to_a_weight_are_taken() {
    let mut weight = Tensor::ones([2, 2]);
    let expected = Tensor::full([2], 2.0);
    let x = Tensor::ones([2]);
    assert_close(&x.linear(&&weight, None), &expected);
    assert_close(&x.linear(&Arc::new(Box::new(weight.clone())), None), &expected);
    assert_close(&x.linear(&Mutex::new(weight.clone()).lock().unwrap(), None), &expected);
    let exclusive = &mut weight;
    assert_close(&x.linear(exclusive, None), &expected);
    let linear: fn(&Tensor, &Tensor, Option<&Tensor>) -> Tensor = Tensor::linear;
    assert_close(&linear(&x, &weight, None), &expected);
}
