//! Warping: sampling at the points of a grid, and the grids of affine maps.
//!
//! A derivative of a sample by a coordinate is a sample with other weights. So sampling and its
//! transpose, each for any such weights, give the derivatives of every order.

use super::resize::Interpolation;
use crate::autograd::Save::{Input, InputFor};
use crate::autograd::{is_grad_enabled, record_many};
use crate::backend::grid::{GridPadding, MOST_PIXELS, Mode, Sampler};
use crate::backend::{Result, Sizes, copy, ensure, error};
use crate::failure::Outcome;
use crate::ops::floats::check_floats;
use crate::ops::widen::widened;
use crate::{Shape, Tensor};

const NAME: &str = "grid_sample";

/// The options of [`Tensor::grid_sample_with`] and [`Tensor::affine_grid_with`].
#[derive(Clone, Copy, Debug)]
#[must_use]
#[non_exhaustive]
pub struct GridOptions {
    mode: Interpolation,
    padding_mode: GridPadding,
    align_corners: bool,
}

impl Default for GridOptions {
    fn default() -> Self {
        Self {
            mode: Interpolation::Bilinear,
            padding_mode: GridPadding::Zeros,
            align_corners: false,
        }
    }
}

impl GridOptions {
    /// PyTorch's defaults: bilinear, padded with zeros, and corners not aligned.
    pub fn new() -> Self {
        Self::default()
    }

    /// `Nearest`, `Bilinear` or, for images, `Bicubic`. For volumes `Bilinear` means `Trilinear`.
    pub fn mode(self, mode: Interpolation) -> Self {
        Self { mode, ..self }
    }

    /// What lies outside the input.
    pub fn padding_mode(self, padding_mode: GridPadding) -> Self {
        Self { padding_mode, ..self }
    }

    /// Whether the coordinates -1 and 1 are the centres of the corner pixels, and not their outer
    /// edges.
    pub fn align_corners(self, align_corners: bool) -> Self {
        Self { align_corners, ..self }
    }

    fn sampler(self, axes: usize) -> Result<Sampler> {
        let mode = match (self.mode, axes) {
            (Interpolation::Nearest, _) => Mode::Nearest,
            (Interpolation::Bilinear, _) | (Interpolation::Trilinear, 3) => Mode::Linear,
            (Interpolation::Bicubic, 2) => Mode::Cubic,
            (mode, _) => return Err(error!(Value, "{mode:?} cannot sample along {axes} axes")),
        };
        let align_corners = self.align_corners;
        Ok(Sampler { mode, padding: self.padding_mode, align_corners, orders: [0; 3] })
    }
}

#[track_caller]
fn sample(sampler: Sampler, input: &Tensor, grid: &Tensor) -> Tensor {
    let output = sampler.sample(input.array(), grid.array()).or_panic_in(NAME);
    let dims: Sizes = input.dims().into();
    let saves = [InputFor(0, 1), Input(1)];
    record_many(NAME, [input, grid], output, saves, move |grad, [input, grid], needs| {
        [
            needs[0].then(|| spread(sampler, &grad, &grid, &dims)),
            needs[1].then(|| grid_gradient(sampler, &input, &grid, &grad)),
        ]
    })
}

/// The transpose of [`sample`], to an input of `dims`.
fn spread(sampler: Sampler, values: &Tensor, grid: &Tensor, dims: &[usize]) -> Tensor {
    let output = sampler.spread(values.array(), grid.array(), dims).or_panic_in(NAME);
    let saves = [InputFor(0, 1), Input(1)];
    record_many(NAME, [values, grid], output, saves, move |grad, [values, grid], needs| {
        [
            needs[0].then(|| sample(sampler, &grad, &grid)),
            needs[1].then(|| grid_gradient(sampler, &grad, &grid, &values)),
        ]
    })
}

fn grid_gradient(sampler: Sampler, input: &Tensor, grid: &Tensor, grad: &Tensor) -> Tensor {
    if is_grad_enabled() {
        let along = |axis| (sample(sampler.along(axis), input, grid) * grad).sum_dims(1, false);
        return Tensor::stack(&Vec::from_iter((0..input.rank() - 2).map(along)), -1);
    }
    let gradient = sampler.grid_gradient(input.array(), grid.array(), grad.array());
    Tensor::from_array(gradient.or_panic_in(NAME))
}

#[track_caller]
fn grid_sample(x: &Tensor, grid: &Tensor, options: GridOptions) -> Result<Tensor> {
    check_floats([x, grid])?;
    let shape = x.shape();
    ensure!(
        (4..=5).contains(&x.rank()),
        Shape,
        "needs [batch, channels] and two or three more dims, but the shape is {shape}"
    );
    let batch = x.dims()[0];
    let axes = x.rank() - 2;
    ensure!(
        grid.rank() == x.rank() && grid.dims()[0] == batch && grid.dims()[axes + 1] == axes,
        Shape,
        "an input of shape {shape} needs a grid of shape [{batch}, {}rows, columns, {axes}], but got {}",
        if axes == 3 { "layers, " } else { "" },
        grid.shape()
    );
    let pixels = x.dims()[2..].iter().fold(1, |pixels: usize, &len| pixels.saturating_mul(len));
    let fits = (1..=MOST_PIXELS).contains(&pixels);
    ensure!(fits, Shape, "needs 1 to {MOST_PIXELS} pixels a channel, but the shape is {shape}");
    let sampler = options.sampler(axes)?;
    let wide = widened(x);
    Ok(sample(sampler, &wide, &grid.to_dtype(wide.dtype())).to_dtype(x.dtype()))
}

#[track_caller]
fn affine_grid(theta: &Tensor, size: &Shape, align_corners: bool) -> Result<Tensor> {
    check_floats([theta])?;
    ensure!(
        (4..=5).contains(&size.rank()) && !size.dims().contains(&0),
        Shape,
        "needs a size of [batch, channels] and two or three more dims, all above 0, but got {size}"
    );
    let batch = size.dims()[0];
    let sides = &size.dims()[2..];
    let axes = sides.len();
    let needed = [batch, axes, axes + 1];
    ensure!(
        theta.dims() == needed,
        Shape,
        "a size of {size} needs matrices of shape {needed:?}, but got {}",
        theta.shape()
    );
    copy::check_room(&[&[batch], sides, &[axes]].concat(), theta.dtype())?;

    let wide = widened(theta);
    // What the position along one axis adds to a point, as `[batch, len, axes]`.
    let term = |axis: usize, len: usize| {
        let ends = if align_corners { len.max(2) - 1 } else { len } as f64;
        let reach = (len - 1) as f64 / ends;
        let positions = Tensor::linspace_with(-reach, reach, len, wide.dtype());
        positions.unsqueeze(1) * wide.select(2, axis).unsqueeze(1)
    };
    let mut grid = wide.select(2, axes);
    for (nth, &len) in sides.iter().enumerate() {
        let mut dims = vec![1; nth + 3];
        dims[0] = batch;
        dims[nth + 1..].copy_from_slice(&[len, axes]);
        grid = term(axes - 1 - nth, len).reshape(dims) + grid.unsqueeze(-2);
    }
    Ok(grid.to_dtype(theta.dtype()))
}

#[cfg_attr(feature = "tracing", crate::trace::ops)]
impl Tensor {
    /// These images of `[batch, channels, rows, columns]`, interpolated at the points of a `grid` of
    /// `[batch, new rows, new columns, 2]`. A point is `(x, y)`, from `(-1, -1)` at the top left to
    /// `(1, 1)`, and outside there are zeros. Volumes have one more dim, and points `(x, y, z)`.
    ///
    /// The grid may be of another float dtype, such as `f32` for images of halves. A coordinate
    /// that is not finite affects only its own point's results.
    ///
    /// ```
    /// # use railgrad::Tensor;
    /// let image = Tensor::from([1.0, 2.0, 3.0, 4.0]).reshape([1, 1, 2, 2]);
    /// let grid = Tensor::from([0.0, 0.0, 0.5, -0.5, 9.0, 0.0]).reshape([1, 1, 3, 2]);
    /// assert_eq!(image.grid_sample(&grid).data(), [2.5, 2.0, 0.0]);
    /// ```
    #[doc(alias("grid_sampler", "grid_sampler_2d", "grid_sampler_3d"))]
    #[track_caller]
    pub fn grid_sample(&self, grid: &Tensor) -> Tensor {
        self.grid_sample_with(grid, GridOptions::new())
    }

    /// As [`grid_sample`](Self::grid_sample), with options.
    #[track_caller]
    pub fn grid_sample_with(&self, grid: &Tensor, options: GridOptions) -> Tensor {
        grid_sample(self, grid, options).or_panic_in(NAME)
    }

    /// The grid with which [`grid_sample`](Self::grid_sample) gives a result of shape `size`, when
    /// these matrices map its coordinates to the input's. They are `[batch, 2, 3]` for images and
    /// `[batch, 3, 4]` for volumes.
    #[doc(alias = "affine_grid_generator")]
    #[track_caller]
    pub fn affine_grid(&self, size: impl Into<Shape>) -> Tensor {
        self.affine_grid_with(size, GridOptions::new())
    }

    /// As [`affine_grid`](Self::affine_grid), for sampling with `options`. Only whether they align
    /// the corners matters here.
    #[track_caller]
    pub fn affine_grid_with(&self, size: impl Into<Shape>, options: GridOptions) -> Tensor {
        affine_grid(self, &size.into(), options.align_corners).or_panic_in("affine_grid")
    }
}
