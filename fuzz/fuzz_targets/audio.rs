//! A WAV, FLAC or MP3 file.
#![no_main]

use railgrad_fuzz::capped;
use railgrad_models::Audio;

/// A decoder's buffers, and the samples of a file that is all silence.
const CAP: usize = 1 << 29;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    drop(capped(CAP, || Audio::from_reader(bytes)?.into_mono(8000)));
});
