//! The transforms, each a pass along every one of its dims.

use super::{FftNorm, FftOptions, FftnOptions};
use crate::Tensor;
use crate::args::{dim_of, dims_of};
use crate::autograd::record;
use crate::backend::dtype::{check_real, complex_of};
use crate::backend::fft::{self as kernels, Direction, Form, Transform};
use crate::backend::{Result, Sizes, copy, ensure, error};
use crate::failure::Outcome;

/// The transform of `len` points as users know it, whose bins stand for their mirror images too.
pub(super) fn standard(form: Form, direction: Direction, len: usize, norm: FftNorm) -> Transform {
    let scale = norm.scale(direction, len);
    Transform { form, direction, len, scale, counts_mirrors: form == Form::ToReal }
}

/// `x` with at most `len` steps along `dim`.
#[track_caller]
pub(super) fn cropped(x: Tensor, dim: usize, len: usize) -> Tensor {
    if x.dims()[dim] > len { x.narrow(dim, 0, len) } else { x }
}

/// One pass. The lines of `x` are no longer than `transform` takes.
#[track_caller]
pub(super) fn along(
    name: &'static str,
    x: &Tensor,
    dim: usize,
    transform: Transform,
) -> Result<Tensor> {
    let given = x.dims()[dim];
    let output = kernels::transform(x.array(), dim, transform)?;
    Ok(record(name, x, output, [], move |grad, []| {
        let grad = along(name, &grad, dim, transform.adjoint()).or_panic_in(name);
        cropped(grad, dim, given)
    }))
}

/// The dims that `options` names or implies for the shape `shape`.
fn dims_to_transform(shape: &[usize], options: &FftnOptions) -> Result<Sizes> {
    let Some(list) = &options.dim else {
        let count = options.s.as_ref().map_or(shape.len(), |s| s.len());
        ensure!(count <= shape.len(), Shape, "got {count} sizes for shape {shape:?}");
        return Ok((shape.len() - count..shape.len()).collect());
    };
    list.iter().try_for_each(|&dim| dim_of(dim, shape).map(drop))?;
    if let Some(s) = &options.s {
        let fits = s.len() == list.len();
        ensure!(fits, Shape, "needs one size for each dim, but got sizes {s:?} and dims {list:?}");
    }
    dims_of(list, shape)
}

/// The dim and the transform of each pass. The last dim is the one that has the `form`.
fn passes(
    x: &Tensor,
    form: Form,
    direction: Direction,
    options: &FftnOptions,
) -> Result<Vec<(usize, Transform)>> {
    let dims = dims_to_transform(x.dims(), options)?;
    let pass = |(nth, &dim): (usize, &usize)| {
        let form = if nth + 1 == dims.len() { form } else { Form::Complex };
        let size = x.dims()[dim] as i128;
        let len = match options.s.as_ref().map_or(-1, |s| s[nth]) {
            -1 if form == Form::ToReal => 2 * (size - 1),
            -1 => size,
            len => len.into(),
        };
        match usize::try_from(len) {
            Ok(len @ 1..) => Ok((dim, standard(form, direction, len, options.norm))),
            _ => Err(error!(
                Shape,
                "cannot transform {len} points along dim {dim} of shape {}",
                x.shape()
            )),
        }
    };
    dims.iter().enumerate().map(pass).collect()
}

#[track_caller]
fn transform(
    name: &'static str,
    x: &Tensor,
    form: Form,
    direction: Direction,
    options: &FftnOptions,
) -> Result<Tensor> {
    let dtype = x.dtype();
    if form == Form::FromReal {
        check_real(dtype)?;
    }
    let mut passes = passes(x, form, direction, options)?;
    if passes.is_empty() {
        ensure!(form == Form::Complex, Shape, "needs a dim of shape {} to transform", x.shape());
        return Ok(x.to_dtype(complex_of(dtype)));
    }

    // Real lines come first or last. Of the others, those that need no gathering come first.
    passes.sort_by_key(|&(dim, Transform { form, .. })| {
        (form != Form::FromReal, form == Form::ToReal, x.strides()[dim])
    });
    let mut result = x.clone();
    let mut dims = Sizes::from(x.dims());
    for &(dim, transform) in &passes {
        result = cropped(result, dim, transform.input_len());
        dims[dim] = transform.output_len();
    }
    if let [_, .., (_, last)] = passes[..] {
        copy::check_room(&dims, last.output_dtype(dtype))?;
    }
    for (dim, transform) in passes {
        result = along(name, &result, dim, transform)?;
    }
    Ok(result)
}

/// Defines both forms of each transform. A row ends in the method that fills in the default dims.
macro_rules! transforms {
    ($($(#[$doc:meta])+ $name:ident, $with:ident: $form:ident $direction:ident, $options:ident::$dims:ident;)+) => {$(
        $(#[$doc])+
        #[track_caller]
        pub fn $name(input: &Tensor) -> Tensor {
            $with(input, $options::new())
        }

        #[doc = concat!("As [`", stringify!($name), "`], with options.")]
        #[track_caller]
        pub fn $with(input: &Tensor, options: $options) -> Tensor {
            let name = stringify!($name);
            transform(name, input, Form::$form, Direction::$direction, &options.$dims())
                .or_panic_in(name)
        }
    )+};
}

transforms! {
    /// The discrete Fourier transform along the last dim: `X[k] = Σ x[j] exp(-2πi jk/n)`. Real input
    /// counts as complex; [`rfft`] does half the work for it.
    fft, fft_with: Complex Forward, FftOptions::one_dim;
    /// The inverse of [`fft`].
    ifft, ifft_with: Complex Inverse, FftOptions::one_dim;
    /// [`fft`] along the last two dims.
    fft2, fft2_with: Complex Forward, FftnOptions::two_dims;
    /// The inverse of [`fft2`].
    ifft2, ifft2_with: Complex Inverse, FftnOptions::two_dims;
    /// [`fft`] along all dims.
    fftn, fftn_with: Complex Forward, FftnOptions::all_dims;
    /// The inverse of [`fftn`].
    ifftn, ifftn_with: Complex Inverse, FftnOptions::all_dims;

    /// The first `n/2 + 1` bins of the [`fft`] of real numbers. The others are their conjugates.
    rfft, rfft_with: FromReal Forward, FftOptions::one_dim;
    /// The inverse of [`rfft`]. From `m` bins it gives `2(m - 1)` points, so an odd length needs
    /// [`FftOptions::n`]. Imaginary parts that no real signal has are ignored.
    irfft, irfft_with: ToReal Inverse, FftOptions::one_dim;
    /// [`rfft`] along the last dim, and [`fft`] along the one before it.
    rfft2, rfft2_with: FromReal Forward, FftnOptions::two_dims;
    /// The inverse of [`rfft2`]. The last size is found as for [`irfft`].
    irfft2, irfft2_with: ToReal Inverse, FftnOptions::two_dims;
    /// [`rfft`] along the last dim, and [`fft`] along all others.
    rfftn, rfftn_with: FromReal Forward, FftnOptions::all_dims;
    /// The inverse of [`rfftn`]. The last size is found as for [`irfft`].
    irfftn, irfftn_with: ToReal Inverse, FftnOptions::all_dims;

    /// The [`fft`] of a Hermitian signal, which is real, from the signal's first half. The length is
    /// found as for [`irfft`].
    hfft, hfft_with: ToReal Forward, FftOptions::one_dim;
    /// The inverse of [`hfft`]: the first `n/2 + 1` points of the [`ifft`] of real numbers.
    ihfft, ihfft_with: FromReal Inverse, FftOptions::one_dim;
    /// [`hfft`] along the last dim, and [`fft`] along the one before it.
    hfft2, hfft2_with: ToReal Forward, FftnOptions::two_dims;
    /// The inverse of [`hfft2`].
    ihfft2, ihfft2_with: FromReal Inverse, FftnOptions::two_dims;
    /// [`hfft`] along the last dim, and [`fft`] along all others.
    hfftn, hfftn_with: ToReal Forward, FftnOptions::all_dims;
    /// The inverse of [`hfftn`].
    ihfftn, ihfftn_with: FromReal Inverse, FftnOptions::all_dims;
}
