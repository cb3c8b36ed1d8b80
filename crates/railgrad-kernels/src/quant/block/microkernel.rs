//! The inner loops of block products, written once for every instruction set and scheme.
//!
//! One row of activations reads the weights straight from memory, and a tile of rows reads a strip in
//! L1. Both take the same steps in the same order, so they give the same bits.
#![expect(clippy::needless_range_loop, reason = "plain ranges unroll, and compile soonest")]

use super::STEPS;
use super::activations::Span;
use super::matrix::BlockMatrix;
use super::schemes::{Factors, ForScheme, Lanes, Scheme};
use super::strip::{Strip, Unpacked};
use crate::quant::tasks::{MAX_PARTS, MAX_ROWS, PANEL};
use crate::simd::bytes::{ByteIsa, with_byte_isa};
use crate::simd::prefetch::Prefetcher;
use std::ops::Range;

/// The places from which one row reads the weights in turns. The hardware prefetches along each, so
/// a core has more reads in flight than in a single sweep.
pub(super) const STREAMS: usize = 4;

/// Adds the products of one row with the `panels` to `sums`. It waits for memory, so it gains nothing
/// from more than the base instruction set.
pub(super) fn multiply_row(
    x: &[Span],
    matrix: &BlockMatrix,
    panels: Range<usize>,
    sums: &mut [f32],
) {
    assert_eq!(x.len(), matrix.spans());
    let sums = sums[..panels.len() * PANEL].as_chunks_mut().0;
    let weights = matrix.bytes_of(panels).as_ptr();
    let panel_bytes = matrix.panel_bytes();
    with_byte_isa!(isa => matrix.encoding.with_scheme(RowProduct { isa: isa.base(), x, weights, panel_bytes, sums }));
}

/// The products of tiles on one instruction set.
pub(super) trait Tiles: Sync {
    /// The rows of a tile.
    fn height(&self) -> usize;

    /// Adds the products of a `tile` with a `strip` to `sums`, whose rows are `stride` apart. It steps
    /// `ahead` once for each span.
    fn multiply(
        &self,
        tile: &[Span],
        strip: Strip,
        sums: &mut [f32],
        stride: usize,
        ahead: &mut Prefetcher,
    );
}

/// Those of the current level.
#[inline]
pub(super) fn tiles() -> &'static dyn Tiles {
    // The proof of an instruction set has no size, so nothing is allocated or leaked.
    with_byte_isa!(isa => Box::leak(Box::new(isa)))
}

impl<I: ByteIsa> Tiles for I {
    fn height(&self) -> usize {
        I::ROWS
    }

    fn multiply(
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
                            geometry.prefetch(start, index);
                            for part in 0..PANEL / I::LANES {
                                let at = Lanes::new(isa, geometry, start, index, part * I::LANES);
                                let place = sums.add(panel * PANEL + part * I::LANES);
                                let mut sums = isa.load_floats(place);
                                for group in 0..I::unrolled(S::GROUPS) {
                                    let mut dots = isa.splat(0);
                                    for step in 0..I::unrolled(STEPS / S::GROUPS) {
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
                    unroll(
                        STEPS / GROUPS,
                        #[inline(always)]
                        |step: usize| {
                            let step = group * STEPS / GROUPS + step;
                            let mut codes = [isa.splat(0); MAX_PARTS];
                            for part in 0..PANEL / I::LANES {
                                codes[part] =
                                    isa.load(span.codes[step].as_ptr().add(4 * part * I::LANES));
                            }
                            for row in 0..I::ROWS {
                                let x = broadcast(isa, &*tile.add(row), step);
                                for part in 0..PANEL / I::LANES {
                                    dots[row][part] = isa.pin(dot(
                                        isa,
                                        IS_NARROW,
                                        dots[row][part],
                                        codes[part],
                                        x,
                                    ));
                                }
                            }
                        },
                    );
                    for row in 0..I::ROWS {
                        let x = &*tile.add(row);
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
                                scale_into(isa, isa.load_floats(place), dots, &factors, x, total);
                            isa.store_floats(sums, place);
                        }
                    }
                }
            }
        },
    );
}

/// Calls `body` with each number below `count`, which is 4 or 8. The compiler would not unroll so
/// long a body by itself.
#[inline(always)]
fn unroll(count: usize, mut body: impl FnMut(usize)) {
    body(0);
    body(1);
    body(2);
    body(3);
    if count == 8 {
        body(4);
        body(5);
        body(6);
        body(7);
    }
}
