//! Files as Python writes them.

use crate::{assert_refused, assert_same, dict, fixture, grid, load};
use railgrad::io::{self, npy, pytorch, safetensors};
use railgrad::{DType, ErrorKind, Tensor};
use std::fs;

#[test]
fn every_dtype_loads_from_every_format() {
    let files = [
        ("dtypes.safetensors", 13),
        ("dtypes.pt", 13),
        ("dtypes.npz", 12),
        ("big_endian_fortran.npz", 12),
    ];
    for (file, count) in files {
        let tensors = load(file);
        assert_eq!(tensors.len(), count);
        let expected = tensors.values().map(|x| (x.dtype().to_string(), grid(x.dtype())));
        assert_same(&tensors, &expected.collect());
    }
    assert_eq!(safetensors::load(fixture("dtypes.safetensors")).unwrap().1["format"], "pt");
}

#[test]
fn a_checkpoint_gives_dotted_names_and_shared_views_however_it_was_saved() {
    let base = Tensor::from(Vec::from_iter(0..20)).to_dtype(DType::F32).reshape([4, 5]);
    let expected = dict([
        ("model.weight", grid(DType::F32)),
        ("model.empty", Tensor::ones([0, 3])),
        ("state.7.step", Tensor::from(3)),
        ("views.0", base.narrow(0, 1, 3)),
        ("views.1", base.t()),
        ("views.2", Tensor::from([8.0, 18.0])),
        ("views.3", base.select(0, 3).expand([2, 5])),
        ("tail", Tensor::from([97, 98, 99])),
        ("tagged", grid(DType::F32)),
        ("groups.first.0", grid(DType::F32)),
        ("settings.hidden", Tensor::ones([3]).to_dtype(DType::F64)),
    ]);
    for file in ["run.ckpt", "run_protocol_5.pth", "run_legacy.bin", "run_unchecked.pt"] {
        let tensors = load(file);
        assert_same(&tensors, &expected);
        assert_eq!(tensors["views.0"].as_ptr(), tensors["views.1"].as_ptr().wrapping_add(5));
    }
}

#[test]
fn a_bare_tensor_goes_by_the_files_stem() {
    assert_same(&load("big_endian.pt"), &dict([("big_endian", grid(DType::F32))]));
    let bytes = fs::read(fixture("big_endian.pt")).unwrap();
    assert_same(&pytorch::from_bytes(&bytes).unwrap(), &dict([("tensor", grid(DType::F32))]));
}

#[test]
fn a_file_of_another_extension_is_loaded_by_what_it_holds() {
    let folder = tempfile::tempdir().unwrap();
    for file in ["dtypes.pt", "run_legacy.bin", "dtypes.safetensors", "dtypes.npz"] {
        for name in ["model.pth.tar", "model.pkl", "model.th", "checkpoint"] {
            fs::copy(fixture(file), folder.path().join(name)).unwrap();
            assert_same(&io::load(folder.path().join(name)).unwrap(), &load(file));
        }
    }
}

#[test]
fn a_file_that_was_saved_to_twice_does_not_give_half_of_it() {
    let folder = tempfile::tempdir().unwrap();
    let mut array = Vec::new();
    npy::write(&mut array, &grid(DType::U8)).unwrap();
    for (name, once, cause) in [
        ("x.npy", array, "several arrays"),
        ("x.pt", fs::read(fixture("dtypes.pt")).unwrap(), "more than once"),
        ("x.bin", fs::read(fixture("run_legacy.bin")).unwrap(), "more than once"),
    ] {
        fs::write(folder.path().join(name), once.repeat(2)).unwrap();
        assert_refused(io::load(folder.path().join(name)), cause);
    }
}

#[test]
fn what_python_2_wrote_loads() {
    let header = b"{\"shape\": (3L,), \"fortran_order\": False, \"descr\": \"|b1\"}\n";
    let bytes = [b"\x93NUMPY\x02\x00", &[header.len() as u8, 0, 0, 0][..], header, &[0, 1, 7]];
    assert_eq!(npy::from_bytes(&bytes.concat()).unwrap().to_vec::<u8>(), [0, 1, 1]);

    // An `OrderedDict` of pairs, with a tensor in a part of a storage.
    let bytes = b"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19.M\xe9\x03.}.\
        ccollections\nOrderedDict\n]](U\x01wctorch._utils\n_rebuild_tensor\n\
        ((U\x07storagectorch\nByteStorage\nU\x01kU\x03cpuK\x04U\x01vK\x01K\x03\x87tQ\
        \x8a\x01\x01I2\n\x85K\x01\x85tRea\x85R.]U\x01ka.\x04\0\0\0\0\0\0\0\x05\x06\x07\x08";
    assert_eq!(pytorch::from_bytes(bytes).unwrap()["w"].to_vec::<u8>(), [7, 8]);
}

#[test]
fn what_a_tensor_cannot_hold_is_refused_by_name() {
    for (file, cause) in [
        ("module.pt", "it is a whole pickled model (`torch.nn.modules.linear.Linear`)"),
        ("call.pt", "print`, which is never executed"),
        ("sparse.pt", "`x`: only dense tensors can be read, not a sparse tensor"),
        ("float8.pt", "cannot hold torch.float8_e5m2"),
        ("clash.pt", "two tensors would both be called `a.b`"),
        ("objects.npz", "`x`: a tensor cannot hold pickled Python objects"),
        ("records.npy", "structured records"),
    ] {
        let error = io::load(fixture(file)).unwrap_err();
        assert!(
            error.to_string().starts_with(&format!("cannot load {}: ", fixture(file).display()))
        );
        assert_eq!(error.kind(), ErrorKind::Unsupported);
        assert_refused::<()>(Err(error), cause);
    }
}

#[test]
fn an_index_gathers_its_shards_and_no_other_file() {
    let folder = tempfile::tempdir().unwrap();
    let inner = folder.path().join("model");
    fs::create_dir(&inner).unwrap();
    let first =
        dict([("u8", grid(DType::U8)), ("unlisted", grid(DType::I8)), ("2", grid(DType::I8))]);
    io::save(inner.join("1.safetensors"), &first).unwrap();
    fs::copy(fixture("big_endian.pt"), inner.join("2.bin")).unwrap();
    let outside = folder.path().join("outside.safetensors");
    fs::copy(fixture("dtypes.safetensors"), &outside).unwrap();
    let index = inner.join("model.safetensors.index.json");
    let load = |text: &str| fs::write(&index, text).map(|()| io::load(&index)).unwrap();
    let of =
        |name: &str, shard: &str| load(&format!(r#"{{"weight_map": {{"{name}": {shard:?}}}}}"#));

    let text = "\u{feff}{\"weight_map\": {\r\n\"u8\": \"1.safetensors\", \"2\": \"./2.bin\"}}\r\n";
    let all = [("u8", DType::U8), ("unlisted", DType::I8), ("2", DType::F32)];
    assert_same(&load(text).unwrap(), &dict(all.map(|(name, dtype)| (name, grid(dtype)))));
    assert_refused(of("u8", "../outside.safetensors"), "outside the index's folder");
    assert_refused(of("u8", outside.to_str().unwrap()), "outside the index's folder");
    assert_refused(of("u8", "model.safetensors.index.json"), "itself an index");
    assert_refused(of("u8", "3.safetensors"), "3.safetensors: ");
    assert_refused(of("u4", "1.safetensors"), "`u4` is missing from 1.safetensors");
    assert_refused(load(r#"{"hidden_size": 8}"#), "no `weight_map`");
    assert_refused(load("{\n\"weight_map\": {},\n}"), "line 3");
}
