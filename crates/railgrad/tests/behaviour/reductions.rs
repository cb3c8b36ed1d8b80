//! Statistics, scans and sorts: their accuracy, their edges and their errors.

use crate::support::{Cases, panic_of};
use railgrad::prelude::*;
use railgrad::{CloseOptions, SortOptions, VarOptions};

fn gradient(x: Tensor, op: impl Fn(&Tensor) -> Tensor) -> Tensor {
    let x = x.with_requires_grad();
    op(&x).sum().backward(None);
    x.grad().unwrap()
}

#[test]
fn a_large_mean_costs_the_variance_nothing() {
    let x = Tensor::from([1e7, 1e7 + 1.0]);
    assert_eq!(x.var().value(), 0.5);
    assert_eq!(gradient(x, Tensor::var).data(), [-1.0, 1.0]);
    let equal = Tensor::full_with([3], 0.1, DType::F64);
    assert_eq!(equal.var().item::<f64>(), 0.0);
    assert_eq!(gradient(equal, Tensor::std).to_vec::<f64>(), [0.0; 3]);
}

#[test]
fn squares_neither_overflow_nor_vanish() {
    let relative = CloseOptions::new().atol(0.0);
    for size in [1e30, 1e-30] {
        let x = Tensor::from([3.0, -4.0]) * size;
        x.norm().assert_close_with(&Tensor::full([], 5.0 * size), relative);
        let std = x.std_with((), false, VarOptions::new().correction(0));
        std.assert_close_with(&Tensor::full([], 3.5 * size), relative);
        gradient(x, Tensor::norm).assert_close(&Tensor::from([0.6, -0.8]));
    }
    assert_eq!(gradient(Tensor::zeros([2]), Tensor::norm).data(), [0.0; 2]);
}

#[test]
fn long_lines_do_not_drift() {
    let tenths = Tensor::full([1 << 22], 0.1);
    tenths.norm().assert_close(&Tensor::full([], 204.8));
    tenths.cumsum(0).select(0, -1).assert_close(&Tensor::full([], 419_430.4));
    tenths.logsumexp().assert_close(&Tensor::full([], 0.1 + 22.0 * 2f64.ln()));
    for dtype in [DType::F16, DType::BF16] {
        let ones = Tensor::ones_with([4096, 2], dtype);
        assert_eq!(ones.cumsum(0).get(&[4095, 1]), 4096.0);
        assert_eq!(ones.norm_dims(0, false).to_vec::<f32>(), [64.0; 2]);
        assert_eq!(ones.nansum().value(), 8192.0);
    }
}

#[test]
fn logsumexp_shares_its_gradient_among_huge_elements() {
    assert_eq!(
        gradient(Tensor::from([1e30, 1e30, 0.0]), Tensor::logsumexp).data(),
        [0.5, 0.5, 0.0]
    );
}

#[test]
fn an_infinity_in_logsumexp_leaves_the_finite_elements_a_zero_gradient() {
    let x = Tensor::from([[1.0, f32::INFINITY, 2.0], [f32::NEG_INFINITY, 0.0, 0.0]]);
    let expected = Tensor::from([[0.0, f32::NAN, 0.0], [0.0, 0.5, 0.5]]);
    gradient(x, |x| x.logsumexp_dims(1, false))
        .assert_close_with(&expected, CloseOptions::new().equal_nan(true));
}

#[test]
fn runs_columns_and_scattered_elements_give_the_same_statistics() {
    railgrad::manual_seed(3);
    let ops = [
        Tensor::var_dims,
        Tensor::norm_dims,
        Tensor::logsumexp_dims,
        Tensor::nansum_dims,
        Tensor::count_nonzero_dims,
        |x: &Tensor, dims: [i32; 2], keepdim| x.vector_norm_dims(3, dims, keepdim),
    ];
    for len in [20, 4100] {
        let runs = Tensor::randn_with([2, 3, 2, len], DType::F64).relu();
        let scattered = runs.permute([3, 2, 1, 0]).contiguous().permute([3, 2, 1, 0]);
        let columns = runs.permute([0, 2, 3, 1]).contiguous().unsqueeze(-1) + Tensor::zeros([11]);
        for op in ops {
            let expected = op(&runs.transpose(0, 1), [3, 2], false).t();
            op(&scattered, [2, 3], false).assert_close(&expected);
            op(&columns, [1, 2], false).assert_close(&expected.unsqueeze(-1).expand([2, 3, 11]));
        }
    }
}

#[test]
fn nan_is_never_dropped() {
    let x = Tensor::from([1.0, f32::NAN, 3.0]);
    for (values, indices) in [x.cummax(0), x.cummin(0)] {
        assert_eq!(values.isnan().to_vec::<bool>(), [false, true, true]);
        assert_eq!(indices.to_vec::<i64>(), [0, 1, 1]);
    }
    for (value, index) in [x.median_dim(0, false), x.min_dim(0, false), x.topk(1)] {
        assert!(value.value().is_nan() && index.item::<i64>() == 1);
    }
    assert!(x.median().value().is_nan());
}

#[test]
fn zeros_of_both_signs_tie_and_every_nan_is_largest() {
    let x = Tensor::from([0.0, -f32::NAN, -0.0, f32::INFINITY, f32::NAN, -1.0]);
    assert_eq!(x.argsort().to_vec::<i64>(), [5, 0, 2, 3, 1, 4]);
    let descending = x.argsort_with(SortOptions::new().descending(true));
    assert_eq!(descending.to_vec::<i64>(), [1, 4, 3, 0, 2, 5]);
}

#[test]
fn a_product_that_underflows_still_has_its_gradient() {
    assert_eq!(gradient(Tensor::from([1e-30, 1e-30]), Tensor::prod).data(), [1e-30, 1e-30]);
}

#[test]
fn any_layout_gives_what_its_copy_gives() {
    let ops: [fn(&Tensor) -> Tensor; 8] = [
        |x| x.cumsum(0),
        |x| x.cumprod(-1),
        |x| x.cummax(0).1,
        |x| x.sort().0,
        |x| x.prod_dims(0, true),
        |x| x.median().nan_to_num(),
        |x| x.logsumexp_dims(-1, false),
        |x| x.gt(0).all_dims(0, false),
    ];
    let mut cases = Cases::new(4);
    for x in (0..200).map(|_| cases.tensor()) {
        ops.iter().for_each(|op| op(&x).assert_close(&op(&x.contiguous())));
    }
}

#[test]
fn mistakes_name_the_op_and_the_cause() {
    let (x, empty) = (Tensor::ones([2, 3]), Tensor::ones([2, 0]));
    assert_eq!(panic_of(|| x.topk(4)), "topk: cannot take 4 elements along dim 1 of shape [2, 3]");
    assert!(panic_of(|| x.cumprod(2)).starts_with("cumprod: dim 2 is out of range"));
    assert!(panic_of(|| empty.max_dim(1, false)).starts_with("max_dim: there are no elements"));
    assert!(panic_of(|| empty.vector_norm(-1)).starts_with("vector_norm: there are no elements"));
    assert!(panic_of(|| x.gt(0).std()).starts_with("std: needs floats"));
    let unsigned = x.to_dtype(DType::U32);
    assert!(panic_of(|| unsigned.sort()).starts_with("sort: u32 has no arithmetic"));
}

#[test]
fn searches_of_long_lines_find_the_first_extreme_and_the_first_nan() {
    for dtype in [DType::U8, DType::BF16, DType::F64] {
        let mut x = Tensor::ones_with([200_001, 3], dtype);
        x.slice_assign(s![140_000..;60_000, 1..], 9);
        x.slice_assign(s![70_000, 2], 9);
        assert_eq!(x.argmax_dim(0, false).to_vec::<i64>(), [0, 140_000, 70_000]);
        assert_eq!([x.argmax(), x.t().argmax()].map(|at| at.item::<i64>()), [210_002, 340_001]);
        assert_eq!((&x - 1).t().nonzero().select(0, 2).to_vec::<i64>(), [2, 70_000]);
        assert_eq!(x.unique().to_vec::<i64>(), [1, 9]);
        let rising = x.select(1, 1).narrow(0, 0, 140_001);
        assert_eq!(rising.searchsorted(5).item::<i64>(), 140_000);
        assert_eq!(x.flatten().to_dtype(DType::U8).bincount(0).to_vec::<i64>()[9], 5);
        if dtype.is_float() {
            x.slice_assign(s![150_000..;49_000, 1], f32::NAN);
            assert_eq!(x.argmin_dim(0, false).to_vec::<i64>(), [0, 150_000, 0]);
            assert_eq!(x.median_dim(0, false).1.to_vec::<i64>(), [100_000, 150_000, 100_001]);
        }
    }
}
