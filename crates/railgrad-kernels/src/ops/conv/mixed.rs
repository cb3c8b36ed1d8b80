//! Convolution in mixed precision: im2col in `bf16`, a few images at a time, and a GEMM on the CPU's unit.

use super::Convolution;
use super::geometry::channels_last;
use crate::array::Array;
use crate::dtype::DType;
use crate::error::Result;
use crate::gemm::mixed::{Gain, matmul};
use crate::layout::Layout;
use crate::ops::copy;
use crate::ops::window::{Slide, Window};
use crate::shape::Sizes;
use crate::strided::Input;
use crate::threads::ranges::spans;

/// The elements of an im2col matrix. More leave L2, and fewer make more and shorter products.
const CHUNK: usize = 1 << 20;

/// The fewest pixels of a product, for each of which the filters are packed again.
const MIN_PIXELS: usize = 1024;

/// The most elements in the im2col matrix of one image, which is never cut. A larger bound lets more
/// convolutions use the unit, for memory that is many times the image's.
const MOST_UNFOLDED: usize = 1 << 26;

fn permuted(x: &Array, order: &[usize]) -> Array {
    x.with_layout(x.layout().permute(order))
}

/// `x` as a matrix of so many `rows`, in `bf16`.
fn matrix(x: &Array, rows: usize) -> Result<Array> {
    let dims = [rows, x.numel() / rows];
    match x.layout().reshape(&dims) {
        Some(layout) if x.dtype() == DType::BF16 => Ok(x.with_layout(layout)),
        _ => Ok(copy::contiguous(x, DType::BF16)?.with_layout(Layout::contiguous(&dims)?)),
    }
}

fn transposed(x: &Array) -> Array {
    permuted(x, &[1, 0])
}

impl Convolution {
    /// Whether `gain` repays mixed precision for a batch of so many `images`. A gain of two is no more
    /// than Winograd's, and does not pay for im2col.
    pub fn suits_mixed(&self, gain: Gain, images: usize, weight: &[usize]) -> bool {
        let taps: usize = weight[2..].iter().product();
        let dims = self.output_dims(images, weight);
        let per_image =
            dims[2..].iter().fold(1, |pixels: usize, &size| pixels.saturating_mul(size));
        let pixels = per_image.saturating_mul(images);
        // The transpose unfolds the output's channels.
        let width = weight[0].max(weight[1]) * taps;
        let fits = per_image.saturating_mul(width) <= MOST_UNFOLDED;
        // Such padding is all read, so it is no larger than the job.
        let is_plain = self.slides.all(|Slide { window, input, .. }| {
            input > 0 && window.dilation == 1 && window.padding < window.taps
        });
        self.groups == 1
            && is_plain
            && gain.repays([pixels, weight[0], weight[1] * taps])
            && (taps == 1 || (gain == Gain::Manifold && fits))
    }

    /// As [`forward`](Self::forward) for `f32`, where [`suits_mixed`](Self::suits_mixed) holds.
    pub fn forward_mixed(
        &self,
        input: &Array,
        weight: &Array,
        bias: Option<&Array>,
    ) -> Result<Array> {
        let order = channels_last(input.rank());
        let dims = self.output_dims(input.dims()[0], weight.dims());
        let filters = transposed(&matrix(&permuted(weight, &order), dims[1])?);
        let multiply = |(_, windows): (_, Result<Array>)| matmul(&windows?, &filters, bias);
        let mut parts = self.windows(input).map(multiply).collect::<Result<Vec<_>>>()?;
        let pixels = match parts.len() {
            1 => parts.remove(0),
            _ => copy::cat(&Vec::from_iter(&parts), 0, DType::F32)?,
        };
        Ok(pixels.with_layout(Layout::dense(&dims, order.iter().copied())?))
    }

    /// The same for [`transposed`](Self::transposed). At a stride of 1, that is a convolution with the
    /// filters turned round. Any other stays in `f32`, which multiplies no zeros.
    pub fn transposed_mixed(
        &self,
        output: &Array,
        weight: &Array,
        bias: Option<&Array>,
    ) -> Result<Array> {
        if !self.slides.all(|slide| slide.window.stride == 1) {
            return self.transposed(output, weight, bias);
        }
        let slides = self.slides.map(|Slide { window, input, output }| Slide {
            window: Window { padding: window.taps - 1 - window.padding, ..window },
            input: output,
            output: input,
        });
        let rank = weight.rank();
        let order: Sizes = (1..rank).chain([0]).collect();
        let rounded = copy::contiguous(&permuted(weight, &order), DType::BF16)?;
        let turned = crate::ops::index::flip(&rounded, &Sizes::from_iter(1..rank - 1))?;
        let order: Sizes = [0, rank - 1].into_iter().chain(1..rank - 1).collect();
        Self { slides, ..*self }.forward_mixed(output, &permuted(&turned, &order), bias)
    }

    /// The same for [`weight_gradient`](Self::weight_gradient).
    pub fn weight_gradient_mixed(
        &self,
        input: &Array,
        output: &Array,
        has_channels_last: bool,
    ) -> Result<Array> {
        let rank = input.rank();
        let order = channels_last(rank);
        let taps = self.slides.map(|slide| slide.window.taps);
        let dims = taps.dims([output.dims()[1], input.dims()[1]], rank);
        let mut total: Option<Array> = None;
        for (images, windows) in self.windows(input) {
            let windows = windows?;
            let part = output.layout().narrow(0, images.start, images.len()).permute(&order);
            let grads = matrix(&output.with_layout(part), windows.dims()[0])?;
            let sums = matmul(&transposed(&grads), &windows, None)?;
            total = Some(match total {
                Some(total) => copy::add_into(total, sums.layout(), &sums)?,
                None => sums,
            });
        }
        let total = total.expect("there are images");
        let total = total.with_layout(Layout::dense(&dims, order.iter().copied())?);
        if has_channels_last { Ok(total) } else { copy::contiguous(&total, DType::F32) }
    }

    /// Some images at a time, with their im2col matrix: a row for each window, with the channels last.
    fn windows(
        &self,
        input: &Array,
    ) -> impl Iterator<Item = (std::ops::Range<usize>, Result<Array>)> {
        let slides = self.slides;
        let slides = [slides.deep, slides.down, slides.across][5 - input.rank()..].to_vec();
        let pixels: usize = slides.iter().map(|slide| slide.output).product();
        let width = slides.iter().fold(input.dims()[1], |width, slide| width * slide.window.taps);
        let step = (CHUNK / width).max(MIN_PIXELS).div_ceil(pixels);
        spans(input.dims()[0], step).map(move |images| {
            let part = input.layout().narrow(0, images.start, images.len());
            let part = input.with_layout(part.permute(&channels_last(input.rank())));
            let rows = images.len() * pixels;
            (images, unfolded(&part, &slides).and_then(|windows| matrix(&windows, rows)))
        })
    }
}

/// A view `[images, windows.., taps.., channels]` of a padded copy of NHWC `images`, in `bf16`.
fn unfolded(images: &Array, slides: &[Slide]) -> Result<Array> {
    let mut dims = Sizes::from(images.dims());
    for (size, Slide { window, input, output }) in dims[1..].iter_mut().zip(slides) {
        *size = (input + window.padding).max((output - 1) * window.stride + window.taps);
    }
    let padded = if *dims == *images.dims() {
        copy::contiguous(images, DType::BF16)?
    } else {
        let zeros = copy::full(&dims, 0.into(), DType::BF16)?;
        let inside = (1..).zip(slides).fold(zeros.layout().clone(), |layout, (dim, slide)| {
            layout.narrow(dim, slide.window.padding, slide.input)
        });
        copy::assign(zeros, &inside, Input::Borrowed(images))?
    };
    let all = padded.layout().strides();
    let axes = || slides.iter().zip(&all[1..]);
    let windows = axes().map(|(slide, step)| (slide.output, step * slide.window.stride));
    let taps = axes().map(|(slide, &step)| (slide.window.taps, step));
    let channels = (dims[dims.len() - 1], 1);
    let axes = Vec::from_iter(
        [(dims[0], all[0])].into_iter().chain(windows).chain(taps).chain([channels]),
    );
    let dims = axes.iter().map(|axis| axis.0).collect();
    let strides = axes.iter().map(|axis| axis.1).collect();
    Ok(padded.with_layout(Layout::new(dims, strides, 0)?))
}
