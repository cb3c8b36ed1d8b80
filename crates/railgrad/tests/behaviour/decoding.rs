//! What decoders need: half weights, rotary positions and a cache of keys and values.

use crate::support::{assert_matches, panic_of};
use railgrad::nn::{KvCache, RotaryEmbedding, RotaryOptions};
use railgrad::prelude::*;

#[test]
fn linear_with_half_weights_is_linear_with_them_widened() {
    railgrad::manual_seed(0);
    for dtype in [DType::F16, DType::BF16] {
        for (rows, inputs, outputs) in
            [(0, 3, 2), (1, 70, 5), (1, 2100, 403), (3, 64, 1), (7, 130, 66), (40, 33, 9)]
        {
            for by_columns in [false, true] {
                let weight = Tensor::randn_with([outputs, inputs], dtype);
                let weight = if by_columns { weight.t().contiguous().t() } else { weight };
                let own =
                    [Tensor::randn([rows, inputs]), weight, Tensor::randn_with([outputs], dtype)];
                let wide = own.each_ref().map(|x| x.to_dtype(DType::F64));
                let seed = Tensor::randn([rows, outputs]);
                let [got, expected] = [own, wide].map(|inputs| {
                    let [x, weight, bias] = inputs.map(Tensor::with_requires_grad);
                    let y = x.linear(&weight, Some(&bias));
                    (&y * &seed).sum().backward(None);
                    [y, x.grad().unwrap(), weight.grad().unwrap(), bias.grad().unwrap()]
                });
                assert_eq!(
                    got.each_ref().map(Tensor::dtype),
                    [DType::F32, DType::F32, dtype, dtype]
                );
                for ((got, expected), share) in got.iter().zip(expected).zip([0.0, 0.0, 4e-3, 4e-3])
                {
                    let bound = expected.abs() * share + 1e-4;
                    assert!(
                        (got - expected).abs().gt(bound).sum().value() == 0.0,
                        "{dtype} {rows} {inputs} {outputs}"
                    );
                }
            }
        }
    }
    let half = Tensor::ones_with([2, 2], DType::BF16);
    assert!(panic_of(|| half.linear(&Tensor::ones([2, 2]), None)).contains("got bf16 and f32"));
}

#[test]
fn rotary_turns_pairs_as_complex_numbers() {
    railgrad::manual_seed(0);
    let turned =
        |[a, b]: [Tensor; 2], cos: &Tensor, sin: &Tensor| [&a * cos - &b * sin, b * cos + a * sin];
    for dtype in [DType::F64, DType::F32, DType::BF16] {
        for (positions, pairs) in [(1, 1), (5, 32), (300, 19)] {
            let x = Tensor::randn_with([2, positions, 3, 2 * pairs], dtype).transpose(1, 2);
            let [cos, sin] = [(); 2].map(|()| Tensor::randn_with([positions, pairs], dtype));
            assert_matches(
                [x.clone(), cos.clone(), sin.clone()],
                |[x, cos, sin]| x.rotary(cos, sin),
                |[x, cos, sin]| {
                    Tensor::cat(
                        &turned([0, pairs].map(|start| x.narrow(3, start, pairs)), cos, sin),
                        3,
                    )
                },
            );
            assert_matches(
                [x, cos, sin],
                |[x, cos, sin]| x.rotary_with(cos, sin, RotaryOptions::new().interleaved(true)),
                |[x, cos, sin]| {
                    Tensor::stack(
                        &turned([0, 1].map(|start| x.slice(s![Ellipsis, start..;2])), cos, sin),
                        4,
                    )
                    .flatten_dims(3, 4)
                },
            );
        }
    }
    let [odd, even] = [3, 4].map(|features| Tensor::ones([2, features]));
    assert!(panic_of(|| odd.rotary(&odd, &odd)).contains("even last dim"));
    assert!(
        panic_of(|| even.rotary(&even, &even)).contains("do not broadcast to the pairs [2, 2]")
    );
}

#[test]
fn rotary_embedding_turns_by_the_position_times_the_frequency() {
    let rotary = RotaryEmbedding::new(4, 100.0);
    let x = Tensor::from([[1.0, 1.0, 0.0, 0.0]]);
    let (fast, slow) = (7f32.sin_cos(), 0.7f32.sin_cos());
    assert!(rotary.forward_from(&x, 7).allclose(Tensor::from([[fast.1, slow.1, fast.0, slow.0]])));
    assert!(rotary.interleaved(true).forward_from(&x.flip(1), 7).allclose(Tensor::from([[
        0.0,
        0.0,
        slow.1 - slow.0,
        slow.1 + slow.0
    ]])));
}

#[test]
fn a_cache_appends_in_place_and_seldom_moves() {
    let (keys, values) = (Tensor::randn([2, 3, 100, 4]), Tensor::randn([2, 3, 100, 5]));
    for (mut cache, expected) in [(KvCache::with_capacity(100), 1), (KvCache::new(), 8)] {
        let mut places = Vec::new();
        for end in 1..=100 {
            let (k, v) = cache.append(&keys.narrow(2, end - 1, 1), &values.narrow(2, end - 1, 1));
            assert!(k.equal(&keys.narrow(2, 0, end)) && v.equal(&values.narrow(2, 0, end)));
            places.push([k, v].map(|all| all.slice(s![0, 0]).as_ptr()));
        }
        places.dedup();
        assert_eq!((places.len(), cache.len()), (expected, 100));
    }
}

#[test]
fn what_a_cache_gave_never_changes() {
    let (mut cache, row) = (KvCache::with_capacity(4), |value: f32| Tensor::from([[value]]));
    _ = cache.append(&row(1.0), &row(1.0));
    let (before, _) = cache.append(&row(2.0), &row(2.0));
    let mut branch = cache.clone();
    cache.truncate(1);
    assert_eq!(cache.append(&row(3.0), &row(3.0)).0.data(), [1.0, 3.0]);
    assert_eq!(branch.append(&row(4.0), &row(4.0)).1.data(), [1.0, 2.0, 4.0]);
    assert_eq!(before.data(), [1.0, 2.0]);
}

#[test]
fn gradients_flow_through_a_cache() {
    let through = |[first, second, third]: &[Tensor; 3]| {
        let mut cache = KvCache::new();
        let all = [first, second, third].map(|x| cache.append(x, &x.sin())).map(|(k, v)| k * v);
        Tensor::cat(&all, 0)
    };
    assert_matches([2, 1, 1].map(|rows| Tensor::randn([rows, 3])), through, |[a, b, c]| {
        let all = Tensor::cat(&[a, a, b, a, b, c], 0);
        all.sin() * all
    });
}

#[test]
fn a_cache_refuses_what_does_not_fit() {
    let (mut cache, x) = (KvCache::new(), Tensor::ones([2, 1, 3]));
    _ = cache.append(&x, &x);
    for (other, words) in [
        (Tensor::ones([1, 1, 3]), "cannot append shape [1, 1, 3] to [2, 1, 3]"),
        (Tensor::ones([2, 2, 3]), "the same number of positions"),
        (Tensor::ones([3]), "the same number of positions"),
        (x.to_dtype(DType::F64), "cannot append f64 to f32"),
    ] {
        assert!(panic_of(|| cache.append(&x, &other)).contains(words), "{words}");
    }
    assert_eq!(cache.append(&x, &x).0.dims(), [2, 2, 3]);
}
