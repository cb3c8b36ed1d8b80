//! Padded batches, and recurrent layers as functions of their input and their state.

use crate::harness::{normal, table};
use railgrad::nn::*;
use railgrad::{DType, Generator, Tensor};

/// The same weights each time, in the dtype of `x` if that is a float.
fn like<M: Module>(x: &Tensor, build: impl FnOnce() -> M) -> M {
    let mut layer = Generator::new(5).run(build);
    layer.to_dtype(if x.dtype().is_float() { x.dtype() } else { DType::F32 });
    layer
}

fn both_ways() -> RnnOptions {
    RnnOptions::new().bidirectional(true)
}

fn joined<const N: usize>(parts: [Tensor; N]) -> Tensor {
    Tensor::cat(&parts.map(|part| part.flatten()), 0)
}

table! {
    pad_sequence: [normal([2, 3]), normal([4, 3])] => |[a, b]| Tensor::pad_sequence(&[a, b, a]);
    pad_sequence_left: [normal([2]), normal([4])] => |[a, b]| {
        let options = PadSequenceOptions::new().batch_first(true).padding_value(1);
        Tensor::pad_sequence_with(&[a, b], options.padding_side(PaddingSide::Left))
    };
    lstm: [normal([3, 4, 1]), normal([2, 4, 1])] => |[x, h]| {
        let lstm = like(x, || Lstm::with_options(1, 1, both_ways()));
        let (y, (h, c)) = lstm.forward_with_lengths(x, &Tensor::from([1, 3, 0, 2]), Some((h, h)));
        joined([y, h, c])
    };
    gru: [normal([3, 1]), normal([2, 2])] => |[x, h]| {
        let gru = like(x, || Gru::with_options(1, 2, both_ways()));
        joined(gru.forward_with_state(x, Some(h)).into())
    };
    rnn: [normal([2, 3, 2])] => |[x]| {
        like(x, || Rnn::with_options(2, 3, both_ways().batch_first(true).num_layers(2))).forward(x)
    };
    lstm_cell: [normal([2, 3]), normal([2, 2]), normal([2, 2])] => |[x, h, c]| {
        joined(like(x, || LstmCell::new(3, 2)).forward(x, Some((h, c))).into())
    };
}
