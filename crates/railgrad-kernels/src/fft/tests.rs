//! The transforms against their definitions.

use super::{Direction, Form, Framing, Transform, is_double, overlap_add, short_time, transform};
use crate::array::Array;
use crate::dtype::DType;
use crate::ops::copy;
use crate::testing::{Rng, at_every_level, at_every_thread_count, values};
use num_complex::Complex64;
use std::f64::consts::TAU;

/// An array of a random layout, of the kind that `form` takes.
fn input(rng: &mut Rng, form: Form, dims: &[usize]) -> Array {
    let dtypes = match form {
        Form::FromReal => [DType::F32, DType::F64],
        Form::Complex | Form::ToReal => [DType::C64, DType::C128],
    };
    let dtype = rng.pick(&dtypes);
    let (layout, len) = rng.layout(dims);
    let parts = Vec::from_iter((0..2 * len).map(|_| rng.float()));
    let number = |at: usize| match form {
        Form::FromReal => parts[at].into(),
        Form::Complex | Form::ToReal => Complex64::new(parts[at], parts[len + at]),
    };
    copy::from_fn(len, dtype, number).unwrap().with_layout(layout)
}

fn any_transform(rng: &mut Rng, form: Form, len: usize) -> Transform {
    Transform {
        form,
        direction: rng.pick(&[Direction::Forward, Direction::Inverse]),
        len,
        scale: rng.pick(&[1.0, 0.3]),
        counts_mirrors: form != Form::Complex && rng.pick(&[false, true]),
    }
}

fn naive(line: &[Complex64], transform: Transform) -> Vec<Complex64> {
    let Transform { form, direction, len, scale, counts_mirrors } = transform;
    let turn = if direction == Direction::Forward { -TAU } else { TAU };
    let roots = Vec::from_iter((0..len).map(|k| Complex64::cis(turn * k as f64 / len as f64)));
    let result = |k: usize| {
        let term = |(j, x): (usize, &Complex64)| {
            let bin = if form == Form::ToReal { j } else { k };
            let count = if counts_mirrors && 2 * bin % len != 0 { 2.0 } else { 1.0 };
            x * roots[j * k % len] * count * scale
        };
        let sum: Complex64 = line.iter().enumerate().map(term).sum();
        if form == Form::ToReal { sum.re.into() } else { sum }
    };
    (0..transform.output_len()).map(result).collect()
}

#[track_caller]
fn assert_close(got: &Array, expected: &[Complex64], case: impl std::fmt::Debug) {
    let tolerance = if is_double(got.dtype()) { 1e-13 } else { 1e-5 };
    let largest = expected.iter().fold(1.0, |largest, z| z.norm().max(largest));
    assert_eq!(got.numel(), expected.len());
    for (got, expected) in values::<Complex64>(got).iter().zip(expected) {
        assert!((got - expected).norm() <= tolerance * largest, "{got}, not {expected}: {case:?}");
    }
}

#[test]
fn lines_of_any_length_and_layout_match_the_definition() {
    at_every_level(|| {
        let mut rng = Rng::new(1);
        for len in (1..=40).chain([59, 74, 118, 128, 225, 400, 512]) {
            for form in [Form::Complex, Form::FromReal, Form::ToReal] {
                let map = any_transform(&mut rng, form, len);
                let given = rng.pick(&[map.input_len(), map.input_len().div_ceil(3)]);
                let x = input(&mut rng, form, &[2, given, 2]);
                let lines_last = |x: &Array| x.with_layout(x.layout().transpose(1, 2));
                let lines = values::<Complex64>(&lines_last(&x));
                let expected = Vec::from_iter(lines.chunks(given).flat_map(|x| naive(x, map)));
                assert_close(&lines_last(&transform(&x, 1, map).unwrap()), &expected, map);
            }
        }
    });
}

/// Some are long enough for several tasks, and those with zeros around them have any number of frames.
fn any_framing(rng: &mut Rng, len: usize, round: usize) -> Framing {
    let hop = 1 + rng.below(len + 2);
    let padding = rng.pick(&[0, len / 2]);
    let reflects = rng.pick(&[false, true]);
    let samples = len - padding + 1 + rng.below(if round.is_multiple_of(8) { 9000 } else { 60 });
    let fitting = 1 + (samples + 2 * padding - len) / hop;
    let frames = if reflects { fitting } else { 1 + rng.below(fitting + 9) };
    Framing { samples, frames, hop, padding, reflects }
}

/// The sample that an element of a frame holds.
fn sample_at(framing: Framing, frame: usize, element: usize) -> Option<usize> {
    let at = (frame * framing.hop + element) as isize - framing.padding as isize;
    let last = framing.samples as isize - 1;
    let at = if framing.reflects { last - (last - at.abs()).abs() } else { at };
    (0..=last).contains(&at).then_some(at as usize)
}

#[test]
fn frames_and_their_overlap_add_match_the_definition() {
    at_every_level(|| {
        let mut rng = Rng::new(2);
        for round in 0..48 {
            let len = 1 + rng.below(20);
            let framing = any_framing(&mut rng, len, round);
            let map = any_transform(&mut rng, Form::FromReal, len);
            let window = rng.array(DType::F32, &[len], 1.0);
            let weights = values::<f64>(&window);

            let signals = input(&mut rng, Form::FromReal, &[2, framing.samples]);
            let mut expected = Vec::new();
            for signal in values::<f64>(&signals).chunks(framing.samples) {
                for frame in 0..framing.frames {
                    let sample = |j| sample_at(framing, frame, j).map_or(0.0, |at| signal[at]);
                    let windowed = (0..len).map(|j| (sample(j) * weights[j]).into());
                    expected.extend(naive(&Vec::from_iter(windowed), map));
                }
            }
            let spectra = short_time(&signals, &window, framing, map).unwrap();
            assert_close(&spectra, &expected, (framing, map));

            let spectra = input(&mut rng, Form::ToReal, spectra.dims());
            let mut expected = vec![Complex64::ZERO; 2 * framing.samples];
            for (nth, bins) in values(&spectra).chunks(map.output_len()).enumerate() {
                let signal = &mut expected[nth / framing.frames * framing.samples..];
                for (j, value) in naive(bins, map.adjoint()).iter().enumerate() {
                    if let Some(at) = sample_at(framing, nth % framing.frames, j) {
                        signal[at] += value * weights[j];
                    }
                }
            }
            let sums = overlap_add(&spectra, &window, framing, map.adjoint()).unwrap();
            assert_close(&sums, &expected, (framing, map));
        }
    });
}

#[test]
fn no_result_depends_on_the_thread_count() {
    let mut rng = Rng::new(3);
    let map = any_transform(&mut rng, Form::FromReal, 64);
    let framing = Framing { samples: 9001, frames: 563, hop: 16, padding: 32, reflects: true };
    let signals = rng.array(DType::F32, &[3, framing.samples], 1.0);
    let window = rng.array(DType::F32, &[64], 1.0);
    at_every_thread_count(|| {
        let spectra = short_time(&signals, &window, framing, map).unwrap();
        let sums = overlap_add(&spectra, &window, framing, map.adjoint()).unwrap();
        (values::<f32>(&sums), values::<f32>(&transform(&spectra, 2, map.adjoint()).unwrap()))
    });
}
