//! The transform of one line, in memory that a task sets up once.

use super::plan::Plan;
use super::real::{as_complex, as_complex_mut};
use super::{Form, Precision, Transform};
use crate::element::Element;
use crate::error::Result;
use crate::strided::lines::{Room, reserve, zeroed};
use crate::vectorize;
use num_complex::Complex;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

const CACHE_LINE: usize = 64;

/// Numbers that start on a cache line, so that no vector straddles two.
pub(super) struct Aligned<T> {
    values: Vec<T>,
    start: usize,
}

impl<T: Precision> Aligned<T> {
    pub fn zeros(len: usize) -> Result<Self> {
        let slack = CACHE_LINE / size_of::<T>();
        let mut values = Vec::<T>::new();
        reserve(&mut values, len + slack)?;
        let start = values.as_ptr().align_offset(CACHE_LINE).min(slack);
        values.resize(start + len, T::ZERO);
        Ok(Self { values, start })
    }
}

impl<T> Deref for Aligned<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.values[self.start..]
    }
}

impl<T> DerefMut for Aligned<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.values[self.start..]
    }
}

/// Applies one [`Transform`] to line after line. Each form has a method, which writes all of
/// its output.
pub(super) struct Workspace<T> {
    plan: Arc<Plan<T>>,
    transform: Transform,
    /// A line that must be padded or changed first. What no line fills stays zero.
    staged: Aligned<T>,
    /// The side of the complex transform that faces the bins of a real line.
    spectrum: Aligned<T>,
    scratch: Aligned<T>,
}

impl<T: Precision> Workspace<T>
where
    Complex<T>: Element,
{
    /// For lines of `given` elements.
    pub fn new(plan: &Arc<Plan<T>>, transform: Transform, given: usize) -> Result<Self> {
        let is_odd = transform.form != Form::Complex && plan.twiddles.is_none();
        let is_conjugated = transform.form == Form::ToReal && transform.is_conjugated();
        let is_staged = given < transform.input_len() || is_odd || is_conjugated;
        let numbers = |is_needed: bool| if is_needed { 2 * (plan.fft.len() + 1) } else { 0 };
        Ok(Self {
            plan: plan.clone(),
            transform,
            staged: Aligned::zeros(numbers(is_staged))?,
            spectrum: Aligned::zeros(numbers(transform.form != Form::Complex))?,
            scratch: Aligned::zeros(2 * plan.fft.get_immutable_scratch_len())?,
        })
    }

    /// The factor of a bin that has a mirror image.
    fn mirrored_scale(&self) -> f64 {
        self.transform.scale * if self.transform.counts_mirrors { 2.0 } else { 1.0 }
    }

    pub fn complex(&mut self, line: &[Complex<T>], out: &mut Room<Complex<T>>) {
        let out = zeroed(out);
        let line = padded(line, out.len(), as_complex_mut(&mut self.staged));
        self.plan.fft.process_immutable_with_scratch(line, out, as_complex_mut(&mut self.scratch));
        if self.transform.scale != 1.0 {
            let scale = T::of(self.transform.scale);
            vectorize!(out.iter_mut().for_each(|z| *z = z.scale(scale)));
        }
    }

    pub fn real_to_bins(&mut self, line: &[T], bins: &mut Room<Complex<T>>) {
        let scale = T::of(self.transform.scale);
        let mirrored = self.mirrored_scale();
        let Plan { fft, twiddles } = &*self.plan;
        let points = fft.len();
        let spectrum = as_complex_mut(&mut self.spectrum);
        let scratch = as_complex_mut(&mut self.scratch);
        let bins = if let Some(twiddles) = twiddles {
            let pairs = as_complex(padded(line, 2 * points, &mut self.staged));
            fft.process_immutable_with_scratch(pairs, &mut spectrum[..points], scratch);
            let bins = twiddles.untangle(spectrum, bins, T::of(mirrored / 2.0));
            let Complex { re: even, im: odd } = spectrum[0];
            bins[0] = real((even + odd) * scale);
            bins[points] = real((even - odd) * scale);
            bins
        } else {
            let bins = zeroed(bins);
            let staged = &mut as_complex_mut(&mut self.staged)[..points];
            staged.iter_mut().zip(line).for_each(|(z, &x)| z.re = x);
            fft.process_immutable_with_scratch(staged, &mut spectrum[..points], scratch);
            bins.iter_mut().zip(&*spectrum).for_each(|(bin, z)| *bin = z.scale(T::of(mirrored)));
            bins[0] = real(spectrum[0].re * scale);
            bins
        };
        if self.transform.is_conjugated() {
            bins.iter_mut().for_each(|bin| *bin = bin.conj());
        }
    }

    pub fn bins_to_real(&mut self, bins: &[Complex<T>], out: &mut [T]) {
        let scale = T::of(self.transform.scale);
        // The real part of a term is half of it and half of its mirror image.
        let halved = T::of(self.mirrored_scale() / 2.0);
        let Plan { fft, twiddles } = &*self.plan;
        let points = fft.len();
        let staged = as_complex_mut(&mut self.staged);
        let spectrum = as_complex_mut(&mut self.spectrum);
        let scratch = as_complex_mut(&mut self.scratch);
        let whole = if self.transform.is_conjugated() {
            staged.iter_mut().zip(bins).for_each(|(z, bin)| *z = bin.conj());
            &staged[..self.transform.input_len()]
        } else {
            padded(bins, self.transform.input_len(), staged)
        };
        if let Some(twiddles) = twiddles {
            // SAFETY: the two have one layout, and `untangle` leaves a value in every element.
            let room = unsafe { &mut *(&raw mut *spectrum as *mut Room<Complex<T>>) };
            twiddles.untangle(whole, room, halved);
            let first = whole[0].re * scale;
            let last = whole[points].re * scale;
            spectrum[0] = Complex::new(first + last, first - last);
            fft.process_immutable_with_scratch(&spectrum[..points], as_complex_mut(out), scratch);
        } else {
            spectrum[0] = real(whole[0].re * scale);
            for (k, bin) in whole.iter().enumerate().skip(1) {
                spectrum[k] = bin.scale(halved);
                spectrum[points - k] = spectrum[k].conj();
            }
            fft.process_immutable_with_scratch(&spectrum[..points], &mut staged[..points], scratch);
            out.iter_mut().zip(&*staged).for_each(|(x, z)| *x = z.re);
            staged.fill(real(T::ZERO));
        }
    }
}

fn real<T: Precision>(re: T) -> Complex<T> {
    Complex::new(re, T::ZERO)
}

/// `line` and then zeros, `len` in all. `staged` has zeros beyond the length of `line`.
fn padded<'a, E: Copy>(line: &'a [E], len: usize, staged: &'a mut [E]) -> &'a [E] {
    if line.len() == len {
        return line;
    }
    staged[..line.len()].copy_from_slice(line);
    &staged[..len]
}
