//! GGUF files. `tools/files/write_gguf_fixtures.py` writes the fixtures.

use crate::{assert_refused, assert_same, dict, fixture, grid, load};
use railgrad::io::gguf::Value;
use railgrad::io::{self, Gguf};
use railgrad::{DType, Tensor};
use std::fs;

const F32: u32 = 0;
const Q8_0: u32 = 8;

fn text(text: &[u8]) -> Vec<u8> {
    [&(text.len() as u64).to_le_bytes(), text].concat()
}

fn pair(key: &str, type_id: u32, value: &[u8]) -> Vec<u8> {
    [&text(key.as_bytes()), &type_id.to_le_bytes()[..], value].concat()
}

fn array_head(type_id: u32, len: u64) -> Vec<u8> {
    [&type_id.to_le_bytes()[..], &len.to_le_bytes()].concat()
}

/// `dims` are in the file's order.
fn entry(name: &str, dims: &[u64], type_id: u32, offset: u64) -> Vec<u8> {
    let mut bytes = text(name.as_bytes());
    bytes.extend((dims.len() as u32).to_le_bytes());
    bytes.extend(dims.iter().flat_map(|size| size.to_le_bytes()));
    bytes.extend(type_id.to_le_bytes());
    bytes.extend(offset.to_le_bytes());
    bytes
}

/// A file whose data is 256 zeros.
fn file(pairs: &[Vec<u8>], entries: &[Vec<u8>]) -> Vec<u8> {
    let mut bytes = b"GGUF\x03\0\0\0".to_vec();
    bytes.extend((entries.len() as u64).to_le_bytes());
    bytes.extend((pairs.len() as u64).to_le_bytes());
    bytes.extend(pairs.iter().chain(entries).flatten());
    bytes.resize(bytes.len().next_multiple_of(32) + 256, 0);
    bytes
}

#[test]
fn every_format_gives_the_bits_that_llama_cpp_gives() {
    let got = load("blocks.gguf");
    let expected = load("blocks.safetensors");
    assert_same(&got, &expected);
    let bits = |x: &Tensor| Vec::from_iter(x.to_vec::<f32>().into_iter().map(f32::to_bits));
    for (name, tensor) in &got {
        assert_eq!(bits(tensor), bits(&expected[name]), "{name}");
    }
}

#[test]
fn plain_tensors_keep_their_dtypes() {
    use DType::*;
    let dtypes = [I8, I16, I32, I64, F16, BF16, F32, F64];
    assert_same(&load("plain.gguf"), &dtypes.map(|dtype| (dtype.to_string(), grid(dtype))).into());
}

#[test]
fn metadata_is_typed() {
    let file = Gguf::open(fixture("plain.gguf")).unwrap();
    let metadata = file.metadata();
    for bits in [8, 16, 32, 64] {
        assert_eq!(metadata[&format!("u{bits}")], Value::Unsigned(u64::MAX >> (64 - bits)));
        assert_eq!(metadata[&format!("i{bits}")], Value::Signed(i64::MIN >> (64 - bits)));
    }
    assert_eq!((metadata["u64"].as_i64(), metadata["i8"].as_u64()), (None, None));
    assert_eq!(metadata["f32"].as_f64(), Some(1e-5f32.into()));
    assert_eq!(metadata["f64"].as_f64(), Some(0.1));
    assert_eq!(metadata["bool"].as_bool(), Some(true));
    assert_eq!(metadata["general.architecture"].as_str(), Some("plain"));
    let array = |key: &str| metadata[key].as_array().unwrap();
    assert_eq!(Vec::from_iter(array("strings").strings().unwrap()), ["a", "", "▁é"]);
    assert_eq!(Vec::from_iter(array("numbers").iter()), [1, -2, 3].map(Value::Signed));
    assert!(array("numbers").strings().is_none() && array("numbers").get(3).is_none());
    let inner = array("nested").get(1).unwrap();
    assert_eq!(inner.as_array().unwrap().get(1), Some(Value::Float(2.5)));

    let as_text = io::metadata(fixture("plain.gguf")).unwrap();
    assert_eq!((as_text["f32"].as_str(), as_text.get("strings")), ("0.00001", None));
}

#[test]
fn a_split_model_is_joined_from_its_first_part() {
    let [first, second] = ["split-00001-of-00002.gguf", "split-00002-of-00002.gguf"];
    assert_same(&load(first), &dict([("a", Tensor::zeros([2])), ("b", Tensor::ones([2]))]));
    assert_refused(io::load(fixture(second)), "part 2 of a model split into 2 files");
    assert_refused(Gguf::from_bytes(fs::read(fixture(first)).unwrap()), "NAME-00001-of-00002.gguf");

    let folder = tempfile::tempdir().unwrap();
    fs::copy(fixture(first), folder.path().join(first)).unwrap();
    assert_refused(io::load(folder.path().join(first)), second);
    fs::copy(fixture(first), folder.path().join(second)).unwrap();
    assert_refused(io::load(folder.path().join(first)), "not the part that its name says");
}

#[test]
fn unsupported_types_are_refused_by_name_and_can_be_left_out() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("without_extension");
    let entries = [entry("a", &[], F32, 0), entry("b", &[256], 19, 32), entry("c", &[1], 201, 96)];
    fs::write(&path, file(&[], &entries)).unwrap();
    assert_refused(io::load(&path), "`b`: the type IQ1_S is not supported");
    assert_refused(io::load_only(&path, |name| name == "c"), "the type 201 is unknown");
    assert_eq!(io::load_only(&path, |name| name == "a").unwrap()["a"].numel(), 1);
    assert_refused(Gguf::open(&path).unwrap().tensor("d"), "no tensor `d`");
}

#[test]
fn only_little_endian_versions_2_and_3_are_read() {
    let open = |version: [u8; 4]| {
        let mut bytes = file(&[], &[]);
        bytes[4..8].copy_from_slice(&version);
        Gguf::from_bytes(bytes)
    };
    assert!(open([2, 0, 0, 0]).is_ok());
    assert_refused(open([1, 0, 0, 0]), "version 1 ");
    assert_refused(open([4, 0, 0, 0]), "version 4 ");
    assert_refused(open([0, 0, 0, 3]), "big-endian");
}

#[test]
fn absurd_metadata_is_refused() {
    let flag = pair("flag", 7, &[1]);
    for (pairs, cause) in [
        (vec![flag.clone(), flag], "the key `flag` is there twice"),
        (vec![pair("a", 71, &[])], "the value type 71 is unknown"),
        (vec![pair("a", 8, &u64::MAX.to_le_bytes())], "bytes of text cannot be"),
        (vec![pair("a", 8, &text(b"\xff"))], "not UTF-8"),
        (vec![pair("a", 9, &array_head(10, 1 << 61))], "numbers cannot be"),
        (vec![pair("a", 9, &array_head(8, 1 << 33))], "strings cannot be"),
        (vec![pair("a", 9, &array_head(9, 1).repeat(100_000))], "nest deeper"),
        (vec![pair("general.alignment", 4, &[0; 4])], "alignment 0 is no power of two"),
        (vec![pair("general.alignment", 7, &[1])], "must be a count"),
        (vec![pair("split.no", 10, &[255; 8])], "`split.count` is 1"),
    ] {
        assert_refused(Gguf::from_bytes(file(&pairs, &[])), cause);
    }
}

#[test]
fn absurd_tensors_are_refused() {
    for (entries, cause) in [
        (vec![entry("a", &[1], F32, 0), entry("a", &[1], F32, 32)], "`a` is there twice"),
        (vec![entry("a", &[16], F32, 0), entry("b", &[1], F32, 32)], "overlaps"),
        (vec![entry("a", &[1], F32, 4)], "not aligned to 32"),
        (vec![entry("a", &[65], F32, 0)], "ends at byte 260"),
        (vec![entry("a", &[8], F32, u64::MAX - 31)], "ends at byte"),
        (vec![entry("a", &[1 << 40, 1 << 40], Q8_0, 0)], "too large"),
        (vec![entry("a", &[1; 65], F32, 0)], "65 dims"),
        (vec![entry("a", &[16, 2], Q8_0, 0)], "rows of 16 are not whole blocks"),
    ] {
        assert_refused(Gguf::from_bytes(file(&[], &entries)), cause);
    }
}

#[test]
fn empty_tensors_load() {
    let entries = [entry("a", &[32, 0], Q8_0, 0), entry("b", &[0, 5], Q8_0, 0)];
    let file = Gguf::from_bytes(file(&[], &entries)).unwrap();
    assert_eq!(file.tensor("a").unwrap().dims(), [0, 32]);
    assert_eq!(file.tensor("b").unwrap().dims(), [5, 0]);
}

#[test]
fn a_cut_file_is_refused_and_a_changed_one_never_panics() {
    let whole = fs::read(fixture("plain.gguf")).unwrap();
    // Only padding follows the last tensor's 12 bytes.
    for len in 0..whole.len() - 52 {
        assert!(Gguf::from_bytes(&whole[..len]).is_err(), "{len} bytes");
        let mut changed = whole.clone();
        changed[len] ^= 0x88;
        let Ok(file) = Gguf::from_bytes(changed) else { continue };
        for (name, info) in file.tensors() {
            assert_eq!(file.tensor(name).is_ok(), info.encoding().is_ok());
        }
    }
}

#[test]
#[cfg(feature = "quant")]
fn matrices_stay_quantised_and_round_as_llama_cpp_does() {
    use railgrad::quant::{Format, QuantizedMatrix};
    let file = Gguf::open(fixture("blocks.gguf")).unwrap();
    for &format in Format::ALL {
        let name = &format.to_string();
        let matrix = file.quantized(name).unwrap();
        assert_eq!((matrix.format(), matrix.dims()), (format, [2, format.block_len()]));
        assert_eq!(matrix.to_bytes(), file.tensor_bytes(name).unwrap());
        assert!(matrix.dequantize().equal(&file.tensor(name).unwrap()));
        let picked = file.quantized_rows(name, &[1, 0, 1]).unwrap().dequantize();
        assert!(picked.equal(&matrix.dequantize().index_select(0, &Tensor::from([1, 0, 1]))));
        assert_eq!(file.quantized_rows(name, &[]).unwrap().dims(), [0, format.block_len()]);
        assert_refused(file.quantized_rows(name, &[2]), "out of range for 2 rows");
    }
    for format in [Format::Q8_0, Format::Q4_0] {
        let matrix = QuantizedMatrix::quantize(&file.tensor("weights").unwrap(), format);
        assert_eq!(matrix.to_bytes(), file.tensor_bytes(&format!("weights.{format}")).unwrap());
    }
    assert_refused(file.quantized("weights"), "no quantised matrix");
}
