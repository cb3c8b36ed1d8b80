//! The driver against index loops, on every layout, length and level.

use super::*;
use crate::array::Array;
use crate::dtype::DType::{self, *};
use crate::layout::Layout;
use crate::testing::{Rng, at_every_level, at_every_thread_count, at_every_tuning, values};

/// Tells its three operands apart, and is exact on small whole numbers.
fn weigh(inputs: [Input; 3], dtype: DType) -> Array {
    map!(Map::new(inputs, dtype), |a: f32, b: f32, c: f32| a + 2.0 * b + 4.0 * c).unwrap()
}

/// The same as a loop of many steps, whose last group is padded.
fn weigh_padded(inputs: [Input; 3], dtype: DType) -> Array {
    map!(Map::new(inputs, dtype), _isa, |a: f32, b: f64, c: f32| a + 2.0 * b as f32 + 4.0 * c)
        .unwrap()
}

fn check(inputs: &[Array; 3], result: &Array) {
    let spread = |array: &Array| {
        values::<f32>(&array.with_layout(array.layout().broadcast_to(result.dims()).unwrap()))
    };
    let [a, b, c] = inputs.each_ref().map(spread);
    let expected = (0..a.len()).map(|i| a[i] + 2.0 * b[i] + 4.0 * c[i]);
    let layouts = inputs.each_ref().map(|input| (input.dtype(), input.layout()));
    assert!(values::<f32>(result).into_iter().eq(expected), "{layouts:?}");
}

fn broadcastable(rng: &mut Rng, dims: &[usize]) -> Array {
    let dims = rng.broadcastable(dims);
    let dtype = rng.pick(&[F32, F32, F32, I64, BF16, U8]);
    rng.array(dtype, &dims, 100.0)
}

#[test]
fn any_mix_of_layouts_dtypes_and_broadcasts_matches_an_index_loop() {
    let mut rng = Rng::new(40);
    at_every_tuning(|| {
        for round in 0..175 {
            let dims = rng.varied_dims(round);
            let inputs = [(); 3].map(|()| broadcastable(&mut rng, &dims));
            let dtype = rng.pick(&[F32, F32, F64]);
            for weigh in [weigh, weigh_padded] {
                check(&inputs, &weigh(inputs.each_ref().map(Input::from), dtype));
            }
        }
    });
}

#[test]
fn no_tail_is_skipped_at_any_length_or_offset() {
    let memory = Rng::new(41).contiguous(F32, &[220], 100.0);
    let part = |start, len| memory.with_layout(memory.layout().narrow(0, start, len));
    at_every_level(|| {
        for (len, a, b) in
            (0..=200).flat_map(|len| (0..17 * 17).map(move |i| (len, i / 17, i % 17)))
        {
            let inputs = [part(a, len), part(b, len), part(0, len)];
            check(&inputs, &weigh(inputs.each_ref().map(Input::from), F32));
        }
    });
}

#[test]
fn an_owned_input_is_overwritten_only_if_nothing_shares_it() {
    let mut rng = Rng::new(42);
    for dims in [[3, 5], [40, 70], [300, 200], [2, 20_011]] {
        let inputs = [
            rng.array(F32, &dims, 9.0),
            rng.contiguous(F32, &dims, 9.0),
            rng.array(I64, &dims[1..], 9.0),
        ];
        let [a, b, c] = inputs.each_ref();
        let shared = weigh([a.into(), Input::Owned(b.clone()), c.into()], F32);
        let unique = crate::ops::copy::cast(b, F32).unwrap();
        let address = unique.as_ptr();
        let reused = weigh([a.into(), Input::Owned(unique), c.into()], F32);
        assert!(reused.as_ptr() == address && shared.as_ptr() != b.as_ptr());
        check(&inputs, &shared);
        check(&inputs, &reused);
    }
}

#[test]
fn a_small_result_overwrites_any_one_of_its_inputs() {
    let mut rng = Rng::new(45);
    at_every_level(|| {
        for (len, reused) in (1..70).flat_map(|len| (0..3).map(move |reused| (len, reused))) {
            let inputs = [(); 3].map(|()| rng.contiguous(F32, &[len], 9.0));
            let unique = crate::ops::copy::cast(&inputs[reused], F32).unwrap();
            let address = unique.as_ptr();
            let mut given = inputs.each_ref().map(Input::from);
            given[reused] = Input::Owned(unique);
            let result = weigh(given, F32);
            assert_eq!(result.as_ptr(), address);
            check(&inputs, &result);
            let [_, b, c] = inputs.each_ref().map(Input::from);
            let own = Input::Owned(crate::ops::copy::cast(&inputs[0], F32).unwrap());
            check(&inputs, &weigh_padded([own, b, c], F32));
        }
    });
}

#[test]
fn inputs_that_repeat_along_rows_of_any_length_match_an_index_loop() {
    let mut rng = Rng::new(46);
    at_every_level(|| {
        for cols in [47, 48, 49, 63, 64, 65, 100, 1025, 17_000] {
            let dims = [[2, 37, cols], [2, 37, 1], [2, 1, 1]];
            let inputs = dims.map(|dims| {
                let dtype = rng.pick(&[F32, F32, I64]);
                rng.contiguous(dtype, &dims, 100.0)
            });
            check(&inputs, &weigh(inputs.each_ref().map(Input::from), F32));
            check(&inputs, &weigh_padded(inputs.each_ref().map(Input::from), F32));
            let floats = inputs.each_ref().map(|x| crate::ops::copy::cast(x, F32).unwrap());
            let own = |a: f32, b: f32, c: f32| a + 2.0 * b + 4.0 * c;
            check(&inputs, &crate::ops::user::ternary(floats.each_ref(), own).unwrap());
        }
    });
}

#[test]
fn a_result_keeps_the_memory_order_of_its_first_whole_input() {
    let channels_last = Layout::dense(&[2, 3, 4, 5], [0, 2, 3, 1].into_iter()).unwrap();
    let image = Rng::new(43).contiguous(F32, &[120], 1.0).with_layout(channels_last);
    let result = weigh([Input::Scalar(1.into()), (&image).into(), Input::Scalar(0.into())], F32);
    assert_eq!(result.layout().strides(), image.layout().strides());
}

#[test]
fn long_runs_are_whole_at_any_alignment_under_every_tuning() {
    let mut rng = Rng::new(47);
    at_every_tuning(|| {
        for dims in [[1, 40_003], [3, 13_001], [301, 131]] {
            let inputs = [&dims[..], &dims[1..], &[]].map(|dims| rng.contiguous(F32, dims, 9.0));
            check(&inputs, &weigh(inputs.each_ref().map(Input::from), F32));
            check(&inputs, &weigh_padded(inputs.each_ref().map(Input::from), F32));
        }
    });
}

#[test]
fn streamed_outputs_are_whole_on_any_number_of_threads() {
    let mut rng = Rng::new(44);
    let rows = 2903;
    let cols = 2899;
    let across = rng.contiguous(I8, &[cols, rows], 9.0);
    let across = across.with_layout(across.layout().transpose(0, 1));
    let whole = rng.contiguous(I8, &[rows, cols], 9.0);
    let column = rng.contiguous(F32, &[rows, 1], 9.0);
    for second in [across, whole.clone()] {
        let inputs = [whole.clone(), second, column.clone()];
        let run = || weigh(inputs.each_ref().map(Input::from), F32);
        check(&inputs, &run());
        at_every_thread_count(|| run().as_slice::<f32>().unwrap().to_vec());
    }
}
