//! A rank that stops ends the job, with the cause in its output.

use crate::launch::{Outcome, launch};
use railgrad::distributed::{DataParallel, World};
use railgrad::prelude::*;
use std::process::{self, Command};
use std::{env, thread};

/// Rank 1 runs `stop` after one step, while the others go on for ever.
fn assert_ends_the_job(cause: &str, stop: impl FnOnce(&mut DataParallel, &Tensor)) {
    let train = |world: World| {
        let model = nn::Sequential::new().then(nn::Linear::new(4, 4)).then(nn::Linear::new(4, 1));
        let mut parallel = DataParallel::new(&world, &model).unwrap().bucket_bytes(1);
        loop {
            parallel.backward(&model.forward(&Tensor::ones([4])), 1);
            if world.rank() == 1 {
                return stop(&mut parallel, &model.forward(&Tensor::ones([4])));
            }
        }
    };
    for Outcome { is_success, output } in launch(&[3], &["--bind-to", "none"], train) {
        assert!(!is_success && output.contains(cause), "no failure with {cause:?}:\n{output}");
    }
}

#[test]
fn by_a_panic() {
    assert_ends_the_job("bad sample", |_, _| panic!("bad sample"));
}

#[test]
fn by_a_panic_while_buckets_are_on_their_way() {
    assert_ends_the_job("bad derivative", |parallel, loss| {
        // The first operand is differentiated last.
        let input = Tensor::ones([1]).with_requires_grad();
        input.register_hook(|_| panic!("bad derivative"));
        parallel.backward(&(input + loss), 1);
    });
}

#[test]
fn by_returning_early() {
    assert_ends_the_job("rank 1 has left the job early", |_, _| ());
}

#[test]
fn by_exiting_with_success() {
    assert_ends_the_job("rank 1", |_, _| process::exit(0));
}

#[test]
fn by_being_killed() {
    assert_ends_the_job("signal 9", |_, _| {
        Command::new("sh").args(["-c", &format!("kill -9 {}", process::id())]).status().unwrap();
    });
}

#[test]
fn by_finding_itself_alone_where_several_were_launched() {
    const IS_CHILD: &str = "RAILGRAD_TEST_SINGLETON";
    if env::var_os(IS_CHILD).is_some() {
        return println!("{:?}", World::new());
    }
    for (variable, count, expected) in [
        ("SLURM_STEP_NUM_TASKS", "4", "SLURM_STEP_NUM_TASKS says that 4 processes"),
        ("PMI_SIZE", "2", "PMI_SIZE says that 2 processes"),
        ("OMPI_COMM_WORLD_SIZE", "3", "OMPI_COMM_WORLD_SIZE says that 3 processes"),
        ("SLURM_STEP_NUM_TASKS", "1", "Ok(World { rank: 0, size: 1 })"),
    ] {
        let folder = tempfile::tempdir().unwrap();
        let mut child = Command::new(env::current_exe().unwrap());
        child.args([thread::current().name().unwrap(), "--exact", "--nocapture"]);
        child
            .env(IS_CHILD, "1")
            .env(variable, count)
            .env("OMPI_MCA_orte_tmpdir_base", folder.path());
        child.env("OMPI_MCA_pml", "ob1").env("OMPI_MCA_btl", "self");
        let ended = child.env("OMPI_MCA_oob_tcp_if_include", "lo").output().unwrap();
        let output = String::from_utf8_lossy(&ended.stdout);
        assert!(ended.status.success() && output.contains(expected), "{ended:?}");
    }
}
