//! Whole models: loading, running, control flow, training and saving.

mod control;
mod files;
mod running;
mod training;

use railgrad::Result;
use std::fmt::Debug;

#[track_caller]
fn assert_refused(outcome: Result<impl Debug>, words: &[&str]) {
    let message = outcome.unwrap_err().to_string();
    assert!(words.iter().all(|word| message.contains(word)), "{message}");
}
