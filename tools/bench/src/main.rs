//! Times railgrad's public API, with the flags, the method and the output of `torch_bench.py`.

mod complex;
mod convolution;
mod gpt;
mod graphs;
mod losses;
mod models;
mod operations;
mod recurrent;
mod resampling;
mod special;
mod spectral;
mod timing;
mod training;
mod user;
mod volumes;

use clap::{CommandFactory, Parser, error::ErrorKind};
use railgrad::Tensor;
use std::hint::black_box;
use std::num::NonZero;

/// Prints a line of JSON for each workload, with the median nanoseconds of one call and the most
/// bytes that tensors held besides its inputs and weights.
#[derive(Parser)]
struct Options {
    /// The size of the thread pool
    #[arg(long, value_name = "N", default_value = "1")]
    threads: NonZero<usize>,
    /// The measuring time for each workload
    #[arg(long, value_name = "S", default_value_t = 1.0)]
    seconds: f64,
    /// Keeps the workloads whose names start with one of these
    #[arg(long, value_name = "PREFIX,PREFIX", value_delimiter = ',')]
    only: Vec<String>,
    /// Prints the names and exits
    #[arg(long)]
    list: bool,
    /// Prints the first three losses of each model, without dropout or fresh noise
    #[arg(long)]
    losses: bool,
    /// Runs the steps of the models under `autocast`
    #[arg(long)]
    autocast: bool,
}

/// One call of a workload, which owns its inputs.
type Call = Box<dyn FnMut()>;

/// A name, and what builds the inputs.
type Workload = (&'static str, fn() -> Call);

#[rustfmt::skip]
const FAMILIES: &[&[Workload]] = &[
    operations::WORKLOADS,
    convolution::WORKLOADS,
    complex::WORKLOADS,
    spectral::WORKLOADS,
    losses::WORKLOADS,
    recurrent::WORKLOADS,
    graphs::WORKLOADS,
    resampling::WORKLOADS,
    volumes::WORKLOADS,
    training::WORKLOADS,
    user::WORKLOADS,
    special::WORKLOADS,
];

/// A call that computes `op` of `inputs` and drops the result.
fn call<I: 'static, R>(inputs: I, op: impl Fn(&I) -> R + 'static) -> Call {
    Box::new(move || drop(black_box(op(black_box(&inputs)))))
}

/// A call that also finds the gradients of `inputs`, from a fixed upstream gradient.
fn with_backward<const N: usize>(
    inputs: [Tensor; N],
    op: impl Fn(&[Tensor; N]) -> Tensor + 'static,
) -> Call {
    let leaves = inputs.map(Tensor::with_requires_grad);
    let upstream = op(&leaves).rand_like();
    call(leaves, move |leaves| {
        op(leaves).backward(Some(upstream.clone()));
        leaves.iter().for_each(Tensor::zero_grad);
    })
}

/// Uniform in `[-1, 1)`.
fn rand<const RANK: usize>(dims: [usize; RANK]) -> Tensor {
    Tensor::rand(dims) * 2.0 - 1.0
}

fn main() {
    let Options { threads, seconds, only, list, losses, autocast } = Options::parse();
    let refuse =
        |message: String| Options::command().error(ErrorKind::InvalidValue, message).exit();
    if !(seconds > 0.0 && seconds.is_finite()) {
        refuse("--seconds must be positive".into());
    }
    let names = || {
        let others = FAMILIES.iter().copied().flatten().map(|(name, _)| *name).filter(|_| !losses);
        others.chain(models::MODELS.iter().map(|(name, _)| *name))
    };
    if let Some(prefix) = only.iter().find(|&prefix| !names().any(|name| name.starts_with(prefix)))
    {
        refuse(format!("no workload starts with {prefix:?}"));
    }
    let is_chosen = |name: &str| only.is_empty() || only.iter().any(|part| name.starts_with(part));
    if list {
        return names().filter(|name| is_chosen(name)).for_each(|name| println!("{name}"));
    }

    railgrad::set_num_threads(threads.get());
    let models = models::MODELS.iter().filter(|(name, _)| is_chosen(name));
    let in_precision = |mut step: models::Step| -> models::Step {
        if autocast { Box::new(move || railgrad::autocast(&mut step)) } else { step }
    };
    if losses {
        models::repeat_exactly();
        return models.for_each(|(name, build)| print_losses(name, in_precision(build())));
    }
    // glibc raises its mmap threshold to the largest block freed, so settle it before any workload.
    drop(black_box(Vec::<u8>::with_capacity(31 << 20)));
    for (name, build) in FAMILIES.concat().into_iter().filter(|(name, _)| is_chosen(name)) {
        print_time(name, &build, seconds);
    }
    for (name, build) in models {
        let build = || -> Call {
            let mut step = in_precision(build());
            Box::new(move || drop(black_box(step())))
        };
        print_time(name, &build, seconds);
    }
}

fn print_losses(name: &str, mut step: models::Step) {
    let losses = [(); 3].map(|()| step().item::<f64>());
    println!(r#"{{"workload": "{name}", "losses": {losses:?}}}"#);
}

fn print_time(name: &str, build: &dyn Fn() -> Call, seconds: f64) {
    railgrad::manual_seed(0);
    let mut call = build();
    railgrad::memory::reset_peak();
    let built = railgrad::memory::stats().allocated;
    let ns = timing::measure(&mut call, seconds);
    let peak = railgrad::memory::stats().peak - built;
    let threads = railgrad::num_threads();
    println!(
        r#"{{"workload": "{name}", "threads": {threads}, "ns": {ns:.1}, "peak_bytes": {peak}}}"#
    );
}
