//! Tensor files. `tools/files/write_fixtures.py` writes the fixtures.

mod complex;
mod damage;
mod gguf;
mod large;
mod objects;
mod picking;
mod reading;
mod targets;
mod writing;

use railgrad::io::StateDict;
use railgrad::{DType, Result, Tensor};
use std::path::{Path, PathBuf};

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/files/fixtures").join(name)
}

fn load(name: &str) -> StateDict {
    railgrad::io::load(fixture(name)).unwrap()
}

/// What most fixtures hold.
fn grid(dtype: DType) -> Tensor {
    Tensor::from([[0, 1, 2], [3, 4, 5]]).to_dtype(dtype)
}

fn dict<const N: usize>(entries: [(&str, Tensor); N]) -> StateDict {
    entries.map(|(name, tensor)| (name.to_owned(), tensor)).into()
}

#[track_caller]
fn assert_same(got: &StateDict, expected: &StateDict) {
    assert_eq!(Vec::from_iter(got.keys()), Vec::from_iter(expected.keys()));
    let facts = |x: &Tensor| (x.dtype(), x.dims().to_vec(), x.to_vec::<f64>());
    for (name, tensor) in got {
        assert!(facts(tensor) == facts(&expected[name]), "`{name}` is {tensor:?}");
        assert!(!tensor.requires_grad());
    }
}

#[track_caller]
fn assert_refused<T>(result: Result<T>, cause: &str) {
    let message = result.err().expect("a refusal").to_string();
    assert!(message.contains(cause), "{message:?} does not say {cause:?}");
}
