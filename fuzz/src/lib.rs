//! What the targets share: a cap on memory, and the use of whatever was loaded.

use peak_alloc::PeakAlloc;
use railgrad::io::safetensors;
use railgrad::{Result, StateDict};
use std::path::PathBuf;

#[global_allocator]
static HEAP: PeakAlloc = PeakAlloc;

/// The most that deflate can expand.
const DEFLATE_RATIO: usize = 1032;

/// The memory that `docs/files.md` allows for a file without compression.
pub fn plain_cap(bytes: &[u8]) -> usize {
    (1 << 20) + 32 * bytes.len()
}

/// The memory for a zip archive, its directory included.
pub fn zip_cap(bytes: &[u8]) -> usize {
    (16 << 20) + 2 * DEFLATE_RATIO * bytes.len()
}

/// The memory for a pickle's objects, on top of the elements.
pub const PICKLE_CAP: usize = 1 << 30;

/// Runs `work`, which may have `cap` bytes allocated at a time.
pub fn capped<R>(cap: usize, work: impl FnOnce() -> R) -> R {
    railgrad::set_num_threads(1);
    railgrad::memory::empty_cache();
    HEAP.reset_peak_usage();
    let before = HEAP.current_usage();
    let result = work();
    let peak = HEAP.peak_usage().saturating_sub(before);
    assert!(peak <= cap, "it took {peak} bytes, over the cap of {cap}");
    result
}

/// `load` must give an error, or tensors that can be read, printed and saved without a change.
pub fn check(cap: usize, load: impl FnOnce() -> Result<StateDict>) {
    let Ok(tensors) = capped(cap, load) else { return };
    for x in tensors.into_values().take(4) {
        if x.numel() > 0 {
            x.get_as::<f64>(&Vec::from_iter(x.dims().iter().map(|size| size - 1)));
        }
        if x.numel() > 64 {
            continue;
        }
        assert!(x.to_string().len() < 1 << 16);
        let saved = |x| {
            let mut bytes = Vec::new();
            safetensors::write(&mut bytes, &[("x".into(), x)].into(), &[].into()).map(|()| bytes)
        };
        let bytes = saved(x).expect("a tensor that was loaded can be saved");
        let (mut again, _) = safetensors::from_bytes(&bytes).expect("and loaded again");
        assert_eq!(saved(again.remove("x").expect("its name")).expect("and saved"), bytes);
    }
}

/// A folder of this process's own, for the targets that need files.
pub fn scratch() -> PathBuf {
    let folder = std::env::temp_dir().join(format!("railgrad-fuzz-{}", std::process::id()));
    std::fs::create_dir_all(&folder).expect("a folder for files");
    folder
}

/// A safetensors file whose length field says where the JSON ends, so that the header may grow.
pub fn with_fitting_length(file: &[u8]) -> Vec<u8> {
    let rest = file.get(8..).unwrap_or_default();
    let end = rest.windows(2).rposition(|pair| pair == b"}}").map_or(0, |at| at + 2);
    let len = end + rest[end..].iter().take_while(|&&byte| byte == b' ').count();
    [&(len as u64).to_le_bytes(), rest].concat()
}
