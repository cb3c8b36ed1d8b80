//! An ONNX model. It must be refused, or run and give gradients or an error, with passes and without.
#![no_main]

use railgrad::{DType, StateDict, Tensor, memory, try_ops};
use railgrad_fuzz::capped;
use railgrad_onnx::{Dim, LoadOptions, Model, Port};

/// The largest tensor. A model that is truly large is no fault, but takes its time.
const TENSOR_BYTES: usize = 1 << 14;

/// The size of a dim that the model leaves open.
const OPEN_SIZE: usize = 2;

/// Far more than the limits below allow, and far less than a size that is merely claimed.
const MEMORY_CAP: usize = 256 << 20;

/// Values from 0 to 2, which are valid as most indices and sizes.
fn input_for(port: &Port) -> Tensor {
    let size = |dim: &Dim| if let Dim::Fixed(size) = *dim { size } else { OPEN_SIZE };
    let ones = Tensor::ones(Vec::from_iter(port.dims.iter().flatten().map(size)));
    let values = (ones.flatten().cumsum(0) % 3).reshape(ones.shape());
    let mut input = values.to_dtype(port.dtype.unwrap_or(DType::F32));
    input.set_requires_grad(input.dtype().is_float());
    input
}

fn load_and_run(bytes: &[u8], passes: bool) -> railgrad::Result<()> {
    let options = LoadOptions::new()
        .passes(passes)
        .max_loop_trips(16)
        .max_tensor_bytes(TENSOR_BYTES)
        .max_folded_bytes(4 * TENSOR_BYTES);
    let model = Model::from_bytes_with(bytes, options)?;
    let named = |port: &Port| (port.name.clone(), input_for(port));
    let inputs: StateDict = try_ops(|| model.inputs().iter().map(named).collect())?;
    railgrad::no_grad(|| model.run(&inputs))?;
    let outputs = model.run(&inputs)?;
    let tracked = outputs.values().find(|output| output.requires_grad());
    try_ops(|| tracked.into_iter().for_each(|output| output.backward(None)))
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for passes in [false, true] {
        let run = || memory::with_size_limit(TENSOR_BYTES, || load_and_run(bytes, passes));
        _ = capped(MEMORY_CAP, run);
    }
});
