//! Runs the real `threads.rs` under loom, through the interleavings and stale reads of each scenario.
//!
//! `pool-model [EXTRA]` allows each scenario so many more preemptions. It then runs itself once for
//! each fault that the stand-ins can inject, and fails unless the model catches that.

mod atomic;
mod scenarios;
mod stand_ins;
mod world;

#[allow(
    dead_code,
    clippy::modulo_one,
    reason = "it is the kernels' code, with one spin to a yield"
)]
mod threads {
    use crate::stand_ins as std;

    include!(concat!(env!("OUT_DIR"), "/threads.rs"));

    /// Makes the pool new again. Its atomics start from zero in each execution by themselves.
    pub fn forget_workers() {
        WORKERS.0.lock().expect("no poison").clear();
    }
}

use scenarios::SCENARIOS;
use std::process::Command;
use std::{env, time::Instant};
use world::{FAULTS, Fault};

fn explore(extra_preemptions: usize, fault: Option<Fault>) {
    for scenario in SCENARIOS {
        let (start, preemptions) = (Instant::now(), scenario.preemptions + extra_preemptions);
        let executions = world::explore(scenario, preemptions, fault);
        let (name, seconds) = (scenario.name, start.elapsed().as_secs_f64());
        println!(
            "{name}: {executions} executions of up to {preemptions} preemptions, {seconds:.1} s"
        );
    }
}

fn main() {
    let argument = env::args().nth(1).unwrap_or("0".into());
    if let Some(&(fault, _)) = FAULTS.iter().find(|(fault, _)| format!("{fault:?}") == argument) {
        return explore(0, Some(fault));
    }
    explore(argument.parse().expect("a number of extra preemptions"), None);
    // A failure inside loom can abort the process, so each gets its own.
    for (fault, symptom) in FAULTS {
        let this = env::current_exe().expect("this program's path");
        let run = Command::new(this).arg(format!("{fault:?}")).output().expect("a child process");
        let report = String::from_utf8_lossy(&run.stderr);
        assert!(!run.status.success() && report.contains(symptom), "{fault:?} is missed: {report}");
        println!("{fault:?} is caught");
    }
}
