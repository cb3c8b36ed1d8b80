//! Optimizers: memory, layouts, groups, saved state and mistakes.

use crate::modules::same_state;
use crate::support::panic_of;
use railgrad::nn::Param;
use railgrad::optim::{Adam, AdamW, ParamGroup, RmsProp, Schedule, Sgd, clip_grad_norm};
use railgrad::prelude::*;

/// One optimizer for each loop of the kernel.
fn each_kind(params: &[Param]) -> [Box<dyn Optimizer>; 7] {
    let params = || params.to_vec();
    [
        Box::new(Sgd::new(params(), 0.1)),
        Box::new(Sgd::new(params(), 0.1).momentum(0.9).dampening(0.5)),
        Box::new(AdamW::new(params(), 0.1).schedule(Schedule::one_cycle(10))),
        Box::new(RmsProp::new(params(), 0.1)),
        Box::new(RmsProp::new(params(), 0.1).centered(true)),
        Box::new(RmsProp::new(params(), 0.1).momentum(0.5)),
        Box::new(RmsProp::new(params(), 0.1).centered(true).momentum(0.5)),
    ]
}

/// Takes steps on the sum of the squares, with gradients that are row-major or not.
fn descend(optimizer: &mut dyn Optimizer, steps: usize) {
    for step in 0..steps {
        for param in optimizer.parameters() {
            let grad = param.get().detach() * 2.0;
            param.set_grad(if step % 2 == 0 { grad } else { grad.contiguous() });
        }
        optimizer.step();
        optimizer.zero_grad();
    }
}

#[test]
fn adam_goes_on_from_its_state_as_pytorch_does() {
    let param = Param::new(Tensor::from([1.0]));
    let mut first = Adam::new([param.clone()], 0.1);
    descend(&mut first, 3);
    assert!((param.get().value() - 0.701_586).abs() < 1e-6);
    let mut second = Adam::new([param.clone()], 5.0).eps(1.0);
    second.load_state_dict(&first.state_dict()).unwrap();
    descend(&mut second, 3);
    assert!((param.get().value() - 0.414_237).abs() < 1e-6);
    assert_eq!(second.steps(), 6);
}

#[test]
fn every_kind_resumes_exactly() {
    for kind in 0..7 {
        let params = [([9, 5], DType::F32), ([0, 2], DType::F32), ([9, 5], DType::BF16)]
            .map(|(dims, dtype)| Param::new(Tensor::randn_with(dims, dtype)));
        let unbroken = &mut each_kind(&params)[kind];
        descend(unbroken.as_mut(), 3);
        let (copies, state) = (params.deep_copy(), unbroken.state_dict());
        descend(unbroken.as_mut(), 3);
        let resumed = &mut each_kind(&copies)[kind];
        resumed.load_state_dict(&state).unwrap();
        descend(resumed.as_mut(), 3);
        assert!(same_state(&params.state_dict(), &copies.state_dict()), "kind {kind}");
    }
}

#[test]
fn a_dense_parameter_keeps_its_layout_and_memory_and_any_gets_the_same_values() {
    for kind in 0..7 {
        let values = Tensor::randn([7, 31, 29, 3]).permute([0, 3, 1, 2]);
        let gapped = Tensor::stack(&[&values, &values], -1).select(-1, 1);
        let params = [values.contiguous(), &values * 1.0, gapped].map(Param::new);
        let address = params[1].get().as_ptr();
        descend(each_kind(&params)[kind].as_mut(), 3);
        let [row_major, channels_last, gapped] = params.map(|param| param.get());
        assert_eq!((channels_last.strides(), channels_last.as_ptr()), (values.strides(), address));
        assert!(row_major.equal(&channels_last) && row_major.equal(&gapped), "kind {kind}");
    }
}

#[test]
fn a_group_overrides_only_what_it_sets_in_whatever_order() {
    let [a, b] = [0, 1].map(|_| Param::new(Tensor::from([1.0])));
    let group = ParamGroup::new([b.clone()]).weight_decay(0.0).lr(0.25);
    let mut optimizer = Sgd::new([a.clone()], 0.125).group(group).weight_decay(2.0).momentum(0.5);
    descend(&mut optimizer, 2);
    assert_eq!([a.get().value(), b.get().value()], [0.0, 0.0]);
    optimizer.set_group_lr(1, 2.0);
    let optimizer = optimizer.schedule(Schedule::warm_up(6));
    assert_eq!([optimizer.lr(), optimizer.group_lr(1)], [0.0625, 1.0]);
}

#[test]
fn state_that_does_not_fit_is_refused_and_changes_nothing() {
    let sgd = |sizes: &[usize]| {
        let params = sizes.iter().map(|&size| Param::new(Tensor::ones([size])));
        let mut optimizer = Sgd::new(params, sizes.len() as f64 / 8.0).momentum(0.5);
        descend(&mut optimizer, sizes[1]);
        optimizer
    };
    let mut optimizer = sgd(&[1, 2]);
    let before = optimizer.state_dict();
    let with = |key: &str, value: f32| {
        let mut state = before.clone();
        state.insert(key.into(), Tensor::from(value));
        state
    };
    for (state, cause) in [
        (sgd(&[1, 3]).state_dict(), "state.1.momentum_buffer is [3] but should be [2]"),
        (sgd(&[1, 2, 3]).state_dict(), "3 parameters in the state, but 2"),
        (sgd(&[1, 2]).group(ParamGroup::new([])).state_dict(), "2 groups"),
        (Adam::new(optimizer.parameters(), 0.1).state_dict(), "missing key: groups.0.momentum"),
        (with("groups.0.lr", f32::NAN), "lr must be finite"),
        (with("steps", -1.0), "steps is a count"),
        (with("state.2.step", 1.0), "unexpected keys: state.2.step"),
    ] {
        let error = optimizer.load_state_dict(&state).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
        assert!(same_state(&optimizer.state_dict(), &before));
    }
}

#[test]
fn mistaken_settings_panic_at_the_callers_line() {
    let param = Param::new(Tensor::ones([2]));
    let sgd = || Sgd::new([param.clone()], 0.1);
    assert!(panic_of(|| Sgd::new([param.clone()], -1.0)).starts_with("Sgd: lr must be"));
    assert!(
        panic_of(|| Adam::new([param.clone()], 0.1).betas(0.9, 1.0))
            .contains("beta2 must be in [0, 1)")
    );
    assert!(panic_of(|| sgd().nesterov(true).step()).contains("nesterov needs a momentum"));
    assert!(panic_of(|| sgd().group(ParamGroup::new([param.tied()]))).contains("two groups"));
    assert!(panic_of(|| sgd().group(ParamGroup::new([]).eps(0.1))).contains("no setting eps"));
    assert!(panic_of(|| sgd().group_lr(1)).contains("no group 1"));
    assert!(panic_of(|| sgd().schedule(Schedule::from_fn(|_| -1.0)).step()).contains("schedule"));
    assert!(panic_of(|| Schedule::step(1, 0.5).then(Schedule::warm_up(1))).contains("endless"));
    assert!(panic_of(|| Sgd::new([], 0.1)).contains("no parameters"));
    assert!(panic_of(|| Schedule::step(1, f64::NAN)).contains("gamma must be finite"));
    assert!(panic_of(|| Schedule::linear(1.0, -1.0, 5)).contains("end_factor must be"));
    assert!(panic_of(|| Schedule::cosine(5, f64::INFINITY)).contains("min_lr must be"));
    assert!(panic_of(|| Schedule::one_cycle(0)).contains("total_steps must be"));
    assert!(panic_of(|| nn::BatchNorm::new(1).momentum(9.0)).contains("momentum must be"));
    assert!(panic_of(|| nn::LayerNorm::new(1).eps(-1e-5)).contains("eps must be"));
}

#[test]
fn short_schedules_and_steps_past_the_end_have_finite_rates() {
    for steps in 0..12 {
        let one_cycle = Schedule::one_cycle(steps.max(1));
        assert_eq!(one_cycle.lr_at(99, 1.0), one_cycle.lr_at(steps.saturating_sub(1), 1.0));
        for schedule in [one_cycle, Schedule::warm_up(steps), Schedule::linear(0.5, 1.0, steps)] {
            assert!((0..20).all(|step| (1e-6..=1.0).contains(&schedule.lr_at(step, 1.0))));
        }
    }
}

#[test]
fn clipping_counts_a_tie_once_and_survives_huge_gradients() {
    for (dtype, unit) in
        [(DType::F32, 1.0), (DType::F32, 1e30), (DType::F64, 1e200), (DType::F16, 15_000.0)]
    {
        let params = [3.0, 4.0].map(|grad: f64| {
            let param = Param::new(Tensor::ones_with([1], dtype));
            param.set_grad(Tensor::full_with([1], grad * unit, dtype));
            param
        });
        let (all, grads) = ([&params[0], &params[1], &params[0]], || params[1].grad().unwrap());
        let before = grads();
        assert!((clip_grad_norm(all, 6.0 * unit) / unit - 5.0).abs() < 1e-2);
        assert!(grads().equal(&before));
        clip_grad_norm(all, 1.0);
        assert!((grads().value() - 0.8).abs() < 1e-3, "{dtype} {unit}");
    }
}

#[test]
fn a_half_parameter_is_the_rounding_of_its_f32_twin() {
    for (kind, dtype) in (0..7).flat_map(|kind| [(kind, DType::BF16), (kind, DType::F16)]) {
        let start = Tensor::randn_with([3, 5], dtype).t();
        let params = [start.clone(), start.to_dtype(DType::F32)].map(Param::new);
        let optimizer = &mut each_kind(&params)[kind];
        optimizer.set_lr(1e-4);
        for _ in 0..100 {
            params.iter().for_each(|param| param.set_grad(param.get().ones_like()));
            optimizer.step();
        }
        let [half, wide] = params.map(|param| param.get());
        assert!(half.equal(&wide.to_dtype(dtype)) && !half.equal(&start), "kind {kind}, {dtype}");
    }
}

#[test]
fn a_write_to_a_half_parameter_replaces_only_its_own_master_values() {
    let param = Param::new(Tensor::ones_with([2], DType::BF16));
    let mut optimizer = Sgd::new([param.clone()], 1.0 / 1024.0);
    param.set_grad(param.get().ones_like());
    optimizer.step();
    param.update(|value| value.set(&[0], 4.0));
    optimizer.step();
    assert_eq!(optimizer.state_dict()["state.0.master"].data(), [4095.0 / 1024.0, 1022.0 / 1024.0]);
}

#[test]
fn set_lr_sets_what_lr_gives_and_keeps_the_ratios() {
    let params = || [Param::new(Tensor::ones([1]))];
    let sgd = |lr| Sgd::new(params(), lr).group(ParamGroup::new(params()).lr(0.25));
    let schedules = || [Schedule::step(1, 0.7), Schedule::cosine(9, 0.1), Schedule::one_cycle(9)];
    for (schedule, same) in schedules().into_iter().zip(schedules()) {
        let [mut optimizer, mut unchanged] = [schedule, same].map(|own| sgd(1.0).schedule(own));
        (0..2).for_each(|_| [&mut optimizer, &mut unchanged].into_iter().for_each(Sgd::step));
        let factor = 0.003 / optimizer.lr();
        optimizer.set_lr(0.003);
        assert_eq!(optimizer.lr(), 0.003);
        let state = optimizer.state_dict();
        optimizer.set_lr(9.0);
        optimizer.load_state_dict(&state).unwrap();
        for group in [0, 1, 0, 1] {
            assert!(
                (optimizer.group_lr(group) / unchanged.group_lr(group) / factor - 1.0).abs()
                    < 1e-12
            );
            [&mut optimizer, &mut unchanged].into_iter().for_each(Sgd::step);
        }
    }

    let rates = |optimizer: &Sgd| [optimizer.lr(), optimizer.group_lr(1)];
    let mut optimizer = sgd(1.0);
    optimizer.set_lr(0.0);
    assert_eq!(rates(&optimizer), [0.0, 0.0]);
    optimizer.set_lr(2.0);
    assert_eq!(rates(&optimizer), [2.0, 0.5]);
    let mut optimizer = sgd(0.0);
    optimizer.set_lr(2.0);
    assert_eq!(rates(&optimizer), [2.0, 0.25]);
    let mut optimizer = sgd(1.0).schedule(Schedule::linear(0.0, 1.0, 5));
    optimizer.set_lr(0.0);
    assert!(panic_of(|| optimizer.set_lr(0.1)).contains("the schedule's rate is 0"));
}

#[test]
fn a_steady_or_tiny_gradient_gives_a_step_of_a_sound_size() {
    let param = Param::new(Tensor::zeros([64]));
    let mut optimizer = RmsProp::new([param.clone()], 1e-3).alpha(0.9).centered(true);
    param.set_grad(Tensor::linspace(0.1, 3.0, 64));
    (0..200).for_each(|_| optimizer.step());
    // In exact arithmetic, where the variance goes on falling, they reach -735.
    assert!(param.get().min().value() > -735.0 && param.get().max().value() < 0.0);

    for (kind, step) in [(0, 0.1), (1, 1.0)] {
        let param = Param::new(Tensor::ones([3]));
        param.set_grad(Tensor::from([1e-18, 1e-30, 0.0]));
        match kind {
            0 => Adam::new([param.clone()], 0.1).eps(0.0).step(),
            _ => RmsProp::new([param.clone()], 0.1).eps(0.0).step(),
        }
        param.get().assert_close(&Tensor::from([1.0 - step, 1.0, 1.0]));
    }
}

#[test]
fn an_optimizer_takes_a_group_for_each_of_100_000_parameters() {
    let value = Tensor::ones([1]);
    let group = |_| ParamGroup::new([Param::new(value.clone())]).lr(0.5);
    let optimizer =
        (0..100_000).map(group).fold(Sgd::new([Param::new(value.clone())], 1.0), Sgd::group);
    assert_eq!((optimizer.parameters().len(), optimizer.group_lr(100_000)), (100_001, 0.5));
}

#[test]
fn a_gradient_whose_square_overflows_steps_as_any_other_does() {
    for (dtype, huge) in [(DType::F32, 1e25), (DType::F64, 1e200)] {
        for kind in 2..7 {
            let params = [huge, 1e3].map(|grad| {
                let param = Param::new(Tensor::ones_with([1], dtype));
                param.set_grad(Tensor::full_with([1], grad, dtype));
                param
            });
            let optimizer = &mut each_kind(&params)[kind];
            (0..3).for_each(|_| optimizer.step());
            assert!(
                (params[0].get() - params[1].get()).abs().value() < 1e-5,
                "kind {kind}, {dtype}"
            );
        }
    }
}
