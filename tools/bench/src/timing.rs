//! The method of measurement.

use crate::Call;
use std::time::Instant;

/// The median nanoseconds of one call, over batches of about 2 ms that follow a warm-up.
pub fn measure(call: &mut Call, seconds: f64) -> f64 {
    let fastest = sample(call, 1, seconds / 4.0, 2)[0];
    let times = sample(call, (2e6 / fastest.max(1.0)).max(1.0) as usize, seconds, 5);
    (times[times.len() / 2] + times[(times.len() - 1) / 2]) / 2.0
}

/// The nanoseconds of one call in each batch of `calls`, sorted.
fn sample(call: &mut Call, calls: usize, seconds: f64, at_least: usize) -> Vec<f64> {
    let (start, mut times) = (Instant::now(), Vec::new());
    while times.len() < at_least || start.elapsed().as_secs_f64() < seconds {
        let batch = Instant::now();
        (0..calls).for_each(|_| call());
        times.push(batch.elapsed().as_nanos() as f64 / calls as f64);
    }
    times.sort_by(f64::total_cmp);
    times
}
