//! Files that are odd, damaged, or have their tensors beside them.

use super::assert_refused;
use crate::file::File;
use crate::file::proto::{EntryProto, TensorProto};
use crate::testing::Net;
use crate::{LoadOptions, Model};
use railgrad::nn::Module;
use railgrad::{Result, Tensor};
use std::fs;

fn net() -> Net {
    let mut net = Net::new();
    net.input("x", [1.0, 1.0]).weight("w", [2.0, 3.0]).node("a = Mul(x, w)").node("y = Neg(a)");
    net
}

#[test]
fn all_unsupported_operators_are_listed_at_once() {
    let mut net = net();
    let branch = Net::new().node("b = Third(x)").graph(&[], &["b"]);
    net.node("c = First(x)").node("d = my.Second(x)").node("e = First(d)");
    net.node("f = If(x)").with("then_branch", branch.clone()).with("else_branch", branch);
    assert_refused(net.run(&["y"]), &["not supported: First, Third, my.Second"]);
}

#[test]
fn nodes_may_be_in_any_order_but_not_in_a_cycle() {
    let mut net = net();
    net.proto.node.reverse();
    assert_eq!(net.run(&["y"]).unwrap()["y"].data(), [-2.0, -3.0]);
    assert_refused(net.clone().node("p = Neg(q)").node("q = Neg(p)").run(&["y"]), &["cycle"]);
    assert_refused(net.clone().node("p = Neg(q)").run(&["y"]), &["nothing gives", "`q`"]);
    assert_refused(net.node("a = Neg(x)").run(&["y"]), &["`a` is given twice"]);
}

#[test]
fn every_truncation_is_an_error() {
    let bytes = net().bytes(&["y"]);
    assert!((0..bytes.len()).all(|length| Model::from_bytes(&bytes[..length]).is_err()));
    assert_refused(Model::from_bytes(b"version https://git-lfs.github.com/spec/v1\n"), &["LFS"]);
}

#[test]
fn millions_of_empty_messages_are_refused_before_they_are_decoded() {
    let graph = [0x0a, 0].repeat(1 << 22);
    let mut model = vec![7 << 3 | 2];
    prost::encode_length_delimiter(graph.len(), &mut model).unwrap();
    assert_refused(Model::from_bytes(&[model, graph].concat()), &["over 4000000 messages"]);
}

#[test]
fn a_tensor_must_have_the_elements_that_it_claims() {
    for dims in [vec![3], vec![1 << 40], vec![-2], vec![1 << 62, 1 << 62]] {
        let mut net = net();
        net.proto.initializer[0].dims = dims;
        assert_refused(net.run(&["y"]), &["the tensor `w`", "shape"]);
    }
}

#[test]
fn listed_numbers_and_nibbles_load_and_save() {
    let tensor = |name: &str, data_type| TensorProto {
        name: Some(name.into()),
        dims: vec![3],
        data_type: Some(data_type),
        ..Default::default()
    };
    let mut net = Net::new();
    net.proto.initializer = vec![
        TensorProto { float_data: vec![-8.0, 7.0, 1.0], ..tensor("f32", 1) },
        TensorProto { int32_data: vec![0xc800, 0x4700, 0x3c00], ..tensor("f16", 10) },
        TensorProto { int32_data: vec![-8, 7, 1], ..tensor("i8", 3) },
        TensorProto { int32_data: vec![0x78, 0x01], ..tensor("i4", 22) },
    ];
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.onnx");
    net.load(&[], LoadOptions::new()).unwrap().save(&path).unwrap();
    let state = Model::load(&path).unwrap().state_dict();
    assert_eq!(state.len(), 4);
    state.values().for_each(|tensor| assert_eq!(tensor.to_vec::<f32>(), [-8.0, 7.0, 1.0]));
}

/// Loads the model from `inner`, beside which lies a `secret`.
fn load_external(entries: &[(&str, &str)]) -> Result<Model> {
    let folder = tempfile::tempdir().unwrap();
    let inner = folder.path().join("inner");
    let secret = folder.path().join("secret");
    fs::create_dir(&inner).unwrap();
    let data = [0_f32, 5.0, 7.0].map(f32::to_le_bytes).concat();
    fs::write(&secret, &data).unwrap();
    fs::write(inner.join("data"), &data).unwrap();
    #[cfg(unix)]
    std::os::unix::fs::symlink(&secret, inner.join("link")).unwrap();
    let mut net = net();
    let weight = &mut net.proto.initializer[0];
    weight.raw_data = None;
    weight.data_location = Some(1);
    let entry = |&(key, value): &(&str, &str)| {
        EntryProto::new(key, value.replace("ABSOLUTE", secret.to_str().unwrap()))
    };
    weight.external_data = entries.iter().map(entry).collect();
    fs::write(inner.join("model.onnx"), net.bytes(&["y"])).unwrap();
    Model::load(inner.join("model.onnx"))
}

#[test]
fn external_data_is_read_from_the_models_folder_alone() {
    let model = load_external(&[("location", "./data"), ("offset", "4")]).unwrap();
    assert_eq!(model.state_dict()["w"].data(), [5.0, 7.0]);
    for location in ["../secret", "data/../../secret", "ABSOLUTE"]
        .into_iter()
        .chain(cfg!(unix).then_some("link"))
    {
        assert_refused(load_external(&[("location", location)]), &["outside the model's folder"]);
    }
    assert_refused(
        load_external(&[("location", "data"), ("offset", "8")]),
        &["`data`", "truncated"],
    );
    assert_refused(load_external(&[("location", "data"), ("length", "12")]), &["12 bytes"]);
    assert_refused(load_external(&[("location", "gone")]), &["`gone`"]);
}

#[test]
fn a_large_model_is_saved_with_external_data_that_replaces_none() {
    let mut net = net();
    net.weight("large", Tensor::randn([300])).weight("larger", Tensor::randn([400]));
    let file = File::parse(net.bytes(&["y"]).into(), &|_| unreachable!()).unwrap();
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.onnx");
    for data in ["model.onnx.data", "model.onnx.2.data"] {
        file.save_within(&path, &file.tensors, 0).unwrap();
        assert_eq!(folder.path().join(data).metadata().unwrap().len(), 2800);
        assert!(Model::load(&path).unwrap().state_dict()["larger"].equal(&file.tensors[2]));
    }
}
