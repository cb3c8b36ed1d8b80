//! Subgraphs and local functions.

use super::assert_refused;
use crate::LoadOptions;
use crate::file::proto::*;
use crate::testing::Net;
use railgrad::Tensor;

/// Multiplies by the outer `factor` on each trip, and keeps every product.
fn powers(trips: i64) -> Net {
    let mut net = Net::new();
    net.input("x", [1.0, 2.0]).input("base", 3.0).input("trips", trips).weight("go", true);
    let body = Net::new().node("next = Mul(state, factor)").node("kept = Identity(next)").clone();
    net.node("factor = Abs(base)").node("y, all = Loop(trips, go, x)");
    net.with("body", body.graph(&["trip", "on", "state"], &["on", "next", "kept"]));
    net
}

#[test]
fn a_loop_reads_an_outer_value_on_every_trip() {
    let outputs = powers(3).run(&["y", "all"]).unwrap();
    assert_eq!(outputs["y"].data(), [27.0, 54.0]);
    assert_eq!(outputs["all"].data(), [3.0, 6.0, 9.0, 18.0, 27.0, 54.0]);
    assert_eq!(powers(0).run(&["y"]).unwrap()["y"].data(), [1.0, 2.0]);
    assert_eq!(powers(3).check(&["y"]), ["Abs", "Loop", "Mul"]);
}

#[test]
fn a_loop_of_no_trips_stacks_the_declared_type() {
    let mut net = powers(0);
    let dim = vec![DimensionProto { dim_value: Some(2), ..Default::default() }];
    let tensor_type =
        Some(TensorTypeProto { elem_type: Some(7), shape: Some(TensorShapeProto { dim }) });
    let body = net.proto.node[1].attribute[0].g.as_mut().unwrap();
    body.output[2].r#type = Some(TypeProto { tensor_type, ..Default::default() });
    let all = &net.run(&["all"]).unwrap()["all"];
    assert_eq!((all.dtype(), all.dims()), (railgrad::DType::I64, &[0, 2][..]));
}

#[test]
fn an_endless_loop_ends_at_the_limit() {
    let net = powers(i64::MAX);
    let model = net.load(&["y"], LoadOptions::new().max_loop_trips(100)).unwrap();
    assert_refused(model.run(&net.inputs), &["Loop", "100 trips", "max_loop_trips"]);
    let model = net.load(&["all"], LoadOptions::new().max_tensor_bytes(100)).unwrap();
    assert_refused(model.run(&net.inputs), &["Loop", "max_tensor_bytes"]);
}

#[test]
fn a_scan_goes_along_any_axis_in_either_direction() {
    let mut net = Net::new();
    net.input("zero", [0.0, 0.0]).input("x", [[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]]);
    let body = Net::new().node("next = Add(sum, one)").graph(&["sum", "one"], &["next", "next"]);
    net.node("y, all = Scan(zero, x)").with("body", body).with("num_scan_inputs", 1);
    net.with("scan_input_axes", [-1]).with("scan_input_directions", [1]);
    net.with("scan_output_axes", [1]).with("scan_output_directions", [1]);
    assert_eq!(net.run(&["all"]).unwrap()["all"].data(), [6.0, 5.0, 3.0, 15.0, 11.0, 6.0]);
}

fn function(name: &str, body: &Net) -> FunctionProto {
    FunctionProto {
        name: Some(name.into()),
        domain: Some("local".into()),
        input: vec!["in".into()],
        output: vec!["out".into()],
        node: body.proto.node.clone(),
        ..Default::default()
    }
}

#[test]
fn a_function_takes_attributes_from_its_call_or_its_defaults() {
    let slope = AttributeProto { ref_attr_name: Some("slope".into()), ..Default::default() };
    let mut leaky = function("Leaky", Net::new().node("out = LeakyRelu(in)").with("alpha", slope));
    leaky.attribute_proto.push(AttributeProto { name: Some("slope".into()), ..0.5.into() });
    let mut net = Net::new();
    net.functions.push(leaky);
    net.input("x", [-8.0])
        .node("a = local.Leaky(x)")
        .node("y = local.Leaky(a)")
        .with("slope", 0.25);
    assert_eq!(net.run(&["y"]).unwrap()["y"].data(), [-1.0]);
}

#[test]
fn functions_that_recurse_or_double_are_refused() {
    let mut net = Net::new();
    net.input("x", [1.0]).node("y = local.F0(x)");
    net.functions = vec![function("F0", Net::new().node("out = local.F0(in)"))];
    assert_refused(net.load(&["y"], LoadOptions::new()), &["nest", "24"]);

    let bulky = Net::new().node("out = Neg(in)").with("unused", [0_i64; 1000]).clone();
    net.functions = vec![function("F20", &bulky)];
    for level in 0..20 {
        let [first, second] = [["half", "in"], ["out", "half"]]
            .map(|[output, input]| format!("{output} = local.F{}({input})", level + 1));
        net.functions.push(function(&format!("F{level}"), Net::new().node(&first).node(&second)));
    }
    assert_refused(net.load(&["y"], LoadOptions::new()), &["expand past the limit"]);
}

#[test]
fn deeply_nested_branches_are_refused() {
    for depth in [26, 60] {
        let leaf = Net::new().graph(&[], &["x"]);
        let mut net = Net::new();
        net.node("y = Identity(x)");
        for _ in 0..depth {
            let inner = net.graph(&[], &["y"]);
            net = Net::new();
            net.node("y = If(x)").with("then_branch", inner).with("else_branch", leaf.clone());
        }
        assert_refused(
            net.input("x", Tensor::from(true)).load(&["y"], LoadOptions::new()),
            &["nest"],
        );
    }
}

#[test]
fn a_loop_may_not_stack_millions_of_empty_values() {
    let mut net = Net::new();
    net.input("trips", 100_000_i64).weight("go", true).weight("none", Tensor::zeros([0]));
    let outputs = [&["on"][..], &["none"; 1000]].concat();
    net.node("y = Loop(trips, go)").with("body", Net::new().graph(&["trip", "on"], &outputs));
    assert_refused(net.run(&["y"]), &["values to stack"]);
}
