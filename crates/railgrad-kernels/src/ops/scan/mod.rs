//! Running results along one dim.
//!
//! Along the innermost dim a few lines take turns. Along any other, neighbouring lines advance
//! together as vectors. Either way each line takes the same steps, so the bits are the same.

mod halves;
mod packed;

use super::complex::{as_complex, as_real};
use super::fold::{elements, parts};
use crate::array::Array;
use crate::dtype::{DType, computing};
use crate::element::{Cast, Element, bf16, f16};
use crate::number::Number;
use crate::strided::GRAIN;
use crate::threads::{self, Disjoint};
use crate::{error::Result, vectorize, with_float, with_number};
use packed::{Packed, SIDE_BY_SIDE};
use std::hint::black_box;
use std::mem::MaybeUninit;

/// The contiguous lines that take turns, so that none waits for its own last step.
const INTERLEAVED: usize = 4;

/// What a scan accumulates.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "the names say it")]
pub enum Running {
    Sum,
    /// The sum from the end of the line back to each element.
    SumFromEnd,
    Product,
}

/// The running result along `dim`: of floats in their dtype, accumulated in `f64`, and else in `i64`.
pub fn accumulate(op: Running, x: &Array, dim: usize) -> Result<Array> {
    /// Reads `T`s, accumulates in `S` and writes `O`s.
    fn run<T: Element, S: Number, O: Element, const IS_BUSY: bool>(
        op: Running,
        x: &Array,
        dim: usize,
    ) -> Result<Array> {
        fn by<T: Element, S: Number, O: Element>(
            combine: impl Fn(S, S) -> S + Copy + Sync,
        ) -> impl Fn(&mut S, [T; 1], usize) -> O + Copy + Sync {
            move |total, [x], _| {
                *total = combine(*total, x.cast());
                total.cast()
            }
        }
        let backwards = matches!(op, Running::SumFromEnd);
        match op {
            Running::Product => {
                scan::<_, _, _, 1, false>([x], dim, false, S::ONE, by::<T, S, O>(S::times))
            }
            _ => scan::<_, _, _, 1, IS_BUSY>([x], dim, backwards, S::ZERO, by::<T, S, O>(S::plus)),
        }
    }
    if x.dtype().is_complex() && !matches!(op, Running::Product) {
        return as_complex(accumulate(op, &as_real(x.clone())?, dim)?);
    }
    // Each dtype is read as it is, since a wide copy of the input would be as large as the result.
    let run: fn(Running, &Array, usize) -> Result<Array> = match x.dtype() {
        DType::F64 => run::<f64, f64, f64, true>,
        DType::F32 => run::<f32, f64, f32, true>,
        DType::F16 | DType::BF16 => |op, x: &Array, dim| match op {
            Running::Sum => halves::scan(x, dim, false, 0.0, f64::plus),
            Running::SumFromEnd => halves::scan(x, dim, true, 0.0, f64::plus),
            Running::Product => halves::scan(x, dim, false, 1.0, f64::times),
        },
        DType::I64 => run::<i64, i64, i64, true>,
        DType::I32 => run::<i32, i64, i64, false>,
        DType::I16 => run::<i16, i64, i64, false>,
        DType::I8 => run::<i8, i64, i64, false>,
        DType::U8 => run::<u8, i64, i64, false>,
        DType::Bool => run::<bool, i64, i64, false>,
        dtype @ (DType::U16 | DType::U32 | DType::U64 | DType::C64 | DType::C128) => {
            return Err(computing(dtype).expect_err("these have no real arithmetic"));
        }
    };
    run(op, x, dim)
}

/// Solves `s[i] = terms[i] + links[i] * s[i - 1]` along `dim`, or, `backwards`, its transpose
/// `s[i] = terms[i] + links[i + 1] * s[i + 1]`. The two float arrays have one shape.
pub fn recurrence(links: &Array, terms: &Array, dim: usize, backwards: bool) -> Result<Array> {
    with_float!(links.dtype(), T => {
        scan::<_, _, _, 2, false>([links, terms], dim, backwards, 0.0, move |carried: &mut f64, [link, term]: [T; 2], at| {
            let link = link.cast::<f64>();
            let term = term.cast::<f64>();
            let value = term + if backwards || at == 0 { *carried } else { link * *carried };
            *carried = if backwards { link * value } else { value };
            value as T
        })
    })
}

/// `ln(Σ exp(x))` of the elements so far along `dim`, in the type that they compute in as floats.
pub fn log_sums(x: &Array, dim: usize) -> Result<Array> {
    with_float!(x.dtype(), T => {
        scan::<_, _, _, 1, false>([x], dim, false, LogSum::EMPTY, |sum: &mut LogSum, [x]: [T; 1], _| {
            sum.add(x.cast()) as T
        })
    })
}

/// The sum `exp(largest) * (1 + rest)`, which cannot overflow.
#[derive(Clone, Copy)]
struct LogSum {
    largest: f64,
    rest: f64,
}

impl LogSum {
    const EMPTY: Self = Self { largest: f64::NEG_INFINITY, rest: 0.0 };

    /// Adds `exp(x)`, and gives the logarithm of the sum.
    fn add(&mut self, x: f64) -> f64 {
        if x > self.largest {
            self.rest = (1.0 + self.rest) * (self.largest - x).exp();
            self.largest = x;
        } else {
            // Equal infinities have no difference.
            self.rest += if x == self.largest { 1.0 } else { (x - self.largest).exp() };
        }
        self.largest + self.rest.ln_1p()
    }
}

/// The extreme of a line so far.
#[derive(Clone, Copy)]
struct Best<T> {
    value: T,
    at: i64,
}

/// The position of the largest or smallest element so far along `dim`. The last of ties wins, and
/// NaN beats every number.
pub fn extreme_positions(x: &Array, dim: usize, largest: bool) -> Result<Array> {
    /// Reads `E`s, and compares them as `T`s.
    fn run<E: Element, T: Number>(x: &Array, dim: usize, largest: bool) -> Result<Array> {
        let start = Best { value: if largest { T::LOWEST } else { T::HIGHEST }, at: 0 };
        let step = move |best: &mut Best<T>, [x]: [E; 1], at: usize| {
            let x: T = x.cast();
            let loses = if largest { x < best.value } else { x > best.value };
            // A new extreme is rare, so a branch takes half the time of the selects that the
            // compiler would make of it without the `black_box`.
            if !loses && (x.is_nan() || !best.value.is_nan()) {
                *best = Best { value: x, at: black_box(at) as i64 };
            }
            best.at
        };
        scan::<_, _, _, 1, false>([x], dim, false, start, step)
    }
    let run = match x.dtype() {
        DType::F16 => run::<f16, f32>,
        DType::BF16 => run::<bf16, f32>,
        DType::I16 => run::<i16, i32>,
        DType::I8 => run::<i8, i32>,
        DType::U8 => run::<u8, i32>,
        DType::Bool => run::<bool, i32>,
        dtype => with_number!(dtype, T => run::<T, T> as fn(&Array, usize, bool) -> Result<Array>),
    };
    run(x, dim, largest)
}

/// Walks each line of arrays of one shape. `step` gets the line's state, its elements at one
/// position and that position, and gives the result there. The result lies like the first input.
/// Only a scan that `IS_BUSY` is compiled for each instruction set.
fn scan<T: Element, S: Copy + Sync, O: Element, const N: usize, const IS_BUSY: bool>(
    inputs: [&Array; N],
    dim: usize,
    backwards: bool,
    start: S,
    step: impl Fn(&mut S, [T; N], usize) -> O + Copy + Sync,
) -> Result<Array> {
    let Packed { arrays, layout, len, width } = Packed::new(&inputs, dim, T::DTYPE)?;
    let inputs: [&[T]; N] = std::array::from_fn(|i| arrays[i].as_slice().expect("packed as `T`s"));
    // SAFETY: the tasks below cover every line, and write each of its elements.
    let result = unsafe { Array::uninit(O::DTYPE, layout) }?;
    let numel = result.numel();
    if numel == 0 {
        return Ok(result);
    }
    // SAFETY: the new array has room for this many, and nothing else uses it.
    let out = Disjoint::new(unsafe {
        std::slice::from_raw_parts_mut(result.first().cast::<MaybeUninit<O>>(), numel)
    });
    let stretch = |first: usize, len: usize| {
        // SAFETY: a task asks only for elements of its own lines, and for each once.
        (parts(inputs, first, len), unsafe { out.slice(first..first + len) })
    };
    let positions = || (0..len).map(move |i| if backwards { len - 1 - i } else { i });

    let matrices = numel / (len * width);
    if width == 1 {
        let turns = if matrices >= INTERLEAVED * threads::num_threads() { INTERLEAVED } else { 1 };
        threads::for_each_range(matrices, (GRAIN / len).max(1).next_multiple_of(turns), |lines| {
            let whole = lines.end - lines.len() % INTERLEAVED;
            for first in (lines.start..whole).step_by(INTERLEAVED) {
                let line = |i: usize| stretch((first + i) * len, len);
                let group = [line(0), line(1), line(2), line(3)];
                walk::<_, _, _, N, INTERLEAVED>(group, positions(), start, step);
            }
            for line in whole..lines.end {
                walk([stretch(line * len, len)], positions(), start, step);
            }
        });
        return Ok(result);
    }
    let block = SIDE_BY_SIDE.min(width);
    let blocks = width.div_ceil(block);
    threads::for_each_range(matrices * blocks, GRAIN / (len * block), |tasks| {
        let mut states = vec![start; block];
        vectorize!(if IS_BUSY, for task in tasks {
            let matrix = task / blocks;
            let column = task % blocks * block;
            let states = &mut states[..block.min(width - column)];
            states.fill(start);
            for at in positions() {
                let (inputs, out) = stretch((matrix * len + at) * width + column, states.len());
                for i in 0..states.len() {
                    out[i].write(step(&mut states[i], elements(inputs, i), at));
                }
            }
        });
    });
    Ok(result)
}

/// A contiguous line of each input, and the room for its results.
type Line<'a, T, O, const N: usize> = ([&'a [T]; N], &'a mut [MaybeUninit<O>]);

/// Takes the steps of `LINES` lines in turn.
#[inline(always)]
fn walk<T: Copy, S: Copy, O, const N: usize, const LINES: usize>(
    mut lines: [Line<T, O, N>; LINES],
    positions: impl Iterator<Item = usize>,
    start: S,
    step: impl Fn(&mut S, [T; N], usize) -> O,
) {
    let mut states = [start; LINES];
    for at in positions {
        for ((inputs, out), state) in lines.iter_mut().zip(&mut states) {
            out[at].write(step(state, elements(*inputs, at), at));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{Rng, at_every_level, at_every_thread_count, values};

    #[test]
    fn running_sums_match_a_plain_loop() {
        let mut rng = Rng::new(40);
        at_every_level(|| {
            for _ in 0..200 {
                let mut dims = rng.dims(2, 6);
                dims.insert(rng.below(dims.len() + 1), rng.pick(&[1, 7, 70, 1100]));
                let x = rng.array(DType::I16, &dims, 99.0);
                let dim = rng.below(dims.len());
                let width: usize = dims[dim + 1..].iter().product();
                let mut expected = values::<i64>(&x);
                for i in (0..expected.len()).filter(|i| i % (width * dims[dim]) >= width) {
                    expected[i] += expected[i - width];
                }
                assert!(values::<i64>(&accumulate(Running::Sum, &x, dim).unwrap()) == expected);
            }
        });
    }

    #[test]
    fn halves_give_what_their_floats_round_to() {
        use crate::ops::copy::cast;
        let mut rng = Rng::new(42);
        for _ in 0..150 {
            let mut dims = rng.dims(2, 6);
            dims.insert(rng.below(dims.len() + 1), rng.pick(&[1, 7, 70, 1025, 2100]));
            let dtype = rng.pick(&[DType::F16, DType::BF16]);
            let x = rng.array(dtype, &dims, 2.0);
            let dim = rng.below(dims.len());
            for op in [Running::Sum, Running::SumFromEnd, Running::Product] {
                let wide = accumulate(op, &cast(&x, DType::F32).unwrap(), dim).unwrap();
                let [got, expected] = [accumulate(op, &x, dim), cast(&wide, dtype)]
                    .map(|y| values::<f32>(&y.unwrap()));
                let agree = |(a, b): (&f32, &f32)| a == b || a.is_nan() && b.is_nan();
                assert!(got.iter().zip(&expected).all(agree), "{op:?} of {:?}", x.layout());
            }
        }
    }

    #[test]
    fn the_last_of_tied_extremes_wins_and_nan_beats_every_number() {
        let line = [2.0, 1.0, 2.0, 1.0, f32::NAN, 9.0, f32::NAN, -9.0];
        let x =
            Array::from_buffer(crate::buffer::Buffer::from_slice(&line).unwrap(), &[8]).unwrap();
        let positions = |largest| values::<i64>(&extreme_positions(&x, 0, largest).unwrap());
        assert_eq!(positions(true), [0, 0, 2, 2, 4, 4, 6, 6]);
        assert_eq!(positions(false), [0, 1, 1, 3, 4, 4, 6, 6]);
    }

    #[test]
    fn scans_do_not_depend_on_the_threads() {
        let x = Rng::new(41).contiguous(DType::F32, &[90, 3, 333], 1.0);
        at_every_thread_count(|| {
            [0, 1, 2].map(|dim| values::<f32>(&accumulate(Running::SumFromEnd, &x, dim).unwrap()))
        });
    }
}
