//! An `.npz` file.
#![no_main]

use railgrad::io::npz;
use railgrad_fuzz::{check, zip_cap};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| check(zip_cap(bytes), || npz::from_bytes(bytes)));
