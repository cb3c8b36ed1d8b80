//! Attention across many tiles, its layout, its random numbers and its refusals.

use crate::support::{Cases, assert_matches, panic_of};
use railgrad::nn::AttentionOptions;
use railgrad::prelude::*;
use railgrad::{Generator, manual_seed};

#[test]
fn tiles_agree_with_the_whole_matrix_of_scores() {
    let mut cases = Cases::new(1);
    let lengths = [(1, 1), (1, 7000), (2, 3500), (3, 70), (7, 900), (17, 250), (64, 64), (65, 97)];
    let lengths = lengths.into_iter().chain([(130, 1), (200, 131), (131, 400), (450, 450)]);
    for (queries, keys) in lengths.flat_map(|pair| [pair; 6]) {
        let dtype = [DType::F32, DType::F32, DType::F64, DType::BF16][cases.below(4)];
        let [depth, features] = [(); 2].map(|()| [1, 5, 16, 33, 80][cases.below(5)]);
        let (shared, group) = (1 + cases.below(2), 1 + cases.below(2));
        let mut matrices = |heads: usize, rows: usize, cols: usize| match cases.below(3) {
            0 => Tensor::randn_with([heads, rows, cols], dtype),
            1 => Tensor::randn_with([rows, heads, cols], dtype).transpose(0, 1),
            _ => Tensor::randn_with([heads, cols, rows], dtype).transpose(1, 2),
        };
        let inputs = [
            matrices(shared * group, queries, depth),
            matrices(shared, keys, depth),
            matrices(shared, keys, features),
            matrices(1, if depth > 5 { queries } else { 1 }, keys),
        ];
        let (causal, p, kind) = (cases.below(2) == 0, [0.0, 0.3][cases.below(2)], cases.below(3));
        // Whole tiles at the start are hidden, and some queries see nothing.
        let seen = Tensor::rand([queries, keys]).gt(0.3).triu(cases.below(keys.min(200)));
        let op = |[q, k, v, bias]: &[Tensor; 4]| {
            let options = AttentionOptions::new().causal(causal).dropout(p).enable_gqa(true);
            let options = [options.clone(), options.clone().mask(&seen), options.mask(bias)];
            let attend = || q.scaled_dot_product_attention_with(k, v, options[kind].clone());
            Generator::new(3).run(attend) + bias.sum() * 0.0
        };
        assert_matches(inputs, op, |[q, k, v, bias]| {
            let [k, v] = [k, v].map(|x| x.repeat_interleave_dim(group, 0));
            let scores = q.matmul(&k.transpose(1, 2)) / (depth as f64).sqrt();
            let mut powers = (scores + bias * f64::from(kind == 2)).exp();
            powers = if kind == 1 { powers * &seen } else { powers };
            powers = if causal { powers.tril(0) } else { powers };
            let weights = &powers / powers.sum_dims(-1, true).clamp_min(1e-100);
            Generator::new(3).run(|| weights.dropout(p)).matmul(&v)
        });
    }
}

#[test]
fn a_query_that_sees_no_key_gives_zeros_and_no_gradient() {
    let hidden = f32::NEG_INFINITY;
    for mask in [Tensor::from([[false; 2], [true; 2]]), Tensor::from([[hidden; 2], [0.0; 2]])] {
        let values = Tensor::from([[1.0, 2.0], [3.0, 4.0]]);
        let [q, k, v] =
            [values.ones_like(), values.ones_like(), values].map(Tensor::with_requires_grad);
        let y = q.scaled_dot_product_attention_with(&k, &v, AttentionOptions::new().mask(&mask));
        assert_eq!(y.data(), [0.0, 0.0, 2.0, 3.0]);
        y.backward(None);
        q.grad().unwrap().assert_close(&q.zeros_like());
        k.grad().unwrap().assert_close(&(Tensor::from([[-1.0; 2], [1.0; 2]]) * 0.5f64.sqrt()));
        assert_eq!(v.grad().unwrap().data(), [0.5; 4]);
    }
}

#[test]
fn a_huge_finite_mask_leaves_weights_that_add_up_to_one() {
    let (x, v) = (Tensor::ones([3, 2]), Tensor::ones([3, 1]).with_requires_grad());
    let options = AttentionOptions::new().mask(&Tensor::full([3, 3], f32::MIN));
    x.scaled_dot_product_attention_with(&x, &v, options).backward(None);
    v.grad().unwrap().assert_close(&v.ones_like());
}

#[test]
fn a_nan_query_spoils_its_own_row_only() {
    let (q, k) = (Tensor::from([[f32::NAN], [1.0]]), Tensor::ones([200, 1]));
    assert_eq!(q.scaled_dot_product_attention(&k, &k).isnan().to_vec::<bool>(), [true, false]);
}

#[test]
fn heads_that_a_view_split_are_joined_by_a_view() {
    let split = |heads: usize| Tensor::randn([2, 5, 3, heads, 8]).select(2, 1).transpose(1, 2);
    for shared in [4, 2, 1] {
        let options = AttentionOptions::new().enable_gqa(true);
        let y = split(4).scaled_dot_product_attention_with(&split(shared), &split(shared), options);
        assert!(y.transpose(1, 2).is_contiguous());
    }
}

#[test]
fn dropout_draws_on_the_threads_generator_as_the_op_of_that_name_does() {
    let x = Tensor::ones([3, 5, 2]);
    let after = |draw: &dyn Fn() -> Tensor| {
        manual_seed(1);
        drop(draw());
        Generator::current()
    };
    let attend =
        |p| x.scaled_dot_product_attention_with(&x, &x, AttentionOptions::new().dropout(p));
    assert_eq!(after(&|| attend(0.5)), after(&|| Tensor::ones([3, 5, 5]).dropout(0.5)));
    assert_eq!(after(&|| attend(0.0)), Generator::new(1));
    assert_eq!(attend(1.0).data(), [0.0; 30]);
}

#[test]
fn arguments_that_do_not_fit_are_named() {
    let (x, new) = (Tensor::ones([4, 3, 2]), AttentionOptions::new);
    for (k, options, cause) in [
        (Tensor::ones([2]), new(), "two dims"),
        (Tensor::ones([4, 3, 5]), new(), "keys [4, 3, 5]"),
        (Tensor::ones([2, 3, 2]), new(), "do not broadcast"),
        (Tensor::ones([3, 3, 2]), new().enable_gqa(true), "equal groups"),
        (x.to_dtype(DType::F64), new(), "one dtype"),
        (x.clone(), new().mask(&Tensor::ones([2, 3])), "mask of shape [2, 3]"),
        (x.clone(), new().mask(&Tensor::from([1])), "bools or floats"),
        (x.clone(), new().dropout(1.5), "1.5"),
    ] {
        let message = panic_of(|| x.scaled_dot_product_attention_with(&k, &k, options));
        let is_clear =
            message.starts_with("scaled_dot_product_attention: ") && message.contains(cause);
        assert!(is_clear, "{message}");
    }
}

#[test]
fn the_thirds_of_one_projection_get_the_gradients_that_copies_of_them_get() {
    for (len, causal) in [(5, false), (33, true), (64, true), (150, true)] {
        let op = |x: &Tensor, own: fn(&Tensor) -> Tensor| {
            let thirds = x.chunk(3, -1);
            let [q, k, v] = [0, 1, 2].map(|i| own(&thirds[i]).reshape((2, len, 3, 4)));
            let [q, k, v] = [q, k, v].map(|x| x.transpose(1, 2));
            q.scaled_dot_product_attention_with(&k, &v, AttentionOptions::new().causal(causal))
        };
        let by_position = Tensor::randn([len, 2, 36]).transpose(0, 1);
        for x in
            [Tensor::randn([2, len, 36]), by_position, Tensor::randn([2, len, 40]).narrow(2, 1, 36)]
        {
            assert_matches([x], |[x]| op(x, Tensor::clone), |[x]| op(x, |x| x * 1.0));
        }
    }
}
