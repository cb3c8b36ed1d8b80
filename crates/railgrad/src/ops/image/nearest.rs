//! Nearest-neighbour resizing: a gather along each axis.

use super::resize::Stretch;
use crate::Tensor;
use crate::args::{arg, inverse_order};
use crate::autograd::record;
use crate::backend::index::{self, Combine};
use crate::backend::{Array, DType, Result, Sizes, copy, dtype};
use crate::failure::Outcome;
use crate::ops::index::gather::{put, spread};

/// One of the gathers.
struct Selection {
    dim: usize,
    steps: Array,
    /// The shape that it reads from.
    from: Sizes,
}

/// `x` resized, where each output is the input that lies under the point `within` of its length.
#[track_caller]
pub(super) fn nearest(
    name: &'static str,
    x: &Tensor,
    stretches: &[Stretch],
    within: f32,
) -> Result<Tensor> {
    // Gathers give row-major results, so they see the dims in the order that those lie in.
    let is_channels_last = x.dims()[1] > 1 && x.layout().strides()[1] == 1;
    let mut order = Vec::from_iter(0..x.rank());
    if is_channels_last {
        order[1..].rotate_left(1);
    }
    let x = x.permute(&order[..]);
    // Inner axes move in the smallest pieces, so they go while there is the least to move: after
    // the outer ones that shrink, and before those that grow.
    let axes = stretches.iter().zip(if is_channels_last { 1 } else { 2 }..x.rank());
    let (shrinking, growing): (Vec<_>, Vec<_>) =
        axes.partition(|(stretch, _)| stretch.output < stretch.input);

    let mut output = x.array().clone();
    let mut selections = Vec::new();
    for (stretch, dim) in shrinking.into_iter().chain(growing.into_iter().rev()) {
        if stretch.output == stretch.input && stretch.scale == 1.0 {
            continue;
        }
        // PyTorch works this out in `f32`.
        let source = |nth: usize| {
            (((nth as f32 + within) * stretch.scale as f32) as usize).min(stretch.input - 1) as i64
        };
        let steps =
            spread(&copy::from_fn(stretch.output, DType::I64, source)?, dim, output.dims())?;
        let from = output.dims().into();
        output = index::gather(&output, dim, &steps)?;
        selections.push(Selection { dim, steps, from });
    }
    // One node for all, so that a gradient of halves is rounded once.
    let resized = record(name, &x, output, [], move |mut grad, []| {
        let wide = dtype::computing(grad.dtype()).or_panic_in(name);
        for Selection { dim, steps, from } in selections.iter().rev() {
            let zeros = Tensor::zeros_with(from, wide);
            grad = put(name, zeros, *dim, steps, arg(grad), Combine::Add).or_panic_in(name);
        }
        grad
    });
    Ok(resized.permute(inverse_order(&order)))
}
