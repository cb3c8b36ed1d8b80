//! What the examples share: how they end, and how they time a call.

use std::error::Error;
use std::num::NonZeroUsize;
use std::process::ExitCode;
use std::time::Instant;

pub type Outcome = Result<(), Box<dyn Error>>;

/// Prints the error, if there is one.
pub fn exit(outcome: Outcome) -> ExitCode {
    outcome
        .inspect_err(|error| eprintln!("error: {error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

/// What `call` gives, and the median of its seconds over so many `runs`.
#[allow(dead_code, reason = "not every example times a call")]
pub fn timed<T>(runs: NonZeroUsize, call: impl Fn() -> T) -> (T, f64) {
    let mut seconds = Vec::new();
    loop {
        let start = Instant::now();
        let result = call();
        seconds.push(start.elapsed().as_secs_f64());
        if seconds.len() == runs.get() {
            seconds.sort_by(f64::total_cmp);
            return (result, seconds[seconds.len() / 2]);
        }
    }
}
