//! Recurrent networks and an encoder-decoder.

use super::Step;
use super::data::{drop_rate, init, ints};
use super::parts::{descend, param};
use railgrad::nn::{
    CrossEntropyOptions, Embedding, Gru, Linear, Lstm, MaskOptions, Param, RnnOptions,
    TransformerDecoder, TransformerDecoderLayer, TransformerEncoder, TransformerEncoderLayer,
    TransformerOptions,
};
use railgrad::prelude::*;

/// The label that the loss ignores.
const PADDING: i64 = -100;

#[derive(Module)]
struct Recurrent<R> {
    embed: Embedding,
    rnn: R,
    head: Linear,
}

fn language_model(
    rnn: impl Layer + 'static,
    vocabulary: usize,
    width: usize,
    [steps, batch]: [usize; 2],
) -> Step {
    let embed = Embedding::new(vocabulary, width);
    let model = init(Recurrent { embed, rnn, head: Linear::new(width, vocabulary) });
    let mut optimizer = optim::Adam::new(model.parameters(), 1e-3);
    let ids = ints(1, vocabulary, &[steps, batch]);
    let next = ints(2, vocabulary, &[steps * batch]);
    Box::new(move || {
        let logits = model.head.forward(&model.rnn.forward(&model.embed.forward(&ids)));
        descend(&mut optimizer, logits.flatten_dims(0, 1).cross_entropy(&next))
    })
}

pub fn lstm_lm() -> Step {
    let options = RnnOptions::new().num_layers(2).dropout(drop_rate(0.2));
    language_model(Lstm::with_options(256, 256, options), 2000, 256, [35, 20])
}

pub fn lstm_small() -> Step {
    language_model(Lstm::new(64, 64), 64, 64, [200, 8])
}

pub fn gru_lm() -> Step {
    language_model(Gru::new(256, 256), 2000, 256, [35, 20])
}

pub fn bilstm_tagger() -> Step {
    let model = init(Recurrent {
        embed: Embedding::new(5000, 128),
        rnn: Lstm::with_options(128, 128, RnnOptions::new().bidirectional(true)),
        head: Linear::new(256, 17),
    });
    let mut optimizer = optim::Adam::new(model.parameters(), 1e-3);
    let ids = ints(1, 5000, &[60, 32]);
    let lengths = ints(2, 56, &[32]) + 5;
    let is_padding = Tensor::arange(0, 60, 1).unsqueeze(1).ge(&lengths);
    let tags = ints(3, 17, &[60, 32]).masked_fill(&is_padding, PADDING).flatten();
    Box::new(move || {
        let (hidden, _) =
            model.rnn.forward_with_lengths(&model.embed.forward(&ids), &lengths, None);
        descend(&mut optimizer, model.head.forward(&hidden).flatten_dims(0, 1).cross_entropy(&tags))
    })
}

#[derive(Module)]
struct Translator {
    positions: Param,
    embed: Embedding,
    encoder: TransformerEncoder,
    decoder: TransformerDecoder,
    head: Linear,
}

pub fn seq2seq() -> Step {
    let options =
        TransformerOptions::new().dim_feedforward(512).dropout(drop_rate(0.1)).batch_first(true);
    let encoder_layer = |_| TransformerEncoderLayer::with_options(128, 4, options);
    let decoder_layer = |_| TransformerDecoderLayer::with_options(128, 4, options);
    let model = init(Translator {
        positions: param(&[32, 128]),
        embed: Embedding::new(4000, 128),
        encoder: TransformerEncoder::new((0..2).map(encoder_layer)),
        decoder: TransformerDecoder::new((0..2).map(decoder_layer)),
        head: Linear::new(128, 4000),
    });
    let mut optimizer = optim::AdamW::new(model.parameters(), 1e-3);
    let source = ints(1, 4000, &[16, 32]);
    let target = ints(2, 4000, &[16, 32]);
    let is_padding = Tensor::arange(0, 32, 1).ge(ints(3, 17, &[16, 1]) + 16);
    let labels = ints(4, 4000, &[16, 32]).masked_fill(&is_padding, PADDING).flatten();
    Box::new(move || {
        let embed = |ids| model.embed.forward(ids) + model.positions.get();
        let padded = MaskOptions::new().key_padding_mask(&is_padding);
        let memory = model.encoder.forward_with(&embed(&source), padded.clone());
        let causal = MaskOptions::new().causal(true);
        let hidden = model.decoder.forward_with(&embed(&target), &memory, causal, padded);
        let logits = model.head.forward(&hidden).flatten_dims(0, 1);
        let smoothed = CrossEntropyOptions::new().label_smoothing(0.1);
        descend(&mut optimizer, logits.cross_entropy_with(&labels, smoothed))
    })
}
