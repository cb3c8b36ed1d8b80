//! Convolutional layers.

use super::init::by_fan;
use super::visit::InputsFirst;
use super::{ConvOptions, HookPoint, Layer, Module, Param};
use crate::failure::Outcome;
use crate::{PerAxis, Tensor};

/// A row for each layer: its op, its weight, and whether that has the inputs first.
macro_rules! convolutions {
    ($($(#[$doc:meta])* $name:ident($kernel:ty, $axes:literal) = $op:ident, $shape:literal, $transposed:literal;)+) => {$(
        $(#[$doc])*
        #[derive(Debug, Module)]
        #[must_use]
        pub struct $name {
            #[doc = concat!("Of shape `", $shape, "`.")]
            pub weight: Param,
            /// Of shape `[outputs]`.
            pub bias: Option<Param>,
            #[module(skip)]
            options: ConvOptions,
            #[module(flatten)]
            mark: Option<InputsFirst>,
            #[module(flatten)]
            hooks: HookPoint,
        }

        impl $name {
            /// A layer from `inputs` channels to `outputs`. Its weight and bias start as PyTorch's
            /// do: uniform in `±1 / sqrt(n)`, where `n` is the size of one row of the weight.
            #[track_caller]
            pub fn new(inputs: usize, outputs: usize, kernel: $kernel) -> Self {
                Self::with_options(inputs, outputs, kernel, ConvOptions::new())
            }

            /// As [`new`](Self::new), with options.
            ///
            /// # Panics
            /// If the channels do not divide into the groups.
            #[track_caller]
            pub fn with_options(
                inputs: usize,
                outputs: usize,
                kernel: $kernel,
                options: ConvOptions,
            ) -> Self {
                let channels = if $transposed { [inputs, outputs] } else { [outputs, inputs] };
                let (weight, fan) = weight(stringify!($name), channels, kernel, $axes, options);
                let bias = Some(by_fan([outputs], fan));
                let mark = $transposed.then_some(InputsFirst);
                Self { weight, bias, options, mark, hooks: HookPoint::new() }
            }

            /// The same layer without a bias.
            pub fn without_bias(self) -> Self {
                Self { bias: None, ..self }
            }
        }

        impl Layer for $name {
            #[track_caller]
            fn forward(&self, x: &Tensor) -> Tensor {
                let bias = self.bias.as_ref().map(Param::get);
                self.hooks.apply(x, x.$op(&self.weight.get(), bias.as_ref(), self.options))
            }
        }
    )+};
}

convolutions! {
    /// [`Tensor::conv1d_with`] on `[batch, inputs, length]`, with or without the batch dim.
    Conv1d(usize, 1) = conv1d_with, "[outputs, inputs / groups, kernel]", false;

    /// [`Tensor::conv2d_with`] on `[batch, inputs, rows, columns]`, with or without the batch dim.
    ///
    /// ```
    /// # use railgrad::prelude::*;
    /// let conv = nn::Conv2d::with_options(3, 16, 3, nn::ConvOptions::new().stride(2).padding(1));
    /// assert_eq!(conv.forward(&Tensor::ones([8, 3, 32, 32])).dims(), [8, 16, 16, 16]);
    /// ```
    Conv2d(impl PerAxis<usize>, 2) = conv2d_with, "[outputs, inputs / groups, rows, columns]", false;

    /// [`Tensor::conv_transpose2d_with`] on the inputs of a [`Conv2d`].
    ConvTranspose2d(impl PerAxis<usize>, 2) =
        conv_transpose2d_with, "[inputs, outputs / groups, rows, columns]", true;

    /// [`Tensor::conv3d_with`] on `[batch, inputs, layers, rows, columns]`, with or without the batch dim.
    Conv3d(impl PerAxis<usize>, 3) =
        conv3d_with, "[outputs, inputs / groups, layers, rows, columns]", false;

    /// [`Tensor::conv_transpose1d_with`] on the inputs of a [`Conv1d`].
    ConvTranspose1d(usize, 1) = conv_transpose1d_with, "[inputs, outputs / groups, kernel]", true;

    /// [`Tensor::conv_transpose3d_with`] on the inputs of a [`Conv3d`].
    ConvTranspose3d(impl PerAxis<usize>, 3) =
        conv_transpose3d_with, "[inputs, outputs / groups, layers, rows, columns]", true;
}

/// A new weight, and the size of each of its rows.
#[track_caller]
fn weight(
    layer: &str,
    [rows, columns]: [usize; 2],
    kernel: impl PerAxis<usize>,
    axes: usize,
    ConvOptions { groups, .. }: ConvOptions,
) -> (Param, usize) {
    assert!(
        groups > 0 && rows.is_multiple_of(groups) && columns.is_multiple_of(groups),
        "{layer}: {rows} and {columns} channels do not both divide into {groups} groups"
    );
    let kernel = kernel.axes().triple(axes, 1).or_panic_in(layer);
    let fan = kernel.iter().fold(columns / groups, |fan, &size| fan.saturating_mul(size));
    (by_fan([&[rows, columns / groups], &kernel[3 - axes..]].concat(), fan), fan)
}
