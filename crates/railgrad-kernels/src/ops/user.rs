//! The user's own element-wise functions, as kernels over arrays.
//!
//! What is generic here is compiled in the user's crate, so it is the inner loop and little else.

use crate::array::Array;
use crate::dtype::DType;
use crate::element::Element;
use crate::shape::{self, Sizes};
use crate::simd::vectorized_on;
use crate::strided::{Body, Groups, Input, Map, Run, WIDE_GROUP, write_groups};
use crate::{ensure, error::Result, vectorize};
use std::mem::MaybeUninit;
use std::slice;

/// A run function's output is zeroed just before the call, in pieces of this many elements, so that
/// it is still in L1 when the function writes it.
const PIECE: usize = 2048;

/// A run of fewer elements fills no vector, and goes through the function of single elements.
const SHORTEST_RUN: usize = 4;

macro_rules! kernels {
    ($($count:literal: $($x:ident: $type:ident $at:tt),+ => $map:ident $(, $runs:ident)?;)+) => {
        $(kernels!(@row $count, [$($x $type $at)+], $map $($runs)?);)+
    };
    (@row $count:literal, [$($x:ident $type:ident $at:tt)+], $map:ident) => {
        /// `f` of each element of the inputs, which are broadcast and must be of `f`'s types.
        pub fn $map<$($type: Element,)+ O: Element>(
            inputs: [&Array; $count],
            f: impl Fn($($type),+) -> O + Sync,
        ) -> Result<Array> {
            check_dtypes(&inputs, &[$($type::DTYPE),+])?;
            let map = Map::new(inputs.map(Input::from), O::DTYPE);
            let f = &f;
            // SAFETY: the loop reads the types that are named here, and writes every result.
            unsafe {
                let groups = Groups { len: WIDE_GROUP, are_padded: false };
                map.run_in_groups([$($type::DTYPE),+], groups, |run, out: *mut O| {
                    vectorize!(write_groups::<O, WIDE_GROUP, false>(run, out, #[inline(always)] move |group, results| {
                        for (i, result) in results.iter_mut().enumerate() {
                            result.write(f($(group.get($at, i)),+));
                        }
                    }))
                })
            }
        }
    };
    (@row $count:literal, [$($x:ident $type:ident $at:tt)+], $map:ident $runs:ident) => {
        kernels!(@row $count, [$($x $type $at)+], $map);

        /// As its namesake without runs, with `f_run` for the long ones. The result is `out`,
        /// unless a write to that would change more than the element itself.
        pub fn $runs<$($type: Element,)+ O: Element>(
            inputs: [&Array; $count],
            f: impl Fn($($type),+) -> O + Sync,
            f_run: impl Fn($(&[$type],)+ &mut [O]) + Sync,
            out: Option<Array>,
        ) -> Result<Array> {
            let f_run = &f_run;
            let body = |&Run { out, inputs, len, .. }: &Run| {
                // SAFETY: `by_runs` gives runs of the types named below, with values in the output.
                let ($($x,)+ out) = unsafe {(
                    $(slice::from_raw_parts(inputs[$at].cast::<$type>(), len),)+
                    slice::from_raw_parts_mut(out.cast::<O>(), len),
                )};
                if len < SHORTEST_RUN {
                    (0..len).for_each(|i| out[i] = f($($x[i]),+));
                } else {
                    vectorized_on::<true, _>(out, #[inline(always)] |out| f_run($($x,)+ out));
                }
            };
            // SAFETY: the loop above takes these types.
            unsafe { by_runs(inputs, [$($type::DTYPE),+], O::DTYPE, out, &body) }
        }
    };
}

kernels! {
    1: a: A 0 => unary;
    2: a: A 0, b: B 1 => binary, binary_runs;
    3: a: A 0, b: B 1, c: C 2 => ternary, ternary_runs;
}

/// The inner loop that sets each output of a run to `element` of what it held and of its index.
///
/// # Safety
/// It is only given runs whose output is of `T`s.
pub(crate) unsafe fn each<T>(
    element: impl Fn(&MaybeUninit<T>, Run, usize) -> T + Sync,
) -> impl Fn(&Run) + Sync {
    move |run| {
        // SAFETY: a run has room for `len` results, which no input overlaps.
        let out = unsafe { slice::from_raw_parts_mut(run.out.cast::<MaybeUninit<T>>(), run.len) };
        let element = &element;
        vectorized_on::<true, _>(
            out,
            #[inline(always)]
            move |out| {
                // Copied any earlier, the run is loaded in vectors, which wait for streamed stores.
                let run = *run;
                for (i, out) in out.iter_mut().enumerate() {
                    out.write(element(out, run, i));
                }
            },
        )
    }
}

/// # Safety
/// Input `which` of the run is of `T`s, and `i` is below its length.
#[inline(always)]
pub(crate) unsafe fn input<T>(run: Run, which: usize, i: usize) -> T {
    // SAFETY: the caller's promise.
    unsafe { run.inputs[which].cast::<T>().add(i).read() }
}

/// # Safety
/// `body` reads a run's inputs as `read`, and its output as `written`. It need not write all of it.
unsafe fn by_runs<const N: usize>(
    inputs: [&Array; N],
    read: [DType; N],
    written: DType,
    out: Option<Array>,
    body: Body,
) -> Result<Array> {
    check_dtypes(&inputs, &read)?;
    if let Some(out) = &out {
        check_out(&inputs, out, written)?;
    }
    let out = out.filter(Array::is_writable).map(|out| (out.layout().clone(), out));
    let (region, out) = out.unzip();
    let map = match out.zip(region.as_ref()) {
        Some((out, region)) => Map::into_region(inputs.map(Input::from), out, region),
        None => Map::new(inputs.map(Input::from), written),
    };
    // SAFETY: the caller's promise, and the zeros write all of each run.
    unsafe { map.run(read, written, &|run| in_zeroed_pieces(*run, &read, written, body)) }
}

/// Gives `body` the run with zeros in its output, since a slice of memory without values is unsound.
///
/// # Safety
/// The run's inputs are of `read`, and its output of `written`.
unsafe fn in_zeroed_pieces(mut run: Run, read: &[DType], written: DType, body: Body) {
    while run.len > 0 {
        let len = run.len.min(PIECE);
        // SAFETY: the run has room for `len` results, and zero bytes are a value of every dtype.
        unsafe { run.out.write_bytes(0, len * written.size()) };
        body(&Run { len, ..run });
        for (input, dtype) in run.inputs.iter_mut().zip(read) {
            *input = input.wrapping_add(len * dtype.size());
        }
        run.out = run.out.wrapping_add(len * written.size());
        run.len -= len;
    }
}

fn check_dtypes(inputs: &[&Array], read: &[DType]) -> Result<()> {
    for (index, (input, wanted)) in inputs.iter().zip(read).enumerate() {
        let dtype = input.dtype();
        ensure!(
            dtype == *wanted,
            DType,
            "input {index} is {dtype}, but the function takes {wanted}; cast it with `to_dtype`"
        );
    }
    Ok(())
}

fn check_out(inputs: &[&Array], out: &Array, written: DType) -> Result<()> {
    let dtype = out.dtype();
    let given = out.dims();
    ensure!(dtype == written, DType, "`out` is {dtype}, but the function gives {written}");
    let dims =
        inputs.iter().try_fold(Sizes::default(), |dims, x| shape::broadcast(&dims, x.dims()))?;
    ensure!(dims == *given, Shape, "`out` has shape {given:?}, but the result has {dims:?}");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dtype::DType::*;
    use crate::testing::{Rng, at_every_level, positions, values};

    fn weigh(a: u8, b: f64, c: i64) -> f64 {
        f64::from(a) + 2.0 * b + 4.0 * c as f64
    }

    /// Adds to the output, and so fails unless that comes zeroed.
    fn weigh_run(a: &[u8], b: &[f64], c: &[i64], out: &mut [f64]) {
        assert_eq!([a.len(), b.len(), c.len()], [out.len(); 3]);
        (0..out.len()).for_each(|i| out[i] += weigh(a[i], b[i], c[i]));
    }

    fn expected([a, b, c]: [&Array; 3], dims: &[usize]) -> Vec<f64> {
        let spread = |x: &Array| x.with_layout(x.layout().broadcast_to(dims).unwrap());
        let a = values(&spread(a));
        let b = values(&spread(b));
        let c = values(&spread(c));
        (0..a.len()).map(|i| weigh(a[i], b[i], c[i])).collect()
    }

    #[test]
    fn every_path_matches_an_index_loop_and_writes_only_the_elements_of_out() {
        let mut rng = Rng::new(70);
        at_every_level(|| {
            for round in 0..300 {
                let dims = rng.varied_dims(round);
                let inputs = [U8, F64, I64].map(|dtype| {
                    let dims = rng.broadcastable(&dims);
                    rng.array(dtype, &dims, 100.0)
                });
                let inputs = inputs.each_ref();
                let mapped = ternary(inputs, weigh).unwrap();
                let expected = expected(inputs, mapped.dims());
                assert_eq!(values::<f64>(&mapped), expected);
                assert_eq!(
                    values::<f64>(&ternary_runs(inputs, weigh, weigh_run, None).unwrap()),
                    expected
                );

                let out = rng.array(F64, mapped.dims(), 100.0);
                let address = out.as_ptr();
                let is_writable = out.is_writable();
                let mut memory = out.buffer().as_slice::<f64>().unwrap().to_vec();
                positions(out.layout()).iter().zip(&expected).for_each(|(&at, &x)| memory[at] = x);
                let out = ternary_runs(inputs, weigh, weigh_run, Some(out)).unwrap();
                assert_eq!(values::<f64>(&out), expected);
                if is_writable {
                    assert_eq!(
                        (out.as_ptr(), out.buffer().as_slice().unwrap()),
                        (address, &memory[..])
                    );
                }
            }
        });
    }

    #[test]
    fn a_narrow_transposed_input_fits_the_scratch_beside_wide_ones() {
        let mut rng = Rng::new(71);
        let [a, b, c] = [U8, F64, I64].map(|dtype| rng.contiguous(dtype, &[300, 300], 100.0));
        let [a, b, c] = [a, b, c].map(|x| x.with_layout(x.layout().transpose(0, 1)));
        let out = rng.contiguous(F64, &[300, 300], 1.0);
        let out = ternary_runs([&a, &b, &c], weigh, weigh_run, Some(out)).unwrap();
        assert_eq!(values::<f64>(&out), expected([&a, &b, &c], &[300, 300]));
    }
}
