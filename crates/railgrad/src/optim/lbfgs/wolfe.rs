//! A line search for a step that meets the strong Wolfe conditions: Nocedal and Wright's algorithms 3.5
//! and 3.6, with the safeguards that PyTorch has.

use crate::Tensor;

/// The share of the decrease that the first slope promises which a step must give: Armijo's `c1`.
const DECREASE: f64 = 1e-4;
/// The share of the first slope that may be left at a step: the curvature condition's `c2`.
const FLATNESS: f64 = 0.9;
/// The share of a bracket, at either end, in which trials would hardly shrink it.
const MARGIN: f64 = 0.1;
/// The least that a trial goes beyond the last, as a share of the advance that led to that.
const LEAST_ADVANCE: f64 = 0.01;
/// The most times as long as the last that a trial is.
const MOST_GROWTH: f64 = 10.0;

/// The objective at some distance along the direction.
#[derive(Clone)]
pub(super) struct Trial {
    pub length: f64,
    pub loss: f64,
    pub grad: Tensor,
    /// The derivative by `length`.
    pub slope: f64,
}

pub(super) struct Search<'a> {
    /// At the length 0.
    pub start: Trial,
    pub evaluate: &'a mut dyn FnMut(f64) -> Trial,
    /// The evaluations that may follow the first.
    pub budget: usize,
    /// A bracket below this width is not narrowed.
    pub resolution: f64,
}

impl Search<'_> {
    /// The best trial, from a first one of `length`. It tries longer ones until it has bracketed a minimum.
    pub fn run(mut self, length: f64) -> Trial {
        let mut last = self.start.clone();
        let mut trial = (self.evaluate)(length);
        for nth in 0..self.budget {
            let overshoots = !self.decreases(&trial) || nth > 1 && trial.loss >= last.loss;
            if !overshoots && self.is_flat(&trial) {
                return trial;
            }
            if overshoots || trial.slope >= 0.0 {
                return self.zoom([last, trial], self.budget - nth);
            }
            let least = trial.length + LEAST_ADVANCE * (trial.length - last.length);
            let length = interpolate(&last, &trial, least, trial.length * MOST_GROWTH);
            last = std::mem::replace(&mut trial, (self.evaluate)(length));
        }
        if trial.loss < self.start.loss { trial } else { self.start }
    }

    /// Narrows a bracket by at most so many `trials`.
    fn zoom(&mut self, ends: [Trial; 2], trials: usize) -> Trial {
        let [mut low, mut high] = ends;
        let mut was_near_an_end = false;
        if high.loss < low.loss {
            std::mem::swap(&mut low, &mut high);
        }
        for _ in 0..trials {
            let left = low.length.min(high.length);
            let right = low.length.max(high.length);
            if right - left < self.resolution {
                break;
            }
            let mut length = interpolate(&low, &high, left, right);
            let margin = MARGIN * (right - left);
            let clearance = (right - length).min(length - left);
            let stalls = clearance < margin && (was_near_an_end || clearance <= 0.0);
            was_near_an_end = clearance < margin && !stalls;
            if stalls {
                length =
                    if right - length < length - left { right - margin } else { left + margin };
            }
            let trial = (self.evaluate)(length);
            if !self.decreases(&trial) || trial.loss >= low.loss {
                high = trial;
                if high.loss < low.loss {
                    std::mem::swap(&mut low, &mut high);
                }
            } else if self.is_flat(&trial) {
                return trial;
            } else if trial.slope * (high.length - low.length) >= 0.0 {
                high = std::mem::replace(&mut low, trial);
            } else {
                low = trial;
            }
        }
        low
    }

    /// A loss of NaN does not, so the search backs away from where the objective is not defined.
    fn decreases(&self, trial: &Trial) -> bool {
        trial.loss <= self.start.loss + DECREASE * trial.length * self.start.slope
    }

    fn is_flat(&self, trial: &Trial) -> bool {
        trial.slope.abs() <= -FLATNESS * self.start.slope
    }
}

/// The minimum of the cubic through two trials, within the bounds; or their middle, if it has none.
fn interpolate(a: &Trial, b: &Trial, least: f64, most: f64) -> f64 {
    let [near, far] = if a.length <= b.length { [a, b] } else { [b, a] };
    let width = far.length - near.length;
    let bend = near.slope + far.slope - 3.0 * (far.loss - near.loss) / width;
    let root = (bend * bend - near.slope * far.slope).sqrt();
    let back = (far.slope + root - bend) / (far.slope - near.slope + 2.0 * root);
    let minimum = far.length - width * back;
    if minimum.is_nan() { (least + most) / 2.0 } else { minimum.max(least).min(most) }
}
