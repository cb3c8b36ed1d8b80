//! A file of `torch.save`, in the zip or the legacy format.
#![no_main]

use railgrad::io::pytorch;
use railgrad_fuzz::{PICKLE_CAP, check, zip_cap};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    check(PICKLE_CAP + zip_cap(bytes), || pytorch::from_bytes(bytes));
});
