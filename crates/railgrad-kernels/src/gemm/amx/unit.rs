//! The matrix unit itself: whether it may be used, and its instructions.
//!
//! It is in assembly because the intrinsics are not stable.

use crate::simd::Active;
use crate::simd::x86::{Avx512, F32x16};
use std::arch::asm;
use std::arch::x86_64::__cpuid_count;
use std::marker::PhantomData;
use std::sync::OnceLock;

/// The rows of a tile, and the words of 32 bits in each.
pub(super) const SIDE: usize = 16;

/// The rows of A, and the columns of B, that are multiplied at once: MR and NR, of two tiles each.
pub(super) const STRIP: usize = 2 * SIDE;

/// The K in a tile.
pub(super) const TILE_K: usize = 2 * SIDE;

/// One of the unit's eight registers, in memory. A word is a sum, or a pair along K.
pub(super) type Tile = [F32x16; SIDE];

/// The proof that the level is AVX-512, and that this process may multiply tiles of `bf16`.
#[derive(Clone, Copy)]
pub(super) struct Unit {
    pub(super) isa: Avx512,
}

/// Set when the unit is first asked for at the AVX-512 level.
static UNIT: OnceLock<Option<Unit>> = OnceLock::new();

impl Unit {
    /// The unit, if it may be used at the current level.
    pub(super) fn get() -> Option<Self> {
        let Active::Avx512(isa) = Active::get() else { return None };
        *UNIT.get_or_init(|| (is_present() && is_granted()).then_some(Self { isa }))
    }

    /// The unit that [`Unit::get`] has given before.
    pub(super) fn granted() -> Self {
        UNIT.get().copied().flatten().expect("AMX is chosen only where it is usable")
    }

    /// Sets up the tiles of this thread.
    pub(super) fn start(self) -> Running {
        /// Palette 1, with eight tiles of the full size.
        const SETTINGS: [u8; 64] = {
            let mut bytes = [0; 64];
            let mut tile = 0;
            bytes[0] = 1;
            while tile < 8 {
                bytes[16 + 2 * tile] = 4 * SIDE as u8;
                bytes[48 + tile] = SIDE as u8;
                tile += 1;
            }
            bytes
        };
        // SAFETY: `self` proves the instruction, and the compiler keeps nothing in tiles.
        unsafe { asm!("ldtilecfg [{}]", in(reg) &SETTINGS, options(readonly, nostack)) };
        Running(PhantomData)
    }
}

fn is_present() -> bool {
    const TILES_AND_BF16: u32 = 1 << 24 | 1 << 22;
    is_x86_feature_detected!("avx512bf16")
        && __cpuid_count(7, 0).edx & TILES_AND_BF16 == TILES_AND_BF16
}

/// Linux wants to be asked, since tiles add 8 kB to each signal frame. It refuses if it is too old,
/// or if a thread's signal stack is too small. Other systems are not asked.
fn is_granted() -> bool {
    #[cfg(target_os = "linux")]
    {
        const ARCH_REQ_XCOMP_PERM: libc::c_long = 0x1023;
        const XFEATURE_XTILEDATA: libc::c_long = 18;
        // SAFETY: this system call touches no memory of ours.
        unsafe { libc::syscall(libc::SYS_arch_prctl, ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA) == 0 }
    }
    #[cfg(not(target_os = "linux"))]
    false
}

/// The unit, while this thread has it set up. Afterwards its state no longer burdens a switch of threads.
pub(super) struct Running(PhantomData<*mut ()>);

impl Running {
    /// Sets the four tiles of sums to zero.
    #[inline(always)]
    pub(super) fn clear(&self) {
        // SAFETY: as for `start`.
        unsafe {
            asm!(
                "tilezero tmm0",
                "tilezero tmm1",
                "tilezero tmm2",
                "tilezero tmm3",
                options(nomem, nostack)
            )
        };
    }

    /// Adds `a[i] · b[j]` to the sums `[i][j]`. `b` is loaded with a streaming hint, so that `a` stays in L1.
    #[inline(always)]
    pub(super) fn multiply(&self, a: &[Tile; 2], b: &[Tile; 2]) {
        // SAFETY: as for `start`, and it reads just those four tiles.
        unsafe {
            asm!(
                "tileloadd tmm4, [{a} + {row}]",
                "tileloaddt1 tmm6, [{b} + {row}]",
                "tdpbf16ps tmm0, tmm4, tmm6",
                "tileloaddt1 tmm7, [{b} + {row} + 1024]",
                "tdpbf16ps tmm1, tmm4, tmm7",
                "tileloadd tmm5, [{a} + {row} + 1024]",
                "tdpbf16ps tmm2, tmm5, tmm6",
                "tdpbf16ps tmm3, tmm5, tmm7",
                a = in(reg) a, b = in(reg) b, row = in(reg) 4 * SIDE, options(readonly, nostack),
            );
        }
    }

    /// Copies the sums to memory.
    #[inline(always)]
    pub(super) fn store(&self, sums: &mut [[Tile; 2]; 2]) {
        // SAFETY: as for `start`, and it writes just those four tiles.
        unsafe {
            asm!(
                "tilestored [{sums} + {row}], tmm0",
                "tilestored [{sums} + {row} + 1024], tmm1",
                "tilestored [{sums} + {row} + 2048], tmm2",
                "tilestored [{sums} + {row} + 3072], tmm3",
                sums = in(reg) sums, row = in(reg) 4 * SIDE, options(nostack),
            );
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // SAFETY: as for `start`.
        unsafe { asm!("tilerelease", options(nomem, nostack)) };
    }
}
