//! Results that fit their dtype, but overflowed or underflowed on the way.

use crate::{assert_rows, of, slope};
use railgrad::DType::*;
use railgrad::prelude::*;
use std::f64::consts::FRAC_1_SQRT_2;

#[test]
fn a_result_near_the_largest_float_does_not_overflow_on_the_way() {
    for (dtype, top, rtol) in
        [(F16, 6e4, 2e-3), (BF16, 3e38, 1e-2), (F32, 3e38, 1e-6), (F64, 1.5e308, 1e-14)]
    {
        let x = of(dtype, &[top; 4]);
        let image = x.reshape([1, 1, 2, 2]);
        let columns = x.unsqueeze(1).expand([4, 300]);
        let mixed = of(dtype, &[top, top, -top]);
        assert_rows(
            rtol,
            &[
                (x.mean(), &[top]),
                (columns.mean_dims(0, false), &[top; 300]),
                (mixed.sum(), &[top]),
                (mixed.nansum(), &[top]),
                (x.var(), &[0.0]),
                ((&mixed / 2).std(), &[top / 3f64.sqrt()]),
                ((&x / 4).norm(), &[top / 2.0]),
                ((&x / 4).vector_norm(20), &[top / 4.0 * 4f64.powf(0.05)]),
                (x.vector_norm(-2), &[top / 2.0]),
                (x.normalize(0), &[0.5; 4]),
                (x.cosine_similarity(&x, 0), &[1.0]),
                (x.rms_norm([4]), &[1.0; 4]),
                (x.logsumexp(), &[top]),
                (image.avg_pool2d(2), &[top]),
                (image.adaptive_avg_pool2d((1, 2)), &[top; 2]),
                (x.lerp(-&x, 0.25), &[top / 2.0; 4]),
                (Tensor::linspace_with(-top, top, 3, dtype), &[-top, 0.0, top]),
                (slope(&x / 4, Tensor::norm), &[0.5; 4]),
            ],
        );
    }
}

#[test]
fn a_result_near_the_smallest_float_does_not_underflow_on_the_way() {
    for (dtype, unit, rtol) in [(F32, 1e-37, 1e-5), (F64, 1e-307, 1e-13)] {
        let x = of(dtype, &[3.0 * unit, 4.0 * unit]);
        assert_rows(
            rtol,
            &[
                (x.norm(), &[5.0 * unit]),
                (x.vector_norm(12), &[(3f64.powi(12) + 4f64.powi(12)).powf(1.0 / 12.0) * unit]),
                (x.std(), &[FRAC_1_SQRT_2 * unit]),
                (slope(x.clone(), |x| x.norm() * 1e4), &[6e3, 8e3]),
                (slope(x.clone(), |x| x.std() * 1e4), &[-1e4 * FRAC_1_SQRT_2, 1e4 * FRAC_1_SQRT_2]),
            ],
        );
    }
}

#[test]
fn a_product_comes_back_into_range() {
    let rows = [[1e30, 1e30, 1e-30, 1e-30], [1e-30, 1e-30, 1e30, 1e30]];
    assert_rows(1e-6, &rows.map(|factors| (of(F32, &factors).prod(), &[1.0][..])));
}

#[test]
fn a_product_comes_back_from_past_the_range_of_f64() {
    let lines = [
        [1e200, 1e200, 1e-200, -1e-100],
        [1e-200, 1e-200, 1e200, 1e100],
        [1e200, 1e200, 0.0, 1.0],
        [1e200, 1e200, 1e200, -1.0],
        [1e-300, 1e-300, 1e-300, 1e-300],
        [1.0, 2.0, 3.0, 4.0],
    ];
    let x = of(F64, lines.as_flattened()).reshape([6, 4]);
    let products = [-1e100, 1e-100, 0.0, f64::NEG_INFINITY, 0.0, 24.0];
    let many = of(F32, &[1e30, 1e-30]).repeat_interleave(1000);
    assert_rows(
        1e-14,
        &[
            (x.prod_dims(1, false), &products),
            (x.select(0, 1).prod(), &[1e-100]),
            (x.t().prod_dims(0, true), &products),
            (slope(x.select(0, 0), Tensor::prod), &[-1e-100, -1e-100, -1e300, 1e200]),
        ],
    );
    assert_rows(1e-6, &[(many.prod(), &[(f64::from(1e30f32) * f64::from(1e-30f32)).powi(1000)])]);
}

#[test]
fn a_number_past_the_range_of_f32_counts_by_its_value() {
    for (dtype, rtol) in [(F32, 1e-6), (BF16, 2e-2)] {
        let small = of(dtype, &[1e-10, 0.0]);
        let large = of(dtype, &[1e30]);
        let rows: [(Tensor, &[f64]); 9] = [
            (&small * 1e40, &[1e30, 0.0]),
            (&large * 1e-50, &[1e-20]),
            (&large / 1e40, &[1e-10]),
            (1e40 / &large, &[1e10]),
            (of(dtype, &[-3e38]) + 4e38, &[1e38]),
            (of(dtype, &[0.25]).rpow(1e40), &[1e10]),
            (small.add_scaled(&small, 1e40), &[1e30, 0.0]),
            (small.addcmul(&small, &small, 1e40), &[1e20, 0.0]),
            (slope(large.clone(), |x| x * 1e-50 * 1e30), &[1e-20]),
        ];
        assert!(rows.iter().all(|(result, _)| result.dtype() == dtype));
        assert_rows(rtol, &rows);
    }
}

#[test]
fn the_largest_gradients_are_clipped_and_not_zeroed() {
    let param = nn::Param::new(Tensor::ones([4]));
    param.set_grad(Tensor::full([4], 3e38));
    optim::clip_grad_norm([&param], 1e-8);
    assert_rows(1e-6, &[(param.grad().unwrap(), &[5e-9; 4])]);
}

#[test]
fn an_extreme_row_does_not_disturb_the_others() {
    let x = of(F64, &[1.5e308, 1.5e308, 3e-310, 5e-310, f64::INFINITY, 1.0]).reshape([3, 2]);
    assert_rows(
        1e-12,
        &[
            (x.mean_dims(1, false), &[1.5e308, 4e-310, f64::INFINITY]),
            (
                (&x / 2).norm_dims(1, false),
                &[1.5e308 * FRAC_1_SQRT_2, 8.5f64.sqrt() * 1e-310, f64::INFINITY],
            ),
        ],
    );
}
