//! Files that are cut, changed, foreign or built to cost time.

use crate::{assert_refused, assert_same, dict, fixture, grid};
use railgrad::io::{self, StateDict, npy, npz, pytorch, safetensors};
use railgrad::{DType, ErrorKind, Result};
use std::fs;

type Reader = fn(&[u8]) -> Result<StateDict>;

/// A sound file of each kind, its reader, and whether it has checksums.
fn samples() -> [(Vec<u8>, Reader, bool); 5] {
    let read = |name| fs::read(fixture(name)).unwrap();
    let (mut one, mut zipped) = (Vec::new(), Vec::new());
    npy::write(&mut one, &grid(DType::F32)).unwrap();
    npz::write(&mut zipped, &dict([("x", grid(DType::F32))])).unwrap();
    [
        (one, |bytes| Ok(dict([("x", npy::from_bytes(bytes)?)])), false),
        (zipped, npz::from_bytes, true),
        (read("dtypes.safetensors"), |bytes| Ok(safetensors::from_bytes(bytes)?.0), false),
        (read("big_endian.pt"), pytorch::from_bytes, false),
        (read("run_legacy.bin"), pytorch::from_bytes, false),
    ]
}

#[test]
fn a_file_cut_at_any_length_is_truncated() {
    for (bytes, read, _) in samples() {
        assert_refused(read(&[]), "the file is empty");
        (1..bytes.len()).for_each(|len| assert_refused(read(&bytes[..len]), "truncated"));
    }
}

#[test]
fn a_changed_byte_never_panics_and_never_gets_past_a_checksum() {
    for (mut bytes, read, has_checksums) in samples() {
        let sound = read(&bytes).unwrap();
        for at in 0..bytes.len() {
            let flip = 1 << (at % 8);
            bytes[at] ^= flip;
            if let Ok(loaded) = read(&bytes)
                && has_checksums
                && loaded.contains_key("x")
            {
                assert_same(&loaded, &sound);
            }
            bytes[at] ^= flip;
        }
    }
    let mut bytes = fs::read(fixture("big_endian.pt")).unwrap();
    let five = bytes.windows(4).position(|bytes| bytes == 5f32.to_be_bytes()).unwrap();
    bytes[five] ^= 1;
    assert_refused(pytorch::from_bytes(&bytes), "checksum");
}

#[test]
fn a_changed_byte_among_pickled_objects_gives_tensors_that_can_be_read_or_an_error() {
    for file in ["arrays.bin", "keys.bin", "containers.bin"] {
        let mut bytes = fs::read(fixture(file)).unwrap();
        let mut refused = 0;
        for at in 0..bytes.len() {
            let flip = 1 << (at % 8);
            bytes[at] ^= flip;
            match pytorch::from_bytes(&bytes) {
                Ok(tensors) => {
                    tensors.values().for_each(|x| assert_eq!(x.to_vec::<f64>().len(), x.numel()))
                }
                Err(_) => refused += 1,
            }
            bytes[at] ^= flip;
        }
        assert!((1..bytes.len()).contains(&refused));
    }
}

#[test]
fn foreign_files_are_called_what_they_are() {
    for (_, read, _) in samples() {
        assert_refused(read(b"version https://git-lfs.github.com/spec/v1\n"), "Git LFS pointer");
        assert_refused(read(b"\n<!DOCTYPE html><html>"), "HTML");
        assert_refused(read(b"Entry not found"), "starts with \"Entry not found\"");
    }
    assert_refused(pytorch::load(fixture("dtypes.safetensors")), "it is a safetensors file");
    assert_refused(pytorch::load(fixture("dtypes.npz")), "has no data.pkl");
    assert_refused(npz::load(fixture("dtypes.pt")), "has no .npy");
    assert_refused(io::load(fixture("")), "it is a folder");
    assert_refused(io::load(fixture("../main.rs")), "the extension is none of");
    assert_eq!(io::load(fixture("absent.npy")).unwrap_err().kind(), ErrorKind::Io);
}

#[test]
fn a_safetensors_header_must_match_its_data() {
    let read = |entries: &[(&str, &str)]| {
        let entry = |(at, (shape, offsets))| {
            format!(r#""{at}":{{"dtype":"U8","shape":{shape},"data_offsets":{offsets}}}"#)
        };
        let header = format!(
            "{{{}}}",
            Vec::from_iter(entries.iter().copied().enumerate().map(entry)).join(",")
        );
        let bytes = [&(header.len() as u64).to_le_bytes()[..], header.as_bytes(), &[0; 4]];
        safetensors::from_bytes(&bytes.concat())
    };
    assert_eq!(read(&[("[4]", "[0,4]"), ("[0]", "[0,0]")]).unwrap().0.len(), 2);
    assert_refused(read(&[("[3]", "[0,4]")]), "does not match the offsets");
    assert_refused(read(&[("[3]", "[0,3]")]), "1 trailing bytes");
    assert_refused(read(&[("[4]", "[0,4]"), ("[2]", "[2,4]")]), "overlap");
    assert_refused(read(&[("[4294967296,4294967296]", "[0,0]")]), "overflows");
    assert_refused(read(&[("[1000000000000000]", "[0,1000000000000000]")]), "truncated");
    assert_refused(read(&[("[-4]", "[0,4]")]), "invalid");
    assert_refused(read(&[(&"[".repeat(100_000), "[0,4]")]), "invalid");
}

/// Reads a file in PyTorch's legacy format, given as the pickle of its object and all after that.
fn read_legacy(body: &[u8], rest: &[u8]) -> Result<StateDict> {
    let start = b"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19.N.N.";
    pytorch::from_bytes(&[start, body, b".", rest].concat())
}

/// The pickle of an empty storage, which loads as a tensor.
const TENSOR: &[u8] = b"(Nctorch\nByteStorage\nU\x01kNK\0tQ";

/// Each of 40 dicts holds the one before it twice, under a long key, and the first holds `leaf`.
fn doubling(leaf: &[u8]) -> Vec<u8> {
    let key = [&b"X\x00\x10\0\0"[..], &[b'k'; 0x1000], b"q\x00"].concat();
    [&key, leaf, b"q\x01", &b"}(h\x00h\x01h\x00h\x01uq\x01".repeat(40)].concat()
}

#[test]
fn nesting_and_sharing_cost_nothing_where_no_tensor_lies() {
    for beside in [[&b"]"[..], &[0x85; 100_000]].concat(), doubling(b"]")] {
        assert_eq!(read_legacy(&[&beside, TENSOR, b"\x86"].concat(), b"].").unwrap().len(), 1);
    }
}

#[test]
fn objects_that_all_refer_to_each_other_are_walked_once() {
    let lists = (0..40).flat_map(|at| [b']', b'q', at]);
    let all = Vec::from_iter((0..40).flat_map(|at| [b'h', at]));
    let filled = (0..40).flat_map(|at| [&[b'h', at, b'('], TENSOR, &all, b"e"].concat());
    assert_eq!(read_legacy(&Vec::from_iter(lists.chain(filled)), b"].").unwrap().len(), 40);
}

#[test]
fn pickles_that_nest_or_unfold_without_end_are_refused() {
    let read = |body: &[u8]| read_legacy(body, b"].");
    assert_refused(read(&[TENSOR, &[0x85; 100_000]].concat()), "nested too deep");
    assert_refused(read(&doubling(TENSOR)), "too large");
    let doubled_key = [&b"}N"[..], &b"2\x86".repeat(60), TENSOR, b"s"].concat();
    assert_refused(read(&doubled_key), "gives no name");
    assert_refused(read(b"\x8e\xff\xff\xff\xff\xff\xff\xff\x7f"), "truncated");
}

#[test]
fn a_long_name_cannot_be_made_to_cost_again_and_again() {
    let long = "n".repeat(0x8000);
    let text = [b"X\0\x80\0\0", long.as_bytes()].concat();
    for global in [format!("c{long}\nf\n").into_bytes(), [&text[..], b"2\x93"].concat()] {
        assert_refused(read_legacy(&global, b"]."), "a name is over the limit");
    }
    let storage = [&b"(Nctorch\nByteStorage\n"[..], &text, b"NK\0tq\0"].concat();
    assert_refused(read_legacy(&[storage, b"h\0Q".repeat(10_000)].concat(), b"]."), "too large");
    let twice = [&b"(U\x01kU\x01kt."[..], &[0; 16]].concat();
    assert_refused(read_legacy(TENSOR, &twice), "comes twice");
}

#[test]
fn false_end_records_do_not_make_a_zip_archive_be_read_again_and_again() {
    let record = b"PK\x05\x06\0\0\0\0\x01\0\x01\0\0\0\0\0\0\0\0\0\0\0";
    assert_refused(npz::from_bytes(&record.repeat(5_000)), "end records");
}

#[test]
fn a_zip_archive_cannot_claim_more_than_it_holds() {
    assert_refused(io::load(fixture("lying.npz")), "truncated");
    let mut bytes = fs::read(fixture("zeros.npz")).unwrap();
    let directory = bytes.windows(4).rposition(|bytes| bytes == b"PK\x01\x02").unwrap();
    bytes[directory + 23] = 0x7f;
    assert_refused(npz::from_bytes(&bytes), "its entries claim");
}
