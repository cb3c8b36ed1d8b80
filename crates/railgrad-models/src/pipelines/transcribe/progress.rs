//! How far a transcription has come, in the recording's own time.

/// The lines in a log for a recording of a known length.
const LINES: f64 = 10.0;

/// The seconds of sound between lines for one of an unknown length.
const SECONDS_PER_LINE: f64 = 300.0;

pub(super) struct Progress {
    /// The recording's seconds, if they are known.
    total: Option<f64>,
    is_quiet: bool,
    display: railgrad_hub::Progress,
}

fn clock(seconds: f64) -> String {
    let seconds = seconds as u64;
    format!("{}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60)
}

impl Progress {
    pub fn new(total: Option<f64>, is_quiet: bool) -> Self {
        Self { total, is_quiet, display: Default::default() }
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
        self.display.update(done as u64, total.map(|total| total as u64), line, message);
    }
}
