//! The user's kernels and views. Each `zip_map` row is the twin of an `add` row, and each `view` row
//! of a `slice` row.

use crate::operations::{K, M};
use crate::{Call, Workload, call, rand};
use railgrad::{DType, Element, Tensor, TensorView};

pub const WORKLOADS: &[Workload] = &[
    ("zip_map/1k", || add(rand([K]), rand([K]))),
    ("zip_map/64k", || add(rand([64 * K]), rand([64 * K]))),
    ("zip_map/1m", || add(rand([M]), rand([M]))),
    ("zip_map/16m", || add(rand([16 * M]), rand([16 * M]))),
    ("zip_map/bias", || add(rand([4096, 1024]), rand([1024]))),
    ("zip_map/column", || add(rand([4096, 1024]), rand([4096, 1]))),
    ("slice/sum_f32", || on_slice(|values| values.iter().sum::<f32>())),
    ("view/sum_f32", || on_view(|view| view.iter().sum::<f32>())),
    ("slice/sum_i32", || on_slice(|values| values.iter().sum::<i32>())),
    ("view/sum_i32", || on_view(|view| view.iter().sum::<i32>())),
    ("slice/for_i32", || on_slice(|values| add_in_a_loop(values.iter()))),
    ("view/for_i32", || on_view(|view| add_in_a_loop(view.iter()))),
];

fn add(a: Tensor, b: Tensor) -> Call {
    call([a, b], |[a, b]| a.zip_map(b, |a: f32, b: f32| a + b))
}

/// Integers, unlike floats, may be added in any order, so this shows whether the loop vectorises.
fn add_in_a_loop<'a>(values: impl Iterator<Item = &'a i32>) -> i32 {
    let mut sum = 0;
    for value in values {
        sum += value;
    }
    sum
}

fn matrix(dtype: DType) -> Tensor {
    (rand([256, 256]) * 100.0).to_dtype(dtype)
}

fn on_slice<T: Element>(sum: fn(&[T]) -> T) -> Call {
    call(matrix(T::DTYPE), move |x| x.as_slice().map(sum))
}

fn on_view<T: Element>(sum: fn(TensorView<T>) -> T) -> Call {
    call(matrix(T::DTYPE), move |x| x.as_view().map(sum))
}
