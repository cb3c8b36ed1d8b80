//! What is saved loads again, and what cannot be saved changes nothing.

use crate::{assert_refused, assert_same, dict, grid, load};
use railgrad::io::{self, npy, npz, safetensors};
use railgrad::{DType, ErrorKind, Tensor};
use std::io::Cursor;

#[test]
fn every_dtype_and_layout_comes_back() {
    let folder = tempfile::tempdir().unwrap();
    let mut tensors = load("run.ckpt");
    tensors.extend(load("big_endian_fortran.npz"));
    tensors.extend(dict([
        ("copied in \"strips\" 层", Tensor::randn([1, 1031, 1033]).transpose(1, 2)),
        ("tracked", grid(DType::F64).with_requires_grad()),
    ]));
    for file in ["all.SafeTensors", "all.NPZ"] {
        for tensors in [&tensors, &dict([])] {
            io::save(folder.path().join(file), tensors).unwrap();
            assert_same(&io::load(folder.path().join(file)).unwrap(), tensors);
        }
    }
    let (path, one) = (folder.path().join("one.npy"), dict([("one", grid(DType::I16).t())]));
    io::save(&path, &one).unwrap();
    assert_same(&io::load(&path).unwrap(), &one);
    assert_eq!(folder.path().read_dir().unwrap().count(), 3);
}

#[test]
fn metadata_comes_back_and_tensors_are_aligned() {
    let (tensors, mut bytes) = (load("dtypes.pt"), Vec::new());
    let metadata = [("note".into(), "line\n\"two\"".into())].into();
    safetensors::write(&mut bytes, &tensors, &metadata).unwrap();
    let loaded = safetensors::from_bytes(&bytes).unwrap();
    assert_same(&loaded.0, &tensors);
    assert_eq!(loaded.1, metadata);
    let five = bytes.windows(8).position(|bytes| bytes == 5f64.to_le_bytes());
    assert_eq!(five.unwrap() % 8, 0);
}

#[test]
fn metadata_is_that_of_the_file_or_what_its_shards_agree_on() {
    let folder = tempfile::tempdir().unwrap();
    let license = ("license".to_owned(), "MIT".to_owned());
    for name in ["a", "b"] {
        let path = folder.path().join(name);
        let metadata = [license.clone(), ("shard".into(), name.into())].into();
        safetensors::save(&path, &dict([(name, grid(DType::U8))]), &metadata).unwrap();
        assert_eq!(io::metadata(&path).unwrap(), metadata);
    }
    let index = folder.path().join("index.json");
    std::fs::write(&index, r#"{"weight_map": {"a": "a", "b": "b"}}"#).unwrap();
    assert_eq!(io::metadata(&index).unwrap(), [license].into());
    assert!(io::metadata(crate::fixture("dtypes.pt")).unwrap().is_empty());
}

#[test]
fn npy_tensors_can_follow_each_other_in_one_stream() {
    let mut stream = Cursor::new(Vec::new());
    npy::write(&mut stream, &Tensor::from(1.5)).unwrap();
    npy::write(&mut stream, &Tensor::from([2.5])).unwrap();
    stream.set_position(0);
    assert_eq!([(); 2].map(|()| npy::read(&mut stream).unwrap().value()), [1.5, 2.5]);
}

#[test]
fn a_refused_save_keeps_the_old_file() {
    let folder = tempfile::tempdir().unwrap();
    let half = dict([("a", grid(DType::F32)), ("b", grid(DType::BF16))]);
    for (file, tensors, cause) in [
        ("x.npz", &half, "`b`: NumPy has no bf16"),
        ("x.npy", &half, "holds one tensor, not 2"),
        ("x.pt", &half, "the extension must be"),
        ("x.safetensors", &dict([("__metadata__", grid(DType::U8))]), "reserved"),
        ("y.safetensors", &dict([("a", Tensor::ones([1; 65]))]), "limit of 64"),
    ] {
        let path = folder.path().join(file);
        std::fs::write(&path, "old").unwrap();
        assert_refused(io::save(&path, tensors), cause);
        assert_eq!(std::fs::read(&path).unwrap(), b"old");
        std::fs::remove_file(&path).unwrap();
    }
    assert_refused(safetensors::save(folder.path(), &half, &[].into()), "it is a folder");
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}

#[test]
fn a_writer_that_fills_up_is_an_error() {
    let (tensors, mut whole) = (dict([("a", grid(DType::F32))]), Vec::new());
    npz::write(&mut whole, &tensors).unwrap();
    for room in 0..whole.len() {
        assert_eq!(npz::write(&mut whole[..room], &tensors).unwrap_err().kind(), ErrorKind::Io);
    }
    assert!(npy::write(&mut whole[..130], &tensors["a"]).is_err());
    assert!(safetensors::write(&mut whole[..70], &tensors, &[].into()).is_err());
}
