//! An `.npz` file, whose arrays of objects are pickles.
#![no_main]

use railgrad::io::npz;
use railgrad_fuzz::{PICKLE_CAP, check, zip_cap};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    check(PICKLE_CAP + zip_cap(bytes), || npz::from_bytes(bytes));
});
