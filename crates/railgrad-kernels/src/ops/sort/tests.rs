//! Every way of ordering against the standard library's stable sort.

use super::*;
use crate::testing::{Rng, at_every_level, at_every_thread_count, values};

fn stable_order(line: &[f64], descending: bool) -> Vec<i64> {
    let mut order: Vec<i64> = (0..line.len() as i64).collect();
    let key = |at: &i64| if descending { -line[*at as usize] } else { line[*at as usize] };
    order.sort_by(|a, b| key(a).partial_cmp(&key(b)).unwrap());
    order
}

#[test]
fn selections_agree_with_a_stable_sort() {
    let mut rng = Rng::new(50);
    at_every_level(|| {
        for _ in 0..300 {
            let dtype = rng.pick(&[DType::I8, DType::I64, DType::BF16, DType::F32, DType::F64]);
            let len = 1 + rng.pick(&[5, 70, 900]) - rng.below(6);
            let x = rng.array(dtype, &[3, len], 50.0);
            let count = 1 + rng.pick(&[0, len / 20, len / 2, len - 1]);
            for (places, range, descending) in [
                (Places::Smallest(count), 0..count, false),
                (Places::Largest(count), 0..count, true),
                (Places::Middle, (len - 1) / 2..len.div_ceil(2), false),
            ] {
                let wanted = |line| stable_order(line, descending)[range.clone()].to_vec();
                let lines = values::<f64>(&x);
                let expected: Vec<i64> = lines.chunks(len).flat_map(wanted).collect();
                assert_eq!(values::<i64>(&positions(&x, 1, places).unwrap()), expected);
            }
        }
    });
}

#[test]
fn lines_of_several_pieces_agree_with_a_stable_sort() {
    let mut rng = Rng::new(52);
    let len = 2 * PIECE + 77;
    for dtype in [DType::I8, DType::I32, DType::I64, DType::BF16, DType::F32, DType::F64] {
        let x = rng.contiguous(dtype, &[len, 2], 100.0);
        let second: Vec<f64> = values(&x).into_iter().skip(1).step_by(2).collect();
        let rising = stable_order(&second, false);
        let falling = stable_order(&second, true);
        let found = |places| {
            let all = values::<i64>(&positions(&x, 0, places).unwrap());
            Vec::from_iter(all.into_iter().skip(1).step_by(2))
        };
        assert_eq!(found(Places::Middle), [rising[(len - 1) / 2]]);
        for count in [1, 500, PIECE / 2, PIECE + 9, len] {
            assert!(found(Places::Smallest(count)) == rising[..count]);
            assert!(found(Places::Largest(count)) == falling[..count]);
        }
    }
}

#[test]
fn one_long_line_sorts_alike_on_any_threads() {
    let x = Rng::new(51).contiguous(DType::F16, &[50_001], 9.0);
    let expected = stable_order(&values(&x), true);
    at_every_thread_count(|| {
        assert!(values::<i64>(&positions(&x, 0, Places::Largest(50_001)).unwrap()) == expected);
    });
}

#[test]
fn integers_of_any_range_agree_with_a_stable_sort() {
    let mut rng = Rng::new(53);
    for bits in [0, 1, 8, 12, 16, 22, 23, 32, 33, 50, 64] {
        let len = rng.pick(&[RADIX_FROM, PIECE + 5]);
        // Neither an offset nor low bits that all share take a pass.
        let shared = rng.below(64 - bits.min(63));
        let offset = (rng.float() * 1e18) as i64;
        let mut draw = || (rng.float() * i64::MAX as f64) as i64 as u64;
        let mut key = || draw().checked_shr(64 - bits as u32).unwrap_or(0) as i64;
        let line = Vec::from_iter((0..len).map(|_| (key() << shared).wrapping_add(offset)));
        let x = Array::from_buffer(Buffer::from_vec(line.clone()).unwrap(), &[len]).unwrap();
        let found = |places| values::<i64>(&positions(&x, 0, places).unwrap());
        let mut order = Vec::from_iter(0..len as i64);
        order.sort_by_key(|&at| line[at as usize]);
        assert!(found(Places::Smallest(len)) == order, "{bits} bits");
        assert_eq!(found(Places::Middle), [order[(len - 1) / 2]]);
        let mut firsts = order.clone();
        firsts.dedup_by_key(|at| line[*at as usize]);
        match distinct(&x).unwrap() {
            Some(found) => assert_eq!(values::<i64>(&found), firsts),
            None => assert!(bits > 8),
        }
        order.sort_by_key(|&at| !line[at as usize]);
        assert!(found(Places::Largest(len)) == order, "{bits} bits");
    }
}
