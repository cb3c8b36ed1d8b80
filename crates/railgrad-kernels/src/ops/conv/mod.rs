//! Convolution over two axes, its transpose, and the gradient of its weights.
//!
//! The three are each other's derivatives. Images are `[batch, channels, rows, columns]` and weights
//! `[filters, channels of a group, rows, columns]`, in any layout. Resulting images lie channels-last,
//! unless the input does not and `planar` or `pointwise` computes them.
//!
//! Each task lays out the `band` of input that its patch of pixels reads, and the micro-kernel in
//! `tiles` walks that through tables of offsets. So no matrix of windows is ever built. `direct`
//! and `winograd` are two ways to fill those tables. `planar` has a loop of its own.

mod band;
mod direct;
mod panels;
mod pass;
mod planar;
mod pointwise;
#[cfg(test)]
mod tests;
mod tiles;
mod transforms;
mod upcoming;
mod weights;
mod winograd;

use super::copy::{self, into_dtype};
use super::planes::{CHANNELS_LAST, ROW_MAJOR, is_channels_last};
use super::window::Slide;
use crate::array::Array;
use crate::dtype::{DType, computing};
use crate::layout::Layout;
use crate::number::Number;
use crate::{ensure, error::Result};
use pass::{Filters, Pass, Phase, Target};
use tiles::Tiles;

/// All that is fixed about a convolution.
#[derive(Clone, Copy, Debug)]
pub struct Convolution {
    /// The windows down and across.
    slides: [Slide; 2],
    /// Into how many independent parts the channels and the filters are divided.
    groups: usize,
    /// Whether the filters mask a tap, which keeps all three kernels from Winograd's algorithm.
    is_masked: bool,
}

/// A way to compute a pass, whose target nothing else may use.
type Method<T> = unsafe fn(&Pass<T>, &dyn Tiles<T>) -> Result<()>;

/// What a convolution, or its transpose, is applied to.
#[derive(Clone, Copy)]
struct Operands<'a> {
    source: &'a Array,
    weight: &'a Array,
    bias: Option<&'a Array>,
    transposed: bool,
}

impl Convolution {
    /// The convolution with `weight`, which fits `slides` and `groups`, and its derivatives.
    pub fn new(slides: [Slide; 2], groups: usize, weight: &Array) -> Self {
        Self { slides, groups, is_masked: winograd::is_masked(weight, groups) }
    }

    /// The filters of `weight` applied to each window of `input`, plus one `bias` for each filter.
    pub fn forward(&self, input: &Array, weight: &Array, bias: Option<&Array>) -> Result<Array> {
        self.apply(input, weight, bias, false)
    }

    /// The transpose of [`Convolution::forward`] as a map of its input, plus one `bias` for each channel.
    pub fn transposed(
        &self,
        output: &Array,
        weight: &Array,
        bias: Option<&Array>,
    ) -> Result<Array> {
        self.apply(output, weight, bias, true)
    }

    /// The transpose of [`Convolution::forward`] as a map of its weight, for floats. The result lies
    /// row-major, or `channels_last`.
    pub fn weight_gradient(
        &self,
        input: &Array,
        output: &Array,
        channels_last: bool,
    ) -> Result<Array> {
        let (dtype, [down, across]) = (input.dtype(), self.slides.map(|slide| slide.window.taps));
        let dims = [output.dims()[1], input.dims()[1] / self.groups, down, across];
        assert!(self.images(input.dims()[0], &dims) == [input.dims(), output.dims()]);
        if input.numel() == 0 || output.numel() == 0 {
            return copy::full(&dims, 0.into(), dtype);
        }
        if pointwise::applies(self)
            && let Some(result) = pointwise::weight_gradient(input, output)?
        {
            return Ok(result);
        }
        let sweeps = self.slides.each_ref().map(|slide| Phase::forward(slide).sweep);
        let [input, output] =
            [input, output].map(|array| into_dtype(array.clone(), computing(dtype)?));
        let gradient =
            weights::Gradient { input: &input?, grad: &output?, sweeps, groups: self.groups };
        let sums = match dtype {
            DType::F64 => gradient.direct::<f64>(tiles::current()),
            _ if self.is_masked => gradient.direct::<f32>(tiles::current()),
            _ => winograd::gradient(&gradient, tiles::current()),
        }?;
        let sums = sums.with_layout(sums.layout().permute(&[3, 0, 1, 2]));
        copy::in_order(
            &sums,
            dtype,
            if channels_last { CHANNELS_LAST } else { ROW_MAJOR }.into_iter(),
        )
    }

    /// The shapes of the input and the output, for a weight that must fit the windows and the groups.
    fn images(&self, batch: usize, weight: &[usize]) -> [[usize; 4]; 2] {
        let [down, across] = self.slides;
        assert!(weight[2..] == [down.window.taps, across.window.taps]);
        assert!(self.groups > 0 && weight[0].is_multiple_of(self.groups));
        [
            [batch, weight[1] * self.groups, down.input, across.input],
            [batch, weight[0], down.output, across.output],
        ]
    }

    fn apply(
        &self,
        source: &Array,
        weight: &Array,
        bias: Option<&Array>,
        transposed: bool,
    ) -> Result<Array> {
        let dtype = source.dtype();
        ensure!(dtype != DType::Bool, DType, "needs numbers, but the dtype is bool");
        let (operands, wide) = (Operands { source, weight, bias, transposed }, computing(dtype)?);
        if pointwise::applies(self)
            && let Some(result) = pointwise::apply(operands)?
        {
            return Ok(result);
        }
        let result = match wide {
            DType::F32 => {
                let method: Method<f32> = if self.is_masked { direct::run } else { winograd::run };
                self.apply_in::<f32>(operands, tiles::current(), method, Some(planar::run))
            }
            DType::F64 => {
                self.apply_in::<f64>(operands, tiles::current(), direct::run, Some(planar::run))
            }
            _ => self.apply_in::<i64>(operands, &tiles::Integers, direct::run, None),
        }?;
        match is_channels_last(source) && !is_channels_last(&result) && result.dims()[1] > 1 {
            true => copy::in_order(&result, dtype, CHANNELS_LAST.into_iter()),
            false => into_dtype(result, dtype),
        }
    }

    /// Computes in `T`, by `method` unless the planar one suits better.
    fn apply_in<T: Number>(
        &self,
        Operands { source, weight, bias, transposed }: Operands,
        tiles: &dyn Tiles<T>,
        method: Method<T>,
        planar: Option<Method<T>>,
    ) -> Result<Array> {
        let shapes = self.images(source.dims()[0], weight.dims());
        let (from, to) = (shapes[usize::from(transposed)], shapes[usize::from(!transposed)]);
        assert!(source.dims() == from && bias.is_none_or(|bias| bias.dims() == [to[1]]));
        let planar = planar.filter(|_| planar::suits(self, source, to, tiles.lanes()));
        let (order, method) = planar.map_or((CHANNELS_LAST, method), |planar| (ROW_MAJOR, planar));
        // SAFETY: the phases cover all pixels, and each pass writes all channels of its own.
        let result = unsafe { Array::uninit(T::DTYPE, Layout::dense(&to, order.into_iter())?) }?;
        if result.numel() == 0 {
            return Ok(result);
        }
        let (source, weight) =
            (into_dtype(source.clone(), T::DTYPE)?, into_dtype(weight.clone(), T::DTYPE)?);
        let bias = bias.map(copy::to_vec::<T>).transpose()?;
        let (all, strides) = (
            Filters::<T>::new(&weight, self.groups, transposed, planar.is_some()),
            result.layout().strides(),
        );
        let run = |phases @ [down, across]: [Phase; 2]| {
            let first_tap =
                down.first_tap * all.tap_strides[0] + across.first_tap * all.tap_strides[1];
            let first_result = down.first_result * strides[2] + across.first_result * strides[3];
            let pass = Pass {
                source: &source,
                sweeps: phases.map(|phase| phase.sweep),
                filters: Filters {
                    start: all.start.wrapping_add(first_tap),
                    tap_strides: [0, 1].map(|axis| all.tap_strides[axis] * phases[axis].tap_step),
                    ..all
                },
                flipped: transposed,
                bias: bias.as_deref(),
                result: &result,
                target: Target {
                    channel_step: strides[1],
                    start: result.first().cast::<T>().wrapping_add(first_result),
                    steps: [
                        strides[0],
                        down.result_step * strides[2],
                        across.result_step * strides[3],
                    ],
                },
            };
            // SAFETY: the result is new, and the passes run one after the other.
            unsafe { method(&pass, tiles) }
        };
        match transposed {
            false => run(self.slides.each_ref().map(Phase::forward))?,
            true => Phase::transposed(&self.slides[0]).try_for_each(|down| {
                Phase::transposed(&self.slides[1]).try_for_each(|across| run([down, across]))
            })?,
        }
        Ok(result)
    }
}
