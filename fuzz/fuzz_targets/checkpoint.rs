//! A checkpoint with its checksum put right. A restore must fail and change nothing, or else give a
//! run that can go on.
#![no_main]

use railgrad::io::safetensors::{self, Metadata};
use railgrad::optim::{AdamW, Schedule};
use railgrad::prelude::*;
use railgrad::{Checkpoint, StateDict};
use railgrad_fuzz::{capped, plain_cap, scratch, with_fitting_length};
use std::{fs, path::PathBuf, sync::LazyLock};

const CHECKSUM: &str = "railgrad.checksum";

static PATH: LazyLock<PathBuf> = LazyLock::new(|| scratch().join("run"));

fn encoded(tensors: &StateDict, metadata: &Metadata) -> Vec<u8> {
    let mut bytes = Vec::new();
    safetensors::write(&mut bytes, tensors, metadata).unwrap();
    bytes
}

/// As `docs/training.md` describes it.
fn checksum(tensors: &StateDict, metadata: &Metadata) -> String {
    let mut crc = crc32fast::Hasher::new();
    for text in
        metadata.iter().filter(|(key, _)| *key != CHECKSUM).flat_map(|(key, text)| [key, text])
    {
        crc.update(format!("{}:{text}", text.len()).as_bytes());
    }
    for (name, x) in tensors {
        let dtype = x.dtype().to_string().to_uppercase();
        crc.update(format!("{}:{name}{dtype}{:?}", name.len(), x.dims()).as_bytes());
        let alone = encoded(&[("x".into(), x.clone())].into(), &[].into());
        crc.update(&alone[alone.len() - x.numel() * x.dtype().size()..]);
    }
    format!("{:08x}", crc.finalize())
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok((tensors, mut metadata)) = safetensors::from_bytes(&with_fitting_length(bytes)) else {
        return;
    };
    metadata.insert(CHECKSUM.into(), checksum(&tensors, &metadata));
    fs::write(&*PATH, encoded(&tensors, &metadata)).unwrap();
    let loaded = capped(plain_cap(bytes), || Checkpoint::load(&*PATH));
    fs::remove_file(&*PATH).unwrap();
    let Ok(checkpoint) =
        loaded.inspect_err(|error| assert!(!error.to_string().ends_with("match the checksum")))
    else {
        return;
    };

    // The run of the version 1 fixture.
    let model = nn::Sequential::new().then(nn::Linear::new(2, 2).without_bias());
    let mut model = model.then(nn::BatchNorm::new(2)).then(nn::Dropout::new(0.25));
    let mut optimizer = AdamW::new(model.parameters(), 0.1).schedule(Schedule::one_cycle(12));
    let state = |model: &nn::Sequential, optimizer: &AdamW| {
        [model.state_dict(), optimizer.state_dict()].map(|state| encoded(&state, &[].into()))
    };
    let before = state(&model, &optimizer);
    if checkpoint.restore(&mut model, &mut optimizer).is_err() {
        return assert!(state(&model, &optimizer) == before);
    }
    model.forward(&Tensor::eye(2)).backward(None);
    optimizer.step();
    Checkpoint::capture(&model, &optimizer).restore(&mut model, &mut optimizer).unwrap();
});
