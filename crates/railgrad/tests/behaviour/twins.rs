//! Layers and optimizers against recorded runs of their twins in tools/training/twins.py.

use crate::modules::same_state;
use railgrad::nn::*;
use railgrad::optim::*;
use railgrad::{CloseOptions, DType, Tensor, io, manual_seed};
use std::path::PathBuf;
use std::rc::Rc;

/// The recorded tensors whose names start with `prefix`, without it.
fn recorded(prefix: &str) -> StateDict {
    let all = io::safetensors::from_bytes(include_bytes!("data/runs.safetensors")).unwrap().0;
    let within = |(key, x): (String, _)| Some((key.strip_prefix(prefix)?.to_owned(), x));
    all.into_iter().filter_map(within).collect()
}

#[track_caller]
fn assert_follows(ours: &Tensor, theirs: &Tensor, what: &str) {
    let is_close = ours.allclose_with(theirs, CloseOptions::new().rtol(1e-5).atol(1e-5));
    assert!(ours.dims() == theirs.dims() && is_close, "{what}:\n{ours}\nPyTorch:\n{theirs}");
}

/// A layer, and how the run calls it.
#[derive(Module)]
struct Twin {
    #[module(flatten)]
    layer: Box<dyn Module>,
    #[module(skip)]
    call: Rc<dyn Fn(&Tensor) -> Tensor>,
}

fn called<L: Module + railgrad::nn::Share + 'static>(
    layer: L,
    call: fn(&L, &Tensor) -> Tensor,
) -> Twin {
    Twin { layer: Box::new(layer.share()), call: Rc::new(move |x| call(&layer, x)) }
}

fn plain<L: Layer + railgrad::nn::Share + 'static>(layer: L) -> Twin {
    called(layer, L::forward)
}

fn joined(tensors: impl IntoIterator<Item = Tensor>) -> Tensor {
    let parts = tensors.into_iter().map(|x| x.flatten().to_dtype(DType::F32));
    Tensor::cat(&parts.collect::<Vec<_>>(), 0)
}

fn lstm_twice(layer: &Lstm, x: &Tensor) -> Tensor {
    let (_, (h, c)) = layer.forward_with_state(x, None);
    let (output, (h, c)) = layer.forward_with_state(x, Some((&h, &c)));
    joined([output, h, c])
}

fn gru_twice(layer: &Gru, x: &Tensor) -> Tensor {
    let (output, h) = layer.forward_with_state(x, Some(&layer.forward_with_state(x, None).1));
    joined([output, h])
}

fn lengths() -> Tensor {
    Tensor::from([2, 4, 1])
}

/// A layer is called twice, the second time from the state that the first gave.
fn twice<S>(call: impl Fn(Option<&S>) -> (Tensor, S)) -> (Tensor, S) {
    call(Some(&call(None).1))
}

fn padded() -> MaskOptions {
    MaskOptions::new().key_padding_mask(&Tensor::from([[false; 3], [false, false, true]]))
}

fn cross_attention(layer: &MultiheadAttention, x: &Tensor) -> Tensor {
    let hidden = Tensor::from([[false, true, false], [true, false, false]]);
    layer.attend_with(&x.narrow(1, 0, 2), x, x, padded().attn_mask(&hidden))
}

fn biased_attention(layer: &MultiheadAttention, x: &Tensor) -> Tensor {
    let bias = Tensor::arange(0, 36, 1).reshape([4, 3, 3]).sin();
    layer.attend_with(x, &(x * 2.0), &(x + 1.0), padded().attn_mask(&bias))
}

fn cnn() -> Twin {
    let features = Sequential::new().then(Conv2d::new(1, 3, 3).without_bias());
    let features =
        features.then(BatchNorm::new(3)).then_fn(Tensor::relu).then_fn(|x| x.max_pool2d(2));
    let flat = Sequential::new().then(features).then_fn(|x| x.flatten_dims(1, -1));
    plain(flat.then(Dropout::new(0.0)).then(Linear::new(12, 4)))
}

fn tied() -> Twin {
    let table = Embedding::new(5, 3);
    let head = Linear::from_params(table.weight.tied(), None);
    plain(Sequential::new().then(table).then_fn(Tensor::tanh).then(head).deep_copy())
}

fn block() -> TransformerOptions {
    TransformerOptions::new().dim_feedforward(6).dropout(0.0)
}

fn halving() -> ConvOptions {
    ConvOptions::new().stride(2).padding(1).groups(2)
}

fn deep() -> RnnOptions {
    RnnOptions::new().num_layers(2).bidirectional(true)
}

type Build = fn() -> Twin;

const LAYERS: &[(&str, Build)] = &[
    ("linear", || plain(Linear::new(5, 3))),
    ("embedding", || plain(Embedding::new(5, 3).padding_idx(1))),
    ("conv1d", || {
        plain(Conv1d::with_options(2, 3, 3, ConvOptions::new().dilation(2).padding_same()))
    }),
    ("conv2d", || plain(Conv2d::with_options(4, 6, (3, 2), halving()))),
    ("conv_transpose2d", || {
        plain(ConvTranspose2d::with_options(2, 6, 2, halving().output_padding(1)))
    }),
    ("layer_norm", || plain(LayerNorm::with_shape([2, 3]).eps(0.1))),
    ("rms_norm", || plain(RmsNorm::new(4))),
    ("group_norm", || plain(GroupNorm::new(2, 4))),
    ("batch_norm", || plain(BatchNorm::new(3).eps(0.1).momentum(0.3))),
    ("batch_norm_even", || plain(BatchNorm::new(2).momentum(None))),
    ("attention", || plain(MultiheadAttention::new(4, 2))),
    ("attention_unbatched", || {
        plain(MultiheadAttention::new(4, 2).without_bias().batch_first(true))
    }),
    ("attention_cross", || {
        called(MultiheadAttention::new(4, 2).batch_first(true), cross_attention)
    }),
    ("attention_biased", || called(MultiheadAttention::new(4, 2), biased_attention)),
    ("attention_widths", || {
        called(MultiheadAttention::new(4, 2).kdim(3).vdim(2), |layer, x| {
            let [key, value] = [3, 2].map(|width| x.narrow(-1, 0, width));
            let (output, weights) = layer.attend_with_weights(x, &key, &value, padded());
            joined([output, weights])
        })
    }),
    ("attention_heads", || {
        called(MultiheadAttention::new(4, 2), |layer, x| {
            let causal = MaskOptions::new().causal(true);
            let (output, weights) = layer.attend_with_head_weights(x, x, x, causal);
            joined([output, weights])
        })
    }),
    ("transformer_decoder", || {
        let layer = TransformerDecoderLayer::with_options(4, 2, block().norm_first(true));
        called(layer, |layer, x| layer.forward(&x.narrow(0, 0, 2), x))
    }),
    ("transformer_whole", || {
        called(Transformer::with_options(4, 2, 2, 1, block().batch_first(true)), |model, x| {
            let masks = TransformerMasks::new().source(padded()).memory(padded());
            model.forward_with(x, &x.sin(), masks.target(MaskOptions::new().causal(true)))
        })
    }),
    ("transformer", || plain(TransformerEncoderLayer::with_options(4, 2, block()))),
    ("transformer_causal", || {
        let options = block().activation(Tensor::gelu).layer_norm_eps(0.1).bias(false);
        let options = options.batch_first(true).norm_first(true);
        let layer = TransformerEncoderLayer::with_options(4, 2, options);
        called(layer, |layer, x| layer.forward_with(x, padded().causal(true)))
    }),
    ("lstm", || plain(Lstm::new(3, 2))),
    ("lstm_deep", || called(Lstm::with_options(3, 2, deep().batch_first(true)), lstm_twice)),
    ("gru", || {
        called(Gru::with_options(3, 2, RnnOptions::new().bias(false).batch_first(true)), gru_twice)
    }),
    ("gru_deep", || called(Gru::with_options(3, 2, deep()), gru_twice)),
    ("cnn", cnn),
    ("tied", tied),
    ("rnn", || {
        called(Rnn::new(3, 2), |rnn, x| {
            joined(<[_; 2]>::from(twice(|h| rnn.forward_with_state(x, h))))
        })
    }),
    ("rnn_packed", || {
        called(Rnn::with_options(3, 4, deep()).nonlinearity(Nonlinearity::Relu), |rnn, x| {
            joined(<[_; 2]>::from(twice(|h| rnn.forward_with_lengths(x, &lengths(), h))))
        })
    }),
    ("lstm_packed", || {
        called(Lstm::with_options(3, 2, deep().batch_first(true)), |lstm, x| {
            let (_, (h, c)) = lstm.forward_with_lengths(x, &lengths(), None);
            let (output, (h, c)) = lstm.forward_with_lengths(x, &lengths(), Some((&h, &c)));
            joined([output, h, c])
        })
    }),
    ("gru_packed", || {
        called(Gru::with_options(3, 2, deep()), |gru, x| {
            joined(<[_; 2]>::from(twice(|h| gru.forward_with_lengths(x, &lengths(), h))))
        })
    }),
    ("lstm_cell", || {
        called(LstmCell::new(3, 2), |cell, x| {
            let (h, c) = cell.forward(&x.select(0, 0), None);
            joined(<[_; 2]>::from(cell.forward(&x.select(0, 1), Some((&h, &c)))))
        })
    }),
    ("gru_cell", || {
        called(GruCell::new(3, 2), |cell, x| {
            cell.forward(&x.select(0, 1), Some(&cell.forward(&x.select(0, 0), None)))
        })
    }),
    ("rnn_cell", || {
        called(RnnCell::new(3, 4).without_bias().nonlinearity(Nonlinearity::Relu), |cell, x| {
            cell.forward(&x.select(0, 1), Some(&cell.forward(&x.select(0, 0), None))).flatten()
        })
    }),
    ("conv3d", || {
        let options = ConvOptions::new().padding(1).padding_mode(railgrad::PadMode::Circular);
        plain(Conv3d::with_options(2, 3, [1, 2, 3], options))
    }),
    ("conv_transpose1d", || plain(ConvTranspose1d::with_options(2, 4, 3, halving()))),
    ("conv_transpose3d", || plain(ConvTranspose3d::new(2, 1, 2))),
    ("instance_norm", || plain(InstanceNorm::new(3).with_affine().with_running_stats())),
    ("prelu", || plain(PRelu::new(3))),
    ("bilinear", || {
        called(Bilinear::new(3, 2, 4), |layer, x| layer.forward(x, &x.narrow(1, 0, 2)))
    }),
    ("embedding_bag", || plain(EmbeddingBag::new(5, 3).padding_idx(1))),
];

#[test]
fn each_layer_follows_pytorch_step_by_step() {
    for (name, build) in LAYERS {
        let (mut twin, run) = (build(), recorded(&format!("layers.{name}.")));
        twin.load_state_dict(&recorded(&format!("layers.{name}.start."))).unwrap();
        let order: Vec<_> = twin.named_parameters().into_iter().map(|(name, _)| name).collect();
        assert_eq!(order.join(" "), String::from_utf8(run["order"].to_vec()).unwrap());
        let mut optimizer = Sgd::new(twin.parameters(), 0.5);
        for (step, x) in run["inputs"].unbind(0).iter().enumerate() {
            let (output, what) = ((twin.call)(x), format!("{name}, step {step}"));
            assert_follows(&output, &run["outputs"].select(0, step), &what);
            let target = Tensor::arange(0, output.numel() as i64, 1).reshape(output.dims()).sin();
            output.mse_loss(&target).backward(None);
            optimizer.step();
            optimizer.zero_grad();
            let state = joined(twin.state_dict().into_values());
            assert_follows(&state, &run["states"].select(0, step), &what);
        }
        twin.eval();
        assert_follows(&(twin.call)(&run["inputs"].select(0, 0)), &run["evaluated"], name);
    }
}

#[test]
fn each_layer_starts_from_pytorchs_distributions() {
    manual_seed(0);
    for (name, build) in LAYERS {
        let states: Vec<_> = (0..400).map(|_| build().state_dict()).collect();
        let moments = recorded(&format!("layers.{name}."))["moments"].unbind(0);
        for (key, theirs) in states[0].keys().zip(moments) {
            let draws = joined(states.iter().map(|state| state[key].clone()));
            let ours = joined([1.0, 2.0, 4.0].map(|n| draws.pow(n).mean().pow(1.0 / n)));
            // Three standard errors of the smallest tensor's mean. Uniform and normal draws of one
            // variance differ by more than this in the fourth moment.
            let tolerance = CloseOptions::new().rtol(0.0).atol(0.09 * theirs.get_as::<f64>(&[1]));
            assert!(ours.allclose_with(&theirs, tolerance), "{name}, {key}: {ours} {theirs}");
        }
    }
}

/// tools/training/check_in_pytorch.py names a folder, and reads what this leaves there.
#[test]
fn a_saved_layer_loads_into_a_new_one() {
    let scratch = tempfile::tempdir().unwrap();
    let folder = std::env::var_os("SAVED_LAYERS").map_or(scratch.path().into(), PathBuf::from);
    manual_seed(0);
    for (name, build) in LAYERS {
        let (mut saved, mut loaded) = (build(), build());
        let input = recorded(&format!("layers.{name}."))["inputs"].select(0, 0);
        (saved.call)(&input).square().mean().backward(None);
        Sgd::new(saved.parameters(), 0.1).step();
        let path = folder.join(format!("{name}.safetensors"));
        saved.save(&path).unwrap();
        loaded.load(&path).unwrap();
        assert!(same_state(&saved.state_dict(), &loaded.state_dict()), "{name}");
        saved.eval();
        let call = [("output".into(), (saved.call)(&input)), ("input".into(), input)];
        io::save(path.with_extension("call.safetensors"), &call.into()).unwrap();
    }
}

fn optimizer(name: &str, params: &[Param; 2]) -> Box<dyn Optimizer> {
    let (sgd, adam) = (Sgd::new(params.clone(), 0.1), Adam::new(params.clone(), 0.1));
    let (adamw, rms) = (AdamW::new(params.clone(), 0.1), RmsProp::new(params.clone(), 0.1));
    match name {
        "sgd" => Box::new(sgd),
        "sgd_dampened" => Box::new(sgd.momentum(0.9).dampening(0.3).weight_decay(0.2)),
        "sgd_nesterov" => Box::new(sgd.momentum(0.8).nesterov(true).weight_decay(0.2)),
        "adam" => Box::new(adam),
        "adam_tuned" => Box::new(adam.betas(0.5, 0.7).eps(0.1).weight_decay(0.2)),
        "adamw" => Box::new(adamw),
        "rmsprop" => Box::new(rms),
        "rmsprop_momentum" => Box::new(rms.momentum(0.5).alpha(0.8).weight_decay(0.2)),
        "rmsprop_centered" => Box::new(rms.centered(true).eps(0.1)),
        "rmsprop_both" => Box::new(rms.centered(true).momentum(0.5).alpha(0.9)),
        "step" => Box::new(sgd.schedule(Schedule::step(5, 0.3))),
        "linear" => Box::new(sgd.schedule(Schedule::linear(0.2, 0.9, 7))),
        "warm_up_cosine_groups" => Box::new(
            AdamW::new([params[0].clone()], 0.1)
                .group(ParamGroup::new([params[1].clone()]).lr(0.3).weight_decay(0.0))
                .betas(0.8, 0.9)
                .weight_decay(0.5)
                .schedule(Schedule::warm_up(4).then(Schedule::cosine(6, 0.01))),
        ),
        "one_cycle_adamw" => Box::new(adamw.schedule(Schedule::one_cycle(12))),
        "one_cycle_sgd" => Box::new(sgd.schedule(Schedule::one_cycle(12))),
        "one_cycle_rmsprop" => Box::new(rms.schedule(Schedule::one_cycle(12))),
        "one_cycle_tuned" => {
            let options = OneCycleOptions::new().pct_start(0.5).cycle_momentum(false);
            let options = options.div_factor(5.0).final_div_factor(4.0);
            Box::new(adam.schedule(Schedule::one_cycle_with(12, options)))
        }
        _ => panic!("{name} has no twin here"),
    }
}

#[test]
fn each_optimizer_and_schedule_follows_pytorch_step_by_step() {
    let (descent, runs) = (recorded("descent."), recorded("optimizers."));
    let names: Vec<_> = runs.keys().filter_map(|key| key.strip_suffix(".states")).collect();
    assert!(!names.is_empty());
    for name in names {
        let params = [0, 1].map(|row| Param::new(descent["start"].select(0, row)));
        let mut optimizer = optimizer(name, &params);
        for (step, pull) in descent["pulls"].unbind(0).iter().enumerate() {
            for param in &params[..if step % 3 == 0 { 1 } else { 2 }] {
                (param.get().mse_loss(pull) * 3.0).backward(None);
            }
            clip_grad_norm(&params, 3.0);
            let rate: f64 = runs[&format!("{name}.rates")].get_as(&[step]);
            assert!((optimizer.lr() - rate).abs() < 1e-15, "{name}, step {step}");
            optimizer.step();
            optimizer.zero_grad();
            let theirs = runs[&format!("{name}.states")].select(0, step);
            let ours = Tensor::stack(&params.each_ref().map(Param::get), 0);
            assert_follows(&ours, &theirs, &format!("{name}, step {step}"));
        }
    }
}
