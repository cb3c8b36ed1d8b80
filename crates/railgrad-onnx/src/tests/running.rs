//! Inputs, outputs and the errors of a run.

use super::assert_refused;
use crate::file::proto::{DimensionProto, TensorShapeProto, TensorTypeProto, TypeProto};
use crate::testing::Net;
use crate::{LoadOptions, Model};
use railgrad::{DType, Tensor};

/// `y = x @ w`, for an `x: f32 [batch, 3]`.
fn typed() -> Net {
    let mut net = Net::new();
    net.input("x", Tensor::ones([2, 3])).weight("w", Tensor::ones([3, 4])).node("y = MatMul(x, w)");
    let batch = DimensionProto { dim_param: Some("batch".into()), ..Default::default() };
    let three = DimensionProto { dim_value: Some(3), ..Default::default() };
    let shape = Some(TensorShapeProto { dim: vec![batch, three] });
    let tensor_type = Some(TensorTypeProto { elem_type: Some(1), shape });
    net.proto.input[0].r#type = Some(TypeProto { tensor_type, ..Default::default() });
    net
}

fn load(net: &Net) -> Model {
    net.load(&["y"], LoadOptions::new()).unwrap()
}

#[test]
fn a_model_tells_its_inputs_and_takes_any_size_of_a_symbolic_dim() {
    let model = load(&typed());
    assert_eq!(model.inputs()[0].to_string(), "x: f32 [batch, 3]");
    assert_eq!(model.outputs()[0].to_string(), "y: any dtype of any shape");
    for batch in [0, 1, 9] {
        assert_eq!(model.run([("x", Tensor::ones([batch, 3]))]).unwrap()["y"].dims(), [batch, 4]);
    }
}

#[test]
fn a_wrong_input_names_itself_and_what_was_expected() {
    let model = load(&typed());
    let x = Tensor::ones([2, 3]);
    let expected = "x: f32 [batch, 3]";
    assert_refused(model.run([("x", x.t())]), &["`x` is f32 [3, 2]", expected]);
    assert_refused(model.run([("x", x.flatten())]), &["`x` is f32 [6]", expected]);
    assert_refused(model.run([("x", x.to_dtype(DType::F64))]), &["`x` is f64", expected]);
    assert_refused(model.run([("X", &x)]), &["no input `X`", expected]);
    assert_refused(model.run([("x", &x); 0]), &["`x` is missing", expected]);
    assert_refused(model.run([("x", &x); 2]), &["`x` is given twice"]);
}

#[test]
fn a_failing_node_gives_its_name_operator_and_shapes() {
    let mut net = Net::new();
    net.input("a", Tensor::ones([2, 3])).input("b", Tensor::ones([4])).node("y = Add(a, b)");
    assert_refused(net.run(&["y"]), &["`y` (Add)", "f32 [2, 3], f32 [4]"]);
}

#[test]
fn an_input_with_an_initializer_may_be_given_or_left_out() {
    let mut net = typed();
    net.input("w", Tensor::full([3, 4], 2.0));
    let model = load(&net);
    assert_eq!(model.inputs().len(), 1);
    for _ in 0..2 {
        assert_eq!(model.run(&net.inputs).unwrap()["y"].data(), [6.0; 8]);
        assert_eq!(model.run([("x", &net.inputs["x"])]).unwrap()["y"].data(), [3.0; 8]);
    }
}

#[test]
fn threads_run_one_model_at_once() {
    let model = load(&typed());
    std::thread::scope(|scope| {
        for batch in 1..5 {
            let model = &model;
            scope.spawn(move || {
                for _ in 0..50 {
                    let outputs =
                        model.run([("x", Tensor::full([batch, 3], batch as f32))]).unwrap();
                    assert_eq!(outputs["y"].data(), vec![3.0 * batch as f32; 4 * batch]);
                }
            });
        }
    });
}

#[test]
fn a_vast_result_is_refused_whether_it_is_a_view_or_not() {
    for maker in ["ConstantOfShape(shape)", "Expand(one, shape)"] {
        let mut net = Net::new();
        net.input("shape", [1_i64 << 16, 1 << 16]).weight("one", 1.0);
        net.node(&format!("a = {maker}")).node("y = ReduceSum(a)");
        assert_refused(net.run(&["y"]), &["`a`", "max_tensor_bytes"]);
    }
}
