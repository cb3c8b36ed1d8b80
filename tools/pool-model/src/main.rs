//! Runs the real scheduler under loom, through the interleavings and stale reads of each scenario.
//!
//! `pool-model [EXTRA]` allows each scenario so many more preemptions. It then runs itself once for
//! each fault that the stand-ins can inject, and fails unless the model catches that.

#![allow(clippy::modulo_one, reason = "the kernels' code has one spin to a yield here")]

mod atomic;
mod scenarios;
mod stand_ins;
mod world;

// The kernels' modules `job`, `padded`, `scheduler` and `team`.
include!(concat!(env!("OUT_DIR"), "/kernels.rs"));

use padded as memory;
use scenarios::SCENARIOS;
use std::process::Command;
use std::{env, time::Instant};
use world::{FAULTS, Fault};

fn explore(extra_preemptions: usize, fault: Option<Fault>) {
    for scenario in SCENARIOS {
        let start = Instant::now();
        let preemptions = scenario.preemptions + extra_preemptions;
        let executions = world::explore(scenario, preemptions, fault);
        let name = scenario.name;
        let seconds = start.elapsed().as_secs_f64();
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
