//! The recorded models, copies of them to change, and comparisons with their answers.

use railgrad::prelude::*;
use railgrad::{Result, StateDict, io};
use serde_json::Value;
use std::fs;
use std::path::{Path, PathBuf};
use tempfile::TempDir;

pub fn data(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data").join(name)
}

pub fn expected(name: &str) -> StateDict {
    io::load(data(name).join("expected.safetensors")).unwrap()
}

/// A model in a folder of its own.
pub struct Variant(TempDir);

impl Variant {
    pub fn of(name: &str) -> Self {
        fn copy(from: &Path, to: &Path) {
            fs::create_dir_all(to).unwrap();
            for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
                let from = entry.path();
                let to = to.join(entry.file_name());
                if from.is_dir() {
                    copy(&from, &to)
                } else {
                    fs::write(to, fs::read(from).unwrap()).unwrap()
                }
            }
        }
        let folder = tempfile::tempdir().unwrap();
        copy(&data(name), folder.path());
        Self(folder)
    }

    pub fn empty() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn json(&self, file: &str) -> Value {
        serde_json::from_slice(&fs::read(self.0.path().join(file)).unwrap()).unwrap()
    }

    pub fn with_text(self, file: &str, change: impl FnOnce(String) -> String) -> Self {
        let path = self.0.path().join(file);
        fs::write(&path, change(fs::read_to_string(&path).unwrap_or("{}".into()))).unwrap();
        self
    }

    /// With the entries of `changes` in a JSON file, also within its objects.
    pub fn with(self, file: &str, changes: Value) -> Self {
        fn merge(old: &mut Value, new: Value) {
            match new {
                Value::Object(entries) if old.is_object() => {
                    entries.into_iter().for_each(|(key, new)| merge(&mut old[key], new))
                }
                _ => *old = new,
            }
        }
        self.with_text(file, |text| {
            let mut json = serde_json::from_str(&text).unwrap();
            merge(&mut json, changes);
            json.to_string()
        })
    }

    pub fn with_weights(self, change: impl FnOnce(&mut StateDict)) -> Self {
        let path = self.0.path().join("model.safetensors");
        let mut weights = io::load(&path).unwrap();
        change(&mut weights);
        io::save(&path, &weights).unwrap();
        self
    }

    pub fn without(self, file: &str) -> Self {
        fs::remove_file(self.0.path().join(file)).unwrap();
        self
    }
}

impl AsRef<Path> for Variant {
    fn as_ref(&self) -> &Path {
        self.0.path()
    }
}

#[track_caller]
pub fn assert_refused<T>(result: Result<T>, words: &str) {
    let Err(error) = result else { panic!("no error says {words:?}") };
    assert!(error.to_string().contains(words), "{error:?} does not say {words:?}");
}

/// The largest difference, over the largest expected element or 1.
pub fn distance(got: &Tensor, expected: &Tensor) -> f32 {
    assert_eq!(got.dims(), expected.dims());
    ((got - expected).abs().max() / expected.abs().max().clamp_min(1)).value()
}

#[track_caller]
pub fn assert_near(got: &Tensor, expected: &Tensor, what: &str) {
    let distance = distance(got, expected);
    assert!(distance <= 2e-5, "{what} is off by {distance}");
}

/// Checks the gradient of every parameter by its name, and the losses of a few steps of SGD.
#[track_caller]
pub fn assert_learns(
    model: &(impl Module + ?Sized),
    expected: &StateDict,
    loss: impl Fn() -> Tensor,
) {
    let mut optimizer = optim::Sgd::new(model.parameters(), 0.02);
    for (step, recorded) in expected["losses"].unbind(0).iter().enumerate() {
        optimizer.zero_grad();
        let loss = loss();
        assert_near(&loss, recorded, &format!("loss {step}"));
        loss.backward(None);
        if step == 0 {
            let named = model.named_parameters().into_iter();
            let grads: StateDict = named
                .filter_map(|(name, param)| Some((format!("grad.{name}"), param.grad()?)))
                .collect();
            assert!(
                grads.keys().eq(expected.keys().filter(|name| name.starts_with("grad."))),
                "{:?}",
                grads.keys()
            );
            grads.iter().for_each(|(name, grad)| assert_near(grad, &expected[name], name));
        }
        optimizer.step();
    }
}
