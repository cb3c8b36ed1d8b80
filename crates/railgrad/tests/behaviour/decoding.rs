//! What decoders need: half weights, rotary positions and a cache of keys and values.

use crate::support::{assert_matches, panic_of};
use railgrad::nn::{AttentionOptions, KvCache, RotaryEmbedding, RotaryOptions};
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

/// Attention in `f64`, where each query belongs to one of the last keys and sees a `window` of them.
fn banded([q, k, v]: [&Tensor; 3], window: usize) -> Tensor {
    let group = q.dim_size(1) / k.dim_size(1);
    let [k, v] = [k, v].map(|x| x.to_dtype(DType::F64).repeat_interleave_dim(group, 1));
    let scores = q.to_dtype(DType::F64).matmul(&k.transpose(2, 3)) / (q.dim_size(3) as f64).sqrt();
    let past = (k.dim_size(2) - q.dim_size(2)) as isize;
    let odds = scores.exp().tril(past).triu(past + 1 - window as isize);
    (&odds / odds.sum_dims(-1, true)).matmul(&v)
}

fn grouped() -> AttentionOptions {
    AttentionOptions::new().enable_gqa(true)
}

#[track_caller]
fn assert_within(got: &Tensor, expected: &Tensor, tolerance: f64) {
    assert_eq!(got.dims(), expected.dims());
    let error = (got - expected).abs().max().item::<f64>();
    assert!(error <= tolerance, "off by {error}");
}

#[test]
fn queries_after_a_past_see_their_windows_across_tiles() {
    railgrad::manual_seed(0);
    for (queries, keys) in
        [(1, 300), (2, 5), (33, 34), (40, 250), (130, 131), (200, 500), (450, 450)]
    {
        for window in [1, 7, 97, 1000] {
            let inputs = [(2, queries), (1, keys), (1, keys)];
            let options = grouped().causal_lower_right(true).sliding_window(window);
            assert_matches(
                inputs.map(|(heads, len)| Tensor::randn([1, heads, len, 8])),
                |[q, k, v]| q.scaled_dot_product_attention_with(k, v, options.clone()),
                |inputs| banded(inputs.each_ref(), window),
            );
        }
    }
    let x = Tensor::ones([1, 3, 2]);
    for (options, words) in [
        (grouped().causal_lower_right(true), "a key for each query"),
        (grouped().sliding_window(2), "needs causal attention"),
        (grouped().causal(true).sliding_window(0), "the query's own key"),
    ] {
        let keys = x.narrow(1, 0, 2);
        assert!(
            panic_of(|| x.scaled_dot_product_attention_with(&keys, &keys, options)).contains(words)
        );
    }
}

#[test]
fn a_cache_attends_alike_however_the_positions_are_cut() {
    railgrad::manual_seed(0);
    for (features, half, window) in
        [(32, false, 999), (32, true, 150), (6, true, 999), (16, false, 3)]
    {
        let all = [6, 2, 2].map(|heads| Tensor::randn([2, 300, heads, features]).transpose(1, 2));
        let [q, k, v] = &all;
        let [k, v] = [k, v].map(|x| x.to_dtype(if half { DType::F16 } else { DType::F32 }));
        let expected = banded([q, &k, &v], window);
        let mut cache = KvCache::new().half(half);
        for len in [1, 1, 70, 1, 226, 1] {
            let start = cache.len();
            let [q, k, v] = all.each_ref().map(|x| x.narrow(2, start, len));
            let got = cache.attend(&q, &k, &v, grouped().sliding_window(window));
            assert_within(&got, &expected.narrow(2, start, len), 1e-5);
        }
        assert_eq!(cache.is_half(), half);
    }
}

#[test]
fn each_row_attends_to_its_own_cache_as_it_does_alone() {
    railgrad::manual_seed(0);
    for (features, new) in [(16, 1), (16, 2), (4, 1)] {
        let mut caches = [(0, false), (200, true), (5, false)].map(|(len, half)| {
            let mut cache = KvCache::new().half(half);
            let past = Tensor::randn([1, 2, len, features]);
            _ = cache.append(&past, &past.sin());
            cache
        });
        let mut twins = caches.clone();
        let inputs @ [q, k, v] = &[4, 2, 2].map(|heads| Tensor::randn([3, heads, new, features]));
        let together = KvCache::attend_each(&mut caches, q, k, v, grouped());
        for (row, twin) in twins.iter_mut().enumerate() {
            let [q, k, v] = inputs.each_ref().map(|x| x.narrow(0, row, 1));
            assert!(twin.attend(&q, &k, &v, grouped()).equal(&together.narrow(0, row, 1)));
        }
        let message = panic_of(|| KvCache::attend_each(&mut caches[..2], q, k, v, grouped()));
        assert!(message.contains("2 caches need four dims and a row each"), "{message}");
        assert!(
            panic_of(|| KvCache::attend_each(&mut caches, q, k, v, grouped().mask(q)))
                .contains("no mask")
        );
        assert_eq!(caches.map(|cache| cache.len() - new), [0, 200, 5]);
    }
}

#[test]
fn a_half_cache_widens_for_what_f16_would_spoil() {
    let plain = Tensor::from([[0.1, 2.0]]);
    for odd in [&plain * 1e5, &plain * 1e-7, plain.clone().with_requires_grad()] {
        let mut cache = KvCache::with_capacity(4).half(true);
        let (rounded, _) = cache.append(&plain, &plain.zeros_like());
        assert!(cache.is_half() && rounded.equal(&plain.to_dtype(DType::F16).to_dtype(DType::F32)));
        let (keys, values) = cache.append(&plain, &odd);
        assert!(!cache.is_half() && values.narrow(0, 1, 1).equal(&odd));
        assert!(keys.equal(&Tensor::cat(&[&rounded, &plain], 0)));
        assert_eq!(values.requires_grad(), odd.requires_grad());
    }
}

#[test]
fn a_lone_query_meets_nan_and_infinities_as_many_queries_do() {
    railgrad::manual_seed(0);
    let q = Tensor::ones([1, 1, 2, 16]);
    let v = Tensor::randn([1, 1, 300, 16]);
    for bad in [f32::NAN, f32::INFINITY, f32::NEG_INFINITY, 1e30, -1e30] {
        for count in [1, 200, 300] {
            let mut k = v.sin();
            k.slice_assign(s![.., .., ..count, 0], bad);
            let [one, two] =
                [1, 2].map(|len| q.narrow(2, 0, len).scaled_dot_product_attention(&k, &v));
            let [one, two] = [one, two.narrow(2, 0, 1)].map(|x| x.masked_fill(&x.isnan(), 99));
            assert_within(&one, &two, 1e-5);
        }
    }
}

#[test]
fn an_rms_norm_of_few_lines_has_the_bits_of_a_recorded_one() {
    railgrad::manual_seed(0);
    for (len, scale) in [(1, 1.0), (37, 1.0), (576, 1e30), (5000, 1.0), (8, 0.0)] {
        let x = Tensor::randn([5, len]) * scale;
        let options = nn::NormOptions::new().weight(&Tensor::randn([len]));
        let [plain, recorded] =
            [x.clone(), x.with_requires_grad()].map(|x| x.rms_norm_with([len], options.clone()));
        assert!(plain.equal(&recorded), "{len}");
    }
}

#[test]
fn packed_layers_give_the_same_bits_together_as_apart() {
    railgrad::manual_seed(0);
    let mut layers = Vec::from([300, 261, 300].map(|outputs| nn::Linear::new(400, outputs)));
    layers[1].bias = None;
    layers[2].weight.update(|weight| *weight = weight.to_dtype(DType::BF16));
    layers.pack_weights();
    let layers = [0, 1, 2].map(|nth| &layers[nth]);
    for dims in [&[1, 1, 400][..], &[400], &[2, 3, 400], &[70, 400], &[0, 400]] {
        let x = Tensor::randn(dims);
        let together = no_grad(|| nn::Linear::forward_all(layers, &x));
        assert!(together.iter().zip(layers).all(|(got, layer)| got.equal(&layer.forward(&x))));
        let gated = || nn::Linear::forward_gated(layers[0], layers[2], &x, nn::Activation::Silu);
        assert!(gated().requires_grad() && no_grad(gated).allclose(gated()));
    }
}

#[test]
fn a_cache_keeps_the_gradients_of_what_it_holds_and_of_nothing_else() {
    let plain = |positions: usize| Tensor::ones([positions, 1]);
    for capacity in [4, 8] {
        let mut x = plain(4);
        x.set_requires_grad(true);
        let mut cache = KvCache::with_capacity(capacity);
        _ = cache.append(&x, &x);
        cache.truncate(2);
        _ = railgrad::no_grad(|| cache.append(&plain(3), &plain(3)));
        cache.append(&plain(1), &plain(1)).0.sum().backward(None);
        assert_eq!(x.grad().unwrap().to_vec::<f32>(), [1.0, 1.0, 0.0, 0.0]);
    }
}

#[test]
fn a_truncated_cache_serves_the_next_training_step() {
    let prefix = Tensor::ones([2, 1]);
    let mut x = Tensor::ones([1, 1]);
    x.set_requires_grad(true);
    let mut cache = KvCache::new();
    _ = cache.append(&prefix, &prefix);
    for _ in 0..3 {
        cache.append(&x.square(), &x).0.sum().backward(None);
        cache.truncate(2);
    }
    assert_eq!(x.grad().unwrap().value(), 6.0);
}
