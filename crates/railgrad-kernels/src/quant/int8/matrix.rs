//! A matrix of bytes in panels, as the right operand of exact products.
//!
//! A step is four rows of 16 columns, with the four bytes of a column side by side, all signed.
//!
//! Without a dot product, AVX2 is quickest if it sums the products of two steps in `i16`. That is exact
//! while the four weights of such a sum total at most 128 in each sign, which nearly all of a trained
//! matrix do. Where they do not, a step is set aside as an *extra*, to be added by itself.

use super::{bytes_of, check_shared, offset_of};
use crate::array::Array;
use crate::buffer::Buffer;
use crate::dtype::DType;
use crate::quant::output::contiguous;
use crate::quant::tasks::{PANEL, STEP};
use crate::simd::bytes::{ByteIsa, with_byte_isa};
use crate::threads::{Disjoint, for_each_range};
use crate::{ensure, error::Result, vectorize};
use std::mem::MaybeUninit;
use std::sync::Arc;

/// The bytes that a task packs: enough to hide a fork.
const GRAIN: usize = 1 << 16;

/// The fewest panels that it packs, so that it reads whole cache lines.
const MIN_TASK_PANELS: usize = 4;

/// With more extras than one for so many steps, widening all to `i16` is quicker.
const STEPS_PER_EXTRA: usize = 2;

pub(super) type Step = [i8; STEP];

/// A matrix of `u8` or `i8` in `[K, N]` with its zero points, laid out for products. Clones share the
/// memory.
#[derive(Clone)]
pub struct Int8Matrix {
    steps: Buffer,
    /// For each column, padded to whole panels: the zero points, and then the sums less those.
    columns: Buffer,
    /// Those of each panel, if the rest can be summed in `i16`.
    extras: Option<Arc<[Vec<Extra>]>>,
    k: usize,
    n: usize,
}

/// Weights that are missing from a step of their panel.
#[derive(Clone)]
pub(super) struct Extra {
    pub(super) step: usize,
    pub(super) weights: Step,
}

impl Int8Matrix {
    /// Packs `b`, of any layout. It has one zero point or one for each column, in its own dtype, and
    /// without any they are 0.
    pub fn new(b: &Array, zero_points: Option<&Array>) -> Result<Self> {
        let flip = 128 - offset_of(b.dtype())?;
        let &[k, n] = b.dims() else {
            return Err(crate::error!(Shape, "cannot pack shape {:?} as a matrix", b.dims()));
        };
        zero_points.map_or(Ok(()), |zeros| check_shared("zero points", zeros, b.dtype(), n))?;
        ensure!(
            k.max(n) <= isize::MAX as usize / STEP,
            Memory,
            "a matrix of {k} by {n} is too large"
        );
        let zeros = zero_points.map(contiguous).transpose()?;
        let zeros = zeros.as_deref().map_or(&[0][..], bytes_of);
        let zero_of = |column: usize| i32::from((zeros[column.min(zeros.len() - 1)] ^ flip) as i8);

        let panels = n.div_ceil(PANEL);
        let panel_steps = step_count(k);
        let len = panels.saturating_mul(panel_steps);
        // SAFETY: the tasks write every step and every column.
        let mut steps = unsafe { Buffer::uninit(DType::I8, len.saturating_mul(STEP))? };
        // SAFETY: likewise.
        let columns = unsafe { Buffer::uninit(DType::I32, 2 * panels * PANEL)? };
        // SAFETY: the buffer is new, and has that length.
        let room =
            Disjoint::new(unsafe { std::slice::from_raw_parts_mut(steps.start().cast(), len) });
        // SAFETY: likewise.
        let totals = Disjoint::<MaybeUninit<[i32; PANEL]>>::new(unsafe {
            std::slice::from_raw_parts_mut(columns.start().cast(), 2 * panels)
        });
        let source = Source::new(b, flip);
        let grain = (GRAIN / (k * PANEL).max(1)).max(1).next_multiple_of(MIN_TASK_PANELS);
        for_each_range(panels, grain, |own| {
            for panel in own {
                let zeros: [i32; PANEL] = std::array::from_fn(|lane| zero_of(panel * PANEL + lane));
                // SAFETY: each panel belongs to one task.
                unsafe {
                    let sums = source
                        .pack(panel, room.slice(panel * panel_steps..(panel + 1) * panel_steps));
                    let centred =
                        |lane: usize| sums[lane].wrapping_sub(zeros[lane].wrapping_mul(k as i32));
                    totals.slice(panel..panel + 1)[0].write(zeros);
                    totals.slice(panels + panel..panels + panel + 1)[0]
                        .write(std::array::from_fn(centred));
                }
            }
        });
        fn has_dot<I: ByteIsa>(_: I) -> bool {
            I::HAS_DOT
        }
        let all = steps.as_mut_slice::<i8>().expect("a new buffer of i8").as_chunks_mut().0;
        let is_needed = len > 0 && !with_byte_isa!(isa => has_dot(isa));
        let extras = if is_needed { set_aside(all, panel_steps) } else { None };
        Ok(Self { steps, columns, extras, k, n })
    }

    /// The number of rows.
    pub fn k(&self) -> usize {
        self.k
    }

    /// The number of columns.
    pub fn n(&self) -> usize {
        self.n
    }

    /// Whether two steps can be summed in `i16`.
    pub(in crate::quant) fn is_narrow(&self) -> bool {
        self.extras.is_some()
    }

    pub(super) fn steps(&self, panel: usize) -> &[Step] {
        let all = self.steps.as_slice::<i8>().expect("a buffer of i8").as_chunks().0;
        &all[panel * step_count(self.k)..][..step_count(self.k)]
    }

    pub(super) fn extras(&self, panel: usize) -> &[Extra] {
        self.extras.as_ref().map_or(&[], |extras| &extras[panel])
    }

    /// The zero point of each column's signed bytes, and its sum once that is taken from them.
    pub(super) fn zeros_and_sums(&self) -> (&[i32], &[i32]) {
        self.columns.as_slice().expect("a buffer of i32").split_at(self.columns.len() / 2)
    }
}

/// The steps of a panel of `k` rows, which are padded with zeros to whole pairs.
pub(super) fn step_count(k: usize) -> usize {
    2 * k.div_ceil(8)
}

/// The matrix that is packed.
struct Source<'a> {
    /// From its first element on.
    bytes: &'a [u8],
    dims: [usize; 2],
    strides: [usize; 2],
    /// What makes a byte signed.
    flip: u8,
}

impl<'a> Source<'a> {
    fn new(b: &'a Array, flip: u8) -> Self {
        // SAFETY: the buffer has so many initialised bytes, and is borrowed.
        let all = unsafe { std::slice::from_raw_parts(b.buffer().start(), b.buffer().len()) };
        let bytes = all.get(b.layout().offset()..).unwrap_or_default();
        let strides = b.layout().strides();
        Self { bytes, dims: [b.dims()[0], b.dims()[1]], strides: [strides[0], strides[1]], flip }
    }

    /// Writes the `steps` of a `panel`, and gives the sums of its columns.
    fn pack(&self, panel: usize, steps: &mut [MaybeUninit<[u32; PANEL]>]) -> [i32; PANEL] {
        let Self { bytes, dims: [k, n], strides: [down, across], flip } = *self;
        let first = panel * PANEL;
        vectorize!({
            let mut sums = [0i32; PANEL];
            for (step, room) in steps.iter_mut().enumerate() {
                let row = 4 * step;
                let is_whole = row + 4 <= k && first + PANEL <= n;
                let mut words = [0; PANEL];
                if is_whole && across == 1 {
                    for byte in 0..4 {
                        let run = &bytes[(row + byte) * down + first..][..PANEL];
                        for lane in 0..PANEL {
                            words[lane] |= u32::from(run[lane] ^ flip) << (8 * byte);
                        }
                    }
                } else if is_whole && down == 1 {
                    for (lane, word) in words.iter_mut().enumerate() {
                        let run = bytes[(first + lane) * across + row..].first_chunk();
                        *word = u32::from_le_bytes(*run.expect("four rows"))
                            ^ (u32::from(flip) * 0x0101_0101);
                    }
                } else {
                    words = self.gather(row, first);
                }
                for lane in 0..PANEL {
                    let byte = |nth: u32| (words[lane] << (8 * nth)) as i32 >> 24;
                    sums[lane] = sums[lane].wrapping_add(byte(0) + byte(1) + byte(2) + byte(3));
                }
                room.write(words);
            }
            sums
        })
    }

    /// The step from a `row` and a `column` on, at an edge or with any strides.
    #[inline(never)]
    fn gather(&self, row: usize, column: usize) -> [u32; PANEL] {
        let Self { bytes, dims: [k, n], strides: [down, across], flip } = *self;
        let mut words = [0; PANEL];
        for (word, column) in words.iter_mut().zip(column..n) {
            for (byte, row) in (row..k).take(4).enumerate() {
                *word |= u32::from(bytes[row * down + column * across] ^ flip) << (8 * byte);
            }
        }
        words
    }
}

/// Whether the products of the `steps` with any unsigned bytes sum to an `i16` in each half of a lane.
#[inline(always)]
fn is_narrow<const COUNT: usize>(steps: &[Step; COUNT]) -> bool {
    let mut largest = 0;
    for half in 0..STEP / 2 {
        let mut sizes = 0;
        let mut sum = 0;
        for step in steps {
            // SAFETY: two bytes of the step.
            let pair = unsafe { step.as_ptr().cast::<i16>().add(half).read_unaligned() };
            let first = pair << 8 >> 8;
            let second = pair >> 8;
            sizes += first.abs() + second.abs();
            sum += first + second;
        }
        // Twice the total of the heavier sign.
        largest = largest.max(sizes + i16::abs(sum));
    }
    largest <= 2 * 128
}

/// Takes the extras out of each panel. If there would be too many, it changes nothing.
fn set_aside(steps: &mut [Step], panel_steps: usize) -> Option<Arc<[Vec<Extra>]>> {
    let mut extras = vec![Vec::new(); steps.len() / panel_steps];
    let mut allowed = steps.len() / STEPS_PER_EXTRA;
    let pairs = steps.as_chunks::<2>().0;
    let mut next = 0;
    while let Some(skipped) = vectorize!(pairs[next..].iter().position(
        #[inline(always)]
        |pair| !is_narrow(pair)
    )) {
        let first = 2 * (next + skipped);
        next += skipped + 1;
        let own = &mut extras[first / panel_steps];
        for (step, &weights) in (first % panel_steps..).zip(&steps[first..first + 2]) {
            let before = own.len();
            if !is_narrow(&[weights]) {
                own.push(Extra { step, weights: weights.map(|weight| weight >> 1) });
                own.push(Extra { step, weights: weights.map(|weight| weight - (weight >> 1)) });
            } else if step % 2 == 1 {
                own.push(Extra { step, weights });
            }
            allowed = allowed.checked_sub(own.len() - before)?;
        }
    }
    for (steps, extras) in steps.chunks_mut(panel_steps).zip(&extras) {
        extras.iter().for_each(|extra| steps[extra.step] = [0; STEP]);
    }
    Some(extras.into())
}
