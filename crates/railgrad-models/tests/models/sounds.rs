//! Recordings as users save them, read as one channel at a chosen rate.

use crate::support::{Variant, assert_refused, data};
use railgrad::Result;
use railgrad_models::Audio;
use std::f64::consts::TAU;
use std::fs;

/// An ID3v2 tag of 20,000 bytes, which is more than is read to tell a format.
fn tag() -> Vec<u8> {
    [&b"ID3\x04\0\0\0\x01\x1c\x20"[..], &[0xff; 20_000]].concat()
}

fn chunk(name: &str, body: &[u8]) -> Vec<u8> {
    let padding = &[0][..body.len() % 2];
    [name.as_bytes(), &(body.len() as u32).to_le_bytes(), body, padding].concat()
}

/// The chunk `fmt ` for 8 kHz.
fn format(tag: u16, channels: u16, bits: u16, is_extensible: bool) -> Vec<u8> {
    let outer = if is_extensible { 0xfffe } else { tag };
    let mut words = vec![outer, channels, 8000, 0, 0, 0, channels * bits / 8, bits];
    if is_extensible {
        words.extend([22, bits, 0, 0, tag, 0, 0, 0x10, 0x80, 0xaa00, 0x3800, 0x719b]);
    }
    chunk("fmt ", &words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>())
}

fn wav(chunks: &[Vec<u8>]) -> Vec<u8> {
    chunk("RIFF", &[b"WAVE", &chunks.concat()[..]].concat())
}

/// 0.5 and -0.25 in 16 bits, after a header of 44 bytes.
fn plain() -> Vec<u8> {
    wav(&[format(1, 1, 16, false), chunk("data", &[0, 0x40, 0, 0xe0])])
}

/// The samples, which must be the same from a stream and from a file with a wrong extension.
fn read(bytes: &[u8]) -> Result<Vec<f32>> {
    let folder = Variant::empty();
    let path = folder.as_ref().join("sound.ogg");
    fs::write(&path, bytes).unwrap();
    let of_file = Audio::open(path).and_then(|audio| audio.into_mono(8000));
    let of_stream = Audio::from_reader(bytes).and_then(|audio| audio.into_mono(8000));
    assert_eq!(of_file.as_ref().ok(), of_stream.as_ref().ok());
    of_file
}

fn tone(hertz: f64, rate: u32, len: usize) -> Vec<f32> {
    (0..len).map(|at| (TAU * hertz * at as f64 / f64::from(rate)).sin() as f32).collect()
}

fn root_mean_square(samples: impl ExactSizeIterator<Item = f32>) -> f32 {
    let len = samples.len();
    (samples.map(|sample| sample * sample).sum::<f32>() / len as f32).sqrt()
}

#[test]
fn each_encoding_of_wav_gives_its_values() {
    let floats = [0.5_f32, -0.25].map(f32::to_le_bytes).concat();
    let doubles = [0.5_f64, -0.25].map(f64::to_le_bytes).concat();
    for (tag, bits, bytes, values) in [
        (1, 8, &[192, 96][..], [0.5, -0.25]),
        (1, 16, &[0, 0x40, 0, 0xe0], [0.5, -0.25]),
        (1, 24, &[0, 0, 0x40, 0, 0, 0xe0], [0.5, -0.25]),
        (1, 32, &[0, 0, 0, 0x40, 0, 0, 0, 0xe0], [0.5, -0.25]),
        (3, 32, &floats, [0.5, -0.25]),
        (3, 64, &doubles, [0.5, -0.25]),
        (6, 8, &[0xaa, 0x55], [32256.0 / 32768.0, -8.0 / 32768.0]),
        (7, 8, &[0x80, 0x7e], [32124.0 / 32768.0, -8.0 / 32768.0]),
    ] {
        for is_extensible in [false, true] {
            let file = |channels, bytes: &[u8]| {
                let format = format(tag, channels, bits, is_extensible);
                wav(&[
                    chunk("JUNK", &[7; 101]),
                    format,
                    chunk("data", bytes),
                    chunk("LIST", &[9; 8]),
                ])
            };
            assert_eq!(read(&file(1, bytes)).unwrap(), values, "{tag} {bits}");
            let mean = (values[0] + values[1]) / 2.0;
            assert_eq!(read(&file(64, &bytes.repeat(32))).unwrap(), [mean], "{tag} {bits}");
        }
    }
}

#[test]
fn a_streamed_wav_lasts_to_its_end() {
    for (riff, data) in [(!0, !0), (0, 0), (36, 0), (0x7fff_f024, 0x7fff_f000), (!0, 0x8000_0000)] {
        let mut bytes = plain();
        bytes[4..8].copy_from_slice(&u32::to_le_bytes(riff));
        bytes[40..44].copy_from_slice(&u32::to_le_bytes(data));
        assert_eq!(read(&bytes).unwrap(), [0.5, -0.25], "{riff} {data}");
    }
    let empty = wav(&[format(1, 1, 16, false), chunk("data", &[]), chunk("LIST", &[9; 8])]);
    assert!(read(&empty).unwrap().is_empty());

    let sizes = chunk("ds64", &[0_u64, 2, 1].map(u64::to_le_bytes).concat());
    let large =
        [&b"RF64\xff\xff\xff\xffWAVE"[..], &sizes, &plain()[12..40], &[0xff; 4], &plain()[44..]];
    assert_eq!(read(&large.concat()).unwrap(), [0.5]);
}

#[test]
fn flac_and_mp3_give_the_tones_that_they_were_made_of() {
    let [left, right] = [440.0, 1000.0].map(|hertz| tone(hertz, 8000, 8000));
    for (file, tolerance) in [("tones.flac", 1e-4), ("tones.mp3", 0.02)] {
        let bytes = fs::read(data("sounds").join(file)).unwrap();
        assert_eq!(Audio::from_reader(&bytes[..]).unwrap().seconds(), Some(1.0));
        let samples = read(&bytes).unwrap();
        let errors = (0..8000).map(|at| samples[at] - (left[at] + right[at]) / 4.0);
        assert!(root_mean_square(errors) < tolerance, "{file}");
        assert_eq!(read(&[tag(), bytes].concat()).unwrap(), samples);
    }
}

#[test]
fn mp3_files_that_were_joined_or_entered_midway_lose_no_more() {
    let bytes = fs::read(data("sounds/tones.mp3")).unwrap();
    let joined = [&bytes[..], &tag(), &bytes, &tag()].concat();
    assert!(read(&joined).unwrap().len() >= 16000);
    assert!(read(&bytes[bytes.len() / 3..]).unwrap().len() >= 4000);
}

#[test]
fn damage_is_an_error() {
    let files =
        ["flac", "mp3"].map(|kind| fs::read(data(&format!("sounds/tones.{kind}"))).unwrap());
    for bytes in &files {
        for len in (12..bytes.len() * 3 / 4).step_by(bytes.len() / 11) {
            assert_refused(read(&bytes[..len]), "damaged or cut short");
        }
        let mut holed = bytes.clone();
        holed[bytes.len() / 3..bytes.len() * 2 / 3].fill(0);
        assert_refused(read(&holed), "damaged or cut short");
    }
    // Without its first frame, an MP3 file does not state its length.
    let mut unmeasured = files[1][files[1].len() / 4..].to_vec();
    let hole = unmeasured.len() / 4;
    unmeasured[hole..hole + 300].fill(0);
    assert_refused(read(&unmeasured), "a frame is missing");
    for len in 4..plain().len() {
        assert_refused(read(&plain()[..len]), "WAV file is damaged or cut short");
    }
    let not_finite = wav(&[format(3, 1, 32, false), chunk("data", &f32::NAN.to_le_bytes())]);
    assert_refused(read(&not_finite), "NaN");
}

#[test]
fn what_is_no_audio_or_of_another_format_is_named() {
    for (bytes, words) in [
        (&b""[..], "it is empty"),
        (b"\n<!DOCTYPE html>", "not WAV, FLAC or MP3 audio, but a web page"),
        (b"\xff\xfeS\0o\0m\0e\0 \0t\0e\0x\0t\0", "not WAV, FLAC or MP3 audio"),
        (b"OggS\0\x02", "an Ogg file"),
        (b"\0\0\0\x20ftypM4A ", "M4A"),
        (&wav(&[format(2, 1, 4, false)]), "ADPCM"),
        (&wav(&[format(1, 0, 16, false)]), "no channels"),
        (&wav(&[chunk("data", &[0; 4])]), "no format"),
    ] {
        assert_refused(read(bytes), words);
    }
    assert_refused(Audio::open(data("sounds/absent.wav")), "absent.wav");
    assert_refused(Audio::from_samples(&[0.0; 3], 8000, 2), "do not divide");
    assert_refused(Audio::from_samples(&[0.0; 3], 0, 1), "sample rate");
}

#[test]
fn resampling_keeps_the_length_and_the_speech_and_folds_nothing_back() {
    let resampled = |samples: &[f32], rate| {
        Audio::from_samples(samples, rate, 1).unwrap().into_mono(16000).unwrap()
    };
    let wanted = tone(200.0, 16000, 3200);
    for rate in [8000, 11025, 44100, 96000] {
        let samples = resampled(&tone(200.0, rate, rate as usize / 5), rate);
        assert_eq!(samples.len(), 3200, "{rate}");
        // The filter's delay is known to about a sample.
        let errors = samples.iter().zip(&wanted).map(|(got, wanted)| got - wanted);
        assert!(root_mean_square(errors) < 0.12, "{rate}");
        assert!(resampled(&[], rate).is_empty());
    }
    let level = |hertz| {
        let samples = resampled(&tone(hertz, 44100, 4410), 44100);
        root_mean_square(samples[200..1400].iter().copied()) * 2_f32.sqrt()
    };
    assert!((level(7000.0) - 1.0).abs() < 0.01);
    assert!(level(8300.0) < 1e-3);
}
