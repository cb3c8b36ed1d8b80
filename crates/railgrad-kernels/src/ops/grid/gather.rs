//! The two kernels that read the input at the corners: the samples, and the gradient of the grid.

use super::corners::{BLOCK, Block, Corner, Planes, last_offset};
use super::{Sampler, arranged, memory_order, suits_channels_last};
use crate::array::Array;
use crate::layout::Layout;
use crate::number::Float;
use crate::ops::copy;
use crate::ops::planes::{SHORT_RUN, for_runs, lanes};
use crate::strided::GRAIN;
use crate::strided::lines::{build, filled};
use crate::threads::{self, Disjoint};
use crate::{error::Result, vectorize};
use std::mem::MaybeUninit;
use std::ops::Range;

/// The least blocks in a task, which share the cost of setting one up.
const BLOCKS_IN_TASK: usize = 4;

/// The planes that are gathered from together. More share the loads of the offsets, and fewer keep
/// their cache lines in L1, where planes often fall into the same sets.
const PLANES: usize = 4;

/// The input, ready to be read.
struct Source<T> {
    input: Array,
    channels: usize,
    /// The points of one sample.
    points: usize,
    /// A pixel of padding, if the input is read pixel by pixel and not plane by plane.
    padding: Option<Vec<T>>,
    /// The points in a task.
    grain: usize,
}

impl<T: Float> Source<T> {
    fn new(sampler: Sampler, input: &Array, grid: &Array) -> Result<Self> {
        let axes = input.rank() - 2;
        let channels = input.dims()[1];
        let points = grid.dims()[1..=axes].iter().product::<usize>();
        let reads = points.saturating_mul(sampler.corners(axes));
        let lies_so = input.layout().strides()[1] == 1;
        // A turn touches every pixel, which only pays if each is read more than once.
        let repays_a_turn = reads / 2 >= input.dims()[2..].iter().product();
        let by_pixels = suits_channels_last(input.dims()) && (lies_so || repays_a_turn);
        let input = if (by_pixels && !lies_so)
            || u32::try_from(last_offset(input.layout())).is_err()
        {
            copy::in_order(input, T::DTYPE, memory_order(input.rank(), by_pixels).iter().copied())?
        } else {
            input.clone()
        };
        let padding = by_pixels.then(|| filled(channels, T::ZERO)).transpose()?;
        let grain = (2 * GRAIN / channels / BLOCK).max(BLOCKS_IN_TASK) * BLOCK;
        Ok(Self { input, channels, points, padding, grain })
    }

    /// The memory from the first pixel of one channel of one sample on.
    #[inline(always)]
    fn plane(&self, sample: usize, channel: usize) -> &[T] {
        let layout = self.input.layout();
        let start = layout.offset() + sample * layout.strides()[0] + channel * layout.strides()[1];
        &self.input.buffer().as_slice().expect("all have one dtype")[start..]
    }

    /// Up to [`PLANES`] channels of one sample, from `first` on.
    fn planes(&self, sample: usize, first: usize) -> Planes<'_, T> {
        let stride = self.input.layout().strides()[1];
        Planes {
            memory: self.plane(sample, first),
            stride,
            count: PLANES.min(self.channels - first),
        }
    }

    /// Calls `visit` with each block of `range`, located, its sample and its points. Points count
    /// through the whole batch, and no block spans two samples.
    fn for_each_block(
        &self,
        sampler: Sampler,
        grid: &Array,
        range: Range<usize>,
        mut visit: impl FnMut(&mut Block<T>, usize, Range<usize>),
    ) {
        let axes = grid.rank() - 2;
        let coordinates = grid.as_slice::<T>().expect("arranged");
        let mut block = Block::new(sampler, self.input.layout());
        let mut start = range.start;
        while start < range.end {
            let sample = start / self.points;
            let end = range.end.min(start + BLOCK).min((sample + 1) * self.points);
            block.locate(&coordinates[start * axes..end * axes]);
            visit(&mut block, sample, start..end);
            start = end;
        }
    }
}

/// The channels of the pixel at a corner of `point`.
#[inline(always)]
fn pixel<'a, T: Float>(
    image: &'a [T],
    corner: &Corner<T>,
    point: usize,
    zeros: &'a [T],
) -> &'a [T] {
    match corner.offset(point) {
        Some(offset) => &image[offset..offset + zeros.len()],
        None => zeros,
    }
}

/// The result, of `dims`, is NHWC if the input is read pixel by pixel, and else row-major.
pub(super) fn sample<T: Float>(
    sampler: Sampler,
    input: &Array,
    grid: &Array,
    dims: &[usize],
) -> Result<Array> {
    let source = &Source::<T>::new(sampler, input, grid)?;
    let Source { channels, points, grain, .. } = *source;
    let order = memory_order(dims.len(), source.padding.is_some());
    let layout = Layout::dense(dims, order.iter().copied())?;
    if let Some(zeros) = &source.padding {
        return build(T::DTYPE, layout, grain.saturating_mul(channels), &|start, out: &mut [T]| {
            let range = start / channels..(start + out.len()) / channels;
            source.for_each_block(sampler, grid, range, |block, sample, range| {
                block.weigh(sampler.orders);
                let out = &mut out[range.start * channels - start..range.end * channels - start];
                blend_pixels(source.plane(sample, 0), block.corners(), zeros, out);
            });
            Ok(())
        });
    }

    // SAFETY: the tasks below write every channel of every point.
    let output = unsafe { Array::uninit(T::DTYPE, layout) }?;
    // SAFETY: the array is new, dense and of `T`s.
    let room = unsafe { std::slice::from_raw_parts_mut(output.first().cast(), output.numel()) };
    let room = Disjoint::<MaybeUninit<T>>::new(room);
    threads::for_each_range(dims[0] * points, grain, |range| {
        let mut sums = [[T::ZERO; BLOCK]; PLANES];
        source.for_each_block(sampler, grid, range, |block, sample, range| {
            block.weigh(sampler.orders);
            for first in (0..channels).step_by(PLANES) {
                let planes = source.planes(sample, first);
                blend_planes(planes, block.corners(), range.len(), &mut sums);
                for (sums, channel) in sums[..planes.count].iter().zip(first..) {
                    let start = (sample * channels + channel) * points + range.start % points;
                    // SAFETY: these points are this task's alone.
                    let out = unsafe { room.slice(start..start + range.len()) };
                    out.write_copy_of_slice(&sums[..range.len()]);
                }
            }
        });
    });
    Ok(output)
}

#[inline(never)]
fn blend_planes<T: Float>(
    planes: Planes<T>,
    corners: &[Corner<T>],
    len: usize,
    sums: &mut [[T; BLOCK]; PLANES],
) {
    vectorize!({
        sums[..planes.count].fill([T::ZERO; BLOCK]);
        for corner in corners {
            corner.gather(
                planes,
                len,
                #[inline(always)]
                |at, plane, pixels| {
                    add_products(&mut sums[plane], &corner.weights, at, pixels);
                },
            );
        }
    })
}

/// Adds `pixels` times `factors` to `sums`, where the last two count from `at`.
#[inline(always)]
fn add_products<T: Float>(
    sums: &mut [T; BLOCK],
    factors: &[T; BLOCK],
    at: usize,
    pixels: [T; SHORT_RUN],
) {
    let factors = lanes::<T, SHORT_RUN>(factors, at);
    let mut run = lanes::<T, SHORT_RUN>(sums, at);
    for lane in 0..SHORT_RUN {
        run[lane] += factors[lane] * pixels[lane];
    }
    sums[at..at + SHORT_RUN].copy_from_slice(&run);
}

#[inline(never)]
fn blend_pixels<T: Float>(image: &[T], corners: &[Corner<T>], zeros: &[T], out: &mut [T]) {
    vectorize!(for (point, out) in out.chunks_exact_mut(zeros.len()).take(BLOCK).enumerate() {
        for_runs!(zeros.len(), |at, N| {
            let mut sums = [T::ZERO; N];
            for corner in corners {
                let values = lanes::<T, N>(pixel(image, corner, point, zeros), at);
                for lane in 0..N {
                    sums[lane] += corner.weights[point] * values[lane];
                }
            }
            out[at..at + N].copy_from_slice(&sums);
        });
    })
}

/// Each corner's pixel is multiplied by the point's gradient and summed over the channels. Those
/// products, blended by the derivatives of the weights, are the gradient of the coordinates.
pub(super) fn grid_gradient<T: Float>(
    sampler: Sampler,
    input: &Array,
    grid: &Array,
    grad: &Array,
) -> Result<Array> {
    let source = &Source::<T>::new(sampler, input, grid)?;
    let Source { channels, points, grain, .. } = *source;
    let axes = grid.rank() - 2;
    let grad = arranged(grad, source.padding.is_some())?;
    let grad = grad.as_slice::<T>().expect("arranged");
    build(T::DTYPE, Layout::contiguous(grid.dims())?, grain * axes, &|start, out: &mut [T]| {
        let mut products = vec![[T::ZERO; BLOCK]; sampler.corners(axes)];
        let mut rows = [[T::ZERO; BLOCK]; PLANES];
        let range = start / axes..(start + out.len()) / axes;
        source.for_each_block(sampler, grid, range, |block, sample, range| {
            if let Some(zeros) = &source.padding {
                let grad = &grad[range.start * channels..range.end * channels];
                multiply_pixels(
                    source.plane(sample, 0),
                    block.corners(),
                    zeros,
                    grad,
                    &mut products,
                );
            } else {
                products.fill([T::ZERO; BLOCK]);
                for first in (0..channels).step_by(PLANES) {
                    let planes = source.planes(sample, first);
                    for (row, channel) in rows[..planes.count].iter_mut().zip(first..) {
                        let start = (sample * channels + channel) * points + range.start % points;
                        row[..range.len()].copy_from_slice(&grad[start..start + range.len()]);
                    }
                    multiply_planes(planes, block.corners(), range.len(), &rows, &mut products);
                }
            }
            let out = &mut out[range.start * axes - start..range.end * axes - start];
            for axis in 0..axes {
                block.weigh(sampler.along(axis).orders);
                let sums = blend_products(block.corners(), &products, range.len());
                for (point, sum) in out.chunks_exact_mut(axes).zip(sums) {
                    point[axis] = sum;
                }
            }
        });
        Ok(())
    })
}

/// Adds the share of `planes`, whose gradients are the rows of `grad`, to `products`.
#[inline(never)]
fn multiply_planes<T: Float>(
    planes: Planes<T>,
    corners: &[Corner<T>],
    len: usize,
    grad: &[[T; BLOCK]; PLANES],
    products: &mut [[T; BLOCK]],
) {
    vectorize!(for (corner, products) in corners.iter().zip(products) {
        corner.gather(
            planes,
            len,
            #[inline(always)]
            |at, plane, pixels| {
                add_products(products, &grad[plane], at, pixels);
            },
        );
    })
}

#[inline(never)]
fn multiply_pixels<T: Float>(
    image: &[T],
    corners: &[Corner<T>],
    zeros: &[T],
    grad: &[T],
    products: &mut [[T; BLOCK]],
) {
    vectorize!(for (point, grad) in grad.chunks_exact(zeros.len()).take(BLOCK).enumerate() {
        for (corner, products) in corners.iter().zip(&mut *products) {
            products[point] = dot(pixel(image, corner, point, zeros), grad);
        }
    })
}

#[inline(always)]
fn dot<T: Float>(a: &[T], b: &[T]) -> T {
    let (a_runs, a_rest) = a.as_chunks::<SHORT_RUN>();
    let (b_runs, b_rest) = b.as_chunks::<SHORT_RUN>();
    let mut sums = [T::ZERO; SHORT_RUN];
    for (a, b) in a_runs.iter().zip(b_runs) {
        for lane in 0..SHORT_RUN {
            sums[lane] += a[lane] * b[lane];
        }
    }
    let mut total = T::ZERO;
    for sum in sums {
        total += sum;
    }
    for (&a, &b) in a_rest.iter().zip(b_rest) {
        total += a * b;
    }
    total
}

#[inline(never)]
fn blend_products<T: Float>(
    corners: &[Corner<T>],
    products: &[[T; BLOCK]],
    len: usize,
) -> [T; BLOCK] {
    vectorize!({
        let mut sums = [T::ZERO; BLOCK];
        for (corner, products) in corners.iter().zip(products) {
            for point in 0..len.min(BLOCK) {
                sums[point] += corner.weights[point] * products[point];
            }
        }
        sums
    })
}
