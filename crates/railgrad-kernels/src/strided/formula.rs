//! Long functions of floats as element-wise loops: with a shortcut for ordinary arguments, or on
//! several registers in lockstep.

use super::group::{GROUP, Group, Groups, computing_groups, write_groups};
use super::map::Map;
use super::run::Run;
use crate::array::Array;
use crate::number::Float;
use crate::simd::{Isa, Lockstep, lanewise};
use crate::{error::Result, vectorize};

/// A function of `N` values of `T`, which is a float or a vector of them. It may also be given zeros
/// that are no elements. Every method is `#[inline(always)]`.
pub(crate) trait Formula<T, const N: usize>: Copy + Sync {
    /// The result, if the arguments are ordinary.
    fn of(self, isa: impl Isa, x: [T; N]) -> T;

    /// Whether [`Formula::of`] is right for these arguments.
    #[inline(always)]
    fn is_ordinary(self, _: impl Isa, _: [T; N]) -> bool {
        true
    }

    /// The result for any arguments, with the same bits for ordinary ones.
    #[inline(always)]
    fn of_any(self, isa: impl Isa, x: [T; N]) -> T {
        self.of(isa, x)
    }
}

/// Declares a table of [`Formula`]s that suit any `Real`, and to which all arguments are ordinary.
macro_rules! formulas {
    ($($name:ident: $count:literal => |$isa:ident, $arguments:pat_param| $body:expr;)+) => {$(
        #[derive(Clone, Copy)]
        pub(crate) struct $name;

        impl<T: $crate::number::Real> $crate::strided::Formula<T, $count> for $name {
            #[inline(always)]
            fn of(self, $isa: impl $crate::simd::Isa, $arguments: [T; $count]) -> T {
                $body
            }
        }
    )+};
}

pub(crate) use formulas;

const PADDED_GROUPS: Groups = Groups { len: GROUP, are_padded: true };

impl<const N: usize> Map<'_, N> {
    /// Applies `formula` to the inputs, cast to `T`.
    pub fn apply<T: Float>(self, formula: impl Formula<T, N>) -> Result<Array> {
        // SAFETY: the runs are of `T`s, for groups of that length.
        unsafe {
            self.run_in_groups::<T>([T::DTYPE; N], PADDED_GROUPS, |run, _| in_groups(formula, run))
        }
    }

    /// As [`Map::apply`], with [`Lockstep`] vectors where there are any. They take up to a quarter
    /// less time, for one more loop to compile.
    pub fn apply_in_lockstep<T: Float>(
        self,
        formula: impl Formula<T, N> + Formula<Lockstep, N>,
    ) -> Result<Array> {
        // SAFETY: the runs are of `T`s, for groups of that length, of which a vector holds two.
        unsafe {
            self.run_in_groups::<T>([T::DTYPE; N], PADDED_GROUPS, |run, _| {
                let done = if const { size_of::<T>() == size_of::<f32>() } {
                    in_lockstep(formula, run)
                } else {
                    0
                };
                in_groups::<T, N>(formula, &run.after(done, size_of::<T>()));
            })
        }
    }
}

/// Applies `formula` in place to as many of the first `values` as can go in lockstep. Gives the others.
pub(crate) fn start_in_lockstep<T: Float>(
    formula: impl Formula<Lockstep, 1>,
    values: &mut [T],
) -> &mut [T] {
    if const { size_of::<T>() != size_of::<f32>() } {
        return values;
    }
    let mut run = Run::new(values.as_mut_ptr().cast(), values.len());
    run.inputs[0] = run.out;
    run.steps[0] = size_of::<T>();
    // SAFETY: the run is of `f32`, and an input that is read in groups may be the output.
    let done = unsafe { in_lockstep(formula, &run) };
    &mut values[done..]
}

/// Computes each whole group as if it were ordinary, and again unless all of it was.
///
/// # Safety
/// The run is of `T`s, and for groups of [`GROUP`].
#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "plain ranges unroll, and compile soonest")]
unsafe fn in_groups<T: Float, const N: usize>(formula: impl Formula<T, N>, run: &Run) {
    let out = run.out.cast::<T>();
    vectorize!(isa => {
        let compute = computing_groups(out, #[inline(always)] move |group, results| {
            group.prefetch([size_of::<T>(); N]);
            let mut all_ordinary = true;
            for i in 0..results.len() {
                // SAFETY: a group has an element of each input for each result.
                let x = unsafe { arguments(group, i) };
                all_ordinary &= formula.is_ordinary(isa, x);
                results[i].write(formula.of(isa, x));
            }
            if !all_ordinary {
                for i in 0..results.len() {
                    // SAFETY: likewise.
                    results[i].write(formula.of_any(isa, unsafe { arguments(group, i) }));
                }
            }
        });
        // SAFETY: the caller's promise; `compute` writes all of the results.
        unsafe { write_groups::<T, GROUP, true>(run, out, compute) }
    })
}

/// # Safety
/// As for [`Group::get`], for each of the first `N` inputs.
#[inline(always)]
unsafe fn arguments<T: Float, const N: usize>(group: Group, i: usize) -> [T; N] {
    // SAFETY: the caller's promise.
    lanewise(
        T::ZERO,
        #[inline(always)]
        |input| unsafe { group.get(input, i) },
    )
}

/// Computes the whole vectors at the start of a run, if the level has [`Lockstep`] and no input is
/// a single group. Says how many elements that were.
///
/// # Safety
/// The run is of `f32`, and for groups.
#[inline(always)]
#[cfg(target_arch = "x86_64")]
unsafe fn in_lockstep<const N: usize>(formula: impl Formula<Lockstep, N>, run: &Run) -> usize {
    use crate::simd::prefetch::{L1_DISTANCE, prefetch_bytes};
    use crate::simd::{Active, Vector};

    let Run { out, inputs, steps, len, .. } = *run;
    let Active::Avx2(isa) = Active::get() else { return 0 };
    if len < Lockstep::LANES || steps[..N].contains(&0) {
        return 0;
    }
    crate::dispatch!(@run isa, for vector in 0..len / Lockstep::LANES {
        let reach = |start: *const u8| {
            let here = start.wrapping_add(vector * size_of::<Lockstep>());
            prefetch_bytes(here.wrapping_add(L1_DISTANCE), size_of::<Lockstep>());
            here.cast::<f32>()
        };
        // SAFETY: the vector lies inside the run, and is read before it is written.
        unsafe {
            let x = lanewise(Lockstep::splat(isa, 0.0), #[inline(always)] |i| Lockstep::load(isa, reach(inputs[i])));
            let y = if formula.is_ordinary(isa, x) { formula.of(isa, x) } else { formula.of_any(isa, x) };
            y.store(reach(out).cast_mut());
        }
    });
    len - len % Lockstep::LANES
}

#[cfg(not(target_arch = "x86_64"))]
unsafe fn in_lockstep<const N: usize>(_: impl Formula<Lockstep, N>, _: &Run) -> usize {
    0
}
