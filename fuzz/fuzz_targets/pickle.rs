//! The pickle of a PyTorch file, in a sound archive: no checksum stops it on its way to the tensors.
#![no_main]

use railgrad::io::pytorch;
use railgrad_fuzz::{PICKLE_CAP, check};
use std::io::{Cursor, Write};
use zip::{CompressionMethod, ZipWriter, write::SimpleFileOptions};

libfuzzer_sys::fuzz_target!(|pickle: &[u8]| {
    let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
    let storage: [u8; 256] = std::array::from_fn(|i| i as u8);
    let storages = (0..8).map(|key| (format!("x/data/{key}"), &storage[..]));
    for (name, bytes) in storages.chain([("x/data.pkl".into(), pickle)]) {
        let options = SimpleFileOptions::default().compression_method(CompressionMethod::Stored);
        zip.start_file(name, options).unwrap();
        zip.write_all(bytes).unwrap();
    }
    let file = zip.finish().unwrap().into_inner();
    check(PICKLE_CAP, || pytorch::from_bytes(&file));
});
