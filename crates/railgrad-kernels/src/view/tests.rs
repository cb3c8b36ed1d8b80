//! Views against index loops, over random layouts and awkward element types.

use super::*;
use crate::testing::{Rng, at_every_level, at_every_thread_count, positions, values};
use std::fmt::Debug;

fn layout(dims: &[usize], strides: &[usize]) -> Layout {
    Layout::new(dims.into(), strides.into(), 0).unwrap()
}

/// A random layout that does not overlap itself, and the memory that it needs.
fn writable_layout(rng: &mut Rng, dims: &[usize]) -> (Layout, usize) {
    std::iter::repeat_with(|| rng.layout(dims)).find(|(layout, _)| !layout.may_overlap()).unwrap()
}

fn pick<T: Copy>(memory: &[T], layout: &Layout) -> Vec<T> {
    positions(layout).into_iter().map(|at| memory[at]).collect()
}

#[test]
fn every_way_to_read_follows_the_strides() {
    let mut rng = Rng::new(60);
    for _ in 0..2000 {
        let dims = rng.dims(6, 4);
        let (layout, len) = rng.layout(&dims);
        let memory: Vec<i64> = (0..len as i64).collect();
        let view = View::new(&memory, layout.clone()).unwrap();
        let expected = pick(&memory, &layout);
        assert_eq!(view.data().unwrap(), &memory[layout.offset()..]);
        assert_eq!(view.to_vec().unwrap(), expected);
        assert_eq!(values::<i64>(&view.to_array().unwrap()), expected);
        assert!(view.iter().eq(&expected) && view.iter().rev().eq(expected.iter().rev()));
        assert!(view.get(Place::Nth(expected.len())).is_err());
        let indices = dims.iter().fold(vec![vec![]], |outer: Vec<Vec<usize>>, &size| {
            outer
                .iter()
                .flat_map(|index| (0..size).map(move |i| [index, &[i][..]].concat()))
                .collect()
        });
        for (nth, index) in indices.iter().enumerate() {
            let found = [Place::Nth(nth), Place::At(index)].map(|place| *view.get(place).unwrap());
            assert_eq!(found, [expected[nth]; 2]);
        }
    }
}

#[test]
fn an_iterator_skips_from_both_ends_and_yields_each_element_once() {
    let mut rng = Rng::new(61);
    for _ in 0..2000 {
        let dims = rng.dims(4, 7);
        let (layout, len) = writable_layout(&mut rng, &dims);
        let mut memory: Vec<usize> = (0..len).collect();
        let mut expected = positions(&layout).into_iter();
        let mut iter = ViewMut::new(&mut memory, layout).unwrap().into_iter_mut();
        while expected.len() > 0 {
            let skipped = rng.pick(&[0, 0, 0, 1, 2, 9]);
            if rng.below(2) == 0 {
                assert_eq!(iter.nth(skipped).copied(), expected.nth(skipped));
            } else {
                assert_eq!(iter.nth_back(skipped).copied(), expected.nth_back(skipped));
            }
            assert_eq!(iter.len(), expected.len());
        }
        assert!(iter.nth(usize::MAX).is_none() && iter.next_back().is_none());
    }
}

#[test]
fn a_mutable_layout_is_refused_exactly_if_it_overlaps_and_is_written_right_otherwise() {
    let mut rng = Rng::new(62);
    let mut interleaved = 0;
    for _ in 0..20_000 {
        let dims = rng.dims(4, 4);
        let layout = layout(&dims, &dims.iter().map(|_| rng.below(24)).collect::<Vec<_>>());
        let mut memory = [0; 300];
        let mut visits = [0; 300];
        positions(&layout).into_iter().for_each(|at| visits[at] += 1);
        let view = ViewMut::new(&mut memory, layout.clone());
        assert_eq!(view.is_err(), visits.iter().any(|&count| count > 1), "{layout:?}");
        if let Ok(mut view) = view {
            view.map_in_place(|count| count + 1).unwrap();
            assert_eq!(memory, visits);
            interleaved += usize::from(layout.may_overlap());
        }
    }
    assert!(interleaved > 1000);
}

#[test]
fn the_search_for_an_overlap_ends_on_any_layout() {
    let mut memory = [(); usize::MAX];
    assert!(ViewMut::new(&mut memory, layout(&[1 << 15, 1 << 15], &[32_771, 32_779])).is_ok());
    // The sums of these strides all differ, but each is within reach of the others.
    let strides: Vec<usize> = (0..25).map(|dim| (1 << 26) + (1 << dim)).collect();
    let error = ViewMut::new(&mut memory, layout(&[2; 25], &strides)).err().unwrap();
    assert!(error.to_string().contains("may overlap"));
}

#[test]
fn the_parts_of_a_split_never_lend_each_others_memory() {
    let mut rng = Rng::new(63);
    for _ in 0..3000 {
        let dims = [rng.dims(3, 4), vec![1 + rng.below(5)]].concat();
        let (layout, len) = writable_layout(&mut rng, &dims);
        let mut memory: Vec<usize> = (0..len).collect();
        let mut parts = vec![ViewMut::new(&mut memory, layout.clone()).unwrap()];
        for _ in 0..3 {
            let [dim, other] = [(); 2].map(|()| rng.below(dims.len()));
            let part = parts.swap_remove(rng.below(parts.len())).transpose(dim, other);
            let index = rng.below(part.view().layout().dims()[dim] + 1);
            parts.extend(<[_; 2]>::from(part.split_at(dim, index)));
        }
        let mut owners = vec![None; len];
        let mut elements = Vec::new();
        for (owner, part) in parts.iter_mut().enumerate() {
            let own = part.view().to_vec().unwrap();
            let lent = part.data_mut().map(|data| data.to_vec());
            assert!(lent.as_ref().map_or(!part.view().layout().is_dense(), |lent| {
                own.iter().all(|at| lent.contains(at))
            }));
            for &at in own.iter().chain(lent.iter().flatten()) {
                assert_eq!(*owners[at].get_or_insert(owner), owner, "{layout:?}");
            }
            elements.extend(own);
        }
        let mut expected = positions(&layout);
        expected.sort_unstable();
        elements.sort_unstable();
        assert_eq!(elements, expected);
    }
}

#[test]
fn an_empty_part_whose_offset_wraps_lends_nothing() {
    let mut memory = [0; 4];
    let view = ViewMut::new(&mut memory, layout(&[1, 4], &[usize::MAX, 1])).unwrap();
    let mut past_the_end = view.split_at(1, 2).1.narrow(0, 1, 0);
    assert_eq!(past_the_end.data_mut().unwrap(), []);
}

/// Checks every kernel on elements that `make` makes from numbers, and `number` reads back.
fn check_kernels<T: Copy + Send + Sync + PartialEq + Debug>(
    rng: &mut Rng,
    dims: &[usize],
    make: impl Fn(u8) -> T + Sync,
    number: impl Fn(T) -> u8 + Sync,
) {
    let [a_dims, b_dims] = [(); 2].map(|()| rng.broadcastable(dims));
    let (a, a_len) = rng.layout(&a_dims);
    let (b, b_len) = rng.layout(&b_dims);
    let (out, len) = writable_layout(rng, dims);
    let mut numbers = |len| (0..len).map(|_| rng.below(256) as u8).collect::<Vec<_>>();
    let [a_memory, mut memory] =
        [a_len, len].map(|len| numbers(len).into_iter().map(&make).collect::<Vec<T>>());
    let b_memory = numbers(b_len);
    let xs = pick(&a_memory, &a.broadcast_to(dims).unwrap());
    let ys = pick(&b_memory, &b.broadcast_to(dims).unwrap());
    let a = View::new(&a_memory, a).unwrap();
    let b = View::new(&b_memory, b).unwrap();
    assert!(a.to_vec().unwrap() == pick(&a_memory, a.layout()));

    let mut check = |kernel: &dyn Fn(&mut ViewMut<T>) -> Result<()>,
                     naive: &dyn Fn(T, usize) -> T| {
        let mut expected = memory.clone();
        for (nth, at) in positions(&out).into_iter().enumerate() {
            expected[at] = naive(memory[at], nth);
        }
        kernel(&mut ViewMut::new(&mut memory, out.clone()).unwrap()).unwrap();
        assert!(memory == expected, "{:?} and {:?} into {out:?}", a.layout(), b.layout());
    };
    let mix = |x: T, y: u8| make(number(x).wrapping_mul(3).wrapping_add(y));
    check(&|view| view.map_in_place(|x| mix(x, 1)), &|old, _| mix(old, 1));
    check(&|view| view.zip_in_place(&b, mix), &|old, nth| mix(old, ys[nth]));
    check(&|view| view.assign_map(&a, |x| mix(x, 2)), &|_, nth| mix(xs[nth], 2));
    check(&|view| view.assign_zip(&a, &b, mix), &|_, nth| mix(xs[nth], ys[nth]));
    let fill = |view: &mut ViewMut<T>| {
        view.fill(&make(7));
        Ok(())
    };
    check(&fill, &|_, _| make(7));
}

#[test]
fn kernels_match_an_index_loop_on_any_copy_type() {
    #[derive(Clone, Copy, Debug, PartialEq)]
    #[repr(align(256))]
    struct Aligned<T>(T);
    static BYTES: [u8; 4] = [3, 1, 4, 5];

    let rng = &mut Rng::new(64);
    at_every_level(|| {
        for round in 0..42 {
            let dims = rng.varied_dims(round);
            let few = rng.dims(3, 5);
            check_kernels(rng, &dims, f32::from, |x| x as u8);
            check_kernels(rng, &dims, |x| [x, 1, !x], |x| x[0] ^ x[1]);
            check_kernels(rng, &dims, |x| (x, u32::from(x) << 9), |padded| padded.0);
            check_kernels(rng, &dims, |x| &BYTES[usize::from(x % 4)], |x| *x);
            check_kernels(rng, &dims, |x| [u64::from(x); 8], |x| x[7] as u8);
            check_kernels(rng, &dims, |_| Aligned(()), |_| 0);
            check_kernels(rng, &few, Aligned, |x| x.0);
            if round < 4 {
                check_kernels(rng, &few, |x| [x; 70_001], |x| x[70_000]);
            }
        }
    });
}

#[test]
fn a_large_kernel_gives_the_same_on_any_number_of_threads() {
    let source: Vec<u32> = (0..500 * 301).collect();
    let source = View::new(&source, layout(&[500, 301], &[1, 500])).unwrap();
    at_every_thread_count(|| {
        let mut memory = vec![[1u32; 3]; 500 * 602];
        let mut view = ViewMut::new(&mut memory, layout(&[500, 301], &[602, 2])).unwrap();
        view.zip_in_place(&source, |old, x| old.map(|old| old + x)).unwrap();
        assert!(view.view().iter().map(|x| x[2] - 1).eq(source.iter().copied()));
        memory
    });
}
