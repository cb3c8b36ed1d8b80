//! Turns a function of single elements into a loop over a tile, for `f32`, `f64` and each SIMD level.

use super::program::Stage;
use crate::number::{Float, Real};
use crate::simd::prefetch::prefetch_bytes;
use crate::simd::{Isa, lanewise};
use crate::strided::GROUP;
use crate::vectorize;
use std::mem::MaybeUninit;

/// The operands whose next tile a costly loop prefetches, since it leaves the memory idle. More
/// would wait for each other.
pub(super) const PREFETCHED: usize = 3;

/// Steps of an instruction or two each, from `N` values to `M`.
pub trait Segment<const N: usize, const M: usize> {
    /// The results for one element. It is `#[inline(always)]`, and does not branch.
    fn of<T: Float>(x: [T; N]) -> [T; M];
}

/// A function of many steps, with the methods of a [`Formula`](crate::strided::Formula).
pub(super) trait Costly<const N: usize, const M: usize> {
    fn of<T: Float>(isa: impl Isa, x: [T; N]) -> [T; M];

    #[inline(always)]
    fn is_ordinary<T: Float>(_: impl Isa, _: [T; N]) -> bool {
        true
    }

    #[inline(always)]
    fn of_any<T: Float>(isa: impl Isa, x: [T; N]) -> [T; M] {
        Self::of(isa, x)
    }
}

/// A costly function of one value that suits any `Real`, and so can run in lockstep.
pub(super) trait Busy {
    fn of<T: Real>(isa: impl Isa, x: T) -> T;
}

impl<F: Busy> Costly<1, 1> for F {
    #[inline(always)]
    fn of<T: Float>(isa: impl Isa, [x]: [T; 1]) -> [T; 1] {
        [<F as Busy>::of(isa, x)]
    }
}

/// What a loop is given: its stage, and `len` contiguous elements in each slot, at least a group.
pub(super) struct Call<'a> {
    pub stage: &'a Stage,
    pub slots: &'a [*mut u8],
    pub len: usize,
    pub ahead: [*const u8; PREFETCHED],
}

/// The compiled loops of one function.
pub struct Loop {
    pub(super) reads: usize,
    pub(super) writes: usize,
    pub(super) is_costly: bool,
    pub(super) single: unsafe fn(&Call),
    pub(super) double: unsafe fn(&Call),
}

impl Loop {
    /// The loops of `S`, which are compiled in the crate that asks for them.
    pub const fn of<S: Segment<N, M>, const N: usize, const M: usize>() -> Self {
        Self {
            reads: N,
            writes: M,
            is_costly: false,
            single: segment::<S, f32, N, M>,
            double: segment::<S, f64, N, M>,
        }
    }

    pub(super) const fn costly<F: Costly<N, M>, const N: usize, const M: usize>() -> Self {
        Self {
            reads: N,
            writes: M,
            is_costly: true,
            single: costly::<F, f32, N, M>,
            double: costly::<F, f64, N, M>,
        }
    }

    pub(super) const fn busy<F: Busy>() -> Self {
        Self { single: in_lockstep::<F>, ..Self::costly::<F, 1, 1>() }
    }
}

/// Prefetches `len` elements of each of the next tiles, from the one `at` that place.
#[inline(always)]
fn prefetch<T>(ahead: [*const u8; PREFETCHED], at: usize, len: usize) {
    for start in ahead {
        prefetch_bytes(start.wrapping_add(at * size_of::<T>()), len * size_of::<T>());
    }
}

/// The results of one group.
type Results<T, const M: usize> = [[MaybeUninit<T>; GROUP]; M];

/// The memory of a call's arguments and results.
#[derive(Clone, Copy)]
struct Runs<T, const N: usize, const M: usize> {
    from: [*const T; N],
    to: [*mut T; M],
    len: usize,
}

#[expect(clippy::needless_range_loop, reason = "plain ranges unroll, and compile soonest")]
impl<T: Float, const N: usize, const M: usize> Runs<T, N, M> {
    #[inline(always)]
    fn new(&Call { stage, slots, len, .. }: &Call) -> Self {
        let mut runs = Self { from: [std::ptr::null(); N], to: [std::ptr::null_mut(); M], len };
        for i in 0..N {
            runs.from[i] = slots[usize::from(stage.reads[i])].cast();
        }
        for i in 0..M {
            runs.to[i] = slots[usize::from(stage.writes[i])].cast();
        }
        runs
    }

    /// Sets `results` to `f` of the group that starts `at` that element.
    ///
    /// # Safety
    /// The group lies inside the runs, and the arguments have values.
    #[inline(always)]
    unsafe fn compute(
        &self,
        at: usize,
        results: &mut Results<T, M>,
        mut f: impl FnMut([T; N]) -> [T; M],
    ) {
        for lane in 0..GROUP {
            let values = f(lanewise(
                T::ZERO,
                // SAFETY: the caller's promise.
                #[inline(always)]
                |i| unsafe { self.from[i].add(at + lane).read() },
            ));
            for i in 0..M {
                results[i][lane].write(values[i]);
            }
        }
    }

    /// Stores the results of each group. The last overlaps the one before it, so no loop has a tail.
    ///
    /// # Safety
    /// The runs are valid and at least a group long, and `compute` writes all of its results.
    #[inline(always)]
    unsafe fn write(&self, compute: impl Fn(usize, &mut Results<T, M>)) {
        let last = self.len - GROUP;
        let mut at = 0;
        loop {
            let mut results = [[MaybeUninit::uninit(); GROUP]; M];
            compute(at, &mut results);
            for i in 0..M {
                // SAFETY: the group lies inside the run.
                unsafe { self.to[i].add(at).cast::<[MaybeUninit<T>; GROUP]>().write(results[i]) };
            }
            if at == last {
                return;
            }
            at = last.min(at + GROUP);
        }
    }
}

/// # Safety
/// The stage's slots are valid for `len` elements of `T`, and those that it reads have values.
unsafe fn segment<S: Segment<N, M>, T: Float, const N: usize, const M: usize>(call: &Call) {
    let runs = Runs::<T, N, M>::new(call);
    // SAFETY: the caller's promise.
    unsafe {
        vectorize!(runs.write(
            #[inline(always)]
            |at, results| runs.compute(
                at,
                results,
                #[inline(always)]
                |x| S::of(x)
            )
        ))
    }
}

/// Computes each group as if it were ordinary, and again unless all of it was.
///
/// # Safety
/// As for [`segment`].
unsafe fn costly<F: Costly<N, M>, T: Float, const N: usize, const M: usize>(call: &Call) {
    let runs = Runs::<T, N, M>::new(call);
    let ahead = call.ahead;
    // SAFETY: the caller's promise.
    unsafe {
        vectorize!(isa => runs.write(#[inline(always)] |at, results| {
            prefetch::<T>(ahead, at, GROUP);
            let mut all_ordinary = true;
            runs.compute(at, results, #[inline(always)] |x| {
                all_ordinary &= F::is_ordinary(isa, x);
                F::of(isa, x)
            });
            if !all_ordinary {
                runs.compute(at, results, #[inline(always)] |x| F::of_any(isa, x));
            }
        }))
    }
}

/// As [`costly`] for `f32`, with `Lockstep` vectors where the level has them and the tile holds one.
///
/// # Safety
/// As for [`segment`].
unsafe fn in_lockstep<F: Busy>(call: &Call) {
    #[cfg(target_arch = "x86_64")]
    {
        use crate::simd::{Active, Lockstep, Vector};

        if let Active::Avx2(isa) = Active::get()
            && let Some(last) = call.len.checked_sub(Lockstep::LANES)
        {
            let Runs { from: [from], to: [to], len } = Runs::<f32, 1, 1>::new(call);
            let ahead = call.ahead;
            return crate::dispatch!(@run isa, for vector in 0..len.div_ceil(Lockstep::LANES) {
                let at = last.min(vector * Lockstep::LANES);
                prefetch::<f32>(ahead, at, Lockstep::LANES);
                // SAFETY: the caller's promise; the vector lies inside both runs.
                unsafe { <F as Busy>::of(isa, Lockstep::load(isa, from.add(at))).store(to.add(at)) };
            });
        }
    }
    // SAFETY: the caller's promise.
    unsafe { costly::<F, f32, 1, 1>(call) }
}
