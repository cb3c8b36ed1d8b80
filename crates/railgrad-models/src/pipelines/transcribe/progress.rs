//! How far a transcription has come: a bar on a terminal, and a line now and then in a log.

use indicatif::{ProgressBar, ProgressStyle};
use std::io::{self, IsTerminal, Write};

/// The lines in a log for a recording of a known length.
const LINES: f64 = 10.0;

/// The seconds of sound between lines for one of an unknown length.
const SECONDS_PER_LINE: f64 = 300.0;

/// It shows nothing until its first update.
pub(super) struct Progress {
    /// The recording's seconds, if they are known.
    total: Option<f64>,
    is_quiet: bool,
    bar: Option<ProgressBar>,
    last_line: Option<u64>,
}

fn clock(seconds: f64) -> String {
    let seconds = seconds as u64;
    format!("{}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60)
}

fn bar(total: Option<f64>) -> ProgressBar {
    let Some(total) = total else { return ProgressBar::new_spinner() };
    let style = ProgressStyle::with_template("{msg} {wide_bar} {eta} left");
    ProgressBar::new(total as u64).with_style(style.expect("a valid template"))
}

impl Progress {
    pub fn new(total: Option<f64>, is_quiet: bool) -> Self {
        Self { total, is_quiet, bar: None, last_line: None }
    }

    /// Shows that so many seconds of the recording are `done`.
    pub fn update(&mut self, done: f64) {
        if self.is_quiet {
            return;
        }
        // Files that were joined are longer than the first one's header says.
        let total = self.total.filter(|&total| total > done);
        let of = total.map(|total| format!(" of {}", clock(total))).unwrap_or_default();
        let message = format!("transcribing: {}{of}", clock(done));
        let line = (done / total.map_or(SECONDS_PER_LINE, |total| total / LINES)) as u64;
        if io::stderr().is_terminal() {
            let bar = self.bar.get_or_insert_with(|| bar(total));
            bar.set_position(done as u64);
            bar.set_message(message);
        } else if self.last_line.replace(line) != Some(line) {
            _ = writeln!(io::stderr(), "{message}");
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.iter().for_each(ProgressBar::finish_and_clear);
    }
}
