//! A GGUF file: its metadata, and each tensor that is of a supported type.
#![no_main]

use railgrad::io::Gguf;
use railgrad_fuzz::{check, plain_cap};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    check(plain_cap(bytes), || {
        let file = Gguf::from_bytes(bytes)?;
        for array in file.metadata().values().filter_map(|value| value.as_array()) {
            assert_eq!(array.iter().count(), array.len());
        }
        let supported = file.tensors().iter().filter(|(_, info)| info.encoding().is_ok());
        let read =
            |name: &str| file.tensor(name).expect("a tensor that the header's checks let pass");
        Ok(supported.map(|(name, _)| (name.clone(), read(name))).collect())
    });
});
