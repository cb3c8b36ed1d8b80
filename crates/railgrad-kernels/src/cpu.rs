//! What is quickest on this CPU: one [`Tuning`] value, which tests can swap.
//!
//! A tuning chooses among paths that give the same bits, except where a field says otherwise. The
//! instruction set is chosen apart from it, in [`simd`](crate::simd).

use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

/// The choices that differ between families of CPUs.
#[derive(Debug)]
pub(crate) struct Tuning {
    /// How many bytes ahead an element-wise loop prefetches its output; 0 leaves it to the hardware.
    /// A line is read before it is written, and stores wait for theirs nearly one by one.
    pub output_prefetch: usize,
    /// The fewest bytes of an output that gets non-temporal stores. A smaller one may
    /// still be in the last-level cache when the next op wants it.
    pub non_temporal_from: usize,
    /// The same for a kernel that stores straight from its registers, and so pays less for them.
    pub direct_non_temporal_from: usize,
    /// Whether a long run is read from four places in turns. The hardware prefetches along each, so
    /// one core has more reads in flight than in a single sweep.
    pub interleaves_streams: bool,
    /// Whether a matrix-vector product reads many rows of the matrix at once, for the same reason.
    pub wide_gemv: bool,
    /// Whether a matrix-vector product on AVX2 prefetches only a short way ahead.
    pub near_gemv_prefetch: bool,
    /// Whether `avx512bf16` multiplies a pair of `bf16` as quickly as one `f32`. Its sums differ in
    /// their last bits.
    #[cfg_attr(
        not(target_arch = "x86_64"),
        expect(dead_code, reason = "only x86-64 has the unit")
    )]
    pub quick_bf16_pairs: bool,
}

/// Other targets have no non-temporal stores here.
const fn on_x86(bytes: usize) -> usize {
    if cfg!(target_arch = "x86_64") { bytes } else { usize::MAX }
}

/// Intel's CPUs, and whatever is not known.
const GENERIC: Tuning = Tuning {
    output_prefetch: 1024,
    non_temporal_from: on_x86(12 << 20),
    direct_non_temporal_from: on_x86(12 << 20),
    interleaves_streams: true,
    wide_gemv: true,
    near_gemv_prefetch: false,
    quick_bf16_pairs: false,
};

/// AMD's CPUs up to Zen 3.
const ZEN: Tuning = Tuning {
    output_prefetch: 2048,
    non_temporal_from: on_x86(24 << 20),
    direct_non_temporal_from: on_x86(12 << 20),
    interleaves_streams: false,
    wide_gemv: false,
    near_gemv_prefetch: true,
    quick_bf16_pairs: true,
};

/// From Zen 4 on, the cores fetch an output's lines by themselves, and are slowed by being asked.
const ZEN_4: Tuning = Tuning { output_prefetch: 0, ..ZEN };

/// No real CPU: it lets tests reach the non-temporal stores with small arrays.
const TINY_CACHE: Tuning = Tuning { non_temporal_from: 1, direct_non_temporal_from: 1, ..GENERIC };

pub(crate) const TUNINGS: [Tuning; 4] = [GENERIC, ZEN, ZEN_4, TINY_CACHE];

/// The position in [`TUNINGS`] of the one in use; out of range before the first use.
static CURRENT: AtomicU8 = AtomicU8::new(u8::MAX);

/// The tuning in use.
#[inline]
pub(crate) fn tuning() -> &'static Tuning {
    const ALL: &[Tuning] = &TUNINGS;
    ALL.get(usize::from(CURRENT.load(Relaxed))).unwrap_or_else(|| &ALL[swap(detected())])
}

/// Puts the tuning at `position` of [`TUNINGS`] in use, and gives that position back.
#[cold]
pub(crate) fn swap(position: usize) -> usize {
    CURRENT.store(position as u8, Relaxed);
    position
}

/// The position in [`TUNINGS`] of this CPU's own.
#[cold]
pub(crate) fn detected() -> usize {
    // Only AMD's CPUs have SSE4a.
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("sse4a") {
        return 1 + usize::from(is_x86_feature_detected!("avx512f"));
    }
    0
}
