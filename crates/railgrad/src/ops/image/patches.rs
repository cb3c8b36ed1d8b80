//! The windows of images as the columns of a matrix, and back. The two are each other's derivatives.

use super::form::{Form, both_axes, windows};
use crate::args::Axes;
use crate::autograd::record;
use crate::backend::window::Window;
use crate::backend::{Layout, Result, Sizes, copy, dtype, ensure, shape};
use crate::failure::Outcome;
use crate::{PerAxis, Tensor};

/// How the windows of [`Tensor::im2col_with`] and [`Tensor::col2im_with`] slide. Each size is one for
/// both axes, or a pair.
#[derive(Clone, Copy, Debug)]
#[must_use]
#[non_exhaustive]
pub struct PatchOptions {
    stride: Axes<usize>,
    padding: Axes<usize>,
    dilation: Axes<usize>,
}

impl Default for PatchOptions {
    fn default() -> Self {
        Self::new()
    }
}

impl PatchOptions {
    /// A stride and a dilation of 1, and no padding.
    pub fn new() -> Self {
        Self { stride: Axes::All(1), padding: Axes::All(0), dilation: Axes::All(1) }
    }

    /// The distance from one window to the next.
    pub fn stride(self, stride: impl PerAxis<usize>) -> Self {
        Self { stride: stride.axes(), ..self }
    }

    /// How far windows reach past each side of the images, where they read zeros.
    pub fn padding(self, padding: impl PerAxis<usize>) -> Self {
        Self { padding: padding.axes(), ..self }
    }

    /// The distance between neighbouring elements of a window.
    pub fn dilation(self, dilation: impl PerAxis<usize>) -> Self {
        Self { dilation: dilation.axes(), ..self }
    }
}

/// Windows that fit images of some size.
#[derive(Clone, Copy)]
struct Patches {
    name: &'static str,
    size: [usize; 2],
    windows: [Window; 2],
    /// The elements of a window in one channel.
    taps: usize,
    /// The windows of an image.
    count: usize,
}

impl Patches {
    fn new(
        name: &'static str,
        size: [usize; 2],
        kernel: Axes<usize>,
        options: PatchOptions,
    ) -> Result<Self> {
        let PatchOptions { stride, padding, dilation } = options;
        let [_, down, across] = windows(2, kernel.triple(2, 1)?, [stride, padding, dilation])?;
        let windows = [down, across];
        let counts = both_axes(|axis| Ok(windows[axis].over(size[axis], false)?.windows()))?;
        let taps = shape::count(&[down.taps, across.taps])?;
        Ok(Self { name, size, windows, taps, count: shape::count(&counts)? })
    }

    /// The shape of padded images, whose batch and channels are the `outer` dims.
    fn padded(self, outer: &[usize]) -> Result<Sizes> {
        let sizes =
            [0, 1].map(|axis| self.size[axis].saturating_add(2 * self.windows[axis].padding));
        let dims: Sizes = outer.iter().copied().chain(sizes).collect();
        shape::count(&dims).map(|_| dims)
    }

    /// The images among `padded` ones.
    fn inside(self, padded: &Layout) -> Layout {
        let [down, across] = self.windows;
        let dim = padded.rank() - 2;
        padded.narrow(dim, down.padding, self.size[0]).narrow(dim + 1, across.padding, self.size[1])
    }

    /// A view of `padded` images as `[.., taps down, taps across, windows down, windows across]`.
    fn view(self, padded: &Layout) -> Result<Layout> {
        let rank = padded.rank();
        let mut view = padded.clone();
        for (dim, Window { taps, stride, dilation, .. }) in (rank - 2..).zip(self.windows) {
            let span = (taps - 1) * dilation + 1;
            view = view.unfold(dim, span, stride)?.stepped(dim + 2, dilation);
        }
        let order: Sizes = (0..rank - 2).chain([rank, rank + 1, rank - 2, rank - 1]).collect();
        Ok(view.permute(&order))
    }

    #[track_caller]
    fn im2col(self, images: &Tensor) -> Result<Tensor> {
        let outer = &images.dims()[..images.rank() - 2];
        let mut padded = images.array().clone();
        if self.windows.iter().any(|window| window.padding > 0) {
            let zeros = copy::full(&self.padded(outer)?, 0.into(), images.dtype())?;
            let inside = self.inside(zeros.layout());
            padded = copy::assign(zeros, &inside, images.array().into())?;
        }
        let view = padded.with_layout(self.view(padded.layout())?);
        let (channels, batch) = outer.split_last().expect("images have channels");
        let rows = shape::count(&[*channels, self.taps])?;
        let layout = Layout::contiguous(&[batch, &[rows, self.count]].concat())?;
        let columns = copy::contiguous(&view, view.dtype())?.with_layout(layout);
        Ok(record(self.name, images, columns, [], move |grad, []| {
            self.col2im(&grad).or_panic_in(self.name)
        }))
    }

    #[track_caller]
    fn col2im(self, columns: &Tensor) -> Result<Tensor> {
        let last = columns.rank() - 2;
        let outer =
            shape::replaced(&columns.dims()[..=last], last, columns.dims()[last] / self.taps);
        let own = columns.dtype();
        let wide = if own.is_complex() { own } else { dtype::computing(own)? };
        let zeros = copy::full(&self.padded(&outer)?, 0.into(), wide)?;
        let view = self.view(zeros.layout())?;
        let terms = copy::into_dtype(columns.array().clone(), wide)?;
        let terms =
            terms.with_layout(terms.layout().reshape(view.dims()).expect("it only splits dims"));
        let sums = copy::add_into(zeros, &view, &terms)?;
        let images =
            copy::contiguous(&sums.with_layout(self.inside(sums.layout())), columns.dtype())?;
        Ok(record(self.name, columns, images, [], move |grad, []| {
            self.im2col(&grad).or_panic_in(self.name)
        }))
    }
}

#[track_caller]
fn im2col(x: &Tensor, kernel: Axes<usize>, options: PatchOptions) -> Result<Tensor> {
    let [_, rows, cols] = Form::of("im2col", x, 2)?.sizes(x);
    Patches::new("im2col", [rows, cols], kernel, options)?.im2col(x)
}

#[track_caller]
fn col2im(
    x: &Tensor,
    size: Axes<usize>,
    kernel: Axes<usize>,
    options: PatchOptions,
) -> Result<Tensor> {
    let shape = x.shape();
    let patches @ Patches { taps, count, .. } =
        Patches::new("col2im", size.pair(2, 1)?, kernel, options)?;
    let fits = match *x.dims() {
        [rows, cols] | [_, rows, cols] => rows.is_multiple_of(taps) && cols == count,
        _ => false,
    };
    ensure!(
        fits,
        Shape,
        "needs [batch, channels * {taps}, {count}], with or without the batch dim, but the shape is {shape}"
    );
    patches.col2im(x)
}

#[cfg_attr(feature = "tracing", crate::trace::ops)]
impl Tensor {
    /// A column for each window of images of `[batch, channels, rows, columns]`, or of one image
    /// without the batch dim: PyTorch's `F.unfold`. The result is `[batch, channels * taps, windows]`.
    ///
    /// ```
    /// # use railgrad::Tensor;
    /// let columns = Tensor::from([[[1.0, 2.0, 3.0]]]).im2col([1, 2]);
    /// assert_eq!(columns.data(), [1.0, 2.0, 2.0, 3.0]);
    /// assert_eq!(columns.col2im([1, 3], [1, 2]).data(), [1.0, 4.0, 3.0]);
    /// ```
    #[doc(alias("unfold", "Unfold"))]
    #[track_caller]
    pub fn im2col(&self, kernel_size: impl PerAxis<usize>) -> Tensor {
        self.im2col_with(kernel_size, PatchOptions::new())
    }

    /// [`im2col`](Self::im2col) with options.
    #[track_caller]
    pub fn im2col_with(&self, kernel_size: impl PerAxis<usize>, options: PatchOptions) -> Tensor {
        im2col(self, kernel_size.axes(), options).or_panic_in("im2col")
    }

    /// The transpose of [`im2col`](Self::im2col), and PyTorch's `F.fold`: each column is added to its
    /// window in images of `output_size`. Half types are summed in `f32`.
    #[doc(alias("fold", "Fold"))]
    #[track_caller]
    pub fn col2im(
        &self,
        output_size: impl PerAxis<usize>,
        kernel_size: impl PerAxis<usize>,
    ) -> Tensor {
        self.col2im_with(output_size, kernel_size, PatchOptions::new())
    }

    /// [`col2im`](Self::col2im) with options.
    #[track_caller]
    pub fn col2im_with(
        &self,
        output_size: impl PerAxis<usize>,
        kernel_size: impl PerAxis<usize>,
        options: PatchOptions,
    ) -> Tensor {
        col2im(self, output_size.axes(), kernel_size.axes(), options).or_panic_in("col2im")
    }
}
