//! The short-time Fourier transform of real signals, and its adjoint, the overlap-add.
//!
//! Neither builds a padded signal or a matrix of frames. A frame is windowed in L1, next to its
//! transform.

use super::line::{Aligned, Workspace};
use super::plan::Plan;
use super::{Form, Precision, Transform, for_each_line, is_double};
use crate::array::Array;
use crate::element::Element;
use crate::error::Result;
use crate::layout::Layout;
use crate::ops::copy;
use crate::strided::lines::{Lines, Room, build, build_uninit};
use crate::vectorize;
use num_complex::Complex;
use std::ops::Range;

/// The least part of a signal that a task of the overlap-add owns, in lengths of a frame. Frames
/// that straddle two parts are transformed for both, so longer parts repeat less, and shorter ones
/// make more tasks.
const SPAN_FRAMES: usize = 8;

/// How a signal is cut into frames. Positions count from the start of the padding before it.
#[derive(Clone, Copy, Debug)]
pub struct Framing {
    /// The length of the signal.
    pub samples: usize,
    /// The number of frames.
    pub frames: usize,
    /// The distance from each frame to the next, at least 1.
    pub hop: usize,
    /// The position of the first sample.
    pub padding: usize,
    /// Whether the padding at both ends mirrors the signal, which is longer than it. If not, zeros
    /// lie all around the signal.
    pub reflects: bool,
}

impl Framing {
    /// The elements of a frame of `len` that hold the samples of `span` themselves, and those samples.
    fn overlap(self, frame: usize, len: usize, span: &Range<usize>) -> [Range<usize>; 2] {
        let start = frame * self.hop;
        let element = |sample: usize| (sample + self.padding).saturating_sub(start).min(len);
        let elements = element(span.start)..element(span.end);
        let first = (start + elements.start).saturating_sub(self.padding).min(span.end);
        let samples = first..first + elements.len();
        [elements, samples]
    }

    /// Calls `visit` with each element of a frame of `len` that mirrors a sample, and that sample.
    fn for_each_reflection(self, frame: usize, len: usize, mut visit: impl FnMut(usize, usize)) {
        if self.reflects {
            let start = frame * self.hop;
            let [inside, _] = self.overlap(frame, len, &(0..self.samples));
            let last = self.samples - 1;
            for element in 0..inside.start {
                visit(element, self.padding - (start + element));
            }
            for element in inside.end..len {
                visit(element, 2 * last + self.padding - (start + element));
            }
        }
    }

    /// The frames of `len` that hold a sample of `span`, or may hold its reflection.
    fn frames_over(self, len: usize, span: &Range<usize>) -> Range<usize> {
        let mut first = (span.start + self.padding + 1).saturating_sub(len).div_ceil(self.hop);
        let mut end = (span.end + self.padding).div_ceil(self.hop).min(self.frames);
        if self.reflects && span.start <= self.padding {
            first = 0;
        }
        if self.reflects && span.end + self.padding >= self.samples {
            end = self.frames;
        }
        first.min(end)..end
    }
}

/// The transforms of the windowed frames of `signals`: `[batch, samples]` to `[batch, frames, bins]`.
///
/// # Panics
/// If the transform is not from real lines of the window's length, or the framing does not fit.
pub fn short_time(
    signals: &Array,
    window: &Array,
    framing: Framing,
    transform: Transform,
) -> Result<Array> {
    assert!(transform.form == Form::FromReal && window.dims() == [transform.len]);
    assert!(signals.dims()[1..] == [framing.samples]);
    let dims = [signals.dims()[0], framing.frames, transform.output_len()];
    if signals.numel() == 0 {
        return copy::full(&dims, 0.into(), transform.output_dtype(signals.dtype()));
    }
    let in_precision = if is_double(signals.dtype()) { analyse::<f64> } else { analyse::<f32> };
    in_precision(signals, window, framing, transform, Layout::contiguous(&dims)?)
}

fn analyse<T: Precision>(
    signals: &Array,
    window: &Array,
    framing: Framing,
    transform: Transform,
    layout: Layout,
) -> Result<Array>
where
    Complex<T>: Element,
{
    let len = transform.len;
    let bins = transform.output_len();
    let plan = Plan::<T>::of(transform)?;
    let signals = packed::<T>(signals)?;
    let signals = signals.as_slice::<T>().expect("it is packed");
    let window = packed::<T>(window)?;
    let window = window.as_slice::<T>().expect("it is packed");
    let fill = |start: usize, out: &mut Room<Complex<T>>| {
        let mut workspace = Workspace::new(&plan, transform, len)?;
        let mut windowed = Aligned::<T>::zeros(len)?;
        let windowed = &mut windowed[..];
        for (nth, out) in (start / bins..).zip(out.chunks_exact_mut(bins)) {
            let signal = &signals[nth / framing.frames * framing.samples..][..framing.samples];
            let frame = nth % framing.frames;
            let [inside, samples] = framing.overlap(frame, len, &(0..signal.len()));
            if inside.len() < len {
                windowed.fill(T::ZERO);
                framing.for_each_reflection(frame, len, |element, sample| {
                    windowed[element] = signal[sample] * window[element];
                });
            }
            multiply(&mut windowed[inside.clone()], &signal[samples], &window[inside]);
            workspace.real_to_bins(windowed, out);
        }
        Ok(())
    };
    // SAFETY: a chunk is whole spectra, and `real_to_bins` writes all of each.
    unsafe { build_uninit(Complex::<T>::DTYPE, layout, transform.task_lines() * bins, &fill) }
}

/// The sum of the windowed transforms of `spectra`, each at the place of its frame:
/// `[batch, frames, bins]` to `[batch, samples]`. Each sample adds its frames in their order.
///
/// # Panics
/// If the transform is not to real lines of the window's length, or the framing does not fit.
pub fn overlap_add(
    spectra: &Array,
    window: &Array,
    framing: Framing,
    transform: Transform,
) -> Result<Array> {
    assert!(transform.form == Form::ToReal && window.dims() == [transform.len]);
    assert!(spectra.dims()[1..] == [framing.frames, transform.input_len()]);
    let dims = [spectra.dims()[0], framing.samples];
    if dims.contains(&0) || spectra.numel() == 0 {
        return copy::full(&dims, 0.into(), transform.output_dtype(spectra.dtype()));
    }
    let in_precision =
        if is_double(spectra.dtype()) { synthesise::<f64> } else { synthesise::<f32> };
    in_precision(spectra, window, framing, transform, Layout::contiguous(&dims)?)
}

fn synthesise<T: Precision>(
    spectra: &Array,
    window: &Array,
    framing: Framing,
    transform: Transform,
    layout: Layout,
) -> Result<Array>
where
    Complex<T>: Element,
{
    let len = transform.len;
    let bins = transform.input_len();
    let plan = Plan::<T>::of(transform)?;
    let lines = Lines::new(spectra, 2);
    let window = packed::<T>(window)?;
    let window = window.as_slice::<T>().expect("it is packed");
    build(T::DTYPE, layout, task_samples(framing, transform), &|mut start, mut out: &mut [T]| {
        let mut workspace = Workspace::new(&plan, transform, bins)?;
        let mut values = Aligned::<T>::zeros(len)?;
        let values = &mut values[..];
        while !out.is_empty() {
            let first = start % framing.samples;
            let span = first..framing.samples.min(first + out.len());
            let sums = out.split_off_mut(..span.len()).expect("the span is no longer");
            let mut frames = framing.frames_over(len, &span);
            let earlier = start / framing.samples * framing.frames;
            let range = earlier + frames.start..earlier + frames.end;
            for_each_line(&lines, range, bins, &mut |spectrum| {
                let frame = frames.next().expect("one for each line");
                workspace.bins_to_real(spectrum, values);
                let [inside, samples] = framing.overlap(frame, len, &span);
                if !inside.is_empty() {
                    let sums = &mut sums[samples.start - first..];
                    add_products(sums, &values[inside.clone()], &window[inside]);
                }
                framing.for_each_reflection(frame, len, |element, sample| {
                    if let Some(sum) = sums.get_mut(sample.wrapping_sub(first)) {
                        *sum += values[element] * window[element];
                    }
                });
            })?;
            start += span.len();
        }
        Ok(())
    })
}

/// The samples of a task of the overlap-add: whole signals, or a nearly equal part of one.
fn task_samples(Framing { samples, hop, .. }: Framing, transform: Transform) -> usize {
    let least = transform.task_lines().saturating_mul(hop).max(SPAN_FRAMES * transform.len);
    match samples / least {
        0 => least / samples * samples,
        parts => samples.div_ceil(parts),
    }
}

/// `x` as row-major `T`s.
fn packed<T: Element>(x: &Array) -> Result<Array> {
    if x.as_slice::<T>().is_some() { Ok(x.clone()) } else { copy::contiguous(x, T::DTYPE) }
}

fn multiply<T: Precision>(products: &mut [T], a: &[T], b: &[T]) {
    vectorize!(products.iter_mut().zip(a).zip(b).for_each(|((product, &a), &b)| *product = a * b));
}

fn add_products<T: Precision>(sums: &mut [T], a: &[T], b: &[T]) {
    vectorize!(sums.iter_mut().zip(a).zip(b).for_each(|((sum, &a), &b)| *sum += a * b));
}
