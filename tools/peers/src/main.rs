//! Times candle or burn-flex, with the flags, the method and the output of `railgrad-bench`.
//!
//! `cargo run --release --manifest-path tools/peers/Cargo.toml -- --library candle --threads 2`

mod on_burn;
mod on_candle;
#[path = "../../bench/src/timing.rs"]
mod timing;

use clap::{CommandFactory, Parser, ValueEnum, error::ErrorKind};
use std::hint::black_box;
use std::num::NonZero;
use std::{env, io, process};

const K: usize = 1 << 10;
const M: usize = 1 << 20;

// The model of `train/gpt`.
const BATCH: usize = 12;
const VOCABULARY: usize = 65;
const CONTEXT: usize = 64;
const WIDTH: usize = 128;
const HEADS: usize = 4;
const BLOCKS: usize = 4;
const GPT_PARAMETERS: usize = 809_856;

/// Both libraries size their pools by this, and candle by nothing else.
const THREADS: &str = "RAYON_NUM_THREADS";

/// Prints a line of JSON for each workload, with the median nanoseconds of one call.
#[derive(Parser)]
struct Options {
    /// The library to time
    #[arg(long)]
    library: Library,
    /// The size of its thread pool
    #[arg(long, value_name = "N", default_value = "1")]
    threads: NonZero<usize>,
    /// How long to measure each workload
    #[arg(long, value_name = "S", default_value_t = 1.0)]
    seconds: f64,
    /// Keeps the workloads whose names start with one of these
    #[arg(long, value_name = "PREFIX,PREFIX", value_delimiter = ',')]
    only: Vec<String>,
    /// Prints the names that the library has, and exits
    #[arg(long)]
    list: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Library {
    Candle,
    Burn,
}

/// One call of a workload, which owns its inputs.
type Call = Box<dyn FnMut()>;

/// A name, and what builds the inputs.
type Workload = (&'static str, fn() -> Call);

impl Options {
    fn workloads(&self) -> Result<Vec<Workload>, String> {
        if !(self.seconds > 0.0 && self.seconds.is_finite()) {
            return Err("--seconds must be positive".into());
        }
        let all = match self.library {
            Library::Candle => [on_candle::operations::WORKLOADS, on_candle::training::WORKLOADS],
            Library::Burn => [on_burn::operations::WORKLOADS, on_burn::training::WORKLOADS],
        };
        let mut all = all.concat();
        for prefix in &self.only {
            if !all.iter().any(|(name, _)| name.starts_with(prefix)) {
                return Err(format!("no workload starts with {prefix:?}"));
            }
        }
        if !self.only.is_empty() {
            all.retain(|(name, _)| self.only.iter().any(|prefix| name.starts_with(prefix)));
        }
        Ok(all)
    }
}

fn main() -> io::Result<()> {
    let options = Options::parse();
    let workloads = options
        .workloads()
        .unwrap_or_else(|fault| Options::command().error(ErrorKind::InvalidValue, fault).exit());
    if options.list {
        workloads.iter().for_each(|(name, _)| println!("{name}"));
        return Ok(());
    }

    // A process cannot safely change its own environment, so this one starts again with it set.
    let threads = options.threads.to_string();
    if env::var(THREADS).as_ref() != Ok(&threads) {
        let mut again = process::Command::new(env::current_exe()?);
        again.args(env::args_os().skip(1)).env(THREADS, threads);
        process::exit(again.status()?.code().unwrap_or(1));
    }

    let measure = || {
        // glibc raises its mmap threshold to the largest block freed, so settle it first.
        drop(black_box(Vec::<u8>::with_capacity(31 << 20)));
        for (name, build) in workloads {
            let ns = timing::measure(&mut build(), options.seconds);
            println!(r#"{{"workload": "{name}", "threads": {threads}, "ns": {ns:.1}}}"#);
        }
    };
    // From inside its pool, a library need not wake another thread for each parallel op.
    match options.library {
        Library::Candle => candle_core::utils::with_threadpool(measure),
        Library::Burn => rayon::scope(|_| measure()),
    }
    Ok(())
}
