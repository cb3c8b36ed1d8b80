//! The gradient of the weights by Winograd's algorithm: for each point, channels along M, filters
//! along N, and tiles along K.

use super::points::{OwnedPoints, Products, SIDE, Windows};
use super::transforms::{Square, Transform};
use super::{channels_in, fits};
use crate::array::Array;
use crate::error::Result;
use crate::ops::conv::microkernel::Microkernel;
use crate::ops::conv::nhwc::Region;
use crate::ops::conv::weight_gradient::{Gradient, Limits, Task};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// One point of each of the three matrices stays in L1, or nearly.
const LIMITS: Limits = Limits { side: SIDE, windows: 64, channels: 64, filters: 64 };

/// [`Gradient::in_tasks`] for 3×3 taps in each layer, whose strides and dilations are 1.
pub(in crate::ops::conv) fn run(
    gradient: &Gradient,
    kernel: &dyn Microkernel<f32>,
) -> Result<Array> {
    assert!(fits(gradient.sweeps));
    let channels = channels_in(LIMITS.channels, gradient.sweeps.deep.taps);
    let is_finite = AtomicBool::new(true);
    // SAFETY: a task writes all of its part, and nothing else.
    let sums = unsafe {
        gradient.in_tasks(Limits { channels, ..LIMITS }, &|task| {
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
    let layers = gradient.sweeps.deep.taps;
    let sums = OwnedPoints::new(channels * layers, stride)?;
    // SAFETY: all matrices have the rows and the channels that are used, those of the gradient in
    // whole vectors, and the results stay inside the task's part.
    unsafe {
        for (nth, (patch, mut next)) in task.patches(gradient).enumerate() {
            let input = Region {
                images: gradient.input,
                sweeps: gradient.sweeps.tiled(SIDE),
                patch: &patch,
                channels: task.channels.clone(),
                lanes: 1,
            };
            let grad = Region {
                images: gradient.grad,
                sweeps: gradient.pixels().tiled(SIDE),
                patch: &patch,
                channels: task.filters.clone(),
                lanes: kernel.lanes(),
            };
            let windows = Windows::new(input, channels)?;
            let grads = OwnedPoints::new(windows.tiles.len(), stride)?;
            grads.points.fill_from(Transform::Gradient, grad.nhwc()?, stride);
            let of_row = |row: usize| row / layers + row % layers * windows.layer_stride;
            let products = Products {
                a: windows.rows.points,
                a_rows: &Vec::from_iter((0..channels * layers).map(of_row)),
                a_cols: &windows.tiles,
                b: grads.points,
                n: stride,
                accumulates: nth > 0,
                streams_b: false,
            };
            sums.points.multiply(kernel, products, &mut next);
        }
        let step = task.row_stride;
        let squares = (0..channels * layers).map(|nth| Square::new(nth * 9 * step, 3 * step, step));
        Ok(sums.points.finish(Transform::Weights, task.sums, squares, task.filters.len(), None))
    }
}
