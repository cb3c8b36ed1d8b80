//! A strip: some spans of a panel, unpacked to a byte for each code so that many rows can share them.
#![expect(clippy::needless_range_loop, reason = "plain ranges unroll, and compile soonest")]

use super::matrix::BlockMatrix;
use super::schemes::{Factors, ForScheme, Lanes, Scheme};
use super::{SPAN, STEPS};
use crate::quant::tasks::{PANEL, STEP};
use crate::simd::bytes::{ByteIsa, with_byte_isa};
use std::mem::MaybeUninit;
use std::ops::Range;

/// A span of a panel, with a byte for each code. Only the scheme's groups have factors.
#[repr(C, align(64))]
pub(super) struct Unpacked {
    pub(super) codes: [[u8; STEP]; STEPS],
    /// The scales and the minimums of each group.
    factors: MaybeUninit<[[[f32; PANEL]; 2]; 2]>,
}

/// Spans of a panel that have been unpacked, and what their scheme says of them.
#[derive(Clone, Copy)]
pub(super) struct Strip<'a> {
    pub(super) spans: &'a [Unpacked],
    pub(super) groups: usize,
    pub(super) is_narrow: bool,
}

impl Unpacked {
    /// # Safety
    /// The scheme has that `group`, and the panel a register's lanes from `lane` on.
    #[inline(always)]
    pub(super) unsafe fn factors<I: ByteIsa>(
        &self,
        isa: I,
        group: usize,
        lane: usize,
    ) -> Factors<I> {
        // SAFETY: the caller's promise.
        unsafe {
            let scale = self.factors.as_ptr().cast::<f32>().add(2 * PANEL * group + lane);
            Factors { scale: isa.load_floats(scale), min: isa.load_floats(scale.add(PANEL)) }
        }
    }
}

impl<'a> Strip<'a> {
    /// Unpacks `spans` of a `panel` into `room`.
    pub(super) fn new(
        matrix: &BlockMatrix,
        panel: usize,
        spans: Range<usize>,
        room: &'a mut [MaybeUninit<Unpacked>],
    ) -> Self {
        assert!(spans.end <= matrix.spans());
        let panel = matrix.bytes_of(panel..panel + 1).as_ptr();
        let room = &mut room[..spans.len()];
        let first = spans.start;
        with_byte_isa!(isa => matrix.encoding.with_scheme(Unpacking { isa: isa.base(), panel, first, room }))
    }

    /// Writes the weights, with a row for each input. Those are `stride` apart.
    pub(super) fn dequantize(self, weights: &mut [MaybeUninit<f32>], stride: usize) {
        with_byte_isa!(isa => self.dequantize_on(isa.base(), weights, stride));
    }

    fn dequantize_on<I: ByteIsa>(self, isa: I, weights: &mut [MaybeUninit<f32>], stride: usize) {
        assert!(self.spans.len() * SPAN * stride + PANEL <= weights.len() + stride);
        let weights = weights.as_mut_ptr().cast::<f32>();
        isa.run(
            #[inline(always)]
            move || {
                for lane in (0..PANEL).step_by(I::LANES) {
                    self.for_each_weight(
                        isa,
                        lane,
                        #[inline(always)]
                        |input, _, weight| {
                            // SAFETY: lanes of a row that has been checked.
                            unsafe { isa.store_floats(weight, weights.add(input * stride + lane)) }
                        },
                    );
                }
            },
        );
    }

    /// Adds the products with one row of floats to the first `sums`.
    pub(super) fn multiply_floats(self, x: &[[f32; SPAN]], sums: &mut [f32]) {
        with_byte_isa!(isa => self.multiply_floats_on(isa.base(), x, sums));
    }

    fn multiply_floats_on<I: ByteIsa>(self, isa: I, x: &[[f32; SPAN]], sums: &mut [f32]) {
        let x = x[..self.spans.len()].as_flattened().as_ptr();
        let sums = sums[..PANEL].as_mut_ptr();
        // SAFETY: `x` has a value for each input of the strip, and `sums` a panel's lanes.
        isa.run(
            #[inline(always)]
            move || unsafe {
                for lane in (0..PANEL).step_by(I::LANES) {
                    let mut partial = [isa.splat_float(0.0); 4];
                    self.for_each_weight(
                        isa,
                        lane,
                        #[inline(always)]
                        |input, byte, weight| {
                            partial[byte] =
                                isa.mul_add(weight, isa.splat_float(*x.add(input)), partial[byte]);
                        },
                    );
                    let mut sum = isa.load_floats(sums.add(lane));
                    for byte in 0..4 {
                        sum = isa.mul_add(partial[byte], isa.splat_float(1.0), sum);
                    }
                    isa.store_floats(sum, sums.add(lane));
                }
            },
        );
    }

    /// Calls `visit` with each input, its place in its step, and its weights from `lane` on.
    #[inline(always)]
    fn for_each_weight<I: ByteIsa>(
        self,
        isa: I,
        lane: usize,
        mut visit: impl FnMut(usize, usize, I::Floats),
    ) {
        assert!(lane + I::LANES <= PANEL);
        for (index, span) in self.spans.iter().enumerate() {
            for half in 0..2 {
                // SAFETY: a group of the scheme, and lanes that have been checked.
                let Factors { scale, min } =
                    unsafe { span.factors(isa, half * (self.groups - 1), lane) };
                for step in half * STEPS / 2..(half + 1) * STEPS / 2 {
                    // SAFETY: likewise.
                    let codes = unsafe { isa.load(span.codes[step].as_ptr().add(4 * lane)) };
                    for byte in 0..I::unrolled(4) {
                        let weight = isa.mul_add(isa.to_floats(isa.byte(codes, byte)), scale, min);
                        visit(index * SPAN + 4 * step + byte, byte, weight);
                    }
                }
            }
        }
    }
}

/// `panel` has a span for each of `room`, from `first` on.
struct Unpacking<'a, I> {
    isa: I,
    panel: *const u8,
    first: usize,
    room: &'a mut [MaybeUninit<Unpacked>],
}

impl<'a, I: ByteIsa> ForScheme for Unpacking<'a, I> {
    type Output = Strip<'a>;

    #[inline(never)]
    fn run<S: Scheme>(self, scheme: S) -> Strip<'a> {
        let Self { isa, panel, first, room } = self;
        let len = room.len();
        let room = room.as_mut_ptr().cast::<Unpacked>();
        // SAFETY: the spans are in range, and so are the lanes in a panel.
        isa.run(
            #[inline(always)]
            move || unsafe {
                let geometry = scheme.geometry();
                for index in 0..len {
                    geometry.prefetch(panel, first + index);
                    let codes = (&raw mut (*room.add(index)).codes).cast::<u8>();
                    let factors = (&raw mut (*room.add(index)).factors).cast::<f32>();
                    for part in 0..PANEL / I::LANES {
                        let lane = part * I::LANES;
                        let at = Lanes::new(isa, geometry, panel, first + index, lane);
                        for step in 0..I::unrolled(STEPS) {
                            isa.store(scheme.codes(at, step), codes.add(step * STEP + 4 * lane));
                        }
                        for group in 0..I::unrolled(S::GROUPS) {
                            let Factors { scale, min } = scheme.factors(at, group);
                            isa.store_floats(scale, factors.add(2 * group * PANEL + lane));
                            isa.store_floats(min, factors.add((2 * group + 1) * PANEL + lane));
                        }
                    }
                }
            },
        );
        // SAFETY: all their codes have been written.
        let spans = unsafe { std::slice::from_raw_parts(room, len) };
        Strip { spans, groups: S::GROUPS, is_narrow: S::IS_NARROW }
    }
}
