//! Sizes and offsets past 32 bits.
#![cfg(target_pointer_width = "64")]

use crate::{dict, grid};
use railgrad::{DType, Tensor, io};

const ROW: usize = 1_000_003;
/// Rows that take a little over 4 GiB.
const ROWS: usize = 4300;

#[test]
#[ignore = "writes and loads 4.3 GB in each format"]
fn a_tensor_over_4_gib_comes_back_and_so_does_the_one_behind_it() {
    let folder = tempfile::tempdir().unwrap();
    let row = Tensor::randint(0, 256, [ROW]).to_dtype(DType::U8);
    let both = dict([("a", row.expand([ROWS, ROW])), ("b", grid(DType::U8))]);
    let one = dict([("a", both["a"].clone())]);
    for (name, tensors) in [("a.safetensors", &both), ("a.npz", &both), ("a.npy", &one)] {
        let path = folder.path().join(name);
        io::save(&path, tensors).unwrap();
        assert!(path.metadata().unwrap().len() > 1 << 32);
        let loaded = io::load(&path).unwrap();
        std::fs::remove_file(&path).unwrap();
        assert!(loaded.keys().eq(tensors.keys()), "{name}");
        for (key, x) in loaded {
            let mut rows = x.iter().zip(tensors[&key].iter());
            assert_eq!(x.dims(), tensors[&key].dims());
            assert!(rows.all(|(a, b)| a.as_slice::<u8>() == b.as_slice()), "{key} of {name}");
        }
    }
}
