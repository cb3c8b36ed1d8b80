//! Counter-based random numbers.
//!
//! Draw `i` of a stream is a hash of its key and `i`: SplitMix64 (Steele, Lea and Flood, 2014).
//! No step uses a fused multiply-add, so the values depend on neither the threads nor the CPU.

use crate::array::Array;
use crate::dtype::DType;
use crate::element::Element;
use crate::layout::Layout;
use crate::simd::portable::Portable;
use crate::strided::COSTLY_GRAIN;
use crate::strided::lines::build;
use crate::{error::Result, math, vectorize};
use std::f64::consts::PI;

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
        build(dtype, layout, COSTLY_GRAIN, &|start, out: &mut [T]| {
            vectorize!(_isa => for (i, out) in out.iter_mut().enumerate() {
                *out = value(word(start + i));
            });
            Ok(())
        })
    }

    /// Uniform floats in `[0, 1)`. Each has as many random bits as `dtype` holds, so none rounds to 1.
    pub fn uniform(&mut self, dims: &[usize], dtype: DType) -> Result<Array> {
        let bits = match dtype {
            DType::F64 => return self.sample(dims, dtype, unit_f64),
            DType::BF16 => 8,
            DType::F16 => 11,
            _ => 24,
        };
        let unit = 1.0 / (1 << bits) as f32;
        self.sample(
            dims,
            dtype,
            #[inline(always)]
            move |word| (word >> (64 - bits)) as i32 as f32 * unit,
        )
    }

    /// Standard normal floats, by the Box-Muller transform.
    pub fn normal(&mut self, dims: &[usize], dtype: DType) -> Result<Array> {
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
        let mut order = super::copy::from_fn(len, DType::I64, |i| i as i64)?;
        let (values, word) = (order.as_mut_slice::<i64>().expect("a new array"), self.draw(len));
        (1..len).for_each(|i| values.swap(i, below(word(i), i as u64 + 1) as usize));
        Ok(order)
    }
}

#[inline(always)]
fn unit_f64(word: u64) -> f64 {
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
