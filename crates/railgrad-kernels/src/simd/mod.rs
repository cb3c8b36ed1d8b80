//! Run-time choice of the instruction set, so that each loop is written once.
//!
//! [`vectorize!`](crate::vectorize) compiles a plain loop for each instruction set and leaves the
//! vectorising to the compiler. [`dispatch!`](crate::dispatch) does the same for code that uses
//! explicit [`Vector`]s. Whatever either calls must be `#[inline(always)]`, closures included, or
//! it is compiled for the baseline only.

pub(crate) mod access;
#[cfg(feature = "quant")]
pub(crate) mod bytes;
#[cfg(target_arch = "x86_64")]
mod lockstep;
pub(crate) mod memcpy;
#[cfg(target_arch = "aarch64")]
pub mod neon;
pub mod portable;
pub(crate) mod prefetch;
mod vector;
#[cfg(target_arch = "x86_64")]
pub mod x86;

#[cfg(target_arch = "x86_64")]
pub(crate) use lockstep::Lockstep;
/// Other targets have registers enough to overlap the steps of several vectors by themselves.
#[cfg(not(target_arch = "x86_64"))]
pub(crate) type Lockstep = f32;
#[cfg(feature = "fft")]
pub(crate) use vector::MAX_LANES;
pub use vector::Vector;

use std::fmt;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

/// An instruction set that kernels are compiled for. Prints as `RAILGRAD_SIMD` spells it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum SimdLevel {
    /// No explicit vector instructions. Runs anywhere.
    Scalar,
    /// Any x86-64 CPU.
    Sse2,
    /// Any 64-bit Arm CPU.
    Neon,
    /// AVX2 with FMA and F16C: Haswell, Zen and later.
    Avx2,
    /// AVX-512 F, BW, DQ and VL: Skylake servers, Zen 4 and later.
    Avx512,
}

impl fmt::Display for SimdLevel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// From the narrowest to the widest, in the order of their declaration.
pub(crate) const LEVELS: [SimdLevel; 5] =
    [SimdLevel::Scalar, SimdLevel::Sse2, SimdLevel::Neon, SimdLevel::Avx2, SimdLevel::Avx512];

/// The position in `LEVELS` of a level that the CPU supports; out of range before the first use.
static LEVEL: AtomicU8 = AtomicU8::new(u8::MAX);

/// The instruction set that kernels use: the best that the CPU has, unless the environment variable
/// `RAILGRAD_SIMD` caps it at `scalar`, `sse2`, `neon`, `avx2` or `avx512`.
///
/// # Panics
/// If the variable has any other value.
#[inline]
pub fn simd_level() -> SimdLevel {
    LEVELS.get(usize::from(LEVEL.load(Relaxed))).copied().unwrap_or_else(detect)
}

#[cold]
fn detect() -> SimdLevel {
    let cap = std::env::var("RAILGRAD_SIMD").unwrap_or_default().trim().to_lowercase();
    match LEVELS.into_iter().rfind(|level| cap.is_empty() || level.to_string() == cap) {
        Some(cap) => cap_level(cap),
        None => panic!("RAILGRAD_SIMD must be scalar, sse2, neon, avx2 or avx512, but is {cap:?}"),
    }
}

/// Switches to the best supported level up to `cap`, and says which that is.
pub(crate) fn cap_level(cap: SimdLevel) -> SimdLevel {
    let supported = |level: &SimdLevel| match level {
        #[cfg(target_arch = "x86_64")]
        SimdLevel::Avx512 => x86::Avx512::is_supported(),
        #[cfg(target_arch = "x86_64")]
        SimdLevel::Avx2 => x86::Avx2::is_supported(),
        SimdLevel::Sse2 => cfg!(target_arch = "x86_64"),
        SimdLevel::Neon => cfg!(target_arch = "aarch64"),
        _ => false,
    };
    let level = LEVELS[..=cap as usize].iter().copied().rfind(supported);
    let level = level.unwrap_or(SimdLevel::Scalar);
    LEVEL.store(level as u8, Relaxed);
    level
}

/// An instruction set. A value is the proof that the running CPU has it.
pub trait Isa: Copy + Send + Sync + 'static {
    /// Whether multiplying and adding is one instruction.
    const FMA: bool;
    /// The number of vector registers.
    const REGISTERS: usize;
    /// A register of `f32`.
    type F32: Vector<Self, f32>;
    /// A register of `f64`.
    type F64: Vector<Self, f64>;

    /// Runs `body`, and all that is inlined into it, compiled for this instruction set.
    #[inline(always)]
    fn run<R>(self, body: impl FnOnce() -> R) -> R {
        body()
    }

    /// As [`Isa::run`], for a loop that writes `out`. Only a function's own argument tells the
    /// compiler that those writes change nothing else, such as what a closure has captured; without
    /// that it loads such values again for each element, and does not vectorise.
    #[inline(never)]
    fn run_on<T>(self, out: &mut [T], body: impl FnOnce(&mut [T])) {
        body(out)
    }

    /// [`Isa::FMA`], for a value.
    #[inline(always)]
    fn has_fma(self) -> bool {
        Self::FMA
    }
}

/// `array::from_fn` for inner loops: that is not always inlined, and is slow to compile. `any` is
/// any value.
#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "plain ranges unroll, and compile soonest")]
pub(crate) fn lanewise<T: Copy, const LEN: usize>(any: T, of: impl Fn(usize) -> T) -> [T; LEN] {
    let mut lanes = [any; LEN];
    for lane in 0..LEN {
        lanes[lane] = of(lane);
    }
    lanes
}

/// `index`, with its origin hidden from the compiler, which then neither rewrites it nor unrolls
/// a loop that counts with it.
#[inline(always)]
pub(crate) fn opaque(index: usize) -> usize {
    #[cfg(all(target_arch = "x86_64", not(miri)))]
    // SAFETY: there is no instruction.
    let index = unsafe {
        let mut index = index;
        std::arch::asm!("/* {} */", inout(reg) index, options(pure, nomem, nostack, preserves_flags));
        index
    };
    index
}

/// The proof of the current level, for the two macros to match on.
#[doc(hidden)]
pub enum Active {
    Scalar(portable::Portable),
    #[cfg(target_arch = "x86_64")]
    Sse2(x86::Sse2),
    #[cfg(target_arch = "x86_64")]
    Avx2(x86::Avx2),
    #[cfg(target_arch = "x86_64")]
    Avx512(x86::Avx512),
    #[cfg(target_arch = "aarch64")]
    Neon(neon::Neon),
}

impl Active {
    #[inline(always)]
    pub fn get() -> Self {
        match simd_level() {
            #[cfg(target_arch = "x86_64")]
            SimdLevel::Avx512 => Self::Avx512(x86::Avx512(())),
            #[cfg(target_arch = "x86_64")]
            SimdLevel::Avx2 => Self::Avx2(x86::Avx2(())),
            #[cfg(target_arch = "x86_64")]
            SimdLevel::Sse2 => Self::Sse2(x86::Sse2),
            #[cfg(target_arch = "aarch64")]
            SimdLevel::Neon => Self::Neon(neon::Neon),
            _ => Self::Scalar(portable::Portable),
        }
    }

    /// The same, with AVX2 standing for AVX-512, which includes it.
    #[inline(always)]
    pub fn narrowed(self) -> Self {
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::Avx512(_) => Self::Avx2(x86::Avx2(())),
            _ => self,
        }
    }
}

/// Evaluates `body` compiled for the current level, with the name before `=>` bound to its [`Isa`].
///
/// `body` is a `move` closure. Behind a reference, a length or a pointer would be read again after
/// every store, and no loop would vectorise. Reborrow a `&mut` that is still needed afterwards.
#[macro_export]
macro_rules! dispatch {
    ($isa:ident => $body:expr) => {
        match $crate::simd::Active::get() {
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Active::Avx512($isa) => $crate::dispatch!(@run $isa, $body),
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Active::Avx2($isa) => $crate::dispatch!(@run $isa, $body),
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Active::Sse2($isa) => $crate::dispatch!(@run $isa, $body),
            #[cfg(target_arch = "aarch64")]
            $crate::simd::Active::Neon($isa) => $crate::dispatch!(@run $isa, $body),
            $crate::simd::Active::Scalar($isa) => $crate::dispatch!(@run $isa, $body),
        }
    };
    (@run $isa:ident, $body:expr) => {
        $crate::simd::Isa::run($isa, #[inline(always)] move || $body)
    };
}

/// As [`dispatch!`], for loops without explicit vectors. They are the same code at the scalar level
/// and at the target's baseline, so those two share one copy.
///
/// A name before `=>` is bound to an [`Isa`] that only tells whether the level fuses. Each copy of
/// `body` in the expansion adds to the build time, so there are two with a name and one without.
///
/// After `if BUSY,` with a constant that is false, only the baseline is compiled. That is for loops
/// that are too seldom run to repay more, and give the same bits at every level.
#[macro_export]
macro_rules! vectorize {
    (if $is_busy:ident, $body:expr) => {
        $crate::simd::vectorized::<$is_busy, _>(#[inline(always)] move || $body)
    };
    ($isa:ident => $body:expr) => {
        match $crate::simd::Active::get().narrowed() {
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Active::Avx2($isa) => $isa.run_widest(#[inline(always)] move || $body),
            _ => {
                #[cfg(target_arch = "aarch64")]
                let $isa = $crate::simd::neon::Neon;
                #[cfg(not(target_arch = "aarch64"))]
                let $isa = $crate::simd::portable::Portable;
                $crate::dispatch!(@run $isa, $body)
            }
        }
    };
    ($body:expr) => {
        $crate::simd::vectorized::<true, _>(#[inline(always)] move || $body)
    };
}

/// Runs `body` compiled for the current level if it is `BUSY`, and else for the baseline.
#[doc(hidden)]
#[inline(always)]
pub fn vectorized<const BUSY: bool, R>(body: impl FnOnce() -> R) -> R {
    #[cfg(target_arch = "x86_64")]
    if const { BUSY } {
        match Active::get() {
            Active::Avx512(isa) => return isa.run(body),
            Active::Avx2(isa) => return isa.run(body),
            _ => {}
        }
    }
    body()
}

/// The same with [`Isa::run_on`].
#[inline(always)]
pub(crate) fn vectorized_on<const BUSY: bool, T>(out: &mut [T], body: impl FnOnce(&mut [T])) {
    match Active::get() {
        #[cfg(target_arch = "x86_64")]
        Active::Avx512(isa) if const { BUSY } => isa.run_on(out, body),
        #[cfg(target_arch = "x86_64")]
        Active::Avx2(isa) if const { BUSY } => isa.run_on(out, body),
        _ => portable::Portable.run_on(out, body),
    }
}
