//! How far a long job has come, on stderr: a bar on a terminal, and a line now and then in a log.

use indicatif::{ProgressBar, ProgressStyle};
use std::io::{self, IsTerminal, Write};

/// A display that shows nothing until its first update.
#[derive(Default)]
pub struct Progress {
    bar: Option<ProgressBar>,
    last_stage: Option<u64>,
}

fn bar(total: Option<u64>) -> ProgressBar {
    let Some(total) = total else { return ProgressBar::new_spinner() };
    let style = ProgressStyle::with_template("{msg} {wide_bar} {eta} left");
    ProgressBar::new(total).with_style(style.expect("a valid template"))
}

impl Progress {
    /// Shows that so much is `done` of a `total` that may be unknown. A log gets the `message` once
    /// for each `stage`.
    pub fn update(&mut self, done: u64, total: Option<u64>, stage: u64, message: String) {
        if io::stderr().is_terminal() {
            let bar = self.bar.get_or_insert_with(|| bar(total));
            bar.set_position(done);
            bar.set_message(message);
        } else if self.last_stage.replace(stage) != Some(stage) {
            _ = writeln!(io::stderr(), "{message}");
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.iter().for_each(ProgressBar::finish_and_clear);
    }
}
