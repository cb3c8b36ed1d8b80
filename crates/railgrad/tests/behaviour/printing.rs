//! Tensors as text. The values are laid out as PyTorch lays them out.

use railgrad::prelude::*;

#[test]
fn the_values_choose_the_notation() {
    let (nan, inf) = (f32::NAN, f32::INFINITY);
    let cases = [
        (Tensor::from([1, -20]), "tensor([  1, -20])"),
        (Tensor::from([true, false]), "tensor([ True, False])"),
        (Tensor::from([1.0, -0.0, 300.0]), "tensor([  1.,  -0., 300.])"),
        (Tensor::from([0.5, nan, -inf]), "tensor([0.5000,    nan,   -inf])"),
        (Tensor::from([1e-5, 0.0, -2.0]), "tensor([ 1.0000e-05,  0.0000e+00, -2.0000e+00])"),
        (Tensor::from(2.5), "tensor(2.5000)"),
        (Tensor::from_data(vec![u64::MAX], []).unwrap(), "tensor(18446744073709551615, dtype=u64)"),
        (Tensor::zeros([0]), "tensor([])"),
        (Tensor::zeros_with([2, 0], DType::I64), "tensor([], shape=[2, 0], dtype=i64)"),
    ];
    cases.iter().for_each(|(tensor, text)| assert_eq!(tensor.to_string(), *text));
}

#[test]
fn a_precision_sets_the_decimals_of_floats() {
    assert_eq!(format!("{:.3}", Tensor::from([1.0, 20.0])), "tensor([ 1.000, 20.000])");
    assert_eq!(format!("{:.1}", Tensor::from([1.26e9])), "tensor([1.3e+09])");
    assert_eq!(format!("{:.3}", Tensor::from([1])), "tensor([1])");
}

#[test]
fn dims_nest_and_long_lines_wrap() {
    let blocks = Tensor::arange(7, 11, 1).reshape([2, 2, 1]).transpose(0, 1);
    assert_eq!(
        blocks.to_string(),
        "tensor([[[ 7],\n         [ 9]],\n\n        [[ 8],\n         [10]]])"
    );
    let line = ["0.5000"; 9].join(", ");
    assert_eq!(
        Tensor::full_with([18], 0.5, DType::F64).to_string(),
        format!("tensor([{line},\n        {line}],\n       dtype=f64)")
    );
}

#[test]
fn a_summary_is_short_however_large_the_tensor() {
    assert_eq!(
        Tensor::arange(0, 10_000, 1).to_string(),
        "tensor([   0,    1,    2,  ..., 9997, 9998, 9999])"
    );
    let rows = ["[1., 1., 1.,  ..., 1., 1., 1.]"; 3].join(",\n        ");
    assert_eq!(
        Tensor::from(1.0).expand([1 << 15, 1 << 15]).to_string(),
        format!("tensor([{rows},\n        ...,\n        {rows}])")
    );
    assert!(Tensor::from(1).expand([2; 30]).to_string().matches('1').count() < 50_000);
}

#[test]
fn debug_adds_the_shape_the_dtype_and_the_tracking() {
    let x = Tensor::from([1.0]);
    assert_eq!(format!("{x:?}"), "tensor([1.], shape=[1], dtype=f32, requires_grad=false)");
    let x = x.with_requires_grad();
    assert_eq!(x.to_string(), "tensor([1.], requires_grad=true)");
    assert_eq!(format!("{:.1?}", x * 2), "tensor([2.0], shape=[1], dtype=f32, grad_fn=<mul>)");
}
