//! The CTC loss, and bags of embeddings.

use crate::{Call, Workload, call, rand, with_backward};
use railgrad::prelude::*;

/// The sizes of a batch of speech.
struct Speech {
    frames: usize,
    batch: usize,
    classes: usize,
    labels: usize,
}

const CHARACTERS: Speech = Speech { frames: 500, batch: 32, classes: 32, labels: 100 };
const PIECES: Speech = Speech { frames: 200, batch: 16, classes: 1024, labels: 40 };

pub const WORKLOADS: &[Workload] = &[
    ("ctc/characters", || forward(ctc(CHARACTERS))),
    ("ctc/characters+backward", || backward(ctc(CHARACTERS))),
    ("ctc/pieces", || forward(ctc(PIECES))),
    ("ctc/pieces+backward", || backward(ctc(PIECES))),
    ("embedding_bag/mean", || forward(bags())),
    ("embedding_bag/mean+backward", || backward(bags())),
];

fn forward((input, op): (Tensor, impl Fn(&Tensor) -> Tensor + 'static)) -> Call {
    call(input, op)
}

fn backward((input, op): (Tensor, impl Fn(&Tensor) -> Tensor + 'static)) -> Call {
    with_backward([input], move |[input]| op(input))
}

fn ctc(Speech { frames, batch, classes, labels }: Speech) -> (Tensor, impl Fn(&Tensor) -> Tensor) {
    let targets = Tensor::randint(1, classes as i64, [batch, labels]);
    let log_probs = (4.0 * rand([frames, batch, classes])).log_softmax(-1);
    (log_probs, move |x: &Tensor| x.ctc_loss(&targets, vec![frames; batch], vec![labels; batch]))
}

fn bags() -> (Tensor, impl Fn(&Tensor) -> Tensor) {
    let ids = Tensor::randint(0, 100_000, [2048, 32]);
    (rand([100_000, 64]), move |table: &Tensor| ids.embedding_bag(table))
}
