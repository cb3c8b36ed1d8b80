//! Faults that other tensor libraries have shipped, each with the right value: PyTorch's, in `f32`.
//!
//! The `ops` table and the random `programs` look for the same kinds across all ops. These faults are
//! pinned by the tests of their topics:
//!
//! | fault | test |
//! |---|---|
//! | a gradient overwritten, not added | `behaviour images::the_gradient_of_a_resize_adds_to_others` |
//! | `scatter_add` and `index_add` backward | `behaviour indexing::sources_of_another_shape_than_the_target_get_their_gradients` |
//! | a NaN loss from large logits | `behaviour losses::large_logits_give_a_finite_binary_cross_entropy` |
//! | NaN from a fully masked row | `behaviour attention::a_query_that_sees_no_key_gives_zeros_and_no_gradient` |
//! | a transposed convolution weight | `behaviour images::a_transposed_weight_convolves_as_its_copy_would` |
//! | pooling's sizes and ceil mode | `behaviour images::an_overhanging_window_counts_in_ceil_mode` |
//! | `conv_transpose2d` backward | `behaviour images::a_strided_transposed_convolution_has_its_gradients` |
//! | sums that drift; softmax in `f16` | `behaviour tensors::long_sums_do_not_drift` |
//! | masked and extreme softmax | `behaviour tensors::softmax_takes_masks_and_extremes` |
//! | a variance that cancels or overflows | `behaviour norms::a_variance_*` |
//! | an empty mask | `behaviour indexing::a_mask_that_holds_nowhere_gives_nothing_and_a_zero_gradient` |
//! | printing everything | `behaviour printing::a_summary_is_short_however_large_the_tensor` |
//! | a damaged checkpoint | `behaviour resuming::a_file_cut_anywhere_or_with_any_bit_flipped_is_refused` |
//! | a restore into the wrong place | `behaviour resuming::a_restore_into_the_wrong_place_*` |
//! | memory that grows in loops, with or without backward or no-grad | `process memory_is_flat_over_20_000_steps_of_changing_shapes` |
//! | a vector's tail skipped | the kernels' `strided::tests`, at every length to 200 and offset to 16 |
//! | more threads running slower | `small_ops`, where such work never reaches the pool |

#[cfg(feature = "io")]
mod files;
mod gradients;
mod halves;
mod losses;
mod numbers;
#[path = "../common/panics.rs"]
mod panics;
mod ranges;
mod shapes;
mod values;

use railgrad::{DType, Shape, Tensor};

/// 1, 2, 3 and so on.
fn counting(shape: impl Into<Shape>) -> Tensor {
    let shape = shape.into();
    Tensor::arange(1.0, shape.numel() + 1, 1).reshape(shape.dims())
}

/// A vector of `values`, cast to `dtype`.
fn of(dtype: DType, values: &[f64]) -> Tensor {
    Tensor::from_data(values.to_vec(), [values.len()]).unwrap().to_dtype(dtype)
}

/// The gradient of the sum of `op`, at `x`.
fn slope(x: impl Into<Tensor>, op: impl Fn(&Tensor) -> Tensor) -> Tensor {
    let x = x.into().with_requires_grad();
    op(&x).sum().backward(None);
    x.grad().expect("a gradient")
}

/// Asserts that each row's tensor holds its values, within the relative tolerance `rtol`.
#[track_caller]
fn assert_rows(rtol: f64, rows: &[(Tensor, &[f64])]) {
    let is_near =
        |(got, want): (&f64, &f64)| got == want || (got - want).abs() <= rtol * want.abs();
    let wrong = rows.iter().enumerate().filter_map(|(row, (got, want))| {
        let got = got.to_vec::<f64>();
        let agrees = got.len() == want.len() && got.iter().zip(*want).all(is_near);
        (!agrees).then(|| format!("row {row}: got {got:?}, want {want:?}"))
    });
    assert_eq!(Vec::from_iter(wrong), [""; 0]);
}
