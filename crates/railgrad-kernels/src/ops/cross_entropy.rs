//! The cross-entropy of logits and classes. It keeps the softmax, which its gradient then overwrites,
//! so each exponential is computed once.

use super::binary::{Binary, binary};
use super::copy;
use super::fold::sum_of;
use super::softmax::{LINE_GRAIN, Shifted, lies_across, pick};
use super::softmax::{shifted_exp, shifted_exp_across};
use super::unary::{Elementary, elementary};
use crate::array::Array;
use crate::buffer::Buffer;
use crate::number::Float;
use crate::strided::lines::{Room, write_lines, zeroed};
use crate::strided::{GRAIN, Input};
use crate::threads::{Disjoint, for_each_chunk};
use crate::{error::Result, math, shape, vectorize, with_float};

/// What the lines of logits along one dim are compared with.
#[derive(Clone, Copy)]
pub struct Targets<'a> {
    /// The class dim.
    pub dim: usize,
    /// One for each line. Each is in range or ignored.
    pub classes: &'a [i64],
    /// The class of the lines that have no loss and no gradient.
    pub ignored: i64,
    /// The share of each target that is spread evenly over all classes.
    pub smoothing: f64,
}

/// What the forward pass gives, in the type that the logits compute in.
pub struct Compared {
    /// One for each line.
    pub losses: Array,
    /// The softmax, except in ignored lines. Its memory is that of whole lines in their order, or else
    /// it is row-major.
    pub probabilities: Array,
}

impl Targets<'_> {
    /// The cross-entropy of each line of `logits`.
    pub fn forward(self, logits: &Array) -> Result<Compared> {
        with_float!(logits.dtype(), T => match self.has_planes(logits) && self.smoothing == 0.0 {
            true => self.forward_by_planes::<T>(logits),
            false => self.forward_by_lines::<T>(logits),
        })
    }

    /// Whether each class has a long row-major plane in each sample.
    fn has_planes(self, x: &Array) -> bool {
        x.is_contiguous() && lies_across(x, self.dim)
    }

    fn forward_by_lines<T: Float>(self, logits: &Array) -> Result<Compared> {
        let Self { dim, classes, ignored, smoothing } = self;
        let len = logits.dims()[dim];
        let mut losses = copy::full(&shape::without(logits.dims(), dim), 0.into(), T::DTYPE)?;
        let slots = Disjoint::new(losses.as_mut_slice::<T>().expect("a new array"));
        let block = |first: usize, [x]: [&[T]; 1], out: &mut Room<T>| {
            let lines = first..first + x.len() / len;
            let classes = &classes[lines.clone()];
            if classes.iter().all(|&class| class == ignored) {
                zeroed(out);
                return;
            }
            // SAFETY: each line is in one block.
            let losses = unsafe { slots.slice(lines) };
            let (out, per_line) = shifted_exp(x, len, out);
            let maxima = &per_line.maxima[..];
            let sums = &per_line.sums[..];
            vectorize!(isa => {
                for (loss, &sum) in losses.iter_mut().zip(sums) {
                    *loss = math::ln(isa, sum);
                }
                for (line, (&class, loss)) in classes.iter().zip(losses).enumerate() {
                    if class == ignored {
                        *loss = T::ZERO;
                        continue;
                    }
                    let x = &x[line * len..][..len];
                    let max = maxima[line];
                    let mut gap = max - x[class as usize];
                    if smoothing > 0.0 {
                        // Each term is shared out first, since their sum could overflow.
                        let share = T::of(smoothing / len as f64);
                        let spread = sum_of([x], #[inline(always)] |[x]| (max - x) * share);
                        gap = gap * T::of(1.0 - smoothing) + spread;
                    }
                    *loss += gap;
                    let scale = T::ONE / sums[line];
                    out[line * len..][..len].iter_mut().for_each(|out| *out *= scale);
                }
            })
        };
        // SAFETY: a block is zeroed, or written by `shifted_exp`.
        let probabilities = unsafe { write_lines([logits], dim, T::DTYPE, LINE_GRAIN, &block)? };
        Ok(Compared { losses, probabilities })
    }

    fn forward_by_planes<T: Float>(self, logits: &Array) -> Result<Compared> {
        let Self { dim, classes, ignored, .. } = self;
        let Shifted { max, exps, sum } = shifted_exp_across::<T>(logits, dim)?;
        let probabilities = binary(Binary::Div, Input::Owned(exps), (&sum).into(), T::DTYPE)?;
        let log_sum = elementary(Elementary::Log, Input::Owned(sum))?;
        let maxima = max.as_slice::<T>().expect("row-major, as the logits are");
        let log_sums = log_sum.as_slice::<T>().expect("likewise");
        let mut losses = copy::into_dtype(pick(logits, dim, classes, ignored, 1.0)?, T::DTYPE)?;
        for (line, loss) in losses.as_mut_slice::<T>().expect("a new array").iter_mut().enumerate()
        {
            if classes[line] != ignored {
                *loss = maxima[line] - *loss + log_sums[line];
            }
        }
        Ok(Compared { losses, probabilities })
    }

    /// The gradient of the logits, from that of the losses and the `probabilities` of the forward
    /// pass, whose dtype it has. It overwrites those unless they are shared.
    pub fn backward(self, grad: &Array, probabilities: Array) -> Result<Array> {
        if probabilities.numel() == 0 {
            return Ok(probabilities);
        }
        let has_planes = self.has_planes(&probabilities);
        let (mut buffer, layout) = probabilities.into_parts();
        let len = layout.dims()[self.dim];
        with_float!(buffer.dtype(), T => {
            if !buffer.is_unique() {
                buffer = Buffer::from_slice::<T>(buffer.as_slice().expect("its own dtype"))?;
            }
            let values = buffer.as_mut_slice::<T>().expect("its only handle");
            let grad = &copy::to_vec::<T>(grad)?[..];
            match has_planes {
                true => self.backward_by_planes(grad, values, len, layout.strides()[self.dim]),
                false => self.backward_by_lines(grad, values, len),
            }
        });
        Ok(Array::new(buffer, layout))
    }

    /// The target of a line's own class, and that of each other one of `len`.
    fn levels<T: Float>(self, len: usize) -> [T; 2] {
        let even = self.smoothing / len as f64;
        [1.0 - self.smoothing + even, even].map(T::of)
    }

    fn backward_by_lines<T: Float>(self, grad: &[T], values: &mut [T], len: usize) {
        let Self { classes, ignored, .. } = self;
        let [own, other] = self.levels::<T>(len);
        for_each_chunk(values, GRAIN.next_multiple_of(len), |start, values| {
            vectorize!(for (line, values) in (start / len..).zip(values.chunks_mut(len)) {
                if classes[line] == ignored {
                    values.fill(T::ZERO);
                    continue;
                }
                let grad = grad[line];
                let class = classes[line] as usize;
                let at_class = (values[class] - own) * grad;
                values.iter_mut().for_each(|value| *value = (*value - other) * grad);
                values[class] = at_class;
            })
        });
    }

    fn backward_by_planes<T: Float>(self, grad: &[T], values: &mut [T], len: usize, plane: usize) {
        let Self { classes, ignored, .. } = self;
        let [own, other] = self.levels::<T>(len);
        for_each_chunk(values, GRAIN.next_multiple_of(plane), |start, values| {
            vectorize!(for (nth, values) in (start / plane..).zip(values.chunks_mut(plane)) {
                let first = nth / len * plane;
                let here = (nth % len) as i64;
                for ((value, &class), &grad) in
                    values.iter_mut().zip(&classes[first..]).zip(&grad[first..])
                {
                    let slope = (*value - if class == here { own } else { other }) * grad;
                    *value = if class == ignored { T::ZERO } else { slope };
                }
            })
        });
    }
}
