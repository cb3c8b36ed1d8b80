//! Small work stays on the calling thread, so that more threads cannot slow it down. This looks for
//! the pool's workers, so it has the process to itself.
#![cfg(target_os = "linux")]

use railgrad::prelude::*;

fn threads_of_the_process() -> usize {
    std::fs::read_dir("/proc/self/task").unwrap().count()
}

#[test]
fn small_batch_inference_starts_no_worker() {
    railgrad::set_num_threads(1);
    let model = nn::Sequential::new().then(nn::Linear::new(64, 128)).then(nn::LayerNorm::new(128));
    let model = model.then_fn(Tensor::gelu).then(nn::Linear::new(128, 10));
    let before = threads_of_the_process();
    railgrad::set_num_threads(8);
    for batch in [1, 4, 16] {
        drop(no_grad(|| {
            model.forward(&Tensor::randn([batch, 64])).softmax(1).argmax_dim(1, false)
        }));
        assert_eq!(threads_of_the_process(), before, "a batch of {batch}");
    }
    drop(no_grad(|| model.forward(&Tensor::randn([4096, 64]))));
    assert_eq!(threads_of_the_process(), before + 7);
}
