//! Parameters and buffers: what they take, what they hold, and how threads share them.

use crate::modules::same_state;
use crate::support::panic_of;
use railgrad::StateDict;
use railgrad::nn::{BatchNorm, Buffer, Linear, Param, Sequential};
use railgrad::optim::Sgd;
use railgrad::prelude::*;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;
use std::time::Duration;

#[test]
fn a_tracked_result_is_refused_where_its_graph_would_be_cut() {
    let leaf = Tensor::ones([2]).with_requires_grad();
    let computed = || &leaf * 2.0;
    let mut param = Param::new(leaf.clone());
    let result = computed();
    assert!(panic_of(|| Param::new(computed())).contains("`detach`"));
    assert!(panic_of(|| Buffer::new(computed())).contains("`detach`"));
    let state = StateDict::from([(String::new(), computed())]);
    assert!(param.load_state_dict(&state).unwrap_err().to_string().contains("`detach`"));
    assert_eq!(param.get().data(), [1.0; 2]);
    assert!(panic_of(|| param.update(|value| *value = result.clone())).contains("`detach`"));

    param.update(|value| *value = computed() + 1.0);
    assert_eq!(param.get().data(), [3.0; 2]);
    no_grad(|| param.update(|value| *value = result.clone()));
    assert!(param.get().is_leaf() && Param::new(result.detach()).get().equal(&param.get()));
}

#[test]
fn a_write_to_the_value_of_a_cell_is_refused_and_one_to_its_clone_is_not() {
    let frozen = Param::new(Tensor::ones([2]));
    frozen.set_requires_grad(false);
    let learned = Param::new(Tensor::ones([2]));
    let buffer = Buffer::new(Tensor::ones([2]));
    let writes: [fn(Tensor); 8] = [
        |mut x| x.fill(0.0),
        |mut x| x.set(&[0], 0.0),
        |mut x| x.data_mut()[0] = 0.0,
        |mut x| x.as_view_mut::<f32>().unwrap().fill(0.0),
        |mut x| x.slice_assign(s![0], 0.0),
        |mut x| x.masked_assign(&Tensor::from([true, false]), 0.0),
        |mut x| x *= 0.5,
        |mut x| x -= Tensor::ones([2]),
    ];
    for write in writes {
        for value in [learned.get(), frozen.get(), buffer.get()] {
            no_grad(|| write(value.clone()));
            assert!(panic_of(|| no_grad(|| write(value))).contains("`update`"));
        }
    }
    for value in [learned.get(), frozen.get(), buffer.get()] {
        assert!(panic_of(|| value.detach().narrow(0, 1, 1).fill(0.0)).contains("`update`"));
        assert!(panic_of(|| no_grad(|| value.slice(s![1..]).fill(0.0))).contains("`update`"));
        let views: [fn(&Tensor) -> Tensor; 5] = [
            |x| x.view(-1),
            |x| x.t(),
            |x| x.unsqueeze(0).t(),
            |x| x.permute([0]),
            |x| x.chunk(2, 0).remove(1),
        ];
        for view in views {
            assert!(panic_of(|| no_grad(|| view(&value).fill(0.0))).contains("`update`"));
        }
        let mut own = value.detach();
        own += 1.0;
        own.fill(3.0);
    }
    assert_eq!((learned.get() + frozen.get() + buffer.get()).data(), [3.0; 2]);

    learned.set_grad(buffer.get());
    assert!(optim::clip_grad_norm([&learned], 0.1) > 1.0);
    learned.update(|value| *value = buffer.get());
    learned.update(|value| value.fill(0.0));
}

#[test]
fn a_fill_that_would_not_reach_the_gradient_is_refused() {
    let param = Param::new(Tensor::ones([2]));
    let leaf = Tensor::ones([2]).with_requires_grad();
    (param.get() * &leaf).backward(None);
    for mut grad in [param.grad().unwrap(), leaf.grad().unwrap()] {
        grad.clone().fill(0.0);
        assert!(panic_of(move || grad.fill(0.0)).contains("`zero_grad`"));
    }
}

#[test]
fn a_rotary_embedding_does_not_cut_its_frequencies_off_the_graph() {
    let learned = Tensor::ones([2]).with_requires_grad();
    let layer = || nn::RotaryEmbedding::from_frequencies(&learned);
    assert!(panic_of(|| drop(layer())).contains("`detach`"));
    assert!(no_grad(layer).frequencies().equal(&learned));
}

#[test]
fn a_copy_or_a_cell_of_a_row_lets_go_of_the_rest() {
    let source = Tensor::arange(0.0, 64.0, 1.0).reshape([8, 8]);
    let row = || source.select(0, 1);
    let updated = Param::new(Tensor::zeros([8]));
    updated.update(|value| *value = row());
    let mut loaded = Param::new(Tensor::zeros([8]));
    loaded.load_state_dict(&[(String::new(), row())].into()).unwrap();
    let cells = [Param::new(row()).get(), Buffer::new(row()).get(), updated.get(), loaded.get()];
    for kept in cells.into_iter().chain([row().copy()]) {
        assert!(kept.equal(&row()) && kept.as_ptr() != row().as_ptr());
    }
    assert_eq!(Param::new(source.clone()).get().as_ptr(), source.as_ptr());
}

#[test]
fn a_widening_parameter_becomes_f32_only_to_learn_or_to_keep_digits() {
    let half = || Param::widening(Tensor::ones_with([2], DType::BF16));
    let mut params = [half(), half(), half(), Param::new(Tensor::ones_with([2], DType::BF16))];
    params[0].get().sum().backward(None);
    params[1].freeze();
    params[2].to_dtype(DType::BF16);
    let mut copy = params.deep_copy();
    params.eval();
    assert_eq!(params[0].get().dtype(), DType::BF16);
    for params in [&mut params, &mut copy] {
        params.train();
        let dtypes = params.each_ref().map(|param| param.get().dtype());
        assert_eq!(dtypes, [DType::F32, DType::BF16, DType::BF16, DType::BF16]);
    }
    assert_eq!(params[0].grad().unwrap().data(), [1.0; 2]);

    let mut loaded = half();
    loaded.load_state_dict(&[(String::new(), Tensor::from([1.001, 2.0]))].into()).unwrap();
    loaded.get().sum().backward(None);
    assert_eq!(
        (loaded.get().data(), loaded.grad().unwrap().dtype()),
        (&[1.001, 2.0][..], DType::F32)
    );
}

#[test]
fn a_load_refuses_values_that_its_cast_would_lose() {
    for (dtype, value, fits) in [
        (DType::F16, 1e5, false),
        (DType::F16, 0.1, true),
        (DType::F16, f32::INFINITY, true),
        (DType::I64, 0.5, false),
        (DType::I64, f32::NAN, false),
        (DType::U8, 256.0, false),
        (DType::U8, 255.0, true),
    ] {
        let mut buffer = Buffer::new(Tensor::zeros_with([1], dtype));
        let outcome = buffer.load_state_dict(&[(String::new(), Tensor::from([value]))].into());
        assert_eq!(outcome.is_ok(), fits, "{value} as {dtype}");
    }
}

#[test]
fn batch_norm_weights_load_without_their_count() {
    let mut state = BatchNorm::new(2).state_dict();
    state.remove("num_batches_tracked");
    BatchNorm::new(2).load_state_dict(&state).unwrap();
    state.remove("running_var");
    let error = BatchNorm::new(2).load_state_dict(&state).unwrap_err().to_string();
    assert!(error.ends_with("missing keys: running_var"), "{error}");
}

#[test]
fn a_function_in_a_chain_cannot_hide_a_layer() {
    let x = Tensor::ones([1, 2]);
    let around = |layer: Linear| Sequential::new().then_fn(move |x| layer.forward(x));
    assert!(panic_of(|| around(Linear::new(2, 2)).forward(&x)).contains("with `then`"));

    let mut layer = Linear::new(2, 2);
    assert!(around(layer.share()).then(layer.share()).forward(&x).requires_grad());
    layer.freeze();
    assert!(!around(layer).forward(&x).requires_grad());
    assert!(
        Sequential::new().then(Linear::new(2, 2)).then_fn(Tensor::relu).forward(&x).requires_grad()
    );
}

#[test]
fn a_snapshot_beside_a_stepping_thread_is_of_one_step() {
    let params = Vec::from_iter((0..16).map(|_| Param::new(Tensor::zeros([4]))));
    params.iter().for_each(|param| param.set_grad(Tensor::ones([4])));
    let is_done = AtomicBool::new(false);
    let is_whole = |state: StateDict| state.values().all(|value| value.equal(&state["0"]));
    let mixed = std::thread::scope(|scope| {
        scope.spawn(|| {
            let mut optimizer = Sgd::new(params.iter().rev().cloned(), 1.0);
            while !is_done.load(Ordering::Relaxed) {
                optimizer.step();
            }
        });
        let is_mixed =
            |_: &_| !is_whole(params.state_dict()) || !is_whole(params.deep_copy().state_dict());
        let mixed = (0..1000).filter(is_mixed).count();
        is_done.store(true, Ordering::Relaxed);
        mixed
    });
    assert_eq!(mixed, 0);
}

#[test]
fn a_batch_norm_on_two_threads_loses_no_batch() {
    let x = Tensor::from([[1.0], [3.0]]);
    let [alone, shared] = [(); 2].map(|()| BatchNorm::new(1).momentum(1e-3));
    let run = |norm: &BatchNorm| (0..1000).for_each(|_| drop(norm.forward(&x)));
    std::thread::scope(|scope| {
        scope.spawn(|| run(&shared));
        run(&shared);
    });
    (0..2).for_each(|_| run(&alone));
    assert!(same_state(&shared.state_dict(), &alone.state_dict()));
}

#[test]
fn optimizers_and_updates_in_any_order_do_not_deadlock() {
    let [a, b] = [(); 2].map(|()| Param::new(Tensor::zeros([8])));
    let (done, finished) = mpsc::channel();
    for (params, also_updates) in [([a.clone(), b.clone()], false), ([b, a], true)] {
        let done = done.clone();
        std::thread::spawn(move || {
            let mut optimizer = Sgd::new(params.clone(), 1e-3);
            params.iter().for_each(|param| param.set_grad(Tensor::ones([8])));
            for _ in 0..20_000 {
                optimizer.step();
                if also_updates {
                    params[0].update(|value| *value = params[1].get());
                }
            }
            done.send(())
        });
    }
    (0..2).for_each(|_| finished.recv_timeout(Duration::from_secs(300)).unwrap());
}
