//! `Module::quantize`, and all that can be done to a module afterwards.

use crate::quantized::assert_within;
use crate::support::assert_close;
use railgrad::nn::{Activation, Embedding, Epilogue, Linear, LoraOptions, Param};
use railgrad::prelude::*;
use railgrad::quant::Format::{self, Q4_0, Q8_0};

fn quantized<M: Module>(mut module: M, format: Format) -> M {
    module.quantize(format).unwrap();
    module
}

/// A copy that holds the same values as tensors.
fn as_floats<M: Module + nn::Share>(module: &M) -> M {
    let mut copy = module.deep_copy();
    copy.unfreeze();
    assert!(copy.parameters().iter().all(|param| param.format().is_none()));
    copy
}

fn layer() -> Linear {
    railgrad::manual_seed(0);
    quantized(Linear::new(64, 40), Q4_0)
}

#[test]
fn each_weight_gets_the_format_that_its_uses_allow() {
    #[derive(Module)]
    struct Net {
        layers: Vec<Linear>,
        tables: Vec<Embedding>,
        raw: Param,
    }
    let matrix = |rows, columns| Param::new(Tensor::randn([rows, columns]));
    let [tied, raw, both_ways] = [(); 3].map(|()| matrix(64, 32));
    let plain = |weight| Linear::from_params(weight, None);
    let layers = [
        (plain(matrix(33, 32)), Some(Q4_0)),
        (Linear::from_transposed(matrix(32, 33), None), Some(Q4_0)),
        (plain(tied.tied()), Some(Q8_0)),
        (quantized(plain(matrix(32, 32)), Q8_0), Some(Q8_0)),
        (plain(matrix(32, 33)), None),
        (plain(matrix(2, 32)), None),
        (plain(raw.tied()), None),
        (plain(both_ways.tied()), None),
        (Linear::from_transposed(both_ways, None), None),
        (nn::weight_norm(plain(matrix(32, 32))), None),
    ];
    let (layers, formats): (Vec<_>, Vec<_>) = layers.into_iter().unzip();
    let tables = [tied, matrix(10_000, 32), matrix(512, 32)].map(Embedding::from_param).into();
    let net = quantized(Net { layers, tables, raw }, Q4_0);
    assert_eq!(Vec::from_iter(net.layers.iter().map(|layer| layer.weight.format())), formats);
    let formats = Vec::from_iter(net.tables.iter().map(|table| table.weight.format()));
    assert_eq!(formats, [Some(Q8_0), Some(Q8_0), None]);
    assert!(net.tables[0].weight.is_tied_to(&net.layers[2].weight));
    let ids = Tensor::from([63, 0]);
    assert!(net.tables[0].forward(&ids).equal(&ids.embedding(&net.tables[0].weight.get())));
}

#[test]
fn what_cannot_be_quantised_is_an_error() {
    let refusal = |mut layer: Linear, format| layer.quantize(format).unwrap_err().to_string();
    assert!(refusal(Linear::new(256, 32), Format::Q4_K).contains("Q4_K can only be read"));
    assert!(refusal(Linear::new(33, 32), Q8_0).contains("no weight can be quantised"));
    let broken = Linear::from_params(Param::new(Tensor::full([32, 32], f64::NAN)), None);
    assert!(refusal(broken, Q8_0).starts_with("quantize: `weight`: Q8_0 cannot hold"));
}

#[test]
fn layers_of_any_form_agree_with_their_values() {
    railgrad::manual_seed(1);
    for (dtype, is_transposed) in [(DType::F32, false), (DType::F32, true), (DType::BF16, false)] {
        let weight = Tensor::randn([40, 64]).to_dtype(dtype) * 0.1;
        let bias = Some(Param::new(Tensor::randn([40]).to_dtype(dtype)));
        let mut layer = match is_transposed {
            true => Linear::from_transposed(Param::new(weight.t()), bias),
            false => Linear::from_params(Param::new(weight), bias),
        };
        let before = layer.weight.get();
        layer.pack_weights();
        let layer = quantized(layer, Q8_0);
        assert_within(0.01, &layer.weight.get(), &before);
        let inputs = [64, 40].map(|width| Tensor::randn([3, 2, width]).to_dtype(dtype));
        let [got, expected] = [layer.deep_copy(), as_floats(&layer)].map(|layer| {
            let [x, residual] = inputs.clone().map(Tensor::with_requires_grad);
            let epilogue = Epilogue::new().residual(&residual).activation(Activation::Silu);
            let fused = no_grad(|| layer.forward_with(&x, epilogue.clone()));
            let y = layer.forward_with(&x, epilogue);
            y.sum().backward(None);
            let of_bias = layer.bias.as_ref().unwrap().grad();
            assert_eq!(layer.weight.grad().is_none(), layer.weight.format().is_some());
            [fused, y, x.grad().unwrap(), residual.grad().unwrap(), of_bias.unwrap()]
        });
        for (got, expected) in got.iter().zip(&expected) {
            assert_within(0.02, got, expected);
        }
    }
}

#[test]
fn attention_uses_its_quantised_projections() {
    railgrad::manual_seed(2);
    let [x, memory, other] = [3, 5, 5].map(|len| Tensor::randn([len, 2, 64]));
    let attention = || nn::MultiheadAttention::new(64, 4);
    let joint = quantized(attention(), Q8_0);
    nn::init::normal(joint.in_proj_bias.as_ref().unwrap(), 0.0, 1.0);
    assert_eq!(joint.in_proj_weight.format(), Some(Q8_0));
    for [key, value] in [[&x, &x], [&memory, &memory], [&memory, &other]] {
        let expected = as_floats(&joint).attend(&x, key, value);
        assert_within(0.02, &joint.attend(&x, key, value), &expected);
    }
    let apart = quantized(attention().kdim(32).vdim(33), Q8_0);
    let formats = [&apart.k_proj_weight, &apart.v_proj_weight].map(|w| w.as_ref()?.format());
    assert_eq!(formats, [Some(Q8_0), None]);
    let [key, value] = [32, 33].map(|width| memory.narrow(-1, 0, width));
    let expected = as_floats(&apart).attend(&x, &key, &value);
    assert_within(0.02, &apart.attend(&x, &key, &value), &expected);
}

#[test]
fn training_casting_copying_and_averaging_keep_the_blocks() {
    let mut layer = layer();
    let before = layer.weight.get();
    let mut average = optim::Ema::new(&layer, 0.5);
    let mut optimizer = optim::AdamW::new(layer.parameters(), 0.1);
    layer.train();
    layer.pack_weights();
    layer.forward(&Tensor::ones([64])).sum().backward(None);
    optimizer.step();
    layer.to_dtype(DType::BF16);
    assert_eq!(layer.weight.get().dtype(), DType::BF16);
    average.update();
    layer.to_dtype(DType::F32);
    for layer in [&layer, &layer.deep_copy(), average.module()] {
        assert!(layer.weight.format() == Some(Q4_0) && layer.weight.get().equal(&before));
        assert!(!layer.weight.requires_grad() && layer.bias.as_ref().unwrap().requires_grad());
    }
    let summary = layer.summary();
    assert!(summary.contains("Q4_0") && summary.ends_with("1,600 bytes in all"), "{summary}");
}

#[test]
fn a_write_or_unfreezing_makes_a_tensor() {
    let layer = layer();
    let before = layer.weight.get();
    let learned = as_floats(&layer);
    learned.forward(&Tensor::ones([64])).sum().backward(None);
    assert!(learned.weight.get().equal(&before) && learned.weight.grad().is_some());

    let version = layer.weight.version();
    layer.weight.update(|weight| *weight += 1e-4);
    assert!(layer.weight.format().is_none() && layer.weight.version() != version);
    assert!(layer.weight.get().equal(&(before + 1e-4)) && !layer.weight.requires_grad());
    layer.weight.update(|_| layer.weight.set_requires_grad(true));
    assert!(layer.weight.requires_grad());
}

#[test]
fn a_load_keeps_the_format_only_if_that_loses_nothing() {
    let saved = layer().state_dict();
    let mut other = quantized(Linear::new(64, 40), Q4_0);
    for _ in 0..2 {
        other.load_state_dict(&saved).unwrap();
        assert!(other.weight.format() == Some(Q4_0) && other.weight.get().equal(&saved["weight"]));
    }
    let floats = Linear::new(64, 40).state_dict();
    other.load_state_dict(&floats).unwrap();
    assert!(other.weight.format().is_none() && other.weight.get().equal(&floats["weight"]));
}

#[test]
fn an_adapter_is_trained_and_merged_without_rounding() {
    let mut net = vec![layer()];
    net.add_lora(LoraOptions::new(["0"])).unwrap();
    let base = net[0].weight.get();
    let mut optimizer = optim::Sgd::new(net.parameters(), 1e-4);
    let x = Tensor::randn([5, 64]);
    net[0].forward(&x).sum().backward(None);
    optimizer.step();
    assert_eq!(net[0].weight.format(), Some(Q4_0));
    let state = net.state_dict();
    let delta = state["0.lora_B.weight"].matmul(&state["0.lora_A.weight"]);
    net.merge_lora().unwrap();
    assert_within(1e-3, &(net[0].weight.get() - base), &delta);
}

#[test]
fn groups_of_layers_give_what_each_gives() {
    railgrad::manual_seed(3);
    for change in 0..5 {
        let mut layers = vec![
            quantized(Linear::new(64, 40), Q8_0),
            quantized(Linear::new(64, 40).without_bias(), Q4_0),
            quantized(Linear::new(64, 33), Q4_0),
        ];
        layers.freeze();
        let x = Tensor::randn([3, 64]);
        let x = if change == 1 { x.with_requires_grad() } else { x };
        match change {
            2 => drop(layers.register_forward_hook("1", |_, y| Some(y * 2.0)).unwrap()),
            3 => {
                layers.add_lora(LoraOptions::new(["1"])).unwrap();
                nn::init::ones(layers[1].parameters().last().unwrap());
                layers.freeze();
            }
            4 => layers[1].weight.update(|_| ()),
            _ => {}
        }
        let group = [&layers[0], &layers[1], &layers[2]];
        let each = group.map(|layer| layer.forward(&x));
        for (got, expected) in Linear::forward_all(group, &x).iter().zip(&each) {
            assert!(got.equal(expected) && got.requires_grad() == (change == 1));
        }
        let gated = Linear::forward_gated(group[0], group[1], &x, Activation::Silu);
        assert_eq!(gated.requires_grad(), change == 1);
        assert_close(&gated.detach(), &(each[0].silu() * &each[1]).detach());
    }
}

#[test]
#[cfg(feature = "io")]
fn a_checkpoint_restores_a_format_that_can_only_be_read() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/files/fixtures/blocks.gguf");
    let matrix = railgrad::io::Gguf::open(path).unwrap().quantized("Q6_K").unwrap();
    let mut layer = Linear::from_params(Param::quantized(matrix), None);
    let mut optimizer = optim::Sgd::new(layer.parameters(), 0.1);
    railgrad::Checkpoint::capture(&layer, &optimizer).restore(&mut layer, &mut optimizer).unwrap();
    assert_eq!(layer.weight.format(), Some(Format::Q6_K));
}
