//! The gradient of the weights by Winograd's algorithm: for each point, channels along M, filters
//! along N, and tiles along K.

use super::points::{OwnedPoints, Products, Windows};
use super::transforms::Transform;
use super::{Scheme, Tiles, channels_in};
use crate::array::Array;
use crate::error::Result;
use crate::ops::conv::geometry::Sweep;
use crate::ops::conv::microkernel::Microkernel;
use crate::ops::conv::nhwc::{Region, spaced};
use crate::ops::conv::weight_gradient::{Gradient, Limits, Task};
use crate::threads::ranges::spans;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// The most tiles in a patch. More make longer sums; one point of fewer stays in L1.
const KC: usize = 64;

/// The most rows and filters in a task. More share its transforms; the sums of fewer stay in cache.
const MC: usize = 128;
const NC: usize = 128;

/// The rows whose points stay in L2 until they are transformed, where one patch gives the whole sums.
const FINISHED_AT_ONCE: usize = 24;

/// [`Gradient::in_tasks`] for windows that the `scheme` fits.
pub(in crate::ops::conv) fn run(
    gradient: &Gradient,
    scheme: Scheme,
    kernel: &dyn Microkernel<f32>,
) -> Result<Array> {
    let tiles = Tiles::new(scheme, gradient.sweeps).expect("a scheme that fits");
    let limits = Limits {
        cell: tiles.cell(),
        windows: KC.div_ceil(tiles.interleaved().area()),
        channels: channels_in(MC, scheme.phases(gradient.shape.taps).volume()),
        filters: NC,
    };
    let is_finite = AtomicBool::new(true);
    // SAFETY: a task writes all of its part, and nothing else.
    let sums = unsafe {
        gradient.in_tasks(limits, &|task| {
            is_finite.fetch_and(compute(gradient, tiles, task, kernel)?, Relaxed);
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
    tiles: Tiles,
    task: Task<f32>,
    kernel: &dyn Microkernel<f32>,
) -> Result<bool> {
    let stride = task.filters.len().next_multiple_of(kernel.lanes());
    let taps = gradient.shape.taps;
    let squares =
        tiles.scheme.filter_squares(taps, task.channels.len() * taps.deep, task.row_stride);
    let patches = task.patches.len();
    let height = if patches == 1 { FINISHED_AT_ONCE.min(squares.len()) } else { squares.len() };
    let sums = OwnedPoints::new(tiles.scheme, height, stride)?;
    let mut is_finite = true;
    // SAFETY: all matrices have the rows and the channels that are used, those of the gradient in
    // whole vectors, and the results stay inside the task's part.
    unsafe {
        for (nth, (patch, mut next)) in task.patches(gradient).enumerate() {
            let input = Region {
                images: gradient.input,
                sweeps: tiles.cells(),
                patch: &patch,
                channels: task.channels.clone(),
                lanes: kernel.lanes(),
            };
            let grad = Region {
                images: gradient.grad,
                sweeps: gradient.pixels().tiled(tiles.cell()),
                patch: &patch,
                channels: task.filters.clone(),
                lanes: kernel.lanes(),
            };
            let windows = Windows::new(tiles, input)?;
            let grads = OwnedPoints::new(tiles.scheme, windows.tiles.len(), spaced::<f32>(stride))?;
            let unstrided = tiles.sweeps.map(|sweep| Sweep { stride: 1, ..sweep });
            grads.points.fill_from(Transform::Gradient, grad.nhwc()?, unstrided, stride);
            let mut a_rows = Vec::with_capacity(squares.len());
            for channel in 0..task.channels.len() {
                a_rows.extend(windows.phases.iter().map(|phase| phase + channel));
            }
            for rows in spans(squares.len(), height) {
                let products = Products {
                    a: windows.rows.points,
                    a_rows: &a_rows[rows.clone()],
                    a_cols: &windows.tiles,
                    b: grads.points,
                    n: stride,
                    accumulates: nth > 0,
                    streams_b: false,
                };
                sums.points.multiply(kernel, products, &mut next);
                if nth + 1 == patches {
                    let len = task.filters.len();
                    is_finite &= sums.points.transform(
                        Transform::Weights,
                        task.sums,
                        &squares[rows],
                        len,
                        None,
                    );
                }
            }
        }
    }
    Ok(is_finite)
}
