//! Complex tensors in each format.

use crate::{assert_refused, dict, grid, load};
use railgrad::{Complex, DType, Tensor, io};

/// What the fixtures hold.
fn complex_grid(dtype: DType) -> Tensor {
    grid(dtype) * Complex::new(1.0, 2.0) + 1
}

#[test]
fn both_widths_load_in_both_byte_orders() {
    let [pickled, arrays] = ["complex.pt", "complex.npz"].map(load);
    for dtype in [DType::C64, DType::C128] {
        let name = dtype.to_string();
        for tensor in [&pickled[&name], &arrays[&name], &arrays[&format!("big_{name}")]] {
            assert!(tensor.dtype() == dtype && tensor.equal(&complex_grid(dtype)), "{tensor}");
        }
    }
    assert!(load("complex.safetensors")["c64"].equal(&complex_grid(DType::C64)));
}

#[test]
fn lazy_views_load_with_the_values_that_they_stand_for() {
    let tensors = load("complex.pt");
    let z = complex_grid(DType::C64);
    assert!(tensors["conjugated"].equal(&z.t().conj()));
    assert!(tensors["negated"].equal(&-z.imag()));
    assert!(tensors["both"].equal(&-z.conj()));
}

#[test]
fn they_are_saved_where_the_format_has_their_dtype() {
    let folder = tempfile::tempdir().unwrap();
    let cases = [("z.npy", DType::C128), ("z.npz", DType::C64), ("z.safetensors", DType::C64)];
    for (file, dtype) in cases {
        let path = folder.path().join(file);
        let z = complex_grid(dtype).t();
        io::save(&path, &dict([("z", z.clone())])).unwrap();
        io::load(&path).unwrap()["z"].assert_close(&z);
    }
    let path = folder.path().join("z.safetensors");
    let wide = dict([("z", complex_grid(DType::C128))]);
    assert_refused(io::save(&path, &wide), "`z`: safetensors has no c128");
    assert_eq!(io::load(&path).unwrap()["z"].dtype(), DType::C64);
}
