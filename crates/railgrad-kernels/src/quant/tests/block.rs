//! Block matrices: their bytes, and their products.

use super::{array, on_every_path};
use crate::array::Array;
use crate::dtype::DType::{F32, F64};
use crate::epilogue::{Activation, Epilogue};
use crate::error::ErrorKind;
use crate::quant::block::SPAN;
use crate::quant::block::activations::{Span, quantize_tile};
use crate::quant::*;
use crate::testing::{Rng, at_every_thread_count, values};

/// Random blocks whose factors are finite. If `is_extreme`, most bytes are the ends of their range.
fn bytes(rng: &mut Rng, format: Format, weights: usize, is_extreme: bool) -> Vec<u8> {
    let mut bytes = Vec::new();
    for _ in 0..weights / format.block_len() {
        let usual = rng.pick(&[0, 0x7f, 0x80, 0xff]);
        let mut block =
            Vec::from_iter((0..format.block_bytes()).map(|_| {
                if is_extreme && rng.below(16) > 0 { usual } else { rng.below(256) as u8 }
            }));
        let len = block.len();
        let halves: &[usize] = match format {
            Format::Q2_K => &[len - 4, len - 2],
            Format::Q3_K | Format::Q6_K => &[len - 2],
            Format::Q4_1 | Format::Q5_1 | Format::Q4_K | Format::Q5_K => &[0, 2],
            _ => &[0],
        };
        halves.iter().for_each(|half| block[half + 1] = block[half + 1] & 0x87 | 0x20);
        bytes.extend(block);
    }
    bytes
}

fn random(rng: &mut Rng, format: Format, outputs: usize, inputs: usize) -> BlockMatrix {
    let bytes = bytes(rng, format, outputs * inputs, false);
    BlockMatrix::from_bytes(format, outputs, inputs, &bytes).unwrap()
}

/// A matrix from parts, and its weights by their definition.
fn from_parts(
    rng: &mut Rng,
    bits: usize,
    block_len: usize,
    inputs: usize,
) -> (BlockMatrix, Vec<f32>) {
    let outputs = 19;
    let padded = inputs.next_multiple_of(block_len);
    let blocks = outputs * padded / block_len;
    let codes = Vec::from_iter((0..outputs * padded * bits / 8).map(|_| rng.below(256) as u8));
    let scales = Vec::from_iter((0..blocks).map(|_| rng.float() as f32));
    let zeros = Vec::from_iter((0..blocks).map(|_| rng.below(2 << bits) as f32 / 2.0));
    let zero_points = (inputs % 2 == 1).then_some(&zeros[..]);
    let weight = |at: usize| {
        let code = if bits == 8 { codes[at] } else { codes[at / 2] >> (at % 2 * 4) & 15 };
        let zero = zero_points.map_or((1 << (bits - 1)) as f32, |zeros| zeros[at / block_len]);
        (f32::from(code) - zero) * scales[at / block_len]
    };
    let weights = (0..outputs * inputs).map(|at| weight(at / inputs * padded + at % inputs));
    let parts =
        Parts { outputs, inputs, bits, block_len, codes: &codes, scales: &scales, zero_points };
    (BlockMatrix::from_parts(parts).unwrap(), weights.collect())
}

fn quantized(values: &[f32]) -> Span {
    let mut span = [std::mem::MaybeUninit::uninit()];
    quantize_tile(values, values.len(), 1, &mut span);
    // SAFETY: the values make one span.
    unsafe { span[0].assume_init() }
}

/// The values that the codes of `x` stand for.
fn rounded(x: &[f32], inputs: usize) -> Vec<f32> {
    let spans = x.chunks(inputs).flat_map(|row| row.chunks(SPAN));
    Vec::from_iter(spans.flat_map(|values| {
        let span = quantized(values);
        span.codes.map(|code| f32::from(code) * span.scale).into_iter().take(values.len())
    }))
}

/// Checks that `result` is `x · weightsᵀ`, where each sum has so many `terms`.
#[track_caller]
fn check_product(result: &Array, x: &[f32], weights: &[f32], terms: usize) {
    let mut results = values::<f32>(result).into_iter();
    for x in x.chunks(terms) {
        for weights in weights.chunks(terms) {
            let pairs = x.iter().zip(weights).map(|(&x, &weight)| f64::from(x) * f64::from(weight));
            let expected: f64 = pairs.sum();
            let largest = weights.iter().fold(1.0f32, |largest, weight| largest.max(weight.abs()));
            let bound = 1e-6 * largest * x.iter().map(|x| x.abs()).sum::<f32>();
            let got = results.next().unwrap();
            assert!((got - expected as f32).abs() <= bound, "{got} is not {expected}");
        }
    }
    assert_eq!(results.next(), None);
}

/// Checks every kind of product of `x` with the `matrix`.
fn check_products(rng: &mut Rng, x: &Array, matrix: &BlockMatrix) {
    let inputs = matrix.inputs();
    let outputs = matrix.outputs();
    let weights = values::<f32>(&matrix.dequantize().unwrap());
    let all = values::<f32>(x);
    let plain = Epilogue::default();
    let result = matmul_with(x, matrix, plain).unwrap();
    check_product(&result, &rounded(&all, inputs), &weights, inputs);
    check_product(&matmul_dequantized(x, matrix, plain).unwrap(), &all, &weights, inputs);

    let last = array(all[all.len() - inputs..].to_vec(), &[inputs]);
    let alone = values::<f32>(&matmul_with(&last, matrix, plain).unwrap());
    assert!(values::<f32>(&result).ends_with(&alone), "a row depends on the others");
    let alone = matmul_dequantized(&last, matrix, plain).unwrap();
    check_product(&alone, &values(&last), &weights, inputs);

    let grad = rng.array(F32, &[2, outputs], 1.0);
    let transposed = (0..weights.len()).map(|at| weights[at % outputs * inputs + at / outputs]);
    let result = matmul_transposed(&grad, matrix).unwrap();
    check_product(&result, &values(&grad), &Vec::from_iter(transposed), outputs);
}

#[test]
fn a_matrix_gives_back_its_bytes_and_their_weights() {
    let rng = &mut Rng::new(1);
    for &format in Format::ALL {
        for (outputs, inputs) in [(0, 256), (3, 0), (1, 256), (37, 512)] {
            let bytes = bytes(rng, format, outputs * inputs, false);
            let matrix = BlockMatrix::from_bytes(format, outputs, inputs, &bytes).unwrap();
            assert_eq!(values::<u8>(&matrix.to_bytes().unwrap()), bytes);
            let weights =
                values::<f32>(&format::dequantized(format, &bytes, &[outputs, inputs]).unwrap());
            assert_eq!(values::<f32>(&matrix.dequantize().unwrap()), weights);
            if let Some(last) = outputs.checked_sub(1) {
                let rows = values::<f32>(&matrix.dequantize_rows(&[last, 0]).unwrap());
                assert_eq!(rows, [&weights[last * inputs..], &weights[..inputs]].concat());
            }
            assert_eq!(matrix.dequantize_rows(&[outputs]).err().unwrap().kind(), ErrorKind::Index);
        }
    }
}

#[test]
fn codes_and_sums_of_pairs_stay_in_range_and_round_to_nearest() {
    on_every_path(|| {
        let rng = &mut Rng::new(2);
        for size in [1e-30, 1.0, 3e38] {
            for round in 0..200 {
                let values: [f32; SPAN] =
                    std::array::from_fn(|_| (size * rng.float().powi(round % 4)) as f32);
                let Span { codes, scale, .. } = quantized(&values);
                let pairs = codes.chunks(2).map(|pair| i32::from(pair[0]) + i32::from(pair[1]));
                let largest = pairs.chain(codes.map(i32::from)).map(i32::abs).max().unwrap();
                assert!((125..=127).contains(&largest));
                for (code, value) in codes.into_iter().zip(values) {
                    assert!((f32::from(code) - value / scale).abs() <= 0.5001);
                }
            }
        }
        assert_eq!(quantized(&[1e-44; SPAN]).codes, [0; SPAN]);
    });
}

#[test]
fn every_format_multiplies_as_its_weights_do() {
    on_every_path(|| {
        let rng = &mut Rng::new(3);
        for &format in Format::ALL {
            let inputs = if format.block_len() == SPAN { 96 } else { 512 };
            let x = rng.array(F32, &[3, 3, inputs], 4.0);
            let matrix = random(rng, format, 21, inputs);
            check_products(rng, &x, &matrix);
        }
    });
}

#[test]
fn extreme_codes_do_not_saturate() {
    let patterns =
        [[1.0f32, 1.0], [-1.0, -1.0], [1.0, 0.0], [1.0, -1.0], [-62.5, -63.5], [62.51, 63.51]];
    let x = array(patterns.iter().flat_map(|pair| pair.repeat(128)).collect(), &[6, 256]);
    on_every_path(|| {
        let rng = &mut Rng::new(4);
        for &format in Format::ALL {
            let bytes = bytes(rng, format, 16 * 256, true);
            check_products(rng, &x, &BlockMatrix::from_bytes(format, 16, 256, &bytes).unwrap());
        }
    });
}

#[test]
fn parts_multiply_as_their_weights_do() {
    on_every_path(|| {
        let rng = &mut Rng::new(5);
        for bits in [4, 8] {
            for (block_len, inputs) in
                [(16, 7), (16, 48), (16, 61), (32, 64), (64, 301), (128, 130)]
            {
                let (matrix, weights) = from_parts(rng, bits, block_len, inputs);
                assert_eq!(values::<f32>(&matrix.dequantize().unwrap()), weights);
                let x = rng.array(F32, &[5, inputs], 1.0);
                check_products(rng, &x, &matrix);
            }
        }
    });
}

#[test]
fn large_products_are_right_and_do_not_depend_on_the_threads() {
    let rng = &mut Rng::new(6);
    // Several tasks down, several across, several strips, and several slabs.
    for [rows, outputs, inputs] in [[601, 17, 64], [3, 2100, 96], [9, 150, 1056], [1400, 1, 2048]] {
        let x = rng.contiguous(F32, &[rows, inputs], 1.0);
        let bytes = bytes(rng, Format::Q5_0, outputs * inputs, false);
        let matrix = || BlockMatrix::from_bytes(Format::Q5_0, outputs, inputs, &bytes).unwrap();
        at_every_thread_count(|| {
            let matrix = matrix();
            let result = matmul_with(&x, &matrix, Epilogue::default()).unwrap();
            let exact = matmul_dequantized(&x, &matrix, Epilogue::default()).unwrap();
            [&result, &exact, &matmul_transposed(&result, &matrix).unwrap()].map(values::<f32>)
        });
        at_every_thread_count(|| check_products(&mut Rng::new(0), &x, &matrix()));
    }
}

#[test]
fn fused_products_equal_their_steps() {
    on_every_path(|| {
        let rng = &mut Rng::new(7);
        for rows in [1, 2, 5] {
            let x = rng.array(F32, &[rows, 256], 0.01);
            let gate = random(rng, Format::Q4_K, 40, 256);
            let up = random(rng, Format::Q8_0, 40, 256);
            let other = random(rng, Format::Q6_K, 7, 256);
            let plain = Epilogue::default();
            let sums = |matrix| values::<f32>(&matmul_with(&x, matrix, plain).unwrap());
            let bias_dims = rng.broadcastable(&[rows, 40]);
            let bias = rng.array(F32, &bias_dims, 1.0);
            let residual = rng.array(F32, &[rows, 40], 1.0);
            let activation = Some(Activation::Relu);
            let full = Epilogue { bias: Some(&bias), residual: Some(&residual), activation };
            let biases =
                values::<f32>(&bias.with_layout(bias.layout().broadcast_to(&[rows, 40]).unwrap()));
            let residuals = values::<f32>(&residual);
            let finished = |sums: Vec<f32>| {
                Vec::from_iter(
                    (0..sums.len()).map(|at| (sums[at] + biases[at] + residuals[at]).max(0.0)),
                )
            };

            let many = matmul_many(&x, &[(&gate, full), (&other, plain), (&up, plain)]).unwrap();
            let many = Vec::from_iter(many.map(|result| values::<f32>(&result)));
            assert_eq!(many, [finished(sums(&gate)), sums(&other), sums(&up)]);
            let gated = values::<f32>(&matmul_gated(&x, (&gate, full), (&up, plain)).unwrap());
            assert!(gated.into_iter().eq(many[0].iter().zip(&many[2]).map(|(gate, up)| gate * up)));
            let exact = |epilogue| values::<f32>(&matmul_dequantized(&x, &up, epilogue).unwrap());
            assert_eq!(exact(full), finished(exact(plain)));
        }
    });
}

#[test]
fn what_is_not_finite_reaches_its_row_and_no_other() {
    on_every_path(|| {
        let matrix = random(&mut Rng::new(8), Format::Q4_0, 5, 64);
        for bad in [f32::NAN, -f32::NAN, f32::INFINITY, f32::NEG_INFINITY] {
            let mut x = vec![0.0; 3 * 64];
            x[64 + 41] = bad;
            let result = matmul_with(&array(x, &[3, 64]), &matrix, Epilogue::default()).unwrap();
            for (at, sum) in values::<f32>(&result).into_iter().enumerate() {
                assert!(if at / 5 == 1 { !sum.is_finite() } else { sum == 0.0 });
            }
        }
    });
}

#[test]
fn empty_products_have_their_shape_and_bad_ones_their_cause() {
    let rng = &mut Rng::new(9);
    let plain = Epilogue::default();
    for [rows, outputs, inputs] in [[0, 3, 32], [1, 3, 0], [4, 3, 0], [4, 0, 32]] {
        let matrix = random(rng, Format::Q8_0, outputs, inputs);
        let x = rng.array(F32, &[rows, inputs], 1.0);
        for product in [matmul_with, matmul_dequantized] {
            let result = product(&x, &matrix, plain).unwrap();
            assert_eq!(result.dims(), [rows, outputs]);
            assert_eq!(values::<f32>(&result), vec![0.0; rows * outputs]);
            let back = matmul_transposed(&result, &matrix).unwrap();
            assert_eq!(values::<f32>(&back), vec![0.0; rows * inputs]);
        }
    }
    let matrix = random(rng, Format::Q8_0, 3, 32);
    let cause = |x: Array| matmul_with(&x, &matrix, plain).err().unwrap().kind();
    assert_eq!(cause(rng.array(F32, &[2, 64], 1.0)), ErrorKind::Shape);
    assert_eq!(cause(rng.array(F32, &[], 1.0)), ErrorKind::Shape);
    assert_eq!(cause(rng.array(F64, &[32], 1.0)), ErrorKind::DType);
    let failed = BlockMatrix::read(Format::Q8_0, 3, 32, &|_, _| Err(crate::error!(Io, "gone")));
    assert_eq!(failed.err().unwrap().kind(), ErrorKind::Io);
    assert!(BlockMatrix::read(Format::Q8_0, usize::MAX / 64, 32, &|_, _| Ok(())).is_err());
}
