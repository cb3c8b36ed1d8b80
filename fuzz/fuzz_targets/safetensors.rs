//! A safetensors file: as it is, and with a header length that fits whatever has been changed.
#![no_main]

use railgrad::io::safetensors;
use railgrad_fuzz::{check, plain_cap, with_fitting_length};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for bytes in [bytes, &with_fitting_length(bytes)] {
        check(plain_cap(bytes), || Ok(safetensors::from_bytes(bytes)?.0));
    }
});
