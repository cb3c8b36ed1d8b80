//! The workloads that are one recurrent layer, whose input is as wide as its state.

use crate::{Call, Workload, call, rand};
use railgrad::nn::{Gru, Lstm, LstmCell, Rnn, RnnOptions};
use railgrad::prelude::*;

/// The names end in the steps, the batch and the width.
pub const WORKLOADS: &[Workload] = &[
    ("rnn/lstm_35x20x256+backward", || trained(Lstm::new, [35, 20, 256])),
    ("rnn/lstm_200x8x64+backward", || trained(Lstm::new, [200, 8, 64])),
    ("rnn/lstm_100x128x32+backward", || trained(Lstm::new, [100, 128, 32])),
    ("rnn/lstm_100x1x512+backward", || trained(Lstm::new, [100, 1, 512])),
    ("rnn/lstm_20x64x512+backward", || trained(Lstm::new, [20, 64, 512])),
    ("rnn/lstm_16x8x1024+backward", || trained(Lstm::new, [16, 8, 1024])),
    ("rnn/gru_35x20x256+backward", || trained(Gru::new, [35, 20, 256])),
    ("rnn/tanh_50x32x128+backward", || trained(Rnn::new, [50, 32, 128])),
    ("rnn/bilstm_padded_60x32x128+backward", || padded([60, 32, 128])),
    ("rnn/lstm_forward_35x20x256", || evaluated([35, 20, 256])),
    ("rnn/lstm_forward_100x1x128", || evaluated([100, 1, 128])),
    ("rnn/lstm_cell_1x512", || cell([1, 512])),
];

/// Finds the gradients of the input and of all parameters.
fn train<L: Module + 'static>(
    layer: L,
    dims: [usize; 3],
    forward: impl Fn(&L, &Tensor) -> Tensor + 'static,
) -> Call {
    let x = rand(dims).with_requires_grad();
    let upstream = forward(&layer, &x).rand_like();
    let parameters = layer.parameters();
    call(x, move |x| {
        forward(&layer, x).backward(Some(upstream.clone()));
        parameters.iter().for_each(nn::Param::zero_grad);
        x.zero_grad();
    })
}

fn trained<L: Layer + 'static>(new: fn(usize, usize) -> L, dims @ [.., width]: [usize; 3]) -> Call {
    train(new(width, width), dims, L::forward)
}

/// The lengths spread evenly up to the steps, in no order.
fn padded(dims @ [steps, batch, width]: [usize; 3]) -> Call {
    let lstm = Lstm::with_options(width, width, RnnOptions::new().bidirectional(true));
    let lengths = Tensor::arange(0, batch as i64, 1) * 37 % steps as i64 + 1;
    train(lstm, dims, move |lstm, x| lstm.forward_with_lengths(x, &lengths, None).0)
}

fn evaluated(dims @ [.., width]: [usize; 3]) -> Call {
    let lstm = Lstm::new(width, width);
    call(rand(dims), move |x| no_grad(|| lstm.forward(x)))
}

fn cell(dims @ [_, width]: [usize; 2]) -> Call {
    let cell = LstmCell::new(width, width);
    call([dims; 3].map(rand), move |[x, h, c]| no_grad(|| cell.forward(x, Some((h, c)))))
}
