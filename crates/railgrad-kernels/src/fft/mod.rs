//! Discrete Fourier transforms of the lines of an array, and of the frames of signals.
//!
//! `rustfft` does the complex transforms. It is generic, and is compiled here alone, for `f32` and
//! `f64`. Each line is transformed by itself and on one thread, so no line's values reach another.

mod frames;
mod line;
mod plan;
mod real;
#[cfg(test)]
mod tests;

pub use frames::{Framing, overlap_add, short_time};

use crate::array::Array;
use crate::dtype::{DType, complex_of, real_of};
use crate::element::Element;
use crate::error::Result;
use crate::number::Float;
use crate::ops::copy;
use crate::shape;
use crate::strided::lines::{Lines, Room, build_uninit, line_major, zeroed};
use crate::threads::ranges::spans;
use line::Workspace;
use num_complex::Complex;
use plan::Plan;
use rustfft::FftNum;
use std::ops::Range;

/// The points that a task transforms. More spread the cost of its workspace, and fewer keep the
/// lines that it gathers in L2.
const TASK_POINTS: usize = 1 << 14;

/// `f32` or `f64`.
trait Precision: Float + FftNum {}

impl<T: Float + FftNum> Precision for T {}

/// The sign of a transform's exponent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// `exp(-2πi jk/n)`
    Forward,
    /// `exp(2πi jk/n)`
    Inverse,
}

/// What a transform takes and gives. The `n/2 + 1` bins of a real line are one side of its spectrum.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// `n` complex numbers to as many.
    Complex,
    /// `n` real numbers to their bins.
    FromReal,
    /// The bins to the real part of their sum at each of `n` points.
    ToReal,
}

/// A linear map of one line.
#[derive(Clone, Copy, Debug)]
pub struct Transform {
    /// What it takes and gives.
    pub form: Form,
    /// The sign of the exponent.
    pub direction: Direction,
    /// The number of points, at least 1.
    pub len: usize,
    /// The factor of every result.
    pub scale: f64,
    /// Whether each bin that has a mirror image on the other side counts twice, in place of that.
    pub counts_mirrors: bool,
}

impl Transform {
    /// The conjugate transpose, which maps gradients.
    #[must_use]
    pub fn adjoint(self) -> Self {
        let form = match self.form {
            Form::Complex => Form::Complex,
            Form::FromReal => Form::ToReal,
            Form::ToReal => Form::FromReal,
        };
        let direction = match self.direction {
            Direction::Forward => Direction::Inverse,
            Direction::Inverse => Direction::Forward,
        };
        Self { form, direction, ..self }
    }

    /// The length of a line of the input.
    pub fn input_len(self) -> usize {
        if self.form == Form::ToReal { self.len / 2 + 1 } else { self.len }
    }

    /// The length of a line of the result.
    pub fn output_len(self) -> usize {
        self.adjoint().input_len()
    }

    /// The dtype of the result for an input of `dtype`.
    pub fn output_dtype(self, dtype: DType) -> DType {
        if self.form == Form::ToReal { real_of(complex_of(dtype)) } else { complex_of(dtype) }
    }

    /// Whether the bins are the conjugates of those that the plan for a real line works with.
    fn is_conjugated(self) -> bool {
        use {Direction::*, Form::*};
        matches!((self.form, self.direction), (FromReal, Inverse) | (ToReal, Forward))
    }

    /// How many lines make a task.
    fn task_lines(self) -> usize {
        TASK_POINTS.div_ceil(self.len)
    }
}

/// Whether `dtype` is transformed in `f64`. All others are in `f32`.
fn is_double(dtype: DType) -> bool {
    real_of(dtype) == DType::F64
}

/// Transforms the lines along `dim`, which lies innermost in the result. Lines that are too short
/// are padded with zeros.
///
/// # Panics
/// If they are too long.
pub fn transform(x: &Array, dim: usize, transform: Transform) -> Result<Array> {
    assert!(transform.len > 0 && x.dims()[dim] <= transform.input_len());
    if x.numel() == 0 {
        let dims = shape::replaced(x.dims(), dim, transform.output_len());
        return copy::full(&dims, 0.into(), transform.output_dtype(x.dtype()));
    }
    let in_precision = if is_double(x.dtype()) { transform_in::<f64> } else { transform_in::<f32> };
    in_precision(x, dim, transform)
}

fn transform_in<T: Precision>(x: &Array, dim: usize, transform: Transform) -> Result<Array>
where
    Complex<T>: Element,
{
    // SAFETY: each of these writes all of its line.
    unsafe {
        match transform.form {
            Form::Complex => map_lines(x, dim, transform, Workspace::<T>::complex),
            Form::FromReal => map_lines(x, dim, transform, Workspace::<T>::real_to_bins),
            Form::ToReal => map_lines::<T, _, _>(x, dim, transform, |workspace, bins, out| {
                workspace.bins_to_real(bins, zeroed(out))
            }),
        }
    }
}

/// # Safety
/// `apply` writes all of its line.
unsafe fn map_lines<T: Precision, In: Element, Out: Element>(
    x: &Array,
    dim: usize,
    transform: Transform,
    apply: fn(&mut Workspace<T>, &[In], &mut Room<Out>),
) -> Result<Array>
where
    Complex<T>: Element,
{
    let given = x.dims()[dim];
    let output_len = transform.output_len();
    let layout = line_major(&shape::replaced(x.dims(), dim, output_len), dim)?;
    // Planning takes long for a huge length, so a refusal comes first.
    copy::check_room(layout.dims(), Out::DTYPE)?;
    let plan = Plan::<T>::of(transform)?;
    let lines = Lines::new(x, dim);
    let fill = |start: usize, out: &mut Room<Out>| {
        let mut workspace = Workspace::new(&plan, transform, given)?;
        let first = start / output_len;
        let range = first..first + out.len() / output_len;
        let mut outs = out.chunks_exact_mut(output_len);
        for_each_line(&lines, range, given, &mut |line| {
            apply(&mut workspace, line, outs.next().expect("one for each line"));
        })
    };
    // SAFETY: a chunk is whole lines, each of which goes to `apply`.
    unsafe { build_uninit(Out::DTYPE, layout, transform.task_lines() * output_len, &fill) }
}

/// Calls `work` with each of a `range` of lines, which have `len` elements. Those that must be
/// gathered or cast are read a task's worth at a time.
fn for_each_line<E: Element>(
    lines: &Lines,
    range: Range<usize>,
    len: usize,
    work: &mut dyn FnMut(&[E]),
) -> Result<()> {
    let mut gathered = Vec::new();
    for span in spans(range.len(), TASK_POINTS.div_ceil(len)).filter(|span| !span.is_empty()) {
        let group = range.start + span.start..range.start + span.end;
        lines.read(group, &mut gathered)?.chunks_exact(len).for_each(&mut *work);
    }
    Ok(())
}
