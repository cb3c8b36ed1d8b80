//! Checks a convolution's weight, options and input against each other.

use super::conv::ConvOptions;
use super::form::{Form, all_axes, windows};
use crate::backend::window::{Slide, Window};
use crate::backend::{DType, Result, ensure};
use crate::ops::shape::pad::pad;
use crate::{PadMode, PadOptions, Tensor};

/// A weight and options that fit each other.
#[derive(Clone, Copy)]
pub(crate) struct Filters {
    pub name: &'static str,
    /// 1 for signals, 2 for images and 3 for volumes.
    pub axes: usize,
    pub transposed: bool,
    dtype: DType,
    /// The first two of the weight.
    dims: [usize; 2],
    pub windows: [Window; 3],
    padding: Padding,
    output_padding: [usize; 3],
    pub groups: usize,
}

/// What lies around the input.
#[derive(Clone, Copy)]
enum Padding {
    /// The zeros of the windows, and so many after each axis.
    Zeros([usize; 3]),
    /// As many zeros as keep the size.
    Same,
    /// What is added first, before and after each axis, so that the windows have no padding.
    Copied(PadMode, [[i64; 2]; 3]),
}

impl Filters {
    /// Those of the op `name` over so many `axes`.
    pub fn new(
        name: &'static str,
        axes: usize,
        transposed: bool,
        weight: &Tensor,
        bias: Option<&Tensor>,
        options: ConvOptions,
    ) -> Result<Self> {
        let ConvOptions { stride, padding, dilation, groups, same, padding_mode, .. } = options;
        let shape = weight.shape();
        let dtype = weight.dtype();
        let rank = axes + 2;
        ensure!(
            weight.rank() == rank,
            Shape,
            "needs a weight of {rank} dims, not of shape {shape}"
        );
        let dims = [weight.dims()[0], weight.dims()[1]];
        ensure!(
            dims[0] > 0 && dims[0].is_multiple_of(groups),
            Shape,
            "the first dim of a weight of shape {shape} does not divide into {groups} groups"
        );
        if let Some(bias) = bias {
            let outputs = if transposed { dims[1] * groups } else { dims[0] };
            let other = bias.dtype();
            ensure!(other == dtype, DType, "needs one dtype, but got {dtype} and {other}");
            ensure!(
                bias.dims() == [outputs],
                Shape,
                "a bias of shape {} does not fit {outputs} output channels",
                bias.shape()
            );
        }
        let mut taps = [1; 3];
        taps[3 - axes..].copy_from_slice(&weight.dims()[2..]);
        let mut windows = windows(axes, taps, [stride, padding, dilation])?;
        let after = options.padding_after.unwrap_or(padding).triple(axes, 0)?;
        let output_padding = options.output_padding.triple(axes, 0)?;
        ensure!(
            transposed || output_padding == [0; 3],
            Value,
            "only a transposed convolution has output padding"
        );
        ensure!(!(transposed && same), Value, "a transposed convolution has no `same` padding");
        ensure!(
            !transposed || padding_mode == PadMode::Constant,
            Value,
            "a transposed convolution has no padding of mode {padding_mode:?}"
        );
        windows.iter().try_for_each(|window| window.check(same))?;
        all_axes(|axis| Window { padding: after[axis], ..windows[axis] }.check(false))?;
        let margins = [0, 1, 2].map(|axis| margins(windows[axis], after[axis], same));
        let padding = if padding_mode != PadMode::Constant && margins != [[0; 2]; 3] {
            windows = windows.map(|window| Window { padding: 0, ..window });
            Padding::Copied(padding_mode, margins)
        } else if same {
            Padding::Same
        } else {
            Padding::Zeros(after)
        };
        Ok(Self { name, axes, transposed, dtype, dims, windows, padding, output_padding, groups })
    }

    /// A packed matrix has a result for each pixel and for no other, so zeros after the input are copied.
    pub fn for_packing(self) -> Self {
        let is_pointwise = self.windows.iter().all(|it| (it.taps, it.padding) == (1, 0));
        match self.padding {
            Padding::Zeros(after) if is_pointwise && !self.transposed && after != [0; 3] => {
                let margins = after.map(|count| [0, count as i64]);
                Self { padding: Padding::Copied(PadMode::Constant, margins), ..self }
            }
            _ => self,
        }
    }

    /// The channels of the input.
    pub fn inputs(&self) -> usize {
        if self.transposed { self.dims[0] } else { self.dims[1] * self.groups }
    }

    /// The channels of the result.
    pub fn outputs(&self) -> usize {
        if self.transposed { self.dims[1] * self.groups } else { self.dims[0] }
    }

    /// Checks that `x` fits, and lays the windows over it.
    #[track_caller]
    pub fn slide_over(&self, x: &Tensor) -> Result<Sliding> {
        let Self { axes, dtype, dims, groups, .. } = *self;
        let form = Form::of(self.name, x, axes)?;
        ensure!(dtype == x.dtype(), DType, "needs one dtype, but got {} and {dtype}", x.dtype());
        let taken = self.inputs();
        let channels = x.dims()[x.rank() - axes - 1];
        ensure!(
            channels == taken,
            Shape,
            "a weight of shape {:?} in {groups} group(s) takes {taken} channels, but an input of shape {} has {channels}",
            [&dims, &self.windows.map(|window| window.taps)[3 - axes..]].concat(),
            x.shape()
        );
        let images = match self.padding {
            Padding::Copied(mode, mut margins) => {
                margins.reverse();
                form.complete(&pad(
                    x,
                    margins[..axes].as_flattened(),
                    PadOptions::new().mode(mode),
                )?)
            }
            Padding::Zeros(_) | Padding::Same => form.complete(x),
        }?;
        let sizes = form.sizes(&images);
        let slides = all_axes(|axis| {
            let window = self.windows[axis];
            match self.padding {
                Padding::Zeros(after) if self.transposed => {
                    window.under_uneven(sizes[axis], after[axis], self.output_padding[axis])
                }
                Padding::Zeros(after) => window.over_uneven(sizes[axis], after[axis], false),
                Padding::Same => window.centred(sizes[axis]),
                Padding::Copied(..) => window.over(sizes[axis], false),
            }
        })?;
        Ok(Sliding { form, images, slides })
    }

    /// The same, for an input of another `dtype` than the weight's.
    #[cfg(feature = "quant")]
    pub fn taking(self, dtype: DType) -> Self {
        Self { dtype, ..self }
    }
}

/// The padding before and after the input of a checked `window`.
fn margins(window: Window, after: usize, same: bool) -> [i64; 2] {
    let reach = (window.taps as i64 - 1) * window.dilation as i64;
    if same { [reach / 2, reach - reach / 2] } else { [window.padding as i64, after as i64] }
}

/// An input that fits some [`Filters`].
pub(crate) struct Sliding {
    pub form: Form,
    /// Complete, and with any padding that is not zeros.
    pub images: Tensor,
    pub slides: [Slide; 3],
}

impl Sliding {
    /// A complete result in the form of the input.
    #[track_caller]
    pub fn restore(&self, result: &Tensor) -> Result<Tensor> {
        self.form.restore(result)
    }
}
