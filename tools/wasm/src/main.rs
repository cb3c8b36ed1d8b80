//! Trains a small network where there is no thread, clock, file or entropy: as wasm32, under
//! `run.mjs`. It panics unless the network learns. It also runs natively, for comparison.

use railgrad::data::DataLoader;
use railgrad::io::npz;
use railgrad::prelude::*;

const SIDE: usize = 8;
const EPOCHS: usize = 15;

#[cfg(target_arch = "wasm32")]
fn print(line: &str) {
    #[link(wasm_import_module = "host")]
    unsafe extern "C" {
        safe fn print_line(start: *const u8, len: usize);
    }
    print_line(line.as_ptr(), line.len());
}

#[cfg(not(target_arch = "wasm32"))]
fn print(line: &str) {
    println!("{line}");
}

/// Noisy images of one stripe, labelled 0 if it lies and 1 if it stands.
fn stripes(count: usize) -> (Tensor, Tensor) {
    let labels = Tensor::randint(0, 2, [count]);
    let rows = Tensor::randint(0, SIDE as i64, [count, 1, 1, 1]);
    let lying = Tensor::arange(0, SIDE as i64, 1).reshape([SIDE, 1]).eq(&rows);
    let images = labels.eq(1).reshape((-1, 1, 1, 1)).where_cond(lying.transpose(2, 3), &lying);
    (Tensor::randn([count, 1, SIDE, SIDE]) * 0.3 + images, labels)
}

fn network() -> nn::Sequential {
    nn::Sequential::new()
        .then(nn::Conv2d::new(1, 8, 3))
        .then(nn::BatchNorm::new(8))
        .then_fn(|x| x.gelu().max_pool2d(3).reshape((-1, 32)))
        .then(nn::Dropout::new(0.1))
        .then(nn::Linear::new(32, 2))
}

fn main() {
    std::panic::set_hook(Box::new(|panic| print(&panic.to_string())));
    print(&format!("SIMD level: {}, threads: {}", railgrad::simd_level(), railgrad::num_threads()));

    // Threads that are asked for and cannot be had leave their work to the caller.
    railgrad::set_num_threads(4);
    assert!((Tensor::rand([1 << 18]).mean().value() - 0.5).abs() < 0.01);

    railgrad::manual_seed(0);
    let loader = DataLoader::new(stripes(256)).batch_size(32).shuffle(true).prefetch(2);
    let model = network();
    let mut optimizer = optim::AdamW::new(model.parameters(), 1e-2);
    let mut losses = [0.0; EPOCHS];
    for (epoch, mean_loss) in losses.iter_mut().enumerate() {
        for (images, labels) in &loader {
            let loss = model.forward(&images).cross_entropy(&labels);
            loss.backward(None);
            optimizer.step();
            optimizer.zero_grad();
            *mean_loss += loss.value() / loader.len() as f32;
        }
        print(&format!("epoch {epoch}: loss {mean_loss:.6}"));
    }
    assert!(losses[EPOCHS - 1] < losses[0] / 5.0, "the loss did not fall");

    // Weights come and go as bytes.
    let (mut bytes, mut loaded) = (Vec::new(), network());
    npz::write(&mut bytes, &model.state_dict()).unwrap();
    loaded.load_state_dict(&npz::from_bytes(&bytes).unwrap()).unwrap();
    loaded.eval();
    let (images, labels) = stripes(200);
    let hits = no_grad(|| loaded.forward(&images)).argmax_dim(1, false).eq(&labels);
    let accuracy = hits.to_dtype(DType::F32).mean().value();
    print(&format!("test accuracy: {accuracy:.3}"));
    assert!(accuracy >= 0.95, "the network does not tell new stripes apart");
}
