//! The heap while a file loads. It counts every allocation, so it has the process to itself.

use peak_alloc::PeakAlloc;
use railgrad::{Tensor, io, memory};
use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use zip::{CompressionMethod, ZipWriter, write::SimpleFileOptions};

#[global_allocator]
static HEAP: PeakAlloc = PeakAlloc;

/// Just past a size class of the tensor allocator, where it rounds up the most.
const SIDE: usize = 1025;
const BYTES: usize = 4 * SIDE * SIDE;

fn peak_of(work: impl FnOnce()) -> usize {
    memory::empty_cache();
    HEAP.reset_peak_usage();
    let before = HEAP.current_usage();
    work();
    HEAP.peak_usage() - before
}

fn write_zip(path: &Path, method: CompressionMethod, entries: &[(&str, &[u8])]) {
    let mut zip = ZipWriter::new(File::create(path).unwrap());
    for (name, bytes) in entries {
        zip.start_file(name, SimpleFileOptions::default().compression_method(method)).unwrap();
        zip.write_all(bytes).unwrap();
    }
    zip.finish().unwrap();
}

fn write_files(folder: &Path) {
    let tensors = [("x".into(), Tensor::ones([SIDE, SIDE]))].into();
    for name in ["x.safetensors", "x.npy", "x.npz"] {
        io::save(folder.join(name), &tensors).unwrap();
    }
    fs::write(folder.join("x.json"), r#"{"weight_map": {"x": "x.safetensors"}}"#).unwrap();

    let elements = vec![0; BYTES];
    let header = format!("{{'descr': '>f4', 'fortran_order': True, 'shape': ({SIDE}, {SIDE})}}\n");
    let npy = [b"\x93NUMPY\x01\x00", &[header.len() as u8, 0][..], header.as_bytes(), &elements];
    write_zip(&folder.join("turned.npz"), CompressionMethod::Deflated, &[("x.npy", &npy.concat())]);

    // One transposed tensor, as `torch.save` pickles it.
    let pickle = format!(
        "ctorch._utils\n_rebuild_tensor\n((U\x07storagectorch\nFloatStorage\nU\x010U\x03cpuI{}\ntQ\
         K\0(I{SIDE}\nI{SIDE}\nt(K\x01I{SIDE}\nttR.",
        SIDE * SIDE
    );
    let entries = [("x/data.pkl", pickle.as_bytes()), ("x/data/0", &elements)];
    write_zip(&folder.join("x.pt"), CompressionMethod::Stored, &entries);
    let start = &b"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19.N.N."[..];
    let count = ((SIDE * SIDE) as u64).to_le_bytes();
    fs::write(
        folder.join("x.bin"),
        [start, pickle.as_bytes(), b"]U\x010a.", &count, &elements].concat(),
    )
    .unwrap();

    // One NumPy array, whose bytes protocol 2 spells as text.
    let before = format!(
        "cnumpy._core.multiarray\n_reconstruct\n)R(K\x01(I{SIDE}\nI{SIDE}\nt\
         cnumpy\ndtype\n(U\x02f4tR(K\x03U\x01<tbK\0c_codecs\nencode\n(X"
    );
    let text = "é".repeat(BYTES);
    let len = (text.len() as u32).to_le_bytes();
    let pickle = [before.as_bytes(), &len, text.as_bytes(), b"U\x06latin1tRtb."].concat();
    write_zip(&folder.join("x.pth"), CompressionMethod::Stored, &[("x/data.pkl", &pickle)]);
}

#[test]
fn loading_takes_little_more_than_the_tensors_and_nothing_for_a_lie() {
    let folder = tempfile::tempdir().unwrap();
    write_files(folder.path());
    for entry in folder.path().read_dir().unwrap() {
        let path = entry.unwrap().path();
        let peak = peak_of(|| assert_eq!(io::load(&path).unwrap()["x"].dims(), [SIDE, SIDE]));
        println!("{}: {:.3}", path.display(), peak as f64 / BYTES as f64);
        assert!((BYTES..=BYTES * 12 / 10).contains(&peak), "{}: {peak}", path.display());
        let peak = peak_of(|| assert!(io::load_only(&path, |_| false).unwrap().is_empty()));
        assert!(peak < BYTES / 20, "{}: {peak}", path.display());
    }

    let mut cut =
        vec![Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/files/fixtures/lying.npz")];
    for name in ["x.safetensors", "x.npy", "x.bin"] {
        cut.push(folder.path().join(name));
        File::options().write(true).open(folder.path().join(name)).unwrap().set_len(1000).unwrap();
    }
    for path in cut {
        let peak = peak_of(|| assert!(io::load(&path).is_err()));
        assert!(peak < BYTES / 20, "{}: {peak}", path.display());
    }
}
