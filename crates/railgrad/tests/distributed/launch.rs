//! Running the body of a test on several ranks, on this machine alone.

use railgrad::Tensor;
use railgrad::distributed::World;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, thread};

/// Set on the ranks, to a folder that lasts for all the jobs of their test.
const FOLDER: &str = "RAILGRAD_TEST_FOLDER";

/// Only a job that hangs takes this long.
const PATIENCE_SECONDS: &str = "600";

/// What a rank prints once its body has run, so that a job which ran no test cannot pass.
const DONE: &str = "this rank is done";

pub struct Outcome {
    pub is_success: bool,
    pub output: String,
}

/// In the test, runs a job for each count of ranks and gives their outcomes. On a rank, runs `body`.
pub fn launch(counts: &[usize], flags: &[&str], body: impl FnOnce(World)) -> Vec<Outcome> {
    if env::var_os(FOLDER).is_some() {
        body(World::new().unwrap());
        println!("{DONE}");
        return Vec::new();
    }
    let folder = tempfile::tempdir().unwrap();
    counts.iter().map(|&ranks| mpirun(ranks, flags, folder.path())).collect()
}

fn mpirun(ranks: usize, flags: &[&str], folder: &Path) -> Outcome {
    let mut mpirun = Command::new("mpirun");
    mpirun.args(["--allow-run-as-root", "--oversubscribe", "--timeout", PATIENCE_SECONDS]);
    mpirun.args(["--host", &format!("localhost:{ranks}"), "-np", &ranks.to_string()]).args(flags);
    mpirun.args("--mca pml ob1 --mca btl self,vader --mca oob_tcp_if_include lo".split(' '));
    // Jobs that start at once would race to make one session folder.
    mpirun.args(["--mca", "orte_tmpdir_base"]).arg(folder);
    mpirun.arg(env::current_exe().unwrap()).arg(thread::current().name().unwrap());
    mpirun.args(["--exact", "--nocapture", "--include-ignored"]);
    mpirun.env(FOLDER, folder).env("RUST_BACKTRACE", "0").env_remove("RAILGRAD_NUM_THREADS");
    let ended = mpirun.output().expect("Open MPI's mpirun is on the path");
    let output = String::from_utf8_lossy(&[ended.stdout, ended.stderr].concat()).into_owned();
    assert!(!output.contains("time limit for job execution"), "the job hung:\n{output}");
    Outcome { is_success: ended.status.success(), output }
}

/// Runs `body` on each rank of a job of each of these sizes, one job after the other.
pub fn on_ranks(counts: &[usize], body: impl FnOnce(World)) {
    on_ranks_with(counts, &["--bind-to", "none"], body);
}

pub fn on_ranks_with(counts: &[usize], flags: &[&str], body: impl FnOnce(World)) {
    // On a busy machine, a rank that has finalised can exit before mpirun has heard so. The runs of
    // `.ci/distributed` check that ranks finalise.
    let flags = [flags, &["--mca", "orte_allowed_exit_without_sync", "1"]].concat();
    for (Outcome { is_success, output }, &ranks) in
        launch(counts, &flags, body).into_iter().zip(counts)
    {
        assert!(is_success && output.matches(DONE).count() == ranks, "on {ranks} ranks:\n{output}");
    }
}

/// On a rank, a path that the other ranks and the test's later jobs see too.
pub fn shared_path(name: &str) -> PathBuf {
    Path::new(&env::var_os(FOLDER).unwrap()).join(name)
}

/// Asserts that `call` panics, and says all of `words`.
#[track_caller]
pub fn assert_panics<R>(words: &[&str], call: impl FnOnce() -> R) {
    let payload = catch_unwind(AssertUnwindSafe(call)).err().expect("the call panics");
    let message = payload.downcast_ref::<String>().expect("a message");
    assert!(words.iter().all(|word| message.contains(word)), "{message:?} lacks one of {words:?}");
}

pub fn bits(x: &Tensor) -> Vec<u64> {
    x.to_vec::<f64>().into_iter().map(f64::to_bits).collect()
}

#[track_caller]
pub fn assert_same_on_all(world: &World, x: &Tensor) {
    assert!(world.all_gather(x).iter().all(|other| bits(other) == bits(x)), "the ranks differ");
}
