//! The gradient of the weights by Winograd's algorithm: for each point, channels along M, filters
//! along N, and tiles along K.

use super::points::{OwnedPoints, Products, SIDE};
use super::transforms::{Square, Transform};
use crate::array::Array;
use crate::error::Result;
use crate::ops::conv::geometry::{Axes, multiples};
use crate::ops::conv::microkernel::Microkernel;
use crate::ops::conv::nhwc::Region;
use crate::ops::conv::weight_gradient::{Gradient, Limits, Task};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// One point of each of the three matrices stays in L1, or nearly.
const LIMITS: Limits = Limits { side: SIDE, windows: 64, channels: 64, filters: 64 };

/// [`Gradient::in_tasks`] for 3×3 taps, whose strides and dilations are 1.
pub(in crate::ops::conv) fn run(
    gradient: &Gradient,
    kernel: &dyn Microkernel<f32>,
) -> Result<Array> {
    assert!(gradient.sweeps.both(|sweep| (sweep.taps, sweep.stride, sweep.dilation) == (3, 1, 1)));
    let is_finite = AtomicBool::new(true);
    // SAFETY: a task writes all of its part, and nothing else.
    let sums = unsafe {
        gradient.in_tasks(LIMITS, &|task| {
            is_finite.fetch_and(compute(gradient, task, kernel)?, Relaxed);
            Ok(())
        })
    }?;
    if is_finite.into_inner() { Ok(sums) } else { gradient.by_implicit_gemm(kernel) }
}

/// Says whether the sums are finite.
///
/// # Safety
/// The task is one of that gradient's.
unsafe fn compute(
    gradient: &Gradient,
    task: Task<f32>,
    kernel: &dyn Microkernel<f32>,
) -> Result<bool> {
    let channels = task.channels.len();
    let stride = task.filters.len().next_multiple_of(kernel.lanes());
    let sums = OwnedPoints::new(channels, stride)?;
    // SAFETY: all matrices have the rows and the channels that are used, those of the gradient in
    // whole vectors, and the results stay inside the task's part.
    unsafe {
        for (nth, (patch, mut next)) in task.patches(gradient).enumerate() {
            let tiles = patch.sizes().count();
            let windows = OwnedPoints::new(tiles, channels)?;
            let grads = OwnedPoints::new(tiles, stride)?;
            let input = Region {
                images: gradient.input,
                sweeps: gradient.sweeps.map(|sweep| sweep.tiled(SIDE)),
                patch: &patch,
                channels: task.channels.clone(),
                lanes: 1,
            };
            let grad = Region {
                images: gradient.grad,
                sweeps: gradient.pixels().map(|sweep| sweep.tiled(SIDE)),
                patch: &patch,
                channels: task.filters.clone(),
                lanes: kernel.lanes(),
            };
            windows.points.fill_from(Transform::Window, input.nhwc()?, channels);
            grads.points.fill_from(Transform::Gradient, grad.nhwc()?, stride);
            let products = Products {
                a: windows.points,
                a_rows: &multiples(channels, 1),
                a_cols: &multiples(tiles, channels),
                b: grads.points,
                n: stride,
                accumulates: nth > 0,
                streams_b: false,
            };
            sums.points.multiply(kernel, products, &mut next);
        }
        let strides = Axes { down: 3 * task.row_stride, across: task.row_stride };
        let squares = (0..channels).map(|nth| Square::new(nth * 9 * task.row_stride, strides));
        Ok(sums.points.finish(Transform::Weights, task.sums, squares, task.filters.len(), None))
    }
}
