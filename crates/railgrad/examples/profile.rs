//! Prints where a training step spends its time, and writes a trace for <https://ui.perfetto.dev>:
//! `cargo run --release --features tracing --example profile`.

use clap::Parser;
use railgrad::prelude::*;
use std::cmp::Reverse;
use std::collections::HashMap;
use std::fs::File;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use tracing::span::Id;
use tracing_subscriber::layer::{Context, SubscriberExt};
use tracing_subscriber::registry::{LookupSpan, Registry};

/// Profiles the training of a small convolutional network.
#[derive(Parser)]
struct Options {
    /// Where the trace goes
    #[arg(default_value = "trace.json")]
    trace: PathBuf,
    /// The number of steps to profile
    #[arg(long, default_value_t = 10)]
    steps: usize,
}

/// The calls and the time of each op. Those inside a backward rule count as part of it.
#[derive(Clone, Default)]
struct TimeByOp(Arc<Mutex<HashMap<&'static str, (usize, Duration)>>>);

impl<S: tracing::Subscriber + for<'a> LookupSpan<'a>> tracing_subscriber::Layer<S> for TimeByOp {
    fn on_enter(&self, id: &Id, context: Context<'_, S>) {
        if let Some(span) = context.span(id).filter(|span| span.parent().is_none()) {
            span.extensions_mut().replace(Instant::now());
        }
    }

    fn on_exit(&self, id: &Id, context: Context<'_, S>) {
        if let Some(span) = context.span(id)
            && let Some(start) = span.extensions().get::<Instant>()
        {
            let mut ops = self.0.lock().unwrap();
            let (calls, time) = ops.entry(span.name()).or_default();
            (*calls, *time) = (*calls + 1, *time + start.elapsed());
        }
    }
}

impl TimeByOp {
    fn print(&self) {
        let mut ops = Vec::from_iter(self.0.lock().unwrap().clone());
        ops.sort_by_key(|&(_, (_, time))| Reverse(time));
        let total: Duration = ops.iter().map(|&(_, (_, time))| time).sum();
        println!("{:<28} {:>6} {:>10} {:>6}", "op", "calls", "ms", "share");
        for (name, (calls, time)) in ops {
            let (ms, share) = (time.as_secs_f64() * 1e3, time.div_duration_f64(total) * 100.0);
            println!("{name:<28} {calls:>6} {ms:>10.3} {share:>5.1}%");
        }
    }
}

fn main() -> std::io::Result<()> {
    let Options { trace, steps } = Options::parse();
    let model = nn::Sequential::new()
        .then(nn::Conv2d::new(1, 32, 3))
        .then_fn(|x| x.relu().max_pool2d(2))
        .then(nn::Conv2d::new(32, 64, 3))
        .then_fn(|x| x.relu().max_pool2d(2).flatten_dims(1, -1))
        .then(nn::Linear::new(64 * 5 * 5, 10));
    let mut optimizer = optim::AdamW::new(model.parameters(), 1e-3);
    let (images, labels) = (Tensor::randn([64, 1, 28, 28]), Tensor::randint(0, 10, [64]));
    let mut step = || {
        model.forward(&images).cross_entropy(&labels).backward(None);
        optimizer.step();
        optimizer.zero_grad();
    };
    // The first step also starts the threads, and asks the system for memory.
    step();

    let file = tracing_chrome::ChromeLayerBuilder::new().writer(File::create(&trace)?);
    let (perfetto, flush_on_drop) = file.include_args(true).include_locations(false).build();
    let times = TimeByOp::default();
    let subscriber = Registry::default().with(perfetto).with(times.clone());
    tracing::subscriber::with_default(subscriber, || (0..steps).for_each(|_| step()));
    drop(flush_on_drop);

    times.print();
    println!("\nopen {} in https://ui.perfetto.dev", trace.display());
    Ok(())
}
