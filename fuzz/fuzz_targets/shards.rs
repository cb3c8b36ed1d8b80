//! The index of a sharded model, beside sound shards. It must not reach the file outside their folder.
#![no_main]

use railgrad::{Tensor, io};
use railgrad_fuzz::{check, plain_cap, scratch};
use std::{fs, path::PathBuf, sync::LazyLock};

static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = scratch().join("model");
    fs::create_dir_all(folder.join("sub")).unwrap();
    for (file, name) in
        [("a.safetensors", "a"), ("sub/b.npz", "b"), ("c.npy", "c"), ("../d.npy", "d")]
    {
        io::save(folder.join(file), &[(name.into(), Tensor::ones([2]))].into()).unwrap();
    }
    folder
});

libfuzzer_sys::fuzz_target!(|index: &[u8]| {
    let path = FOLDER.join("index.json");
    fs::write(&path, index).unwrap();
    check(plain_cap(index), || io::load(&path).inspect(|found| assert!(!found.contains_key("d"))));
    fs::remove_file(&path).unwrap();
});
