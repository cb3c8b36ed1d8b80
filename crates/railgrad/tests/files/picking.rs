//! Loading some of a file's entries, and the limit on what they may stand for.

use crate::{assert_refused, assert_same, dict, fixture, grid};
use railgrad::{DType, Tensor, io};
use std::fs;

#[test]
fn an_entry_that_blocks_a_file_is_named_and_can_be_left_out() {
    let pickled = &["sparse", "quantized", "meta", "records"][..];
    for (file, blockers) in [
        ("blocked.pt", pickled),
        ("blocked.bin", pickled),
        ("blocked.safetensors", &["float8"]),
        ("blocked.npz", &["records", "pickled.x"]),
    ] {
        assert_refused(io::load(fixture(file)), "`io::load_only` can leave it out");
        for blocker in blockers {
            let picked = io::load_only(fixture(file), |name| [blocker, "w"].contains(&name));
            assert_refused(picked, &format!("`{blocker}`: "));
        }
        let rest = io::load_only(fixture(file), |name| !blockers.contains(&name));
        assert_same(&rest.unwrap(), &dict([("w", grid(DType::F32))]));
    }
}

#[test]
fn an_entry_that_is_not_picked_is_not_read() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("x.npz");
    io::save(&path, &dict([("a", Tensor::from([7.5])), ("b", grid(DType::U8))])).unwrap();
    let mut bytes = fs::read(&path).unwrap();
    let at = bytes.windows(4).position(|bytes| bytes == 7.5f32.to_le_bytes()).unwrap();
    bytes[at] ^= 1;
    fs::write(&path, bytes).unwrap();
    assert_refused(io::load(&path), "checksum");
    assert_same(
        &io::load_only(&path, |name| name == "b").unwrap(),
        &dict([("b", grid(DType::U8))]),
    );

    let index = folder.path().join("index.json");
    fs::write(&index, r#"{"weight_map": {"b": "x.npz", "c": "absent.npz"}}"#).unwrap();
    assert_same(
        &io::load_only(&index, |name| name == "b").unwrap(),
        &dict([("b", grid(DType::U8))]),
    );
    assert!(io::load_only(fixture("records.npy"), |_| false).unwrap().is_empty());
}

#[test]
fn a_small_file_cannot_stand_for_gigabytes() {
    let only = |start| io::load_only(fixture("expanding.pt"), |name| name.starts_with(start));
    for start in ["broadcast", "overlapping", "repeated"] {
        assert_refused(only(start), &format!("`{start}"));
        assert_refused(only(start), "over the limit");
    }
    assert_eq!(only("position_ids").unwrap()["position_ids"].dims(), [64, 512]);
    assert_eq!(only("tied").unwrap().len(), 48);
    assert_eq!(only("within").unwrap().len(), 3);
}

#[test]
fn shards_share_the_limit() {
    let folder = tempfile::tempdir().unwrap();
    for name in ["a", "b"] {
        fs::copy(fixture(&format!("expanding_{name}.pt")), folder.path().join(name)).unwrap();
    }
    let index = folder.path().join("index.json");
    fs::write(&index, r#"{"weight_map": {"a.0": "a", "b.0": "b"}}"#).unwrap();
    assert_refused(io::load(&index), "over the limit");
    assert_eq!(io::load_only(&index, |name| name.starts_with('b')).unwrap().len(), 3);
}
