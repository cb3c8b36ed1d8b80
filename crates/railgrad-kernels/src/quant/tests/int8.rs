//! Byte matrices: their exact products, and the quantisation that feeds them.

use super::{array, on_every_path};
use crate::array::Array;
use crate::dtype::DType::{self, F32, I8, U8};
use crate::epilogue::{Activation, Epilogue};
use crate::layout::Layout;
use crate::ops::copy::contiguous;
use crate::quant::int8::*;
use crate::testing::{Rng, at_every_thread_count, values};

/// Codes in any layout. `level` gives each as a signed byte.
fn codes(rng: &mut Rng, dtype: DType, dims: &[usize], level: fn(&mut Rng) -> i8) -> Array {
    let (layout, len) = rng.layout(dims);
    let levels = (0..len).map(|_| level(rng));
    let all = match dtype {
        I8 => array(levels.collect(), &[len]),
        _ => array(levels.map(|level| level as u8 ^ 128).collect(), &[len]),
    };
    all.with_layout(layout)
}

fn any(rng: &mut Rng) -> i8 {
    rng.below(256) as i8
}

fn extreme(rng: &mut Rng) -> i8 {
    rng.pick(&[-128, -128, 127, 127, 127])
}

/// Small, with a rare outlier: what takes extras.
fn trained(rng: &mut Rng) -> i8 {
    if rng.below(300) == 0 { extreme(rng) } else { (rng.float() * 36.0) as i8 }
}

/// At the bound of a sum in `i16`, and now and then just past it.
fn borderline(rng: &mut Rng) -> i8 {
    if rng.below(500) == 0 { 33 } else { 32 }
}

fn naive(a: &Array, a_zeros: Option<&Array>, b: &Array, b_zeros: Option<&Array>) -> Vec<i32> {
    let (&[m, k], &[_, n]) = (a.dims(), b.dims()) else { unreachable!() };
    let [a_zeros, b_zeros] = [a_zeros, b_zeros].map(|zeros| zeros.map_or(vec![0], values::<i32>));
    let [a, b] = [a, b].map(values::<i32>);
    let term = |row: usize, step: usize, column: usize| {
        let a = a[row * k + step] - a_zeros[row % a_zeros.len()];
        a * (b[step * n + column] - b_zeros[column % b_zeros.len()])
    };
    Vec::from_iter((0..m * n).map(|at| (0..k).map(|step| term(at / n, step, at % n)).sum()))
}

fn check(rng: &mut Rng, [m, k, n]: [usize; 3], weight: fn(&mut Rng) -> i8) {
    let zeros = |rng: &mut Rng, dtype, count| {
        let count = rng.pick(&[1, count]);
        (rng.below(4) > 0).then(|| codes(rng, dtype, &[count], any))
    };
    let [a_dtype, b_dtype] = [(); 2].map(|()| rng.pick(&[U8, I8]));
    let activation = rng.pick(&[any as fn(&mut Rng) -> i8, extreme]);
    let a = codes(rng, a_dtype, &[m, k], activation);
    let b = codes(rng, b_dtype, &[k, n], weight);
    let a_zeros = zeros(rng, a_dtype, m);
    let b_zeros = zeros(rng, b_dtype, n);
    let packed = Int8Matrix::new(&b, b_zeros.as_ref()).unwrap();
    let result = matmul(Lhs::Codes { codes: &a, zero_points: a_zeros.as_ref() }, &packed).unwrap();
    assert_eq!(result.dims(), [m, n]);
    assert_eq!(values::<i32>(&result), naive(&a, a_zeros.as_ref(), &b, b_zeros.as_ref()));
}

#[test]
fn byte_products_are_exact_over_the_full_range() {
    on_every_path(|| {
        let rng = &mut Rng::new(1);
        for round in 0..120 {
            let sizes = [rng.pick(&[0, 1, 1, 2, 7, 13]), rng.below(90), rng.below(50)];
            check(rng, sizes, [any, extreme, trained, borderline][round % 4]);
        }
    });
}

#[test]
fn large_byte_products_are_exact_on_any_threads() {
    at_every_thread_count(|| {
        let rng = &mut Rng::new(2);
        check(rng, [201, 70, 33], any);
        check(rng, [5, 200, 801], trained);
        check(rng, [260, 9000, 1], extreme);
    });
}

#[test]
fn patches_are_multiplied_as_their_copy_would_be() {
    on_every_path(|| {
        let rng = &mut Rng::new(6);
        for (dtype, channels, dilation) in [(U8, 5, 1), (I8, 19, 2), (U8, 1, 3), (I8, 0, 1)] {
            let signal = contiguous(&codes(rng, dtype, &[23, channels], any), dtype).unwrap();
            let windows = signal.layout().unfold(0, 2 * dilation + 1, 2).unwrap();
            let view = windows.stepped(2, dilation).permute(&[0, 2, 1]);
            let dims = [view.dims()[0], 3 * channels];
            let copy = contiguous(&signal.with_layout(view.clone()), dtype).unwrap();
            let copy = copy.with_layout(Layout::contiguous(&dims).unwrap());
            let zero = codes(rng, dtype, &[1], any);
            let b = codes(rng, I8, &[dims[1], 17], any);
            let patches = Patches::new(view, 1).unwrap();
            let a = Lhs::Patches { codes: &signal, patches: &patches, zero_points: &zero };
            let result = matmul(a, &Int8Matrix::new(&b, None).unwrap()).unwrap();
            assert_eq!(values::<i32>(&result), naive(&copy, Some(&zero), &b, None));
        }
    });
}

#[test]
fn a_matrix_that_was_packed_at_one_level_serves_at_all() {
    let rng = &mut Rng::new(3);
    let a = codes(rng, U8, &[5, 200], extreme);
    let b = codes(rng, I8, &[200, 32], trained);
    let mut packed = Vec::new();
    on_every_path(|| packed.push(Int8Matrix::new(&b, None).unwrap()));
    on_every_path(|| {
        for packed in &packed {
            let result = matmul(Lhs::Codes { codes: &a, zero_points: None }, packed).unwrap();
            assert_eq!(values::<i32>(&result), naive(&a, None, &b, None));
        }
    });
}

#[test]
#[cfg(target_arch = "x86_64")]
fn only_avx2_sets_steps_aside_and_only_a_few() {
    use crate::simd::bytes::Active;
    on_every_path(|| {
        let rng = &mut Rng::new(5);
        let mut is_narrow = |weight| {
            Int8Matrix::new(&codes(rng, I8, &[200, 32], weight), None).unwrap().is_narrow()
        };
        let is_avx2 = matches!(Active::get(), Active::Avx2(_));
        assert_eq!([trained, borderline, any].map(&mut is_narrow), [is_avx2, is_avx2, false]);
    });
}

#[test]
fn quantizing_rounds_half_to_even_and_saturates() {
    let given = [0.0, 1.0, 3.0, 5.0, -1.0, -3.0, 1e9, -1e9, f32::INFINITY, f32::NAN];
    let x = array(given.repeat(7), &[70]);
    on_every_path(|| {
        let codes = |zero_point, dtype| quantize(&x, Affine { scale: 2.0, zero_point, dtype });
        let unsigned = [3, 3, 5, 5, 3, 1, 255, 0, 255, 0];
        assert_eq!(values::<u8>(&codes(3, U8).unwrap()), unsigned.repeat(7));
        let signed = [-3, -3, -1, -1, -3, -5, 127, -128, 127, -128];
        assert_eq!(values::<i8>(&codes(-3, I8).unwrap()), signed.repeat(7));
        assert!(codes(-3, U8).is_err() && codes(0, F32).is_err());
    });
}

#[test]
fn the_covering_range_includes_zero() {
    let covering = |values: &[f32]| {
        let found = Affine::covering(&array(values.repeat(9), &[9, values.len()])).unwrap();
        (found.scale, found.zero_point)
    };
    on_every_path(|| {
        assert_eq!(covering(&[0.0, 2.0, -3.0, -2.5, 1.34, 0.5]), (5.0 / 255.0, 153));
        assert_eq!(covering(&[-1.0, -4.0, f32::NAN, -2.0]), (4.0 / 255.0, 255));
        assert_eq!(covering(&[1.0, 4.0]), (4.0 / 255.0, 0));
        assert_eq!(covering(&[0.0, -0.0]), (1.0, 0));
        assert_eq!(covering(&[]), (1.0, 0));
    });
}

#[test]
fn a_scaled_product_of_floats_equals_its_steps() {
    on_every_path(|| {
        let rng = &mut Rng::new(4);
        for (dtype, scale_count) in [(U8, 37), (I8, 1)] {
            let x = rng.array(F32, &[2, 5, 45], 3.0);
            let affine = Affine { scale: 0.02, zero_point: 100, dtype };
            let b = Int8Matrix::new(&codes(rng, I8, &[45, 37], trained), None).unwrap();
            let zero = crate::ops::copy::full(&[], 100.into(), dtype).unwrap();
            let a = quantize(&x, affine).unwrap();
            let sums = matmul(Lhs::Codes { codes: &a, zero_points: Some(&zero) }, &b).unwrap();

            let scales = rng.array(F32, &[scale_count], 1.0);
            let bias = rng.array(F32, &[37], 1.0);
            let epilogue =
                Epilogue { bias: Some(&bias), residual: None, activation: Some(Activation::Relu) };
            let result = matmul_scaled(
                Lhs::Floats(&x, affine),
                &b,
                Scales { a: 0.02, b: &scales },
                epilogue,
            );
            let [scales, bias] = [&scales, &bias].map(values::<f32>);
            let expected = values::<i32>(&sums).into_iter().enumerate().map(|(at, sum)| {
                (sum as f32 * (0.02 * scales[at % scale_count]) + bias[at % 37]).max(0.0)
            });
            assert_eq!(values::<f32>(&result.unwrap()), Vec::from_iter(expected));
        }
    });
}
