//! Counter-based random numbers.
//!
//! Draw `i` of a stream is a hash of its key and `i`: SplitMix64 (Steele, Lea and Flood, 2014).
//! No step uses a fused multiply-add, so the values depend on neither the threads nor the CPU.

use super::complex::{self, as_complex, paired};
use super::copy;
use crate::array::Array;
use crate::dtype::{DType, Format, Kind, kind, real_of};
use crate::element::{Cast, Element};
use crate::layout::Layout;
use crate::simd::portable::Portable;
use crate::strided::COSTLY_GRAIN;
use crate::strided::Input;
use crate::strided::lines::{Lines, Rectangle, build, reserve};
use crate::{ensure, error::Result, math, vectorize, with_float};
use std::f64::consts::{FRAC_1_SQRT_2, PI};
use std::ops::Mul;

/// A place in a stream of random 64-bit words.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stream {
    /// Picks the stream.
    pub seed: u64,
    /// The number of words drawn so far.
    pub drawn: u64,
}

#[inline(always)]
fn mix(mut z: u64) -> u64 {
    z = (z ^ (z >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    z = (z ^ (z >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    z ^ (z >> 31)
}

/// The function from 32 random bits to 0, with the probability `p`, or else to `1 / (1 - p)`.
fn dropout_factor<T: Element>(p: f64) -> impl Fn(u32) -> T + Copy + Sync {
    let dropped_below = (p * (1u64 << 32) as f64) as u32;
    let scale: T = if p < 1.0 { 1.0 / (1.0 - p) } else { 0.0 }.cast();
    #[inline(always)]
    move |bits| if bits < dropped_below { T::default() } else { scale }
}

impl Stream {
    /// Draws `count` words at once, and gives the function from their numbers to them.
    pub(crate) fn draw(&mut self, count: usize) -> impl Fn(usize) -> u64 + Copy + Sync + use<> {
        const GOLDEN: u64 = 0x9e37_79b9_7f4a_7c15;
        // Hashing the seed puts the streams of neighbouring seeds far apart.
        let first = mix(self.seed).wrapping_add(self.drawn.wrapping_add(1).wrapping_mul(GOLDEN));
        self.drawn = self.drawn.wrapping_add(count as u64);
        #[inline(always)]
        move |i| mix(first.wrapping_add((i as u64).wrapping_mul(GOLDEN)))
    }

    /// A row-major array whose elements are each a function of one word.
    fn sample<T: Element>(
        &mut self,
        dims: &[usize],
        dtype: DType,
        value: impl Fn(u64) -> T + Sync,
    ) -> Result<Array> {
        let layout = Layout::contiguous(dims)?;
        let word = self.draw(layout.numel());
        let value = &value;
        build(dtype, layout, COSTLY_GRAIN, &|start, out: &mut [T]| {
            vectorize!(for (i, out) in out.iter_mut().enumerate() {
                *out = value(word(start + i));
            });
            Ok(())
        })
    }

    /// Uniform floats in `[0, 1)`. Each has as many random bits as `dtype` holds, so none rounds to 1.
    pub fn uniform(&mut self, dims: &[usize], dtype: DType) -> Result<Array> {
        let bits = match kind(dtype) {
            Kind::Float(Format::F64) => return self.sample(dims, dtype, unit_f64),
            Kind::Float(Format::BF16) => 8,
            Kind::Float(Format::F16) => 11,
            Kind::Float(Format::F32) | Kind::Bool | Kind::Unsigned | Kind::Signed => 24,
            Kind::Complex(_) => return as_complex(self.uniform(&paired(dims), real_of(dtype))?),
        };
        let unit = 1.0 / (1 << bits) as f32;
        self.sample(
            dims,
            dtype,
            #[inline(always)]
            move |word| (word >> (64 - bits)) as i32 as f32 * unit,
        )
    }

    /// Standard normal floats, by the Box-Muller transform. Each part of a complex one has half the
    /// variance.
    pub fn normal(&mut self, dims: &[usize], dtype: DType) -> Result<Array> {
        if dtype.is_complex() {
            let pairs = as_complex(self.normal(&paired(dims), real_of(dtype))?)?;
            return complex::mul(Input::Owned(pairs), Input::Scalar(FRAC_1_SQRT_2.into()), dtype);
        }
        if dtype == DType::F64 {
            return self.sample(dims, dtype, |word| {
                let radius = (-2.0 * libm::log(1.0 - unit_f64(word))).sqrt();
                radius * libm::sin(PI * (unit_f64(mix(word)) - 0.5))
            });
        }
        self.sample(
            dims,
            dtype,
            #[inline(always)]
            |word| {
                let unit = ((word >> 33) as i32 as f32 + 0.5) / (1u64 << 31) as f32;
                let angle = word as i32 as f32 * (PI / (1u64 << 32) as f64) as f32;
                (-2.0 * math::ln(Portable, unit)).sqrt() * math::sin_near(Portable, angle)
            },
        )
    }

    /// Uniform integers in `low..high`, which is not empty.
    pub fn integers(&mut self, dims: &[usize], low: i64, high: i64) -> Result<Array> {
        self.sample(dims, DType::I64, |word| {
            low.wrapping_add_unsigned(below(word, high.abs_diff(low)))
        })
    }

    /// The integers below `len` in a uniformly random order.
    pub fn permutation(&mut self, len: usize) -> Result<Array> {
        let mut order = copy::from_fn(len, DType::I64, |i| i as i64)?;
        let values = order.as_mut_slice::<i64>().expect("a new array");
        let word = self.draw(len);
        (1..len).for_each(|i| values.swap(i, below(word(i), i as u64 + 1) as usize));
        Ok(order)
    }

    /// 1 with each of the given probabilities, and else 0, in their dtype.
    pub fn bernoulli(&mut self, probabilities: &Array) -> Result<Array> {
        let word = self.draw(probabilities.numel());
        map_row_major(probabilities, &|start, chances: &[f64], out| {
            if let Some(bad) = chances.iter().find(|chance| !(0.0..=1.0).contains(*chance)) {
                return Err(crate::error!(Value, "a probability must be in [0, 1], but got {bad}"));
            }
            vectorize!(for (i, (out, &chance)) in out.iter_mut().zip(chances).enumerate() {
                *out = f64::from(u8::from(unit_f64(word(start + i)) < chance));
            });
            Ok(())
        })
    }

    /// Multiplies each float by 0 with the probability `p`, and else by `1 / (1 - p)`.
    ///
    /// Which it is depends only on the stream and the element's row-major number, so a copy of the
    /// stream stands in for the mask.
    pub fn dropout(&mut self, x: &Array, p: f64) -> Result<Array> {
        with_float!(x.dtype(), T => self.dropout_as::<T>(x, p))
    }

    /// Moves on as a [`dropout`](Self::dropout) of `len` elements does.
    pub fn skip_dropout(&mut self, len: u64) {
        self.drawn = self.drawn.wrapping_add(len.div_ceil(2));
    }

    /// The function from `i` to what [`dropout`](Self::dropout) would multiply the elements `2 i` and
    /// `2 i + 1` by.
    pub(crate) fn dropout_pairs<T: Element>(mut self, p: f64) -> impl Fn(u64) -> [T; 2] + Copy {
        let word = self.draw(0);
        let factor = dropout_factor(p);
        #[inline(always)]
        move |i| {
            let word = word(i as usize);
            [factor(word as u32), factor((word >> 32) as u32)]
        }
    }

    fn dropout_as<T: Element + Mul<Output = T>>(&mut self, x: &Array, p: f64) -> Result<Array> {
        // Hashing takes most of the time, so each word serves two elements. Chunks start at even ones.
        const { assert!(COSTLY_GRAIN.is_multiple_of(2)) };
        let word = self.draw(x.numel().div_ceil(2));
        let factor = dropout_factor::<T>(p);
        map_row_major(x, &|start, x: &[T], out| {
            let (pairs, odd) = x.as_chunks::<2>();
            let (out, odd_out) = out.as_chunks_mut::<2>();
            let first = start / 2;
            vectorize!(for (i, (out, x)) in out.iter_mut().zip(pairs).enumerate() {
                let word = word(first + i);
                *out = [x[0] * factor(word as u32), x[1] * factor((word >> 32) as u32)];
            });
            if let ([out], [x]) = (odd_out, odd) {
                *out = *x * factor(word(first + pairs.len()) as u32);
            }
            Ok(())
        })
    }

    /// `samples` indices into each line of `weights` along its last dim, drawn in proportion to it.
    /// Neither `samples` nor that dim is 0.
    pub fn multinomial(&mut self, weights: &Array, samples: usize, replace: bool) -> Result<Array> {
        let (&classes, leading) = weights.dims().split_last().expect("at least one dim");
        let layout = Layout::contiguous(&[leading, &[samples]].concat())?;
        let replace = replace || samples == 1;
        let words = if replace { samples } else { classes };
        let word = self.draw(leading.iter().product::<usize>() * words);
        let lines = Lines::new(weights, leading.len());
        let chunk = samples * (COSTLY_GRAIN / classes.max(samples)).max(1);
        build(DType::I64, layout, chunk, &|start, out: &mut [i64]| {
            let mut scratch = Vec::new();
            let mut ranked = Vec::new();
            reserve(&mut ranked, classes)?;
            for (row, out) in (start / samples..).zip(out.chunks_mut(samples)) {
                let weights = lines.read(row..row + 1, &mut scratch)?;
                possible_classes(weights, &mut ranked)?;
                let unit = |i| unit_f64(word(row * words + i));
                if replace {
                    draw_replacing(&mut ranked, unit, out);
                } else {
                    draw_distinct(&mut ranked, unit, out)?;
                }
            }
            Ok(())
        })
    }
}

/// The row-major number of a chunk's first element, the chunk, and room for its results.
type ChunkKernel<'a, T> = &'a (dyn Fn(usize, &[T], &mut [T]) -> Result<()> + Sync);

/// A row-major array of the shape and dtype of `x`, computed from it in chunks.
fn map_row_major<T: Element>(x: &Array, kernel: ChunkKernel<T>) -> Result<Array> {
    let x = if x.layout().is_contiguous() { x } else { &copy::contiguous(x, x.dtype())? };
    build(x.dtype(), Layout::contiguous(x.dims())?, COSTLY_GRAIN, &|start, out| {
        let position = x.layout().offset() + start;
        let chunk = Rectangle::row(position, out.len(), 1);
        kernel(start, chunk.read(x, &mut Vec::new())?, out)
    })
}

/// Fills `classes` with the weights above 0, of which there must be one, and their indices.
fn possible_classes(weights: &[f64], classes: &mut Vec<(f64, usize)>) -> Result<()> {
    classes.clear();
    for (index, &weight) in weights.iter().enumerate() {
        let is_valid = weight >= 0.0 && weight.is_finite();
        ensure!(is_valid, Value, "a probability must be finite and not negative, but got {weight}");
        if weight > 0.0 {
            classes.push((weight, index));
        }
    }
    ensure!(!classes.is_empty(), Value, "the probabilities of a row are all 0");
    Ok(())
}

/// Looks each draw up in the running total of the weights.
fn draw_replacing(classes: &mut [(f64, usize)], unit: impl Fn(usize) -> f64, out: &mut [i64]) {
    // Relative to the largest, the total can neither overflow nor lose its digits.
    let largest = classes.iter().fold(0.0, |largest, class| class.0.max(largest));
    let mut total = 0.0;
    for (weight, _) in &mut *classes {
        total += *weight / largest;
        *weight = total;
    }
    let all_but_last = &classes[..classes.len() - 1];
    for (i, out) in out.iter_mut().enumerate() {
        let point = unit(i) * total;
        *out = classes[all_but_last.partition_point(|class| class.0 <= point)].1 as i64;
    }
}

/// Gives each class an exponential waiting time at the rate of its weight, and takes the earliest.
fn draw_distinct(
    classes: &mut [(f64, usize)],
    unit: impl Fn(usize) -> f64,
    out: &mut [i64],
) -> Result<()> {
    let samples = out.len();
    let possible = classes.len();
    ensure!(
        samples <= possible,
        Value,
        "cannot draw {samples} samples without replacement from {possible} probabilities above 0"
    );
    for (weight, index) in &mut *classes {
        *weight = libm::log(-libm::log(1.0 - unit(*index))) - libm::log(*weight);
    }
    let earlier = |a: &(f64, usize), b: &(f64, usize)| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1));
    classes.select_nth_unstable_by(samples - 1, earlier);
    classes[..samples].sort_unstable_by(earlier);
    out.iter_mut().zip(classes).for_each(|(out, class)| *out = class.1 as i64);
    Ok(())
}

#[inline(always)]
pub(super) fn unit_f64(word: u64) -> f64 {
    (word >> 11) as i64 as f64 / (1u64 << 53) as f64
}

/// A number below `end`. A second word's worth of digits keeps the bias small for a huge `end` too.
fn below(word: u64, end: u64) -> u64 {
    let scaled = |word: u64| u128::from(word) * u128::from(end);
    ((scaled(word) + (scaled(mix(word)) >> 64)) >> 64) as u64
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{at_every_level, at_every_thread_count, values};

    fn draws(dtype: DType) -> [Vec<f64>; 2] {
        let mut stream = Stream { seed: 5, drawn: 0 };
        [stream.uniform(&[200_003], dtype), stream.normal(&[200_003], dtype)]
            .map(|array| values(&array.unwrap()))
    }

    #[test]
    fn draws_depend_on_neither_the_level_nor_the_threads() {
        let expected = draws(DType::F32);
        at_every_level(|| assert!(draws(DType::F32) == expected));
        at_every_thread_count(|| draws(DType::F32));
    }

    #[test]
    fn masks_and_choices_depend_on_neither_the_level_nor_the_threads() {
        let draws = || {
            let mut stream = Stream { seed: 5, drawn: 0 };
            let x = stream.uniform(&[301, 167], DType::F32).unwrap();
            let choices = [true, false].map(|replace| stream.multinomial(&x, 5, replace));
            let draws = [stream.dropout(&x, 0.3), stream.bernoulli(&x)].into_iter().chain(choices);
            draws.map(|array| values::<f64>(&array.unwrap())).collect::<Vec<_>>()
        };
        let expected = draws();
        at_every_level(|| assert!(draws() == expected));
        at_every_thread_count(draws);
    }

    #[test]
    fn draws_have_the_moments_of_their_distributions() {
        for dtype in [DType::BF16, DType::F16, DType::F32, DType::F64] {
            let [uniform, normal] = draws(dtype);
            let moment =
                |xs: &[f64], power| xs.iter().map(|x| x.powi(power)).sum::<f64>() / xs.len() as f64;
            assert!(uniform.iter().all(|x| (0.0..1.0).contains(x)));
            assert!(
                (moment(&uniform, 1) - 0.5).abs() < 0.005
                    && (moment(&uniform, 2) - 1.0 / 3.0).abs() < 0.005
            );
            assert!(moment(&normal, 1).abs() < 0.01 && (moment(&normal, 2) - 1.0).abs() < 0.015);
            assert!((moment(&normal, 4) - 3.0).abs() < 0.1);
        }
    }
}
