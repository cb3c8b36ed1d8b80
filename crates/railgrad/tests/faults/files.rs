//! What was lost or changed on its way through a file.

use crate::counting;
use railgrad::optim::Adam;
use railgrad::prelude::*;
use railgrad::{Checkpoint, StateDict, io};
use std::fs::File;

/// An `.npy` file of `f32`, with the header that NumPy writes.
fn npy(fortran_order: &str, shape: &str, values: &[f32]) -> Vec<u8> {
    let fields =
        format!("{{'descr': '<f4', 'fortran_order': {fortran_order}, 'shape': {shape}, }}");
    let start = [b"\x93NUMPY\x01\0v\0", format!("{fields:117}\n").as_bytes()].concat();
    start.into_iter().chain(values.iter().flat_map(|value| value.to_le_bytes())).collect()
}

#[test]
fn views_and_bools_come_back_and_a_cut_file_does_not() {
    let folder = tempfile::tempdir().unwrap();
    let cases: [(Tensor, Tensor); 3] = [
        (counting([2, 3]).t(), [[1.0, 4.0], [2.0, 5.0], [3.0, 6.0]].into()),
        (counting([3, 2, 2]).select(2, 1), counting([3, 2]) * 2),
        ([true, false].into(), [true, false].into()),
    ];
    for path in ["x.safetensors", "x.npy", "x.npz"].map(|name| folder.path().join(name)) {
        for (saved, expected) in &cases {
            io::save(&path, &StateDict::from([("x".into(), saved.clone())])).unwrap();
            let loaded = &io::load(&path).unwrap()["x"];
            assert!(loaded.dtype() == expected.dtype() && loaded.equal(expected), "{loaded:?}");
            let file = File::options().write(true).open(&path).unwrap();
            file.set_len(file.metadata().unwrap().len() - 1).unwrap();
            assert!(io::load(&path).unwrap_err().to_string().contains("truncated"));
        }
    }
}

#[test]
fn npy_is_read_in_either_order() {
    let orders =
        [("False", [1.0, 2.0, 3.0, 4.0, 5.0, 6.0]), ("True", [1.0, 4.0, 2.0, 5.0, 3.0, 6.0])];
    for (order, values) in orders {
        assert!(
            io::npy::from_bytes(&npy(order, "(2, 3)", &values)).unwrap().equal(&counting([2, 3]))
        );
    }
}

#[test]
#[cfg(target_pointer_width = "64")]
fn a_headers_count_does_not_wrap() {
    let error = io::npy::from_bytes(&npy("False", "(4294967296, 4294967296)", &[])).unwrap_err();
    assert!(error.to_string().contains("overflows"), "{error}");
}

#[test]
fn adam_resumes_from_a_file_with_its_state() {
    let start = || {
        let param = nn::Param::new(Tensor::from([1.0]));
        (Adam::new([param.clone()], 0.1), vec![param])
    };
    let descend = |optimizer: &mut Adam, steps: usize, expected: f32| {
        let param = optimizer.parameters().remove(0);
        for _ in 0..steps {
            (param.get() * param.get()).backward(None);
            optimizer.step();
            optimizer.zero_grad();
        }
        assert!((param.get().value() - expected).abs() < 1e-6, "{}", param.get());
    };
    let folder = tempfile::tempdir().unwrap();
    let (path, (mut optimizer, model)) = (folder.path().join("run"), start());
    descend(&mut optimizer, 1, 0.9);
    descend(&mut optimizer, 2, 0.701_586);
    Checkpoint::capture(&model, &optimizer).save(&path).unwrap();
    descend(&mut optimizer, 3, 0.414_237);

    let (mut optimizer, mut model) = start();
    Checkpoint::load(&path).unwrap().restore(&mut model, &mut optimizer).unwrap();
    descend(&mut optimizer, 3, 0.414_237);
}
