//! The inner loops of block products, written once for every instruction set and scheme.
//!
//! One row of activations reads the weights straight from memory. More rows share a panel that has
//! been unpacked to bytes in L1. Both take the same steps in the same order, so they give the same bits.
#![expect(clippy::needless_range_loop, reason = "plain ranges unroll, and compile soonest")]

use super::activations::Span;
use super::matrix::BlockMatrix;
use super::schemes::{Factors, ForScheme, Lanes, Scheme};
use super::{SPAN, STEPS};
use crate::quant::tasks::{MAX_PARTS, MAX_ROWS, PANEL, STEP};
use crate::simd::bytes::{ByteIsa, with_byte_isa};
use crate::simd::prefetch::{Prefetcher, prefetch_bytes};
use std::mem::MaybeUninit;
use std::ops::Range;

/// The places from which one row reads the weights in turns. The hardware prefetches along each, so
/// a core has more reads in flight than in a single sweep.
pub(super) const STREAMS: usize = 4;

/// The bytes by which each stream is prefetched. More would be evicted before their use.
const PREFETCH_DISTANCE: usize = 1024;

/// A span of a panel, with a byte for each code. Only the scheme's groups have factors.
#[repr(C, align(64))]
pub(super) struct Unpacked {
    codes: [[u8; STEP]; STEPS],
    /// The scales and the minimums of each group.
    factors: MaybeUninit<[[[f32; PANEL]; 2]; 2]>,
}

/// Spans of a panel that have been unpacked, and what their scheme says of them.
#[derive(Clone, Copy)]
pub(super) struct Strip<'a> {
    spans: &'a [Unpacked],
    groups: usize,
    is_narrow: bool,
}

/// The inner loops of one instruction set. What one set has unpacked, only the same set can read.
pub(super) trait Kernels: Sync {
    /// The rows of a tile.
    fn height(&self) -> usize;

    /// Adds the products of one row with the `panels` to `sums`.
    fn multiply_row(
        &self,
        x: &[Span],
        matrix: &BlockMatrix,
        panels: Range<usize>,
        sums: &mut [f32],
    );

    fn unpack<'a>(
        &self,
        matrix: &BlockMatrix,
        panel: usize,
        spans: Range<usize>,
        room: &'a mut [MaybeUninit<Unpacked>],
    ) -> Strip<'a>;

    /// Adds the products of a `tile` with a `strip` to `sums`, whose rows are `stride` apart. It steps
    /// `ahead` once for each span.
    fn multiply_tile(
        &self,
        tile: &[Span],
        strip: Strip,
        sums: &mut [f32],
        stride: usize,
        ahead: &mut Prefetcher,
    );

    /// Writes the weights of a `strip`, with a row for each input. Those are `stride` apart.
    fn dequantize(&self, strip: Strip, weights: &mut [MaybeUninit<f32>], stride: usize);

    /// Adds the products of one row of floats with a `strip` to the first `sums`.
    fn multiply_floats(&self, x: &[[f32; SPAN]], strip: Strip, sums: &mut [f32]);
}

/// The kernels of the current level.
#[inline]
pub(super) fn current() -> &'static dyn Kernels {
    // The proof of an instruction set has no size, so nothing is allocated or leaked.
    with_byte_isa!(isa => Box::leak(Box::new(isa)))
}

impl<I: ByteIsa> Kernels for I {
    fn height(&self) -> usize {
        I::ROWS
    }

    fn multiply_row(
        &self,
        x: &[Span],
        matrix: &BlockMatrix,
        panels: Range<usize>,
        sums: &mut [f32],
    ) {
        assert_eq!(x.len(), matrix.spans());
        let sums = sums[..panels.len() * PANEL].as_chunks_mut().0;
        let weights = matrix.bytes_of(panels).as_ptr();
        let panel_bytes = matrix.panel_bytes();
        matrix.encoding.with_scheme(RowProduct { isa: *self, x, weights, panel_bytes, sums });
    }

    fn unpack<'a>(
        &self,
        matrix: &BlockMatrix,
        panel: usize,
        spans: Range<usize>,
        room: &'a mut [MaybeUninit<Unpacked>],
    ) -> Strip<'a> {
        assert!(spans.end <= matrix.spans());
        let panel = matrix.bytes_of(panel..panel + 1).as_ptr();
        let room = &mut room[..spans.len()];
        matrix.encoding.with_scheme(Unpacking { isa: *self, panel, first: spans.start, room })
    }

    fn multiply_tile(
        &self,
        tile: &[Span],
        strip: Strip,
        sums: &mut [f32],
        stride: usize,
        ahead: &mut Prefetcher,
    ) {
        let kernel = match (strip.groups, strip.is_narrow) {
            (1, true) if const { !I::HAS_DOT } => multiply_tile::<I, 1, true>,
            (_, true) if const { !I::HAS_DOT } => multiply_tile::<I, 2, true>,
            (1, _) => multiply_tile::<I, 1, false>,
            (_, _) => multiply_tile::<I, 2, false>,
        };
        let tile = &tile[..strip.spans.len() * I::ROWS];
        let sums = &mut sums[..(I::ROWS - 1) * stride + PANEL];
        // SAFETY: the lengths have been checked, and the kernel is the one for the strip.
        unsafe { kernel(*self, tile.as_ptr(), strip.spans, sums.as_mut_ptr(), stride, ahead) }
    }

    fn dequantize(&self, strip: Strip, weights: &mut [MaybeUninit<f32>], stride: usize) {
        let isa = *self;
        assert!(strip.spans.len() * SPAN * stride + PANEL <= weights.len() + stride);
        let weights = weights.as_mut_ptr().cast::<f32>();
        isa.run(
            #[inline(always)]
            move || {
                for lane in (0..PANEL).step_by(I::LANES) {
                    strip.for_each_weight(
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

    fn multiply_floats(&self, x: &[[f32; SPAN]], strip: Strip, sums: &mut [f32]) {
        let isa = *self;
        let x = x[..strip.spans.len()].as_flattened().as_ptr();
        let sums = sums[..PANEL].as_mut_ptr();
        // SAFETY: `x` has a value for each input of the strip, and `sums` a panel's lanes.
        isa.run(
            #[inline(always)]
            move || unsafe {
                for lane in (0..PANEL).step_by(I::LANES) {
                    let mut partial = [isa.splat_float(0.0); 4];
                    strip.for_each_weight(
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
}

impl Unpacked {
    /// # Safety
    /// The scheme has that `group`, and the panel a register's lanes from `lane` on.
    #[inline(always)]
    unsafe fn factors<I: ByteIsa>(&self, isa: I, group: usize, lane: usize) -> Factors<I> {
        // SAFETY: the caller's promise.
        unsafe {
            let scale = self.factors.as_ptr().cast::<f32>().add(2 * PANEL * group + lane);
            Factors { scale: isa.load_floats(scale), min: isa.load_floats(scale.add(PANEL)) }
        }
    }
}

impl Strip<'_> {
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
                    for byte in 0..4 {
                        let weight = isa.mul_add(isa.to_floats(isa.byte(codes, byte)), scale, min);
                        visit(index * SPAN + 4 * step + byte, byte, weight);
                    }
                }
            }
        }
    }
}

/// Adds a `step` of `codes` times `x` to the `dots` of a group.
#[inline(always)]
fn dot<I: ByteIsa>(
    isa: I,
    is_narrow: bool,
    dots: I::Words,
    codes: I::Words,
    x: I::Words,
) -> I::Words {
    if is_narrow { isa.dot_narrow(dots, codes, x) } else { isa.dot(dots, codes, x) }
}

/// The four codes of a `step` in every lane.
#[inline(always)]
fn broadcast<I: ByteIsa>(isa: I, x: &Span, step: usize) -> I::Words {
    // SAFETY: a word of the codes.
    isa.splat(unsafe { x.codes[4 * step..][..4].as_ptr().cast::<i32>().read_unaligned() })
}

/// Adds what the `dots` of a group stand for to `sums`. Its activations sum to `total`.
#[inline(always)]
fn scale_into<I: ByteIsa>(
    isa: I,
    sums: I::Floats,
    dots: I::Words,
    factors: &Factors<I>,
    x: &Span,
    total: f32,
) -> I::Floats {
    let sums = isa.mul_add(factors.min, isa.splat_float(total), sums);
    isa.mul_add(isa.to_floats(dots), isa.mul(factors.scale, isa.splat_float(x.scale)), sums)
}

/// `weights` has a panel for each of `sums`, and each has a span for each of `x`.
struct RowProduct<'a, I> {
    isa: I,
    x: &'a [Span],
    weights: *const u8,
    panel_bytes: usize,
    sums: &'a mut [[f32; PANEL]],
}

impl<I: ByteIsa> ForScheme for RowProduct<'_, I> {
    type Output = ();

    #[inline(never)]
    fn run<S: Scheme>(self, scheme: S) {
        let Self { isa, x, weights, panel_bytes, sums } = self;
        let panels = sums.len();
        let sums = sums.as_mut_ptr().cast::<f32>();
        let stream_len = panels.div_ceil(STREAMS);
        // SAFETY: the panels and spans are in range, and so are the lanes in a panel.
        isa.run(
            #[inline(always)]
            move || unsafe {
                let geometry = scheme.geometry();
                for first in 0..stream_len {
                    for index in 0..x.len() {
                        let x = &x[index];
                        let mut panel = first;
                        while panel < panels {
                            let start = weights.add(panel * panel_bytes);
                            let ahead = index * geometry.span_bytes() + PREFETCH_DISTANCE;
                            prefetch_bytes(start.wrapping_add(ahead), geometry.span_bytes());
                            for part in 0..PANEL / I::LANES {
                                let at = Lanes::new(isa, geometry, start, index, part * I::LANES);
                                let place = sums.add(panel * PANEL + part * I::LANES);
                                let mut sums = isa.load_floats(place);
                                for group in 0..S::GROUPS {
                                    let mut dots = isa.splat(0);
                                    for step in 0..STEPS / S::GROUPS {
                                        let step = group * STEPS / S::GROUPS + step;
                                        let codes = scheme.codes(at, step);
                                        dots = dot(
                                            isa,
                                            S::IS_NARROW,
                                            dots,
                                            codes,
                                            broadcast(isa, x, step),
                                        );
                                    }
                                    let dots = if S::IS_NARROW { isa.widen(dots) } else { dots };
                                    let total =
                                        if S::GROUPS == 1 { x.sum } else { x.half_sums[group] };
                                    sums = scale_into(
                                        isa,
                                        sums,
                                        dots,
                                        &scheme.factors(at, group),
                                        x,
                                        total,
                                    );
                                }
                                isa.store_floats(sums, place);
                            }
                            panel += stream_len;
                        }
                    }
                }
            },
        );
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
                    let ahead = (first + index) * geometry.span_bytes() + PREFETCH_DISTANCE;
                    prefetch_bytes(panel.wrapping_add(ahead), geometry.span_bytes());
                    let codes = (&raw mut (*room.add(index)).codes).cast::<u8>();
                    let factors = (&raw mut (*room.add(index)).factors).cast::<f32>();
                    for part in 0..PANEL / I::LANES {
                        let lane = part * I::LANES;
                        let at = Lanes::new(isa, geometry, panel, first + index, lane);
                        for step in 0..STEPS {
                            isa.store(scheme.codes(at, step), codes.add(step * STEP + 4 * lane));
                        }
                        for group in 0..S::GROUPS {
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

/// # Safety
/// `tile` has [`ByteIsa::ROWS`] rows for each of the `spans`, which are of such a scheme, and `sums`
/// has a panel's lanes for each row.
unsafe fn multiply_tile<I: ByteIsa, const GROUPS: usize, const IS_NARROW: bool>(
    isa: I,
    tile: *const Span,
    spans: &[Unpacked],
    sums: *mut f32,
    stride: usize,
    ahead: &mut Prefetcher,
) {
    const { assert!(I::ROWS <= MAX_ROWS && PANEL / I::LANES <= MAX_PARTS) };
    // SAFETY: the caller's promise.
    isa.run(
        #[inline(always)]
        move || unsafe {
            for (index, span) in spans.iter().enumerate() {
                ahead.step();
                let tile = tile.add(index * I::ROWS);
                for group in 0..GROUPS {
                    let mut dots = [[isa.splat(0); MAX_PARTS]; MAX_ROWS];
                    for step in 0..STEPS / GROUPS {
                        let step = group * STEPS / GROUPS + step;
                        let mut codes = [isa.splat(0); MAX_PARTS];
                        for part in 0..PANEL / I::LANES {
                            codes[part] =
                                isa.load(span.codes[step].as_ptr().add(4 * part * I::LANES));
                        }
                        for row in 0..I::ROWS {
                            let x = broadcast(isa, &*tile.add(row), step);
                            for part in 0..PANEL / I::LANES {
                                dots[row][part] =
                                    isa.pin(dot(isa, IS_NARROW, dots[row][part], codes[part], x));
                            }
                        }
                    }
                    for row in 0..I::ROWS {
                        let x = *tile.add(row);
                        let total = if GROUPS == 1 { x.sum } else { x.half_sums[group] };
                        for part in 0..PANEL / I::LANES {
                            let factors = span.factors(isa, group, part * I::LANES);
                            let dots = if IS_NARROW {
                                isa.widen(dots[row][part])
                            } else {
                                dots[row][part]
                            };
                            let place = sums.add(row * stride + part * I::LANES);
                            let sums =
                                scale_into(isa, isa.load_floats(place), dots, &factors, &x, total);
                            isa.store_floats(sums, place);
                        }
                    }
                }
            }
        },
    );
}
