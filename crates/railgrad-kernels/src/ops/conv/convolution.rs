//! Checks a convolution's operands, and runs the algorithm that is chosen for them.

use super::algorithm::{Algorithm, Goal, Problem, is_masked};
use super::filters::{FilterShape, Filters, Strided};
use super::geometry::{Axes, Direction, Grid, Phase, Sweep, channels_last};
use super::microkernel::{self, Microkernel};
use super::panels::Prepacked;
use super::pass::{Pass, Target, lying_in};
use super::pointwise::is_dense_nhwc;
use super::tasks::MIN_TASK;
use super::weight_gradient::Gradient;
use super::{col2im, depthwise, direct, implicit_gemm, pointwise, winograd};
use crate::array::Array;
use crate::dtype::{Compute, DType, compute, computing};
use crate::epilogue::Epilogue;
use crate::gemm::{PackedMatrix, Rhs};
use crate::layout::Layout;
use crate::memory::ALIGN;
use crate::number::Number;
use crate::ops::copy::{self, into_dtype};
use crate::ops::planes::is_channels_last;
use crate::ops::window::Slide;
use crate::shape::Sizes;
use crate::threads::{num_threads, try_for_each};
use crate::{ensure, error::Result, with_float};

/// The most multiplications in a pass that one thread takes alone. Longer ones would leave the
/// other threads waiting for a slow one.
const MAX_WHOLE_PASS: usize = 1 << 26;

/// All that is fixed about a convolution.
#[derive(Clone, Copy, Debug)]
pub struct Convolution {
    pub(super) slides: Axes<Slide>,
    /// Into how many independent parts the channels and the filters are divided.
    pub(super) groups: usize,
    /// Whether the filters mask a tap, which keeps all three maps from Winograd's algorithm.
    pub(super) is_masked: bool,
}

/// A weight, in each form that an algorithm may be chosen for.
#[derive(Clone, Copy)]
pub(super) struct Weight<'a> {
    pub dims: &'a [usize],
    pub strided: Option<&'a Array>,
    pub matrix: Option<&'a PackedMatrix>,
    pub panels: Option<&'a Prepacked>,
}

/// What a convolution, or its transpose, is applied to.
#[derive(Clone, Copy)]
pub(super) struct Operands<'a> {
    pub source: &'a Array,
    pub weight: Weight<'a>,
    pub epilogue: Epilogue<'a>,
    pub direction: Direction,
}

/// A way to compute a pass, whose target nothing else may use.
type Run<T> = unsafe fn(&Pass<T>) -> Result<()>;

impl Convolution {
    /// The convolution with `weight`, which fits `slides` and `groups`, and its derivatives. For
    /// images, the first slide is one tap on one layer.
    pub fn new(slides: [Slide; 3], groups: usize, weight: &Array) -> Self {
        Self { slides: slides.into(), groups, is_masked: is_masked(weight, groups) }
    }

    /// The filters of `weight` applied to each window of `input`, plus one `bias` for each filter.
    pub fn forward(&self, input: &Array, weight: &Array, bias: Option<&Array>) -> Result<Array> {
        self.apply_strided(Direction::Forward, input, weight, bias)
    }

    /// The transpose of [`Convolution::forward`] as a map of its input, plus one `bias` for each channel.
    pub fn transposed(
        &self,
        output: &Array,
        weight: &Array,
        bias: Option<&Array>,
    ) -> Result<Array> {
        self.apply_strided(Direction::Transposed, output, weight, bias)
    }

    /// The transpose of [`Convolution::forward`] as a map of its weight, for floats. The result lies
    /// row-major, or with its channels last.
    pub fn weight_gradient(
        &self,
        input: &Array,
        output: &Array,
        has_channels_last: bool,
    ) -> Result<Array> {
        let dtype = input.dtype();
        let taps = self.slides.map(|slide| slide.window.taps);
        let rank = input.rank();
        let dims = taps.dims([output.dims()[1], input.dims()[1] / self.groups], rank);
        assert!(input.dims() == &*self.input_dims(input.dims()[0], &dims));
        assert!(output.dims() == &*self.output_dims(input.dims()[0], &dims));
        if input.numel() == 0 || output.numel() == 0 {
            return copy::full(&dims, 0.into(), dtype);
        }
        let shape = FilterShape::new(&dims, self.groups, Direction::Forward);
        let algorithm = self.problem(Goal::WeightGradient(output), input, shape).algorithm()?;
        if algorithm == Algorithm::PointwiseNhwc {
            return pointwise::weight_gradient(input, output);
        }
        let gradient = Gradient {
            input: &into_dtype(input.clone(), computing(dtype)?)?,
            grad: &into_dtype(output.clone(), computing(dtype)?)?,
            sweeps: self.slides.map(Sweep::of),
            shape: if algorithm == Algorithm::DepthwiseNhwc { shape.merged() } else { shape },
            has_channels_last,
        };
        let sums = match algorithm {
            Algorithm::Winograd(scheme) => {
                winograd::gradient::run(&gradient, scheme, microkernel::current())
            }
            _ => with_float!(dtype, T => gradient.by_implicit_gemm::<T>(microkernel::current())),
        }?;
        into_dtype(sums, dtype)
    }

    /// The shape of the input, for a weight that must fit the windows and the groups.
    pub fn input_dims(&self, batch: usize, weight: &[usize]) -> Sizes {
        assert!(Axes::of(&weight[2..], 1) == self.slides.map(|slide| slide.window.taps));
        assert!(self.groups > 0 && weight[0].is_multiple_of(self.groups));
        self.slides.map(|slide| slide.input).dims([batch, weight[1] * self.groups], weight.len())
    }

    /// The shape of the output, for a weight of that shape.
    pub fn output_dims(&self, batch: usize, weight: &[usize]) -> Sizes {
        self.slides.map(|slide| slide.output).dims([batch, weight[0]], weight.len())
    }

    pub(super) fn problem<'a>(
        &self,
        goal: Goal<'a>,
        source: &'a Array,
        shape: FilterShape,
    ) -> Problem<'a> {
        let lanes = match source.dtype() {
            DType::F64 => microkernel::current::<f64>().lanes(),
            _ => microkernel::current::<f32>().lanes(),
        };
        Problem { goal, source, slides: self.slides, shape, is_masked: self.is_masked, lanes }
    }

    fn apply_strided(
        &self,
        direction: Direction,
        source: &Array,
        weight: &Array,
        bias: Option<&Array>,
    ) -> Result<Array> {
        let dims = weight.dims();
        let weight = Weight { dims, strided: Some(weight), matrix: None, panels: None };
        let epilogue = Epilogue { bias, ..Epilogue::default() };
        self.apply(Goal::Images(direction), Operands { source, weight, epilogue, direction })
    }

    pub(super) fn apply(&self, goal: Goal, operands: Operands) -> Result<Array> {
        let Operands { source, weight, epilogue, direction } = operands;
        let dtype = source.dtype();
        ensure!(dtype != DType::Bool, DType, "needs numbers, but the dtype is bool");
        let shape = FilterShape::new(weight.dims, self.groups, direction);
        let algorithm = self.problem(goal, source, shape).algorithm()?;
        let matrix = |transposed: bool| {
            let strided = weight.strided.expect("only a packed matrix stands alone");
            strided.with_layout(strided.layout().permute(if transposed {
                &[1, 0]
            } else {
                &[0, 1]
            }))
        };
        let dims = self.result_dims(operands);
        let job = Job { convolution: self, operands, algorithm, dims: &dims };
        let result = match (algorithm, compute(dtype)?) {
            (Algorithm::PointwiseNhwc, _) => match weight.matrix {
                Some(packed) => pointwise::nhwc(source, Rhs::Prepacked(packed), epilogue),
                None => {
                    let by_channels = matrix(direction == Direction::Forward);
                    pointwise::nhwc(source, Rhs::Strided(&by_channels), epilogue)
                }
            },
            (Algorithm::PointwiseNchw, _) => {
                pointwise::nchw(source, &matrix(direction == Direction::Transposed), epilogue)
            }
            (Algorithm::DirectNchw, _) => {
                with_float!(dtype, T => job.run::<T>(microkernel::current(), direct::run))
            }
            (Algorithm::Col2Im, _) => {
                let weight = weight.strided.expect("a transpose keeps its weight");
                with_float!(dtype, T => col2im::run::<T>(self.slides, source, weight, epilogue, &dims))
            }
            (Algorithm::Winograd(_), _) => job.run(microkernel::current(), winograd::forward::run),
            (Algorithm::DepthwiseNhwc, Compute::F32) => {
                job.run(microkernel::current(), depthwise::run)
            }
            (_, Compute::F64) => job.run::<f64>(microkernel::current(), implicit_gemm::run),
            (_, Compute::F32) => job.run::<f32>(microkernel::current(), implicit_gemm::run),
            (_, Compute::I32 | Compute::I64) => job.run(&microkernel::Integers, implicit_gemm::run),
        }?;
        match is_channels_last(source) && !is_channels_last(&result) && dims[1] > 1 {
            true => copy::in_order(&result, dtype, channels_last(dims.len()).iter().copied()),
            false => into_dtype(result, dtype),
        }
    }

    /// The shape of the result, for operands that must fit.
    fn result_dims(&self, Operands { source, weight, epilogue, direction }: Operands) -> Sizes {
        let mut from = self.input_dims(source.dims()[0], weight.dims);
        let mut to = self.output_dims(source.dims()[0], weight.dims);
        if direction == Direction::Transposed {
            std::mem::swap(&mut from, &mut to);
        }
        assert!(source.dims() == &*from);
        assert!(epilogue.bias.is_none_or(|bias| bias.dims() == [to[1]]));
        assert!(epilogue.residual.is_none_or(|residual| residual.dims() == &*to));
        to
    }
}

/// Operands that fit, for an algorithm that works in passes.
struct Job<'a> {
    convolution: &'a Convolution,
    operands: Operands<'a>,
    algorithm: Algorithm,
    /// Those of the result.
    dims: &'a [usize],
}

impl Job<'_> {
    /// The result in `T`.
    fn run<T: Number>(&self, kernel: &dyn Microkernel<T>, run: Run<T>) -> Result<Array> {
        let Convolution { slides, groups, .. } = *self.convolution;
        let Operands { source, weight, epilogue, direction } = self.operands;
        let order = match self.algorithm {
            Algorithm::DirectNchw => (0..self.dims.len()).collect(),
            _ => channels_last(self.dims.len()),
        };
        let layout = Layout::dense(self.dims, order.iter().copied())?;
        // SAFETY: the phases cover all pixels, and each pass writes all channels of its own.
        let result = unsafe { Array::uninit(T::DTYPE, layout) }?;
        if result.numel() == 0 {
            return Ok(result);
        }
        let widened = |array: &Array| into_dtype(array.clone(), T::DTYPE);
        // Each phase reads all of the source, which is then best turned once.
        let has_phases = Phase::combinations(slides, direction).nth(1).is_some();
        let turns = has_phases && self.algorithm != Algorithm::DirectNchw && !is_dense_nhwc(source);
        let source = match turns {
            true => copy::in_order(source, T::DTYPE, order.iter().copied()),
            false => widened(source),
        }?;
        let strided = widened(weight.strided.expect("only a packed matrix stands alone"))?;
        let bias = epilogue.bias.map(copy::to_vec::<T>).transpose()?;
        let residual = epilogue.residual.map(|all| lying_in::<T>(all, &order)).transpose()?;
        let shape = FilterShape::new(weight.dims, groups, direction);
        let filters = Filters {
            shape: if self.algorithm == Algorithm::DepthwiseNhwc { shape.merged() } else { shape },
            flipped: direction == Direction::Transposed,
            scheme: self.algorithm.scheme(),
            strided: Strided::new(&strided, groups, direction),
            first_taps: Axes::ZEROS,
            prepacked: weight.panels,
        };
        let strides = Grid::strides_of(&result);
        let compute = |phases: Axes<Phase>, threads: usize| {
            let first = strides.offset_of(phases.map(|phase| phase.first_result));
            let target = Target {
                start: result.first().cast::<T>().wrapping_add(first),
                strides: strides.times(phases.map(|phase| phase.result_step)),
                channel_stride: result.layout().strides()[1],
            };
            let pass = Pass {
                kernel,
                source: &source,
                sweeps: phases.map(|phase| phase.sweep),
                filters: filters.in_phase(phases),
                result: &result,
                target,
                bias: bias.as_deref(),
                residual: residual.as_ref(),
                activation: epilogue.activation,
                threads,
            };
            // SAFETY: the result is new, and each pass has pixels of its own.
            unsafe { run(&pass) }
        };
        let mut passes = Phase::combinations(slides, direction);
        if self.gives_threads_whole_passes(filters.shape) {
            let passes = Vec::from_iter(passes);
            try_for_each(passes.len(), |nth| compute(passes[nth], 1))?;
        } else {
            passes.try_for_each(|phases| compute(phases, num_threads()))?;
        }
        Ok(result)
    }

    /// Whether the passes are short, equally long, and as many for each thread. Sharing those out
    /// spares the threads from packing the same input, and from reading each other's filters.
    fn gives_threads_whole_passes(&self, shape: FilterShape) -> bool {
        let slides = self.convolution.slides;
        let is_even = |Slide { window, input, .. }: Slide| {
            window.taps.is_multiple_of(window.stride)
                && window.dilation == 1
                && input >= window.stride
        };
        if self.operands.direction == Direction::Forward || !slides.all(is_even) {
            return false;
        }
        let passes = slides.map(|slide| slide.window.stride).volume();
        let per_element = shape.outputs.saturating_mul(shape.taps.volume() / passes);
        let work = self.operands.source.numel().saturating_mul(per_element);
        passes.is_multiple_of(num_threads())
            && shape.outputs * size_of::<f32>() >= ALIGN
            && (MIN_TASK..=MAX_WHOLE_PASS).contains(&work)
    }
}
