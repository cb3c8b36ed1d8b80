//! Modules: names, state dicts, ties, freezing, copies and initial values.

use crate::support::panic_of;
use railgrad::nn::{Buffer, Linear, LoadOptions, Mode, Param, init};
use railgrad::prelude::*;
use railgrad::{ErrorKind, StateDict};
use std::sync::Arc;

#[derive(Module)]
struct Net {
    table: Param,
    #[module(rename = "lm.head")]
    head: Linear,
    #[module(flatten)]
    extras: Vec<Buffer>,
    mode: Mode,
}

fn net() -> Net {
    let table = Param::new(Tensor::randn([1000, 2]));
    let head = Linear::from_params(table.tied(), Some(Param::new(Tensor::randn([1000]))));
    let extras = vec![Buffer::new(Tensor::from(7)), Buffer::non_persistent(Tensor::ones([2]))];
    Net { table, head, extras, mode: Mode::new() }
}

pub fn same_state(a: &StateDict, b: &StateDict) -> bool {
    a.keys().eq(b.keys()) && a.values().zip(b.values()).all(|(a, b)| a.equal(b))
}

#[test]
fn a_tied_weight_is_one_parameter_but_is_stored_under_each_name() {
    let net = net();
    let names: Vec<_> = net.named_parameters().into_iter().map(|(name, _)| name).collect();
    assert_eq!(names, ["table", "lm.head.bias"]);
    assert!(net.state_dict().keys().eq(["0", "lm.head.bias", "lm.head.weight", "table"]));
    assert_eq!((net.num_parameters(), net.named_buffers().len()), (3000, 2));
}

#[test]
fn a_state_dict_is_an_untracked_snapshot() {
    let net = net();
    let (state, before) = (net.state_dict(), net.table.get().to_vec::<f32>());
    net.table.update(|value| *value += 1.0);
    assert_eq!(state["table"].data(), before);
    assert!(!state["table"].requires_grad());
}

#[test]
fn a_load_that_fails_lists_every_fault_and_changes_nothing() {
    let (mut net, mut state) = (net(), net().state_dict());
    let before = net.state_dict();
    state.remove("0");
    state.insert("extra".into(), Tensor::ones([1]));
    state.insert("lm.head.bias".into(), Tensor::ones([3]));
    state.insert("table".into(), Tensor::ones([1000, 2]));
    let error = net.load_state_dict(&state).unwrap_err();
    assert_eq!(
        error.to_string(),
        "load_state_dict: missing keys: 0; unexpected keys: extra; \
         wrong shapes: lm.head.bias is [3] but should be [1000]; \
         tied weights with different values: lm.head.weight and table"
    );
    assert_eq!(error.kind(), ErrorKind::Shape);
    assert!(net.load_state_dict_with(&state, LoadOptions::new().strict(false)).is_err());
    assert!(same_state(&net.state_dict(), &before));
}

#[test]
fn a_load_keeps_dtype_and_layout_and_needs_one_name_of_a_tie() {
    let (mut net, mut state) = (net(), net().state_dict());
    net.table.update(|value| *value = value.t().contiguous().t());
    state.remove("lm.head.weight");
    state.insert("table".into(), Tensor::arange(0, 2, 1).expand([1000, 2]));
    net.load_state_dict(&state).unwrap();
    let weight = net.head.weight.get();
    assert_eq!((weight.dtype(), weight.strides()), (DType::F32, &[1, 1000][..]));
    assert_eq!(weight.select(0, 9).data(), [0.0, 1.0]);
}

#[test]
fn a_load_that_is_not_strict_reports_what_it_passed_over() {
    let mut layer = Linear::new(1, 1);
    let state = [("bias", [5.0]), ("other", [1.0])].map(|(k, v)| (k.into(), Tensor::from(v)));
    let lenient = LoadOptions::new().strict(false);
    let unmatched = layer.load_state_dict_with(&state.into(), lenient).unwrap();
    assert_eq!([unmatched.missing, unmatched.unexpected], [["weight"], ["other"]]);
    assert_eq!(layer.bias.unwrap().get().value(), 5.0);
}

#[test]
fn two_cells_cannot_share_a_name() {
    #[derive(Module)]
    struct Clash(#[module(flatten)] Linear, #[module(flatten)] Linear);
    let clash = Clash(Linear::new(1, 1), Linear::new(1, 1));
    assert!(panic_of(|| clash.state_dict()).contains(r#"["weight", "bias"]"#));
}

#[test]
fn share_keeps_the_cells_and_a_deep_copy_only_the_ties() {
    let mut net = net();
    net.head.bias.freeze();
    let (shared, copy, before) = (net.share(), net.deep_copy(), net.state_dict());
    net.table.update(|value| *value += 1.0);
    net.extras[0].update(|count| *count += 1);
    net.eval();
    assert!(same_state(&shared.state_dict(), &net.state_dict()) && !shared.mode.is_training());
    assert!(same_state(&copy.state_dict(), &before) && copy.mode.is_training());
    assert!(copy.table.is_tied_to(&copy.head.weight) && !copy.table.is_tied_to(&net.table));
    assert!(!copy.head.bias.as_ref().unwrap().requires_grad());

    copy.head.forward(&Tensor::ones([2])).backward(None);
    assert!(copy.table.grad().is_some() && net.table.grad().is_none());
    assert!(panic_of(|| [Arc::new(net.share())].deep_copy()).contains("0.table"));
    assert!(net.share().table.is_tied_to(&net.table));
}

#[test]
fn generic_recursive_and_uncopyable_modules_derive() {
    #[derive(Module)]
    struct Chain(Param, Option<Box<Chain>>);
    #[derive(Module)]
    struct Opaque(Box<dyn Layer>, #[module(skip)] std::sync::Mutex<u8>);
    #[derive(Module)]
    struct Agent(Param, #[module(skip)] Option<Box<Agent>>);
    #[derive(Module)]
    struct Pair<'a, 'b>(&'a Agent, &'b Agent);
    #[derive(Clone, Module)]
    struct Stateless(#[module(skip)] f64);
    #[derive(Module)]
    struct Wrapper<L, F>(L, #[module(skip)] F);

    let param = || Param::new(Tensor::ones([1]));
    let chain =
        Wrapper(Chain(param(), Some(Box::new(Chain(param(), None)))), Stateless(2.0).clone());
    let [own, shared, copied] =
        [&chain, &chain.share(), &chain.deep_copy()].map(Module::parameters);
    assert!(own[1].is_tied_to(&shared[1]) && !own[1].is_tied_to(&copied[1]));
    assert_eq!(chain.deep_copy().1.0, 2.0);
    let agent = Agent(param(), Some(Box::new(Agent(param(), None))));
    assert_eq!(Pair(&agent, agent.1.as_ref().unwrap()).share().num_parameters(), 2);
    let opaque = Opaque(Box::new(Linear::new(1, 1)), Default::default());
    assert!(opaque.num_parameters() == 2 && opaque.1.lock().is_ok());
}

#[test]
fn a_frozen_parameter_is_neither_tracked_nor_stepped() {
    let mut layer = Linear::new(2, 1);
    let mut optimizer = optim::AdamW::new(layer.parameters(), 0.1);
    let before = layer.state_dict();
    layer.forward(&Tensor::ones([2])).backward(None);
    layer.freeze();
    assert!(!layer.forward(&Tensor::ones([2])).requires_grad());
    optimizer.step();
    assert!(same_state(&layer.state_dict(), &before));
    layer.unfreeze();
    optimizer.step();
    assert!(!layer.weight.get().equal(&before["weight"]));
}

#[test]
fn to_dtype_casts_only_floats_and_the_model_still_learns() {
    let mut net = net();
    net.to_dtype(DType::F64);
    let dtypes = net.extras.iter().map(|buffer| buffer.get().dtype());
    assert!(dtypes.eq([DType::I64, DType::F64]));
    net.head.forward(&Tensor::ones_with([2], DType::F64)).backward(None);
    assert_eq!(net.table.grad().unwrap().dtype(), DType::F64);
    assert!(panic_of(|| net.to_dtype(DType::I32)).contains("i32"));
    assert!(panic_of(|| net.table.set_grad(Tensor::ones([2]))).contains("f64 [1000, 2]"));
}

#[test]
fn the_summary_marks_ties_buffers_and_frozen_weights() {
    let mut net = net();
    net.head.bias.freeze();
    let expected = "\
name            dtype  shape      values
table           f32    [1000, 2]   2,000
lm.head.weight  f32    [1000, 2]   2,000  tied to table
lm.head.bias    f32    [1000]      1,000  frozen
0               i64    []              1  buffer
1               f32    [2]             2  buffer
3,000 parameters, 2,000 of them learned; 12,016 bytes in all";
    assert_eq!(net.summary(), expected);
}

#[test]
fn initialisers_scale_by_the_fans() {
    railgrad::manual_seed(0);
    let param = Param::new(Tensor::zeros([40, 10, 5, 5]));
    let by_outputs = init::KaimingOptions::new().gain(3.0).fan(init::Fan::Out);
    let rows: [(&dyn Fn(), f32); 5] = [
        (&|| init::xavier_uniform(&param, 2.0), 4.0 * 2.0 / 1250.0),
        (&|| init::xavier_normal(&param, 1.0), 2.0 / 1250.0),
        (&|| init::kaiming_uniform(&param), 2.0 / 250.0),
        (&|| init::kaiming_normal(&param), 2.0 / 250.0),
        (&|| init::kaiming_normal_with(&param, by_outputs), 9.0 / 1000.0),
    ];
    for (initialise, variance) in rows {
        initialise();
        assert!((param.get().square().mean().value() / variance - 1.0).abs() < 0.05);
    }
    assert!(panic_of(|| init::kaiming_normal(&Param::new(Tensor::ones([3])))).contains("[3]"));
}

#[test]
fn an_orthogonal_weight_has_orthonormal_rows_or_columns() {
    railgrad::manual_seed(0);
    for dims in [&[5, 9][..], &[9, 5], &[33, 33], &[4, 2, 3], &[1, 1], &[0, 3]] {
        let param = Param::new(Tensor::zeros(dims));
        init::orthogonal(&param, 2.0);
        let matrix = param.get().flatten_dims(1, -1);
        let wide = if matrix.dim_size(0) > matrix.dim_size(1) { matrix.t() } else { matrix };
        wide.matmul(&wide.t()).assert_close(&(Tensor::eye(wide.dim_size(0)) * 4));
    }
    // A QR factorisation with its own signs would favour one for this element.
    let param = Param::new(Tensor::zeros([3, 3]));
    let is_positive = |_: &u32| {
        init::orthogonal(&param, 1.0);
        param.get().get(&[0, 0]) > 0.0
    };
    assert!((70..130).contains(&(0..200).filter(is_positive).count()));
}

#[test]
fn a_truncated_normal_has_its_mean_also_far_in_a_tail() {
    railgrad::manual_seed(0);
    let param = Param::new(Tensor::zeros([20_000]));
    let half_normal = (2.0 / std::f32::consts::PI).sqrt();
    for (mean, std, low, high, expected) in [
        (1.0, 0.02, -2.0, 2.0, 1.0),
        (0.0, 1.0, 0.0, f64::INFINITY, half_normal),
        (0.0, 1.0, 10.0, 20.0, 10.098),
        (0.0, 1.0, -20.0, -10.0, -10.098),
    ] {
        init::trunc_normal(&param, mean, std, low, high);
        let draws = param.get();
        assert!(draws.clamp(low, high).equal(&draws));
        assert!((draws.mean().value() - expected).abs() < 0.03 * draws.std().value());
    }
    assert!(panic_of(|| init::trunc_normal(&param, 0.0, 1.0, 2.0, -2.0)).contains("in order"));
    assert!(panic_of(|| init::trunc_normal(&param, 0.0, 0.01, 1.0, 2.0)).contains("too far"));
}
