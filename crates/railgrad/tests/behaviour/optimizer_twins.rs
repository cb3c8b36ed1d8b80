//! Optimizers against the runs of tools/training/record_optimizers.py. Each run is also resumed from a
//! checkpoint, and must go on bit for bit.

use railgrad::nn::{
    BatchNorm, Embedding, EmbeddingBag, EmbeddingBagOptions, EmbeddingOptions, Param,
};
use railgrad::optim::*;
use railgrad::prelude::*;
use railgrad::{Checkpoint, CloseOptions, io};

const PADDING: i64 = 2;

fn recorded(name: &str) -> Tensor {
    let bytes = include_bytes!("data/optimizer_runs.safetensors");
    io::safetensors::from_bytes(bytes).unwrap().0.remove(name).expect(name)
}

/// Compares what each `step` gives with the run called `name`. Then it moves a second run, after every
/// few steps, into what `start` builds anew.
fn follow<M: Module, O: Optimizer>(
    name: &str,
    tolerance: f64,
    start: impl Fn() -> (M, O),
    step: impl Fn(&mut M, &mut O, usize) -> Tensor,
) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("run.safetensors");
    let (mut model, mut optimizer) = start();
    let mut resumed = start();
    let close = CloseOptions::new().rtol(tolerance).atol(tolerance);
    for (nth, theirs) in recorded(name).unbind(0).iter().enumerate() {
        let ours = step(&mut model, &mut optimizer, nth);
        assert!(
            ours.allclose_with(theirs, close),
            "{name}, step {nth}: off by\n{}",
            &ours - theirs
        );
        if nth % 4 == 0 {
            Checkpoint::capture(&resumed.0, &resumed.1).save(&path).unwrap();
            resumed = start();
            Checkpoint::load(&path).unwrap().restore(&mut resumed.0, &mut resumed.1).unwrap();
        }
        assert!(
            step(&mut resumed.0, &mut resumed.1, nth).equal(&ours),
            "{name}, resumed step {nth}"
        );
    }
}

fn flat(params: &[Param]) -> Tensor {
    Tensor::cat(&Vec::from_iter(params.iter().map(|param| param.get().detach().flatten())), 0)
}

fn follow_dense<O: Optimizer>(
    name: &str,
    tolerance: f64,
    build: fn(Param, ParamGroup, Schedule) -> O,
) {
    let pulls = recorded("pulls").unbind(0);
    let start = || {
        let params = [recorded("start"), recorded("start").t()].map(Param::new);
        let group = ParamGroup::new([params[1].clone()]).lr(0.05);
        let optimizer = build(params[0].clone(), group, Schedule::step(5, 0.5));
        (params, optimizer)
    };
    follow(&format!("dense.{name}"), tolerance, start, |params, optimizer, step| {
        optimizer.zero_grad();
        for param in [params[0].get(), params[1].get().t()].iter().take(1 + (step % 3).min(1)) {
            (param - &pulls[step]).square().mean().backward(None);
        }
        optimizer.step();
        flat(params)
    });
}

macro_rules! dense {
    ($tolerance:literal: $($name:literal = $kind:ident $(.$setter:ident($($value:expr),+))*;)+) => {$(
        follow_dense($name, $tolerance, |param, group, schedule| {
            $kind::new([param], 0.1).group(group).schedule(schedule)$(.$setter($($value),+))*
        });
    )+};
}

#[test]
fn element_wise_optimizers_follow_pytorch_with_groups_and_a_schedule() {
    dense! { 1e-5:
        "sgd_maximize" = Sgd.momentum(0.9).weight_decay(0.2).maximize(true);
        "rmsprop_maximize" = RmsProp.weight_decay(0.2).maximize(true);
        "adam_amsgrad" = Adam.betas(0.5, 0.6).amsgrad(true);
        "adamw_both" = AdamW.betas(0.5, 0.6).amsgrad(true).maximize(true);
        "adagrad" = Adagrad;
        "adagrad_tuned" = Adagrad
            .lr_decay(0.1).weight_decay(0.2).initial_accumulator_value(0.5).maximize(true);
        "radam" = RAdam.weight_decay(0.2);
        "radam_tuned" = RAdam
            .betas(0.5, 0.9).eps(0.1).weight_decay(0.2).decoupled_weight_decay(true).maximize(true);
    }
}

#[test]
fn muon_follows_pytorch() {
    // One other rounding in `bf16` would move an element by some 2⁻⁸ of the rate.
    dense! { 1e-3:
        "muon" = Muon;
        "muon_tuned" = Muon
            .momentum(0.8).nesterov(false).ns_steps(3).ns_coefficients(1.875, -1.25, 0.375)
            .adjust_lr_fn(MuonScaling::MatchRmsAdamW);
        "muon_spectral" = Muon.weight_decay(0.5).adjust_lr_fn(MuonScaling::SpectralUnclamped);
    }
}

fn follow_sparse<O: Optimizer>(name: &str, build: fn([Param; 1]) -> O) {
    let ids = recorded("ids").unbind(0);
    let start = || {
        let table = Param::new(recorded("table"));
        (table.clone(), build([table]))
    };
    follow(&format!("sparse.{name}"), 1e-5, start, |table, optimizer, step| {
        let singles = EmbeddingOptions::new().padding_idx(PADDING);
        let singles = Embedding::from_param_with(table.tied(), singles).sparse(true);
        let bags = EmbeddingBagOptions::new().padding_idx(PADDING);
        let bags = EmbeddingBag::from_param_with(table.tied(), bags).sparse(true);
        optimizer.zero_grad();
        singles.forward(&ids[step].select(0, 0)).narrow(0, 1, 3).sin().sum().backward(None);
        bags.forward(&ids[step].select(0, 1).reshape([2, 2])).square().mean().backward(None);
        optimizer.step();
        table.get().detach().flatten()
    });
}

#[test]
fn steps_on_sparse_gradients_follow_pytorch() {
    follow_sparse("sparse_adam", |table| SparseAdam::new(table, 0.1));
    follow_sparse("sparse_adam_tuned", |table| {
        SparseAdam::new(table, 0.1).betas(0.5, 0.7).eps(0.1).maximize(true)
    });
    follow_sparse("sgd", |table| Sgd::new(table, 0.1));
    follow_sparse("sgd_momentum", |table| Sgd::new(table, 0.1).momentum(0.8).nesterov(true));
    follow_sparse("adagrad", |table| {
        Adagrad::new(table, 0.1).lr_decay(0.1).initial_accumulator_value(0.5)
    });
}

fn follow_lbfgs(name: &str, sign: f64, build: fn([Param; 2]) -> Lbfgs) {
    let doubles = |values: &[f64]| Tensor::from_data(values.to_vec(), [values.len()]).unwrap();
    let start = || {
        let params = [[-1.2, 0.5, 2.0], [1.0, -0.5, 0.25]].map(|start| Param::new(doubles(&start)));
        (params.clone(), build(params))
    };
    follow(&format!("lbfgs.{name}"), 1e-8, start, |params, optimizer, _| {
        let mut evaluations = 0.0;
        let loss = optimizer.step_with(|| {
            let [x, y] = params.each_ref().map(Param::get);
            evaluations += 1.0;
            ((y - x.square()).square() * 10 + (x - 1).square()).sum() * sign
        });
        Tensor::cat(&[flat(params), doubles(&[loss.item(), evaluations])], 0)
    });
}

#[test]
fn lbfgs_follows_pytorch_with_as_many_evaluations() {
    follow_lbfgs("single", 1.0, |all| Lbfgs::new(all, 0.1).max_iter(1).history_size(3));
    follow_lbfgs("plain", 1.0, |all| Lbfgs::new(all, 0.2).max_iter(3).max_eval(4));
    follow_lbfgs("wolfe", 1.0, |all| {
        Lbfgs::new(all, 1.0).max_iter(4).history_size(5).strong_wolfe(true)
    });
    follow_lbfgs("wolfe_short", 1.0, |all| {
        Lbfgs::new(all, 0.001).max_iter(2).max_eval(9).strong_wolfe(true)
    });
    follow_lbfgs("wolfe_long", -1.0, |all| {
        Lbfgs::new(all, 50.0).max_iter(2).max_eval(9).maximize(true).strong_wolfe(true)
    });
    follow_lbfgs("wolfe_spent", 1.0, |all| Lbfgs::new(all, 3.0).max_iter(1).strong_wolfe(true));
}

fn follow_plateau(name: &str, plateau: fn() -> ReduceLrOnPlateau) {
    let metrics = recorded("metrics").to_vec::<f64>();
    let param = || [Param::new(Tensor::ones([1]))];
    let start = || (plateau(), Sgd::new(param(), 1.0).group(ParamGroup::new(param()).lr(0.1)));
    follow(&format!("plateau.{name}"), 1e-14, start, |plateau, optimizer, epoch| {
        let before = optimizer.group_lrs();
        let has_fallen = plateau.step(optimizer, metrics[epoch]);
        assert_eq!(has_fallen, optimizer.group_lrs() != before);
        Tensor::from_data(optimizer.group_lrs(), [2]).unwrap()
    });
}

#[test]
fn the_rates_on_a_plateau_follow_pytorch() {
    follow_plateau("min", || {
        ReduceLrOnPlateau::new().factor(0.5).patience(1).threshold(0.05).cooldown(2).min_lr(0.02)
    });
    follow_plateau("max", || {
        ReduceLrOnPlateau::new().maximize(true).patience(2).absolute_threshold(0.1).eps(1e-4)
    });
}

#[derive(Module)]
struct Averaged {
    model: BatchNorm,
    average: Ema<BatchNorm>,
}

#[test]
fn a_moving_average_follows_pytorch_with_its_buffers() {
    let batches = recorded("pulls").unbind(0);
    for (name, use_buffers) in [("ema.copied", false), ("ema.averaged", true)] {
        let start = || {
            let model = BatchNorm::new(5);
            let optimizer = Sgd::new(model.parameters(), 0.5);
            (Averaged { average: Ema::new(&model, 0.8).use_buffers(use_buffers), model }, optimizer)
        };
        follow(name, 1e-5, start, |Averaged { model, average }, optimizer, step| {
            optimizer.zero_grad();
            model.forward(&batches[step]).exp().mean().backward(None);
            optimizer.step();
            average.update();
            let mut state = average.state_dict();
            assert_eq!(state.remove("num_batches_tracked").unwrap().item::<i64>(), step as i64 + 1);
            Tensor::cat(&Vec::from_iter(state.into_values()), 0)
        });
    }
}
