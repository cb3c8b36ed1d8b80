//! The operators of attention, against means worked by hand and against each other.

use crate::testing::{Net, assert_near};
use railgrad::Tensor;

#[test]
fn equal_scores_give_the_mean_of_the_values_in_the_band() {
    let mut net = Net::new();
    net.input("q", Tensor::zeros([1, 1, 2, 1])).input("past", [[[[1.0], [2.0]]]]);
    net.input("v", [[[[6.0], [11.0]]]]).node("y = Attention(q, v, v, , past, past)");
    assert_near(&net.y().flatten(), &Tensor::from([5.0, 5.0]));
    assert_near(&net.with("is_causal", 1).y().flatten(), &Tensor::from([3.0, 5.0]));
    assert_near(&net.with("left_window_size", 1).y().flatten(), &Tensor::from([4.0, 8.5]));
}

#[test]
fn showing_the_scores_changes_no_result_even_of_a_query_that_sees_nothing() {
    let mut net = Net::new();
    net.input("q", Tensor::randn([2, 3, 16])).input("k", Tensor::randn([2, 5, 8]));
    net.input("short", Tensor::randn([3, 4])).input("lengths", [2_i64, 4]);
    net.node("y, , , scores = Attention(q, k, k, short, , , lengths)").with("is_causal", 1);
    let y = net.with("q_num_heads", 4).with("kv_num_heads", 2).y();
    assert_eq!(y.get(&[0, 0, 0]), 0.0);
    // The passes drop the scores, so `y` above is checked on both paths.
    assert_eq!(net.run(&["scores"]).unwrap()["scores"].dims(), [2, 4, 3, 5]);
}

#[test]
fn grouped_attention_on_a_cache_is_a_rotation_and_causal_attention() {
    let mut net = Net::new();
    net.input("q", Tensor::randn([1, 2, 16])).input("k", Tensor::randn([1, 2, 8]));
    net.input("past", Tensor::randn([1, 2, 3, 4])).weight("angles", Tensor::randn([9, 2]));
    let mut plain = net.clone();
    plain.weight("at", [[3_i64, 4]]).weight("start", [3_i64]);
    plain.node("a = RotaryEmbedding(q, angles, angles, at)").with("num_heads", 4);
    plain.node("b = com.microsoft.RotaryEmbedding(k, start, angles, angles)");
    plain.node("y = Attention(a, b, k, , past, past)").with("is_causal", 1);
    plain.with("q_num_heads", 4).with("kv_num_heads", 2);
    net.weight("last", [4_i64]).weight("total", 5_i64);
    net.node(
        "y = com.microsoft.GroupQueryAttention(q, k, k, past, past, last, total, angles, angles)",
    );
    net.with("num_heads", 4).with("kv_num_heads", 2).with("do_rotary", 1);
    assert_near(&net.y(), &plain.y());
    // A cache may have room to spare.
    net.inputs.insert("past".into(), net.inputs["past"].pad([0, 0, 0, 4]));
    assert_near(&net.y(), &plain.y());
    assert!(net.with("qk_output", 1).refusal().contains("`qk_output` is not supported"));
}

#[test]
fn projected_attention_with_lengths_is_multi_head_attention_with_a_mask() {
    let mut net = Net::new();
    net.input("x", Tensor::randn([2, 3, 4])).weight("b", Tensor::randn([12]));
    let mut plain = net.clone();
    plain.input("mask", [[1_i64, 1, 1], [1, 1, 0]]);
    plain.node("y = com.microsoft.MultiHeadAttention(x, x, x, b, mask)").with("num_heads", 2);
    net.weight("w", Tensor::eye(4).tile([1, 3])).input("lengths", [3_i64, 2]);
    net.node("y = com.microsoft.Attention(x, w, b, lengths)").with("num_heads", 2);
    assert_near(&net.y(), &plain.y());
}

#[test]
fn the_delta_rule_writes_what_the_decayed_state_lacks() {
    let mut net = Net::new();
    net.input("one", [[[1.0], [1.0]]]).input("v", [[[8.0], [10.0]]]);
    net.weight("half", [[[0.5], [0.5]]]).node("decay = Log(half)");
    net.node("y = LinearAttention(one, one, v, , decay, half)");
    assert_near(
        &net.with("q_num_heads", 1).with("kv_num_heads", 1).y(),
        &Tensor::from([[[4.0], [6.0]]]),
    );
    assert!(net.with("update_rule", "delta").refusal().contains("do not fit `delta`"));
}
