//! An `.npy` file.
#![no_main]

use railgrad::io::npy;
use railgrad_fuzz::{check, plain_cap};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    check(plain_cap(bytes), || Ok([("x".into(), npy::from_bytes(bytes)?)].into()));
});
