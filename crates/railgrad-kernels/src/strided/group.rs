//! The inner loop of element-wise functions, which takes a run in groups of a few elements.
//!
//! A group is read before any of it is written, so an input may be the output's own memory. An
//! input that is the same all along the run is one group that is read again and again. And a loop
//! of a fixed length compiles to a fraction of the code of one that must suit any.

use super::run::{Body, MAX_INPUTS, Run};
use crate::dtype::{AnyElement, DType};
use crate::simd::opaque;
use crate::simd::prefetch::{L1_DISTANCE, prefetch_bytes};
use std::mem::MaybeUninit;

/// The elements in a group: one of the widest registers of `f32`. More would leave more to the
/// scalar loop at the end of a run.
pub(crate) const GROUP: usize = 16;

/// The same for a user's function. The compiler unrolls the loop over a shorter group, and may then
/// fail to vectorise a function that branches.
pub(crate) const WIDE_GROUP: usize = 64;

/// How a loop takes its runs.
#[derive(Clone, Copy, Default)]
pub(crate) struct Groups {
    /// The elements in each, or 0 for a loop that takes whole runs.
    pub len: usize,
    /// Whether the loop needs [`pad_last_group`].
    pub are_padded: bool,
}

/// The inputs of one group, or of some of the elements after the last.
#[derive(Clone, Copy)]
pub(crate) struct Group {
    pub inputs: [*const u8; MAX_INPUTS],
    /// The index in each input of the first element.
    pub first: usize,
}

impl Group {
    /// # Safety
    /// That input is of `T`s, and the group has a result `i`.
    #[inline(always)]
    pub unsafe fn get<T>(self, input: usize, i: usize) -> T {
        // SAFETY: the caller's promise.
        unsafe { self.inputs[input].cast::<T>().add(self.first + i).read() }
    }

    /// Prefetches a later group of the first inputs, whose elements have those `sizes`.
    #[inline(always)]
    pub fn prefetch<const N: usize>(self, sizes: [usize; N]) {
        for (input, size) in std::iter::zip(self.inputs, sizes) {
            prefetch_bytes(input.wrapping_add(L1_DISTANCE), GROUP * size);
        }
    }
}

/// Sets the output of a run to the results that `compute` gives for each group. A loop that is
/// `PADDED` leaves out the elements after the last group, which are for [`pad_last_group`].
///
/// # Safety
/// The run is for groups of `LEN`, `out` is its output, and `compute` writes all of its results.
#[inline(always)]
pub(crate) unsafe fn write_groups<O, const LEN: usize, const PADDED: bool>(
    run: &Run,
    mut out: *mut O,
    compute: impl Fn(Group, &mut [MaybeUninit<O>]),
) {
    let Run { mut inputs, steps, len, output_prefetch, .. } = *run;
    for _ in 0..len / LEN {
        prefetch_bytes(out.wrapping_byte_add(output_prefetch).cast(), LEN * size_of::<O>());
        let mut results = [const { MaybeUninit::uninit() }; LEN];
        compute(Group { inputs, first: 0 }, &mut results);
        // SAFETY: the run has room for this group.
        unsafe { out.cast::<[MaybeUninit<O>; LEN]>().write(results) };
        out = out.wrapping_add(LEN);
        let next = |input: usize| inputs[input].wrapping_add(LEN * steps[input]);
        inputs = [next(0), next(1), next(2)];
    }
    if const { LEN > GROUP } {
        let mut results = [const { MaybeUninit::uninit() }; LEN];
        compute(Group { inputs, first: 0 }, &mut results[..len % LEN]);
        // SAFETY: and for the elements after the last group.
        unsafe { out.copy_from_nonoverlapping(results.as_ptr().cast(), len % LEN) };
    } else if const { !PADDED } {
        let mut first = 0;
        while first < len % LEN {
            let mut result = [MaybeUninit::uninit()];
            compute(Group { inputs, first }, &mut result);
            // SAFETY: likewise.
            unsafe { out.add(first).cast::<[MaybeUninit<O>; 1]>().write(result) };
            first = opaque(first + 1);
        }
    }
}

/// Runs a loop that takes only whole groups. The elements after the last are filled up with zeros
/// to one more, which for a body of many steps is quicker than taking them one by one.
///
/// # Safety
/// The run and the loop are for groups of [`GROUP`], with inputs of `read` and an output of `written`.
pub(super) unsafe fn pad_last_group(run: &Run, read: &[DType], written: DType, body: Body) {
    let rest = run.len % GROUP;
    let whole = run.len - rest;
    if whole > 0 {
        body(run);
    }
    if rest == 0 {
        return;
    }
    let mut stages = [MaybeUninit::<[AnyElement; GROUP]>::zeroed(); MAX_INPUTS];
    let mut results = MaybeUninit::<[AnyElement; GROUP]>::uninit();
    let mut last = Run { out: results.as_mut_ptr().cast(), len: GROUP, ..*run };
    // SAFETY: the run has `rest` more elements, and a group of any dtype fits a stage.
    unsafe {
        for (input, (stage, dtype)) in stages.iter_mut().zip(read).enumerate() {
            let from = run.inputs[input].add(whole * run.steps[input]);
            from.copy_to_nonoverlapping(stage.as_mut_ptr().cast(), rest * dtype.size());
            last.inputs[input] = stage.as_ptr().cast();
        }
        body(&last);
        last.out.copy_to_nonoverlapping(run.out.add(whole * written.size()), rest * written.size());
    }
}

/// Runs a [`Map`](super::Map) with a function of one element of each input, vectorised for the
/// running CPU. Inputs are cast to the types that the closure names. A name before it is bound to
/// the `Isa`, and marks a body of many steps, which may also be given zeros that are no elements.
///
/// A short body must choose between values, not branch, or its unrolled loop stays scalar.
macro_rules! map {
    ($map:expr, $($isa:ident,)? |$($x:ident: $type:ty),+| $body:expr) => {{
        use $crate::strided::{GROUP, Groups, Run, computing_groups, write_groups};
        const IS_LONG: bool = !stringify!($($isa)?).is_empty();
        let map = $map;
        let body = move |run: &Run, out: *mut _| $crate::vectorize!($($isa =>)? {
            let compute = computing_groups(out, #[inline(always)] move |group, results| {
                if IS_LONG {
                    group.prefetch([$(size_of::<$type>()),+]);
                }
                let [$($x,)+ ..] = group.inputs;
                for i in 0..results.len() {
                    // SAFETY: a group has an element of each named type for each result.
                    $(let $x = unsafe { $x.cast::<$type>().add(group.first + i).read() };)+
                    results[i].write($body);
                }
            });
            // SAFETY: `compute` writes all of the results.
            unsafe { write_groups::<_, GROUP, IS_LONG>(run, out, compute) }
        });
        let read = [$(<$type as $crate::element::Element>::DTYPE),+];
        // SAFETY: the loop above takes groups of these types.
        unsafe { map.run_in_groups(read, Groups { len: GROUP, are_padded: IS_LONG }, body) }
    }};
}

pub(crate) use map;

/// `compute`, unchanged. It lets `map!` infer the closure's types outside of an `unsafe` block.
#[inline(always)]
pub(crate) fn computing_groups<O, F: Fn(Group, &mut [MaybeUninit<O>])>(_: *mut O, compute: F) -> F {
    compute
}
