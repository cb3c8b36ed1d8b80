//! Layers: modes, odd inputs and mistakes. Their values are checked in `twins`.

use crate::support::panic_of;
use railgrad::Tensor;
use railgrad::nn::*;

#[test]
fn dropout_acts_only_while_training_wherever_it_is() {
    railgrad::manual_seed(0);
    let x = Tensor::randn([5, 3, 4]);
    let mut layers: [Box<dyn Layer>; 5] = [
        Box::new(std::sync::Arc::new(Dropout2d::new(0.5))),
        Box::new(Sequential::new().then(Sequential::new().then(Dropout::new(0.5)))),
        Box::new(MultiheadAttention::new(4, 2).dropout(0.5)),
        Box::new(TransformerEncoderLayer::new(4, 2)),
        Box::new(Gru::with_options(4, 3, RnnOptions::new().num_layers(2).dropout(0.5))),
    ];
    let repeats = |layer: &dyn Layer| layer.forward(&x).equal(&layer.forward(&x));
    for layer in &mut layers {
        assert!(!repeats(layer));
        layer.eval();
        assert!(repeats(layer));
        layer.train();
        assert!(!repeats(layer));
    }
}

#[test]
fn one_step_of_a_chain_can_be_frozen() {
    let mut chain = Sequential::new().then(Linear::new(2, 2)).then(BatchNorm::new(2));
    chain.iter_mut().take(1).for_each(|step| step.freeze());
    chain.forward(&Tensor::randn([3, 2])).backward(None);
    let reached = chain.parameters().into_iter().map(|param| param.grad().is_some());
    assert!(reached.eq([false, false, true, true]));
}

#[test]
fn an_empty_batch_passes_through() {
    let x = Tensor::ones([3, 0, 4]);
    assert_eq!(Lstm::new(4, 2).forward(&x).dims(), [3, 0, 2]);
    assert_eq!(TransformerEncoderLayer::new(4, 2).forward(&x).dims(), [3, 0, 4]);
}

#[test]
fn mistakes_name_the_layer_at_the_callers_line() {
    let (x, attention) = (Tensor::ones([3, 2, 4]), MultiheadAttention::new(4, 2));
    let masked = |masks| attention.attend_with(&x, &x, &x, masks);
    let (gru, groups) = (Gru::new(4, 5), ConvOptions::new().groups(2));
    let short = Tensor::ones([2, 3]);
    for (message, cause) in [
        (panic_of(|| Conv2d::with_options(3, 4, 1, groups)), "Conv2d: 4 and 3 channels"),
        (panic_of(|| GroupNorm::new(0, 4)), "into 0 groups"),
        (panic_of(|| Dropout::new(1.5)), "is 1.5"),
        (panic_of(|| Embedding::new(2, 2).padding_idx(2)), "not among 2"),
        (panic_of(|| MultiheadAttention::new(4, 0)), "into 0 heads"),
        (panic_of(|| attention.attend(&x, &short, &short)), "keys [2, 3]"),
        (panic_of(|| masked(MaskOptions::new().attn_mask(&short))), "[3, 3] or [4, 3, 3]"),
        (panic_of(|| masked(MaskOptions::new().key_padding_mask(&x))), "should be [2, 3]"),
        (panic_of(|| gru.forward(&short)), "Gru: needs 2 or 3 dims"),
        (panic_of(|| gru.forward(&x.narrow(0, 0, 0))), "at least one step"),
        (panic_of(|| gru.forward_with_state(&x, Some(&short))), "should be f32 [1, 2, 5]"),
        (panic_of(|| Sequential::new().then(BatchNorm::new(3)).forward(&x)), "batch_norm: "),
    ] {
        assert!(message.contains(cause), "{message}");
    }
}
