//! A rank that stops ends the job, with the cause in its output.

use crate::launch::{Outcome, launch};
use railgrad::distributed::{DataParallel, World};
use railgrad::prelude::*;
use std::process::{self, Command};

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
