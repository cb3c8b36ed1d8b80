//! What is particular to L-BFGS, Muon, the rule for plateaus and the moving average.

use crate::modules::same_state;
use crate::support::{assert_close, panic_of};
use railgrad::nn::{Buffer, Param};
use railgrad::optim::*;
use railgrad::prelude::*;

#[test]
fn lbfgs_takes_the_gradient_from_the_closure_from_its_loss_or_from_the_parameters() {
    type Way = fn(&mut Lbfgs, &dyn Fn() -> Tensor);
    let ways: [Way; 3] = [
        |optimizer, loss| drop(no_grad(|| optimizer.step_with(loss))),
        |optimizer, loss| {
            let _ = optimizer.step_with(|| {
                let loss = loss();
                loss.backward(None);
                loss
            });
        },
        |optimizer, loss| {
            optimizer.zero_grad();
            loss().backward(None);
            optimizer.step();
        },
    ];
    let ends = ways.map(|step| {
        let params = [[1.0, 3.0], [2.0, 2.0], [5.0, 5.0]].map(|x| Param::new(Tensor::from(x)));
        let [x, frozen, _unused] = &params;
        frozen.set_requires_grad(false);
        let mut optimizer =
            Lbfgs::new(params.clone(), 1.0).max_iter(1).schedule(Schedule::warm_up(2));
        (0..12)
            .for_each(|_| step(&mut optimizer, &|| (x.get() - frozen.get() * 0.75).square().sum()));
        assert_eq!(optimizer.steps(), 12);
        params.state_dict()
    });
    assert!(same_state(&ends[0], &ends[1]) && same_state(&ends[0], &ends[2]));
    let values = Vec::from_iter(ends[0].values().cloned());
    assert_close(&Tensor::cat(&values, 0), &Tensor::from([1.5, 1.5, 2.0, 2.0, 5.0, 5.0]));
}

#[test]
fn a_line_search_backs_away_from_nan() {
    let x = Param::new(Tensor::from([3.0]).to_dtype(DType::F64));
    let mut optimizer = Lbfgs::new([x.clone()], 20.0).strong_wolfe(true).max_eval(100);
    let _ = optimizer.step_with(|| (x.get() - x.get().log()).sum());
    assert!((x.get().value() - 1.0).abs() < 1e-3, "{}", x.get());
}

#[test]
fn a_damaged_history_is_refused_and_changes_nothing() {
    let x = Param::new(Tensor::from([1.0, 3.0]));
    let mut optimizer = Lbfgs::new([x.clone()], 0.1).max_iter(4);
    let _ = optimizer.step_with(|| x.get().pow(4).sum());
    let state = optimizer.state_dict();
    for key in ["d", "t", "ro.0", "old_dirs.1", "prev_flat_grad"] {
        let mut damaged = state.clone();
        assert!(damaged.remove(key).is_some());
        assert!(optimizer.load_state_dict(&damaged).is_err(), "{key}");
        damaged.insert(key.into(), Tensor::ones([3]));
        assert!(optimizer.load_state_dict(&damaged).is_err(), "{key}");
    }
    assert!(same_state(&optimizer.state_dict(), &state));
}

#[test]
fn a_state_without_the_newer_flags_turns_them_off() {
    let params = [Param::new(Tensor::ones([1]))];
    let plain = Adam::new(params.clone(), 0.1).state_dict();
    let mut optimizer = Adam::new(params, 0.1).amsgrad(true).maximize(true);
    assert_eq!(optimizer.state_dict().len(), plain.len() + 2);
    optimizer.load_state_dict(&plain).unwrap();
    assert!(same_state(&optimizer.state_dict(), &plain));
}

#[test]
fn muon_steps_halves_empty_matrices_and_zero_gradients() {
    let half = Tensor::ones_with([2, 3], DType::F16);
    let params = [half, Tensor::ones([0, 3]), Tensor::ones([3, 2])].map(Param::new);
    let mut optimizer = Muon::new(params.clone(), 0.5).eps(0.0).weight_decay(1.0);
    params.iter().for_each(|param| param.set_grad(param.get().zeros_like()));
    optimizer.step();
    assert_eq!(params[0].get().to_vec::<f32>(), [0.5; 6]);
    assert_close(&params[2].get().detach(), &Tensor::full([3, 2], 0.5));
}

#[test]
fn a_negative_metric_that_stays_is_a_plateau_and_so_is_nan() {
    let mut optimizer = Sgd::new([Param::new(Tensor::ones([1]))], 1.0);
    let mut plateau = ReduceLrOnPlateau::new().patience(0);
    let falls = [-1.0, -1.0, -2.0, f64::NAN].map(|metric| plateau.step(&mut optimizer, metric));
    assert_eq!(falls, [false, true, false, true]);
}

#[derive(Module)]
struct Parts {
    half: Param,
    frozen: Param,
    moving: Param,
    mask: Buffer,
}

#[test]
fn an_average_keeps_small_steps_infinities_and_its_memory() {
    let model = Parts {
        half: Param::new(Tensor::ones_with([1], DType::BF16)),
        frozen: Param::new(Tensor::ones([4])),
        moving: Param::new(Tensor::zeros([4])),
        mask: Buffer::new(Tensor::from([f32::NEG_INFINITY, 0.0])),
    };
    let mut average = Ema::new(&model, 0.999).use_buffers(true);
    model.half.update(|value| *value += 1);
    model.moving.update(|value| *value += 0.1);
    model.mask.update(|value| *value += 1);
    let place = average.module().moving.get().as_ptr();
    (0..100).for_each(|_| average.update());
    let Parts { half, frozen, moving, mask } = average.module();
    assert!((half.get().item::<f64>() - (2.0 - 0.999f64.powi(100))).abs() < 1e-5);
    assert_eq!(frozen.get().as_ptr(), model.frozen.get().as_ptr());
    assert_eq!(moving.get().as_ptr(), place);
    assert_eq!(mask.get().data()[0], f32::NEG_INFINITY);
    average.set_decay(0.0);
    average.update();
    assert!(average.module().moving.get().equal(&model.moving.get()));
    model.moving.update(|value| *value = Tensor::ones([5]));
    assert!(panic_of(|| average.update()).contains("`moving` has the shape [5]"));
}

#[test]
fn mistakes_panic_at_the_callers_line() {
    let x = Param::new(Tensor::ones([2]));
    let matrix = Param::new(Tensor::ones([2, 2]));
    let lbfgs = || Lbfgs::new([x.clone()], 1.0);
    assert!(panic_of(|| Muon::new([x.clone()], 0.1)).contains("only matrices"));
    assert!(panic_of(|| Muon::new([matrix.clone()], 0.1).ns_steps(100)).contains("[0, 99]"));
    assert!(panic_of(|| lbfgs().history_size(0)).contains("history_size must be"));
    assert!(panic_of(|| lbfgs().strong_wolfe(true).step()).contains("step_with"));
    assert!(panic_of(|| lbfgs().step_with(|| x.get() * 2)).contains("one number"));
    assert!(panic_of(|| lbfgs().step_with(|| x.get().sum().detach())).contains("no gradient"));
    assert!(panic_of(|| lbfgs().set_group_lrs(&[])).contains("0 rates for 1 groups"));
    assert!(panic_of(|| Ema::new(&x, 1.5)).contains("decay must be"));
    assert!(panic_of(|| ReduceLrOnPlateau::new().factor(1.0)).contains("factor must be"));
    assert!(panic_of(|| clip_grad_value([&x], -1.0)).contains("clip_value must be"));
}
